"""What an export looks like from outside: its names, its guards, its example and its folder."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.export import sources
from tests.export.exported import STRICT, build, output_of
from tests.helpers import Double

HOSTILE = '*/ #include "/no" ??/\n\\\udc80'


def snapshot(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def simple(**options):
    x = st.vector("x")
    return so.function([x], x + 1, target="numpy", **options)


GUARDS = r"""
#include <assert.h>
#include <string.h>
#include <unistd.h>

#include "f.h"

int main(void) {
    f_state state;
    f_info info;
    static char memory[F_STATE_BYTES];
    double x[3] = {1, 2, 3}, out[3], longer[5], workspace[64];
    const double *positive;
    assert(f_init(&state, NULL) == F_BAD_ARGUMENT && f_init(&state, memory) == F_SUCCESS);
    assert(f_plan(&state, 3, &info) == F_SUCCESS && !info.message[0]);
    assert(info.out_shape[0] == 3 && info.new_log_shape[0] == 5 && info.positive_shape[0] == -1);

#define RUN(n, x, out, workspace, bytes) f_run(&state, n, x, out, &positive, longer, workspace, bytes, &info)
#define REFUSED(call, status, text) assert((call) == status && strstr(info.message, text))
    REFUSED(f_plan(NULL, 3, &info), F_BAD_ARGUMENT, "state is null");
    REFUSED(f_plan(&state, -1, &info), F_BAD_SHAPE, "x has a negative length");
    REFUSED(f_plan(&state, INT64_MAX, &info), F_TOO_BIG, "x is too large");
    REFUSED(RUN(3, NULL, out, workspace, 512), F_BAD_ARGUMENT, "x is null");
    REFUSED(RUN(1, (double *)((char *)x + 1), out, workspace, 512), F_BAD_ARGUMENT, "misaligned");
    REFUSED(RUN(2, x, x + 1, workspace, 512), F_BAD_ARGUMENT, "out overlaps x");
    REFUSED(RUN(1, state.total, out, workspace, 512), F_BAD_ARGUMENT, "x overlaps total");
    REFUSED(RUN(3, x, workspace + 9, workspace, 512), F_BAD_ARGUMENT, "out overlaps the workspace");
    REFUSED(RUN(3, x, out, NULL, 512), F_SMALL_WORKSPACE, "at least");
    const size_t planned = info.workspace_bytes;
    REFUSED(RUN(3, x, out, workspace, planned), F_SMALL_WORKSPACE, "at least");
    assert(info.workspace_bytes > planned && *state.total == 10);
    assert(!strcmp(f_message(F_SMALL_WORKSPACE), "the workspace is too small") && f_message((f_status)99));

    assert(RUN(3, x, out, workspace, 512) == F_SUCCESS && !info.message[0]);
    assert(*state.total == 16 && out[2] == 6 && info.positive_shape[0] == 2 && positive[1] == 3);
    assert(longer[1] == 8 && longer[4] == 3);
    const double scale = 5;
    state.scale = &scale, state.log_shape[0] = 1;
    assert(f_run(&state, 3, x, out, &positive, longer, workspace, 512, NULL) == F_SUCCESS);
    assert(*state.total == 22 && out[2] == 15 && longer[1] == 1);
    assert(RUN(0, NULL, NULL, workspace, 512) == F_SUCCESS && info.positive_shape[0] == 0);
    assert(f_init(&state, memory) == F_SUCCESS && *state.total == 10);
    assert(f_start_threads(2) == 2 && f_start_threads(5) == 2);
}
"""


def test_the_guards_and_the_state(tmp_path):
    x, total, scale = st.vector("x"), so.shared(10.0, "total"), so.shared(0.0, "scale")
    log = so.shared([7.0, 8.0], "log", shape=(None,))
    updates = {total: total + x.sum(), log: st.concatenate([log, x])}
    f = so.function([x], {"out": scale * x, "positive": x[x > 1]}, updates=updates)
    scale.set_value(2.0)
    f.export(tmp_path, "f")
    (tmp_path / "main.c").write_text(GUARDS)
    output_of(build(tmp_path))


def test_any_names_give_a_header_for_cpp_and_an_example_that_make_builds(tmp_path):
    names = [
        "class",
        "int",
        "x",
        "x",
        "x_2",
        "state",
        "so_call",
        "NULL",
        "σ²",
        "größe",
        "2",
        "errno",
        HOSTILE,
    ]
    scalars = [st.scalar(name) for name in names]
    v, u = st.vector(shape=("for",), dtype="bool"), st.matrix("X", shape=(None, HOSTILE), dtype="int8")
    # Every byte, and those that a string could take for an escape or a trigraph.
    values = np.frombuffer(b'\x001??/"\\' + bytes(range(256)) * 5, np.uint8)
    w, nothing = so.shared(values, HOSTILE), so.shared(np.zeros((0, 2)), "new")
    outputs = {HOSTILE: sum(scalars) + v.sum() + u.sum(), "x": w, 3: w @ np.arange(w.shape[0]), "": nothing}
    f = so.function([*scalars, v, u], outputs, target="numpy", name=HOSTILE)
    header = f.export(tmp_path)
    assert header.name == "include_no.h"
    parameters = re.search(r"_run\((.*?)\);", header.read_text(), re.S)[1]
    assert " ".join(re.findall(r"(\w+)(?:,|$)", parameters)) == (
        "state for_ X_length0 include_no_2 class_ int_ x x_2 x_2_2 state_2 my_so_call NULL_ sigma2 gro_e "
        "input10 errno_ include_no input13 X include_no_3 x_3 output2 output3 workspace workspace_bytes info"
    )
    if not (shutil.which("make") and shutil.which("c++")):
        pytest.skip("make or a C++ compiler is not installed")
    output_of("make", "-C", tmp_path, f"CFLAGS={' '.join(STRICT)} -std=c11")
    assert output_of(tmp_path / "include_no_example").splitlines() == [
        "include_no_3: 0",
        "x_3: 0 49 63 63 47 34 92 0 ...",
        f"output2: {values @ np.arange(values.size):g}",
        "output3:",
    ]
    caller = "#include <errno.h>\n" + '#include "include_no.h"\n' * 2 + "auto run = include_no_run;"
    (tmp_path / "user.cc").write_text(caller)
    output_of("c++", *STRICT, "-pedantic", "-c", tmp_path / "user.cc", "-o", tmp_path / "user.o")
    assert b"\0include_no_run\0" in (tmp_path / "user.o").read_bytes()


def test_an_example_whose_zeros_will_not_do_says_so(tmp_path):
    x = st.scalar("x")
    so.function([x], st.check(x, x > 0, "x must be positive"), target="numpy").export(tmp_path)
    done = subprocess.run([build(tmp_path)], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert re.search("x must be positive.*all zero. Put your own in function_example.c", done.stderr, re.S)


def test_fast_math_is_refused(tmp_path):
    simple().export(tmp_path)
    done = subprocess.run(["cc", "-E", "-ffast-math", tmp_path / "function_program.c"], capture_output=True)
    assert done.returncode and b"without -ffast-math" in done.stderr


@pytest.mark.parametrize("name", ["", "2a", "a b", "../a", "a\n", "é", "so", "symop_a", "math", "a" * 49])
def test_a_bad_name_is_refused(name, tmp_path):
    with pytest.raises(ValueError, match="cannot export under the name") as raised:
        simple().export(tmp_path, name)
    assert isinstance(raised.value, so.SymopError) and not os.listdir(tmp_path)


@pytest.mark.parametrize("arguments", [(None,), (3,), ("",), ("a\0",), ("a", 3)])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(TypeError, match="must be a string|path of a folder"):
        simple().export(*arguments)


def test_an_op_that_needs_python_is_named_with_its_line(tmp_path):
    x = st.vector("x")
    y = so.scan(lambda c, v: (Double()(c) + v, c), st.zeros(()), x)[0]
    with pytest.raises(
        so.CompileError, match=r"Double runs only in Python\n  test_export_interface.py:\d+ +y ="
    ):
        so.function([x], y, target="numpy").export(tmp_path / "new")
    assert not os.listdir(tmp_path)


def test_only_what_is_needed_is_written_and_other_files_are_left_alone(tmp_path):
    mine = {
        "Makefile": b"mine",
        "function_example.c": b"mine",
        "notes.txt": b"mine",
        "function_parts/a.h": b"a",
    }
    (tmp_path / "function_parts").mkdir()
    for file, content in mine.items():
        (tmp_path / file).write_bytes(content)
    a = st.matrix("a")
    so.function([a], st.sort(st.exp(a @ a)), target="numpy").export(tmp_path)
    extras = {"function_products.c", "function_parts/sort.h", "function_parts/vector_exp.h"}
    assert extras < set(snapshot(tmp_path))
    simple().export(str(tmp_path))
    assert not extras & set(snapshot(tmp_path)) and mine.items() < snapshot(tmp_path).items()


@pytest.mark.parametrize("file", ["function.c", "function_parts", "function.h/inside"])
def test_a_file_in_the_way_stops_everything(file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="is in the way") as raised:
        simple().export(tmp_path)
    assert isinstance(raised.value, so.SymopError) and snapshot(tmp_path) == before


def test_an_export_that_fails_while_writing_leaves_things_as_they_were(tmp_path, monkeypatch):
    def fill_the_disk(*arguments):
        yield b"half"
        raise OSError("no space left")

    simple().export(tmp_path)
    before = snapshot(tmp_path)
    monkeypatch.setattr(sources, "print_data", fill_the_disk)
    for folder in (tmp_path, tmp_path / "new" / "deeper"):
        with pytest.raises(OSError, match="no space"):
            so.function([], st.ones(3), target="numpy").export(folder)
        assert snapshot(tmp_path) == before
