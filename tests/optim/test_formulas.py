"""The optimisers on dense gradients, against their formulas in NumPy."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS
from tests.sparse import assert_close


def sgd(g, state, t, momentum=0.0):
    state[0] = momentum * state[0] + g
    return state[0]


def adagrad(g, state, t, eps=1e-5, rowwise=False):
    state[0] += np.mean(g * g, tuple(range(1, g.ndim)), keepdims=True) if rowwise else g * g
    return g / (np.sqrt(state[0]) + eps)


def rmsprop(g, state, t, decay=0.99, eps=1e-8):
    state[0] = decay * state[0] + (1 - decay) * g * g
    return g / (np.sqrt(state[0]) + eps)


def adam(g, state, t, beta1=0.9, beta2=0.999, eps=1e-8):
    state[:] = beta1 * state[0] + (1 - beta1) * g, beta2 * state[1] + (1 - beta2) * g * g
    return state[0] / (1 - beta1**t) / (np.sqrt(state[1] / (1 - beta2**t)) + eps)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("direction", "dtype", "decay", "options"),
    [
        (sgd, "float32", 0.0, {}),
        (sgd, "float64", 0.1, {"momentum": 0.8}),
        (adagrad, "float32", 0.0, {}),
        (adagrad, "float64", 0.1, {"eps": 0.1, "rowwise": True}),
        (rmsprop, "float32", 0.0, {}),
        (rmsprop, "float64", 0.1, {"decay": 0.5, "eps": 0.1}),
        (adam, "float32", 0.0, {}),
        (adam, "float64", 0.1, {"beta1": 0.5, "beta2": 0.7, "eps": 0.1}),
    ],
)
def test_steps(target, direction, dtype, decay, options):
    rng = np.random.default_rng(0)
    values = [rng.standard_normal(shape) for shape in [(), (5,), (4, 3), (2, 3, 2)]]
    params, lr = [so.shared(np.asarray(value, dtype)) for value in values], st.scalar("lr")
    optimiser = getattr(so.optim, direction.__name__)
    updates = optimiser(sum(st.sum(st.sin(p)) for p in params), params, lr, weight_decay=decay, **options)
    f, states = so.function([lr], updates=updates, target=target), [[0, 0] for _ in params]
    for t in range(1, 5):
        f(0.1 / t)
        for value, state in zip(values, states, strict=True):
            value -= 0.1 / t * direction(np.cos(value) + decay * value, state, t, **options)
    for param, value in zip(params, values, strict=True):
        assert_close(param.get_value(), value)


def test_parameters_come_alone_or_in_any_collection():
    w = so.shared(np.ones(2))
    for params in (w, [w, w], {"w": w}, iter([w])):
        assert list(so.optim.sgd(w.sum(), params, 0.1)) == [w]


def test_a_moment_does_not_stretch_over_a_resized_parameter():
    w = so.shared(np.ones(1), shape=(None,))
    f = so.function([], updates=so.optim.adagrad(st.sum(w * w), w, 0.1))
    w.set_value(np.ones(3))
    with pytest.raises(so.ShapeError):
        f()


def test_mistakes():
    w, x = so.shared(np.ones(2)), st.vector("x")
    with pytest.raises(TypeError, match="x is not one"):
        so.optim.adagrad(st.sum(w * x), [w, x], 0.1)
    with pytest.raises(ValueError, match="beta2"):
        so.optim.adam(w.sum(), w, beta2=1.0)
    with pytest.raises(so.DisconnectedError):
        so.optim.sgd(x.sum(), w, 0.1)
