"""Plans scan, while_loop and cond as loops and branches around their inner graphs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symop.codegen.plan.steps import Address, Branch, Loop, Turn
from symop.control.branch import Cond
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.lengths import Length, product
from symop.graph.nodes import Apply, Variable

if TYPE_CHECKING:
    from symop.codegen.plan.planner import Planner


def plan_region(planner: Planner[Any], node: Apply) -> None:
    """Appends the steps of one node."""
    op, (control, *operands) = node.op, node.inputs
    assert isinstance(op, Cond | Scan | While)
    for x in node.inputs:
        if x.type.value is None:
            planner.address(x)
    finals, results = node.outputs[: op.carries], [planner.address(y) for y in node.outputs[op.carries :]]
    carries = list(map(planner.address if isinstance(op, Cond) else planner.carry, finals))
    for carry, start in zip(carries, operands, strict=False):
        planner.copy(carry, start)
    parameters: list[Address | Variable] = [*carries, *operands[op.carries :]]
    limit = planner.address(control) if control.type.value is None else control.type.value
    turn = Turn(hint="turn")
    if isinstance(op, Cond):
        if_true, if_false = (planner.inner_graph(graph, parameters, results) for graph in op.graphs)
        planner.add(Branch(planner.address(control), if_true, if_false))
    elif isinstance(op, While):
        go_on = planner.own_memory("bool", name="go on")
        condition = planner.inner_graph(op.graphs[0], parameters, [go_on])
        body = planner.inner_graph(op.graphs[1], parameters, [])
        planner.add(Loop(turn, limit, body, condition, go_on, results[-1]))
    else:
        assert not isinstance(limit, Address)
        step: Length = limit - 1 - turn if op.reverse else turn

        def element(sequence: Variable) -> Address:
            first = planner.address(sequence)
            return replace(first, offset=first.offset + step * product(sequence.type.shape[1:]))

        _, sequences, constants = op.split(operands)
        parameters = [*carries, *map(element, sequences), *constants]
        stacks = list(map(element, node.outputs[op.carries :]))
        planner.add(Loop(turn, limit, planner.inner_graph(op.graphs[0], parameters, stacks)))
    for carry, final in zip(carries, finals, strict=True):
        if carry != (address := planner.address(final)):
            planner.add(planner.copying(address, carry, product(final.type.shape)))
