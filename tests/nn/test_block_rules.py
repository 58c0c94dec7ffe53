"""Updates of a block matrix: merged when that is valid, and right either way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.nn import SparseBlockGemv, SparseBlockOuter, sparse_block_gemv, sparse_block_outer
from symop.tensor.scatter import Scatter
from tests.nn.block_loops import arrays, gemv, outer, variables
from tests.sparse import assert_in_place, peak_bytes

# Functions of W, a scalar, and two gradients, for variables and for arrays.
MERGED = {
    "descent": lambda W, c, g, k: W - c * g,
    "constant": lambda W, c, g, k: W - g * 0.25,
    "negated rate": lambda W, c, g, k: -c * g + W,
    "backwards": lambda W, c, g, k: -(g * c - W),
    "two rates": lambda W, c, g, k: W - c * g + 2 * k,
}
# These have two scales, or two products to sum, which one block product cannot do in the right order.
ON_TOUCHED_BLOCKS = {
    "quotient": lambda W, c, g, k: W + c * (-g / 4),
    "two": lambda W, c, g, k: W - c * (g + k),
    "difference": lambda W, c, g, k: W - (c * g - k) * c,
}
DENSE = {
    "a quotient, backwards": lambda W, c, g, k: -(g / c - W),
    "decay inside": lambda W, c, g, k: W - c * (g + W),
    "decay outside": lambda W, c, g, k: (1 - c) * W - g,
    "onto ones": lambda W, c, g, k: W + c * (g + 1),
    "two addends": lambda W, c, g, k: (W + g) + (k + W),
    "by row": lambda W, c, g, k: W + W[:, :, :, :1] * g,
    "stretched": lambda W, c, g, k: W[0] - g,
    "negated": lambda W, c, g, k: -(W + g) * c,
}


def ops(f):
    return [node.op for node in f.graph.toposort()]


@pytest.mark.parametrize("alpha", [1, 3])
@pytest.mark.parametrize("name", MERGED | ON_TOUCHED_BLOCKS | DENSE)
def test_spellings_of_an_update(name, alpha):
    formula, x = (MERGED | ON_TOUCHED_BLOCKS | DENSE)[name], arrays()
    W, c, (_, h, y, in_idx, out_idx) = so.shared(x.W, "W"), st.scalar("c"), variables()
    g, k = (sparse_block_outer(st.zeros_like(W), h, y, i, out_idx, alpha) for i in (in_idx, 2 - in_idx))
    f = so.function([c, h, y, in_idx, out_idx], [], updates={W: formula(W, c, g, k)}, target="numpy")
    f(0.5, *x[1:])
    gradients = (outer(0 * x.W, x.h, x.y, i, x.out_idx, alpha) for i in (x.in_idx, 2 - x.in_idx))
    assert_array_equal(W.get_value(), formula(x.W, 0.5, *gradients))
    makers = {node.op for node in f.graph.toposort() if node.outputs[0].type == W.type}
    if name in MERGED and alpha == 1:
        assert makers == {SparseBlockOuter()}
    elif name not in DENSE and name != "backwards":
        assert makers == {Scatter("set", distinct=True)}


def test_a_gradient_that_is_also_a_result_is_computed_once():
    W, *rest = inputs = variables()
    g, x = sparse_block_outer(st.zeros_like(W), *rest), arrays()
    f = so.function(list(inputs), [g, W - 2 * g], target="numpy")
    assert_array_equal(f(*x), [outer(0 * x.W, *x[1:]), outer(*x, -2)])
    assert ops(f).count(SparseBlockOuter()) == 1
    assert "needed elsewhere" in f.why_not("scale_block_outer")


def test_gemv_takes_an_addend_only_in_place_of_zeros():
    W, h, y, in_idx, out_idx = inputs = variables()
    x = arrays()
    product = gemv(0 * x.y, x.W, x.h, x.in_idx, x.out_idx)
    for start, formula, merges in [
        (0, lambda y, z: y + z, True),
        (0, lambda y, z: y - z, True),
        (0, lambda y, z: z - y[0], True),
        (1, lambda y, z: y + z, False),
    ]:
        z = sparse_block_gemv(st.full_like(y, start), W, h, in_idx, out_idx)
        f = so.function(list(inputs), formula(y, z), target="numpy")
        assert_array_equal(f(*x), formula(x.y, product + start))
        assert (ops(f)[-1] == SparseBlockGemv()) == merges


def autoencoder(W, h, y, in_idx, out_idx):
    """A loss that uses W twice, once transposed."""
    code = st.tanh(sparse_block_gemv(y, W, h, in_idx, out_idx) / 20)
    return st.mean(sparse_block_gemv(-h, W.transpose(1, 0, 3, 2), code, out_idx, in_idx) ** 2)


def clipped(loss, W):
    g = so.grad(loss, W)
    return {W: W - g / st.maximum(st.sqrt(st.sum(g * g)), 1)}


def scaled_by_column(loss, W):
    return {W: W - st.tanh(so.grad(loss, W)) * np.linspace(0, 1, W.shape[3])[None, None, None]}


def scaled_by_place(loss, W):
    return {W: W - so.grad(loss, W) * np.arange(7.0, 35.0).reshape(7, 4, 1, 1)[: W.shape[0], : W.shape[1]]}


def scaled_by_input(loss, W):
    return {W: W - so.grad(loss, W) * np.arange(W.shape[0])[:, None, None, None]}


# The updates for a loss and W, and whether they leave untouched blocks alone.
STEPS = {
    "sgd": (lambda loss, W: so.optim.sgd(loss, [W], 0.1), True),
    "adagrad": (lambda loss, W: so.optim.adagrad(loss, [W], 0.1), True),
    "clipped": (clipped, True),
    "scaled by column": (scaled_by_column, True),
    "scaled by block": (scaled_by_place, True),
    "decay": (lambda loss, W: so.optim.adagrad(loss, [W], 0.1, weight_decay=0.1), False),
    "rmsprop": (lambda loss, W: so.optim.rmsprop(loss, [W], 0.1), False),
}


def trained(step, blocks, **options):
    """A function, and its losses and state after two steps, which leave most blocks alone."""
    W, (_, *inputs) = so.shared(arrays(blocks).W, "W"), variables()
    loss = autoencoder(W, *inputs)
    updates = step(loss, W)
    f = so.function(inputs, [loss, so.grad(loss, inputs[0])], updates=updates, **options)
    batches = [arrays((min(blocks[0], 5), min(blocks[1], 3)), B=B, seed=B)[1:] for B in (40, 3)]
    results = [x for batch in batches for x in f(*batch)]
    return f, [*results, *(x.get_value() for x in updates)]


def assert_same_as_dense(step, blocks, **options):
    f, found = trained(step, blocks, **options)
    for a, b in zip(found, trained(step, blocks, target="numpy", optimize=False)[1], strict=True):
        assert_allclose(a, b, rtol=1e-9, atol=1e-11)
    return f


@pytest.mark.parametrize("name", ["sgd", "adagrad"])
def test_a_step_allocates_nothing_of_the_size_of_W(name):
    W, (_, *inputs) = so.shared(np.zeros((101, 50, 5, 19)), "W"), variables()
    f = so.function(inputs, [], updates=STEPS[name][0](autoencoder(W, *inputs), W))
    assert_in_place(f, 101)
    assert 0 < peak_bytes(f, *arrays(B=40)[1:]) < W.get_value().nbytes / 10
    assert_same_as_dense(STEPS[name][0], (101, 50))


@pytest.mark.parametrize("blocks", [(7, 4), (1, 4), (7, 1)])
@pytest.mark.parametrize("name", STEPS)
def test_steps_equal_the_dense_formula(name, blocks):
    step, is_sparse = STEPS[name]
    f = assert_same_as_dense(step, blocks, target="numpy")
    shape = (*blocks, 5, 19)
    dense = [op for op, x in ((n.op, n.outputs[0]) for n in f.graph.toposort()) if x.type.shape == shape]
    assert all(isinstance(op, SparseBlockOuter | Scatter) for op in dense) == is_sparse


def test_a_factor_that_varies_along_one_index_is_not_taken_for_a_constant():
    assert_same_as_dense(scaled_by_input, (7, 4), target="numpy")


def test_indices_that_are_constant_or_counted():
    x = arrays(P=3)
    W, (_, h, y, _, _) = so.shared(x.W, "W", shape=[None] * 4), variables()
    every_input = st.arange(h.shape[1])[None]
    product = sparse_block_gemv(st.zeros_like(y), W, h, every_input, x.out_idx[:1])
    f = so.function([h, y], [], updates={W: W + so.vjp(product, W, y)})
    f(x.h[:1], x.y[:1])
    assert_array_equal(W.get_value(), outer(x.W, x.h, x.y, np.arange(3)[None], x.out_idx[:1]))
    assert SparseBlockOuter(inplace=True) in ops(f)
    with pytest.raises(IndexError, match="3.*axis 0 of W"):
        f(np.ones((1, 4, 5)), x.y[:1])
