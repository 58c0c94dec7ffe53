"""What `explain` is told of a step on a GPU. It is apart from the plan, which `import symop` does without."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from symop.codegen.c.file import ProgramStep
from symop.graph.nodes import Variable


@dataclass(eq=False)
class DeviceStep(ProgramStep):
    """A node that runs: of what `kind`, as which `launches`, and what crosses the bus for it."""

    kind: str = ""
    launches: list[str] = field(default_factory=list)
    transfers: list[str] = field(default_factory=list)
    downloads: Sequence[Variable] = ()
    uploads: Sequence[Variable] = ()
