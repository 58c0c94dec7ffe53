"""Lets the functions that recurse on an operator's parts go to any depth, as a loop in Python can build."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import ParamSpec, TypeVar

from symop.graph.origin import current_origin, inheriting

_P = ParamSpec("_P")
_R = TypeVar("_R")
# A level takes up to about ten frames, of the thousand that Python allows each thread.
_LEVELS_ON_A_STACK = 32
_levels: ContextVar[int] = ContextVar("levels", default=0)


def any_depth(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """`function`, which goes on in a new thread, with a stack of its own, every so many levels of recursion.

    The caller waits meanwhile. The recursion passes through the methods of users' operators, so no loop
    could take its place.
    """

    @functools.wraps(function)
    def counted(*arguments: _P.args, **keywords: _P.kwargs) -> _R:
        token = _levels.set(level := _levels.get() + 1)
        try:
            if level % _LEVELS_ON_A_STACK:
                return function(*arguments, **keywords)
            call = functools.partial(function, *arguments, **keywords)
            with inheriting(current_origin()), ThreadPoolExecutor(1) as pool:
                return pool.submit(copy_context().run, call).result()
        finally:
            _levels.reset(token)

    return counted
