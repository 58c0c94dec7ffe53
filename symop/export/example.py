"""Prints the example caller of an export."""

from __future__ import annotations

from collections.abc import Sequence

from symop.export.interface import CArray, Interface, listed
from symop.export.templates import filled
from symop.graph.function_graph import FunctionGraph
from symop.graph.lengths import Symbol, evaluate, symbols_of
from symop.graph.nodes import Array

_TRIED_LENGTHS = (4, 12, 60, 240, 1, 1024, 5040, 0)


def _likely_lengths(f: Interface, graph: FunctionGraph, values: Sequence[Array]) -> dict[Symbol, int]:
    """Small values for the lengths, which the program accepts if any of the few that are tried."""
    shapes = [n for x in graph.inputs for n in x.type.shape]
    given = [n for x in f.inputs for n in x.shape]
    stored = zip(shapes[len(given) :], (n for value in values for n in value.shape), strict=True)
    fixed = {n: value for n, value in stored if isinstance(n, Symbol)}
    for tried in _TRIED_LENGTHS:
        free = {s: tried for n in shapes for s in symbols_of(n)} | fixed
        found = [evaluate(n, free) for n in shapes]
        if min(found, default=0) >= 0 and all(r.holds(free) for r in graph.requirements if not r.late):
            return {n: value for n, value in zip(given, found, strict=False) if isinstance(n, Symbol)}
    return dict.fromkeys(f.lengths, _TRIED_LENGTHS[0])


def print_example(f: Interface, graph: FunctionGraph, values: Sequence[Array]) -> str:
    """<name>_example.c."""

    def count(x: CArray) -> str:
        if x.role == "INPUT":
            return " * ".join(f.lengths[n] if isinstance(n, Symbol) else str(n) for n in x.shape)
        return " * ".join(f"info.{x.shape_field}[{axis}]" for axis in range(len(x.shape))) or "1"

    lengths = _likely_lengths(f, graph, values)
    setup = [f"const int64_t {name} = {lengths[n]};" for n, name in f.lengths.items()]
    first = ["&state"] * bool(f.shared) + list(f.lengths.values())
    if f.shared:
        setup += [f"{f.name}_state state;", f"void *memory = zeros({f.name.upper()}_STATE_BYTES);"]
        setup += [f"{f.name}_init(&state, memory);"]
    arrays, arguments, allocated = [], [], ["memory"] * bool(f.shared)
    for x in (*f.inputs, *f.outputs):
        arguments.append("&" * (x.role == "LATE_OUTPUT") + x.name)
        if x.by_value:
            arrays.append(f"{x.element} {x.name} = 0;")
        elif x.role == "LATE_OUTPUT":
            arrays.append(f"const {x.element} *{x.name};")
        else:
            arrays.append(f"{x.element} *{x.name} = zeros(sizeof({x.element}) * {count(x)});")
            allocated.append(x.name)
    shown = [f'SHOW("{y.name}", {y.name}, {count(y)});' for y in f.outputs]
    return filled(
        "export_example.c.in",
        f.name,
        setup=[f"    {line}" for line in setup],
        plan=listed(f"{f.name}_plan(", [*first, "&info"], ")", indent=len(f.name) + 21),
        arrays=[f"    {line}" for line in arrays],
        run=listed(f"{f.name}_run(", [*first, *arguments, "workspace", "workspace_bytes", "&info"], ")", 17),
        show=[f"        {line}" for line in shown or ['puts("done");']],
        release=[f"    free({name});" for name in allocated],
    )
