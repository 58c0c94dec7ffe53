"""Collects the functions that a program compiles, for `symop inspect`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from symop.graph.origin import Origin, current_origin

_recordings: list[list[tuple[Any, Origin]]] = []


@contextmanager
def recording() -> Iterator[list[tuple[Any, Origin]]]:
    """Gives a list that gains each function compiled inside, on any thread, with the line that asked."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def record(function: Any) -> None:
    """Called by `function`. What symop compiles for its own ends, as in `eval`, is left out."""
    if _recordings and not sys._getframe(2).f_globals.get("__name__", "").startswith("symop."):
        _recordings[-1].append((function, current_origin()))
