"""Plans scan, while_loop and cond as loops and branches around their inner graphs."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from symop.codegen.plan.steps import Address, Branch, Loop, Turn
from symop.control.branch import Cond
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.lengths import Length, depends_on_data, minimum, positive, product
from symop.graph.nodes import Apply, Variable
from symop.rewrite.patterns import made_by
from symop.tensor.elemwise import Cast

if TYPE_CHECKING:
    from symop.codegen.plan.planner import Planner


def branches_taken(node: Apply) -> tuple[Length, Length]:
    """For each branch of a cond, a length that is 0 in calls whose lengths rule it out, and else 1."""
    for x in made_by(node.inputs[0].unfused, Cast):
        if (n := x.type.value) is not None and not depends_on_data(n):
            taken = minimum(positive(n) + positive(-n), 1)
            return taken, 1 - taken
    return 1, 1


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
        predicate, branches, whether = planner.address(control), [], branches_taken(node)
        if whether[0] != 1:
            # The length that sizes the memory also picks the branch, so that the two cannot disagree.
            planner.add(planner.copying(predicate := planner.own_memory("int64"), whether[0], 1))
        for graph, taken in zip(op.graphs, whether, strict=True):
            first = len(planner.memory.slots)
            branches.append(planner.inner_graph(graph, parameters, results, shares=taken == 1))
            for slot in planner.memory.slots[first:] if taken != 1 else ():
                slot.factors = (taken, *slot.factors)
        planner.add(Branch(predicate, branches[0], branches[1]))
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
