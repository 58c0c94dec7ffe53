"""The dtypes, ranks and axes that each built-in op takes.

An op's `make_node` leaves these to the public function that applies it. A file goes around that function.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from symop.control.branch import Cond
from symop.control.capture import ControlOp
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.dtypes import is_float, is_integer
from symop.graph.op import Op
from symop.lazy.stored import Stored
from symop.linalg.convolution import Convolve
from symop.linalg.definite import Cholesky
from symop.linalg.determinants import Adjugate, Det, Slogdet
from symop.linalg.eigen import Eigh
from symop.linalg.lu import LU
from symop.linalg.systems import Solve, SolveTriangular
from symop.nn.adagrad import SequentialAdagrad
from symop.nn.blocks import SparseBlockGemv, SparseBlockOuter
from symop.tensor.broadcast import BroadcastTo, CommonLength, SumTo
from symop.tensor.checks import Assert, Checked, CheckIndex, Require
from symop.tensor.cumulative import CumProd, CumSum, Recurrence
from symop.tensor.elemwise import Cast, Elemwise, Where
from symop.tensor.joining import Concatenate
from symop.tensor.products import MatMul
from symop.tensor.ranges import Iota
from symop.tensor.reduce import Reduce
from symop.tensor.scatter import Gather, Scatter, UpdateSlice
from symop.tensor.searching import ArgSort, FlatNonzero, SearchSorted
from symop.tensor.segments import GroupByRow, SegmentIds, SegmentStarts, SegmentSum
from symop.tensor.shapes import AsLength, Position, ShapeAt
from symop.tensor.views import DimShuffle, Identity, Reshape, Slice, SpecifyShape, StopGradient


def _is(x: Any, dtype: str, ndim: int) -> bool:
    return bool(x.dtype == dtype and x.ndim == ndim)


def _lengths(*xs: Any) -> bool:
    return all(x.type.value is not None for x in xs)


def _numbers(*xs: Any) -> bool:
    """Whether they have one dtype, with arithmetic."""
    return all(x.dtype == xs[0].dtype != "bool" for x in xs)


def _matrices(*xs: Any) -> bool:
    return _numbers(*xs) and is_float(xs[0].dtype) and all(x.ndim >= 2 for x in xs)


def _axes(axes: Iterable[int], x: Any) -> bool:
    """Whether they are axes of `x`, ascending."""
    axes = list(axes)
    return axes == sorted(set(axes)) and all(axis < x.ndim for axis in axes)


def _indices(indices: Sequence[Any], x: Any) -> bool:
    return 1 <= len(indices) <= x.ndim and all(index.dtype == "int64" for index in indices)


def _cuts(part: Slice, x: Any) -> bool:
    return _axes(part.axes, x) and len(part.steps) == len(part.axes) and 0 not in part.steps


def fits(op: Op, inputs: Sequence[Any]) -> bool:
    """Whether a built-in op can be applied to `inputs`, as far as its `make_node` does not check."""
    return _fits_arrays(op, inputs) or _fits_library(op, inputs) or _fits_region(op, inputs)


def _fits_arrays(op: Op, inputs: Sequence[Any]) -> bool:
    match op, inputs:
        case Elemwise(), [_, *_]:
            # A row of the table of random numbers does not count its operands.
            code, count = op.native.code, len(inputs)
            return f"{{{count - 1}}}" in code and f"{{{count}}}" not in code
        case (Cast() | StopGradient(), [_]) | (Where(), [_, _, _]) | (Identity(), [_, *_]):
            return True
        case ShapeAt() | Position(), [x]:
            return _axes([op.axis], x)
        case CommonLength(), [a, b]:
            return _axes([op.left_axis], a) and _axes([op.right_axis], b)
        case AsLength(), [x]:
            return _is(x, "int64", 0)
        case Iota(), [n]:
            return _lengths(n)
        case DimShuffle(), [x]:
            return _axes(sorted(axis for axis in op.pattern if axis is not None), x)
        case Reshape() | BroadcastTo(), [_, *shape]:
            return _lengths(*shape)
        case SpecifyShape(), [x, *shape]:
            return _lengths(*shape) and len(shape) == x.ndim
        case SumTo(), [x, *shape]:
            return _lengths(*shape) and len(shape) <= x.ndim and _numbers(x)
        case Slice(), [x, *bounds]:
            return _cuts(op, x) and _lengths(*bounds) and len(bounds) == 2 * len(op.axes)
        case UpdateSlice(), [x, values, *starts]:
            alike = _is(values, x.dtype, x.ndim) and len(starts) == len(op.part.axes)
            return alike and _cuts(op.part, x) and _lengths(*starts)
        case Gather(), [x, *indices]:
            return _indices(indices, x)
        case Scatter(), [x, values, *indices]:
            rank = max((index.ndim for index in indices), default=0) + x.ndim - len(indices)
            return _indices(indices, x) and _is(values, x.dtype, rank)
        case Concatenate(), [x, *others]:
            return _axes([op.axis], x) and all(_is(y, x.dtype, x.ndim) for y in others)
        case Reduce(), [x]:
            return _axes(op.axes, x) and _numbers(x)
        case CumSum() | CumProd(), [x]:
            return _axes([op.axis], x) and _numbers(x)
        case Recurrence(), [a, b]:
            return _axes([op.axis], b) and _numbers(a, b) and a.ndim == b.ndim
        case MatMul(), [a, b]:
            return _numbers(a, b) and min(a.ndim, b.ndim) >= 2
        case ArgSort(), [x]:
            return _numbers(x) and x.ndim >= 1
        case SearchSorted(), [table, values]:
            return _numbers(table, values) and table.ndim == 1
        case FlatNonzero(), [mask, count]:
            return mask.dtype == "bool" and _lengths(count)
        case Assert(), [condition]:
            return bool(condition.dtype == "bool")
        case Checked(), [_, passed]:
            return _is(passed, "bool", 0)
        case Require(), [_, left, right]:
            return _lengths(left, right)
        case CheckIndex(), [index, size]:
            return is_integer(index.dtype) and _lengths(size)
    return False


def _fits_library(op: Op, inputs: Sequence[Any]) -> bool:
    match op, inputs:
        case SegmentStarts(), [lengths, total]:
            return is_integer(lengths.dtype) and lengths.ndim == 1 and _lengths(total)
        case SegmentIds(), [starts, total]:
            return _is(starts, "int64", 1) and _lengths(total)
        case SegmentSum(), [values, starts]:
            return is_float(values.dtype) and values.ndim >= 1 and _is(starts, "int64", 1)
        case GroupByRow(), [indices, size, first, *others]:
            return _is(indices, "int64", 1) and _lengths(size, first, *others)
        case SequentialAdagrad(), [param, moment, rows, bags, *floats]:
            tables = _matrices(param) and param.ndim == 2 and moment.ndim in (1, 2)
            ranks = [x.ndim for x in floats] == [2, 1, 0, 0, 0]
            indices = _is(rows, "int64", 1) and _is(bags, "int64", 1)
            return tables and ranks and indices and _numbers(param, moment, *floats)
        case (
            (SparseBlockGemv(), [_, _, _, _, _]) | (SparseBlockOuter(), [_, _, _, _, _, _]) | (Stored(), [_])
        ):
            return True
        case Convolve(), [a, v, start, length]:
            return _numbers(a, v) and min(a.ndim, v.ndim) >= 1 and _lengths(start, length)
        # The factors and pivots are left to `Guards`, which sees to it that they are those of `a`.
        case (Cholesky() | Eigh() | LU(), [a]) | (Det() | Slogdet(), [a, _, _]):
            return _matrices(a)
        case (SolveTriangular(), [a, b]) | (Solve(), [a, _, _, b]):
            return _matrices(a, b)
        case Adjugate(), [a, _, _, identity]:
            return _matrices(a, identity) and identity.ndim <= a.ndim
    return False


def _fits_region(op: Op, inputs: Sequence[Any]) -> bool:
    match op, inputs:
        case Cond(), [predicate, *_]:
            return _is(predicate, "bool", 0)
        case While(), [most, *others]:
            return _is(most, "int64", 0) and op.carries <= len(others)
        case Scan(), [steps, *others]:
            enough = op.carries + op.sequences <= len(others)
            return _lengths(steps) and enough and all(x.ndim for x in op.split(others)[1])
    return False


def fits_graphs(op: ControlOp, outputs: Sequence[Sequence[Any]]) -> bool:
    """Whether these can be the outputs of a region's graphs. The op checks the new carries itself."""
    match op, outputs:
        case Cond(), [first, second]:
            return len(first) == len(second) > 0 and all(
                _is(a, b.dtype, b.ndim) for a, b in zip(first, second, strict=True)
            )
        case While(), [[test], carries]:
            return _is(test, "bool", 0) and len(carries) == op.carries
        case Scan(), [results]:
            return len(results) >= max(op.carries, 1)
    return False
