"""A kernel as a list of its accesses to memory, in order, each with the loops around it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from symop.codegen.verify.trials import Trials
from symop.graph.forks import cached_property
from symop.graph.lengths import Length, Symbol, substitute, symbols_of
from symop.loops.expressions import Axis, Buffer, Expr, Point, guards, indirections, walk
from symop.loops.products import Product
from symop.loops.stages import Nest, Stage
from symop.loops.statements import (
    Assign,
    Declare,
    Local,
    Loop,
    Multiply,
    Parallel,
    Prefetch,
    Search,
    Statement,
    Steps,
    Store,
)

# A loop whose count is read from memory is tried with up to this many turns.
_LONGEST_RAGGED = 3


@dataclass(eq=False)
class Level:
    """A loop, in which `index` goes from `start` to below `stop`. Each trial is at one of its turns.

    The level with no `outer` one is the kernel itself. `count` is how many values a turn's step covers.
    """

    base: Trials
    outer: Level | None = None
    index: Symbol = field(default_factory=Symbol)
    stop: Length = 1
    start: Length = 0
    step: Length = 1
    count: Symbol | None = None
    #: Whether data decides how many turns it makes, up to `stop`.
    ragged: bool = False
    lanes: int = 1
    #: The loop whose chunks share out its turns among threads.
    parallel: Parallel | None = None

    def __post_init__(self) -> None:
        self.path: tuple[Level, ...] = (*self.outer.path, self) if self.outer else ()
        self._chance = self.base.chance()
        self._share = self.base.chance() if self.ragged else None

    def inner(self, index: Symbol, stop: Length, **more: Any) -> Level:
        """A loop inside this one."""
        return Level(self.base, self, index, stop, **more)

    def over(self, axes: Iterable[Axis]) -> Level:
        """The innermost of a loop for each axis."""
        level = self
        for axis in axes:
            level = level.inner(axis, axis.extent)
        return level

    def turns_in(self, around: Trials) -> Any:
        """How many turns it makes, given the indices of the loops around it."""
        turns = around(self.stop) - around(self.start)
        turns = np.maximum(turns if self.step == 1 else -(-turns // around(self.step)), 0)
        return turns if self._share is None else self.base.pick(turns + 1, self._share)

    def at(self, around: Trials, turn: Any) -> Trials:
        """The trials inside it, at the given turn."""
        index = around(self.start) + around(self.step) * turn
        indices: dict[Length, Any] = {self.index: index}
        if self.count is not None:
            indices[self.count] = np.minimum(around(self.step), around(self.stop) - index)
        return around.binding(indices)

    @cached_property
    def turns(self) -> Any:
        """How many turns it makes in each trial."""
        return self.turns_in(self.outer.trials) if self.outer else 1

    @cached_property
    def turn(self) -> Any:
        """The one that each trial is at."""
        return self.base.pick(self.turns, self._chance)

    @cached_property
    def trials(self) -> Trials:
        """The trials at those turns."""
        return self.at(self.outer.trials, self.turn) if self.outer else self.base

    @cached_property
    def repeats(self) -> Any:
        """About how often its body runs in all."""
        return self.outer.repeats * self.turns if self.outer else np.ones(self._chance.shape)


@dataclass(eq=False)
class Access:
    """A load, or a store that sets an element or combines a value into it.

    A store is "kept" if it was dropped since the memory already holds its value. A "result" is a load after
    the kernel, of whatever element its point names. A "peek" only steers a prefetch, so any value will do.
    """

    kind: Literal["load", "peek", "set", "combine", "kept", "result"]
    buffer: Buffer
    point: Point
    level: Level
    #: Whether its indices from memory never repeat. Only stages tell, so a schedule's stores have None.
    distinct: bool | None = None

    @cached_property
    def indirect(self) -> frozenset[int]:
        """The dimensions whose indices come from memory. Another step has checked those."""
        found = (d for d, index in enumerate(self.point) if not isinstance(index, int | Axis))
        return frozenset(d for d in found if any(True for _ in indirections(self.point[d])))

    @cached_property
    def moves_with(self) -> set[Level]:
        """The loops that its place depends on, other than through memory."""
        used = {s for d, index in enumerate(self.point) if d not in self.indirect for s in symbols_of(index)}
        for level in reversed(self.level.path):
            used.update(symbols_of(level.start) if level.index in used else ())
        return {level for level in self.level.path if level.index in used}

    @cached_property
    def happens(self) -> Any:
        """The trials in which it takes place."""
        trials, happens = self.level.trials, self.level.repeats > 0
        for guard in guards(*self.point):
            if not any(True for _ in indirections(guard)):
                happens = happens & (trials(guard) >= 0) & (trials(guard) < trials(guard.arguments[1]))
        for d in self.indirect:
            happens = happens & (trials(self._in_use(d)) > 0)
        return happens

    @cached_property
    def _from_memory(self) -> dict[int, Any]:
        base = self.level.base
        return {d: base.pick(base(self._in_use(d)), base.chance()) for d in sorted(self.indirect)}

    def is_padded(self, dimension: int) -> bool:
        """Whether its buffer has been lengthened along a dimension."""
        return (
            self.buffer.padded is not None and dimension == (self.buffer.layout or range(len(self.point)))[-1]
        )

    def _in_use(self, dimension: int) -> Any:
        return self.buffer.padded if self.is_padded(dimension) else self.buffer.shape[dimension]

    def offset(self, trials: Trials, ignored: Collection[int] = ()) -> Any:
        """Where it is in memory, with the `ignored` indices at 0 and any value for one from memory."""
        offset: Any = np.zeros(self.level.repeats.shape, np.int64)
        for d in self.buffer.layout or range(len(self.point)):
            length = trials(self.buffer.shape[d])
            offset = offset * length
            if d in self.indirect and d not in ignored:
                offset = offset + self._from_memory[d]
            elif d not in ignored:
                offset = offset + trials(self.point[d])
        return offset


def whole(kind: Any, buffer: Buffer, level: Level, fixed: Mapping[int, Length] | None = None) -> Access:
    """An access to every element of a buffer, or to those with the `fixed` indices."""
    fresh = {d: Axis(n) for d, n in enumerate(buffer.shape) if d not in (fixed or {})}
    indices = {**fresh, **(fixed or {})}
    return Access(kind, buffer, tuple(indices[d] for d in sorted(indices)), level.over(fresh.values()))


def of_nests(nests: Sequence[Nest], top: Level) -> list[Access]:
    """The accesses of stages that run just as they are written, inside the loops that they share."""
    accesses: list[Access] = []
    for nest in nests:
        shared = [Axis(axes[nest.stages[0]].extent) for axes in nest.shared]
        rows, first = top.over(shared), len(accesses)
        for stage in nest.stages:
            mapping = {axes[stage]: axis for axes, axis in zip(nest.shared, shared, strict=True)}
            point = _renamed(stage.point, mapping)
            if stage.start is not None:
                fixed = {d: index for d, index in enumerate(point) if index in shared}
                if len(fixed) == len(shared):
                    accesses.append(whole("set", stage.buffer, rows, fixed))
                else:
                    accesses.insert(first, whole("set", stage.buffer, top))
            level = rows.over(axis for axis in stage.axes if axis not in mapping)
            accesses += [Access("load", x.subject, _renamed(x.point, mapping), level) for x in stage.loads]
            accesses.append(Access(_kind(stage), stage.buffer, point, level, stage.distinct))
    return accesses


def _renamed(point: Point, mapping: Mapping[Axis, Axis]) -> Point:
    return tuple(substitute(index, mapping) for index in point) if mapping else point


def _kind(store: Stage | Store | Assign) -> Literal["set", "combine"]:
    return "combine" if store.combine else "set"


def of_statements(statements: Sequence[Statement], top: Level) -> list[Access]:
    """The accesses of a scheduled kernel. Each local is a buffer of one element."""
    return list(_Walker().walk(statements, top))


class _Walker:
    def __init__(self) -> None:
        self._locals: dict[Local, Buffer] = {}
        self._assigned: set[Local] = set()
        self._parallel: Parallel | None = None

    def walk(self, statements: Sequence[Statement], level: Level) -> Iterator[Access]:
        for statement in statements:
            match statement:
                case Loop(axis, body, lanes, count=count):
                    yield from self._loads(level, [count] if count else [])
                    stop = _LONGEST_RAGGED if count else axis.extent
                    yield from self.walk(body, level.inner(axis, stop, ragged=bool(count), lanes=lanes))
                case Steps():
                    yield from self.walk(statement.body, self._steps(statement, level))
                case Parallel(body=body, outer=axes):
                    self._parallel, inside = statement, level
                    for axis in axes:
                        inside = inside.inner(axis, axis.extent, parallel=statement)
                    yield from self.walk(body, inside)
                    self._parallel = None
                case Store(buffer, point, value):
                    yield from self._loads(level, [value], point)
                    yield Access(_kind(statement), buffer, point, level)
                case Multiply(Product(a, b, c, rows, steps, columns), starts, kept=kept):
                    if kept:
                        yield whole("set", kept.subject, level, dict(enumerate(kept.point[:-1])))
                    inside = level.over([*rows, *columns])
                    if starts:
                        yield Access("set", c.subject, c.point, inside)
                    yield from self._loads(inside := inside.over(steps), [a, b])
                    yield Access("combine", c.subject, c.point, inside)
                case Declare(local) if local.combine:
                    # Any other local starts at zero only because C wants a value.
                    yield self._store("set", local, level)
                case Assign(local, value):
                    yield from self._loads(level, [value])
                    yield self._store(_kind(statement), local, level)
                case Search(local, found, _, otherwise):
                    yield from self._loads(level, [found, otherwise])
                    yield self._store("combine", local, level)
                case Prefetch(_, offset):
                    yield from (replace(a, kind="peek") for a in self._loads(level, [], (offset,)))

    def _steps(self, steps: Steps, level: Level) -> Level:
        """The loop of `steps`, as if one chunk had all the rows."""
        loop = self._parallel
        rows: dict[Length, Length] = {loop.first: 0, loop.last: loop.rows} if loop else {}
        start, stop = (substitute(end, rows) for end in (steps.start, steps.stop))
        shared = loop if steps.start in rows else None
        return level.inner(
            steps.index, stop, start=start, step=steps.step, count=steps.count, parallel=shared
        )

    def _buffer(self, local: Local) -> Buffer:
        return self._locals.setdefault(local, Buffer(local.name, local.dtype, ()))

    def _store(self, kind: Any, local: Local, level: Level) -> Access:
        self._assigned.add(local)
        return Access(kind, self._buffer(local), (), level)

    def _loads(self, level: Level, values: Sequence[Expr], point: Point = ()) -> Iterator[Access]:
        parts = walk([*values, *(index.expr for length in point for index in indirections(length))])
        for x in parts:
            if x.kind == "load":
                yield Access("load", x.subject, x.point, level)
            # A guarded load that is surely out of range has become a local that nothing sets.
            elif x.kind == "local" and (
                x.subject in self._assigned or all(y.kind != "inside" for y in parts)
            ):
                yield Access("load", self._buffer(x.subject), (), level)
