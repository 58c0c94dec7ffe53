"""Time from the start of a Python process to its first result: imports, arguments, compiling and a call."""

import compileall
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import symop
from benchmarks.engines import ENGINES, Engine
from benchmarks.modes.throughput import Row, Timing
from benchmarks.process import EngineError, EngineProcess
from benchmarks.reference import Reference
from benchmarks.timing import wait_until_idle
from benchmarks.workloads.workload import Workload

METHOD = "Median seconds from the start of a fresh process to its first result."
EMPTY, WARM, JAX = "symop, empty cache", "symop, warm cache", "JAX"
# The order matters: the first run fills the cache for the second.
RUNS = {EMPTY: ENGINES["symop"], WARM: ENGINES["symop"], JAX: replace(ENGINES["jax"], environment={})}


def measure(workloads: Sequence[Workload], rounds: int, scale: float, verbose: bool) -> Iterator[Row]:
    """Yield timings under the names in `RUNS`. JAX runs as it does by default, with no cache on disk."""
    # pip byte-compiles what it installs, such as JAX, but not an editable install.
    for folder in symop.__path__:
        compileall.compile_dir(folder, quiet=1)
    # One round is thrown away, so that no run pays for reading libraries from disk.
    _measure(workloads[0], 1, scale, verbose)
    for workload in workloads:
        yield _measure(workload, rounds, scale, verbose)


def _measure(workload: Workload, rounds: int, scale: float, verbose: bool) -> Row:
    reference = Reference(workload, scale)
    wait_until_idle()
    timings = {name: Timing() for name in RUNS}
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, engine in RUNS.items():
                if timings[name].verdict:
                    continue
                try:
                    timings[name].rounds.append(
                        _first_result(engine, workload, scale, reference, cache, verbose)
                    )
                except EngineError as error:
                    timings[name].record(error)
    return Row(workload.name, timings)


def _first_result(
    engine: Engine, workload: Workload, scale: float, reference: Reference, cache: str, verbose: bool
) -> float:
    with EngineProcess(engine, verbose, SYMOP_CACHE_DIR=cache) as process:
        start = time.clock_gettime(time.CLOCK_MONOTONIC)
        variant = process.request("load", workload.name, scale)[0]
        process.request("build", variant)
        end = process.request("call_once", variant)
        process.check(variant, reference)
    return end - start
