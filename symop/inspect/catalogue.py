"""The page that lists the built-in rules, made from their docstrings."""

from __future__ import annotations

from collections.abc import Iterable

from symop.codegen.fuse import kernels as fusion
from symop.inspect.why_not import tracked
from symop.rewrite import engine, inplace
from symop.rewrite.rules import STAGES, Rule

_INTRODUCTION = """\
# Rules

The built-in rewrites, by [stage](api.md#rewrites). Within a stage they are tried in this order.
`exclude` and [`why_not`](inspecting.md#why-not) take these names, which later releases keep.

`make docs` generates this page from the rules' docstrings."""

_PASSES = {
    "merge": ("merge", engine.MERGE_DOC),
    "fusion": (fusion.RULE, fusion.DOC),
    "inplace": (inplace.RULE, inplace.DOC),
}


def _row(name: str, ops: str, doc: str) -> str:
    text = " ".join(doc.split())
    for special in "\\*_|<[":
        text = text.replace(special, "\\" + special)
    return f"| `{name}` | {'any op' if ops == 'Op' else ops} | {text} |"


def catalogue(rules: Iterable[Rule]) -> str:
    """The page for these rules, in Markdown."""
    rows = {
        stage: [_row(_PASSES[stage][0], "Op", _PASSES[stage][1])] if stage in _PASSES else []
        for stage in STAGES
    }
    for rule in rules:
        rows[rule.stage].append(_row(rule.name, tracked(rule), rule.doc))
    tables = [
        "\n".join([f"## {stage}", "", "| rule | tried on | what it does |", "|---|---|---|", *found])
        for stage, found in rows.items()
        if found
    ]
    return "\n\n".join([_INTRODUCTION, *tables]) + "\n"
