"""From CUDA source to a cubin, with NVRTC or else nvcc, and through the cache. Neither needs a driver."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from symop.graph.errors import CompileError, DeviceError
from symop.runtime import cache
from symop.runtime.cuda.libraries import (
    RELEASES,
    driver_version,
    load_library,
    toolkit_folders,
    usable_releases,
)

# NaN, subnormals and the order of rounding must survive, as they do in C.
FLAGS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")

_FILE = "program.cu"
_MESSAGE_CHARACTERS = 4000


class Nvrtc:
    """The compiler as a library. It is called through ctypes, since pycuda has no binding of it."""

    name = "NVRTC"

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        library.nvrtcGetErrorString.restype = ctypes.c_char_p
        major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        self._call("nvrtcVersion", ctypes.byref(major), ctypes.byref(minor))
        self._call("nvrtcGetNumSupportedArchs", ctypes.byref(count))
        architectures = (ctypes.c_int * count.value)()
        self._call("nvrtcGetSupportedArchs", architectures)
        self.version: tuple[int, ...] = (major.value, minor.value)
        self.architectures: list[int] = list(architectures)

    def compile(self, source: bytes, flags: Sequence[str], ptx: bool) -> tuple[bytes | None, str]:
        """The image, or None if the source is refused, and the log."""
        # Its own cache would initialise the driver, which forbids a later fork, and would drop the log.
        options = [flag.encode() for flag in (*flags, *["--no-cache"] * (self.version >= (12, 9)))]
        program = ctypes.c_void_p()
        self._call("nvrtcCreateProgram", ctypes.byref(program), source, _FILE.encode(), 0, None, None)
        try:
            array = (ctypes.c_char_p * len(options))(*options)
            status = self._library.nvrtcCompileProgram(program, len(options), array)
            log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            if status:
                return None, log or self._library.nvrtcGetErrorString(status).decode()
            return self._fetch(program, "PTX" if ptx else "CUBIN"), log
        finally:
            self._call("nvrtcDestroyProgram", ctypes.byref(program))

    def _fetch(self, program: ctypes.c_void_p, part: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"nvrtcGet{part}Size", program, ctypes.byref(size))
        content = ctypes.create_string_buffer(size.value)
        self._call(f"nvrtcGet{part}", program, content)
        return content.raw

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CompileError(f"{name} failed: {self._library.nvrtcGetErrorString(status).decode()}")


class Nvcc:
    """The toolkit's compiler, which is several times slower to start."""

    name = "nvcc"

    def __init__(self, executable: str) -> None:
        self._executable = os.path.abspath(executable)
        version = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", self._run("--version").stdout)
        self.version: tuple[int, ...] = tuple(map(int, version.groups())) if version else (0, 0)
        self.architectures = [int(n) for n in re.findall(r"sm_(\d+)\b", self._run("--list-gpu-code").stdout)]

    def compile(self, source: bytes, flags: Sequence[str], ptx: bool) -> tuple[bytes | None, str]:
        """The image, or None if the source is refused, and the log."""
        try:
            with tempfile.TemporaryDirectory(prefix="symop-build-") as folder:
                Path(folder, _FILE).write_bytes(source)
                run = self._run(*flags, "--ptx" if ptx else "--cubin", _FILE, "-o", "image", folder=folder)
                if run.returncode:
                    return None, run.stdout
                return Path(folder, "image").read_bytes() + b"\0" * ptx, run.stdout
        except OSError as error:
            raise CompileError(f"cannot run {self._executable}: {error}") from error

    def _run(self, *arguments: str, folder: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self._executable, *arguments],
            cwd=folder,
            # nvcc puts the names of its temporary files into shell commands.
            env=os.environ | {"TMPDIR": "."} if folder else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )


def _compilers(releases: Sequence[int]) -> Iterator[Nvrtc | Nvcc]:
    for release in releases:
        if library := load_library("nvrtc", release):
            yield Nvrtc(library)
    for path in (None, *(folder / "bin" for folder in toolkit_folders())):
        if executable := shutil.which("nvcc", path=path):
            try:
                nvcc = Nvcc(executable)
            except OSError:
                continue
            if nvcc.version[0] in releases and nvcc.architectures:
                yield nvcc


@functools.cache
def find_compiler() -> Nvrtc | Nvcc:
    """The best compiler whose code the driver, if there is one, can run."""
    if compiler := next(_compilers(usable_releases() or RELEASES), None):
        return compiler
    if (driver := driver_version()) and (compiler := next(_compilers(RELEASES), None)):
        raise DeviceError(
            f"the NVIDIA driver is too old for {compiler.name} {compiler.version[0]}: it supports CUDA "
            f"{driver[0]}.{driver[1]}. Update it, or pip install nvidia-cuda-nvrtc-cu{driver[0]} "
            f"nvidia-cublas-cu{driver[0]} 'cuda-bindings=={driver[0]}.*'"
        )
    raise DeviceError(
        'there is no CUDA compiler: put nvcc on the PATH, or in a clone of symop, pip install ".[cuda]", '
        "which brings NVRTC"
    )


def compile_cubin(source: str, architecture: int) -> bytes:
    """What `Device.load` takes. For a device that the compiler does not know, that is PTX."""
    compiler = find_compiler()
    key = cache.make_key(source, compiler.name, str(compiler.version), str(architecture), *FLAGS)
    if (image := cache.read(key)) is None:
        image, _ = _compile(source, architecture)
        with contextlib.suppress(OSError):  # With no folder to write to, the next process compiles again.
            next(cache.publish(key, image), None)
    return image


def _compile(source: str, architecture: int, *flags: str) -> tuple[bytes, str]:
    compiler = find_compiler()
    known = max((known for known in compiler.architectures if known <= architecture), default=None)
    if known is None:
        raise DeviceError(
            f"the GPU is too old for {compiler.name} {compiler.version[0]}: its compute capability is "
            f"{architecture / 10}, and the least is {min(compiler.architectures) / 10}. "
            "Install the compiler of an older release of CUDA instead"
        )
    ptx = known != architecture
    target = f"--gpu-architecture={'compute' if ptx else 'sm'}_{known}"
    text = source.encode(errors="backslashreplace").replace(b"\0", b"\\0")
    image, log = compiler.compile(text, (*FLAGS, target, *flags), ptx)
    if image is None:
        # Warnings come in the order of their lines, and may be many.
        first_error = log.rfind("\n", 0, max(log.find("error"), 0)) + 1
        raise CompileError(f"{compiler.name} failed:\n{log[first_error:][:_MESSAGE_CHARACTERS]}")
    return image, log
