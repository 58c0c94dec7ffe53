"""The disk cache, and builds that go into it."""

import dataclasses
import errno
import os
import stat
import subprocess
import tempfile
import time

import pytest

from symop.graph.errors import CompileError
from symop.runtime import build, cache, scratch
from symop.runtime.abi import Library
from symop.runtime.scratch import Scratch
from symop.runtime.toolchain import find_toolchain
from tests.runtime.handwritten import finish, run_python, start_python

SOURCE = "int answer(void) { return 42; }\n"
TOOLCHAIN = find_toolchain()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a b" / "é $HOME;"
    monkeypatch.setenv("SYMOP_CACHE_DIR", str(folder))
    return folder


def built(source=SOURCE):
    """Builds and calls a library, unloads it, and returns its path."""
    library = TOOLCHAIN.build(source).load(Library)
    assert library.function("answer", "int(*)(void)")() == 42
    return library.path


def test_entry_is_private_and_reused(folder, monkeypatch):
    path = built()
    assert list(folder.iterdir()) == [path]
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    monkeypatch.setattr(subprocess, "Popen", None)
    assert built() == path


def test_key_covers_all_that_decides_the_result(folder, monkeypatch):
    built()
    assert TOOLCHAIN.build(SOURCE).is_cached()
    assert not TOOLCHAIN.build(SOURCE + " ").is_cached()
    assert not TOOLCHAIN.build(SOURCE, ["-O1"]).is_cached()
    assert not dataclasses.replace(TOOLCHAIN, identity="another CPU").build(SOURCE).is_cached()
    monkeypatch.setattr(build, "_c_code_digest", lambda: "other headers")
    assert not TOOLCHAIN.build(SOURCE).is_cached()


@pytest.mark.parametrize(
    "damage",
    [
        lambda good: b"",
        lambda good: good[: len(good) // 2],
        lambda good: good[:4096] + bytes(4096) + good[8192:],
        lambda good: built("int answer(void) { return 6 * 7; }\n").read_bytes(),
    ],
    ids=["empty", "cut short", "hole", "another entry"],
)
def test_damaged_entry_is_rebuilt(folder, damage):
    path = built()
    path.write_bytes(damage(path.read_bytes()))
    assert not TOOLCHAIN.build(SOURCE).is_cached()
    assert built() == path
    assert TOOLCHAIN.build(SOURCE).is_cached()


def test_folder_that_others_may_write_is_not_trusted(folder):
    path = built()
    folder.chmod(0o777)
    assert not TOOLCHAIN.build(SOURCE).is_cached()
    own = built()
    assert own != path and own.parent.parent == folder
    assert stat.S_IMODE(own.parent.stat().st_mode) == 0o700


def test_folder_that_cannot_be_made_falls_back_and_leaves_nothing(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "scratch").mkdir()
    code = "from symop.runtime.abi import Library\n"
    code += f"print(find_toolchain().build({SOURCE!r}).load(Library).path)"
    path = run_python(
        code, SYMOP_CACHE_DIR=str(tmp_path / "file" / "cache"), TMPDIR=str(tmp_path / "scratch")
    )
    assert path.startswith(str(tmp_path / "scratch"))
    assert not list((tmp_path / "scratch").iterdir())


def test_full_folder_falls_back(folder, monkeypatch):
    replace = os.replace

    def full(source, target):
        if target.parent == folder:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", full)
    assert built(SOURCE + "/* only ever in the temporary folder */").parent != folder
    assert not list(folder.iterdir())


def test_read_only_folder_is_still_read(folder, monkeypatch):
    path, mkstemp = built(), tempfile.mkstemp
    aged(path, hours=5)

    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(
        tempfile, "mkstemp", lambda dir, **k: refuse() if dir == folder else mkstemp(dir=dir, **k)
    )
    monkeypatch.setattr(os, "utime", refuse)
    assert built(SOURCE + "/* not for a read-only folder */").parent != folder
    assert built() == path and list(folder.iterdir()) == [path]


def aged(path, hours):
    os.utime(path, (time.time() - 3600 * hours,) * 2)
    return path


def test_least_recently_used_entries_go_first_and_nothing_else_does(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 64_000)
    keys = [cache.make_key(str(number)) for number in range(150)]
    for number, key in enumerate(keys):
        aged(next(cache.publish(key, bytes(968))), hours=200 - number)
        if number == 0:
            others = [folder / name for name in ("0" * 40 + ".so", "mine.partial", "symop-underway.partial")]
            for path in (*others, folder / "symop-orphaned.partial"):
                path.touch()
                aged(path, hours=0 if "underway" in path.name else 1000)
        assert cache.read(keys[0]) == bytes(968)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 64_000
    kept = {path.stem for path in cache.entries()}
    assert len(kept) >= 56 and kept == {keys[0], *keys[1 - len(kept) :]}
    assert set(folder.iterdir()) == {*cache.entries(), *others}


def test_folder_is_seldom_measured_and_never_by_a_reader(folder, monkeypatch):
    path, listed = built(), []
    monkeypatch.setattr(cache, "_dated", lambda *arguments: listed.append(arguments) or [])
    for number in range(50):
        next(cache.publish(cache.make_key(str(number)), bytes(50_000)))
    monkeypatch.setattr(cache, "_allowances", {})
    assert built() == path and not listed


def test_entry_that_is_evicted_as_it_is_loaded_is_rebuilt(folder):
    evicted = [built()]

    def loader(path):
        while evicted:
            evicted.pop().unlink()
        return Library(path)

    assert TOOLCHAIN.build(SOURCE).load(loader).function("answer", "int(*)(void)")() == 42


def test_scratch_of_a_killed_process_goes_later(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    living = Scratch()
    abandoned, new = (tmp_path / f"symop-build-{name}" for name in ("orphaned", "just_now"))
    for path in (abandoned, new):
        path.mkdir()
        (path / "program.c").touch()
    aged(living.path, hours=100), aged(abandoned, hours=1)
    scratch._remove_abandoned.cache_clear()
    Scratch().remove()
    assert set(tmp_path.iterdir()) == {living.path, new}


def test_default_folder_is_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("SYMOP_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.cache_folder() == tmp_path / "symop"


def test_failed_and_abandoned_builds_leave_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(CompileError, match="a reason of its own"):
        TOOLCHAIN.build("#error a reason of its own\n").load(Library)
    abandoned = TOOLCHAIN.build(SOURCE)
    abandoned.start()
    assert list(tmp_path.glob("symop-build-*"))
    del abandoned
    assert not list(tmp_path.glob("symop-build-*"))


def test_processes_share_an_empty_cache_and_a_warm_start_runs_no_compiler(folder):
    call = "print(axpy().fast(2.0, np.ones(3), np.ones(3))[1])\n"
    # This one forks while its compilers are at work.
    forking = "from symop.runtime.support import prefetch\nprefetch(find_toolchain())\nchild = os.fork()\n"
    forking += "assert child == 0 or os.waitpid(child, 0)[1] == 0\n"
    processes = [start_python(call), start_python(forking + call)]
    assert [finish(process).split() for process in processes] == [["9.0"], ["9.0", "9.0"]]
    assert {path.suffix for path in folder.iterdir()} == {".so"}
    warm = "import subprocess\nsubprocess.Popen = None\n" + call + "assert 'pycparser' not in sys.modules"
    assert run_python(warm) == "9.0"
