"""The engine runs users' rules, and names the rule when one goes wrong."""

import pytest

import symop as so
import symop.tensor as st
from symop.rewrite import decline, rule
from tests.helpers import TARGETS, Double, formula

x, outsider = st.vector("x", shape=(3,)), st.vector("outsider", shape=(3,))


@rule(Double)
def double_as_sum(node):
    """Double(x) -> 2 * x."""
    return [2 * node.inputs[0]]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("optimize", [True, False])
def test_a_users_rule(target, optimize):
    f = so.function([x], Double()(Double()(x)), include=[double_as_sum], target=target, optimize=optimize)
    assert f([1, 2, 3]).tolist() == [4, 8, 12]
    assert not any(isinstance(node.op, Double) for node in f.graph.toposort())
    assert [(s.rule, s.stage, s.doc) for s in f.trace[:2]] == [
        ("double_as_sum", "user", double_as_sum.doc)
    ] * 2


def test_a_rule_may_use_shapes_and_a_users_op():
    @rule(st.exp)
    def pad(node):
        (v,) = node.inputs
        return [Double()(st.ones(v.shape))]

    v = st.vector("v")
    f = so.function([v], st.exp(st.sin(v)[1:]), include=pad, target="numpy")
    assert f([1, 2, 3]).tolist() == [2, 2]
    assert "sin" not in f.source


def test_declining_leaves_the_node_and_the_reason():
    shy = rule(Double, name="shy")(lambda node: decline("not today"))
    f = so.function([x], Double()(x), include=shy, target="numpy")
    assert formula(f.graph.outputs[0]) == "Double(x)"
    assert list(f.trace.declined["shy"].values()) == ["not today"]


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda node: 1 // 0, "raised ZeroDivisionError"),
        (lambda node: [], "must return 1 output"),
        (lambda node: False, "must return 1 output"),
        (lambda node: [2.0], "returned 2.0 in place of"),
        (lambda node: [node.inputs[0].astype("float32")], r"returned float32\[3\] in place of float64\[3\]"),
        (lambda node: [node.inputs[0][1:]], r"returned float64\[2\]"),
        (lambda node: [outsider], "from outside the function"),
        (lambda node: [node.inputs[0] + outsider], "from outside the function"),
        (lambda node: [x], "from outside the function"),
        (lambda node: [Double()(node.inputs[0] + 1)], "never settles"),
        (lambda node: [node.outputs[0] + 1], "never settles"),
        (lambda node: [next(iter(node.outputs[0].clients))[0].outputs[0]], "cycle"),
        (lambda node: [st.cos(next(iter(node.outputs[0].clients))[0].outputs[0])], "cycle"),
    ],
)
def test_a_bad_rule_is_named(function, message):
    y = st.sin(Double()(x))
    with pytest.raises(so.RewriteError, match=message) as caught:
        so.function([x], y, include=rule(Double, name="culprit")(function), target="numpy")
    assert "culprit" in str(caught.value)
    assert "y = st.sin(Double()(x))" in str(caught.value)


def test_rules_that_undo_each_other():
    there = rule(st.sin, name="there")(lambda node: [st.cos(*node.inputs)])
    back = rule(st.cos, name="back")(lambda node: [st.sin(*node.inputs)])
    with pytest.raises(so.RewriteError, match="there, back|back, there"):
        so.function([x], st.sin(x), include=[there, back], target="numpy")


def test_merging_is_transitive_and_can_be_left_out():
    y = st.sin(st.exp(x)) - st.sin(st.exp(x))
    sizes = [len(so.function([x], y, target="numpy", exclude=names).graph.nodes) for names in ((), "merge")]
    assert sizes == [3, 5]


def test_a_stage_can_be_left_out():
    f = so.function([x], st.log(1 + st.exp(x)), exclude=["stabilize"], target="numpy")
    assert formula(f.graph.outputs[0]) == "log(add(1.0, exp(x)))"


@pytest.mark.parametrize("arguments, keywords", [((), {}), ((len,), {}), ((Double,), {"stage": "fusion"})])
def test_a_rule_needs_ops_and_a_stage(arguments, keywords):
    with pytest.raises(so.ArgumentError):
        rule(*arguments, **keywords)
