"""The block-sparse products, against plain loops."""

import platform
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from symop.nn import (
    SparseBlockGemv,
    SparseBlockOuter,
    sparse_block_dot,
    sparse_block_gemv,
    sparse_block_outer,
)
from tests.helpers import TARGETS, run_python
from tests.nn.block_loops import arrays, gemv, outer, variables

SIZES = [
    *(
        {"m": m, "n": n}
        for m, n in [(1, 1), (1, 9), (9, 1), (3, 16), (16, 33), (37, 50), (64, 64), (131, 117)]
    ),
    {"blocks": (1, 1), "B": 150, "m": 70, "n": 40},  # Threads share one block, with many groups of triples.
    {"blocks": (2, 7), "B": 90, "P": 3, "Q": 5, "m": 33, "n": 24},
    {"blocks": (130, 70), "B": 200, "P": 5, "Q": 1, "m": 2, "n": 3},  # Sorting takes several passes.
    *({length: 0} for length in "BPQmn"),
    {"blocks": (0, 4), "P": 0},
    {"blocks": (3, 0), "Q": 0},
]

# Ways to reach the blocks through a view of the argument: (the argument, the view).
LAYOUTS = {
    "rows": (lambda W: W, lambda W: W),
    "columns": (lambda W: W.transpose(1, 0, 3, 2), lambda W: W.transpose(1, 0, 3, 2)),
    "backwards": (lambda W: W.repeat(2, 3)[::-1, :, ::-1], lambda W: W[::-1, :, ::-1, ::2]),
    "interleaved": (lambda W: W.transpose(2, 3, 0, 1), lambda W: W.transpose(2, 3, 0, 1)),
}


def both_products(W, h, y, in_idx, out_idx):
    return [sparse_block_gemv(y, W, h, in_idx, out_idx), sparse_block_outer(W, h, y, in_idx, out_idx, -2)]


def check_all_sizes(dtype, layouts, **options):
    W, *rest = inputs = variables(dtype)
    for stored, view in (LAYOUTS[name] for name in layouts):
        f = so.function(list(inputs), both_products(view(W), *rest), **options)
        for sizes in SIZES:
            x = arrays(dtype=dtype, **sizes)
            product, updated = f(stored(x.W), *x[1:])
            assert product.dtype == updated.dtype == dtype
            assert_array_equal(product, gemv(x.y, x.W, x.h, x.in_idx, x.out_idx), str(sizes))
            assert_array_equal(updated, outer(*x, -2), str(sizes))


@pytest.mark.parametrize(
    ("dtype", "layouts", "options"),
    [
        ("float32", LAYOUTS, {}),
        ("float64", ["rows", "columns"], {"optimize": False}),
        ("float32", ["rows"], {"target": "numpy"}),
    ],
)
def test_any_sizes_and_strides(dtype, layouts, options):
    check_all_sizes(dtype, layouts, **options)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("clang"), reason="needs clang for x86")
def test_another_compiler_with_narrow_vectors_and_many_threads():
    code = """
        from tests.nn.test_blocks import check_all_sizes
        check_all_sizes("float64", ["columns"])
    """
    run_python(code, CC="clang -mno-avx", SYMOP_NUM_THREADS="5")


def test_results_do_not_depend_on_the_threads():
    code = """
        import hashlib
        from tests.nn.test_blocks import arrays, both_products, variables
        inputs, x = variables("float32"), arrays((2, 3), 40, 70, 300, dtype="float32")
        f = so.function(list(inputs), both_products(*inputs))
        for _ in range(5):
            results = f(*map(np.sin, x[:3]), *x[3:])
            print(hashlib.sha256(b"".join(map(bytes, results))).hexdigest())
    """
    printed = [run_python(code, SYMOP_NUM_THREADS=count) for count in "14"]
    assert len(set(" ".join(printed).split())) == 1


def test_addends_of_any_layout_and_special_values():
    W, h, y, in_idx, out_idx = inputs = variables()
    addends = [y[:, :, ::-1], st.broadcast_to(y[:, :, :1], y.shape)]
    f = so.function(list(inputs), [sparse_block_gemv(o, W, h, in_idx, out_idx) for o in addends])
    x = arrays(m=37, n=37)
    x.W[0, 0, 36, 36], x.W[1, 1, 0, 0], x.h[0, 0, 36] = np.inf, np.nan, np.nan
    for found, o in zip(f(*x), [x.y[:, :, ::-1], x.y[:, :, :1].repeat(37, 2)], strict=True):
        with np.errstate(invalid="ignore"):
            assert_array_equal(found, gemv(o, x.W, x.h, x.in_idx, x.out_idx))


@pytest.mark.parametrize("target", TARGETS)
def test_dot_adds_the_chosen_biases(target):
    W, h, _, in_idx, out_idx = variables(index="uint8")
    bias, x = st.matrix("bias"), arrays()
    f = so.function(
        [W, h, in_idx, bias, out_idx], sparse_block_dot(W, h, in_idx, bias, out_idx), target=target
    )
    biases = np.arange(4.0 * 19).reshape(4, 19)
    expected = gemv(biases[x.out_idx], x.W, x.h, x.in_idx, x.out_idx)
    assert_array_equal(f(x.W, x.h, x.in_idx, biases, x.out_idx), expected)
    with pytest.raises(so.ShapeError, match="bias has length 3 on axis 0, but W has 4 on axis 1"):
        f(x.W, x.h, x.in_idx, biases[:3], x.out_idx)


def test_inplace_ops_that_the_user_placed_leave_arguments_alone():
    W, h, y, in_idx, out_idx = inputs = variables()
    outputs = [SparseBlockGemv(inplace=True)(y, W, h, in_idx, out_idx), SparseBlockOuter(True)(*inputs)]
    assert [x.owner.op.destroy_map for x in outputs] == [{0: [0]}] * 2
    x, fresh = arrays(), arrays()
    product, updated = so.function(list(inputs), outputs)(*x)
    assert_array_equal(product, gemv(fresh.y, fresh.W, *fresh[1:2], *fresh[3:]))
    assert_array_equal(updated, outer(*fresh))
    np.testing.assert_equal(x, fresh)


def test_products_share_a_program_with_the_other_routines_that_sort():
    W, h, y, in_idx, out_idx = inputs = variables()
    table, x = so.shared(np.ones((50, 2))), arrays()
    updates = so.optim.adagrad(table[in_idx].sum(), [table], 1.0)
    f = so.function(list(inputs), both_products(W, st.sort(h), y, in_idx, out_idx), updates=updates)
    assert_array_equal(f(*x)[1], outer(*x._replace(h=np.sort(x.h)), -2))


def test_gradients():
    x = arrays(m=2, n=3, B=3)

    def layer(W, h, y, bias, alpha):
        changed = sparse_block_outer(W, h, y, x.in_idx, x.out_idx, alpha)
        return st.sin(sparse_block_gemv(y, changed, h, x.in_idx, x.out_idx)) + sparse_block_dot(
            W, h, x.in_idx, bias, x.out_idx
        )

    point = [x.W / 9, x.h / 9, x.y / 9, np.ones((4, 3)), np.array(0.7)]
    so.testing.verify_grad(layer, point, n_tests=1, order=3, target="numpy")


def test_forward_mode_and_vmap():
    W, h, y, in_idx, out_idx = inputs = variables()
    tangent = so.jvp(sparse_block_gemv(y, W, h, in_idx, out_idx), h, 2 * h)
    mapped = so.vmap(lambda i: sparse_block_gemv(y, W, h, i, out_idx))(st.stack([in_idx, in_idx[::-1]]))
    x = arrays()
    found = so.function(list(inputs), [tangent, mapped], target="numpy")(*x)
    assert_array_equal(found[0], gemv(0 * x.y, x.W, 2 * x.h, x.in_idx, x.out_idx))
    assert_array_equal(found[1], [gemv(x.y, x.W, x.h, i, x.out_idx) for i in (x.in_idx, x.in_idx[::-1])])


def test_indices_have_no_gradient():
    inputs = variables()
    for product in both_products(*inputs):
        for index in inputs[3:]:
            with pytest.raises(so.GradientError, match=f"{index.name}.*block indices are discrete"):
                so.grad(product.sum(), index)


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"target": "numpy"}], ids=str)
def test_a_failed_call_leaves_W_as_it_was(options):
    x = arrays()
    W, (_, *inputs) = so.shared(x.W, "W"), variables(index="int16")
    f = so.function(inputs, [], updates={W: sparse_block_outer(W, *inputs)}, **options)
    for change, error, message in [
        (
            {"in_idx": np.where(np.arange(12).reshape(6, 2) == 11, 3, x.in_idx)},
            IndexError,
            "3.*axis 0 of W.*3",
        ),
        ({"out_idx": x.out_idx - 1}, IndexError, "-1.*axis 1 of W.*4"),
        ({"h": x.h[:, :, 1:]}, so.ShapeError, "W has length 5 on axis 2, but h has 4"),
        ({"y": x.y[:, :, :1]}, so.ShapeError, "W has length 19 on axis 3, but y has 1"),
        ({"y": x.y[:1]}, so.ShapeError, "h has length 6 on axis 0, but y has 1"),
        ({"in_idx": x.in_idx[:, :1]}, so.ShapeError, "h has length 2 on axis 1, but in_idx has 1"),
    ]:
        with pytest.raises(error, match=message):
            f(*x._replace(**change)[1:])
        assert_array_equal(W.get_value(), x.W)
    f(*x[1:])
    assert_array_equal(W.get_value(), outer(*x))


def test_mistakes_that_show_while_building():
    W, h, y, in_idx, out_idx = inputs = variables()
    fixed = st.tensor4("fixed", shape=(3, 4, 5, 6))
    for change, error, message in [
        ({"h": h[0]}, so.ShapeError, r"h .* must have the axes \(B, P, m\)"),
        ({"W": W.astype("int32")}, so.DTypeError, "must be float"),
        ({"in_idx": st.matrix("real")}, IndexError, "must be integers, but real is float64"),
        ({"W": fixed, "out_idx": [[4]]}, IndexError, "index 4 .* axis 1 of fixed"),
        ({"W": fixed, "h": st.tensor3("x", shape=(1, 1, 7))}, so.ShapeError, "fixed has length 5.*x has 7"),
    ]:
        with pytest.raises(error, match=message):
            both_products(*inputs._replace(**change))
    with pytest.raises(so.ShapeError, match="alpha .* must be a scalar"):
        sparse_block_outer(W, h, y, in_idx, out_idx, [1.0, 2.0])


def test_more_elements_than_int32_counts():
    # Zeros that nothing has written take no memory, but a shared variable would copy them.
    blocks = (2**11 + 1, 2**8)
    W = so.shared(np.zeros((1, 1, 64, 64), "float32"), shape=(None, None, 64, 64))
    W.cell.array = big = np.zeros((*blocks, 64, 64), "float32")
    _, h, y, in_idx, out_idx = variables("float32", "int32")
    product = sparse_block_gemv(y, W, h, in_idx, out_idx)
    f = so.function(
        [h, y, in_idx, out_idx],
        [product, so.vjp(product, h, y)],
        updates={W: sparse_block_outer(W, h, y, in_idx, out_idx)},
    )
    assert f.graph.toposort()[-1].op == SparseBlockOuter(inplace=True)
    x, rows, columns = arrays((2, 2), 64, 64, dtype="float32"), np.array([0, 2**11]), np.array([0, 255])
    big[rows[:, None], columns] = x.W
    forward, backward = f(x.h, x.y, rows[x.in_idx], columns[x.out_idx])
    assert_array_equal(forward, gemv(x.y, x.W, x.h, x.in_idx, x.out_idx))
    assert_array_equal(backward, gemv(0 * x.h, x.W.transpose(1, 0, 3, 2), x.y, x.out_idx, x.in_idx))
    assert_array_equal(big[rows[:, None], columns], outer(*x))


def test_none_for_alpha_is_one():
    index, ones = np.zeros((1, 1), "int64"), np.ones((1, 1, 2))
    result = so.nn.SparseBlockOuter()(np.ones((1, 1, 2, 2)), ones, 3 * ones, index, index, None)
    assert result.eval({}).ravel().tolist() == [4] * 4
