"""Reads the C that an export is made of: the templates to fill in, and the headers that a source needs."""

from __future__ import annotations

import re
import shlex
import string
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from symop.codegen.c.text import identifier
from symop.loops import c_files
from symop.loops.definitions import SourceFile, Template

_LITERAL_OR_COMMENT = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\\n])*\1|/\*.*?\*/|//(?:\\\n|[^\n])*""", re.S)


def filled(file: str, name: str, **values: str | list[str]) -> str:
    """A template with its values. A list is lines, and an empty one leaves no blank line behind."""
    template = c_files.read(file)
    for key in (key for key, value in values.items() if value == []):
        template = template.replace(f"\n${key}\n", "\n")
    texts = {key: value if isinstance(value, str) else "\n".join(value) for key, value in values.items()}
    return string.Template(template).substitute(texts, name=name, NAME=name.upper())


def header_names(templates: Iterable[Template]) -> dict[str, str]:
    """For the path of each of the templates' own headers, a name that no other file of an export has."""
    paths = dict.fromkeys(file.name for template in templates for file in template.sources.headers)
    return {path: f"own{k}_{identifier(Path(path).stem)}.h" for k, path in enumerate(paths, 1)}


def for_export(template: Template, names: Mapping[str, str]) -> Template:
    """A COp's template, less its comments and its folders. Each line keeps its number."""

    def emptied(found: re.Match[str]) -> str:
        lines = "\n" * found[0].count("\n")
        return found[0] if found[1] else f"/*{lines}*/" if lines else " "

    def renamed(found: re.Match[str]) -> str:
        return f'{found[1]}"{names[path]}"' if (path := found[2][1:-1]) in names else found[0]

    def bare(file: SourceFile) -> str:
        return _LITERAL_OR_COMMENT.sub(emptied, c_files.INCLUDE.sub(renamed, file.text))

    files = tuple(SourceFile(Path(file.name).name, bare(file)) for file in template.sources.files)
    headers = tuple(SourceFile(names[file.name], bare(file)) for file in template.sources.headers)
    return replace(template, sources=replace(template.sources, files=files, headers=headers, digest=""))


def for_make(words: Iterable[str]) -> str:
    """Words as the value of a variable in a makefile, from which they reach a command as they are."""
    # The empty variable keeps a backslash from escaping what follows it.
    return shlex.join(words).translate({ord("$"): "$$", ord("#"): "\\#", ord("\\"): "\\$()"})


def _included(text: str) -> list[str]:
    return [name.strip('"') for _, name in c_files.INCLUDE.findall(text)]


def with_includes(files: Iterable[str], texts: Iterable[str] = ()) -> dict[str, str]:
    """The texts of some files of c_code, and of all that they or some templates' `texts` include."""
    found: dict[str, str] = {}
    pending = [*files, *(file for text in texts for file in _included(text))]
    while pending:
        if (file := pending.pop()) not in found and file in c_files.files():
            found[file] = c_files.read(file)
            pending += _included(found[file])
    return found
