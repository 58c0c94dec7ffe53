"""Keys and samples among the rest of symop: arguments, updates, loops, vmap, gradients, fusion and errors."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop import random
from tests.helpers import TARGETS

KEY = random.key(5)
every_target = pytest.mark.parametrize("target", TARGETS)


def chain(steps):
    """The last key and the samples, when each step splits the key that the one before left."""
    key, samples = KEY, []
    for _ in range(steps):
        key, use = random.split(key)
        samples.append(random.normal(use, 3).eval())
    return key.eval(), np.array(samples)


def step(key, _=None):
    key, use = random.split(key)
    return key, random.normal(use, 3)


@every_target
def test_a_shared_key_advances_with_each_call_and_can_be_seeded_again(target):
    state = so.shared(KEY)
    following, sample = step(state)
    f = so.function([], sample, updates={state: following}, target=target)
    last, expected = chain(3)
    assert np.array_equal([f(), f(), f()], expected) and state.get_value() == last
    state.set_value(KEY)
    assert np.array_equal(f(), expected[0])


@every_target
def test_a_key_is_a_carry(target):
    key = KEY.type("key")
    last, samples = so.function([key], list(so.scan(step, key, length=4)), target=target)(KEY)
    assert last == chain(4)[0] and np.array_equal(samples, chain(4)[1])


@every_target
def test_vmap_over_keys_and_parameters_is_a_loop_over_them(target):
    def draw(key, x):
        return [
            random.uniform(key, (2, 3), low=x, high=x + 2),
            random.normal(key, loc=x, scale=x.sum()),
            random.bernoulli(key, x),
            random.integers(key, (x * 100).astype("int32") + 1),
            random.categorical(key, x, shape=5),
            random.permutation(key, x),
            random.split(random.fold_in(key, x.argmax())),
        ]

    key, x = KEY.type("key"), st.matrix("x", shape=(None, 3))
    rows = np.random.default_rng(0).integers(1, 16, (5, 3)) / 16
    found = so.function([key, x], so.vmap(draw)(random.split(key, x.shape[0]), x), target=target)(KEY, rows)
    for i, one in enumerate(random.split(KEY, 5)):
        for batch, single in zip(found, draw(one, st.constant(rows[i])), strict=True):
            np.testing.assert_array_equal(batch[i], single.eval(), strict=True)


@every_target
def test_gradients_are_those_of_the_reparameterisation(target):
    a, b, w = st.vector("a"), st.scalar("b"), np.arange(12.0).reshape(4, 3)
    samples = random.uniform(KEY, (4, 3), low=a, high=b), random.normal(KEY, (4, 3), loc=a, scale=b)
    costs = [(w * sample).sum() for sample in samples]
    costs.append((a * random.bernoulli(KEY, st.sigmoid(a))).sum() + b * random.categorical(KEY, a))
    at = np.array([-1, 0, 1.5])
    found = so.function([a, b], [g for cost in costs for g in so.grad(cost, [a, b])], target=target)(at, 2)
    u, z = random.uniform(KEY, (4, 3)).eval(), random.normal(KEY, (4, 3)).eval()
    expected = [(w * (1 - u)).sum(0), (w * u).sum(), w.sum(0), (w * z).sum()]
    expected += [u[0] < 1 / (1 + np.exp(-at)), random.categorical(KEY, at).eval()]
    for gradient, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(gradient, wanted, rtol=1e-13)


@every_target
def test_a_shape_may_depend_on_data_and_a_parameter_may_stretch(target):
    x, scale = st.vector("x"), st.vector("scale")
    kept = x[x > 0]
    outputs = [random.uniform(KEY, (2, *kept.shape)), random.normal(KEY, loc=x, scale=scale)]
    values = np.array([1.0, -2, 3, 4])
    table, noisy = so.function([x, scale], outputs, target=target)(values, [2])
    assert np.array_equal(table, random.uniform(KEY, (2, 3)).eval())
    assert np.array_equal(noisy, values + 2 * random.normal(KEY, 4).eval())


def test_permutation_moves_whole_slices():
    x = np.arange(21).reshape(3, 7)
    order = random.permutation(KEY, 7).eval()
    assert np.array_equal(random.permutation(KEY, x, axis=-1).eval(), x[:, order])
    assert np.array_equal(random.permutation(KEY, x.T).eval(), x.T[order])


def test_dtypes_and_shapes_follow_the_parameters():
    x = st.matrix("x", shape=(2, 3), dtype="float32")
    for sample, dtype, shape in [
        (random.uniform(KEY), "float64", ()),
        (random.uniform(KEY, high=x), "float32", (2, 3)),
        (random.normal(KEY, loc=[1, 2]), "float64", (2,)),
        (random.normal(KEY, (4, 2, 3), np.float64, scale=x), "float64", (4, 2, 3)),
        (random.integers(KEY, [[1], [2]], [5, 6, 7], dtype=np.uint16), "uint16", (2, 3)),
        (random.categorical(KEY, x), "int64", (2,)),
        (random.split(KEY, (2, 4)), "uint64", (2, 4)),
    ]:
        assert (sample.dtype, sample.shape) == (dtype, shape)


def test_seeds_of_any_integer_type_name_the_same_key():
    seed = st.scalar("seed", dtype="int8")
    keys = [random.key(-1).eval(), random.key(np.int32(-1)).eval(), random.key(seed).eval({seed: -1})]
    assert keys == [random.key(2**64 - 1).eval()] * 3


def test_a_mask_and_a_monte_carlo_sum_are_never_stored():
    key, x = KEY.type("key"), st.matrix("x")
    for y in st.where(random.bernoulli(key, 0.9, x.shape), x, 0), st.exp(random.normal(key, x.shape)).sum():
        f = so.function([key, x], y)
        (kernel,) = f.graph.toposort()
        assert len(kernel.outputs) == 1 and "so_philox_u64x" in f.source
        assert [stage.buffer for nest in kernel.op.nests for stage in nest.stages] == list(kernel.op.outputs)


BAD = [
    (lambda v: random.uniform(KEY, low=v, high=1), 0.5, [1.0, 2.0, np.nan, -np.inf], "low < high"),
    (lambda v: random.normal(KEY, scale=v), 0.0, [-1.0, np.nan, np.inf], "finite scale"),
    (lambda v: random.bernoulli(KEY, v), 1.0, [-0.1, 1.1, np.nan], r"p in \[0, 1\]"),
    (lambda v: random.integers(KEY, 3, v, dtype="int8"), 128, [3, -5, 129], "low < high.*int8"),
    (lambda v: random.integers(KEY, v, 2**64 - 1, None, "uint64", True), 0, [-1], "low <= high.*uint64"),
]


@every_target
@pytest.mark.parametrize("draw, good, bad, message", BAD, ids=[case[-1] for case in BAD])
def test_a_bad_parameter_is_refused_at_once_or_else_at_the_call(target, draw, good, bad, message):
    v, calls = st.vector("v", dtype=type(good)), so.shared(0)
    f = so.function([v], draw(v), updates={calls: calls + 1}, target=target)
    assert f([good])[0] == draw(good).eval()
    for value in bad:
        with pytest.raises(so.InvalidValueError, match=f"(?s){message}.* is {value}.*test_graphs.py"):
            draw(value)
        with pytest.raises(so.InvalidValueError, match=f"(?s){message}.*test_graphs.py"):
            f([good, value])
    assert calls.get_value() == 1


@every_target
def test_categorical_refuses_logits_that_are_no_distribution(target):
    logits = st.matrix("logits")
    f = so.function([logits], random.categorical(KEY, logits), target=target)
    assert f([[-np.inf, 0], [0, -np.inf]]).tolist() == [1, 0]
    for bad in [[0, 0], [0, np.nan]], [[np.inf, 0]], [[0, 0], [-np.inf, -np.inf]], [[]]:
        with pytest.raises(so.InvalidValueError, match="at least one finite"):
            f(bad)


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda: random.uniform(0, 3), TypeError, r"so.random.key\(seed\)"),
        (lambda: random.normal(random.split(KEY)), ValueError, "one key is needed.*vmap"),
        (lambda: random.key(0.5), TypeError, "a seed must have an integer dtype"),
        (lambda: random.key(2**64), OverflowError, "fit in 64 bits"),
        (lambda: random.split(KEY, -1), ValueError, "cannot be negative"),
        (lambda: random.uniform(KEY, (-2, -3)), ValueError, "cannot be negative"),
        (lambda: random.uniform(KEY, (2.5,)), TypeError, "must be an integer"),
        (lambda: random.uniform(KEY, 3, "int32"), TypeError, "float32 or float64"),
        (lambda: random.uniform(KEY, 3, "float32", 1, 1 + 1e-9), ValueError, "low < high"),
        (lambda: random.uniform(KEY, low=-1e308, high=1e308), ValueError, "finite distance"),
        (lambda: random.uniform(KEY, low=[0, 0], high=[1, 1, 1]), ValueError, "length"),
        (lambda: random.normal(KEY, 3, loc=[1, 2]), ValueError, "cannot broadcast"),
        (lambda: random.normal(KEY, (), loc=[1, 2]), ValueError, "cannot broadcast"),
        (lambda: random.bits(KEY, 3, "int64"), TypeError, "unsigned"),
        (lambda: random.integers(KEY, 0), ValueError, "low is 0 and high is 0"),
        (lambda: random.integers(KEY, 2**70), ValueError, "fits int64"),
        (lambda: random.integers(KEY, 2.0), TypeError, "integer dtype"),
        (lambda: random.integers(KEY, 2, dtype="float32"), TypeError, "integer dtype"),
        (lambda: random.categorical(KEY, 1.0), IndexError, "axis"),
        (lambda: random.permutation(KEY, 2.5), TypeError, "must be an integer"),
    ],
)
def test_a_bad_argument_is_named(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build()
    assert isinstance(caught.value, so.SymopError)
