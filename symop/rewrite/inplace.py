"""Fixes the order of a graph's nodes, and swaps in the variants that overwrite an input.

A node may overwrite a buffer that it is the last to read. It may overwrite a shared variable only with that
variable's own update, and only once nothing that could fail is left to run. A region's carry is treated
likewise, but need not outlast a failure.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence

from symop.graph.nodes import Apply, Shared, Variable
from symop.graph.op import Op
from symop.graph.requirements import describe
from symop.graph.traversal import toposort
from symop.rewrite.trace import Trace

RULE = "swap_inplace"
DOC = "An output takes over the memory of an input that nothing needs any more."
_LONGEST_CHAIN = 16
# Each question about a node takes time in proportion to its size, and a kernel may be very large.
_MOST_REFUSALS = 256


def memory_owners(nodes: Sequence[Apply]) -> dict[Variable, Variable]:
    """For each view, the variable whose memory it looks at."""
    owners: dict[Variable, Variable] = {}
    for node in nodes:
        for output, (position, *_) in node.op.view_map.items():
            owners[node.outputs[output]] = owners.get(node.inputs[position], node.inputs[position])
    return owners


def can_stop_call(node: Apply) -> bool:
    """Whether a call can end at this node. A length that depends on data may ask for more workspace."""
    return node.op.can_fail or node.op.defines_length or node.op.runs_in_python


def _stoppers(trace: Trace, nodes: Sequence[Apply]) -> list[Apply]:
    """The nodes that have to be over before an updated input may change."""
    return [] if trace.around is not None else list(filter(can_stop_call, nodes))


def _readers_first(trace: Trace) -> list[Apply]:
    """An order in which a node that edits an array, or could overwrite a shared one, is its last reader."""
    graph = trace.graph
    nodes = toposort(graph.sink.inputs)
    owners, updates = memory_owners(nodes), graph.updates
    rank = {node: i for i, node in enumerate(nodes)}
    candidates = _update_chains(updates)
    for node in nodes:
        for x in (node.inputs[position] for position in node.op.edits(node).values()):
            if x.owner is not None and len(x.clients) > 1:
                candidates.setdefault(x, set()).add(node)
    reads = {node: {r for x in node.inputs if (r := owners.get(x, x)) in candidates} for node in nodes}
    readers_left = Counter(x for node in nodes for x in reads[node])
    stoppers = dict.fromkeys(_stoppers(trace, nodes))
    stoppers_left = len(stoppers)
    inputs_left = {node: sum(x.owner is not None for x in node.inputs) for node in nodes}
    # What may stop the call, or leads up to that, can overwrite nothing shared, and the others wait for it.
    urgent = set(toposort(node.outputs[0] for node in stoppers))

    def should_wait(node: Apply) -> bool:
        targets = [x for x in reads[node] if node in candidates[x] and not (x in updates and node in urgent)]
        return any(readers_left[x] > 1 or (stoppers_left and x in updates) for x in targets)

    ready = [rank[node] for node in nodes if not inputs_left[node]]
    waiting: list[int] = []
    order: list[Apply] = []
    while ready or waiting:
        if ready:
            node = nodes[heapq.heappop(ready)]
            if should_wait(node):
                heapq.heappush(waiting, rank[node])
                continue
        else:
            node = nodes[heapq.heappop(waiting)]
        order.append(node)
        readers_left.subtract(reads[node])
        stopper = node in stoppers
        stoppers_left -= stopper
        if (stopper and not stoppers_left) or any(readers_left[x] == 1 for x in reads[node]):
            while waiting:
                heapq.heappush(ready, waiting.pop())
        for client, _ in (client for output in node.outputs for client in output.clients):
            if client in inputs_left:
                inputs_left[client] -= 1
                if not inputs_left[client]:
                    heapq.heappush(ready, rank[client])
    return order


def _update_chains(updates: dict[Variable, Variable]) -> dict[Variable, set[Apply]]:
    """For each shared variable, the nodes that its update comes through in values of its own type."""
    chains: dict[Variable, set[Apply]] = {}
    for target, value in updates.items():
        found = chains[target] = set()
        stack = [value]
        while stack and len(found) < _LONGEST_CHAIN:
            x = stack.pop()
            if x.owner is not None and x.type == target.type and x.owner not in found:
                found.add(x.owner)
                if not _could_overwrite(x, target):
                    stack += x.owner.inputs
    return chains


def _could_overwrite(output: Variable, source: Variable) -> bool:
    node = output.owner
    assert node is not None
    variants = (
        node.op.overwriting(node, {output.index: i}) for i, x in enumerate(node.inputs) if x is source
    )
    return any(isinstance(variant, Op) for variant in variants)


def _variant(node: Apply, op: Op, pairs: Mapping[int, int]) -> Op | str:
    """The variant of `op` whose `destroy_map` gains `pairs` and nothing else, or why there is none.

    That map is all that later passes go by. What `op` overwrites as it is, it has been given copies of.
    """
    wanted = {output: [position] for output, position in pairs.items()}
    wanted.update((output, list(positions)) for output, positions in op.destroy_map.items())
    taken = {output: positions[0] for output, positions in wanted.items()}
    if isinstance(variant := op.overwriting(node, {**taken, **pairs}), str):
        return variant
    found = {output: list(positions) for output, positions in variant.destroy_map.items()}
    fits = found == wanted and pairs.items() <= taken.items() and len(set(taken.values())) == len(taken)
    return variant if fits else "the op's inplace variant would overwrite something else"


class _Swapper:
    def __init__(self, trace: Trace, order: Sequence[Apply]) -> None:
        self.trace, self.updates = trace, trace.graph.updates
        self.owners = memory_owners(order)
        self.position = {node: i for i, node in enumerate(order)}
        self.last_stopper = max(_stoppers(trace, order), key=self.position.__getitem__, default=None)
        self.last_reader = {
            self.owners.get(x, x): node for node in (*order, trace.graph.sink) for x in node.inputs
        }
        self.ops: dict[Apply, Op] = {}
        self.pairs: dict[Apply, dict[int, int]] = {}

    def obstacle(self, node: Apply, output: int, position: int) -> str | None:
        """Why the output cannot overwrite the input at `position`, which has its type."""
        return self._why_needed(node, position) or self._why_unable(node, output, position)

    def _why_needed(self, node: Apply, position: int) -> str | None:
        """What keeps every output from overwriting an input."""
        x = node.inputs[position]
        if position in self.pairs.get(node, {}).values():
            return f"another output already overwrites {describe(x)}"
        if x in self.owners:
            return f"{describe(x)} is a view of {describe(self.owners[x])}"
        if (last := self.last_reader[x]) is not node:
            if last is self.trace.graph.sink:
                return f"{describe(x)} is a result of the function"
            last = last.op.reader_of(last, [self.owners.get(y, y) is x for y in last.inputs].index(True))
            return f"{describe(x)} is still needed by {describe(last.outputs[0])} at {last.origin}"
        if sum(self.owners.get(y, y) is x for y in node.inputs) > 1:
            return f"the node also reads {describe(x)} in another way"
        return None

    def _why_unable(self, node: Apply, output: int, position: int) -> str | None:
        variant = _variant(node, self.ops.get(node, node.op), {output: position})
        return (
            f"{describe(node.inputs[position])} is free, but {variant}" if isinstance(variant, str) else None
        )

    def swap(self, node: Apply, output: int, position: int) -> None:
        self.pairs.setdefault(node, {})[output] = position
        variant = _variant(node, self.ops.get(node, node.op), {output: position})
        assert isinstance(variant, Op)
        self.ops[node] = variant

    def note(self, node: Apply, reason: str) -> None:
        declined = self.trace.declined[RULE]
        earlier = declined.get(node)
        declined[node] = reason if not earlier or reason in earlier else f"{earlier}; {reason}"

    def overwrite_shared(self, target: Variable, value: Variable) -> None:
        """Looks for a chain of inplace nodes from a shared variable to its update, and takes it."""
        stack: list[tuple[Variable, list[tuple[Apply, int, int]]]] = [(value, [])]
        for _ in range(_LONGEST_CHAIN):
            if not stack:
                return
            x, chain = stack.pop()
            node = x.owner
            if node is None or x.index in self.pairs.get(node, {}) or any(node is link[0] for link in chain):
                continue
            if self.last_stopper and self.position[node] <= self.position[self.last_stopper]:
                stopper = f"{self.last_stopper.op} at {self.last_stopper.origin}"
                self.note(node, f"{describe(target)} must stay as it is while {stopper} can still fail")
                continue
            # The target first, since asking a long kernel about each of its other inputs is slow.
            for position, source in sorted(enumerate(node.inputs), key=lambda pair: pair[1] is not target):
                if source.type == x.type and (source is target or source.owner is not None):
                    if reason := self.obstacle(node, x.index, position):
                        self.note(node, reason)
                    elif source is target:
                        for link in [*chain, (node, x.index, position)]:
                            self.swap(*link)
                        return
                    else:
                        stack.append((source, [*chain, (node, x.index, position)]))

    def overwrite_temporaries(self, node: Apply) -> None:
        free, refusals = dict(enumerate(node.inputs)), 0
        for output in node.outputs:
            for position, x in list(free.items()):
                if output.index in self.pairs.get(node, {}) or refusals == _MOST_REFUSALS:
                    break
                if x.type != output.type or not x.ndim or node.op.view_map:
                    continue
                if self.updates.get(x) is output:
                    continue  # `overwrite_shared` has said why not.
                if reason := _why_given(x) or self._why_needed(node, position):
                    del free[position]
                elif not (reason := self._why_unable(node, output.index, position)):
                    self.swap(node, output.index, position)
                    continue
                self.note(node, reason)
                refusals += 1


def _why_given(x: Variable) -> str | None:
    if x.owner is not None:
        return None
    kind = "shared, and this is not its update" if isinstance(x, Shared) else "an argument or a constant"
    return f"{describe(x)} is {kind}"


def swap_inplace(trace: Trace) -> None:
    """Runs the pass on the trace's graph, whose `order` it sets."""
    order = _readers_first(trace)
    swapper = _Swapper(trace, order)
    for target, value in trace.graph.updates.items():
        if value.type == target.type:
            swapper.overwrite_shared(target, value)
    for node in order:
        swapper.overwrite_temporaries(node)
    for i, node in enumerate(order):
        if node in swapper.ops:
            order[i] = variant = node.clone(node.inputs, swapper.ops[node])
            for new, old in zip(variant.outputs, node.outputs, strict=True):
                new.stands_for = old.unfused
            trace.apply(
                list(zip(node.outputs, variant.outputs, strict=True)), RULE, "inplace", DOC, node.origin
            )
    trace.graph.order = order
