"""One run of the C compiler, in the background, from source text to a library in the cache."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import os
import re
import signal
import subprocess
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from symop.graph.errors import CompileError
from symop.graph.forks import Hold
from symop.loops import c_files
from symop.runtime import cache
from symop.runtime.scratch import Scratch
from symop.runtime.threads import thread_count

T = TypeVar("T")
#: Cuts a source into at most so many, which link into the same library.
Units = Callable[[int], Sequence[str]]

_MESSAGE_CHARACTERS = 4000
# What gcc and clang say when one of their own programs is stopped by a signal, or has no room to write.
_MISHAP = re.compile(
    r"signal terminated program|unable to execute command: (Killed|Terminated)"
    r"|No space left|Disk quota exceeded|File too large"
)
_CRASH = re.compile(r"internal compiler error|PLEASE submit a bug report")
# Why a file is not a program. Any other error in starting one is the system's.
_NOT_A_PROGRAM = (errno.ENOENT, errno.EACCES, errno.ENOEXEC)
# More than a compiler writes for a small library.
_ROOM_BYTES = 1 << 18


class CompilerStoppedError(CompileError):
    """A build that did not get to finish, as on a full disk, which says nothing about the compiler."""


@functools.cache
def _c_code_digest() -> str:
    """A hash of every file that a source may include."""
    digest = hashlib.sha256()
    for name, path in c_files.files().items():
        digest.update(name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


class Build:
    """A library to be had from the cache or from the compiler. Not for several threads at once.

    `identity` stands for whatever else decides the result: the compiler's version and the CPU. The flags
    for `linking` go after the files.
    """

    def __init__(
        self,
        source: str,
        command: Sequence[str],
        identity: str,
        units: Units | None = None,
        linking: Sequence[str] = (),
    ) -> None:
        self._source, self._units = source, units
        self._command, self._linking = tuple(command), (*linking, "-lm")
        self._key = cache.make_key(source, _c_code_digest(), identity, *command, *linking)
        self._compiler: _CompilerRun | None = None

    def is_cached(self) -> bool:
        return any(cache.find(self._key))

    def start(self) -> None:
        """Start the compiler if it is needed, without waiting for it."""
        if not self._is_running() and not self.is_cached():
            self._compiler = self._run()

    def load(self, loader: Callable[[Path], T]) -> T:
        """Wait for the library, and return what `loader` makes of its path."""
        if not self._is_running():
            for path in cache.find(self._key):
                with contextlib.suppress(OSError, ImportError):
                    return loader(path)
            self._compiler = self._run()
        compiler, self._compiler = self._compiler, None
        assert compiler is not None
        content, problem = self._result(compiler), None
        try:
            for path in cache.publish(self._key, content):
                try:
                    return loader(path)
                except (OSError, ImportError) as error:  # The folder may be mounted noexec.
                    problem = error
        except OSError as error:
            if problem is None:
                raise _cannot_write(error) from error
        raise CompileError(f"cannot load the compiled program: {problem}")

    def _result(self, compiler: _CompilerRun) -> bytes:
        try:
            return compiler.result()
        except CompilerStoppedError:
            return self._run().result()
        except CompileError as error:
            if not _CRASH.search(str(error)):
                raise
            # The program is valid, and the compiler's faults lie in its optimiser.
            return self._run("-Og").result()

    def _run(self, *flags: str) -> _CompilerRun:
        sources = self._units(thread_count()) if self._units else [self._source]
        return _CompilerRun((*self._command, *flags), sources, self._linking)

    def _is_running(self) -> bool:
        # A compiler started before a fork belongs to the parent.
        return self._compiler is not None and self._compiler.parent == os.getpid()


class _CompilerRun:
    """Compilers at work in a scratch folder, one for each source. All go when this object does."""

    def __init__(self, command: Sequence[str], sources: Sequence[str], linking: Sequence[str]) -> None:
        self.parent, self._command, self._name = os.getpid(), command, command[0]
        self._linking = linking
        self._processes: list[subprocess.Popen[bytes]] = []
        # A child forked meanwhile would find tempfile locked.
        with Hold():
            scratch = _scratch_with(sources)
        self._folder = scratch.path
        self._discard = weakref.finalize(self, _discard, self._processes, scratch, self.parent)
        self._objects = [f"{_stem(k)}.o" for k in range(len(sources))] if len(sources) > 1 else []
        for k, name in enumerate(self._objects):
            self._start("-c", f"{_stem(k)}.c", "-o", name)
        if not self._objects:
            self._start("program.c", "-o", "program.so")

    def _start(self, *words: str) -> subprocess.Popen[bytes]:
        files = [word if word.startswith("-") else str(self._folder / word) for word in words]
        files += () if "-c" in words else self._linking
        try:
            # A child forked meanwhile would keep open a pipe that Popen waits on.
            with Hold(), open(self._folder / "messages", "ab") as messages:
                self._processes.append(
                    subprocess.Popen(
                        [*self._command, *c_files.include_flags(), *files],
                        stdin=subprocess.DEVNULL,
                        stdout=messages,
                        stderr=messages,
                        start_new_session=True,
                        # Its own temporary files go with the folder, and its messages are those that we know.
                        env=os.environ | {"TMPDIR": str(self._folder), "LC_ALL": "C"},
                    )
                )
        except OSError as error:
            self._discard()
            kind = CompileError if error.errno in _NOT_A_PROGRAM else CompilerStoppedError
            raise kind(f"cannot run the C compiler {self._name}: {error}") from error
        return self._processes[-1]

    def result(self) -> bytes:
        try:
            status = next(filter(None, (process.wait() for process in self._processes)), 0)
            if status == 0 and self._objects:
                status = self._start(*self._objects, "-o", "program.so").wait()
            if status == 0 and (self._folder / "program.so").exists():
                return (self._folder / "program.so").read_bytes()
            # On a full disk the compiler may have had no room even to say so.
            (self._folder / "room").write_bytes(os.urandom(_ROOM_BYTES))
            messages = (self._folder / "messages").read_text(errors="replace")
        except OSError as error:
            raise _cannot_write(error) from error
        finally:
            self._discard()
        stopped = not 0 <= status <= 128 or _MISHAP.search(messages)
        messages = messages.replace(f"{self._folder}{os.sep}", "")[:_MESSAGE_CHARACTERS]
        if stopped:
            raise CompilerStoppedError(
                f"the C compiler {self._name} was stopped with status {status}, "
                f"perhaps for lack of memory or of disk space:\n{messages}"
            )
        raise CompileError(f"the C compiler {self._name} failed with status {status}:\n{messages}")


def _stem(unit: int) -> str:
    return f"program{unit or ''}"


def _scratch_with(sources: Sequence[str]) -> Scratch:
    scratch = None
    try:
        scratch = Scratch()
        for unit, source in enumerate(sources):
            (scratch.path / f"{_stem(unit)}.c").write_bytes(source.encode(errors="backslashreplace"))
    except OSError as error:
        if scratch is not None:
            scratch.remove()
        raise _cannot_write(error) from error
    return scratch


def _cannot_write(error: OSError) -> CompilerStoppedError:
    return CompilerStoppedError(
        f"cannot write the files of a build: {error}. If the disk is full, free some space, "
        "or set TMPDIR and SYMOP_CACHE_DIR to folders on another"
    )


def _discard(processes: Sequence[subprocess.Popen[bytes]], scratch: Scratch, parent: int) -> None:
    if os.getpid() != parent:
        return
    for process in (process for process in processes if process.poll() is None):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)  # The driver's own children too.
        process.wait()
    scratch.remove()
