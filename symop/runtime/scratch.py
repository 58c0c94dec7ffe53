"""Temporary folders that go with their process, or if that is killed, with the next one that makes any."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import tempfile
import time
import weakref
from pathlib import Path

_PREFIX = "symop-build-"
# A folder is locked just after it is made, so a new one may be in use although it is not locked.
_GRACE_SECONDS = 60


class Scratch:
    """A private folder, until `remove` is called or this object dies. A lock shows that it is in use."""

    def __init__(self) -> None:
        _remove_abandoned(tempfile.gettempdir())
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self.remove = weakref.finalize(self, _remove, self.path, _lock(self.path), os.getpid())


def _lock(folder: Path) -> int | None:
    """A descriptor that holds the folder's lock, if that can be had. The system frees it at any exit."""
    try:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (ImportError, OSError):
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return None
    return descriptor


def _remove(folder: Path, lock: int | None, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
    if lock is not None:
        os.close(lock)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    with contextlib.suppress(OSError):
        for folder in Path(parent).glob(f"{_PREFIX}{'?' * 8}"):
            with contextlib.suppress(OSError):
                status = folder.lstat()
                old = status.st_uid == os.geteuid() and status.st_mtime < time.time() - _GRACE_SECONDS
                if old and (lock := _lock(folder)) is not None:
                    _remove(folder, lock, os.getpid())
