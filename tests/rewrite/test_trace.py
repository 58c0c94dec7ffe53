"""The trace can show every step, and give back every graph on the way."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.interpreter import Interpreter
from tests.helpers import formula

x, w = st.vector("x", shape=(3,)), so.shared(np.array([1.0, 2, 3]), "w")
loss = st.log(1 + st.exp(x * w * 1)).sum()


def training_step(target):
    return so.function([x], loss, updates={w: w - so.grad(loss, w) / 2}, target=target)


def test_a_step_shows_its_rule_line_and_nodes():
    y = st.exp(x) - 1
    (step,) = so.function([x], y, target="numpy").trace
    assert (step.rule, step.stage) == ("difference_from_one", "stabilize")
    assert (step.origin.file, step.origin.text) == (__file__, "y = st.exp(x) - 1")
    assert step.before == "%1: float64[3] = exp(x)\n%2: float64[3] = subtract(%1, 1.0)"
    assert step.after == "%3: float64[3] = expm1(x)"


def test_every_graph_on_the_way_computes_the_same():
    trace = training_step("numpy").trace
    value, weights = np.array([0.5, -1, 2]), w.get_value()
    expected = [np.logaddexp(0, value * weights).sum(), weights - value / (1 + np.exp(-value * weights)) / 2]
    assert len(trace) > 3
    for k in range(len(trace) + 1):
        graph = trace.graph_at(k)
        results = Interpreter(graph.inputs, graph.outputs, graph.toposort())([value, weights], {})
        for found, wanted in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-14)
    assert formula(trace.graph_at(0).outputs[0]) == formula(loss)


def test_the_trace_runs_through_fusion_and_inplace():
    f = training_step("c")
    trace = f.trace
    assert [step.stage for step in trace][-1] == "inplace"
    assert "fusion" in [step.stage for step in trace]
    assert list(map(formula, trace.graph_at(len(trace)).outputs)) == list(map(formula, f.graph.outputs))
    for k, step in enumerate(trace):
        assert step.origin.file == __file__
        assert step.rule in str(step) and step.rule in trace.summary()
        assert trace.diff(k, k + 1)
    assert not trace.diff(2, 2)


@pytest.mark.parametrize("k", [-1, 1000])
def test_a_step_out_of_range(k):
    with pytest.raises(IndexError, match="no graph after"):
        training_step("numpy").trace.graph_at(k)
