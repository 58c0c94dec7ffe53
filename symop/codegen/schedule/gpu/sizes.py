"""How work is cut up among threads and blocks. The host evaluates these once for each set of lengths.

They depend on the lengths alone and never on the device, so sums come out the same on every GPU.
"""

from __future__ import annotations

from symop.loops.launches import BLOCK_THREADS, MOST_BLOCKS, WARP, count_blocks, power_of_two

#: About as many blocks as a large GPU runs at once.
RESIDENT_BLOCKS = 1024
#: With this much shared memory to a block, a multiprocessor still holds six or more of them.
USUAL_SHARED_BYTES = 24 * 1024
#: A block may take this many points even where that leaves most multiprocessors with none.
MOST_FOR_FEW_BLOCKS = 2**15
# With fewer blocks a large GPU has too few loads under way, and rows this long gain little from its caches.
_FEW_BLOCKS = 256
# Memory is fetched in sectors of 32 bytes, so this many neighbouring threads waste none of one.
_SECTOR = 8
# A thread needs a few loads under way to hide their latency, and a few terms to repay a fold.
_PER_THREAD, _PER_CHUNK = 4, 16
_POINTS_PER_STRIP = 4096
_MOST_BLOCK_MEMORY = 2**27


def team_size(points: int, terms: int, terms_adjacent: int, threads: int) -> int:
    """How many threads share one point's terms, where `threads` are to be kept busy."""
    if terms_adjacent:
        size = 1 if terms <= _PER_THREAD else min(max(power_of_two(terms // _PER_THREAD), _SECTOR), WARP)
        most = BLOCK_THREADS
    else:
        size, most = 1, BLOCK_THREADS // min(power_of_two(points), _SECTOR)
    while size < most and points * size < threads and terms >= 2 * size * _PER_THREAD:
        size *= 2
    return size


def tile_size(points: int, terms: int, team: int) -> int:
    """How many points a block takes."""
    at_once = BLOCK_THREADS // team
    turns = min(count_blocks(_PER_THREAD * team, terms), max(points // (at_once * RESIDENT_BLOCKS), 1))
    return at_once * max(turns, count_blocks(points, at_once * 16 * MOST_BLOCKS))


def chunk_count(tiles: int, terms: int, team: int) -> int:
    """Among how many blocks the terms of a point are divided."""
    return max(min(RESIDENT_BLOCKS // max(tiles, 1), terms // (team * _PER_CHUNK)), 1)


def several(count: int) -> int:
    """1 if `count` is above one, else 0."""
    return int(count > 1)


def strip_length(rows: int, width: int, row_bytes: int, least: int) -> int:
    """How many rows of `width` points a block takes at a time. `rows` is 0 if their number is not known."""
    length = _POINTS_PER_STRIP // max(width, 1)
    if rows:
        length = min(length, max(rows // RESIDENT_BLOCKS, count_blocks(BLOCK_THREADS, width)))
    length = min(length, USUAL_SHARED_BYTES // max(row_bytes, 1))
    return max(1 << max(length, 1).bit_length() - 1, least)


def spilled_bytes(scratch_bytes: int, shared_bytes: int) -> int:
    """How much of the workspace a block needs: none, if its scratch fits in shared memory."""
    return 0 if scratch_bytes <= shared_bytes else scratch_bytes


def starves(blocks: int, points: int) -> int:
    """1 if `blocks` are too few for so many points, else 0."""
    return int(blocks < _FEW_BLOCKS and points > blocks * MOST_FOR_FEW_BLOCKS)


def strip_blocks(strips: int, own_bytes: int) -> int:
    """How many blocks go through some strips, if each needs `own_bytes` of the workspace."""
    most = min(RESIDENT_BLOCKS, max(_MOST_BLOCK_MEMORY // own_bytes, 1)) if own_bytes else MOST_BLOCKS
    return min(strips, most)
