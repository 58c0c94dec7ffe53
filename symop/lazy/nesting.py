"""Lets the functions that recurse on an operator's parts take any depth, and any sharing of those parts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import Any, ParamSpec, TypeVar

from symop.graph.nodes import Variable
from symop.graph.origin import current_origin, inheriting
from symop.tensor.checks import Require
from symop.tensor.views import Identity, SpecifyShape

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


def _identity(argument: Any) -> Any:
    """Equal for arguments that differ at most in the checks of lengths that they have been through."""
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    if not isinstance(argument, Variable):
        return argument if isinstance(argument, int | str) else ("object", id(argument))
    while argument.owner and isinstance(argument.owner.op, Require | SpecifyShape):
        argument = argument.owner.inputs[0]
    return ("variable", id(argument)) if argument.type.value is None else argument.type.value


def once_per_part(function: Callable[..., _R]) -> Callable[..., _R]:
    """`any_depth` of a function that, within one recursion, is not run again on the same arguments.

    A part that is used twice at each level would otherwise double the work at each.
    """
    done: ContextVar[dict[Any, Any] | None] = ContextVar(function.__name__, default=None)

    @any_depth
    @functools.wraps(function)
    def remembering(*arguments: Any) -> Any:
        token = done.set(results := {} if (outer := done.get()) is None else outer)
        try:
            if (key := _identity(arguments)) not in results:
                # The arguments are kept, so that nothing else can take their identities.
                results[key] = function(*arguments), arguments
            result, first = results[key]
            checked = [
                x for x, y in zip(arguments, first, strict=True) if x is not y and isinstance(x, Variable)
            ]
            return Identity()(result, *checked) if checked else result
        finally:
            done.reset(token)

    return remembering
