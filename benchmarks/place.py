"""Whether this process's engine runs on the CPU or on the GPU. `benchmarks.gpu` tells each of its workers."""

import os

VARIABLE = "BENCHMARK_DEVICE"


def device() -> str:
    """Either "cpu" or "cuda"."""
    return os.environ.get(VARIABLE, "cpu")
