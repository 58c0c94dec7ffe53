"""Keeps a forked child from inheriting work that is half done, or a lock that nobody will release.

The child has only the thread that forked. So a fork first waits for the other threads' `Hold`s, and for the
imports that symop has caused on them. It never waits for a user's code, which may be waiting for the fork.
"""

from __future__ import annotations

import _imp
import functools
import operator
import os
import sys
import threading
import time
import traceback
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T")

#: A thread that is about to fork has this. Others pass it on their way to a Hold, so they cannot starve it.
gate = threading.RLock()

_holds: weakref.WeakSet[Any] = weakref.WeakSet()
_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_forking = threading.local()
_SECONDS_BETWEEN_LOOKS = 0.002


class Hold:
    """A lock that a fork waits for. Whoever has it must finish without waiting for other threads."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with gate:
            _holds.add(self.lock)

    def take(self) -> None:
        """Waits for any fork that is under way, and takes `lock`."""
        with gate:
            self.lock.acquire()

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()


class Lock:
    """A lock that is free in a forked child, for work that the child can start again. Use `with it.lock`."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _locks.add(self)


class cached_property(functools.cached_property[T]):
    """Without the lock that all instances share before Python 3.12, which a fork can leave held."""

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            return self if instance is None else vars(instance).setdefault(self.attrname, self.func(instance))


def _imports_for_us(innermost: FrameType) -> bool:
    """Whether a thread is in an import that symop asked for, perhaps by way of a lazy module of NumPy's."""
    importing = False
    for frame, _ in traceback.walk_stack(innermost):
        importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "symop":
            return True
    return False


def _take(locks: list[Any], taken: list[Any]) -> None:
    # One call into C, so that Ctrl-C cannot land between taking a lock and recording it.
    taken.extend(filter(operator.methodcaller("acquire"), locks))


def _wait_for_others(taken: list[Any]) -> None:
    _take([gate], taken)
    _take(list(_holds), taken)
    while True:
        if not _forking.stops_imports:
            _forking.stops_imports = True
            _imp.acquire_lock()  # No import can start while we have this.
        others = (frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident())
        if not any(map(_imports_for_us, others)):
            return
        _allow_imports()
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _allow_imports() -> None:
    if vars(_forking).get("stops_imports"):
        _forking.stops_imports = False
        _imp.release_lock()


def _before_fork() -> None:
    _forking.taken, _forking.stops_imports = [], False
    while True:
        try:
            return _wait_for_others(_forking.taken)
        except (MemoryError, RecursionError):
            raise
        except BaseException:
            # It is a signal handler's. Python would drop it and fork anyway, with half an update.
            continue


def _after_fork() -> None:
    _allow_imports()
    list(map(operator.methodcaller("release"), vars(_forking).pop("taken", ())))


def _in_child() -> None:
    _after_fork()
    for each in _locks:
        each.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
