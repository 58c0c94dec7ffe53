"""On a GPU, run the CUDA tests, and then time symop beside its peers and the memory-bandwidth floor.

Needs `pip install -e ".[cuda,test,bench-gpu]"`, or at least pytest, a binding, NVRTC and the peers.

examples:
  python -m benchmarks.gpu                                  everything
  python -m benchmarks.gpu --skip-tests --only core         one group
  python -m benchmarks.gpu --skip-tests --scale 0.25        on a GPU with little memory
"""

import argparse
import dataclasses
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

import symop as so
from benchmarks import machine, place, tables
from benchmarks.__main__ import name_list, workloads_named
from benchmarks.engines import ENGINES, Engine
from benchmarks.modes.throughput import Row, alternate
from benchmarks.process import ROOT, EngineProcess
from benchmarks.workloads import GROUPS, WORKLOADS
from benchmarks.workloads.training import Training
from benchmarks.workloads.workload import Workload
from symop.runtime.cuda.compiler import find_compiler
from symop.runtime.cuda.cublas import find_library
from symop.runtime.cuda.driver import Device, get_device
from symop.runtime.cuda.memory import allocate

ENGINE_NAMES = ("symop", "jax", "torch", "torch-compile")
COPY_BYTES = 2**30

# Multiples of the CPU's rows, so that the data is larger than any GPU's cache, or else the arithmetic takes
# far longer than a launch. A loop's rows are its steps, of which no number would fill a GPU.
# The networks and the dense models keep the sizes that they have on the CPU.
SCALES = {
    w.name: 1 for group in ("loops", "nested", "statistics", "networks", "dense") for w in GROUPS[group]
} | {
    "cosine": 16,
    "mixture": 16,
    "schools": 500_000,
    "glm": 50,
    "xent": 16,
    "norm_gelu": 16,
    "mlp": 128,
    "pairs": 8,
    "batch_norm": 16,
    "attention": 32,
    "gmm": 50,
    "factorise": 20,
    "denoise": 16,
    "kmeans": 32,
    "conv1d": 24,
    "rosenbrock": 100,
    "irt": 100,
    "multinomial": 64,
    "block_step": 8,
    "block_zipf": 8,
    "bag_adagrad": 4,
    "bag_zipf": 4,
    "ski_matmul": 8,
    "sparse_product": 8,
}

# The engines share the GPU, and all of them multiply float32 as float32 and not as TF32.
_ON_GPU = {
    place.VARIABLE: "cuda",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "NVIDIA_TF32_OVERRIDE": "0",
}


class Result(NamedTuple):
    row: Row
    least_bytes: int


def least_bytes(workload: Workload | Training, scale: float) -> int:
    """What any program must move: each argument and result once, and the state that changes both ways."""
    if isinstance(workload, Workload):
        inputs = workload.inputs(scale).values()
        return sum(argument.value.nbytes * (1 + argument.wrt) for argument in inputs)
    data = workload.inputs(scale)
    state = {name: array.copy() for name, array in data.state.items()}
    results = workload.model(state, *data.batches[0])
    changed = sum(np.count_nonzero(state[name] != old) for name, old in data.state.items())
    elements = 2 * changed + sum(np.size(result) for result in results)
    return int(elements) * np.dtype(workload.dtype).itemsize + sum(x.nbytes for x in data.batches[0])


def bandwidth(device: Device, nbytes: int, copies: int = 10) -> float:
    """Bytes read and written per second by the driver's own copy, at its best."""
    source, target = allocate(device, nbytes), allocate(device, nbytes)
    times = []
    with device.current():
        # Not zeros, which some devices move faster than data.
        device.upload(source.address, np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8))
        for _ in range(5):
            start = time.perf_counter()
            for _ in range(copies):
                device.copy(target.address, source.address, nbytes)
            device.synchronize()
            times.append(time.perf_counter() - start)
    return 2 * nbytes * copies / min(times)


def measure(engines: Sequence[Engine], options: argparse.Namespace) -> Iterator[Result]:
    with ExitStack() as stack:
        processes = [stack.enter_context(EngineProcess(engine, options.verbose)) for engine in engines]
        for workload in workloads_named(options.only):
            scale = SCALES[workload.name] * options.scale
            if entries := {p.engine.name: (p, scale) for p in processes if p.engine.runs(workload)}:
                timings = alternate(list(entries.values()), workload, options.rounds)
                row = Row(workload.name, dict(zip(entries, timings, strict=True)))
                # A whole run is long, so what is known is shown at once.
                cells = (f"{name} {tables.time_cell(timing, 1e6)}" for name, timing in row.timings.items())
                print(f"Measured {workload.name}: {', '.join(cells)}", file=sys.stderr)
                yield Result(row, least_bytes(workload, scale))


def report(results: Sequence[Result], bytes_per_second: float) -> str:
    names = [name for name in ENGINE_NAMES if any(name in row.timings for row, _ in results)]
    header = ["workload", "MiB", "floor", *(ENGINES[name].label for name in names)]
    header += ["symop / floor", "torch.compile / symop", "fastest peer / symop"]
    body = []
    for row, nbytes in results:
        floor, own = nbytes / bytes_per_second, row.seconds("symop")
        times = [tables.time_cell(row.timings[n], 1e6) if n in row.timings else tables.MISSING for n in names]
        ratios = [own and own / floor, row.ratio("torch-compile", to="symop"), row.speedup]
        sizes = [f"{nbytes / tables.MIB:.1f}", f"{floor * 1e6:.1f}"]
        body.append([row.workload, *sizes, *times, *map(tables.ratio_cell, ratios)])
    caption = (
        "Median microseconds from a call until the device is done, with the data on the device. The floor is "
        f"the MiB that must move, at the {bytes_per_second / 1e9:.4g} GB/s of a copy. It ignores arithmetic."
    )
    parts = [caption, tables.aligned(header, body)]
    ratios = [row.ratio("torch-compile", to="symop") for row, _ in results if "torch-compile" in row.timings]
    if ratios and all(ratios):
        mean = statistics.geometric_mean(ratios)
        parts.append(
            f"The geometric mean of torch.compile / symop is {mean:.2f}, over {len(ratios)} workloads."
        )
    problems = (
        (f"{row.workload}, {ENGINES[name].label}", timing)
        for row, _ in results
        for name, timing in row.timings.items()
    )
    return "\n\n".join([*parts, *tables.problem_list(problems)])


def main(argv: Sequence[str] | None = None) -> int:
    """The status is 1 if a test failed, or if symop failed or was wrong in a workload."""
    options = _parse(argv)
    try:
        device, compiler = get_device(), find_compiler()
    except so.DeviceError as error:
        sys.exit(f"Nothing was run: {error}")
    print(
        f"{device.name} (sm_{device.architecture}) through {device.binding}, {compiler.name} "
        f"{'.'.join(map(str, compiler.version))}, {'with' if find_library() else 'without'} cuBLAS.",
        flush=True,
    )
    failed = False
    if not options.skip_tests:
        tests = [sys.executable, "-m", "pytest", "tests/cuda", "--gpu"]
        failed = subprocess.run(tests, cwd=ROOT, stdout=sys.stderr).returncode != 0
        print(f"The CUDA tests {'FAILED' if failed else 'passed'}.", flush=True)
    engines = [
        engine
        if engine.peer and options.peers_on_cpu
        else dataclasses.replace(engine, environment=engine.environment | _ON_GPU)
        for engine in (ENGINES[name] for name in ENGINE_NAMES if name in options.engines)
    ]
    speed = bandwidth(device, max(1, int(min(COPY_BYTES * options.scale, COPY_BYTES, device.memory / 8))))
    results = list(measure(engines, options))
    where = " The peers ran on the CPU." if options.peers_on_cpu else ""
    print(machine.describe(engines) + where, report(results, speed), sep="\n\n")
    return int(failed or any(row.timings["symop"].verdict for row, _ in results if "symop" in row.timings))


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--skip-tests", action="store_true", help="only time the workloads")
    add("--only", type=name_list([*GROUPS, *WORKLOADS]), help="workloads or groups, with commas between")
    add("--engines", type=name_list(ENGINE_NAMES), default=ENGINE_NAMES, help=", ".join(ENGINE_NAMES))
    add("--rounds", type=int, default=5, help="how many turns each engine gets")
    add("--scale", type=float, default=1.0, help="multiply every workload's rows by this")
    add("--peers-on-cpu", action="store_true", help="for peers that were built without CUDA")
    add("--verbose", action="store_true", help="show the engines' warnings and tracebacks")
    options = parser.parse_args(argv)
    if options.rounds < 1 or not 0 < options.scale < math.inf:
        parser.error("--rounds and --scale must be positive")
    return options


if __name__ == "__main__":
    sys.exit(main())
