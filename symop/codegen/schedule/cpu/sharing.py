"""Chooses the loops that stages share, and how many lanes and vectors each takes at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from symop.codegen.schedule.cpu.schedule import SharedLoop, Strip, Traversal
from symop.codegen.schedule.cpu.vectors import Run, widest_element
from symop.codegen.target import CPU
from symop.graph.lengths import Length, Symbol, bounds, product, typical
from symop.loops.expressions import Axis, Buffer, Point
from symop.loops.stages import Stage, dimensions_at


class LoopSharing:
    """For the `traversals` of one strip. `memory` maps a buffer to the one that it shares memory with."""

    def __init__(
        self,
        traversals: Sequence[Traversal],
        strip: Strip | None,
        memory: Mapping[Buffer, Buffer],
        vector_bytes: int,
    ) -> None:
        self.strip, self.memory, self.vector_bytes = strip, memory, vector_bytes
        self._accesses = {traversal: self._by_memory(traversal.stage) for traversal in traversals}

    def _by_memory(self, stage: Stage) -> dict[Buffer, list[Point]]:
        points: dict[Buffer, list[Point]] = {}
        for buffer, places in stage.accesses.items():
            points.setdefault(self.memory.get(buffer, buffer), []).extend(places)
        return points

    def _is_row(self, traversal: Traversal, axis: Axis) -> bool:
        return self.strip is not None and self.strip.axes[traversal.stage] is axis

    def _extents(self, traversal: Traversal, run: Run) -> tuple[Length, ...]:
        return tuple(self.strip.count if self.strip and self._is_row(traversal, a) else a.extent for a in run)

    def _conflicts(self, a: Traversal, b: Traversal) -> list[Buffer]:
        pairs = ((a.stage.buffer, b), (b.stage.buffer, a))
        return [buffer for buffer, other in pairs if buffer in self._accesses[other]]

    def _in_step(self, a: Traversal, b: Traversal, depth: int) -> bool:
        """Whether, in a shared loop, each turn of `b` depends on that turn of `a` alone."""
        return all(
            dimensions_at(self._accesses[a][buffer], x) & dimensions_at(self._accesses[b][buffer], y)
            for buffer in self._conflicts(a, b)
            for x, y in zip(a.loops[depth], b.loops[depth], strict=True)
        )

    def fuse(self, traversals: Sequence[Traversal], depth: int) -> list[SharedLoop]:
        """Puts each stage in the earliest loop that it can share, else in a new one as early as it can go."""
        branches: list[SharedLoop] = []
        keys: dict[SharedLoop, object] = {}
        for traversal in traversals:
            needed = (
                i
                for i in reversed(range(len(branches)))
                if any(self._conflicts(p, traversal) for p in branches[i].traversals)
            )
            last = next(needed, -1)
            if depth == len(traversal.loops):
                branches.insert(last + 1, SharedLoop([traversal], None))
                continue
            run = traversal.loops[depth]
            extents = self._extents(traversal, run)
            if traversal.stage.ragged and run == traversal.stage.ragged[:1]:
                extents = (Symbol(),)
            # By itself, a ragged sum holds several vectors side by side, and reads each index once.
            apart = (
                traversal
                if run == traversal.vector and (traversal.stage.ragged or traversal.searches)
                else None
            )
            key = (extents, run == traversal.vector, self._is_row(traversal, run[0]), apart)
            for branch in branches[max(last, 0) :]:
                if keys.get(branch) == key and all(
                    self._in_step(other, traversal, depth) for other in branch.traversals
                ):
                    branch.traversals.append(traversal)
                    break
            else:
                branch = SharedLoop([traversal], Axis(product(extents), "ijklmn"[min(depth, 5)]))
                keys[branch] = key
                branches.insert(last + 1, branch)
            traversal.path.append(branch)
        for branch in branches:
            if branch.axis:
                if branch.traversals[0].loops[depth] == branch.traversals[0].vector:
                    self._set_lanes(branch, branch.axis.extent)
                branch.branches = self.fuse(branch.traversals, depth + 1)
        return branches

    def _set_lanes(self, loop: SharedLoop, extent: Length) -> None:
        traversals = loop.traversals
        loop.widest = max(widest_element(traversal.stage, traversal.vector) for traversal in traversals)
        longest = bounds(extent)[1]
        loop.lanes = min(self.vector_bytes // loop.widest, CPU.most_lanes)
        while loop.lanes > 2 and loop.lanes >= 2 * longest:
            loop.lanes //= 2
        repeats = {
            traversal: math.prod(typical(axis.extent) for axis in traversal.unrolled)
            for traversal in traversals
        }
        operations = sum(traversal.stage.cost * repeats[traversal] for traversal in traversals)
        sums = sum(
            math.prod(typical(axis.extent) for axis in traversal.unrolled if traversal.stage.moves_with(axis))
            for traversal in traversals
            if traversal.summing_depth < len(traversal.loops)
        )
        loop.long = (
            sum(len(traversal.stage.expressions) * repeats[traversal] for traversal in traversals)
            > CPU.long_body
        )
        # Each sum waits for its last addition, so a light loop needs several under way.
        if sums:
            vectors = math.ceil(min(longest, 1e9) / loop.lanes)
            most = int(
                max(min(CPU.most_copies, CPU.most_sums // sums, CPU.most_held // max(operations, 1)), 1)
            )
            loop.copies = max(vectors, 1) if vectors <= most else 1 << int(math.log2(most))
