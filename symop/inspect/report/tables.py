"""Numbers the parts of a graph and of its regions, as the plain tables that assets/model.js reads."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from symop.codegen.kernel import Kernel
from symop.graph.function_graph import FunctionGraph
from symop.graph.listing import Labels
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.origin import Origin
from symop.graph.region import RegionOp
from symop.inspect.subjects import kind_of


class Tables:
    """Scopes, their boxes, the values that those make and read, and the user's lines, all by number.

    A box is a node, an input, an array constant or a result. A scalar constant is a value with no box.
    """

    def __init__(self, labels: Labels) -> None:
        self.labels = labels
        self.scopes: list[Scope] = []
        self.boxes: list[dict[str, Any]] = []
        self.values: list[Variable] = []
        self._lines: dict[Origin, int] = {}

    def line(self, origin: Origin | None) -> int | None:
        """The number of one of the user's lines."""
        return self._lines.setdefault(origin, len(self._lines)) if origin and origin.file else None

    def data(self) -> dict[str, Any]:
        """The tables, ready for JSON."""
        names = _file_names({origin.file for origin in self._lines})
        return {
            "scopes": [{"role": s.role, "start": s.start} for s in self.scopes],
            "boxes": self.boxes,
            "values": [{"label": self.labels(x), "type": str(x.type)} for x in self.values],
            "lines": [{"file": names[o.file], "number": o.line, "text": o.text} for o in self._lines],
        }


class Scope:
    """One graph through all its steps: the function's own, or in the `role` that it has in a region."""

    def __init__(self, tables: Tables, role: str = "") -> None:
        self.tables, self.role, self.number = tables, role, len(tables.scopes)
        tables.scopes.append(self)
        #: The boxes that it has at first, and those of its results.
        self.start: list[int] = []
        self.results: list[int] = []
        self.box_of: dict[Apply, int] = {}
        self._values: dict[Variable, int] = {}

    def begin(
        self,
        graph: FunctionGraph,
        nodes: Sequence[tuple[Apply, Sequence[Variable]]],
        roots: Sequence[Variable],
    ) -> Scope:
        """Starts as `graph` did: with these nodes and their inputs, and these values for its results."""
        outputs = (f"output {i}" for i in range(len(graph.results)))
        updates = (f"new {self.tables.labels(x)}" for x in graph.updated)
        titles = [*["check"] * len(graph.effects), *outputs, *updates]
        self.start = [self.node(node, inputs) for node, inputs in nodes]
        self.results = [self.result(title, x) for title, x in zip(titles, roots, strict=True)]
        self.start += self.results
        return self

    def begin_as_it_is(self, graph: FunctionGraph) -> Scope:
        """`begin`, for a graph that no step has changed."""
        return self.begin(graph, [(node, node.inputs) for node in graph.toposort()], graph.sink.inputs)

    def value(self, x: Variable) -> int:
        """The number of a variable. One that no node makes gets its box now."""
        if x not in self._values:
            self._values[x] = len(self.tables.values)
            self.tables.values.append(x)
            if x.owner is None and not (isinstance(x, Constant) and x.ndim == 0):
                kind = "parameter" if self.role and not isinstance(x, Constant) else kind_of(x)
                self._box(kind, self.tables.labels(x), [], [x], x.origin)
        return self._values[x]

    def node(self, node: Apply, inputs: Sequence[Variable], like: Apply | None = None) -> int:
        """The number of a node's box. `inputs` are what it read when it was new.

        A region has the scopes of the node that it is `like`, or else new ones.
        """
        if node in self.box_of:
            return self.box_of[node]
        op = node.op
        kind = "kernel" if isinstance(op, Kernel) else "op"
        number = self.box_of[node] = self._box(kind, str(op), inputs, node.outputs, node.origin)
        box = self.tables.boxes[number]
        if op.destroy_map:
            box["overwrites"] = [[k, i] for k, positions in op.destroy_map.items() for i in positions]
        if isinstance(op, RegionOp):
            pairs = zip(op.roles, op.graphs, strict=True)
            inner = self.inner(like) if like else [Scope(self.tables, r).begin_as_it_is(g) for r, g in pairs]
            box["scopes"] = [scope.number for scope in inner]
        return number

    def inner(self, node: Apply) -> list[Scope]:
        """The scopes of a region."""
        return [self.tables.scopes[k] for k in self.tables.boxes[self.box_of[node]]["scopes"]]

    def same(self, copies: Sequence[Variable], originals: Sequence[Variable]) -> None:
        """Lets the variables of a copy of the graph, and their nodes, have the numbers of the originals."""
        for copy, original in zip(copies, originals, strict=True):
            if original in self._values:
                self._values[copy] = self._values[original]
            if copy.owner and original.owner:
                self.box_of[copy.owner] = self.box_of[original.owner]

    def result(self, title: str, x: Variable) -> int:
        """A new box for something that the graph is computed for."""
        return self._box("result", title, [x], [], None)

    def _box(
        self,
        kind: str,
        title: str,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        origin: Origin | None,
    ) -> int:
        reads, makes = [self.value(x) for x in inputs], [self.value(x) for x in outputs]
        place = {"line": self.tables.line(origin), "scope": self.number}
        self.tables.boxes.append({"kind": kind, "title": title, "reads": reads, "makes": makes, **place})
        return len(self.tables.boxes) - 1


def _file_names(paths: set[str]) -> dict[str, str]:
    """The shortest ending of each path that no other has: a page that is passed on need not show the rest."""
    names: dict[str, str] = {}
    depth = 0
    while len(names) < len(paths):
        depth += 1
        endings = {path: os.sep.join(path.split(os.sep)[-depth:]) for path in paths - names.keys()}
        counts = Counter(endings.values())
        names.update((path, ending) for path, ending in endings.items() if counts[ending] == 1)
    return names
