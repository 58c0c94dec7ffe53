"""Nested tuples, lists and dicts of values, taken apart into a flat list and put together again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tree:
    """A structure without its values. `kind` is a container's type, NoneType, or None for a value."""

    kind: type | None
    children: tuple[Tree, ...] = ()
    keys: tuple[Any, ...] = ()

    def unflatten(self, values: Iterable[Any]) -> Any:
        """The structure, holding `values` in order."""
        return self._fill(iter(values))

    def _fill(self, values: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(values)
        items = [child._fill(values) for child in self.children]
        if self.kind is dict:
            return dict(zip(self.keys, items, strict=True))
        if self.kind is type(None):
            return None
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)

    def matches(self, other: Tree) -> bool:
        """Whether both have their values in the same places. A list is as good as a tuple."""
        sequences = all(tree.kind and issubclass(tree.kind, tuple | list) for tree in (self, other))
        if not (sequences or self.kind is other.kind) or self.keys != other.keys:
            return False
        return len(self.children) == len(other.children) and all(
            map(Tree.matches, self.children, other.children)
        )

    def __str__(self) -> str:
        return str(self.unflatten(iter(lambda: "tensor", None))).replace("'tensor'", "tensor")


def flatten(structure: Any) -> tuple[list[Any], Tree]:
    """The values in `structure`, and its shape. None holds no value; a dict's go in the order of its keys."""
    values: list[Any] = []

    def visit(item: Any) -> Tree:
        if isinstance(item, dict):
            keys = tuple(sorted(item, key=repr))
            return Tree(dict, tuple(visit(item[key]) for key in keys), keys)
        if item is None or isinstance(item, tuple | list):
            return Tree(type(item), tuple(map(visit, item or ())))
        values.append(item)
        return Tree(None)

    tree = visit(structure)
    return values, tree
