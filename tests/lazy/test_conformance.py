"""Every operator passes the conformance suite, and the suite finds faults."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.lazy.operators import CASES, Outer, block_diag, interpolated, kron, normal, outer, taps, toeplitz
from tests.tensor.harness import EXHAUSTIVE

# Unknown lengths take longer to compile, so these stand for the rest.
UNKNOWN = {"dense", "diag", "root", "block diagonal", "interpolated, rectangular", "empty"}


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    *arguments, covariance = CASES[name]
    so.testing.check_operator(*arguments, covariance=covariance, static=name not in UNKNOWN)
    if EXHAUSTIVE:
        so.testing.check_operator(*arguments, covariance=covariance, static=name in UNKNOWN)


def test_float32():
    build, examples, dense, _ = CASES["interpolated, with the batch in the base"]
    examples = [x.astype("float32") if x.dtype.kind == "f" else x for x in examples]
    so.testing.check_operator(build, examples, dense, covariance=True, only=["product", "diagonal", "sum"])


def test_in_c():
    def build(column, blocks, *sides):
        return so.lazy.Interpolated(
            so.lazy.Kronecker(so.lazy.Toeplitz(column), so.lazy.BlockDiag(blocks)), *sides
        )

    def dense(column, blocks, *sides):
        return interpolated(kron(toeplitz(column), block_diag(blocks)), *sides)

    examples = [normal(5), normal(2, 1, 3), *taps(10, 2, 9, 2), *taps(30, 11, 3)]
    so.testing.check_operator(build, examples, dense, only=["diagonal", "sum"], static=True, target="c")


class WrongTranspose(Outer):
    def transpose(self):
        return Outer(self.u, self.v)


class WrongEntries(Outer):
    def entries(self, i, j):
        return self.u[j] * self.v[i]


class WrongGradient(Outer):
    def entries(self, i, j):
        return self.u[i] * so.stop_gradient(self.v)[j]


class WrongShape(Outer):
    def __init__(self, u, v):
        super().__init__(u, st.concatenate([v, v]))


@pytest.mark.parametrize(
    ("kind", "group", "message"),
    [
        (WrongTranspose, "product", "vector @ A differs from the dense result"),
        (WrongEntries, "index", r"entries of A\[..., 1:, ::-2\] differs"),
        (WrongGradient, "diagonal", r"the gradient of A.diagonal\(\) for input 1"),
        (WrongShape, "sum", r"has shape \(3, 6\), not \(3, 3\)"),
    ],
)
def test_the_suite_names_a_fault(kind, group, message):
    with pytest.raises(so.CheckError, match=message):
        so.testing.check_operator(kind, [normal(3), np.arange(3.0)], outer, only=[group])


def test_the_suite_checks_samples():
    with pytest.raises(so.CheckError, match="covariance of A.sample"):
        so.testing.check_operator(
            so.lazy.Root, [normal(3, 2)], lambda r: 2 * r @ r.T, only=[], covariance=True
        )


def test_the_suite_refuses_bad_arguments():
    with pytest.raises(so.InvalidValueError, match="products"):
        so.testing.check_operator(so.lazy.Dense, [np.eye(2)], np.array, only=["products"])
    with pytest.raises(so.ArgumentError, match="gives an operator"):
        so.testing.check_operator(st.exp, [np.eye(2)], np.exp)
