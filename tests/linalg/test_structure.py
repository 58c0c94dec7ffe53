"""`on_error="nan"`, the gradient of a large Cholesky factor, and the rules that spare work."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop import linalg
from tests.helpers import TARGETS
from tests.tensor.harness import EXHAUSTIVE

rng = np.random.default_rng(0)

#: They round in another way, so their cases are here and not in tests/rewrite.
ON_MATRICES = {"lu_from_cholesky", "product_with_inverse"}

LENIENT = {
    "cholesky": lambda a, **how: linalg.cholesky(a, **how),
    "solve": lambda a, **how: linalg.solve(a, a[0, 0], **how)[..., None],
    "inv": lambda a, **how: linalg.inv(a, **how),
    "triangular": lambda a, **how: linalg.solve_triangular(a, a, lower=True, **how),
    "cho_solve": lambda a, **how: linalg.cho_solve(a, a, lower=False, **how),
    "lu_solve": lambda a, **how: linalg.lu_solve(linalg.lu_factor(a), a[0] ** 2, **how),
    "banded": lambda a, **how: linalg.solve_banded((0, 1), a[:, :2], a.mT, **how),
}


def definite(*shape):
    x = rng.normal(size=shape)
    return (x + x.mT) / 2 + shape[-1] * np.eye(shape[-1])


@pytest.mark.parametrize(
    ("name", "target"),
    [(name, x) for name in LENIENT for x in TARGETS if EXHAUSTIVE or x == "numpy" or name == "cholesky"],
)
def test_a_bad_matrix_spoils_only_its_own_results(name, target):
    a = st.tensor3("a")
    y, strict = LENIENT[name](a, on_error="nan"), LENIENT[name](a)
    guarded = st.where(st.isnan(y), 0, y).sum()
    f = so.function([a], [y, so.grad(y.sum(), a), so.grad(guarded, a)], target=target)
    reference = so.function([a], [strict, so.grad(strict.sum(), a)], target="numpy")
    for n in (3, 70):
        x = definite(3, n, n)
        x[1, 1], x[1, :, 1] = 0, 0
        found, gradient, without = f(x)
        assert np.isnan(found[1]).all()
        assert np.isnan(gradient[1]).any()
        assert_array_equal(without[1], 0)
        for ours, wanted in zip([found, without], reference(x[::2]), strict=True):
            assert_allclose(ours[::2], wanted, rtol=0, atol=1e-11 * abs(wanted).max())


def test_nan_in_loops_batches_and_files(tmp_path):
    def size(a):
        factor, inverse = linalg.cholesky(a, on_error="nan"), linalg.inv(a, on_error="nan")
        return factor.sum() + inverse.sum() + linalg.slogdet(a, on_error="nan").logabsdet

    a = st.tensor("a", shape=(None, 2, 2))
    sizes = [so.scan(lambda _, x: (None, size(x)), None, a)[1], so.vmap(size)(a)]
    f = so.function([a], [*sizes, *(so.grad(y.sum(), a) for y in sizes)])
    f.save(tmp_path / "f.symop")
    for g in (f, so.load(tmp_path / "f.symop", target="numpy")):
        for y in g([np.eye(2), np.ones((2, 2)), np.eye(2)]):
            assert np.isnan(y[1]).all()
            assert np.isfinite(y[::2]).all()


def test_the_gradient_of_a_factor_by_blocks():
    a, w = st.tensor3("a"), st.tensor3("w")
    gradient = so.grad((linalg.cholesky(a) * w).sum(), a)
    f, reference = (so.function([a, w], gradient, target=target) for target in ("c", "numpy"))
    for n in (0, 1, 31, 32, 33, 97):
        x, weights = definite(2, n, n), rng.normal(size=(2, n, n)).mT
        assert_allclose(f(x, weights), reference(x, weights), rtol=0, atol=1e-14)


def fired(f):
    return {step.rule for step in f.trace}


@pytest.mark.parametrize("target", TARGETS if EXHAUSTIVE else ["c"])
def test_a_cholesky_factor_is_reused_only_for_a_symmetric_matrix(target):
    a, b = st.matrix("a"), st.vector("b")
    size = linalg.slogdet(a).logabsdet
    outputs = [linalg.solve(a, b), size, so.grad(size, a), linalg.lu_factor(a)[1]]
    f = so.function([a, b], [*outputs, linalg.cholesky(a, on_error="nan")], target=target)
    plain = so.function([a, b], outputs, target="numpy")
    assert "lu_from_cholesky" in fired(f) - fired(plain)
    even = definite(40, 40)
    for x in (even, even + np.tri(40, k=-1).T, -even, np.array([[1.0, 2], [2, 9]])):
        y = rng.normal(size=len(x))
        for found, wanted in zip(f(x, y), plain(x, y), strict=False):
            assert_allclose(found, wanted, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("shape", [(4, 4), (None, None), (2, 4, 4)])
def test_an_inverse_that_is_only_multiplied_is_never_formed(shape):
    a, b = st.tensor("a", shape=shape), st.vector("b")
    inverse = linalg.inv(a)
    cost = st.sum((inverse @ b) * (b @ inverse))
    f = so.function([a, b], [cost, so.grad(cost, a)], target="numpy")
    solves = [node for node in f.trace.graph.toposort() if str(node.op).startswith("solve")]
    assert {node.outputs[0].type.shape[-1] for node in solves} == {1}
    kept = so.function([a, b], [cost, inverse], target="numpy")
    assert "product_with_inverse" not in fired(kept)
    x, y = rng.normal(size=[n or 4 for n in shape]), rng.normal(size=4)
    assert_allclose(f(x, y)[0], kept(x, y)[0], rtol=1e-12)
