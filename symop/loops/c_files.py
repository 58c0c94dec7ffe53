"""Finds the files of c_code. Each is known by its name alone, whatever folder it is in."""

from __future__ import annotations

import importlib.resources
import re
from functools import cache
from pathlib import Path

#: A line that includes a file: the text before its name, and the name with any quotes or brackets.
INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*)("[^"\n]*"|<[^>\n]*>|\w+)', re.M)


@cache
def files() -> dict[str, Path]:
    """Every file, by name."""
    root = Path(str(importlib.resources.files("symop.c_code")))
    paths = sorted([*root.glob("*.*"), *root.glob("[a-z]*/*.*")])
    return {path.name: path for path in paths if path.suffix != ".py"}


def read(name: str) -> str:
    """The text of a file."""
    return files()[name].read_text(encoding="utf-8")


def include_flags() -> list[str]:
    """What lets a compiler find them. Not -I: none may stand in for a system header of the same name."""
    folders = dict.fromkeys(path.parent for path in files().values())
    return [word for folder in folders for word in ("-iquote", str(folder))]
