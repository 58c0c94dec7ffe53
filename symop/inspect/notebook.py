"""What a notebook shows for a variable, a graph, a function, a step or a trace, without a network."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from typing import Any

from symop.graph.function_graph import FunctionGraph
from symop.graph.nodes import Apply, Constant, Variable
from symop.graph.traversal import toposort
from symop.inspect import drawing
from symop.inspect.printing import to_text
from symop.rewrite.trace import Step, Trace

_MOST_LINES, _MOST_STEPS = 500, 200


def _text(text: str) -> str:
    lines = text.splitlines()
    rest = [f"... and {len(lines) - _MOST_LINES} more lines"] * (len(lines) > _MOST_LINES)
    return "<pre>" + html.escape("\n".join(lines[:_MOST_LINES] + rest)) + "</pre>"


def _folded(title: str, content: str) -> str:
    return f"<details><summary>{html.escape(title)}</summary>{content}</details>"


def _side_by_side(graphs: Mapping[str, Any]) -> str:
    halves = (f'<div style="flex:1"><b>{title}</b>{drawing.to_html(x)}</div>' for title, x in graphs.items())
    return f'<div style="display:flex">{"".join(halves)}</div>'


def _excerpt(trace: Trace, k: int, nodes: Sequence[Apply], results: Sequence[Variable]) -> list[Variable]:
    """Copies of `results`, computed by `nodes` as they were after `k` steps from whatever those read."""
    among = set(nodes)
    copies: dict[Variable, Variable] = {}

    def copy(x: Variable) -> Variable:
        if x not in copies:
            copies[x] = x.clone()
            copies[x].name = x.name if isinstance(x, Constant) else trace.labels(x)
            copies[x].stands_for = None
        return copies[x]

    outside = {x for x in results if x.owner not in among}
    for node in toposort(results, outside, lambda n: [x for x in trace.inputs_at(k, n) if x.owner in among]):
        inputs = [copy(x) for x in trace.inputs_at(k, node)]
        Apply.trusted(node.op, inputs, [copy(x) for x in node.outputs], node.origin)
    return [copy(x) for x in results]


def _step(step: Step) -> str:
    own = step.innermost
    sides = {
        "before": _excerpt(own.trace, own.index, own.covered or own.removed, own.old),
        "after": _excerpt(own.trace, own.index + 1, own.added, own.new),
    }
    return f"{_text(str(step))}<p>{html.escape(step.doc)}</p>{_side_by_side(sides)}"


def _trace(trace: Trace) -> str:
    steps = [_folded(f"{s.index}: {s.rule} at {s.origin}", _text(str(s))) for s in trace[:_MOST_STEPS]]
    steps += [f"<p>... and {len(trace) - _MOST_STEPS} more steps</p>"] * (len(trace) > _MOST_STEPS)
    ends = {f"after {k} steps": trace.graph_at(k) for k in (0, len(trace))}
    return _text(trace.summary()) + _side_by_side(ends) + _folded("steps", "".join(steps))


def to_html(obj: Any) -> str:
    """A drawing, with the same as text for where scripts may not run."""
    if isinstance(obj, Step):
        return _step(obj)
    if isinstance(obj, Trace):
        return _trace(obj)
    drawn = obj if isinstance(obj, Variable | FunctionGraph) else obj.graph
    title = "" if isinstance(obj, FunctionGraph) else _text(repr(obj))
    return title + drawing.to_html(drawn) + _folded("listing", _text(to_text(obj)))
