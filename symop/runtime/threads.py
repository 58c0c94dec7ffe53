"""How many threads the pool should have."""

from __future__ import annotations

import math
import os
from pathlib import Path

from symop.graph.errors import SymopError

MAX_THREADS = 256  # As in c_code/pool.c.


class ThreadCountError(SymopError, ValueError):
    """SYMOP_NUM_THREADS is not a usable number of threads."""


def thread_count() -> int:
    """SYMOP_NUM_THREADS, or else as many CPUs as this process may use."""
    if text := os.environ.get("SYMOP_NUM_THREADS", "").strip():
        if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_THREADS):
            raise ThreadCountError(
                f"SYMOP_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {text!r}"
            )
        return int(text)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cgroup_quota(Path("/sys/fs/cgroup")) or cpus, MAX_THREADS)


def cgroup_quota(root: Path) -> int | None:
    """The CPUs' worth of time that a container is allowed, under version 2 or 1 of cgroups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for name in names for word in (root / name).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0 and period > 0:
            return math.ceil(quota / period)
    return None
