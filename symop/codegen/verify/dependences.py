"""Checks that each load in a kernel finds the value that it is meant to.

An element must be set before it is read, and no turn of a loop may touch what another turn writes, since
turns run side by side. For the element that a load reads in a trial, a store's place is solved for its turn.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from symop.codegen.verify.accesses import Access, Level
from symop.codegen.verify.trials import TRIALS, Fault
from symop.graph.forks import cached_property
from symop.graph.lengths import Length, symbols_of
from symop.graph.nodes import Array
from symop.loops.expressions import Buffer, Indirect


def check_dependences(
    accesses: Sequence[Access], given: Collection[Buffer | None], overwritten: Mapping[Buffer, Buffer]
) -> None:
    """Checks the accesses of a kernel that is `given` some buffers, of which outputs overwrite a few."""
    by_memory: dict[Buffer, list[Access]] = {}
    for access in accesses:
        if access.buffer in given and access.kind != "load":
            raise Fault(f"it writes its input {named(access.buffer)}")
        if access.buffer not in given or access.buffer in overwritten:
            by_memory.setdefault(overwritten.get(access.buffer, access.buffer), []).append(access)
    for buffer, together in by_memory.items():
        _Memory(buffer, together).check()


def named(buffer: Buffer) -> str:
    """What a message calls a buffer."""
    return f"{buffer.name or 'an array'} ({buffer.dtype}[{', '.join(map(str, buffer.shape))}])"


class _Memory:
    """The accesses, in order, of `buffer` and of any input that it overwrites."""

    def __init__(self, buffer: Buffer, accesses: Sequence[Access]) -> None:
        self.buffer, self.accesses = buffer, accesses
        self.position = {access: i for i, access in enumerate(accesses)}
        #: For each access that needs a value, the trials in which no store has been found to give it one.
        self.unset: dict[Access, Any] = {
            a: True for a in accesses if a.buffer is buffer and a.kind in ("load", "combine", "result")
        }
        sets = [a for a in accesses if a.kind == "set" and not a.indirect]
        #: The loops in each turn of which the buffer is set anew.
        self.renewed = {level for a in sets for level in a.level.path}
        #: Those of them whose turns take the same memory one after another, as scratch.
        self.reused = {
            level for a in sets if a.buffer is buffer for level in set(a.level.path) - a.moves_with
        }

    @cached_property
    def _by_index(self) -> list[dict[int | None, list[Access]]]:
        """For each dimension, the accesses at each constant index. Those at any other are under None."""
        tables: list[dict[int | None, list[Access]]] = [{None: []} for _ in self.buffer.shape]
        for access in self.accesses:
            for table, index in zip(tables, access.point, strict=True):
                table.setdefault(index if isinstance(index, int) else None, []).append(access)
        return tables

    def _near(self, store: Access) -> Sequence[Access]:
        """The accesses that may meet a store. A stack of many parts must not compare each with all."""
        pairs = zip(self._by_index, store.point, strict=True)
        found = (table[index] + table[None] for table, index in pairs if isinstance(index, int))
        return min(found, key=len, default=self.accesses)

    def check(self) -> None:
        reading: set[Level] = set()
        for access in self.accesses:
            if access.kind in ("load", "result"):
                reading.update([access.level] if access.buffer is self.buffer else ())
            # Of two versions of a nest, no call runs both.
            elif any(np.any((level.repeats > 0) & (access.level.repeats > 0)) for level in reading):
                raise Fault(f"it reads {named(self.buffer)} before it has finished writing it")
            else:
                self._check_store(access)
        for access, unset in self.unset.items():
            problem = (
                "leaves part of {} unwritten" if access.kind == "result" else "reads {} before it is written"
            )
            self._refuse(access, unset, f"it {problem}")

    def _refuse(self, access: Access, wrong: Any, problem: str) -> None:
        lengths = [*access.buffer.shape, *(level.stop for level in access.level.path)]
        access.level.base.refuse(
            wrong & access.happens, problem.replace("{}", named(access.buffer)), *lengths
        )

    def _check_store(self, store: Access) -> None:
        """Compares a store with every other access. What their formulas leave open, the trials decide."""
        open_questions: dict[Access, tuple[Sequence[Level], bool]] = {}
        for other in self._near(store):
            if other is store:
                continue
            later, is_old = self.position[other] > self.position[store], other.buffer is not self.buffer
            common = _common_loops(store, other)
            if common and other.kind == "load" and (is_old or store.kind == "combine" or store.indirect):
                self._check_finished_in_turn(store, other, common)
            gives = later and other in self.unset and store.kind != "combine" and not store.indirect
            if gives and _surely_covers(store, other, common):
                del self.unset[other]
                continue
            may_cross = common and not store.kind == other.kind == "combine"
            may_spoil = later and is_old and store.kind != "kept"
            if gives or may_spoil or (may_cross and not _in_step(store, other, common)):
                open_questions[other] = common, gives
        if open_questions:
            self._solve(store, open_questions)

    def _check_finished_in_turn(self, store: Access, load: Access, common: Sequence[Level]) -> None:
        """Refuses a load inside a loop whose every turn may change the same element."""
        is_old = load.buffer is not self.buffer
        if store.indirect and store.indirect <= load.indirect:
            # Rows that are written once each may be read through the same index.
            same = all(_same_index(store, load, d) for d in store.indirect)
            if store.distinct is None or (store.distinct and same):
                return
        for level in common:
            if level not in store.moves_with and (is_old or level not in self.renewed):
                problem = "it reads {} inside a loop that is still changing it"
                self._refuse(load, (level.turns > 1) & store.happens, problem)

    def _solve(self, store: Access, others: Mapping[Access, tuple[Sequence[Level], bool]]) -> None:
        offsets = np.stack([other.offset(other.level.trials, store.indirect) for other in others])
        solution = _turns_that_write(store, offsets, self.reused)
        for row, (other, (common, gives)) in enumerate(others.items()):
            if solution is None:
                # Nothing can be told of such a store, and a valid program must not be refused.
                self.unset.pop(other, None)
                continue
            hit, elsewhere = solution[0][row], solution[1][: len(common), row].any(0)
            if common and not store.kind == other.kind == "combine":
                self._refuse(
                    other, hit & elsewhere, "one turn of a loop uses a part of {} that another writes"
                )
            later = self.position[other] > self.position[store]
            if later and other.buffer is not self.buffer and store.kind != "kept":
                self._refuse(other, hit, "it reads its input {} after it has overwritten it")
            if gives:
                self.unset[other] = self.unset[other] & other.happens & ~hit
                if not self.unset[other].any():
                    del self.unset[other]


def _common_loops(a: Access, b: Access) -> Sequence[Level]:
    if b.kind == "result":
        return ()
    return [level for level, other in zip(a.level.path, b.level.path, strict=False) if level is other]


def _same_index(a: Access, b: Access, dimension: int) -> bool:
    i, j = a.point[dimension], b.point[dimension]
    return i.expr is j.expr if isinstance(i, Indirect) and isinstance(j, Indirect) else i == j


def _in_step(store: Access, other: Access, common: Sequence[Level]) -> bool:
    """Whether the two have the same index wherever the store's depends on a loop that they share."""
    indices = {level.index for level in common}
    return all(
        d in store.indirect or index == other.point[d] or indices.isdisjoint(symbols_of(index))
        for d, index in enumerate(store.point)
    )


def _surely_covers(store: Access, other: Access, common: Sequence[Level]) -> bool:
    """Whether each index of the store is the other's, or has a loop of its own over the whole dimension."""
    own: dict[Length, Level] = {level.index: level for level in store.level.path[len(common) :]}
    for index, wanted, length in zip(store.point, other.point, store.buffer.shape, strict=True):
        if (level := own.pop(index, None)) is not None:
            if (level.start, level.stop, level.step) != (0, length, 1) or level.ragged:
                return False
        elif index != wanted or (other.kind == "result" and symbols_of(index)):
            return False
    return not own


def _turns_that_write(store: Access, offsets: Array, held: Collection[Level]) -> tuple[Array, Array] | None:
    """Whether the store ever writes each offset; and for each loop, whether in another turn than the trial's.

    The `held` loops stay at the trial's turns. None if its place is not linear in the turns.
    """
    path, every = store.level.path, np.arange(TRIALS)
    own = np.array([level.turn for level in path], np.int64).reshape(len(path), TRIALS)
    # The place at the first turns, with each loop in turn at its second, and at the trial's own turns.
    probes = np.zeros((len(path), len(path) + 2, TRIALS), np.int64)
    probes[:, 1:-1] = np.eye(len(path), dtype=np.int64)[:, :, None]
    probes[:, -1] = own
    kept = [k for k, level in enumerate(path) if level in held]
    probes[kept] = own[kept, None]
    places, counts = _replayed(store, probes)
    strides, most = places[1:-1] - places[0], np.maximum(counts[:, 0] - 1, 0)
    if np.any(store.happens & (places[0] + (strides * own).sum(0) != places[-1])):
        return None
    rest = offsets - places[0] - (np.minimum(strides, 0) * most).sum(0)
    turns = np.empty((len(path), *offsets.shape), np.int64)
    for loop in np.argsort(-abs(strides), axis=0, kind="stable"):
        stride, last = strides[loop, every], most[loop, every]
        steps = np.maximum(np.minimum(rest // np.maximum(abs(stride), 1), last), 0)
        rest = rest - steps * abs(stride)
        turns[loop, :, every] = np.where(
            stride > 0, steps, np.where(stride, last - steps, own[loop, every])
        ).T
    hit = (rest == 0) & (turns < _replayed(store, turns)[1]).all(0)
    return hit, turns != own[:, None]


def _replayed(store: Access, turns: Array) -> tuple[Array, Array]:
    """A store's offsets at other turns of its loops, and how many turns each loop then has."""
    trials, counts = store.level.base, np.empty_like(turns)
    for k, level in enumerate(store.level.path):
        counts[k] = level.turns_in(trials)
        trials = level.at(trials, turns[k])
    return np.broadcast_to(store.offset(trials, store.indirect), turns.shape[1:]), counts
