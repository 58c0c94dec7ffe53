"""Moves runs of steps into functions of their own: the C compiler's time grows faster than a function."""

from __future__ import annotations

import re
from collections.abc import Sequence

from symop.codegen.c.file import CFile, ProgramStep
from symop.codegen.c.text import Code
from symop.codegen.kernel import Kernel
from symop.codegen.plan.memory import runs_nothing
from symop.graph.nodes import Apply
from symop.graph.region import RegionOp

#: A graph that weighs more is printed in parts, each of about `PART_WEIGHT`. A short call weighs 1.
MOST_UNSPLIT, PART_WEIGHT = 256, 48
_INLINED_NODES_PER_CALL, _OPERANDS_PER_CALL = 8, 6

_COMMENT = re.compile(r"/\*.*?\*/")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_DEFINED_LENGTH = re.compile(r"const i64 (\w+) =")
#: The variables of symop_run that any step may use, besides lengths.
_CONTEXT = {"at": "i64 *", "used": "i64 ", "inputs": "void **", "constants": "void **", "results": "void **"}


def weight(node: Apply, inlined: bool) -> int:
    """How much a node adds to the function that runs it. A kernel is `inlined` in a region."""
    if isinstance(node.op, RegionOp):
        inner = (sum(weight(n, True) for n in graph.nodes) for graph in node.op.graphs)
        return 4 + sum(each if each <= MOST_UNSPLIT else each // PART_WEIGHT for each in inner)
    if inlined and isinstance(node.op, Kernel):
        return 1 + len(node.op.nodes) // _INLINED_NODES_PER_CALL
    return 0 if runs_nothing(node) else 1 + (len(node.inputs) + len(node.outputs)) // _OPERANDS_PER_CALL


def move_to_part(file: CFile, start: int, steps: Sequence[ProgramStep], tables: Sequence[str]) -> None:
    """Puts a call in place of the body's lines from `start` on, which are those of `steps`.

    They may use lengths and `tables` of addresses from outside, and later lines use nothing that they define.
    """
    lines = file.body.lines[start:]
    if not lines:
        return
    del file.body.lines[start:]
    text = _COMMENT.sub("", "\n".join(lines))
    own, outside = set(_DEFINED_LENGTH.findall(text)), _CONTEXT | dict.fromkeys(tables, "void **")
    passed = {
        name: outside.get(name, "i64 ")
        for name in _NAME.findall(text)
        if name in outside or (name in file.length_names and name not in own)
    }
    name, code = file.names.fresh("part"), Code()
    parameters = ["so_call *call", *(kind + variable for variable, kind in passed.items())]
    margin = len(lines[0]) - len(lines[0].lstrip())
    with code.block(f"SO_OUTLINE int {name}({', '.join(parameters)})"):
        code.line(*(line[margin:] for line in lines), "return SO_OK;")
    pending, shift = list(steps), len(file.kernels) + 1 - start
    while pending:
        pending += (step := pending.pop()).inner
        if id(step) not in file.moved:
            file.moved.add(id(step))
            step.call = range(step.call.start + shift, step.call.stop + shift)
    file.kernels += [*code.lines, ""]
    file.body.line(f"SO_TRY({name}({', '.join(['call', *passed])}));")
