"""Turns the user's names into identifiers that are safe in a header for C and C++."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

from symop.graph.errors import ArgumentError, InvalidValueError
from symop.graph.origin import located

_LONGEST = 48
_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq
"""
# Compilers and system headers define these.
_MACROS = """
    complex errno i386 imaginary linux math_errhandling mips noreturn sparc stderr stdin stdout sun unix I B0
"""
_RESERVED = frozenset(f"{_KEYWORDS} {_MACROS}".split())
# What may be a macro (NULL, M_PI, R_OK) or a type (size_t, i64).
_RISKY = re.compile(r"[A-Z]{2}.*|[MLP]_.*|[A-Z]_[A-Z_0-9]{2,}|.*_t|[biuf](8|16|32|64)")
_OURS = re.compile(r"(so|symop)(_|$)", re.I)
# With the folder on the include path, a header of such a name would hide the system's.
_SYSTEM_HEADERS = """
    alloca assert complex ctype endian errno features fenv float inttypes limits locale malloc math memory
    pthread sched setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings threads time unistd
    wchar
"""


def _plain(text: str) -> str:
    """What is left of `text` as a C name, which may be nothing."""
    letters = (
        unicodedata.name(c, "").split()[-1].lower() if unicodedata.name(c, "").startswith("GREEK") else c
        for c in unicodedata.normalize("NFKD", text[:_LONGEST])
        if not unicodedata.combining(c)
    )
    return re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).lstrip("_0123456789")[:_LONGEST].rstrip("_")


def _is_taken(prefix: str) -> bool:
    return bool(_OURS.match(prefix)) or prefix.lower() in _SYSTEM_HEADERS.split()


def checked_prefix(name: object, default: str) -> str:
    """The start of every exported name: `name`, which must be fit for that, or one made from `default`."""
    if name is None:
        plain = _plain(default) or "function"
        return f"my_{plain}" if _is_taken(plain) else plain
    if not isinstance(name, str):
        raise ArgumentError(located(f"an export's name must be a string, not {name!r:.60}"))
    if len(name) > _LONGEST or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        problem = f"it takes an ASCII letter and then up to {_LONGEST - 1} letters, digits and underscores"
    elif _is_taken(name):
        problem = "symop's own C or a system header has that name"
    else:
        return name
    raise InvalidValueError(located(f"cannot export under the name {name!r:.60}: {problem}"))


class Identifiers:
    """Distinct names, each as close to the user's as is safe, and none of them among `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, int] = {}

    def new(self, text: str | None, fallback: str) -> str:
        """A name made from `text`, or from `fallback` if nothing of `text` is usable."""
        stem = _plain(text or "") or fallback
        stem = f"my_{stem}" if _OURS.match(stem) else stem
        while True:
            count = self._counts[stem] = self._counts.get(stem, 0) + 1
            name = stem if count == 1 else f"{stem}_{count}"
            name += "_" * (name in _RESERVED or bool(_RISKY.fullmatch(name)))
            if name not in self._taken:
                self._taken.add(name)
                return name
