"""The disk cache of built libraries: where it lives, how an entry is checked and published, and its size."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from symop.runtime.scratch import Scratch

#: Beyond this size, a folder loses the entries that have gone unused for longest.
MOST_BYTES = 512 * 10**6

_DIGEST_BYTES = 32
_ENTRY, _PARTIAL = "?" * 40 + ".so", "symop-????????.partial"
# An entry's date is that of its last use, to within this. No write takes as long, unless its process died.
_HOUR = 3600

# For each folder, how much more this process may write before it has to measure the folder again.
_allowances: dict[Path, int] = {}


def make_key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def find(key: str) -> Iterator[Path]:
    """The intact entries for `key`. Loading a library that was cut short would crash the process."""
    for folder in _folders(create=False):
        path = folder / f"{key}.so"
        if _is_intact(path):
            with contextlib.suppress(OSError):
                if path.stat().st_mtime < time.time() - _HOUR:
                    os.utime(path)
            yield path


def read(key: str) -> bytes | None:
    """What was published for `key`, if it is intact."""
    for path in find(key):
        with contextlib.suppress(OSError):
            return path.read_bytes()[:-_DIGEST_BYTES]
    return None


def entries() -> list[Path]:
    """The libraries in the cache folder, which their checksums tell from whatever else it holds."""
    if os.name != "posix":
        return []
    folders = (cache_folder(), cache_folder() / f"user-{os.geteuid()}")
    return [path for folder in folders for path in sorted(folder.glob(_ENTRY)) if _is_intact(path)]


def _is_intact(path: Path) -> bool:
    try:
        stored = path.read_bytes()
    except OSError:
        return False
    return stored[-_DIGEST_BYTES:] == _checksum(path.stem, stored[:-_DIGEST_BYTES])


def publish(key: str, content: bytes) -> Iterator[Path]:
    """Store `content` in the best folder that takes it, and in the next best each time more is asked for.

    If the last resort does not take it, the reason is raised.
    """
    problem = None
    for folder in _folders(create=True):
        path = folder / f"{key}.so"
        try:
            _make_room(folder, len(content) + _DIGEST_BYTES)
            # Loaders ignore trailing bytes, so one rename publishes a library and its checksum together.
            _write_atomically(path, content + _checksum(key, content))
        except OSError as error:
            problem = error
        else:
            problem = None
            yield path
    if problem:
        raise problem


def _make_room(folder: Path, size: int) -> None:
    """Keeps a folder within its bound. Only a process that writes pays for this, and it seldom looks.

    It needs no lock: a loaded library outlives its file, and an entry that vanishes is built again.
    """
    _allowances[folder] = _allowances.get(folder, -1) - size
    if _allowances[folder] >= 0:
        return
    _allowances[folder] = allowance = MOST_BYTES // 16
    for date, _, path in _dated(folder, _PARTIAL):
        if date < time.time() - _HOUR:
            path.unlink(missing_ok=True)
    stored = _dated(folder, _ENTRY)
    excess = sum(length for _, length, _ in stored) + size + allowance - MOST_BYTES
    for _, length, path in sorted(stored):
        if excess <= 0:
            break
        excess -= length
        if _is_intact(path):  # Otherwise it may be a file of the user's.
            path.unlink(missing_ok=True)


def _dated(folder: Path, pattern: str) -> list[tuple[float, int, Path]]:
    """The date and the size of each matching file that is still there."""
    found = []
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return found


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix="symop-", suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


def cache_folder() -> Path:
    """SYMOP_CACHE_DIR, or else symop's place in the user's cache folder."""
    if chosen := os.environ.get("SYMOP_CACHE_DIR"):
        return Path(os.path.expanduser(chosen)).absolute()
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual, "symop").absolute()


def _folders(*, create: bool) -> Iterator[Path]:
    """The folders whose code may be trusted, best first."""
    chosen = cache_folder()
    for folder in (chosen, chosen / f"user-{os.geteuid()}"):
        if create:
            with contextlib.suppress(OSError):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            yield folder
            break
    if create or _temporary_folder.cache_info().currsize:
        if not _is_private(_temporary_folder(os.getpid()).path):  # The system may have cleared it away.
            _temporary_folder.cache_clear()
        yield _temporary_folder(os.getpid()).path


def _is_private(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not others_may_write


@functools.cache
def _temporary_folder(process: int) -> Scratch:
    return Scratch()
