"""An axis of length 0, static or not, is like any other."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from tests.tensor.harness import EXHAUSTIVE

SHAPES = [(2, 0, 2), (0, 3, 2), (2, 3, 0), (0, 1, 0)]
USES = {
    "ravel": lambda m, x: x.ravel(),
    "ravel F": lambda m, x: m.ravel(x, "F"),
    "reshape": lambda m, x: x.reshape(5, 0, 7),
    "reshape -1": lambda m, x: x.reshape(-1, 5),
    "reshape -1 and 0": lambda m, x: x.reshape(-1, 0),
    "reshape rows": lambda m, x: x.reshape(x.shape[0], -1),
    "reshape back": lambda m, x: m.exp(x.ravel()).reshape(x.shape[::-1]).T,
    "tile": lambda m, x: m.tile(x, (2, 1, 3)),
    "tile 0": lambda m, x: m.tile(x.sum(1), (0, 2)),
    "repeat": lambda m, x: m.repeat(x, 2, 1),
    "repeat flat": lambda m, x: m.repeat(x, 2),
    "repeat 0": lambda m, x: m.repeat(x.sum(1), 0, 1),
    "roll": lambda m, x: m.roll(x, 1),
    "roll axes": lambda m, x: m.roll(x, (1, -4), (1, 2)),
    "roll by data": lambda m, x: m.roll(x, (x > 0).sum() + 1, 1),
    "flip": lambda m, x: m.flip(x)[::2, 1:, :-1],
    "pad": lambda m, x: m.pad(x, 1),
    "pad wrap": lambda m, x: m.pad(x, ((1, 0), (0, 0), (0, 0)), "wrap"),
    "pad reflect": lambda m, x: m.pad(x, ((0, 0), (0, 0), (1, 1)), "reflect"),
    "concatenate": lambda m, x: m.concatenate([x, m.ones((x.shape[0], 1, x.shape[2])), x], 1),
    "append": lambda m, x: m.append(x, 1.0),
    "stack": lambda m, x: m.stack([x, x], 2),
    "split": lambda m, x: m.array_split(x, 2, 1)[1],
    "kron": lambda m, x: m.kron(x, x),
    "outer": lambda m, x: m.outer(x, m.ones(2)),
    "vdot": lambda m, x: m.vdot(x, x),
    "matmul": lambda m, x: m.concatenate([(x @ x.mT).ravel(), (x.mT @ x).ravel()]),
    "tensordot": lambda m, x: m.tensordot(x, x, ((1, 2), (1, 2))),
    "tensordot free": lambda m, x: m.tensordot(x, x, (0, 0)),
    "einsum": lambda m, x: m.einsum("ijk,ljk,lab->iab", x, x, x),
    "diagonal": lambda m, x: m.diagonal(x, 1),
    "trace": lambda m, x: m.trace(x, 0, 1, 2),
    "diag": lambda m, x: m.diag(x.ravel(), 1),
    "tril": lambda m, x: m.tril(x),
    "cumsum": lambda m, x: m.cumsum(x),
    "cumprod": lambda m, x: m.cumprod(x, 1),
    "diff": lambda m, x: m.diff(x, 2, 1),
    "sort": lambda m, x: m.sort(x, 1),
    "sort flat": lambda m, x: m.sort(x, None),
    "searchsorted": lambda m, x: m.searchsorted(x.ravel(), x.sum(1)),
    "prod": lambda m, x: x.prod((0, 1)),
    "mean": lambda m, x: x.mean(1),
    "var": lambda m, x: x.var((1, 2)),
    "max": lambda m, x: x.max(0),
    "argmax": lambda m, x: x.argmax(2),
    "argmax flat": lambda m, x: x.argmax(),
    "all": lambda m, x: (x > 0).all((1, 2)),
    "mask": lambda m, x: x[x > 0],
    "argwhere": lambda m, x: m.argwhere(x),
    "take": lambda m, x: m.take(x, m.arange(0), mode="wrap"),
    "take_along_axis": lambda m, x: m.take_along_axis(x, m.argsort(x, 1), 1),
    "broadcast_to": lambda m, x: m.broadcast_to(x.sum(1, keepdims=True), (0, *x.shape)),
    "meshgrid": lambda m, x: m.meshgrid(x, m.ones(2))[1],
    "linspace": lambda m, x: m.linspace(0, 1, x.size),
    "eye": lambda m, x: m.eye(x.shape[0], x.shape[1]),
}


@pytest.mark.parametrize("known", [True, *[False] * EXHAUSTIVE])
@pytest.mark.parametrize("shape", SHAPES if EXHAUSTIVE else SHAPES[:1])
def test_shape_functions_and_their_gradients(function, shape, known):
    x, value = st.tensor("x", shape=shape if known else [None] * 3), np.zeros(shape)
    outputs, expected = {}, {}
    for name, use in USES.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                expected[name] = use(np, value)
        except ValueError:
            with pytest.raises(so.ShapeError):
                use(st, x).eval({x: value})
        else:
            outputs[name] = use(st, x)
    if EXHAUSTIVE or function.keywords["target"] == "numpy":
        expected["gradient"] = value
        outputs["gradient"] = so.grad(sum(y.sum() for y in outputs.values()), x)
    for name, found in function([x], outputs)(value).items():
        assert_array_equal(found, expected[name], name, strict=True)


def test_a_free_length_beside_a_zero():
    x, k = st.tensor3("x"), st.scalar("k", dtype="int64")
    assert x.reshape(x.shape[0], -1).eval({x: np.zeros((0, 2, 3))}).shape == (0, 6)
    for build in (lambda: x.reshape(-1, 0), lambda: x.reshape(k, -1)):
        with pytest.raises(so.ShapeError, match="could stand for any"):
            build().eval({x: np.zeros((0, 2, 3)), k: 0})
