"""Lookups of part of a row, or of a fixed row, must not make an optimiser's step dense."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.sparse import assert_close, peak_bytes

ROWS = 20_011

LOOKUPS = {
    "a fixed row first": lambda t, i: [t[3], t[i]],
    "fixed rows around": lambda t, i: [t[-1], t[7:0:-3], t[i], t[0], t[2]],
    "some columns, twice": lambda t, i: [(columns := t[:, 1::2])[i], columns[i + 1]],
    "halves, for a grid": lambda t, i: [t[i.reshape(2, -1), :2], t[i.reshape(2, -1), 2:]],
    "a bias in the last column": lambda t, i: [t[i, :-1], t[i, -1]],
    "a bias first": lambda t, i: [t[i, 0], t[i + 1]],
}


@pytest.mark.parametrize(
    "name, optimiser", [*((name, "adagrad") for name in LOOKUPS), ("a bias in the last column", "sgd")]
)
def test_parts_of_a_table_count_as_its_rows(name, optimiser):
    i, batch = st.vector("i", dtype="int64"), np.array([3, 7, 3, -1, 0, 3])
    tables, peaks = [], []
    for options in [{}, {"target": "numpy", "exclude": "sparse"}]:
        table = so.shared(np.random.default_rng(0).standard_normal((ROWS, 5)))
        loss = sum(st.sin(part + k).sum() for k, part in enumerate(LOOKUPS[name](table, i)))
        f = so.function([i], loss, updates=getattr(so.optim, optimiser)(loss, table, 0.1), **options)
        peaks.append(peak_bytes(f, batch))
        f(batch[2:])
        tables.append(table.get_value())
    assert_close(*tables)
    assert peaks[0] < 4 * ROWS
