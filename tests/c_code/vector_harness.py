"""Builds kernels over the scalar and vector headers for several compilers and processors, and runs them."""

import functools
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from symop.loops import c_files

SERVER = Path(__file__).with_name("vector_server.c")
FLAGS = "-O2 -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing -Wall -Werror"
ON_X86 = platform.machine() == "x86_64"
NATIVE = "-march=native" if ON_X86 else "-mcpu=native"

INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
FLOATS = ("f32", "f64")


def dtype_of(name: str) -> np.dtype:
    return np.dtype(f"{name[0]}{int(name[1:]) // 8}")


@functools.cache
def native_macros() -> str:
    command = ["cc", NATIVE, "-dM", "-E", "-xc", "/dev/null"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@dataclass(frozen=True)
class Target:
    """A compiler with its flags, and the vector size to test. A size of 0 means the scalar functions."""

    name: str
    command: str
    vector_bytes: int
    needs: str = ""  # a macro that this processor must define
    emulator: str = ""

    def lanes(self, element: str) -> int:
        return min(16, max(2, self.vector_bytes // dtype_of(element).itemsize))

    def skip_unless_available(self) -> None:
        for program in filter(None, [self.command.split()[0], self.emulator]):
            if not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        if self.needs not in native_macros():
            pytest.skip(f"this processor lacks {self.needs}")

    def compile(self, source: str, *arguments: str) -> None:
        command = [*self.command.split(), *FLAGS.split(), *c_files.include_flags(), "-xc", "-", *arguments]
        result = subprocess.run(command, input=source, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[:4000]


SCALAR = Target("scalar", f"gcc {NATIVE}", 0)
AVX512 = Target("avx512", "gcc -march=skylake-avx512", 64, "__AVX512VL__")
AVX512_SHORT = Target("avx512-short", "gcc -march=skylake-avx512", 8, "__AVX512VL__")
AVX2 = Target("avx2", "gcc -march=haswell", 32, "__AVX2__")
SSE2 = Target("sse2", "gcc -march=x86-64", 16, "__SSE2__")
CLANG = Target("clang", f"clang {NATIVE} -DSO_VECTOR_BYTES=64", 64)
NEON = (
    Target("neon", "aarch64-linux-gnu-gcc -static", 16, emulator="qemu-aarch64")
    if ON_X86
    else Target("neon", "gcc", 16)
)
TARGETS = [SCALAR, AVX512, AVX512_SHORT, AVX2, SSE2, CLANG, NEON]


def includes(lane_counts: set[int], *headers: str) -> str:
    return "".join(f'#define SO_LANES {n}\n#include "{name}"\n' for n in lane_counts for name in headers)


def kernel(element: str, lanes: int, expression: str, result: str = "") -> str:
    """A loop that stores an expression. That may use `$` for the operand type, the arrays `pa`, `pb` and
    `pc`, the position `i`, the length `n`, and the operands there: `A`, `B` and `C`."""
    result = result or element
    kind = f"{element}x{lanes}" if lanes > 1 else element
    load = f"so_load_n_{kind}(p{{0}} + i, n - i)" if lanes > 1 else "p{0}[i]"
    operands = "".join(f"#define {name.upper()} {load.format(name)}\n" for name in "abc")
    value = expression.replace("$", kind)
    store = f"so_store_n_{result}x{lanes}(to + i, {value}, n - i)" if lanes > 1 else f"to[i] = {value}"
    return (
        f"const {element} __attribute__((unused)) *pa = a, *pb = b, *pc = c;\n{result} *to = out;\n{operands}"
        f"for (i64 i = 0; i < n; i += {lanes}) {store};\n#undef A\n#undef B\n#undef C\n"
    )


def function_kernel(target: Target, element: str, name: str, arity: int) -> str:
    lanes = target.lanes(element) if target.vector_bytes else 1
    return kernel(element, lanes, f"so_{name}_$({', '.join('ABC'[:arity])})")


class Kernels:
    """The running program of one target."""

    def __init__(self, target: Target, names: list[str], process: subprocess.Popen) -> None:
        self.target, self.names, self.process = target, names, process

    def __call__(self, name: str, *arrays: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
        result = np.empty(len(arrays[0]), dtype or arrays[0].dtype)
        sizes = [array.nbytes for array in arrays] + [0] * (3 - len(arrays)) + [result.nbytes]
        for array in np.array([self.names.index(name), len(result), *sizes], np.int64), *arrays:
            self.process.stdin.write(array.tobytes())
        self.process.stdin.flush()
        assert self.process.stdout.readinto(result) == result.nbytes, f"{name} trapped"
        return result


@contextmanager
def serve(target: Target, folder: Path, prelude: str, bodies: dict[str, str]) -> Iterator[Kernels]:
    target.skip_unless_available()
    source = SERVER.read_text() + prelude
    for name, body in bodies.items():
        source += f"static void {name}(i64 n, const void *a, const void *b, const void *c, void *out) {{\n"
        source += body + "}\n"
    source += f"Kernel *const kernels[] = {{{', '.join(bodies)}}};\n"
    program = str(folder / "server")
    target.compile(source, "-o", program, "-lm")
    command = [*target.emulator.split(), program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Kernels(target, list(bodies), process)


def edge_values(element: str) -> np.ndarray:
    dtype = dtype_of(element)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-20, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7]
        sizes += [1 - info.epsneg, 1 + info.eps, 1 / info.eps - 0.5, 1 / info.eps + 1, 1e30, info.max, np.inf]
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)
    bits = dtype.itemsize * 8
    sizes = [0, 1, 2, 3, 7, 12, bits - 1, bits, bits + 1, 100, 2 ** (bits - 1) - 1, 2 ** (bits - 1)]
    return np.array([sign * size % 2**bits for size in sizes for sign in (1, -1)], np.uint64).astype(dtype)


def all_pairs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_identical(actual: np.ndarray, expected: np.ndarray, what: str, *inputs: np.ndarray) -> None:
    """Equal, down to the sign of zero. One NaN is as good as another."""
    same = (actual == expected) & (np.signbit(actual) == np.signbit(expected))
    wrong = np.flatnonzero(~(same | np.isnan(actual) & np.isnan(expected)))[:5]
    assert not len(wrong), f"{what}{[x[wrong] for x in inputs]} gave {actual[wrong]}, not {expected[wrong]}"
