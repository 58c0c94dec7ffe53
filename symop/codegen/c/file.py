"""The C file under construction: what all the graphs of one program add to, and what the runtime is told."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from symop.codegen.c.templates import note_vectors
from symop.codegen.c.text import Code, Names, c_length, c_size
from symop.codegen.c.values import Headers
from symop.codegen.plan.memory import MemoryPlan, Slot
from symop.codegen.schedule.cpu.policy import THREADS, Schedule
from symop.graph.dtypes import c_type
from symop.graph.lengths import Length, Symbol, symbols_of, terms_of
from symop.graph.nodes import Apply, Constant
from symop.graph.requirements import Requirement
from symop.loops.definitions import Routine, Template
from symop.loops.expressions import Buffer

Callback = Literal["run", "measure", "collect"]

# What differs between kernels that do the same: comments, the kernel's number and the user's names.
_INCIDENTAL = re.compile(r"/\*.*?\*/|\b(\w+_v?|v\d+)\b|\bkernel\d+")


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
    #: For a loop or a cond, the plan of each of its graphs.
    inner_plans: list[MemoryPlan] = field(default_factory=list)
    #: For a kernel in C, the buffer that each slot of its scratch is for.
    workspace: dict[Buffer, Slot] = field(default_factory=dict)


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
    #: How many loops ask if the call is interrupted, and whether copies may stand in for cells meanwhile.
    pauses: int = 0
    stands_in: bool = False


class CFile:
    """The parts of the source, as they accumulate. `body` is that of symop_run."""

    def __init__(self, result: CProgram, vector_bytes: int) -> None:
        self.result, self.vector_bytes = result, vector_bytes
        self.names, self.headers, self.body = Names(), Headers(), Code(1)
        #: The functions that symop_run calls.
        self.kernels: list[str] = []
        self.kernel_count = 0
        self._kernel_by_text: dict[str, str] = {}
        #: The ids of the steps whose calls are in `kernels` and not in `body`.
        self.moved: set[int] = set()
        self.length_names: set[str] = set()
        self.templates: dict[tuple[str, tuple[tuple[str, str], ...]], None] = {}
        self.instances: dict[str, tuple[str, Template]] = {}
        self.lapack_sizes: list[Length] = []
        self.slot_numbers: dict[Slot, int] = {}
        #: For each length that depends on data, the line of `body` after which it may be used.
        self.defined_at: dict[Symbol, int] = {}

    def length(self, length: Length) -> str:
        """A length as C."""
        return c_length(length, self._symbol)

    def rough_length(self, length: Length) -> str:
        """A length as C in floating point, where a product cannot wrap around."""
        return c_length(length, lambda s: f"(f64){self._symbol(s)}")

    def _symbol(self, symbol: Symbol) -> str:
        if symbol is THREADS:
            return "call->runtime->threads"
        self.length_names.add(name := self.names.of(symbol, symbol.hint))
        return name

    def add_kernel(self, name: str, lines: Sequence[str]) -> None:
        """Defines a kernel, as another name for an earlier one if that has the same code."""
        numbers: dict[str, int] = {}
        text = _INCIDENTAL.sub(
            lambda found: f"${numbers.setdefault(found[1], len(numbers))}" if found[1] else "",
            "\n".join(lines),
        )
        if (twin := self._kernel_by_text.setdefault("".join(text.split()), name)) != name:
            lines = [*(line for line in lines if line.startswith("/*")), f"#define {name} {twin}", ""]
        self.kernels += lines

    def includes(self) -> list[str]:
        """The lines that bring in the headers and templates needed."""
        lines = [f"#define SO_VECTOR_BYTES {self.vector_bytes}", '#include "kernels.h"']
        for lanes in sorted(self.headers.vectors):
            for header in ("vector.h", "vector_math.h")[: 1 + (lanes in self.headers.maths)]:
                lines += [f"#define SO_LANES {lanes}", f'#include "{header}"']
        lines += self.headers.wrappers.values()
        for template, types in self.templates:
            lines += [f"#define {macro} {kind}" for macro, kind in types]
            lines += [f'#include "{template}"', *(f"#undef {macro}" for macro, _ in types)]
        lines += ['#include "interrupts.h"'] * bool(self.result.pauses)
        return lines + ['#include "op.h"'] * bool(self.instances)

    def slot_bytes(self, slot: Slot) -> str:
        """A slot's size as C."""
        size = c_size(slot.factors, self.length)
        return size if slot.copies == 1 else f"so_times(so_padded({size}), {self.length(slot.copies)})"

    def slot_address(self, slot: Slot) -> str:
        """Where a slot is. It joins the workspace when first asked for."""
        if slot not in self.slot_numbers:
            number = self.slot_numbers[slot] = len(self.slot_numbers)
            if slot.late:
                # Room is found as soon as the size is known, so that no later step can run short of it.
                needed = {s for n in (*slot.factors, slot.copies) for s in symbols_of(n)}
                line = max(self.defined_at[s] for s in needed if s in self.defined_at)
                self.body.lines[line] += (
                    f"\n    at[{number}] = so_reserve(&used, {self.slot_bytes(slot)});"
                    "\n    if (used > call->workspace_bytes) return so_ask_for_workspace(call, used);"
                )
        return f"(void *)(call->workspace + at[{self.slot_numbers[slot]}])"

    def broken(self, requirement: Requirement) -> str:
        """C that is true if a requirement does not hold."""
        relation = ">" if requirement.kind == "at_most" else "!="
        left, right = requirement.left, requirement.right
        test = f"{self.length(left)} {relation} {self.length(right)}"
        if any(
            len(monomial) > 1 or abs(factor) > 64 for monomial, factor in terms_of(left - right) if monomial
        ):
            test += f" || {self.rough_length(left)} {relation} {self.rough_length(right)}"
        return test

    def function_of(self, routine: Routine) -> str:
        """The name of a routine's function, whose template joins the program if it is not there yet."""
        if isinstance(template := routine.template, Template):
            note_vectors(template, self.headers, self.vector_bytes)
            # By its text, since the parameters 1 and 1.0 are equal in Python only.
            return self.instances.setdefault(repr(template), (f"so_op{len(self.instances) + 1}", template))[0]
        types = {macro: c_type(dtype) for macro, dtype in routine.types.items()}
        self.templates[template, tuple(types.items())] = None
        return routine.function.format(**types)
