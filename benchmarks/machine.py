"""The hardware and the versions that a table was measured on."""

import os
import platform
import shlex
import subprocess
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from benchmarks.engines import Engine

VECTOR_FLAGS = {"avx512f": "AVX-512", "avx2": "AVX2", "sve": "SVE", "asimd": "NEON"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    flags = facts.get("flags", facts.get("Features", "")).split()
    vectors = next((f" ({name})" for flag, name in VECTOR_FLAGS.items() if flag in flags), "")
    return f"{usable_cores()} cores of {facts.get('model name', platform.machine())}{vectors}"


def describe(engines: Iterable[Engine]) -> str:
    packages = dict.fromkeys(
        [*(package for engine in engines for package in engine.packages), "numpy", "scipy"]
    )
    versions = ", ".join(f"{package} {_version(package)}" for package in packages)
    return (
        f"{hardware()}, {platform.system()}, Python {platform.python_version()}, {_compiler()}.\n{versions}."
    )


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _compiler() -> str:
    command = [*shlex.split(os.environ.get("CC") or "cc"), "--version"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "no C compiler"
