"""Sparse: SciPy's formats, symbolic parts, and parts that are no matrix."""

import numpy as np
import pytest
import scipy.sparse

import symop as so
import symop.tensor as st
from symop.lazy import Sparse
from tests.helpers import TARGETS
from tests.lazy.operators import normal

DATA, INDICES, INDPTR = np.arange(1.0, 7), [3, 0, 3, 1, 1, 0], [0, 0, 3, 3, 6, 6]
MATRIX = scipy.sparse.csr_array((DATA, INDICES, INDPTR), (5, 4))
DENSE = MATRIX.toarray()


def test_every_format_of_scipy():
    kinds = ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"]
    matrices = [
        getattr(scipy.sparse, f"{kind}_{what}")(MATRIX.copy())
        for kind in kinds
        for what in ("array", "matrix")
    ]
    matrices += [MATRIX.T, MATRIX.tocoo(), MATRIX.copy().tobsr((1, 2))]
    matrices += [MATRIX.astype(dtype) for dtype in ("float32", "int8", "bool")]
    matrices += [scipy.sparse.csr_array(shape) for shape in [(3, 2), (0, 2), (2, 0)]]
    for matrix in matrices:
        a, dense = Sparse(matrix), matrix.toarray()
        x, y = normal(dense.shape[1], 2), normal(dense.shape[0])
        assert a.shape == dense.shape and a.dtype == ("float32" if dense.dtype == "float32" else "float64")
        found = so.function([], [a.to_dense(), a @ x, y @ a], target="numpy")()
        for result, expected in zip(found, [dense, dense @ x, y @ dense], strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-14)


def test_an_entry_that_is_not_stored_meets_no_infinity():
    a = Sparse((([np.inf, 2], [0, 1], [0, 1, 2]), (2, 2)))
    assert (a @ [1, np.inf]).eval().tolist() == [np.inf, np.inf]
    assert a.to_dense().eval().tolist() == [[np.inf, 0], [0, 2]]


def symbolic(target):
    data, x, y = st.vector("data"), st.vector("x"), st.vector("y")
    indices, indptr = st.vector("indices", dtype="int32"), st.vector("indptr", dtype="int64")

    def matrix(data):
        return Sparse(((data, indices, indptr), (y.shape[0], x.shape[0])))

    a = matrix(data)
    mapped = so.vmap(lambda data: matrix(data) @ x)(st.stack([data, 2 * data]))
    outputs = [a @ x, y @ a, *so.grad(y @ a @ x, [data, x]), a.to_dense(), mapped]
    return so.function([data, indices, indptr, x, y], outputs, target=target)


def assert_right(f):
    x, y = normal(4), normal(5)
    for_data = np.repeat(y, np.diff(INDPTR)) * x[INDICES]
    expected = [DENSE @ x, y @ DENSE, for_data, y @ DENSE, DENSE, np.outer([1, 2], DENSE @ x)]
    for found, wanted in zip(f(DATA, INDICES, INDPTR, x, y), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-14)


BAD = [
    ([3, 0, 4, 1, 1, 0], INDPTR, so.IndexingError, "4.*the Sparse"),
    ([3, 0, -1, 1, 1, 0], INDPTR, so.IndexingError, "-1.*the Sparse"),
    (INDICES[1:], INDPTR, so.ShapeError, r"6 number\(s\) in data, but 5 in indices"),
    (INDICES, [1, 1, 4, 4, 7, 7], so.InvalidValueError, "indptr must start with 0"),
    (INDICES, [0, 4, 3, 3, 6, 6], so.InvalidValueError, r"diff\(indptr\)\[1\] is -1"),
    (INDICES, [0, 0, 3, 3, 6, 10**9], so.InvalidValueError, "indptr.*number of indices, 6"),
    (INDICES, [0, 0, 3, 3, 5, 5], so.InvalidValueError, "indptr.*number of indices, 6"),
    (INDICES, [0, 2**63 - 1, -2, 3, 6, 6], so.InvalidValueError, "indptr"),
    (INDICES, INDPTR[1:], so.ShapeError, "indptr"),
    (INDICES, np.zeros(0, int), so.ShapeError, "indptr"),
]


@pytest.mark.parametrize("target", TARGETS)
def test_symbolic_parts_are_checked_at_each_call_also_when_loaded(target, tmp_path):
    original = symbolic(target)
    original.save(tmp_path / "sparse.symop")
    for f in original, so.load(tmp_path / "sparse.symop", target=target):
        for indices, indptr, error, message in BAD:
            with pytest.raises(error, match=message):
                f(DATA, indices, indptr, normal(4), normal(5))
        assert_right(f)


def test_constant_parts_are_checked():
    for indices, indptr, error, message in BAD:
        with pytest.raises(error, match=f"(?s){message}.*test_sparse.py"):
            (Sparse(((DATA, indices, indptr), (5, 4))) @ normal(4)).eval()


@pytest.mark.parametrize(
    "kind, part", [("csr", "indices"), ("csc", "indptr"), ("coo", "row"), ("bsr", "indptr")]
)
def test_a_damaged_scipy_matrix_is_refused(kind, part):
    matrix = MATRIX.copy().asformat(kind)
    getattr(matrix, part)[1] = 10**9
    with pytest.raises((so.IndexingError, so.InvalidValueError)):
        Sparse(matrix).to_dense().eval()


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda: MATRIX @ st.vector("x"), so.ArgumentError, r"so.lazy.Sparse\(matrix\) @ x"),
        (lambda: scipy.sparse.coo_matrix(MATRIX) * st.matrix("x"), so.ArgumentError, "so.lazy.Sparse"),
        (lambda: st.vector("x") @ MATRIX, so.DTypeError, "so.lazy.Sparse"),
        (lambda: Sparse(DENSE), so.ArgumentError, "a SciPy sparse matrix.*not this ndarray"),
        (lambda: Sparse((DATA, INDICES, INDPTR)), so.ArgumentError, r"\(rows, columns\)"),
        (lambda: Sparse(MATRIX * 1j), so.DTypeError, "complex"),
        (lambda: Sparse(((DATA, DATA, INDPTR), (5, 4))), so.DTypeError, "indices must be integers"),
        (lambda: Sparse(((DENSE, INDICES, INDPTR), (5, 4))), ValueError, "data must be a vector"),
        (lambda: Sparse(((DATA, INDICES, INDPTR), (5, -4))), ValueError, "negative"),
        (lambda: Sparse(MATRIX) @ normal(5), so.ShapeError, "the Sparse has 4 column"),
    ],
)
def test_a_bad_argument_is_named(build, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_sparse.py"):
        build()
