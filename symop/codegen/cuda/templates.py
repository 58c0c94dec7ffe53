"""Prints one instantiation of a COp's CUDA template, in a namespace with a launcher for each function."""

from __future__ import annotations

import dataclasses
import importlib.resources
import re

from symop.codegen.c_templates import (
    operand_member,
    operand_parameters,
    operand_values,
    print_text,
    template_macros,
)
from symop.codegen.c_text import Code, comment
from symop.loops.definitions import Template

_INCLUDE = re.compile(r'^#include "(\w+\.cuh)"$', re.M)


def _is_ours(header: str) -> bool:
    return (importlib.resources.files("symop.c_code") / header).is_file()


def template_headers(template: Template) -> list[str]:
    """The files of c_code that must come before a template. In its namespace, no other could use them."""
    return ["op.cuh", *filter(_is_ours, _INCLUDE.findall(template.text))]


def print_template(template: Template, namespace: str, first_line: int) -> list[str]:
    """The lines that define `namespace`, and that will start at `first_line` of the program."""
    text = _INCLUDE.sub(lambda found: "" if _is_ours(found[1]) else found[0], template.text)
    macros = dict(template_macros(template, "SO_NAN", "SO_INFINITY"))
    code = Code()
    code.line(comment(f"{namespace}: {template.title}"), f"namespace {namespace} {{")
    with code.block("struct so_args", "};"):
        code.line("const so_block *call;", *map(operand_member, template.operands))
    print_text(code, dataclasses.replace(template, text=text), macros, first_line, "program.cu")
    parameters = ", ".join(["const so_block &so_own_block", *operand_parameters(template)])
    members = ", ".join(["&so_own_block" if template.can_fail else "nullptr", *operand_values(template)])
    for function in template.functions:
        with code.block(f"SO_INLINE void so_launch_{function}({parameters})"):
            code.line(f"const so_args so_own_args = {{{members}}};")
            code.line(f"{namespace}::{function}(so_own_block, &so_own_args);")
    return [*code.lines, "}", ""]
