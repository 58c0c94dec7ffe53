"""A workload with state: one call is a training step, on the next of some batches in rotation."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle

import numpy as np

from benchmarks.namespace import Array
from benchmarks.workloads.workload import Draw

State = dict[str, np.ndarray]
Batch = tuple[np.ndarray, ...]

CHECKED_STEPS = 3
TOLERANCE = {"float32": 3e-4, "float64": 1e-9}


@dataclass(frozen=True)
class Data:
    """The state before the first step, which nothing may write, and the batches."""

    state: State
    batches: Sequence[Batch]


@dataclass(frozen=True)
class Trainer:
    """One engine's way to take a step."""

    #: Takes a converted batch, updates the state, and returns the finished results.
    step: Callable[..., Sequence[Array]]
    get_state: Callable[[], State]
    #: Must copy the arrays.
    set_state: Callable[[State], None]
    #: Turns a batch into the arguments of `step`. It is not timed.
    convert: Callable[[Batch], tuple[Array, ...]] = tuple
    to_numpy: Callable[[Array], np.ndarray] = np.asarray


@dataclass(frozen=True)
class Training:
    """`model(state, *batch)` is the plain step in NumPy: it updates `state` and returns the results."""

    name: str
    dtype: str
    model: Callable[..., Sequence[np.ndarray]]
    arguments: Callable[[Draw], Data]
    #: For each engine that takes part, "module.NAME" in `benchmarks.steps`: a dict from the names of its
    #: variants to functions that make a Trainer from Data.
    engines: Mapping[str, str]
    #: The same problem with its rows spread over tables that are some times larger, for the `tables` mode.
    enlarged: Callable[[Data, int], Data] | None = None

    def inputs(self, scale: float = 1.0) -> Data:
        return self.arguments(Draw(self.dtype, scale))

    def builders(self, engine: str) -> dict[str, Callable[[Data], Trainer]]:
        module, _, name = self.engines[engine].partition(".")
        return getattr(importlib.import_module(f"benchmarks.steps.{module}"), name)

    def variants(self, engine: str) -> dict[str, Callable[[Data], "Rotation"]]:
        return {variant: partial(Rotation, build) for variant, build in self.builders(engine).items()}


class Rotation:
    """What stands for a `Call`: `function()` takes a step on the next batch."""

    arguments = ()

    def __init__(self, build: Callable[[Data], Trainer], data: Data) -> None:
        self.data, self.trainer = data, build(data)
        self.batches = [self.trainer.convert(batch) for batch in data.batches]
        self._upcoming = cycle(self.batches)

    def function(self) -> Sequence[Array]:
        return self.trainer.step(*next(self._upcoming))

    def first_results(self) -> list[np.ndarray]:
        """What the first few steps return, if the state is as it was at the start."""
        steps = (self.trainer.step(*batch) for batch in self.batches[:CHECKED_STEPS])
        return [np.array(self.trainer.to_numpy(result)) for results in steps for result in results]

    def results(self) -> list[np.ndarray]:
        """Starts again, and gives what the first few steps return, and then how they changed the state."""
        self.trainer.set_state(self.data.state)
        return [*self.first_results(), *_changes(self.data.state, self.trainer.get_state())]


def _changes(before: State, after: State) -> list[np.ndarray]:
    """Each array's change along a random direction of its last axis: every entry counts, in few numbers."""
    rng = np.random.default_rng(1)
    return [
        (after[name] - old) @ rng.standard_normal(old.shape[-1], old.dtype) for name, old in before.items()
    ]


class TrainingReference:
    """The first few steps of a workload's own model, in float64."""

    def __init__(self, workload: Training, scale: float = 1.0) -> None:
        self.dtype = workload.dtype
        data = workload.inputs(scale)
        state = {name: array.astype(np.float64) for name, array in data.state.items()}
        self.expected: dict[str, np.ndarray] = {}
        for step, batch in enumerate(data.batches[:CHECKED_STEPS]):
            for position, result in enumerate(workload.model(state, *batch)):
                self.expected[f"result {position} of step {step}"] = np.array(result)
        for name, change in zip(state, _changes(data.state, state), strict=True):
            self.expected[f"the change in {name}"] = change

    def disagreement(self, results: Sequence[np.ndarray]) -> str | None:
        """Say what is wrong with `Rotation.results`, if anything is."""
        shapes = [(self.dtype, expected.shape) for expected in self.expected.values()]
        if (found := [(result.dtype.name, result.shape) for result in results]) != shapes:
            return f"returned {found}, not {shapes}"
        for result, (name, expected) in zip(results, self.expected.items(), strict=True):
            error, norm = np.linalg.norm(result - expected), np.linalg.norm(expected)
            if not error <= TOLERANCE[self.dtype] * norm:
                return f"{name}, of norm {norm:.3g}, is off by {error:.3g}"
        return None
