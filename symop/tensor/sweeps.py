"""Plans how a GPU runs along the middle axis of (outer, n, inner): the launches of cumulative.cuh."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from symop.graph.lengths import Length, minimum
from symop.loops.definitions import Pointer
from symop.loops.expressions import helper
from symop.loops.launches import (
    BLOCK_THREADS,
    ENOUGH_BLOCKS,
    WARP,
    DeviceRoutine,
    Launch,
    blocks_for,
    pieces,
    power_of_two,
    room_for_parts,
)

# SO_RUN of cumulative.cuh, and the size of its largest piece.
_RUN, _PIECE_WORDS = 7, 4


def _sweep_width(inner: int) -> int:
    return min(power_of_two(inner), WARP)


def _sweep_depth(n: int, width: int) -> int:
    return min(power_of_two(-(-n // _RUN)), BLOCK_THREADS // width)


def _sweep_parts(groups: int, n: int, depth: int) -> int:
    """Parts cost a second reading, and each also reads the totals of all those before it."""
    parts = min(2 * ENOUGH_BLOCKS // max(groups, 1), n // (2 * depth * _RUN), math.isqrt(n // 2))
    return parts if parts > 2 else 1


def sweep_routine(
    function: str, operands: Sequence[Any], extents: Sequence[Length], reverse: bool, staged_bytes: int
) -> DeviceRoutine:
    """The launch of `function`, which passes `staged_bytes` for each element through shared memory."""
    outer, n, inner = extents
    width = helper(_sweep_width, inner)
    depth = helper(_sweep_depth, n, width)
    groups = pieces(outer * inner * depth, BLOCK_THREADS)
    parts = helper(_sweep_parts, groups, n, depth)
    launch = Launch(
        function,
        [*operands, *extents, int(reverse), width, depth, parts, Pointer("scratch")],
        blocks_for(groups * parts * minimum(n, 1), 1),
        BLOCK_THREADS * (8 * _PIECE_WORDS + _RUN * staged_bytes),
        rounds=minimum(parts, 2),
    )
    totals = room_for_parts(parts, _PIECE_WORDS * outer * inner)
    return DeviceRoutine("cumulative.cuh", [launch], [("int64", totals)])
