"""why_not gives the true reason, under the user's line."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.rewrite.rules import BUILT_IN, FIXED, STAGES
from tests.helpers import Double

x, m = st.vector("x"), st.matrix("m", shape=("rows", 64))


def in_numpy(output, **options):
    return so.function([x, m], output, target="numpy", **options)


def test_a_rule_says_where_it_fired_and_where_it_declined():
    exact = x / 4
    rounded = x / 3
    answer = in_numpy([exact, rounded, x / x.sum()]).why_not("divide_by_power_of_two")
    assert f"fired 1 time ({exact.origin}), and left 2 nodes alone" in answer
    assert f"{rounded.origin}   rounded = x / 3\n    x / 3.0: multiplying by the reciprocal" in answer
    assert "x / sum(x): the divisor is not one constant number" in answer


def test_a_node_that_came_to_suit_a_rule_is_not_listed_as_declined():
    f = in_numpy(x / (st.constant(2.0) + 2))
    assert f.why_not("divide_by_power_of_two").endswith("declined nowhere")


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("log_of_one_plus", {}, "not tried, as log_of_exponentials removed it"),
        ("expand_power", {}, "never fired: the graph had no node of"),
        ("log_of_exponentials", {"exclude": "stabilize"}, "left it out"),
        ("log_of_exponentials", {"exclude": "log_of_exponentials"}, "left it out"),
        ("log_of_exponentials", {"optimize": False}, "left it out"),
        ("merge", {"optimize": False}, "left it out"),
        ("fusion", {}, 'the "numpy" target'),
        ("user", {}, "has no rules"),
    ],
)
def test_a_rule_that_was_not_tried(name, options, expected):
    assert expected in in_numpy(st.log(1 + st.exp(x)), **options).why_not(name)


def test_a_stage_answers_for_its_rules():
    f = in_numpy(st.log(x))
    assert all(f.why_not(stage) for stage in STAGES)
    for rule in BUILT_IN.values():
        assert f.why_not(rule.name) in f.why_not(rule.stage)


@pytest.mark.parametrize(("name", "hint"), [("fussion", "did you mean 'fusion'"), (3, "the stages are")])
def test_an_unknown_name(name, hint):
    with pytest.raises(so.InvalidValueError, match=hint):
        in_numpy(x).why_not(name)


def test_a_users_rules():
    @so.rewrite.rule(Double)
    def picky(node):
        return so.rewrite.decline("too thin") if node.inputs[0].ndim == 1 else None

    answer = in_numpy([Double()(x), Double()(m)], include=[picky]).why_not("picky")
    assert "Double(x): too thin" in answer and "Double(m): the rule gave no reason" in answer
    assert "not in include" in in_numpy(x).why_not(picky)


def test_the_built_in_rules_give_reasons():
    y = st.where(m > 0, m**x, m.T.T @ m.T @ m)[1:].reshape(-1, 2).astype("float32")
    cost = st.log(st.exp(y) / y.sum() - y * -y).max() + st.log1p(x[np.array([0, 1])]).sum()
    declined = in_numpy(so.grad(cost, [x, m])).trace.declined
    assert len(declined) > 20
    assert [name for name, reasons in declined.items() if not all(reasons.values())] == []


def test_what_forces_a_value_into_memory():
    e, square = st.arctan(m), st.matrix("square", shape=("side", "side"))
    s, t = st.sin(square), st.tanh(x)
    e.name, s.name, t.name = "e", "s", "t"
    few = st.matrix("few", shape=(99, 64))
    product = st.cos(few) @ so.shared(np.ones((64, 64)))
    f = so.function(
        [x, m, square, few], [e / e.sum(axis=0), st.abs(product), Double()(t), s @ s[0] + s.T @ s[1]]
    )
    reasons = {
        block.split(":")[0].strip(): block
        for block in f.why_not("fusion").replace("\n      ", " ").splitlines()
    }
    assert "accumulates across all rows (rows), and must finish before the divide" in reasons["e"]
    assert "by Double, which runs in Python" in reasons["t"]
    assert "needs more of s at" in reasons["s"]
    assert any("cos(few) it is read at" in text and "by a GEMM" in text for text in reasons.values())
    assert any("it comes whole from a GEMM" in text for text in reasons.values())


def test_a_read_outside_the_row_and_a_graph_that_fuses_whole():
    e, i = st.exp(st.sin(x)), st.vector("i", dtype="int64")
    e.name = "e"
    assert "needs more of e at" in so.function([x, i], [e, e[i] * 2]).why_not("fusion")
    rows = st.exp(m)
    assert "1 kernel, and no value" in so.function([m], rows / rows.sum(1, keepdims=True)).why_not("fusion")


def test_who_still_needs_a_buffer():
    kept = st.cumsum(x)
    kept.name = "kept"
    first = Double()(kept + 1)
    later = kept * first
    w = so.shared(np.ones(5), "w")
    f = so.function([x], [later, Double()(w * 3 + 1)], updates={w: w * 3 + 1})
    answer = f.why_not("inplace")
    assert f"kept is still needed by kept * Double(kept + 1.0) at {later.origin}" in answer
    assert "w must stay as it is while Double at" in answer and "not its update" not in answer


def test_a_common_reason_does_not_hide_a_rare_one():
    table, i = so.shared(np.ones((100, 2)), "table"), st.vector("i", dtype="int64")
    h = table[i]
    for k in range(60):
        h = st.sin(h) + (k + 2)
    f = so.function([i], updates=so.optim.rmsprop(h.sum(), table, 0.1), target="numpy")
    answer = f.why_not("update_touched_rows")
    assert "even when its gradient is zero" in answer
    assert "more nodes: it is not the new value of a shared array" in answer
    assert len(answer.splitlines()) < 50


def test_the_graph_is_shown_as_the_rule_saw_it():
    @so.rewrite.rule(st.sqrt)
    def root_of_log(node):
        return None if so.rewrite.made_by(node.inputs[0], st.log) else so.rewrite.decline("no log")

    def formula(v):
        inner = st.log(1 + v)
        inner.name = "named"
        return st.sqrt(inner)

    answer = so.function([x], formula(x), include=[root_of_log]).why_not(root_of_log)
    assert "sqrt(log1p(x)): no log\n      log1p is the work of log_of_one_plus, in step 0" in answer
    looped = so.scan(lambda carry, _: (formula(carry), None), x, length=9)[0]
    answer = so.function([x], looped, include=[root_of_log]).why_not(root_of_log)
    assert "left 1 node alone" in answer and "sqrt(log1p(" in answer and "log_of_one_plus" in answer


@pytest.mark.parametrize("options", [{}, {"exclude": "fusion"}, {"target": "numpy"}], ids=str)
def test_every_name_in_a_trace_is_known(options):
    last = so.scan(lambda carry, row: (st.tanh(carry * row) * 1, None), m[0], m)[0]
    f = so.function([x, m], [x, last, st.sort(x)], **options)
    assert {"drop_unread_stacks", "update_region"} <= {step.rule for step in f.trace}
    for step in f.trace:
        assert "never fired" not in f.why_not(step.rule) and f.why_not(step.rule) in f.why_not(step.stage)
    assert all(f.why_not(name).startswith(name) for name in FIXED)
    with pytest.raises(so.InvalidValueError, match="is part of compiling"):
        in_numpy(x, exclude="drop_unread_stacks")
