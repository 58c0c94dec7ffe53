"""Slices of slices of an axis of unknown length, whose formulas must not grow without bound."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.lengths import spelled_size

#: Each takes a vector and an unknown length.
SLICES = [
    lambda x, m: x[1:],
    lambda x, m: x[1:-1],
    lambda x, m: x[-40:-1],
    lambda x, m: x[1 : x.shape[0] - 1],
    lambda x, m: x[m:],
    lambda x, m: x[-m - 1 : m : -1],
]


def nested(part, x, m, depth):
    for _ in range(depth):
        x = part(x, m)
    return x


@pytest.mark.parametrize("part", SLICES)
def test_formula_of_a_length_stays_short(part):
    x, m = st.vector("x"), st.vector("z").shape[0]
    for _ in range(12):
        x = part(x, m)
        assert spelled_size(x.type.shape[0]) <= 256


@pytest.mark.parametrize(("target", "part"), [("c", SLICES[3]), ("numpy", SLICES[2]), ("numpy", SLICES[5])])
def test_values_and_gradients_are_numpys(target, part):
    x, z, depth = st.vector("x"), st.vector("z"), 8 if part is SLICES[2] else 3
    y = nested(part, x, z.shape[0], depth)
    f = so.function([x, z], [y, so.grad(st.sum(y), x)], target=target)
    for n, m in [(0, 0), (1, 0), (7, 1), (23, 0), (23, 3), (60, 50)]:
        taken = nested(part, np.arange(n), m, depth)
        value, gradient = f(np.arange(float(n)), np.zeros(m))
        assert value.tolist() == taken.tolist()
        assert gradient.tolist() == np.bincount(taken, minlength=n).tolist()
