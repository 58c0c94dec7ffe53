"""Decides where each array of a call lives, and shares the workspace among those not live at once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from symop.codegen.layouts import Layout, dense_strides, view_layout
from symop.codegen.target import CPU
from symop.graph.dtypes import itemsize
from symop.graph.function_graph import FunctionGraph
from symop.graph.lengths import Length, Shape, at_most, depends_on_data, product, typical
from symop.graph.nodes import Apply, Constant, Variable
from symop.rewrite.rehearsals import Understudy
from symop.tensor.primitive import Primitive
from symop.tensor.shapes import LengthValue
from symop.tensor.views import View

_MOST_SLOTS_SEARCHED, _MOST_TO_SPARE, _SMALL_BYTES = 32, 3, 4096


@dataclass(eq=False)
class Slot:
    """Room in the workspace for `copies` arrays, each of as many bytes as `factors` multiply to."""

    factors: Shape
    copies: Length = 1

    @property
    def late(self) -> bool:
        """Whether its size is known only in the middle of a call."""
        return depends_on_data(*self.factors, self.copies)

    @property
    def bytes(self) -> Length:
        """Its size, less padding."""
        return product(self.factors) * self.copies


#: A slot; the number of an "input", a "constant", a "result" or a "kept" array; or a "local" array's length.
Place = Slot | tuple[str, int]


class MemoryPlan:
    """The memory of `graph`, whose `nodes` are in the order in which they run.

    The plan of a region adds its constants and its slots to those of the plan `around` it, and if it
    `shares`, uses those that are free there. With `has_locals`, its small arrays are local variables. With
    `keeps`, understudies last between calls.
    """

    def __init__(
        self,
        graph: FunctionGraph,
        around: MemoryPlan | None = None,
        has_locals: bool = False,
        keeps: bool = False,
        shares: bool = True,
    ) -> None:
        self.nodes, self.around, self._has_locals = graph.toposort(), around, has_locals
        updates = graph.updates
        #: The updates that the program itself applies. One that changes a shape is `resized`: it is returned.
        self.commits = {x: new for x, new in updates.items() if new.type == x.type and new is not x}
        self.resized = {x: new for x, new in updates.items() if new.type != x.type}
        self.results: list[Variable] = [*graph.results, *self.resized.values()]
        self.constants: list[Constant] = around.constants if around else []
        self.slots: list[Slot] = around.slots if around else []
        self._layouts: dict[Variable, Layout] = {}
        self._owners: dict[Variable, Variable] = {}
        self._last_use: dict[Variable, Apply] = {}
        for node in (*self.nodes, graph.sink):
            self._note(node)
        self._places: dict[Variable, Place] = {x: ("input", i) for i, x in enumerate(graph.inputs)}
        self._result_of = {self.owner(x): i for i, x in enumerate(self.results)}
        understudies = (node.outputs[0] for node in self.nodes if isinstance(node.op, Understudy))
        kept = enumerate(x for x in understudies if keeps and x not in self._result_of)
        self.kept: dict[Variable, Place] = {x: ("kept", i) for i, x in kept}
        self._places.update(self.kept)
        self._free: list[Slot] = around._free if around and shares else []
        self._first_slot = len(self.slots)
        #: Each request for room, with the slot that it got.
        self.taken: list[tuple[Slot, Slot]] = []

    def _note(self, node: Apply) -> None:
        for x in node.inputs:
            self._last_use[self.owner(x)] = node
        if isinstance(node.op, View):
            layout = view_layout(node, self.layout(node.inputs[0]))
            assert layout is not None
            self._layouts[node.outputs[0]] = layout
            return
        for output, (position, *_) in () if node.op.runs_in_python else node.op.destroy_map.items():
            self._owners[node.outputs[output]] = self.owner(node.inputs[position])
        for x in node.outputs:
            self._last_use[self.owner(x)] = node

    def layout(self, variable: Variable) -> Layout:
        """Where a variable's elements are in its memory."""
        return self._layouts.get(variable) or Layout(variable, 0, dense_strides(variable))

    def owner(self, variable: Variable) -> Variable:
        """The first variable to have had this one's memory."""
        base = self._layouts[variable].base if variable in self._layouts else variable
        return self._owners.get(base, base)

    def offset(self, variable: Variable) -> Length:
        """How many elements into its memory a variable starts."""
        return self._layouts[variable].offset if variable in self._layouts else 0

    def place(self, variable: Variable) -> Place:
        """A variable's memory."""
        owner = self.owner(variable)
        if owner not in self._places:
            if isinstance(owner, Constant):
                self._places[owner] = "constant", len(self.constants)
                self.constants.append(owner)
            elif owner in self._result_of and (self.around or not depends_on_data(*owner.type.shape)):
                return "result", self._result_of[owner]
            elif self._has_locals and (count := in_registers(owner.type.shape, itemsize(owner.dtype))):
                return "local", count
            else:
                self._places[owner] = self.take((*owner.type.shape, itemsize(owner.dtype)))
        return self._places[owner]

    def take(self, factors: Shape, copies: Length = 1) -> Slot:
        """A slot that is free now: one that was used before, if one is large enough or can be made so."""
        slot = self._free_slot(Slot(factors, copies))
        self.taken.append((Slot(factors, copies), slot))
        return slot

    def _free_slot(self, wanted: Slot) -> Slot:
        factors, copies, size = wanted.factors, wanted.copies, wanted.bytes
        candidates = [
            s for s in self._free[-_MOST_SLOTS_SEARCHED:] if s.copies == copies and s.late == wanted.late
        ]
        # A small array that lives long would keep a large slot from the next large one.
        most = max(_MOST_TO_SPARE * typical(size), _SMALL_BYTES)
        candidates = [s for s in candidates if typical(s.bytes) <= most]
        fitting = [s for s in candidates if s.bytes == size or (not s.late and at_most(size, s.bytes))]
        if isinstance(size, int):
            static = sorted((s for s in candidates if isinstance(s.bytes, int)), key=lambda s: s.bytes)  # type: ignore[arg-type,return-value]
            fitting = [s for s in static if s in fitting]
            if static and not fitting:
                static[-1].factors, fitting = factors, [static[-1]]
        if not fitting:
            self.slots.append(wanted)
            return wanted
        self._free.remove(fitting[0])
        return fitting[0]

    def release(self, node: Apply, scratch: Iterable[Slot]) -> None:
        """Frees what `node` borrowed, and the memory of the variables that it was the last to use."""
        self._free += scratch
        for owner in dict.fromkeys(map(self.owner, (*node.inputs, *node.outputs))):
            if self._last_use[owner] is node and isinstance(slot := self._places.get(owner), Slot):
                self._free.append(slot)

    def leave_region(self, sink: Apply) -> None:
        """Frees the rest of a region's slots. Those sized by data are reserved only while it runs."""
        self.release(sink, ())
        gone = {slot for slot in self.slots[self._first_slot :] if slot.late}
        self._free[:] = [slot for slot in self._free if slot not in gone]


def in_registers(shape: Shape, itemsize: int) -> int:
    """The number of elements, if an array is small enough for the C compiler to hold in registers; else 0."""
    count = product(shape)
    return count if isinstance(count, int) and count * itemsize <= CPU.register_bytes else 0


def runs_nothing(node: Apply) -> bool:
    """Whether a node of a final graph is only bookkeeping: a view, or a length."""
    is_length = node.outputs[0].type.value is not None and isinstance(node.op, Primitive)
    return isinstance(node.op, View | LengthValue) or (is_length and not node.op.defines_length)
