"""Pointers into the BLAS and LAPACK that SciPy was built with."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from pathlib import Path
from typing import Any

from symop.runtime.abi import BLAS, LAPACK, Library, ffi

_GEMM_WITH_32_BIT_LENGTHS = b"void (char *, char *, int *, int *, int *,"
# In the order of so_lapack_routines, in c_code/lapack.h.
_LAPACK_ROUTINES = (
    ("lapack", "potrf"),
    ("lapack", "getrf"),
    ("lapack", "syevd"),
    ("blas", "trsm"),
    ("blas", "trsv"),
)


def load_blas() -> Any:
    """A `so_blas *`, or null if SciPy's BLAS is not of a kind that we can call. Importing SciPy is slow."""
    module = importlib.import_module("scipy.linalg.cython_blas")
    blas = ffi.new(BLAS)
    for routine in ("sgemm", "dgemm"):
        signature, pointer = _exported(module, routine)
        if not signature.startswith(_GEMM_WITH_32_BIT_LENGTHS):
            return ffi.NULL
        setattr(blas, routine, pointer)
    blas.get_threads, blas.set_threads = _thread_controls(Library(Path(str(module.__file__))))
    return blas


def load_lapack(blas: Any, gemm: Library) -> Any:
    """A `so_lapack *` of the same library as `blas`, or null. `gemm` looks after the library's threads."""
    if not blas:
        return ffi.NULL
    lapack = ffi.new(LAPACK)
    for letter, table in (("s", lapack.for_f32), ("d", lapack.for_f64)):
        for position, (part, routine) in enumerate(_LAPACK_ROUTINES):
            module = importlib.import_module(f"scipy.linalg.cython_{part}")
            signature, table[position] = _exported(module, letter + routine)
            if b" int *" not in signature:
                return ffi.NULL
    lapack.borrow, lapack.give_back = gemm.function("so_borrow_blas"), gemm.function("so_return_blas")
    lapack.blas, lapack.has_own_threads = blas, not blas.set_threads
    return lapack


def _exported(module: Any, routine: str) -> tuple[bytes, Any]:
    """The C signature and the address of a function of a Cython module."""
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = module.__pyx_capi__[routine]
    signature = name_of(capsule)
    return signature, ffi.cast("void *", pointer_in(capsule, signature))


def _thread_controls(scipy_blas: Library) -> tuple[Any, Any]:
    """The functions that get and set the library's thread count, or two nulls.

    threadpoolctl knows the getters' names. A look-up through SciPy's module skips NumPy's own BLAS.
    """
    controller = importlib.import_module("threadpoolctl").ThreadpoolController().select(user_api="blas")
    for getter in (name for library in controller.lib_controllers for name in library.check_symbols):
        setter = getter.replace("get_num_threads", "set_num_threads").replace("Get_Max", "Set_Num")
        if setter != getter:
            with contextlib.suppress(AttributeError):
                return scipy_blas.function(getter), scipy_blas.function(setter)
    return ffi.NULL, ffi.NULL
