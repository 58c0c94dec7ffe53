"""Prints scan, while_loop and cond as C control flow around their inner graphs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from symop.codegen.c.file import CFile
from symop.codegen.c.text import Code, Names, c_size
from symop.codegen.plan.memory import in_registers
from symop.control.branch import Cond
from symop.control.repeat import While
from symop.control.sequence import Scan
from symop.graph.dtypes import c_type, itemsize
from symop.graph.function_graph import FunctionGraph
from symop.graph.lengths import Length, product, sum_of, terms_of
from symop.graph.nodes import Apply, Variable

#: What a step whose length depends on data is taken to cost, in operations.
UNKNOWN_WORK = 2**20
# As in c_code/runtime/interrupts.h.
_LEAST_PER_TURN, _WORK_PER_PAUSE = 1024, 2**22
_LIKELY_TURNS = 1024
# No estimate has a larger factor, so that it is a literal that C can read.
_MOST_WORK = 2**48


class Work(NamedTuple):
    """About how many operations something takes: as the plan is told, and with a guess at while loops."""

    planned: Length
    likely: Length


def total_work(works: Sequence[Work]) -> Work:
    """That of steps which run one after another."""
    return Work(sum_of(work.planned for work in works), sum_of(work.likely for work in works))


class GraphPrinter(Protocol):
    """What a region needs from the printer of the graph around it."""

    file: CFile
    body: Code
    names: Names
    #: How many of the routines printed so far do not say what they cost.
    unmeasured: int

    def length(self, length: Length) -> str:
        """A length as C."""

    def pointer(self, variable: Variable) -> str:
        """The address of a variable."""

    def inner_graph(self, graph: FunctionGraph, inputs: Sequence[str], results: Sequence[str]) -> Work:
        """Prints a graph that reads and writes at these addresses. Returns about how much work it does."""


def print_region(printer: GraphPrinter, node: Apply) -> Work:
    """Prints one node."""
    op, code = node.op, printer.body
    inputs = [_address(printer, x) for x in node.inputs]
    outputs = [printer.pointer(y) for y in node.outputs]
    control = node.inputs[0].type.value
    if isinstance(op, Cond):
        for start, final in zip(node.inputs[1:], node.outputs[: op.carries], strict=False):
            _initialise(printer, printer.pointer(final), start)
        parameters, results = [*outputs[: op.carries], *inputs[1 + op.carries :]], outputs[op.carries :]
        with code.block(f"if (*({inputs[0]}))"):
            first = printer.inner_graph(op.graphs[0], parameters, results)
        with code.block("else"):
            return total_work([first, printer.inner_graph(op.graphs[1], parameters, results)])
    assert isinstance(op, Scan | While)
    with code.block():
        limit = f"*({inputs[0]})" if control is None else printer.length(control)
        carries = [
            _start_carry(printer, *both)
            for both in zip(node.inputs[1:], node.outputs[: op.carries], strict=False)
        ]
        turn = printer.names.fresh("turn")
        code.line(f"i64 {turn} = 0;")
        if isinstance(op, Scan):
            step = f"({limit} - 1 - {turn})" if op.reverse else turn
            _, sequences, _ = op.split(node.inputs[1:])
            with _loop(printer, turn, limit, control) as each:
                current = [_element(printer, x, step) for x in sequences]
                results = [_element(printer, y, step) for y in node.outputs[op.carries :]]
                parameters = [*carries, *current, *op.split(inputs[1:])[2]]
                each.append(printer.inner_graph(op.graphs[0], parameters, results))
            total = Work(
                _limited(control * each[0].planned), _limited(control * (total_work(each).likely + 1))
            )
        else:
            parameters, go = [*carries, *inputs[1 + op.carries :]], printer.names.fresh("go_on")
            code.line(f"b8 {go}[1] = {{1}};")
            with _loop(printer, turn, limit, control, f"{go}[0] && ") as each:
                with code.block():
                    each.append(printer.inner_graph(op.graphs[0], parameters, [go]))
                code.line(f"if (!{go}[0]) break;")
                each.append(printer.inner_graph(op.graphs[1], parameters, []))
            code.line(f"*{outputs[-1]} = {turn};")
            total = Work(UNKNOWN_WORK, _limited(_LIKELY_TURNS * total_work(each).likely + _WORK_PER_PAUSE))
        for carry, final, address in zip(carries, node.outputs, outputs, strict=False):
            if carry != address:
                code.line(f"__builtin_memcpy({address}, {carry}, {_bytes(printer, final)});")
    return total


@contextmanager
def _loop(
    printer: GraphPrinter, turn: str, limit: str, turns: Length | None, going: str = ""
) -> Iterator[list[Work]]:
    """A loop that pauses now and then to ask if it is interrupted. Its body adds its work to the list."""
    code, pause, unmeasured = printer.body, printer.names.fresh("pause"), printer.unmeasured
    each: list[Work] = []
    with code.block(f"while ({going}{turn} < {limit})"):
        code.line(f"if ({turn} && so_interrupted(call)) return SO_INTERRUPTED;", f"const i64 {pause} = ")
        at = len(code.lines) - 2
        with code.block(f"for (; {turn} < {pause}; {turn}++)"):
            yield each
    work = total_work(each).planned + UNKNOWN_WORK // 4 * (printer.unmeasured > unmeasured)
    if (
        isinstance(turns, int)
        and isinstance(work, int)
        and turns * max(work, _LEAST_PER_TURN) <= _WORK_PER_PAUSE
    ):
        code.lines[at] = code.lines[at].partition("if")[0] + "/* Too short to be worth interrupting. */"
        code.lines[at + 1] += f"{limit};"
    else:
        code.lines[at + 1] += f"so_next_pause({turn}, {limit}, {printer.length(work)});"
        printer.file.result.pauses += 1


def _limited(work: Length) -> Length:
    return work if all(abs(factor) <= _MOST_WORK for _, factor in terms_of(work)) else _MOST_WORK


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
