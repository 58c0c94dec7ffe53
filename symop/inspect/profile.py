"""The times of a program's steps, as data and as a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from symop.graph.display import printable
from symop.graph.origin import Origin

_LONGEST_NAME, _MOST_LINES_NAMED = 64, 4


@dataclass(frozen=True)
class Timing:
    """The median time of one step, and the user's lines that it computes."""

    name: str
    seconds: float
    origins: Sequence[Origin]


@dataclass(frozen=True, repr=False)
class Profile:
    """What `f.profile` returns: `steps` in the order in which they run, each timed over `runs` calls."""

    name: str
    runs: int
    steps: Sequence[Timing]

    @property
    def seconds(self) -> float:
        """The sum of the steps' times."""
        return sum(step.seconds for step in self.steps)

    def __repr__(self) -> str:
        total = self.seconds
        names = [
            s.name if len(s.name) <= _LONGEST_NAME else s.name[: _LONGEST_NAME - 3] + "..."
            for s in self.steps
        ]
        width = max(map(len, ["step", *names]))
        lines = [
            f"{printable(self.name)}: {_duration(total)} a call, from the medians of {self.runs} runs",
            f"{'time':>10}  {'share':>5}  {'step':<{width}}  lines",
        ]
        for step, name in zip(self.steps, names, strict=True):
            share = step.seconds / total if total else 0
            row = f"{_duration(step.seconds):>10}  {share:>5.0%}  {name:<{width}}  {_lines(step.origins)}"
            lines.append(row.rstrip())
        return "\n".join(lines)


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.2f} {unit}"


def _lines(origins: Sequence[Origin]) -> str:
    shown = origins[:_MOST_LINES_NAMED]
    texts = [str(o.line if i and o.file == shown[i - 1].file else o) for i, o in enumerate(shown)]
    return ", ".join(texts + ["..."] * (len(origins) > len(shown)))
