"""Whether a sparse step costs only what it touches: the same batches, on tables of two sizes."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.modes.throughput import TURN_SECONDS, Timing
from benchmarks.process import WrongResultError
from benchmarks.timing import time_call
from benchmarks.workloads.training import Rotation, Training, TrainingReference

TIMES = 100
# The smaller table's share of a workload's usual one. The larger then needs about 8 GiB while it is built.
SHARE = 0.1


@dataclass
class Growth:
    workload: str
    #: The bytes of the smaller state.
    size: int
    small: Timing
    #: The same batches on the larger tables, and with their rows spread all over those.
    large: Timing
    spread: Timing


def measure(workloads: Sequence[Training], rounds: int, scale: float) -> Iterator[Growth]:
    for workload in workloads:
        yield _measure(workload, rounds, SHARE * scale)
        gc.collect()


def _measure(workload: Training, rounds: int, scale: float) -> Growth:
    assert workload.enlarged
    data, reference = workload.inputs(scale), TrainingReference(workload, scale)
    build = next(iter(workload.variants("symop").values()))
    small, spread = build(data), build(workload.enlarged(data, TIMES))
    growth = Growth(
        workload.name, sum(array.nbytes for array in data.state.values()), Timing(), Timing(), Timing()
    )
    # The larger state is too large to copy. Each step's results depend on what the steps before did to it.
    checked, first = small.results(), spread.first_results()
    if problem := reference.disagreement(checked):
        growth.small.record(WrongResultError(problem))
    if problem := reference.disagreement([*first, *checked[len(first) :]]):
        for timing in (growth.large, growth.spread):
            timing.record(WrongResultError(problem))
    large = Rotation(lambda _: spread.trainer, data)
    for _ in range(rounds):
        for timing, rotation in [(growth.small, small), (growth.large, large), (growth.spread, spread)]:
            timing.rounds.append(time_call(rotation, TURN_SECONDS))
    return growth
