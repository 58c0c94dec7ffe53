"""The Markdown that each mode prints."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.engines import ENGINES
from benchmarks.modes import cliffs, convolution, startup
from benchmarks.modes.memory import GROWTH, Footprint, Scaling
from benchmarks.modes.table_sizes import TIMES, Growth
from benchmarks.modes.throughput import Row, Timing
from benchmarks.workloads import GROUPS

MISSING = "-"
MIB = 2**20


def throughput(rows: Sequence[Row]) -> str:
    parts = ["Median microseconds per call. The speed-up is the fastest peer's time over symop's."]
    took_part = {name for row in rows for name in row.timings}
    general = [e for e in ENGINES.values() if e.name in took_part and e.module and e.plain]
    for group, members in by_group(rows).items():
        engines = [name for name in ENGINES if any(name in row.timings for row in members)]
        header = ["workload", *(ENGINES[name].label for name in engines)]
        header += ["fastest peer", "speed-up", "any batch / static"]
        body = [
            [
                row.workload,
                *(time_cell(row.timings[name], 1e6) if name in row.timings else MISSING for name in engines),
                _peer(row),
                ratio_cell(row.speedup),
                ratio_cell(row.ratio("symop-any", to="symop")),
            ]
            for row in members
        ]
        means = [
            _mean([row.speedup for row in members]),
            _mean([row.ratio("symop-any", to="symop") for row in members]),
        ]
        body.append(["**geometric mean**", *[""] * (len(engines) + 1), *means])
        parts += [f"### {group.capitalize()} models", aligned(header, body, text=(0, len(engines) + 1))]
        if left_out := [engine.label for engine in general if engine.name not in engines]:
            parts.append(f"Not run: {', '.join(left_out)}.")
    for row in rows:
        best = row.fastest_peer("pytensor")
        if row.workload == "schools" and best and (share := row.ratio("symop", to=best)):
            parts.append(
                f"On schools, with every argument check on, symop takes {share:.2f} of the time "
                f"of {ENGINES[best].label}, PyTensor's best, with its checks off."
            )
    problems = (
        (f"{row.workload}, {ENGINES[name].label}", row.timings[name]) for row in rows for name in row.timings
    )
    return "\n\n".join([*parts, *problem_list(problems)])


def start_up(rows: Sequence[Row], method: str) -> str:
    caches = (startup.EMPTY, startup.WARM)
    body = [
        [
            row.workload,
            *(time_cell(row.timings[name], 1) for name in startup.RUNS),
            *(ratio_cell(row.ratio(name, to=startup.JAX)) for name in caches),
        ]
        for row in rows
    ]
    means = [_mean([row.ratio(name, to=startup.JAX) for row in rows]) for name in caches]
    body.append(["**geometric mean**", *[""] * len(startup.RUNS), *means])
    parts = [
        method,
        aligned(["workload", *startup.RUNS, "empty / JAX", "warm / JAX"], body),
    ]
    problems = ((f"{row.workload}, {name}", timing) for row in rows for name, timing in row.timings.items())
    return "\n\n".join([*parts, *problem_list(problems)])


def memory(rows: Sequence[Scaling]) -> str:
    header = ["workload", "rows", "inputs", "outputs", "extra in a call", "kept by compiling", "time"]
    header += ["time grows", "work grows"]
    body = []
    for row in rows:
        before, after = row.small.timing.seconds, row.large.timing.seconds
        growth = f"{after / before:.1f}x" if before and after else MISSING
        body.append([row.workload, "1x", *_footprint(row.small), "", ""])
        body.append(["", f"{GROWTH}x", *_footprint(row.large), growth, f"{row.work_growth}x"])
    parts = [
        "symop's memory in MiB, and median microseconds per call. The extra is the rise in peak resident "
        "size during a first call, less its outputs; it is good to a few tenths of a MiB.",
        aligned(header, body),
    ]
    problems = (
        (f"{row.workload} at {size}x", footprint.timing)
        for row in rows
        for size, footprint in ((1, row.small), (GROWTH, row.large))
    )
    return "\n\n".join([*parts, *problem_list(problems)])


def table_sizes(rows: Sequence[Growth]) -> str:
    header = [
        "workload",
        "state, MiB",
        "time",
        f"on {TIMES}x the rows",
        "ratio",
        "and spread over them",
        "ratio",
    ]
    body = []
    for row in rows:
        cells, before = [row.workload, f"{row.size / MIB:.0f}", time_cell(row.small, 1e6)], row.small.seconds
        for timing in (row.large, row.spread):
            cells += [
                time_cell(timing, 1e6),
                ratio_cell(before and timing.seconds and timing.seconds / before),
            ]
        body.append(cells)
    parts = [
        "symop's median microseconds per step, with the same batches on a larger table. "
        "Spread over all of it, their rows no longer share caches and pages.",
        aligned(header, body),
    ]
    problems = ((row.workload, timing) for row in rows for timing in (row.small, row.large))
    return "\n\n".join([*parts, *problem_list(problems)])


def worst_points(points: Sequence[cliffs.Point], shown: int = 12) -> str:
    worst = [
        point
        for ratio in (lambda p: p.over_numpy, lambda p: p.over_unknown)
        for point in sorted(points, key=ratio, reverse=True)[:shown]
    ]
    body = {
        p.label: [
            p.label + " (WRONG)" * p.wrong,
            *(f"{seconds * 1e6:.0f}" for seconds in (p.static, p.unknown, p.numpy)),
            *map(ratio_cell, (p.over_numpy, p.over_unknown)),
        ]
        for p in [*worst, *(p for p in points if p.wrong)]
    }
    mean = statistics.geometric_mean(max(p.static, p.unknown) / p.numpy for p in points)
    slow = sum(p.over_numpy > cliffs.MOST_OVER_NUMPY for p in points)
    worse = sum(p.over_unknown > cliffs.MOST_OVER_UNKNOWN for p in points)
    summary = (
        f"Of {len(points)} cases, {slow} take more than {cliffs.MOST_OVER_NUMPY:g} times NumPy's time, and "
        f"{worse} more than {cliffs.MOST_OVER_UNKNOWN:g} times as long with static lengths as with unknown "
        f"ones. By geometric mean, the slower build takes {mean:.2f} of NumPy's time. "
        "These are the worst, in microseconds."
    )
    header = ["case", "static", "unknown", "NumPy", "slower / NumPy", "static / unknown"]
    return f"{summary}\n\n{aligned(header, list(body.values()))}"


def convolutions(rows: Sequence[convolution.Comparison]) -> str:
    names = [convolution.OWN, *convolution.PEERS]
    body = [
        [
            row.workload,
            *(time_cell(row.timings[name], 1e6) if name in row.timings else MISSING for name in names),
            ratio_cell(row.speedup),
        ]
        for row in rows
    ]
    problems = ((f"{row.workload}, {name}", row.timings[name]) for row in rows for name in row.timings)
    caption = "Median microseconds per full convolution. SciPy runs on one thread, as it does by default."
    return "\n\n".join(
        [caption, aligned(["signals by taps", *names, "speed-up"], body), *problem_list(problems)]
    )


def by_group(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The rows of each group that has any."""
    names = {group: {workload.name for workload in members} for group, members in GROUPS.items()}
    groups = {group: [row for row in rows if row.workload in names[group]] for group in GROUPS}
    return {group: members for group, members in groups.items() if members}


def geometric_mean(ratios: Sequence[float | None]) -> float | None:
    """None if any ratio is missing, since a mean of the rest would hide a failure."""
    known = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(known) if len(known) == len(ratios) else None


def _mean(ratios: Sequence[float | None]) -> str:
    mean = geometric_mean(ratios)
    return f"**{mean:.2f}**" if mean else MISSING


def ratio_cell(ratio: float | None) -> str:
    return f"{ratio:.2f}" if ratio else MISSING


def time_cell(timing: Timing, per_second: float) -> str:
    if timing.seconds is None:
        return f"**{timing.verdict}**"
    value = timing.seconds * per_second
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _peer(row: Row) -> str:
    name = row.fastest_peer()
    return ENGINES[name].label if name else MISSING


def _footprint(footprint: Footprint) -> list[str]:
    sizes = [footprint.inputs, footprint.outputs, footprint.extra, footprint.compiled]
    return [
        *(MISSING if size is None else f"{size / MIB:z.1f}" for size in sizes),
        time_cell(footprint.timing, 1e6),
    ]


def problem_list(timings: Iterable[tuple[str, Timing]]) -> list[str]:
    lines = [f"- {place}: {problem}" for place, timing in timings for problem in timing.problems]
    return ["Problems (`--verbose` shows the engines' own output):", "\n".join(lines)] if lines else []


def aligned(header: list[str], body: list[list[str]], text: tuple[int, ...] = (0,)) -> str:
    """A table that is aligned as plain text too. Columns not in `text` hold numbers."""
    widths = [max(4, *map(len, column)) for column in zip(header, *body, strict=True)]
    rule = ["-" * width if i in text else "-" * (width - 1) + ":" for i, width in enumerate(widths)]

    def line(cells: list[str]) -> str:
        padded = (
            cell.ljust(widths[i]) if i in text else cell.rjust(widths[i]) for i, cell in enumerate(cells)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [header, rule, *body]))
