"""Reads whatever can be shown (variables, a graph, a function) as one list of nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from symop.graph.errors import ArgumentError
from symop.graph.function_graph import FunctionGraph
from symop.graph.listing import Labels
from symop.graph.nodes import Apply, Constant, Shared, Variable
from symop.graph.origin import located
from symop.graph.traversal import leaves, toposort
from symop.rewrite.trace import Trace


@dataclass(frozen=True)
class Subject:
    """Nodes in order, with the variables that they start from and end in."""

    inputs: Sequence[Variable]
    nodes: Sequence[Apply]
    results: Sequence[Variable]
    updates: Mapping[Variable, Variable] = field(default_factory=dict)
    labels: Labels = field(default_factory=Labels)


def subject_of(obj: Any) -> Subject:
    """What `obj` shows. A function's variables have the labels that they have in its trace."""
    if isinstance(obj, FunctionGraph):
        return Subject(obj.inputs, obj.toposort(), obj.results, obj.updates)
    if isinstance(trace := obj if isinstance(obj, Trace) else getattr(obj, "trace", None), Trace):
        return replace(subject_of(trace.graph), labels=trace.labels)
    items = obj.outputs if isinstance(obj, Apply) else list(obj.values()) if isinstance(obj, Mapping) else obj
    roots = list(items) if isinstance(items, list | tuple) else [items]
    for x in roots:
        if not isinstance(x, Variable):
            raise ArgumentError(located(f"only variables, graphs and functions can be shown, not {x!r:.60}"))
    return Subject([x for x in leaves(roots) if not isinstance(x, Constant)], toposort(roots), roots)


def kind_of(variable: Variable) -> str:
    """Whether it is a "value" that a node makes, a "constant", "shared" or an "input"."""
    if variable.owner is not None:
        return "value"
    if isinstance(variable, Constant):
        return "constant"
    return "shared" if isinstance(variable, Shared) else "input"
