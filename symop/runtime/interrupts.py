"""Lets signal handlers and forks in during a program's loops, on the general path (see runtime/watch.c)."""

from __future__ import annotations

import threading
from types import TracebackType
from typing import Any

from symop.graph.forks import Hold
from symop.runtime import abi
from symop.runtime.abi import ffi

# What a handler raised. Handlers run on the main thread only, so one list serves.
_raised: list[BaseException] = []


def on_main_thread() -> bool:
    """Whether signal handlers run on this thread."""
    return threading.get_ident() == threading.main_thread().ident


class Pauses:
    """What a program does between blocks of a loop's turns, where no shared variable is half written.

    A program that overwrites some has the Hold `writing`, and lets a fork have it there.
    """

    def __init__(self, writing: Hold | None) -> None:
        def record(kind: type, error: BaseException, traceback: TracebackType | None) -> None:
            _raised[:] = [error.with_traceback(traceback)]

        def enter_python(call: Any) -> int:
            if writing:
                writing.lock.release()
                writing.take()
            return 0  # Pending handlers run as any Python function starts.

        self._writes = writing is not None
        try:
            self._ask = ffi.callback(abi.QUESTION, enter_python, error=1, onerror=record)
        except MemoryError:  # The system forbids memory that is both writable and executable.
            self._ask = None

    def new_watch(self) -> Any:
        """A `so_watch *`, or null where a pause would serve nobody."""
        return (
            ffi.new(abi.WATCH, [self._ask]) if self._ask and (self._writes or on_main_thread()) else ffi.NULL
        )


def take_raised() -> BaseException:
    """The exception that stopped a program. A second Ctrl-C can keep the first from being recorded."""
    return _raised.pop() if _raised else KeyboardInterrupt()
