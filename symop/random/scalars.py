"""The scalar functions that samplers are made of. Each is the twin, step for step, of one in maths/random.h.

Their results are published, so no step may change.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symop.graph.nodes import Apply
from symop.loops.expressions import Function
from symop.tensor.elemwise import Elemwise, coerce

_LOW_HALF = 2**32 - 1
_ARCTANH_TERMS = [1 / n for n in range(19, 0, -2)]
_SIN_TERMS = [(-1) ** (n // 2) / math.factorial(n) for n in range(21, 0, -2)]


@dataclass(frozen=True, repr=False, eq=False)
class _OfOneDtype(Elemwise):
    """A row of the scalar table whose operands and result all have `dtype`."""

    dtype: str = "uint64"

    def make_node(self, *inputs: Any) -> Apply:
        return self.node([coerce(x, self.dtype) for x in inputs], self.dtype)


def _philox(key: Any, low: Any, high: Any, *, second_half: bool) -> Any:
    """One half of the Philox4x32-10 block whose counter has the halves `low` and `high`."""
    k0, k1, c0, c1, c2, c3 = (word for x in (key, low, high) for word in (x & _LOW_HALF, x >> 32))
    for _ in range(10):
        p0, p1 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & _LOW_HALF, (p0 >> 32) ^ c3 ^ k1, p0 & _LOW_HALF
        k0, k1 = (k0 + 0x9E3779B9) & _LOW_HALF, (k1 + 0xBB67AE85) & _LOW_HALF
    return c2 | c3 << 32 if second_half else c0 | c1 << 32


def _high_product(a: Any, b: Any, c: Any) -> Any:
    """(a * b + c) // 2**64."""
    a0, a1, b0, b1 = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a0 * b0 + (c & _LOW_HALF)
    second = a1 * b0 + (c >> 32) + (first >> 32)
    third = a0 * b1 + (second & _LOW_HALF)
    return a1 * b1 + (second >> 32) + (third >> 32)


def _horner(terms: Sequence[float], x: Any) -> Any:
    total: Any = terms[0]
    for term in terms[1:]:
        total = total * x + term
    return total


def _box_muller(u: Any, v: Any) -> Any:
    """sqrt(-2 log(u)) sin(pi v), by series: the last bits of log and sin differ among libraries."""
    m, exponent = np.frexp(u)
    small = m < math.sqrt(0.5)
    m, n = np.where(small, 2 * m, m), small - exponent
    s, angle = (m - 1) / (m + 1), v * math.pi
    radius = np.sqrt(n * (2 * math.log(2)) - _horner(_ARCTANH_TERMS, s * s) * (s * 4))
    return radius * (_horner(_SIN_TERMS, angle * angle) * angle)


def _row(name: str, reference: Callable[..., Any], code: str, cost: float, dtype: str = "uint64") -> Elemwise:
    return _OfOneDtype(name, reference, Function(name, code, cost), dtype=dtype)


philox_first = _row(
    "philox_first", partial(_philox, second_half=False), "so_philox_{T}({0}, {1}, {2}, 0)", 60
)
philox_second = _row(
    "philox_second", partial(_philox, second_half=True), "so_philox_{T}({0}, {1}, {2}, 1)", 60
)
high_product = _row("high_product", _high_product, "so_high_product_{T}({0}, {1}, {2})", 16)
box_muller = _row("box_muller", _box_muller, "so_box_muller_{T}({0}, {1})", 64, "float64")
