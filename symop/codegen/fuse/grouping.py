"""Row fusion: gathers tasks into groups that run in one loop over rows.

Groups merge along their heaviest edges first. Each keeps every choice of row axes that still suits all of
its tasks, so the axis is settled by what the tasks turn out to need from each other.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from symop.codegen.fuse.lowering import Task
from symop.codegen.fuse.product_rows import cost_of_missing_loops
from symop.codegen.fuse.rows import RowChoice, is_tiny, row_choices
from symop.codegen.target import CPU, Target
from symop.graph.nodes import Apply
from symop.loops.expressions import Buffer, Indirect, Point
from symop.loops.stages import typical_size

# Bounds on the search, which keep its time linear in the size of the graph.
_MOST_CANDIDATES = 6
_LONGEST_SEARCH = 200

Candidate = dict[Task, RowChoice]


@dataclass(eq=False)
class Group:
    """Tasks, in order, that become one kernel, or else one opaque `node`. The best candidate is first."""

    position: int
    tasks: list[Task] = field(default_factory=list)
    node: Apply | None = None
    candidates: list[Candidate] = field(default_factory=list)
    operations: int = 0
    tiny: bool = False
    before: dict[Group, None] = field(default_factory=dict)
    after: dict[Group, None] = field(default_factory=dict)

    @property
    def cost(self) -> float:
        """The penalty of the best candidate."""
        return _best_cost(self.candidates)


@dataclass(frozen=True, eq=False)
class Refusal:
    """Why two groups stay apart: a `reason`, and any `groups` that have no good loop in common."""

    reason: str
    groups: Sequence[Group] = ()


def _cost(candidate: Candidate) -> float:
    return sum(choice.cost for choice in candidate.values())


def _best_cost(candidates: Sequence[Candidate]) -> float:
    tasks = candidates[0]
    if not (products := [task for task in tasks if task.stages[-1].tiled]):
        return _cost(tasks)
    loops = [{task.stages[-1]: c[task].axes[task.stages[-1]] for task in products} for c in candidates]
    # The long strips of products would push far larger rows than theirs out of the cache.
    most = max(typical_size(buffer.shape) for task in products for buffer in task.stages[-1].accesses)
    sizes = [
        typical_size(task.buffer.shape) for task, choice in tasks.items() if choice.dimension is not None
    ]
    return _cost(tasks) + cost_of_missing_loops(loops) + sum(n for n in sizes if n > CPU.narrow * most)


def _extent(candidate: Candidate) -> Any:
    return next(iter(candidate.values())).extent


def _single(target: Target, position: int, task: Task) -> Group:
    choices = row_choices(target, task.stages, start_apart=task.edits)
    return Group(
        position,
        [task],
        candidates=[{task: choice} for choice in choices],
        operations=sum(len(stage.expressions) + 2 for stage in task.stages),
        tiny=is_tiny(target, task.stages) and not task.edits,
    )


class Grouping:
    """The groups of some tasks and opaque nodes, given in order, each with those that it needs."""

    def __init__(self, needs: Mapping[Task | Apply, Iterable[Task | Apply]], target: Target) -> None:
        self.target = target
        self.group_of: dict[Task | Apply, Group] = {}
        for position, (unit, needed) in enumerate(needs.items()):
            group = _single(target, position, unit) if isinstance(unit, Task) else Group(position, node=unit)
            self.group_of[unit] = group
            for other in needed:
                group.before[self.group_of[other]] = self.group_of[other].after[group] = None
        self._rank = {unit: group.position for unit, group in self.group_of.items()}
        self._writer = {task.buffer: task for task in needs if isinstance(task, Task)}
        #: Why a task was not merged with one that reads its result.
        self.refusals: dict[tuple[Task, Task], Refusal] = {}

    def fuse_rows(self) -> None:
        """Merges whatever can share a loop over rows with profit."""
        failed: dict[tuple[Group, Group], Refusal] = {}
        for saving, first, second, produces in self._edges():
            a, b = sorted((self.group_of[first], self.group_of[second]), key=lambda group: group.position)
            if a is b or (a.tiny and b.tiny):
                continue
            if reason := failed.get((a, b)) or self._merge(a, b, saving):
                failed[a, b] = reason
                if produces:
                    self.refusals[first, second] = reason

    def _edges(self) -> list[tuple[float, Task, Task, bool]]:
        """Producers with their consumers, and tasks that read the same buffer, by the traffic at stake."""
        edges = []
        last_reader: dict[Buffer, Task] = {}
        for task in self._writer.values():
            for buffer in task.reads:
                # A reader of a few elements saves only those.
                size = min(typical_size(buffer.shape), sum(stage.size for stage in task.stages))
                if buffer in self._writer:
                    size *= self.target.wider if self._writer[buffer].is_wide else 1
                    edges.append((2 * size, self._writer[buffer], task, True))
                if buffer in last_reader and size > self.target.tiny:
                    edges.append((size, last_reader[buffer], task, False))
                last_reader[buffer] = task
        return sorted(edges, key=lambda edge: (-edge[0], self._rank[edge[2]] - self._rank[edge[1]]))

    def _merge(self, a: Group, b: Group, saving: float) -> Refusal | None:
        """Merges two groups and all that lie between them, or says why not."""
        if a.operations + b.operations > self.target.most_operations:
            return Refusal("the kernel would be too long")
        later = _reachable(a, lambda g: g.after, lambda g: g.position <= b.position)
        earlier = later and _reachable(b, lambda g: g.before, lambda g: g.position >= a.position)
        if later is None or earlier is None:
            return Refusal("too much has to run between it and its reader")
        members = sorted({a, b, *(later & earlier)}, key=lambda group: group.position)
        if blocker := next((group.node for group in members if group.node), None):
            return Refusal(f"{blocker.op} at {blocker.origin} has to run between it and its reader")
        if sum(group.operations for group in members) > self.target.most_operations:
            return Refusal("the kernel would be too long")
        candidates = members[0].candidates
        for group in members[1:]:
            joined = (x | y for x in candidates for y in group.candidates if self._compatible(x, y))
            candidates = sorted(joined, key=_cost)[:_MOST_CANDIDATES]
        if not candidates:
            return Refusal("its kernel and its reader's loop over different axes", members)
        candidates = [candidate for candidate in candidates if not _blocks_inplace(candidate)]
        if not candidates:
            return Refusal("one loop would read an array while updating part of it, which would take a copy")
        if _best_cost(candidates) > sum(group.cost for group in members) + saving:
            return Refusal(
                "any loop shared with its reader would be short, or against the order of memory", members
            )
        merged = self._combined(members, candidates)
        # What has to come before the merged group moves down, and what has to come after it moves up.
        places = sorted(group.position for group in later | earlier)
        down, up = (sorted(side.difference(members), key=lambda g: g.position) for side in (earlier, later))
        for group, place in [
            *zip([*down, merged], places, strict=False),
            *zip(up[::-1], places[::-1], strict=False),
        ]:
            group.position = place
        return None

    def _compatible(self, first: Candidate, second: Candidate) -> bool:
        if _extent(first) != _extent(second):
            return False
        return all(
            first[writer].dimension in dimensions
            for choice in second.values()
            for buffer, dimensions in choice.aligned.items()
            if (writer := self._writer.get(buffer)) in first
        )

    def _combined(self, members: Sequence[Group], candidates: list[Candidate]) -> Group:
        tasks = sorted((task for group in members for task in group.tasks), key=self._rank.__getitem__)
        merged = Group(
            members[0].position, tasks, None, candidates, sum(group.operations for group in members)
        )
        inside = set(members)
        for group in members:
            for other in [g for g in group.before if g not in inside]:
                del other.after[group]
                other.after[merged] = merged.before[other] = None
            for other in [g for g in group.after if g not in inside]:
                del other.before[group]
                other.before[merged] = merged.after[other] = None
        self.group_of.update(dict.fromkeys(tasks, merged))
        return merged

    def ordered(self, gather_tiny: bool) -> list[Group]:
        """The groups in an order in which they can run, with runs of tiny ones joined if `gather_tiny`."""
        groups = list(dict.fromkeys(self.group_of.values()))
        waiting = {group: len(group.before) for group in groups}
        serial = itertools.count()
        ready = [(not g.tiny, g.position, next(serial), g) for g in groups if not g.before]
        heapq.heapify(ready)
        runs: list[list[Group]] = []
        operations = 0
        while ready:
            group = heapq.heappop(ready)[-1]
            operations += group.operations
            if (
                gather_tiny
                and group.tiny
                and runs
                and runs[-1][0].tiny
                and operations <= self.target.most_operations
            ):
                runs[-1].append(group)
            else:
                runs.append([group])
                operations = group.operations
            for other in group.after:
                waiting[other] -= 1
                if not waiting[other]:
                    heapq.heappush(ready, (not other.tiny, other.position, next(serial), other))
        return [
            Group(0, [task for group in run for task in group.tasks], tiny=True) if len(run) > 1 else run[0]
            for run in runs
        ]


def _reachable(
    start: Group, neighbours: Callable[[Group], Iterable[Group]], within: Callable[[Group], bool]
) -> set[Group] | None:
    found, stack = {start}, [start]
    while stack:
        for group in neighbours(stack.pop()):
            if group not in found and within(group):
                found.add(group)
                stack.append(group)
        if len(found) > _LONGEST_SEARCH:
            return None
    return found


def _blocks_inplace(candidate: Candidate) -> bool:
    """Whether some task reads an array that another updates in part, which would then have to be copied."""
    for task, choice in candidate.items():
        start = task.stages[0]
        copies = choice.dimension is None and start not in choice.axes and start.value.kind == "load"
        if not copies:
            continue
        base, last = start.value.subject, task.stages[-1]
        if last.distinct:
            # Rows that are written once each may be read through the same index.
            points = [
                p for t in candidate if t is not task for s in t.stages for p in s.accesses.get(base, ())
            ]
            if any(_index_array(point) is not _index_array(last.point) for point in points):
                return True
        elif any(base in c.aligned for t, c in candidate.items() if t is not task):
            return True
    return False


def _index_array(point: Point) -> Any:
    """The buffer that a point's row is loaded from, if any."""
    row = point[0]
    return row.expr.subject if isinstance(row, Indirect) and row.expr.kind == "load" else None
