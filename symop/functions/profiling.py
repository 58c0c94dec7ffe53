"""Times the steps of a program, on copies of the shared variables."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symop.codegen.plan.cpu import CpuPlan
from symop.codegen.plan.steps import Plan, ProgramStep, nested_steps
from symop.compile.options import Options
from symop.compile.pipeline import native_program
from symop.compile.programs import NativeProgram, NumpyProgram
from symop.graph.cell import Cell
from symop.graph.lengths import Symbol
from symop.graph.nodes import Apply, Array
from symop.inspect import costs
from symop.inspect.explain import step_title
from symop.inspect.profile import Profile, Timing

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 3, 200, 0.2
#: For each step inside a region: the nanoseconds that it took in a call, and how often it ran.
_Tallies = Mapping[ProgramStep, tuple[float, float]]


def profile(
    program: NativeProgram | NumpyProgram,
    options: Options,
    arguments: Sequence[Array],
    shared: Sequence[Array],
    lengths: Mapping[Symbol, int],
) -> Profile:
    """The times for these arguments and values of the shared variables, which have these `lengths`."""
    shapes = [array.shape for array in (*arguments, *shared)]
    if isinstance(program, NumpyProgram):
        runs, seconds = _medians(lambda: np.diff(program.timed([*arguments, *shared], lengths)) / 1e9)
        timings = [
            Timing(str(node.op), float(s), [node.origin], node.origin, *_work(node, lengths, 1))
            for node, s in zip(program.nodes, seconds, strict=True)
        ]
        return Profile(options.name, runs, timings, shapes)
    plan, run = _timed(program, options, arguments, shared)
    runs, seconds = _medians(lambda: np.diff(run()[: len(plan.steps) + 2]) / 1e9)
    tallies = _tallies(plan, run)
    timings = [
        _timing(step, float(s), 1, tallies, lengths) for step, s in zip(plan.steps, seconds, strict=False)
    ]
    if any(plan.memory.owner(new) is not old for old, new in plan.memory.commits.items()):
        timings.append(Timing("copy updates to shared variables", float(seconds[-1]), []))
    return Profile(options.name, runs, timings, shapes)


def _medians(sample: Callable[[], Array]) -> tuple[int, Array]:
    """How many samples there was time for, and their medians."""
    # The first run pays for the workspace, the threads and BLAS, and is not counted.
    sample()
    samples: list[Array] = []
    deadline = time.perf_counter() + _SECONDS
    while len(samples) < _LEAST_RUNS or (len(samples) < _MOST_RUNS and time.perf_counter() < deadline):
        samples.append(sample())
    return len(samples), np.median(samples, axis=0)


def _timed(
    program: NativeProgram, options: Options, arguments: Sequence[Array], shared: Sequence[Array]
) -> tuple[Plan, Callable[[], Sequence[int]]]:
    """Builds the program once more, reading a clock between its steps. Returns what runs it for the clock."""
    graph, cells = program.generated.graph, [Cell(value) for value in shared]
    timed = native_program(graph, options, "list", cells=cells, timed=True)
    variables = graph.inputs[len(arguments) :]
    updated = [
        (cell, value) for x, cell, value in zip(variables, cells, shared, strict=True) if x in graph.updates
    ]

    def run() -> Sequence[int]:
        # Every run starts from the same values, so that it takes the same paths.
        for cell, value in updated:
            if cell.shape == value.shape:
                np.copyto(cell.array, value)
                cell.mark_written()
            else:
                cell.set(value)
        timed.run(arguments)
        return timed.clock

    return timed.generated, run


def _tallies(plan: Plan, run: Callable[[], Any]) -> _Tallies:
    """Further runs, which read the clock inside regions too. The time that a reading takes is taken off."""
    if not isinstance(plan, CpuPlan) or plan.tallies is None or not plan.tallied:
        return {}
    memory = plan.tallies.data

    def sample() -> Array:
        memory[:], memory[0, 0] = 0, 1
        run()
        return memory.copy()

    _, (idle, readings), *totals = _medians(sample)[1]
    each = idle / max(readings, 1)
    # No step takes less than a nanosecond, whatever the noise.
    return {
        step: (max(totals[k][0] - each * totals[k][1], totals[k][1]), totals[k][1])
        for step, k in plan.tallied.items()
    }


def _timing(
    step: ProgramStep, seconds: float, runs: float, tallies: _Tallies, lengths: Mapping[Symbol, int]
) -> Timing:
    """A region's time, which no inner clock disturbed, is shared out as the tallies of its steps are."""

    def weight(some: Sequence[ProgramStep]) -> float:
        return sum(tallies[each][0] for each in nested_steps(some) if not each.inner)

    whole = weight(step.inner) if tallies else 0
    inner = [
        _timing(each, seconds * weight([each]) / whole, tallies[each][1], tallies, lengths)
        for each in (step.inner if whole else ())
    ]
    work = (None, None) if step.inner or step.kind == "kept copy" else _work(step.node, lengths, runs)
    flag = costs.flag_of(step)
    return Timing(step_title(step), seconds, step.origins, costs.main_origin(step.node), *work, flag, inner)


def _work(node: Apply, lengths: Mapping[Symbol, int], runs: float) -> tuple[float | None, float | None]:
    flops, traffic = costs.operations(node, lengths), costs.traffic(node, lengths)
    return flops and flops * runs, traffic and traffic * runs
