"""The launch and the scratch of routines/radix_sort.cuh, a stable sort of (key, position) pairs on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symop.graph.lengths import Length, minimum
from symop.loops.expressions import helper
from symop.loops.launches import BLOCK_THREADS, Launch

_DIGIT_BITS = 8
# The size of an so_radix_shared.
_SHARED_BYTES = BLOCK_THREADS * (8 + 4 * 8)
_LEAST_SHARE = 2048


def _count_shares(count: int) -> int:
    # One block is done with two shares before a second launch would start.
    return 1 if count <= 2 * _LEAST_SHARE else min(-(-count // _LEAST_SHARE), BLOCK_THREADS)


def _count_key_bits(limit: int) -> int:
    return max(limit - 1, 0).bit_length()


def _count_radix_rounds(count: int, bits: int, later: int) -> int:
    return 1 if _count_shares(count) == 1 else 2 * max(-(-bits // _DIGIT_BITS), 1) + later


def shares(count: Length) -> Length:
    """The number of blocks among which c_code/routines/shares.cuh should cut `count` items. It is never 0."""
    return helper(_count_shares, count)


def share_rounds(count: Length) -> Length:
    """The rounds that running totals over those shares take."""
    return minimum(shares(count), 2)


def key_bits(limit: Length) -> Length:
    """How many bits the numbers below `limit` have, as `so_key_bits` gives."""
    return helper(_count_key_bits, limit)


def sort_scratch(count: Length) -> tuple[str, Length]:
    """The scratch array of a sort. Its first `count` elements become the keys, and the next the positions."""
    return "int64", 4 * count + shares(count) * (BLOCK_THREADS // 2)


def sort_launch(
    function: str, arguments: Sequence[Any], count: Length, bits: Length, later_rounds: int = 0
) -> Launch:
    """The launch of a function that calls `so_radix_sort`, or of `so_sort_keys<T>` itself.

    With more than one block, it goes on for `later_rounds` after the sort. A lone block has only one round.
    """
    rounds = helper(_count_radix_rounds, count, bits, later_rounds)
    return Launch(function, arguments, shares(count), _SHARED_BYTES, rounds)
