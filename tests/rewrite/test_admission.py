"""A user's rule may build anything: its lengths are reconciled, and its nodes are checked like others."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from symop.tensor.products import Gemm
from symop.tensor.segments import GroupByRow, SegmentIds
from tests.graph.test_op_lengths import PositiveRows
from tests.helpers import TARGETS, Double
from tests.tensor.test_c_op import Axpy

on_every_target = pytest.mark.parametrize("target", TARGETS)


@dataclass(frozen=True)
class First(Double):
    """Its first input. Rules replace it."""

    def make_node(self, *inputs):
        return so.Apply(self, inputs, [inputs[0].type()])

    def perform(self, node, inputs):
        return [inputs[0]]


def rewritten(inputs, output, build, **options):
    """The function in which a rule called mine puts `build(*inputs)` in the place of each First."""
    mine = so.rewrite.rule(First, name="mine")(lambda node: [build(*node.inputs)])
    f = so.function(inputs, output, include=[mine], **options)
    assert "mine" in [step.rule for step in f.trace]
    return f


@on_every_target
def test_lengths_that_are_equal_only_by_the_functions_assumptions(target):
    a, b = st.matrix("a"), st.matrix("b")
    outputs = [First()(a, b), a.ravel() + b.ravel()]
    f = rewritten([a, b], outputs, lambda a, b: (a.ravel() * b.ravel()).reshape(a.shape), target=target)
    assert f([[1, 2]], [[3], [4]])[0].tolist() == [[3, 8]]

    x = st.vector("x")
    paired = x.reshape(-1, 2).ravel()
    outputs = [First()(x), paired]
    f = rewritten([x], outputs, lambda x: x.reshape(-1, 2)[:, ::-1].ravel(), target=target)
    assert f([1, 2, 3, 4])[0].tolist() == [2, 1, 4, 3]
    assert f(np.arange(6.0))[0].tolist() == [1, 0, 3, 2, 5, 4]
    assert len(f._variants) == 1


@on_every_target
def test_lengths_that_only_the_data_shows_to_be_equal(target):
    x = st.vector("x")
    f = rewritten([x], First()(x[x > 0], x[x < 0]), lambda a, b: -b, target=target)
    assert f([1, -5]).tolist() == [5]
    with pytest.raises(so.ShapeError, match="in what the rule mine built"):
        f([1, 2, -5])


@on_every_target
@pytest.mark.parametrize(
    "build",
    [
        lambda x, y: x + y[: x.shape[0]][st.arange(x.shape[0])],
        lambda x, y: x + st.specify_shape(y, x.shape),
        lambda x, y: x + y[2] - y[2] + y[:3].reshape(x.shape),
        lambda x, y: Axpy(1)(x[None], y[None])[0],
    ],
    ids=["gather", "specify_shape", "reshape", "c_op"],
)
def test_what_the_new_nodes_require_is_checked(build, target):
    x, y, w = st.vector("x"), st.vector("y"), so.shared(0.0)
    f = rewritten([x, y], First()(x, y), build, updates={w: w + 1}, target=target)
    assert f([1, 2, 3], [1, 1, 1]).tolist() == [2, 3, 4]
    with pytest.raises(so.SymopError, match="the rule mine|out of range"):
        f(np.ones(10_000), [1, 1])
    assert w.get_value() == 1


@on_every_target
@pytest.mark.parametrize(
    "model",
    [
        lambda x, i: x[i].sum(),
        lambda x, i: x.at[i].add(1).sum(),
        lambda x, i: x[::-2].sum(),
        lambda x, i: x.at[1:].set(1).sum(),
    ],
    ids=["gather", "scatter", "slice", "update_slice"],
)
def test_an_op_moved_to_a_shorter_tensor_stays_inside_it(model, target):
    x, y, i = st.vector("x"), st.vector("y"), st.vector("i", dtype="int64")

    @so.rewrite.rule(type(model(x, i).owner.op))
    def moved(node):
        """Applies the op under the sum to the second input of First, in place of its first."""
        inner = node.inputs[0].owner
        source = inner.inputs[0].owner
        if source and source.op == First():
            return [node.op(inner.op(source.inputs[1], *inner.inputs[1:]))]

    f = so.function([x, y, i], model(First()(x, y), i), include=moved, target=target)
    assert f([0, 0, 0], [1, 2, 4], [2]) == model(y, i).eval({y: [1, 2, 4], i: [2]})
    with pytest.raises(so.SymopError, match=r"out of range|y reaches out of bounds, in what the rule moved"):
        f(np.zeros(1000), [1, 2], [999])


def bag_of(x, i):
    return so.nn.embedding_bag(x[:, None], i, i.shape[0] * st.ones(1, "int64"))


def blocks_of(x, i):
    return so.nn.sparse_block_outer(x[:, None, None, None], [[[1.0]]], [[[1.0]]], i[None], [[0]])


def adagrad_of(x, i):
    table = x[:, None]
    return so.nn.fused_adagrad(table, table**2, i, [1], [[1.0]], 0.1, duplicates="sequential").param


@on_every_target
@pytest.mark.parametrize("model", [bag_of, blocks_of, adagrad_of])
def test_a_library_op_moved_to_a_shorter_tensor_stays_inside_it(model, target):
    x, i = st.vector("x"), st.vector("i", dtype="int64")
    original, seen = model(x, i), []

    @so.rewrite.rule(type(original.owner.op))
    def moved(node):
        """Leaves out the last row, of the moment too."""
        if not seen:
            seen.append(node)
            cut = 1 + (model is adagrad_of)
            new = node.op.make_node(*(x[:-1] for x in node.inputs[:cut]), *node.inputs[cut:]).outputs
            return [st.zeros_like(old) + y.sum() for old, y in zip(node.outputs, new, strict=True)]

    f = so.function([x, i], original, include=moved, target=target)
    with pytest.raises(so.SymopError, match="out of range|must add up"):
        f(np.ones(1000), [999])
    if model is not bag_of:
        assert f(np.ones(3), [1]).flat[0] == pytest.approx(model(x, i).eval({x: [1, 1], i: [1]}).sum())


@on_every_target
@pytest.mark.parametrize(
    "build, bad",
    [
        (lambda a, b: SegmentIds()(b, a.shape[0]), [0, 9000, 2]),
        (lambda a, b: GroupByRow()(b, 3, b.shape[0])[3][st.arange(a.shape[0])], [0, 9000, 2]),
        (lambda a, b: GroupByRow()(b, 3, a.shape[0] + 1)[3][st.arange(a.shape[0])], [0, 1]),
    ],
    ids=["starts", "rows", "sources"],
)
def test_what_the_ragged_ops_trust_is_checked(build, bad, target):
    a, b = st.vector("a", dtype="int64"), st.vector("b", dtype="int64")
    f = rewritten([a, b], First()(a, b), build, target=target)
    assert f([0, 0], [0, 1, 2]).tolist() == [0, 1]
    with pytest.raises(so.SymopError, match="negative|out of range|the rule mine"):
        f([0, 0], bad)


def test_the_lengths_of_a_rebuilt_gemm_are_checked():
    a, b, c = st.matrix("a"), st.matrix("b"), st.matrix("c")

    @so.rewrite.rule(Gemm, stage="gemm")
    def other_addend(node):
        addend, *rest = node.inputs
        if addend.owner and addend.owner.op == First():
            return [node.op(addend.owner.inputs[1], *rest)]

    f = so.function([a, b, c], First()(b, c) + a @ b, include=other_addend, target="numpy")
    assert f([[2]], [[3]], [[1]]) == 7
    with pytest.raises(so.RewriteError, match="other_addend"):
        f(np.eye(40), np.eye(40), np.eye(2))


@on_every_target
def test_a_length_of_one_stretches_to_one_that_depends_on_data(target):
    x, y = st.vector("x"), st.vector("y")
    f = rewritten([x, y], First()(x[x > 0], y), lambda a, b: a * b, target=target)
    assert [f([1, -1, 2], y).tolist() for y in ([3, 4], [3])] == [[3, 8], [3, 6]]


@on_every_target
def test_checks_and_data_dependent_lengths_that_a_rule_adds(target):
    def build(x):
        return st.check(x, x < 9, "too large") + x[x > 0].sum() + PositiveRows()(x[:, None]).shape[0]

    x = st.vector("x")
    f = rewritten([x], [x * 1, First()(x)], build, target=target)
    assert_array_equal(f([1, -2, 3]), [[1, -2, 3], [7, 4, 9]])
    with pytest.raises(so.InvalidValueError, match="too large"):
        f([9])
    for k in (0, len(f.trace)):
        assert [y.ndim for y in f.trace.graph_at(k).outputs] == [1, 1]
    assert [str(node.op) for node in f.trace.graph_at(0).toposort()] == ["multiply", "First"]


@on_every_target
def test_a_rule_may_use_inplace_ops_graphs_and_the_functions_shared_variables(target):
    x, w, a = st.matrix("x", shape=(1, 2)), so.shared(np.ones((1, 2))), np.array([[1.0, 2.0]])
    scaled = so.OpFromGraph([x], 10 * x * w)
    f = rewritten([x], [First()(x), w], lambda x: Axpy(1, inplace=True)(x, scaled(x)), target=target)
    assert [f(a)[0].tolist(), a.tolist()] == [[[11, 22]], [[1, 2]]]
    assert not any(isinstance(node.op, so.OpFromGraph) for node in f.graph.toposort())


def test_a_rule_that_replaces_only_unused_outputs_settles():
    class Both(Double):
        def make_node(self, x):
            return so.Apply(self, [x], [x.type(), x.type()])

        def infer_shape(self, node, input_shapes):
            return input_shapes * 2

        def perform(self, node, inputs):
            return [2 * inputs[0], -inputs[0]]

    second = so.rewrite.rule(Both)(lambda node: [node.outputs[0], -node.inputs[0]])
    x = st.scalar("x")
    assert so.function([x], Both()(x), include=second, target="numpy")(3) == [6, -3]


def reader(node):
    return next(iter(node.outputs[0].clients))[0].outputs[0]


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda node: [node.inputs[0].astype("float32")], r"mine returned float32\[.* in place of float64"),
        (lambda node: [node.inputs[0][1:]], "mine returned float64"),
        (lambda node: [0.0], "mine returned 0.0"),
        (lambda node: True, "mine must return 1 output"),
        (lambda node: 1 // 0, "mine raised ZeroDivisionError"),
        (lambda node: [reader(node) + 1], "mine made a cycle"),
        (lambda node: [node.inputs[0] + st.scalar("z")], "mine used a variable from outside"),
        (lambda node: [First()(-node.inputs[0])], "never settles.*mine"),
        (lambda node: [node.outputs[0] + 1], "never settles.*mine"),
    ],
)
def test_a_faulty_rule_is_named(function, message):
    x, mine = st.vector("x"), so.rewrite.rule(First, name="mine")(function)
    with pytest.raises(so.RewriteError, match=message):
        so.function([x], st.exp(First()(x)), include=mine, target="numpy")
    assert so.function([x], First()(x), include=mine, exclude="mine", target="numpy")([1]) == 1


def test_lengths_cannot_be_redefined():
    x = st.matrix("x")
    masked = so.rewrite.rule(PositiveRows)(lambda node: [node.inputs[0][node.inputs[0][:, 0] > 0]])
    with pytest.raises(so.RewriteError, match="finds lengths from its data"):
        so.function([x], PositiveRows()(x), include=masked, target="numpy")
    seven = so.rewrite.rule(so.Op)(lambda node: [st.constant(7)] if not node.inputs else None)
    with pytest.raises(so.RewriteError, match="in place of a length"):
        so.function([x], st.zeros(x.shape[0]), include=seven, target="numpy")
