"""The loops group: filters, recurrent networks and an integrator, in which each step needs the one before."""

import math

import numpy as np

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import Draw, Input, Inputs, Workload

STEPS = ("steps",)
LOG_TWO_PI = math.log(2 * math.pi)
ODE_STEP = 0.02


def garch(xp: Namespace, theta: Array, returns: Array) -> Array:
    """The GARCH(1,1) log-likelihood of 4 parameters, 5000 steps."""
    mu, omega, alpha, beta = theta[0], theta[1], theta[2], theta[3]

    def step(variance: Array, r: Array) -> tuple[Array, Array]:
        square = (r - mu) ** 2
        log_density = -0.5 * (LOG_TWO_PI + xp.log(variance) + square / variance)
        return omega + alpha * square + beta * variance, log_density

    _, log_densities = xp.scan(step, omega / (1 - alpha - beta), returns)
    return xp.sum(log_densities)


def garch_arguments(draw: Draw) -> Inputs:
    return {
        "theta": Input(np.array([0.05, 0.1, 0.1, 0.8]), wrt=True),
        "returns": Input(draw.normal(draw.rows(5000)), unknown=STEPS),
    }


def rnn(xp: Namespace, w: Array, u: Array, start: Array, xs: Array) -> Array:
    """The squared states of a tanh RNN, 100 steps, batch 16, input 32, state 64."""

    def step(h: Array, x: Array) -> tuple[Array, Array]:
        h = xp.tanh(h @ w + x @ u)
        return h, h

    _, states = xp.scan(step, start, xs)
    return xp.sum(states**2)


def rnn_arguments(draw: Draw) -> Inputs:
    return _recurrent_layer(draw, gates=1, batch=16, width=32, state=64)


def gru(xp: Namespace, w: Array, u: Array, start: Array, xs: Array) -> Array:
    """The squared states of a GRU, 100 steps, batch 8, input 16, state 32."""
    n = w.shape[0]

    def step(h: Array, x: Array) -> tuple[Array, Array]:
        from_h, from_x = h @ w, x @ u
        reset = xp.sigmoid(from_x[:, :n] + from_h[:, :n])
        keep = xp.sigmoid(from_x[:, n : 2 * n] + from_h[:, n : 2 * n])
        candidate = xp.tanh(from_x[:, 2 * n :] + reset * from_h[:, 2 * n :])
        h = keep * h + (1 - keep) * candidate
        return h, h

    _, states = xp.scan(step, start, xs)
    return xp.sum(states**2)


def gru_arguments(draw: Draw) -> Inputs:
    return _recurrent_layer(draw, gates=3, batch=8, width=16, state=32)


def _recurrent_layer(draw: Draw, gates: int, batch: int, width: int, state: int) -> Inputs:
    return {
        "w": Input(draw.normal(state, gates * state, std=0.8 * state**-0.5), wrt=True),
        "u": Input(draw.normal(width, gates * state, std=width**-0.5), wrt=True),
        "start": Input(np.zeros((batch, state), draw.dtype), unknown=("batch",)),
        "xs": Input(draw.normal(draw.rows(100), batch, width), unknown=("steps", "batch")),
    }


def kalman(xp: Namespace, transition: Array, log_q: Array, log_r: Array, design: Array, ys: Array) -> Array:
    """A Kalman filter's log-likelihood, by Cholesky factors, 1000 steps, state 4, 2 observations."""
    observed, size = design.shape
    q, r = xp.diag(xp.exp(log_q)), xp.diag(xp.exp(log_r))

    def step(state: tuple[Array, Array], y: Array) -> tuple[tuple[Array, Array], Array]:
        mean, cov = state
        error, cross = y - design @ mean, design @ cov
        factor = xp.cholesky(cross @ design.T + r)
        gain = xp.cho_solve(factor, cross).T
        z = xp.solve_lower(factor, error)
        log_density = -0.5 * (observed * LOG_TWO_PI + z @ z) - xp.sum(xp.log(xp.diag(factor)))
        mean, cov = mean + gain @ error, cov - gain @ cross
        # Rounding would otherwise let the covariance drift from symmetry.
        cov = 0.5 * (cov + cov.T)
        return (transition @ mean, transition @ cov @ transition.T + q), log_density

    _, log_densities = xp.scan(step, (np.zeros(size), np.eye(size)), ys)
    return xp.sum(log_densities)


def kalman_arguments(draw: Draw) -> Inputs:
    return {
        "transition": Input(0.7 * np.eye(4) + draw.normal(4, 4, std=0.1), wrt=True),
        "log_q": Input(draw.normal(4, mean=-1.0, std=0.3), wrt=True),
        "log_r": Input(draw.normal(2, mean=-1.0, std=0.3), wrt=True),
        "design": Input(draw.normal(2, 4)),
        "ys": Input(draw.normal(draw.rows(1000), 2), unknown=STEPS),
    }


def hmm(xp: Namespace, logits: Array, means: Array, log_scales: Array, ys: Array) -> Array:
    """The forward algorithm of a Gaussian hidden Markov model, in log space, 2000 steps, 8 states."""
    states = means.shape[0]
    log_transition = xp.log_softmax(logits, 1)
    z = (ys[:, None] - means) * xp.exp(-log_scales)
    log_emissions = -0.5 * (LOG_TWO_PI + z**2) - log_scales

    def step(log_alpha: Array, log_emission: Array) -> tuple[Array, None]:
        return xp.logsumexp(log_alpha[:, None] + log_transition, 0) + log_emission, None

    log_alpha, _ = xp.scan(step, np.full(states, -math.log(states)), log_emissions)
    return xp.logsumexp(log_alpha, 0)


def hmm_arguments(draw: Draw) -> Inputs:
    return {
        "logits": Input(2 * np.eye(8) + draw.normal(8, 8), wrt=True),
        "means": Input(draw.normal(8), wrt=True),
        "log_scales": Input(draw.normal(8, std=0.3), wrt=True),
        "ys": Input(draw.normal(draw.rows(2000)), unknown=STEPS),
    }


def ode(xp: Namespace, rates: Array, start: Array, observed: Array) -> Array:
    """The squared error of the Lotka-Volterra equations, integrated by RK4, 1000 steps."""

    def slope(state: Array) -> Array:
        prey, predators = state[0], state[1]
        return xp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[2] * prey - rates[3])])

    def step(state: Array, target: Array) -> tuple[Array, Array]:
        k1 = slope(state)
        k2 = slope(state + ODE_STEP / 2 * k1)
        k3 = slope(state + ODE_STEP / 2 * k2)
        k4 = slope(state + ODE_STEP * k3)
        state = state + ODE_STEP / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        return state, xp.sum((state - target) ** 2)

    _, errors = xp.scan(step, start, observed)
    return xp.mean(errors)


def ode_arguments(draw: Draw) -> Inputs:
    return {
        "rates": Input(np.array([1.0, 0.9, 0.8, 1.1]), wrt=True),
        "start": Input(np.array([2.0, 0.7]), wrt=True),
        "observed": Input(draw.normal(draw.rows(1000), 2, mean=1.2, std=0.3), unknown=STEPS),
    }


WORKLOADS = [
    Workload("garch", "float64", garch, garch_arguments, scans=True),
    Workload("rnn", "float32", rnn, rnn_arguments, scans=True),
    Workload("gru", "float32", gru, gru_arguments, scans=True),
    Workload("kalman", "float64", kalman, kalman_arguments, layer="cholesky", scans=True),
    Workload("hmm", "float64", hmm, hmm_arguments, scans=True),
    Workload("ode", "float64", ode, ode_arguments, scans=True),
]
