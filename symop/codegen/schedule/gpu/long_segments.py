"""Keeps one long segment of a ragged sum, such as the gradients of a popular row, from holding up a GPU.

The terms of all the segments, end to end, are cut into pieces of equal length. At the start of each piece,
threads of its own sum what is left of the segment there. A segment then adds its terms up to the first cut,
and one sum for each cut. The order of the additions depends only on the segments.
"""

from __future__ import annotations

from dataclasses import replace

from symop.codegen.schedule.gpu.sweeps import Member, Sweep, sweep_of
from symop.codegen.target import GPU
from symop.graph.lengths import Length, Symbol, at_most, minimum
from symop.loops.expressions import (
    SUBTRACT,
    WHERE,
    Axis,
    Buffer,
    Expr,
    as_index,
    call,
    indirections,
    inside,
    length_value,
    load,
    rewrite,
    walk,
    within,
)
from symop.loops.stages import Nest, Stage


def cut_long_segments(nest: Nest) -> tuple[list[Sweep], Nest]:
    """The sweeps that sum the pieces, and the nest that is to follow them."""
    sweeps: list[Sweep] = []
    written, new = {stage.buffer for stage in nest.stages}, {}
    for stage in nest.stages:
        ready = stage.skewed_terms is not None and written.isdisjoint(x.subject for x in stage.loads)
        if ready and (cut := _cut(stage)):
            sweeps += cut[0]
            new[stage] = cut[1]
    loops = tuple({new.get(stage, stage): axis for stage, axis in loop.items()} for loop in nest.shared)
    return sweeps, Nest(tuple(new.get(stage, stage) for stage in nest.stages), loops)


def _cut(stage: Stage) -> tuple[list[Sweep], Stage] | None:
    assert stage.ragged and stage.skewed_terms is not None and stage.ragged[1].subject is SUBTRACT
    (step, count), (segment, *rest) = stage.ragged, stage.point
    if at_most(stage.skewed_terms, 2 * GPU.segment_piece) or not isinstance(segment, Axis):
        return None
    end, begin = (_as_read(stage.value, x) for x in count.operands)
    pieces = _pieces_before(stage.skewed_terms)
    piece, term = Axis(pieces), Axis(GPU.segment_piece)
    value = rewrite(stage.value, {step: piece * GPU.segment_piece + term - begin})
    if segment in value.symbols:
        return None
    lengths = Buffer("piece_lengths", "int64", (pieces,))
    sums = Buffer("piece_sums", stage.buffer.dtype, (pieces, *stage.buffer.shape[1:]))

    # Every piece starts in exactly one segment, which says how much of it to sum.
    first, cut = _pieces_before(begin), Axis(pieces // (segment.extent + 1) + 2)
    cuts = _pieces_before(end) - first
    length = minimum(end - (first + cut) * GPU.segment_piece, GPU.segment_piece)
    marking = Stage(
        (segment, cut), lengths, (first + cut,), length_value(length), ragged=(cut, length_value(cuts))
    )

    axes = (piece, term, *(axis for axis in stage.axes if axis not in (segment, step)))
    ragged = term, load(lengths, (piece,))
    summing = Stage(axes, sums, (piece, *rest), value, stage.combine, stage.start, ragged=ragged)

    head = minimum(end, first * GPU.segment_piece) - begin
    past_head = within(step - head, pieces)
    either = call(WHERE, inside(past_head), load(sums, (first + past_head, *rest)), stage.value)
    shortened = replace(stage, value=either, ragged=(step, length_value(head + cuts)))
    return [Sweep(marking.axes, (cut,), [Member(marking)]), sweep_of(summing)], shortened


def _pieces_before(position: Length) -> Length:
    return (position + GPU.segment_piece - 1) // GPU.segment_piece


def _as_read(value: Expr, expr: Expr) -> Length:
    """`expr` as an index, spelled as it is in `value` so that the two can cancel."""
    lengths = (n for x in walk([value]) for n in ((x.subject,) if x.kind == "length" else x.point))
    found = (index for n in lengths for index in indirections(n) if index.expr is expr)
    return next(found, None) or as_index(expr, Symbol())
