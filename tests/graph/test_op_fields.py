"""The fields of a user's op are not mistaken for the hooks of symop's own."""

from dataclasses import dataclass

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.tensor.harness import each_target


@dataclass(frozen=True)
class Triangle(so.Op):
    lower: bool
    batch: int

    def make_node(self, x):
        return so.Apply(self, [x], [x.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def perform(self, node, inputs):
        return [(np.tril if self.lower else np.triu)(inputs[0])]


@each_target
def test_fields_named_like_optional_hooks(target):
    x, value = st.tensor3("x"), np.arange(8.0).reshape(2, 2, 2)
    f = so.function([x], so.vmap(Triangle(lower=True, batch=1))(x), target=target)
    np.testing.assert_array_equal(f(value), np.tril(value))


def test_a_field_that_would_hide_a_method_is_refused():
    with pytest.raises(so.OpError, match="Show cannot have a field format"):

        class Show(so.Op):
            format: str
