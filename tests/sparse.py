"""What the tests of bags, fused Adagrad and the optimisers have in common."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
from tests.helpers import TARGETS

TOLERANCE = {"float32": 2e-5, "float64": 1e-12}

every_way = pytest.mark.parametrize(
    "function",
    [
        pytest.param(partial(so.function, target=target, optimize=on), id=f"{target}-{name}")
        for target in TARGETS
        for name, on in [("rewritten", True), ("as_written", False)]
    ],
)


def draw_bags(rng, rows, bags, longest=6):
    """Indices, half of them among three rows, and lengths, of which the first and the last are zero."""
    lengths = rng.integers(longest + 1, size=bags)
    lengths[:1] = lengths[-1:] = 0
    indices = rng.integers(rows, size=lengths.sum())
    return np.where(rng.random(len(indices)) < 0.5, indices, rows - 1 - indices % min(rows, 3)), lengths


def bag_of_each(lengths):
    return [bag for bag, length in enumerate(lengths) for _ in range(length)]


def assert_close(found, expected, dtype=None):
    """To rounding in `dtype`, relative to the largest entry."""
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    tolerance = TOLERANCE[dtype or found.dtype.name]
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1e-3))


def new_arrays(f):
    """The shapes of the arrays that a function computes in memory of their own."""
    return [
        x.type.shape
        for node in f.graph.toposort()
        for position, x in enumerate(node.outputs)
        if position not in node.op.destroy_map and position not in node.op.view_map
    ]


def assert_in_place(f, rows):
    """Each update of `rows` rows overwrites its variable, and nothing else has that many."""
    assert not [shape for shape in new_arrays(f) if rows in shape], f.explain(full=True)
    overwritten = {
        node.inputs[position] for node in f.graph.toposort() for (position,) in node.op.destroy_map.values()
    }
    large = [x for x in f.graph.updates if rows in x.type.shape]
    assert large and overwritten.issuperset(large), f.why_not("inplace")


def peak_bytes(f, *arguments):
    """The most memory that a call allocates. Only the first call on arguments of a size has to."""
    tracemalloc.start()
    try:
        f(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
