"""Slices that move along with a loop, and inner regions that do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st

DATA, STARTS = np.arange(1.0, 11) ** 2, np.array([2, 3, 2])


def stacked(function, xs):
    return so.scan(lambda c, i: (c, function(i)), 0.0, xs)[1]


def concatenate(parts):
    return (st if isinstance(parts[0], so.Variable) else np).concatenate(parts)


WINDOWS = [
    lambda x, i, k, t: x[i : i + 2],
    lambda x, i, k, t: x[i - 2 : i + 1],
    lambda x, i, k, t: x[2 * i : (i + 1) * 2] * x[i : 2 + i],
    lambda x, i, k, t: x[i : i + 1] * t,
    lambda x, i, k, t: np.ones(3) * x[i : i + 1],
    lambda x, i, k, t: x[i : i + 5 : 2],
    lambda x, i, k, t: x[i + 3 : i : -1],
    lambda x, i, k, t: x[-i - 2 : -i],
    lambda x, i, k, t: x[i : i - 1],
    lambda x, i, k, t: x[i : i + k],
    lambda x, i, k, t: x[i * k : (i + 1) * k],
    lambda x, i, k, t: x[i : i + t.shape[0]],
    lambda x, i, k, t: x[t[i - 2] : t[i - 2] + 2],
    lambda x, i, k, t: x.reshape(2, -1)[:, i : i + 2],
    lambda x, i, k, t: x[i : i + 4][i - 2 : i],
    lambda x, i, k, t: concatenate([x[i : i + 2], x[i + 1 : i + 4]]),
]


def test_windows_in_a_scan(function):
    x, starts = st.vector("x"), st.vector("starts", dtype="int64")
    k, t = st.scalar("k", dtype="int32"), st.vector("t", dtype="int64")
    ys = stacked(lambda i: [window(x, i, k, t) for window in WINDOWS], starts)
    found = function([x, starts, k, t], ys)(DATA, STARTS, 2, [4, 0, 1])
    for window, y in zip(WINDOWS, found, strict=True):
        assert_array_equal(y, [window(DATA, i, 2, np.array([4, 0, 1])) for i in STARTS], strict=True)


def test_a_window_that_must_be_whole_and_one_that_need_not(function):
    x, starts, j = st.vector("x"), st.vector("starts", dtype="int64"), st.scalar("j", dtype="int64")
    f = function([x, starts], stacked(lambda i: x[i : i + 2], starts))
    assert_array_equal(f([1, 2, 3], [0, 1, -3]), [[1, 2], [2, 3], [1, 2]])
    assert f([], []).shape == (0, 2)
    for start in (2, 3, 2**63 - 1, -1, -2, -4):
        with pytest.raises(so.ShapeError, match="cut short"):
            f([1, 2, 3], [0, start])
    clamped = function([x, starts, j], [stacked(lambda i: x[i : i + 2].sum(), starts), x[j : j + 2]])
    assert [y.tolist() for y in clamped([1, 2, 3], [1, 2, 3], 2)] == [[5, 3, 0], [3]]


def overlapping(loop, x, w):
    """Reads, adds to and sets windows, and so has to be differentiated through each."""

    def step(b, i):
        return b.at[i : i + 2].add(st.sin(x[i + 1 : i + 3]) * w).at[i + 1 : i + 3].set(b[i : i + 2] ** 2)

    return loop(step, x / 100).sum()


def unrolled(step, b):
    return step(step(step(b, 0), 1), 2)


def by_scan(step, b):
    return so.scan(lambda b, i: (step(b, i), None), b, st.arange(3))[0]


def by_while(step, b):
    return so.while_loop(lambda s: s[1] < 3, lambda s: (step(*s), s[1] + 1), (b, 0), max_steps=5)[0]


def test_gradients_through_windows(function):
    x, w = st.vector("x"), st.vector("w", shape=(2,))
    costs = [overlapping(loop, x, w) for loop in (unrolled, by_scan, by_while)]
    costs += [(stacked(lambda i: x[i : i + 2] * w, st.arange(3)) ** 2).sum()]
    costs += [sum(((x[i : i + 2] * w) ** 2).sum() for i in range(3))]
    found = function([x, w], [st.concatenate([y[None], *so.grad(y, [x, w])]) for y in costs])(DATA, [1, 2])
    assert_allclose(found[1:4], [found[0], found[0], found[4]])


def test_windows_nested_batched_differentiated_twice_and_saved(tmp_path):
    x, starts = st.vector("x"), st.vector("starts", dtype="int64")
    grid = np.array([[DATA[i + j : i + j + 2] for j in STARTS] for i in STARTS])
    cubes = (stacked(lambda i: x[i : i + 2], starts) ** 3).sum()
    outputs = [
        stacked(lambda i: stacked(lambda j: x[i + j : i + j + 2], starts), starts),
        stacked(lambda i: so.vmap(lambda j: x[i + j : i + j + 2])(starts), starts),
        so.vmap(lambda i: stacked(lambda j: x[i + j : i + j + 2], starts))(starts),
        stacked(lambda i: stacked(lambda j: x[i : i + 2], starts), starts),
        stacked(
            lambda i: so.cond(i > 2, lambda: x[i : i + 2], lambda: x[i + 9 : i + 11][:0].sum() + x[:2]),
            starts,
        ),
        st.diag(so.hessian(cubes, x)),
    ]
    expected = [grid, grid, grid, [[DATA[i : i + 2]] * 3 for i in STARTS], [DATA[:2], DATA[3:5], DATA[:2]]]
    expected += [6 * DATA * [0, 0, 2, 3, 1, 0, 0, 0, 0, 0]]
    f = so.function([x, starts], outputs, target="numpy")
    f.save(tmp_path / "f")
    for each in (f, so.load(tmp_path / "f", target="numpy")):
        for y, wanted in zip(each(DATA, STARTS), expected, strict=True):
            assert_array_equal(y, wanted)


def test_a_slice_whose_width_moves_is_still_refused():
    x = st.vector("x")
    for window in (lambda i: x[i : 2 * i], lambda i: x[i:], lambda i: x[i : i + i % 2]):
        with pytest.raises(so.ShapeError, match="depends on data"):
            stacked(window, st.arange(3))


def test_an_inner_region_that_is_the_same_at_every_step(function):
    x, s = st.vector("x"), st.vector("s")
    regions = [
        lambda: so.scan(lambda d, _: (st.sin(d), None), x[0], length=3)[0],
        lambda: so.while_loop(lambda d: d < 3, lambda d: 2 * d, x[0], max_steps=9),
        lambda: so.cond(x[1] > 0, lambda: st.exp(x).sum(), lambda: st.sum(x)),
        lambda: so.scan(lambda d, e: (d * e, None), st.check(st.sum(x), st.sum(x) > 0), x)[0],
    ]
    values = np.array([np.sin(np.sin(np.sin(1))), 4, np.exp(1) + np.exp(2), 6])
    outputs = []
    for region in regions:
        total, terms = so.scan(lambda c, e, region=region: (c + e * region(), st.exp(e * region())), 0.0, s)
        outputs.append(st.stack([total, terms.sum(), so.grad(total, s)[0]]))
    expected = np.transpose([3 * values, np.exp(values) + np.exp(2 * values), values])
    assert_allclose(function([x, s], outputs)([1, 2], [1, 2]), expected)
