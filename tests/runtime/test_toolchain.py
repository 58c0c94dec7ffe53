"""Finding a compiler, and what its flags promise."""

import errno
import os
import shlex
import shutil
import subprocess
import sys
import tempfile

import pytest

from symop.graph.errors import CompileError
from symop.runtime.abi import Library
from symop.runtime.toolchain import find_toolchain
from tests.helpers import run_python

REAL = shutil.which("cc")
x86_only = pytest.mark.skipif(os.uname().machine != "x86_64", reason="tests x86's flags")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMOP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("CC", raising=False)


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\nPATH={shlex.quote(os.environ['PATH'])}\n{body}\n")
    path.chmod(0o755)
    return str(path)


def evaluate(toolchain, body):
    library = toolchain.build(f"int value(void) {{ {body} }}").load(Library)
    return library.function("value", "int(*)(void)")()


@pytest.mark.parametrize("cc", ["no-such-compiler", "false", "true", "cc --no-such-flag", "cc 'unclosed"])
def test_broken_cc_is_not_replaced(monkeypatch, cc):
    assert find_toolchain() is not None
    monkeypatch.setenv("CC", cc)
    assert find_toolchain() is None


def test_without_cffi_functions_run_in_numpy_after_one_warning():
    code = """if True:
        import sys, warnings
        sys.modules["cffi"] = sys.modules["_cffi_backend"] = None
        import symop as so, symop.tensor as st
        from symop.cli.doctor import diagnosis
        x = st.vector("x")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for target, expected in [("numpy", 0), ("c", 1), ("c", 1)]:
                f = so.function([x], so.grad(st.sum(x * x), x), target=target, check=True)
                assert f([1.0, 2.0]).tolist() == [2, 4] and f.target == "numpy" and len(caught) == expected
        assert "pip install cffi" in str(caught[0].message)
        assert "pip install cffi" in diagnosis()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_cc_may_hold_arguments_and_spaces(tmp_path, monkeypatch):
    compiler = script(tmp_path / "my tools" / "compile", f'exec {REAL} "$@"')
    monkeypatch.setenv("CC", f"{shlex.quote(compiler)} '-DVALUE=3 + 4'")
    assert evaluate(find_toolchain(), "return VALUE;") == 7
    monkeypatch.setenv("CC", compiler)
    assert find_toolchain().command == (compiler,)


def test_search_passes_over_a_compiler_that_fails(tmp_path, monkeypatch):
    script(tmp_path / "bin" / "cc", "exit 1")
    working = script(tmp_path / "bin" / "clang", f'exec {REAL} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_toolchain() is None
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_toolchain().command == (working,)


def test_compiler_without_native_flags_is_probed_once_until_it_changes(tmp_path, monkeypatch):
    log = tmp_path / "log"
    body = f'echo >> {log}\ncase "$*" in *=native*) exit 1;; esac\nexec {REAL} "$@"'
    monkeypatch.setenv("CC", script(tmp_path / "picky", body))

    def find_afresh():
        log.write_text("")
        monkeypatch.setenv("PATH", os.environ["PATH"] + ":/nowhere")
        return find_toolchain(), len(log.read_text())

    toolchain, runs = find_afresh()
    assert runs == 3 and toolchain.vector_bytes == 16
    assert find_afresh() == (toolchain, 0)
    script(tmp_path / "picky", body + "\n# a new version")
    assert find_afresh()[1] == 3


@pytest.mark.parametrize(
    "death", ["kill -9 $$", "echo 'cc: fatal error: Killed signal terminated program cc1'; exit 1"]
)
def test_compiler_that_is_killed_half_way_costs_nothing(tmp_path, monkeypatch, death):
    lives, temporary = tmp_path / "deaths to come", tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("TMPDIR", str(temporary))
    body = f"""if [ -s '{lives}' ]; then
        left=$(tail -n +2 '{lives}'); printf %s "$left" > '{lives}'; echo half > "$TMPDIR/cc.o"; {death}
    fi
    exec {REAL} "$@" """
    monkeypatch.setenv("CC", script(tmp_path / "mortal", body))
    lives.write_text("one\ntwo\nthree\n")
    with pytest.raises(CompileError, match="was stopped"):
        find_toolchain()
    assert any(flag.endswith("=native") for flag in find_toolchain().flags)
    assert not lives.read_text() and not list(temporary.iterdir())


@x86_only
def test_cc_may_choose_the_target(monkeypatch):
    monkeypatch.setenv("CC", "cc -march=x86-64")
    assert find_toolchain().vector_bytes == 16


def test_arithmetic_is_exact_whatever_cc_asks(monkeypatch):
    monkeypatch.setenv("CC", "cc -ffast-math")
    toolchain = find_toolchain()
    assert evaluate(toolchain, "volatile double zero = 0; double x = zero / zero; return x != x;")
    assert evaluate(toolchain, "volatile double v = 0.1; return v * 10 - 1 == 0;")  # Not with an FMA.
    assert evaluate(toolchain, "volatile int v = 2147483647; int x = v; return x + 1 < x;")


@x86_only
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("target", "size", "register"), [("skylake-avx512", 64, "zmm"), ("haswell", 32, "ymm")]
)
def test_widest_registers_are_used(monkeypatch, compiler, target, size, register):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CC", f"{compiler} -march={target}")
    toolchain = find_toolchain()
    assert toolchain.vector_bytes == size
    source = f"typedef float v __attribute__((vector_size({size}))); void f(v *x) {{ *x *= *x; }}"
    command = [*toolchain.command, *toolchain.flags, "-S", "-o", "-", "-x", "c", "-"]
    assert (
        register in subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    )


@pytest.mark.parametrize("room", [0, 8, 2000])
def test_full_disk_is_not_taken_for_a_missing_compiler(room):
    run_python(f"""
        import pytest, resource, warnings
        warnings.simplefilter("error")
        x, usual = st.scalar("x"), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, usual[1]))
        with pytest.raises(so.CompileError, match="If the disk is full"):
            so.function([x], x + 1)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert so.runtime.toolchain.find_toolchain()
    """)


def test_disk_that_fills_up_after_the_compiler_has_run(monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    with pytest.raises(CompileError, match="No space left on device"):
        find_toolchain()
