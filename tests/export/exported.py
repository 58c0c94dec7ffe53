"""Builds exported functions, and calls them from a C program as a user would."""

import io
import math
import shutil
import subprocess
from typing import NamedTuple

import numpy as np
import pytest

STRICT = ["-Wall", "-Wextra", "-Werror"]
C_TYPES = {"bool": "uint8_t", "float32": "float", "float64": "double"}

PRELUDE = """
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *get(size_t bytes) {
    void *memory = malloc(bytes + !bytes);
    if (fread(memory, 1, bytes, stdin) != bytes) exit(2);
    return memory;
}
static void put(const void *memory, size_t bytes) { if (bytes) fwrite(memory, 1, bytes, stdout); }
static void *dirty(size_t bytes) { return memset(malloc(bytes + !bytes), 0x5A, bytes); }
"""


class Outcome(NamedTuple):
    status: int
    message: str
    outputs: dict
    shared: dict


def build(folder, compiler="cc", *flags):
    """Builds every C file in a folder, with no word from the compiler, into `folder / "a.out"`."""
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    sources = sorted(path.name for path in folder.glob("*.c"))
    command = [compiler, *STRICT, *sources, *flags, "-lm", "-lpthread"]
    built = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    assert built.returncode == 0 and not built.stderr, built.stderr[:4000]
    return folder / "a.out"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def c_type(x):
    return C_TYPES.get(x.dtype, f"{x.dtype}_t")


class Caller:
    """A C function that reads calls of the export `name` from stdin, and writes their outcomes.

    `outputs` is the dict that `function` was made with, `late` has those whose shapes depend on data, and
    the shared variables have plain names and static shapes.
    """

    def __init__(self, name, function, outputs, late=()):
        self.name, self.inputs, self.shared = name, function.inputs, function.shared
        self.outputs, self.late = outputs, late
        lengths = (n for x in self.inputs for n in x.type.shape if not isinstance(n, int))
        self.lengths = list(dict.fromkeys(lengths))

    def source(self):
        name, success = self.name, f"{self.name.upper()}_SUCCESS"
        first = ["&state"] * bool(self.shared) + [f"n[{i}]" for i in range(len(self.lengths))]
        before, arguments, after = [], [], []
        for i, x in enumerate(self.inputs):
            shape = (str(n) if isinstance(n, int) else f"n[{self.lengths.index(n)}]" for n in x.type.shape)
            before.append(f"{c_type(x)} *x{i} = get({' * '.join([f'sizeof *x{i}', *shape])});")
            arguments.append(f"x{i}" if x.ndim else f"*x{i}")
        before.append(f"int64_t status = {name}_plan({', '.join([*first, '&info'])});")
        for i, (key, y) in enumerate(self.outputs.items()):
            size = " * ".join([f"sizeof *y{i}", *(f"info.{key}_shape[{axis}]" for axis in range(y.ndim))])
            if key in self.late:
                before.append(f"const {c_type(y)} *y{i};")
            else:
                before.append(f"{c_type(y)} *y{i} = dirty(status == {success} ? {size} : 0);")
            arguments.append("&" * (key in self.late) + f"y{i}")
            after += [f"put(info.{key}_shape, sizeof info.{key}_shape);"] * bool(y.ndim)
            after.append(f"put(y{i}, {size});")
        # The workspace is misaligned, and no larger than was asked for.
        arguments += ["(char *)dirty(info.workspace_bytes + 1) + 1", "info.workspace_bytes", "&info"]
        state = f"{name}_state state; {name}_init(&state, dirty({name.upper()}_STATE_BYTES));"
        return f"""
#include "{name}.h"
static void call_{name}(int threads) {{
    {name}_info info = {{0}};
    {state if self.shared else ""}
    if (threads > 1) {name}_start_threads(threads);
    while (getchar() == '!') {{
        __attribute__((unused)) const int64_t *n = get(8 * {len(self.lengths)});
        {" ".join(before)}
        if (status == {success})
            do status = {name}_run({", ".join([*first, *arguments])});
            while (status == {name.upper()}_SMALL_WORKSPACE);
        put(&status, 8), put(info.message, 512);
        if (status == {success}) {{ {" ".join(after)} }}
        {" ".join(f"put(state.{w.name}, {w.get_value().nbytes});" for w in self.shared)}
    }}
}}
"""

    def run(self, command, calls, threads=1):
        """The outcomes of `calls`, each a list of arguments, made one after another on one state."""
        request = b""
        for arguments in calls:
            arrays = [np.asarray(value, x.dtype) for x, value in zip(self.inputs, arguments, strict=True)]
            found = {}
            for x, array in zip(self.inputs, arrays, strict=True):
                found.update(zip(x.type.shape, array.shape, strict=True))
            lengths = np.array([found[n] for n in self.lengths], np.int64)
            request += b"".join([b"!", lengths.tobytes(), *(array.tobytes() for array in arrays)])
        done = subprocess.run(
            [*command, self.name, str(threads)], input=request, capture_output=True, timeout=120
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        reply = io.BytesIO(done.stdout)

        def take(dtype, *shape):
            return np.frombuffer(reply.read(np.dtype(dtype).itemsize * math.prod(shape)), dtype).reshape(
                shape
            )

        outcomes = []
        for _ in calls:
            status, message = int(take("int64")), reply.read(512).partition(b"\0")[0].decode()
            outputs = {
                k: take(y.dtype, *take("int64", y.ndim)) for k, y in self.outputs.items() if not status
            }
            shared = {w.name: take(w.dtype, *w.get_value().shape) for w in self.shared}
            outcomes.append(Outcome(status, message, outputs, shared))
        return outcomes


def write_main(folder, *callers):
    """main.c, whose arguments are the name of an export and a number of threads."""
    choice = "".join(f'if (!strcmp(argv[1], "{c.name}")) call_{c.name}(atoi(argv[2]));\n' for c in callers)
    main = f"int main(int argc, char **argv) {{\n{choice}return argc != 3;\n}}\n"
    (folder / "main.c").write_text(PRELUDE + "".join(caller.source() for caller in callers) + main)
