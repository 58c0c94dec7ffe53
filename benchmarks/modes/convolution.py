"""so.linalg.convolve beside NumPy's direct sum and SciPy's two ways by FFT."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.engines.engine import Call
from benchmarks.modes.throughput import Timing
from benchmarks.process import WrongResultError
from benchmarks.timing import time_call

#: (signals, their length, taps, dtype). All the signals of a case share the taps.
CASES = [
    (1, 100_000, 5, "float64"),
    (1, 100_000, 32, "float64"),
    (1, 100_000, 1000, "float64"),
    (1, 100_000, 1000, "float32"),
    (1, 500, 500, "float64"),
    (1, 100_000, 100_000, "float64"),
    (1, 1_000_000, 1_000_000, "float64"),
    (64, 2000, 2000, "float64"),
    (64, 2000, 2000, "float32"),
]
OWN, PEERS = "symop", ("np.convolve", "fftconvolve", "oaconvolve")
TURN_SECONDS = 0.1
#: np.convolve is left out of a case with more multiplications than this.
MOST_FOR_DIRECT = 10**9


@dataclass
class Comparison:
    workload: str
    timings: dict[str, Timing]

    @property
    def speedup(self) -> float | None:
        """The fastest peer's time over symop's."""
        own = self.timings[OWN].seconds
        peers = [timing.seconds for name, timing in self.timings.items() if name != OWN and timing.seconds]
        return min(peers) / own if own and peers else None


def measure(rounds: int, scale: float) -> Iterator[Comparison]:
    random = np.random.default_rng(0)
    for signals, *lengths, dtype in CASES:
        n, m = (max(1, round(length * scale)) if length > 32 else length for length in lengths)
        a, v = random.normal(size=(signals, n)).astype(dtype), random.normal(size=(1, m)).astype(dtype)
        ways = _ways(dtype, direct=signals * n * m <= MOST_FOR_DIRECT)
        wanted = ways["fftconvolve"](a.astype(float), v.astype(float))
        tolerance = 100 * np.finfo(dtype).eps * abs(wanted).max()
        result = Comparison(f"{signals} x {n:,} by {m:,}, {dtype}", {name: Timing() for name in ways})
        for name, way in ways.items():
            if not (error := abs(way(a, v) - wanted).max()) <= tolerance:
                result.timings[name].record(WrongResultError(f"off by {error:.1e}"))
        for _ in range(rounds):
            for name, way in ways.items():
                result.timings[name].rounds.append(time_call(Call(way, (a, v)), TURN_SECONDS))
        yield result


def _ways(dtype: str, direct: bool) -> dict[str, Callable]:
    # The other modes run each engine in a process of its own, and do without these imports.
    from scipy.signal import fftconvolve, oaconvolve

    import symop as so
    import symop.tensor as st

    signals, taps = st.matrix("a", dtype=dtype), st.matrix("v", shape=(1, None), dtype=dtype)
    ways = {
        OWN: so.function([signals, taps], so.linalg.convolve(signals, taps)),
        "np.convolve": lambda a, v: [np.convolve(row, v[0]) for row in a],
        "fftconvolve": lambda a, v: fftconvolve(a, v, axes=1),
        "oaconvolve": lambda a, v: oaconvolve(a, v, axes=1),
    }
    return {name: way for name, way in ways.items() if direct or name != "np.convolve"}
