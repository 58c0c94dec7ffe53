"""Whether a sparse step costs only what it touches: the same batches, on tables of two sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.modes.throughput import TURN_SECONDS, Timing
from benchmarks.process import WrongResultError
from benchmarks.timing import time_call
from benchmarks.workloads.training import Training, TrainingReference

TIMES = 100
# The smaller table's share of a workload's usual one. The larger then needs about 8 GiB while it is built.
SHARE = 0.1


@dataclass
class Growth:
    workload: str
    #: The bytes of the smaller state.
    size: int
    small: Timing
    large: Timing


def measure(workloads: Sequence[Training], rounds: int, scale: float) -> Iterator[Growth]:
    for workload in workloads:
        yield _measure(workload, rounds, SHARE * scale)


def _measure(workload: Training, rounds: int, scale: float) -> Growth:
    assert workload.enlarged
    data, reference = workload.inputs(scale), TrainingReference(workload, scale)
    build = next(iter(workload.variants("symop").values()))
    small, large = build(data), build(workload.enlarged(data, TIMES))
    growth = Growth(workload.name, sum(array.nbytes for array in data.state.values()), Timing(), Timing())
    # The larger state is too large to copy. Each step's results depend on what the steps before did to it.
    checked, first = small.results(), large.first_results()
    for timing, results in [(growth.small, checked), (growth.large, [*first, *checked[len(first) :]])]:
        if problem := reference.disagreement(results):
            timing.record(WrongResultError(problem))
    for _ in range(rounds):
        for timing, rotation in [(growth.small, small), (growth.large, large)]:
            timing.rounds.append(time_call(rotation, TURN_SECONDS))
    return growth
