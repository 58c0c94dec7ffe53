"""The report on one function: its trace as edits, and which lines of its source run which nodes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from symop.codegen.kernel import Kernel
from symop.codegen.plan.cpu import CpuPlan
from symop.codegen.plan.steps import Plan
from symop.graph.errors import ArgumentError
from symop.graph.files import replacing
from symop.graph.nodes import Apply
from symop.graph.origin import located
from symop.inspect.report.page import page
from symop.inspect.report.tables import Tables
from symop.rewrite.trace import Trace

_SCRIPTS = ("links.js", "rows.js", "steps.js", "sources.js", "details.js", "search.js")


def write_report(path: str | os.PathLike[str], name: str, trace: Trace, program: Plan | str) -> Path:
    """Writes the report and returns its full path. `program` is the C, or the listing that NumPy runs."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(located(f"a report needs the path of a file, not {path!r}"))
    tables = Tables(trace.labels)
    history = _history(tables, trace)
    code: dict[str, Any]
    if isinstance(program, str):
        code = {"target": "numpy", "source": program, "units": []}
    else:
        target_name = "c" if isinstance(program, CpuPlan) else "cuda"
        code = {"target": target_name, "source": program.source, "units": _units(tables, trace, program)}
    text = page("report", {"name": name, **history, **code, **tables.data()}, _SCRIPTS)
    target = Path(os.path.realpath(os.path.expanduser(path)))
    with replacing(target) as file:
        file.write(text.encode())
    return target


def _history(tables: Tables, trace: Trace) -> dict[str, Any]:
    """The first graph, and for each step the boxes that come and go and the operands that change."""
    sink = trace.graph.sink
    start = [tables.node(node, trace.inputs_at(0, node)) for node in trace.nodes_at(0)]
    results = tables.results(trace.graph, trace.inputs_at(0, sink))
    rules: dict[tuple[str, str, str], int] = {}
    steps: list[dict[str, Any]] = [
        {
            "rule": rules.setdefault((step.rule, step.stage, step.doc), len(rules)),
            "line": tables.line(step.origin),
            "added": [tables.node(node, trace.inputs_at(0, node)) for node in step.added],
            "removed": [tables.box_of[node] for node in step.removed],
            "results": [tables.value(x) for x in step.new],
            "edits": [],
        }
        for step in trace
    ]
    for node in (*tables.box_of, sink):
        for index, position, old, new in trace.edits(node):
            place = [results[position], 0] if node is sink else [tables.box_of[node], position]
            steps[index]["edits"].append([*place, tables.value(old), tables.value(new)])
    return {
        "start": start + results,
        "steps": steps,
        "rules": [{"name": name, "stage": stage, "doc": doc} for name, stage, doc in rules],
    }


def _units(tables: Tables, trace: Trace, program: Plan) -> list[dict[str, Any]]:
    """For each kernel or call in the C: its lines, its boxes (the last first), and those that it computes."""
    pure = {step.added[0]: step.removed[0] for step in trace if step.stage == "inplace" and step.added}

    def boxes(nodes: Iterable[Apply | None]) -> list[int]:
        return [tables.box_of[node] for node in nodes if node in tables.box_of]

    units = []
    for step in program.steps:
        node = step.node
        members = node.op.nodes if isinstance(node.op, Kernel) else [pure.get(node, node)]
        spans = filter(None, (step.code.definition if step.code else None, step.call))
        unit = {
            "name": step.name or str(node.op),
            "isKernel": isinstance(node.op, Kernel),
            "spans": [[span.start, span.stop] for span in spans],
            "forms": boxes([node, pure.get(node)]),
            # With neither fusion nor inplace, the C is made from a copy of the trace's last graph.
            "members": boxes(m if m in tables.box_of else m.outputs[0].unfused.owner for m in members),
        }
        units.append(unit)
    return units
