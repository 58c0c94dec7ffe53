"""Writes an export's files into a folder: all of them or none, and never over a file of someone else's."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from symop.graph.errors import SymopError
from symop.graph.files import replacing
from symop.graph.origin import located

Content = str | Iterable[bytes]

_MAKEFILE_MARK = "# Exported by symop. A new export replaces this file.\n"


class FileInTheWayError(SymopError, FileExistsError):
    """A file that an export would have to replace, and that is not from an earlier one."""


def _mark(name: str, file: str) -> str:
    text = f"Exported by symop as {name}. A new export replaces this file."
    return f"# {text}" if file.endswith(".mk") else f"/* {text} */"


def _opens_with(path: Path, mark: str) -> bool:
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return file.read(len(mark)) == mark.encode()


def _is_of(name: str, path: Path) -> bool:
    return _opens_with(path, _mark(name, path.name))


def _in_the_way(path: Path) -> FileInTheWayError:
    message = f"cannot export: {str(path)!r} is in the way. Move it, or choose another folder or name"
    return FileInTheWayError(errno.EEXIST, located(message))


def _makefile(folder: Path, name: str) -> str:
    """One that builds the example of every export in the folder."""
    names = sorted({name, *(path.stem for path in folder.glob("*.mk") if _is_of(path.stem, path))})
    rules = "".join(f"include {each}.mk\n" for each in names)
    return f"{_MAKEFILE_MARK}all: {' '.join(f'{each}_example' for each in names)}\n{rules}"


def write_export(folder: Path, name: str, files: Mapping[str, Content]) -> None:
    """Writes `files`, by their paths in `folder`, and a Makefile, and removes what an older export left."""
    parts = folder / f"{name}_parts"
    for path in (folder, parts):
        if os.path.lexists(path) and not path.is_dir():
            raise _in_the_way(path)
    wanted: dict[str, tuple[str, Content]] = {}
    for file, content in files.items():
        if not os.path.lexists(folder / file) or _is_of(name, folder / file):
            # The generated programs count their own lines, so the mark may not add one.
            wanted[file] = _mark(name, file) + (" " if "/" in file else "\n"), content
        elif file != f"{name}_example.c":
            raise _in_the_way(folder / file)
    if not os.path.lexists(folder / "Makefile") or _opens_with(folder / "Makefile", _MAKEFILE_MARK):
        wanted["Makefile"] = "", _makefile(folder, name)
    older = [folder / f"{name}_products.c", *parts.glob("*.[hc]")]
    stale = [p for p in older if p.relative_to(folder).as_posix() not in wanted and _is_of(name, p)]

    new_folders = [path for path in (parts, *parts.parents) if not path.exists()]
    try:
        parts.mkdir(parents=True, exist_ok=True)
        # No file takes its place until all are written.
        with contextlib.ExitStack() as drafts:
            for file, (mark, content) in reversed(wanted.items()):
                out = drafts.enter_context(replacing(folder / file))
                out.write(mark.encode())
                out.writelines([content.encode(errors="replace")] if isinstance(content, str) else content)
                out.flush()
    except BaseException:
        for path in new_folders:
            with contextlib.suppress(OSError):
                path.rmdir()
        raise
    for path in stale:
        path.unlink()
