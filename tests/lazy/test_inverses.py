"""Solves and log-determinants of every structure, and their gradients, against dense linear algebra."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.lazy import BlockDiag, Dense, Diag, Interpolated, Kronecker, Root, Toeplitz
from tests.tensor.harness import EXHAUSTIVE

KEY = so.random.key(0)
RNG = np.random.default_rng(0)
THETA = np.array([0.9, 0.7, 0.4])
WIDE, INDICES, VALUES = RNG.normal(size=(12, 12)), RNG.integers(5, size=(12, 2)), RNG.uniform(size=(12, 2))


def toeplitz(theta, n):
    return Toeplitz(theta[..., :1] * theta[..., 1:2] ** np.arange(n))


def diag(theta, n=12):
    return Diag(theta[..., 2:] + np.linspace(0, 1, n))


def dense(theta, n=12):
    return Dense(WIDE[:n] @ WIDE[:n].T * theta[..., :1, None] + np.eye(n) * theta[..., 1:2, None])


def ski(theta):
    values = VALUES + theta[..., 1:2, None]
    indices = st.broadcast_to(INDICES, values.shape)
    return Interpolated(toeplitz(theta, 5), indices, values, indices, values)


CLOSED = {
    "diag": diag,
    "diags": lambda t: diag(t) + diag(t**2),
    "dense": dense,
    "dense and diag": lambda t: 2 * dense(t) + diag(t),
    "root and diag": lambda t: Root(WIDE[:, :3] + t[..., :1, None]) * t[..., 1:2, None] + diag(t),
    "scaled": lambda t: dense(t) * t[..., 2:, None],
    "kronecker": lambda t: Kronecker(dense(t, 3), diag(t, 4)),
    "blocks": lambda t: BlockDiag(dense(t[..., None, :] + np.arange(3)[:, None], 4)),
}
# The preconditioner of these is the matrix itself, so their estimates have no error.
PRECONDITIONED = {
    "ski": lambda t: ski(t) + diag(t),
    "scaled sum": lambda t: (ski(t) + diag(t)) * t[..., :1, None],
    "two kernels": lambda t: ski(t) + toeplitz(t, 12) + diag(t),
    "kronecker and diag": lambda t: Kronecker(toeplitz(t, 3), toeplitz(t, 4)) + diag(t),
}
PLAIN = {
    "toeplitz": lambda t: toeplitz(t, 12),
    "kronecker of toeplitz": lambda t: Kronecker(toeplitz(t, 3), toeplitz(t, 4)),
    "negative diag": lambda t: toeplitz(t + np.array([9, 0, 0]), 12) - 0.1 * diag(t),
}
EVERY = CLOSED | PRECONDITIONED | PLAIN
BATCHES = {"one": THETA, "batch": np.stack([THETA, THETA / 2])}


def run(inputs, outputs, *arguments, target="numpy"):
    return so.function(inputs, outputs, target=target)(*arguments)


def assert_alike(ours, theirs, tolerance=1e-8):
    for a, b in zip(ours, theirs, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * np.abs(b).max())


def with_gradients(value, wrt):
    return [value, *so.grad(st.sum(st.sin(value)), wrt, disconnected="zero")]


def loops(outputs, inputs):
    """How many loops have the solver's default limit on their steps."""
    nodes = so.function(inputs, outputs, target="numpy").graph.toposort()
    return sum(str(node.op) == "while_loop" and node.inputs[0].data == 1000 for node in nodes)


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", EVERY)
def test_a_solve_and_its_gradients_are_the_dense_ones(name, batch):
    theta, b = st.tensor("theta", shape=BATCHES[batch].shape), st.matrix("b")
    a = EVERY[name](theta)
    ours = with_gradients(a.solve(b, tol=1e-13, rank=2), [theta, b])
    theirs = with_gradients(so.linalg.solve(a.to_dense(), b), [theta, b])
    found = run([theta, b], ours + theirs, BATCHES[batch], WIDE[:, :3] * [1, 0, 1e-3])
    assert_alike(found[:3], found[3:])


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", CLOSED | PRECONDITIONED)
def test_a_likelihood_and_its_gradients_are_the_dense_ones(name, batch):
    theta, b = st.tensor("theta", shape=BATCHES[batch].shape), st.vector("b")
    a = EVERY[name](theta)
    quadratic, logdet = a.inv_quad_logdet(b, None if name in CLOSED else KEY, tol=1e-13)
    exact = so.linalg.solve(a.to_dense(), b) @ b, so.linalg.slogdet(a.to_dense())[1]
    ours, theirs = ([q, d, *with_gradients(q + 2 * d, [theta, b])] for q, d in [(quadratic, logdet), exact])
    found = run([theta, b], ours + theirs, BATCHES[batch], WIDE[0])
    assert_alike(found[:5], found[5:], 1e-7)


@pytest.mark.parametrize("name", CLOSED)
def test_a_closed_form_has_no_loop(name):
    theta = st.vector("theta", shape=(3,))
    assert loops(list(CLOSED[name](theta).inv_quad_logdet(WIDE)), [theta]) == 0


def test_a_likelihood_with_its_gradient_takes_one_solve_and_a_solution_two():
    theta = st.vector("theta", shape=(3,))
    a = ski(st.softplus(theta)) + diag(theta)
    assert loops(with_gradients(sum(a.inv_quad_logdet(WIDE[0], KEY)), [theta]), [theta]) == 1
    assert loops(with_gradients(a.solve(WIDE[0]), [theta]), [theta]) == 2


def test_second_derivatives_of_a_solve_and_of_a_quadratic_form():
    theta = st.vector("theta", shape=(3,))
    a, b = ski(theta) + diag(theta), st.sin(WIDE[0] * theta[0])
    x, exact = a.solve(b, tol=1e-13, rank=2), so.linalg.solve(a.to_dense(), b)
    costs = [st.sum(x**3), a.inv_quad_logdet(b, KEY, tol=1e-13, rank=2)[0], st.sum(exact**3), exact @ b]
    found = run([theta], [so.hessian(cost, theta) for cost in costs], THETA)
    assert_alike(found[:2], found[2:])


def test_a_gradient_passes_through_vmap_and_forwards():
    thetas = st.matrix("thetas", shape=(2, 3))

    def outputs(solve):
        x = so.vmap(lambda t: solve(ski(t * thetas[0]) + diag(t)))(thetas)
        return [*with_gradients(x, [thetas]), so.jvp(x, thetas, thetas)]

    ours = outputs(lambda a: a.solve(WIDE[0], tol=1e-13, rank=2))
    found = run([thetas], ours + outputs(lambda a: so.linalg.solve(a.to_dense(), WIDE[0])), BATCHES["batch"])
    assert_alike(found[:3], found[3:])


def test_a_batch_of_columns_beside_one_matrix():
    a, b = ski(st.constant(THETA)) + diag(THETA), WIDE[:, :6].reshape(3, 12, 2)
    quadratic, logdet, matrix = run([], [*a.inv_quad_logdet(b, KEY, tol=1e-13), a.to_dense()])
    assert_alike([quadratic, logdet], [(b * np.linalg.solve(matrix, b)).sum(1), np.linalg.slogdet(matrix)[1]])


@pytest.mark.parametrize("name", [name for name in PLAIN if EXHAUSTIVE or name != "negative diag"])
def test_estimates_are_unbiased_to_second_order(name):
    theta, key = st.vector("theta", shape=(3,)), st.scalar("key", dtype="uint64")
    a = PLAIN[name](theta)

    def derivatives(value):
        gradient = so.grad(value, theta)
        return st.concatenate([value[None], gradient, so.grad(gradient[1], theta)])

    exact = run([theta], derivatives(so.linalg.slogdet(a.to_dense())[1]), THETA)
    f = so.function([theta, key], derivatives(a.logdet(key, probes=1000, rank=3)), target="numpy")
    samples = np.array([f(THETA, seed) for seed in range(16)])
    assert samples[:, 0].std() < 0.5
    assert np.all(np.abs(samples.mean(0) - exact) <= samples.std(0) + 1e-7)  # Four standard errors.


def test_the_error_of_an_estimate_is_the_documented_one():
    column, key = 0.8 ** np.arange(60), st.scalar("key", dtype="uint64")
    values, vectors = np.linalg.eigh(Toeplitz(column).to_dense().eval())
    log = vectors * np.log(values) @ vectors.T
    deviation = np.sqrt(2 / 15 * (np.sum(log**2) - np.sum(np.diag(log) ** 2)))
    f = so.function([key], Toeplitz(column).logdet(key))
    errors = np.array([f(seed) for seed in range(1600)]) - np.trace(log)
    assert abs(errors.mean()) < 4 * deviation / 40
    assert errors.std() == pytest.approx(deviation, rel=0.08)


def test_the_quadrature_is_exact_over_many_orders_of_magnitude():
    # Signs make no error on a diagonal matrix, which this is without being a Diag.
    d = st.vector("d")
    f = so.function([d], Interpolated(Diag(d)).logdet(KEY, probes=1, tol=1e-14), target="numpy")
    for values in (np.logspace(-4, 4, 9), np.logspace(20, 23, 7), np.full(3, 1e-30)):
        assert f(values) == pytest.approx(np.log(values).sum(), abs=1e-6)


def gaussian_process(n, dtype="float64"):
    """A KISS-GP's covariance as a function of theta and the points, and those points."""
    theta, x = st.vector("theta", shape=(3,), dtype=dtype), st.vector("x", dtype=dtype)
    grid = np.linspace(0, 1, 200, dtype=dtype)
    weights = so.lazy.cubic_interpolation(grid, x)
    base = Toeplitz(theta[0] * st.exp(-0.5 * (grid / theta[1]) ** 2))
    a = Interpolated(base, *weights, *weights) + Diag(st.full(x.shape, theta[2]))
    return theta, x, a, np.random.default_rng(1).uniform(size=n).astype(dtype)


@pytest.mark.parametrize(("dtype", "tol"), [("float64", 1e-8), ("float32", 1e-4)])
def test_in_c_each_column_meets_the_tolerance_and_the_preconditioner_saves_steps(dtype, tol):
    theta, x, a, points = gaussian_process(1500, dtype)
    b = st.matrix("b", dtype=dtype)
    outputs = [*a.solve(b, return_steps=True), *a.solve(b, rank=0, return_steps=True), a.to_dense()]
    columns = (np.random.default_rng(2).normal(size=(1500, 4)) * [1, 1e-25, 0, 1e25]).astype(dtype)
    found = run([theta, x, b], outputs, [1, 0.03, 0.25], points, columns, target="c")
    assert found[1] * 8 < found[3]
    for solution in found[0], found[2]:
        assert solution.dtype == dtype
        residual = found[4].astype(float) @ solution - columns
        # The recurrence's residual drifts a little from the true one.
        assert np.all(
            np.linalg.norm(residual, axis=0) <= 2 * tol * np.linalg.norm(columns.astype(float), axis=0)
        )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 5e-3)])
def test_in_c_a_kiss_gp_has_the_exact_likelihood_and_gradient(dtype, tolerance):
    def likelihood(dtype, terms, target):
        theta, x, a, points = gaussian_process(400, dtype)
        value = sum(terms(a, st.sin(20 * x)))
        return run([theta, x], [value, so.grad(value, theta)], [1, 0.03, 0.25], points, target=target)

    def exact(a, y):
        return y @ so.linalg.solve(a.to_dense(), y), so.linalg.slogdet(a.to_dense())[1]

    ours = likelihood(dtype, lambda a, y: a.inv_quad_logdet(y, KEY), "c")
    assert {value.dtype.name for value in ours} == {dtype}
    assert_alike(ours, likelihood("float64", exact, "numpy"), tolerance)


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_a_failure_names_its_cause_and_line(target):
    column, b = st.vector("column"), st.vector("b")
    x = Toeplitz(column).solve(b, max_steps=5)
    f = so.function([column, b], x, target=target)
    for cause, arguments in {
        "not positive definite": ([1, 2], [1, -1]),
        "did not converge to tol=1e-08 in max_steps=5": (0.9 ** np.arange(12), WIDE[0]),
        "NaN or inf": ([2, 1], [1, np.nan]),
    }.items():
        with pytest.raises(
            np.linalg.LinAlgError, match=f"(?s){cause}.*test_inverses.py.*max_steps=5"
        ) as caught:
            f(*arguments)
        assert isinstance(caught.value, so.SymopError)
    np.testing.assert_allclose(f([2, 1], [3, 0]), [2, -1])
    assert f([], []).shape == (0,)


@pytest.mark.parametrize("name", ["diag", "dense", "scaled", "root and diag", "kronecker", "ski", "toeplitz"])
def test_an_indefinite_matrix_is_refused(name):
    theta = st.vector("theta", shape=(3,))
    for output in EVERY[name](theta).solve(WIDE), EVERY[name](theta).logdet(KEY):
        with pytest.raises(so.linalg.LinAlgError, match="positive definite"):
            run([theta], output, [1 if name == "scaled" else -1, 0.5, -0.5])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.solve(np.ones(5)), so.ShapeError, r"12 row\(s\), but .* has 5"),
        (lambda a: a.solve(1.0), so.ShapeError, "is a scalar"),
        (lambda a: a[:, :5].solve(WIDE), so.ShapeError, "must be square"),
        (lambda a: a[:, :5].logdet(KEY), so.ShapeError, "must be square"),
        (lambda a: a.logdet(), so.ArgumentError, "without a key"),
        (lambda a: a.logdet(KEY, probes=0), so.InvalidValueError, "probes must be at least 1"),
        (lambda a: a.solve(WIDE, tol=0), so.InvalidValueError, "tol must lie"),
        (lambda a: a.solve(WIDE, rank=2.5), so.ArgumentError, "rank must be a Python int"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call(toeplitz(THETA, 12))


def test_no_buffer_has_a_column_for_each_unit_of_rank_or_a_gradient_that_was_not_asked_for():
    theta, x, a, _ = gaussian_process(0)
    value = sum(a.inv_quad_logdet(x, KEY, probes=3, rank=192))
    f = so.function([theta, x], [value, so.grad(value, theta)], target="numpy")
    graphs = [f.graph, *(g for node in f.graph.toposort() for g in getattr(node.op, "graphs", ()))]
    types = {y.type for graph in graphs for node in graph.toposort() for y in node.outputs}
    long = [t.shape for t in types if any(not isinstance(n, int) for n in t.shape)]
    widths = [np.prod([n for n in shape if isinstance(n, int)]) for shape in long]
    assert max(widths) == 4 * 16  # The taps of one block, which the C target fuses away.
    loop_results = [y for node in f.graph.toposort() if str(node.op) == "while_loop" for y in node.outputs]
    assert not [y for y in loop_results if y.ndim == 3]


def test_a_dense_matrix_that_is_not_symmetric_is_refused():
    a = st.matrix("a")
    f = so.function([a], so.lazy.Dense(a).solve(np.ones(2)), target="numpy")
    np.testing.assert_allclose(f([[2, 1], [1 + 1e-9, 2]]), [1 / 3, 1 / 3])
    with pytest.raises(so.InvalidValueError, match="a must be symmetric"):
        f([[2, 1], [0, 2]])
