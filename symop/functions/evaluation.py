"""What `variable.eval` does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from symop.functions.function import function
from symop.graph.nodes import Array, Variable
from symop.rewrite.replace import as_pairs


def evaluate(variable: Variable, values: Mapping[Variable, Any]) -> Array:
    """The value of `variable`. It runs in NumPy: for one call, a C compiler would be the slower way."""
    pairs = as_pairs(values, "the values for eval")
    result: Array = function(list(pairs), variable, target="numpy")(*pairs.values())
    return result
