"""A schedule: all that is chosen about how a kernel runs on a CPU. `statements.py` only carries it out."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from symop.codegen.schedule.cpu.searches import is_search
from symop.codegen.schedule.cpu.vectors import Run
from symop.graph.lengths import Length, Symbol
from symop.loops.expressions import Axis, Buffer, Expr, Function
from symop.loops.products import Product
from symop.loops.stages import Stage

#: The number of threads, which the runtime knows.
THREADS = Symbol(hint="threads")
#: Work is counted in sixteenths of a cycle, so that it can be a length.
TICKS = 16


@dataclass(frozen=True)
class Strip:
    """The rows in hand: `count` of them from `first`, and never more than `most`. `axes` are the stages'."""

    axes: Mapping[Stage, Axis]
    first: Symbol
    count: Length
    most: Length
    #: The rows of the chunk, in one turn of any outer loops.
    start: Symbol = field(default_factory=partial(Symbol, hint="first"))
    stop: Symbol = field(default_factory=partial(Symbol, hint="last"))


@dataclass(eq=False)
class Traversal:
    """A stage, with its loops from the outermost in, the one that is a vector loop, and its unrolled axes."""

    stage: Stage
    loops: list[Run]
    vector: Run
    unrolled: list[Axis]
    path: list[SharedLoop] = field(default_factory=list)
    #: As in a `Store`.
    streams: Length = 0
    #: Whether its sum is moved into a total now and then.
    carried: bool = False
    #: The large tables whose rows it fetches ahead.
    prefetched: Collection[Buffer] = ()
    #: What GEMM does inside its loops, for a tiled stage, and on how many threads.
    product: Product | None = None
    threads: Length = 1
    #: Where its packed factor stays from strip to strip, if that is the same for all.
    kept: Expr | None = None

    @property
    def sums(self) -> bool:
        """Whether it may accumulate in a local. Booleans, which are masks in a vector, may not."""
        return self.stage.combine is not None and self.stage.buffer.dtype != "bool" and not self.product

    @property
    def searches(self) -> bool:
        """Whether its vector loop stops at the first match."""
        return is_search(self.stage, self.vector)

    @property
    def summing_depth(self) -> int:
        """The depth from which all loops leave the written place alone, so that a local can accumulate."""
        depth = len(self.loops)
        while depth and self.sums and not self.stage.moves_with(self.loops[depth - 1][-1]):
            depth -= 1
        return depth

    @property
    def revisits(self) -> bool:
        """Whether it comes back to a place that it has written."""
        return any(not self.stage.moves_with(run[-1]) for run in self.loops[: self.summing_depth])


@dataclass(eq=False)
class SharedLoop:
    """Stages that share a loop over `axis`; or one stage that has no loops left, if that is None.

    The other fields are those of a `Loop`.
    """

    traversals: list[Traversal]
    axis: Axis | None
    branches: list[SharedLoop] = field(default_factory=list)
    lanes: int = 1
    copies: int = 1
    widest: int = 1
    long: bool = False


class Locals(NamedTuple):
    """An intermediate that is one variable for each index of its `kept` dimensions, inside `scope`."""

    kept: Sequence[int]
    scope: SharedLoop | None


class Scratch(NamedTuple):
    """An intermediate that is a smaller buffer, whose dimension `row` counts from the strip's first."""

    buffer: Buffer
    row: int | None


@dataclass
class Tree:
    """The loops that run some stages on one strip, and the home of each value that stays among them."""

    traversals: Sequence[Traversal]
    branches: Sequence[SharedLoop]
    homes: Mapping[Buffer, Locals | Scratch]
    strip: Strip | None
    #: 1, or a length that is 0 in the calls in which it does not run.
    when: Length = 1

    @property
    def scratch(self) -> list[Buffer]:
        """The intermediates that take memory."""
        return [home.buffer for home in self.homes.values() if isinstance(home, Scratch)]

    @property
    def lanes(self) -> set[int]:
        """The widths of its vector loops."""
        return {branch.lanes for traversal in self.traversals for branch in traversal.path} - {1}


@dataclass
class Blocks:
    """Rows go `length` at a time, `count` from `first`, between the clearing of some sums and their flush."""

    length: Length
    first: Symbol
    count: Symbol
    clear: Tree
    flush: Tree


@dataclass
class Rows:
    """A loop over `extent` rows, for each value of the `outer` axes, cut into `chunks` for the threads.

    Each thread has its own `scratch`. Every chunk but the first has its own copy of each of `accumulators`.
    """

    tree: Tree
    extent: Length
    outer: tuple[Axis, ...]
    chunks: Length
    scratch: list[Buffer]
    accumulators: dict[Buffer, Function]
    #: For each accumulator, the buffer in the workspace that holds the other chunks' copies.
    pools: dict[Buffer, Buffer]
    #: From the innermost out.
    blocks: Sequence[Blocks]
    #: As in `Steps`.
    until: Expr | None = None


@dataclass
class Schedule:
    """A kernel's nests, in order, and where the buffers besides its inputs and outputs are."""

    nests: list[Tree | Rows] = field(default_factory=list)
    #: Those on the stack, with their numbers of elements; and those in the workspace, with their copies.
    stack: dict[Buffer, int] = field(default_factory=dict)
    workspace: dict[Buffer, Length] = field(default_factory=dict)
    work: Length = 0
