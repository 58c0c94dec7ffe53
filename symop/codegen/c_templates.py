"""Prints one instantiation of a COp's template: its macros, its text, and the function that calls it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Sequence

from symop.codegen.c_text import Code, c_type, comment
from symop.codegen.c_values import Headers
from symop.graph.lengths import Length, at_most, depends_on_data
from symop.loops.definitions import LEAST_FOR_LAPACK, Operand, Parameter, Template
from symop.loops.expressions import itemsize

_MOST_LANES = 16
_DEFINED_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)", re.M)


def print_template(template: Template, name: str, first_line: int, vector_bytes: int) -> list[str]:
    """The lines that define the routine `name`, and that will start at `first_line` of the program."""
    macros = {"SO_OWN(name)": f"{name}_##name", "so_args": f"{name}_so_args"}
    macros.update(_macros(template, vector_bytes))
    code = Code()
    code.line(comment(f"{name}: {template.title}"))
    with code.block("typedef struct", f"}} {name}_so_args;"):
        code.line("so_call *call;", "int threads;")
        for x in template.operands:
            fields = "i64 size;" if x.is_scratch else "const i64 *shape, *strides;"
            code.line(f"struct {{ {_pointer_type(x)}data; {fields} }} {x.name};")
    code.line(*(f"#define {macro} {value}" for macro, value in macros.items()))
    code.line(f"#line 1 {_string(template.file)}", *template.text.rstrip().split("\n"), "")
    code.line(f'#line {first_line + len(code.lines) + 1} "program.c"')
    defined = [macro.partition("(")[0] for macro in macros] + _DEFINED_MACRO.findall(template.text)
    code.line(*(f"#undef {macro}" for macro in dict.fromkeys(defined)))
    _print_caller(code, template, name)
    return [*code.lines, ""]


def note_vectors(template: Template, headers: Headers, vector_bytes: int) -> None:
    """Asks for the vector headers that a template uses."""
    lanes = {_lanes(x, vector_bytes) for x in _vectorised(template)}
    headers.vectors.update(lanes)
    headers.maths.update(lanes if template.vectors == "maths" else ())


def ask_for_lapack(sizes: Sequence[Length], c_length: Callable[[Length], str]) -> list[str]:
    """The line of a plan that gets the call a LAPACK if one of its matrices, of these sizes, may be large."""
    tests = [
        "1" if depends_on_data(n) else f"{c_length(n)} >= {LEAST_FOR_LAPACK}"
        for n in dict.fromkeys(sizes)
        if not at_most(n, LEAST_FOR_LAPACK - 1)
    ]
    return [f"if ({' || '.join(tests)}) call->work = SO_HUGE;"] if tests else []


def _print_caller(code: Code, template: Template, name: str) -> None:
    parameters, members = ["so_call *call"], ["call", "call->runtime->threads"]
    for i, x in enumerate(template.operands):
        parameters.append(f"{_pointer_type(x)}data{i}")
        if x.is_scratch:
            parameters.append(f"i64 size{i}")
            padded = f"so_padded(size{i} * {itemsize(x.dtype)}) / {itemsize(x.dtype)}"
            members.append(f"{{data{i}, {padded if x.role == 'worker scratch' else f'size{i}'}}}")
        else:
            parameters.append(f"const i64 *shape{i}, const i64 *strides{i}")
            members.append(f"{{data{i}, shape{i}, strides{i}}}")
    with code.block(f"SO_INLINE int {name}({', '.join(parameters)})"):
        code.line(f"const {name}_so_args args = {{{', '.join(members)}}};", "call->failure[1] = 0;")
        code.line(f"return so_op_status(call, {name}_run(&args));")


def _pointer_type(x: Operand) -> str:
    return f"{'const ' * (x.role == 'input')}{c_type(x.dtype)} *"


def _vectorised(template: Template) -> list[Operand]:
    return [x for x in template.operands if template.vectors and x.dtype[0] == "f"]


def _lanes(x: Operand, vector_bytes: int) -> int:
    return min(vector_bytes // itemsize(x.dtype), _MOST_LANES)


def _macros(template: Template, vector_bytes: int) -> Iterator[tuple[str, str]]:
    for x in template.operands:
        yield f"TYPE_{x.name}", c_type(x.dtype)
        if not x.is_scratch:
            yield f"NDIM_{x.name}", str(x.ndim)
        if x.role == "output":
            yield f"INPLACE_{x.name}", str(int(x.inplace))
    for x in _vectorised(template):
        yield f"LANES_{x.name}", str(_lanes(x, vector_bytes))
        yield f"VECTOR_{x.name}", f"{c_type(x.dtype)}x{_lanes(x, vector_bytes)}"
    for name, value in template.parameters:
        yield f"PARAM_{name}", _literal(value)
        if isinstance(value, tuple):
            yield f"PARAM_{name}_count", str(len(value))
        elif isinstance(value, str) and re.fullmatch(r"\w+", value, re.A):
            yield f"PARAM_{name}_is_{value}", "1"


def _literal(value: Parameter) -> str:
    if isinstance(value, tuple):
        return "{" + (", ".join(map(_literal, value)) or "0") + "}"
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, float):
        special = '__builtin_nan("")' if math.isnan(value) else "-" * (value < 0) + "__builtin_inf()"
        return f"({repr(value) if math.isfinite(value) else special})"
    if value < 0:
        return f"({value})" if value > -(2**63) else f"({value + 1} - 1)"
    return f"{int(value)}{'U' * (value >= 2**63)}"


def _string(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in _encoded(text))
    return f'"{"".join(plain)}"'


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
