"""Every step of a trace reads well, and gives back the graph as it really was."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.listing import listing
from symop.graph.traversal import toposort
from symop.rewrite.trace import Trace


def text(graph):

    return listing(graph.inputs, graph.toposort(), graph.outputs)


def structure(graph):
    """The nodes and outputs, whatever their order, as nested hashes."""
    keys = {x: hash(i) for i, x in enumerate(graph.inputs)}

    def key(x):
        return keys[x] if x in keys else hash(x.signature())

    for node in toposort(graph.sink.inputs):
        for x in node.outputs:
            keys[x] = hash((str(node.op), x.index, x.type, *map(key, node.inputs)))
    return sorted(keys.values()), list(map(key, graph.sink.inputs))


@pytest.fixture(scope="module")
def recorded():
    """A training step, and the structure of its live graph after each step."""
    x, y = st.matrix("x", shape=("batch", 64)), st.vector("y", shape=("batch",), dtype="int64")
    w, b = so.shared(np.zeros((64, 32)), "w"), so.shared(np.zeros(32), "b")
    h = st.tanh(x @ w + b)
    loss = st.log(1 + st.exp(h - h.mean(axis=0)))[st.arange(x.shape[0]), y].mean()
    updates = {v: v - 0.1 * so.grad(loss, v) for v in (w, b)}
    snapshots, apply = [], Trace.apply

    def watched(trace, *arguments, **keywords):
        snapshots.append(structure(trace.graph))
        return apply(trace, *arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trace, "apply", watched)
        f = so.function([x, y], [loss, x, b * 2], updates=updates)
    return f, [*snapshots, structure(f.graph)]


def test_graph_at_is_the_graph_that_the_compiler_had(recorded):
    f, snapshots = recorded
    assert {"merge", "stabilize", "gemm", "lowering", "fusion", "inplace"} <= {s.stage for s in f.trace}
    assert [structure(f.trace.graph_at(k)) for k in range(len(f.trace) + 1)] == snapshots


def test_a_graph_with_inplace_nodes_keeps_its_order(recorded):
    f, _ = recorded
    assert text(f.trace.graph_at(len(f.trace))) == text(f.graph)
    for step in f.trace:
        if step.stage == "inplace":
            changed = [
                line for line in f.trace.diff(step.index, step.index + 1).splitlines() if line[0] in "+-"
            ]
            assert changed[2:] == [f"-{step.before}", f"+{step.after}"] and "overwrites" in step.after


def test_steps_show_what_they_replaced_and_by_what(recorded):
    f, _ = recorded
    for step in f.trace:
        assert step.before and step.after and step.before != step.after
        assert all(" = " in line or line.startswith("return ") for line in step.after.splitlines())
        if step.stage == "fusion":
            assert len(step.before.splitlines()) == len(step.added[0].op.nodes)
