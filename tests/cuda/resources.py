"""Asks the CUDA compiler, if there is one, what a program's kernels use."""

import re
from typing import NamedTuple

from symop.graph.errors import DeviceError
from symop.runtime.cuda import compiler


def has_compiler() -> bool:
    try:
        compiler.find_compiler()
    except DeviceError:
        return False
    return True


class Resources(NamedTuple):
    """What each thread of a kernel uses."""

    registers: int
    stack: int  # In bytes.
    spills: int  # Bytes stored and loaded for want of registers, in the functions that it calls too.


def resource_usage(source: str, architecture: int) -> dict[str, Resources]:
    """Each kernel's resources, by name, as ptxas reports them."""
    if architecture not in compiler.find_compiler().architectures:
        raise DeviceError(f"{compiler.find_compiler().name} cannot assemble for sm_{architecture}")
    _, log = compiler._compile(source, architecture, "--ptxas-options=-v")
    usage = {}
    for section in log.split("Compiling entry function '")[1:]:
        registers, stack, spills = (
            [int(number) for number in re.findall(pattern, section)]
            for pattern in (r"Used (\d+) registers", r"(\d+) bytes stack frame", r"(\d+) bytes spill")
        )
        usage[section.partition("'")[0]] = Resources(registers[0], max(stack), sum(spills))
    return usage
