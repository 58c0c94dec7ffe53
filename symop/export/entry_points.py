"""Prints the header of an export, and the file that defines what it declares."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from symop.export.interface import Interface, listed
from symop.export.messages import STATUSES
from symop.export.templates import filled
from symop.graph.cell import ALIGNMENT
from symop.graph.nodes import Array
from symop.graph.requirements import Requirement
from symop.runtime.threads import MAX_THREADS

_MOST_CONDITIONS_SHOWN = 20


def _prototypes(f: Interface) -> dict[str, str]:
    first = [f"const {f.name}_state *state"] * bool(f.shared) + [f"int64_t {n}" for n in f.lengths.values()]
    arrays = [x.type + x.name for x in (*f.inputs, *f.outputs)]
    info, head = f"{f.name}_info *info", f"{f.name}_status {f.name}"
    plan = listed(f"{head}_plan(", [*first, info], ")")
    run = listed(f"{head}_run(", [*first, *arrays, "void *workspace", "size_t workspace_bytes", info], ")")
    return {"plan": plan, "run": run}


def _offsets(f: Interface, values: Sequence[Array]) -> tuple[dict[str, int], int]:
    """Where each updated variable lies in the state's memory, and how much that takes at any alignment."""
    offsets, used = {}, 0
    for x, value in zip(f.shared, values, strict=True):
        if x.role == "UPDATED":
            offsets[x.name] = used
            used += -(-max(value.nbytes, 1) // ALIGNMENT) * ALIGNMENT
    return offsets, used and used + ALIGNMENT - 1


def _in_comment(lines: Sequence[str]) -> list[str]:
    """The user's text reaches the header only as identifiers, so nothing here can end a comment."""
    return [f" * {line}" for line in lines]


def print_header(f: Interface, values: Sequence[Array], requirements: Sequence[Requirement]) -> str:
    """<name>.h, for shared variables with these `values`."""
    shape_fields = [
        f"    int64_t {y.shape_field}[{len(y.shape)}];"
        + " /* where a length depends on the data: -1 until a run succeeds */" * (y.role == "LATE_OUTPUT")
        for y in f.outputs
        if y.shape
    ]
    return filled(
        "export_interface.h.in",
        f.name,
        summary=_in_comment(_summary(f, requirements)),
        statuses=[
            f"    {f.name.upper()}_{status} = {number}, /* {meaning} */"
            for number, (status, meaning) in enumerate(STATUSES.items())
        ],
        shape_fields=shape_fields,
        state=_state(f, values) if f.shared else [],
        arguments=_in_comment(_arguments(f)),
        **_prototypes(f),
    )


def _summary(f: Interface, requirements: Sequence[Requirement]) -> list[str]:
    first = f"{f.name}_init once, then " * bool(f.shared)
    lines = textwrap.wrap(f"Call {first}{f.name}_plan for the sizes to allocate, and then {f.name}_run.", 105)
    conditions = dict.fromkeys(
        f"    {f.shown(r.left)} {'<=' if r.kind == 'at_most' else '=='} {f.shown(r.right)}"
        for r in requirements
        if not r.late
    )
    shown = list(conditions)
    if len(shown) > _MOST_CONDITIONS_SHOWN:
        shown[_MOST_CONDITIONS_SHOWN:] = ["    ..."]
    return lines + (["The lengths must satisfy:", *shown] if shown else [])


def _arguments(f: Interface) -> list[str]:
    rows = [(x.name, f"in: {f.shown_shape(x)}") for x in f.inputs]
    for y in f.outputs:
        rows.append((y.name, f"out: {f.shown_shape(y)}"))
        if y.role == "LATE_OUTPUT":
            rows.append(("", "set to point into the workspace; the shape is in `info`"))
        if y.replaces:
            rows.append(("", f"the next value of {y.replaces}, which is yours to put in the state"))
    rows += [
        ("workspace", "scratch memory of `workspace_bytes` bytes, at any alignment"),
        ("info", "may be null. If the workspace is too small, it says how much to try next"),
    ]
    width = min(max(len(name) for name, _ in rows), 24)
    return [f"  {name:<{width}}  {text}" for name, text in rows]


def _state(f: Interface, values: Sequence[Array]) -> str:
    fields = []
    for x in f.shared:
        note = f.shown_shape(x) + ", updated by each call" * (x.role == "UPDATED")
        fields.append(f"    {x.type}{x.name}; /* {note} */")
        fields += [f"    int64_t {x.shape_field}[{len(x.shape)}];"] * bool(x.shape_field)
    _, size = _offsets(f, values)
    return filled("export_state.h.in", f.name, fields=fields, size=str(size))


def _init(f: Interface, values: Sequence[Array]) -> list[str]:
    offsets, size = _offsets(f, values)
    lines = [f"if (!state{' || !memory' * bool(size)}) return {f.name.upper()}_BAD_ARGUMENT;"]
    lines.append(
        f"char *start = (char *)memory + -(uintptr_t)memory % {ALIGNMENT};" if size else "(void)memory;"
    )
    for number, (x, value) in enumerate(zip(f.shared, values, strict=True)):
        data = f"{f.name}_so_data[{number}]"
        if x.name in offsets:
            data = f"__builtin_memcpy(start + {offsets[x.name]}, {data}, {value.nbytes})"
        lines.append(f"state->{x.name} = {data};")
        lines += [f"state->{x.shape_field}[{i}] = {n};" for i, n in enumerate(value.shape) if x.shape_field]
    lines.append(f"return {f.name.upper()}_SUCCESS;")
    head = f"{f.name}_status {f.name}_init({f.name}_state *state, void *memory) {{"
    return [head, *(f"    {line}" for line in lines), "}", ""]


def _refusal(f: Interface, name: str) -> str:
    refuse = f'so_refuse(SO_BAD_ARGUMENT, info->message, "{name}", " is null", "")'
    return f"    if (!{name}) return ({f.name}_status){refuse};"


def _opening(f: Interface) -> list[str]:
    lengths = f.input_lengths()
    for x in f.shared:
        lengths += [
            f"state->{x.shape_field}[{i}]" if x.shape_field else str(n) for i, n in enumerate(x.shape)
        ]
    lengths += [str(n if isinstance(n, int) else -1) for y in f.outputs for n in y.shape]
    return [
        f"    {f.name}_info so_spare;",
        "    if (!info) info = &so_spare;",
        *[_refusal(f, "state")] * bool(f.shared),
        listed("    i64 so_shapes[] = {", lengths or ["0"], "};"),
    ]


def print_entry_points(f: Interface, values: Sequence[Array], products: bool, blas: bool) -> str:
    """<name>.c. With `products` it calls those of <name>_products.c, which has a `blas` or not."""
    first = sum(len(x.shape) for x in (*f.inputs, *f.shared))
    lengths = [f"info->{y.shape_field}[{i}]" for y in f.outputs for i in range(len(y.shape))]
    data = [x.address for x in f.inputs] + [f"(void *)state->{x.name}" for x in f.shared]
    data += [y.name if y.role == "OUTPUT" else "0" for y in f.outputs]
    late = [(i, y) for i, y in enumerate(f.arrays) if y.role == "LATE_OUTPUT"]
    gemms = ("gemm_f32", "gemm_f64") if products else ()
    declared = [
        f"void {f.name}_so_{gemm}(const so_runtime *runtime, const so_product *product);" for gemm in gemms
    ]
    fields = [f".{gemm} = {f.name}_so_{gemm}" for gemm in gemms]
    if products and blas:
        declared.append(f"extern const struct so_blas {f.name}_so_blas;")
        fields.append(f".blas = &{f.name}_so_blas")
    return filled(
        "export_interface.c.in",
        f.name,
        products=declared,
        runtime="".join(f",\n{' ' * 36}{field}" for field in fields),
        arrays=[f"    {x.row}," for x in f.arrays] or ["    {0, 0, 0, 0},"],
        first_output=str(len(f.inputs) + len(f.shared)),
        count=str(len(f.arrays)),
        copy_shapes=[f"    {n} = shapes[{position}];" for position, n in enumerate(lengths, first)],
        init=_init(f, values) if f.shared else [],
        opening=_opening(f),
        data=listed("", data or ["0"], indent=23),
        check_late=[_refusal(f, y.name) for _, y in late],
        return_late=[f"    *{y.name} = so_data[{i}];" for i, y in late],
        meanings=[
            f'    case {f.name.upper()}_{status}: return "{text}";' for status, text in STATUSES.items()
        ],
        most_threads=str(MAX_THREADS),
        **_prototypes(f),
    )
