"""Pointers into the BLAS that SciPy was built with."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from pathlib import Path
from typing import Any

from symop.runtime.abi import BLAS, Library, ffi

_GEMM_WITH_32_BIT_LENGTHS = b"void (char *, char *, int *, int *, int *,"


def load_blas() -> Any:
    """A `so_blas *`, or null if SciPy's BLAS is not of a kind that we can call. Importing SciPy is slow."""
    module = importlib.import_module("scipy.linalg.cython_blas")
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    blas = ffi.new(BLAS)
    for routine in ("sgemm", "dgemm"):
        capsule = module.__pyx_capi__[routine]
        signature = name_of(capsule)
        if not signature.startswith(_GEMM_WITH_32_BIT_LENGTHS):
            return ffi.NULL
        setattr(blas, routine, ffi.cast("void *", pointer_in(capsule, signature)))
    blas.get_threads, blas.set_threads = _thread_controls(Library(Path(str(module.__file__))))
    return blas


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
