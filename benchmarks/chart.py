"""The bar chart of symop's speed-up over the fastest peer on each workload."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.engines import ENGINES
from benchmarks.modes.throughput import Row
from benchmarks.tables import by_group, geometric_mean

BARS = {"symop": ("static shapes", "#1f5fa8"), "symop-any": ("batch length unknown", "#9cc3e8")}
THICKNESS = 0.8


def draw(rows: Sequence[Row], path: Path, hardware: str) -> None:
    groups = by_group(rows)
    engines = [name for name in BARS if name in rows[0].timings]
    figure = Figure(figsize=(8.5, 1.5 + 0.4 * len(groups) + 0.4 * len(rows)), layout="constrained")
    heights = [len(members) for members in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (group, members) in zip(panels, groups.items(), strict=True):
        _panel(axes, group, members, engines)
    longest = max(row.ratio(row.fastest_peer(), to=name) or 0 for row in rows for name in engines)
    panels[-1].set_xlim(0, 1.1 * max(longest, 1.5))
    panels[-1].set_xlabel("Times as fast as the fastest peer, which is the dashed line")
    figure.suptitle(f"symop beside its peers, on {hardware}")
    handles = [Patch(label=BARS[name][0], color=BARS[name][1]) for name in engines]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def _panel(axes: Axes, group: str, rows: Sequence[Row], engines: Sequence[str]) -> None:
    height = THICKNESS / len(engines)
    for place, name in enumerate(engines):
        ratios = [row.ratio(row.fastest_peer(), to=name) for row in rows]
        centres = [i - THICKNESS / 2 + (place + 0.5) * height for i in range(len(rows))]
        bars = axes.barh(centres, [ratio or 0 for ratio in ratios], height, color=BARS[name][1])
        labels = [
            f"{ratio:.2f}"
            if ratio
            else (row.timings[name].verdict or "no peer")
            if name in row.timings
            else ""
            for row, ratio in zip(rows, ratios, strict=True)
        ]
        axes.bar_label(bars, labels, padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="black", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), [_label(row) for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    mean = geometric_mean([row.speedup for row in rows])
    title = f"{group.capitalize()} models" + (f": geometric mean {mean:.2f}" if mean else "")
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")


def _label(row: Row) -> str:
    peer = row.fastest_peer()
    return f"{row.workload} (vs {ENGINES[peer].label})" if peer else row.workload
