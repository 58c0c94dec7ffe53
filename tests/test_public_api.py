"""The public names keep their signatures.

public_api.txt is what releases have promised. A new name, or a new optional argument, is written into it;
nothing in it may be removed or changed. A line without arguments promises only that the name exists.
"""

import inspect
from functools import reduce
from pathlib import Path
from types import ModuleType

import symop as so
import symop.tensor as st

MODULES = {"so": so, "st": st} | {
    f"so.{name}": x for name in so.__all__ if isinstance(x := getattr(so, name), ModuleType) and x is not st
}


def listing():
    lines = Path(__file__).with_name("public_api.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line]


def samples():
    """What the first word of a line stands for."""
    x, w = st.vector("x"), so.shared(0.0)
    f = so.function([x], -x * 1, target="numpy")
    profile = f.profile([1.0])
    return {
        "so": so,
        "st": st,
        "x": x,
        "w": w,
        "f": f,
        "node": (-x).owner,
        "elements": x.at[0],
        "step": f.trace[0],
        "profile": profile,
        "timing": profile.steps[0],
        "error": so.CheckError(""),
        "A": so.lazy.Diag(x),
    }


def arguments_of(function):
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def described(line, roots):
    """The line as today's code would have it."""
    name, called, _ = line.partition("(")
    first, *path, last = name.split(".")
    owner = reduce(getattr, path, roots[first])
    if last not in dir(owner):
        return f"{name} is gone"
    return name + arguments_of(getattr(owner, last)) if called else name


def test_every_promise_is_kept():
    roots = samples()
    assert [described(line, roots) for line in listing()] == listing()


def test_everything_offered_is_promised():
    offered = {f"{prefix}.{name}" for prefix, module in MODULES.items() for name in module.__all__}
    assert sorted(offered - {line.partition("(")[0] for line in listing()}) == []
