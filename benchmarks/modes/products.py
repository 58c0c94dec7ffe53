"""Matrix products beside NumPy's BLAS, as a share of what a bare loop of fused multiply-adds reaches."""

import ctypes
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.engines.engine import Call
from benchmarks.machine import usable_cores
from benchmarks.tables import aligned
from benchmarks.timing import time_call, wait_until_idle

#: (m, k, n, the factors that lie transposed).
SHAPES = [
    *((side, side, side, "") for side in (256, 1024, 2048)),
    *((1024, 1024, 1024, which) for which in "ab"),
    (4096, 256, 16, ""),
    (16, 2048, 2048, ""),
    (4, 650, 2600, "b"),
    (64, 20_000, 64, "a"),
    (4096, 16, 1024, ""),
    (700, 200, 1000, "b"),
]
TURN_SECONDS, BARE_TURNS = 0.1, 4_000_000
BARE_LOOP = """
#include "target.h"
typedef float vector __attribute__((vector_size(SO_TARGET_VECTOR_BYTES)));
enum { SUMS = 12 };
/* Returns the operations that it made. The result keeps the compiler from dropping them. */
double bare_loop(long turns, float factor, float *result) {
    vector sums[SUMS];
    for (int k = 0; k < SUMS; k++) sums[k] = (vector){0} + (float)k;
    for (long turn = 0; turn < turns; turn++)
        _Pragma("GCC unroll 12") for (int k = 0; k < SUMS; k++) sums[k] = sums[k] * factor + factor;
    for (int k = 0; k < SUMS; k++)
        for (int lane = 0; lane < SO_TARGET_VECTOR_BYTES / 4; lane++) *result += sums[k][lane];
    return 2.0 * turns * SUMS * (SO_TARGET_VECTOR_BYTES / 4);
}
"""


@dataclass
class Product:
    """Speeds are in operations a second. `peak` is the bare loop's, for the product's dtype."""

    workload: str
    own: float
    blas: float
    peak: float
    wrong: bool


def _bare_loop() -> Callable[[], float]:
    """What measures the float32 operations a second of all the cores."""
    from symop.loops import c_files

    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", *c_files.include_flags()]
        path = Path(folder, "bare.so")
        subprocess.run(["cc", *flags, "-xc", "-", "-o", path], input=BARE_LOOP, text=True, check=True)
        loop = ctypes.CDLL(path).bare_loop
    loop.restype = ctypes.c_double

    def on_one_core(_: int) -> float:
        start = time.perf_counter()
        operations = loop(ctypes.c_long(BARE_TURNS), ctypes.c_float(0.5), ctypes.byref(ctypes.c_float()))
        return operations / (time.perf_counter() - start)

    def speed() -> float:
        with ThreadPoolExecutor(usable_cores()) as threads:
            return sum(threads.map(on_one_core, range(usable_cores())))

    return speed


def measure(rounds: int, scale: float) -> Iterator[Product]:
    # The other modes run each engine in a process of its own, and do without these imports.
    import symop as so
    import symop.tensor as st

    random, bare_speed = np.random.default_rng(0), _bare_loop()
    for dtype in ("float32", "float64"):
        for *sides, transposed in SHAPES:
            m, k, n = (max(4, round(side * scale)) for side in sides)
            shapes = {"a": (m, k), "b": (k, n)}

            def product(a: np.ndarray, b: np.ndarray, transposed: str = transposed) -> np.ndarray:
                return (a.T if transposed == "a" else a) @ (b.T if transposed == "b" else b)

            shapes = {name: shape[::-1] if name == transposed else shape for name, shape in shapes.items()}
            arrays = tuple(random.standard_normal(shape, dtype) for shape in shapes.values())
            inputs = [st.matrix(name, shape=shape, dtype=dtype) for name, shape in shapes.items()]
            ways = so.function(inputs, product(*inputs)), product
            speeds: list[list[float]] = [[], [], []]
            for _ in range(rounds):
                for way, found in zip(ways, speeds, strict=False):
                    found.append(2 * m * k * n / time_call(Call(way, arrays), TURN_SECONDS))
                    wait_until_idle()
                speeds[2].append(bare_speed() * 4 / np.dtype(dtype).itemsize)
            error = abs(ways[0](*arrays) - product(*arrays)).max()
            label = f"{m} x {k} x {n}, {dtype}" + f", {transposed} transposed" * bool(transposed)
            yield Product(label, *map(statistics.median, speeds), not error <= 8 * k * np.finfo(dtype).eps)


def table(rows: list[Product]) -> str:
    body = [
        [
            row.workload,
            "wrong" if row.wrong else f"{row.own / 1e9:.0f}",
            f"{row.blas / 1e9:.0f}",
            f"{row.own / row.blas:.2f}",
            f"{row.own / row.peak:.0%}",
        ]
        for row in rows
    ]
    caption = "Median GFLOP/s on all cores. The peak is that of a bare loop, run between the turns."
    return f"{caption}\n\n{aligned(['m x k x n', 'symop', 'BLAS', 'speed-up', 'share of the peak'], body)}"
