"""The page that lists the built-in rules, made from their docstrings."""

from __future__ import annotations

from collections.abc import Iterable

from symop.inspect.why_not import PASSES, tracked
from symop.rewrite.rules import STAGES, Rule

_INTRODUCTION = """\
# Rules

The built-in rewrites, by [stage](api.md#rewrites). Within a stage they are tried in this order.
`exclude` and [`why_not`](inspecting.md#why-not) take these names, which later releases keep.

`make docs` generates this page from the rules' docstrings."""


def _row(name: str, ops: str, doc: str) -> str:
    text = " ".join(doc.split())
    for special in "\\*_|<[":
        text = text.replace(special, "\\" + special)
    return f"| `{name}` | {'any op' if ops == 'Op' else ops} | {text} |"


def catalogue(rules: Iterable[Rule]) -> str:
    """The page for these rules, in Markdown."""
    rows: dict[str, list[str]] = {stage: [] for stage in STAGES}
    for stage, (name, doc, _) in PASSES.items():
        rows[stage].append(_row(name, "Op", doc))
    for rule in rules:
        rows[rule.stage].append(_row(rule.name, tracked(rule), rule.doc))
    tables = [
        "\n".join([f"## {stage}", "", "| rule | tried on | what it does |", "|---|---|---|", *found])
        for stage, found in rows.items()
        if found
    ]
    return "\n\n".join([_INTRODUCTION, *tables]) + "\n"
