"""Reads the C that an export is made of: the templates to fill in, and the headers that a source needs."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from symop.loops import c_files
from symop.loops.definitions import Template

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([\w.]+)"', re.M)
_LITERAL_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\\n])*\1|/\*.*?\*/|//(?:\\\n|[^\n])*""", re.S)


def filled(file: str, name: str, **values: str | list[str]) -> str:
    """A template with its values. A list is lines, and an empty one leaves no blank line behind."""
    template = c_files.read(file)
    for key in (key for key, value in values.items() if value == []):
        template = template.replace(f"\n${key}\n", "\n")
    texts = {key: value if isinstance(value, str) else "\n".join(value) for key, value in values.items()}
    return string.Template(template).substitute(texts, name=name, NAME=name.upper())


def without_remarks(template: Template) -> Template:
    """A COp's template, less its comments and its folder. Each line keeps its number."""

    def emptied(found: re.Match[str]) -> str:
        lines = "\n" * found[0].count("\n")
        return found[0] if found[1] else f"/*{lines}*/" if lines else " "

    return replace(
        template, file=Path(template.file).name, text=_LITERAL_OR_COMMENT.sub(emptied, template.text)
    )


def with_includes(files: Iterable[str], texts: Iterable[str] = ()) -> dict[str, str]:
    """The texts of some files of c_code, and of all that they or some templates' `texts` include."""
    found: dict[str, str] = {}
    pending = [*files, *(file for text in texts for file in _INCLUDE.findall(text))]
    while pending:
        if (file := pending.pop()) not in found and file in c_files.files():
            found[file] = c_files.read(file)
            pending += _INCLUDE.findall(found[file])
    return found
