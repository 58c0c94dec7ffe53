"""Finds and reads the files of a COp: its templates, the headers that they include, and its libraries."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from symop.loops import c_files
from symop.loops.c_flags import library_files
from symop.loops.definitions import SourceFile, Sources

_STANDARD_HEADER = re.compile(
    r"<(assert|complex|errno|fenv|float|inttypes|limits|math|std\w+|string|tgmath)\.h>"
)


class SourceError(Exception):
    """What is wrong with an op's files, in words that follow the op's name."""


def sources_of(op: Any, attribute: str) -> Sources:
    """What an op's `c_template` or `cuda_template` names, as it is now."""
    language = attribute.partition("_")[0].upper()
    given = getattr(op, attribute, None)
    if not isinstance(given, str | os.PathLike | list | tuple) or not (names := _listed(given, attribute)):
        raise SourceError(f"needs {attribute}, the path of its {language} file")
    if _owner(op, attribute).__module__.startswith("symop."):
        return Sources(tuple(SourceFile(name, c_files.read(name)) for name in names))
    paths = [_found(op, attribute, name) for name in names]
    if missing := next((name for name, path in zip(names, paths, strict=True) if not path.exists()), None):
        places = " or ".join(map(str, _places(op, attribute, missing)))
        raise SourceError(f"cannot find its template at {places}")
    header_dirs = _folders(op, "c_header_dirs")
    reader = _Reader([path.parent for path in paths], header_dirs)
    files = [SourceFile(str(path), reader.resolved(_read(path), path.parent)) for path in paths]
    if language == "CUDA":
        return Sources(tuple(files), reader.headers, reader.digest())
    if wanted := _listed(op.c_headers(), "c_headers"):
        lines = (f"#include {name}\n" if name[0] in '<"' else f"#include <{name}>\n" for name in wanted)
        files.insert(0, SourceFile("c_headers", reader.resolved("".join(lines), paths[0].parent)))
    folders, libraries = _folders(op, "c_lib_dirs"), _listed(op.c_libraries(), "c_libraries")
    for path in (path for folder in folders for name in libraries for path in library_files(folder, name)):
        reader.seen[path] = path.stat().st_size, path.stat().st_mtime_ns
    lists = (tuple(map(str, each)) for each in (header_dirs, folders, libraries, reader.searched))
    return Sources(tuple(files), reader.headers, reader.digest(), *lists)


class _Reader:
    """Follows includes. A header is the op's own unless only `header_dirs` leads to it, outside `homes`."""

    def __init__(self, homes: Sequence[Path], header_dirs: Sequence[Path]) -> None:
        self._homes, self._header_dirs = [home.resolve() for home in homes], header_dirs
        self._own: dict[Path, str] = {}
        #: What the compiler or the linker will read, with something that changes when that does.
        self.seen: dict[object, object] = {}
        #: The names that the compiler will look for in the folders.
        self.searched: dict[str, None] = {}

    @property
    def headers(self) -> tuple[SourceFile, ...]:
        return tuple(SourceFile(str(path), text) for path, text in self._own.items())

    def digest(self) -> str:
        return hashlib.sha256(ascii(self.seen).encode()).hexdigest() if self.seen else ""

    def resolved(self, text: str, folder: Path, own: bool = True) -> str:
        """The text of a file in `folder`, in which the op's own headers have their full paths."""
        return c_files.INCLUDE.sub(lambda found: found[1] + self._follow(found[2], folder, own), text)

    def _follow(self, spelling: str, folder: Path, own: bool) -> str:
        name, quoted = spelling[1:-1], spelling[0] == '"'
        if _STANDARD_HEADER.fullmatch(spelling):
            return spelling
        beside = folder / name
        searched = [*[beside] * quoted, *(each / name for each in self._header_dirs), *[beside] * own]
        if spelling[0] not in '"<' or not (path := next(filter(os.path.isfile, searched), None)):
            if not (quoted and name in c_files.files()):
                # Only the compiler can find it, so it may have changed at any time.
                self.seen[spelling], self.searched[name] = os.urandom(16), None
            return spelling
        real = path.resolve()
        own = own and (path == beside or any(map(real.is_relative_to, self._homes)))
        if not own and not (quoted and path == beside):
            self.searched[name] = None
        if real not in self.seen or (own and real not in self._own):
            self.seen[real] = text = _read(real)
            if own:
                self._own[real] = ""  # It may include itself.
                self._own[real] = self.resolved(text, path.parent)
            else:
                self.resolved(text, path.parent, own=False)
        if own and not {'"', "\n"}.isdisjoint(str(real)):
            raise SourceError(f"includes {str(real)!r}, which is a path that C cannot spell")
        return f'"{real}"' if own else spelling


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise SourceError(f"cannot read its template: {error}") from None


def _listed(given: Any, what: str) -> list[str]:
    items = given if isinstance(given, list | tuple) else [given]
    names = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in items]
    if not all(isinstance(name, str) and name and {"\0", "\n"}.isdisjoint(name) for name in names):
        raise SourceError(f"needs {what} to give a list of names or paths, not {given!r:.60}")
    return names


def _owner(op: Any, attribute: str) -> type:
    return next((cls for cls in type(op).__mro__ if attribute in vars(cls)), type(op))


def _folders(op: Any, method: str) -> list[Path]:
    return [_found(op, method, name) for name in _listed(getattr(op, method)(), method)]


def _places(op: Any, attribute: str, name: str) -> list[Path]:
    """A path is relative to the module of the class that gave it, or else to the working folder."""
    module_file = getattr(sys.modules.get(_owner(op, attribute).__module__), "__file__", None)
    folders = [*([Path(module_file).parent] if module_file else []), Path()]
    return list(dict.fromkeys((folder / name).absolute() for folder in folders))


def _found(op: Any, attribute: str, name: str) -> Path:
    places = _places(op, attribute, name)
    return next(filter(os.path.exists, places), places[0])
