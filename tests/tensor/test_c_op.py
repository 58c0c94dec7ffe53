"""Ops with a C template: the convention, memory, and what happens when a template is wrong."""

import re
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS, Double

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Axpy(so.COp):
    scale: float = 2
    inplace: bool = False

    c_template = "templates/axpy.c"
    c_inputs, c_outputs = ("y", "x"), ("out",)
    can_fail = False

    def make_node(self, y, x):
        return so.Apply(self, [y, x], [y.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def shape_constraints(self, node):
        return zip(*(x.type.shape for x in node.inputs), strict=True)

    def grad(self, inputs, grads):
        return [grads[0], self.scale * grads[0]]

    def perform(self, node, inputs):
        return [inputs[0] + self.scale * inputs[1]]


@dataclass(frozen=True)
class Mirror(so.COp):
    inplace: bool = False

    c_template = "templates/mirror.c"
    c_inputs = c_contiguous = ("a", "b")
    c_outputs = ("new_a", "new_b")
    inplace_map = {0: [0], 1: [1]}  # noqa: RUF012
    can_fail = False

    def make_node(self, a, b):
        return so.Apply(self, [a, b], [a.type(), b.type()])

    def infer_shape(self, node, input_shapes):
        return input_shapes

    def c_scratch(self, node):
        b = node.inputs[1]
        return {"whole": (b.dtype, b.size)}

    def c_worker_scratch(self, node):
        a = node.inputs[0]
        return {"row": (a.dtype, a.shape[1])}

    def perform(self, node, inputs):
        return [x[:, ::-1] for x in inputs]


@pytest.fixture
def op_class(tmp_path):
    """Makes a class like Double from the body of its `run`."""

    def make(body, **members):
        path = tmp_path / 'a "quoted" name.c'
        path.write_text(f"static int SO_OWN(run)(const so_args *args) {{\n{body}\nreturn 0;\n}}")
        return type("Custom", (so.COp, Double), {"c_template": path, **members})

    return make


def ops_of(f, kind):
    return [node.op for node in f.graph.toposort() if isinstance(node.op, kind)]


def kernel_count(f):
    return len(re.findall(r"/\* kernel\d+:", f.source))


def test_views_are_read_where_they_lie():
    x, v = st.matrix("x"), st.vector("v")
    y = x.T[::-1, ::2]
    f = so.function([x, v], Axpy()(y, st.broadcast_to(v, y.shape)))
    assert kernel_count(f) == 0
    assert "callback" not in f.source
    for rows, columns in [(6, 3), (1, 1), (0, 4), (900, 701)]:
        a, b = rng.normal(size=(rows, columns)), rng.normal(size=(rows + 1) // 2)
        assert_array_equal(f(a, b), a.T[::-1, ::2] + 2 * b)


def test_one_instantiation_for_each_dtype_and_parameter():
    x, n = st.matrix("x"), st.matrix("n", dtype="int32")
    y = Axpy(-0.5)(st.exp(x), x)
    outputs = [y, Axpy(-0.5)(st.sin(x), y), Axpy(3)(x, x), Axpy(3)(n, n), so.grad(y.sum(), x)]
    f = so.function([x, n], outputs, exclude="inplace")
    assert f.source.count("a row to a worker") == 3
    arguments = rng.normal(size=(3, 4)), rng.integers(9, size=(2, 2), dtype="int32")
    reference = so.function([x, n], outputs, target="numpy")
    for found, expected in zip(f(*arguments), reference(*arguments), strict=True):
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, rtol=1e-13)


def test_the_pass_swaps_in_the_inplace_variant():
    x, w = st.matrix("x", shape=(2, 2)), so.shared(np.ones((2, 2)))
    f = so.function([x], Axpy(3)(st.square(x), x), updates={w: Axpy()(w, x)})
    assert set(ops_of(f, Axpy)) == {Axpy(3, inplace=True), Axpy(inplace=True)}
    assert "memcpy" not in f.source
    assert f([[1, 2], [3, 4]]).tolist() == [[4, 10], [18, 28]]
    assert w.get_value().tolist() == [[3, 5], [7, 9]]


def test_scratch_and_outputs_of_which_only_some_are_inplace():
    x, w = st.matrix("x", dtype="float32"), so.shared(np.arange(6.0).reshape(2, 3))
    new_x, new_w = Mirror()(x, w)
    f = so.function([x], [new_x, *Mirror()(x.T + 1, x * 2), Mirror()(x.T, x)[0]], updates={w: new_w})
    assert {op.inplace for op in ops_of(f, Mirror)} == {(1,), (0,), True}
    for shape in [(3, 5), (700, 333), (0, 2)]:
        a = rng.normal(size=shape).astype("float32")
        for found, expected in zip(f(a), [a, a.T + 1, a * 2, a.T], strict=True):
            assert_array_equal(found, expected[:, ::-1])
    assert w.get_value().tolist() == [[2, 1, 0], [5, 4, 3]]


def test_no_update_is_applied_twice_when_scratch_depends_on_data():
    x, w = st.matrix("x"), so.shared(np.zeros((1, 1)))
    new_w = w + 1
    f = so.function([x], Mirror()(new_w, x[: x[0, 0].astype("int64")])[1], updates={w: new_w})
    assert f(np.full((300, 300), 200.0)).shape == (200, 300)
    assert w.get_value() == 1


@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"target": "numpy"}], ids=str)
def test_an_op_placed_inplace_corrupts_nothing(options, op_class):
    always = op_class(
        "for (i64 k = 0; k < 4; k++) args->out0.data[k] *= 2;", destroy_map={0: [0]}, can_fail=False
    )()
    x, w, u = st.matrix("x", shape=(2, 2)), so.shared(np.eye(2)), so.shared(np.eye(2))
    y, placed = x + 1, Axpy(1, inplace=True)
    outputs = [always(x), always(x.T), always(y), y, always(w), always(st.constant(np.eye(2))), placed(w, x)]
    f = so.function([x], outputs, updates={u: always(u)}, **options)
    a, eye = np.arange(4.0).reshape(2, 2), np.eye(2)
    for scale in (2, 4):
        assert_array_equal(f(a), [2 * a, 2 * a.T, 2 * a + 2, a + 1, 2 * eye, 2 * eye, eye + a])
        assert_array_equal([a, w.get_value(), u.get_value()], [[[0, 1], [2, 3]], eye, scale * eye])


def test_a_failure_has_its_message_and_changes_nothing(op_class):
    body = """
    const TYPE_in0 x = *args->in0.data;
    if (x == 1) return SO_FAIL(args, "no values");
    if (x == 2) return SO_FAIL_INDEX(args, "{0} is not below {1}", 7, -5);
    if (x == 3) return 42;
    *args->out0.data = 2 * x;
    """
    x, w = st.scalar("x"), so.shared(0.0)
    f = so.function([x], op_class(body)()(x), updates={w: w + 1})
    for value, error, message in [
        (1, so.InvalidValueError, r"Custom: no values\n  test_c_op.py:\d+   f = so.function"),
        (2, so.IndexingError, "7 is not below -5"),
        (3, so.OpError, "failed with status 42"),
    ]:
        with pytest.raises(error, match=message):
            f(value)
    assert (f(4), w.get_value()) == (8, 1)


def test_lengths_constants_and_no_inputs_at_all(op_class):
    twice = op_class("*args->out0.data = 2 * *args->in0.data;")()
    x = st.vector("x")
    f = so.function([x], [twice(x.shape[0] + 1), twice(x[x > 0].shape[0]), twice(1.5), twice(x[1])])
    assert f([1, -2, 3]) == [8, 4, 3, -4]
    seven = op_class(
        "*args->out0.data = 7;",
        make_node=lambda self: so.Apply(self, [], [st.scalar()]),
        infer_shape=so.Op.infer_shape,
    )()
    assert so.function([], seven())() == 7


def test_every_kind_of_parameter(op_class):
    parameters = {"on": True, "mode": "a_b", "text": 'é"??/\n', "taps": (3, -(2**63)), "low": -np.inf}
    body = """
    #if PARAM_on && PARAM_mode_is_a_b && !defined(PARAM_absent) && NDIM_in0 == 1 && !INPLACE_out0
    const i64 taps[] = PARAM_taps;
    const f64 all[] = {sizeof PARAM_text, taps[0], taps[PARAM_taps_count - 1], PARAM_low, 1 / PARAM_two};
    for (int k = 0; k < 5; k++) args->out0.data[k] = all[k];
    #endif
    """
    op = op_class(body, c_parameters=lambda *_: {**parameters, "absent": None, "two": np.float32(2)})()
    x = st.vector("x", shape=(5,))
    assert so.function([x], op(x))(np.zeros(5)).tolist() == [8, 3, -(2.0**63), -np.inf, 0.5]


def test_vector_helpers_beside_a_kernel_that_uses_them(op_class):
    body = """
    for (i64 k = 0; k < 32; k += LANES_in0) {
        const VECTOR_in0 x = SO_NAME(so_load, VECTOR_in0)(args->in0.data + k);
        SO_NAME(so_store, VECTOR_out0)(args->out0.data + k, SO_NAME(so_exp, VECTOR_in0)(x));
    }
    """
    x, a = st.vector("x", dtype="float32"), np.linspace(1, 2, 32, dtype="float32")
    f = so.function([x], op_class(body, c_vectors="maths", c_contiguous=("in0",))()(st.log(x)))
    assert_allclose(f(a), a, rtol=1e-6)


def test_a_compile_error_points_at_the_template_and_an_edit_is_noticed(op_class):
    x = st.scalar("x")
    with pytest.raises(so.CompileError, match=r'a "quoted" name\.c:3:\d+: error.*oops'):
        so.function([x], op_class("\n*args->out0.data = oops;")()(x))
    for value in (1, 2):
        f = so.function([x], op_class(f"*args->out0.data = {value};")()(x))
        assert f(0) == value
    lines = f.source.split("\n")
    (number,) = [i for i, line in enumerate(lines, 1) if line.endswith('"program.c"')]
    assert lines[number - 1] == f'#line {number + 1} "program.c"'


@pytest.mark.parametrize(
    "members, message",
    [
        ({"c_template": "missing.c"}, "cannot find its template at .*tensor/missing.c"),
        ({"c_template": None}, "needs c_template"),
        ({"c_template": "../runtime/programs/copy.c"}, r"needs `static int SO_OWN\(run\)"),
        ({"c_convention": 2}, "version 2 of the C convention"),
        ({"c_inputs": ("a", "b")}, r"2 name\(s\) in c_inputs"),
        ({"c_inputs": ("out0",)}, "the name 'out0'"),
        ({"c_outputs": ("a b",)}, "the name 'a b'"),
        ({"c_contiguous": ("x",)}, "'x' in c_contiguous"),
        ({"c_parameters": lambda *_: {"f": print}}, "parameter f="),
        ({"c_scratch": lambda *_: {"s": 3}}, "must give its scratch"),
        ({"infer_shape": lambda *_: [(None,)]}, "gives every length"),
        ({"destroy_map": {0: [0]}, "infer_shape": lambda *_: [(3,)]}, "cannot overwrite input 0"),
    ],
)
def test_a_wrong_declaration_is_explained(members, message, op_class):
    x = st.vector("x")
    with pytest.raises(so.OpError, match=message):
        so.function([x], op_class("", **members)()(x))


@pytest.mark.parametrize("target", TARGETS)
def test_constraints_are_checked_before_the_template_runs(target):
    x, y = st.matrix("x"), st.matrix("y")
    with pytest.raises(so.ShapeError, match="they are 3 and 1"):
        so.function([x, y], Axpy()(x, y), target=target)(np.ones((3, 2)), np.ones((1, 2)))
