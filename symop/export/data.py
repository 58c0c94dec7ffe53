"""Prints the values of shared variables and constants as C."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence

import numpy as np

from symop.codegen.c.text import comment
from symop.graph.cell import ALIGNMENT
from symop.graph.nodes import Array

_LINE_BYTES = 1024
# Compilers read strings many times faster than lists of numbers. Three digits make an escape end by itself.
_SPELLINGS = np.array(
    [chr(b) if 32 <= b < 127 and chr(b) not in '"\\?' else f"\\{b:03o}" for b in range(256)], "S4"
)


def print_data(name: str, arrays: Sequence[tuple[str, Array]]) -> Iterator[bytes]:
    """<name>_data.c, piece by piece, for arrays with these labels."""
    yield (
        "/* The values of the shared variables, and the constants. */\n"
        f"#if __BYTE_ORDER__ != __ORDER_{sys.byteorder.upper()}_ENDIAN__\n"
        f'#error "These arrays are {sys.byteorder}-endian."\n#endif\n'
        '#pragma GCC diagnostic ignored "-Woverlength-strings"\n\n'
    ).encode()
    for number, (label, array) in enumerate(arrays):
        raw = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
        title = comment(f"{label}: {array.dtype.name}" + "".join(f"[{n}]" for n in array.shape))
        declarator = f"unsigned char so_data{number}[{raw.size + 1}] __attribute__((aligned({ALIGNMENT})))"
        if not raw.any():
            # Without const, zeros take no room in the built program either.
            yield f"{title}\nstatic {declarator};\n\n".encode()
            continue
        yield f"{title}\nstatic const {declarator} =".encode()
        for start in range(0, raw.size, _LINE_BYTES):
            spelled = _SPELLINGS[raw[start : start + _LINE_BYTES]].tobytes().replace(b"\0", b"")
            yield b'\n"' + spelled + b'"'
        yield b";\n\n"
    rows = "".join(f"    so_data{number},\n" for number in range(len(arrays)))
    yield f"const void *const {name}_so_data[] = {{\n{rows}    0}};\n".encode()
