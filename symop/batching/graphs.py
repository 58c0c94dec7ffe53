"""Turns the graph for one entry into the graph for a batch."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import singledispatch
from typing import Any

from symop.batching.axes import batch_length, entry_of
from symop.batching.nodes import apply_rule
from symop.batching.ragged import Widths, ragged_error
from symop.batching.table import rule_of
from symop.control import scan
from symop.control.sequence import Scan
from symop.graph.lengths import DataSymbol, Symbol, symbols_of
from symop.graph.nodes import Apply, Variable
from symop.graph.op import Op
from symop.graph.origin import inheriting
from symop.graph.traversal import leaves, rebuild, remake, toposort

#: Some variables, and for each whether it is mapped.
Batch = tuple[list[Any], list[bool]]
Function = Callable[[Sequence[Any]], Sequence[Any]]


def batch_graph(outputs: Sequence[Any], stacks: Mapping[Any, Any], stop: Container[Variable] = ()) -> Batch:
    """`outputs` for a batch, where `stacks` gives the batch that each stand-in is an entry of.

    What does not depend on those is shared with the original graph, as is all that leads to `stop`.
    """
    values, mapped, widths = dict(stacks), set(stacks), Widths()
    for node in toposort(outputs, stop):
        if not any(x in values for x in node.inputs):
            continue
        if isinstance(node.op, Scan) and node.inputs[0] in mapped:
            # As in the gradient of a while_loop: each entry has sequences of its own length.
            return _looped_graph(outputs, stacks, stop)
        with inheriting(node.origin):
            inputs = [values.get(x, x) for x in node.inputs]
            inputs, flags = widths.settle(node, inputs, [x in mapped for x in node.inputs])
            results, flags = (
                batch_op(node.op, node, inputs, flags)
                if any(flags)
                else (remake(node, inputs), [False] * len(node.outputs))
            )
        for old, new, is_mapped in zip(node.outputs, results, flags, strict=True):
            values[old] = new
            if is_mapped:
                mapped.add(old)
            if old.name and not new.name and new.owner and new not in set(inputs):
                new.name = old.name
    return [values.get(y, y) for y in outputs], [y in mapped for y in outputs]


def entries_of(inputs: Sequence[Any], mapped: Sequence[bool]) -> list[Any]:
    """`inputs`, with a stand-in for an entry in place of each that is mapped."""
    return [entry_of(x, x.name) if is_mapped else x for x, is_mapped in zip(inputs, mapped, strict=True)]


def batch_call(function: Function, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    """What `function`, which builds a graph for one entry from its arguments alone, gives for a batch."""
    entries = entries_of(inputs, mapped)
    stacks = {entry: x for entry, x in zip(entries, inputs, strict=True) if entry is not x}
    return batch_graph(function(entries), stacks, set(entries))


@singledispatch
def batch_op(op: Op, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    """The node's outputs for a batch. The ops that hold graphs register their own ways, in `regions`."""
    if op.batching or rule_of(op) is not None:
        return apply_rule(node, inputs, mapped)
    return looped_node(node, inputs, mapped)


def looped_node(node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    """The node's outputs for a batch, from a scan over its entries."""
    return _looped(lambda entries: remake(node, entries), inputs, mapped, ()), [True] * len(node.outputs)


def _looped_graph(outputs: Sequence[Any], stacks: Mapping[Any, Any], stop: Container[Variable]) -> Batch:
    fixed = {x: x for x in leaves(outputs, stop)}
    mapped = [any(x in stacks for x in leaves([y], stop)) for y in outputs]
    varying = [y for y, is_mapped in zip(outputs, mapped, strict=True) if is_mapped]

    def entry(entries: Sequence[Any]) -> list[Any]:
        return rebuild(varying, fixed | dict(zip(stacks, entries, strict=True)))

    results = iter(_looped(entry, list(stacks.values()), [True] * len(stacks), varying))
    return [next(results) if is_mapped else y for y, is_mapped in zip(outputs, mapped, strict=True)], mapped


def _looped(
    function: Function, inputs: Sequence[Any], mapped: Sequence[bool], known: Sequence[Any]
) -> list[Any]:
    """`function` of each entry. Its results may have the lengths of `inputs` and `known`, but no new ones."""
    outside = _found_lengths([*inputs, *known])

    def step(_: None, entries: Sequence[Any]) -> tuple[None, list[Any]]:
        results = list(
            function([x if entry is None else entry for x, entry in zip(inputs, entries, strict=True)])
        )
        for y in results:
            if _found_lengths([y], values=False) - outside:
                raise ragged_error(y)
        return None, results

    sequences = [x if is_mapped else None for x, is_mapped in zip(inputs, mapped, strict=True)]
    return list(scan(step, None, sequences, length=batch_length(inputs, mapped))[1])


def _found_lengths(variables: Iterable[Any], values: bool = True) -> set[Symbol]:
    """The symbols that depend on data in the variables' shapes, and in their `values`."""
    lengths = [n for x in variables for n in (*x.type.shape, (values and x.type.value) or 0)]
    return {s for n in lengths for s in symbols_of(n) if isinstance(s, DataSymbol)}
