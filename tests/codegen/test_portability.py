"""Generated programs build cleanly, and give the same answers, with other compilers and processors."""

import platform
import shutil
import subprocess

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.codegen.c.program import print_program
from symop.loops import c_files

FLAGS = "-O2 -Wall -Werror -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing -static".split()  # noqa: SIM905
X86 = platform.machine() == "x86_64"
# The compiler, its flags, the bytes in a vector, and what runs the result.
TARGETS = {
    "gcc": ("gcc", [], 16, []),
    "clang": ("clang", [], 16, []),
    "clang for AVX2": ("clang", ["-march=haswell"], 32, ["qemu-x86_64", "-cpu", "max"]),
    "gcc for Arm": ("aarch64-linux-gnu-gcc", [], 16, ["qemu-aarch64"]),
    "clang for Arm": ("clang", ["--target=aarch64-linux-gnu"], 16, ["qemu-aarch64"]),
}
ROWS, COLUMNS = 301, 19

CALLER = """
#include <stdio.h>
static void serially(so_task task, void *context, i64 chunks) {
    for (i64 chunk = 0; chunk < chunks; chunk++) task(context, chunk, chunk % 2);
}
static char workspace[1 << 20] __attribute__((aligned(64)));
static f32 x[ROWS * COLUMNS], gradient[ROWS * COLUMNS], cost;
static i32 labels[ROWS];
static i64 best[ROWS];
int main(void) {
    so_runtime runtime = {.threads = 2, .parallel = serially};
    void *arrays[] = {x, labels, &cost, gradient, best};
    i64 shapes[6] = {ROWS, COLUMNS, ROWS};
    so_call call = {.runtime = &runtime, .arrays = arrays, .shapes = shapes, .workspace = workspace};
    if (!fread(x, sizeof x, 1, stdin) || !fread(labels, sizeof labels, 1, stdin)) return 1;
    if (symop_plan(&call) || call.workspace_bytes > (i64)sizeof workspace || symop_run(&call)) return 2;
    fwrite(best, sizeof best, 1, stdout), fwrite(&cost, sizeof cost, 1, stdout);
    return !fwrite(gradient, sizeof gradient, 1, stdout);
}
"""


@pytest.fixture(scope="module")
def function():
    x = st.matrix("x", shape=("batch", COLUMNS), dtype="float32")
    labels = st.vector("labels", shape=("batch",), dtype="int32")
    scores = st.log_softmax(st.where(x > 0, st.tanh(x), x / 2), axis=1)
    cost = -st.take_along_axis(scores, labels[:, None], 1).mean() + (st.diff(x, axis=1) ** 2).mean()
    return so.function([x, labels], [cost, so.grad(cost, x), st.argmax(x[:, ::-1], 1)])


@pytest.mark.parametrize("name", TARGETS)
def test_other_targets(name, function, tmp_path):
    compiler, flags, vector_bytes, runner = TARGETS[name]
    needed = [compiler, *runner[:1], *["aarch64-linux-gnu-gcc"] * ("Arm" in name)]
    if not all(map(shutil.which, needed)) or ("AVX2" in name and not X86):
        pytest.skip(f"needs {', '.join(needed)}")
    source = tmp_path / "program.c"
    source.write_text(print_program(function.graph, "f", vector_bytes).source + CALLER)
    sizes = [f"-DROWS={ROWS}", f"-DCOLUMNS={COLUMNS}"]
    program = tmp_path / "program"
    command = [compiler, *FLAGS, *flags, *sizes, *c_files.include_flags(), source, "-o", program, "-lm"]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr

    random = np.random.default_rng(0)
    x = random.normal(size=(ROWS, COLUMNS)).astype("float32")
    labels = random.integers(COLUMNS, size=ROWS, dtype="int32")
    ran = subprocess.run(
        [*runner, program], input=x.tobytes() + labels.tobytes(), capture_output=True, check=True
    )
    cost, gradient, best = function(x, labels)
    np.testing.assert_array_equal(np.frombuffer(ran.stdout[: 8 * ROWS], "int64"), best)
    floats = np.frombuffer(ran.stdout[8 * ROWS :], "float32")
    np.testing.assert_allclose(floats, [cost, *gradient.ravel()], rtol=1e-5, atol=1e-8)
