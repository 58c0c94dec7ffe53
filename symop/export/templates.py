"""Reads the C that an export is made of: the templates to fill in, and the headers that a source needs."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable

from symop.loops import c_files

_INCLUDE = re.compile(r'^([ \t]*#[ \t]*include[ \t]*")([\w.]+)"', re.M)
# A user's template, which is known by its full path, as symop/codegen/c/templates.py prints it.
_TEMPLATE = re.compile(r'^#line 1 "[^\n]*/([^/\n]*"\n.*?)(?=^#line \d+ "program\.c"$)', re.M | re.S)
_LITERAL_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\\n])*\1|/\*.*?\*/|//(?:\\\n|[^\n])*""", re.S)


def filled(file: str, name: str, **values: str | list[str]) -> str:
    """A template with its values. A list is lines, and an empty one leaves no blank line behind."""
    template = c_files.read(file)
    for key in (key for key, value in values.items() if value == []):
        template = template.replace(f"\n${key}\n", "\n")
    texts = {key: value if isinstance(value, str) else "\n".join(value) for key, value in values.items()}
    return string.Template(template).substitute(texts, name=name, NAME=name.upper())


def including_from(folder: str, source: str) -> str:
    """`source`, taking the headers of c_code from `folder`."""
    return _INCLUDE.sub(rf'\1{folder}/\2"', source)


def without_remarks(source: str) -> str:
    """A program whose users' templates have lost their comments and folders. Each line keeps its number."""

    def emptied(found: re.Match[str]) -> str:
        lines = "\n" * found[0].count("\n")
        return found[0] if found[1] else f"/*{lines}*/" if lines else " "

    return _TEMPLATE.sub(lambda found: _LITERAL_OR_COMMENT.sub(emptied, f'#line 1 "{found[1]}'), source)


def included(sources: Iterable[str]) -> dict[str, str]:
    """The files of c_code that `sources` include, directly or not, with their texts."""
    found: dict[str, str] = {}
    pending = list(sources)
    while pending:
        for _, file in _INCLUDE.findall(pending.pop()):
            if file not in found and file in c_files.files():
                found[file] = c_files.read(file)
                pending.append(found[file])
    return found
