"""The lengths of operators: how batches broadcast, and the checks whose errors name an operator."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import symop.tensor as st
from symop.graph.dtypes import is_float
from symop.graph.errors import RankError
from symop.graph.origin import located
from symop.graph.requirements import describe
from symop.lazy.nesting import once_per_part
from symop.lazy.protocol import Operator
from symop.tensor.broadcast import BroadcastTo, CommonLength
from symop.tensor.checks import require
from symop.tensor.ranges import Iota
from symop.tensor.shapes import as_length

_MATRIX_AXES = {-2: "row(s)", -1: "column(s)"}


def name_of(part: Any) -> str:
    """What an error calls an operator or a tensor."""
    return f"the {type(part).__name__}" if isinstance(part, Operator) else describe(part)


def as_float_tensor(value: Any, least_rank: int, role: str) -> Any:
    """An argument as a float tensor. Integers become float64."""
    x = st.as_tensor(value)
    if x.ndim < least_rank:
        needed = "a vector" if least_rank == 1 else "a matrix"
        found = f"{describe(x)} has rank {x.ndim}"
        raise RankError(located(f"{role} must be {needed} or a batch of them, but {found}"))
    return x if is_float(x.dtype) else x.astype("float64")


def common_dtype(*parts: Any) -> str:
    """The dtype that operators and tensors promote to."""
    return np.result_type(*(part.dtype for part in parts)).name


def is_same(a: Any, b: Any) -> bool:
    """Whether two lengths are equal in every call."""
    return bool(as_length(a).type.value == as_length(b).type.value)


def outline(shape: Sequence[Any], name: str) -> Any:
    """A tensor that takes no memory, and lends a shape and a name to the checks of tensors."""
    zeros = BroadcastTo()(st.constant(False), *shape)
    zeros.name = name
    return zeros


def common_batch(action: str, *parts: tuple[Any, int]) -> tuple[Any, ...]:
    """The shape that batches broadcast to. Each part comes with the number of its other, trailing axes."""
    batch: tuple[Any, ...] = ()
    names: list[str] = []
    for part, core in parts:
        own = part.shape[: part.ndim - core]
        so_far, new = outline(batch, " with ".join(names)), outline(own, name_of(part))
        lengths = []
        for back, (m, n) in enumerate(itertools.zip_longest(batch[::-1], own[::-1], fillvalue=1), 1):
            if is_same(m, 1) or is_same(n, 1) or is_same(m, n):
                lengths.append(n if is_same(m, 1) else m)
            else:
                length = CommonLength(action, len(batch) - back, len(own) - back)(so_far, new)
                length.weak = True
                lengths.append(length.type.value if isinstance(length.type.value, int) else length)
        batch = tuple(lengths[::-1])
        names += [name_of(part)] if own else []
    return batch


def matched(value: Any, action: str, a: Any, a_axis: int, b: Any, b_axis: int) -> Any:
    """`value`, provided that the rows (-2) or columns (-1) of `a` are as many as those of `b`."""
    message = (
        f"cannot {action}: {name_of(a)} has {{0}} {_MATRIX_AXES[a_axis]}, "
        f"but {name_of(b)} has {{1}} {_MATRIX_AXES[b_axis]}"
    )
    return require(value, "equal", a.shape[a_axis], b.shape[b_axis], message)


def square(value: Any, action: str, a: Operator) -> Any:
    """`value`, provided that `a` is square."""
    message = f"cannot {action}: {name_of(a)} must be square, but has {{0}} rows and {{1}} columns"
    return require(value, "equal", a.shape[-2], a.shape[-1], message)


def grid(shape: Sequence[Any], behind: int = 0) -> list[Any]:
    """For each axis its positions, which together broadcast to `shape` and `behind` axes of length 1."""
    rank = len(shape) + behind
    return [Iota()(n).dimshuffle(0, *[None] * (rank - 1 - axis)) for axis, n in enumerate(shape)]


def narrowed(indices: Sequence[Any], batch: Sequence[Any], part: Any, core: int) -> list[Any]:
    """Indices into a batch, as indices into that of a part which is broadcast to it."""
    own = part.shape[: part.ndim - core]
    result = []
    for axis, length in enumerate(own):
        index, needed = indices[axis - len(own)], batch[axis - len(own)]
        if not is_same(length, needed):
            message = f"{name_of(part)} has length {{0}} on axis {axis}, but the batch has {{1}}"
            index = require(index, "stretch", length, needed, message) * (length != 1)
        result.append(index)
    return result


@once_per_part
def entries_of(part: Any, batch: Sequence[Any], positions: Sequence[Any], *indices: Any) -> Any:
    """The entries of an operator or a tensor that is broadcast to `batch`, at `positions` in that."""
    everything = (*narrowed(positions, batch, part, len(indices)), *indices)
    return part.entries(*everything) if isinstance(part, Operator) else part[everything]
