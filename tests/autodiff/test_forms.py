"""Derivatives and optimisers take parameters in the nested form that a model keeps them in."""

from typing import Any, NamedTuple

import numpy as np
import pytest

import symop as so


class Layer(NamedTuple):
    weight: Any
    bias: Any


A, B, C = (so.shared(value, name) for name, value in zip("abc", (2.0, 3.0, 5.0), strict=True))
PARAMS = {"layers": [Layer(A, B)], "last": (C,)}
COST = A * B + A * C * C


@pytest.mark.parametrize("derivative", [so.grad, so.jacobian])
def test_a_gradient_has_the_form_of_its_variables(derivative):
    found = derivative(COST, PARAMS)
    assert list(found) == ["layers", "last"]
    (layer,), (last,) = found.values()
    assert [layer.weight.eval(), layer.bias.eval(), last.eval()] == [28, 2, 20]


def test_tangents_and_blocks_are_paired_by_place():
    assert so.jvp(COST, PARAMS, {"last": [100.0], "layers": [(1.0, 10.0)]}).eval() == 28 + 20 + 2000
    assert so.hessian(COST, PARAMS)["layers"][0].weight["last"][0].eval() == 10
    with pytest.raises(so.ArgumentError, match="one tangent for each of its 2"):
        so.jvp(COST, PARAMS, {"last": [1.0], "layers": [(1.0,)]})


def test_an_optimiser_finds_every_parameter():
    updates = so.optim.sgd(COST, PARAMS, 0.5)
    np.testing.assert_array_equal([updates[x].eval() for x in (A, B, C)], [-12, 2, -5])
    with pytest.raises(so.DisconnectedError, match="does not depend on c: leave it out"):
        so.optim.sgd(A * B, PARAMS, 0.5)
