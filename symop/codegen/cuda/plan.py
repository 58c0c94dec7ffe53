"""The plan of a call on a GPU: what the host does, in order, and the calls that its kernels are made of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from symop.codegen.c.file import ProgramStep
from symop.codegen.cuda.steps import DeviceStep
from symop.codegen.plan.memory import MemoryPlan, Slot
from symop.graph.lengths import Length, Shape, Symbol
from symop.graph.nodes import Apply
from symop.graph.requirements import Requirement

#: The address of the record of a call's first failure.
FAILURE = Symbol(hint="failure")


class Base(Symbol):
    """The address of an array or of a slot of the workspace."""

    __slots__ = ()


class Turn(Symbol):
    """How many turns a loop has made."""

    __slots__ = ()


@dataclass(frozen=True)
class Address:
    """The place `offset` elements of `dtype` after `base`. With no dtype, it is `base` itself."""

    base: Base
    dtype: str | None
    offset: Length = 0


@dataclass(frozen=True)
class Strided:
    """An array in the device's memory. Its strides count elements."""

    address: Address
    shape: Shape
    strides: Shape


Argument: TypeAlias = "Address | Length | tuple[Length, ...] | None"


@dataclass(eq=False)
class Call:
    """A call of a device function by each of `blocks` blocks, `rounds` times over.

    If it can fail, `check` is the number, from 1, of its entry in `DevicePlan.failures`.
    """

    function: str
    arguments: Sequence[Argument]
    blocks: Length
    shared_bytes: int = 0
    rounds: Length = 1
    check: int = 0
    #: Whether it may share a kernel with other calls, which may write what it reads.
    sociable: bool = True
    owner: DeviceStep | None = None


@dataclass(eq=False)
class Run:
    """A launch of the `__global__` function `kernel`. Any counter `round` is among its parameters."""

    kernel: str
    blocks: Length
    parameters: Sequence[Length]
    rounds: Length = 1
    round: Turn | None = None
    can_fail: bool = False


@dataclass(eq=False)
class Product:
    """`result = alpha * a @ b + beta * result` by cuBLAS, after `prepare`. If it cannot, `otherwise` runs."""

    a: Strided
    b: Strided
    result: Strided
    alpha: float | Address
    beta: float | Address | None
    work: Length
    prepare: list[Step]
    otherwise: list[Step]


@dataclass(eq=False)
class Loop:
    """Runs `body` up to `limit` times. Before each turn `condition` runs, and writes whether to `go_on`.

    The number of turns made is written to `count`.
    """

    turn: Turn
    limit: Length | Address
    body: list[Step]
    condition: list[Step] = field(default_factory=list)
    go_on: Address | None = None
    count: Address | None = None
    owner: DeviceStep | None = None


@dataclass(eq=False)
class Branch:
    """Runs one of two lists of steps."""

    predicate: Address
    if_true: list[Step]
    if_false: list[Step]
    owner: DeviceStep | None = None


@dataclass(eq=False)
class Either:
    """A loop or a branch that is one kernel if `when` is not 0 and `requirements` hold."""

    when: Length
    requirements: Sequence[Requirement]
    run: Run
    otherwise: list[Step]


@dataclass(eq=False)
class Define:
    """Reads a length that depends on data from `source`, and writes it to `copy`."""

    symbol: Symbol
    source: Address
    copy: Address


@dataclass(eq=False)
class Host:
    """Downloads the inputs of `node` and performs it. A later `Collect` uploads the results."""

    node: Apply
    inputs: Sequence[Strided | Length]


@dataclass(eq=False)
class Collect:
    """Uploads what the last `Host` step computed."""

    node: Apply
    outputs: Sequence[Strided]


@dataclass(eq=False)
class Reserve:
    """Finds memory for slots, as soon as the lengths in their sizes are known."""

    slots: dict[Base, Slot] = field(default_factory=dict)


@dataclass(eq=False)
class Commit:
    """From here on shared variables are written, so nothing may have failed and nothing may interrupt."""


@dataclass(eq=False)
class Mark:
    """In a timed program, reads the clock once the device is done."""


Step: TypeAlias = (
    Call
    | Run
    | Product
    | Loop
    | Branch
    | Either
    | Define
    | Host
    | Collect
    | Reserve
    | Requirement
    | Commit
    | Mark
)


def parts_of(step: Step) -> list[list[Step]]:
    """The lists of steps inside one."""
    match step:
        case Loop():
            return [step.condition, step.body]
        case Branch():
            return [step.if_true, step.if_false]
        case Product():
            return [step.prepare, step.otherwise]
        case Either():
            return [[step.run], step.otherwise]
    return []


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """`steps`, and those inside them."""
    for step in steps:
        yield step
        for part in parts_of(step):
            yield from all_steps(part)


@dataclass
class DevicePlan:
    """The source, and what the runtime has to know to run it."""

    memory: MemoryPlan
    source: str = ""
    host: list[Step] = field(default_factory=list)
    #: Where each input (shared variables too), constant and result is. A late result is in a slot.
    inputs: list[Base] = field(default_factory=list)
    constants: list[Base] = field(default_factory=list)
    results: list[Base] = field(default_factory=list)
    #: The slots whose sizes follow from the arguments' shapes.
    slots: dict[Base, Slot] = field(default_factory=dict)
    failures: list[Callable[[int, int, int, str], Exception]] = field(default_factory=list)
    steps: list[ProgramStep] = field(default_factory=list)
