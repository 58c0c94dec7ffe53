"""Turns the stages of a strip of rows into loops: orders, unrolls and fuses them, and shrinks scratch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce

from symop.codegen.schedule.cpu.prefetch import prefetch_ahead
from symop.codegen.schedule.cpu.searches import is_search
from symop.codegen.schedule.cpu.vectors import Run, moved_last, widest_element
from symop.codegen.target import CPU
from symop.graph.lengths import Length, Symbol, bounds, product, symbols_of, typical
from symop.loops.expressions import (
    Axis,
    Buffer,
    Expr,
    Function,
    Indirect,
    Point,
    Rewriter,
    combined,
    guards,
    identity,
    literal,
    load,
    local_value,
    total_dtype,
    unguarded,
    walk,
)
from symop.loops.stages import Stage, dimensions_at
from symop.loops.statements import Assign, Carry, Declare, Local, Loop, Search, StartCarry, Statement, Store


@dataclass(frozen=True)
class Strip:
    """The rows in hand: `count` of them from `first`, and never more than `most`. `axes` are the stages'."""

    axes: Mapping[Stage, Axis]
    first: Length
    count: Length
    most: Length


@dataclass(eq=False)
class Plan:
    """A stage, with its loops from the outermost in, the one that is a vector loop, and its unrolled axes."""

    stage: Stage
    loops: list[Run]
    vector: Run
    unrolled: list[Axis]
    path: list[_Branch] = field(default_factory=list)
    #: As in a `Store`.
    streams: Length = 0

    @property
    def sums(self) -> bool:
        """Whether it may accumulate in a local. Booleans, which are masks in a vector, may not."""
        return self.stage.combine is not None and self.stage.buffer.dtype != "bool"

    @property
    def searches(self) -> bool:
        """Whether its vector loop stops at the first match."""
        return is_search(self.stage, self.vector)

    @property
    def summing_depth(self) -> int:
        """The depth from which all loops leave the written place alone, so that a local can accumulate."""
        depth = len(self.loops)
        while depth and self.sums and not self.stage.moves_with(self.loops[depth - 1][-1]):
            depth -= 1
        return depth

    @property
    def revisits(self) -> bool:
        """Whether it comes back to a place that it has written."""
        return any(not self.stage.moves_with(run[-1]) for run in self.loops[: self.summing_depth])


def may_be_narrow(vector: Run, row: Axis) -> bool:
    """Whether nothing hints at a row's width. An only unknown length is the batch's, which is long."""
    width = product(axis.extent for axis in vector)
    return not (isinstance(width, int) or isinstance(row.extent, int) or width == row.extent or row in vector)


def plan_loops(stage: Stage, vector: Run, row: Axis | None, vector_bytes: int) -> Plan:
    """Orders a stage's loops around its vector loop."""
    unrolled: list[Axis] = []
    operations = len(stage.expressions) + 1
    streams, in_registers = 1, row is None and stage.size <= CPU.most_in_registers
    for axis in reversed(() if stage.ordered or is_search(stage, vector) else stage.axes):
        count = axis.extent
        if (
            isinstance(count, int)
            and 0 < count <= CPU.short
            and axis not in (*vector, row, *stage.scalar_axes)
        ):
            # Outside the vector loop, each unrolled turn is another stream through memory.
            streams *= count if vector and stage.axes.index(axis) < stage.axes.index(vector[0]) else 1
            if operations * count <= CPU.most_unrolled and (streams <= CPU.short or in_registers):
                unrolled.insert(0, axis)
                operations *= count
    rest = [axis for axis in stage.axes if axis not in vector and axis not in unrolled]
    if not stage.ordered:
        rest.sort(key=lambda axis: (axis is not row, not stage.moves_with(axis)))
    inside: list[Axis] = []
    if vector and stage.combine and stage.moves_with(vector[-1]):
        # A sum kept in registers walks across memory; one kept in memory walks along it.
        width = product(axis.extent for axis in vector)
        narrow = isinstance(width, int) and width * stage.buffer.itemsize <= CPU.most_copies * vector_bytes
        summed = [axis for axis in rest if not stage.moves_with(axis)]
        reused = all(not x.symbols.issuperset(stage.axes) for x in stage.loads)
        few = math.prod(typical(axis.extent) for axis in summed if axis is not row) <= CPU.few_streams
        narrow |= summed == [row] and may_be_narrow(vector, summed[0])
        if narrow or row in vector or stage.ragged or (reused and len(stage.axes) > 2):
            inside = summed
        elif few:
            inside = [axis for axis in summed if axis is not row]
    # Where a guard changes along the vector loop has to be known outside it.
    tied = {s for guard in stage.guards if not set(vector).isdisjoint(guard.symbols) for s in guard.symbols}
    inside = [axis for axis in inside if axis not in tied]
    loops = [(axis,) for axis in rest if axis not in inside] + ([vector] if vector else [])
    return Plan(stage, loops + [(axis,) for axis in inside], vector, unrolled)


@dataclass(eq=False)
class _Branch:
    """Stages that share a loop; or one stage that has no loops left, if `loop` is None."""

    plans: list[Plan]
    loop: Loop | None
    key: object = None
    branches: list[_Branch] = field(default_factory=list)


class LoopTree:
    """The statements that run `plans` on one strip.

    `scratch` are the buffers that nothing else uses, each with its contiguous dimension if it has one.
    `memory` maps a buffer to the one that it shares memory with.
    """

    def __init__(
        self,
        plans: Sequence[Plan],
        strip: Strip | None,
        scratch: Mapping[Buffer, int | None],
        memory: Mapping[Buffer, Buffer],
        vector_bytes: int,
    ) -> None:
        self.strip, self.memory, self.vector_bytes = strip, memory, vector_bytes
        self._accesses = {plan: self._by_memory(plan.stage) for plan in plans}
        branches = self._fuse(plans, 0)
        #: What is left of the scratch buffers that did not become locals.
        self.buffers: list[Buffer] = []
        self._shrunk: dict[Buffer, tuple[Buffer | None, list[int], int | None]] = {}
        self._locals: dict[tuple[Buffer, Point], Local] = {}
        self._scope: dict[Buffer, _Branch | None] = {}
        self._declarations: dict[_Branch | None, list[Statement]] = {}
        users: dict[Buffer, list[Plan]] = {}
        for plan in plans:
            for buffer in plan.stage.accesses:
                users.setdefault(buffer, []).append(plan)
        indices = {x.subject for plan in plans for x in plan.stage.index_expressions}
        for buffer, innermost in scratch.items():
            self._shrink(buffer, innermost, users[buffer], buffer in indices)
        self._writes = {plan: self._unrolled_writes(plan) for plan in plans}
        self._prefetched: set[tuple[Buffer, Expr]] = set()
        for plan, writes in self._writes.items():
            if plan.vector and plan.stage.guards:
                self._note_guards(plan, [value for values in writes.values() for value in values])
            self._note_prefetches(plan)
        self._sums: dict[Plan, list[Local]] = {}
        self._carries: dict[_Branch, list[Statement]] = {}
        self.statements = self._emit(branches, None, 0)

    def _by_memory(self, stage: Stage) -> dict[Buffer, list[Point]]:
        points: dict[Buffer, list[Point]] = {}
        for buffer, places in stage.accesses.items():
            points.setdefault(self.memory.get(buffer, buffer), []).extend(places)
        return points

    def _is_row(self, plan: Plan, axis: Axis) -> bool:
        return self.strip is not None and self.strip.axes[plan.stage] is axis

    def _extents(self, plan: Plan, run: Run) -> tuple[Length, ...]:
        return tuple(self.strip.count if self.strip and self._is_row(plan, a) else a.extent for a in run)

    def _conflicts(self, a: Plan, b: Plan) -> list[Buffer]:
        pairs = ((a.stage.buffer, b), (b.stage.buffer, a))
        return [buffer for buffer, other in pairs if buffer in self._accesses[other]]

    def _in_step(self, a: Plan, b: Plan, depth: int) -> bool:
        """Whether, in a shared loop, each turn of `b` depends on that turn of `a` alone."""
        return all(
            dimensions_at(self._accesses[a][buffer], x) & dimensions_at(self._accesses[b][buffer], y)
            for buffer in self._conflicts(a, b)
            for x, y in zip(a.loops[depth], b.loops[depth], strict=True)
        )

    def _fuse(self, plans: Sequence[Plan], depth: int) -> list[_Branch]:
        """Puts each stage in the earliest loop that it can share, else in a new one as early as it can go."""
        branches: list[_Branch] = []
        for plan in plans:
            needed = (
                i
                for i in reversed(range(len(branches)))
                if any(self._conflicts(p, plan) for p in branches[i].plans)
            )
            last = next(needed, -1)
            if depth == len(plan.loops):
                branches.insert(last + 1, _Branch([plan], None))
                continue
            run = plan.loops[depth]
            extents = self._extents(plan, run)
            if plan.stage.ragged and run == plan.stage.ragged[:1]:
                extents = (Symbol(),)
            # By itself, a ragged sum holds several vectors side by side, and reads each index once.
            apart = plan if run == plan.vector and (plan.stage.ragged or plan.searches) else None
            key = (extents, run == plan.vector, self._is_row(plan, run[0]), apart)
            for branch in branches[max(last, 0) :]:
                if branch.key == key and all(self._in_step(other, plan, depth) for other in branch.plans):
                    branch.plans.append(plan)
                    break
            else:
                branch = _Branch([plan], Loop(Axis(product(extents), "ijklmn"[min(depth, 5)])), key)
                branches.insert(last + 1, branch)
            plan.path.append(branch)
        for branch in branches:
            if branch.loop:
                if branch.plans[0].loops[depth] == branch.plans[0].vector:
                    self._set_lanes(branch.loop, branch.plans, depth)
                branch.branches = self._fuse(branch.plans, depth + 1)
        return branches

    def _set_lanes(self, loop: Loop, plans: Sequence[Plan], depth: int) -> None:
        loop.widest = max(widest_element(plan.stage, plan.vector) for plan in plans)
        longest = bounds(loop.axis.extent)[1]
        loop.lanes = min(self.vector_bytes // loop.widest, CPU.most_lanes)
        while loop.lanes > 2 and loop.lanes >= 2 * longest:
            loop.lanes //= 2
        repeats = {plan: math.prod(typical(axis.extent) for axis in plan.unrolled) for plan in plans}
        operations = sum(plan.stage.cost * repeats[plan] for plan in plans)
        sums = sum(
            math.prod(typical(axis.extent) for axis in plan.unrolled if plan.stage.moves_with(axis))
            for plan in plans
            if plan.summing_depth < len(plan.loops)
        )
        loop.long = sum(len(plan.stage.expressions) * repeats[plan] for plan in plans) > CPU.long_body
        # Each sum waits for its last addition, so a light loop needs several under way.
        if sums:
            vectors = math.ceil(min(longest, 1e9) / loop.lanes)
            most = int(
                max(min(CPU.most_copies, CPU.most_sums // sums, CPU.most_held // max(operations, 1)), 1)
            )
            loop.copies = max(vectors, 1) if vectors <= most else 1 << int(math.log2(most))

    def _shrink(self, buffer: Buffer, innermost: int | None, users: Sequence[Plan], is_index: bool) -> None:
        """Drops the dimensions of a scratch buffer along which all of its users move together."""
        first = users[0]
        shared = [
            b for depth, b in enumerate(first.path) if all(p.path[depth : depth + 1] == [b] for p in users)
        ]
        shared = shared[: first.summing_depth] if len(users) == 1 else shared

        def dimensions(depths: Collection[int]) -> set[int]:
            return {
                d for i in depths for axis in first.loops[i] for d in dimensions_at([first.stage.point], axis)
            }

        dropped = dimensions(range(len(shared)))
        if self.strip and self.strip.most == 1:
            dropped |= dimensions_at([first.stage.point], self.strip.axes[first.stage])
        kept = [d for d in range(len(buffer.shape)) if d not in dropped]
        fixed = all(
            isinstance(point[d], int)
            or (set(symbols_of(point[d])) <= set(plan.unrolled) and not plan.stage.index_expressions)
            for plan in users
            for point in plan.stage.accesses[buffer]
            for d in kept
        )
        # Lanes that all set one place have to do so in turn, which only a store can.
        contested = any(
            p.stage.buffer is buffer and not p.sums and not all(map(p.stage.moves_with, p.vector))
            for p in users
        )
        if fixed and not is_index and not contested:
            self._shrunk[buffer] = None, kept, None
            self._scope[buffer] = shared[-1] if shared else None
            return
        dropped = dimensions([i for i in range(len(shared)) if first.loops[i] != first.vector])
        row = None
        shape = [1 if d in dropped else n for d, n in enumerate(buffer.shape)]
        if self.strip:
            (row,) = dimensions_at([first.stage.point], self.strip.axes[first.stage])
            shape[row] = 1 if row in dropped else self.strip.most
        layout = None if innermost is None else moved_last(buffer, innermost)
        small = Buffer(buffer.name, buffer.dtype, tuple(shape), layout)
        if innermost is not None and shape[innermost] != 1 and all(len(plan.vector) <= 1 for plan in users):
            # With room for whole vectors it needs no masks, and a load straight after a masked store is slow.
            used = self.strip.count if self.strip and innermost == row else shape[innermost]
            shape[innermost] = _whole_vectors(shape[innermost])
            small = replace(small, shape=tuple(shape), padded=used)
        self.buffers.append(small)
        self._shrunk[buffer] = self.buffers[-1], [], row

    def _place(self, buffer: Buffer, point: Point) -> Local | tuple[Buffer, Point]:
        """Where an element is, now that scratch has shrunk."""
        if buffer not in self._shrunk:
            return buffer, point
        small, kept, row = self._shrunk[buffer]
        if small is not None:
            first = self.strip.first if self.strip else 0
            return small, tuple(
                0 if n == 1 else i - first if d == row else i
                for d, (i, n) in enumerate(zip(point, small.shape, strict=True))
            )
        key = (buffer, tuple(unguarded(point[d]) for d in kept))
        if key not in self._locals:
            local = self._locals[key] = Local(buffer.name, buffer.dtype)
            self._declarations.setdefault(self._scope[buffer], []).append(
                Declare(local, literal(0, buffer.dtype))
            )
        return self._locals[key]

    def _load(self, buffer: Buffer, point: Point) -> Expr:
        place = self._place(buffer, point)
        return local_value(place) if isinstance(place, Local) else load(*place)

    def _unrolled_writes(self, plan: Plan) -> dict[Point, list[Expr]]:
        """The values for each place that one turn of a stage's innermost loop writes."""
        indices: dict[Axis, Length] = {}
        for run, branch in zip(plan.loops, plan.path, strict=True):
            assert branch.loop is not None
            rest: Length = branch.loop.axis
            for axis in reversed(run[1:]):
                extent = axis.extent or 1  # A loop over no elements never runs, but is still built.
                indices[axis], rest = rest % extent, rest // extent
            indices[run[0]] = rest + (self.strip.first if self.strip and self._is_row(plan, run[0]) else 0)
        if self.strip and self.strip.axes[plan.stage] not in indices:
            indices[self.strip.axes[plan.stage]] = self.strip.first
        writes: dict[Point, list[Expr]] = {}
        for values in itertools.product(*(range(int(typical(axis.extent))) for axis in plan.unrolled)):
            rewriter = Rewriter({**indices, **dict(zip(plan.unrolled, values, strict=True))}, self._load)
            writes.setdefault(rewriter.point(plan.stage.point), []).append(rewriter(plan.stage.value))
        for run, branch in zip(plan.loops, plan.path, strict=True):
            if branch.loop and plan.stage.ragged and run == plan.stage.ragged[:1]:
                branch.loop.count = rewriter(plan.stage.ragged[1])
        return writes

    def _note_guards(self, plan: Plan, values: Sequence[Expr]) -> None:
        """Tells a stage's vector loop of the guards that can be tested outside it."""
        depth = plan.loops.index(plan.vector)
        loop, *inner = [branch.loop for branch in plan.path[depth:] if branch.loop]
        for guard in guards(*(x.subject for x in walk(values) if x.kind == "inside")):
            if guard not in loop.guards and all(x.axis not in guard.symbols for x in inner):
                loop.guards.append(guard)

    def _note_prefetches(self, plan: Plan) -> None:
        """Has each loop that steps through indices fetch the rows of large tables that are coming."""
        if not plan.stage.index_expressions:
            return
        writes = self._writes[plan]
        places = [
            (x.subject, x.point)
            for x in walk(v for values in writes.values() for v in values)
            if x.kind == "load"
        ]
        loops: list[tuple[Length, _Branch | None]] = [(self.strip.first, None)] if self.strip else []
        loops += [(branch.loop.axis, branch) for branch in plan.path if branch.loop]
        for buffer, point in [
            *places,
            *((plan.stage.buffer, point) for point in writes if plan.stage.combine),
        ]:
            if (
                point
                and buffer not in self._shrunk
                and isinstance(index := point[0], Indirect)
                and (buffer, index.expr) not in self._prefetched
            ):
                self._prefetched.add((buffer, index.expr))
                axis, scope = next(((a, b) for a, b in reversed(loops) if a in index.symbols), (0, None))
                if axis != 0 and not (scope and scope.loop and scope.loop.lanes > 1):
                    self._declarations.setdefault(scope, []).extend(prefetch_ahead(buffer, index, axis))

    def _write(self, plan: Plan, point: Point, value: Expr) -> Statement:
        stage = plan.stage
        combine = stage.combine if stage.start is None else None
        place = self._place(stage.buffer, point)
        if isinstance(place, Local):
            return Assign(place, value, combine)
        return Store(*place, value, combine, plan.streams)

    def _emit(self, branches: Sequence[_Branch], scope: _Branch | None, depth: int) -> list[Statement]:
        statements: list[Statement] = []
        for branch in branches:
            if branch.loop is None:
                statements += self._innermost(branch.plans[0])
                continue
            opening, closing = self._accumulators([p for p in branch.plans if p.summing_depth == depth])
            branch.loop.body = self._emit(branch.branches, branch, depth + 1) + self._carries.get(branch, [])
            statements += [*opening, branch.loop, *closing]
        return self._declarations.get(scope, []) + statements

    def _innermost(self, plan: Plan) -> list[Statement]:
        combine, writes = plan.stage.combine, self._writes[plan]
        if plan.searches:
            ((found, position, otherwise),) = (
                value.operands for values in writes.values() for value in values
            )
            return [Search(self._sums[plan][0], found, position.subject, otherwise)]
        if plan in self._sums:
            pairs = zip(self._sums[plan], writes.values(), strict=True)
            return [Assign(local, _combined(combine, values), combine) for local, values in pairs]
        return [self._write(plan, point, _combined(combine, values)) for point, values in writes.items()]

    def _accumulators(self, plans: Sequence[Plan]) -> tuple[list[Statement], list[Statement]]:
        """What goes before and after the loop in which these stages start to accumulate."""
        opening: list[Statement] = []
        closing: list[Statement] = []
        carries: dict[_Branch, Carry] = {}
        for plan in plans:
            combine, buffer = plan.stage.combine, plan.stage.buffer
            assert combine is not None
            loops = [branch.loop for branch in plan.path[plan.summing_depth :] if branch.loop]
            spread = next((loop for loop in loops if loop.lanes > 1 and not plan.searches), None)
            addends = math.prod(-(-min(bounds(x.axis.extent)[1], 1e9) // (x.lanes * x.copies)) for x in loops)
            # The extent of a ragged loop is only an average.
            long = addends > 2 * CPU.carry_period or plan.stage.ragged is not None
            carried = long and total_dtype(combine, buffer.dtype) != buffer.dtype
            if carried and plan.path[-1] not in carries:
                carry = carries[plan.path[-1]] = Carry(CPU.carry_period, [])
                self._carries.setdefault(plan.path[-1], []).append(carry)
                opening.append(StartCarry(carry))
            self._sums[plan] = []
            for point in self._writes[plan]:
                parts = [
                    Local(name, buffer.dtype, combine, spread) for name in ("sum", "total")[: 1 + carried]
                ]
                opening += [Declare(part, identity(combine, buffer.dtype)) for part in parts]
                if carried:
                    carries[plan.path[-1]].pairs.append((parts[0], parts[1]))
                self._sums[plan].append(parts[0])
                if spread and loops == [spread] and spread.has_open_tail:
                    spread.gathered.append(parts)
                    parts = parts[:1]
                closing.append(self._write(plan, point, _combined(combine, [local_value(p) for p in parts])))
        return opening, closing


def _whole_vectors(length: Length) -> Length:
    if isinstance(length, int) and length < CPU.most_lanes:
        return 1 << max(length - 1, 1).bit_length()
    return (length + CPU.most_lanes - 1) // CPU.most_lanes * CPU.most_lanes


def _combined(combine: Function | None, values: Sequence[Expr]) -> Expr:
    if combine is None:
        return values[-1]
    return reduce(partial(combined, combine), values)
