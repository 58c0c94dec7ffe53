"""Rules of the stage "inplace" propose, and the pass takes only what is safe."""

import itertools

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.tensor.overwriters import Difference, SumAndDifference, declaring
from tests.tensor.plain_ops import Minus, Reverse, Scale

x, y = st.vector("x", shape=("n",)), st.vector("y", shape=("n",))
A, B = np.array([1.0, 2.0, 4.0]), np.array([8.0, 16.0, 32.0])


def proposing(variant, name="propose", tracks=Minus, stage="inplace"):
    return so.rewrite.rule(tracks, stage=stage, name=name)(lambda node: variant(*node.inputs))


FIRST, SECOND = proposing(Minus(0), "first"), proposing(Minus(1), "second")


def fired(f):
    return [step.rule for step in f.trace if step.stage == "inplace" and "fused" not in step.before]


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"exclude": "swap_inplace"}], ids=str)
def test_a_proposal_is_taken_under_the_name_of_its_rule(options):
    f = so.function([x, y], Minus()(x, st.cumsum(y)), include=[FIRST, SECOND], check=True, **options)
    assert f(A, B).tolist() == [-7, -22, -52] and fired(f) == ["second"]
    assert "Minus{over=1}" in f.trace[-1].after and "overwrites" in f.trace[-1].after
    assert "x is an argument" in f.why_not(FIRST) and "second (inplace) fired 1 time" in f.why_not("inplace")


def test_why_not_says_who_else_needed_the_buffer():
    kept = st.cumsum(x)
    kept.name = "kept"
    later = kept * Minus()(kept, y)
    f = so.function([x, y], later, include=[FIRST])
    assert f(A, B).tolist() == [-7, -39, -175] and not fired(f)
    assert "kept is still needed by kept * Minus" in f.why_not("first")
    assert f"at {later.origin}" in f.why_not("first")
    assert "left it out" in so.function([x, y], later, include=[FIRST], exclude="inplace").why_not(FIRST)
    assert '"numpy" target' in so.function([x, y], later, include=[FIRST], target="numpy").why_not(FIRST)


@pytest.mark.parametrize("rule", [FIRST, SECOND], ids=lambda rule: rule.name)
def test_no_mixture_of_arguments_views_and_results_is_harmed(rule):
    w = so.shared(A * 3, "w")
    a, b = (st.specify_shape(v, (3,)) for v in (x, y))

    def operands(np, a, b, w):
        own = np.cumsum(a)
        return [a, w, own, own[::-1], np.cumsum(b)]

    results = [Minus()(p, q) for p, q in itertools.product(operands(st, a, b, w), repeat=2)]
    f = so.function([x, y], results, updates={w: Minus()(w, w[::-1])}, include=[rule])
    expected = [p - q for p, q in itertools.product(operands(np, A, B, A * 3), repeat=2)]
    given = A.copy(), B.copy()
    np.testing.assert_array_equal(f(*given), expected)
    assert w.get_value().tolist() == [-9, 0, 9] and np.array_equal(given, [A, B])


def test_shared_variables_and_carries_are_overwritten():
    w, xs = so.shared(A, "w"), st.matrix("xs", shape=(None, 3))
    total = so.scan(lambda carry, row: (Minus()(carry, row), None), st.ones(3), xs)[0]
    f = so.function([xs], updates={w: Minus()(w, total)}, include=[FIRST], check=True)
    f([A, B])
    assert w.get_value().tolist() == [9, 19, 39] and fired(f).count("first") == 2
    assert "in the memory of w" in f.explain(full=True)


def test_an_op_in_python_and_a_rule_that_reads_the_graph():
    @so.rewrite.rule(Scale, stage="inplace")
    def after_exp(node):
        if so.rewrite.made_by(node.inputs[0], st.exp):
            return [Scale(node.op.factor, inplace=True)(*node.inputs)]
        return so.rewrite.decline("no exponential")

    f = so.function([x], [Scale(2)(st.exp(x)), Scale(3)(st.sin(x))], include=[after_exp], check=True)
    np.testing.assert_allclose(f(A), [2 * np.exp(A), 3 * np.sin(A)])
    assert fired(f) == ["after_exp"] and "(sin(x)): no exponential" in f.why_not(after_exp)


def test_a_rule_that_declines_overrules_the_ops_own_variant():
    never = so.rewrite.rule(Reverse, stage="inplace", name="never")(lambda node: None)
    assert so.function([x], Reverse()(x * 2), include=[never])(A).tolist() == [8, 4, 2]


def test_a_variant_of_several_inputs_is_taken_only_if_all_are_free():
    both = so.function([x, y], SumAndDifference()(st.cumsum(x), st.cumsum(y)), check=True)
    one = so.function([x, y], SumAndDifference()(st.cumsum(x), y), check=True)
    assert both(A, B)[1].tolist() == [-7, -21, -49] and both.graph.toposort()[-1].op.inplace is True
    assert one(A, B)[1].tolist() == [-7, -13, -25] and "y is an argument" in one.why_not("inplace")
    spoiling = declaring(Difference, {0: [0, 1]}, {})()
    for second, count in [(st.cumsum(y), 1), (y, 0)]:
        f = so.function([x, y], spoiling(st.cumsum(x), second), check=True)
        assert f(A, B)[0] == -7 and len(fired(f)) == count


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({"can_fail": True}, "can fail, and"),
        ({"c_contiguous": ("in1",)}, "to be contiguous"),
        (
            {"shape_constraints": lambda self, node: [(node.inputs[0].shape[0], 5)]},
            "asks more of the lengths",
        ),
    ],
)
def test_a_variant_that_asks_for_more_is_refused(members, reason):
    rule = proposing(type("Demanding", (Minus,), members)(0))
    f = so.function([x, y], Minus()(st.cumsum(x), y[::-1]), include=[rule])
    assert f(A, B).tolist() == [-31, -13, -1] and reason in f.why_not(rule)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (proposing(Minus(0), stage="user"), 'give the rule stage="inplace"'),
        (proposing(Minus(0), stage="gemm"), 'give the rule stage="inplace"'),
        (proposing(declaring(Difference, {}, {0: [1]})(), stage="user"), 'give the rule stage="inplace"'),
        (proposing(Minus()), "destroy_map names an input"),
        (proposing(lambda a, b: Minus(0)(b, a)), "one op on node.inputs"),
        (proposing(lambda a, b: Minus(0)(a, b) + 1), "one op on node.inputs"),
    ],
)
def test_a_mistaken_rule_is_an_error(rule, message):
    with pytest.raises(so.RewriteError, match=message):
        so.function([x, y], Minus()(x * 2, y), include=[rule])


def test_the_checks_find_a_wrong_variant():
    with pytest.raises(so.CheckError, match=r"the inplace variant Reverse\{inplace=True\} differs"):
        so.testing.check_op(Reverse(), [A])
    for applying in (lambda v: Reverse()(v) + v, lambda v: Reverse()(A) * v):
        with pytest.raises(so.CheckError, match="the inplace variant"):
            so.testing.check_op(applying, [B])
    rule = proposing(Reverse(True), tracks=Reverse)
    with pytest.raises(so.CheckError, match="the inplace variant Reverse"):
        so.testing.check_rule(rule, Reverse(), [A])
    so.testing.check_rule(SECOND, Minus(), [A, B], special=False)
    so.testing.check_op(Minus(), [A, B], include=[FIRST, SECOND], empty=False)


def test_check_names_a_wrong_variant_inside_loops():
    def step(carry, _):
        return so.cond(carry.sum() > 0, lambda: Reverse()(carry * 2), lambda: carry), None

    f = so.function([x], so.scan(step, x, length=3)[0], check=True)
    with pytest.raises(so.CheckError, match="the inplace variant") as caught:
        f(A)
    assert caught.value.culprit == "Reverse{inplace=True}" and "so.cond" in caught.value.origin.text
