"""The tables by which a large program makes its calls. c_code/runtime/calls.h follows them."""

from __future__ import annotations

from collections.abc import Sequence

from symop.codegen.c.text import Code
from symop.codegen.plan.steps import Address, Call

#: An so_operand: its kind, its number and its offset.
Operand = tuple[str, int, int]


class CallTables:
    """The distinct functions and operands of one program's rows."""

    def __init__(self) -> None:
        self.callers: dict[tuple[str, bool, tuple[bool, ...]], int] = {}
        self._operands: dict[Operand, int] = {}

    def row(self, call: Call, operands: Sequence[Operand]) -> str:
        """The row that makes a call."""
        pointers = tuple(x is None or isinstance(x, Address | tuple) for x in call.arguments)
        caller = self.callers.setdefault((call.function, bool(call.check), pointers), len(self.callers))
        numbers = (self._operands.setdefault(x, len(self._operands)) for x in operands)
        return ", ".join(map(str, [caller, max(call.check - 1, 0), *numbers])) + ","

    def define(self, code: Code) -> None:
        """Prints what the rows refer to."""
        for (function, fails, pointers), number in self.callers.items():
            words = (f"{'(void *)' * is_pointer}words[{k}]" for k, is_pointer in enumerate(pointers))
            call = f"{function}({', '.join(['call', *words])})"
            body = f"return {call};" if fails else f"{call}; return 0;"
            code.line(f"static int caller{number}(so_call *call, const i64 *words) {{ {body} }}")
        with code.block("static const so_caller callers[] =", "};"):
            code.line(*(f"{{caller{number}, {len(key[2])}}}," for key, number in self.callers.items()))
        with code.block("static const so_operand operands[] =", "};"):
            code.line(*(f"{{SO_{kind}, {number}, {offset}}}," for kind, number, offset in self._operands))
        code.line("")
