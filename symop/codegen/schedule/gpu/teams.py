"""Lays a sweep over the threads of a block: which take its points, and which share each point's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from symop.codegen.schedule.gpu.sizes import team_size
from symop.codegen.schedule.gpu.sweeps import Member, Sweep
from symop.graph.lengths import Length, Symbol, product
from symop.loops.expressions import Axis, Buffer, Expr, Point, Rewriter, helper, load


@dataclass(frozen=True, eq=False)
class Spread:
    """A sweep whose axes have become two: `point`, and `term` if it has terms.

    The `team` threads of a point are neighbours if `terms_adjacent`; otherwise those of different points are.
    """

    point: Axis
    term: Axis | None
    team: Length
    terms_adjacent: bool
    members: Sequence[Member]
    #: The number of terms, where that is read from memory.
    count: Expr | None = None
    #: Whether the block has to finish what came before.
    waits: bool = False


@dataclass(frozen=True)
class Rows:
    """The rows of a strip: `index` counts them, and `axes` gives each axis that they stand for."""

    index: Axis
    most: Length
    axes: Mapping[Axis, Length]
    #: The load that takes the place of one of a whole buffer.
    reload: Callable[[Buffer, Point, Length], Expr]
    scratch: Sequence[Buffer]


def unravelled(index: Length, axes: Sequence[Axis]) -> dict[Axis, Length]:
    """The value of each axis at the `index`th point. In the offset of a dense array the divisions cancel."""
    values = {}
    for axis in reversed(axes[1:]):
        whole = index // axis.extent if axis.extent != 0 else 0
        values[axis], index = index - whole * axis.extent, whole
    return values | dict.fromkeys(axes[:1], index)


def spread(sweep: Sweep, threads: int, rows: Rows | None = None) -> Spread:
    """Spreads `sweep`, or a strip of it, so as to keep `threads` busy."""

    def standing_for(axis: Axis) -> Axis:
        return rows.index if rows and axis in rows.axes else axis

    fastest = sweep.fastest(rows.scratch if rows else ())
    fastest = fastest and standing_for(fastest)
    axes = list(dict.fromkeys(map(standing_for, sweep.axes)))
    if not sweep.in_order:
        axes.sort(key=lambda axis: axis is fastest)
    summed = set(map(standing_for, sweep.terms))
    terms, points = [a for a in axes if a in summed], [a for a in axes if a not in summed]
    ragged = sweep.stages[0].ragged
    point = Axis(product(axis.extent for axis in points), "p")
    term = ragged[0] if ragged else Axis(product(axis.extent for axis in terms), "r") if terms else None

    mapping: dict[Symbol, Length] = {**unravelled(point, points)}  # type: ignore[dict-item]
    if term:
        mapping.update(unravelled(term, terms))  # type: ignore[arg-type]
    rewriter = Rewriter(dict(mapping))
    if rows:
        mapping.update((axis, rewriter.length(value)) for axis, value in rows.axes.items())
        rewriter = Rewriter(mapping, lambda buffer, at: rows.reload(buffer, at, mapping[rows.index]))

    team: Length = 1
    if term and not sweep.in_order:
        sizes = [
            product(rows.most if rows and axis is rows.index else axis.extent for axis in each)
            for each in (points, terms)
        ]
        team = helper(team_size, *sizes, int(fastest in summed), threads)
    members = [_rewritten(member, rewriter) for member in sweep.members]
    return Spread(point, term, team, fastest in summed, members, ragged and rewriter(ragged[1]))


def _rewritten(member: Member, rewriter: Rewriter) -> Member:
    stage = member.stage
    place = rewriter(load(stage.buffer, stage.point))
    stage = replace(stage, buffer=place.subject, point=place.point, value=rewriter(stage.value), ragged=None)
    return replace(member, stage=stage, when=member.when and rewriter(member.when))
