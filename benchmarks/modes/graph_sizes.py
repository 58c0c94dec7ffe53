"""The time to differentiate and compile, against the number of nodes, for graphs of several shapes."""

import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

SIZES = (1000, 5000, 30_000)

#: The inputs, the cost, the variables to differentiate by, and arguments for a call.
Model = tuple[list[Any], Any, list[Any], list[Any]]


def _chain(x: Any, nodes: int, st: Any) -> Any:
    """No two stretches are alike, in their functions or in their constants."""
    random = np.random.default_rng(0)
    functions = (st.tanh, st.sin, st.arctan)
    for _ in range(nodes // 3):
        x = functions[random.integers(3)](x * random.uniform(1, 1.1) + random.normal(0, 0.01))
    return x


def scalar_chain(nodes: int, so: Any, st: Any) -> Model:
    x = st.scalar("x")
    return [x], _chain(x, nodes, st), [x], [0.3]


def vector_chain(nodes: int, so: Any, st: Any) -> Model:
    x = st.vector("x")
    return [x], st.sum(_chain(x, nodes, st)), [x], [np.linspace(-1, 1, 37)]


def long_step(nodes: int, so: Any, st: Any) -> Model:
    x = st.scalar("x")
    return [x], so.scan(lambda c, _: (_chain(c, nodes, st), None), x, length=5)[0], [x], [0.3]


def wide_sum(nodes: int, so: Any, st: Any) -> Model:
    x = st.vector("x")
    cost = sum(st.sum(st.square(x - centre)) for centre in np.linspace(-1, 1, nodes // 4))
    return [x], cost, [x], [np.linspace(-1, 1, 37)]


def many_shared(nodes: int, so: Any, st: Any) -> Model:
    x = st.vector("x", shape=(64,))
    weights = [so.shared(np.full(64, 1 / (1 + k))) for k in range(nodes // 4)]
    return [x], sum(st.sum(st.tanh(w * x)) for w in weights), weights, [np.linspace(-1, 1, 64)]


def deep_mlp(nodes: int, so: Any, st: Any) -> Model:
    hidden = x = st.matrix("x", shape=(None, 32))
    weights = []
    for _ in range(nodes // 4):
        weights += [so.shared(np.eye(32)), so.shared(np.zeros(32))]
        hidden = st.tanh(hidden @ weights[-2] + weights[-1])
    return [x], st.sum(hidden), weights, [np.ones((8, 32))]


def many_checks(nodes: int, so: Any, st: Any) -> Model:
    y = x = st.vector("x")
    for k in range(nodes // 6):
        y = st.tanh(st.cumsum(st.check(y, st.all(y < 2 + k), "too large")) / 37)
    return [x], st.sum(y), [x], [np.linspace(-1, 1, 37)]


SHAPES: dict[str, Callable[[int, Any, Any], Model]] = {
    model.__name__.replace("_", " "): model
    for model in (scalar_chain, vector_chain, long_step, wide_sum, many_shared, deep_mlp, many_checks)
}


@dataclass
class Cost:
    """The CPU seconds for a graph of `nodes` before differentiation: in Python, and in the C compiler."""

    nodes: int
    python: float
    compiler: float


@dataclass
class Series:
    workload: str
    costs: list[Cost]


def compiled(shape: str, nodes: int, **options: Any) -> tuple[Any, list[Any]]:
    """A function for the cost and its gradient, or for a step of descent, and arguments for it."""
    # The other modes run each engine in a process of its own, and do without these imports.
    import symop as so
    import symop.tensor as st

    inputs, cost, wrt, arguments = SHAPES[shape](nodes, so, st)
    gradients = so.grad(cost, wrt)
    if wrt[0] is inputs[0]:
        return so.function(inputs, [cost, *gradients], **options), arguments
    updates = {w: w - 0.001 * gradient for w, gradient in zip(wrt, gradients, strict=True)}
    return so.function(inputs, [cost], updates=updates, **options), arguments


def measure(scale: float, shapes: Sequence[str] = tuple(SHAPES)) -> Iterator[Series]:
    """Each program is new to the cache, which holds only the runtime's own parts."""
    usual = dict(os.environ)
    with tempfile.TemporaryDirectory() as os.environ["SYMOP_CACHE_DIR"]:
        try:
            compiled("deep mlp", 4)
            for shape in shapes:
                yield Series(shape, [_cost(shape, max(12, round(nodes * scale))) for nodes in SIZES])
        finally:
            os.environ.clear()
            os.environ.update(usual)


def _cost(shape: str, nodes: int) -> Cost:
    python, compiler = time.process_time(), sum(os.times()[2:4])
    compiled(shape, nodes)
    return Cost(nodes, time.process_time() - python, sum(os.times()[2:4]) - compiler)


def table(rows: Iterable[Series]) -> str:
    lines = ["| graph | nodes | Python, s | C compiler, s | ms per node |", "|---|--:|--:|--:|--:|"]
    lines += [
        f"| {row.workload} | {cost.nodes:,} | {cost.python:.1f} | {cost.compiler:.1f} "
        f"| {1000 * (cost.python + cost.compiler) / cost.nodes:.1f} |"
        for row in rows
        for cost in row.costs
    ]
    return "\n".join(lines)
