"""Copies a user's graph into a FunctionGraph in which it is known which lengths are 1.

Everything that could raise is set aside here, before any rule runs, so that no rewrite can hide it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from symop.graph.errors import IndexingError, ShapeError, SymopError, TooLargeError
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import defined_symbol, found_lengths
from symop.graph.lengths import LARGEST_SIZE, Length, may_overflow, substitute
from symop.graph.nodes import Apply, Constant, Type, Variable
from symop.graph.op import Op
from symop.graph.origin import inheriting
from symop.graph.region import RegionOp
from symop.graph.requirements import Requirement, describe
from symop.graph.traversal import inlined, remake, toposort
from symop.rewrite.assumptions import Assumptions
from symop.tensor.checks import Assert, CheckIndex
from symop.tensor.creation import zeros
from symop.tensor.primitive import Primitive
from symop.tensor.shapes import length_variable
from symop.tensor.views import SpecifyShape, Unchanged


def open_requirements(nodes: Sequence[Apply]) -> list[Requirement]:
    """What `nodes` require that is not certain, once each, in order, with the user's lines."""
    found: dict[tuple[Any, ...], Requirement] = {}
    for node in nodes:
        for r in (*node.op.requirements(node), *_possible_lengths(node)):
            key = r.kind, r.left, r.right
            if (key not in found or (found[key].optional and not r.optional)) and not r.is_certain():
                found[key] = replace(r, origin=r.origin or node.origin)
    return list(found.values())


def _possible_lengths(node: Apply) -> Iterator[Requirement]:
    """That the lengths of a node's outputs are ones that an array can have."""

    def message(low: int, high: int) -> str:
        return f"{describe(node.outputs[0])} would have a length of {low or high}"

    for length in (n for x in node.outputs for n in x.type.shape):
        # A user's infer_shape may give a negative length for small inputs. Primitives see to their own.
        if not isinstance(node.op, Primitive):
            yield Requirement("at_most", 0, length, message)
        # Natively, a product of lengths could wrap around and pass for a small one.
        if may_overflow(length):
            yield Requirement("at_most", length, LARGEST_SIZE, message, TooLargeError)


def specialize(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Mapping[Variable, Variable],
    assume: Assumptions,
) -> FunctionGraph:
    """The graph from `inputs` to `outputs` and `updates`, for lengths that satisfy `assume`."""
    copier = Copier(assume)
    for x in inputs:
        copier.copies[x] = x.clone(replace(x.type, shape=tuple(map(assume, x.type.shape))))
    roots = [*outputs, *updates.values()]
    for node in toposort(roots):
        with inheriting(node.origin):
            copier.copy(node)
    return FunctionGraph(
        [copier.copies[x] for x in inputs],
        [copier.copies.get(x, x) for x in roots],
        copier.effects,
        list({(r.kind, r.left, r.right): r for r in [*assume.checks, *copier.requirements()]}.values()),
        [copier.copies[x] for x in updates],
    )


class Copier:
    """Copies nodes, in order, into the form that a compiled graph has. `effects` gathers what must run."""

    def __init__(self, assume: Assumptions) -> None:
        self.assume = assume
        self.copies: dict[Variable, Variable] = {}
        self.effects: list[Variable] = []
        self.made: list[Apply] = []
        self._regions: dict[Any, RegionOp] = {}
        self._lengths: dict[Length, Variable] = {}
        # Equal computations must share the symbol of a length that they define, so they are told apart
        # here by number. Merging them is left to the engine, which records it.
        self._numbers: dict[Variable, int] = {}
        self._computations: dict[Any, int] = {}
        self._definitions: dict[int, Variable] = {}

    def copy(self, node: Apply) -> None:
        inputs = [self.copies.get(x, x) for x in node.inputs]
        if isinstance(node.op, Unchanged) and node.op.transient:
            self.copies[node.outputs[0]] = inputs[0]
            # The node goes, but what it requires of lengths that depend on data stays.
            self.made.append(Apply.trusted(node.op, inputs, [inputs[0].clone()], node.origin))
            return
        if isinstance(node.op, RegionOp):
            outputs = self._apply_region(node, self._region(node.op, inputs), inputs)
        else:
            outputs = remake(node, inputs)
        for original, output in zip(node.outputs, outputs, strict=True):
            output.original = original
        new = outputs[0].owner
        assert new is not None
        new.op = cast(Op, new.op.overwriting(new, {}))
        self.made.append(new)
        self._number(new)
        if isinstance(new.op, Assert):
            self.effects.append(outputs[0])
        elif isinstance(new.op, CheckIndex) and new.op.is_settled_by_lengths(new):
            outputs = [inputs[0]]
        elif defined_symbol(outputs[0]) is not None and outputs[0].type.value not in self._lengths:
            first = self._definitions.setdefault(self._numbers[outputs[0]], outputs[0])
            if first is outputs[0]:
                self._lengths[first.type.value] = first  # type: ignore[index]
                self.effects.append(first)
            outputs = [first]
        elif new.op.runs_in_python and (found := found_lengths(new)):
            first = self._definitions.setdefault(self._numbers[outputs[0]], outputs[0])
            if first is outputs[0]:
                self.effects += dict.fromkeys(symbol.source for symbol in found)
            assert first.owner is not None
            outputs = first.owner.outputs
        self.copies.update(zip(node.outputs, map(self._normalized, outputs), strict=True))

    def _apply_region(self, node: Apply, op: RegionOp, inputs: Sequence[Variable]) -> list[Variable]:
        outputs: list[Variable]
        if op.has_checks:
            outputs, witness = op.witnessed(inputs)
            self.effects.append(witness)
        else:
            outputs = op.make_node(*inputs).outputs
        for old, new in zip(node.outputs, outputs, strict=True):
            new.name = old.name
        return outputs

    def _region(self, op: RegionOp, inputs: Sequence[Variable]) -> RegionOp:
        """`op` with its graphs copied for these inputs. Equal uses get one copy, so that they can merge."""
        types = op.parameter_types(inputs)
        # A constant that is closed over goes inside, where rules can use its value.
        constants = {
            i: x
            for i, x in enumerate(inputs[1:])
            if isinstance(x, Constant) and i >= op.carries and x.type == types[i]
        }
        key = (op, *((type, type.value) for type in types), *((i, id(x)) for i, x in constants.items()))
        if key not in self._regions:
            self._regions[key] = op.with_graphs([self._inner_graph(g, types, constants) for g in op.graphs])
        return self._regions[key]

    def _inner_graph(
        self, graph: FunctionGraph, types: Sequence[Type], constants: Mapping[int, Constant]
    ) -> FunctionGraph:
        inner = Copier(self.assume)
        parameters = [x.clone(type) for x, type in zip(graph.inputs, types, strict=True)]
        inner.copies.update(zip(graph.inputs, map(inner._normalized, parameters), strict=True))
        inner.copies.update((graph.inputs[i], x) for i, x in constants.items())
        roots = inlined(graph.outputs)
        for node in toposort(roots):
            try:
                with inheriting(node.origin):
                    inner.copy(node)
            except (ShapeError, IndexingError) as error:
                return self._failing_graph(graph, parameters, error, node)
        checked = {(r.kind, self.assume(r.left), self.assume(r.right)) for r in self.assume.checks}
        return FunctionGraph(
            parameters,
            [inner.copies.get(x, x) for x in roots],
            inner.effects,
            [r for r in inner.requirements() if (r.kind, r.left, r.right) not in checked],
            parameters[: len(graph.updated)],
        )

    def _failing_graph(
        self, graph: FunctionGraph, parameters: Sequence[Variable], error: SymopError, node: Apply
    ) -> FunctionGraph:
        """What stands for a graph that these lengths rule out. It raises `error`, but only if it runs."""
        before, after = (
            [n for x in xs for n in (*x.type.shape, x.type.value or 0)] for xs in (graph.inputs, parameters)
        )
        lengths = {old: new for old, new in zip(before, after, strict=True) if not isinstance(old, int)}
        results = [
            zeros([length_variable(self.assume(substitute(n, lengths))) for n in y.type.shape], y.dtype)
            for y in graph.results
        ]
        message, carries = str(error).partition("\n")[0], parameters[: len(graph.updated)]
        never = Requirement("at_most", 1, 0, lambda *_: message, error.__class__, node.origin)
        return FunctionGraph(parameters, [*results, *carries], (), [never], carries)

    def requirements(self) -> list[Requirement]:
        """What the copies require. Where broadcasting is still open, the program handles equal lengths."""
        found = open_requirements(self.made)
        return [r if r.kind == "at_most" or r.late else replace(r, kind="equal") for r in found]

    def _number(self, node: Apply) -> None:
        operands = tuple(
            x.signature() if isinstance(x, Constant) and x.ndim == 0 else self._numbers.get(x, id(x))
            for x in node.inputs
        )
        for output in node.outputs:
            key: Any = (node.op, operands, output.index)
            try:
                hash(key)
            except TypeError:
                key = id(output)
            self._numbers[output] = self._computations.setdefault(key, len(self._computations))

    def _length(self, length: Length) -> Variable:
        if length not in self._lengths:
            self._lengths[length] = length_variable(length)
        return self._lengths[length]

    def _normalized(self, variable: Variable) -> Variable:
        if variable.type.value is not None:
            return self._length(self.assume(variable.type.value))
        shape = tuple(map(self.assume, variable.type.shape))
        if shape == variable.type.shape:
            return variable
        retyped: Variable = SpecifyShape()(variable, *map(self._length, shape))
        retyped.name, retyped.original = variable.name, variable.original
        return retyped
