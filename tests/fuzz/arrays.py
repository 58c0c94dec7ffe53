"""The arrays that a program's declarations stand for, in each of its calls.

An axis is declared as an int if its length is static, as a tuple with its length in each call if it is
unknown, and as a list of those if it also has a name.
"""

import functools

import numpy as np

CALLS = 3
FLOATS = ["float32", "float64"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]


def length(axis, call):
    return axis if isinstance(axis, int) else axis[call]


def array(call, dtype, axes, seed, **bounds):
    """A read-only array. Integers are small, unless one bound says otherwise.

    They may be `within` plus and minus a length, `below` one, add up to a `total`, or be `wide`: any at all.
    Floats with `odd` have some of that value among them.
    """
    shape = tuple(length(axis, call) for axis in axes)
    bounds = {name: n if name == "odd" else length(n, call) for name, n in bounds.items()}
    return _drawn(dtype, shape, (seed, call), **bounds)


@functools.lru_cache(maxsize=256)
def _drawn(dtype, shape, seed, within=None, below=None, total=None, wide=False, odd=None):
    numbers = np.random.default_rng(seed)
    if dtype in FLOATS:
        values = numbers.standard_normal(shape, dtype)
        if odd is not None:
            values = np.where(numbers.random(shape) < 1 / (2 + values.size / 4), odd, values)
    elif total is not None:
        values = np.bincount(numbers.integers(0, shape[0], total), minlength=shape[0])
    elif dtype == "bool":
        values = numbers.random(shape) < 0.5
    else:
        limits = np.iinfo(dtype)
        low, high = (0, below) if below else (-within, within) if within else (-9, 10)
        low, high = (limits.min, limits.max) if wide else (max(low, limits.min), min(high - 1, limits.max))
        values = numbers.integers(low, high, shape, dtype, endpoint=True)
    values = np.asarray(values, dtype)
    values.flags.writeable = False
    return values


def forget_arrays():
    _drawn.cache_clear()
