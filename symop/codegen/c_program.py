"""Prints a whole graph as one C file with the two entry points of c_code/program.h."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from symop.codegen.c_kernel import print_kernel
from symop.codegen.c_regions import print_region
from symop.codegen.c_templates import ask_for_lapack, note_vectors, print_template
from symop.codegen.c_text import Code, Names, c_length, c_size, c_type, comment, origin_comments
from symop.codegen.c_values import Headers
from symop.codegen.kernel import Kernel
from symop.codegen.lowering import definition_of
from symop.codegen.memory_plan import MemoryPlan, Slot, runs_nothing
from symop.codegen.schedule import THREADS, TICKS, Schedule, schedule_kernel
from symop.graph.cell import aligned_copy
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import defined_symbol, found_lengths
from symop.graph.lengths import Length, Symbol, depends_on_data, product, symbols_of, terms_of
from symop.graph.nodes import Apply, Constant, Type, Variable
from symop.graph.region import RegionOp
from symop.graph.requirements import Requirement, take_ready
from symop.loops.definitions import Pointer, Routine, Stride, Template
from symop.loops.expressions import Buffer, itemsize

# What a step whose length depends on data is taken to cost, in operations.
_UNKNOWN_WORK = 2**20

Callback = Literal["run", "measure", "collect"]


@dataclass
class ProgramStep:
    """A node that runs, with the slots that it borrows. A kernel has a name and a schedule."""

    node: Apply
    scratch: list[Slot] = field(default_factory=list)
    name: str = ""
    schedule: Schedule | None = None
    #: Its lines in the source, from 0: those that define it, if it is a kernel, and those that run it.
    definition: range = range(0)
    call: range = range(0)
    #: For a loop or a cond, the steps inside it.
    inner: list[ProgramStep] = field(default_factory=list)
    #: For a step inside one, the plan of the graph that it belongs to.
    memory: MemoryPlan | None = None


@dataclass
class CProgram:
    """The source, and what the runtime has to know to call it."""

    source: str
    memory: MemoryPlan
    #: For each check that can fail, what makes the error from the three values that it reports.
    failures: list[Callable[[int, int, int], Exception]] = field(default_factory=list)
    #: The calls into Python. A node that finds lengths is run to "measure" them, and once its outputs have
    #: memory, a second call comes to "collect" its results.
    callbacks: list[tuple[Apply, Callback]] = field(default_factory=list)
    #: The m * n * k of each GEMM.
    products: list[Length] = field(default_factory=list)
    steps: list[ProgramStep] = field(default_factory=list)
    #: Where a timed program writes the time: before each step, and before and after its commit.
    clock: Constant | None = None


def print_program(graph: FunctionGraph, name: str, vector_bytes: int, timed: bool = False) -> CProgram:
    """The program for a graph in which every node that lowers to loops has become a kernel."""
    return _ProgramPrinter(graph, vector_bytes, timed).print(name)


class _ProgramPrinter:
    def __init__(self, graph: FunctionGraph, vector_bytes: int, timed: bool) -> None:
        self.graph, self.vector_bytes = graph, vector_bytes
        self.nodes = graph.toposort()
        self.memory = MemoryPlan(graph, self.nodes)
        self.result = CProgram("", self.memory)
        self.names, self.headers = Names(), Headers()
        self.body = Code(1)
        self.kernels: list[str] = []
        self.templates: dict[tuple[str, tuple[tuple[str, str], ...]], None] = {}
        self.instances: dict[str, tuple[str, Template]] = {}
        self.work: Length = 0
        self.lapack_sizes: list[Length] = []
        self.known: dict[Length, int] = {}
        self._pending = [r for r in graph.requirements if r.late]
        self._defined: set[Symbol] = set()
        self._defined_at: dict[Symbol, int] = {}
        self._declared: set[Variable] = set()
        self._slot_numbers: dict[Slot, int] = {}
        self._kernel_count = 0
        self._step = ProgramStep(graph.sink)
        #: In a region, where its inputs and results are.
        self._addresses: dict[str, Sequence[str]] = {}
        if timed:
            times = aligned_copy(np.zeros(len(self.nodes) + 2, np.int64))
            self.result.clock = Constant(Type("int64", times.shape), times, "clock")
            self.templates["clock.h", ()] = None

    def length(self, length: Length) -> str:
        return c_length(
            length, lambda s: "call->runtime->threads" if s is THREADS else self.names.of(s, s.hint)
        )

    def print(self, name: str) -> CProgram:
        shapes = [n for x in self.graph.inputs for n in x.type.shape]
        for position, length in enumerate(shapes):
            if isinstance(length, Symbol):
                self.known.setdefault(length, position)
        self._defined.update(n for n in shapes if isinstance(n, Symbol))
        self._steps(self.nodes, self.result.steps)
        self._read_clock(len(self.result.steps))
        self._return_late_results(len(shapes))
        self._commit()
        self._read_clock(len(self.result.steps) + 1)
        code = Code()
        code.line(comment(f"{name}: generated by symop"), *self._includes(), "")
        for function, template in self.instances.values():
            first_line = 1 + sum(1 + line.count("\n") for line in code.lines)
            code.line(*print_template(template, function, first_line, self.vector_bytes))
        kernels_at = len(code.lines)
        code.line(*self.kernels)
        self._lay_out(code)
        self._plan(code, shapes)
        with code.block("int symop_run(so_call *call)"):
            code.line(*self._lengths(), f"i64 at[{len(self._slot_numbers) or 1}];")
            code.line("SO_UNUSED i64 used = lay_out(call, at);")
            inputs, constants = len(self.graph.inputs), len(self.memory.constants)
            code.line(
                f"SO_UNUSED void **inputs = call->arrays, **constants = inputs + {inputs};",
                f"SO_UNUSED void **results = constants + {constants};",
            )
            body_at = len(code.lines)
            code.lines += self.body.lines
            code.line("return SO_OK;")
        self.result.source = "\n".join(code.lines) + "\n"
        self._locate_steps(code, kernels_at, body_at)
        return self.result

    def _steps(self, nodes: Sequence[Apply], steps: list[ProgramStep]) -> None:
        for node in nodes:
            self._step = step = ProgramStep(node, memory=self.memory if self.memory.around else None)
            if not runs_nothing(node):
                if steps is self.result.steps:
                    self._read_clock(len(steps))
                steps.append(step)
                defined, called = len(self.kernels), len(self.body.lines)
                step.scratch = self._run(node)
                step.definition = range(defined, len(self.kernels))
                step.call = range(called, len(self.body.lines))
            self.memory.release(node, step.scratch)

    def inner_graph(self, graph: FunctionGraph, inputs: Sequence[str], results: Sequence[str]) -> Length:
        """Prints a region's graph, which reads and writes at these addresses. Returns about its work."""
        around = (
            self.memory,
            self._addresses,
            self._declared,
            self._pending,
            self._defined,
            self._step,
            self.work,
        )
        nodes, mark = graph.toposort(), self.names.fresh("used_before")
        self.memory, self._addresses = (
            MemoryPlan(graph, nodes, self.memory),
            {"input": inputs, "result": results},
        )
        self._declared, self._pending, self._defined, self.work = (
            set(),
            list(graph.requirements),
            set(self._defined),
            0,
        )
        # Room for what depends on the graph's own data is given back after each run of it.
        grows = any(node.op.defines_length or found_lengths(node) for node in nodes)
        self.body.line(*[f"const i64 {mark} = used;"] * grows)
        self._check_ready()
        self._steps(nodes, self._step.inner)
        self._commit()
        self.body.line(*[f"used = {mark};"] * grows)
        work = self.work
        self.memory, self._addresses, self._declared, self._pending, self._defined, self._step, self.work = (
            around
        )
        return work

    def _locate_steps(self, code: Code, kernels_at: int, body_at: int) -> None:
        """Makes the steps' lines count from the top of the source. An entry of `code` may hold several."""
        starts = [0, *accumulate(text.count("\n") + 1 for text in code.lines)]
        pending = list(self.result.steps)
        while pending:
            pending += (step := pending.pop()).inner
            step.definition, step.call = (
                range(starts[at + span.start], starts[at + span.stop])
                for at, span in ((kernels_at, step.definition), (body_at, step.call))
            )

    def _read_clock(self, position: int) -> None:
        if self.result.clock is not None:
            self.body.line(f"{self.pointer(self.result.clock)}[{position}] = so_now();")

    def _includes(self) -> list[str]:
        lines = [f"#define SO_VECTOR_BYTES {self.vector_bytes}", '#include "kernels.h"']
        for lanes in sorted(self.headers.vectors):
            for header in ("vector.h", "vector_math.h")[: 1 + (lanes in self.headers.maths)]:
                lines += [f"#define SO_LANES {lanes}", f'#include "{header}"']
        lines += self.headers.wrappers.values()
        for template, types in self.templates:
            lines += [f"#define {macro} {kind}" for macro, kind in types]
            lines += [f'#include "{template}"', *(f"#undef {macro}" for macro, _ in types)]
        return lines + ['#include "op.h"'] * bool(self.instances)

    def _lengths(self) -> list[str]:
        return [f"SO_UNUSED const i64 {self.length(s)} = call->shapes[{i}];" for s, i in self.known.items()]

    def _slot_bytes(self, slot: Slot) -> str:
        size = c_size(slot.factors, self.length)
        return size if slot.copies == 1 else f"so_times(so_padded({size}), {self.length(slot.copies)})"

    def _lay_out(self, code: Code) -> None:
        code.line(comment("Where each slot of the workspace starts. Returns the bytes that they take."))
        with code.block("SO_INLINE i64 lay_out(const so_call *call, i64 *at)"):
            code.line(*self._lengths(), "i64 used = 0;")
            for slot, number in self._slot_numbers.items():
                if not slot.late:
                    code.line(f"at[{number}] = so_reserve(&used, {self._slot_bytes(slot)});")
            code.line("return used;")
        code.line("")

    def _broken(self, requirement: Requirement) -> str:
        """C that is true if a requirement does not hold."""
        relation = ">" if requirement.kind == "at_most" else "!="
        left, right = requirement.left, requirement.right
        test = f"{self.length(left)} {relation} {self.length(right)}"
        if any(
            len(monomial) > 1 or abs(factor) > 64 for monomial, factor in terms_of(left - right) if monomial
        ):
            # A product can wrap around in integers, and cannot in floating point.
            sides = (c_length(side, lambda s: f"(f64){self.length(s)}") for side in (left, right))
            test += " || " + f" {relation} ".join(sides)
        return test

    def _plan(self, code: Code, shapes: Sequence[Length]) -> None:
        tests = [
            f"call->shapes[{i}] != {self.length(n)}" for i, n in enumerate(shapes) if self.known.get(n) != i
        ]
        tests += [self._broken(r) for r in self.graph.requirements if not r.late]
        with code.block("int symop_plan(so_call *call)"):
            code.line(*self._lengths(), *(f"if ({test}) return SO_MISMATCH;" for test in tests))
            position = len(shapes)
            for x in self.memory.results:
                if not depends_on_data(*x.type.shape):
                    code.line(
                        *(
                            f"call->shapes[{position + i}] = {self.length(n)};"
                            for i, n in enumerate(x.type.shape)
                        )
                    )
                position += x.ndim
            code.line(
                f"i64 at[{len(self._slot_numbers) or 1}];",
                "call->workspace_bytes = lay_out(call, at);",
                f"call->work = {self.length(self.work)};",
                *ask_for_lapack(self.lapack_sizes, self.length),
                "return call->workspace_bytes < SO_HUGE ? SO_OK : SO_TOO_LARGE;",
            )
        code.line("")

    # Memory

    def _slot_address(self, slot: Slot) -> str:
        if slot not in self._slot_numbers:
            number = self._slot_numbers[slot] = len(self._slot_numbers)
            if slot.late:
                # Room is found as soon as the size is known, so that no later step can run short of it.
                needed = {s for n in (*slot.factors, slot.copies) for s in symbols_of(n)}
                line = max(self._defined_at[s] for s in needed if s in self._defined_at)
                self.body.lines[line] += (
                    f"\n    at[{number}] = so_reserve(&used, {self._slot_bytes(slot)});"
                    "\n    if (used > call->workspace_bytes) return so_ask_for_workspace(call, used);"
                )
        return f"(void *)(call->workspace + at[{self._slot_numbers[slot]}])"

    def pointer(self, variable: Variable) -> str:
        """The address of a variable's first element."""
        owner, offset = self.memory.owner(variable), self.memory.layout(variable).offset
        name = self.names.of(owner, owner.name or "")
        if owner not in self._declared:
            self._declared.add(owner)
            place = self.memory.place(owner)
            if isinstance(place, Slot):
                address = self._slot_address(place)
            else:
                kind, number = place
                address = self._addresses[kind][number] if kind in self._addresses else f"{kind}s[{number}]"
            local = not isinstance(place, Slot) and kind == "local"
            declarator = (
                f"{name}[{number}] __attribute__((aligned(64)))" if local else f"*const {name} = {address}"
            )
            self.body.line(f"{c_type(owner.dtype)} {declarator};")
        return name if offset == 0 else f"{name} + ({self.length(offset)})"

    # Nodes

    def _run(self, node: Apply) -> list[Slot]:
        """Prints one step. Returns the slots that it borrowed."""
        if isinstance(node.op, Kernel):
            return self._kernel(node, node.op)
        self.body.line(*origin_comments([node.origin]))
        if (symbol := defined_symbol(node.outputs[0])) is not None:
            self._define(symbol, node)
        elif isinstance(node.op, RegionOp):
            work = print_region(self, node)
            self._add_work(_UNKNOWN_WORK if work is None else work)
        elif isinstance(routine := definition_of(node), Routine):
            return self._routine(node, routine)
        else:
            self._host(node)
        return []

    def _add_work(self, work: Length) -> None:
        self.work += _UNKNOWN_WORK if depends_on_data(work) else work

    def _kernel(self, node: Apply, kernel: Kernel) -> list[Slot]:
        schedule = schedule_kernel(kernel, self.vector_bytes)
        self._kernel_count += 1
        printed = print_kernel(
            f"kernel{self._kernel_count}", kernel, schedule, self.headers, bool(self.memory.around)
        )
        self._step.name, self._step.schedule = printed.name, schedule
        self.kernels += [comment(f"kernel{self._kernel_count}: {kernel}"), *printed.lines]
        self._add_work(schedule.work if not isinstance(schedule.work, int) else schedule.work // TICKS * 4)
        variables: dict[Buffer | None, Variable] = dict(
            zip((*kernel.inputs, *kernel.outputs), (*node.inputs, *node.outputs), strict=True)
        )
        for output in node.outputs:
            self.pointer(output)
        slots = {
            buffer: self.memory.take((*buffer.shape, buffer.itemsize), printed.workspace[buffer])
            for buffer in printed.buffers
            if buffer in printed.workspace
        }
        pointers = [
            self._slot_address(slots[b]) if b in slots else self.pointer(variables[b])
            for b in printed.buffers
        ]
        self.body.line(
            f"{printed.name}({', '.join(['call', *pointers, *map(self.length, printed.symbols)])});"
        )
        return list(slots.values())

    def _define(self, symbol: Symbol, node: Apply) -> None:
        value = f"so_length(*({self.pointer(node.inputs[0])}))"
        self.body.line(f"SO_UNUSED const i64 {self.length(symbol)} = {value};")
        self.body.line(f"*{self.pointer(node.outputs[0])} = {self.length(symbol)};")
        self._note_defined(symbol)

    def _note_defined(self, symbol: Symbol) -> None:
        self._defined.add(symbol)
        self._check_ready()
        self._defined_at[symbol] = len(self.body.lines) - 1

    def _check_ready(self) -> None:
        for requirement in take_ready(self._pending, self._defined):
            sides = f"{self.length(requirement.left)}, {self.length(requirement.right)}"
            fail = f"so_fail(call, {len(self.result.failures)}, {sides})"
            self.body.line(f"if ({self._broken(requirement)}) return {fail};")
            self.result.failures.append(partial(_requirement_error, requirement))

    def _function_of(self, routine: Routine) -> str:
        """The name of a routine's function, whose template joins the program if it is not there yet."""
        if isinstance(template := routine.template, Template):
            note_vectors(template, self.headers, self.vector_bytes)
            # By its text, since the parameters 1 and 1.0 are equal in Python only.
            return self.instances.setdefault(repr(template), (f"so_op{len(self.instances) + 1}", template))[0]
        types = {macro: c_type(dtype) for macro, dtype in routine.types.items()}
        self.templates[template, tuple(types.items())] = None
        return routine.function.format(**types)

    def _routine(self, node: Apply, routine: Routine) -> list[Slot]:
        for output in node.outputs:
            self.pointer(output)
        slots = [self.memory.take((count, itemsize(dtype))) for dtype, count in routine.scratch]
        slots += [self.memory.take((n, itemsize(dtype)), THREADS) for dtype, n in routine.worker_scratch]

        def text(argument: Any) -> str:
            match argument:
                case None:
                    return "0"
                case tuple():
                    return f"(const i64[]){{{', '.join(map(text, argument)) or 0}}}"
                case Stride(position, axis):
                    return self.length(self.memory.layout(node.inputs[position]).strides[axis])
                case Pointer("scratch", position):
                    return self._slot_address(slots[position])
                case Pointer(role, position):
                    return self.pointer((node.inputs if role == "input" else node.outputs)[position])
            return self.length(argument)

        call = f"{self._function_of(routine)}({', '.join(['call', *map(text, routine.arguments)])})"
        if routine.error:
            self.body.line(f"if ({call}) return call->failure[0] = {len(self.result.failures)}, SO_FAILED;")
            self.result.failures.append(routine.error)
        else:
            self.body.line(f"{call};")
        self.lapack_sizes.append(routine.lapack_size)
        if routine.product_size != 0:
            self.result.products.append(routine.product_size)
        usual = routine.product_size + 4 * sum(product(x.type.shape) for x in (*node.inputs, *node.outputs))
        self._add_work(usual if routine.work is None else routine.work)
        return slots

    def _host(self, node: Apply) -> None:
        if not (found := found_lengths(node)):
            self._call_back(node, "run", [*node.inputs, *node.outputs])
            return
        array = self.names.fresh("found")
        self.body.line(f"i64 {array}[{len(found)}];")
        self._call_back(node, "measure", node.inputs, (array, [len(found)]))
        for i, symbol in enumerate(found):
            self.body.line(f"SO_UNUSED const i64 {self.length(symbol)} = {array}[{i}];")
            self._note_defined(symbol)
        self._call_back(node, "collect", node.outputs)

    def _call_back(
        self, node: Apply, kind: Callback, variables: Sequence[Variable], *more: tuple[str, Sequence[Length]]
    ) -> None:
        operands = [*((self.pointer(x), x.type.shape) for x in variables), *more]
        pointers = ", ".join(pointer for pointer, _ in operands)
        shapes = ", ".join(self.length(n) for _, shape in operands for n in shape) or "0"
        arguments = f"{len(self.result.callbacks)}, (void *[]){{{pointers}}}, (const i64[]){{{shapes}}}"
        self.body.line(f"if (call->callback(call, {arguments})) return SO_CALLBACK_FAILED;")
        self.result.callbacks.append((node, kind))

    def _return_late_results(self, position: int) -> None:
        for number, x in enumerate(self.memory.results):
            if depends_on_data(*x.type.shape):
                self.body.line(f"results[{number}] = {self.pointer(x)};")
                self.body.line(
                    *(f"call->shapes[{position + i}] = {self.length(n)};" for i, n in enumerate(x.type.shape))
                )
            position += x.ndim

    def _commit(self) -> None:
        for target, value in self.memory.commits.items():
            if self.memory.owner(value) is not target:
                size = c_size((*target.type.shape, itemsize(target.dtype)), self.length)
                self.body.line(f"__builtin_memcpy({self.pointer(target)}, {self.pointer(value)}, {size});")


def _requirement_error(requirement: Requirement, left: int, right: int, unused: int) -> Exception:
    return requirement.failure(left, right)
