"""Turns the nodes of one graph, the function's own or a region's, into the steps of a plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from symop.codegen.c.text import comment, origin_comments
from symop.codegen.cuda import plan
from symop.codegen.cuda.job_text import print_job
from symop.codegen.cuda.plan import Address, Base, Call, DevicePlan, Step, Strided
from symop.codegen.cuda.regions import plan_region
from symop.codegen.cuda.steps import DeviceStep
from symop.codegen.kernel import Kernel
from symop.codegen.plan.memory import MemoryPlan, Slot, runs_nothing
from symop.codegen.schedule.gpu.jobs import Strips, Tiles
from symop.codegen.schedule.gpu.policy import DeviceSchedule, schedule_kernel
from symop.codegen.schedule.gpu.sweeps import Aliases
from symop.graph.dtypes import c_type, itemsize
from symop.graph.function_graph import FunctionGraph
from symop.graph.interpreter import defined_symbol, found_lengths
from symop.graph.lengths import Length, Symbol, depends_on_data, product, symbols_of
from symop.graph.nodes import Apply, Constant, Shared, Variable
from symop.graph.region import RegionOp
from symop.graph.requirements import take_ready
from symop.loops.definitions import Pointer, Stride, Template
from symop.loops.expressions import Buffer, Expr, Helper, Point, load
from symop.loops.launches import BLOCK_THREADS, DeviceRoutine, blocks_for
from symop.loops.stages import filling
from symop.tensor.products import Gemm, MatMul

_COPIED_PER_BLOCK = 4 * BLOCK_THREADS


class Draft:
    """What all the graphs of one program add to. A `timed` one marks the clock between its steps."""

    def __init__(self, result: DevicePlan, timed: bool) -> None:
        self.result, self.timed = result, timed
        #: The lines of the device functions of each kernel, and the files and templates that routines use.
        self.functions: list[tuple[DeviceStep, list[str]]] = []
        self.files: dict[str, None] = {}
        self.instances: dict[str, tuple[str, Template]] = {}
        self.kernel_count = 0
        self._bases: dict[Slot, Base] = {}
        #: For each length that depends on data, in the order of the plan, the step after its definition.
        self.reserves: dict[Symbol, plan.Reserve] = {}

    def base_of(self, slot: Slot) -> Base:
        """Where a slot is. It joins the workspace when first asked for."""
        if slot not in self._bases:
            base = self._bases[slot] = Base(hint=f"slot{len(self._bases)}")
            needed = {s for n in slot.factors for s in symbols_of(n)} if slot.late else ()
            waits = [reserve for symbol, reserve in self.reserves.items() if symbol in needed]
            (waits[-1].slots if waits else self.result.slots)[base] = slot
        return self._bases[slot]

    def constant(self, number: int) -> Base:
        """Where a constant is."""
        bases = self.result.constants
        bases += [Base(hint="constant") for _ in range(len(bases), number + 1)]
        return bases[number]


class Planner:
    """Plans a graph whose memory is planned, and in which the symbols `defined` are known from the start.

    `addresses` gives that of each "input" and each "result" when it is called.
    """

    def __init__(
        self,
        draft: Draft,
        graph: FunctionGraph,
        memory: MemoryPlan,
        defined: Iterable[Symbol],
        addresses: Mapping[str, Sequence[Callable[[Planner], Address]]],
    ) -> None:
        self.draft, self.memory, self._addresses = draft, memory, addresses
        self.steps: list[Step] = []
        # The function's own requirements on its arguments are checked before the plan starts.
        self._pending = [r for r in graph.requirements if r.late or memory.around]
        self._defined = set(defined)
        self._owners: dict[Variable, Address] = {}
        self._committing = memory.around is not None
        self.step = DeviceStep(graph.sink)

    def run_all(self, nodes: Sequence[Apply], steps: list[Any]) -> None:
        """Plans `nodes` and the updates, and appends to `steps` the nodes that do something."""
        marks = [plan.Mark()] * (self.draft.timed and not self.memory.around)
        self._check_ready()
        for node in nodes:
            self.step = DeviceStep(node, memory=self.memory if self.memory.around else None)
            if not runs_nothing(node):
                self.steps += marks
                steps.append(self.step)
                if any(isinstance(self.memory.owner(y), Shared) for y in node.outputs):
                    self._start_commit()
                self._run(node)
            self.memory.release(node, self.step.scratch)
        self.steps += marks
        self.step = DeviceStep(self.step.node)
        for target, value in self.memory.commits.items():
            if self.memory.owner(value) is not target:
                self._start_commit()
                self.copy(self.address(target), value)
        self._start_commit()
        self.steps += marks

    def _start_commit(self) -> None:
        if not self._committing:
            self._committing = True
            self.steps.append(plan.Commit())

    def inner_graph(
        self, graph: FunctionGraph, inputs: Sequence[Address | Variable], results: Sequence[Address]
    ) -> list[Step]:
        """The steps of a region's graph, which reads and writes at these addresses, or variables."""

        def found(place: Address | Variable, inner: Planner) -> Address:
            if isinstance(place, Address):
                return place
            if place.type.value is None:
                return self.address(place)
            # A length is known by name, and has no memory until something asks for it.
            address = inner.own_memory("int64")
            inner.copy(address, place)
            return address

        nodes = graph.toposort()
        memory = MemoryPlan(graph, nodes, self.memory, has_locals=False)
        self.step.inner_plans.append(memory)
        places = {"input": inputs, "result": results}
        addresses = {kind: [partial(found, place) for place in each] for kind, each in places.items()}
        inner = Planner(self.draft, graph, memory, self._defined, addresses)
        inner.run_all(nodes, self.step.inner)
        return inner.steps

    # Memory

    def address(self, variable: Variable) -> Address:
        """That of a variable's first element."""
        owner = self.memory.owner(variable)
        if owner not in self._owners:
            place = self.memory.place(owner)
            if isinstance(place, Slot):
                self._owners[owner] = Address(self.draft.base_of(place), owner.dtype)
            elif place[0] == "constant":
                self._owners[owner] = Address(self.draft.constant(place[1]), owner.dtype)
            else:
                self._owners[owner] = self._addresses[place[0]][place[1]](self)
        start = self._owners[owner]
        return Address(start.base, variable.dtype, start.offset + self.memory.layout(variable).offset)

    def own_memory(self, dtype: str) -> Address:
        """An element that nothing else ever uses."""
        self.memory.slots.append(slot := Slot((itemsize(dtype),)))
        return Address(self.draft.base_of(slot), dtype)

    def _borrow(self, dtype: str, *shape: Length) -> Address:
        self.step.scratch.append(slot := self.memory.take((*shape, itemsize(dtype))))
        return Address(self.draft.base_of(slot), dtype)

    def _strided(self, variable: Variable) -> Strided:
        return Strided(self.address(variable), variable.type.shape, self.memory.layout(variable).strides)

    def copy(self, target: Address, source: Variable) -> None:
        """Copies a dense array or a length, unless it is there already."""
        kind = c_type(source.dtype)
        if source.type.value is not None:
            self.steps.append(Call(f"so_set<{kind}>", [target, source.type.value], 1, owner=self.step))
        elif (address := self.address(source)) != target:
            count = product(source.type.shape)
            blocks = blocks_for(count, _COPIED_PER_BLOCK)
            self.steps.append(Call(f"so_copy<{kind}>", [target, address, count], blocks, owner=self.step))

    # Nodes

    def _run(self, node: Apply) -> None:
        op = node.op
        if isinstance(op, Kernel):
            self._kernel(node, op)
        elif (symbol := defined_symbol(node.outputs[0])) is not None:
            self.step.kind, self.step.transfers = "length", ["the host waits for it, and reads 8 bytes"]
            self.steps.append(plan.Define(symbol, *map(self.address, (node.inputs[0], node.outputs[0]))))
            self._note_defined([symbol])
        elif isinstance(op, RegionOp):
            plan_region(self, node)
        elif (routine := op.cuda_lowering(node)) is not None:
            self.step.kind = "CUDA routine"
            calls = self._routine(node, routine)
            self.steps += [self._product(node, calls)] if isinstance(op, MatMul | Gemm) else calls
        else:
            self._host(node)

    def _kernel(self, node: Apply, kernel: Kernel) -> None:
        self.draft.kernel_count += 1
        self.step.name = f"kernel{self.draft.kernel_count}"
        pairs = zip((*kernel.inputs, *kernel.outputs), (*node.inputs, *node.outputs), strict=True)
        places = {buffer: self.address(x) for buffer, x in pairs if buffer is not None}
        title = [comment(f"{self.step.name}: {kernel}"), *origin_comments(n.origin for n in kernel.nodes)]
        self.steps += self._jobs(self.step.name, schedule_kernel(kernel), places, title)

    def _jobs(
        self, name: str, schedule: DeviceSchedule, places: dict[Buffer, Address], lines: list[str]
    ) -> list[Step]:
        calls: list[Step] = []
        places.update((b, self._borrow(b.dtype, *b.shape)) for b in dict.fromkeys(schedule.temporaries))
        conditional: dict[Length, dict[Buffer, Address]] = {}
        for number, job in enumerate(schedule.jobs, 1):
            function = name + f"_{number}" * (len(schedule.jobs) > 1)
            alone = not self.memory.around and job.blocks != 1
            printed = print_job(function, job, schedule.aliases.memory, alone)
            lines += printed.lines
            # What a job that may not run is the first to use has no size unless it does run.
            own = places if job.when == 1 else conditional.setdefault(job.when, {})
            for buffer in printed.buffers:
                if buffer not in places and buffer not in own:
                    own[buffer] = self._borrow(buffer.dtype, job.when, *buffer.shape)
            arguments: list[Any] = [*(places.get(b) or own[b] for b in printed.buffers), *printed.lengths]
            shared = job.shared_bytes if isinstance(job, Strips) else 0
            calls.append(
                Call(function, arguments, job.when * job.blocks, shared, sociable=not alone, owner=self.step)
            )
            self.step.launches.append(_described(job))
        self.draft.functions.append((self.step, lines))
        return calls

    def _routine(self, node: Apply, routine: DeviceRoutine) -> list[Step]:
        addresses = {"output": [self.address(y) for y in node.outputs]}
        addresses["scratch"] = [self._borrow(dtype, count) for dtype, count in routine.scratch]
        prefix = ""
        if isinstance(template := routine.template, Template):
            # By its text, since the parameters 1 and 1.0 are equal in Python only.
            fresh = f"so_op{len(self.draft.instances) + 1}", template
            prefix = self.draft.instances.setdefault(repr(template), fresh)[0] + "::"
        else:
            self.draft.files[template] = None
        failures = self.draft.result.failures
        failures += [routine.error] if routine.error else []

        def value(argument: Any) -> Any:
            match argument:
                case tuple():
                    return tuple(map(value, argument))
                case Stride(position, axis):
                    return self.memory.layout(node.inputs[position]).strides[axis]
                case Pointer("input", position):
                    return self.address(node.inputs[position])
                case Pointer(role, position):
                    return addresses[role][position]
            return argument

        return [
            Call(
                prefix + launch.function,
                [value(argument) for argument in launch.arguments],
                launch.blocks,
                launch.shared_bytes,
                launch.rounds,
                len(failures) if launch.can_fail and routine.error else 0,
                owner=self.step,
            )
            for launch in routine.launches
        ]

    def _product(self, node: Apply, own: list[Step]) -> plan.Product:
        """The call of cuBLAS, which adds to what its result holds."""
        self.step.kind = "GEMM"
        result, prepare = self._strided(node.outputs[0]), []
        factors, scales = node.inputs, [1.0, None]
        if isinstance(node.op, Gemm):
            addend, *factors = node.inputs[:3]
            scales = [float(x.data) if isinstance(x, Constant) else self.address(x) for x in node.inputs[3:]]  # type: ignore[misc]
            if any(isinstance(scale, Address) for scale in scales):
                self.step.transfers.append("for cuBLAS, the host waits for a scale and reads it")
            if not node.op.inplace:
                prepare = self._broadcast(self._strided(addend), result)
        a, b = map(self._strided, factors)
        work = product(result.shape) * a.shape[-1]
        return plan.Product(a, b, result, scales[0], scales[1], work, prepare, own)  # type: ignore[arg-type]

    def _broadcast(self, source: Strided, target: Strided) -> list[Step]:
        dtype = str(target.address.dtype)
        flat, dense = Buffer("addend", dtype, (Symbol(),)), Buffer("result", dtype, target.shape)

        def element(point: Point) -> Expr:
            return load(flat, [sum(i * n for i, n in zip(point[::-1], source.strides[::-1], strict=False))])

        schedule = DeviceSchedule(Aliases({}))
        schedule.add_stage(filling(dense, element))
        places = {flat: source.address, dense: target.address}
        return self._jobs(f"addend{len(self.draft.functions)}", schedule, places, [])

    def _host(self, node: Apply) -> None:
        self.step.kind, self.step.uploads = "on the host", node.outputs
        self.step.downloads = [x for x in node.inputs if x.type.value is None]
        inputs = [self._strided(x) if x.type.value is None else x.type.value for x in node.inputs]
        self.steps.append(plan.Host(node, inputs))
        if found := found_lengths(node):
            self._note_defined(list(found))
        self.steps.append(plan.Collect(node, [self._strided(y) for y in node.outputs]))

    def _note_defined(self, symbols: Sequence[Symbol]) -> None:
        self._defined.update(symbols)
        self._check_ready()
        self.steps.append(reserve := plan.Reserve())
        for symbol in symbols:
            self.draft.reserves.pop(symbol, None)
            self.draft.reserves[symbol] = reserve

    def _check_ready(self) -> None:
        self.steps += take_ready(self._pending, self._defined)


def make_draft(graph: FunctionGraph, timed: bool) -> Draft:
    """The plan for a graph in which every node that lowers to loops has become a kernel, as yet of calls."""
    nodes = graph.toposort()
    draft = Draft(result := DevicePlan(MemoryPlan(graph, nodes)), timed)
    result.inputs = [Base(hint=x.name or "input") for x in graph.inputs]
    result.results = [Base(hint=y.name or "result") for y in result.memory.results]

    def at(base: Base) -> Callable[[Planner], Address]:
        return lambda planner: Address(base, None)

    addresses = {"input": list(map(at, result.inputs)), "result": list(map(at, result.results))}
    planner = Planner(draft, graph, result.memory, graph.given_symbols, addresses)
    planner.run_all(nodes, result.steps)
    for number, y in enumerate(result.memory.results):
        if depends_on_data(*y.type.shape):
            result.results[number] = planner.address(y).base
    result.host = planner.steps
    return draft


def _described(job: Tiles | Strips) -> str:
    def counted(count: Length, noun: str) -> str:
        return f"{count} {noun}{'s' * (count != 1)}" if isinstance(count, int) else f"{noun}s"

    if isinstance(job, Strips):
        strips = f"strips of {counted(job.length, 'row')}, " * (job.rows != 1)
        what = f"{strips}{counted(len(job.body), 'sweep')}, {job.shared_bytes:,} bytes of shared memory"
    elif job.sweep.term is None:
        what = "a map"
    else:
        what = f"a reduction by teams of {counted(job.sweep.team, 'thread')}"
    sweeps = job.body if isinstance(job, Strips) else [job.sweep]
    atomics = ", with atomics" * any(member.atomic for sweep in sweeps for member in sweep.members)
    blocks = f", on {counted(job.blocks, 'block')}" * isinstance(job.blocks, int)
    rows = "if" if isinstance(job.when, Helper) else "unless"
    return what + atomics + blocks + f" ({rows} the rows are few and long)" * (job.when != 1)
