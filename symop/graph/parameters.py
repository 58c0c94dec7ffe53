"""The kinds of parameter that a built-in op may have, and how each goes to and from JSON.

Reading is strict: what is not exactly as expected is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from symop.graph.errors import FormatError
from symop.graph.lengths import LARGEST_SIZE

T = TypeVar("T")


def unexpected(value: Any, wanted: str) -> FormatError:
    """The error for a JSON value that is not what its place needs."""
    found = f"a {type(value).__name__}" if isinstance(value, list | dict) else f"{value!r:.60}"
    return FormatError(f"it has {found} where {wanted} is needed")


def members(value: Any, *names: str, optional: tuple[str, ...] = ()) -> list[Any]:
    """The members of an object that has just these, with None for an optional one that it lacks."""
    if type(value) is not dict:
        raise unexpected(value, f"an object with {', '.join(names) or 'no members'}")
    for name in names:
        if name not in value:
            raise FormatError(f"an object lacks its member {name!r}")
    for name in value:
        if name not in names and name not in optional:
            raise FormatError(f"an object has the unknown member {name!r:.60}")
    return [value.get(name) for name in (*names, *optional)]


def listed(value: Any, read: Callable[[Any], T]) -> tuple[T, ...]:
    """The items of a list, each through `read`."""
    if type(value) is not list:
        raise unexpected(value, "a list")
    return tuple(map(read, value))


def integer(value: Any, low: int = 0, high: int = LARGEST_SIZE) -> int:
    """An int from `low` to `high`."""
    if type(value) is not int or not low <= value <= high:
        raise unexpected(value, f"an integer from {low} to {high}")
    return value


def flag(value: Any) -> bool:
    """True or False."""
    if type(value) is not bool:
        raise unexpected(value, "true or false")
    return value


def text(value: Any) -> str:
    """A string."""
    if type(value) is not str:
        raise unexpected(value, "a string")
    return value


def optional_text(value: Any) -> str | None:
    """A string or None."""
    return None if value is None else text(value)


def chosen(value: Any, choices: Mapping[str, T]) -> T:
    """What a string stands for among `choices`."""
    if type(value) is not str or value not in choices:
        raise unexpected(value, f"one of {', '.join(choices)}")
    return choices[value]


class Kind(NamedTuple):
    """How one sort of parameter is written and read. `name` says which JSON it takes."""

    name: str
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def one_of(*names: str, **meanings: Any) -> Kind:
    """The kind whose values are these strings, and these things written by name."""
    choices = {**{name: name for name in names}, **meanings}
    spellings = {meaning: name for name, meaning in choices.items()}
    return Kind("|".join(choices), spellings.get, lambda value: chosen(value, choices))


def list_of(kind: Kind) -> Kind:
    """The kind whose values are tuples of another's."""
    return Kind(f"[{kind.name}]", lambda items: list(map(kind.write, items)), lambda v: listed(v, kind.read))


FLAG, TEXT = Kind("bool", bool, flag), Kind("string", str, text)
AXIS = COUNT = Kind("count", int, integer)
SIGNED = Kind("integer", int, partial(integer, low=-(2**62), high=2**62))
AXES = list_of(AXIS)
