"""The register of the built-in ops, by the names and versions under which files and the cache know them.

Released files depend on every entry. Python names may change freely: a parameter then names its new field, as
in `axis=(AXIS, "new_name")`. To change what an op means, or its parameters, inputs or outputs, raise its
version and say in SUPERSEDED what the old one builds today.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from symop.graph.op import Op
from symop.graph.parameters import Kind, members

_OpClass = TypeVar("_OpClass", bound=type[Op])


@dataclass(frozen=True)
class Entry:
    """One op. `op` is its class, or for a scalar function the op itself."""

    name: str
    version: int
    op: type[Op] | Op
    #: For each parameter's name in a file: its kind, and the field of the op that holds it.
    parameters: Mapping[str, tuple[Kind, str]]

    def write(self, op: Op) -> dict[str, Any]:
        """The parameters of `op` as JSON."""
        return {name: kind.write(getattr(op, field)) for name, (kind, field) in self.parameters.items()}

    def read(self, parameters: Any) -> Op:
        """The op with these parameters. A region has no graphs yet."""
        found = zip(self.parameters.values(), members(parameters, *self.parameters), strict=True)
        fields = {field: kind.read(value) for (kind, field), value in found}
        return self.op if isinstance(self.op, Op) else self.op(**fields)


BY_NAME: dict[str, Entry] = {}
_BY_OP: dict[type[Op] | int, Entry] = {}
#: For each name and version that a release wrote and no op has any more: a function of its parameters.
#: It returns today's op, or a function that builds the list of outputs from the inputs with public functions.
SUPERSEDED: dict[tuple[str, int], Callable[[Any], Any]] = {}


def enter(op: type[Op] | Op, name: str, version: int = 1, /, **parameters: Kind | tuple[Kind, str]) -> None:
    """Adds an op to the register."""
    assert name not in BY_NAME, f"two ops are called {name}"
    full = {key: (kind, key) if isinstance(kind, Kind) else kind for key, kind in parameters.items()}
    BY_NAME[name] = _BY_OP[op if isinstance(op, type) else id(op)] = Entry(name, version, op, full)


def stable(
    name: str, version: int = 1, /, **parameters: Kind | tuple[Kind, str]
) -> Callable[[_OpClass], _OpClass]:
    """The decorator that enters an op's class."""

    def entered(cls: _OpClass) -> _OpClass:
        enter(cls, name, version, **parameters)
        return cls

    return entered


def entry_of(op: Op) -> Entry | None:
    """The entry of a built-in op. A subclass of one is another op, and has none."""
    return _BY_OP.get(type(op)) or _BY_OP.get(id(op))


class Named:
    """For an op that listings call by its name in the register. Its subclasses go by that name too."""

    def __str__(self) -> str:
        return next(_BY_OP[cls].name for cls in reversed(type(self).__mro__) if cls in _BY_OP)
