"""Compares vmap with a Python loop over the batch."""

import numpy as np

import symop as so
import symop.tensor as st
from symop.control.sequence import Scan
from symop.graph.traversal import inlined, toposort


def has_loop(outputs):
    return any(isinstance(node.op, Scan) for node in toposort(inlined(outputs)))


def _declared(arrays, static):
    return [
        st.tensor(f"x{i}", shape=x.shape if static else [None] * x.ndim, dtype=x.dtype)
        for i, x in enumerate(arrays)
    ]


def assert_batches(fn, arrays, axes, target, *, static=False, scans=False):
    """`fn` returns a list, and each of `axes` is 0 or None. Returns the compiled function of the batch."""
    arrays = [np.asarray(x) for x in arrays]
    entries = [
        [x if axis is None else np.asarray(x[i]) for x, axis in zip(arrays, axes, strict=True)]
        for i in range(len(arrays[axes.index(0)]))
    ]
    one, many = _declared(entries[0], static), _declared(arrays, static)
    single = so.function(one, fn(*one), target="numpy", optimize=False)
    stacks = so.vmap(fn, axes)(*many)
    assert has_loop(stacks) == scans
    batched = so.function(many, stacks, target=target)
    expected = [np.stack(results) for results in zip(*(single(*entry) for entry in entries), strict=True)]
    for number, (a, b) in enumerate(zip(batched(*arrays), expected, strict=True)):
        np.testing.assert_allclose(
            a, b, 1e-11, 1e-12, equal_nan=False, strict=True, err_msg=f"output {number}"
        )
    return batched
