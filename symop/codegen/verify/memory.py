"""Follows which value each piece of memory holds as the steps of one graph run, on any target."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from symop.codegen.fuse.lowering import definition_of
from symop.codegen.kernel import Kernel
from symop.codegen.plan.memory import MemoryPlan, Slot
from symop.codegen.plan.steps import ProgramStep
from symop.codegen.schedule.cpu.schedule import THREADS
from symop.codegen.verify.accesses import Access, Level, whole
from symop.codegen.verify.trials import Fault, Trials
from symop.graph.dtypes import itemsize
from symop.graph.function_graph import FunctionGraph
from symop.graph.lengths import Length, Shape, depends_on_data, dot, substitute, symbols_of
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.region import RegionOp
from symop.graph.requirements import describe
from symop.loops.definitions import Pointer, Routine
from symop.loops.expressions import Abbreviation, Buffer
from symop.loops.statements import Parallel
from symop.rewrite.rehearsals import stoppers
from symop.tensor.views import View


class Memory:
    """The memory of `graph` under `plan`. A place is a slot, or the kind and the number of an array."""

    def __init__(self, graph: FunctionGraph, plan: MemoryPlan, trials: Trials) -> None:
        self.graph, self.plan, self.trials = graph, plan, trials
        self._places: dict[Variable, Hashable] = {x: ("input", i) for i, x in enumerate(graph.inputs)}
        self._holds: dict[Hashable, Variable | None] = {place: x for x, place in self._places.items()}
        self._updates = graph.updates
        self._stoppers = set(stoppers(graph.nodes))
        self._changed: Variable | None = None

    @property
    def slots(self) -> list[Slot]:
        """Those that the steps so far have written."""
        return [place for place in self._holds if isinstance(place, Slot)]

    def run(self, step: ProgramStep, inner_slots: Iterable[Slot]) -> None:
        """Checks what one step reads and writes. Any graphs that it owns write `inner_slots`."""
        node = step.node
        read = {i: self._read(node.inputs[i], dense) for i, dense in _operands(node).items()}
        destroyed = {} if node.op.runs_in_python else node.op.destroy_map
        spoiled = {position for positions in destroyed.values() for position in positions}
        busy = [place for i, place in read.items() if i not in spoiled]
        takers = {positions[0]: node.outputs[output] for output, positions in destroyed.items()}
        for position in spoiled:
            x = node.inputs[position]
            if _is_view(x):
                raise Fault(f"it overwrites {describe(x)}, which is a view")
            self._write(read[position], takers.get(position), busy)
            if position in takers and self._place(takers[position]) != read[position]:
                raise Fault(f"its result does not have the memory of {describe(x)}, which it is to overwrite")
        for y in node.outputs:
            if y.index not in destroyed:
                self._write(self._place(y), y, busy)
        for slot in [*step.scratch, *dict.fromkeys(inner_slots)]:
            self._write(slot, None, busy)
        if self._changed is not None and self.plan.around is None and node in self._stoppers:
            raise Fault(f"it can fail after {describe(self._changed)} has changed")
        if isinstance(node.op, Kernel):
            self._check_buffers(step, node.op)

    def finish(self) -> None:
        """Checks the results, the updates that are copied in, and that every slot was large enough."""
        for number, y in enumerate(self.plan.results):
            place = self._read(y, dense=True)
            if place != ("result", number) and not (
                isinstance(place, Slot) and depends_on_data(*y.type.shape)
            ):
                raise Fault(f"{describe(y)} is not written to the memory of its result")
        for x, new in self._updates.items():
            if new.type == x.type and (place := self._read(new, dense=True)) != self._places[x]:
                self._write(self._places[x], new, [place])
        for wanted, slot in self.plan.taken:
            self._check_room(slot, wanted.factors, wanted.copies, "some scratch")

    def _place(self, y: Variable) -> Hashable:
        """Where the plan puts an output, which has to fit there."""
        place = self.plan.place(y)
        shape, size = y.type.shape, itemsize(y.dtype)
        if isinstance(place, Slot):
            self._check_room(place, (*shape, size), 1, describe(y))
        elif place[0] == "local":
            self._check_room(Slot((place[1],)), shape, 1, describe(y))
            return "local", id(self.plan.owner(y))
        elif place[0] in ("input", "result"):
            x = (self.graph.inputs if place[0] == "input" else self.plan.results)[place[1]]
            self._check_room(Slot((*x.type.shape, itemsize(x.dtype))), (*shape, size), 1, describe(y))
        return place

    def _check_room(self, slot: Slot, factors: Shape, copies: Length, what: str) -> None:
        if (slot.factors, slot.copies) != (factors, copies):
            size = self.trials.size
            short = (size(factors) > size(slot.factors) * (1 + 1e-12)) | (
                size([copies]) > size([slot.copies])
            )
            self.trials.refuse(short, f"{what} does not fit in its memory", *factors, copies)

    def _read(self, x: Variable, dense: bool) -> Hashable:
        base = x
        while base.owner and _is_view(base):
            base = base.owner.inputs[0]
        if base is not x:
            self._check_view(x, base, dense)
        if isinstance(base, Constant):
            return "constant", id(base)
        if base not in self._places:
            raise Fault(f"it reads {describe(x)}, which no step has written")
        if self._holds[self._places[base]] is not base:
            raise Fault(f"it reads {describe(x)} after its memory has been reused")
        return self._places[base]

    def _write(self, place: Any, value: Variable | None, busy: list[Hashable]) -> None:
        """Puts a value in a place, which joins those that are `busy` during the step."""
        if not isinstance(place, Slot) and place[0] == "constant":
            raise Fault("it overwrites a constant")
        if not isinstance(place, Slot) and place[0] == "input":
            x = self._changed = self.graph.inputs[place[1]]
            if x not in self._updates or self._updates[x].type != x.type:
                raise Fault(f"it overwrites {describe(x)}, which is not its to change")
        if place in busy:
            raise Fault(
                f"{'its scratch' if value is None else describe(value)} has memory that the step also uses"
            )
        busy.append(place)
        self._holds[place] = value
        if value is not None:
            self._places[value] = place

    def _check_view(self, x: Variable, base: Variable, dense: bool) -> None:
        """Compares where the views put each element of `x` with where a step will look for it."""
        top, layout = Level(self.trials), self.plan.layout(x)
        top.repeats = top.repeats * self.trials.fit_in_memory([x.type.shape, base.type.shape])
        element = whole("load", Buffer("", x.dtype, x.type.shape), top)
        trials, point, view = element.level.trials, element.point, x
        if 0 in x.type.shape:
            return
        while view is not base:
            assert view.owner is not None and isinstance(view.owner.op, View)
            point, view = view.owner.op.source(view.owner, point), view.owner.inputs[0]
        true = Access("load", Buffer("", x.dtype, base.type.shape), point, element.level).offset(trials)
        strided = dot(element.point, layout.strides)
        assumed = trials(layout.offset) + (element.offset(trials) if dense else trials(strided))
        lengths = (*x.type.shape, *base.type.shape)
        wrong = (assumed != true) | (layout.base is not base)
        trials.refuse(element.happens & wrong, f"it reads {describe(x)} with the wrong layout", *lengths)
        outside = (true < 0) | (true >= trials.size(base.type.shape))
        trials.refuse(element.happens & outside, f"it reads outside {describe(base)}", *lengths)

    def _check_buffers(self, step: ProgramStep, kernel: Kernel) -> None:
        """Checks that each buffer of a kernel has the memory that its loops take it to have."""
        buffers, operands = (*kernel.inputs, *kernel.outputs), (*step.node.inputs, *step.node.outputs)
        for buffer, x in zip(buffers, operands, strict=True):
            dense = x.dtype, x.type.shape, None
            if buffer is not None and (buffer.dtype, _in_full(buffer.shape), buffer.layout) != dense:
                raise Fault(f"it takes {describe(x)}, which is {x.type}, for an array of another type")
        statements = step.code.statements if step.code else ()
        threaded = [s for s in statements if isinstance(s, Parallel) and s.chunks != 1]
        for buffer, slot in step.workspace.items() if statements else ():
            copies = THREADS if any(buffer in loop.scratch for loop in threaded) else slot.copies
            shape = (substitute(n, step.renaming) for n in buffer.shape)
            self._check_room(slot, (*shape, buffer.itemsize), copies, "its scratch")


def _in_full(shape: Shape) -> Shape:
    return tuple(
        substitute(n, {s: s.value for s in symbols_of(n) if isinstance(s, Abbreviation)}) for n in shape
    )


def _is_view(x: Variable) -> bool:
    return x.owner is not None and isinstance(x.owner.op, View)


def _operands(node: Apply) -> dict[int, bool]:
    """The inputs whose memory a node is handed, and whether it takes each to be dense."""
    if isinstance(node.op, Kernel):
        return {i: True for i, buffer in enumerate(node.op.inputs) if buffer is not None}
    if isinstance(routine := definition_of(node), Routine):
        pointers = (a for a in routine.flat_arguments if isinstance(a, Pointer) and a.role == "input")
        strided = routine.strided
        return {a.position: a.position not in strided for a in pointers}
    by_name = isinstance(node.op, RegionOp)
    return {i: True for i, x in enumerate(node.inputs) if not (by_name and x.type.value is not None)}
