"""The names, versions and parameters under which files hold the built-in ops.

Released files depend on every row. Python names may change freely: give the row the new class, or the
parameter the new field, as in `axis=(_AXIS, "new_name")`. To change what an op means, or its parameters,
inputs or outputs, raise its version and say in SUPERSEDED what the old one builds today.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from symop.batching.ragged import _OverAllEntries
from symop.control import branch, capture, repeat, sequence
from symop.graph import errors
from symop.graph.dtypes import DTYPES
from symop.graph.op import Op
from symop.lazy.conjugate_gradients import AssertSolvable
from symop.lazy.stored import Stored
from symop.linalg import convolution, definite, determinants, eigen, lu, systems
from symop.nn import adagrad, blocks
from symop.random import scalars as sampling
from symop.saving import values
from symop.saving.values import Kind, list_of, one_of
from symop.tensor import (
    broadcast,
    checks,
    cumulative,
    elemwise,
    joining,
    products,
    ranges,
    reduce,
    scalars,
    scatter,
    searching,
    segments,
    shapes,
    views,
)


@dataclass(frozen=True)
class Entry:
    """One op in a file. `op` is its class, or for a scalar function the op itself."""

    name: str
    version: int
    op: type[Op] | Op
    #: For each parameter's name in a file: its kind, and the field of the op that holds it.
    parameters: Mapping[str, tuple[Kind, str]]

    def write(self, op: Op) -> dict[str, Any]:
        """The parameters of `op` as JSON."""
        return {name: kind.write(getattr(op, field)) for name, (kind, field) in self.parameters.items()}

    def read(self, parameters: Any) -> Op:
        """The op with these parameters. A region has no graphs yet."""
        found = zip(self.parameters.values(), values.members(parameters, *self.parameters), strict=True)
        fields = {field: kind.read(value) for (kind, field), value in found}
        if isinstance(self.op, Op):
            return self.op
        return self.op(**fields, **({"graphs": ()} if issubclass(self.op, capture.ControlOp) else {}))


def _entry(name: str, version: int, op: type[Op] | Op, /, **parameters: Any) -> Entry:
    full = {key: (kind, key) if isinstance(kind, Kind) else kind for key, kind in parameters.items()}
    return Entry(name, version, op, full)


def _read_slice(value: Any) -> views.Slice:
    axes, steps = values.members(value, "axes", "steps")
    return views.Slice(_AXES.read(axes), _STEPS.read(steps))


_FLAG, _TEXT = Kind("bool", bool, values.flag), Kind("string", str, values.text)
_AXIS = _COUNT = Kind("count", int, values.integer)
_SIGNED = Kind("integer", int, partial(values.integer, low=-(2**62), high=2**62))
_AXES, _STEPS = list_of(_AXIS), list_of(_SIGNED)
_NEW_OR_AXIS = Kind("count|null", *(lambda v, f=f: None if v is None else f(v) for f in _AXIS[1:]))
_SLICE = Kind(
    "{axes, steps}",
    lambda part: {"axes": _AXES.write(part.axes), "steps": _STEPS.write(part.steps)},
    _read_slice,
)
_MODE = one_of("set", "add")
_EXTREME = one_of(max=scalars.maximum, min=scalars.minimum)
_COMBINE = one_of(sum=scalars.add, prod=scalars.multiply, max=scalars.maximum, min=scalars.minimum)
_ERRORS = one_of(
    shape=errors.ShapeError,
    index=errors.IndexingError,
    index_shape=errors.IndexShapeError,
    value=errors.InvalidValueError,
)
# The format has no name for an overflow, so a file holds it as an invalid value.
_ERROR = _ERRORS._replace(write=lambda error: _ERRORS.write(error) or "value")
_INDEX_CHECK = {"wrap": _FLAG, "name": _TEXT, "axis": _AXIS}

# Each of these is version 1 of the row of tensor/scalars.py that has its name, or "raw_" and its name.
_SCALARS = """
    add subtract multiply negative positive square divide reciprocal floor_divide remainder fmod power maximum
    minimum fmax fmin abs sign copysign floor ceil trunc rint gcd lcm equal not_equal less less_equal greater
    greater_equal bitwise_and bitwise_or bitwise_xor invert left_shift right_shift sqrt cbrt hypot exp exp2
    expm1 log log2 log10 log1p logaddexp sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh
    arccosh arctanh sigmoid softplus log1mexp erf erfc erfinv gammaln digamma polygamma
"""

ENTRIES = (
    *(_entry(n, 1, getattr(scalars, f"raw_{n}", None) or getattr(scalars, n)) for n in _SCALARS.split()),
    _entry("philox_first", 1, sampling.philox_first),
    _entry("philox_second", 1, sampling.philox_second),
    _entry("high_product", 1, sampling.high_product),
    _entry("box_muller", 1, sampling.box_muller),
    _entry("rounded_product", 1, scalars.rounded_product),
    _entry("differentiated_as", 1, scalars.differentiated_as),
    _entry("cast", 1, elemwise.Cast, dtype=one_of(*DTYPES)),
    _entry("where", 1, elemwise.Where),
    _entry("length", 1, shapes.ShapeAt, axis=_AXIS),
    _entry("position", 1, shapes.Position, axis=_AXIS, index=_SIGNED),
    _entry("as_length", 1, shapes.AsLength, signed=_FLAG),
    _entry("common_length", 1, broadcast.CommonLength, action=_TEXT, left_axis=_AXIS, right_axis=_AXIS),
    _entry("arange", 1, ranges.Iota),
    _entry("identity", 1, views.Identity),
    _entry("stop_gradient", 1, views.StopGradient),
    _entry("stored", 1, Stored),
    _entry("specify_shape", 1, views.SpecifyShape),
    _entry("same_shape", 1, capture.SameShape, role=_TEXT),
    _entry("dimshuffle", 1, views.DimShuffle, pattern=list_of(_NEW_OR_AXIS)),
    _entry("reshape", 1, views.Reshape),
    _entry("broadcast_to", 1, broadcast.BroadcastTo),
    _entry("sum_to", 1, broadcast.SumTo),
    _entry("slice", 1, views.Slice, axes=_AXES, steps=_STEPS),
    _entry("update_slice", 1, scatter.UpdateSlice, slice=(_SLICE, "part"), mode=_MODE),
    _entry("gather", 1, scatter.Gather),
    _entry("scatter", 1, scatter.Scatter, mode=_MODE, distinct=_FLAG),
    _entry("concatenate", 1, joining.Concatenate, axis=_AXIS),
    _entry("reduce", 1, reduce.Reduce, combine=_COMBINE, axes=_AXES),
    _entry("reduce_from_identity", 1, reduce.ReduceFromIdentity, combine=_EXTREME, axes=_AXES),
    _entry("reduce_over_batches", 1, _OverAllEntries, combine=_EXTREME, axes=_AXES),
    _entry("cumsum", 1, cumulative.CumSum, axis=_AXIS, reverse=_FLAG),
    _entry("cumprod", 1, cumulative.CumProd, axis=_AXIS),
    _entry("recurrence", 1, cumulative.Recurrence, axis=_AXIS, reverse=_FLAG),
    _entry("matmul", 1, products.MatMul),
    _entry("argsort", 1, searching.ArgSort),
    _entry("searchsorted", 1, searching.SearchSorted, side=one_of("left", "right")),
    _entry("flatnonzero", 1, searching.FlatNonzero),
    _entry("assert", 1, checks.Assert, message=_TEXT),
    _entry("assert_solvable", 1, AssertSolvable, message=_TEXT),
    _entry("checked", 1, checks.Checked),
    _entry(
        "require", 1, checks.Require, kind=one_of("equal", "at_most", "stretch"), message=_TEXT, error=_ERROR
    ),
    _entry("check_index", 1, checks.CheckIndex, **_INDEX_CHECK),
    _entry("check_block_index", 1, blocks.CheckBlockIndex, **_INDEX_CHECK),
    _entry("segment_starts", 1, segments.SegmentStarts, name=_TEXT),
    _entry("segment_ids", 1, segments.SegmentIds),
    _entry("segment_sum", 1, segments.SegmentSum),
    _entry("group_by_row", 1, segments.GroupByRow),
    _entry("scan", 1, sequence.Scan, carries=_COUNT, sequences=_COUNT, reverse=_FLAG),
    _entry("while_loop", 1, repeat.While, carries=_COUNT, bounded=_FLAG),
    _entry("cond", 1, branch.Cond),
    _entry("cholesky", 1, definite.Cholesky),
    _entry("eigh", 1, eigen.Eigh),
    _entry("lu", 1, lu.LU),
    _entry("det", 1, determinants.Det),
    _entry("slogdet", 1, determinants.Slogdet),
    _entry("adjugate", 1, determinants.Adjugate),
    _entry("solve", 1, systems.Solve, transposed=_FLAG),
    _entry(
        "solve_triangular",
        1,
        systems.SolveTriangular,
        triangle=(one_of("lower", "upper"), "kind"),
        transposed=_FLAG,
    ),
    _entry("convolve", 1, convolution.Convolve),
    _entry("sparse_block_gemv", 1, blocks.SparseBlockGemv),
    _entry("sparse_block_outer", 1, blocks.SparseBlockOuter),
    _entry("sequential_adagrad", 1, adagrad.SequentialAdagrad, decays=_FLAG),
    _entry("approximate_adagrad", 1, adagrad.ApproxAdagrad, decays=_FLAG),
)

#: For each name and version that a release wrote and ENTRIES no longer has: a function of its parameters.
#: It returns today's op, or a function that builds the list of outputs from the inputs with public functions.
SUPERSEDED: dict[tuple[str, int], Callable[[Any], Any]] = {}

BY_NAME = {entry.name: entry for entry in ENTRIES}
_BY_OP = {entry.op: entry for entry in ENTRIES}


def entry_of(op: Op) -> Entry | None:
    """The row of a built-in op. A subclass of one is another op, and has none."""
    return _BY_OP.get(op if isinstance(op, elemwise.Elemwise) else type(op))
