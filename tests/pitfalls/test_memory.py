"""Programs that once wrote what was not theirs, or read what had not been written."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from symop.codegen.c.text import Names
from symop.loops import c_files
from tests.tensor.overwriters import DECLARATIONS, Difference, IntoSecond, SumAndDifference


def frozen(values):
    array = np.array(values, float)
    array.flags.writeable = False
    return array


def test_an_op_whose_destroy_map_is_its_own_leaves_arguments_alone(function):
    x, y = st.vector("x", shape=(3,)), st.vector("y", shape=(3,))
    a, b = frozen([1, -2, 3]), frozen([10, 20, 30])
    assert function([x, y], IntoSecond()(abs(x), y))(a, b).tolist() == [-9, -18, -27]
    assert (a.tolist(), b.tolist()) == ([1, -2, 3], [10, 20, 30])


def test_no_declaration_lets_an_op_write_what_is_still_needed(function):
    x, w, table = st.vector("x", shape=(3,)), so.shared(np.array([4.0, 5, 6]), shape=(3,)), np.arange(3.0)
    a, kept = frozen([1, -2, 3]), x * x
    outputs, expected, updates = [kept], [a * a], {}
    for k, op in enumerate(DECLARATIONS):
        pairs = [(x + k, x), (w, x - k), (kept, st.constant(table)), (x[::-1], w[::-1]), (x * k, x * k)]
        values = [(a + k, a), (w.get_value(), a - k), (a * a, table), (a[::-1], [6, 5, 4]), (a * k, a * k)]
        outputs += [op(*pair) for pair in pairs]
        outputs.append(so.scan(lambda c, _, op=op: (op(op(c, w), op(x, c)), None), x, length=1)[0])
        expected += [np.subtract(*pair) for pair in values] + [a - w.get_value()]
        first, second = (so.shared(np.full(3, 10.0), shape=(3,)) for _ in range(2))
        updates |= {first: op(first, w), second: op(x, second)}
    f = function([x], st.stack(outputs), updates=updates)
    for _ in range(2):
        assert_array_equal(f(a), expected)
    assert (a.tolist(), w.get_value().tolist()) == ([1, -2, 3], [4, 5, 6])
    assert [v.get_value().tolist() for v in updates] == [[2, 0, -2], [10, 10, 10]] * len(DECLARATIONS)


def test_a_variant_that_overwrites_two_inputs_needs_both_free(function):
    x, y = st.vector("x", shape=(3,)), st.vector("y", shape=(3,))
    op, a, b = SumAndDifference(), frozen([1, -2, 3]), frozen([10, 20, 30])
    f = function([x, y], [*op(abs(x), y), *op(x, y + 1), *op(x * 2, y * 2)])
    pairs = [(abs(a), b), (a, b + 1), (a * 2, b * 2)]
    assert_array_equal(f(a, b), [value for p, q in pairs for value in (p + q, p - q)])
    assert (a.tolist(), b.tolist()) == ([1, -2, 3], [10, 20, 30])


def test_the_variant_of_a_destroy_map_is_used_where_it_is_safe():
    x, w = st.vector("x", shape=(3,)), so.shared(np.ones(3), shape=(3,))
    f = so.function([x], IntoSecond()(x, abs(x)), updates={w: IntoSecond()(x, w)})
    assert [node.op for node in f.graph.toposort() if isinstance(node.op, Difference)] == [
        IntoSecond(True)
    ] * 2


def test_two_outputs_cannot_take_one_input():
    @dataclass(frozen=True)
    class Greedy(SumAndDifference):
        destroy_map = {0: [0], 1: [0]}  # noqa: RUF012

    x = st.vector("x")
    with pytest.raises(so.OpError, match="input 0 with more than one output"):
        so.function([x], Greedy()(x, x))


def test_a_view_of_a_value_that_a_kernel_also_stores(function):
    x, m = st.vector("x"), st.matrix("m")
    r, t = x[::-1], m.T
    outputs = [
        x.at[::-1].add(r).sum(),
        st.cumsum(r[::-1]),
        so.scan(lambda c, e: (c * 2 + e, None), 0.0, r[::-1])[0],
        so.cond(x[0] > 0, lambda: r[::-1] * 2, lambda: r[::-1]),
        st.sort(r[::-1]),
        m.at[:, ::-1].add(t.T[:, ::-1]).at[::-1].add(t).sum(),
        st.cumsum(t.T, 1),
        m.at[::-1].add(t).sum(),
    ]
    a, b = np.arange(1.0, 5), np.arange(9.0).reshape(3, 3)
    expected = [20, [1, 3, 6, 10], 26, 2 * a, a, 108, b.cumsum(1), 72]
    for found, right in zip(function([x, m], outputs)(a, b), expected, strict=True):
        assert_array_equal(found, right)


def test_a_loop_of_several_copies_keeps_their_order(function):
    w = st.tensor("w", shape=(2, 2, None, None))
    f = function([w], 2 * st.roll(w, 2, 1).at[0, 0, :, [1, 2]].add(1))
    for a in np.ones((2, 2, 8, 127)), np.arange(2 * 2 * 3 * 40.0).reshape(2, 2, 3, 40):
        expected = a.copy()
        expected[0, 0, :, [1, 2]] += 1
        assert_array_equal(f(a), 2 * expected)


def test_a_kernel_with_more_loops_than_a_type_has_bits():
    x, w = (st.tensor(shape=shape, dtype="float32") for shape in [(8, 32, 32, 96), (5, 5, 96)])
    y = sum(x[:, i : i + 28, j : j + 28] * w[i, j] for i in range(5) for j in range(5))
    f = so.function([x, w], so.grad((y**2).sum(), w))
    assert "i64 i_33 " in f.source
    found = f(np.ones(x.type.shape, "float32"), np.ones(w.type.shape, "float32"))
    assert_allclose(found, np.full(w.type.shape, 2 * 25 * 8 * 28 * 28), rtol=1e-6)


def test_no_generated_name_is_one_that_the_headers_define():
    text = "".join(c_files.read(name) for name in c_files.files() if name.endswith("h"))
    patterns = r"#\s*define (\w+)", r"typedef [\w ]+? (\w+)(?: SO_ELEMENT)?;", r"(?m)^\S[^(=\n]* \**(\w+)\("
    defined = {name for pattern in patterns for name in re.findall(pattern, text)}
    names = Names()
    made = {names.fresh(stem) for stem in "bfijklmnprtuv" for _ in range(700)}
    made |= {names.of(name, name.rstrip("_")) for name in defined}
    assert {"i32", "so_least", "SO_TRY"} <= defined and not made & defined
