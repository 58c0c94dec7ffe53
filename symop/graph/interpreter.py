"""Runs a graph with NumPy, one `perform` at a time: the reference for every target."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

import numpy as np

from symop.graph.conversion import as_array
from symop.graph.errors import OpError, TooLargeError
from symop.graph.lengths import DataSymbol, Symbol, evaluate
from symop.graph.nodes import Apply, Array, Constant, Variable, symbols_in
from symop.graph.origin import located
from symop.graph.requirements import Requirement, describe, take_ready

#: What computes a node's outputs from its inputs.
Performer = Callable[[Apply, Sequence[Array]], list[Array]]
#: The lengths that the interpreter now running knows, for the ops that run an inner graph.
current_lengths: ContextVar[Mapping[Symbol, int]] = ContextVar("lengths", default=MappingProxyType({}))


@contextmanager
def _knowing(lengths: Mapping[Symbol, int], run: Performer) -> Iterator[None]:
    tokens = current_lengths.set(lengths), current_performer.set(run)
    try:
        yield
    finally:
        current_lengths.reset(tokens[0])
        current_performer.reset(tokens[1])


def defined_symbol(variable: Variable) -> DataSymbol | None:
    """The length that becomes known when `variable` is computed, if there is one."""
    value, node = variable.type.value, variable.owner
    return value if isinstance(value, DataSymbol) and node and node.op.defines_length else None


def found_lengths(node: Apply) -> dict[DataSymbol, tuple[int, int]]:
    """The lengths that only running `node` can tell, each with an output and an axis that has it."""
    found: dict[DataSymbol, tuple[int, int]] = {}
    for i, output in enumerate(node.outputs):
        for axis, n in enumerate(output.type.shape):
            if isinstance(n, DataSymbol):
                found.setdefault(n, (i, axis))
    if not found:
        return found
    given = symbols_in(node.inputs)
    return {symbol: place for symbol, place in found.items() if symbol not in given}


def measured(node: Apply, results: Sequence[Array]) -> dict[Symbol, int]:
    """The values that `results` give to the lengths which `node` finds."""
    return {symbol: results[i].shape[axis] for symbol, (i, axis) in found_lengths(node).items()}


def perform(node: Apply, inputs: Sequence[Array]) -> list[Array]:
    """`node`'s outputs, as arrays of their dtypes. An op that overwrites an input is given a copy.

    An op that runs in Python gets copies of all its inputs, since it may keep or change them.
    """
    op = node.op
    destroyed = {position for positions in op.destroy_map.values() for position in positions}
    inputs = [x.copy() if op.runs_in_python or i in destroyed else x for i, x in enumerate(inputs)]
    try:
        results = op.perform(node, inputs)
    except Exception as error:
        if not type(op).__module__.startswith("symop."):
            note = located(f"raised by {op}.perform, for the node made at", node.origin)
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        raise
    if not isinstance(results, list | tuple) or len(results) != len(node.outputs):
        message = f"{op}.perform must return a list of {len(node.outputs)} array(s)"
        raise OpError(located(message, node.origin))
    return [_as_output(node, result, output) for result, output in zip(results, node.outputs, strict=True)]


#: What computes nodes for the interpreter now running, and so for the inner graphs too.
current_performer: ContextVar[Performer] = ContextVar("performer", default=perform)


def _as_output(node: Apply, result: object, output: Variable) -> Array:
    def refusal(what: str) -> OpError:
        message = f"{node.op}.perform returned {what} for output {output.index}, which is {output.type}"
        return OpError(located(message, node.origin))

    if isinstance(result, Variable):
        raise refusal("a symbolic variable")
    try:
        array = as_array(result, "the output")
    except (ValueError, TypeError) as error:
        raise refusal("something that is not an array, or that has masked elements,") from error
    if array.ndim != output.ndim and array.dtype.kind != "O":
        raise refusal(f"shape {array.shape}")
    if array.dtype == output.dtype:
        return array
    # An empty list has no dtype of its own.
    if array.size and not np.can_cast(array.dtype, output.dtype, "same_kind"):
        raise refusal(str(array.dtype))
    converted = array.astype(output.dtype)
    if converted.dtype.kind in "iu" and (converted != array).any():
        raise refusal(f"{array.dtype} values that are too large")
    return converted


def check_result_shape(node: Apply, result: Array, shape: tuple[int, ...]) -> None:
    """Raises unless what `perform` returned has the shape that `infer_shape` promised."""
    if result.shape != shape:
        message = f"{node.op}.perform returned shape {result.shape}, but infer_shape gives {shape}"
        raise OpError(located(message, node.origin))


def _refuse_if_too_large(node: Apply, lengths: Mapping[Symbol, int]) -> None:
    """NumPy's error for an array that is larger than the address space is a ValueError; ours is not."""
    for output in node.outputs:
        shape = tuple(evaluate(n, lengths) for n in output.type.shape)
        if math.prod(filter(None, shape)) * np.dtype(output.dtype).itemsize > sys.maxsize:
            message = f"{describe(output)} would have shape {shape}, which no memory can hold"
            raise TooLargeError(located(message, node.origin)) from None


class Interpreter:
    """Computes `outputs` from `inputs` by running `nodes` in order."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        nodes: Sequence[Apply],
        requirements: Sequence[Requirement] = (),
    ) -> None:
        self.inputs, self.outputs, self.requirements = inputs, outputs, requirements
        last_reader = {x: node for node in nodes for x in (*node.outputs, *node.inputs)}
        read = [*last_reader, *outputs]
        self.constants: dict[Variable, Array] = {x: x.data for x in read if isinstance(x, Constant)}
        finished: dict[Apply, list[Variable]] = {node: [] for node in nodes}
        kept = set(outputs)
        for variable, node in last_reader.items():
            if variable not in kept:
                finished[node].append(variable)
        self.steps = [(node, defined_symbol(node.outputs[0]), finished[node]) for node in nodes]

    def __call__(
        self,
        arrays: Sequence[Array],
        lengths: Mapping[Symbol, int],
        after_each: Callable[[], None] | None = None,
        run: Performer = perform,
    ) -> list[Array]:
        """The outputs' values, which may share memory with `arrays` and with each other."""
        values = {**self.constants, **dict(zip(self.inputs, arrays, strict=True))}
        lengths = dict(lengths)
        pending = [r for r in self.requirements if r.late]
        with np.errstate(all="ignore"), _knowing(lengths, run):
            for node, symbol, finished in self.steps:
                length = node.outputs[0].type.value
                if length is not None and symbol is None:
                    # As natively, it wraps around. Where that would matter, a requirement has ruled it out.
                    results = [np.array((evaluate(length, lengths) + 2**63) % 2**64 - 2**63, np.int64)]
                else:
                    try:
                        results = run(node, [values[x] for x in node.inputs])
                    except ValueError:
                        if not node.op.runs_in_python:
                            _refuse_if_too_large(node, lengths)
                        raise
                found: dict[Symbol, int] = {} if symbol is None else {symbol: int(results[0])}
                if node.op.runs_in_python:
                    # The op may write to these arrays again when it is next called.
                    results = [result.copy() for result in results]
                    found = measured(node, results)
                if found:
                    lengths.update(found)
                    for requirement in take_ready(pending, lengths):
                        requirement.check(lengths)
                for output, result in zip(node.outputs, results, strict=True):
                    if result.shape != output.type.shape:
                        shape = tuple(evaluate(n, lengths) for n in output.type.shape)
                        check_result_shape(node, result, shape)
                    values[output] = result
                for variable in finished:
                    del values[variable]
                if after_each:
                    after_each()
        return [values[x] for x in self.outputs]
