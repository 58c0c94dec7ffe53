"""Lets a cond change a few elements of an array where it lies, as a loop does with a carry."""

from __future__ import annotations

from symop.control.branch import Cond
from symop.control.pieces import part_of
from symop.control.scatters import sparse_terms
from symop.graph.nodes import Apply, Variable
from symop.rewrite.rules import Replacement, fixed
from symop.tensor.scalars import add, bitwise_or


def _edited(variable: Variable) -> Variable:
    """The array that `variable` is, but for the elements that were written to."""
    while (node := variable.owner) is not None:
        op = node.op
        if (position := op.edits(node).get(variable.index)) is not None:
            variable = node.inputs[position]
        elif (
            op in (add, bitwise_or)
            and len(others := sparse_terms(variable)[1]) == 1
            and others[0] is not variable
        ):
            variable = others[0]
        elif isinstance(op, Cond) and not op.carries and (i := source_of(op, variable.index)) is not None:
            variable = node.inputs[1 + i]
        else:
            break
    return variable


def source_of(op: Cond, output: int) -> int | None:
    """The position of the parameter of which both branches return an edited copy, if there is one."""
    first, second = (_edited(graph.outputs[output]) for graph in op.graphs)
    pairs = enumerate(zip(*(graph.inputs for graph in op.graphs), strict=True))
    return next((i for i, (a, b) in pairs if a is first and b is second), None)


@fixed("lowering", Cond)
def carry_through_cond(node: Apply) -> Replacement:
    """An array that both branches only edit becomes a carry, which they change where it lies."""
    op = node.op
    assert isinstance(op, Cond)
    carried: dict[int, int] = {}
    for y in () if op.carries else node.outputs:
        i = source_of(op, y.index) if y.ndim else None
        if i is not None and all(g.outputs[y.index].type == g.inputs[i].type for g in op.graphs):
            carried.setdefault(i, y.index)
    if not carried:
        return None
    parameters = [*carried, *(i for i in range(len(node.inputs) - 1) if i not in carried)]
    updates = list(carried.values())
    results = [j for j in range(len(node.outputs)) if j not in updates]
    graphs = [
        part_of(g, [g.inputs[i] for i in parameters], [g.outputs[j] for j in results + updates], len(updates))
        for g in op.graphs
    ]
    new = Apply.trusted(
        op.with_graphs(graphs, carries=len(updates)),
        [node.inputs[0], *(node.inputs[1 + i] for i in parameters)],
        [node.outputs[j].clone() for j in updates + results],
        node.origin,
    )
    placed = dict(zip(updates + results, new.outputs, strict=True))
    return [placed[j] for j in range(len(node.outputs))]
