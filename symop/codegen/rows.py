"""The axes along which a task could run as rows, and what each choice costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symop.codegen.stages import Nest, Stage, dimensions_at, typical_size
from symop.graph.lengths import Length, symbols_of, typical
from symop.loops.expressions import ADD, MAXIMUM, MINIMUM, MULTIPLY, Axis, Buffer

# Arrays with fewer elements than this stay in the nearest caches, whatever the order of access.
_CACHED = 8192
# An axis this short is unrolled, so the next one out counts as the innermost.
SHORT = 4


@dataclass(frozen=True, eq=False)
class RowChoice:
    """One way to run a task's stages in a loop over `extent` rows.

    Stages that are not in `axes` run before the loop. A row of the result is finished in its own turn, at
    `dimension`; that is None if the result is only ready after the loop. `aligned` gives, for each buffer
    read, the dimensions at which only the current row is. `cost` is a penalty, in elements moved.
    """

    extent: Length
    axes: Mapping[Stage, Axis]
    dimension: int | None
    aligned: Mapping[Buffer, frozenset[int]]
    cost: float


def row_choices(stages: Sequence[Stage]) -> list[RowChoice]:
    """The choices for the stages that write one buffer, cheapest first."""
    last, choices = stages[-1], []
    for dimension, extent in enumerate(last.buffer.shape):
        axes = {s: a for s in stages if isinstance(a := s.point[dimension], Axis) and a.extent == extent}
        if len(axes) == len(stages):
            choices.append(_choice(stages, axes, dimension))
    if len(stages) == 1 or (
        len(stages) == 2 and stages[0].axes and typical_size(last.buffer.shape) == stages[0].size
    ):
        taken = {choice.axes[last] for choice in choices}
        for axis in last.axes:
            if axis not in taken and (
                last.separates(axis) or last.combine in (ADD, MULTIPLY, MAXIMUM, MINIMUM)
            ):
                choices.append(_choice(stages, {last: axis}, None))
    return sorted(choices, key=lambda choice: choice.cost)


def _choice(stages: Sequence[Stage], axes: Mapping[Stage, Axis], dimension: int | None) -> RowChoice:
    aligned: dict[Buffer, frozenset[int]] = {}
    for stage in stages:
        for load in stage.loads:
            here = dimensions_at([load.point], axes[stage]) if stage in axes else frozenset()
            aligned[load.subject] = aligned.get(load.subject, here) & here
    cost = sum(stage.size * _penalty(stage, axis) for stage, axis in axes.items())
    return RowChoice(axes[stages[-1]].extent, axes, dimension, aligned, cost)


def _penalty(stage: Stage, axis: Axis) -> float:
    rows = typical(axis.extent)
    penalty = 0.01 * stage.axes.index(axis)
    if not stage.separates(axis):
        # Each chunk of rows clears and merges an accumulator of its own.
        penalty += min(8 * typical_size(stage.buffer.shape) / max(stage.size, 1), 4)
    if stage.size > _CACHED:
        penalty += 2 if rows <= SHORT else 0.2 if rows < 16 else 0
        for buffer, points in stage.accesses.items():
            long = [d for d, n in enumerate(buffer.shape) if typical(n) > SHORT]
            large = typical_size(buffer.shape) > max(_CACHED, stage.size / 8)
            if large and len(long) > 1 and any(axis in symbols_of(point[long[-1]]) for point in points):
                # Strips along the innermost axis are columns: they waste cache lines and prefetches.
                penalty += 0.25 if rows >= 128 else 1
    return penalty


def alone(stage: Stage) -> Nest:
    """The nest in which a stage runs by itself."""
    choices = row_choices([stage])
    return Nest((stage,), choices[0].axes if choices else None)
