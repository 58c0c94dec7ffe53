"""A template's headers and libraries: found, never stale, and taken along."""

import subprocess

import pytest

import symop as so
import symop.tensor as st
from tests.tensor.plain_ops import LikeFirst

RUN = "static int SO_OWN(run)(const so_args *args) { *args->out0.data = %s; return 0; }\n"
x, narrow = st.scalar("x"), st.scalar("narrow", dtype="float32")


def op_of(template, **methods):
    members = {name: lambda self, value=value: value for name, value in methods.items()}
    return type("Filled", (LikeFirst, so.COp), {"__props__": (), "c_template": template, **members})()


def written(folder, **files):
    for name, text in files.items():
        (path := folder / name.replace("__", "/").replace("_", ".")).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(text)
    return folder


def exported_example(f, folder):
    f.export(folder, "f")
    subprocess.run(["make", "-s", "CFLAGS=-O0 -Wall -Werror"], cwd=folder, check=True)
    return subprocess.run([folder / "f_example"], capture_output=True, text=True, check=True).stdout


def test_headers_beside_a_template_are_found_followed_and_exported(tmp_path):
    home = written(
        tmp_path / "an op's folder",
        first_c='#include "vector.h"\n#include "typed.h"\n',
        second_c=RUN % "SO_OWN(twice)(base())",
        vector_h='#pragma once\n#include "deep/value.h"\nstatic int base() { return VALUE; } // private\n',
        typed_h="static TYPE_in0 SO_OWN(twice)(TYPE_in0 a) { return 2 * a; }\n",
        deep__value_h='#ifndef VALUE\n#define VALUE 20\n#include "../vector.h"\n#endif\n',
    )
    op = op_of([home / "first.c", str(home / "second.c")])
    before, again = (so.function([x, narrow], [op(x), op(narrow)]) for _ in range(2))
    assert before(0, 0) == [40, 40] and before.source == again.source
    written(home, deep__value_h="#define VALUE 617\n")
    after = so.function([x, narrow], [op(x), op(narrow)])
    assert after(0, 0) == [1234, 1234]
    after.export(tmp_path / "out", "f")
    texts = "".join(path.read_text() for path in (tmp_path / "out").rglob("*.[ch]"))
    assert "private" not in texts and str(tmp_path) not in texts
    assert "1234" in exported_example(after, tmp_path / "out")


def test_ops_may_have_different_headers_of_one_name(tmp_path):
    guarded = "#ifndef OWN_H\n#define OWN_H\n#define VALUE %d\n#define row no row\n#endif\n"
    homes = [
        written(tmp_path / name, op_c='#include "own.h"\n' + RUN % "VALUE", own_h=guarded % value)
        for name, value in [("a", 4321), ("b", 8765)]
    ]
    first, second = (op_of(home / "op.c") for home in homes)
    m = st.matrix("m", shape=(None, 100))
    f = so.function([x, narrow, m], [first(x), second(x), first(narrow), st.exp(m).sum(1)])
    printed = exported_example(f, tmp_path / "out")
    assert f(0, 0, [[0] * 100])[:3] == [4321, 8765, 4321] and "4321" in printed and "8765" in printed


@pytest.mark.parametrize("suffix", [".so", ".a"])
def test_a_library(suffix, tmp_path):
    library = written(tmp_path / "lib, #1 $HOME", include__answer_h="double answer(void);\n#define MORE 1\n")

    def build(value):
        written(library, answer_c=f"double answer(void) {{ return {value}; }}")
        subprocess.run(["cc", "-fPIC", "-c", "answer.c"], cwd=library, check=True)
        linker = ["ar", "rcs"] if suffix == ".a" else ["cc", "-shared", "-o"]
        subprocess.run([*linker, f"libanswer{suffix}", "answer.o"], cwd=library, check=True)

    build(4320)
    home = written(tmp_path / "op", op_c=RUN % "answer() + MORE")
    headers = {"c_headers": ["answer.h", "<math.h>"], "c_header_dirs": [library / "include"]}
    op = op_of(home / "op.c", **headers, c_libraries=["answer"], c_lib_dirs=[library])
    assert so.function([x], op(x))(0) == 4321
    written(library, include__answer_h="double answer(void);\n#define MORE 2\n")
    assert (f := so.function([x], op(x)))(0) == 4322 and "4322" in exported_example(f, tmp_path / "out")
    if suffix == ".a":
        build(10)
        assert so.function([x], op(x))(0) == 12


def test_errors_name_the_file_at_fault(tmp_path):
    home = written(
        tmp_path, op_c='#include "bad.h"\n' + RUN % 1, bad_h="\n\nnonsense here;\n", good_c=RUN % 1
    )
    for op, error, message in [
        (op_of(home / "op.c"), so.CompileError, r"bad\.h:3"),
        (op_of([home / "good.c", home / "gone.c"]), so.OpError, r"cannot find its template at .*gone\.c"),
        (op_of(home / "good.c", c_headers=["absent.h"]), so.CompileError, r"absent\.h"),
        (op_of(home / "good.c", c_libraries=["absent"]), so.CompileError, "-labsent"),
        (op_of(home / "good.c", c_libraries=[3]), so.OpError, "c_libraries to give a list of names"),
    ]:
        with pytest.raises(error, match=message):
            so.function([x], op(x))


def test_no_op_gets_the_files_of_another(tmp_path):
    home = written(tmp_path / "op", op_c=RUN % "K")
    folders = [written(tmp_path / f"lib{k}", config_h=f"#define K {k}\n", libk_a="") for k in (2, 30)]
    ops = [op_of(home / "op.c", c_headers=["config.h"], c_header_dirs=[folder]) for folder in folders]
    assert so.function([x], ops[1](x))(0) == 30
    with pytest.raises(so.CompileError, match="lib2/config.h would take the place of .*lib30/config.h"):
        so.function([x], [op(x) for op in ops])
    with pytest.raises(so.CompileError, match="libk.a would take the place"):
        so.function(
            [x], [op_of(home / "op.c", c_libraries=["k"], c_lib_dirs=[folder])(x) for folder in folders]
        )


@pytest.mark.parametrize("guard", ["#pragma once\n%s", "/* Sizes */\n#ifndef G\n#define G\n%s#endif\n"])
def test_a_guard_cannot_keep_the_types_of_an_earlier_instantiation(guard, tmp_path):
    inner = "enum { SIZE = sizeof(TYPE_in0) };\n"
    home = written(
        tmp_path, op_c='#include "a.h"\n' + RUN % "SIZE", a_h=guard % '#include "b.h"\n', b_h=inner
    )
    op = op_of(home / "op.c")
    assert so.function([narrow], op(narrow))(0) == 4
    with pytest.raises(so.CompileError, match="a.h has a guard, but depends on the types"):
        so.function([x, narrow], [op(x), op(narrow)])
