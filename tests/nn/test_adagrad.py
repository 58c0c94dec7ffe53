"""Fused Adagrad, against a plain loop over its formula."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS, run_python
from tests.sparse import assert_close, assert_in_place, bag_of_each, draw_bags, every_way, new_arrays

ROWS, EPS = 211, 1e-3
POLICIES = ["sum", "sequential"]


def by_loop(param, moment, indices, lengths, grad, lr, weights, mode, weight_decay, duplicates, approx):
    before, param, moment = (x.astype(np.float64) for x in (param, param, moment))
    sums, weights_grad = {}, np.zeros(len(indices))

    def update(row, u):
        g = u + weight_decay * param[row]
        moment[row] += g * g if moment.ndim == 2 else np.mean(g * g) if len(g) else 0
        param[row] -= lr * g / (np.sqrt(moment[row]) + EPS)

    for j, (row, bag) in enumerate(zip(indices, bag_of_each(lengths), strict=True)):
        u = grad[bag].astype(np.float64) / (lengths[bag] if mode == "mean" else 1)
        weights_grad[j] = u @ (param if approx else before)[row]
        u = u if weights is None else u * weights[j]
        if duplicates == "sequential":
            update(row, u)
        else:
            sums[row] = sums.get(row, 0) + u
    for row, u in sums.items():
        update(row, u)
    return param, moment, weights_grad


class Step:
    """A compiled step on shared variables, which compares each call with the loop."""

    def __init__(self, function, width, dtype="float64", rowwise=False, weighted=False, **options):
        self.rng, self.width, self.dtype, self.weighted = np.random.default_rng(0), width, dtype, weighted
        self.options = {"mode": "sum", "weight_decay": 0.0, "duplicates": "sum", "approx": False} | options
        self.param = so.shared(self.normal(ROWS, width), "param")
        self.moment = so.shared(self.normal(*[ROWS, width][: 2 - rowwise]) ** 2 + 0.5, "moment")
        indices, lengths = st.vector("indices", dtype="int32"), st.vector("lengths", dtype="int16")
        grad, weights, lr = st.matrix("grad", dtype=dtype), st.vector("weights", dtype=dtype), st.scalar("lr")
        arguments = [indices, lengths, grad, lr]
        new = so.nn.fused_adagrad(
            self.param,
            self.moment,
            *arguments,
            weights=weights if weighted else None,
            eps=EPS,
            **self.options,
        )
        assert (new.weights_grad is not None) == weighted
        updates = {self.param: new.param, self.moment: new.moment}
        self.f = function([*arguments, weights], new.weights_grad, updates=updates)

    def normal(self, *shape):
        return self.rng.standard_normal(shape, self.dtype)

    def state(self):
        return [self.param.get_value(), self.moment.get_value()]

    def check(self, bags):
        indices, lengths = draw_bags(self.rng, ROWS, bags)
        arguments, weights = (indices, lengths, self.normal(bags, self.width), 0.1), self.normal(len(indices))
        expected = by_loop(*self.state(), *arguments, weights if self.weighted else None, **self.options)
        weights_grad = self.f(*arguments, weights)
        for found, wanted in zip(self.state() + [weights_grad] * self.weighted, expected, strict=False):
            assert found.dtype == self.dtype
            assert_close(found, wanted)


FORMS = [("sum", False, False), ("sum", True, True), *(("sequential", *x) for x in [(0, 0), (1, 0), (1, 1)])]
# Between them, these put every value of an option with every value of each other one.
SETTINGS = [
    ("float32", 64, False, "sum", 0.0),
    ("float64", 3, False, "mean", 0.1),
    ("float32", 17, True, "mean", 0.0),
    ("float64", 200, True, "sum", 0.0),
    ("float32", 1, True, "sum", 0.1),
]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("form", "setting"), list(itertools.product(FORMS, SETTINGS)), ids=str)
def test_every_option(target, form, setting):
    (duplicates, weighted, approx), (dtype, width, rowwise, mode, decay) = form, setting
    options = {"mode": mode, "weight_decay": decay, "duplicates": duplicates, "approx": approx}
    step = Step(
        lambda *a, **k: so.function(*a, **k, target=target), width, dtype, rowwise, weighted, **options
    )
    for bags in (9, 0, 2, 300):
        step.check(bags)
    if target == "c":
        assert_in_place(step.f, ROWS)
        count = step.f.graph.inputs[0].type.shape[0]
        assert width == 1 or (count, width) not in new_arrays(step.f)


@every_way
@pytest.mark.parametrize("duplicates", POLICIES)
def test_arguments_that_are_not_shared_are_left_alone(function, duplicates):
    param, moment, grad = st.matrix("param"), st.tensor("moment", shape=(None,)), st.matrix("grad")
    indices, lengths, decay = st.vector(dtype="uint8"), st.vector(dtype="uint64"), st.scalar("decay")
    new = so.nn.fused_adagrad(
        param, moment, indices, lengths, grad, 0.1, eps=EPS, weight_decay=decay, duplicates=duplicates
    )
    f = function([param, moment, indices, lengths, grad, decay], new[:2])
    rng = np.random.default_rng(0)
    for rows, width, bags in [(20, 5, 8), (1, 1, 4), (4, 0, 5), (0, 3, 2)]:
        state = [rng.standard_normal((rows, width)), rng.random(rows)]
        batch = [*draw_bags(rng, max(rows, 1), bags), rng.standard_normal((bags, width))]
        expected = by_loop(*state, *batch, 0.1, None, "sum", 0.3, duplicates, False)
        copies = [x.copy() for x in state]
        for found, wanted in zip(f(*state, *batch, 0.3), expected, strict=False):
            assert_close(found, wanted)
        assert all(map(np.array_equal, state, copies))


@pytest.mark.parametrize("duplicates", POLICIES)
def test_after_the_forward_pass_and_with_the_old_moment_returned(duplicates):
    rng = np.random.default_rng(0)
    start, batch = (rng.standard_normal((ROWS, 8)), rng.random((ROWS, 8))), draw_bags(rng, ROWS, 30)
    param, moment = map(so.shared, start)
    indices, lengths = st.vector(dtype="int64"), st.vector(dtype="int64")
    pooled = so.nn.embedding_bag(param, indices, lengths)
    new = so.nn.fused_adagrad(param, moment, indices, lengths, pooled, 0.1, eps=EPS, duplicates=duplicates)
    f = so.function([indices, lengths], [pooled, moment], updates={param: new.param, moment: new.moment})
    grad, old = f(*batch)
    assert_array_equal(old, start[1])
    expected = by_loop(*start, *batch, grad, 0.1, None, "sum", 0.0, duplicates, False)
    assert_close(param.get_value(), expected[0])
    assert_close(moment.get_value(), expected[1])


def test_summed_duplicates_are_dense_adagrad_in_one_kernel():
    step = Step(so.function, 16)
    assert sum(bool(node.op.destroy_map) for node in step.f.graph.toposort()) == 1
    (indices, lengths), grad = draw_bags(step.rng, ROWS, 40), step.normal(40, 16)
    param, moment = step.state()
    dense = np.zeros_like(param)
    np.add.at(dense, indices, np.repeat(grad, lengths, 0))
    step.f(indices, lengths, grad, 0.1, [])
    assert_close(step.param.get_value(), param - 0.1 * dense / (np.sqrt(moment + dense**2) + EPS))


def test_sequential_updates_do_not_depend_on_the_threads():
    code = """
        import hashlib
        from tests.nn.test_adagrad import Step
        step = Step(so.function, 32, "float32", duplicates="sequential")
        step.check(4000)
        print(hashlib.sha1(step.param.get_value()).hexdigest())
    """
    assert run_python(code, SYMOP_NUM_THREADS="1") == run_python(code, SYMOP_NUM_THREADS="5")


@every_way
@pytest.mark.parametrize("duplicates", POLICIES)
def test_a_bad_batch_changes_nothing(function, duplicates):
    step = Step(function, 4, weighted=True, duplicates=duplicates, approx=True)
    before = step.state()
    for indices, lengths, shape, weights, error, message in [
        ([0, 1, ROWS], [1, 2], (2, 4), 3, IndexError, f"{ROWS}.*param.*{ROWS}"),
        ([0, 1, -1], [1, 2], (2, 4), 3, IndexError, "-1"),
        ([0, 1, 2], [4, -1], (2, 4), 3, ValueError, r"lengths\[1\] is -1"),
        ([0, 1, 2], [1, 1], (2, 4), 3, ValueError, "3, but add up to 2"),
        ([0, 1, 2], [1, 2], (1, 4), 3, so.ShapeError, "grad has length 1 on axis 0, but lengths has 2"),
        ([0, 1, 2], [1, 2], (2, 1), 3, so.ShapeError, "length 1 on axis 1, but param has 4"),
        ([0, 1, 2], [1, 2], (2, 4), 1, so.ShapeError, "weights"),
    ]:
        with pytest.raises(error, match=message):
            step.f(indices, lengths, np.ones(shape), 0.1, np.ones(weights))
        assert all(map(np.array_equal, step.state(), before))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"duplicates": "last"}, ValueError, "duplicates"),
        ({"mode": "max"}, ValueError, "mode"),
        ({"moment": np.zeros((5, 2))}, so.ShapeError, "length 2 on axis 1"),
        ({"moment": np.zeros(4)}, so.ShapeError, "length 4 on axis 0"),
        ({"moment": 0.0}, so.ShapeError, "moment must have the table's shape"),
        ({"moment": np.zeros(5, "float32")}, TypeError, "float32"),
        ({"grad": np.ones(3)}, so.ShapeError, "a row for each bag"),
        ({"lr": [0.1, 0.2]}, so.ShapeError, "lr must be a scalar"),
    ],
)
def test_mistakes_are_found_while_building(change, error, message):
    arguments = {"param": np.ones((5, 3)), "moment": np.zeros(5), "grad": np.ones((1, 3)), "lr": 0.1}
    with pytest.raises(error, match=message):
        so.nn.fused_adagrad(indices=[0, 1], lengths=[2], **arguments | change)


def check_any_rank(function, duplicates):
    """Tables of rank 1 and 3 are updated as their flattened forms are, with a rate of shape (1,)."""
    rng, (indices, lengths) = np.random.default_rng(0), draw_bags(np.random.default_rng(1), ROWS, 9)
    weights, lr = rng.normal(size=len(indices)), st.vector("lr")
    options = {"mode": "mean", "weight_decay": 0.1, "duplicates": duplicates, "approx": True}
    outputs, updates, expected = [], {}, []
    for rest, rowwise in [((), False), ((2, 5), False), ((2, 5), True)]:
        param, grad = rng.normal(size=(ROWS, *rest)), rng.normal(size=(9, *rest))
        moment = rng.uniform(1, 2, size=(ROWS,) if rowwise else param.shape)
        flat = param.reshape(ROWS, -1), moment if rowwise else moment.reshape(ROWS, -1)
        rows = flat[0][indices] * weights[:, None]
        pooled = [rows[np.equal(bag_of_each(lengths), k)].sum(0) / max(n, 1) for k, n in enumerate(lengths)]
        by_rule = {**options, "approx": duplicates == "sequential"}
        expected.append(
            [pooled, *by_loop(*flat, indices, lengths, grad.reshape(9, -1), 0.1, weights, **by_rule)]
        )
        w, m = so.shared(param), so.shared(moment)
        new = so.nn.fused_adagrad(w, m, indices, lengths, grad, lr, weights=weights, eps=EPS, **options)
        outputs += [so.nn.embedding_bag(w, indices, lengths, "mean", weights), new.weights_grad]
        assert outputs[-2].ndim == param.ndim
        updates |= {w: new.param, m: new.moment}
    f = function([lr], outputs, updates=updates)
    results, state = f([0.1]), [x.get_value() for x in updates]
    for k, wanted in enumerate(expected):
        for ours, theirs in zip(
            [results[2 * k], *state[2 * k : 2 * k + 2], results[2 * k + 1]], wanted, strict=True
        ):
            np.testing.assert_allclose(ours.ravel(), np.ravel(theirs), rtol=1e-12, atol=1e-13)
    with pytest.raises(so.ShapeError):
        f([0.1, 0.2])
    return f


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("duplicates", POLICIES)
def test_tables_of_any_rank(duplicates, target):
    f = check_any_rank(partial(so.function, target=target), duplicates)
    assert "then copied to" not in f.explain(full=True)
