"""The gradients of random graphs, and of their gradients, agree with finite differences."""

import numpy as np
import pytest

import symop as so
from symop.graph.traversal import leaves, toposort
from tests.fuzz.error_bounds import bounded_values
from tests.fuzz.random_steps import STOPPED, random_case
from tests.fuzz.test_random_graphs import seeds

STEP = 1e-6
MOST_ELEMENTS = 2000


def is_suitable(y):
    """Whether differences can see the gradient of `y`: all in float64, and with none stopped."""
    variables = [x for node in toposort([y]) for x in (*node.inputs, *node.outputs)]
    return y.dtype == "float64" and not any(x.dtype == "float32" or x.name == STOPPED for x in variables)


def check_gradients(seed):
    """Returns how many gradients were checked."""
    case, numbers, checked = random_case(seed, 1), np.random.default_rng(seed), 0
    given = {x: arrays[-1] for x, arrays in case.values.items()}
    if max(array.size for array in given.values()) > MOST_ELEMENTS:
        return 0
    for x in given.keys() - case.inputs:
        x.set_value(given[x])
    for y in filter(is_suitable, [*case.outputs, *case.updates.values()][:3]):
        wrt = [x for x in leaves([y]) if x in given and x.dtype == "float64"]
        directions = {x: numbers.standard_normal(given[x].shape) for x in wrt}
        cost = so.tensor.sin(y).sum()
        gradients = so.function(case.inputs, so.grad(cost, wrt), target="numpy")(*map(given.get, case.inputs))
        terms = [g * directions[x] for x, g in zip(wrt, gradients, strict=True)]
        (left, left_bound), (centre, _), (right, right_bound) = (
            bounded_values([cost], given | {x: np.asarray(given[x] + h * directions[x]) for x in wrt})[0]
            for h in (-STEP, 0, STEP)
        )
        # The gap between the one-sided differences covers both curvature and a kink or a jump nearby.
        slack = (abs(right - 2 * centre + left) + left_bound + right_bound) / STEP
        scale = sum(abs(term).sum() for term in terms)
        if slack < 1e-2 * scale:
            found, expected = sum(term.sum() for term in terms), (right - left) / (2 * STEP)
            assert abs(found - expected) <= slack + STEP * scale, f"seed {seed}: the gradient of {y}"
            checked += 1
    return checked


@pytest.mark.parametrize("seed", seeds(3))
def test_gradients(seed):
    assert sum(check_gradients(80 * seed + k) for k in range(80)) > 0
