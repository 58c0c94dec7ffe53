"""Every primitive and its gradient batch with no loop, and give what a Python loop over the batch gives."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.batching.nodes import batch_node, has_rule
from symop.batching.table import rule_of
from symop.graph.traversal import toposort
from symop.tensor.primitive import Primitive
from symop.tensor.products import Gemm, MatMul
from symop.tensor.shapes import AsLength, LengthValue
from tests.batching.looping import assert_batches, has_loop
from tests.helpers import TARGETS, Double
from tests.tensor import array_cases, elementwise_cases
from tests.tensor.harness import EXHAUSTIVE, build, declare, draw, mismatch

TABLES = [elementwise_cases.SMOOTH, *array_cases.DIFFERENTIABLE, array_cases.OVER_DTYPES[0]]
# Lengths are taken from the masks and the shifts of these tables, so they stay out of the batch.
GIVE_LENGTHS = {"slices": "cdij", "creation": "ij"}
PATTERNS = {"all": slice(None), "even": slice(0, None, 2), "odd": slice(1, None, 2)}
CASES = [
    (table, pattern, target)
    for table in TABLES
    for pattern in PATTERNS
    for target in TARGETS
    if target == "numpy" or EXHAUSTIVE or (table.name, pattern) in [("sorts", "all"), ("products", "even")]
]


def _with_gradients(expression, variables):
    outputs = build(expression, variables)
    used = compile(expression, "<case>", "eval").co_names
    wrt = [x for name, x in variables.items() if name in used and x.dtype == "float64"]
    floats = [y for y in outputs if y.dtype == "float64"]
    return [*outputs, *so.vjp(floats, wrt, floats, disconnected="zero", stabilize=False)]


@pytest.mark.parametrize(("table", "pattern", "target"), CASES, ids=str)
def test_the_tables_of_functions(table, pattern, target):
    mapped = [name for name in table.inputs if name not in GIVE_LENGTHS.get(table.name, "")][
        PATTERNS[pattern]
    ]
    static, sizes = pattern == "odd", table.sizes[0]
    one = declare(table, sizes, static)
    many = {
        name: st.tensor(
            name, shape=[3 if static else None, *(n if static else None for n in x.type.shape)], dtype=x.dtype
        )
        if name in mapped
        else x
        for name, x in one.items()
    }
    labels, singles, stacks = [], [], []
    for expression in table.expressions:
        outputs = _with_gradients(expression, one)
        axes = [{name: 0 if name in mapped else None for name in one}]
        try:
            stacks += so.vmap(lambda v, e=expression: _with_gradients(e, v), axes)(many)
        except so.ShapeError as error:
            assert "would differ across the batch" in str(error)
            assert any(isinstance(node.op, AsLength) for node in toposort(outputs)), expression
        else:
            labels, singles = labels + [expression] * len(outputs), singles + outputs
    assert len(set(labels)) > 0.8 * len(set(table.expressions))
    assert not has_loop(stacks)
    single = so.function(list(one.values()), singles, target="numpy", optimize=False)
    batched = so.function(list(many.values()), stacks, target=target, optimize=target == "c")
    draws = [draw(table, sizes, seed) for seed in range(3)]
    entries = [draws[0] | {name: arrays[name] for name in mapped} for arrays in draws]
    expected = [np.stack(results) for results in zip(*(single(**entry) for entry in entries), strict=True)]
    for count in [3] if static else [3, 0]:
        found = batched(**draws[0] | {name: np.stack([e[name] for e in entries])[:count] for name in mapped})
        wrong = [
            (label, mismatch(a, b[:count], 1e-11))
            for label, a, b in zip(labels, found, expected, strict=True)
        ]
        assert [pair for pair in wrong if pair[1]] == []


def test_every_primitive_has_a_rule():
    kinds, found = [Primitive], []
    while kinds:
        kinds += (children := (kind := kinds.pop()).__subclasses__())
        if kind.__module__.startswith("symop.tensor") and not children and kind is not LengthValue:
            found.append(kind)
    assert len(found) > 30
    assert [kind for kind in found if rule_of(object.__new__(kind)) is None] == []


@pytest.mark.parametrize("target", TARGETS)
def test_slices_whose_start_is_mapped(target):
    def windows(x, w, i):
        cost = st.sum(st.sin(x[1:, i : i + 3]) * w[i + 2 : i - 1 : -1])
        written = [x.at[:, i : i + 3 : 2].set(w[:2]), w.at[i : i + 2].add(x[0, :2])]
        return [w[i : i + 2], x[:, i : i + 2][[1, 0]], *written, *so.grad(cost, [x, w])]

    rng = np.random.default_rng(0)
    arguments = [rng.normal(size=(4, 3, 7)), rng.normal(size=7), np.array([1, 4, 2, 1])]
    assert_batches(windows, arguments, (0, None, 0), target)


@pytest.mark.parametrize("target", TARGETS)
def test_slices_of_different_widths_are_refused(target):
    x, starts = st.vector("x"), st.vector("starts", dtype="int64")
    f = so.function([x, starts], so.vmap(lambda i: x[i : i + 3] * 2)(starts), target=target)
    with pytest.raises(
        so.ShapeError, match="slice of x has length 2 in one entry of the batch and 3 in another"
    ):
        f(np.arange(5.0), [0, 3])
    assert f(np.arange(5.0), [2, 0]).tolist() == [[4, 6, 8], [0, 2, 4]]


@pytest.mark.parametrize("target", TARGETS)
def test_mapped_starts_in_nested_batches_and_jacobians(target):
    x, w, starts = st.vector("x"), st.vector("w"), st.matrix("starts", dtype="int64")
    y = so.vmap(so.vmap(lambda i: x[i : i + 2] @ w))(starts)
    f = so.function([x, w, starts], [y, so.jacobian(y, x)], target=target)
    values, jacobian = f(np.arange(4.0), [1, 10], [[0], [2]])
    assert values.tolist() == [[10], [32]]
    assert jacobian.tolist() == [[[1, 10, 0, 0]], [[0, 0, 1, 10]]]


@pytest.mark.parametrize("target", TARGETS)
def test_searching_in_mapped_tables(target):
    def search(table, values):
        wanted = (values, values[0], values[1, 0], st.arange(4.0))
        return [st.searchsorted(table, v, side) for v in wanted for side in ("left", "right")]

    rng = np.random.default_rng(1)
    pool = [-np.inf, -0.0, 0.0, 1, 2, np.inf, np.nan]
    arguments = [np.sort(rng.choice(pool, (12, 6))), rng.choice(pool, (12, 9, 5))]
    assert_batches(search, arguments, (0, 0), target, static=True)


@pytest.mark.parametrize("target", TARGETS)
def test_segments(target):
    def bags(table, indices, lengths):
        pooled = [so.nn.embedding_bag(table, indices, own, "mean") for own in (lengths, [2, 0, 3])]
        pooled.append(so.nn.embedding_bag(table, [3, 3, 0, 1, 2], lengths))
        return [*pooled, *(so.grad(st.sum(st.sin(y)), table) for y in pooled)]

    rng = np.random.default_rng(2)
    table, indices = rng.normal(size=(4, 2)), rng.integers(0, 4, (3, 5))
    f = assert_batches(
        bags, [table, indices, np.array([[0, 5, 0], [1, 2, 2], [4, 0, 1]])], (None, 0, 0), target
    )
    for lengths in ([[0, 4, 0], [1, 3, 2], [4, 0, 1]], [[6, -1, 0]] * 3, [[2**63 - 1, 2**63 - 1, 7]] * 3):
        with pytest.raises(so.InvalidValueError, match="add up to the number of indices"):
            f(table, indices, lengths)


@pytest.mark.parametrize("target", TARGETS)
def test_checks_see_every_entry(target):
    def checked(x, i):
        return st.check(st.constant(1.0), x > 0, "x must be positive") + x[i]

    x, i = st.matrix("x"), st.vector("i", dtype="int64")
    f = so.function([x, i], so.vmap(checked)(x, i), target=target)
    assert f([[1, 2], [3, 4]], [-1, 0]).tolist() == [3, 4]
    with pytest.raises(so.InvalidValueError, match="x must be positive"):
        f([[1, 2], [3, -4]], [0, 0])
    with pytest.raises(
        so.IndexingError, match=r"(?s)index 2 is out of range for axis 0 of x\[i\].*\+ x\[i\]"
    ):
        f([[1, 2], [3, 4]], [2, 0])


@pytest.mark.parametrize("shape", [(16,), (7, 16), (2, 7, 16)], ids=str)
def test_a_product_with_a_shared_matrix_is_one_product(shape):
    def products(x, w):
        return [x @ w, w.T @ (x.mT if x.ndim > 1 else x)]

    x, w = st.tensor("x", shape=(None, *shape)), st.matrix("w", shape=(16, 12))
    nodes = [node for node in toposort(so.vmap(products, (0, None))(x, w)) if isinstance(node.op, MatMul)]
    assert [node.outputs[0].ndim for node in nodes] == [2, 2]
    rng = np.random.default_rng(3)
    assert_batches(products, [rng.normal(size=(5, *shape)), rng.normal(size=(16, 12))], (0, None), "numpy")


@pytest.mark.parametrize("position", range(5))
def test_gemm(position):
    rng, shapes = np.random.default_rng(4), [(3,), (2, 4), (4, 3), (), ()]
    arguments = [rng.normal(size=(5,) * (i == position) + shape) for i, shape in enumerate(shapes)]
    axes = tuple(0 if i == position else None for i in range(5))
    assert_batches(lambda *inputs: [Gemm()(*inputs)], arguments, axes, "numpy")


def test_single_nodes():
    x, n = st.vector("x"), st.scalar("n", dtype="int64")
    assert has_rule((x + 1).owner, [True, False])
    assert not has_rule(Double()(x).owner, [True])
    assert not has_rule(x.shape[0].owner, [True])
    reshaped = x.reshape(n).owner
    assert has_rule(reshaped, [True, False]) and not has_rule(reshaped, [True, True])
    # An output that is the same for every entry gets its batch axis all the same.
    passed = st.check(x, x > 0).owner.inputs[1].owner
    (result,) = batch_node(passed, [st.constant(np.ones((4, 2), bool))], [True])
    assert result.eval().tolist() == [True] * 4
