"""What a worker holds: a pickled function, which it compiles when it first runs it."""

from __future__ import annotations

import io
import pickle
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from symop.functions.function import Function
from symop.graph.cell import Cell
from symop.graph.nodes import Array
from symop.graph.origin import Origin, inheriting

#: Arguments, by the position of their input.
Arguments = Mapping[int, Array]


def without_values(function: Function) -> bytes:
    """A pickle of `function` with a number in place of each shared variable's value."""
    # Unlike pickle, it can send the ops that a script or a notebook defines.
    import cloudpickle

    numbers = {id(x.cell): i for i, x in enumerate(function.shared)}
    stream = io.BytesIO()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> int | None:
            return numbers.get(id(item))

    Pickler(stream).dump(function)
    return stream.getvalue()


class Replica:
    """One worker's copy of a function."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._function: Function | None = None
        self._cells: list[Cell] = []
        self._versions: Sequence[int] = ()
        # The task of a call that was interrupted may still be running.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Replica, (self._pickled,)

    def run(
        self,
        versions: Sequence[int],
        values: Sequence[Array],
        numbers: Sequence[int],
        shards: Sequence[Arguments],
        common: Arguments,
        caller: Origin,
    ) -> list[Any]:
        """The results on each shard, given the `versions` and `values` of the shared variables.

        An error in the arguments points to the `caller`'s line, and not to one of Dask's.
        """
        with self._lock, inheriting(caller):
            function = self._with_values(versions, values)
            results = []
            for number, shard in zip(numbers, shards, strict=True):
                arguments = {**shard, **common}
                try:
                    results.append(function(*(arguments[i] for i in range(len(arguments)))))
                except Exception as error:
                    error.add_note(f"raised on shard {number}")
                    raise
            return results

    def _with_values(self, versions: Sequence[int], values: Sequence[Array]) -> Function:
        if self._function is None:
            cells = self._cells = [Cell(value) for value in values]

            class Unpickler(pickle.Unpickler):
                def persistent_load(self, number: int) -> Cell:
                    return cells[number]

            self._function = Unpickler(io.BytesIO(self._pickled)).load()
            self._versions = versions
        # Should a copy fail half-way, every value is out of date.
        known, self._versions = self._versions or [-1] * len(values), ()
        for cell, old, new, value in zip(self._cells, known, versions, values, strict=True):
            if old != new:
                cell.set(value)
        self._versions = versions
        assert self._function is not None
        return self._function
