"""The disk cache of built libraries: where it lives, and how an entry is checked and published."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_DIGEST_BYTES = 32


def make_key(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]


def find(key: str) -> Iterator[Path]:
    """The intact entries for `key`. Loading a library that was cut short would crash the process."""
    for folder in _folders(create=False):
        path = folder / f"{key}.so"
        if _is_intact(path):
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
    return [path for folder in folders for path in sorted(folder.glob("?" * 40 + ".so")) if _is_intact(path)]


def _is_intact(path: Path) -> bool:
    try:
        stored = path.read_bytes()
    except OSError:
        return False
    return stored[-_DIGEST_BYTES:] == _checksum(path.stem, stored[:-_DIGEST_BYTES])


def publish(key: str, content: bytes) -> Iterator[Path]:
    """Store `content` in the best folder that takes it, and in the next best each time more is asked for."""
    for folder in _folders(create=True):
        path = folder / f"{key}.so"
        try:
            # Loaders ignore trailing bytes, so one rename publishes a library and its checksum together.
            _write_atomically(path, content + _checksum(key, content))
        except OSError:
            continue
        yield path


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    descriptor, partial = tempfile.mkstemp(dir=path.parent, suffix=".partial")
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
        yield _temporary_folder(os.getpid())


def _is_private(folder: Path) -> bool:
    try:
        status = folder.stat()
    except OSError:
        return False
    others_may_write = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not others_may_write


@functools.cache
def _temporary_folder(process: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="symop-"))

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)

    return folder
