"""What a loop costs in memory, copies and code."""

import re
import tracemalloc

import numpy as np
import pytest

import symop as so
import symop.tensor as st

n = st.scalar("n", dtype="int64")


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"exclude": ["loops"]}], ids=str)
def test_a_running_sum_takes_no_memory_for_its_steps(options):
    (_, total), _ = so.scan(lambda c, _: ((c[0] + 1, c[1] + c[0] * 0.5), None), (0, 0.0), length=n)
    f = so.function([n], total, **options)
    assert f(3) == 1.5
    tracemalloc.start()
    try:
        found, peak = f(10**8), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found == 10**8 * (10**8 - 1) / 4
    assert peak < 10**6


def test_the_code_does_not_grow_with_the_steps():
    def source(steps):
        a, x = st.scalar("a"), st.vector("x", shape=(steps,))
        last, _ = so.scan(lambda c, e: (st.tanh(a * c + e), None), 0.0, x)
        return so.function([a, x], [last, so.grad(last, a)]).source

    assert re.sub(r"\d+", "", source(2**18)) == re.sub(r"\d+", "", source(2**26))


def edit(table, at):
    return table.at[at].add(table[at - 1] + 1)


@pytest.mark.parametrize(
    "body",
    [
        edit,
        lambda table, at: edit(edit(table, at), at + 1),
        lambda table, at: so.cond(table[at] < 5, lambda: edit(table, at), lambda: table),
        lambda table, at: so.scan(lambda c, _: (edit(c, at), None), table, length=2)[0],
    ],
    ids=["once", "twice", "in_a_branch", "in_a_loop"],
)
def test_changing_an_element_of_a_carry_does_not_copy_it(body):
    def step(c, _):
        table = body(*c)
        return (table, table[c[1]].astype("int64") % 7), st.exp(table[0])

    x = st.vector("x", shape=(1000,))
    (table, _), ys = so.scan(step, (x, 0), length=9)
    f, reference = (so.function([x], [table, ys], target=target) for target in ("c", "numpy"))
    for pair in zip(f(np.zeros(1000)), reference(np.zeros(1000)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-14)
    # No other array of that size exists for it to be copied to.
    assert not re.search(r"1000\] in slot", f.explain()), f.explain()
