"""Listings, the trace, the report and check=True reach inside loops and branches."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.graph.interpreter import Interpreter
from symop.graph.region import nested_nodes
from tests.helpers import TARGETS

a, x = st.scalar("a"), st.vector("x", shape=(50,))
VALUES = 0.5, np.linspace(-1, 1, 50)


def step(c, e):
    return so.cond(e > 0, lambda: st.sin(c * 1) * a, lambda: c + st.exp(e * a)), c


LAST, SEEN = so.scan(step, 0.0, x)


@pytest.fixture(scope="module")
def f():
    return so.function([a, x], [LAST, so.grad(SEEN.sum(), a)])


def text_of(obj):
    so.dprint(obj, file := io.StringIO())
    return file.getvalue()


def test_a_listing_indents_inner_graphs(f):
    lines = text_of(so.while_loop(lambda c: c < 2, st.exp, a, max_steps=9)).splitlines()
    assert lines[2:] == [
        "    condition(a%2: float64[]):",
        "        %3: bool[] = less(a%2, 2.0)",
        "        return %3",
        "    body(a%3: float64[]):",
        "        %4: float64[] = exp(a%3)",
        "        update a%3 = %4",
        "return %1",
    ]
    assert "\n            if_true(" in text_of(f)
    assert text_of(f).count("# kernel") == f.source.count("/* kernel")


def test_the_trace_has_the_inner_steps(f):
    step = next(step for step in f.trace if step.rule == "drop_neutral")
    assert "multiply(" in step.before
    assert "multiply(" not in step.after
    assert "st.sin(c * 1)" in step.origin.text
    before, after = (len(list(nested_nodes(f.trace.graph_at(step.index + k)))) for k in (0, 1))
    assert after == before - 1
    changes = [
        line for line in f.trace.diff(step.index, step.index + 1).splitlines() if line[:2] in ("- ", "+ ")
    ]
    assert [line[0] for line in changes] == ["-", "-", "+"]
    assert all(str(step) and f.trace.graph_at(step.index) for step in f.trace)


def test_every_graph_of_the_trace_computes_the_same():
    f = so.function([a, x], [LAST, so.grad(SEEN.sum(), a)], target="numpy")
    for graph in map(f.trace.graph_at, range(len(f.trace) + 1)):
        found = Interpreter(graph.inputs, graph.outputs, graph.toposort())(list(map(np.array, VALUES)), {})
        assert_allclose(found, f(*VALUES), rtol=1e-13)


def test_the_other_views(f, tmp_path):
    assert "st.sin(c * 1)" in f.why_not("drop_neutral")
    assert "depends on the carry" in f.why_not("loops")
    assert all(map(f.why_not, ["fusion", "inplace", "merge"]))
    assert "steps inside" in f.explain(full=True)
    assert "\n        kernel" in f.explain(full=True)
    assert sum(step.name.startswith("scan") for step in f.profile(*VALUES).steps) == 2
    assert "hoist_from_scan" in f.report(tmp_path / "report.html").read_text()
    assert "if_true" in so.to_dot(f)
    assert '"sin\\n' in so.to_dot(LAST)


@pytest.mark.parametrize("target", TARGETS)
def test_check_raises_no_false_alarm(target):
    h = st.vector("h", dtype="float32")
    chaos, _ = so.scan(lambda c, _: (4 * c - 4 * c * c / 1.0001, None), a / 3, length=200)
    total, _ = so.scan(lambda c, e: (c + st.exp(e), None), 0.0, h)
    root = so.while_loop(lambda c: abs(c * c - 3 * a) > 1e-15, lambda c: (c + 3 * a / c) / 2, a)
    outputs = [LAST, so.grad(SEEN.sum(), a), chaos, total, root]
    f = so.function([a, x, h], outputs, target=target, check=True)
    assert_allclose(f(*VALUES, np.full(300, 0.1, "float32"))[-1], np.sqrt(1.5))


@pytest.mark.parametrize("target", TARGETS)
def test_check_names_a_wrong_rule_inside_a_body(target):
    @so.rewrite.rule(st.sin)
    def nearly_sin(node):
        return [st.cos(node.inputs[0] - 1.5707)]

    with pytest.raises(so.CheckError, match=r"the rule nearly_sin changed the answer.*\n.*st.sin\(c \* 1\)"):
        so.function([a, x], LAST, target=target, include=nearly_sin, check=True)(*VALUES)


def test_check_names_the_op_inside_that_makes_a_nan():
    last, _ = so.scan(lambda c, e: (st.log(c) + e, None), a, x)
    with pytest.raises(so.CheckError, match="log makes a NaN"):
        so.function([a, x], last, target="numpy", check=True)(*VALUES)
