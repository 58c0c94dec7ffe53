"""The stream is the documented one, on every target and thread count. No expectation here may ever change."""

import hashlib
import math

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop import random
from tests.helpers import TARGETS, run_python

SEED = 0x0123456789ABCDEF
WEIGHTS = [0.1, 0.2, 0.3, 0.4]


def block(key, index, purpose=0):
    """The two halves of a block, as docs/random.md defines them, in Python's integers."""
    (k1, k0), (c1, c0), (c3, c2) = (divmod(x, 2**32) for x in (key, index, purpose))
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(c0 * 0xD2511F53, 2**32), divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0 + c1 * 2**32, c2 + c3 * 2**32


def fraction(word):
    return (word >> 11) / 2**53


def every_sampler(key, n):
    return {
        "bits": random.bits(key, n),
        "bytes": random.bits(key, n, "uint8"),
        "split": random.split(key, n),
        "fold_in": random.fold_in(key, st.arange(n) - 2),
        "uniform": random.uniform(key, n),
        "uniform32": random.uniform(key, n, "float32"),
        "between": random.uniform(key, n, low=-0.3, high=1.9),
        "normal": random.normal(key, n),
        "normal32": random.normal(key, n, "float32"),
        "scaled": random.normal(key, n, loc=0.3, scale=1.7),
        "bernoulli": random.bernoulli(key, 0.3, n),
        "dice": random.integers(key, -3, 4, n, "int8"),
        "wide": random.integers(key, 5, 3 * 2**62, n, "uint64"),
        "whole": random.integers(key, -(2**63), 2**63, n),
        "categorical": random.categorical(key, np.log(WEIGHTS), shape=n),
        "permutation": random.permutation(key, n),
    }


def compiled(target="c"):
    seed, n = st.scalar("seed", dtype="int64"), st.scalar("n", dtype="int64")
    return so.function([seed, n], every_sampler(random.key(seed), n), target=target)


def digest(samples):
    return hashlib.sha256(b"".join(x.tobytes() for x in samples.values())).hexdigest()[:16]


@pytest.fixture(scope="module", params=TARGETS)
def sample(request):
    return compiled(request.param)


@pytest.mark.parametrize("n", [0, 1, 37])
def test_every_sampler_follows_the_documented_mapping(sample, n):
    found, blocks = sample(SEED, n), [block(SEED, i) for i in range(n)]
    first = [a for a, _ in blocks]
    exact = {
        "bits": first,
        "bytes": [a >> 56 for a in first],
        "split": [block(SEED, i, 1)[0] for i in range(n)],
        "fold_in": [block(SEED, (i - 2) % 2**64, 2)[0] for i in range(n)],
        "uniform": [fraction(a) for a in first],
        "uniform32": [(a >> 40) / 2**24 for a in first],
        "between": [-0.3 + (1.9 + 0.3) * fraction(a) for a in first],
        "normal32": found["normal"].astype("float32").tolist(),
        "scaled": (0.3 + 1.7 * found["normal"]).tolist(),
        "bernoulli": [fraction(a) < 0.3 for a in first],
        "dice": [-3 + (7 * (a << 64 | b) >> 128) for a, b in blocks],
        "wide": [5 + ((3 * 2**62 - 5) * (a << 64 | b) >> 128) for a, b in blocks],
        "whole": [a - 2**63 for a in first],
        "categorical": [sum(np.cumsum(WEIGHTS) <= fraction(a)) for a in first],
        "permutation": sorted(range(n), key=first.__getitem__),
    }
    assert {name: found[name].tolist() for name in exact} == exact
    normal = [
        math.sqrt(-2 * math.log(1 - fraction(a))) * math.sin(math.pi * (fraction(b) - 0.5)) for a, b in blocks
    ]
    np.testing.assert_allclose(found["normal"], normal, rtol=1e-15)


def test_the_stream_starts_with_the_first_published_block(sample):
    assert sample(0, 1)["bits"][0] == 0xE169C58D_6627E8D5


def test_the_stream_is_that_of_the_first_release(sample):
    assert digest(sample(SEED, 1000)) == "73369bb6ee2f89ac"


def test_threads_do_not_change_the_stream():
    code = "from tests.random.test_stream import *; print(digest(compiled()(7, 200_003)))"
    expected = digest(compiled("numpy")(7, 200_003))
    assert [run_python(code, SYMOP_NUM_THREADS=count) for count in "12"] == [expected] * 2


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"check": True}], ids=str)
def test_elements_are_numbered_in_c_order_however_they_are_read(target, options):
    key, x = st.scalar("key", dtype="uint64"), st.matrix("x")
    table = random.bits(key, (*x.shape, 3))
    outputs = [table, random.bits(key, x.shape).T, random.bits(key), random.bits(key, 2**20)[-1]]
    f = so.function([key, x], outputs[: 4 if target == "c" and not options else 3], target=target, **options)
    for shape in [(5, 19), (1, 1), (0, 2)]:
        flat = np.array([block(9, i)[0] for i in range(math.prod(shape) * 3)], np.uint64)
        expected = [flat.reshape(*shape, 3), flat[: math.prod(shape)].reshape(shape).T]
        expected += [block(9, 0)[0], block(9, 2**20 - 1)[0]]
        for found, wanted in zip(f(9, np.zeros(shape)), expected, strict=False):
            np.testing.assert_array_equal(found, np.asarray(wanted, np.uint64), strict=True)


def test_positions_count_beyond_32_bits():
    key = st.scalar("key", dtype="uint64")
    found = so.function([key], random.bits(key, 2**33)[2**32 - 9 : 2**32 + 9])(3)
    assert found.tolist() == [block(3, i)[0] for i in range(2**32 - 9, 2**32 + 9)]
