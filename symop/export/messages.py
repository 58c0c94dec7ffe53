"""The statuses of a native call, and the errors of a program's checks as texts that C can fill in."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable

from numpy.linalg import LinAlgError

from symop.codegen.c.templates import c_string
from symop.graph.errors import ShapeError

Failure = Callable[[int, int, int], Exception]

#: In the order of c_code/export/arrays.h.
STATUSES = {
    "SUCCESS": "success",
    "BAD_ARGUMENT": "a pointer is null or misaligned, or arrays overlap",
    "BAD_SHAPE": "the lengths do not fit together",
    "BAD_INDEX": "an index is out of range",
    "BAD_VALUE": "a check of the values failed",
    "BAD_MATRIX": "a matrix could not be factorised",
    "SMALL_WORKSPACE": "the workspace is too small",
    "TOO_BIG": "an array is too large for the address space",
}
_STATUS_OF = (
    (MemoryError, "TOO_BIG"),
    (ShapeError, "BAD_SHAPE"),
    (IndexError, "BAD_INDEX"),
    (LinAlgError, "BAD_MATRIX"),
    (TypeError, "BAD_ARGUMENT"),
)
_NUMBER = re.compile(r"(-?[0-9]+)")
_OWN_TEXT = "<the op's own words>"
# A COp reports the address of a string as its first value, so that value is always tried with one.
_STRINGS = [ctypes.create_string_buffer(f"V{_OWN_TEXT}".encode()) for _ in range(2)]
_OTHER_VALUES = (9_000_011, 1_013), (7_000_003, 2_003)


def status_of(error: BaseException) -> str:
    """The name of the status that stands for an error."""
    return next((status for kind, status in _STATUS_OF if isinstance(error, kind)), "BAD_VALUE")


def message_row(failure: Failure) -> str:
    """The so_message of c_code/export/export.h for one check."""
    first, second = map(ctypes.addressof, _STRINGS)
    positive = _text(failure, first, second)
    negative = positive if _OWN_TEXT in positive else _text(failure, -first, -second)
    zero = _text(failure, 0, 0)
    texts = [
        c_string(positive.replace(_OWN_TEXT, "\4")),
        "0" if negative == positive else c_string(negative),
        "0" if zero == positive.replace("\1", "0") else c_string(zero),
    ]
    return f"{{SO_{status_of(failure(first, *_OTHER_VALUES[0]))}, {', '.join(texts)}}}"


def _text(failure: Failure, *firsts: int) -> str:
    """The message with bytes 1 to 3 for the values, found by comparing the messages for two sets of them."""
    tries = [(first, *others) for first, others in zip(firsts, _OTHER_VALUES, strict=True)]
    marks = {(str(a), str(b)): chr(k) for k, (a, b) in enumerate(zip(*tries, strict=True), 1)}
    one, other = (_NUMBER.split(re.sub("[\0-\4]", " ", str(failure(*values)))) for values in tries)
    return "".join(a if a == b else marks.get((a, b), "?") for a, b in zip(one, other, strict=False))
