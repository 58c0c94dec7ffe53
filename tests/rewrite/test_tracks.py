"""A rule may be tried on what a public function makes."""

import pytest

import symop as so
import symop.tensor as st

m, v = st.matrix("m"), st.vector("v")
CASES = [
    (st.sum, m.sum(1), "axes", (1,)),
    (st.amax, m.max(), "axes", (0, 1)),
    (st.min, m.min(0), "axes", (0,)),
    (st.prod, m.prod(0), "axes", (0,)),
    (st.matmul, m @ m, None, None),
    (st.where, st.where(v > 0, v, 2), None, None),
    (st.power, v**v, None, None),
    (st.transpose, m.T, "pattern", (1, 0)),
    (st.TensorVariable.dimshuffle, m.T, "pattern", (1, 0)),
    (st.cumsum, st.cumsum(m, 1), "axis", 1),
    (st.concatenate, st.concatenate([m, m], 1), "axis", 1),
    (st.cast, v.astype("float32"), "dtype", "float32"),
    (st.reshape, m.reshape(1, 1, -1), None, None),
    (so.linalg.cholesky, so.linalg.cholesky(m), None, None),
]


@pytest.mark.parametrize(("function", "output", "name", "value"), CASES, ids=[c[0].__name__ for c in CASES])
def test_a_function_stands_for_its_own_op_alone(function, output, name, value):
    seen = set()
    watch = so.rewrite.rule(function)(lambda node: seen.add(node.op))
    so.function([m, v], [case[1] for case in CASES], include=[watch], optimize=False, target="numpy")
    assert output.owner.op in seen and {type(op) for op in seen} == {type(output.owner.op)}
    assert len(seen) == 1 or function is st.TensorVariable.dimshuffle
    assert name is None or getattr(output.owner.op, name) == value
    assert so.rewrite.made_by(output, function)[0] is output.owner.inputs[0]
    assert so.rewrite.made_by(st.exp(output), function) == so.rewrite.made_by(m, function) == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (st.softmax, "softmax has no op of its own.*made of max, .*exp, sum, .*divide"),
        (st.dot, "made of matmul"),
        (st.flip, "made of slice"),
        (st.linspace, "linspace has no op of its own"),
        (lambda x: x, "functions that make one op"),
        ("sum", "functions that make one op"),
    ],
)
def test_anything_else_is_explained(given, message):
    with pytest.raises(so.ArgumentError, match=message):
        so.rewrite.rule(given)
