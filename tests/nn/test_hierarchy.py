"""The hierarchical softmax, against its formula."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax

import symop as so
import symop.tensor as st
from symop.nn import hierarchical_softmax
from tests.helpers import TARGETS
from tests.sparse import peak_bytes


def parameters(F=5, C=3, K=19):
    rng = np.random.default_rng(0)
    shapes = {"w1": (F, C), "b1": (C,), "w2": (C, F, K), "b2": (C, K)}
    return {name: rng.normal(size=shape) for name, shape in shapes.items()}


def by_loops(x, w1, b1, w2, b2):
    C, K = b2.shape
    out = np.zeros((len(x), C * K))
    for b, c in np.ndindex(len(x), C):
        out[b, c * K : (c + 1) * K] = log_softmax(x[b] @ w1 + b1)[c] + log_softmax(x[b] @ w2[c] + b2[c])
    return out


@pytest.mark.parametrize("options", [{}, {"target": "numpy", "optimize": False}], ids=str)
def test_values_and_errors(options):
    given = parameters()
    symbols = [st.tensor(name, shape=[None] * value.ndim) for name, value in given.items()]
    x, target = st.matrix("x"), st.vector("target", dtype="int8")
    outputs = [hierarchical_softmax(x, *symbols), hierarchical_softmax(x, *symbols, target)]
    f = so.function([x, target, *symbols], outputs, **options)
    for batch, scale in [(57, 1), (1, 1), (0, 1), (57, 1000)]:
        rows, words = scale * np.random.default_rng(1).normal(size=(batch, 5)), np.arange(batch)[::-1]
        (full, chosen), expected = f(rows, words, **given), by_loops(rows, **given)
        assert_allclose(full, expected, rtol=1e-12, atol=1e-12)
        assert_allclose(chosen, expected[np.arange(batch), words], rtol=1e-12, atol=1e-12)
    for words, change, error, message in [
        ([0, 57], {}, IndexError, "57.*words of w2.*57"),
        ([-1, 0], {}, IndexError, "-1.*words of w2"),
        ([0], {}, so.ShapeError, "target has length 1 on axis 0, but x has 2"),
        ([0, 0], {"b2": np.ones((3, 1))}, so.ShapeError, "b2 has length 1 on axis 1, but w2 has 19"),
        ([0, 0], {"w2": np.ones((2, 5, 19))}, so.ShapeError, "w2 has length 2 on axis 0, but w1 has 3"),
    ]:
        with pytest.raises(error, match=message):
            f(np.ones((2, 5)), words, **given | change)


def test_mistakes_that_show_while_building():
    with pytest.raises(so.ShapeError, match=r"x must have the axes \(B, F\)"):
        hierarchical_softmax(st.vector("x"), **parameters())
    with pytest.raises(so.DTypeError, match="target must have an integer dtype"):
        hierarchical_softmax(st.matrix("x"), **parameters(), target=st.vector("t"))


@pytest.mark.parametrize("target", [None, [0, 5, 5, 11]])
def test_gradients(target):
    point = [np.linspace(-1, 1, 8).reshape(4, 2), *parameters(2, 3, 4).values()]
    so.testing.verify_grad(lambda *x: hierarchical_softmax(*x, target), point, order=2, target="numpy")


def test_adagrad_touches_only_the_targets_classes():
    given, x, words = parameters(40, 60, 200), st.matrix("x"), st.vector("words", dtype="int32")
    given["w2"][7:] = np.nan
    batch = np.random.default_rng(1).normal(size=(30, 40)), np.arange(30) * 44
    results = []
    for target in TARGETS:
        shared = [so.shared(value, name) for name, value in given.items()]
        loss = -hierarchical_softmax(x, *shared, words).mean()
        updates = so.optim.adagrad(loss, shared, 0.1)
        f = so.function(
            [x, words], [loss, so.grad(loss, x)], updates=updates, target=target, optimize=target == "c"
        )
        if target == "c":
            assert peak_bytes(f, *batch) < given["w2"].nbytes / 4
        else:
            f(*batch)
        results.append([*f(*batch), *(p.get_value() for p in shared)])
    for dense, sparse in zip(*results, strict=True):
        assert_allclose(sparse, dense, rtol=1e-8, atol=1e-11)
    assert np.isfinite(results[1][0])
    assert_array_equal(results[1][-1][7:], given["b2"][7:])
