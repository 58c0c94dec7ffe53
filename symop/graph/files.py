"""Writes a file for the user, whole or not at all."""

from __future__ import annotations

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` if the block succeeds. An OSError about it names `path`.

    It goes where a symbolic link points, and gets the permissions of the file that it replaces.
    """
    target = os.path.realpath(os.fsdecode(path))
    # Not tempfile, whose files only their owner may read: these are for passing on.
    draft = os.path.join(os.path.dirname(target), f".symop-{os.urandom(8).hex()}.tmp")
    try:
        replaces = os.path.lexists(target)
        if replaces and not (os.path.isfile(target) or os.path.isdir(target)):
            raise OSError(errno.EINVAL, "Not an ordinary file")
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if replaces else 0o666)) as file:
            if replaces:
                _copy_permissions(target, draft)
            yield file
        os.replace(draft, target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, draft, target):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _copy_permissions(old: str, new: str) -> None:
    status = os.stat(old)
    if (owners := os.stat(new)).st_gid != status.st_gid or owners.st_uid != status.st_uid:
        # Only root may give a file away, and others only to a group of their own.
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    shutil.copystat(old, new)  # Unlike chmod, this brings an access control list along.
    if os.stat(new).st_gid != status.st_gid:
        os.chmod(new, stat.S_IMODE(status.st_mode) & ~stat.S_IRWXG)
