"""The samples have the distributions that they claim. The seeds are fixed, so each test always ends alike."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import symop as so
import symop.tensor as st
from symop import random
from tests.helpers import TARGETS

N, LEVEL = 60_000, 1e-3
LOGITS = np.array([[-np.inf, 1, 0, -np.inf, -2, -np.inf], [1000, 1001, 999, 1000, -np.inf, 1002]])


@pytest.fixture(scope="module", params=TARGETS)
def drawn(request):
    key = st.scalar("key", dtype="uint64")
    samplers = {
        "uniform": lambda k: random.uniform(k, N),
        "uniform32": lambda k: random.uniform(k, N, "float32", -2, 5),
        "narrow": lambda k: random.uniform(k, N, "float32", 2**23, 2**23 + 4),
        "normal": lambda k: random.normal(k, 5 * N),
        "normal32": lambda k: random.normal(k, (N, 2), "float32", loc=[1, -4], scale=[0.5, 3]),
        "bernoulli": lambda k: random.bernoulli(k, [0, 0.01, 0.7, 1], (N, 4)),
        "dice": lambda k: random.integers(k, 1, 6, N, endpoint=True),
        "bytes": lambda k: random.integers(k, -128, 128, N, "int8"),
        "wide": lambda k: random.integers(k, 3 * 2**62, shape=N, dtype="uint64"),
        "ragged": lambda k: random.integers(k, [-2, 10], np.uint8([1, 15]), (N, 2)),
        "category": lambda k: random.categorical(k, LOGITS[0], shape=N),
        "categories": lambda k: random.categorical(k, LOGITS.T, 0, (N, 2)),
        "orders": lambda k: so.vmap(lambda k: random.permutation(k, 4))(random.split(k, N)),
        "lines": lambda k: random.permutation(k, st.broadcast_to(st.arange(4), (N, 4)), 1, independent=True),
        "family": lambda k: so.vmap(family)(random.split(k, N)),
        "seeds": lambda k: so.vmap(random.uniform)(random.key(st.arange(N))),
    }
    outputs = {name: draw(random.fold_in(key, i)) for i, (name, draw) in enumerate(samplers.items())}
    return so.function([key], outputs, target=request.param)(random.key(2011))


def family(key):
    """The first sample of a key, and of the keys that derive from it."""
    keys = [key, *random.split(key), random.fold_in(key, 0), random.fold_in(key, 1)]
    return st.stack([random.uniform(k) for k in keys])


def assert_frequencies(values, probabilities):
    probabilities = np.asarray(probabilities, float) / np.sum(probabilities)
    counts, possible = np.bincount(values.astype(int), minlength=len(probabilities)), probabilities > 0
    assert len(counts) == len(probabilities) and not counts[~possible].any()
    assert stats.chisquare(counts[possible], len(values) * probabilities[possible]).pvalue > LEVEL


def assert_independent_uniforms(a, b):
    assert_frequencies(np.floor(a * 8) * 8 + np.floor(b * 8), [1] * 64)


def test_uniform(drawn):
    for name, low, high in [("uniform", 0, 1), ("uniform32", -2, 5)]:
        assert low <= drawn[name].min() and drawn[name].max() < high
        assert stats.kstest(drawn[name], stats.uniform(low, high - low).cdf).pvalue > LEVEL


def test_uniform_never_rounds_up_to_high_and_stays_even(drawn):
    assert_frequencies(drawn["narrow"] - 2**23, [1] * 4)


def test_normal(drawn):
    assert stats.kstest(drawn["normal"], "norm").pvalue > LEVEL
    edges = [-3.5, -3, -2, 0, 2, 3, 3.5]
    assert_frequencies(np.digitize(drawn["normal"], edges), np.diff([0, *special.ndtr(edges), 1]))
    for column, law in zip(drawn["normal32"].T, [stats.norm(1, 0.5), stats.norm(-4, 3)], strict=True):
        assert stats.kstest(column, law.cdf).pvalue > LEVEL


def test_bernoulli(drawn):
    never, rare, often, always = drawn["bernoulli"].T
    assert never.dtype == bool and not never.any() and always.all()
    assert_frequencies(rare, [0.99, 0.01])
    assert_frequencies(often, [0.3, 0.7])


def test_integers(drawn):
    assert_frequencies(drawn["dice"], [0, 1, 1, 1, 1, 1, 1])
    assert_frequencies(drawn["bytes"].astype(int) + 128, [1] * 256)
    assert_frequencies(drawn["ragged"][:, 0] + 2, [1] * 3)
    assert_frequencies(drawn["ragged"][:, 1] - 10, [1] * 5)


def test_integers_are_unbiased_where_64_bits_would_not_do(drawn):
    assert_frequencies(drawn["wide"] >> 62, [1] * 3)  # A remainder would favour the first third,
    assert_frequencies(drawn["wide"] % 3, [1] * 3)  # and a product the multiples of 3.


def test_categorical(drawn):
    assert_frequencies(drawn["category"], special.softmax(LOGITS[0]))
    for column, logits in zip(drawn["categories"].T, LOGITS, strict=True):
        assert_frequencies(column, special.softmax(logits))


@pytest.mark.parametrize("name", ["orders", "lines"])
def test_every_order_is_as_likely(drawn, name):
    orders, numbers = np.unique(drawn[name], axis=0, return_inverse=True)
    assert list(map(tuple, orders)) == list(itertools.permutations(range(4)))
    assert_frequencies(numbers.ravel(), [1] * 24)


def test_neighbouring_elements_and_seeds_are_independent(drawn):
    for values in drawn["uniform"], special.ndtr(drawn["normal"]), drawn["seeds"]:
        assert_independent_uniforms(values[::2], values[1::2])


def test_derived_keys_are_independent_of_their_parent_and_each_other(drawn):
    for a, b in itertools.combinations(drawn["family"].T, 2):
        assert_independent_uniforms(a, b)
