"""What `why_not` says of a function, given its options."""

from __future__ import annotations

from typing import Any

from symop.compile.options import Options, excludable, unknown_name
from symop.inspect.why_not import PASSES, about_rule
from symop.rewrite.rules import BUILT_IN, FIXED, Rule
from symop.rewrite.trace import Trace

_LEFT_OUT = "was not tried: exclude or optimize=False left it out"
_NO_KERNELS = 'was not tried: the "numpy" target runs each node by itself'


def why_not(trace: Trace, options: Options, name: Any) -> str:
    """The answer for a rule, or for a stage with all of its rules."""
    if isinstance(name, Rule):
        return _about_rule(trace, options, name)
    known = [*excludable(options.rules), *FIXED, *(rule.stage for rule in FIXED.values())]
    if not isinstance(name, str) or name not in known:
        raise unknown_name(name, known)
    found = [
        _about_pass(trace, options, stage) for stage, (rule, *_) in PASSES.items() if name in (stage, rule)
    ]
    rules = dict.fromkeys([*options.rules, *BUILT_IN.values(), *FIXED.values()])
    found += [_about_rule(trace, options, rule) for rule in rules if name in (rule.name, rule.stage)]
    return "\n\n".join(found) or f"the stage {name} has no rules: they come from include"


def _about_pass(trace: Trace, options: Options, stage: str) -> str:
    rule_name, _, answer = PASSES[stage]
    if stage != "merge" and options.target == "numpy":
        return f"{stage} {_NO_KERNELS}"
    return answer(trace) if options.runs(stage, rule_name) else f"{stage} {_LEFT_OUT}"


def _about_rule(trace: Trace, options: Options, rule: Rule) -> str:
    title, optional = f"{rule.name} ({rule.stage})", rule not in FIXED.values()
    if optional and rule not in options.rules and rule not in BUILT_IN.values():
        return f"{title} was not tried: it is not in include"
    if optional and rule not in options.rules_of(rule.stage):
        return f"{title} {_LEFT_OUT}"
    if rule.stage in ("lowering", "inplace") and options.target == "numpy":
        return f"{title} {_NO_KERNELS}"
    return about_rule(trace, rule)
