"""Builds a random graph, and arguments for several calls of it, from a seed.

An axis is known by its `Sizes`: its length in each of the calls. Axes of equal sizes may meet, whether their
lengths are static, named or unknown to the compiler.
"""

import math
import random
from dataclasses import dataclass, field

import numpy as np

import symop as so
import symop.tensor as st

CALLS = 3
ONE = (1,) * CALLS
# On both sides of the unroll limit, of the vector widths, of the strips and of the threading threshold.
SHORT = [2, 2, 3, 3, 4, 5, 6, 7, 8, 9]
MEDIUM = [10, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 128, 129]
LONG = [255, 256, 257, 300, 1000, 1023, 1024, 1025, 2049, 4096, 5000, 20011, 70000, 262144]
MOST_ELEMENTS = 300_000
FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "bool"]


@dataclass(frozen=True)
class Value:
    """A variable and the sizes of its axes. It is `exact` if no rounding went into it."""

    variable: object
    axes: tuple
    exact: bool = False

    @property
    def is_float(self):
        return self.variable.dtype in FLOATS


@dataclass
class Case:
    """What `function` takes, and for each input and shared variable its value in each call."""

    inputs: list = field(default_factory=list)
    outputs: list = field(default_factory=list)
    updates: dict = field(default_factory=dict)
    values: dict = field(default_factory=dict)

    def extend(self, other):
        self.inputs += other.inputs
        self.outputs += other.outputs
        self.updates |= other.updates
        self.values |= other.values


def largest(axes):
    return max(math.prod(max(sizes[call], 1) for sizes in axes) for call in range(CALLS))


class Builder:
    """The state of one graph as it grows. Its steps are in random_steps.py."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(list(str(seed).encode()))
        self.prefix = f"g{seed}".replace("/", "_")
        self.case, self.values, self.leaves = Case(), [], []
        self.dtype = self.choice(FLOATS)
        self.budget = self.choice([400, 6000, 6000, 40_000, 40_000, MOST_ELEMENTS])
        self.static = self.choice([0, 0.5, 1, 1])
        self.degenerate = self.chance(0.35)
        self.known_axes = []
        #: How many loops and branches the next step is inside.
        self.depth = 0
        self.main_axes = self.some_axes(self.choice([1, 2, 2, 2, 2, 3, 3, 4]))

    def choice(self, items):
        return self.random.choice(items)

    def chance(self, probability):
        return self.random.random() < probability

    def new_axis(self, room):
        lengths = [n for n in self.choice([SHORT, MEDIUM, MEDIUM + LONG, LONG[-6:]]) if n <= room]
        lengths = lengths or [n for n in SHORT + MEDIUM + LONG if n <= room][-4:] or [1]
        first = self.choice(lengths)
        if self.chance(self.static):
            sizes = (self.choice([0, 1, 1]) if self.degenerate and self.chance(0.1) else first,) * CALLS
        else:
            others = [n for n in SHORT + MEDIUM + LONG if n <= first] or [1]
            last = self.choice([0, 1, 1] if self.degenerate and self.chance(0.6) else others)
            sizes = (first, self.choice(others), last)
        self.known_axes.append(sizes)
        return sizes

    def axis(self, beside):
        """An axis, old or new, that fits in the budget beside some others."""
        room = self.budget // largest(beside)
        old = [sizes for sizes in self.known_axes if max(sizes) <= room]
        return self.choice(old) if old and self.chance(0.4) else self.new_axis(room)

    def some_axes(self, count):
        axes = []
        for remaining in reversed(range(count)):
            axes.append(self.axis([*axes, (3**remaining,) * CALLS]))
        self.random.shuffle(axes)
        return tuple(axes)

    def declared(self, sizes):
        if len(set(sizes)) == 1 and (sizes == ONE or self.static):
            return sizes[0]
        return f"{self.prefix}_n{'_'.join(map(str, sizes))}" if self.chance(0.5) else None

    def data(self, shape, dtype):
        if dtype in FLOATS:
            return self.numbers.standard_normal(shape).astype(dtype)
        return self.numbers.integers(-9 * dtype.startswith("i"), 2 if dtype == "bool" else 10, shape).astype(
            dtype
        )

    def leaf(self, axes, dtype=None, arrays=None, unknown=()):
        """A new input, shared variable or constant. The axes in `unknown` get no static length or name."""
        dtype = dtype or (self.dtype if self.chance(0.85) else self.choice(FLOATS + INTEGERS))
        fixed, given = all(len(set(sizes)) == 1 for sizes in axes), arrays is not None
        arrays = arrays or [self.data([sizes[call] for sizes in axes], dtype) for call in range(CALLS)]
        name = f"{self.prefix}_{len(self.case.values)}"
        shape = [None if a in unknown else self.declared(sizes) for a, sizes in enumerate(axes)]
        if fixed and self.values and not given and self.chance(0.08):
            return Value(st.constant(arrays[0]), tuple(axes), True)
        if not given and self.chance(0.35):
            variable = so.shared(arrays[0], name, shape)
        else:
            variable = st.tensor(name, shape=shape, dtype=dtype)
            self.case.inputs.append(variable)
        self.case.values[variable] = arrays
        value = Value(variable, tuple(axes), True)
        if not given and not unknown:
            self.leaves.append(value)
            self.values.insert(0, value)
        return value

    def pick(self, accept=lambda value: True):
        """One of the values so far, most likely a recent one; None if there is none to accept."""
        found = [value for value in self.values if accept(value)]
        return (found[-1] if self.chance(0.55) else self.choice(found)) if found else None

    def partner(self, axes, dtype=None):
        """A value, old or new, that broadcasts to `axes`."""

        def fits(value):
            pairs = zip(value.axes[::-1], axes[::-1], strict=False)
            fitting = len(value.axes) <= len(axes) and all(own in (other, ONE) for own, other in pairs)
            return fitting and dtype in (None, value.variable.dtype)

        found = [value for value in self.values if fits(value)]
        if found and self.chance(0.6):
            return self.choice(found)
        if axes and self.degenerate and self.chance(0.2):
            # A length that turns out to be 1 in the last call only.
            position = self.random.randrange(len(axes))
            shrunk = [(*sizes[:-1], 1) if a == position else sizes for a, sizes in enumerate(axes)]
            return self.leaf(shrunk, dtype, unknown=[position])
        own = [ONE if self.chance(0.25) else sizes for sizes in axes]
        return self.leaf(own[self.choice([0, 0, self.random.randint(0, len(own))]) :], dtype)

    def exactly(self, axes, dtype=None):
        """A value, old or new, with these very axes."""
        found = [v for v in self.values if v.axes == tuple(axes) and dtype in (None, v.variable.dtype)]
        return self.choice(found) if found and self.chance(0.6) else self.leaf(axes, dtype)

    def finish(self):
        """Chooses outputs, gradients and updates."""
        case = self.case
        computed = [value for value in self.values if value.variable.owner] or self.values
        chosen = [computed[-1], *self.random.sample(computed, min(len(computed), self.choice([0, 0, 1, 2])))]
        case.outputs += [value.variable for value in chosen if self.chance(0.6)]
        wrt = [leaf.variable for leaf in self.leaves if leaf.is_float and self.chance(0.8)]
        gradients = {}
        if wrt and self.chance(0.75):
            forms = [st.sum, lambda x: st.sum(x * x), lambda x: st.sum(st.sin(x))]
            cost = sum(self.choice(forms)(self.as_float(value.variable)) for value in chosen)
            gradients = dict(zip(wrt, so.grad(cost, wrt, disconnected="zero"), strict=True))
            case.outputs += [cost] * self.chance(0.7)
        for leaf in self.leaves[:]:
            x = leaf.variable
            if isinstance(x, st.SharedVariable) and self.chance(0.85):
                case.updates[x] = self.update(leaf, gradients.pop(x, None))
        case.outputs += gradients.values()
        case.outputs += [] if case.outputs or case.updates else [chosen[0].variable]
        return case

    def as_float(self, variable):
        return variable if variable.dtype in FLOATS else variable.astype(self.dtype)

    def update(self, leaf, gradient):
        x = leaf.variable
        if gradient is not None:
            return self.choice([lambda: x - 0.1 * gradient, lambda: 0.9 * x + gradient, lambda: gradient])()
        others = [v for v in self.values if v.axes == leaf.axes and (leaf.is_float or not v.is_float)]
        other = self.choice(others).variable.astype(x.dtype)
        if x.ndim and self.chance(0.2):
            other = other[::-1]
        return self.choice([lambda: other, lambda: x + other, lambda: st.maximum(other, x)])()
