"""Schedules a kernel for a GPU, as jobs that are one launch each.

Stages that make one sweep are tiled over the grid. Any other nest goes by strips of rows: a block runs all of
its sweeps on one strip, and keeps what passes between them in shared memory.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from symop.codegen.cuda import sizes
from symop.codegen.cuda.long_segments import cut_long_segments
from symop.codegen.cuda.sweeps import (
    Aliases,
    Member,
    Sweep,
    collides,
    drop_needless_stores,
    make_sweeps,
    renamed,
    split_start,
    sweep_of,
)
from symop.codegen.cuda.teams import Rows, Spread, spread, unravelled
from symop.codegen.kernel import Kernel
from symop.codegen.stages import Nest, Stage, dimensions_at, filling, typical_size
from symop.graph.lengths import Length, Symbol, at_most, product, symbols_of, typical
from symop.loops.expressions import (
    ADD,
    EQUAL,
    MAXIMUM,
    Axis,
    Buffer,
    Expr,
    Point,
    call,
    cast,
    helper,
    identity,
    length_value,
    literal,
    load,
)
from symop.loops.launches import BLOCK_THREADS, MOST_SHARED_BYTES

#: Which block of its launch a block is, and which chunk of the terms it takes.
BLOCK, CHUNK = Symbol(hint="block"), Symbol(hint="chunk")
_GRID_THREADS = sizes.RESIDENT_BLOCKS * BLOCK_THREADS
# Up to this many points, one block is quicker than a second launch.
_ONE_BLOCK = 4096
# Each block may have its own copy of a sum across rows that has up to this many elements.
_LARGEST_TOTAL = 2048
# So few rows would leave the GPU idle, if each is this wide.
_FEW_ROWS, _WIDE_ROW = 64, 16384
_MOST_SERIAL_WRITES = 64


@dataclass(frozen=True)
class Tiles:
    """Each block takes `tile` points of a sweep, and one of `chunks` shares of their terms.

    If there are several chunks, each folded member writes to its place in `partials` and not to its own.
    """

    sweep: Spread
    tile: Length
    chunks: Length
    blocks: Length
    partials: Mapping[Member, Expr]


@dataclass(frozen=True)
class Strips:
    """Each block runs `before`, then `body` on its share of the strips of `rows`, then `after`.

    A strip has `count` rows from `first` on. A block's `scratch` buffers lie at these offsets: in its
    `shared_bytes` of shared memory if they fit, or else in its row of `spill`.
    """

    rows: Length
    length: Length
    first: Symbol
    count: Length
    before: Sequence[Spread]
    body: Sequence[Spread]
    after: Sequence[Spread]
    blocks: Length
    scratch: Mapping[Buffer, Length]
    shared_bytes: int
    spill: Buffer


@dataclass
class DeviceSchedule:
    """A kernel's jobs, in order."""

    aliases: Aliases
    jobs: list[Tiles | Strips] = field(default_factory=list)

    def add_nest(self, nest: Nest, private: Collection[Buffer]) -> None:
        """Appends the jobs of a nest, whose `private` buffers nothing else uses."""
        pieces, nest = cut_long_segments(nest)
        for sweep in pieces:
            self.add_sweep(sweep)
        sweeps = make_sweeps((part for stage in nest.stages for part in split_start(stage)), self.aliases)
        drop_needless_stores(sweeps, private)
        scatters = any(m.atomic and _is_small(m.stage.buffer) for sweep in sweeps for m in sweep.members)
        if len(sweeps) > 1 and all(at_most(stage.domain, _ONE_BLOCK) for stage in nest.stages):
            self._add_block(sweeps, private)
        elif (len(sweeps) > 1 or scatters) and (loops := _row_loops(nest)):
            _StripNest(self, nest.stages, loops, private).emit()
        else:
            for sweep in sweeps:
                self.add_sweep(sweep)

    def add_stage(self, stage: Stage) -> None:
        """Appends the jobs of one stage."""
        for part in split_start(stage):
            self.add_sweep(sweep_of(part))

    def add_sweep(self, sweep: Sweep, second_pass: Length | None = None) -> None:
        """Tiles a sweep over the grid.

        A `second_pass` combines what blocks have left, in one go, and is launched only if that is not 0.
        """
        if sweep.in_order and not at_most(product(a.extent for a in sweep.terms), _MOST_SERIAL_WRITES):
            self._add_last_wins(sweep.stages[0])
            return
        laid = spread(sweep, _GRID_THREADS)
        points, terms = laid.point.extent, laid.term.extent if laid.term else 1
        tile = helper(sizes.tile_size, points, terms, laid.team)
        tiles = helper(sizes.pieces, points, tile)
        chunks: Length = 1
        if laid.term and not (laid.count or sweep.in_order) and second_pass is None:
            chunks = helper(sizes.chunk_count, tiles, terms, laid.team)
        folded = [m for m in laid.members if m.folded and not m.atomic and chunks != 1]
        several = helper(sizes.several, chunks)
        shape = (several * chunks, points)
        partials = {m: load(_like(m.stage.buffer, shape), (CHUNK, laid.point)) for m in folded}
        self.jobs.append(
            Tiles(laid, tile, chunks, tiles * chunks * (1 if second_pass is None else second_pass), partials)
        )
        if folded:
            chunk = Axis(chunks)
            axes = (chunk, laid.point)
            stages = [
                replace(m.stage, axes=axes, value=load(place.subject, axes)) for m, place in partials.items()
            ]
            self.add_sweep(Sweep(axes, (chunk,), [Member(stage, folded=True) for stage in stages]), several)

    def _add_last_wins(self, stage: Stage) -> None:
        """A scatter that replaces. Each place first finds the last point that writes it."""
        uses = Counter(symbol for index in stage.point for symbol in symbols_of(index))
        trailing = {index for index in stage.point if isinstance(index, Axis) and uses[index] == 1}
        axes = tuple(axis for axis in stage.axes if axis not in trailing)
        kept = [d for d, index in enumerate(stage.point) if index not in trailing]
        last = Buffer("last", "int64", tuple(stage.buffer.shape[d] for d in kept))
        place = tuple(stage.point[d] for d in kept)
        turn = length_value(Buffer("", "int64", tuple(axis.extent for axis in axes)).offset(axes))
        self.add_stage(Stage(axes, last, place, literal(0, "int64")))
        self.add_stage(Stage(axes, last, place, turn, MAXIMUM))
        wins = call(EQUAL, load(last, place), turn, dtype="bool")
        self.add_sweep(Sweep(stage.axes, (), [Member(replace(stage, ordered=False), when=wins)]))

    def _add_block(self, sweeps: Sequence[Sweep], private: Collection[Buffer]) -> None:
        stored = [m.stage.buffer for sweep in sweeps for m in sweep.members if m.stored]
        offsets, shared_bytes, spilled = _lay_out([b for b in dict.fromkeys(stored) if b in private])
        body, spill = self.in_turn(sweeps), Buffer("spill", "uint8", (1, spilled))
        self.jobs.append(Strips(1, 1, Symbol(), 1, (), body, (), 1, offsets, shared_bytes, spill))

    def in_turn(self, sweeps: Sequence[Sweep], rows: Rows | None = None) -> list[Spread]:
        """Sweeps for one block, with a barrier wherever one depends on another."""
        result: list[Spread] = []
        unfinished: list[Stage] = []
        for sweep in sweeps:
            waits = self.aliases.conflict(unfinished, sweep.stages)
            unfinished = sweep.stages if waits else unfinished + sweep.stages
            result.append(replace(spread(sweep, BLOCK_THREADS, rows), waits=waits))
        return result


def schedule_kernel(kernel: Kernel) -> DeviceSchedule:
    """The jobs of `kernel`."""
    nests = kernel.ordered_nests()
    users = Counter(b for nest in nests for b in {b for stage in nest.stages for b in stage.accesses})
    schedule = DeviceSchedule(Aliases(kernel.overwritten()))
    for nest in nests:
        written = dict.fromkeys(stage.buffer for stage in nest.stages)
        schedule.add_nest(nest, [b for b in written if users[b] == 1 and b not in kernel.outputs])
    return schedule


def _like(buffer: Buffer, shape: Point) -> Buffer:
    return Buffer(buffer.name, buffer.dtype, shape)


def _is_small(buffer: Buffer) -> bool:
    return at_most(product(buffer.shape), _LARGEST_TOTAL)


def _row_loops(nest: Nest) -> list[Mapping[Stage, Axis]]:
    """Those of the shared loops that become rows, or none if the stages had better run one by one.

    Each stage must keep to its own places along all of them or along none.
    """
    alike: dict[frozenset[Stage], list[Mapping[Stage, Axis]]] = {}
    for loop in nest.shared:
        alike.setdefault(frozenset(s for s in nest.stages if not s.separates(loop[s])), []).append(loop)

    def rows(across: frozenset[Stage]) -> float:
        return typical_size(loop[nest.stages[0]].extent for loop in alike[across])

    if not alike:
        return []
    across = max(alike, key=rows)
    totals = [product(stage.buffer.shape) for stage in across if not collides(stage)]
    if sum(n for n in totals if isinstance(n, int)) > 8 * _LARGEST_TOTAL:
        return []
    starved = rows(across) < _FEW_ROWS and max(stage.size for stage in nest.stages) > rows(across) * _WIDE_ROW
    return [] if starved else alike[across]


def _lay_out(scratch: Sequence[Buffer]) -> tuple[dict[Buffer, Length], int, Length]:
    """Each buffer's offset, the shared memory to ask for, and the workspace needed if that is too little."""
    offsets: dict[Buffer, Length] = {}
    total: Length = 0
    # The widest elements first, so that all are aligned.
    for buffer in sorted(scratch, key=lambda buffer: -buffer.itemsize):
        offsets[buffer], total = total, total + product(buffer.shape) * buffer.itemsize
    total = 16 * helper(sizes.pieces, total, 16)
    shared = sizes.USUAL_SHARED_BYTES if not isinstance(total, int) else total * (total <= MOST_SHARED_BYTES)
    return offsets, shared, helper(sizes.spilled_bytes, total, shared)


class _StripNest:
    """Schedules a nest by strips of the rows that `loops` make."""

    def __init__(
        self,
        schedule: DeviceSchedule,
        stages: Sequence[Stage],
        loops: Sequence[Mapping[Stage, Axis]],
        private: Collection[Buffer],
    ) -> None:
        self.schedule = schedule
        self.axes = [Axis(loop[stages[0]].extent, "row") for loop in loops]
        self.rows = product(axis.extent for axis in self.axes)
        #: Each block's own total, with the stage that it is a part of.
        self.totals: dict[Buffer, Stage] = {}
        parts = []
        for stage in stages:
            parts += self._prepared(
                renamed(stage, {k[stage]: a for k, a in zip(loops, self.axes, strict=True)})
            )
        self.sweeps = make_sweeps(parts, schedule.aliases, self.axes)
        drop_needless_stores(self.sweeps, private)
        #: The buffers of which a strip needs only its own rows, and the dimensions that are not rows.
        self.local: dict[Buffer, list[int]] = {}
        members = [member for sweep in self.sweeps for member in sweep.members]
        for buffer in dict.fromkeys(
            m.stage.buffer for m in members if m.stored and m.stage.buffer in private
        ):
            points = [point for m in members for point in m.stage.accesses.get(buffer, ())]
            found = [dimensions_at(points, axis) for axis in self.axes]
            if all(found):
                self.local[buffer] = [d for d in range(len(buffer.shape)) if d not in map(min, found)]

    def _prepared(self, stage: Stage) -> list[Stage]:
        """What runs in each strip for `stage`. Whatever has to run before the strips is scheduled."""
        if all(map(stage.separates, self.axes)) or stage.combine is None:
            *fill, rest = split_start(stage, self.axes)
            if all(axis in part.axes for part in fill for axis in self.axes):
                return [*fill, rest]
        elif collides(stage) and not _is_small(stage.buffer):
            *fill, rest = split_start(stage)
        else:
            # A float32 total of many strips would drift.
            dtype = (
                "float64" if (stage.combine, stage.buffer.dtype) == (ADD, "float32") else stage.buffer.dtype
            )
            total = replace(stage.buffer, dtype=dtype)
            self.totals[total] = stage
            return [replace(stage, buffer=total, start=None)]
        for part in fill:
            self.schedule.add_stage(part)
        return [rest]

    def emit(self) -> None:
        """Appends the job, and one that combines the blocks' totals."""
        widths = [product(a.extent for a in sweep.axes if a not in self.axes) for sweep in self.sweeps]
        width, widest = max(zip(widths, self.sweeps, strict=True), key=lambda pair: typical(pair[0]))
        columns = widest.fastest(self.local) in self.axes
        inner = {buffer: tuple(buffer.shape[d] for d in kept) for buffer, kept in self.local.items()}
        row_bytes = sum(product(shape) * buffer.itemsize for buffer, shape in inner.items())
        known = self.rows if isinstance(self.rows, int) else 0
        length = helper(sizes.strip_length, known, width, row_bytes, sizes.WARP if columns else 1)
        scratch = {buffer: _like(buffer, (length, *shape)) for buffer, shape in inner.items()}
        for buffer in scratch.values() if columns else ():
            buffer.layout = (*range(1, len(buffer.shape)), 0)

        def reload(buffer: Buffer, point: Point, row: Length) -> Expr:
            if buffer not in scratch:
                return load(buffer, point)
            return load(scratch[buffer], (row, *(point[d] for d in self.local[buffer])))

        whole = length == 1 or (isinstance(length, int) and known and known % length == 0)
        first, count = Axis(self.rows, "first"), length if whole else Axis(length + 1, "rows")
        index = Axis(count, "row")
        rows = Rows(index, length, unravelled(first + index, self.axes), reload, [*scratch, *self.totals])

        offsets, shared_bytes, spilled = _lay_out([*scratch.values(), *self.totals])
        own_bytes = spilled + sum(product(total.shape) * total.itemsize for total in self.totals)
        blocks = helper(sizes.strip_blocks, helper(sizes.pieces, self.rows, length), own_bytes)
        clear, flush, combine = [], [], []
        for total, stage in self.totals.items():
            assert stage.combine is not None
            copies = _like(stage.buffer, (blocks, *total.shape))
            clear.append(filling(total, identity(stage.combine, total.dtype)))
            each = filling(total, partial(load, total))
            flush.append(Stage(each.axes, copies, (BLOCK, *each.point), cast(each.value, copies.dtype)))
            block = Axis(blocks)
            value = load(copies, (block, *each.point))
            combine.append(
                Stage((block, *each.axes), stage.buffer, each.point, value, stage.combine, stage.start)
            )
        schedule, aliases = self.schedule, self.schedule.aliases
        before, after = (schedule.in_turn(make_sweeps(stages, aliases)) for stages in (clear, flush))
        body, spill = schedule.in_turn(self.sweeps, rows), Buffer("spill", "uint8", (blocks, spilled))
        schedule.jobs.append(
            Strips(self.rows, length, first, count, before, body, after, blocks, offsets, shared_bytes, spill)
        )
        for sweep in make_sweeps(combine, aliases):
            schedule.add_sweep(sweep, second_pass=1)
