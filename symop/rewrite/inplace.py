"""Fixes the order of a graph's nodes, and swaps in the variants that overwrite an input.

A node may overwrite a buffer that it is the last to read. It may overwrite a shared variable only with that
variable's own update, and only once nothing that could fail is left to run. A region's carry is treated
likewise, but need not outlast a failure.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Sequence

from symop.graph.nodes import Apply, Shared, Variable
from symop.graph.op import Op
from symop.graph.requirements import describe
from symop.graph.traversal import toposort
from symop.rewrite.rehearsals import Understudy, stoppers
from symop.rewrite.trace import Trace
from symop.rewrite.variants import RULE, Variant, Variants, claims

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


def _stoppers(trace: Trace, nodes: Sequence[Apply]) -> list[Apply]:
    """The nodes that have to be over before an updated input may change."""
    return [] if trace.around is not None else stoppers(nodes)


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
    can_stop = dict.fromkeys(_stoppers(trace, nodes))
    stoppers_left = len(can_stop)
    inputs_left = {node: sum(x.owner is not None for x in node.inputs) for node in nodes}
    # What may stop the call, or leads up to that, can overwrite nothing shared, and the others wait for it.
    urgent = set(toposort(node.outputs[0] for node in can_stop))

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
        stopper = node in can_stop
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


class _Swapper:
    def __init__(self, trace: Trace, order: Sequence[Apply], variants: Variants) -> None:
        self.trace, self.updates, self.variants = trace, trace.graph.updates, variants
        self.owners = memory_owners(order)
        self.position = {node: i for i, node in enumerate(order)}
        self.last_stopper = max(_stoppers(trace, order), key=self.position.__getitem__, default=None)
        self.last_reader = {
            self.owners.get(x, x): node for node in (*order, trace.graph.sink) for x in node.inputs
        }
        self.chosen: dict[Apply, Variant] = {}
        #: For each node, the inputs that it has been found free to overwrite, by the outputs that do so.
        self.pairs: dict[Apply, dict[int, int]] = {}
        self._refusals: dict[Apply, dict[str, int | None]] = {}

    def _why_given(self, node: Apply, position: int) -> str | None:
        if (x := node.inputs[position]).owner is not None:
            return None
        if self.trace.around is not None:
            kind = (
                "a carry, and this is not its new value"
                if x in self.updates
                else "from outside the loop or branch"
            )
        else:
            kind = (
                "shared, and this is not its update" if isinstance(x, Shared) else "an argument or a constant"
            )
        return f"{_called(node, position)} is {kind}"

    def _why_needed(self, node: Apply, position: int) -> str | None:
        """What keeps every output from overwriting an input."""
        problem = self._other_use(node, node.inputs[position], position)
        return problem and f"{_called(node, position)} {problem}"

    def _other_use(self, node: Apply, x: Variable, position: int) -> str | None:
        if position in self.pairs.get(node, {}).values():
            return "is already overwritten by another output"
        if x.type.value is not None:
            return "is a length"
        if x in self.owners:
            return f"is a view of {describe(self.owners[x])}"
        if (last := self.last_reader[x]) is not node:
            if last is self.trace.graph.sink:
                return f"is a result of the {'function' if self.trace.around is None else 'loop or branch'}"
            last = last.op.reader_of(last, [self.owners.get(y, y) is x for y in last.inputs].index(True))
            return f"is still needed by {_plainly(last.outputs[0]) or last.op} at {last.origin}"
        if sum(self.owners.get(y, y) is x for y in node.inputs) > 1:
            return "is also read by the node in another way"
        return None

    def _why_too_soon(self, node: Apply, target: Variable) -> str | None:
        if (stopper := self.last_stopper) is None or self.position[node] > self.position[stopper]:
            return None
        return f"{describe(target)} must stay as it is while {stopper.op} at {stopper.origin} can still fail"

    def _why_not_also(self, node: Apply, output: int | None, position: int) -> str | None:
        """What keeps a variant from overwriting a further input, which it cannot leave alone."""
        x, y = node.inputs[position], None if output is None else node.outputs[output]
        if y is not None and y.type != x.type:
            return f"{describe(x)} is {x.type}, and the output that would overwrite it is {y.type}"
        is_update = y is not None and self.updates.get(x) is y
        return (
            self._why_too_soon(node, x) if is_update else self._why_given(node, position)
        ) or self._why_needed(node, position)

    def variant(self, node: Apply, output: int, position: int) -> Variant | str:
        """The safe variant in which an output overwrites an input that is free, or why there is none.

        Its `destroy_map` is all that later passes go by. What the op overwrites as it is, it has copies of.
        """
        op = self.chosen[node].op if node in self.chosen else node.op
        if isinstance(offered := self.variants.of(node, op, {output: position}), str):
            return f"{_called(node, position)} is free, but {offered}"
        reason = None
        for variant in offered:
            further = sorted(claims(variant.op) - claims(op) - {(output, position)}, key=lambda pair: pair[1])
            if len({i for _, i in claims(variant.op)}) < len(claims(variant.op)):
                reason = "the op's inplace variant would overwrite one input twice"
            elif not (
                reason := next(filter(None, (self._why_not_also(node, *pair) for pair in further)), None)
            ):
                return variant
        return reason or ""

    def swap(self, node: Apply, output: int, position: int, variant: Variant) -> None:
        pairs = self.pairs.setdefault(node, {})
        pairs[output] = position
        pairs.update((k, i) for k, i in claims(variant.op) - claims(node.op) if k is not None)
        self.chosen[node] = variant

    def note(self, node: Apply, position: int | None, reason: str) -> None:
        self._refusals.setdefault(node, {})[reason] = position

    def record_refusals(self, node: Apply) -> None:
        """Says why the node leaves inputs alone, and why each rule's proposal was not taken."""
        chosen, declined = self.chosen.get(node), self.trace.declined
        taken = self.pairs.get(node, {}).values()
        if reasons := [
            why for why, position in self._refusals.get(node, {}).items() if position not in taken
        ]:
            declined[RULE][node] = "\n".join(reasons)
        for variant in (each for each in self.variants.proposed.get(node, ()) if each is not chosen):
            pairs = sorted(claims(variant.op) - claims(node.op), key=lambda pair: pair[1])
            reasons = [reason for pair in pairs if (reason := self._why_not_also(node, *pair))]
            otherwise = (
                f"{chosen.rule} came first" if chosen else "overwriting a scalar or a view gains nothing"
            )
            declined[variant.rule][node] = "\n".join(reasons) or otherwise

    def overwrite_shared(self, target: Variable, value: Variable) -> None:
        """Looks for a chain of inplace nodes from a shared variable to its update, and takes it."""
        stack: list[tuple[Variable, list[tuple[Apply, int, int, Variant]]]] = [(value, [])]
        for _ in range(_LONGEST_CHAIN):
            if not stack:
                return
            x, chain = stack.pop()
            node = x.owner
            if node is None or x.index in self.pairs.get(node, {}) or any(node is link[0] for link in chain):
                continue
            if reason := self._why_too_soon(node, target):
                self.note(node, None, reason)
                continue
            # The target first, since asking a long kernel about each of its other inputs is slow.
            for position, source in sorted(enumerate(node.inputs), key=lambda pair: pair[1] is not target):
                if source.type == x.type and (source is target or source.owner is not None):
                    found = self._why_needed(node, position) or self.variant(node, x.index, position)
                    if isinstance(found, str):
                        self.note(node, position, found)
                    elif source is target:
                        for link in [*chain, (node, x.index, position, found)]:
                            self.swap(*link)
                        return
                    else:
                        stack.append((source, [*chain, (node, x.index, position, found)]))

    def overwrite_temporaries(self, node: Apply) -> None:
        if isinstance(node.op, Understudy):
            return
        free, refusals = dict(enumerate(node.inputs)), 0
        if offered := self.variants.offered_pairs(node):
            free = {position: node.inputs[position] for position in sorted({i for _, i in offered})}
            for output, position in offered:
                if node.outputs[output].type != node.inputs[position].type:
                    self.note(node, position, self._why_not_also(node, output, position) or "")
        for output in node.outputs:
            for position, x in list(free.items()):
                if output.index in self.pairs.get(node, {}) or refusals == _MOST_REFUSALS:
                    break
                if x.type != output.type or not x.ndim or node.op.view_map:
                    continue
                if self.updates.get(x) is output:
                    continue  # `overwrite_shared` has said why not.
                if found := self._why_given(node, position) or self._why_needed(node, position):
                    del free[position]
                elif isinstance(variant := self.variant(node, output.index, position), str):
                    found = variant
                else:
                    self.swap(node, output.index, position, variant)
                    continue
                self.note(node, position, found)
                refusals += 1


def _called(node: Apply, position: int) -> str:
    return _plainly(node.inputs[position]) or f"its input {position}"


def _plainly(x: Variable) -> str | None:
    """A variable's name or formula, unless that has gaps."""
    return None if "..." in (text := describe(x)) or "an unnamed" in text else text


def swap_inplace(trace: Trace, variants: Variants) -> None:
    """Runs the pass on the trace's graph, whose `order` it sets."""
    order = _readers_first(trace)
    swapper = _Swapper(trace, order, variants)
    for target, value in trace.graph.updates.items():
        if value.type == target.type:
            swapper.overwrite_shared(target, value)
    for node in order:
        swapper.overwrite_temporaries(node)
        swapper.record_refusals(node)
    for i, node in enumerate(order):
        if chosen := swapper.chosen.get(node):
            order[i] = variant = node.clone(node.inputs, chosen.op)
            for new, old in zip(variant.outputs, node.outputs, strict=True):
                new.stands_for = old.unfused
            pairs = list(zip(node.outputs, variant.outputs, strict=True))
            trace.apply(pairs, chosen.rule, "inplace", chosen.doc, node.origin)
    trace.graph.order = order
