"""Says, in the user's terms, why each value that passes between two steps of a program lies in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from symop.codegen.fuse.grouping import Group, Grouping, Refusal
from symop.codegen.fuse.lowering import Lowering, Task
from symop.codegen.fuse.rows import row_choices
from symop.codegen.target import Target
from symop.graph.nodes import Apply
from symop.loops.definitions import Routine

_MOST_REASONS = 3


def memory_reasons(
    lowering: Lowering,
    grouping: Grouping,
    needs: Mapping[Task | Apply, Sequence[Task | Apply]],
    group_of: Mapping[Any, Group],
) -> dict[Apply, str | None]:
    """For each node whose output is read from memory by another kernel or routine, what forced that."""
    diagnose = cache(lambda refusal: _diagnosis(lowering.target, refusal, group_of))
    found: dict[Task | Apply, dict[str, None]] = {}
    for reader, writers in needs.items():
        for writer in writers:
            if group_of[writer] is group_of[reader] or len(found.get(writer, ())) >= _MOST_REASONS:
                continue
            if isinstance(writer, Apply):
                reason = f"it comes whole from {_kind(lowering, writer)}"
            elif isinstance(reader, Apply):
                reason = f"it is read at {reader.origin} by {_kind(lowering, reader)}"
            elif _accumulates(writer, group_of[writer]):
                reason = _must_finish("it", group_of[writer], writer, reader)
            elif refusal := grouping.refusals.get((writer, reader)):
                reason = diagnose(refusal)
            elif not any(group_of[task].tiny for task in (writer, reader)):
                reason = f"{_place(reader)} computes a value from it again, which spares storing that"
            else:
                reason = "it and its reader are small, and share a kernel only if they run back to back"
            found.setdefault(writer, {})[reason] = None
    reasons: dict[Apply, str | None] = {}
    for writer, texts in found.items():
        variable = writer.variable if isinstance(writer, Task) else writer.outputs[0]
        assert variable.owner is not None
        # A pointwise value could also have been computed again by each reader.
        stored = lowering.stored.get(variable) if isinstance(writer, Task) else None
        if stored and stored != "a routine reads it":
            texts[stored] = None
        if variable.type.value is None:
            reasons[variable.owner] = "\n".join(texts)
    return reasons


def _kind(lowering: Lowering, node: Apply) -> str:
    definition = lowering.definitions[node]
    if isinstance(definition, Routine):
        return "a GEMM" if definition.product_size != 0 else f"{node.op}, a C routine"
    if node.op.defines_length:
        return "a step that turns data into a length"
    return f"{node.op}, which runs in Python" if node.op.runs_in_python else f"a {node.op}"


def _place(task: Task) -> str:
    node = task.variable.owner
    assert node is not None
    return f"{task.variable.name or 'the ' + str(node.op).partition('{')[0]} at {node.origin}"


def _accumulates(task: Task, group: Group) -> bool:
    """Whether a task's result is complete only after the last row of its kernel's loop."""
    looped = group.candidates and not group.tiny
    return bool(looped and group.candidates[0][task].dimension is None and task.stages[-1].combine)


def _must_finish(subject: str, group: Group, writer: Task, reader: Task) -> str:
    rows = group.candidates[0][writer].extent
    return f"{subject} accumulates across all rows ({rows}), and must finish before {_place(reader)} starts"


def _diagnosis(target: Target, refusal: Refusal, group_of: Mapping[Any, Group]) -> str:
    """The dependence that keeps some groups out of one loop over rows, or else the refusal's own reason."""
    home = {task: group for group in refusal.groups for task in group.tasks if task in group_of}
    writers = {task.buffer: task for task in home}
    edges = [
        (writers[buffer], task)
        for task in home
        for buffer in task.reads
        if buffer in writers and group_of[writers[buffer]] is not group_of[task]
    ]
    for writer, reader in edges:
        if _accumulates(writer, group_of[writer]):
            return _must_finish(_place(writer), group_of[writer], writer, reader)
    for writer, reader in edges:
        if not writer.variable.ndim:
            return f"{_place(writer)} is one number, computed before the loop of {_place(reader)}"
        if not _can_share_rows(target, writer, reader):
            return f"{_place(reader)} needs more of {_place(writer)} than the row that it is working on"
    return refusal.reason


def _can_share_rows(target: Target, writer: Task, reader: Task) -> bool:
    return any(
        mine.extent == theirs.extent and mine.dimension in theirs.aligned.get(writer.buffer, ())
        for theirs in row_choices(target, reader.stages)
        for mine in row_choices(target, writer.stages)
    )
