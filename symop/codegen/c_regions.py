"""Prints scan, while_loop and cond as C control flow around their inner graphs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from symop.codegen.c_text import Code, Names, c_size, c_type
from symop.codegen.memory_plan import in_registers
from symop.control.branch import Cond
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.function_graph import FunctionGraph
from symop.graph.lengths import Length, product
from symop.graph.nodes import Apply, Variable
from symop.loops.expressions import itemsize


class GraphPrinter(Protocol):
    """What a region needs from the printer of the graph around it."""

    body: Code
    names: Names

    def length(self, length: Length) -> str:
        """A length as C."""

    def pointer(self, variable: Variable) -> str:
        """The address of a variable."""

    def inner_graph(self, graph: FunctionGraph, inputs: Sequence[str], results: Sequence[str]) -> Length:
        """Prints a graph that reads and writes at these addresses. Returns about how much work it does."""


def print_region(printer: GraphPrinter, node: Apply) -> Length | None:
    """Prints one node. Returns about how much work it does, if that can be told beforehand."""
    op, code = node.op, printer.body
    inputs = [_address(printer, x) for x in node.inputs]
    outputs = [printer.pointer(y) for y in node.outputs]
    control = node.inputs[0].type.value
    if isinstance(op, Cond):
        for start, final in zip(node.inputs[1:], node.outputs[: op.carries], strict=False):
            _initialise(printer, printer.pointer(final), start)
        parameters, results = [*outputs[: op.carries], *inputs[1 + op.carries :]], outputs[op.carries :]
        with code.block(f"if (*({inputs[0]}))"):
            work = printer.inner_graph(op.graphs[0], parameters, results)
        with code.block("else"):
            return work + printer.inner_graph(op.graphs[1], parameters, results)
    assert isinstance(op, Scan | While)
    with code.block():
        limit = f"*({inputs[0]})" if control is None else printer.length(control)
        carries = [
            _start_carry(printer, *both)
            for both in zip(node.inputs[1:], node.outputs[: op.carries], strict=False)
        ]
        turn = printer.names.fresh("turn")
        total: Length | None = None
        if isinstance(op, Scan):
            step = f"({limit} - 1 - {turn})" if op.reverse else turn
            _, sequences, _ = op.split(node.inputs[1:])
            with code.block(f"for (i64 {turn} = 0; {turn} < {limit}; {turn}++)"):
                current = [_element(printer, x, step) for x in sequences]
                results = [_element(printer, y, step) for y in node.outputs[op.carries :]]
                parameters = [*carries, *current, *op.split(inputs[1:])[2]]
                total = control * printer.inner_graph(op.graphs[0], parameters, results)
        else:
            parameters, go = [*carries, *inputs[1 + op.carries :]], printer.names.fresh("go_on")
            code.line(f"i64 {turn} = 0;")
            with code.block(f"for (b8 {go}[1]; {turn} < {limit}; {turn}++)"):
                with code.block():
                    printer.inner_graph(op.graphs[0], parameters, [go])
                code.line(f"if (!{go}[0]) break;")
                printer.inner_graph(op.graphs[1], parameters, [])
            code.line(f"*{outputs[-1]} = {turn};")
        for carry, final, address in zip(carries, node.outputs, outputs, strict=False):
            if carry != address:
                code.line(f"__builtin_memcpy({address}, {carry}, {_bytes(printer, final)});")
    return total


def _address(printer: GraphPrinter, variable: Variable) -> str:
    """Where an input is. A length is known by name, and has no memory unless a kernel stored it."""
    length = variable.type.value
    return printer.pointer(variable) if length is None else f"(i64[]){{{printer.length(length)}}}"


def _bytes(printer: GraphPrinter, variable: Variable) -> str:
    return c_size((*variable.type.shape, itemsize(variable.dtype)), printer.length)


def _element(printer: GraphPrinter, sequence: Variable, step: str) -> str:
    return f"{printer.pointer(sequence)} + {step} * ({printer.length(product(sequence.type.shape[1:]))})"


def _start_carry(printer: GraphPrinter, start: Variable, final: Variable) -> str:
    """Gives a carry its first value. A small one is a local array, and any other is the node's output."""
    address = printer.pointer(final)
    if count := in_registers(final.type.shape, itemsize(final.dtype)):
        address = printer.names.fresh("carry")
        printer.body.line(f"{c_type(final.dtype)} {address}[{count}] __attribute__((aligned(64)));")
    _initialise(printer, address, start)
    return address


def _initialise(printer: GraphPrinter, address: str, start: Variable) -> None:
    if start.type.value is not None:
        printer.body.line(f"*{address} = {printer.length(start.type.value)};")
    elif address != printer.pointer(start):
        printer.body.line(f"__builtin_memcpy({address}, {printer.pointer(start)}, {_bytes(printer, start)});")
