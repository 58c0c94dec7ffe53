"""What goes wrong in a loop is named with its line, and what does not run cannot go wrong."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st

a, n = st.scalar("a"), st.scalar("n", dtype="int64")
x, y, i = st.vector("x"), st.vector("y"), st.vector("i", dtype="int64")
three = st.vector("three", shape=(3,))


def stays(c, _):
    return c, None


@pytest.mark.parametrize(
    "error, text, build",
    [
        (so.DTypeError, "carry n must keep its dtype", lambda: so.scan(lambda c, e: (c + e, None), n, x)),
        (so.ShapeError, "carry a must keep its shape", lambda: so.scan(lambda c, e: (c + x, None), a, x)),
        (so.ShapeError, "is 3 and then 2", lambda: so.while_loop(st.any, lambda c: c[1:], three)),
        (so.ArgumentError, "keep its structure", lambda: so.scan(lambda c, e: ((c, c), None), a, x)),
        (so.ArgumentError, "must return a pair", lambda: so.scan(lambda c, e: c, a, x)),
        (so.ArgumentError, "needs xs", lambda: so.scan(stays, a)),
        (so.ShapeError, "a, which is a scalar", lambda: so.scan(stays, a, a)),
        (so.ShapeError, "three has 3 steps, not 4", lambda: so.scan(stays, a, three, length=4)),
        (so.ShapeError, "cannot take -1 steps", lambda: so.scan(stays, a, length=-1)),
        (so.DTypeError, "must be an integer", lambda: so.scan(stays, a, length=a)),
        (so.ShapeError, "depends on data inside", lambda: so.scan(lambda c, e: (c, x[x > e]), a, x)),
        (so.ShapeError, "must be a scalar", lambda: so.while_loop(lambda c: c > 0, st.sin, x)),
        (so.InvalidValueError, "cannot be negative", lambda: so.while_loop(st.any, st.sin, x, max_steps=-1)),
        (so.ArgumentError, "must be callables", lambda: so.cond(a > 0, a, a)),
        (so.DTypeError, "the same dtype", lambda: so.cond(a > 0, lambda: a, lambda: n)),
        (so.ShapeError, "the same shape", lambda: so.cond(a > 0, lambda: three, lambda: three[1:])),
        (so.ArgumentError, "the same structure", lambda: so.cond(a > 0, lambda: a, lambda: (a, a))),
    ],
)
def test_refused_when_built(error, text, build):
    with pytest.raises(error, match=rf"(?s){text}.*test_errors.py:{build.__code__.co_firstlineno}\b"):
        build()


def test_a_failure_at_the_call_names_its_line_and_changes_nothing(function):
    w, count = so.shared(np.zeros(100), "w"), so.shared(0, "count")

    def step(c, elements):
        at, value = elements
        value = st.check(value, value > 0, "values must be positive")
        return (c[0].at[at].add(value), c[1][:2] * 2), None

    (new, _), _ = so.scan(step, (w, y), (i, x))
    f = function([i, x, y, n], so.scan(stays, 0, length=n)[0], updates={w: new, count: count + 1})
    for arguments, error, text in [
        (([0, 100], [1, 1], [0, 0], 0), IndexError, r"index 100 is out of range.*\n.*\.add\(value\)"),
        (([0, 1], [1, -1], [0, 0], 0), ValueError, r"must be positive\n.*st.check"),
        (([0, 1], [1], [0, 0], 0), so.ShapeError, r"equally long, but x has 1 steps, not 2.*\n.*so.scan"),
        (([0], [1], [0, 0, 0], 0), so.ShapeError, r"carry y must keep its shape.* 3 and then 2.*\n.*\[:2\]"),
        (([0], [1], [0, 0], -2), so.ShapeError, r"cannot take -2 steps\n.*length=n"),
    ]:
        with pytest.raises(error, match=text):
            f(*arguments)
        assert not w.get_value().any()
        assert count.get_value() == 0
    f([3, 3], [1, 2], [0, 0], 1)
    assert (w.get_value()[3], count.get_value()) == (3, 1)


def test_nothing_that_can_fail_leaves_a_region(function):
    def risky(c):
        endless = so.while_loop(lambda d: d < 0, lambda d: d * 1, a)
        return c + y[n] + y[5] + y.max() + st.check(a, a > 0) + st.ones(n).sum() + endless

    results = [
        so.scan(lambda c, e: (risky(c), risky(e)), 1.0, x)[0],
        so.scan(lambda c, e: (c, risky(e)), 1.0, x)[1].sum() + 1,
        so.while_loop(lambda c: c < 0, risky, 1.0),
        so.cond(a > 0, lambda: risky(a), lambda: 1.0),
    ]
    assert function([a, n, x, y], results)(-1, -7, [], []) == [1] * 4


def test_a_branch_that_the_lengths_rule_out_fails_only_if_it_runs(function):
    f = function([a, x, three], [x + three, so.cond(a > 0, lambda: x * x[5], lambda: x * a)])
    assert_array_equal(f(-1, [1, 2, 3], [0, 0, 0])[1], [-1, -2, -3])
    assert_array_equal(f(-1, [4], [0, 0, 0])[1], [-4])
    with pytest.raises(IndexError, match=r"index 5 is out of range for axis 0 of x.*\n.*x\[5\]"):
        f(1, [1, 2, 3], [0, 0, 0])


def test_lengths_need_to_broadcast_only_in_the_branch_that_runs(function):
    f = function([a, x, y], so.cond(a > 0, lambda: (x * y).sum(), lambda: a))
    assert [f(1, [1, 2], [3, 4]), f(1, [1, 2], [3]), f(-1, [1, 2], [3, 4, 5])] == [11, 9, -1]
    with pytest.raises(so.ShapeError, match=r"x has length 2 on axis 0, but y has 3.*\n.*x \* y"):
        f(1, [1, 2], [3, 4, 5])


def test_no_check_is_lost(function):
    def checked(value, k):
        return st.check(value, n != k, f"check {k}")

    unused_output, _ = so.scan(lambda c, e: (c + e, checked(e, 0)), 0.0, x)
    _, only_its_shape = so.scan(lambda c, e: (None, checked(e, 1)), None, x)
    _, repeated = so.scan(lambda c, e: (checked(c, 2), e), a, x)
    nested, _ = so.scan(
        lambda c, e: (c + st.exp(e), so.cond(e > 0, lambda: checked(e, 3), lambda: e)), 0.0, x
    )
    looped = so.while_loop(lambda c: c.sum() < 9, lambda c: checked(c + 1, 4), x)
    f = function([a, n, x], [unused_output, only_its_shape.shape[0], repeated, nested, st.ones_like(looped)])
    assert f(0, 9, [1, 2])[:2] == [3, 2]
    for k in range(5):
        with pytest.raises(ValueError, match=f"check {k}"):
            f(0, k, [1, 2])
