"""The record of every change to a graph. It stores edits, and rebuilds earlier graphs on demand."""

from __future__ import annotations

import difflib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import overload

from symop.graph.errors import IndexingError
from symop.graph.function_graph import FunctionGraph
from symop.graph.listing import Labels, node_line
from symop.graph.nodes import Apply, Variable
from symop.graph.origin import Origin, located
from symop.graph.traversal import toposort


@dataclass(frozen=True, eq=False)
class Step:
    """One rewrite: which rule made it, in which stage, and for which line of the user's program."""

    rule: str
    stage: str
    origin: Origin
    doc: str
    index: int
    old: Sequence[Variable] = field(repr=False)
    new: Sequence[Variable] = field(repr=False)
    removed: Sequence[Apply] = field(repr=False)
    added: Sequence[Apply] = field(repr=False)
    trace: Trace = field(repr=False)

    @property
    def before(self) -> str:
        """The nodes that the step did away with, as a listing."""
        return self.trace.text_of(self.index, self.removed, self.old)

    @property
    def after(self) -> str:
        """The nodes that it put in their place."""
        return self.trace.text_of(self.index + 1, self.added, self.new)

    def __str__(self) -> str:
        lines = [f"step {self.index}: {self.rule} ({self.stage}) at {self.origin}"]
        lines += [f"  - {line}" for line in self.before.splitlines()]
        return "\n".join(lines + [f"  + {line}" for line in self.after.splitlines()])


class Trace(Sequence[Step]):
    """The steps that made a function's graph, in order."""

    def __init__(self, graph: FunctionGraph) -> None:
        self.graph = graph
        self._steps: list[Step] = []
        self._history: dict[Apply, list[tuple[int, int, Variable]]] = {}
        self._labels: Labels | None = None
        #: For each rule or stage, the nodes on which it declined, and its last reason if it gave one.
        self.declined: defaultdict[str, dict[Apply, str | None]] = defaultdict(dict)

    def apply(
        self,
        pairs: Sequence[tuple[Variable, Variable]],
        rule: str,
        stage: str,
        doc: str,
        origin: Origin,
        only: tuple[Apply, int] | None = None,
    ) -> list[Apply]:
        """Replaces variables, for every reader or `only` one, as a step. Returns the new nodes."""
        pairs = [(old, new) for old, new in pairs if old is not new and old.clients]
        added, removed, changes = self.graph.replace(pairs, only)
        index = len(self._steps)
        for node, position, variable in changes:
            self._history.setdefault(node, []).append((index, position, variable))
        old, new = [old for old, _ in pairs], [self.graph.own(new) for _, new in pairs]
        self._steps.append(Step(rule, stage, origin, doc, index, old, new, removed[::-1], added, self))
        self._labels = None
        return added

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def inputs_at(self, k: int, node: Apply) -> list[Variable]:
        """What `node` read after `k` steps."""
        inputs = list(node.inputs)
        for step, position, variable in reversed(self._history.get(node, ())):
            if step >= k:
                inputs[position] = variable
        return inputs

    def nodes_at(self, k: int) -> list[Apply]:
        """The nodes after `k` steps, in order. Their `inputs` are today's: ask `inputs_at`."""
        if not 0 <= k <= len(self):
            raise IndexingError(located(f"the trace has {len(self)} steps, so there is no graph after {k}"))
        return toposort(self.inputs_at(k, self.graph.sink), inputs_of=lambda node: self.inputs_at(k, node))

    @property
    def labels(self) -> Labels:
        """A label for every variable that the graph ever had, the same at every step."""
        if self._labels is None:
            self._labels = labels = Labels()
            nodes = [*self.nodes_at(0), *(node for step in self._steps for node in step.added)]
            for variable in (*self.graph.inputs, *(x for node in nodes for x in node.outputs)):
                labels(variable)
        return self._labels

    def text_of(self, k: int, nodes: Sequence[Apply], results: Sequence[Variable]) -> str:
        """Some nodes as they were after `k` steps, then those of `results` that they do not make."""
        lines = [node_line(node, self.labels, self.inputs_at(k, node)) for node in nodes]
        return "\n".join(lines + [self.labels(x) for x in results if x.owner not in nodes])

    def graph_at(self, k: int) -> FunctionGraph:
        """A copy of the graph as it was after `k` steps, from 0 to `len(trace)`."""
        copies: dict[Variable, Variable] = {x: x.clone() for x in self.graph.inputs}

        def copied(node: Apply) -> list[Variable]:
            # What has no copy is a constant, of which the new graph makes its own.
            return [copies.get(x, x) for x in self.inputs_at(k, node)]

        for node in self.nodes_at(k):
            twin = node.clone(copied(node))
            copies.update(zip(node.outputs, twin.outputs, strict=True))
        roots = copied(self.graph.sink)
        effects = len(self.graph.effects)
        return FunctionGraph(
            [copies[x] for x in self.graph.inputs],
            roots[effects:],
            roots[:effects],
            self.graph.requirements,
            [copies[x] for x in self.graph.updated],
        )

    def diff(self, i: int, j: int) -> str:
        """A unified diff from the graph after `i` steps to that after `j`."""
        before, after = (self._lines_at(k) for k in (i, j))
        names = (f"after {i} steps", f"after {j} steps")
        return "\n".join(difflib.unified_diff(before, after, *names, lineterm="", n=1))

    def _lines_at(self, k: int) -> list[str]:
        lines = [node_line(node, self.labels, self.inputs_at(k, node)) for node in self.nodes_at(k)]
        outputs = self.inputs_at(k, self.graph.sink)[len(self.graph.effects) :]
        return [*lines, f"return {', '.join(map(self.labels, outputs))}"]

    def summary(self) -> str:
        """How often each rule fired, by stage."""
        counts = Counter((step.stage, step.rule) for step in self._steps)
        docs = {step.rule: step.doc.partition("\n")[0] for step in self._steps}
        stages = list(dict.fromkeys(stage for stage, _ in counts))
        width = max((len(rule) for _, rule in counts), default=0)
        before, after = len(self.nodes_at(0)), len(self.graph.nodes)
        lines = [f"{len(self)} rewrites took the graph from {before} nodes to {after}"]
        for (stage, rule), count in sorted(counts.items(), key=lambda item: stages.index(item[0][0])):
            lines.append(f"  {stage:<10}{rule:<{width}} {count:>4}  {docs[rule]}".rstrip())
        return "\n".join(lines)

    __str__ = summary
