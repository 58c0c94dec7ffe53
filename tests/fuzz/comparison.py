"""Compares what symop gives for a program's text with what NumPy does."""

import contextlib
from collections import Counter

import numpy as np

from tests.fuzz import in_symop
from tests.fuzz.arrays import CALLS, forget_arrays
from tests.fuzz.differences import Projected, projections
from tests.fuzz.in_numpy import Run
from tests.fuzz.noise import Noise
from tests.helpers import tiling_everything

#: A result may be this many times as far from the exact one as the farthest noisy run.
MARGIN = 4
#: One pair of noisy runs is enough to accept a result. It is refused only after so many.
MOST_PAIRS = 12
#: A float counts as compared if its tolerance is within this part of it, or of the array's usual size.
CLOSE = 1e-3


class InvalidProgramError(Exception):
    """NumPy cannot run the text, so it says nothing about symop."""


class WrongAnswerError(AssertionError):
    pass


def _values(result):
    return result.values if isinstance(result, Projected) else result


def _distance(found, expected):
    """Zero between equal values and between NaNs, and infinite between other values that are not finite."""
    if expected.dtype.kind != "f":
        return np.where(found == expected, 0, np.inf)
    with np.errstate(all="ignore"):
        distance = abs(found - expected)
    if np.isfinite(distance).all():
        return distance
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isfinite(distance), distance, np.inf))


def _typical(x):
    """The median of a sample of the finite elements."""
    sample = np.ravel(x)[:: 1 + x.size // 199]
    sample = np.sort(sample[np.isfinite(sample)])
    return sample[(len(sample) - 1) // 2] if len(sample) else 0


class Reference:
    """NumPy's results for a text, and how far rounding can move each element."""

    def __init__(self, text):
        self.text, self.pairs = text, 0
        self.precision = "float32" if "float32" in text else "float64"
        self.dtypes = [y.dtype for y in self._run(None, 1)[0]]
        self.exact = self._run(Noise())
        self.spreads = [[np.zeros(_values(y).shape) for y in results] for results in self.exact]
        self.widen()

    def _run(self, noise, calls=CALLS):
        try:
            return Run(noise).results(self.text, calls)
        except Exception as error:
            raise InvalidProgramError(f"{type(error).__name__}: {error}") from error

    def widen(self):
        self.pairs += 1
        for draw in (self.pairs, -self.pairs):
            for call, results in enumerate(self._run(Noise(draw, self.precision))):
                for k, (noisy, exact) in enumerate(zip(results, self.exact[call], strict=True)):
                    same_shape = noisy.shape == exact.shape and self.spreads[call][k] is not None
                    self.spreads[call][k] = (
                        np.maximum(self.spreads[call][k], _distance(_values(noisy), _values(exact)))
                        if same_shape
                        else None
                    )

    def tolerance(self, call, k):
        """For each element. None if even the shape hangs on a rounding."""
        spread = self.spreads[call][k]
        if spread is None or self.dtypes[k].kind != "f":
            return spread
        # A few runs may happen to leave one element where it was, but not most of them.
        tolerance = MARGIN * (spread + _typical(spread)) + np.finfo(self.precision).tiny
        # Runs that agree on no digit do not bound the value either. A NaN in a difference is no derivative.
        size = abs(_values(self.exact[call][k]))
        known = (tolerance < np.fmax(size, 1) / 2) & (np.isfinite(size) | ("odd=" in self.text))
        return np.where(known, tolerance, np.inf)

    def _complaint(self, call, k, found, other):
        exact, tolerance = self.exact[call][k], self.tolerance(call, k)
        if tolerance is None:
            return None
        if (found.dtype, found.shape) != (self.dtypes[k], exact.shape):
            return f"is {found.dtype}{list(found.shape)}, not {self.dtypes[k]}{list(exact.shape)}"
        what = ""
        if other is not None:
            exact, tolerance = other, 2 * (tolerance.max() if isinstance(exact, Projected) else tolerance)
        elif isinstance(exact, Projected):
            what, found, exact = ", projected on two random arrays,", projections(found), exact.values
        wrong = _distance(found, exact) > tolerance
        if not wrong.any():
            return None
        at = tuple(np.argwhere(wrong)[0].tolist())
        allowed = np.broadcast_to(tolerance, wrong.shape)[at]
        return (
            f"of shape {self.exact[call][k].shape}{what} is wrong in {wrong.sum()} of {wrong.size} places: "
            f"at {at} it is {found[at]}, not {exact[at]} within {allowed:.2g}"
        )

    def compare(self, found, others=None, label="result"):
        """Raises unless each call's results are NumPy's, or else those in `others`."""
        for call, results in enumerate(found):
            for k, y in enumerate(results):
                while complaint := self._complaint(call, k, y, others and others[call][k]):
                    if self.pairs == MOST_PAIRS:
                        raise WrongAnswerError(f"in call {call}, {label} {k} {complaint}")
                    self.widen()

    def counts(self):
        """How many results have elements, and how many of those have most of them compared closely."""
        counts = Counter()
        for call, results in enumerate(self.exact):
            for k, exact in enumerate(results):
                if 0 in exact.shape:
                    continue
                tolerance, size = self.tolerance(call, k), abs(_values(exact).astype(float))
                close = tolerance is not None and tolerance <= CLOSE * np.fmax(size, _typical(size) or 1e-3)
                counts.update(results=1, compared=int(np.mean(close) > 0.5))
        return counts


def check_together(texts, twin=None, tiled=False, **options):
    """Compiles programs as one function with `options`, and raises if any goes wrong. Returns some counts."""
    forget_arrays()
    references = [Reference(text) for text in texts]

    def results(calls, twin=None):
        programs = [in_symop.Program(text, f"p{k}_", twin) for k, text in enumerate(texts)]
        with tiling_everything() if tiled else contextlib.nullcontext():
            return in_symop.results(programs, calls, **options)

    found = results(CALLS)
    if twin:
        for reference, first, second in zip(references, found, results(1, twin), strict=True):
            reference.compare(second, first, f"the {twin} twin's result")
    for reference, first in zip(references, found, strict=True):
        reference.compare(first)
    return sum((reference.counts() for reference in references), Counter(programs=len(texts)))


def check(text, **options):
    """Raises if one program goes wrong. The arguments are those of `check_together`."""
    return check_together([text], **options)
