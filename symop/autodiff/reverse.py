"""Reverse-mode differentiation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import symop.tensor as st
from symop.autodiff.forms import formed_like, listed
from symop.autodiff.shifts import harmless_maxima
from symop.graph.errors import ArgumentError, DisconnectedError, GradientError, OpError, RankError
from symop.graph.markers import UndefinedGradient
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.origin import gradient_origin, inheriting, located
from symop.graph.region import RegionOp
from symop.graph.requirements import describe
from symop.graph.traversal import rebuild, toposort
from symop.rewrite.engine import rewritten_copy
from symop.rewrite.rules import BUILT_IN
from symop.tensor.checks import CheckIndex
from symop.tensor.dtypes import is_float
from symop.tensor.elemwise import coerce
from symop.tensor.primitive import Primitive
from symop.tensor.views import Identity

#: A gradient, and a bool tensor outside which it is exactly zero (None for "anywhere").
Cotangent = tuple[Any, Any]


def grad(cost: Any, wrt: Any, *, disconnected: str = "raise", stabilize: bool = True) -> Any:
    """The gradient of the scalar `cost` for `wrt`: a variable, or nested lists, tuples and dicts of them.

    A variable that `cost` does not depend on is an error, unless `disconnected` is "zero". With `stabilize`,
    forms that overflow or cancel are replaced before they are differentiated.
    """
    cost = st.as_tensor(cost)
    if cost.ndim != 0:
        message = f"the cost must be a scalar, but {describe(cost)} is {cost.type}: sum it, or use vjp"
        raise RankError(located(message))
    if not is_float(cost.dtype):
        raise GradientError(located(f"the cost must be a float, but {describe(cost)} is {cost.dtype}"))
    return vjp(cost, wrt, 1, disconnected=disconnected, stabilize=stabilize)


def vjp(
    outputs: Any, wrt: Any, cotangents: Any, *, disconnected: str = "raise", stabilize: bool = True
) -> Any:
    """The gradient for `wrt` of the sum of `outputs * cotangents`, with the cotangents held fixed."""
    if disconnected not in ("raise", "zero"):
        raise ArgumentError(located(f'disconnected must be "raise" or "zero", not {disconnected!r}'))
    if not isinstance(outputs, list | tuple):
        outputs, cotangents = [outputs], [cotangents]
    if not isinstance(cotangents, list | tuple) or len(cotangents) != len(outputs):
        raise ArgumentError(located(f"vjp needs one cotangent for each of its {len(outputs)} outputs"))
    targets = listed(wrt)
    for x in targets:
        if not isinstance(x, Variable):
            raise ArgumentError(located(f"a gradient is taken for variables, not for {x!r:.60}"))
    outputs = [st.as_tensor(y) for y in outputs]
    seeds = [_seed(y, cotangent) for y, cotangent in zip(outputs, cotangents, strict=True)]

    nodes, _ = _downstream(outputs, targets)
    used = {*outputs, *(x for node in nodes for x in node.inputs)}
    for x in targets:
        if x not in used and disconnected == "raise":
            message = f'the cost does not depend on {describe(x)}; pass disconnected="zero" to get zeros'
            raise DisconnectedError(located(message))
        if not is_float(x.dtype):
            raise _integer_error(x, nodes)
    flows = partial_vjp(outputs, targets, seeds, stabilize)
    return formed_like(wrt, [_result(x, flow) for x, flow in zip(targets, flows, strict=True)])


def partial_vjp(
    outputs: Sequence[Variable], targets: Sequence[Variable], seeds: Sequence[Any], stabilize: bool = True
) -> list[Any]:
    """For each target its gradient, None if none reaches it, or a marker. A seed may be any of the three."""
    seeded = [y for y, seed in zip(outputs, seeds, strict=True) if seed is not None]
    outputs, stand_ins = _fenced(seeded, targets)
    if stabilize:
        outputs, stand_ins = _stabilized(outputs, stand_ins)
    nodes, reached = _downstream(outputs, stand_ins)
    if stabilize:
        constant = harmless_maxima(nodes, outputs)
        nodes = [node for node in nodes if node not in constant]
    totals = _backward(nodes, reached, list(zip(outputs, (s for s in seeds if s is not None), strict=True)))
    return [totals[x][0] if x in totals else None for x in stand_ins]


def _seed(output: Any, cotangent: Any) -> Any:
    seed = coerce(cotangent, output.dtype)
    return st.broadcast_to(seed, output.shape) if seed.ndim == 0 else st.specify_shape(seed, output.shape)


def _downstream(
    outputs: Sequence[Variable], targets: Sequence[Variable]
) -> tuple[list[Apply], set[Variable]]:
    """The nodes between `targets` and `outputs`, in order, and the variables that depend on `targets`."""
    reached, nodes = set(targets), []
    for node in toposort(outputs):
        if any(x in reached for x in node.inputs):
            reached.update(node.outputs)
            nodes.append(node)
    return nodes, reached


def _fenced(outputs: Sequence[Variable], targets: Sequence[Variable]) -> tuple[list[Any], list[Any]]:
    """The outputs, and the variable among them that stands for each target, which is opaque.

    Rules that could see what a target is made of might leave it out, and ops give constants no gradient.
    """
    computed = {x for x in targets if x.owner is not None}
    constants: dict[Variable, Variable] = {x: Identity()(x) for x in targets if isinstance(x, Constant)}

    def fence(node: Apply, current: Sequence[Variable]) -> list[Variable]:
        pairs = zip(node.outputs, current, strict=True)
        return [Identity()(new) if old in computed else new for old, new in pairs]

    roots = [*outputs, *targets]
    roots = rebuild(roots, constants, fence) if computed or constants else roots
    return roots[: len(outputs)], roots[len(outputs) :]


def _stabilized(outputs: Sequence[Variable], targets: Sequence[Variable]) -> tuple[list[Any], list[Any]]:
    """The outputs in stable forms, and the variable among them that stands for each target."""
    nodes, _ = _downstream(outputs, targets)
    rules = [rule for rule in BUILT_IN.values() if rule.stage == "stabilize"]
    roots = rewritten_copy([*outputs, *targets], rules, set(nodes))
    return roots[: len(outputs)], roots[len(outputs) :]


def _backward(
    nodes: Sequence[Apply], reached: set[Variable], seeds: Sequence[tuple[Variable, Any]]
) -> dict[Variable, Cotangent]:
    totals: dict[Variable, Cotangent] = {}

    def accumulate(x: Variable, gradient: Any, mask: Any) -> None:
        if x in totals:
            earlier, earlier_mask = totals[x]
            if isinstance(earlier, UndefinedGradient):
                return
            if not isinstance(gradient, UndefinedGradient):
                gradient = earlier + gradient
            if mask is not earlier_mask:
                mask = None if mask is None or earlier_mask is None else mask | earlier_mask
        totals[x] = gradient, mask

    for output, seed in seeds:
        if is_float(output.dtype):
            accumulate(output, seed, None)
    for node in reversed(nodes):
        wanted = [x in reached and is_float(x.dtype) for x in node.inputs]
        if any(wanted) and any(y in totals for y in node.outputs):
            with inheriting(gradient_origin(node.origin, node.op)):
                for x, want, (gradient, mask) in zip(
                    node.inputs, wanted, _pull_back(node, totals), strict=True
                ):
                    if want and gradient is not None:
                        accumulate(x, _conformed(node, x, gradient), mask)
    return totals


def _pull_back(node: Apply, totals: Mapping[Variable, Cotangent]) -> Sequence[Cotangent]:
    grads = [totals[y][0] if y in totals else st.zeros_like(y) for y in node.outputs]
    undefined = next((g for g in grads if isinstance(g, UndefinedGradient)), None)
    # A region follows each marker through its own graphs.
    if undefined is not None and not isinstance(node.op, RegionOp):
        # It spoils every input that a gradient would have flowed to.
        flows = node.op.vjp(node, [st.zeros_like(y) for y in node.outputs])
        return [(None if flow is None else undefined, None) for flow in flows]
    if isinstance(node.op, Primitive) and (mask := totals[node.outputs[0]][1]) is not None:
        return node.op.masked_vjp(node, grads[0], mask)
    if isinstance(node.op, st.elemwise.Where):
        return node.op.masked_vjp(node, grads[0], None)
    results = node.op.vjp(node, grads)
    if not isinstance(results, list | tuple) or len(results) != len(node.inputs):
        message = (
            f"{node.op}.grad must return a list with one gradient for each of {len(node.inputs)} input(s)"
        )
        raise OpError(located(message, node.origin))
    return [(result, None) for result in results]


def _conformed(node: Apply, x: Any, gradient: Any) -> Any:
    """`gradient` with the type of `x`."""
    if isinstance(gradient, UndefinedGradient):
        return gradient
    gradient = coerce(gradient, x.dtype)
    if gradient.type == x.type:
        return gradient
    if gradient.ndim != x.ndim:
        message = f"{node.op}.grad returned {gradient.type} for {describe(x)}, which is {x.type}"
        raise OpError(located(message, node.origin))
    return st.specify_shape(gradient, x.shape)


def _undefined_error(x: Variable, marker: UndefinedGradient) -> GradientError:
    reason = f": {marker.reason}" if marker.reason else ""
    message = f"there is no gradient for {describe(x)}, as {marker.op} has none for its input {marker.index}"
    return GradientError(located(message + reason))


def _integer_error(x: Variable, nodes: Sequence[Apply]) -> GradientError:
    """The error for an integer target, with the reason that an op reading it gives, if one does."""
    same = {x}
    for node in nodes:
        positions = [i for i, operand in enumerate(node.inputs) if operand in same]
        if isinstance(node.op, CheckIndex) and 0 in positions:
            same.update(node.outputs)
        if positions and any(is_float(y.dtype) for y in node.outputs):
            marker = node.op.vjp(node, [st.zeros_like(y) for y in node.outputs])[positions[0]]
            if isinstance(marker, UndefinedGradient):
                return _undefined_error(x, marker)
    return GradientError(
        located(f"there is no gradient for {describe(x)}, which is {x.dtype} and not a float")
    )


def _result(x: Any, flow: Any) -> Any:
    if isinstance(flow, UndefinedGradient):
        raise _undefined_error(x, flow)
    return st.zeros_like(x) if flow is None else flow
