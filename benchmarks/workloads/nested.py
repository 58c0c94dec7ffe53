"""The nested group: programs that take derivatives inside loops and batches. Each returns only its value."""

import numpy as np

from benchmarks.namespace import Array, Namespace
from benchmarks.workloads.workload import BATCH, Draw, Input, Inputs, Workload

STEPS = ("steps",)


def sensitivities(xp: Namespace, rates: Array, start: Array, forcing: Array) -> Array:
    """How a ring of 1000 cells that react and diffuse for 2000 steps ends, by forward mode in 4 rates."""

    def simulated(rates: Array) -> Array:
        def step(u: Array, push: Array) -> tuple[Array, None]:
            spread = xp.roll(u, 1) - 2 * u + xp.roll(u, -1)
            return u + 0.01 * (
                rates[0] * spread + rates[1] * u * (1 - u) - rates[2] * u + rates[3] * push
            ), None

        return xp.scan(step, start, forcing)[0]

    return xp.sum(xp.jacobian(simulated, rates, "forward") ** 2)


def sensitivities_arguments(draw: Draw) -> Inputs:
    return {
        "rates": Input(np.array([2.0, 0.3, 0.1, 0.05])),
        "start": Input(draw.probabilities(1000) * 500),
        "forcing": Input(draw.normal(draw.rows(2000)), unknown=STEPS),
    }


def particle(xp: Namespace, start: Array, rates: Array) -> Array:
    """50 steps of descent on where a particle lands, which a while loop finds by its potential's gradient."""

    def miss(control: Array) -> Array:
        charges = xp.stack([xp.stack([10 + 0 * control, 10 - control]), np.array([10.0, 0.0])])

        def potential(place: Array) -> Array:
            return xp.sum(1 / xp.sqrt(xp.sum((place - charges) ** 2, 1)))

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            place, velocity = state
            return place + 0.1 * velocity, velocity - 0.1 * xp.jacobian(potential, place, "reverse")

        def is_aloft(state: tuple[Array, Array]) -> Array:
            return xp.real((state[0] + 0.1 * state[1])[1]) > 0

        place, velocity = xp.while_loop(is_aloft, step, (start[0], start[1]))
        return (place[0] - place[1] / velocity[1] * velocity[0]) ** 2

    def descend(control: Array, rate: Array) -> tuple[Array, None]:
        return control - rate * xp.jacobian(miss, control, "forward"), None

    return xp.scan(descend, 0 * rates[0], rates)[0]


def particle_arguments(draw: Draw) -> Inputs:
    return {
        "start": Input(np.array([[0.0, 8.0], [0.75, 0.0]])),
        "rates": Input(np.full(draw.rows(50), 0.001), unknown=STEPS),
    }


def camera(xp: Namespace, parameters: Array, seen: Array) -> Array:
    """The Jacobian of each of 20000 reprojection errors, for its camera's 11 parameters and its point's 3."""

    def squared_jacobian(own: Array, target: Array) -> Array:
        def error(p: Array) -> Array:
            turn, offset = p[:3], p[11:] - p[3:6]
            angle = xp.sqrt(xp.sum(turn * turn))
            axis = turn / angle
            across = xp.roll(axis, -1) * xp.roll(offset, 1) - xp.roll(axis, 1) * xp.roll(offset, -1)
            along = axis * xp.sum(axis * offset)
            turned = along + (offset - along) * xp.cos(angle) + across * xp.sin(angle)
            flat = turned[:2] / turned[2]
            radius = xp.sum(flat * flat)
            return flat * (1 + p[9] * radius + p[10] * radius * radius) * p[6] + p[7:9] - target

        return xp.sum(xp.jacobian(error, own, "reverse") ** 2)

    return xp.mean(xp.vmap(squared_jacobian, parameters, seen))


def camera_arguments(draw: Draw) -> Inputs:
    usual = np.array([0.3, 0.2, 0.1, 0, 0, -5, 2, 0, 0, 0.1, 0.01, 0, 0, 0])
    count = draw.rows(20000)
    return {
        "parameters": Input(usual + draw.normal(count, 14, std=0.1), unknown=BATCH),
        "seen": Input(draw.normal(count, 2), unknown=BATCH),
    }


def ilqr(xp: Namespace, start: Array, controls: Array) -> Array:
    """A step of iLQR for a cart and pole over 200 steps: rollout, Jacobians, and Riccati's recursion."""
    weights = np.diag([1.0, 0.1, 10.0, 0.1])

    def moved(x: Array, u: Array) -> Array:
        sin, cos = xp.sin(x[2]), xp.cos(x[2])
        push = (u + 0.05 * x[3] ** 2 * sin) / 1.1
        spin = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos**2 / 11))
        return x + 0.02 * xp.stack([x[1], push - spin * cos / 22, x[3], spin])

    def slopes(x: Array, u: Array) -> tuple[Array, Array]:
        return xp.jacobian(lambda x: moved(x, u), x, "forward"), xp.jacobian(
            lambda u: moved(x, u), u, "forward"
        )

    def backward(value: tuple[Array, Array], at: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (slope, curvature), (x, u, a, b) = value, at
        by_u, by_uu, by_ux = 0.1 * u + b @ slope, 0.1 + b @ curvature @ b, b @ curvature @ a
        shift, gain = -by_u / by_uu, -by_ux / by_uu
        curvature = weights + a.T @ curvature @ a + by_ux[:, None] * gain
        return (weights @ x + slope @ a + by_ux * shift, 0.5 * (curvature + curvature.T)), (shift, gain)

    def forward(x: Array, at: tuple[Array, ...]) -> tuple[Array, Array]:
        old_x, old_u, shift, gain = at
        u = old_u + 0.1 * shift + gain @ (x - old_x)
        return moved(x, u), x @ weights @ x + 0.1 * u * u

    end, states = xp.scan(lambda x, u: (moved(x, u), x), start, controls)
    sequences = (states, controls, *xp.vmap(slopes, states, controls))
    _, (shifts, gains) = xp.scan(backward, (weights @ end, weights), tuple(x[::-1] for x in sequences))
    return xp.mean(xp.scan(forward, start, (states, controls, shifts[::-1], gains[::-1]))[1])


def ilqr_arguments(draw: Draw) -> Inputs:
    return {
        "start": Input(np.array([0.0, 0.0, 3.0, 0.0])),
        "controls": Input(draw.normal(draw.rows(200), std=0.1), unknown=STEPS),
    }


WORKLOADS = [
    Workload("sensitivities", "float64", sensitivities, sensitivities_arguments, scans=True),
    Workload("particle", "float64", particle, particle_arguments, scans=True),
    Workload("camera", "float64", camera, camera_arguments, scans=True),
    Workload("ilqr", "float64", ilqr, ilqr_arguments, scans=True),
]
