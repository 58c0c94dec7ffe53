"""Answers why a rule, fusion or the inplace pass left something alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from symop.codegen.fuse import kernels as fusion
from symop.codegen.kernel import Kernel
from symop.graph.nodes import Apply
from symop.graph.origin import Origin
from symop.graph.region import nested_nodes
from symop.graph.requirements import describe
from symop.rewrite import inplace
from symop.rewrite.engine import MERGE_DOC
from symop.rewrite.rules import Rule
from symop.rewrite.trace import Step, Trace

_MOST_PLACES, _MOST_LINES_NAMED, _MOST_FOR_A_REASON = 50, 6, 5
_AFTER_REWRITES = ("lowering", "fusion", "inplace")


def counted(count: int, noun: str) -> str:
    """Such as "1 kernel" and "2 kernels"."""
    return f"{count} {noun}{'s' * (count != 1)}"


def _where(steps: Sequence[Step]) -> str:
    origins = [str(origin) for origin in sorted({step.origin for step in steps})]
    return ", ".join(origins[:_MOST_LINES_NAMED]) + ", ..." * (len(origins) > _MOST_LINES_NAMED)


def _fired(steps: Sequence[Step]) -> str:
    return f"fired {counted(len(steps), 'time')} ({_where(steps)})" if steps else "never fired"


def _places(findings: Sequence[tuple[Origin, str]]) -> list[str]:
    """The findings under the user's lines, with repeats counted."""
    counts = sorted(Counter(findings).items(), key=lambda item: item[0][0])
    lines, last = [], None
    for (origin, text), count in counts[:_MOST_PLACES]:
        if origin != last:
            lines.append(f"  {origin}   {origin.text}".rstrip())
        lines += [f"    {line}" for line in (text + f" ({count} times)" * (count > 1)).splitlines()]
        last = origin
    rest = len(counts) - _MOST_PLACES
    return lines + [f"  and {counted(rest, 'more place')}"] * (rest > 0)


def _sampled(reasons: Mapping[Apply, str]) -> list[str]:
    """The first few nodes for each reason and a count of the rest, so that a common one hides no other."""
    groups: dict[str, Counter[tuple[Origin, str]]] = {}
    for node, reason in reasons.items():
        groups.setdefault(reason, Counter())[node.origin, f"{describe(node.outputs[0])}: {reason}"] += 1
    share = min(_MOST_FOR_A_REASON, max(_MOST_PLACES // len(groups), 1))
    shown, notes = [], []
    for reason, counts in groups.items():
        places = sorted(counts, key=lambda place: place[0])
        shown += [place for place in places[:share] for _ in range(counts[place])]
        if rest := sum(counts[place] for place in places[share:]):
            notes.append(f"  and {counted(rest, 'more node')}: {reason}")
    return _places(shown) + notes[:_MOST_PLACES]


def _itemised(node: Apply, title: str, reasons: str | None) -> tuple[Origin, str]:
    return node.origin, "\n  ".join([title, *(reasons or "").split("; ")])


def _untried(trace: Trace, rule: Rule, tried: Mapping[Apply, object]) -> dict[Apply, str]:
    """The nodes of the rule's ops that it never saw, and why."""
    steps = [step for step in trace if step.stage not in _AFTER_REWRITES]
    made = dict.fromkeys(trace.nodes_at(0), "") | {node: step.rule for step in steps for node in step.added}
    removed = {node: step.rule for step in steps for node in step.removed}
    reasons = {}
    for node, maker in made.items():
        if node not in tried and rule.tracks_op(node.op) and removed.get(node) not in (rule.name, "merge"):
            if node in removed:
                reasons[node] = f"not tried, as {removed[node]} removed it"
            else:
                reasons[node] = f"not tried, as {maker} made it after the stage had run"
    return reasons


def about_rule(trace: Trace, rule: Rule) -> str:
    """Where a rule that was in force fired, and where it declined and why."""
    steps = [step for step in trace if step.rule == rule.name]
    # A node that it declined at first may have come to suit it.
    rewritten = {x.owner for step in steps for x in step.innermost.old}
    tried = trace.declined.get(rule.name, {})
    reasons = {node: why or "the rule gave no reason" for node, why in tried.items() if node not in rewritten}
    reasons |= _untried(trace, rule, tried)
    head = f"{rule.name} ({rule.stage}) {_fired(steps)}"
    if reasons:
        return "\n".join([f"{head}, and left {counted(len(reasons), 'node')} alone:", *_sampled(reasons)])
    return f"{head}, and declined nowhere" if steps else f"{head}: the graph had no node of {tracked(rule)}"


def tracked(rule: Rule) -> str:
    """The ops that a rule is tried on."""
    return ", ".join(op.__name__ if isinstance(op, type) else str(op) for op in rule.tracks)


def about_merge(trace: Trace) -> str:
    """Where equal nodes were merged."""
    steps = [step for step in trace if step.rule == "merge"]
    return f"merge {_fired(steps)}: it joins nodes with equal ops and the same inputs, in the same order"


def about_fusion(trace: Trace) -> str:
    """What forced each value into memory between two kernels or routines."""
    kernels = counted(sum(isinstance(node.op, Kernel) for node in nested_nodes(trace.graph)), "kernel")
    findings = []
    for node, reasons in trace.declined.get(fusion.RULE, {}).items():
        x = node.outputs[0]
        formula = "" if x.name else f" = {describe(x)}"
        findings.append(_itemised(node, f"{trace.labels(x)}: {x.type}{formula}", reasons))
    if not findings:
        return f"fusion made {kernels}, and no value passes through memory from one step to another"
    head = f"fusion made {kernels}, and left {counted(len(findings), 'value')} in memory between steps:"
    return "\n".join([head, *_places(findings)])


def about_inplace(trace: Trace) -> str:
    """Why nodes did not overwrite the inputs that have the type of one of their outputs."""
    steps = [step for step in trace if step.rule == inplace.RULE]
    findings = [
        _itemised(node, f"{', '.join(map(trace.labels, node.outputs))} = {node.op}", reasons)
        for node, reasons in trace.declined.get(inplace.RULE, {}).items()
    ]
    head = f"inplace {_fired(steps)}"
    if not findings:
        return f"{head}: no {'other ' * bool(steps)}output has the type of an array that its node reads"
    return "\n".join(
        [f"{head}, and could not overwrite an input of {counted(len(findings), 'node')}:", *_places(findings)]
    )


#: The stages that are one pass each: what its steps are called, what it does, and its answer.
PASSES = {
    "merge": ("merge", MERGE_DOC, about_merge),
    "fusion": (fusion.RULE, fusion.DOC, about_fusion),
    "inplace": (inplace.RULE, inplace.DOC, about_inplace),
}
