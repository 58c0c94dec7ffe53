"""Ops with a CUDA template: the convention, and what happens when a template is wrong or missing."""

import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from tests.cuda.resources import resource_usage
from tests.helpers import Double
from tests.tensor import test_c_op as in_c
from tests.tensor.harness import EXHAUSTIVE
from tests.test_docs import BLOCK, C_FILE, ROOT

pytestmark = pytest.mark.usefixtures("device")
function = partial(so.function, target="cuda")
rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Axpy(in_c.Axpy):
    cuda_template = "templates/axpy.cu"


@dataclass(frozen=True)
class Mirror(in_c.Mirror):
    cuda_template = "templates/mirror.cu"
    cuda_shared_bytes = 8 * 400

    def cuda_scratch(self, node):
        return self.c_scratch(node)

    def cuda_launches(self, node):
        a, b = node.inputs
        return {"through_shared": a.shape[0] // 2 + 1, "save": (b.size + 255) // 256, "restore": 3}


@pytest.fixture
def op_class(tmp_path):
    """Makes a class like Double from the body of its `run`. Its C template is never run."""
    numbers = itertools.count()

    def make(body, **members):
        c, cuda = tmp_path / "unused.c", tmp_path / f'{next(numbers)} "quoted" name.cu'
        c.write_text("static int SO_OWN(run)(const so_args *args) { return 1; }")
        cuda.write_text(f"__device__ void run(const so_block &block, const so_args *args) {{\n{body}\n}}")
        return type("Custom", (so.COp, Double), {"c_template": c, "cuda_template": cuda, **members})

    return make


def test_views_dtypes_parameters_and_inplace_variants():
    x, v, n = st.matrix("x"), st.vector("v"), st.matrix("n", dtype="int32")
    w, y = so.shared(np.ones((2, 2))), x.T[::-1, ::2]
    outputs = [Axpy()(y, st.broadcast_to(v, y.shape)), Axpy(-0.5)(x * x, x), Axpy(3)(n, n)]
    f = function([x, v, n], outputs, updates={w: Axpy()(w, st.constant(np.eye(2)))})
    assert set(in_c.ops_of(f, Axpy)) == {Axpy(), Axpy(-0.5, True), Axpy(3), Axpy(inplace=True)}
    assert "on the host" not in f.explain(full=True)
    for rows, columns in [(6, 3), (1, 1), (0, 4), (90, 71)]:
        a, b = rng.normal(size=(rows, columns)), rng.normal(size=(rows + 1) // 2)
        k = rng.integers(9, size=(columns, rows), dtype="int32")
        for found, expected in zip(f(a, b, k), [a.T[::-1, ::2] + 2 * b, a * a - 0.5 * a, 4 * k], strict=True):
            assert_array_equal(found, expected, strict=True)
    assert w.get_value().tolist() == [[9, 1], [1, 9]]


def test_launches_scratch_and_shared_memory(order):
    x, w = st.matrix("x", dtype="float32"), so.shared(np.arange(6.0).reshape(2, 3))
    new_x, new_w = Mirror()(x, w)
    f = function([x], [new_x, *Mirror()(x.T + 1, x * 2)], updates={w: new_w})
    assert {op.inplace for op in in_c.ops_of(f, Mirror)} == {(1,), True}
    for shape in [(3, 5), (7, 333), (0, 2)]:
        a = rng.normal(size=shape).astype("float32")
        for found, expected in zip(f(a), [a, a.T + 1, a * 2], strict=True):
            assert_array_equal(found, expected[:, ::-1])
    assert w.get_value().tolist() == [[2, 1, 0], [5, 4, 3]]


def test_without_a_template_it_runs_on_the_host():
    x = st.matrix("x")
    f = function([x], in_c.Axpy()(x * x, x) + 1)
    assert f([[1, 2]]).tolist() == [[4, 9]]
    assert "on the host" in f.explain(full=True)


def test_a_failure_has_its_message_and_changes_nothing(op_class):
    body = """
    SO_FOR_THREADS(i, args->in0.shape[0], block) {
        const TYPE_in0 x = args->in0.data[i * args->in0.strides[0]];
        if (x == 1) SO_FAIL(args, "no välues");
        if (x == 2) SO_FAIL_INDEX(args, "{0} is not below {1}", i, -5);
        args->out0.data[i] = 2 * x;
    }
    """
    x, w = st.vector("x"), so.shared(0.0)
    f = function([x], [op_class(body)()(x), op_class(body, can_fail=False)()(x - 3)], updates={w: w + 1})
    for values, error, message in [
        (np.ones(600), so.InvalidValueError, r"Custom: no välues\n  test_c_op.py:\d+   f = function"),
        (2.0 * (np.arange(600) == 555), so.IndexingError, "555 is not below -5"),
    ]:
        with pytest.raises(error, match=message):
            f(values)
    assert_array_equal(f([4, 5]), [[8, 10], [2, 4]])
    assert w.get_value() == 1


def test_every_kind_of_parameter_and_operand(op_class):
    parameters = {"on": True, "mode": "a_b", "text": 'é"??/\n', "taps": (3, -(2**63)), "low": -np.inf}
    body = """
    #if PARAM_on && PARAM_mode_is_a_b && !defined(PARAM_absent) && NDIM_in0 == 1 && !INPLACE_out0
    const i64 taps[] = PARAM_taps, last = taps[PARAM_taps_count - 1];
    const f64 all[] = {sizeof PARAM_text, (f64)taps[0], (f64)last, PARAM_low, PARAM_nan};
    SO_FOR_THREADS(k, 5, block) args->out0.data[k] = all[k];
    #endif
    """
    op = op_class(body, c_parameters=lambda *_: {**parameters, "absent": None, "nan": np.nan})()
    x = st.vector("x")
    outputs = [op(x)]
    twice = op_class("if (SO_THREAD == 0) *args->out0.data = 2 * *args->in0.data;")()
    outputs += [twice(x.shape[0] + 1), twice(1.5), twice(x[1])]
    found = function([x], outputs)(np.arange(5.0))
    assert_array_equal(found[0], [8, 3, -(2.0**63), -np.inf, np.nan])
    assert found[1:] == [12, 3, 2]


def test_a_compile_error_points_at_the_template(op_class):
    x = st.scalar("x")
    with pytest.raises(so.CompileError, match=r"name\.cu\(3\): error.*oops"):
        resource_usage(function([x], op_class("\n*args->out0.data = oops;")()(x)).source, 80)
    with pytest.raises(so.CompileError, match="at most 222 bytes"):
        resource_usage(function([x], op_class(f'SO_FAIL(args, "{"x" * 223}");')()(x)).source, 80)
    lines = function([x], op_class("")()(x)).source.split("\n")
    (number,) = [i for i, line in enumerate(lines, 1) if line.endswith('"program.cu"')]
    assert lines[number - 1] == f'#line {number + 1} "program.cu"'


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"cuda_template": "missing.cu"}, "cannot find its template at .*cuda/missing.cu"),
        ({"cuda_template": 3}, "needs cuda_template, the path of its CUDA file"),
        ({"cuda_convention": 2}, "version 2 of the CUDA convention"),
        ({"cuda_launches": lambda *_: {"other": 1}}, r"needs `__device__ void other\("),
        ({"cuda_launches": lambda *_: {"a b": 1}}, "the name 'a b'"),
        ({"cuda_launches": lambda *_: {"run": 1.5}}, "must give its launches"),
        ({"cuda_launches": lambda *_: ["run"]}, "must give its launches"),
        ({"cuda_scratch": lambda *_: {"s": 3}}, "must give its scratch"),
        ({"cuda_shared_bytes": 2**16}, "from 0 to 40960, not 65536"),
    ],
)
def test_a_wrong_declaration_is_explained(members, message, op_class):
    x = st.vector("x")
    with pytest.raises(so.OpError, match=message):
        function([x], op_class("", **members)()(x))


@pytest.mark.skipif(not EXHAUSTIVE, reason="needs SYMOP_EXHAUSTIVE_TESTS=1")
def run_page(page):
    text, names = (ROOT / "docs" / "howto" / page).read_text(encoding="utf-8"), {"__name__": "__main__"}
    for file in C_FILE.finditer(text):
        Path(file["name"]).write_text(file["text"], encoding="utf-8")
    for block in BLOCK.finditer(text):
        exec(block["code"], names)
    return names


def test_the_worked_example(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = run_page("block-op.md")
    so.testing.check_op(
        names["BlockDot"](),
        names["examples"],
        include=[names["overwrite"]],
        targets=["cuda"],
        empty=False,
        order=1,
    )
    inputs = [names[name] for name in ("x", "cols")]
    f = function(inputs, so.grad(names["cost"], names["W"]), include=[names["overwrite"]], check=True)
    assert "on the host" not in f.explain(full=True) and f(*names["examples"][2:]).any()
    with pytest.raises(so.IndexingError, match="no block column 7"):
        f(names["examples"][2], np.full((3, 2), 7))


def test_the_example_in_the_docs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = run_page("c-op.md")
    x, op, a = st.matrix("x"), names["SmoothAnywhere"](0.25), rng.normal(size=(5, 300))
    assert_allclose(function([x], op(x.T))(a), op.perform(None, [a.T])[0], atol=1e-14)


def test_a_header_beside_a_template_serves_each_instantiation(op_class, tmp_path):
    guarded = '#ifndef GUARD\n#define GUARD\n#include "once.cuh"\n#include "once.cuh"\n#endif\n'
    (tmp_path / "guarded.cuh").write_text(guarded)
    (tmp_path / "first.cu").write_text('#include "guarded.cuh"\n')
    body = "SO_FOR_THREADS(i, args->in0.shape[0], block) args->out0.data[i] = scaled(args->in0.data[i]);"
    plain, x, narrow = op_class(body), st.vector("x"), st.vector("narrow", dtype="float32")
    op = type("Listed", (plain,), {"cuda_template": [tmp_path / "first.cu", plain.cuda_template]})()
    for factor in (2, 3):
        scaled = f"__device__ TYPE_in0 scaled(TYPE_in0 a) {{ return {factor} * a; }}"
        (tmp_path / "once.cuh").write_text(f"#pragma once\n{scaled}\n")
        assert_array_equal(function([x, narrow], [op(x), op(narrow)])([1], [2]), [[factor], [2 * factor]])
