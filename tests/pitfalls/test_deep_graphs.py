"""The depth of a graph is no limit."""

import copy
import io
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st

each_way = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


def chain(step, y, depth):
    assert sys.getrecursionlimit() <= 3000
    for _ in range(depth):
        y = step(y)
    return y


@each_way
def test_a_deep_expression_is_copied_with_all_that_it_shares(duplicate):
    x = st.scalar("x")
    middle = chain(lambda y: y + x, x, 600)
    end = chain(lambda y: y + x, middle, 600)
    for _ in range(2):
        new_end, new_x, new_middle = duplicate([end, x, middle])
        assert new_x is not x and new_middle.owner.inputs[1] is new_x
        assert new_end.eval({new_middle: 0, new_x: 1}) == 600


@each_way
def test_a_loop_with_a_deep_body_and_checks_is_copied(duplicate):
    x, w, c = st.vector("x"), st.vector("w"), st.constant(1.0)
    y = so.scan(lambda s, _: (chain(lambda t: t + c, s, 400) * w + x[2], None), x, length=2)[0].sum()
    x, w, c, y = duplicate([x, w, c, y])
    f = so.function([x, w], so.graph_replace(y, {c: 2.0}), target="numpy", optimize=False)
    assert f(np.zeros(3), np.ones(3)) == 3 * 1600
    with pytest.raises(so.ShapeError, match="s? has length 3 on axis 0, but w has 2"):
        f(np.zeros(3), np.ones(2))


def test_two_picklers_at_once():
    x, files = st.scalar("x"), [io.BytesIO(), io.BytesIO()]
    first, second = map(pickle.Pickler, files)
    y = chain(st.negative, x, 400)
    for pickler in (first, second):
        pickler.dump([x, y])
    first.dump([x, y + 1])
    unpickler = pickle.Unpickler(io.BytesIO(files[0].getvalue()))
    (x, _), (same, z) = unpickler.load(), unpickler.load()
    assert same is x and z.eval({x: 2}) == 3


def test_deeply_nested_lengths():
    x, data = st.vector("x"), np.arange(9.0)
    steps = [(lambda y: y[::2], x, data), (lambda n: n // 2 + 3, x.shape[0], 9)]
    halved, n = (chain(step, start, 220) for step, start, _ in steps)
    x, halved, n = copy.deepcopy([x, halved, n])
    found = so.function([x], [halved, st.ones(n)], target="numpy", optimize=False)(data)
    assert_allclose(np.concatenate(found), [0, *np.ones(chain(steps[1][0], 9, 220))])
