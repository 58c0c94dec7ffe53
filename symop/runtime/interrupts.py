"""Lets Python's signal handlers run during a program's loops, on the general path (see c_code/watch.c)."""

from __future__ import annotations

import functools
import threading
from types import TracebackType
from typing import Any

from symop.runtime import abi
from symop.runtime.abi import ffi

# What a handler raised. Handlers run on the main thread only, so one list serves.
_raised: list[BaseException] = []


def on_main_thread() -> bool:
    """Whether signal handlers run on this thread."""
    return threading.get_ident() == threading.main_thread().ident


def new_watch() -> Any:
    """A `so_watch *`, or null where no handler could run."""
    return ffi.new(abi.WATCH, [_run_handlers()]) if on_main_thread() and _run_handlers() else ffi.NULL


def take_raised() -> BaseException:
    """The exception that stopped a program. A second Ctrl-C can keep the first from being recorded."""
    return _raised.pop() if _raised else KeyboardInterrupt()


@functools.cache
def _run_handlers() -> Any:
    def record(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
        _raised[:] = [error.with_traceback(traceback)]

    def enter_python(call: Any) -> int:
        return 0  # Pending handlers run as any Python function starts.

    try:
        return ffi.callback(abi.QUESTION, enter_python, error=1, onerror=record)
    except MemoryError:  # The system forbids memory that is both writable and executable.
        return None
