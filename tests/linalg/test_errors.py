"""What a user is told about a matrix that will not do."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop import linalg
from tests.helpers import TARGETS

every_target = pytest.mark.parametrize("target", TARGETS)

FAILURES = {
    "cholesky": (lambda a: linalg.cholesky(a), "not positive definite .* order 2 "),
    "solve": (lambda a: linalg.solve(a, a[0, 0]), r"singular \(column 1 "),
    "triangular": (lambda a: linalg.solve_triangular(a, a, lower=True), r"singular \(element 1 "),
}


@every_target
@pytest.mark.parametrize("name", FAILURES)
def test_the_first_bad_entry_is_named(name, target):
    build, cause = FAILURES[name]
    a = st.tensor3("covariance")
    f = so.function([a], build(a), target=target)
    for count, n in ((4000, 3), (6, 40)):
        values = np.tile(np.eye(n), (count, 1, 1))
        values[[count // 2 - 1, count // 2, -1], 1, 1] = 0
        wanted = rf"covariance, at batch entry {count // 2 - 1}, is {cause}.*\n  test_errors.py:\d+ +\"{name}"
        with pytest.raises(np.linalg.LinAlgError, match=wanted) as caught:
            f(values)
        assert isinstance(caught.value, so.SymopError)


@every_target
@pytest.mark.parametrize(("batch", "place"), [((2, 3), r"\(1, 2\)"), ((2, 1, 3), r"5 \(counted")])
def test_several_batch_axes(batch, place, target):
    values = np.ones((*batch, 1, 1))
    values.flat[5] = -1
    a = st.tensor("a", shape=values.shape)
    with pytest.raises(linalg.LinAlgError, match=f"a, at batch entry {place}"):
        so.function([a], linalg.cholesky(a), target=target)(values)


@every_target
@pytest.mark.parametrize(("op", "cause"), [(linalg.cholesky, "not positive"), (linalg.inv, "singular")])
def test_a_failure_in_a_loop_changes_no_shared_variable(op, cause, target):
    calls, state = so.shared(0), so.shared(3 * np.eye(2))
    decrements = st.vector("decrements")

    def step(matrix, decrement):
        smaller = matrix - decrement * st.eye(2)
        smaller.name = "smaller"
        return smaller, op(smaller)

    last, ys = so.scan(step, state, decrements)
    f = so.function([decrements], ys, updates={calls: calls + 1, state: last}, target=target)
    with pytest.raises(linalg.LinAlgError, match=rf"smaller is {cause}.*\n.*return smaller, op\(smaller\)"):
        f([1, 1, 1, 1])
    assert calls.get_value() == 0
    np.testing.assert_array_equal(state.get_value(), 3 * np.eye(2))
    f([1, 1])
    np.testing.assert_array_equal(state.get_value(), np.eye(2))


@every_target
def test_shapes_that_fail_at_the_call(target):
    a, b = st.tensor3("a"), st.tensor3("b")
    f = so.function([a, b], linalg.solve(a, b), target=target)
    for left, right, message in [
        ((2, 3, 4), (2, 3, 1), "a must be square, but has 3 rows and 4 columns"),
        ((2, 3, 3), (2, 1, 1), "a has length 3 on axis 1, but b has 1"),
        ((2, 3, 3), (5, 3, 1), "a has length 2 on axis 0, but b has 5"),
    ]:
        with pytest.raises(so.ShapeError, match=message):
            f(np.ones(left), np.ones(right))
    np.testing.assert_array_equal(f([2 * np.eye(2)], np.ones((3, 2, 1))), np.full((3, 2, 1), 0.5))


def test_mistakes_that_show_at_once():
    a, wide, b = st.matrix("a", shape=(3, 3)), st.matrix("wide", shape=(2, 3)), st.vector("b", shape=(2,))
    for function in (linalg.cholesky, linalg.inv, linalg.det, linalg.slogdet, linalg.eigh):
        with pytest.raises(so.ShapeError, match="wide must be square"):
            function(wide)
        with pytest.raises(so.ShapeError, match="needs a matrix, but b has rank 1"):
            function(b)
    with pytest.raises(so.ShapeError, match="a has length 3 on axis 0, but b has 2"):
        linalg.solve(a, b)
    with pytest.raises(so.ShapeError, match="is a scalar"):
        linalg.solve(a, 1.0)
    with pytest.raises(so.ArgumentError, match="lower must be True or False"):
        linalg.cho_solve(a, a, lower="U")
    with pytest.raises(so.InvalidValueError, match="UPLO"):
        linalg.eigh(a, "X")
