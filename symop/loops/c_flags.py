"""The flags that build a program with the folders and libraries that its templates ask for."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from symop.graph.errors import CompileError
from symop.loops.definitions import Sources


def library_files(folder: str | Path, name: str) -> list[Path]:
    """The files in a folder that the linker might take for a library."""
    return [path for end in (".so", ".dylib", ".a") if (path := Path(folder, f"lib{name}{end}")).is_file()]


def build_flags(sources: Sequence[Sources]) -> tuple[list[str], list[str]]:
    """Those for the compiler, and those for the linker. Each op has to get the files that it would alone."""
    header_dirs = list(dict.fromkeys(folder for each in sources for folder in each.header_dirs))
    lib_dirs = list(dict.fromkeys(folder for each in sources for folder in each.lib_dirs))
    for each in sources:
        for name in each.searched:
            _check_same(*([Path(f, name) for f in folders] for folders in (each.header_dirs, header_dirs)))
        for name in each.libraries:
            _check_same(
                *(
                    [x for f in folders for x in library_files(f, name)]
                    for folders in (each.lib_dirs, lib_dirs)
                )
            )
    searching = [word for f in lib_dirs for word in (f"-L{f}", "-Xlinker", "-rpath", "-Xlinker", f)]
    libraries = (f"-l{name}" for names in dict.fromkeys(each.libraries for each in sources) for name in names)
    return [f"-I{folder}" for folder in header_dirs], [*searching, *libraries]


def _check_same(alone: Iterable[Path], together: Iterable[Path]) -> None:
    wanted, found = (next((x.resolve() for x in paths if x.is_file()), None) for paths in (alone, together))
    if wanted != found:
        raise CompileError(
            f"the ops of one function are built together, so {found} would take the place of "
            f"{wanted or 'the file of that name which the system has'}: rename one of them"
        )
