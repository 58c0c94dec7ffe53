"""Prints one instantiation of a COp's CUDA template, in a namespace with a launcher for each function."""

from __future__ import annotations

from symop.codegen.c.templates import (
    operand_member,
    operand_parameters,
    operand_values,
    print_text,
    template_macros,
)
from symop.codegen.c.text import Code, comment
from symop.loops.definitions import Template


def print_template(template: Template, namespace: str, first_line: int) -> list[str]:
    """The lines that define `namespace`, and that will start at `first_line` of the program.

    c_code/runtime/op.cuh and the files that the template includes must come before them.
    """
    macros = dict(template_macros(template, "SO_NAN", "SO_INFINITY"))
    code = Code()
    code.line(comment(f"{namespace}: {template.title}"), f"namespace {namespace} {{")
    with code.block("struct so_args", "};"):
        code.line("const so_block *call;", *map(operand_member, template.operands))
    print_text(code, template, macros, first_line, "program.cu")
    parameters = ", ".join(["const so_block &so_own_block", *operand_parameters(template)])
    members = ", ".join(["&so_own_block" if template.can_fail else "nullptr", *operand_values(template)])
    for function in template.functions:
        with code.block(f"SO_INLINE void so_launch_{function}({parameters})"):
            code.line(f"const so_args so_own_args = {{{members}}};")
            code.line(f"{namespace}::{function}(so_own_block, &so_own_args);")
    return [*code.lines, "}", ""]
