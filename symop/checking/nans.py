"""Finds the first node that makes a NaN which reaches a result.

A NaN is its own tracer: the graph is run with every other source of NaN mended, to see whether one arrives.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symop.checking.evaluation import Evaluation
from symop.checking.noise import NoisyRun, Roundings, is_float
from symop.checking.reference import RUNS, index_text
from symop.graph.errors import CheckError
from symop.graph.interpreter import Performer, perform
from symop.graph.nodes import Apply, Array, Constant, Variable
from symop.graph.origin import GradientOrigin, located
from symop.graph.region import RegionOp
from symop.graph.requirements import describe
from symop.tensor.checks import Assert
from symop.tensor.elemwise import Broadcasting


@dataclass(frozen=True)
class _Source:
    """A node's operands, and for each of its results the elements that it made NaN."""

    node: Apply
    inputs: Sequence[Array]
    masks: list[Array]
    #: The node that made an infinity among the operands.
    infinity: Apply | None


def has_nan(array: Array) -> bool:
    """Whether any element is NaN."""
    return is_float(array) and bool(np.isnan(array).any())


def _mended(array: Array, where: Array) -> Array:
    return np.where(where, array.dtype.type(1), array) if where.any() else array


def _new_nans(node: Apply, inputs: Sequence[Array], results: Sequence[Array], run: Performer) -> list[Array]:
    """For each result, the NaNs that were not passed on from an input."""
    masks = [np.asarray(y != y) for y in results]
    if isinstance(node.op, RegionOp):
        # Its own nodes are watched.
        return [np.zeros_like(mask) for mask in masks]
    if not any(mask.any() for mask in masks) or not any(map(has_nan, inputs)):
        return masks
    if isinstance(node.op, Broadcasting):
        return [masks[0] & functools.reduce(np.logical_and, [x == x for x in inputs])]
    try:
        again = run(node, [_mended(x, x != x) for x in inputs])
    except Exception:
        return [np.zeros_like(mask) for mask in masks]
    return [_common(mask, y != y) for mask, y in zip(masks, again, strict=True)]


def _common(a: Array, b: Array) -> Array:
    """Where both masks are true. A mended value can change a length, and then elements cannot be told."""
    return np.asarray(a & (b if a.shape == b.shape else b.any()))


def _arrivals(
    evaluation: Evaluation, run: Performer, sources: Mapping[Apply, _Source], found: Sequence[Array]
) -> list[Array]:
    """For each result, its NaNs that come from `sources`."""

    def mending(node: Apply, inputs: Sequence[Array]) -> list[Array]:
        if isinstance(node.op, Assert):
            return [np.array(True)]
        pairs = zip(node.inputs, inputs, strict=True)
        inputs = [_mended(array, array != array) if isinstance(x, Constant) else array for x, array in pairs]
        results = run(node, inputs)
        masks = _new_nans(node, inputs, results, run)
        if node in sources:
            masks = [m & ~_common(m, kept) for m, kept in zip(masks, sources[node].masks, strict=True)]
        return list(map(_mended, results, masks))

    finite = [_mended(x, ~np.isfinite(x)) for x in evaluation.arrays]
    outcome = replace(evaluation, arrays=finite)(mending)
    if isinstance(outcome, Exception):
        # The mended values did not suit some op, so the NaNs are only known to be ours if none came in.
        clean = all(np.isfinite(x).all() for x in evaluation.arrays)
        return [np.asarray((y != y) & clean) for y in found]
    outputs = evaluation.interpreter.outputs
    return [
        _common(y != y, (traced != traced) & (not isinstance(x, Constant)))
        for x, y, traced in zip(outputs, found, outcome, strict=True)
    ]


def _hunt(
    evaluation: Evaluation, run: Performer, found: Sequence[Array], labels: Sequence[str]
) -> CheckError | None:
    sources: list[_Source] = []
    infinities: dict[Variable, Apply] = {}

    def watching(node: Apply, inputs: Sequence[Array]) -> list[Array]:
        results = run(node, inputs)
        masks = _new_nans(node, inputs, results, run)
        earlier = next((infinities[x] for x in node.inputs if x in infinities), None)
        if any(mask.any() for mask in masks):
            sources.append(_Source(node, inputs, masks, earlier))
        if earlier or not any(np.isinf(x).any() for x in inputs):
            pairs = zip(node.outputs, results, strict=True)
            infinities.update((y, earlier or node) for y, array in pairs if np.isinf(array).any())
        return results

    @functools.cache
    def reached(last: int) -> int | None:
        arrivals = _arrivals(evaluation, run, {s.node: s for s in sources[: last + 1]}, found)
        return next((position for position, mask in enumerate(arrivals) if mask.any()), None)

    evaluation(watching)
    first = bisect.bisect_left(range(len(sources)), True, key=lambda last: reached(last) is not None)
    position = reached(first) if first < len(sources) else None
    return None if position is None else _error(sources[first], labels[position])


def _title(node: Apply) -> str:
    if isinstance(node.origin, GradientOrigin):
        return f"{node.op}, in the gradient of {node.origin.gradient_of},"
    return str(node.op)


def _error(source: _Source, label: str) -> CheckError:
    node, mask = source.node, next(mask for mask in source.masks if mask.any())
    first, origin = int(np.argmax(mask)), node.origin
    formula = node.op.format(*(describe(x, 2) for x in node.inputs))
    lines = [
        located(f"{_title(node)} makes a NaN that reaches {label}", origin),
        f"{formula} is NaN in {mask.sum()} of {mask.size} elements",
    ]
    if isinstance(node.op, Broadcasting):
        operands = (str(np.broadcast_to(x, mask.shape).flat[first]) for x in source.inputs)
        lines[1] += f": {index_text(mask.shape, first)}it is {node.op.format(*operands)}"
    elif mask.ndim:
        lines[1] += f", first {index_text(mask.shape, first)}".rstrip()
    if source.infinity:
        lines.append(
            located(f"Before that, {_title(source.infinity)} makes an infinity", source.infinity.origin)
        )
    return CheckError("\n".join(lines), "nan", str(node.op), origin)


def nan_error(evaluation: Evaluation, found: Sequence[Array], labels: Sequence[str]) -> CheckError | None:
    """The error for the NaNs in `found`, unless they all came with the arguments or constants."""
    plain = evaluation()
    if error := _hunt(evaluation, perform, found, labels):
        return error
    if isinstance(plain, Exception):
        return None
    # A NaN that NumPy just escapes, like the root of a difference that it rounds to 0, needs other rounding.
    extra = [_mended(y, _common(y != y, z != z)) for y, z in zip(found, plain, strict=True)]
    roundings = Roundings()
    for seed in range(RUNS if any(map(has_nan, extra)) else 0):
        if error := _hunt(evaluation, NoisyRun(roundings, seed), extra, labels):
            return error
    return None
