"""When two ops are equal, so that a node of one may stand for a node of the other."""

from __future__ import annotations

import dataclasses
from functools import cache, cached_property
from typing import Any

import numpy as np

from symop.graph.nodes import Variable


def label() -> Any:
    """A field of an op that only its messages read. Ops that differ in nothing else are equal."""
    return dataclasses.field(compare=False, metadata={"label": True})


def equal_ops(a: Any, b: Any) -> bool:
    """Whether two ops are of one dataclass, and have nothing but fields, which cannot be told apart."""
    if a is b:
        return True
    if type(a) is not type(b) or (names := _compared(a.__class__)) is None:
        return False
    same = all(_same(getattr(a, name, None), getattr(b, name, None)) for name in names)
    return same and not undeclared(a) and not undeclared(b)


def undeclared(instance: Any) -> list[str]:
    """The names of the attributes of a dataclass that are neither fields nor cached properties."""
    state: Any = object.__getstate__(instance)
    in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
    return [
        name
        for name in (*(in_dict or ()), *(in_slots or ()))
        if name not in _declared(instance.__class__)
        and not isinstance(getattr(type(instance), name, None), cached_property)
    ]


@cache
def _declared(cls: Any) -> frozenset[str]:
    return frozenset(field.name for field in dataclasses.fields(cls))


@cache
def _compared(cls: Any) -> tuple[str, ...] | None:
    """The fields that decide equality, or None for a class whose instances equal only themselves."""
    if not hasattr(cls, "__dataclass_params__") or not cls.__dataclass_params__.eq:
        return None
    return tuple(field.name for field in dataclasses.fields(cls) if "label" not in field.metadata)


def _same(a: Any, b: Any) -> bool:
    """Stricter than ==, for which 2 is 2.0, 1 is True and 0.0 is -0.0."""
    if a is b:
        return True
    if type(a) is not type(b) or isinstance(a, Variable):
        return False
    if type(a) in (str, int):
        return bool(a == b)
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(_same, a, b))
    if type(a) is np.ndarray or isinstance(a, float | np.generic):
        a, b = np.asarray(a), np.asarray(b)
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if dataclasses.is_dataclass(a):
        return equal_ops(a, b)
    return repr(a) == repr(b) and (a == b) is True
