"""Calls leak nothing, dropped functions are unloaded, and a want of memory changes nothing."""

import contextlib
import gc
import os
import sys
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.rewrite import constants
from tests.tensor.harness import EXHAUSTIVE

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@dataclass(frozen=True)
class InPython(so.Op):
    def make_node(self, x):
        return so.Apply(self, [x], [x.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def perform(self, node, inputs):
        if inputs[0][0] > 1:
            raise ArithmeticError("too large")
        return [inputs[0]]


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@linux_only
@pytest.mark.parametrize("general", [False, True], ids=["entry", "cffi, with a host op and a late output"])
def test_many_calls_leak_nothing(general):
    x, calls = st.vector("x"), so.shared(0)
    y = st.check(x, st.all(x >= 0), "negative")
    last = so.scan(lambda c, element: (c / 2 + element, None), 0.0, y)[0]
    f = so.function([x], [last, InPython()(y)[y < 1] if general else y], updates={calls: calls + 1})
    good, large, refused, raising = np.zeros(3), np.zeros(5000), -np.ones(3), np.full(3, 2.0)

    def exercise(rounds):
        for _ in range(rounds):
            f(good), f(x=good), f(large)
            for argument in (refused, raising):
                with contextlib.suppress(so.InvalidValueError, ArithmeticError):
                    f(argument)
        gc.collect()
        watched = [good, large, refused, raising, good.dtype, calls.cell, calls.cell.array, calls.cell.lock]
        return [sys.getrefcount(item) for item in watched], sys.getallocatedblocks(), resident_bytes()

    rounds = 200_000 if EXHAUSTIVE else 1000
    (references, blocks, resident), later = exercise(200), exercise(rounds)
    assert calls.get_value() == (3 if general else 4) * (200 + rounds)
    assert later[0] == references and later[1] - blocks < 200 and later[2] - resident < 2**20


@linux_only
def test_dropped_functions_give_back_their_libraries_and_their_graphs():
    def compile_and_call():
        x, w = st.scalar("x"), so.shared(1.0)
        f = so.function([x], x * w + 12.75, updates={w: w + 1})
        assert f(1.0) == 13.75 and f(x=1.0) == 14.75
        path = str(f._main.program._native._library.path)
        assert path in Path("/proc/self/maps").read_text()
        return path

    def footprint(count):
        paths = {compile_and_call() for _ in range(count)}
        gc.collect()
        assert not any(path in Path("/proc/self/maps").read_text() for path in paths)
        return len(os.listdir("/proc/self/fd")), tracemalloc.get_traced_memory()[0]

    compile_and_call()
    tracemalloc.start()
    try:
        files, memory = zip(*(footprint(4) for _ in range(5)), strict=True)
    finally:
        tracemalloc.stop()
    # A leak shows in every round. A table from before the tracing, which is rebuilt now and then, shows once.
    assert files[-1] <= files[0] and np.diff(memory).min() < 4 * 1000


@pytest.mark.parametrize("target", ["c", "numpy"])
def test_allocation_that_cannot_be_met_changes_nothing(target):
    output, scratch = (st.matrix(name, shape=(None, 0), dtype="bool") for name in ("output", "scratch"))
    late, resized = (st.scalar(name, dtype="int64") for name in ("late", "resized"))
    calls, w = so.shared(0), so.shared(np.zeros(2), shape=(None,))
    results = [st.ones(output.shape[0]), st.cumsum(st.ones(scratch.shape[0]))[-1], st.ones(late)]
    updates = {calls: calls + 1, w: st.ones(resized)}
    f = so.function([output, scratch, late, resized], results, updates=updates, target=target)

    def call(lengths):
        return f(*(np.empty((n, 0), bool) for n in lengths[:2]), *lengths[2:])

    for position in range(4):
        for length in (2**50, 2**62):
            with pytest.raises(MemoryError):
                call([length if k == position else 3 for k in range(4)])
    with pytest.raises(MemoryError):
        w.set_value(np.broadcast_to(1.0, 2**50))
    assert calls.get_value() == 0 and w.get_value().tolist() == [0, 0]
    assert [np.sum(result) for result in call([3, 4, 5, 6])] == [3, 4, 5]
    assert calls.get_value() == 1 and w.get_value().tolist() == [1] * 6


@pytest.fixture(scope="module")
def growing():
    """A function with an update that the program applies, and one that is applied after it returns."""
    n, calls, w = st.scalar("n", dtype="int64"), so.shared(0), so.shared(np.zeros(0), shape=(None,))
    f = so.function([n], st.arange(n), updates={calls: calls + 1, w: st.ones(n)})
    return f, f._main.program._native, lambda: (int(calls.get_value()), w.get_value().tolist())


def test_late_results_need_no_memory_once_updates_are_applied(growing, monkeypatch):
    f, native, state = growing
    calls = state()[0]
    with monkeypatch.context() as patch:
        patch.setattr(native, "_empty", lambda *_: np.empty(2**50))
        first = f(3)
        assert state() == (calls + 1, [1, 1, 1])
    first += 5
    assert f(4).tolist() == [0, 1, 2, 3] and first.tolist() == [5, 6, 7]


def test_ctrl_c_after_the_commit_leaves_all_updates_applied(growing, monkeypatch):
    f, native, state = growing
    calls, interrupts = state()[0], [KeyboardInterrupt]

    def empty(*arguments):
        if interrupts:
            raise interrupts.pop()
        return np.empty(*arguments)

    monkeypatch.setattr(native, "_empty", empty)
    with pytest.raises(KeyboardInterrupt):
        f(2)
    assert state() == (calls + 1, [1, 1])


def test_want_of_memory_while_rewriting_is_no_fault_of_the_rule(monkeypatch):
    monkeypatch.setattr(constants, "perform", lambda *_: np.empty(2**50))
    assert so.function([], st.constant(3.0) * 2, target="numpy")() == 6
    greedy = so.rewrite.rule(InPython)(lambda node: np.empty(2**50))
    with pytest.raises(MemoryError):
        so.function([], InPython()(st.ones(1)), include=[greedy], target="numpy")
