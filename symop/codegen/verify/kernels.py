"""Checks one kernel: as the stages that every target starts from, and as the loops that C is printed from."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from symop.codegen.fuse.lowering import definition_of
from symop.codegen.kernel import Kernel
from symop.codegen.verify.accesses import Access, Level, of_nests, of_statements, whole
from symop.codegen.verify.dependences import check_dependences, named
from symop.codegen.verify.trials import Fault, Trials
from symop.graph.lengths import Shape, symbols_of
from symop.loops.definitions import Assembled
from symop.loops.expressions import Axis, Buffer, load, within
from symop.loops.statements import Statement

# Clearing, transposing and folding make a few stores of each one that the nodes would do by themselves.
_MOST_WORK_FACTOR, _FREE_WORK = 16, 4096


def check_kernel(kernel: Kernel, statements: Sequence[Statement], trials: Trials) -> None:
    """Raises a Fault unless the kernel, and any statements made of it, keep to their memory."""
    nests, top = kernel.ordered_nests(), Level(trials)
    shapes = (buffer.shape for nest in nests for stage in nest.stages for buffer in stage.accesses)
    top.repeats = top.repeats * trials.fit_in_memory(shapes)
    kept = list(_kept(kernel, {stage for nest in nests for stage in nest.stages}, top))
    accesses = [*kept, *of_nests(nests, top)]
    written = dict.fromkeys([*kernel.outputs, *(a.buffer for a in accesses if a.kind != "load")])
    _check(kernel, [*accesses, *_beside_stores(accesses)], written, top)
    if statements:
        accesses = [*kept, *of_statements(statements, top)]
        _check(kernel, accesses, kernel.outputs, top)
        _check_threads(accesses)
        _check_work(kernel, accesses, trials)


def _check(kernel: Kernel, accesses: Sequence[Access], results: Iterable[Buffer], top: Level) -> None:
    for access in accesses:
        _check_bounds(access)
    ends = [whole("result", buffer, top) for buffer in results]
    counted = [access for access in accesses if access.kind != "peek"]
    check_dependences([*counted, *ends], set(kernel.inputs), kernel.overwritten())


def _kept(kernel: Kernel, running: set[Any], top: Level) -> Iterator[Access]:
    """The stages that do not run. Each has to be a copy of an input onto itself."""
    sources = {target: source for source, target in kernel.overwritten().items()}
    for stage in (stage for nest in kernel.nests for stage in nest.stages if stage not in running):
        source = sources.get(stage.buffer)
        if source is None or stage.combine or stage.value is not load(source, stage.point):
            raise Fault(f"it has lost a stage that writes {named(stage.buffer)}")
        yield Access("kept", stage.buffer, stage.point, top.over(stage.axes))


def _beside_stores(accesses: Sequence[Access]) -> Iterator[Access]:
    """The element after each that a store of one part sets. A gap between long parts is found only there."""
    for store in (a for a in accesses if a.kind == "set" and not a.indirect):
        for d, (index, length) in enumerate(zip(store.point, store.buffer.shape, strict=True)):
            if index + 1 != length and not (isinstance(index, Axis) and index.extent == length):
                point = (*store.point[:d], within(index + 1, length), *store.point[d + 1 :])
                yield Access("result", store.buffer, point, store.level)


def _check_bounds(access: Access) -> None:
    buffer, path = access.buffer, access.level.path
    loops: dict[Any, Level] = {level.index: level for level in path if level.start == 0}
    for d, (index, length) in enumerate(zip(access.point, buffer.shape, strict=True)):
        level = loops.get(index)
        if level and level.lanes > 1 and access.is_padded(d) and buffer.padded == level.stop:
            # The last vector is not masked.
            index = (level.stop + level.lanes - 1) // level.lanes * level.lanes - 1
        elif (level and level.stop == length) or d in access.indirect:
            continue
        if isinstance(index, int) and isinstance(length, int) and 0 <= index < length:
            continue
        trials = access.level.trials
        outside = access.happens & ((trials(index) < 0) | (trials(index) >= trials(length)))
        verb = "writes" if access.kind in ("set", "combine") else "reads"
        lengths = (*buffer.shape, *(level.stop for level in path))
        if outside.any():
            trials.refuse(outside, f"it {verb} outside {named(buffer)}, at {index} on axis {d}", *lengths)


def _check_threads(accesses: Sequence[Access]) -> None:
    """Refuses a store to a place that several chunks share. Locals, which have no axes, may be either."""
    declared = {a.buffer for a in accesses if a.kind == "set" and any(k.parallel for k in a.level.path)}
    for store in (a for a in accesses if a.kind in ("set", "combine")):
        for level in store.level.path:
            loop, buffer = level.parallel, store.buffer
            if loop is None or level in store.moves_with or buffer in loop.scratch:
                continue
            is_own = buffer in loop.accumulators and store.kind == "combine"
            is_local = not buffer.shape and buffer in declared
            # The stages say whether indices from memory differ, and a schedule does not.
            if not (is_own or is_local or any(symbols_of(store.point[d]) for d in store.indirect)):
                shared = store.happens & (level.turns > 1)
                level.base.refuse(shared, f"several threads write one element of {named(buffer)}")


def _check_work(kernel: Kernel, accesses: Sequence[Access], trials: Trials) -> None:
    """Compares the number of stores with the elements that the kernel's nodes would go through one by one."""
    shapes: list[Shape] = [buffer.shape for buffer in kernel.inputs if buffer is not None]
    for node in kernel.nodes:
        shapes.append(node.outputs[0].type.shape)
        if isinstance(definition := definition_of(node), Assembled):
            shapes += [each.extents for each in definition.passes]
    sizes = {shape: trials.size(shape, 1) for shape in set(shapes)}
    allowed = _MOST_WORK_FACTOR * sum(sizes[shape] for shape in shapes) + _FREE_WORK
    work = sum(a.level.repeats for a in accesses if a.kind in ("set", "combine"))
    problem = f"it does over {_MOST_WORK_FACTOR} times the work of the nodes that it replaces"
    trials.refuse(work > allowed, problem, *(n for shape in sizes for n in shape))
