"""Writes a program line by line.

Each line is run in NumPy as it is written. That gives the shapes and dtypes of its values, so no operation
needs a rule for them, and a line that NumPy refuses or whose values get out of hand is simply not kept.
An axis is known by its length in each of the calls. Axes of equal lengths may meet.
"""

import math
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from tests.fuzz.arrays import CALLS, FLOATS, INTEGERS
from tests.fuzz.differences import Projected
from tests.fuzz.in_numpy import Run, quietly
from tests.fuzz.noise import instrumented

ONE = (1,) * CALLS
# On both sides of the limits for unrolling, vectors, GEMM, strips, rows, sorts, threads and prefetching.
SHORT = [2, 2, 3, 3, 4, 5, 6, 7, 8, 9]
MEDIUM = [10, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 100, 127, 128, 129]
LONG = [255, 256, 257, 513, 1000, 1023, 1024, 1025, 2048, 2049, 4096, 5000, 8193, 20011, 70000, 262144]
#: The most elements in an array, and how often. Arrays of the last size are streamed, and multiplied by BLAS.
BUDGETS = {8: 50, 60: 80, 600: 120, 6000: 100, 40_000: 40, 600_000: 9, 9_000_000: 1}
_LARGEST_FLOAT, _HIGHEST_RANK = 1e5, 4


class UnfitError(Exception):
    """What was tried does not suit the values at hand."""


def require(condition):
    if not condition:
        raise UnfitError


def largest(axes):
    return max(math.prod(max(lengths[call], 1) for lengths in axes) for call in range(CALLS))


def is_fixed(axes):
    return all(len(set(lengths)) == 1 for lengths in axes)


@dataclass(frozen=True)
class Value:
    """A name in the program. It depends on its `sources`, which include itself."""

    name: str
    axes: tuple
    dtype: str
    sources: frozenset
    #: A length may depend on data, and so cannot stretch.
    ragged: bool = False
    #: It is a gradient too large for NumPy to work out.
    projected: bool = False

    def __str__(self):
        return self.name

    @property
    def is_float(self):
        return self.dtype in FLOATS


class Writer:
    """With `stretching`, some unknown lengths turn out to be 1 and are broadcast."""

    def __init__(self, seed, stretching):
        self.random, self.stretching = random.Random(seed), stretching
        self.dtype = self.choice(FLOATS)
        self.dtypes = FLOATS if self.dtype == "float32" or self.chance(0.15) else ["float64"]
        self.budget = self.weighted(BUDGETS)
        self.static, self.degenerate = self.choice([0, 0.5, 0.5, 1]), self.chance(0.35)
        #: The text of a value that is not finite, if some inputs have it among their elements.
        self.odd = self.choice(["nan", "inf", "-inf"]) if self.chance(0.08) else None
        self.declarations, self.lines, self.values, self.known_axes = [], [], {}, []
        #: The values that the next line may use, and the shared variables that it may update.
        self.visible, self.updatable = [], []
        #: What the next line is inside, such as "scan" or "grad", and how often NumPy will have to run it.
        self.inside, self.repeats = (), 1
        self.scopes = [Run().names(0) for _ in range(CALLS)]
        for call, scope in enumerate(self.scopes):
            run = scope["given"].__self__
            run.call, scope["state"] = call, run.shared
        self.count = 0

    def choice(self, items):
        require(items)
        return self.random.choice(items)

    def weighted(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def new_axis(self, room):
        lengths = [n for n in self.choice([SHORT, MEDIUM, MEDIUM + LONG, LONG[-8:]]) if n <= room]
        first = self.choice(lengths or [n for n in SHORT + MEDIUM + LONG if n <= room][-4:] or [1])
        if self.budget > 1_000_000 and room > 100:
            first = room if self.known_axes else self.choice([1100, 3000])
        if self.chance(self.static):
            lengths = (self.choice([0, 1, 1]) if self.degenerate and self.chance(0.1) else first,) * CALLS
        else:
            others = [n for n in SHORT + MEDIUM + LONG[:-4] if n <= first] or [1]
            last = self.choice([0, 1, 1] if self.degenerate and self.chance(0.6) else others)
            lengths = (first, self.choice(others), last)
        self.known_axes.append(lengths)
        return lengths

    def axis(self, beside, most=math.inf):
        """An axis, old or new, that fits in the budget beside some others."""
        room = min(most, self.budget // largest(beside))
        old = [lengths for lengths in self.known_axes if max(lengths) <= room]
        return self.choice(old) if old and self.chance(0.4) else self.new_axis(room)

    def some_axes(self, count):
        axes = []
        for remaining in reversed(range(count)):
            axes.append(self.axis([*axes, (2**remaining,) * CALLS]))
        self.random.shuffle(axes)
        return tuple(axes)

    def _declared(self, lengths):
        if is_fixed([lengths]) and (lengths == ONE or self.chance(2 * self.static)):
            return lengths[0]
        return list(lengths) if self.chance(0.4) else lengths

    def leaf(self, axes, dtype=None, kind=None, unknown=None, **bounds):
        """A new input, shared variable or constant. Axis number `unknown` gets no static length or name."""
        dtype = dtype or (self.dtype if self.chance(0.85) else self.choice(self.dtypes + INTEGERS))
        private = kind or bounds or unknown is not None
        if not private:
            kinds = {"given": 6, "shared": 2} | ({"state": 2, "constant": 1.5} if is_fixed(axes) else {})
            kind = self.weighted(kinds)
            bounds = {"wide": True} if dtype in INTEGERS and self.chance(0.25) else {}
            bounds |= {"odd": self.odd} if self.odd and dtype in FLOATS and self.chance(0.6) else {}
        kind, name = kind or "given", self.name("w" if kind in ("shared", "state") else "x")
        declared = [lengths if a == unknown else self._declared(lengths) for a, lengths in enumerate(axes)]
        more = "".join(f", {key}={bound}" for key, bound in bounds.items())
        line = f"{name} = {kind}({dtype!r}, {declared}, {self.random.randrange(10_000)}{more})"
        self.declarations.append(line)
        for scope in self.scopes:
            exec(line, scope)
        x = self.values[name] = Value(name, tuple(axes), dtype, frozenset([name]))
        if not private:
            self.visible.insert(0, x)
            self.updatable += [(x, kind)] * (kind in ("shared", "state"))
        return x

    def evaluate(self, lines, names):
        """Runs some lines. Gives the axes and the dtype of each name, and whether it is projected."""
        try:
            code = instrumented("\n".join(lines))
            with quietly():
                for scope in self.scopes:
                    exec(code, scope)
        except (
            ValueError,
            TypeError,
            IndexError,
            AttributeError,
            ArithmeticError,
            AssertionError,
            MemoryError,
        ) as error:
            raise UnfitError from error
        return [self._described([scope[name] for scope in self.scopes]) for name in names]

    def _described(self, samples):
        dtype, projected = samples[0].dtype.name, any(isinstance(x, Projected) for x in samples)
        axes = tuple(zip(*(x.shape for x in samples), strict=True))
        require(dtype in self.dtypes + INTEGERS and len(axes) <= _HIGHEST_RANK)
        require(largest(axes) <= max(2 * self.budget, 64))
        if dtype in FLOATS and not projected:
            finite = [x[np.isfinite(x)] for x in samples] if self.odd else samples
            require(all(np.max(abs(x), initial=0) < _LARGEST_FLOAT for x in finite))
        return axes, dtype, projected

    def axes_of(self, expression):
        return self.evaluate([f"_ = {expression}"], ["_"])[0][0]

    def mentioned(self, text):
        return [self.values[name] for name in re.findall(r"\b[a-z]\d+\b", text) if name in self.values]

    def assign(self, expression, before=(), targets="{}", ragged=False):
        """Writes the lines `before`, and one that gives names to an expression. Returns their values."""
        names = [self.name("v") for _ in range(targets.count("{}"))]
        lines = [*before, f"{targets.format(*names)} = {expression}"]
        used = self.mentioned("\n".join(lines))
        sources, ragged = frozenset().union(*(x.sources for x in used)), ragged or any(x.ragged for x in used)
        made = []
        for name, (axes, dtype, projected) in zip(names, self.evaluate(lines, names), strict=True):
            made.append(Value(name, axes, dtype, sources | {name}, ragged and bool(axes), projected))
            require(not (ragged and ONE in axes))
        self.lines += lines
        self.values |= {x.name: x for x in made}
        self.visible += [x for x in made if not x.projected]
        return made

    def parameter(self, sample, source):
        """A parameter of a function, which in NumPy is `sample` of the value `source`."""
        name = self.name("p")
        ((axes, dtype, _),) = self.evaluate([f"{name} = {sample}"], [name])
        self.values[name] = Value(name, axes, dtype, source.sources | {name})
        return self.values[name]

    @contextmanager
    def body(self, kind, parameters, repeats=1, hidden=()):
        """Collects the lines of a function, which sees nothing that depends on a value in `hidden`."""
        outer = self.lines, self.visible, self.inside, self.repeats
        known, hidden = set(self.values), {x.name for x in hidden}
        self.visible = [x for x in self.visible if not (x.sources & hidden or x.ragged)] + list(parameters)
        self.lines, self.inside, self.repeats = [], (*self.inside, kind), self.repeats * max(repeats, 1)
        try:
            yield self.lines
        finally:
            leaves = [x for x in self.visible if x.name not in known and x.name[0] in "xw"]
            self.lines, self.visible, self.inside, self.repeats = outer
            self.visible[:0] = leaves

    def pick(self, accept=lambda x: True):
        """One of the visible values, most likely a recent one."""
        found = [x for x in self.visible if accept(x)]
        return self.choice(found[-1:] if self.chance(0.55) else found)

    def partner(self, axes, dtype=None):
        """A value, old or new, that broadcasts to `axes`."""

        def fits(x):
            pairs = zip(x.axes[::-1], axes[::-1], strict=False)
            fitting = len(x.axes) <= len(axes) and all(own in (other, ONE) for own, other in pairs)
            return fitting and dtype in (None, x.dtype) and not x.ragged

        found = [x for x in self.visible if fits(x)]
        if axes and self.stretching and self.chance(0.5):
            position = self.random.randrange(len(axes))
            shrunk = [(*lengths[:-1], 1) if a == position else lengths for a, lengths in enumerate(axes)]
            return self.leaf(shrunk, dtype, unknown=position)
        if found and self.chance(0.65):
            return self.choice(found)
        own = [ONE if self.chance(0.25) else lengths for lengths in axes]
        return self.leaf(own[self.choice([0, 0, self.random.randint(0, len(own))]) :], dtype)

    def exactly(self, axes, dtype=None):
        """A value, old or new, with these very axes."""
        found = [
            x for x in self.visible if x.axes == tuple(axes) and dtype in (None, x.dtype) and not x.ragged
        ]
        return self.choice(found) if found and self.chance(0.65) else self.leaf(axes, dtype)

    def as_float(self, x):
        return x.name if x.is_float else f"astype({x}, {self.dtype})"


def cast(x, dtype):
    """The text of a value in a dtype. A float goes to an integer by its sign, which always fits."""
    if x.dtype == dtype:
        return x.name
    return f"astype({x} > 0, {dtype})" if x.is_float and dtype in INTEGERS else f"astype({x}, {dtype})"
