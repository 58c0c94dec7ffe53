"""The Python twins of the functions in c_code/runtime/kernels.h that choose lengths and indices.

They settle at compile time what static lengths allow, and let a memory traversal be put into numbers.
"""

_MOST_CHUNKS_PER_THREAD = 8


def so_least(a: int, b: int) -> int:
    """The lesser."""
    return min(a, b)


def so_most(a: int, b: int) -> int:
    """The greater."""
    return max(a, b)


def so_clamp(index: int, count: int) -> int:
    """The nearest index in [0, count)."""
    return max(min(index, count - 1), 0)


def so_strip(cache_bytes: int, row_bytes: int, least: int, most: int) -> int:
    """How many rows fit in the cache: a power of two from `least` to `most`."""
    rows = min(max(cache_bytes // max(row_bytes, 1), least), most)
    return 1 << (rows.bit_length() - 1)


def so_streams(size: int, least: int, spare: int) -> int:
    """Whether an array of `size` bytes, whose rows have `spare` bytes after their vectors, is streamed."""
    return int(size >= least and not spare)


def so_chunks(threads: int, strips: int, work: int, work_per_chunk: int) -> int:
    """Into how many chunks some strips are cut."""
    if threads == 1 or work < 2 * work_per_chunk:
        return 1
    chunks = min(work // max(work_per_chunk, 1), strips, _MOST_CHUNKS_PER_THREAD * threads)
    return chunks - chunks % threads if chunks > threads else max(chunks, 1)
