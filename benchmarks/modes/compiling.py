"""The time from a built graph to its first result, for whole networks, beside JAX's."""

import math
import tempfile
from collections.abc import Iterator

from benchmarks.modes.startup import JAX, RUNS
from benchmarks.modes.throughput import Row, Timing
from benchmarks.process import EngineError, EngineProcess, WrongResultError
from benchmarks.timing import wait_until_idle
from benchmarks.workloads import for_compiling

METHOD = "Median seconds in a fresh process, from a graph with its gradients to the first result."


def measure(rounds: int, scale: float, verbose: bool) -> Iterator[Row]:
    """Yield timings under the names in `RUNS`. An empty cache does not hold even symop's own runtime."""
    for workload in for_compiling.WORKLOADS:
        timings = {name: Timing() for name in RUNS}
        for _ in range(rounds):
            summaries = {}
            with tempfile.TemporaryDirectory() as cache:
                for name, engine in RUNS.items():
                    wait_until_idle()
                    try:
                        with EngineProcess(engine, verbose, SYMOP_CACHE_DIR=cache) as process:
                            seconds, summaries[name] = process.request("first_result", workload.name, scale)
                        timings[name].rounds.append(seconds)
                    except EngineError as error:
                        timings[name].record(error)
            for name, summary in summaries.items():
                pairs = zip(summary, summaries.get(JAX, summary), strict=True)
                if not all(math.isclose(ours, theirs, rel_tol=1e-2) for ours, theirs in pairs):
                    timings[name].record(WrongResultError("the value or the gradient's norm is not JAX's"))
        yield Row(workload.name, timings)
