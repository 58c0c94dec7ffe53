"""Schedules a kernel: cuts each nest's rows into strips and chunks, and finds memory for what it keeps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from symop.codegen.fuse.rows import alone
from symop.codegen.kernel import Kernel
from symop.codegen.schedule.cpu.loop_tree import LoopTree, Plan, Strip, may_be_narrow, plan_loops
from symop.codegen.schedule.cpu.sizes import so_chunks, so_most, so_strip
from symop.codegen.schedule.cpu.streaming import streamed
from symop.codegen.schedule.cpu.vectors import VectorChoice, VectorPlanner, moved_last, step_along
from symop.codegen.target import CPU
from symop.graph.lengths import Length, Symbol, at_most, product, symbols_of, typical
from symop.loops.expressions import (
    ADD,
    Axis,
    Buffer,
    Expr,
    Function,
    Point,
    Rewriter,
    cast,
    helper,
    literal,
    load,
    total_dtype,
)
from symop.loops.stages import Nest, Stage, filling
from symop.loops.statements import Parallel, Statement, Steps

#: The number of threads, which the runtime knows.
THREADS = Symbol(hint="threads")
#: Work is counted in sixteenths of a cycle, so that it can be a length.
TICKS = 16


@dataclass
class Schedule:
    """A kernel's statements, and the buffers besides its inputs and outputs that they use."""

    statements: list[Statement] = field(default_factory=list)
    temporaries: list[Buffer] = field(default_factory=list)
    work: Length = 0


def schedule_kernel(kernel: Kernel, vector_bytes: int) -> Schedule:
    """The loops of `kernel`, for vectors of `vector_bytes`."""
    nests = kernel.ordered_nests()
    users = Counter(
        buffer for nest in nests for buffer in {b for stage in nest.stages for b in stage.accesses}
    )
    written = dict.fromkeys(stage.buffer for nest in nests for stage in nest.stages)
    private = [buffer for buffer in written if buffer not in kernel.outputs]
    scheduler = _Scheduler(kernel.overwritten(), vector_bytes)
    scheduler.result.temporaries += [buffer for buffer in private if users[buffer] > 1]
    for nest in nests:
        scheduler.add(nest, [b for b in private if users[b] == 1 and any(s.buffer is b for s in nest.stages)])
    return scheduler.result


class _Scheduler:
    def __init__(self, memory: Mapping[Buffer, Buffer], vector_bytes: int) -> None:
        self.memory, self.vector_bytes = memory, vector_bytes
        self.result = Schedule()

    def add(self, nest: Nest, scratch: Collection[Buffer] = ()) -> None:
        """Appends the statements of a nest, whose `scratch` nothing else uses."""
        if nest.shared:
            _RowNest(self, nest, scratch).emit()
            return
        choices, innermost = VectorPlanner(nest.stages, {}, scratch, self.vector_bytes).plan()
        tree = self.tree({s: choices[s] for s in nest.stages}, None, {b: innermost.get(b) for b in scratch})
        self.result.work += _work(choices)
        self.result.temporaries += tree.buffers
        self.result.statements += tree.statements

    def serial(self, stages: Sequence[Stage]) -> list[Statement]:
        """The statements of a few stages that need no scratch, on one thread."""
        choices, _ = VectorPlanner(stages, {}, (), self.vector_bytes).plan()
        return self.tree({stage: choices[stage] for stage in stages}, None, {}).statements

    def tree(
        self, choices: Mapping[Stage, VectorChoice], strip: Strip | None, scratch: Mapping[Buffer, int | None]
    ) -> LoopTree:
        plans: list[Plan] = []
        rows = dict(strip.axes) if strip else {}
        single = strip is not None and strip.most == 1
        for stage, choice in choices.items():
            row, run = rows.get(stage), choice.run
            plan = plan_loops(
                stage, tuple(a for a in run if not (single and a is row)), row, self.vector_bytes
            )
            if single and row and (row,) in plan.loops:
                plan.loops.remove((row,))
            if stage.start is not None and plan.revisits:
                # The sum is kept in memory, which then needs clearing first.
                axes = tuple(axis for axis in stage.axes if stage.moves_with(axis))
                clear = Stage(axes, stage.buffer, stage.point, stage.start)
                loops = [run for run in plan.loops if run[0] in axes]
                vector = plan.vector if plan.vector in loops else ()
                plans.append(Plan(clear, loops, vector, [axis for axis in plan.unrolled if axis in axes]))
                plan.stage = replace(stage, start=None)
                rows.update(dict.fromkeys([clear, plan.stage], row) if row else {})
            plans.append(plan)
        in_use = {*scratch, *self.memory.values()}
        for plan, streams in streamed(plans, rows, in_use, self.vector_bytes).items() if strip else ():
            plan.streams = streams
        return LoopTree(plans, strip and replace(strip, axes=rows), scratch, self.memory, self.vector_bytes)


def _work(choices: Mapping[Stage, VectorChoice]) -> Length:
    return sum(stage.domain * max(round(TICKS * choice.cycles), 1) for stage, choice in choices.items())


def _inside_outer_loops(
    nest: Nest, outer: Sequence[Axis], scratch: Collection[Buffer]
) -> tuple[dict[Stage, Stage], list[Buffer]]:
    """Each stage as one turn of the outer loops sees it, and the scratch, which needs room for one turn."""
    if not outer:
        return {stage: stage for stage in nest.stages}, list(scratch)
    small: dict[Buffer, Buffer] = {}
    stages = {}
    for stage in nest.stages:
        mapping = {axes[stage]: shared for axes, shared in zip(nest.shared, outer, strict=False)}
        if stage.buffer in scratch and stage.buffer not in small:
            shape = (
                1 if index in mapping else n for index, n in zip(stage.point, stage.buffer.shape, strict=True)
            )
            small[stage.buffer] = replace(stage.buffer, shape=tuple(shape))
        rewriter = Rewriter(mapping, lambda buffer, point: load(small.get(buffer, buffer), point))
        place = rewriter(load(stage.buffer, stage.point))
        axes = tuple(axis for axis in stage.axes if axis not in mapping)
        stages[stage] = replace(stage.rewritten(rewriter), axes=axes, buffer=place.subject, point=place.point)
    return stages, list(small.values())


class _RowNest:
    """Schedules a nest that has a loop over rows."""

    def __init__(self, scheduler: _Scheduler, nest: Nest, scratch: Collection[Buffer]) -> None:
        *outer, self.extent = [axes[nest.stages[0]].extent for axes in nest.shared]
        self.scheduler, self.outer = scheduler, tuple(Axis(extent, "outer") for extent in outer)
        inner, scratch = _inside_outer_loops(nest, self.outer, scratch)
        rows = {inner[stage]: nest.shared[-1][stage] for stage in nest.stages}
        turns = product(outer)
        planner = VectorPlanner(list(inner.values()), rows, scratch, scheduler.vector_bytes, typical(turns))
        choices, innermost = planner.plan()
        self.scratch = {buffer: innermost.get(buffer) for buffer in scratch}
        self.work = turns * _work(choices)
        self.rows: dict[Stage, Axis] = {}
        self.choices: dict[Stage, VectorChoice] = {}
        self.before: list[Stage] = []
        self.after: list[Stage] = []
        self.accumulators: dict[Buffer, Function] = {}
        #: The float32 sums of a block of rows, and the float64 totals that they go to.
        self.partials: dict[Buffer, Buffer] = {}
        self._packed: dict[tuple[Buffer, int], Buffer] = {}
        for whole, original in inner.items():
            choice = choices[original]
            stage = self._reading_packed(original, choice)
            if not all(whole.separates(axes[whole]) for axes in nest.shared):
                stage = self._accumulating(stage, choice)
            self.rows[stage], self.choices[stage] = rows[original], choice

    def _temporary(self, like: Buffer, dtype: str, innermost: int | None) -> Buffer:
        buffer = Buffer(
            like.name, dtype, like.shape, None if innermost is None else moved_last(like, innermost)
        )
        self.scheduler.result.temporaries.append(buffer)
        return buffer

    def _reading_packed(self, stage: Stage, choice: VectorChoice) -> Stage:
        """`stage`, reading transposed copies of the small arrays that its vectors would stride through."""
        wanted = {
            b: d for b, d in choice.innermost.items() if b not in self.scratch and b is not stage.buffer
        }

        def reload(buffer: Buffer, point: Point) -> Expr:
            if buffer not in wanted or step_along(buffer, point, choice.run) in (0, 1):
                return load(buffer, point)
            key = buffer, wanted[buffer]
            if key not in self._packed:
                self._packed[key] = self._temporary(buffer, buffer.dtype, wanted[buffer])
                self.before.append(filling(self._packed[key], partial(load, buffer)))
            return load(self._packed[key], point)

        return stage.rewritten(Rewriter({}, reload)) if wanted else stage

    def _accumulating(self, stage: Stage, choice: VectorChoice) -> Stage:
        """A stage that combines across rows, as one that adds to a buffer which is ready beforehand."""
        assert stage.combine is not None
        target = total = stage.buffer
        innermost = choice.innermost.get(target)
        long = not at_most(product([self.extent, *(a.extent for a in self.outer)]), 4 * CPU.rows_per_block)
        dtype = total_dtype(stage.combine, target.dtype) if long and stage.start is not None else target.dtype
        blocked = dtype != target.dtype
        if blocked or innermost is not None:
            total = self._temporary(target, dtype, innermost)
            self.after.append(filling(target, lambda point: cast(load(total, point), target.dtype)))
        if stage.start is not None:
            self.before.append(filling(total, cast(stage.start, total.dtype)))
        self.accumulators[total] = stage.combine
        if not blocked:
            return replace(stage, buffer=total, start=None)
        partial_sum = replace(total, dtype=target.dtype)
        self.partials[partial_sum] = total
        return replace(stage, buffer=partial_sum, start=None)

    def _strip_length(self) -> tuple[Length, int]:
        """How many rows to take at a time, and a bound on that."""
        footprints: dict[Buffer, Length] = {}
        least, longest = 1, CPU.longest_strip
        row_work: Length = 0
        for stage, row in self.rows.items():
            run, vector_bytes = self.choices[stage].run, self.scheduler.vector_bytes
            if stage.buffer in self.partials:
                plan = plan_loops(stage, run, row, vector_bytes)
                if plan.revisits or (may_be_narrow(run, row) and stage.moves_with(run[-1])):
                    # A sum that is kept in memory has no carry, so only short blocks keep it from drifting.
                    # A wide one goes back to memory after a row or two, and a carry would only slow it.
                    longest = CPU.rows_per_block
            width = product(axis.extent for axis in stage.axes if axis is not row)
            row_work += width * max(round(self.choices[stage].cycles), 1) // 4
            for buffer, points in stage.accesses.items():
                if any(row in symbols_of(index) for point in points for index in point):
                    others = (
                        n
                        for n, index in zip(buffer.shape, points[0], strict=True)
                        if row not in symbols_of(index) and not self._is_fixed_in_turn(index)
                    )
                    footprints[buffer] = product(others) * buffer.itemsize
            if self.choices[stage].run == (row,) and typical(width) > CPU.short:
                least = max(least, CPU.most_lanes * (CPU.most_copies if row is stage.axes[-1] else 1))
        per_row = sum(footprints.values()) + (row_work if isinstance(row_work, int) else 0)
        length = helper(so_strip, CPU.strip_bytes, per_row, least, longest)
        return length, length if isinstance(length, int) else longest

    def _is_fixed_in_turn(self, index: Length) -> bool:
        """Whether an index depends on the outer loops, and on no other."""
        axes = {symbol for symbol in symbols_of(index) if isinstance(symbol, Axis)}
        return bool(axes) and axes <= set(self.outer)

    def _in_block(self, stage: Stage, first: Length, count: Length) -> tuple[tuple[Axis, ...], Point]:
        """The part of its buffer that a stage may write for `count` rows from `first`: axes, and a point."""
        axes: list[Axis] = []
        point: list[Length] = []
        for index, n in zip(stage.point, stage.buffer.shape, strict=True):
            if n == 1 or index in self.outer:
                point.append(index)
            else:
                is_row = index is self.rows[stage]
                axes.append(Axis(count if is_row else n))
                point.append(first + axes[-1] if is_row else axes[-1])
        return tuple(axes), tuple(point)

    def emit(self) -> None:
        """Appends the nest's statements, and those that prepare for it and finish it."""
        scheduler = self.scheduler
        for stage in self.before:
            scheduler.add(alone(CPU, stage))
        length, longest = self._strip_length()
        first, last, start = Symbol(hint="first"), Symbol(hint="last"), Symbol(hint="row")
        whole = length == 1 or (
            isinstance(length, int) and isinstance(self.extent, int) and self.extent % length == 0
        )
        count = None if whole else Axis(longest + 1, "rows")
        strip = Strip(self.rows, start, count or length, length)
        tree = scheduler.tree(self.choices, strip, self.scratch)
        body: list[Statement] = [Steps(start, count, first, last, length, tree.statements)]
        if self.partials:
            block, size = Symbol(hint="block"), Symbol(hint="block_rows")
            clear, flush = [], []
            for stage in (stage for stage in self.rows if stage.buffer in self.partials):
                axes, point = self._in_block(stage, block, size)
                clear.append(Stage(axes, stage.buffer, point, literal(0, stage.buffer.dtype)))
                axes, point = self._in_block(stage, block, size)
                widened = cast(load(stage.buffer, point), self.partials[stage.buffer].dtype)
                flush.append(Stage(axes, self.partials[stage.buffer], point, widened, ADD))
            strips = Steps(start, count, block, block + size, length, tree.statements)
            step = helper(so_most, length, CPU.rows_per_block)
            inside = [*scheduler.serial(clear), strips, *scheduler.serial(flush)]
            body = [Steps(block, size, first, last, step, inside)]
        chunks: Length = 1
        merged = sum(product(buffer.shape) * buffer.itemsize for buffer in self.accumulators)
        per_chunk = TICKS * CPU.least_chunk_cycles + round(TICKS * CPU.cycles_per_merged_byte) * merged
        if not at_most(self.work, 2 * per_chunk):
            pieces = product(axis.extent for axis in self.outer) * ((self.extent + length - 1) // length)
            chunks = helper(so_chunks, THREADS, pieces, self.work, per_chunk)
        scheduler.result.work += self.work
        scratch = [*tree.buffers, *self.partials]
        scheduler.result.statements.append(
            Parallel(self.extent, length, chunks, first, last, body, scratch, self.accumulators, self.outer)
        )
        for stage in self.after:
            scheduler.add(alone(CPU, stage))
