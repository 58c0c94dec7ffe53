"""Plans scan, while_loop and cond as loops and branches around their inner graphs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from symop.codegen.cuda.plan import Address, Branch, Loop, Turn
from symop.control.branch import Cond
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.lengths import Length, product
from symop.graph.nodes import Apply, Variable

if TYPE_CHECKING:
    from symop.codegen.cuda.planner import Planner


def plan_region(planner: Planner, node: Apply) -> None:
    """Appends the steps of one node. Its carries live in its outputs."""
    op, owner = node.op, planner.step
    assert isinstance(op, Cond | Scan | While)
    control, *operands = node.inputs
    outputs = [planner.address(y) for y in node.outputs]
    for x in node.inputs:
        if x.type.value is None:
            planner.address(x)
    carries, results = outputs[: op.carries], outputs[op.carries :]
    for carry, start in zip(carries, operands, strict=False):
        planner.copy(carry, start)
    parameters: list[Address | Variable] = [*carries, *operands[op.carries :]]
    if isinstance(op, Cond):
        if_true, if_false = (planner.inner_graph(graph, parameters, results) for graph in op.graphs)
        planner.steps.append(Branch(planner.address(control), if_true, if_false, owner))
        return
    turn = Turn(hint="turn")
    limit = planner.address(control) if control.type.value is None else control.type.value
    if isinstance(op, While):
        go_on = planner.own_memory("bool")
        condition = planner.inner_graph(op.graphs[0], parameters, [go_on])
        body = planner.inner_graph(op.graphs[1], parameters, [])
        planner.steps.append(Loop(turn, limit, body, condition, go_on, outputs[-1], owner))
        return
    assert not isinstance(limit, Address)
    step: Length = limit - 1 - turn if op.reverse else turn

    def element(sequence: Variable) -> Address:
        first = planner.address(sequence)
        return replace(first, offset=first.offset + step * product(sequence.type.shape[1:]))

    _, sequences, constants = op.split(operands)
    parameters = [*carries, *map(element, sequences), *constants]
    body = planner.inner_graph(op.graphs[0], parameters, list(map(element, node.outputs[op.carries :])))
    planner.steps.append(Loop(turn, limit, body, owner=owner))
