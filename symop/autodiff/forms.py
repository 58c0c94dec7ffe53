"""The forms that `wrt` and its results take: a variable, or lists, tuples and dicts of them, nested."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any


def listed(items: Any) -> list[Any]:
    """What nested lists, tuples and dicts hold, in the order written; anything else on its own."""
    if not isinstance(items, Mapping | list | tuple):
        return [items]
    return [x for item in (items.values() if isinstance(items, Mapping) else items) for x in listed(item)]


def formed_like(model: Any, items: Iterable[Any]) -> Any:
    """The inverse of `listed`: `items` in the form that `model` has."""
    items = iter(items)
    if isinstance(model, Mapping):
        return {key: formed_like(item, items) for key, item in model.items()}
    if not isinstance(model, list | tuple):
        return next(items)
    members = [formed_like(item, items) for item in model]
    return members if isinstance(model, list) else getattr(model, "_make", tuple)(members)
