"""The batching of the ops that hold graphs: the loops, the branch and OpFromGraph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import symop.tensor as st
from symop.autodiff.flows import Cotangent, Flow, Need, tensors_of, with_tensors
from symop.autodiff.masks import any_along, fitted
from symop.autodiff.op_from_graph import OpFromGraph
from symop.autodiff.reading import pull_back
from symop.batching.axes import all_mapped, batch_length, padded, repeated
from symop.batching.graphs import Batch, batch_call, batch_op, entries_of, looped_node
from symop.control import cond, scan, while_loop
from symop.control.branch import Cond
from symop.control.overwriting import source_of
from symop.control.repeat import While
from symop.control.scatters import sparse_terms
from symop.control.sequence import Scan
from symop.graph.nodes import Apply
from symop.tensor.views import stop_gradient


class _MoreMappedError(Exception):
    """A value turned out to be mapped, so the region must be built again."""


class _Meeting:
    """Values that several paths give, as carries are. Each is mapped if it is on any path."""

    def __init__(self, mapped: Sequence[bool], length: Any) -> None:
        self.mapped, self._length = list(mapped), length

    def conformed(self, values: Sequence[Any], mapped: Sequence[bool]) -> list[Any]:
        """What one path gives, with a batch axis where any has one."""
        joined = [a or b for a, b in zip(self.mapped, mapped, strict=True)]
        if joined != self.mapped:
            self.mapped = joined
            raise _MoreMappedError
        return [
            repeated(x, self._length) if needs and not has else x
            for x, has, needs in zip(values, mapped, joined, strict=True)
        ]

    @staticmethod
    def settled(build: Callable[[], Any]) -> Any:
        """What `build` gives once it finds nothing more to be mapped."""
        while True:
            with suppress(_MoreMappedError):
                return build()


def _swapped(values: Sequence[Any], mapped: Sequence[bool]) -> list[Any]:
    """Sequences, with the axis of the steps and that of the batch exchanged."""
    return [st.swapaxes(x, 0, 1) if is_mapped else x for x, is_mapped in zip(values, mapped, strict=True)]


@batch_op.register(Scan)
def _scan(op: Scan, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    (starts, sequences, fixed), (for_starts, for_sequences, for_fixed) = (
        op.split(inputs[1:]),
        op.split(mapped[1:]),
    )
    carries, count = _Meeting(for_starts, batch_length(inputs, mapped)), len(node.outputs) - op.carries
    for_ys: list[bool] = []

    def step(carry: Sequence[Any], elements: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        flags = [*carries.mapped, *for_sequences, *for_fixed]
        results, flags = batch_call(partial(op.call_graph, 0), [*carry, *elements, *fixed], flags)
        for_ys[:] = flags[:count]
        return carries.conformed(results[count:], flags[count:]), results[:count]

    xs = _swapped(sequences, for_sequences)
    finals, ys = carries.settled(
        lambda: scan(step, carries.conformed(starts, for_starts), xs, length=inputs[0], reverse=op.reverse)
    )
    return [*finals, *_swapped(ys, for_ys)], [*carries.mapped, *for_ys]


def _choose(taken: Any, x: Any, y: Any) -> Any:
    """For each entry of the batch `x`: itself where `taken`, else `y`."""
    return st.where(padded(taken, x.ndim - 1), x, y)


def _run_where(
    op: While | Cond, k: int, taken: Any, inputs: Sequence[Any], mapped: Sequence[bool]
) -> list[Any]:
    """Graph `k` on a batch of which only the `taken` entries, at least one, are to run it.

    The others run on a copy of such an entry's inputs. So they cannot raise, loop for ever, or meet a NaN
    that the sum of a shared variable's gradient would let in.
    """
    donor = st.max(st.where(taken, st.arange(taken.shape[0]), 0), initial=0)
    safe = [
        _choose(taken, x, stop_gradient(x)[donor]) if is_mapped else x
        for x, is_mapped in zip(inputs, mapped, strict=True)
    ]
    return all_mapped(*batch_call(partial(op.call_graph, k), safe, mapped), taken.shape[0])


class _MappedConditionError(Exception):
    """The entries of a batch may leave a loop after different numbers of steps."""


@batch_op.register(While)
def _while(op: While, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    if not mapped[0]:
        with suppress(_MappedConditionError):
            return _in_step(op, inputs, mapped)
    # A body that can fail mostly indexes. It reads little of its inputs, so copying them would dominate.
    if mapped[0] or op.can_fail:
        return looped_node(node, inputs, mapped)
    return _until_all_are_done(op, inputs, mapped)


def _in_step(op: While, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    own, rest = slice(1, 1 + op.carries), slice(1 + op.carries, None)
    carries = _Meeting(mapped[own], batch_length(inputs, mapped))

    def run(k: int, carry: Sequence[Any]) -> Batch:
        return batch_call(
            partial(op.call_graph, k), [*carry, *inputs[rest]], [*carries.mapped, *mapped[rest]]
        )

    def condition(state: Any) -> Any:
        (going,), (varies,) = run(0, state[0])
        if varies:
            raise _MappedConditionError
        return going

    def loop() -> Any:
        return while_loop(
            condition,
            lambda state: (carries.conformed(*run(1, state[0])), state[1] + 1),
            (carries.conformed(inputs[own], mapped[own]), st.zeros((), "int64")),
            max_steps=inputs[0] if op.bounded else None,
        )

    finals, steps = carries.settled(loop)
    return [*finals, steps], [*carries.mapped, False]


def _until_all_are_done(op: While, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    own, rest = slice(1, 1 + op.carries), slice(1 + op.carries, None)
    length, flags = batch_length(inputs, mapped), [*[True] * op.carries, *mapped[rest]]

    def going(carry: Sequence[Any]) -> Any:
        return all_mapped(*batch_call(partial(op.call_graph, 0), [*carry, *inputs[rest]], flags), length)[0]

    def body(state: Any) -> tuple[Any, list[Any], Any]:
        active, old, steps = state
        results = _run_where(op, 1, active, [*old, *inputs[rest]], flags)
        new = [_choose(active, x, y) for x, y in zip(results, old, strict=True)]
        return active & going(new), new, steps + active

    starts = all_mapped(inputs[own], mapped[own], length)
    _, finals, steps = while_loop(
        lambda state: st.any(state[0]),
        body,
        (going(starts), starts, st.zeros(length, "int64")),
        max_steps=inputs[0] if op.bounded else None,
    )
    return [*finals, steps], [True] * (op.carries + 1)


@batch_op.register(Cond)
def _cond(op: Cond, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    if mapped[0]:
        return _both_branches(op, node, inputs, mapped)
    results = _Meeting([False] * len(node.outputs), batch_length(inputs, mapped))

    def branch(k: int) -> list[Any]:
        return results.conformed(*batch_call(partial(op.call_graph, k), inputs[1:], mapped[1:]))

    return results.settled(lambda: cond(inputs[0], partial(branch, 0), partial(branch, 1))), results.mapped


def _both_branches(op: Cond, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    """Runs each branch if any entry takes it."""
    predicate, types = inputs[0], [y.type for y in op.make_node(*entries_of(inputs, mapped)).outputs]
    lengths = {x.type.value: x for x in inputs if x.type.value is not None}
    lengths |= {n: own for x in inputs for n, own in zip(x.type.shape, x.shape, strict=True)}
    if not all(isinstance(n, int) or n in lengths for type in types for n in type.shape):
        # Nothing short of the branch itself would give the shape of the zeros that stand for it.
        return looped_node(node, inputs, mapped)

    # An array that both branches only edit is handed from one to the other, so that it need not be copied.
    sources = [source_of(op, y.index) if y.ndim else None for y in node.outputs]
    sources = [i if i is not None and sources.count(i) == 1 and mapped[1 + i] else None for i in sources]
    # One that is mostly zeros in both, as a lookup's gradient is, is the sum of what each gives.
    summed = [
        y.ndim and not any(sparse_terms(g.outputs[y.index])[1] for g in op.graphs) for y in node.outputs
    ]

    def skipped(before: Sequence[Any]) -> list[Any]:
        shapes = ([predicate.shape[0], *(lengths.get(n, n) for n in type.shape)] for type in types)
        return [
            st.zeros(n, t.dtype) if x is None else x for x, t, n in zip(before, types, shapes, strict=True)
        ]

    def branch(k: int, taken: Any, before: Sequence[Any]) -> list[Any]:
        handed = dict(zip(sources, before, strict=True))
        new = _run_where(op, k, taken, [handed.get(i, x) for i, x in enumerate(inputs[1:])], mapped[1:])
        # Choosing inside the branch is what masks its gradient.
        return [_choose(taken, y, old) for y, old in zip(new, skipped(before), strict=True)]

    def after(k: int, taken: Any, before: Sequence[Any]) -> Any:
        return cond(st.any(taken), partial(branch, k, taken, before), partial(skipped, before))

    first = after(0, predicate, [None if i is None else inputs[1 + i] for i in sources])
    last = after(
        1, ~predicate, [None if is_summed else y for y, is_summed in zip(first, summed, strict=True)]
    )
    results = [
        (x | y if x.dtype == "bool" else x + y) if is_summed else y
        for x, y, is_summed in zip(first, last, summed, strict=True)
    ]
    return results, [True] * len(types)


class _BatchedGraph(OpFromGraph):
    """An OpFromGraph on a batch, whose gradient is the batch of that op's, custom or not."""

    def __init__(self, op: OpFromGraph, inputs: Sequence[Any], mapped: Sequence[bool]) -> None:
        parameters = [x.type.variable(x.name) for x in inputs]
        results = batch_call(lambda entries: op.inner_graph(op.make_node(*entries)), parameters, mapped)
        super().__init__(
            parameters, all_mapped(*results, batch_length(parameters, mapped)), name=f"vmap({op})"
        )
        self._of_entry, self._mapped = op, list(mapped)

    def flows_back(self, node: Apply, flows: Sequence[Any], needs: Sequence[Need]) -> list[Flow]:
        count, found = len(node.inputs), []

        def for_entry(entries: Sequence[Any]) -> list[Any]:
            inner = self._of_entry.make_node(*entries[:count])
            seeds = [
                Cotangent(st.specify_shape(seed.gradient, y.shape), fitted(seed.mask, y))
                if isinstance(seed, Cotangent)
                else None
                for y, seed in zip(inner.outputs, with_tensors(flows, entries[count:]), strict=True)
            ]
            found.extend(pull_back(inner.op, inner, seeds, needs))
            return tensors_of(found)

        given = tensors_of(flow and flow.by_rows() for flow in flows)
        results = batch_call(for_entry, [*node.inputs, *given], [*self._mapped, *[True] * len(given)])
        stacks = with_tensors(found, all_mapped(*results, batch_length(node.inputs, self._mapped)))
        return [
            flow if mapped else _over_entries(flow) for flow, mapped in zip(stacks, self._mapped, strict=True)
        ]


def _over_entries(flow: Flow) -> Flow:
    if not isinstance(flow, Cotangent):
        return flow
    mask = any_along(flow.mask, [0])
    return Cotangent(st.sum(flow.gradient, 0), None if mask is None else mask[0])


@batch_op.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply, inputs: Sequence[Any], mapped: Sequence[bool]) -> Batch:
    return _BatchedGraph(op, inputs, mapped).make_node(*inputs).outputs, [True] * len(node.outputs)
