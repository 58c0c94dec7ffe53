"""Runs a small graph with and without rewrites, on values that are chosen to tell the two apart."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from tests.tensor.harness import EXHAUSTIVE

FLOATS = ("float32", "float64")
NUMBERS = (*FLOATS, "int8", "uint8", "int64")
ANY = (*NUMBERS, "bool")
ROWS, LONG = 70, 40

#: A builder names the inputs that it wants. `n` is the length that varies; `w`, `v` and `W` are shared.
SHAPES = {
    **dict.fromkeys("st", ()),
    **dict.fromkeys("xyij", ("n",)),
    **dict.fromkeys("mg", ("n", 3)),
    **dict.fromkeys(["table", "w", "v"], (ROWS, 3)),
    **dict.fromkeys("ab", ("n", 16)),
    "c": (16, 16),
    "large": (512, 512),
    "W": (ROWS, 1, 3, 3),
}
INDICES, SHARED = "ij", "wvW"


@dataclass(frozen=True)
class Case:
    """`build` gives outputs, or a dict of updates."""

    build: Callable
    dtypes: tuple[str, ...] = FLOATS
    #: Whether it has sums, whose order is free. Its values then add up exactly, in any order.
    sums: bool = False
    target: str = "numpy"
    #: Whether it can be built at all with a static length of 0.
    may_be_empty: bool = True


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        info = np.iinfo(dtype)
        return np.array([0, 1, 2, 3, 100, info.min, info.min + 1, info.max - 1, info.max], dtype)
    info = np.finfo(dtype)
    sizes = [0, 1, 0.3, 2.5, 1e-5, info.max, info.max / 3, info.tiny, 3 * info.smallest_subnormal, np.inf]
    sizes += [float(x) ** (1 / root) * 1.5 for x in (info.max, info.tiny) for root in (1.5, 2, 3, 8)]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def summable(rng, shape, dtype):
    """Small whole numbers, all times one power of two, and sometimes a value that is not finite."""
    huge = 2.0 ** (np.finfo(dtype).maxexp * 3 // 4)
    values = np.array(rng.integers(-3, 4, shape) * rng.choice([1, 1, -1, huge, 1 / huge]), dtype)
    if values.size and rng.random() < 0.25:
        values.flat[rng.integers(values.size)] = rng.choice([np.inf, -np.inf, np.nan])
    return values


def draw(rng, name, n, dtype, sums):
    shape = [n if length == "n" else length for length in SHAPES[name]]
    if name in INDICES:
        return rng.choice([0, 1, 5, -1][: rng.integers(1, 5)], shape)
    if sums and dtype in FLOATS:
        return summable(rng, shape, dtype)
    return np.array(rng.choice(extremes(dtype), shape))


class Compiled:
    def __init__(self, case, dtype, n, **options):
        self.variables = {}
        for name in inspect.signature(case.build).parameters:
            shape = [n if length == "n" else length for length in SHAPES[name]]
            self.variables[name] = (
                so.shared(np.zeros(shape, dtype), name)
                if name in SHARED
                else st.tensor(name, shape=shape, dtype="int64" if name in INDICES else dtype)
            )
        built = case.build(**self.variables)
        self.updates = built if isinstance(built, dict) else {}
        outputs = [] if self.updates else built if isinstance(built, list) else [built]
        inputs = [x for name, x in self.variables.items() if name not in SHARED]
        self.function = so.function(inputs, outputs, updates=self.updates, **options)

    def __call__(self, values):
        """The outputs and the updated values, or the class of the error."""
        for name in set(SHARED) & set(values):
            self.variables[name].set_value(values[name])
        arguments = {name: x.copy() for name, x in values.items() if name not in SHARED}
        try:
            results = self.function(**arguments)
        except so.SymopError as error:
            return type(error)
        assert all(x.tobytes() == values[name].tobytes() for name, x in arguments.items())
        return [*results, *(x.get_value() for x in self.updates)]

    def left_alone(self, values):
        """For each update, the elements that these indices do not reach."""
        ones = {name: x if name in INDICES else np.ones_like(x) for name, x in values.items()}
        return [new == 1 for new in self(ones)]


def assert_same(found, expected, signed_zeros, context):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), context
    if found.dtype.kind != "f":
        assert_array_equal(found, expected, context)
        return
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        assert_allclose(found, expected, 8 * info.eps, 4 * info.smallest_subnormal, err_msg=context)
    zeros = (found == 0) & (expected == 0) & signed_zeros
    assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), context)


def check(rule, case):
    """Asserts that `rule` fires, and that the rewritten graph gives what the graph as written does."""
    rng = np.random.default_rng(0)
    thorough = EXHAUSTIVE or case.target == "numpy"
    for dtype in case.dtypes if thorough else case.dtypes[:1]:
        static = thorough and (EXHAUSTIVE or dtype == case.dtypes[0])
        for declared in ("n", LONG, 0)[: 1 if not static else 3 if case.may_be_empty else 2]:
            plain = Compiled(case, dtype, declared, target="numpy", optimize=False)
            rewritten = Compiled(case, dtype, declared, target=case.target, exclude="stabilize")
            assert declared == 0 or rule in {step.rule for step in rewritten.function.trace}, (
                dtype,
                declared,
            )
            lengths = {"n": [0, 2, 5, LONG] * 4, LONG: [LONG] * 8, 0: [0] * 4}[declared]
            for n in lengths * (20 if EXHAUSTIVE else 1):
                values = {name: draw(rng, name, n, dtype, case.sums) for name in plain.variables}
                compare(rewritten, plain, values, not case.sums)


def compare(rewritten, plain, values, signed_zeros):
    found, expected = rewritten(values), plain(values)
    if isinstance(found, type) or isinstance(expected, type):
        assert found == expected, values
        return
    for k, x in enumerate(plain.updates):
        # Where a step's formula gives 0 * inf or 0 / 0 in a row that it does not touch, the row may stay.
        if (stays := np.isnan(expected[k]) & (found[k] == values[x.name])).any():
            expected[k] = np.where(stays & plain.left_alone(values)[k], found[k], expected[k])
    for a, b in zip(found, expected, strict=True):
        if a.tobytes() != b.tobytes() or (a.dtype, a.shape) != (b.dtype, b.shape):
            assert_same(a, b, signed_zeros, str(values))
