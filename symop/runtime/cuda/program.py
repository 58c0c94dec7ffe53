"""A loaded CUDA program: one call from arguments to results, with its memory and its updates."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from symop.codegen.plan.gpu import FAILURE
from symop.codegen.plan.steps import Plan
from symop.graph.cell import Cell
from symop.graph.lengths import Symbol, depends_on_data
from symop.graph.nodes import Array
from symop.runtime.cuda import compiler
from symop.runtime.cuda.arrays import Borrowed, DeviceArray, address_of, to_device
from symop.runtime.cuda.driver import get_device
from symop.runtime.cuda.execution import FAILURE_BYTES, Execution, Frame
from symop.runtime.cuda.memory import allocate
from symop.runtime.cuda.table import Values

_ALIGNMENT = 256
# The module `signal` tries to make an enum of each handler, which takes longer than a launch does.
_signal = importlib.import_module("_signal")


@dataclass(frozen=True)
class Sizes:
    """What follows from the shapes of a call: the table's values, and where each slot of the workspace is."""

    known: Mapping[Symbol, int]
    values: Values
    offsets: Sequence[tuple[int, int]]
    workspace_bytes: int


class DeviceProgram:
    """Runs `plan` on `cells`. It updates those `written`, and gives its last results to those `resized`."""

    def __init__(
        self, plan: Plan, cells: Sequence[Cell], written: Sequence[Cell], resized: Sequence[Cell]
    ) -> None:
        self._plan, self._cells, self._written, self._resized = plan, cells, written, resized
        self._device = device = get_device()
        cubin = compiler.compile_cubin(plan.bare_source, device.architecture)
        with device.current():
            self._execution = execution = Execution(plan, device, device.load(cubin))
        position = execution.table.position
        self._inputs = list(map(position, plan.inputs))
        constants = zip(plan.constants, plan.memory.constants, strict=True)
        self._constants = [(position(base), to_device(x.data)) for base, x in constants]
        self._slots = [
            (position(base), execution.size(slot)) for slot, base in plan.slots.items() if not slot.late
        ]
        self._failure = position(FAILURE)
        types = [(np.dtype(y.dtype), y.type.shape) for y in plan.memory.results]
        self._results = [
            (base, position(base), dtype, list(map(position, shape)), depends_on_data(*shape))
            for base, (dtype, shape) in zip(plan.results, types, strict=True)
        ]

    def sizes(self, known: Mapping[Symbol, int]) -> Sizes:
        """What `run` needs for these lengths."""
        values = self._execution.table.values(known)
        for position, constant in self._constants:
            values[position] = address_of(constant)
        offsets, used = [(self._failure, 0)], FAILURE_BYTES
        for position, size in self._slots:
            offsets.append((position, used))
            used += -(-size(values) // _ALIGNMENT) * _ALIGNMENT
        return Sizes(known, values, offsets, used)

    def run(self, sizes: Sizes, arguments: Sequence[Array | Borrowed]) -> tuple[list[DeviceArray], list[int]]:
        """Queues a call, with the cells locked. Returns its results, and the clock of a timed program."""
        device, values = self._device, list(sizes.values)
        with device.current(), ExitStack() as ending:
            # Memory may go back to the pool while kernels still use it, but not before they are queued.
            given = [self._on_device(x, ending) for x in arguments]
            given += [cell.on_device(to_device) for cell in self._cells]
            for position, x in zip(self._inputs, given, strict=True):
                values[position] = x.address if isinstance(x, Borrowed) else address_of(x)
            workspace = allocate(device, sizes.workspace_bytes)
            for position, offset in sizes.offsets:
                values[position] = workspace.address + offset
            if self._plan.failures:
                device.clear(workspace.address, FAILURE_BYTES)
            frame = Frame(values, dict(sizes.known), partial(self._start_commit, ending))
            for base, position, dtype, shape, late in self._results:
                if not late:
                    nbytes = dtype.itemsize
                    for n in shape:
                        nbytes *= values[n]
                    frame.reserved[base] = allocate(device, nbytes)
                    values[position] = frame.reserved[base].address
            self._execution.run(frame)
            results = [
                DeviceArray(frame.reserved[base], [values[n] for n in shape], dtype)
                for base, _, dtype, shape, _ in self._results
            ]
            for cell in reversed(self._resized):
                cell.mark_written_on_device(results.pop())
        return results, frame.clock

    def _on_device(self, argument: Array | Borrowed, ending: ExitStack) -> DeviceArray | Borrowed:
        if not isinstance(argument, Borrowed):
            return to_device(argument)
        if not self._device.is_ordered_with(argument.stream):
            self._device.wait_for(argument.stream)
            ending.callback(argument.give_back, self._device)
        return argument

    def _start_commit(self, ending: ExitStack) -> None:
        if self._written or self._resized:
            _defer_interrupts(ending)
        for cell in self._written:
            cell.mark_written_on_device(cell.on_device(to_device))


def _defer_interrupts(ending: ExitStack) -> None:
    """Holds Ctrl-C back until `ending` closes, so that it cannot land between two launches."""
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        return
    held: list[Any] = []

    def release() -> None:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held[0])

    ending.callback(release)
    _signal.signal(_signal.SIGINT, lambda *details: held.append(details))
