"""Measure symop beside its peers, and print Markdown. Needs `pip install -e ".[bench]"`.

examples:
  python -m benchmarks                                   every engine on every workload, and the chart
  python -m benchmarks --engines symop,jax --only glm    one comparison, in seconds
  python -m benchmarks startup                           a fresh process's time to its first result
  python -m benchmarks memory --only cosine,pairs        extra memory, and growth at ten times the rows
  python -m benchmarks tables                            a sparse step's time on a table 100 times larger
  python -m benchmarks convolve                          so.linalg.convolve beside NumPy and SciPy
  python -m benchmarks products                          matrix products beside BLAS and the processor's peak
  python -m benchmarks special                           the special functions beside SciPy's
  python -m benchmarks cliffs --only sum0,float32        formulas over a grid of shapes, beside NumPy
  python -m benchmarks graphs --scale 0.1                the time to compile against the size of the graph
"""

import argparse
import math
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from benchmarks import machine, tables
from benchmarks.engines import ENGINES
from benchmarks.modes import (
    cliffs,
    compiling,
    convolution,
    graph_sizes,
    memory,
    products,
    special,
    startup,
    table_sizes,
    throughput,
)
from benchmarks.process import ROOT
from benchmarks.workloads import GROUPS, WORKLOADS
from benchmarks.workloads.training import Training
from benchmarks.workloads.workload import Workload

DEFAULT_CHART = ROOT / "docs" / "performance.png"
DEFAULT_ROUNDS = {
    "throughput": 7,
    "startup": 3,
    "compile": 3,
    "memory": 5,
    "tables": 7,
    "convolve": 5,
    "products": 5,
    "special": 3,
    "graphs": 1,
    "cliffs": 5,
}

Result = TypeVar("Result", throughput.Row, memory.Scaling, table_sizes.Growth, convolution.Comparison)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one mode. The status is 1 if symop failed or was wrong anywhere; a peer's failure is only shown."""
    options = _parse(argv)
    if options.mode == "graphs":
        series = graph_sizes.measure(options.scale)
        print(machine.describe([ENGINES["symop"]]), graph_sizes.table(series), sep="\n\n")
        return 0
    if options.mode == "compile":
        rows = _collect(compiling.measure(options.rounds, options.scale, options.verbose))
        print(machine.describe(startup.RUNS.values()), tables.start_up(rows, compiling.METHOD), sep="\n\n")
        return int(any(row.timings[name].verdict for row in rows for name in (startup.EMPTY, startup.WARM)))
    if options.mode == "cliffs":
        points = list(cliffs.measure(options.only, options.rounds, options.scale))
        print(machine.describe([ENGINES["symop"]]), tables.worst_points(points), sep="\n\n")
        return int(any(point.wrong for point in points))
    if options.mode == "products":
        found = list(products.measure(options.rounds, options.scale))
        print(machine.describe([ENGINES["symop"]]), products.table(found), sep="\n\n")
        return int(any(row.wrong for row in found))
    if options.mode == "special":
        timings = list(special.measure(options.rounds, options.scale))
        print(machine.describe([ENGINES["symop"]]), special.table(timings), sep="\n\n")
        return int(any(row.wrong for row in timings))
    if options.mode == "convolve":
        return int(any(timing.verdict for timing in _convolve(options)))
    run = {"throughput": _throughput, "startup": _startup, "memory": _memory, "tables": _tables}[options.mode]
    workloads = [workload for workload in workloads_named(options.only) if _applies(options.mode, workload)]
    if not workloads:
        sys.exit(f"The {options.mode} mode applies to none of these workloads.")
    own_timings = run(workloads, options)
    return int(any(timing.verdict for timing in own_timings))


def _applies(mode: str, workload: Workload | Training) -> bool:
    if isinstance(workload, Training):
        return mode == "throughput" or (mode == "tables" and workload.enlarged is not None)
    return mode != "tables"


def _throughput(workloads: list[Workload | Training], options: argparse.Namespace) -> list[throughput.Timing]:
    engines = [engine for name, engine in ENGINES.items() if name in (options.engines or ENGINES)]
    rows = _collect(throughput.measure(workloads, engines, options.rounds, options.scale, options.verbose))
    print(machine.describe(engines), tables.throughput(rows), sep="\n\n")
    # A partial run must not replace the published chart.
    complete = not (options.only or options.engines) and options.scale == 1
    if path := options.chart or (complete and DEFAULT_CHART):
        from benchmarks import chart  # Only here is matplotlib needed.

        chart.draw(rows, path, machine.hardware())
        print(f"Drew {path}", file=sys.stderr)
    return [timing for row in rows for name, timing in row.timings.items() if not ENGINES[name].peer]


def _startup(workloads: list[Workload], options: argparse.Namespace) -> list[throughput.Timing]:
    rows = _collect(startup.measure(workloads, options.rounds, options.scale, options.verbose))
    print(machine.describe(startup.RUNS.values()), tables.start_up(rows, startup.METHOD), sep="\n\n")
    return [row.timings[name] for row in rows for name in (startup.EMPTY, startup.WARM)]


def _memory(workloads: list[Workload], options: argparse.Namespace) -> list[throughput.Timing]:
    rows = _collect(memory.measure(workloads, options.rounds, options.scale, options.verbose))
    print(machine.describe([memory.ENGINE]), tables.memory(rows), sep="\n\n")
    return [footprint.timing for row in rows for footprint in (row.small, row.large)]


def _tables(workloads: list[Training], options: argparse.Namespace) -> list[throughput.Timing]:
    rows = _collect(table_sizes.measure(workloads, options.rounds, options.scale))
    print(machine.describe([ENGINES["symop"]]), tables.table_sizes(rows), sep="\n\n")
    return [timing for row in rows for timing in (row.small, row.large)]


def _convolve(options: argparse.Namespace) -> list[throughput.Timing]:
    rows = _collect(convolution.measure(options.rounds, options.scale))
    print(machine.describe([ENGINES["symop"]]), tables.convolutions(rows), sep="\n\n")
    return [row.timings[convolution.OWN] for row in rows]


def _collect(results: Iterable[Result]) -> list[Result]:
    collected = []
    for result in results:
        print(f"Measured {result.workload}", file=sys.stderr)
        collected.append(result)
    return collected


def workloads_named(names: list[str] | None) -> list[Workload | Training]:
    return [
        workload
        for group, members in GROUPS.items()
        for workload in members
        if not names or group in names or workload.name in names
    ]


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    listing = [
        f"  {w.name:12} {group}, {w.dtype}. {w.model.__doc__}" for group in GROUPS for w in GROUPS[group]
    ]
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(["workloads:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("mode", nargs="?", choices=list(DEFAULT_ROUNDS), default="throughput")
    add("--only", help="workloads or groups, or for cliffs formulas or dtypes, with commas between")
    add("--engines", type=name_list(ENGINES), help=f"some of {', '.join(ENGINES)}, with commas between")
    add("--rounds", type=int, help="how many turns each engine gets")
    add("--scale", type=float, default=1.0, help="multiply every workload's rows by this")
    add("--chart", type=Path, help="where to draw the chart (a complete run draws docs/performance.png)")
    add("--verbose", action="store_true", help="show the engines' warnings and tracebacks")
    options = parser.parse_args(argv)
    formulas = dict.fromkeys(
        name for formula, _, dtype in cliffs.cases(None, 1) for name in (formula.name, dtype)
    )
    try:
        known = formulas if options.mode == "cliffs" else [*GROUPS, *WORKLOADS]
        options.only = options.only and name_list(known)(options.only)
    except argparse.ArgumentTypeError as error:
        parser.error(f"argument --only: {error}")
    if options.rounds is None:
        options.rounds = DEFAULT_ROUNDS[options.mode]
    if options.rounds < 1 or not 0 < options.scale < math.inf:
        parser.error("--rounds and --scale must be positive")
    if options.mode != "throughput" and (options.engines or options.chart):
        parser.error("--engines and --chart apply to the throughput mode only")
    if options.mode in ("compile", "convolve", "graphs", "products", "special") and options.only:
        parser.error(f"the {options.mode} mode has cases of its own, and takes no --only")
    if options.chart and len({ENGINES[name].peer for name in options.engines or ENGINES}) < 2:
        parser.error("a chart needs both symop and a peer")
    if options.mode == "memory" and sys.platform != "linux":
        parser.error("the memory mode reads /proc, so it needs Linux")
    return options


def name_list(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",")]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"unknown name {name!r}; choose from {', '.join(known)}")
        return names

    return parse


if __name__ == "__main__":
    sys.exit(main())
