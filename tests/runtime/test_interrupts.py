"""Signals during a call's loops: handlers run, and one that raises stops the call with nothing changed."""

import contextlib
import signal
import threading

import numpy as np
import pytest

import symop as so
import symop.tensor as st

ENDLESS = 2**50
paths = pytest.mark.parametrize("by_name", [False, True], ids=["entry", "cffi"])


@contextlib.contextmanager
def signalled(handler=signal.default_int_handler):
    """Runs `handler` as for Ctrl-C, once the process has used a little more processor time."""
    usual = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, usual)


def call(f, by_name, *arguments):
    """Calls through the C entry, or through cffi, which serves whatever the entry declines."""
    f._main.program._native.fast = (lambda *_: NotImplemented) if by_name else f._main.program.fast
    return f(**{x.name: a for x, a in zip(f.inputs, arguments, strict=True)}) if by_name else f(*arguments)


def count_to(n):
    return so.while_loop(lambda k: k < n, lambda k: k + 1 + (k < 0), np.int64(0))


@pytest.fixture(scope="module")
def loops():
    """One function with a loop of each kind. The argument says how long each runs."""
    n, calls = st.vector("n", shape=(4,), dtype="int64"), so.shared(0)
    results = [
        count_to(n[0]),
        so.scan(lambda c, _: (c * 0.5 + 1, None), 0.0, length=n[1])[0],
        so.while_loop(lambda c: c < n[2], lambda c: c + count_to(c % 3 + 1), np.int64(0)),
        so.scan(lambda c, _: (c + count_to(n[3] + c), None), np.int64(0), length=2)[0],
    ]
    return so.function([n], results, updates={calls: calls + 1}), calls


@pytest.mark.parametrize(("endless", "by_name"), [(0, False), (1, True), (2, False), (3, True)])
def test_ctrl_c_stops_a_loop_and_changes_nothing(loops, endless, by_name):
    f, calls = loops
    before = calls.get_value()
    with pytest.raises(KeyboardInterrupt), signalled():
        call(f, by_name, np.where(np.arange(4) == endless, ENDLESS, 1))
    assert calls.get_value() == before
    assert call(f, by_name, np.array([10_000, 4097, 9000, 4096])) == [10_000, 2, 9000, 3 * 4096]
    assert calls.get_value() == before + 1


@pytest.fixture(scope="module")
def overwriting():
    """A scan that works on a shared variable where it lies, after another has been overwritten."""
    n, w, step = st.scalar("n", dtype="int64"), so.shared(np.zeros(1000)), so.shared(np.zeros(1000))
    last = so.scan(lambda c, _: (c + (step + 1), None), w, length=n)[0]
    f = so.function([n], last[0], updates={w: last, step: step + 1})
    assert any(isinstance(node.op, so.control.sequence.Scan) and node.op.inplace for node in f.graph.nodes)
    return f, w, step


@paths
def test_loop_that_overwrites_shared_variables_is_never_left_half_done(overwriting, by_name):
    f, w, step = overwriting
    w.set_value(np.zeros(1000))
    step.set_value(np.zeros(1000))
    seen = []

    def save_and_stop(number, frame):
        seen.extend([w.get_value(), step.get_value()])
        raise SystemExit(3)

    with pytest.raises(SystemExit, match="3"), signalled(save_and_stop):
        call(f, by_name, ENDLESS)
    assert len(seen) == 2 and not np.any([*seen, w.get_value(), step.get_value()])
    assert [call(f, by_name, n) for n in (2, 10_000, 0)] == [2, 20_002, 20_002]
    assert set(w.get_value()) == {20_002} and set(step.get_value()) == {3}


@paths
def test_handler_that_returns_lets_the_call_go_on(loops, by_name):
    f, calls = loops
    before, seen = calls.get_value(), []

    def handler(number, frame):
        seen.append(int(calls.get_value()))
        if len(seen) == 2:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    with pytest.raises(KeyboardInterrupt), signalled(handler):
        call(f, by_name, np.array([ENDLESS, 1, 1, 1]))
    assert seen == [before, before]


def test_endless_loop_in_a_branch_stops_although_it_overwrites_a_large_shared_variable():
    rate, w = st.scalar("rate"), so.shared(np.zeros(100_000))
    loop = lambda: so.while_loop(lambda c: c[0] < 1, lambda c: c / 2 + rate, w)  # noqa: E731
    f = so.function([rate], [], updates={w: so.cond(rate > 0, loop, lambda: w)})
    with pytest.raises(KeyboardInterrupt), signalled():
        f(0.25)
    assert not w.get_value().any()
    f(0.75)
    assert set(w.get_value()) == {1.125}


def test_loop_whose_planned_work_is_small_stops_too():
    calls, x = so.shared(0), st.scalar("x")
    turns = st.matrix("turns", shape=(None, 0), dtype="bool")
    inner = lambda c: so.scan(lambda c, _: (c * 0.5 + 1, None), c, turns)[0]  # noqa: E731
    f = so.function(
        [x, turns], so.scan(lambda c, _: (inner(c), None), x, turns)[0], updates={calls: calls + 1}
    )
    held = []

    def stop(number, frame):
        thread = threading.Thread(target=lambda: held.append(not calls.cell.lock.acquire(blocking=False)))
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), signalled(stop):
        f(0.0, np.empty((2**32, 0), bool))  # The square of this wraps around to 0.
    assert held == [True] and calls.get_value() == 0
    assert f(0.0, np.empty((100, 0), bool)) == 2 and calls.get_value() == 1
