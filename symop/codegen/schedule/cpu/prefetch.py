"""Prefetching for gathers: the processor cannot guess which row of a table an index will name next."""

from __future__ import annotations

from symop.codegen.schedule.cpu.sizes import so_clamp
from symop.codegen.target import CPU
from symop.graph.lengths import Length, bounds, product, typical
from symop.loops.expressions import Buffer, Expr, Indirect, Point, Rewriter, guards, helper, load
from symop.loops.statements import Prefetch, Statement


def prefetch_ahead(table: Buffer, index: Indirect, axis: Length) -> list[Statement]:
    """What fetches the row of `table` that `index` will name some steps of `axis` from now, if that pays."""
    size = product(table.shape)
    # A size is as good as known if most of it is, as with a table that has a few spare rows.
    known = typical(size) <= 2 * bounds(size)[0]
    if (
        (known and typical(size) * table.itemsize < CPU.least_prefetched_bytes)
        or table.layout
        or guards(index)
    ):
        return []

    def clamped(buffer: Buffer, point: Point) -> Expr:
        return load(buffer, [helper(so_clamp, i, n) for i, n in zip(point, buffer.shape, strict=True)])

    row = product(table.shape[1:])
    return [Prefetch(table, Rewriter({axis: axis + CPU.rows_ahead}, clamped).length(index) * row, row)]
