"""Runs a graph in NumPy, and bounds how far rounding can move each element of each value.

This is a running error analysis: every operation adds its own rounding to what its operands' errors can do
to it. An exact result has a bound of 0, and one that rounding could change at will (a comparison of values
that are too close to call, and whatever follows from it) has a bound of inf.
"""

import math

import numpy as np

from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.interpreter import perform
from symop.graph.nodes import Constant
from symop.graph.region import RegionOp
from symop.graph.traversal import toposort
from symop.tensor import scalars
from symop.tensor.broadcast import SumTo
from symop.tensor.cumulative import CumProd, CumSum, Recurrence
from symop.tensor.elemwise import Cast, Elemwise, Where
from symop.tensor.products import MatMul
from symop.tensor.reduce import Reduce
from symop.tensor.scatter import Scatter, UpdateSlice
from symop.tensor.searching import ArgSort
from symop.tensor.shapes import LengthOp
from symop.tensor.views import DimShuffle, Selection

# Units of eps by which two right implementations may differ. Each side's functions are within 4 ulp.
ARITHMETIC, FUNCTION = 2, 8
EXACT = {"negative", "positive", "abs", "sign", "maximum", "minimum", "floor", "ceil", "rint", "trunc"}
ROUNDED_ONCE = {"add", "subtract", "multiply", "divide", "square", "sqrt", "reciprocal"}
# Errors are scaled up by this to pass through a product, so that float64 can see them beside the values.
LEVER = 256


def bounded_values(outputs, given, given_errors=()):
    """A (value, bound) pair for each of `outputs`, from the values of the inputs and shared variables."""
    values, errors = dict(given), {x: e for x, e in dict(given_errors).items() if np.any(e != 0)}
    with np.errstate(all="ignore"):
        for node in toposort(outputs):
            values.update((x, x.data) for x in node.inputs if isinstance(x, Constant))
            inputs = [values[x] for x in node.inputs]
            if isinstance(node.op, RegionOp):
                bounds = [errors.get(x, np.zeros(values[x].shape)) for x in node.inputs]
                found = _through_region(node, list(zip(inputs, bounds, strict=True)))
            else:
                (result,) = perform(node, inputs)
                found = [(result, _error(node, inputs, [errors.get(x) for x in node.inputs], result))]
            for y, (result, error) in zip(node.outputs, found, strict=True):
                values[y] = result
                if error is not None and np.any(error != 0):
                    errors[y] = np.where(np.isfinite(result) & ~np.isnan(error), error, np.inf)
    return [(y.data if isinstance(y, Constant) else values[y], errors.get(y, 0.0)) for y in outputs]


def _through_region(node, pairs):
    """The (value, bound) pairs of a loop or a cond. If its course is in doubt, so is all that it gives."""
    op, (control, doubt), operands = node.op, pairs[0], pairs[1:]

    def run(k, arguments):
        graph = op.graphs[k]
        given = ({x: np.asarray(a[i]) for x, a in zip(graph.inputs, arguments, strict=True)} for i in (0, 1))
        return [(y, np.broadcast_to(e, y.shape)) for y, e in bounded_values(graph.outputs, *given)]

    carries, rest = operands[: op.carries], operands[op.carries :]
    if isinstance(op, Scan):
        steps, rows = range(control), {}
        for t in steps[::-1] if op.reverse else steps:
            found = run(
                0, [*carries, *((x[t], e[t]) for x, e in rest[: op.sequences]), *rest[op.sequences :]]
            )
            rows[t], carries = found[: len(found) - op.carries], found[len(found) - op.carries :]
        stacks = [tuple(map(np.stack, zip(*y, strict=True))) for y in zip(*map(rows.get, steps), strict=True)]
        if not steps:
            blank = [(np.zeros(x.shape[1:], x.dtype), 0.0) for x, _ in rest[: op.sequences]]
            found = run(0, [*carries, *blank, *rest[op.sequences :]])
            stacks = [(y[None][:0], 0.0) for y, _ in found[: len(found) - op.carries]]
        results = [*carries, *stacks]
    elif isinstance(op, While):
        steps = 0
        while steps < control:
            ((going, unsure),) = run(0, [*carries, *rest])
            doubt = doubt + unsure
            if not going:
                break
            carries, steps = run(1, [*carries, *rest]), steps + 1
        results = [*carries, (np.array(steps), 0.0)]
    else:
        results = run(0 if control else 1, operands)
    return [(y, np.full(y.shape, np.inf) if doubt else e) for y, e in results]


def _is_float(array):
    return array.dtype.kind == "f"


def _wide(array):
    return array.astype(np.float64)


def _error(node, inputs, errors, result):
    """The bound for one node. None stands for zeros, in `errors` too."""
    op = node.op
    if isinstance(op, LengthOp) or (not _is_float(result) and all(e is None for e in errors)):
        return None
    if isinstance(op, Where):
        ec, ex, ey = (0.0 if e is None else e for e in errors)
        either = abs(_wide(inputs[1]) - _wide(inputs[2])) + ex + ey
        return np.where(ec > 0, either, np.where(inputs[0], ex, ey))
    if isinstance(op, Cast):
        return _cast_error(inputs[0], errors[0], result)
    if isinstance(op, Elemwise):
        tie = _tie_error(node, inputs, errors) if op == scalars.raw_equal else None
        return _elementwise_error(op, inputs, errors, result) if tie is None else tie
    if isinstance(op, ArgSort):
        order = np.take_along_axis(_wide(inputs[0]), result, -1)
        clear = (np.diff(order) > 2 * errors[0].max(-1, keepdims=True)).all(-1, keepdims=True)
        return np.where(clear, np.zeros(result.shape), np.inf)
    if isinstance(op, Reduce) and op.combine in (scalars.maximum, scalars.minimum):
        return None if errors[0] is None else errors[0].max(op.axes, initial=0)
    return _array_error(node, inputs, errors, result)


def _cast_error(x, error, result):
    if _is_float(result):
        lossless = np.can_cast(x.dtype, result.dtype) or (x == result).all()
        # A rounding that is exact here need not be so for a slightly different operand.
        rounds = not lossless or (error is not None and result.itemsize < x.itemsize and _is_float(x))
        own = _rounding(result, 1, x != 0) if rounds else 0.0
        return own if error is None else own + (np.minimum(error, 1) if x.dtype == bool else error)
    if not _is_float(x):
        return np.where(error > 0, np.inf, 0)
    low, high = ((_wide(x) + side * error).astype(result.dtype) for side in (-1, 1))
    return np.where((low != result) | (high != result) | np.isinf(error), np.inf, 0)


def _rounding(result, units, may_underflow):
    limits = np.finfo(result.dtype)
    return units * float(limits.eps) * abs(_wide(result)) + may_underflow * float(limits.tiny)


def _elementwise_error(op, inputs, errors, result):
    error = np.zeros(result.shape)
    wide = [_wide(x) if _is_float(x) else x for x in inputs]
    centre = op.reference(*wide)
    if not _is_float(result) and len(inputs) == 2 and all(map(_is_float, inputs)):
        slack = sum(e for e in errors if e is not None)
        return np.where((slack > 0) & ~(abs(wide[0] - wide[1]) > slack), np.inf, error)
    for position, e in enumerate(errors):
        if e is None:
            continue
        if not _is_float(inputs[position]):
            error = error + np.where(e > 0, np.inf, 0)
            continue
        if op in (scalars.sin, scalars.cos):
            # The ends of a wide interval say nothing about what lies between them.
            error = np.where(e > 0.1, np.minimum(e, 2), error)
        moved = [
            op.reference(*wide[:position], wide[position] + s * e, *wide[position + 1 :]) for s in (-1, 1)
        ]
        change = np.maximum(*(abs(_wide(m) - centre) for m in moved))
        error = error + np.where(np.isinf(e), np.inf, change)
    if not _is_float(result) or op.name in EXACT:
        return error
    if op == scalars.multiply and errors[0] is not None and errors[1] is not None:
        error = error + errors[0] * errors[1]
    if op.name in ROUNDED_ONCE:
        return error + _rounding(result, ARITHMETIC, centre != 0)
    if op == scalars.logaddexp:
        # It is the greater operand plus a correction, and the two can cancel.
        error = error + _rounding(np.maximum(*inputs), FUNCTION, False)
    return error + _rounding(result, FUNCTION, True)


def _tie_error(node, inputs, errors):
    """For `x == max(x, ...)`, which is certain wherever x has no close rival; None for another comparison."""
    x, extreme = node.inputs
    while extreme.owner and isinstance(extreme.owner.op, DimShuffle):
        extreme = extreme.owner.inputs[0]
    source = extreme.owner
    if source is None or not isinstance(source.op, Reduce) or source.inputs[0] is not x or errors[0] is None:
        return None
    if source.op.combine not in (scalars.maximum, scalars.minimum) or inputs[0].ndim != inputs[1].ndim:
        return None
    slack = errors[0] + errors[1]
    close = ~(abs(_wide(inputs[0]) - _wide(inputs[1])) > slack)
    return np.where(close & (close.sum(source.op.axes, keepdims=True) > 1), np.inf, 0)


def _array_error(node, inputs, errors, result):
    """For the ops that move, add up and multiply elements, whose other inputs say where."""
    op = node.op
    data = [i for i, x in enumerate(inputs) if _is_float(x)] if _is_float(result) else []
    if any(e is not None for i, e in enumerate(errors) if i not in data):
        return np.full(result.shape, np.inf)
    if not data:
        return None

    def applied(arrays):
        return _wide(
            np.asarray(op.perform(node, [np.asarray(arrays.get(i, x)) for i, x in enumerate(inputs)])[0])
        )

    moves = isinstance(op, Selection) or getattr(op, "mode", None) == "set"
    if moves and all(e is None for e in errors):
        return None
    sizes = {i: abs(_wide(inputs[i])) for i in data}
    slack = {i: np.zeros(inputs[i].shape) if errors[i] is None else errors[i] for i in data}
    if moves:
        return applied(slack)
    magnitude = applied(sizes)
    if isinstance(op, MatMul | CumProd | Recurrence) or getattr(op, "combine", None) == scalars.multiply:
        carried = abs(applied({i: sizes[i] + LEVER * slack[i] for i in data}) - magnitude) / LEVER
    else:
        assert isinstance(op, Reduce | SumTo | CumSum | Scatter | UpdateSlice), f"no error model for {op}"
        carried = applied(slack)
    limits = np.finfo(result.dtype)
    own = _units_of_a_sum(node, inputs, result) * float(limits.eps) * magnitude
    return carried + own + (magnitude > 0) * float(limits.tiny)


def _units_of_a_sum(node, inputs, result):
    """The rounding of each result, in units of eps times the sum of its terms' magnitudes."""
    op = node.op
    if isinstance(op, Scatter):
        terms = np.ones(result.shape)
        np.add.at(terms, tuple(inputs[2:]), 1)
    elif isinstance(op, CumSum | CumProd | Recurrence):
        terms = result.shape[op.axis]
    elif isinstance(op, MatMul):
        terms = inputs[0].shape[-1]
    else:
        terms = 2 if isinstance(op, UpdateSlice) else inputs[0].size / max(result.size, 1)
    if (
        isinstance(op, Reduce | SumTo)
        and result.dtype == np.float32
        and getattr(op, "combine", 0) != scalars.multiply
    ):
        # Long float32 sums go in blocks, so their error must not grow with their length.
        return min(terms, 24 + math.log2(terms + 1))
    # Equal terms round the same way each time, so the worst case is not far from what happens.
    return np.minimum(terms, 4 * np.sqrt(terms) + terms / 8)
