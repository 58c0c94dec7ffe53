"""Keeps track of what a graph took for granted while it was built, which no replacement may then change.

A number or an array that is given to a function becomes a literal, which nobody can name and so anybody may
read. A constant that the user holds may be replaced or differentiated for. It stays in the graph like any
other variable, except where only its value will do.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeGuard

from symop.graph.errors import ShapeError
from symop.graph.nodes import Array, Constant, Variable
from symop.graph.origin import located
from symop.graph.requirements import describe

_resizing: ContextVar[bool] = ContextVar("resizing", default=False)


def is_literal(x: Any) -> TypeGuard[Constant]:
    """Whether `x` is a constant that the user does not hold."""
    return isinstance(x, Constant) and not x.held


def rely_on(*variables: Variable) -> None:
    """Notes that what is being built depends on these constants or lengths without reading them."""
    stack = list(variables)
    while stack:
        x = stack.pop()
        if not x.relied_on and (x.type.value is not None or isinstance(x, Constant)):
            x.relied_on = True
            stack += [y for y in x.owner.inputs if not y.ndim] if x.owner else []


def value_of(x: Constant) -> Array:
    """The value of a constant, for building a graph that will not mention it."""
    rely_on(x)
    return x.data


@contextmanager
def resizing(may_resize: bool) -> Iterator[None]:
    """If `may_resize`, the nodes that are made again inside may come out with other static lengths."""
    token = _resizing.set(may_resize)
    try:
        yield
    finally:
        _resizing.reset(token)


def inherit_shape_use(old: Variable, new: Variable) -> None:
    """`new` takes the place of `old`, whose static lengths may have gone into the graph as plain numbers."""
    new.shape_used = True
    for axis, (m, n) in enumerate(zip(old.type.shape, new.type.shape, strict=True)):
        if isinstance(m, int) and m != n and _resizing.get():
            message = (
                f"a replacement changes the length of {describe(old)} on axis {axis}, but the graph was "
                f"built for {m}: make that length an input"
            )
            raise ShapeError(located(message, old.origin))
