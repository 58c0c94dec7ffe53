"""What the scheduler fuses, and what it keeps out of memory. Values are compared with the NumPy target."""

import re

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.codegen.c.program import print_program
from symop.codegen.kernel import Kernel
from symop.codegen.schedule.cpu.schedule import THREADS
from symop.graph.lengths import substitute, typical
from tests.helpers import POISONS, poison_workspaces

RANDOM = np.random.default_rng(0)


def compiled(model, *shapes, dtype="float64", unknown=False):
    """The value and gradients of `model`, checked against the unrewritten graph in NumPy."""
    declared = [(None, *shape[1:]) if unknown else shape for shape in shapes]
    inputs = [st.tensor(f"x{i}", shape=shape, dtype=dtype) for i, shape in enumerate(declared)]
    cost = model(*inputs)
    outputs = [cost, *so.grad(cost, inputs)]
    function = so.function(inputs, outputs)
    values = [RANDOM.normal(size=shape).astype(dtype) for shape in shapes]
    expected = so.function(inputs, outputs, target="numpy", optimize=False)(*values)
    for found, wanted in zip(function(*values), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-9, atol=1e-11 * np.abs(wanted).max())
    return function


def sweeps(function, size):
    """How many loop nests of the function go over at least `size` points."""
    kernels = [node.op for node in function.graph.toposort() if isinstance(node.op, Kernel)]
    return sum(any(stage.size >= size for stage in nest.stages) for op in kernels for nest in op.nests)


def workspace_bytes(function):
    slots = print_program(function.graph, "f", 32).memory.slots
    return sum(typical(substitute(slot.bytes, {THREADS: 2})) for slot in slots)


def softmax(x, axis):
    e = st.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x, gain):
    centred = x - x.mean(-1, keepdims=True)
    return centred / st.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain[0]


ROW_MODELS = {
    "cosine": (lambda a, b: st.tanh(so.nn.cosine_similarity(a, b)).sum(), (1024, 70), (1024, 70)),
    "softmax": (lambda x, t: (t * st.log(softmax(x, 1))).sum(), (1024, 70), (1024, 70)),
    "layer norm": (lambda x, gain: st.tanh(layer_norm(x, gain)).sum(), (1024, 70), (1, 70)),
    "short rows": (lambda x, t: (t * softmax(x, 1)).sum(), (24000, 3), (24000, 3)),
    "columns": (lambda x, t: (t * softmax(x, 0)).sum(), (6, 12000), (6, 12000)),
    "two leading axes": (lambda x, t: (t * softmax(x, 2)).sum(), (3, 350, 70), (3, 350, 70)),
    "matrix by vector": (lambda x, w: st.softplus(x @ w).sum(), (4500, 16), (16,)),
    "small products": (lambda a, b: st.tanh(a @ b).sum(), (8000, 3, 3), (8000, 3, 3)),
}


@pytest.mark.parametrize("name", ROW_MODELS)
def test_forward_and_backward_are_one_sweep_with_no_array_between(name):
    model, *shapes = ROW_MODELS[name]
    function = compiled(model, *shapes)
    size = np.prod(shapes[0])
    assert sweeps(function, size) == 1
    assert workspace_bytes(function) < size * 8 / 10


def test_an_unknown_batch_fuses_as_a_static_one_does():
    model, *shapes = ROW_MODELS["softmax"]
    assert sweeps(compiled(model, *shapes, unknown=True), 1024 * 70) == 1


def test_all_pairs_need_no_square_array():
    def energy(p):
        return (1 / st.sqrt(((p[:, None] - p[None]) ** 2).sum(2) + 0.01)).sum()

    function = compiled(energy, (500, 3))
    assert sweeps(function, 500 * 500) == 1
    assert workspace_bytes(function) < 500 * 500 * 8 / 4


@pytest.mark.parametrize("shape", [(40, 37), (5, 300), (300, 5)])
@pytest.mark.parametrize("unknown", [False, True])
def test_the_gradient_of_a_stencil(shape, unknown):
    def roughness(u):
        return st.sqrt((u[1:, :-1] - u[:-1, :-1]) ** 2 + (u[:-1, 1:] - u[:-1, :-1]) ** 2 + 1).sum()

    compiled(roughness, shape, unknown=unknown)


def test_a_stencil_takes_one_sweep_each_way():
    function = compiled(lambda u: st.exp(u[2:] - 2 * u[1:-1] + u[:-2]).sum(), (50_000,))
    assert sweeps(function, 40_000) == 2


def test_a_scatter_into_a_small_table_rides_in_the_row_loop():
    table, index = st.vector("table", shape=(50,)), st.vector("index", shape=(40_000,), dtype="int32")
    cost = st.softplus(table[index]).sum()
    function = so.function([table, index], [cost, so.grad(cost, table)])
    assert sweeps(function, 40_000) == 1
    values, indices = RANDOM.normal(size=50), RANDOM.integers(-50, 50, 40_000, dtype="int32")
    expected = np.bincount(indices % 50, minlength=50) / (1 + np.exp(-values))
    np.testing.assert_allclose(function(values, indices)[1], expected, rtol=1e-12)


@pytest.mark.parametrize("classes", [3, 5, 10])
def test_a_scatter_into_row_scratch_reads_no_index_past_the_last_row(classes):
    x, labels = st.matrix("x", shape=(None, classes), dtype="float32"), st.vector("labels", dtype="int64")
    cost = -st.take_along_axis(st.log_softmax(x, 1), labels[:, None], 1).sum()
    function = so.function([x, labels], so.grad(cost, x))
    for rows in (1000, 105, 1):
        v, chosen = RANDOM.normal(size=(rows, classes)).astype("float32"), RANDOM.integers(classes, size=rows)
        expected = np.exp(v) / np.exp(v).sum(1, keepdims=True) - np.eye(classes)[chosen]
        np.testing.assert_allclose(function(v, chosen), expected, atol=1e-6)
        for byte in POISONS:
            poison_workspaces(function, byte)
            np.testing.assert_allclose(function(v, chosen), expected, atol=1e-6)


def test_a_sum_that_every_row_needs_ends_the_kernel():
    function = compiled(lambda x: st.tanh(x / (x * x).sum() * 1e4).sum(), (50_000,))
    assert sweeps(function, 50_000) == 3


def test_a_reshaped_result_is_not_copied():
    a, b = st.matrix("a", shape=(64, 64)), st.matrix("b", shape=(64, 64))
    function = so.function([a, b], (a @ b).reshape(8, 512))
    assert sweeps(function, 1) == 0
    values = RANDOM.normal(size=(2, 64, 64))
    np.testing.assert_allclose(function(*values), (values[0] @ values[1]).reshape(8, 512), atol=1e-12)


def test_strided_and_reversed_accesses():
    x = st.vector("x")
    steps = [2, 3, 4, 5, 8, 9, -1, -2, -3]
    parts = [x[::step] * 2 for step in steps] + [x.at[::-1].add(x * x), st.stack([x, -x, x * x], 1)]
    function = so.function([x], parts)
    for length in (0, 1, 15, 16, 17, 129, 1000):
        v = RANDOM.normal(size=length)
        expected = [v[::step] * 2 for step in steps] + [v + (v * v)[::-1], np.stack([v, -v, v * v], 1)]
        for found, wanted in zip(function(v), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-14, atol=1e-15)


def test_a_long_kernel_calls_its_functions_and_gives_the_same_values():
    x = y = st.vector("x")
    for _ in range(60):
        y = st.sin(y) + 0.5
    function = so.function([x], y)
    assert "call_sin_f64" in function.source
    v = expected = RANDOM.normal(size=37)
    for _ in range(60):
        expected = np.sin(expected) + 0.5
    np.testing.assert_allclose(function(v), expected, rtol=1e-14)


def test_float32_sums_do_not_drift_along_any_axis():
    shapes = [(2_000_000,), (2, 1_000_000), (1_000_000, 2), (100_000, 20), (20_000, 100)]
    x = st.vector("x", dtype="float32")
    sums = [x.reshape(shape).sum(int(np.argmax(shape))) for shape in shapes]
    results = so.function([x], sums)(np.full(2_000_000, 0.1, "float32"))
    for found, shape in zip(results, shapes, strict=True):
        np.testing.assert_allclose(found, max(shape) * float(np.float32(0.1)), rtol=1e-6)


def test_a_prefetch_inside_a_loop_that_is_vectorised_across_rows():
    x, w = st.vector("x"), st.vector("w")
    starts, width = st.vector("starts", dtype="int64"), st.scalar("width", dtype="int64")
    f = so.function([x, w, starts, width], x[starts[:, None] + st.arange(width)] @ w)
    assert f(np.arange(40.0), [1, 10], np.arange(37), 2).tolist() == [11 * i + 10 for i in range(37)]


def test_a_chain_of_gathers_compiles_in_reasonable_time():
    x, successor = st.vector("x"), st.vector("successor", dtype="int64")
    values, order = RANDOM.normal(size=37), RANDOM.permutation(37)
    y, expected = x, values
    for _ in range(30):
        y, expected = y[successor], expected[order]
    np.testing.assert_array_equal(so.function([x, successor], y)(values, order), expected)


@pytest.mark.parametrize(
    "level",
    [lambda x: x[::2][: x.shape[0] // 2] + x[1::2], lambda x: x[: x.shape[0] // 2] - x[x.shape[0] // 2 :]],
    ids=["pairs", "halves"],
)
def test_a_pyramid_over_an_unknown_length_compiles_in_reasonable_time(level):
    x = y = st.vector("x")
    values = expected = RANDOM.normal(size=192)
    for _ in range(6):
        y, expected = level(y), level(expected)
    np.testing.assert_allclose(so.function([x], y)(values), expected, rtol=1e-12)


def test_a_padded_gather_reads_no_index_in_the_padding():
    x, rows = st.matrix("x"), st.vector("rows", dtype="int64")
    function = so.function([x, rows], st.pad(x[rows], ((40, 30), (1, 3))) * 2)
    # A stray load seldom faults and its value is never used, so only a sanitiser would see it run.
    loads = re.findall(r"const i64 t\d+ = .*\[.*", function.source)
    assert "so_inside" in loads[-1]  # Any before it are where the guards are known to hold.
    values = RANDOM.normal(size=(5, 37))
    for chosen in (np.array([4, 0, -1]), np.zeros(0, "int64")):
        np.testing.assert_array_equal(
            function(values, chosen), np.pad(values[chosen], ((40, 30), (1, 3))) * 2
        )
