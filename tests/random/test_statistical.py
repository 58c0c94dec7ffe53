"""The samplers of statistical models: their distributions at all sizes of parameter, gradients and errors.

The seeds are fixed, so each test always ends alike.
"""

import hashlib
import itertools

import numpy as np
import pytest
from scipy import special, stats

import symop as so
import symop.tensor as st
from symop import random
from tests.helpers import run_python
from tests.tensor.harness import EXHAUSTIVE

N, LEVEL = 400_000 if EXHAUSTIVE else 20_000, 1e-4
KEY, INF = random.key(17), np.inf

#: For each sampler, parameters to draw with. They are passed as vectors, so one program serves them all.
PARAMETERS = {
    "exponential": [(1e-300,), (2.5,), (1e300,)],
    "gamma": [(1e-3, 1e300), (0.05, 1), (0.999, 2), (1, 1), (2.5, 0.1), (1e3, 1), (1e9, 1), (1e22, 1)],
    "beta": [(1e-300, 3e-300), (1e-3, 2e-3), (0.5, 0.5), (2, 5), (0.1, 1e6), (1e8, 3e8)],
    "standard_t": [(0.05,), (1,), (4.5,), (1e300,)],
    "poisson": [(0,), (1e-300,), (0.01,), (3,), (9.99,), (10,), (14.7,), (1e3,), (1e9,), (4e18,)],
    "binomial": [
        *[(0, 0.3), (7, 0), (7, 1), (1, 0.5), (19, 0.5), (20, 0.5), (25, 0.59), (60, 0.9), (1000, 0.3)],
        *[(10**15, 3e-15), (10**15, 2e-14), (2**62, 0.4), (2**62 - 1, 1 - 2**-53)],
    ],
    "truncated_normal": [
        *[(-INF, INF, 0, 1), (-1, 2, 0.5, 3), (0, INF, 0, 1), (-INF, -40, 0, 1), (50, 50.01, 0, 1)],
        *[
            (0, INF, -3e3, 1),
            (0, INF, -1e9, 2),
            (-INF, 0, 1e200, 1),
            (-1e-20, 3e-20, 0, 1),
            (2, 2 + 1e-9, 0, 1),
        ],
    ],
}
ALPHA = np.array([[0.3, 1, 6], [1e-5, 2e-5, 1e-5]])
PVALS = np.array([0, 0.2, 0.001, 0, 0.799, 0])
COV, SINGULAR = np.array([[4, -1.5], [-1.5, 1]]), np.array([[1.0, 2], [2, 4]])


def draw(count, target):
    """`count` samples for each set of parameters, by the sampler's name."""
    key = KEY.type("key")
    keys = (random.fold_in(key, i) for i in itertools.count())
    outputs = {
        name: getattr(random, name)(
            next(keys), *map(np.array, zip(*cases, strict=True)), shape=(count, len(cases))
        )
        for name, cases in PARAMETERS.items()
    }
    outputs |= {
        "dirichlet": random.dirichlet(next(keys), ALPHA, shape=(count, 2)),
        "multinomial": random.multinomial(next(keys), [3, 500], PVALS, shape=(count, 2)),
        "correlated": random.multivariate_normal(next(keys), [1, -2], COV, shape=count),
        "singular": random.multivariate_normal(next(keys), [0, 0], SINGULAR, shape=count, method="eigh"),
        "weighted": random.choice(next(keys), 6, p=PVALS, shape=count),
        "even": random.choice(next(keys), [5, 6, 7], shape=count),
    }
    for name, p in [("dealt", None), ("dealt by weight", [0.5, 0, 0.3, 0.2])]:
        outputs[name] = so.vmap(lambda k, p=p: random.choice(k, 4, False, p, shape=2))(
            random.split(next(keys), count)
        )
    return so.function([key], outputs, target=target)(KEY)


@pytest.fixture(scope="module")
def drawn():
    return draw(N, "c")


def assert_agree(found, expected):
    for name, values in expected.items():
        if values.dtype.kind == "i":
            np.testing.assert_array_equal(found[name][: len(values)], values, name, strict=True)
        else:
            atol = 1e-11 if name in ("truncated_normal", "correlated", "singular") else 1e-300
            np.testing.assert_allclose(found[name][: len(values)], values, 1e-10, atol, err_msg=name)


def test_the_targets_agree_and_a_longer_sample_starts_with_a_shorter(drawn):
    assert_agree(drawn, draw(1000, "numpy"))


def digest_of_a_long_sample():
    key = KEY.type("key")
    rates = random.gamma(random.fold_in(key, 0), 0.7, 20, shape=100_003)
    samples = so.function([key], [rates, random.poisson(key, rates)])(KEY)
    return hashlib.sha256(b"".join(x.tobytes() for x in samples)).hexdigest()


@pytest.mark.skipif(not EXHAUSTIVE, reason="it starts three processes")
def test_threads_change_no_bit():
    code = "from tests.random.test_statistical import *; print(digest_of_a_long_sample())"
    expected = digest_of_a_long_sample()
    for count in "137":
        assert run_python(code, SYMOP_NUM_THREADS=count) == expected


def assert_cells(values, edges, cumulative):
    """The values fall into cells that end at `edges`, inclusive, as their `cumulative` probabilities say."""
    counts = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    expected = len(values) * np.diff(cumulative, prepend=0, append=1)
    possible = expected > 1e-9
    assert not np.isnan(values).any() and not counts[~possible].any()
    statistic = np.sum((counts - expected)[possible] ** 2 / expected[possible])
    assert possible.sum() == 1 or stats.chi2.sf(statistic, possible.sum() - 1) > LEVEL


QUANTILES = np.r_[20 / N, 0.003, 0.01, np.arange(1, 25) / 25, 0.99, 0.997, 1 - 20 / N]


def assert_follows(values, distribution):
    edges = np.unique(distribution.ppf(QUANTILES))
    assert_cells(values, edges, distribution.cdf(edges))


def each(drawn, name):
    return zip(drawn[name].T, PARAMETERS[name], strict=True)


def test_exponential_and_t(drawn):
    for values, (scale,) in each(drawn, "exponential"):
        assert_follows(values, stats.expon(scale=scale))
    for values, (df,) in each(drawn, "standard_t"):
        assert_follows(values, stats.t(df) if df < 1e20 else stats.norm())


def test_gamma(drawn):
    for values, (a, scale) in each(drawn, "gamma"):
        if a < 0.01:
            edges = 10.0 ** np.arange(-300, 0, 20)
            assert_cells(values, edges * scale, special.gammainc(a, edges))
        else:
            assert_follows(values, stats.gamma(a, scale=scale) if a < 1e9 else stats.norm(a, a**0.5))


def test_beta_and_dirichlet(drawn):
    edges = np.array([1e-200, 1e-50, 0.5, 1 - 1e-10])
    shares = drawn["dirichlet"]
    np.testing.assert_allclose(shares.sum(-1), 1, rtol=1e-15)
    marginals = [(shares[:, i, j], (a, ALPHA[i].sum() - a)) for (i, j), a in np.ndenumerate(ALPHA)]
    for values, (a, b) in [*each(drawn, "beta"), *marginals]:
        if a < 1e-100:
            assert_cells(values, [0, 1 - 1e-10], [b / (a + b)] * 2)
        elif a < 0.01:
            assert_cells(values, edges, special.betainc(a, b, edges))
        else:
            assert_follows(values, stats.beta(a, b))


def assert_counts(values, distribution, mean, variance):
    if variance > 1e8:
        assert_follows(values, stats.norm(mean, variance**0.5))
        assert_cells(values % 4, [0, 1, 2], [0.25, 0.5, 0.75])
    else:
        edges = np.arange(int(mean - 5 * variance**0.5) - 1, mean + 5 * variance**0.5 + 1)
        cumulative = distribution.cdf(edges)
        kept = (np.minimum(cumulative, 1 - cumulative) > 5 / N) | (variance < 1e-100)
        assert values.min() >= 0 and kept.any()
        assert_cells(values, edges[kept], cumulative[kept])


def test_poisson(drawn):
    for values, (lam,) in each(drawn, "poisson"):
        assert_counts(values, stats.poisson(lam), lam, lam)


def test_binomial_and_multinomial(drawn):
    counts = drawn["multinomial"]
    assert (counts.sum(-1) == [3, 500]).all()
    marginals = [(counts[:, i, j], (n, p)) for i, n in enumerate([3, 500]) for j, p in enumerate(PVALS)]
    for values, (n, p) in [*each(drawn, "binomial"), *marginals]:
        assert values.max() <= n
        values, p = (n - values, 1 - p) if p > 0.5 else (values, p)
        distribution = stats.binom(n, p) if n < 1e12 else stats.poisson(n * p)
        assert_counts(values, distribution, n * p, n * p * (1 - p))


def test_truncated_normal(drawn):
    for values, (lower, upper, loc, scale) in each(drawn, "truncated_normal"):
        assert lower <= values.min() and values.max() <= upper
        if abs(loc) > 1e6:
            assert_follows(abs(values), stats.expon(scale=scale**2 / abs(loc)))
        elif upper - lower < 1e-6:
            assert_follows(values, stats.uniform(lower, upper - lower))
        else:
            assert_follows(values, stats.truncnorm((lower - loc) / scale, (upper - loc) / scale, loc, scale))


def test_multivariate_normal(drawn):
    for direction in np.array([[1, 0], [0, 1], [1, 1], [1, -2]]):
        expected = stats.norm(direction @ [1, -2], np.sqrt(direction @ COV @ direction))
        assert_follows(drawn["correlated"] @ direction, expected)
    assert_follows(drawn["singular"][:, 0], stats.norm())
    assert abs(drawn["singular"] @ [2, -1]).max() < 1e-14


def test_choice(drawn):
    assert_cells(drawn["weighted"], np.arange(5), np.cumsum(PVALS)[:-1])
    assert_cells(drawn["even"], [4, 5, 6, 7], np.arange(4) / 3)
    for name, p in [("dealt", np.full(4, 0.25)), ("dealt by weight", np.array([0.5, 0, 0.3, 0.2]))]:
        pairs = np.outer(p / (1 - p), p) * (1 - np.eye(4))
        assert_cells(drawn[name] @ [4, 1], np.arange(15), np.cumsum(pairs)[:-1])


def test_a_gamma_sample_keeps_its_quantile_as_its_shape_moves():
    a, at = st.vector("a"), np.repeat([0.02, 0.3, 1, 7.5, 1e3, 9e4, 2e5], 40)
    x = random.gamma(KEY, a)
    f = so.function([a], [x, so.grad(x.sum(), a)])
    values, slopes = f(at)
    quantiles, step = special.gammainc(at, values), 1e-6 * at
    above, below = (special.gammaincinv(at + change, quantiles) for change in (step, -step))
    np.testing.assert_allclose(slopes, (above - below) / (2 * step), rtol=1e-6)
    np.testing.assert_allclose(f([1e-300, 1e-9, 1e20, 1e300])[1], [0, 0, 1, 1], rtol=1e-9)
    with pytest.raises(so.SymopError, match="only first derivatives"):
        so.grad(so.grad(x.sum(), a).sum(), a)


def test_the_gradients_of_means_are_unbiased():
    def slopes(key):
        a = st.as_tensor([0.01, 0.7, 3.0]) + 0 * st.cast(key, "float64")
        means = [
            random.beta(key, a[1], a[2]),
            random.dirichlet(key, a)[0],
            random.standard_t(key, 5 * a[2]) ** 2,
        ]
        return st.stack([so.grad(mean, a) for mean in means])

    found = so.function([], so.vmap(slopes)(random.split(KEY, 5000)), target="numpy")()
    expected = [np.array([0, 3, -0.7]) / 3.7**2, np.array([3.7, -0.01, -0.01]) / 3.71**2, [0, 0, -10 / 13**2]]
    assert (abs(found.mean(0) - expected) <= 4 * found.std(0) / 5000**0.5).all()


def test_the_gradients_of_explicit_samplers():
    def samples(lower, upper, loc, scale):
        bounds = [
            (lower, upper),
            (lower, INF),
            (-INF, upper),
            (-INF, INF),
            (lower + 30, INF),
            (lower, lower + 1e-5),
        ]
        cov = scale * COV + st.eye(2)
        return st.concatenate(
            [
                *(random.truncated_normal(KEY, *pair, loc, scale, shape=3) for pair in bounds),
                random.truncated_normal(KEY, 0, INF, loc * 1e5, scale, shape=3) * 1e5,
                random.exponential(KEY, scale, shape=3),
                random.gamma(KEY, 0.5, scale, shape=3),
                random.multivariate_normal(KEY, [loc, lower], cov),
                random.multivariate_normal(KEY, [loc, lower], cov, method="eigh"),
            ]
        )

    so.testing.verify_grad(samples, [-0.5, 1.5, -0.3, 1.2], target="numpy")


def test_dtypes_and_shapes_follow_the_parameters():
    x = st.matrix("x", shape=(2, 3), dtype="float32")
    for sample, dtype, shape in [
        (random.exponential(KEY, x), "float32", (2, 3)),
        (random.gamma(KEY, 2), "float64", ()),
        (random.gamma(KEY, x, 2, shape=(4, 2, 3)), "float32", (4, 2, 3)),
        (random.beta(KEY, x, [1, 2, 3], dtype="float32"), "float32", (2, 3)),
        (random.dirichlet(KEY, x, shape=(5, 2)), "float32", (5, 2, 3)),
        (random.standard_t(KEY, x), "float32", (2, 3)),
        (random.truncated_normal(KEY, x, INF), "float32", (2, 3)),
        (random.multivariate_normal(KEY, x, st.zeros((4, 1, 3, 3), "float32")), "float32", (4, 2, 3)),
        (random.poisson(KEY, x), "int64", (2, 3)),
        (random.binomial(KEY, np.uint8(3), x), "int64", (2, 3)),
        (random.multinomial(KEY, [[1], [2], [3]], x), "int64", (3, 2, 3)),
        (random.choice(KEY, x, axis=1, shape=(4, 5)), "float32", (2, 4, 5)),
        (random.choice(KEY, 3, False), "int64", ()),
    ]:
        assert (sample.dtype, sample.shape) == (dtype, shape)


BAD = [
    (lambda v: random.exponential(KEY, v), 0.0, [-1.0, np.nan, INF], "finite scale"),
    (lambda v: random.gamma(KEY, v), 1.0, [0.0, np.nan, INF], "finite a"),
    (lambda v: random.gamma(KEY, 1, v), 0.0, [-1.0], "finite scale"),
    (lambda v: random.beta(KEY, 1, v), 1.0, [-1.0, np.nan], "a and b"),
    (lambda v: random.dirichlet(KEY, v), 1.0, [0.0, INF], "alpha"),
    (lambda v: random.standard_t(KEY, v), 1.0, [0.0, np.nan], "df"),
    (lambda v: random.truncated_normal(KEY, v, 1), 0.0, [1.0, np.nan], "lower < upper"),
    (lambda v: random.truncated_normal(KEY, 0, 1, scale=v), 1.0, [0.0, INF], "scale > 0"),
    (lambda v: random.poisson(KEY, v), 0.0, [-1.0, np.nan, 1e19], "lam in"),
    (lambda v: random.binomial(KEY, v, 0.5), 0, [-1, 2**62 + 1], "n in"),
    (lambda v: random.binomial(KEY, 3, v), 1.0, [1.5, np.nan], "p in"),
    (lambda v: random.multinomial(KEY, 3, v), 1.0, [0.5, -1.0, np.nan], "pvals"),
    (lambda v: random.choice(KEY, 1, p=v), 1.0, [2.0, np.nan], "needs p"),
]


@pytest.mark.parametrize("sample, good, bad, message", BAD, ids=[case[-1] for case in BAD])
def test_a_bad_parameter_is_refused_at_once_or_else_at_the_call(sample, good, bad, message):
    v = st.vector("v", dtype=type(good))
    f = so.function([v], sample(v), target="c" if EXHAUSTIVE else "numpy")
    assert np.isfinite(f([good])).all()
    for value in bad:
        with pytest.raises(so.InvalidValueError, match=f"(?s){message}.* is .*test_statistical.py"):
            sample([value])
        with pytest.raises(so.InvalidValueError, match=f"(?s){message}.*test_statistical.py"):
            f([value])


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda: random.binomial(KEY, 2.5, 0.5), TypeError, "integer dtype"),
        (lambda: random.dirichlet(KEY, 1.0), ValueError, "must be a vector"),
        (lambda: random.dirichlet(KEY, []), ValueError, "cannot be empty"),
        (lambda: random.choice(KEY, 0), ValueError, "no items"),
        (lambda: random.choice(KEY, 5, 3), TypeError, "pass shape by name"),
        (lambda: random.choice(KEY, 3, False, shape=4), ValueError, "4 of 3"),
        (lambda: random.choice(KEY, 2, False, [1, 0], shape=2), ValueError, "too few items"),
        (lambda: random.choice(KEY, 3, p=[0.5, 0.5]), ValueError, "length 2, but there are 3"),
        (lambda: random.multivariate_normal(KEY, [0], COV), ValueError, "length 1, but cov has 2"),
        (lambda: random.multivariate_normal(KEY, [0, 0], -COV), so.linalg.LinAlgError, "positive definite"),
        (lambda: random.multivariate_normal(KEY, [0, 0], -COV, method="eigh"), ValueError, "semi-definite"),
    ],
)
def test_a_bad_argument_is_named(build, error, message):
    with pytest.raises(error, match=message) as caught:
        build().eval()
    assert isinstance(caught.value, so.SymopError)
