"""Prefetching for gathers: the processor cannot guess which row of a table an index will name next."""

from __future__ import annotations

from symop.codegen.schedule.cpu.sizes import so_clamp
from symop.codegen.target import CPU
from symop.graph.lengths import Length, bounds, product, typical
from symop.loops.expressions import Buffer, Expr, Indirect, Point, Rewriter, helper, load
from symop.loops.statements import Prefetch


def worth_prefetching(table: Buffer) -> bool:
    """Whether the rows that are gathered from a table may have to come from main memory."""
    size = product(table.shape)
    # A size is as good as known if most of it is, as with a table that has a few spare rows.
    small = (
        typical(size) <= 2 * bounds(size)[0] and typical(size) * table.itemsize < CPU.least_prefetched_bytes
    )
    return bool(table.shape) and not (small or table.layout)


def prefetch_ahead(table: Buffer, index: Indirect, axis: Length) -> Prefetch:
    """What fetches the row of `table` that `index` will name some steps of `axis` from now."""

    def clamped(buffer: Buffer, point: Point) -> Expr:
        return load(buffer, [helper(so_clamp, i, n) for i, n in zip(point, buffer.shape, strict=True)])

    row = product(table.shape[1:])
    return Prefetch(table, Rewriter({axis: axis + CPU.rows_ahead}, clamped).length(index) * row, row)
