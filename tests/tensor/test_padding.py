"""Integer borders and ramps, where rounding decides the value. The tables have the floats."""

import numpy as np
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from tests.tensor.harness import each_target


@each_target
def test_integers_round_as_in_numpy(target):
    def results(xp, a):
        padded = [xp.pad(a, (1, 2), mode) for mode in ("mean", "maximum", "minimum")]
        ramp = xp.pad(a, ((0, 0), (6, 49)), "linear_ramp", end_values=(-1, 3))
        return [*padded, ramp, xp.linspace(-1, a[0, 0], 7, dtype=int), xp.pad(a > 0, 3, "linear_ramp")]

    a = st.matrix("a", dtype="int16")
    f = so.function([a], results(st, a), target=target)
    for seed in range(8):
        value = np.random.default_rng(seed).integers(-9, 10, (12, 2), np.int16)
        value[0, 0] = 1
        for found, wanted in zip(f(value), results(np, value), strict=True):
            assert_array_equal(found, wanted, strict=True)
