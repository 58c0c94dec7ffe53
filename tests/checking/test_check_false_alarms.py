"""`check=True` accepts whatever a correct compiler may do."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from benchmarks.namespace import Namespace
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.workload import wrt_positions
from symop.tensor.elemwise import Where
from tests.fuzz.in_symop import Program, results
from tests.fuzz.programs import program
from tests.helpers import TARGETS

both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


def differing(inputs, outputs, arrays, **options):
    """Makes a checked call. Returns, for each output, whether there was a difference to explain."""
    found = so.function(inputs, outputs, check=True, **options)(*arrays)
    plain = so.function(inputs, outputs, target="numpy", optimize=False)(*arrays)
    return [not np.array_equal(a, b, equal_nan=True) for a, b in zip(found, plain, strict=True)]


@so.rewrite.rule(st.sin)
def sin_otherwise(node):
    """The same but for the last bits, on any machine."""
    return [st.tan(node.inputs[0]) * st.cos(node.inputs[0])]


@both_floats
def test_decisions_that_flip_on_the_last_bit(dtype):
    x, y = st.vector("x", dtype=dtype), st.vector("y", dtype=dtype)
    values = np.linspace(0.1, 1.4, 2000, dtype=dtype)
    s = st.sin(x)
    outputs = [
        s - y,
        s > y,
        s == y,
        s - y == 0,
        st.sign(s - y),
        st.floor(s / y),
        st.argmax(s - y),
        st.argsort(s - y),
    ]
    outputs += [
        s / y == 1,
        x[s > y],
        (s == y).sum(),
        st.where(s < y, x, -x).sum(),
        so.grad(st.maximum(s, y).sum(), y),
    ]
    options = {"include": sin_otherwise, "target": "numpy"}
    for near in (np.sin(values), np.tan(values) * np.cos(values)):
        assert all(differing([x, y], outputs, [values, near], **options))


@both_floats
def test_cancellation_and_long_sums(dtype):
    x, tenths = st.vector("x", dtype=dtype), st.matrix("tenths", dtype=dtype)
    rows = st.zeros(tenths.shape[0], "int64")
    outputs = [(x * x).mean() - x.mean() ** 2, (x - x.mean()).sum(), x * x - (x + 1) * (x - 1), tenths.sum(0)]
    outputs += [tenths.T @ tenths, st.zeros((1, 2), dtype).at[rows].add(tenths), st.cumsum(tenths, 0)]
    outputs += [1 - st.tanh(x / 100) ** 2, st.softmax(x)]
    values = np.random.default_rng(0).normal(1000, 30, 5000).astype(dtype)
    assert any(differing([x, tenths], outputs, [values, np.full((200_000, 2), 0.1, dtype)]))


@both_floats
@pytest.mark.parametrize("target", TARGETS)
def test_stabilisation(dtype, target):
    x = st.vector("x", dtype=dtype)
    e = st.exp(x)
    outputs = [st.log(1 + e), st.log(e), e / e.sum(), e / (1 + e), st.log(st.sigmoid(x)), x / (e - 1)]
    outputs += [st.log(1 + abs(x)) / x, st.log(e.sum()), st.log(1 - st.sigmoid(x)), 1 / st.log(2 + e)]
    outputs += [st.log(1 + e) < 1e4]
    values = np.array([-800, -740, -100, -40, -1e-20, 1e-20, 1e-9, 1, 40, 88.5, 709.5, 709.5, 800], dtype)
    assert all(differing([x], outputs, [values], target=target))


@pytest.mark.parametrize("target", TARGETS)
def test_rows_that_a_sparse_gradient_leaves_alone(target):
    w, rate = so.shared(np.ones((4, 2))), st.scalar("rate")
    step = so.function([rate], updates={w: w - rate * so.grad(w[[1]].sum(), w)}, target=target, check=True)
    step(np.inf)
    assert w.get_value()[:, 0].tolist() == [1, -np.inf, 1, 1]


@pytest.mark.parametrize("length", [2, 0])
def test_an_index_error_in_a_value_that_is_never_needed(length):
    x, i = st.vector("x"), st.vector("i", dtype="int64")
    y = Where()(False, x[i], i)
    with pytest.raises(IndexError):
        so.function([x, i], y, target="numpy", optimize=False)(np.ones(length), [7])
    assert so.function([x, i], y, target="numpy", check=True)(np.ones(length), [7]) == [7]


@pytest.mark.parametrize("name", ["cosine", "mixture", "xent", "mlp", "gmm", "factorise", "kmeans"])
def test_benchmark_workloads(name):
    given = WORKLOADS[name].inputs(0.01)
    arrays = [argument.value for argument in given.values()]
    inputs = [st.tensor(shape=array.shape, dtype=array.dtype.name) for array in arrays]
    value = WORKLOADS[name].model(Namespace(st, st), *inputs)
    gradients = so.grad(value, [inputs[position] for position in wrt_positions(given)])
    assert any(differing(inputs, [value, *gradients], arrays))


@pytest.mark.parametrize("target, seeds", [("numpy", range(20)), ("c", range(20, 24))])
def test_random_programs(target, seeds):
    for seed in seeds:
        results([Program(program(seed))], target=target, check=True)
