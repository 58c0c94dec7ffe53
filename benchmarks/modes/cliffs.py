"""A search for cliffs: ordinary formulas over a grid of shapes, static and unknown, beside NumPy."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from benchmarks.engines.engine import Call
from benchmarks.machine import usable_cores
from benchmarks.timing import time_call, wait_until_idle
from benchmarks.workloads.formulas import FORMULAS, LONE, SHAPES, Formula, Shape

WARM_UP_SECONDS, TURN_SECONDS = 0.005, 0.01
#: What a call may take beyond its share of NumPy's time, and the shares that count as a cliff.
GRACE_SECONDS, MOST_OVER_NUMPY, MOST_OVER_UNKNOWN = 5e-6, 2.0, 1.3


@dataclass
class Point:
    """The seconds that one formula takes at one shape."""

    label: str
    static: float
    unknown: float
    numpy: float
    wrong: bool

    @property
    def over_numpy(self) -> float:
        return max(max(self.static, self.unknown) - GRACE_SECONDS, 0) / self.numpy

    @property
    def over_unknown(self) -> float:
        return max(self.static - GRACE_SECONDS, 0) / self.unknown

    @property
    def is_cliff(self) -> bool:
        return self.over_numpy > MOST_OVER_NUMPY or self.over_unknown > MOST_OVER_UNKNOWN


def cases(names: Sequence[str] | None, scale: float) -> Iterator[tuple[Formula, Shape, str]]:
    """Each formula with each shape and dtype that it is tried at. `names` may hold formulas and dtypes."""
    dtypes = [name for name in names or () if name.startswith("float")] or ["float32", "float64"]
    chosen = {name for name in names or () if name not in dtypes}
    grid = [
        (f, shape, dtype) for f in FORMULAS for shape in SHAPES if len(shape) >= f.rank for dtype in dtypes
    ]
    for formula, shape, dtype in [*grid, *LONE]:
        if not chosen or formula.name in chosen:
            yield formula, tuple(max(round(n * scale), 64) if n == max(shape) else n for n in shape), dtype


def graph_of(formula: Formula, kinds: Sequence[tuple[Any, str]]) -> tuple[list[Any], list[Any]]:
    """The inputs and outputs of a formula in symop, for inputs of these shapes and dtypes."""
    import symop as so
    import symop.tensor as st

    inputs = [st.tensor(shape=shape, dtype=dtype) for shape, dtype in kinds]
    result = formula.function(st, *inputs)
    if formula.gradient is None:
        return inputs, [result]
    return inputs, [(cost := st.sum(result * result) / 2), so.grad(cost, inputs[0])]


def measure(names: Sequence[str] | None, rounds: int, scale: float) -> Iterator[Point]:
    import symop as so

    compiled = cache(lambda formula, kinds: so.function(*graph_of(formula, kinds)))
    chosen = list(cases(names, scale))

    def functions(case: tuple[Formula, Shape, str]) -> list[Any]:
        arguments = case[0].arguments(*case[1:], blank=True)
        unknown = tuple(((None,) * x.ndim, x.dtype.name) for x in arguments)
        return [
            compiled(case[0], tuple((x.shape, x.dtype.name) for x in arguments)),
            compiled(case[0], unknown),
        ]

    # Nothing is timed yet, so the compilers may run side by side.
    with ThreadPoolExecutor(usable_cores() + 1) as pool:
        every = list(pool.map(functions, chosen))
    for (formula, shape, dtype), own in zip(chosen, every, strict=True):
        arguments = formula.arguments(shape, dtype)
        # Where float64 is not enough to tell, NumPy's own rounding may be to blame.
        wrong = not any(_agree(own, formula, arguments, wide) for wide in (np.float64, np.longdouble))
        point = Point(f"{formula.name}, {' x '.join(map(str, shape))}, {dtype}", *[math.inf] * 3, wrong)
        # A first look is short. What it takes for a cliff gets the other rounds.
        for _ in range(rounds):
            for field, function in zip(("static", "unknown", "numpy"), (*own, formula.in_numpy), strict=True):
                setattr(point, field, min(getattr(point, field), _time(function, arguments)))
            if not point.is_cliff:
                break
        if point.is_cliff:
            print(f"{point.label}: {point.over_numpy:.1f}, {point.over_unknown:.1f}", file=sys.stderr)
        yield point


def _time(function: Callable[..., Any], arguments: Sequence[np.ndarray]) -> float:
    wait_until_idle(interval=0.002)
    return time_call(Call(function, tuple(arguments)), TURN_SECONDS, WARM_UP_SECONDS)


def _agree(own: Sequence[Any], formula: Formula, arguments: Sequence[np.ndarray], dtype: type) -> bool:
    wanted = formula.in_numpy(*(x.astype(dtype) if x.dtype.kind == "f" else x for x in arguments))
    return all(_is_close(x, y) for f in own for x, y in zip(f(*arguments), wanted, strict=True))


def _is_close(found: np.ndarray, wanted: Any) -> bool:
    tolerance = 1000 * np.finfo(found.dtype).eps if found.dtype.kind == "f" else 0
    wanted = np.asarray(wanted, float)
    return found.shape == wanted.shape and abs(found - wanted).max() <= tolerance * max(abs(wanted).max(), 1)
