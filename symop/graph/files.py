"""Writes a file for the user, whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` if the block succeeds. Any OSError names `path`."""
    target = os.path.realpath(os.fsdecode(path))
    # Not tempfile, whose files only their owner may read: these are for passing on.
    draft = os.path.join(os.path.dirname(target), f".symop-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb") as file:
            yield file
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
