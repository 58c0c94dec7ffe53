"""Exported functions build without a warning, and give the answers and the errors that Python gets."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scipy

import symop as so
import symop.tensor as st
from examples import digits
from tests.export.exported import Caller, build, write_main
from tests.tensor.harness import EXHAUSTIVE

BAD_SHAPE, BAD_INDEX, BAD_VALUE, BAD_MATRIX = 2, 3, 4, 5
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# gcc at -O2 fuses multiplies and adds by default, wherever the processor can.
BUILDS = [("cc", "-O2", "-march=native")]
if EXHAUSTIVE:
    BUILDS += [(compiler, level) for compiler in ("gcc", "clang") for level in ("-O0", "-O2")]
    BUILDS += [("clang", "-O2", "-march=native"), ("gcc", "-O3", "-std=c11"), ("gcc", *SANITIZED)]
    BUILDS += [("aarch64-linux-gnu-gcc", "-O2", "-static")]
    BUILDS += [("gcc", "-O2", "-mavx2", "-mfma")] * (platform.machine() == "x86_64")


def assert_same(outcome, function, arguments, **tolerances):
    """Makes the call in Python too, so that the two states keep in step."""
    expected = function(*arguments)
    assert (outcome.status, outcome.message) == (0, "")
    pairs = [(key, outcome.outputs[key], value) for key, value in expected.items()]
    for key, found, value in pairs + [
        (w.name, outcome.shared[w.name], w.get_value()) for w in function.shared
    ]:
        np.testing.assert_allclose(found, value, err_msg=key, strict=True, **tolerances)


def test_the_digits_model_trains_and_predicts_in_c(tmp_path):
    model, (training, held_out) = digits.Model(), digits.load()
    step, predict = digits.compile_step(model, "numpy"), digits.compile_predict(model, "numpy")
    batches = [(training.images[i : i + 33], training.labels[i : i + 33], 0.01) for i in range(0, 1320, 33)]
    step.export(tmp_path)
    losses = [step(*batch) for batch in batches]
    assert predict.export(tmp_path) == tmp_path / "predict.h"

    stepper = Caller("step", step, {"output": st.scalar(dtype="float32")})
    predictor = Caller("predict", predict, {"output": st.vector(dtype="int64")})
    write_main(tmp_path, stepper, predictor)
    program = build(tmp_path)
    outcomes = stepper.run([program], batches)
    np.testing.assert_allclose([outcome.outputs["output"] for outcome in outcomes], losses, rtol=1e-4)
    for w in step.shared:
        np.testing.assert_allclose(outcomes[-1].shared[w.name], w.get_value(), atol=1e-4)
    [outcome] = predictor.run([program], [[held_out.images]], threads=2)
    np.testing.assert_array_equal(outcome.outputs["output"], predict(held_out.images))
    assert np.mean(outcome.outputs["output"] == held_out.labels) > 0.85


@dataclass(frozen=True)
class Picky(so.COp):
    """The identity on a vector, unless that starts with 77 or 88."""

    c_template = "picky.c"
    c_inputs, c_outputs = ("x",), ("out",)

    def make_node(self, x):
        return so.Apply(self, [x], [x.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def perform(self, node, inputs):
        return [inputs[0].copy()]


def mixed_function():
    """A scan, a factorisation, a sparse update, lengths that depend on data, and each kind of check."""
    x, y, a = st.vector("x"), st.vector("y"), st.matrix("a", shape=("m", "m"))
    rows, bags = st.vector("rows", dtype="int32"), st.vector("bags", dtype="int64")
    k = st.scalar("k", dtype="int32")
    table = so.shared(np.arange(150.0).reshape(50, 3) / 50, "table")
    level, levels = so.scan(lambda c, v: (0.5 * c + v, c), st.zeros(()), Picky()(x)[:50])
    loss = st.sum(so.nn.embedding_bag(table, rows, bags) ** 2)
    outputs = {
        "levels": levels + level,
        "factor": so.linalg.cholesky(a),
        "loss": loss,
        "kept": x[x > y],
        "weighted": st.check(np.array([1.0, 2.0, 4.0]) * k, k != 0, 'k is 0: "%s" */ \\ é ??/'),
        # Each is wrong if the compiler takes its usual liberties.
        "wraps": k + 1 > k,
        "unfused": st.maximum(x * y - 1, x * y - 2),
    }
    updates = {table: table - 0.1 * so.grad(loss, table)}
    return so.function([x, y, a, rows, bags, k], outputs, updates=updates, target="numpy"), outputs


def mixed_arguments(n=37, m=40, **changes):
    rng = np.random.default_rng(n)
    x, y, a = rng.normal(size=n), rng.normal(size=n), rng.normal(size=(m, m))
    x[0], y[0] = 1 + 2.0**-30, 1 - 2.0**-30  # Their product rounds to 1.
    usual = {
        "x": x,
        "y": y,
        "a": a @ a.T + m * np.eye(m),
        "rows": [3, 49, 3],
        "bags": [1, 0, 2],
        "k": 2**31 - 1,
    }
    return list((usual | changes).values())


@pytest.fixture(scope="module", params=BUILDS, ids=" ".join)
def mixed(request, tmp_path_factory):
    folder, (function, outputs) = tmp_path_factory.mktemp("a b é"), mixed_function()
    function.export(folder, "mixed")
    write_main(folder, caller := Caller("mixed", function, outputs, late=["kept"]))
    emulator = ["qemu-aarch64"] * request.param[0].startswith("aarch64")
    if emulator and not shutil.which(*emulator):
        pytest.skip("QEMU is not installed")
    command = ["env", "ASAN_OPTIONS=detect_leaks=0", *emulator, build(folder, *request.param)]
    return SimpleNamespace(run=lambda calls, threads=1: caller.run(command, calls, threads))


@pytest.mark.parametrize("threads", [1, 3])
def test_answers(mixed, threads):
    function, _ = mixed_function()
    empty = {"rows": np.zeros(0, "int32"), "bags": np.zeros(0, "int64")}
    calls = [mixed_arguments(), mixed_arguments(1, 0, **empty), mixed_arguments(100_000, 70)]
    for outcome, arguments in zip(mixed.run(calls, threads), calls, strict=True):
        assert_same(outcome, function, arguments, rtol=1e-12, atol=1e-13)
        assert outcome.outputs["unfused"][0] == 0 and not outcome.outputs["wraps"]


def test_errors_have_the_messages_of_python_and_change_nothing(mixed):
    function, _ = mixed_function()
    cases = [
        (BAD_INDEX, {"rows": [3, 50, 3]}),
        (BAD_INDEX, {"rows": [3, -51, 3]}),
        (BAD_VALUE, {"bags": [2, -1, 2]}),
        (BAD_VALUE, {"bags": [-1, 2, 2]}),
        (BAD_VALUE, {"bags": [1, 1, 2]}),
        (BAD_VALUE, {"k": 0}),
        (BAD_MATRIX, {"a": np.diag([1.0, 1.0, -1.0])}),
        (BAD_SHAPE, {"y": np.ones(5)}),
    ]
    calls = [mixed_arguments(**changes) for _, changes in cases]
    for outcome, (status, _), arguments in zip(mixed.run(calls), cases, calls, strict=True):
        with pytest.raises(so.SymopError) as raised:
            function(*arguments)
        expected = str(raised.value).replace(" (from x, axis 0; y, axis 0)", "")
        assert (outcome.status, outcome.message) == (status, expected)
        np.testing.assert_array_equal(outcome.shared["table"], function.shared[0].get_value())


def test_errors_that_python_does_not_share(mixed):
    calls = [mixed_arguments(y=np.ones(1)), *(mixed_arguments(x=np.full(37, v)) for v in (77, 88))]
    stretched, value, index = mixed.run(calls)
    assert stretched.status == BAD_SHAPE and "does not broadcast" in stretched.message
    assert value.status == BAD_VALUE and value.message.startswith("Picky: 77 of 37 {2}\n  test_export.py:")
    assert index.status == BAD_INDEX and index.message.startswith("Picky: 88 is out\n")


def test_large_products_go_to_a_blas_if_asked(tmp_path):
    libraries = list(Path(scipy.__file__).parents[1].glob("scipy.libs/libscipy_openblas-*.so"))
    if not libraries or sys.platform != "linux":
        pytest.skip("this SciPy carries no OpenBLAS")
    a, b = st.matrix("a"), st.matrix("b")
    outputs = {"c": a @ b.T}
    function = so.function([a, b], outputs, target="numpy")
    function.export(tmp_path, "product", blas=True)
    write_main(tmp_path, caller := Caller("product", function, outputs))
    # SciPy's copy has a prefix on its names. The sign of alpha shows which products came this way.
    (tmp_path / "blas.c").write_text("""
        #define OTHERS(T) T a, T lda, T b, T ldb, T beta, T c, T ldc
        void scipy_dgemm_(void *, void *, void *, void *, void *, double *, OTHERS(void *));
        void sgemm_(void) { __builtin_trap(); }
        void dgemm_(void *ta, void *tb, void *m, void *n, void *k, double *alpha, OTHERS(void *)) {
            scipy_dgemm_(ta, tb, m, n, k, (double[]){-*alpha}, a, lda, b, ldb, beta, c, ldc);
        }""")
    program = build(tmp_path, "cc", str(libraries[0]), f"-Wl,-rpath,{libraries[0].parent}")
    rng = np.random.default_rng(0)
    calls = [[rng.normal(size=(n, n + 3)), rng.normal(size=(n + 1, n + 3))] for n in (20, 256)]
    for sign, outcome, (left, right) in zip((1, -1), caller.run([program], calls), calls, strict=True):
        np.testing.assert_allclose(outcome.outputs["c"], sign * left @ right.T, atol=1e-11)
    assert "-lblas" in (tmp_path / "product.mk").read_text()
