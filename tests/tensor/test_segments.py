"""Grouping indices by row in C, against NumPy's sort."""

import numpy as np
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from symop.tensor.segments import GroupByRow


def test_grouping_at_every_size_of_table():
    indices, size, first = st.vector(dtype="int64"), st.vector(dtype="bool"), st.vector(dtype="bool")
    outputs = GroupByRow()(indices, size.shape[0] ** 4, first.shape[0], indices.shape[0] - first.shape[0])
    native, reference = (so.function([indices, size, first], outputs, target=t) for t in ("c", "numpy"))
    rng = np.random.default_rng(0)
    # In the largest, a row and a position do not fit one word together.
    for root in (1, 2, 7, 32, 300, 2**13, 2**14 - 1):
        for count in (0, 1, 2, 511, 3000):
            rows = np.append(rng.integers(root**4, size=count // 3), root**4 - 1)
            arguments = rng.choice(rows, count), np.zeros(root, bool), np.zeros(count // 3, bool)
            for found, expected in zip(native(*arguments), reference(*arguments), strict=True):
                assert_array_equal(found, expected)
