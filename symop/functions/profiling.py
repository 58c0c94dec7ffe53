"""Times the steps of a program, on copies of the shared variables."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import numpy as np

from symop.compile.options import Options
from symop.compile.pipeline import native_program
from symop.compile.programs import NativeProgram, NumpyProgram
from symop.graph.cell import Cell
from symop.graph.nodes import Array
from symop.graph.origin import Origin
from symop.inspect.explain import step_title
from symop.inspect.profile import Profile, Timing

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 200, 0.2

#: A name and the user's lines for each step, and what runs the steps once and gives the nanoseconds of a
#: clock before the first and after each, or None if the program does not serve these shapes.
_Trial = tuple[Sequence[tuple[str, Sequence[Origin]]], Callable[[], Sequence[int] | None]]


def profile(
    program: NativeProgram | NumpyProgram,
    options: Options,
    arguments: Sequence[Array],
    shared: Sequence[Array],
) -> Profile | None:
    """The times for these arguments and values of the shared variables, if the program serves them."""
    if not isinstance(program, NumpyProgram):
        steps, run = _native_trial(program, options, arguments, shared)
    else:
        steps = [(str(node.op), [node.origin]) for node in program.nodes]
        run = lambda: program.timed([*arguments, *shared])  # noqa: E731
    # The first run pays for the workspace, the threads and BLAS, and is not counted.
    if run() is None:
        return None
    clocks: list[Sequence[int]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(clocks) < _LEAST_RUNS or (len(clocks) < _MOST_RUNS and time.perf_counter() < deadline):
        clocks.append(run() or ())
    seconds = np.median(np.diff(clocks), axis=0) / 1e9
    timings = [Timing(name, float(s), origins) for (name, origins), s in zip(steps, seconds, strict=True)]
    return Profile(options.name, len(clocks), timings)


def _native_trial(
    program: NativeProgram, options: Options, arguments: Sequence[Array], shared: Sequence[Array]
) -> _Trial:
    """Builds the program once more, reading a clock between its steps."""
    graph, cells = program.generated.graph, [Cell(value) for value in shared]
    timed = native_program(graph, options, "list", cells=cells, timed=True)
    memory = timed.generated.memory
    steps = [(step_title(step), step.origins) for step in timed.generated.steps]
    if any(memory.owner(new) is not old for old, new in memory.commits.items()):
        steps.append(("copy updates to shared variables", []))
    variables = graph.inputs[len(arguments) :]
    updated = [
        (cell, value) for x, cell, value in zip(variables, cells, shared, strict=True) if x in graph.updates
    ]

    def run() -> Sequence[int] | None:
        # Every run starts from the same values, so that it takes the same paths.
        for cell, value in updated:
            if cell.shape == value.shape:
                np.copyto(cell.array, value)
                cell.mark_written()
            else:
                cell.set(value)
        return None if timed.run(arguments) is NotImplemented else timed.clock[: len(steps) + 1]

    return steps, run
