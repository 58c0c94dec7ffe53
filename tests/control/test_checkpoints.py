"""A checkpoint changes no value, and keeps its intermediates from the gradient's memory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS, tiling_nothing

rng = np.random.default_rng(0)


def workspace(f, *arguments):
    f(*arguments)
    return sum(map(len, f._main.program._native._workspaces))


@pytest.mark.parametrize("target", TARGETS)
def test_values_and_derivatives_are_the_functions_own(target):
    x, w = st.matrix("x"), so.shared(rng.normal(size=(3, 3)))

    def results(wrap):
        @wrap
        def layer(h, *, scale):
            return {"h": wrap(st.tanh)(h @ w) * scale, "count": 2, "none": None}

        y = layer(layer(x, scale=2)["h"], scale=x[0, 0])["h"]
        g = so.grad((y * y).sum(), x)
        mapped = so.vmap(lambda row: layer(row, scale=3)["h"])(x)
        return [y, g, so.grad(g.sum(), w), so.jvp(y, x, x), mapped]

    outputs = so.function([x], results(so.checkpoint) + results(lambda fn: fn), target=target)(
        rng.normal(size=(4, 3))
    )
    for ours, plain in zip(outputs[:5], outputs[5:], strict=True):
        assert_allclose(ours, plain, rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("target", "reverse", "steps"),
    [("c", False, None), ("numpy", True, None), ("numpy", False, 11), ("c", True, 16)],
)
def test_a_scan_with_checkpoints_is_the_same_scan(target, reverse, steps):
    xs, w = st.matrix("xs", shape=(steps, 2)), so.shared(0.7)

    def results(checkpoint):
        def step(carry, x):
            h = st.tanh(carry["h"] * w + x)
            return {"h": h, "turns": carry["turns"] + 1}, (h.sum(), h * carry["turns"])

        last, (sums, ys) = so.scan(
            step, {"h": st.ones(2), "turns": 0}, xs, reverse=reverse, checkpoint=checkpoint
        )
        return [last["turns"], ys, *so.grad(last["h"].sum() + (sums * sums).sum() + ys.sum(), [xs, w])]

    f = so.function([xs], results(True) + results(False), target=target)
    for count in [steps] if steps else [0, 1, 3, 4, 5, 37, 100]:
        outputs = f(rng.normal(size=(count, 2)))
        for ours, plain in zip(outputs[:4], outputs[4:], strict=True):
            assert_allclose(ours, plain, rtol=1e-11, atol=1e-13, strict=True)


def test_a_scan_with_checkpoints_checks_its_steps():
    a, b, n = st.vector("a"), st.vector("b"), st.scalar("n", dtype="int64")
    total = so.scan(lambda c, x: (c + x[0] * x[1], None), 0.0, (a, b), checkpoint=True)[0]
    power = so.scan(lambda c, _: (c * 2, None), 1.0, length=n, checkpoint=True)[0]
    f = so.function([a, b, n], [total, power], target="numpy")
    assert f([1, 2], [3, 4], 10) == [11, 1024]
    with pytest.raises(so.ShapeError, match="equally long"):
        f([1, 2], [3, 4, 5], 1)
    with pytest.raises(so.ShapeError, match="cannot take -1 steps"):
        f([1], [3], -1)


@pytest.mark.parametrize("steps", [4000, None])
def test_a_long_scan_keeps_few_carries(steps):
    h, xs = st.vector("h", shape=(1000,)), st.vector("xs", shape=(steps,))
    last = so.scan(lambda c, x: (st.sin(c + x), None), h, xs, checkpoint=True)[0]
    f = so.function([h, xs], so.grad(last.sum(), [h, xs]))
    # The root of the steps is 64. A workspace that has had to grow may be twice what is needed.
    assert workspace(f, np.ones(1000), np.ones(4000)) < 8 * 64 * 8000


def test_layers_with_checkpoints_share_their_memory():
    x, w = st.matrix("x", shape=(256, 32)), so.shared(np.ones((32, 512)))

    def memory(wrap):
        h = x
        for _ in range(8):
            h = wrap(lambda h: st.sin(h @ w) @ w.T)(h)
        with tiling_nothing():
            return workspace(so.function([x], so.grad(h.sum(), w)), np.ones((256, 32)))

    wide = 256 * 512 * 8
    assert memory(so.checkpoint) < 5 * wide < 8 * wide < memory(lambda fn: fn)


def test_numbers_and_lengths_leave_a_checkpoint_as_they_are():
    v = st.vector("v", dtype="float32")
    twice, count, half, share = so.checkpoint(lambda a: (a * 2, a.shape[0], 0.5, 1 / a.shape[0]))(v)
    results = [twice / count, twice * half, twice * share, st.ones(count, "float32") + twice]
    assert [y.dtype for y in results] == ["float32"] * 4
    assert_allclose(so.function([v], results, target="numpy")([1, 3]), [[1, 3], [1, 3], [1, 3], [3, 7]])
    assert so.checkpoint(lambda: 3)() == 3


def test_many_results_leave_a_checkpoint_in_their_places():
    v = st.vector("v")
    results = so.checkpoint(lambda a: {"terms": [a * k if k % 5 else k for k in range(13)]})(v)["terms"]
    assert so.function([v], st.hstack(results), target="numpy")([1.0]).tolist() == list(range(13))


@pytest.mark.parametrize(("rows", "steps"), [(9, 5), (1000, 3000)])
def test_a_lookup_in_a_scan_with_checkpoints_has_the_plain_gradient(rows, steps):
    x, table, tokens = st.vector("x"), st.matrix("table"), st.vector("tokens", dtype="int64")
    arguments = np.ones(4), rng.normal(size=(rows, 4)), rng.integers(rows, size=steps)
    ours, plain = (
        so.function(
            [x, table, tokens],
            so.grad(
                so.scan(lambda h, i: (st.sin(h + table[i]), None), x, tokens, checkpoint=on)[0].sum(), table
            ),
            target="c" if on else "numpy",
        )(*arguments)
        for on in (True, False)
    )
    assert_allclose(ours, plain, rtol=1e-9, atol=1e-13)


def test_a_lookups_gradient_leaves_a_branch_whose_lengths_depend_on_data():
    table, tokens, taken = st.matrix("table"), st.vector("tokens", dtype="int64"), st.scalar(dtype="bool")
    picked = tokens[tokens > 1]
    loss = so.cond(taken, lambda: (table[picked] ** 2).sum(), lambda: table[0].sum())
    f = so.function([table, tokens, taken], so.grad(loss, table))
    assert_allclose(f(np.ones((5, 2)), [0, 2, 2, 4], True)[:, 0], [0, 0, 4, 0, 2])
    assert_allclose(f(np.ones((5, 2)), [0, 2, 2, 4], False)[:, 0], [1, 0, 0, 0, 0])
