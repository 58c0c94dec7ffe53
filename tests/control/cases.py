"""Programs with loops and branches, each written once and run both by symop and by plain Python on NumPy."""

from types import SimpleNamespace

import numpy as np

import symop as so
import symop.tensor as st
from symop.graph.trees import flatten
from tests.helpers import Double
from tests.tensor.test_c_op import Axpy


def python_scan(step, init, xs=None, *, length=None, reverse=False):
    sequences, tree = flatten(xs)
    steps = range(len(sequences[0]) if length is None else length)
    carry, ys = init, {}
    for t in steps[::-1] if reverse else steps:
        carry, ys[t] = step(carry, tree.unflatten([x[t] for x in sequences]))
    # With no steps, one on made-up elements tells the outputs' shapes.
    blank = tree.unflatten([np.zeros(x.shape[1:], x.dtype) for x in sequences])
    models, y_tree = flatten(ys[0] if ys else step(init, blank)[1])
    stacks = [np.zeros((len(steps), *np.shape(y)), np.asarray(y).dtype) for y in models]
    for t, y in ys.items():
        for stack, item in zip(stacks, flatten(y)[0], strict=True):
            stack[t] = item
    return carry, y_tree.unflatten(stacks)


def python_while(condition, body, init, *, max_steps=None):
    carry, steps = init, 0
    while (max_steps is None or steps < max_steps) and condition(carry):
        carry, steps = body(carry), steps + 1
    return carry


def python_put(x, index, value, add=False):
    x = x.copy()
    x[index] = x[index] + value if add else value
    return x


PYTHON = SimpleNamespace(
    np=np,
    scan=python_scan,
    while_loop=python_while,
    cond=lambda predicate, if_true, if_false: if_true() if predicate else if_false(),
    put=python_put,
    double=lambda x: 2 * x,
    axpy=lambda y, x: y + 2 * x,
    cube=lambda x: x**3,
)
_scalar = st.scalar()
SYMOP = SimpleNamespace(
    np=st,
    scan=so.scan,
    while_loop=so.while_loop,
    cond=so.cond,
    put=lambda x, index, value, add=False: x.at[index].add(value) if add else x.at[index].set(value),
    double=Double(),
    axpy=Axpy(),
    cube=so.OpFromGraph([_scalar], _scalar**3),
)


def arguments(steps, width, seed=0):
    """Values for what every case is given."""
    random = np.random.default_rng(seed)
    return SimpleNamespace(
        a=np.array(random.uniform(0.3, 0.9)),
        x=random.standard_normal(steps),
        m=random.standard_normal((steps, width)),
        v=random.standard_normal(width),
        w=random.standard_normal((width, width)) / 2,
        i=random.integers(-width, width, steps),
        n=np.array(steps),
    )


def inputs():
    return SimpleNamespace(
        a=st.scalar("a"),
        x=st.vector("x"),
        m=st.matrix("m"),
        v=st.vector("v"),
        w=st.matrix("w"),
        i=st.vector("i", dtype="int64"),
        n=st.scalar("n", dtype="int64"),
    )


GROUPS = {}


def case(group):
    def register(function):
        GROUPS.setdefault(group, []).append(function)
        return function

    return register


@case("carries")
def smoothing(k, g):
    return [k.scan(lambda c, x: (g.a * c + x, c * x), 0.0, g.x, reverse=back) for back in (False, True)]


@case("carries")
def structures(k, g):
    def step(carry, x):
        (p, q), seen = carry["pair"], carry["seen"]
        new = {"pair": (q + x["row"][0], p * g.a), "seen": seen | (x["x"] > 1), "none": None}
        return new, {"both": (p, None, x["row"][0] * x["x"]), "seen": seen}

    return k.scan(step, {"pair": (g.v, 2 * g.v), "seen": False, "none": None}, {"x": g.x, "row": (g.m, None)})


@case("carries")
def swaps_and_aliases(k, g):
    swapped = k.scan(lambda c, _: ((c[1], c[2], c[0]), c[0]), (g.v, -g.v, g.v * g.v), g.x)
    doubled = k.scan(lambda c, x: ((s := c[0] + x, s), (s, s, c[1], x, g.v, 1.5)), (g.v, g.v), g.m)
    viewed = k.scan(lambda c, x: ((c[1][::-1], c[0] + c[1]), c[0][1:]), (g.v, g.v), g.x)
    replaced = k.scan(lambda c, x: ((x, g.v, c[2]), c), (g.v, 2 * g.v, g.a), g.m)
    return swapped, doubled, viewed, replaced, k.scan(lambda c, x: (c.T * g.a + x, None), g.w, g.x)


@case("carries")
def numbers_and_lengths(k, g):
    fibonacci = [
        k.scan(lambda c, _: ((c[1], c[0] + c[1]), c[0]), (0, 1), length=n)
        for n in (0, 1, 6, g.n, g.x.shape[0] + 1, (g.x > 0).sum())
    ]
    counted = k.scan(lambda c, x: (c + g.v.shape[0], g.v.shape[0]), g.x.shape[0], g.x)
    folded = k.np.ones(1, "int64")[0] * 3 % 2
    shifted = k.scan(lambda c, _: (c + folded, None), 0, g.x)
    return fibonacci, counted, shifted, k.scan(lambda c, _: (g.v.shape[0], c), 0, g.x)


@case("moved")
def recurrent(k, g):
    def step(c, x):
        h = k.np.tanh(c[0] @ (g.w * g.a) + x @ g.w.T + k.np.exp(g.v))
        return (h, c[1] - k.np.log(1 + h * h).sum()), (h @ g.w, k.np.sin(x))

    return k.scan(step, (g.v, 0.0), g.m), k.scan(lambda _, x: (None, x * g.v), None, g.m)


@case("moved")
def indexed(k, g):
    def step(c, x):
        table, at = c
        table = k.put(table, x[0], table[at] * x[1], add=True)
        return (k.put(table, at, g.w[at, x[0]]), (at + x[0]) % g.v.shape[0]), (table[at], g.w[x[0]], table[0])

    lookups = k.scan(lambda c, i: (c * g.a + g.w[i], g.v[i]), g.v, g.i)
    return k.scan(step, (g.v, 0), (g.i, g.x)), lookups


@case("moved")
def other_ops(k, g):
    def step(c, x):
        return (k.axpy(c[0][None], k.double(x)[None])[0] / 2, k.cube(k.np.sin(c[1] + x[0]))), k.double(c[0])

    return k.scan(step, (g.v, g.a), g.m)


@case("late")
def lengths_from_data_outside(k, g):
    kept, some = g.m[g.x > 0], g.v[g.v > 0]
    over = k.scan(lambda c, x: (c * g.a + x, k.np.exp(x) * c), g.v, kept)
    carried = k.scan(lambda c, x: (k.np.sin(c) + some * x, c * some.shape[0]), some, g.x)
    return over, carried, k.cond(g.a > 0.6, lambda: some * 2, lambda: k.np.ones(some.shape[0]))


@case("late")
def lengths_from_data_inside(k, g):
    def step(c, x):
        kept = x[x > c]
        inner, ys = k.scan(lambda d, e: (d * g.a + e, k.np.sin(d)), c, kept)
        return k.np.tanh(inner + ys.sum() + (kept * k.np.ones(kept.shape[0])).sum()), kept.shape[0]

    def prefix(c, i):
        return c * g.a + g.v[:i].sum(), k.np.exp(c * g.v)[i:].sum()

    return k.scan(step, g.a, g.m), k.scan(prefix, 0.0, g.i)


@case("nested")
def scans_in_scans(k, g):
    def row(c, x):
        last, ys = k.scan(lambda d, e: (k.np.sin(d * g.a + e[0] * e[1]), d), c[0], (x, c[1]), reverse=True)
        return (last, ys + g.v), ys

    return k.scan(row, (g.a, g.v), g.m)


@case("nested")
def branches_in_loops(k, g):
    def step(c, x):
        return k.cond(
            x[0] > 0,
            lambda: (k.put(c, x[1], k.np.sqrt(abs(x[0])) * g.a), 1.0),
            lambda: k.cond(x[0] < -1, lambda: (c, c.sum()), lambda: (k.put(c, 0, x[0], add=True), g.a)),
        )

    return k.scan(step, g.v, (g.x, g.i))


@case("nested")
def loops_in_branches(k, g):
    def halve(y):
        return k.while_loop(lambda c: c * c > 0.1, lambda c: c * g.a / 2, y, max_steps=20)

    summed = k.cond(
        g.a > 0.6, lambda: k.scan(lambda c, x: (c + halve(x), None), g.a, g.x)[0], lambda: halve(g.a)
    )
    return summed, k.cond(g.v.shape[0] > 5, lambda: g.v[5] * g.v[-6], lambda: -g.a)


@case("whiles")
def whiles(k, g):
    def collatz(c):
        return k.cond(c[0] % 2 == 0, lambda: c[0] // 2, lambda: 3 * c[0] + 1), c[1] + 1

    def sweep(c):
        return c[0] + 1, k.scan(lambda d, x: (k.np.cos(d + x * k.np.exp(g.a)), None), c[1], g.m)[0]

    return (
        k.while_loop(lambda c: c[0] != 1, collatz, (g.n + 1, 0)),
        k.while_loop(lambda c: c[0] < 3, sweep, (0, g.v), max_steps=g.n),
        k.while_loop(lambda c: True, lambda c: (c[1], c[0] * k.np.sin(g.v)), (g.v, g.v), max_steps=3),
        k.while_loop(lambda c: c < k.np.exp(g.a), lambda c: c + k.np.exp(-g.a), g.a, max_steps=0),
    )


@case("whiles")
def bubble_sort(k, g):
    def compare(c, j):
        return k.cond(c[j] > c[j + 1], lambda: k.put(k.put(c, j, c[j + 1]), j + 1, c[j]), lambda: c), None

    def sweep(c):
        return k.scan(compare, c, k.np.arange(c.shape[0] - 1))[0]

    return k.while_loop(lambda c: (c[1:] < c[:-1]).any(), sweep, g.v, max_steps=100)
