"""The formulas of the search for cliffs, judged by their schedules and not by a clock."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from benchmarks.modes.cliffs import graph_of
from benchmarks.workloads.formulas import FORMULAS, SHAPES
from symop.codegen.plan.cpu import plan_for_cpu
from symop.codegen.schedule.cpu.schedule import Rows
from symop.codegen.verify.program import verify
from symop.compile.pipeline import lowered_for_c
from symop.graph.lengths import evaluate, symbols_of
from tests.tensor.harness import EXHAUSTIVE

RANDOM = np.random.default_rng(0)
GRID = [(f, shape) for f in FORMULAS for shape in SHAPES if len(shape) >= f.rank]


def trees(formula, shape, dtype):
    """The loops of a static build. The verifier refuses any that do much more work than the formula."""
    kinds = [(x.shape, x.dtype.name) for x in formula.arguments(shape, dtype, blank=True)]
    f = so.function(*graph_of(formula, kinds), target="numpy")
    plan = plan_for_cpu(lowered_for_c(f._signature, f._assumptions, f._options), 32)
    verify(plan, True)
    nests = [nest for code in plan.kernels.values() for nest in code.schedule.nests]
    return [nest.tree if isinstance(nest, Rows) else nest for nest in nests]


def live_lanes(tree, traversal):
    """How many lanes of its vectors a stage fills."""
    loop = max(traversal.path, key=lambda loop: loop.lanes, default=None)
    if loop is None or loop.axis is None:
        return 1
    extent = loop.axis.extent
    return min(
        loop.lanes, evaluate(extent, dict.fromkeys(symbols_of(extent), tree.strip and tree.strip.most))
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.name)
def test_heavy_stages_fill_their_vectors(formula, dtype):
    """Only a stage that computes nothing may move its elements one by one."""
    scalar = [
        shape
        for f, shape in GRID
        if f is formula
        for tree in trees(formula, shape, dtype)
        for traversal in tree.traversals
        if traversal.stage.size >= np.prod(shape) / 4
        and (traversal.stage.combine or traversal.stage.value.kind != "load")
        and live_lanes(tree, traversal) < min(3, shape[-1] - 1)
    ]
    assert not scalar


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("flips", [*itertools.product([False, True], repeat=2)], ids=str)
def test_products_whose_unknown_lengths_turn_out_thin(flips, dtype):
    a, b, c = (st.matrix(name, dtype=dtype) for name in "abc")
    left, right = (x.T if flip else x for x, flip in zip((a, b), flips, strict=True))
    f = so.function([a, b, c], [left @ right, c - 2 * (left @ right.copy())])
    for m, k, n in itertools.product([1, 3, 9, 700], [1, 2, 5, 16, 17, 2001], [1, 2, 3, 4, 5, 37, 700]):
        if EXHAUSTIVE or m * k * n < 10**7:
            A, B, C = (RANDOM.integers(-4, 5, s).astype(dtype) for s in [(m, k), (k, n), (m, n)])
            found = f(*(x.T.copy() if flip else x for x, flip in zip((A, B), flips, strict=True)), C)
            assert_array_equal(found, [A @ B, C - 2 * (A @ B)], str((m, k, n)))


@pytest.mark.parametrize("formula", [st.tanh, lambda x: x.sum(0), lambda x: x.max((0, 1)), st.sum])
def test_a_nest_with_two_versions_gives_one_answer(formula):
    x = st.tensor3("x")
    f, reference = (so.function([x], formula(x), target=target) for target in ("c", "numpy"))
    for shape in (3, 100, 100), (1000, 3, 2), (3, 2000, 2), (2, 2, 9000), (40, 1, 0):
        values = RANDOM.normal(size=shape)
        assert_allclose(f(values), reference(values), 1e-12, 1e-12)


def test_any_and_all_stop_early_and_miss_nothing():
    x = st.vector("x", dtype="bool")
    some, every = so.function([x], x.any()), so.function([x], x.all())
    assert not some(np.zeros(10**6, bool)) and every(np.ones(10**6, bool))
    for place in 0, 4097, 500_001, 10**6 - 1:
        assert some(flags := np.arange(10**6) == place) and not every(~flags)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "int64"])
def test_long_sorts_of_crowded_and_spread_values(dtype):
    x = st.vector("x", dtype=dtype)
    f = so.function([x], st.sort(x))
    for n in 257, 3000, 100_000:
        z = RANDOM.normal(size=n)
        holes = np.where(RANDOM.random(n) < 0.1, np.nan, z.round())
        for values in z * 100, z.round(), 1 + z * 1e-12, np.exp(z * 9), holes, np.r_[1e30, 1 + z * 1e-9]:
            with np.errstate(all="ignore"):
                values = values.astype(dtype)
            assert f(values).tobytes() == np.sort(values, kind="stable").tobytes()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64"])
def test_whole_vectors_divided_by_an_argument(dtype):
    x, n, info = st.vector("x", dtype=dtype), st.scalar("n", dtype=dtype), np.iinfo(dtype)
    f, edges = so.function([x, n], [x // n, x % n]), [info.min, info.min + 1, 0, 1, 7, info.max - 1, info.max]
    values = np.r_[np.array(edges, dtype), RANDOM.integers(info.min, info.max, 200, dtype)]
    for divisor in np.array([*edges, *[-1, -7] * (info.min < 0)], dtype):
        with np.errstate(all="ignore"):
            assert_array_equal(f(values, divisor), [values // divisor, values % divisor])


@pytest.mark.parametrize("static", [True, False])
@pytest.mark.parametrize("shape, axis", [((100_000, 70), 0), ((2, 100_000, 40), 1), ((70, 50_000, 3), 1)])
def test_a_long_float32_sum_along_any_axis_does_not_drift(shape, axis, static):
    x = st.tensor("x", shape=shape if static else (None,) * len(shape), dtype="float32")
    shares = so.function([x], x / x.sum(axis, keepdims=True))(np.full(shape, 0.1, "float32"))
    assert_allclose(shares * shape[axis], 1, 2e-6)
