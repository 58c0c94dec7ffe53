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
    the graph's own gradient, and has the meaning of `Op.grad`. Shared variables in the graph become further
    inputs of each node.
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
        self._shared = [x for x in leaves(roots, given) if x not in given and not isinstance(x, Constant)]
        for x in self._shared:
            if not isinstance(x, Shared):
                message = f"{describe(x)} is needed, but is not among the inputs of {self}"
                raise MissingInputError(located(message))
        # The graph gets inputs of its own, so that the op can be applied to the very ones it was made from.
        outer = [*inputs, *self._shared]
        self._inputs = [x.type(x.name) for x in outer]
        self._outputs = graph_replace(roots, dict(zip(outer, self._inputs, strict=True)))
        self._flat_outputs = inlined(self._outputs)
        self._gradients: dict[tuple[int, ...], tuple[list[Any], list[Any]]] = {}

    def make_node(self, *inputs: Any) -> Apply:
        if len(inputs) == self._arity:
            inputs = (*inputs, *self._shared)
        elif len(inputs) != len(self._inputs) or not all(isinstance(x, Variable) for x in inputs):
            raise ArgumentError(located(f"{self} takes {self._arity} input(s), but got {len(inputs)}"))
        lengths: dict[Length, Any] = {}
        role = f"value in {self}"
        given = [fitted(old, new, role, lengths) for old, new in zip(self._inputs, inputs, strict=True)]
        results = self._applied(self._flat_outputs, given)
        # What the default infer_shape keeps of these lengths is all that does not depend on inner data.
        return Apply(self, given, [st.TensorType(y.dtype, y.type.shape).variable() for y in results])

    def _applied(self, roots: Sequence[Variable], inputs: Sequence[Variable]) -> list[Any]:
        return rebuild(roots, dict(zip(self._inputs, inputs, strict=True)))

    def inner_graph(self, node: Apply) -> list[Any]:
        """The graph on the node's inputs. Each output holds on to all of it, for the sake of its checks."""
        results = self._applied(self._flat_outputs, node.inputs)
        whole = Identity()(*results, *node.inputs)
        return [Identity()(y, whole) for y in results]

    def perform(self, node: Apply, inputs: Sequence[Array]) -> list[Any]:
        static = [st.tensor(shape=array.shape, dtype=array.dtype) for array in inputs]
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
        reason = "a custom grad covers only the op's inputs, so make the shared variable one of them"
        hidden = range(self._arity, len(node.inputs))
        return [*results, *(grad_undefined(self, i, node.inputs[i], reason) for i in hidden)]

    def _own_vjp(self, node: Apply, grads: Sequence[Any]) -> list[Any]:
        # An output that the cost does not use is left out, lest its zeros meet an infinite derivative.
        used = tuple(i for i, g in enumerate(grads) if is_float(g.dtype) and uniform_value(g) != 0)
        if used not in self._gradients:
            self._gradients[used] = self._differentiate([self._outputs[i] for i in used])
        seeds, gradients = self._gradients[used]
        pairs = zip([*self._inputs, *seeds], [*node.inputs, *(grads[i] for i in used)], strict=True)
        built = iter(rebuild([g for g in gradients if isinstance(g, Variable)], dict(pairs)))
        return [next(built) if isinstance(g, Variable) else g for g in gradients]

    def _differentiate(self, outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Stand-ins for the outputs' gradients, and in terms of them the gradient of each input."""
        seeds = [y.type() for y in outputs]
        wanted = [x for x in self._inputs if is_float(x.dtype)]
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


def _check_arguments(inputs: Any, grad: Any) -> None:
    if not isinstance(inputs, list | tuple) or not all(isinstance(x, Variable) for x in inputs):
        raise ArgumentError(located("the inputs of an OpFromGraph must be a list of variables"))
    if len(set(inputs)) != len(inputs):
        raise ArgumentError(located("a variable is among the inputs of an OpFromGraph twice"))
    if grad is not None and not callable(grad):
        raise ArgumentError(located(f"grad must be a function of (inputs, grads), not {grad!r:.60}"))
