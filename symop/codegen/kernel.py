"""The op that stands for a group of fused nodes in the final graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar

from symop.graph.forks import cached_property
from symop.graph.lengths import Length, Symbol
from symop.graph.nodes import Apply
from symop.graph.op import Op
from symop.loops.expressions import Axis, Buffer, Expr, Indirect, rewrite
from symop.loops.stages import Nest, Stage, dimensions_at

_MOST_NAMES_SHOWN = 6


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Op):
    """Loop nests that run as one C function. `nodes` are those of the unfused graph that it computes.

    `inputs` and `outputs` have a buffer for each of the node's; an input that is only a length has None.
    `inplace` maps outputs to the inputs whose memory they take over.
    """

    nests: tuple[Nest, ...]
    inputs: tuple[Buffer | None, ...]
    outputs: tuple[Buffer, ...]
    nodes: tuple[Apply, ...]
    inplace: Mapping[int, int] = field(default_factory=dict)

    can_fail: ClassVar[bool] = False

    @property
    def destroy_map(self) -> Mapping[int, Sequence[int]]:
        return {output: [position] for output, position in self.inplace.items()}

    def overwritten(self, pairs: Mapping[int, int] | None = None) -> dict[Buffer, Buffer]:
        """For each input buffer that is overwritten, the output buffer that does so."""
        chosen = self.inplace if pairs is None else pairs
        return {source: self.outputs[o] for o, i in chosen.items() if (source := self.inputs[i]) is not None}

    def reader_of(self, node: Apply, position: int) -> Apply:
        seen = {node.inputs[position].unfused}
        readers = []
        for inner in self.nodes:
            if any(x.unfused in seen for x in inner.inputs):
                readers.append(inner)
                seen.update(inner.outputs if inner.op.view_map else ())
        return readers[-1] if readers else node

    @property
    def runs_in_python(self) -> bool:
        return False

    def overwriting(self, node: Apply, pairs: Mapping[int, int]) -> Op | str:
        reasons = (self._obstacle(*pair) for pair in pairs.items() - self.inplace.items())
        return next(filter(None, reasons), None) or replace(self, inplace=dict(pairs))

    def edits(self, node: Apply) -> Mapping[int, int]:
        copied = {target: stage.value.subject for target, stage in self._starting_copies.items()}
        return {o: self.inputs.index(copied[y]) for o, y in enumerate(self.outputs) if y in copied}

    @cached_property
    def _starting_copies(self) -> dict[Buffer, Stage]:
        """For each buffer that starts as a copy of an input, the stage that does nothing if they are one."""
        starts = {s.buffer: s for nest in reversed(self.nests) for s in reversed(nest.stages)}
        return {
            target: stage
            for target, stage in starts.items()
            if isinstance(source := stage.value.subject, Buffer)
            and source in self.inputs
            and source.shape == target.shape
            and not stage.combine
            and stage.value.point == stage.point
        }

    def _idle(self, overwritten: Mapping[Buffer, Buffer]) -> set[Stage]:
        """The stages that would copy an array onto itself."""
        return {s for y, s in self._starting_copies.items() if overwritten.get(s.value.subject) is y}

    def _obstacle(self, output: int, input: int) -> str | None:
        source, target = self.inputs[input], self.outputs[output]
        if source is None:
            return "the input is only a length"
        written, idle = False, self._idle({source: target})
        for nest in self.nests:
            stages = [stage for stage in nest.stages if stage not in idle]
            readers = [stage for stage in stages if source in stage.accesses]
            writers = [stage for stage in stages if stage.buffer is target]
            if readers and (written or (writers and not _reads_in_step(nest, readers, writers, source))):
                return "the kernel reads the input at other places than the one that it is writing"
            written = written or bool(writers)
        try:
            self.ordered_nests({**self.inplace, output: input})
        except CycleError:
            return "the kernel needs the old value after it has made the new one"
        return None

    def ordered_nests(self, pairs: Mapping[int, int] | None = None) -> list[Nest]:
        """The nests, with an overwritten input's readers before its writers, and no copies onto itself."""
        overwritten = self.overwritten(pairs)
        if not overwritten:
            return list(self.nests)
        idle = self._idle(overwritten)
        nests = (
            replace(nest, stages=tuple(s for s in _readers_first(nest.stages, overwritten) if s not in idle))
            for nest in self.nests
        )
        return [nest for nest in nests if nest.stages]

    def __str__(self) -> str:
        return self._label

    @cached_property
    def _label(self) -> str:
        counts = Counter(str(node.op).partition("{")[0] for node in self.nodes if not node.op.view_map)
        names = [name if count == 1 else f"{name} x{count}" for name, count in counts.items()] or ["copy"]
        shown = ", ".join(names[:_MOST_NAMES_SHOWN]) + (", ..." if len(names) > _MOST_NAMES_SHOWN else "")
        return f"fused{{{shown}{'; inplace' if self.inplace else ''}}}"

    __repr__ = __str__


def _reads_in_step(nest: Nest, readers: Sequence[Stage], writers: Sequence[Stage], source: Buffer) -> bool:
    """Whether the nest reads no element of `source` that `writers` may have passed already."""
    first = writers[0]
    if any(stage in readers for stage in writers[1:]):
        return False
    if first in readers and (first.combine or first.ordered or set(first.accesses[source]) != {first.point}):
        return False
    return readers == [first] or all(
        frozenset.intersection(
            *(dimensions_at(stage.accesses[source], axes[stage]) for stage in readers),
            *(dimensions_at([stage.point], axes[stage]) for stage in writers),
        )
        or _same_distinct_rows(axes, readers, writers, source)
        for axes in (*nest.shared, *nest.instead)
    )


def _same_distinct_rows(
    axes: Mapping[Stage, Axis], readers: Sequence[Stage], writers: Sequence[Stage], source: Buffer
) -> bool:
    """Whether each turn of a loop reads only the row that it writes, which no other turn does."""
    turn = Symbol()

    def row(stage: Stage, index: Length) -> Expr | None:
        return rewrite(index.expr, {axes[stage]: turn}) if isinstance(index, Indirect) else None

    written = {k: x for k, index in enumerate(writers[0].point) if (x := row(writers[0], index)) is not None}
    if len(writers) > 1 or not writers[0].distinct or not any(turn in x.symbols for x in written.values()):
        return False
    points = [(stage, point) for stage in readers for point in stage.accesses[source]]
    return all(row(stage, point[k]) is x for stage, point in points for k, x in written.items())


def _readers_first(stages: Sequence[Stage], overwritten: Mapping[Buffer, Buffer]) -> tuple[Stage, ...]:
    writers: dict[Buffer, list[Stage]] = {}
    sorter: TopologicalSorter[Stage] = TopologicalSorter()
    for stage in stages:
        sorter.add(stage, *(writer for buffer in stage.accesses for writer in writers.get(buffer, ())))
        writers.setdefault(stage.buffer, []).append(stage)
    for stage in stages:
        for source in [buffer for buffer in stage.accesses if buffer in overwritten]:
            for writer in writers.get(overwritten[source], ()):
                if writer is not stage:
                    sorter.add(writer, stage)
    return tuple(sorter.static_order())
