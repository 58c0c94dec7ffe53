"""`so.testing` passes what is right, and says what is wrong with the rest."""

from dataclasses import dataclass

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.testing import check_op, check_rule, verify_grad
from tests.helpers import Double

RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.uniform(0.5, 2, (3, 4))


def cube(**methods):
    """An op for x ** 3, with some methods replaced."""
    right = {"perform": lambda _, node, xs: [xs[0] ** 3], "grad": lambda _, xs, gs: [3 * xs[0] ** 2 * gs[0]]}
    return type("Cube", (Double,), right | methods)()


def with_gradient(formula):
    return cube(grad=lambda _, xs, gs: [formula(xs[0], gs[0])])


# verify_grad


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "fn, pt",
    [
        (cube(), [MATRIX]),
        (st.log, [MATRIX * 1e-8]),
        (st.exp, [[0.0, 1e-9, 1, 20]]),
        (st.tanh, [0.3]),
        (lambda a, b: [st.softmax(a @ b, 1), a.argmax()], [MATRIX, MATRIX.T]),
        (lambda x, i: x[i].prod() + 1e3, [MATRIX, [2, 0, 2]]),
        (lambda x: st.logsumexp(x), [RANDOM.normal(size=300)]),
        (st.sum, [np.zeros((0, 2))]),
    ],
)
def test_right_gradients_pass(fn, pt, dtype):
    verify_grad(fn, [x.astype(dtype) if x.dtype.kind == "f" else x for x in map(np.asarray, pt)], order=2)


@pytest.mark.parametrize(
    "formula, x",
    [
        (lambda x, g: 3.001 * x**2 * g, MATRIX),
        (lambda x, g: 3.1 * x**2 * g, MATRIX.astype("float32")),
        (lambda x, g: 3.1 * x**2 * g, MATRIX * 1e-9),
        (lambda x, g: 3 * x**2, MATRIX),
        (lambda x, g: 3 * x**2 * g[::-1], MATRIX),
        (lambda x, g: g * np.nan, MATRIX),
        (lambda x, g: None, MATRIX),
        (lambda x, g: (3 * x**2 * g).at[1234].set(0), RANDOM.uniform(1, 2, 2000)),
    ],
)
def test_wrong_gradients_fail(formula, x):
    with pytest.raises(so.CheckError, match=r"the gradient for input 0 is wrong in \d+ of"):
        verify_grad(with_gradient(formula), [x])


def test_the_message_gives_the_element_and_tolerances_are_heeded():
    op = with_gradient(lambda x, g: (3 * x**2 * g).at[1, 2].add(0.01))
    with pytest.raises(AssertionError, match=r"1 of 12 trials: at \[1, 2\] it is .* finite differences give"):
        verify_grad(op, [MATRIX], rng=np.random.RandomState(1))
    verify_grad(op, [MATRIX], abs_tol=0.02)
    verify_grad(op, [MATRIX], rel_tol=0.1)


def test_bad_examples_are_refused():
    with pytest.raises(so.CheckError, match="not finite on both sides"):
        verify_grad(st.sqrt, [[0.0, 1]])
    with pytest.raises(so.ArgumentError, match="must be a list"):
        verify_grad(st.exp, MATRIX)
    with pytest.raises(so.ArgumentError, match="float arrays"):
        verify_grad(st.exp, [[1, 2]])


# check_op


def test_right_ops_pass():
    check_op(cube(), [MATRIX])
    check_op(cube(grad=so.Op.grad), [2.0], targets=["numpy"])
    check_op(lambda x, i: x[i].max(0), [MATRIX.astype("float32"), [2, 1]], targets=["numpy"])


def in_place(_, node, inputs):
    return [np.power(inputs[0], 3, out=inputs[0])]


@pytest.mark.parametrize(
    "methods, message",
    [
        ({"infer_shape": lambda _, node, shapes: [shapes[0][::-1]]}, r"infer_shape gives \(4, 3\)"),
        ({"perform": lambda _, node, xs: [np.float32(xs[0] ** 3)]}, "returned float32 for output 0"),
        ({"perform": in_place}, "wrote into its input 0"),
        ({"perform": lambda _, node, xs: [xs[0].ravel("K").reshape(xs[0].shape) ** 3]}, "odd strides"),
        ({"perform": lambda _, node, xs: [xs[0] ** 3 if xs[0].size else np.zeros(0)]}, "with empty axes"),
        ({"__hash__": None}, "cannot be hashed"),
        ({"grad": lambda _, xs, gs: [2 * xs[0] ** 2 * gs[0]]}, "the gradient for input 0"),
        ({"grad": lambda _, xs, gs: [3 * so.stop_gradient(xs[0]) ** 2 * gs[0]]}, "order 2 for input 0"),
        ({"grad": lambda _, xs, gs: [3 * xs[0] ** 2 * so.stop_gradient(gs[0])]}, "incoming gradient 0"),
    ],
)
def test_wrong_ops_fail(methods, message):
    with pytest.raises(so.CheckError, match=message):
        check_op(cube(**methods), [MATRIX], targets=["numpy"])


TEMPLATE = """
static int SO_OWN(run)(const so_args *a) {
    for (i64 i = 0; i < a->out0.shape[0]; i++) { %s; }
    return 0;
}
"""


@pytest.mark.parametrize(
    "statement, message",
    [
        ("a->out0.data[i] = 2 * a->in0.data[i * a->in0.strides[0]]", None),
        (
            "a->out0.data[i] = 3 * a->in0.data[i * a->in0.strides[0]]",
            "on the c target: the native code of Twice",
        ),
        (
            "a->out0.data[i] = 2 * a->in0.data[a->in0.strides[0] < 0 ? -i : i]",
            "reversed views: the native code of Twice",
        ),
        ("a->out0.data[i] = ((f64 *)a->in0.data)[i * a->in0.strides[0]] *= 2", "wrote into x0"),
    ],
)
def test_a_c_template_is_held_to_perform(statement, message, tmp_path):
    (tmp_path / "twice.c").write_text(TEMPLATE % statement)

    @dataclass(frozen=True)
    class Twice(so.COp, Double):
        c_template = tmp_path / "twice.c"

    if message is None:
        return check_op(Twice(), [MATRIX[0]])
    with pytest.raises(so.CheckError, match=message):
        check_op(Twice(), [MATRIX[0]])


# check_rule


def rule_for(op, replacement):
    return so.rewrite.rule(op, name="mine")(lambda node: replacement(*node.inputs))


def test_right_rules_pass():
    check_rule(rule_for(Double, lambda x: [x + x]), Double(), [MATRIX])
    check_rule(rule_for(st.subtract, lambda a, b: [a + -b]), lambda a, b, i: (a - b)[i], [MATRIX, 1.0, [0]])
    check_rule(so.rewrite.stabilize.log_of_exponentials, lambda x: st.log(1 + st.exp(x)), [MATRIX])


@pytest.mark.parametrize(
    "op, replacement, message",
    [
        (st.cos, lambda x: [x], "tracks none of the graph's ops, which are square, sqrt"),
        (st.sqrt, lambda x: so.rewrite.decline("not today"), "did not fire: on sqrt, not today"),
        (st.sqrt, lambda x: [x.astype("float32")], "returned float32"),
        (st.sqrt, lambda x: [x], "on the examples: the rule mine changed the answer"),
        (st.sqrt, lambda x: x.owner.inputs, "with input 0 all -1.0: the rule mine"),
        (st.sqrt, lambda x: [st.fmax(x**0.5, 0)], "with input 0 all nan"),
    ],
)
def test_wrong_rules_fail(op, replacement, message):
    with pytest.raises(so.CheckError, match=message):
        check_rule(rule_for(op, replacement), lambda x: st.sqrt(st.square(x)), [MATRIX])


def test_special_values_come_in_pairs_and_can_be_chosen():
    rule = rule_for(st.hypot, lambda a, b: [st.sqrt(a * a + b * b)])
    with pytest.raises(so.CheckError, match="input 0 all inf and input 1 all nan"):
        check_rule(rule, st.hypot, [MATRIX, MATRIX])
    check_rule(rule, st.hypot, [MATRIX, MATRIX], special=[0, -1, np.inf])
    check_rule(rule, st.hypot, [MATRIX, MATRIX], special=False)
