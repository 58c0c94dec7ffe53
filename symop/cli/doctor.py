"""What symop finds on this machine."""

from __future__ import annotations

import importlib
import os
import platform
import shlex
import subprocess
from collections.abc import Callable

import numpy as np

import symop
import symop.tensor as st
from symop.runtime import cache
from symop.runtime.cuda.compiler import find_compiler
from symop.runtime.cuda.cublas import find_library
from symop.runtime.cuda.driver import get_device
from symop.runtime.cuda.libraries import driver_version
from symop.runtime.threads import thread_count
from symop.runtime.toolchain import find_toolchain, has_cffi

_NO_COMPILER = "unknown without a compiler"


def _versions() -> str:
    return f"{symop.__version__}, with Python {platform.python_version()} and NumPy {np.__version__}"


def _compiler() -> str:
    if not has_cffi():
        return "of no use without cffi, so functions run in NumPy: pip install cffi"
    if (toolchain := find_toolchain()) is None:
        tried = f"CC is {os.environ['CC']!r}" if os.environ.get("CC") else "tried cc, gcc and clang"
        return f"none that works ({tried}), so functions run in NumPy. Install gcc or clang, or set CC to one"
    answer = subprocess.run([*toolchain.command, "--version"], capture_output=True, text=True, timeout=60)
    version = answer.stdout.partition("\n")[0]
    return f"{shlex.join(toolchain.command)}: {version}" if version else shlex.join(toolchain.command)


def _simd() -> str:
    if (toolchain := find_toolchain()) is None:
        return _NO_COMPILER
    flags = [word for word in (*toolchain.command, *toolchain.flags) if word.startswith("-m")]
    return f"{8 * toolchain.vector_bytes}-bit vectors on {' '.join([platform.machine(), *flags])}"


def _threads() -> str:
    chosen = os.environ.get("SYMOP_NUM_THREADS", "").strip()
    return f"{thread_count()}, from {'SYMOP_NUM_THREADS' if chosen else 'the CPUs that this process may use'}"


def _blas() -> str:
    if not has_cffi():
        return "not used without cffi"
    from symop.runtime.blas import load_blas

    if not load_blas():
        return "SciPy's cannot be called, so symop's own GEMM computes every product"
    scipy = importlib.import_module("scipy")
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return f"{blas['name']} {blas['version']}, from SciPy {scipy.__version__}"


def _cuda() -> str:
    device = get_device()
    return (
        f"{device.name} (sm_{device.architecture}, {device.memory / 2**30:.0f} GiB) "
        f"through {device.binding}, with a driver for CUDA {'.'.join(map(str, driver_version() or ()))}"
    )


def _cuda_compiler() -> str:
    compiler = find_compiler()
    oldest, newest = min(compiler.architectures), max(compiler.architectures)
    return f"{compiler.name} {'.'.join(map(str, compiler.version))}, for sm_{oldest} to sm_{newest}"


def _cublas() -> str:
    if (library := find_library()) is None:
        return (
            'not found, so symop computes every product itself. In a clone, pip install ".[cuda]" brings it'
        )
    return str(library._name)


def _trial() -> str:
    if (toolchain := find_toolchain()) is None:
        return "not tried without a compiler"
    from symop.runtime.support import entry_module

    x = st.vector("x")
    if (result := symop.function([x], (x * x).sum())([1.0, 2.0])) != 5:
        return f"a compiled function gave {result} for 1 * 1 + 2 * 2"
    if entry_module(toolchain):
        return "a function compiles and runs"
    return "a function compiles and runs, by the slower way to call: the fast one needs Python's headers"


def cache_summary() -> str:
    """Where the cache is, and how much it holds and may hold."""
    sizes = [path.stat().st_size for path in cache.entries()]
    held = f"{len(sizes)} of symop's libraries, {sum(sizes) / 1e6:.1f} MB"
    return f"{cache.cache_folder()}: {held} of at most {cache.MOST_BYTES / 1e6:.0f} MB"


def diagnosis() -> str:
    """A line for each part of the set-up. A part that fails says so, and the others still answer."""
    parts: dict[str, Callable[[], str]] = {
        "symop": _versions,
        "compiler": _compiler,
        "SIMD": _simd,
        "threads": _threads,
        "BLAS": _blas,
        "CUDA": _cuda,
        "kernels": _cuda_compiler,
        "cuBLAS": _cublas,
        "trial": _trial,
        "cache": cache_summary,
    }
    lines = []
    for name, find in parts.items():
        try:
            text = find()
        except symop.DeviceError as error:
            text = str(error)
        except Exception as error:
            text = f"failed with {type(error).__name__}: {error}"
        lines.append(f"{name:<10}{text}")
    return "\n".join(lines)
