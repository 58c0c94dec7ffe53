"""Walks over graphs and copies of them. Nothing here recurses, so depth is no limit."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

from symop.graph.errors import OpError
from symop.graph.nodes import Apply, Variable
from symop.graph.origin import inheriting, located
from symop.graph.reliance import inherit_shape_use


def toposort(
    outputs: Iterable[Variable],
    stop: Container[Variable] = (),
    inputs_of: Callable[[Apply], Sequence[Variable]] = lambda node: node.inputs,
) -> list[Apply]:
    """The nodes that `outputs` need, each after those it reads, looking no further back than `stop`."""
    order: list[Apply] = []
    seen: set[Apply] = set()
    stack: list[tuple[Apply | None, Any]] = [(None, iter(outputs))]
    while stack:
        node, pending = stack[-1]
        for variable in pending:
            owner = variable.owner
            if owner is not None and owner not in seen and variable not in stop:
                seen.add(owner)
                stack.append((owner, iter(inputs_of(owner))))
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def leaves(outputs: Sequence[Variable], stop: Container[Variable] = ()) -> list[Variable]:
    """The variables that `outputs` start from: those in `stop`, and those that no node makes."""
    read = [x for node in toposort(outputs, stop) for x in node.inputs]
    return [x for x in dict.fromkeys([*read, *outputs]) if x.owner is None or x in stop]


def remake(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """The outputs of `node`'s op on other inputs, with types inferred afresh."""
    with inheriting(node.origin):
        outputs: list[Variable] = node.op.make_node(*inputs).outputs
    if len(outputs) != len(node.outputs):
        raise OpError(located(f"{node.op}.make_node is not repeatable on its node's inputs", node.origin))
    for old, new in zip(node.outputs, outputs, strict=True):
        new.name = old.name
        if old.shape_used:
            inherit_shape_use(old, new)
    return outputs


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    revise: Callable[[Apply, Sequence[Variable]], Sequence[Variable]] | None = None,
) -> list[Any]:
    """`outputs` with `replacements` made. What does not depend on them is shared with the original.

    `revise(node, outputs)` sees each node with its outputs so far, and returns those to use.
    """
    mapping = dict(replacements)
    for node in toposort(outputs, replacements):
        inputs = [mapping.get(x, x) for x in node.inputs]
        changed = any(new is not old for new, old in zip(inputs, node.inputs, strict=True))
        results: Sequence[Variable] = remake(node, inputs) if changed else node.outputs
        for old, new in zip(node.outputs, revise(node, results) if revise else results, strict=True):
            mapping.setdefault(old, new)
    return [mapping.get(x, x) for x in outputs]


def inlined(outputs: Sequence[Variable], stop: Container[Variable] = ()) -> list[Any]:
    """`outputs`, back to `stop`, with each node whose op has an `inner_graph` replaced by what that gives."""
    if not any(node.op.has_inner_graph for node in toposort(outputs, stop)):
        return list(outputs)

    def revise(node: Apply, current: Sequence[Variable]) -> Sequence[Variable]:
        if not node.op.has_inner_graph:
            return current
        with inheriting(node.origin):
            results = node.op.inner_graph(current[0].owner or node)
        for old, new in zip(current, results, strict=True):
            new.name = old.name
        return results

    return rebuild(outputs, {x: x for x in leaves(outputs, stop)}, revise)
