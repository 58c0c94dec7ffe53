"""Reading or editing a few elements of a large array costs those elements. The plans say so, not a clock."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.codegen.plan.cpu import plan_for_cpu
from symop.codegen.plan.steps import Call, Loop, all_steps
from symop.compile.pipeline import lowered_for_c
from symop.graph.lengths import evaluate, symbols_of
from tests.tensor.harness import EXHAUSTIVE

LARGE = 10**7


def last(step, init, xs):
    return so.scan(lambda c, t: (step(c, t), None), init, xs)[0]


def along(x, step, start=None, first=1):
    return last(step, x if start is None else start, st.arange(first, x.shape[0]))


def lookup(x):
    return along(x, lambda c, t: 0.5 * c + x[t] * x[t - 1], 0.0)


def lookup_in_branches(x):
    return along(
        x, lambda c, t: so.cond(c > 0, lambda: c / 2 + x[t] * x[0], lambda: c + st.sin(x[t - 1])), 0.0
    )


def lookup_of_windows(x):
    return along(x, lambda c, t: 0.5 * c + st.tanh(x[t - 2 : t]).sum(), 0.0, 2)


def edited(b, t, x):
    return b.at[t].set(st.tanh(b[t - 1]) + x[t])


def edit(x):
    return along(x, lambda b, t: edited(b, t, x), st.zeros_like(x))


def edit_and_stack(x):
    return so.scan(lambda b, t: (b := edited(b, t, x), b[t] * b[t - 1]), x, st.arange(1, x.shape[0]))[1]


def edit_in_a_branch(x):
    return along(x, lambda b, t: so.cond(x[t] > 0, lambda: edited(b, t, x), lambda: b), 1.5 * x)


def edit_under_where(x):
    return along(x, lambda b, t: st.where(x[t] > 0, edited(b, t, x), b), 1.5 * x)


def edit_in_a_while_loop(x):
    return so.while_loop(lambda c: c[0] < x.shape[0], lambda c: (c[0] + 1, edited(c[1], c[0], x)), (1, x))[1]


def edit_in_an_inner_loop(x):
    return along(x, lambda b, t: last(lambda d, j: d.at[t].add(st.tanh(d[t - j])), b, st.arange(1, 3)), x, 2)


def swap(x):
    return along(x, lambda b, t: b.at[t].set(b[0]).at[0].set(b[t]))


def read_after_write(x):
    return along(x, lambda b, t: (new := b.at[t].set(st.tanh(b[t - 1]))).at[t - 1].add(new[t] * b[t]))


def through_ravel(x):
    return along(x, lambda b, t: edited(b.ravel(), t, x).reshape(b.shape), st.stack([x, 2 * x], 1))


def through_transpose(x):
    return along(x, lambda b, t: edited(b.T, t, x).T, st.stack([x, 2 * x]))


def column(x):
    return along(x, lambda b, t: b.at[:, t].set(st.tanh(b[:, t - 1])), st.stack([x, 2 * x]))


def part_of_a_row(x):
    return along(x, lambda b, t: b.at[t, 1:].set(st.tanh(b[t - 1, :2])), st.stack([x, 2 * x, x], 1))


def two_carries(x):
    def step(c, t):
        return c[0].at[t].set(st.sin(c[1][t - 1])), c[1].at[t].set(st.cos(c[0][t - 1]))

    return st.add(*along(x, step, (x, 2 * x)))


def pair(x):
    return along(x, lambda b, t: b.at[st.stack([t, t - 1])].set(st.tanh(b[st.stack([t - 1, t])])))


def window(x):
    return along(x, lambda b, t: b.at[t].set(st.tanh(b[t - 2 : t].sum()) + x[t]), x, 2)


def table(x):
    def step(b, t):
        return b.at[t, 1:].set(st.tanh(b[t - 1, :-1])).at[t, 2:40:3].set(b[t - 1, :39:3] / 2)

    return along(x, step, x[:, None] * st.linspace(0, 1, 40))


def repeated_places(x):
    return along(x, lambda b, t: b.at[t * st.arange(40) % 4 + t // 2].set(st.sin(b[t] + st.arange(40))))


def row_after_element(x):
    def step(b, t):
        b = b.at[t, 0].add(b[t - 1].max() / 9).at[t].add(b[t - 1, 1])
        return b, b[t].sum()

    return so.scan(step, st.stack([x, 2 * x, x * x], 1), st.arange(1, x.shape[0]))[1]


MODELS = [
    lookup, lookup_in_branches, lookup_of_windows, edit, edit_and_stack, edit_in_a_branch, edit_under_where,
    edit_in_a_while_loop, edit_in_an_inner_loop, swap, read_after_write, through_ravel, through_transpose,
    column, part_of_a_row, two_carries, pair, window, table, repeated_places, row_after_element,
]  # fmt: skip


def gradient(model, x):
    return so.grad(st.sum(model(x) ** 2), x)


def mapped(model, x):
    return so.vmap(model)(st.stack([x, -x, x / 2]))


WAYS = {
    "value": lambda model, x: model(x),
    "gradient": gradient,
    "gradient_of_one_element": lambda model, x: so.grad(st.ravel(model(x))[-1], x),
    "jvp": lambda model, x: so.jvp(model(x), x, st.cos(x)),
    "vmap": mapped,
    "gradient_of_vmap": lambda model, x: gradient(lambda z: mapped(model, z), x),
    "vmap_of_gradient": lambda model, x: mapped(lambda z: gradient(model, z), x),
    "hessian_times_vector": lambda model, x: so.jvp(gradient(model, x), x, st.cos(x)),
}
# Each model has its gradient, and one other way in turn.
PAIRS = [
    pytest.param(model, WAYS[way], id=f"{model.__name__}-{way}")
    for k, model in enumerate(MODELS)
    for way in (WAYS if EXHAUSTIVE else dict.fromkeys(["gradient", list(WAYS)[k % len(WAYS)]]))
]


def largest_call(inputs, outputs, in_loops=True, **options):
    """The most operations, or bytes copied, in one call of the plan. A length from data counts as 16."""
    f = so.function(inputs, outputs, target="numpy", **options)
    steps = plan_for_cpu(lowered_for_c(f._signature, f._assumptions, f._options), 32).body
    loops = [step for step in all_steps(steps) if isinstance(step, Loop)]
    calls = [step for step in all_steps(loops if in_loops else steps) if isinstance(step, Call)]
    works = [call.arguments[2] if call.function == "so_copy" else call.work for call in calls]
    return max(evaluate(work, dict.fromkeys(symbols_of(work), 16)) for work in works)


@pytest.mark.parametrize("model, way", PAIRS)
def test_a_turn_costs_what_it_touches(model, way):
    x = st.vector("x", shape=(LARGE,))
    copies = (model, way) == (edit_in_an_inner_loop, WAYS["hessian_times_vector"])  # As docs/limits.md says.
    assert (largest_call([x], way(model, x)) > LARGE / 100) == copies


@pytest.mark.parametrize("model, way", PAIRS)
def test_values(model, way):
    x, values = st.vector("x"), np.random.default_rng(0).normal(size=9)
    y = way(model, x)
    expected = so.function([x], y, target="numpy", optimize=False)(values)
    assert_allclose(so.function([x], y)(values), expected, 1e-10, 1e-12)


@pytest.mark.parametrize("model", MODELS)
def test_gradients_against_differences(model):
    x, (values, direction) = st.vector("x"), np.random.default_rng(1).normal(size=(2, 6))
    cost = st.sum(model(x) ** 2)
    f = so.function([x], [cost, so.grad(cost, x) @ direction, so.jvp(cost, x, direction)], target="numpy")
    slope = (f(values + 1e-6 * direction)[0] - f(values - 1e-6 * direction)[0]) / 2e-6
    assert_allclose(f(values)[1:], slope, 1e-6)


#: For each rule, a program that is quadratic without it.
ON_EDITS = {
    "choose_inside_edit": (edit_under_where, "value"),
    "edit_through_view": (through_ravel, "value"),
    "mark_in_part": (edit_under_where, "gradient"),
    "scatter_after_cond": (lookup_in_branches, "gradient"),
    "stack_what_is_read": (through_ravel, "gradient"),
}


@pytest.mark.parametrize("rule", ON_EDITS)
def test_a_rule_is_needed(rule):
    x, (model, way) = st.vector("x", shape=(LARGE,)), ON_EDITS[rule]
    assert largest_call([x], WAYS[way](model, x), exclude=rule) >= LARGE / 100


i, j = st.scalar("i", dtype="int64"), st.scalar("j", dtype="int64")


@pytest.mark.parametrize(
    "update",
    [
        lambda w: w.at[i].set(w[j]).at[j].set(w[i]),
        lambda w: w.at[0].set(w[1]).at[1].set(w[0]),
        lambda w: st.where(i > 0, w.at[i].add(1), w),
        lambda w: so.cond(i > 0, lambda: w.at[i].set(w[j]), lambda: w),
        lambda w: w.ravel().at[i].set(3).reshape(w.shape),
    ],
    ids=["swap", "fixed_swap", "where", "cond", "ravel"],
)
def test_an_update_costs_what_it_touches(update):
    w = so.shared(start := np.arange(400_000.0).reshape(-1, 4))
    assert largest_call([i, j], [], in_loops=False, updates={w: update(w)}) < 1000
    f, plain = so.function([i, j], [], updates={w: update(w)}), so.function([i, j], update(w), target="numpy")
    for arguments in (5, 2), (0, 7), (3, 3):
        w.set_value(start)
        expected = plain(*arguments)
        f(*arguments)
        assert np.array_equal(w.get_value(), expected)


def looked_up(kind, w, ids):
    def step(h, rows):
        return st.tanh(h + w[rows].sum(0) + w[rows[0], 1:3].sum())

    h = st.zeros(4)
    if kind == "cond":
        return so.cond(ids.sum() > 0, lambda: step(h, ids[0]), lambda: h)
    if kind == "while":
        return so.while_loop(lambda c: c[0] < 5, lambda c: (c[0] + 1, step(c[1], ids[c[0]])), (0, h))[1]
    if kind == "scan":
        return last(step, h, ids)
    return last(lambda h, rows: so.cond(h[0] < 0.1, lambda: step(h, rows), lambda: h * w[rows[0]]), h, ids)


@pytest.mark.parametrize("optimiser", [so.optim.sgd, so.optim.adagrad])
@pytest.mark.parametrize("kind", ["scan", "cond", "cond_in_scan", "while"])
def test_a_step_for_lookups_in_a_region_is_sparse(kind, optimiser):
    start, ids = np.random.default_rng(0).normal(size=(500_000, 4)) / 9, st.matrix("ids", dtype="int64")
    tables = []
    for options in {}, {"target": "numpy", "optimize": False}:
        w = so.shared(start)
        updates = optimiser(looked_up(kind, w, ids).sum(), [w], 0.1)
        so.function([ids], [], updates=updates, **options)(np.arange(15).reshape(5, 3) % 7)
        tables.append(w.get_value())
    assert_allclose(tables[0][:7], tables[1][:7], 1e-12)
    assert np.array_equal(tables[0][7:], start[7:]) and not np.array_equal(tables[0][:7], start[:7])
    ids = st.matrix("ids", shape=(5, 3), dtype="int64")
    updates = optimiser(looked_up(kind, w, ids).sum(), [w], 0.1)
    assert largest_call([ids], [], in_loops=False, updates=updates) < len(start) / 10


def test_adagrad_inside_a_scan():
    def step(c, rows):
        g = so.grad((c[0][rows] ** 2).sum(), c[0])
        squares = c[1] + g * g
        return c[0] - 0.1 * g / (st.sqrt(squares) + 1e-8), squares

    w, ids = st.matrix("w", shape=(LARGE, 4)), st.matrix("ids", shape=(100, 3), dtype="int64")
    assert largest_call([w, ids], list(last(step, (w, w * w), ids))) < LARGE / 100
