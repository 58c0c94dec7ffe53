"""Carries out a schedule: turns it into the statements of the loop IR."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from symop.codegen.schedule.cpu.prefetch import prefetch_ahead
from symop.codegen.schedule.cpu.schedule import Rows, Schedule, Scratch, SharedLoop, Traversal, Tree
from symop.codegen.target import CPU
from symop.graph.lengths import Length, positive, typical
from symop.loops.expressions import (
    Axis,
    Buffer,
    Expr,
    Function,
    Indirect,
    Point,
    Rewriter,
    coefficient,
    combined,
    guards,
    identity,
    literal,
    load,
    local_value,
    unguarded,
    walk,
)
from symop.loops.products import Product
from symop.loops.statements import (
    Assign,
    Carry,
    Declare,
    Local,
    Loop,
    Multiply,
    Parallel,
    Search,
    StartCarry,
    Statement,
    Steps,
    Store,
)


def statements_of(schedule: Schedule) -> list[Statement]:
    """The statements of a kernel."""
    statements: list[Statement] = []
    for nest in schedule.nests:
        if isinstance(nest, Rows):
            statements.append(_parallel(nest))
        else:
            own = _Emitter(nest).statements
            statements += own if nest.when == 1 else [Loop(Axis(nest.when, "once"), own)]
    return statements


def _parallel(rows: Rows) -> Parallel:
    strip, inside = rows.tree.strip, _Emitter(rows.tree).statements
    assert strip is not None
    first, last = strip.start, strip.stop
    count = strip.count if isinstance(strip.count, Axis) else None
    body = Steps(strip.first, count, first, last, strip.most, inside, rows.until)
    for blocks in rows.blocks:
        strips = replace(body, start=blocks.first, stop=blocks.first + blocks.count)
        inside = [*_Emitter(blocks.clear).statements, strips, *_Emitter(blocks.flush).statements]
        body = Steps(blocks.first, blocks.count, first, last, blocks.length, inside)
    return Parallel(
        rows.extent * rows.tree.when,
        strip.most,
        rows.chunks,
        first,
        last,
        [body],
        rows.scratch,
        rows.accumulators,
        rows.pools,
        rows.outer,
    )


class _Emitter:
    """Makes the `statements` of one tree."""

    def __init__(self, tree: Tree) -> None:
        self.strip, self._homes = tree.strip, tree.homes
        self._loops = {
            b: Loop(b.axis, [], b.lanes, b.copies, b.widest, long=b.long)
            for traversal in tree.traversals
            for b in traversal.path
            if b.axis
        }
        self._locals: dict[tuple[Buffer, Point], Local] = {}
        self._declarations: dict[SharedLoop | None, list[Statement]] = {}
        self._writes = {each: self._unrolled_writes(each) for each in tree.traversals if not each.product}
        self._prefetched: set[tuple[Buffer, Expr]] = set()
        for traversal, writes in self._writes.items():
            if traversal.vector and traversal.stage.guards:
                self._note_guards(traversal, [value for values in writes.values() for value in values])
            if traversal.prefetched:
                self._note_prefetches(traversal)
        self._sums: dict[Traversal, list[Local]] = {}
        self._carries: dict[SharedLoop, list[Statement]] = {}
        self.statements = self._emit(tree.branches, None, 0)

    def _place(self, buffer: Buffer, point: Point) -> Local | tuple[Buffer, Point]:
        """Where an element is, now that scratch has shrunk."""
        if (home := self._homes.get(buffer)) is None:
            return buffer, point
        if isinstance(home, Scratch):
            first = self.strip.first if self.strip else 0
            return home.buffer, tuple(
                0 if n == 1 else i - first if d == home.row else i
                for d, (i, n) in enumerate(zip(point, home.buffer.shape, strict=True))
            )
        key = (buffer, tuple(unguarded(point[d]) for d in home.kept))
        if key not in self._locals:
            local = self._locals[key] = Local(buffer.name, buffer.dtype)
            self._declarations.setdefault(home.scope, []).append(Declare(local, literal(0, buffer.dtype)))
        return self._locals[key]

    def _load(self, buffer: Buffer, point: Point) -> Expr:
        place = self._place(buffer, point)
        return local_value(place) if isinstance(place, Local) else load(*place)

    def _indices(self, traversal: Traversal) -> dict[Axis, Length]:
        """A stage's axes in terms of its loops."""
        indices: dict[Axis, Length] = {}
        for run, branch in zip(traversal.loops, traversal.path, strict=True):
            rest: Length = self._loops[branch].axis
            for axis in reversed(run[1:]):
                extent = axis.extent or 1  # A loop over no elements never runs, but is still built.
                indices[axis], rest = rest % extent, rest // extent
            indices[run[0]] = rest + (
                self.strip.first if self.strip and self.strip.axes[traversal.stage] is run[0] else 0
            )
        if self.strip and self.strip.axes[traversal.stage] not in indices:
            indices[self.strip.axes[traversal.stage]] = self.strip.first
        return indices

    def _multiplication(self, traversal: Traversal, product: Product) -> Multiply:
        indices, strip = self._indices(traversal), self.strip
        axes = {axis: axis for axis in product.axes}
        if strip and (row := strip.axes[traversal.stage]) in axes:
            axes[row] = Axis(strip.count)
            indices[row] = strip.first + axes[row]
        rewriter = Rewriter(indices, self._load)
        a, b, c = map(rewriter, product[:3])
        rows, steps, columns = (
            tuple(axes[x] for x in run) for run in (product.rows, product.steps, product.columns)
        )
        result = Multiply(
            Product(a, b, c, rows, steps, columns), traversal.stage.start is not None, traversal.threads
        )
        if strip and traversal.kept:
            result.kept, result.is_kept = rewriter(traversal.kept), strip.first - strip.start
            result.keeps = positive(strip.stop - strip.start - strip.most)
        return result

    def _unrolled_writes(self, traversal: Traversal) -> dict[Point, list[Expr]]:
        """The values for each place that one turn of a stage's innermost loop writes."""
        indices = self._indices(traversal)
        writes: dict[Point, list[Expr]] = {}
        for values in itertools.product(*(range(int(typical(axis.extent))) for axis in traversal.unrolled)):
            rewriter = Rewriter({**indices, **dict(zip(traversal.unrolled, values, strict=True))}, self._load)
            writes.setdefault(rewriter.point(traversal.stage.point), []).append(
                rewriter(traversal.stage.value)
            )
        for run, branch in zip(traversal.loops, traversal.path, strict=True):
            if traversal.stage.ragged and run == traversal.stage.ragged[:1]:
                self._loops[branch].count = rewriter(traversal.stage.ragged[1])
        return writes

    def _note_guards(self, traversal: Traversal, values: Sequence[Expr]) -> None:
        """Tells a stage's vector loop of the guards that can be tested outside it."""
        depth = traversal.loops.index(traversal.vector)
        loop, *inner = [self._loops[branch] for branch in traversal.path[depth:]]
        for guard in guards(*(x.subject for x in walk(values) if x.kind == "inside")):
            if guard not in loop.guards and all(x.axis not in guard.symbols for x in inner):
                loop.guards.append(guard)

    def _note_prefetches(self, traversal: Traversal) -> None:
        """Has each loop that steps through indices fetch the rows of large tables that are coming."""
        writes = self._writes[traversal]
        places = [
            (x.subject, x.point)
            for x in walk(v for values in writes.values() for v in values)
            if x.kind == "load"
        ]
        loops: list[tuple[Length, SharedLoop | None]] = [(self.strip.first, None)] if self.strip else []
        loops += [(self._loops[branch].axis, branch) for branch in traversal.path]
        for buffer, point in [
            *places,
            *((traversal.stage.buffer, point) for point in writes if traversal.stage.combine),
        ]:
            if (
                buffer in traversal.prefetched
                and isinstance(index := point[0], Indirect)
                and (buffer, index.expr) not in self._prefetched
            ):
                self._prefetched.add((buffer, index.expr))
                axis, scope = next(((a, b) for a, b in reversed(loops) if a in index.symbols), (0, None))
                if axis != 0 and not (scope and scope.lanes > 1) and not guards(index):
                    self._declarations.setdefault(scope, []).append(prefetch_ahead(buffer, index, axis))

    def _write(self, traversal: Traversal, point: Point, value: Expr) -> Statement:
        stage = traversal.stage
        combine = stage.combine if stage.start is None else None
        place = self._place(stage.buffer, point)
        if isinstance(place, Local):
            return Assign(place, value, combine)
        return Store(*place, value, combine, traversal.streams)

    def _emit(self, branches: Sequence[SharedLoop], scope: SharedLoop | None, depth: int) -> list[Statement]:
        statements: list[Statement] = []
        for branch in branches:
            if (loop := self._loops.get(branch)) is None:
                statements += self._innermost(branch.traversals[0])
                continue
            opening, closing = self._accumulators([p for p in branch.traversals if p.summing_depth == depth])
            loop.body = self._emit(branch.branches, branch, depth + 1) + self._carries.get(branch, [])
            loop.scalar_tail = loop.lanes > 1 and loop.has_open_tail and _mostly_moves_lanes(loop)
            statements += [*opening, loop, *closing]
        return self._declarations.get(scope, []) + statements

    def _innermost(self, traversal: Traversal) -> list[Statement]:
        if traversal.product:
            return [self._multiplication(traversal, traversal.product)]
        combine, writes = traversal.stage.combine, self._writes[traversal]
        if traversal.searches:
            ((found, position, otherwise),) = (
                value.operands for values in writes.values() for value in values
            )
            return [Search(self._sums[traversal][0], found, position.subject, otherwise)]
        if traversal in self._sums:
            pairs = zip(self._sums[traversal], writes.values(), strict=True)
            return [Assign(local, _combined(combine, values), combine) for local, values in pairs]
        return [self._write(traversal, point, _combined(combine, values)) for point, values in writes.items()]

    def _accumulators(self, traversals: Sequence[Traversal]) -> tuple[list[Statement], list[Statement]]:
        """What goes before and after the loop in which these stages start to accumulate."""
        opening: list[Statement] = []
        closing: list[Statement] = []
        carries: dict[SharedLoop, Carry] = {}
        for traversal in traversals:
            combine, buffer = traversal.stage.combine, traversal.stage.buffer
            assert combine is not None
            loops = [self._loops[branch] for branch in traversal.path[traversal.summing_depth :]]
            spread = next((loop for loop in loops if loop.lanes > 1 and not traversal.searches), None)
            carried = traversal.carried
            if carried and traversal.path[-1] not in carries:
                carry = carries[traversal.path[-1]] = Carry(CPU.carry_period, [])
                self._carries.setdefault(traversal.path[-1], []).append(carry)
                opening.append(StartCarry(carry))
            self._sums[traversal] = []
            for point in self._writes[traversal]:
                parts = [
                    Local(name, buffer.dtype, combine, spread) for name in ("sum", "total")[: 1 + carried]
                ]
                opening += [Declare(part, identity(combine, buffer.dtype)) for part in parts]
                if carried:
                    carries[traversal.path[-1]].pairs.append((parts[0], parts[1]))
                self._sums[traversal].append(parts[0])
                if spread and loops == [spread] and spread.has_open_tail:
                    spread.gathered.append(parts)
                    parts = parts[:1]
                closing.append(
                    self._write(traversal, point, _combined(combine, [local_value(p) for p in parts]))
                )
        return opening, closing


def _combined(combine: Function | None, values: Sequence[Expr]) -> Expr:
    if combine is None:
        return values[-1]
    return reduce(partial(combined, combine), values)


def _mostly_moves_lanes(loop: Loop) -> bool:
    """Whether a vector loop is light and takes lanes one by one, so that its tail is better as scalars."""
    stores = [statement for statement in loop.body if isinstance(statement, Store)]
    parts = walk((store.value for store in stores), into_indices=False)
    places = [
        *((x.subject, x.point) for x in parts if x.kind == "load"),
        *((s.buffer, s.point) for s in stores),
    ]
    return (
        len(stores) == len(loop.body)
        and sum(x.subject.cost for x in parts if x.kind == "call") <= CPU.light_tail
        and any(coefficient(buffer.offset(point), loop.axis) not in (0, 1) for buffer, point in places)
    )
