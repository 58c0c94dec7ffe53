"""The memory that a symop call needs beyond its inputs and outputs, and how time and memory grow with rows.

Memory is read from outside a fresh process, as its peak resident size in `/proc`, so this mode needs Linux.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import ENGINES
from benchmarks.modes.throughput import Timing, alternate
from benchmarks.process import EngineError, EngineProcess
from benchmarks.workloads.workload import Workload

ENGINE = ENGINES["symop"]
GROWTH = 10
# Large enough to start the threads and load BLAS, which is not what is being measured.
WARM_UP = ("mlp", 1.0)
RESET_PEAK = "5"


@dataclass
class Footprint:
    """One workload at one size. Sizes are in bytes."""

    timing: Timing
    inputs: int
    outputs: int
    #: How much the process grew by compiling, which is where a constant as large as the data would show.
    compiled: int | None = None
    #: The peak during the first call, over what was resident before it, less the outputs.
    extra: int | None = None


@dataclass
class Scaling:
    workload: str
    work_growth: int
    small: Footprint
    large: Footprint


def measure(workloads: Sequence[Workload], rounds: int, scale: float, verbose: bool) -> Iterator[Scaling]:
    scales = (scale, GROWTH * scale)
    for workload in workloads:
        with ExitStack() as stack:
            entries = [(stack.enter_context(EngineProcess(ENGINE, verbose)), size) for size in scales]
            timings = alternate(entries, workload, rounds)
        small, large = (_footprint(workload, *pair, verbose) for pair in zip(scales, timings, strict=True))
        yield Scaling(workload.name, GROWTH**workload.order, small, large)


def _footprint(workload: Workload, scale: float, timing: Timing, verbose: bool) -> Footprint:
    inputs = workload.inputs(scale).values()
    footprint = Footprint(
        timing,
        inputs=sum(argument.value.nbytes for argument in inputs),
        outputs=sum(argument.value.nbytes for argument in inputs if argument.wrt),
    )
    if timing.verdict:
        return footprint
    try:
        with EngineProcess(ENGINE, verbose) as process:
            footprint.compiled, growth = _resident_growth(process, workload, scale, timing.variant)
            footprint.extra = growth - footprint.outputs
    except EngineError as error:
        timing.record(error)
    return footprint


def _resident_growth(
    process: EngineProcess, workload: Workload, scale: float, variant: str
) -> tuple[int, int]:
    """How much stays resident after compiling, and how far the first call's peak rises above that."""
    process.request("use_small_pages")
    warm_up = process.request("load", *WARM_UP)[0]
    process.request("build", warm_up)
    process.request("call_once", warm_up)
    assert process.child
    folder = Path("/proc", str(process.child.pid))

    process.request("load", workload.name, scale)
    process.request("release_free_memory")
    loaded = _status(folder, "VmRSS")
    process.request("build", variant)
    process.request("release_free_memory")
    (folder / "clear_refs").write_text(RESET_PEAK)
    built = _status(folder, "VmRSS")
    process.request("call_once", variant)
    return built - loaded, _status(folder, "VmHWM") - built


def _status(folder: Path, key: str) -> int:
    fields = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return 1024 * int(fields[key].split()[0])
