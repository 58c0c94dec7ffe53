"""One program serves every size, and a variant serves each pattern of lengths that turn out to be 1."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.functions.function as function_module
import symop.tensor as st
from tests.helpers import TARGETS, formula

on_every_target = pytest.mark.parametrize("target", TARGETS)
x, y, z = st.vector("x"), st.vector("y"), st.vector("z")


@pytest.fixture
def builds(monkeypatch):
    """The programs that have been built."""
    made, build = [], function_module.build_variant

    def recording(*arguments):
        made.append(build(*arguments))
        return made[-1]

    monkeypatch.setattr(function_module, "build_variant", recording)
    return made


def test_lengths_that_meet_are_assumed_equal():
    f = so.function([x, y], so.grad((x * y).sum(), x), target="numpy")
    assert formula(f.graph.outputs[0]) == "y"


@on_every_target
def test_a_new_size_is_not_compiled(target, builds):
    f = so.function([x, y], so.grad((x * y).sum(), x), target=target)
    for n in (5, 1, 0, 1000):
        assert_array_equal(f(np.ones(n), np.arange(n)), np.arange(n))
    assert len(builds) == 1
    for n in (5, 0, 1000):
        assert f([1], np.arange(n)).tolist() == [n * (n - 1) / 2]
        assert f([1, 1], [3, 4]).tolist() == [3, 4]
    assert len(builds) == 2


@on_every_target
def test_a_derived_length_of_one(target, builds):
    f = so.function([x], [x - x[:1], so.grad(((x - x[:1]) ** 2).sum(), x)], target=target)
    for n in (3, 1, 0, 40):
        gaps = 3.0 * np.arange(n)
        assert_array_equal(f(gaps + 7), [gaps, 2 * gaps - 2 * gaps.sum() * (gaps == 0)])
    assert len(builds) <= 2


FORMULAS = [
    lambda xp, x, y, z: x + y + z,
    lambda xp, x, y, z: x[1:] * y + z[:-1],
    lambda xp, x, y, z: x[1:] + x + y.sum() + z[::2].sum(),
    lambda xp, x, y, z: x[::2] + x[1::2] + y[:2] * z[-1:],
    lambda xp, x, y, z: xp.concatenate([x, y]) - z,
    lambda xp, x, y, z: xp.concatenate([x, x]) * xp.concatenate([y, z, y]),
    lambda xp, x, y, z: xp.concatenate([x, y]) * x + z,
    lambda xp, x, y, z: xp.outer(x, y).ravel() + z,
    lambda xp, x, y, z: xp.outer(x, y).ravel() + x * z,
    lambda xp, x, y, z: xp.outer(x, y) + xp.outer(y, z),
    lambda xp, x, y, z: (x + y) @ z,
    lambda xp, x, y, z: x[:2] + xp.ones(3) + x + y + z,
    lambda xp, x, y, z: (z + xp.ones(3)) * ((y[::2] + y) @ (z + y)) + x,
    lambda xp, x, y, z: x.reshape(2, -1) + y + z[:, None],
    lambda xp, x, y, z: xp.where(x > 1, y, np.ones(3)) * z,
    lambda xp, x, y, z: xp.broadcast_to(x, y.shape) + z[0],
    lambda xp, x, y, z: (x[1:][::2] * y[2:]).max() + z[:3] * z[1:],
]


@pytest.mark.parametrize("form", FORMULAS)
def test_every_small_shape_works_or_fails_as_in_numpy(form):
    assert_as_in_numpy(form, 5)


def random_vector(rng, xp, operands, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(operands)
    a, b = random_vector(rng, xp, operands, depth - 1), lambda: random_vector(rng, xp, operands, depth - 1)
    part = rng.choice([np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[:2], np.s_[-1:], np.s_[2::-1]])
    choices = [lambda: a + b(), lambda: a - b(), lambda: a[part] + b(), lambda: a[part], lambda: a + a @ b()]
    choices += [lambda: xp.concatenate([a, b()]), lambda: xp.outer(a, b()).ravel(), lambda: a + xp.ones(3)]
    return rng.choice(choices)()


@pytest.mark.parametrize("seed", [*range(60), 298, 305, 421, 554, 619, 1175, 2754])
def test_random_equations_between_lengths(seed):
    assert_as_in_numpy(lambda xp, *operands: random_vector(random.Random(seed), xp, operands, 3), 4)


def assert_as_in_numpy(form, limit, target="numpy"):
    try:
        f = so.function([x, y, z], form(st, x, y, z), target=target)
    except so.ShapeError:
        # Then no shapes at all may work.
        f = None
    for lengths in itertools.product(range(limit), repeat=3):
        values = [np.arange(1.0, n + 1) for n in lengths]
        try:
            expected = form(np, *values)
        except (ValueError, IndexError):
            if f is not None:
                with pytest.raises((so.ShapeError, so.IndexingError)):
                    f(*values)
        else:
            assert f is not None, lengths
            assert_array_equal(f(*values), expected, err_msg=str(lengths), strict=True)


def test_a_named_length_does_not_broadcast():
    a, b = st.vector("a", shape=("n",)), st.vector("b", shape=("n",))
    with pytest.raises(so.ShapeError, match=r"b has length 1 on axis 0, but n is 2 \(from a, axis 0\)"):
        so.function([a, b], a + b, target="numpy")([1, 2], [1])


def test_a_graph_that_no_shape_can_satisfy():
    with pytest.raises(so.ShapeError, match="cannot multiply matrices"):
        so.function([x], [x @ np.ones(3), x @ np.ones(4)], target="numpy")


@on_every_target
def test_lengths_that_depend_on_data(target):
    n, w = st.scalar("n", dtype="int64"), so.shared(0.0)
    kept = x[x > 0]
    outputs = [kept * x[x > 0], st.arange(n), st.outer(kept, kept).sum(0), so.grad((kept**2).sum(), x)]
    f = so.function([x, n], outputs, updates={w: w + 1}, target=target)
    # The longer calls outgrow the workspace, and must still be applied once.
    for size in (4, 0, 3000, 1):
        value = np.arange(size) % 3 - 1.0
        ones = value[value > 0]
        expected = [ones, np.arange(100 * size), ones * len(ones), 2 * value.clip(0)]
        for found, wanted in zip(f(value, 100 * size), expected, strict=True):
            assert_array_equal(found, wanted, strict=True)
    assert w.get_value() == 4


@on_every_target
def test_a_length_of_one_stretches_to_one_that_depends_on_data_but_not_the_reverse(target):
    total = x[x > 0] + y
    f = so.function([x, y], [total, so.grad(total.sum(), y)], target=target)
    for arguments, expected in [
        (([1, 2, -1], [10, 20]), [[11, 22], [1, 1]]),
        (([1, 2, -1], [10]), [[11, 12], [2]]),
        (([-1], [10]), [[], [0]]),
        (([-1], []), [[], []]),
    ]:
        assert [result.tolist() for result in f(*arguments)] == expected
    with pytest.raises(so.ShapeError, match="does not broadcast") as caught:
        f([1, -1], [1, 2, 3])
    assert f"cannot add: {total.owner.inputs[0]} has length 1" in str(caught.value)


def test_a_dropped_node_leaves_no_length_that_was_assumed_away():
    a, b = st.matrix("a"), st.matrix("b")
    outputs = [so.stop_gradient(a.ravel()), so.stop_gradient(b.ravel()), a + b]
    assert so.function([a, b], outputs, target="numpy")([[1, 2]], [[3, 4]])[1].tolist() == [3, 4]
