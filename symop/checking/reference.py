"""Decides whether an answer is NumPy's, to within what rounding explains, element by element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symop.checking.evaluation import Evaluation, Outcome
from symop.checking.noise import NoisyRun, Roundings, is_float, noise_level
from symop.graph.nodes import Array

#: An answer is wrong if it is further off than `MARGIN` times the furthest of this many noisy runs.
RUNS, MARGIN = 36, 4


@dataclass(frozen=True)
class Mismatch:
    """What is wrong with the result at `position`, or if that is None with the run as a whole."""

    position: int | None
    problem: str

    def text(self, labels: Sequence[str]) -> str:
        """The problem in words, given a label for each result."""
        return self.problem if self.position is None else f"{labels[self.position]} {self.problem}"


def index_text(shape: Sequence[int], flat: int) -> str:
    """Where an element is, for a message."""
    return f"at {[int(i) for i in np.unravel_index(flat, shape)]} " if shape else ""


def _distance(a: Array, b: Array) -> Array:
    """|a - b|: 0 for the same NaN or infinity, and infinite between one of those and anything else."""
    if not is_float(a):
        # Unsigned arithmetic is exact even where float64 or the signed difference would not be.
        return np.asarray(np.subtract(*(f(a, b).astype(np.uint64) for f in (np.maximum, np.minimum))), float)
    gap = abs(a.astype(np.float64) - b)
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.where(gap != gap, np.inf, gap))


def _last_bits(array: Array) -> Array:
    if not is_float(array):
        return np.zeros(array.shape)
    size = abs(array.astype(np.float64))
    return np.where(np.isfinite(size), size * noise_level(array.dtype) + np.finfo(array.dtype).tiny, 0)


def _error_text(error: Exception) -> str:
    return f"{type(error).__name__} ({str(error).partition(chr(10))[0]})"


class Reference:
    """What a graph gives in NumPy. Noisy runs are made only while an answer is still unexplained."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation, self._roundings, self._runs = evaluation, Roundings(), 0
        self.outcome = evaluation()
        self._tolerances = [] if isinstance(self.outcome, Exception) else list(map(_last_bits, self.outcome))
        # The results whose very shape, and whether even success, depends on rounding.
        self._any_shape: set[int] = set()
        self._any_outcome = False

    @property
    def is_partly_blind(self) -> bool:
        """Whether it has accepted an answer somewhere only because its own has no meaning there."""
        return self._any_outcome or any(np.isinf(tolerance).any() for tolerance in self._tolerances)

    def mismatch(self, found: Outcome, *, excuse_nan: bool = False) -> Mismatch | None:
        """What is wrong with `found`, if anything. With `excuse_nan`, anything may stand for a NaN."""
        with np.errstate(all="ignore"):
            while (mismatch := self._compare(found, excuse_nan)) and self._runs < RUNS:
                self._widen(self._evaluation(NoisyRun(self._roundings, self._runs)))
                self._runs += 1
        return mismatch

    def _widen(self, sample: Outcome) -> None:
        if isinstance(sample, Exception) or isinstance(self.outcome, Exception):
            self._any_outcome |= isinstance(sample, Exception) != isinstance(self.outcome, Exception)
            return
        for position, (noisy, plain) in enumerate(zip(sample, self.outcome, strict=True)):
            if noisy.shape != plain.shape:
                self._any_shape.add(position)
            else:
                self._tolerances[position] = np.maximum(
                    self._tolerances[position], MARGIN * _distance(noisy, plain)
                )

    def _compare(self, found: Outcome, excuse_nan: bool) -> Mismatch | None:
        expected = self.outcome
        if isinstance(found, Exception):
            if self._any_outcome or isinstance(expected, Exception):
                return None
            return Mismatch(None, f"the call raises {_error_text(found)}, which it does not in NumPy")
        if isinstance(expected, Exception):
            problem = f"the call succeeds, but in NumPy it raises {_error_text(expected)}"
            return None if self._any_outcome else Mismatch(None, problem)
        for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
            if position in self._any_shape:
                continue
            if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
                problem = f"is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
                return Mismatch(position, problem)
            distance, tolerance = _distance(ours, theirs), self._tolerances[position]
            wrong = (distance > tolerance) & ~(excuse_nan & (theirs != theirs))
            if wrong.any():
                worst = int(np.argmax(np.where(wrong, distance / np.maximum(tolerance, 1e-300), 0)))
                problem = (
                    f"is wrong in {wrong.sum()} of {wrong.size} elements: "
                    f"{index_text(ours.shape, worst)}it is {ours.flat[worst]!s}, not {theirs.flat[worst]!s} "
                    f"(rounding explains {tolerance.flat[worst]:.2g})"
                )
                return Mismatch(position, problem)
        return None
