"""What `why_not` says of a function, given its options."""

from __future__ import annotations

from typing import Any

from symop.compile.options import Options, excludable, unknown_name
from symop.inspect import why_not as answers
from symop.rewrite.rules import BUILT_IN, Rule
from symop.rewrite.trace import Trace

_LEFT_OUT = "was not tried: exclude or optimize=False left it out"


def why_not(trace: Trace, options: Options, name: Any) -> str:
    """The answer for a rule, or for a stage with all of its rules."""
    rules = list(dict.fromkeys([*options.rules, *BUILT_IN.values()]))
    if isinstance(name, Rule):
        return _about_rule(trace, options, name)
    known = excludable(options.rules)
    if not isinstance(name, str) or name not in known:
        raise unknown_name(name, known)
    for stage, (rule_name, _, answer) in answers.PASSES.items():
        if name in (stage, rule_name):
            if stage != "merge" and options.target == "numpy":
                return f'{stage} was not tried: the "numpy" target runs each node by itself'
            return answer(trace) if options.runs(stage, rule_name) else f"{stage} {_LEFT_OUT}"
    found = [_about_rule(trace, options, rule) for rule in rules if name in (rule.name, rule.stage)]
    return "\n\n".join(found) or f"the stage {name} has no rules: they come from include"


def _about_rule(trace: Trace, options: Options, rule: Rule) -> str:
    if rule not in options.rules and rule not in BUILT_IN.values():
        return f"{rule.name} ({rule.stage}) was not tried: it is not in include"
    if rule not in options.rules_of(rule.stage):
        return f"{rule.name} ({rule.stage}) {_LEFT_OUT}"
    return answers.about_rule(trace, rule)
