"""Numbers the parts of a graph, as the plain tables that assets/model.js reads."""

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
from symop.inspect.subjects import kind_of


class Tables:
    """Boxes, the values that they make and read, and the user's lines. Each refers to others by number.

    A box is a node, an input, an array constant or a result. A scalar constant is a value with no box.
    """

    def __init__(self, labels: Labels) -> None:
        self.boxes: list[dict[str, Any]] = []
        self.box_of: dict[Apply, int] = {}
        self._labels = labels
        self._values: dict[Variable, int] = {}
        self._lines: dict[Origin, int] = {}

    def line(self, origin: Origin | None) -> int | None:
        """The number of one of the user's lines."""
        return self._lines.setdefault(origin, len(self._lines)) if origin and origin.file else None

    def value(self, x: Variable) -> int:
        """The number of a variable. One that no node makes gets its box now."""
        if x not in self._values:
            self._values[x] = len(self._values)
            if x.owner is None and not (isinstance(x, Constant) and x.ndim == 0):
                self._box(kind_of(x), self._labels(x), [], [x], x.origin)
        return self._values[x]

    def node(self, node: Apply, inputs: Sequence[Variable]) -> int:
        """The number of a node's box. `inputs` are what it read when it was new."""
        if node not in self.box_of:
            kind = "kernel" if isinstance(node.op, Kernel) else "op"
            self.box_of[node] = self._box(kind, str(node.op), inputs, node.outputs, node.origin)
        return self.box_of[node]

    def result(self, title: str, x: Variable) -> int:
        """A new box for something that the graph is computed for."""
        return self._box("result", title, [x], [], None)

    def results(self, graph: FunctionGraph, roots: Sequence[Variable]) -> list[int]:
        """Boxes for the effects, outputs and updates of `graph`, whose values are `roots`."""
        titles = [
            *["check"] * len(graph.effects),
            *(f"output {i}" for i in range(len(graph.results))),
            *(f"new {self._labels(x)}" for x in graph.updated),
        ]
        return [self.result(title, x) for title, x in zip(titles, roots, strict=True)]

    def _box(
        self,
        kind: str,
        title: str,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        origin: Origin | None,
    ) -> int:
        reads, makes = [self.value(x) for x in inputs], [self.value(x) for x in outputs]
        self.boxes.append(
            {"kind": kind, "title": title, "reads": reads, "makes": makes, "line": self.line(origin)}
        )
        return len(self.boxes) - 1

    def data(self) -> dict[str, Any]:
        """The tables, ready for JSON."""
        names = _file_names({origin.file for origin in self._lines})
        return {
            "boxes": self.boxes,
            "values": [{"label": self._labels(x), "type": str(x.type)} for x in self._values],
            "lines": [{"file": names[o.file], "number": o.line, "text": o.text} for o in self._lines],
        }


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
