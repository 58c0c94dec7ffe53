"""Prints the steps of one graph, the function's own or a region's, into the body of symop_run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from symop.codegen.c.file import Callback, CFile, ProgramStep
from symop.codegen.c.kernel import print_kernel
from symop.codegen.c.parts import MOST_UNSPLIT, PART_WEIGHT, move_to_part, weight
from symop.codegen.c.regions import UNKNOWN_WORK, Work, print_region, total_work
from symop.codegen.c.text import c_size, comment, origin_comments
from symop.codegen.fuse.lowering import definition_of
from symop.codegen.kernel import Kernel
from symop.codegen.plan.memory import MemoryPlan, Slot, runs_nothing
from symop.codegen.schedule.cpu.policy import THREADS, TICKS, schedule_kernel
from symop.control.branch import Cond
from symop.graph.dtypes import c_type, itemsize
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import defined_symbol, found_lengths
from symop.graph.lengths import Length, Symbol, depends_on_data, product
from symop.graph.nodes import Apply, Variable
from symop.graph.region import RegionOp, nested_nodes
from symop.graph.requirements import Requirement, take_ready
from symop.loops.definitions import Pointer, Routine, Stride, Template
from symop.loops.expressions import Buffer

T = TypeVar("T")


class StepPrinter:
    """Prints a graph whose memory is planned, and in which the symbols `defined` are known from the start.

    In a region, `addresses` gives those of each "input" and each "result".
    """

    def __init__(
        self,
        file: CFile,
        graph: FunctionGraph,
        memory: MemoryPlan,
        defined: Iterable[Symbol],
        addresses: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.file, self.memory, self._addresses = file, memory, addresses or {}
        self.body, self.names = file.body, file.names
        self.unmeasured = 0
        self._works: list[Work] = []
        # The function's own requirements on its arguments are for symop_plan to check.
        self._pending = [r for r in graph.requirements if r.late or memory.around]
        self._defined = set(defined)
        #: The names of the addresses that are in scope.
        self._declared: dict[Variable, str] = {}
        self._moves = 0  # An address that is declared again after a move needs another name.
        self._step = ProgramStep(graph.sink)
        self._in_parts = sum(weight(node, bool(memory.around)) for node in graph.nodes) > MOST_UNSPLIT
        self._tables = self._tabulate_addresses() if self._in_parts else []
        self._local_slots: dict[Variable, Slot] = {}

    @property
    def work(self) -> Length:
        """About how many operations the steps so far take."""
        return total_work(self._works).planned

    def length(self, length: Length) -> str:
        """A length as C."""
        return self.file.length(length)

    def run_all(self, nodes: Sequence[Apply], steps: list[ProgramStep]) -> None:
        """Prints `nodes`, and appends to `steps` those that do something."""
        start, stop = (0, 0) if self.memory.around else self._loops_in_commit(nodes)
        self._run_each(nodes[:start], steps)
        if start < stop:
            self._run_on_copies(nodes[start:stop], steps)
        self._run_each(nodes[stop:], steps)

    def _run_each(self, nodes: Sequence[Apply], steps: list[ProgramStep]) -> None:
        for node in self._by_parts(nodes, steps):
            self._step = step = ProgramStep(node, memory=self.memory if self.memory.around else None)
            if not runs_nothing(node):
                if steps is self.file.result.steps:
                    self.read_clock(len(steps))
                steps.append(step)
                defined, called = len(self.file.kernels), len(self.body.lines)
                step.scratch = self._run(node)
                step.definition = range(defined, len(self.file.kernels))
                step.call = range(called, len(self.body.lines))
            self.memory.release(node, step.scratch)

    def _by_parts(self, items: Sequence[T], steps: Sequence[ProgramStep] = ()) -> Iterator[T]:
        """Yields the items to be printed. In a large graph, their lines go into functions of their own."""
        position = 0
        while position < len(items):
            # A length must stay in scope for all the steps after the one that finds it.
            if not self._in_parts or _finds_length(items[position]):
                yield items[position]
                position += 1
                continue
            line, step, room = len(self.body.lines), len(steps), PART_WEIGHT
            outside, self._declared = self._declared, {}
            while position < len(items) and room > 0 and not _finds_length(item := items[position]):
                yield item
                position, room = position + 1, room - (weight(item, False) if isinstance(item, Apply) else 1)
            self._declared = outside
            move_to_part(self.file, line, steps[step:], self._tables)

    def _tabulate_addresses(self) -> list[str]:
        """Puts a region's addresses into arrays, which its parts are given. Returns their names."""
        tables = {kind: self.names.fresh(f"inner_{kind}s") for kind in self._addresses}
        for kind, addresses in self._addresses.items():
            self.body.line(f"SO_UNUSED void *{tables[kind]}[] = {{{', '.join(addresses) or 0}}};")
        self._addresses = {
            kind: [f"{tables[kind]}[{k}]" for k in range(len(addresses))]
            for kind, addresses in self._addresses.items()
        }
        return list(tables.values())

    def _overwritten(self, node: Apply) -> list[Variable]:
        """The shared variables that a node writes into."""
        return [
            x
            for x in map(self.memory.owner, node.outputs)
            if x in self.memory.commits and node.op.destroy_map
        ]

    def _loops_in_commit(self, nodes: Sequence[Apply]) -> tuple[int, int]:
        """The range of nodes from the first that writes a shared variable to the last loop, if any."""
        start = next((i for i, node in enumerate(nodes) if self._overwritten(node)), len(nodes))
        loops = [i for i in range(start, len(nodes)) if _has_loop(nodes[i])]
        return (start, loops[-1] + 1) if loops else (0, 0)

    def _run_on_copies(self, nodes: Sequence[Apply], steps: list[ProgramStep]) -> None:
        """Prints nodes that write shared variables. If their loops are long, copies stand in for those."""
        cells = dict.fromkeys(x for node in nodes for x in self._overwritten(node))
        at, pauses, earlier = len(self.body.lines), self.file.result.pauses, len(self._works)
        self.body.line("")
        self._forget(cells)
        self._run_each(nodes, steps)
        self._forget(cells)
        if self.file.result.pauses == pauses:
            return
        self.file.result.stands_in = True
        rows = ", ".join(f"{{{self._place(x)[1]}, {self._bytes(x)}, 0}}" for x in cells)
        work = self.file.rough_length(total_work(self._works[earlier:]).likely)
        self.body.lines[at] = (
            f"    so_overwritten overwritten[] = {{{rows}}};\n"
            f"    SO_TRY(so_stand_in(call, overwritten, {len(cells)}, used, {work}));"
        )
        self.body.line(f"so_write_back(call, overwritten, {len(cells)});")

    def _forget(self, moved: Iterable[Variable]) -> None:
        self._moves += 1
        for x in moved:
            self._declared.pop(x, None)

    def inner_graph(self, graph: FunctionGraph, inputs: Sequence[str], results: Sequence[str]) -> Work:
        """Prints a region's graph, which reads and writes at these addresses. Returns about its work."""
        nodes, mark = graph.toposort(), self.names.fresh("used_before")
        memory = MemoryPlan(graph, nodes, self.memory)
        self._step.inner_plans.append(memory)
        inner = StepPrinter(self.file, graph, memory, self._defined, {"input": inputs, "result": results})
        # Room for what depends on the graph's own data is given back after each run of it.
        grows = any(map(_finds_length, nodes))
        self.body.line(*[f"const i64 {mark} = used;"] * grows)
        inner._check_ready()
        inner.run_all(nodes, self._step.inner)
        inner.commit()
        self.body.line(*[f"used = {mark};"] * grows)
        self.unmeasured += inner.unmeasured
        return total_work(inner._works)

    def read_clock(self, position: int) -> None:
        """In a timed program, notes the time."""
        if self.file.result.clock is not None:
            self.body.line(f"{self.pointer(self.file.result.clock)}[{position}] = so_now();")

    def pointer(self, variable: Variable) -> str:
        """The address of a variable's first element."""
        owner, offset = self.memory.owner(variable), self.memory.layout(variable).offset
        if owner not in self._declared:
            name = self._declared[owner] = self.names.of((owner, self._moves), owner.name or "")
            place = self._place(owner)
            if isinstance(place, Slot):
                declarator = f"*const {name} = {self.file.slot_address(place)}"
            elif place[0] == "local":
                declarator = f"{name}[{place[1]}] __attribute__((aligned(64)))"
            else:
                kind, number = place
                address = self._addresses[kind][number] if kind in self._addresses else f"{kind}s[{number}]"
                declarator = f"*const {name} = {address}"
            self.body.line(f"{c_type(owner.dtype)} {declarator};")
        return self._declared[owner] if offset == 0 else f"{self._declared[owner]} + ({self.length(offset)})"

    def _place(self, owner: Variable) -> Any:
        """As `MemoryPlan.place`. A local array would end with the part that it is in, and so gets a slot."""
        place = self.memory.place(owner)
        if not self._in_parts or isinstance(place, Slot) or place[0] != "local":
            return place
        if owner not in self._local_slots:
            self._local_slots[owner] = self.memory.take((place[1], itemsize(owner.dtype)))
        return self._local_slots[owner]

    def _bytes(self, variable: Variable) -> str:
        return c_size((*variable.type.shape, itemsize(variable.dtype)), self.length)

    def _run(self, node: Apply) -> list[Slot]:
        """Prints one step. Returns the slots that it borrowed."""
        if isinstance(node.op, Kernel):
            return self._kernel(node, node.op)
        self.body.line(*origin_comments([node.origin]))
        if (symbol := defined_symbol(node.outputs[0])) is not None:
            self._define(symbol, node)
        elif isinstance(node.op, RegionOp):
            self._add_work(*print_region(self, node))
        elif isinstance(routine := definition_of(node), Routine):
            return self._routine(node, routine)
        else:
            self._host(node)
        return []

    def _add_work(self, work: Length, likely: Length | None = None) -> None:
        planned = UNKNOWN_WORK if depends_on_data(work) else work
        self._works.append(Work(planned, work if likely is None else likely))

    def _kernel(self, node: Apply, kernel: Kernel) -> list[Slot]:
        schedule = schedule_kernel(kernel, self.file.vector_bytes)
        self.file.kernel_count += 1
        inline = self.memory.around is not None and not self._in_parts
        printed = print_kernel(f"kernel{self.file.kernel_count}", kernel, schedule, self.file.headers, inline)
        self._step.name, self._step.schedule = printed.name, schedule
        self.file.add_kernel(printed.name, [comment(f"{printed.name}: {kernel}"), *printed.lines])
        self._add_work(schedule.work if not isinstance(schedule.work, int) else schedule.work // TICKS * 4)
        variables: dict[Buffer | None, Variable] = dict(
            zip((*kernel.inputs, *kernel.outputs), (*node.inputs, *node.outputs), strict=True)
        )
        for output in node.outputs:
            self.pointer(output)
        slots = self._step.workspace = {
            buffer: self.memory.take((*buffer.shape, buffer.itemsize), printed.workspace[buffer])
            for buffer in printed.buffers
            if buffer in printed.workspace
        }
        pointers = [
            self.file.slot_address(slots[b]) if b in slots else self.pointer(variables[b])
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
        self.file.defined_at[symbol] = len(self.body.lines) - 1

    def _check_ready(self) -> None:
        for requirement in take_ready(self._pending, self._defined):
            sides = f"{self.length(requirement.left)}, {self.length(requirement.right)}"
            fail = f"so_fail(call, {len(self.file.result.failures)}, {sides})"
            self.body.line(f"if ({self.file.broken(requirement)}) return {fail};")
            self.file.result.failures.append(partial(_requirement_error, requirement))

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
                    return self.file.slot_address(slots[position])
                case Pointer(role, position):
                    return self.pointer((node.inputs if role == "input" else node.outputs)[position])
            return self.length(argument)

        call = f"{self.file.function_of(routine)}({', '.join(['call', *map(text, routine.arguments)])})"
        if routine.error:
            self.body.line(
                f"if ({call}) return call->failure[0] = {len(self.file.result.failures)}, SO_FAILED;"
            )
            self.file.result.failures.append(routine.error)
        else:
            self.body.line(f"{call};")
        self.file.lapack_sizes.append(routine.lapack_size)
        if routine.product_size != 0:
            self.file.result.products.append(routine.product_size)
        usual = routine.product_size + 4 * sum(product(x.type.shape) for x in (*node.inputs, *node.outputs))
        self.unmeasured += routine.work is None and isinstance(routine.template, Template)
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
        arguments = f"{len(self.file.result.callbacks)}, (void *[]){{{pointers}}}, (const i64[]){{{shapes}}}"
        self.body.line(f"if (call->callback(call, {arguments})) return SO_CALLBACK_FAILED;")
        self.file.result.callbacks.append((node, kind))

    def return_late_results(self, position: int) -> None:
        """Hands over the results whose shapes depend on data. Theirs start at `position` in call->shapes."""
        for number, x in enumerate(self.memory.results):
            if depends_on_data(*x.type.shape):
                self.body.line(f"results[{number}] = {self.pointer(x)};")
                self.body.line(
                    *(f"call->shapes[{position + i}] = {self.length(n)};" for i, n in enumerate(x.type.shape))
                )
            position += x.ndim

    def commit(self) -> None:
        """Copies in the updates that were not made in place."""
        copied = [(x, new) for x, new in self.memory.commits.items() if self.memory.owner(new) is not x]
        self._in_parts |= self.memory.around is None and len(copied) > MOST_UNSPLIT
        for x, new in self._by_parts(copied):
            self.body.line(f"__builtin_memcpy({self.pointer(x)}, {self.pointer(new)}, {self._bytes(x)});")


def _finds_length(item: object) -> bool:
    return isinstance(item, Apply) and (item.op.defines_length or bool(found_lengths(item)))


def _has_loop(node: Apply) -> bool:
    inner = (
        [n for graph in node.op.graphs for n in nested_nodes(graph)] if isinstance(node.op, Cond) else [node]
    )
    return any(isinstance(n.op, RegionOp) and not isinstance(n.op, Cond) for n in inner)


def _requirement_error(requirement: Requirement, left: int, right: int, unused: int) -> Exception:
    return requirement.failure(left, right)
