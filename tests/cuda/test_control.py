"""Loops and branches on the device: in one kernel when they are small, and launched by the host if not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.codegen.cuda import kernels
from tests.control.cases import GROUPS, PYTHON, SYMOP, arguments, inputs
from tests.control.test_values import SIZES, results
from tests.helpers import Double
from tests.tensor.harness import EXHAUSTIVE

CASES = [(group, "device") for group in GROUPS]
CASES += [(group, "host") for group in (GROUPS if EXHAUSTIVE else ["nested", "whiles"])]


@pytest.mark.parametrize(("group", "driver"), CASES)
def test_values(device, group, driver, monkeypatch):
    if driver == "host":
        monkeypatch.setattr(kernels, "_suits_one_block", lambda steps: 0)
    given = inputs()
    f = so.function(list(vars(given).values()), results(group, SYMOP, given), target="cuda")
    for seed, size in enumerate(SIZES):
        values = arguments(*size, seed)
        for n, pair in enumerate(zip(f(**vars(values)), results(group, PYTHON, values), strict=True)):
            assert_allclose(*pair, rtol=1e-9, atol=1e-12, strict=True, err_msg=f"result {n} for {size}")


def _recurrence():
    h, w, xs = st.matrix("h"), st.matrix("w"), st.tensor3("xs")
    last, _ = so.scan(lambda c, x: (st.tanh(c @ w + x), None), h, xs)
    return [h, w, xs], [last, *so.grad((last * last).sum(), [h, w, xs])]


def test_a_recurrence_and_its_gradient(order):
    f, reference = (so.function(*_recurrence(), target=target) for target in ("cuda", "numpy"))
    rng = np.random.default_rng(0)
    for steps, batch, width in [(0, 2, 3), (9, 2, 5), (2, 130, 96)]:
        values = [rng.normal(size=s) / 4 for s in [(batch, width), (width, width), (steps, batch, width)]]
        for pair in zip(f(*values), reference(*values), strict=True):
            assert_allclose(*pair, rtol=1e-9, atol=1e-12)


def test_small_steps_are_one_launch_and_large_ones_many(stand_in):
    start, xs = st.vector("start"), st.vector("xs")
    f = so.function([start, xs], so.scan(lambda c, x: (c[::-1] * 0.5 + x, None), start, xs)[0], target="cuda")
    launches = {}
    for width in (4, 40_000):
        for steps in (2, 6):
            stand_in.reset()
            assert_allclose(f(np.zeros(width), np.ones(steps)), 2 - 0.5 ** (steps - 1))
            launches[width, steps] = stand_in.launches
    assert launches[4, 2] == launches[4, 6]
    assert launches[40_000, 6] >= launches[40_000, 2] + 4


def test_a_failure_in_a_loop_changes_nothing(order):
    total, index, table = so.shared(1.0, "total"), st.vector("index", dtype="int64"), st.matrix("table")
    last, _ = so.scan(lambda c, i: (c + table[i + (c[0] > 99)], None), st.zeros_like(table[0]), index)
    f = so.function([index, table], last[0], updates={total: total + last.sum()}, target="cuda")
    for width in (2, 30_000):
        with pytest.raises(IndexError, match="index 7 is out of"):
            f([0, 7, 9, 1], np.ones((3, width)))
        assert total.get_value() == 1
    assert f([0, 1], np.ones((3, 2))) == 2
    assert total.get_value() == 5


def test_python_ops_and_data_dependent_lengths_in_a_loop(device):
    m = st.matrix("m")
    _, sums = so.scan(lambda c, row: (c, Double()(row[row > 0]).sum()), 0.0, m)
    f = so.function([m], sums, target="cuda")
    assert_array_equal(f([[1, -2, 3], [-1, -1, -1], [4, 5, 6]]), [8, 0, 30])
    assert "the host launches its steps" in f.explain(full=True)


def test_small_outer_steps_do_not_confine_an_inner_loop_to_one_block():
    def step(carry, row):
        wide, _ = so.scan(lambda c, x: (c[::-1] * 0.5 + x, None), carry, row)
        for _ in range(6):
            row = st.cumsum(st.sin(row) * wide[0])
        return wide + row[-1], row

    start, rows = st.vector("start", shape=(3000,)), st.matrix("rows", shape=(9, 100))
    f = so.function([start, rows], so.scan(step, start, rows), target="cuda")
    assert f.explain(full=True).count("the host launches its steps") == 2
