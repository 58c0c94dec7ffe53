"""OpFromGraph: an op that is made of a graph, and that gives way to it when a function is compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import symop.tensor as st
from symop.autodiff.reverse import vjp
from symop.graph.errors import ArgumentError, GradientError, MissingInputError, OpError
from symop.graph.interpreter import Interpreter
from symop.graph.lengths import Length
from symop.graph.markers import grad_undefined
from symop.graph.nodes import Apply, Array, Constant, Shared, Variable
from symop.graph.op import Op
from symop.graph.origin import located
from symop.graph.reliance import is_literal, resizing
from symop.graph.requirements import describe
from symop.graph.traversal import inlined, leaves, rebuild
from symop.rewrite.assumptions import Assumptions
from symop.rewrite.patterns import uniform_value
from symop.rewrite.replace import fitted, graph_replace
from symop.rewrite.specialize import specialize
from symop.tensor.dtypes import is_float
from symop.tensor.views import Identity

Gradient = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]


class OpFromGraph(Op):
    """The graph from `inputs` to `outputs` (a variable or a list), as an op.

    It applies to variables of the inputs' dtypes, ranks and static lengths. `grad(inputs, grads)` replaces
    the graph's own gradient, and has the meaning of `Op.grad`. Shared variables and the user's constants
    in the graph become further inputs of each node.
    """

    def __init__(
        self, inputs: Sequence[Any], outputs: Any, grad: Gradient | None = None, *, name: str | None = None
    ) -> None:
        _check_arguments(inputs, grad)
        roots = [st.as_tensor(y) for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]
        if not roots:
            raise ArgumentError(located("an OpFromGraph needs at least one output"))
        self.name, self._custom_gradient, self._arity = name or "OpFromGraph", grad, len(inputs)
        given = set(inputs)
        self._closed_over = [x for x in leaves(roots, given) if x not in given and not is_literal(x)]
        for x in self._closed_over:
            if not isinstance(x, Shared | Constant):
                message = f"{describe(x)} is needed, but is not among the inputs of {self}"
                raise MissingInputError(located(message))
        # The graph gets inputs of its own, so that the op can be applied to the very ones it was made from.
        outer = [*inputs, *self._closed_over]
        self._inputs = [
            *map(_parameter, inputs),
            *(x if isinstance(x, Constant) else x.type(x.name) for x in self._closed_over),
        ]
        self._outputs = graph_replace(
            roots, {x: own for x, own in zip(outer, self._inputs, strict=True) if own is not x}
        )
        self._flat_outputs = inlined(self._outputs)
        self._gradients: dict[tuple[tuple[int, ...], ...], tuple[list[Any], list[Any]]] = {}

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) == self._arity:
            inputs = (*inputs, *self._closed_over)
        elif len(inputs) != len(self._inputs) or not all(isinstance(x, Variable) for x in inputs):
            raise ArgumentError(located(f"{self} takes {self._arity} input(s), but got {len(inputs)}"))
        lengths: dict[Length, Any] = {}
        role = f"value in {self}"
        given = [fitted(old, new, role, lengths) for old, new in zip(self._inputs, inputs, strict=True)]
        results = self._applied(self._flat_outputs, given)
        # What the default infer_shape keeps of these lengths is all that does not depend on inner data.
        return Apply(self, given, [st.TensorType(y.dtype, y.type.shape).variable() for y in results])

    def _applied(self, roots: Sequence[Variable], inputs: Sequence[Variable]) -> list[Any]:
        pairs = dict(zip(self._inputs, inputs, strict=True))
        with resizing(any(isinstance(x.type.value, int) for x in self._inputs)):
            return rebuild(roots, pairs)

    def inner_graph(self, node: Apply) -> list[Any]:
        """The graph on the node's inputs. Each output holds on to all of it, for the sake of its checks."""
        results = self._applied(self._flat_outputs, node.inputs)
        whole = Identity()(*results, *node.inputs)
        return [Identity()(y, whole) for y in results]

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        static = [
            x if isinstance(x, Constant) else st.tensor(shape=array.shape, dtype=array.dtype)
            for x, array in zip(node.inputs, inputs, strict=True)
        ]
        graph = specialize(static, inlined(self.make_node(*static).outputs), {}, Assumptions(()))
        return Interpreter(graph.inputs, graph.outputs, graph.toposort(), graph.requirements)(inputs, {})

    def vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        results = (
            self._own_vjp(node, grads) if self._custom_gradient is None else self._custom_vjp(node, grads)
        )
        # A function of the gradient alone still makes the graph's checks.
        return [Identity()(g, node.outputs[0]) if isinstance(g, Variable) else g for g in results]

    def _custom_vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        assert self._custom_gradient is not None
        results = self._custom_gradient(node.inputs[: self._arity], grads)
        if not isinstance(results, list | tuple) or len(results) != self._arity:
            message = f"the grad of {self} must return a list with one gradient for each of its inputs"
            raise OpError(located(message, node.origin))
        markers = []
        for i, x in enumerate(self._closed_over, self._arity):
            kind = "constant" if isinstance(x, Constant) else "shared variable"
            reason = f"a custom grad covers only the op's inputs, so make the {kind} one of them"
            markers.append(grad_undefined(self, i, node.inputs[i], reason))
        return [*results, *markers]

    def _own_vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        # An output that the cost does not use is left out, lest its zeros meet an infinite derivative.
        used = tuple(i for i, g in enumerate(grads) if is_float(g.dtype) and uniform_value(g) != 0)
        wanted = tuple(
            i for i, x in enumerate(node.inputs) if is_float(x.dtype) and not isinstance(x, Constant)
        )
        if (used, wanted) not in self._gradients:
            self._gradients[used, wanted] = self._differentiate(
                [self._outputs[i] for i in used], [self._inputs[i] for i in wanted]
            )
        seeds, gradients = self._gradients[used, wanted]
        pairs = zip([*self._inputs, *seeds], [*node.inputs, *(grads[i] for i in used)], strict=True)
        built = iter(rebuild([g for g in gradients if isinstance(g, Variable)], dict(pairs)))
        return [next(built) if isinstance(g, Variable) else g for g in gradients]

    def _differentiate(self, outputs: Sequence[Any], wanted: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Stand-ins for the outputs' gradients, and in terms of them the gradient of each input."""
        seeds = [y.type() for y in outputs]
        try:
            found = dict(zip(wanted, vjp(outputs, wanted, seeds, disconnected="zero"), strict=True))
        except GradientError:
            found = {x: self._gradient_or_marker(outputs, x, seeds) for x in wanted}
        return seeds, [found.get(x) for x in self._inputs]

    def _gradient_or_marker(self, outputs: Sequence[Any], x: Any, seeds: Sequence[Any]) -> Any:
        try:
            return vjp(outputs, x, seeds, disconnected="zero")
        except GradientError as error:
            index = next(i for i, other in enumerate(self._inputs) if other is x)
            return grad_undefined(self, index, x, str(error).partition("\n")[0])

    def __str__(self) -> str:
        return self.name


def _parameter(x: Any) -> Any:
    """The graph's own input for `x`. A static length stays one, as it does in the batch of an op."""
    static = isinstance(x.type.value, int) and x.owner is None and not isinstance(x, Constant)
    return x.type.variable(x.name) if static else x.type(x.name)


def _check_arguments(inputs: Any, grad: Any) -> None:
    if not isinstance(inputs, list | tuple) or not all(isinstance(x, Variable) for x in inputs):
        raise ArgumentError(located("the inputs of an OpFromGraph must be a list of variables"))
    if len(set(inputs)) != len(inputs):
        raise ArgumentError(located("a variable is among the inputs of an OpFromGraph twice"))
    if grad is not None and not callable(grad):
        raise ArgumentError(located(f"grad must be a function of (inputs, grads), not {grad!r:.60}"))
