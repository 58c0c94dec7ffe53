"""The storage of shared variables, and its locks."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symop.graph.cell import Cell, locked
from tests.runtime.handwritten import run_python


@pytest.mark.parametrize(
    "value", [np.array(2.5), np.zeros((0, 3), np.int8), np.arange(12, dtype=">f4").reshape(3, 4).T[::-1]]
)
def test_array_is_an_aligned_native_copy(value):
    array = Cell(value).array
    assert array.ctypes.data % 64 == 0 or array.size == 0
    assert array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    assert np.array_equal(array, value) and not np.shares_memory(array, value)


def test_get_and_set_copy():
    cell, value = Cell(np.zeros(2)), np.ones(3)
    cell.set(value)
    value[0] = cell.get()[1] = 9
    assert cell.get().tolist() == [1, 1, 1] and cell.version == 1


@pytest.mark.parametrize("value", [np.zeros(2, np.float32), np.zeros((2, 1))])
def test_dtype_and_rank_are_fixed(value):
    cell = Cell(np.ones(2))
    with pytest.raises(TypeError):
        cell.set(value)
    assert cell.get().tolist() == [1, 1] and cell.version == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda cell: pickle.loads(pickle.dumps(cell))])
def test_duplicates_are_by_value(duplicate):
    cell = Cell(np.arange(3))
    with locked([cell]), ThreadPoolExecutor(1) as other_thread:
        twin = duplicate(cell)
        cell.array[0] = 7
        assert other_thread.submit(twin.get).result(timeout=60).tolist() == [0, 1, 2]
    assert twin.array.ctypes.data % 64 == 0


def test_locks_exclude_and_never_deadlock():
    run_python("""
        from symop.graph.cell import Cell, locked
        sys.setswitchinterval(1e-6)
        a, b = Cell(np.array(0)), Cell(np.array(0))
        def count(cells):
            for _ in range(1000):
                with locked(cells):
                    a.set(a.get() + 1)
        threads = [threading.Thread(target=count, args=[cells]) for cells in ([a, b], [b, a], [b, a, b])]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        assert a.get() == 3000
    """)


def test_interrupted_wait_gives_back_what_it_took():
    run_python("""
        import signal
        from symop.graph.cell import Cell, locked
        cells = Cell(np.zeros(1, int)), Cell(np.zeros(1, int)), Cell(np.array(0))
        program, held, done = transfer(*cells), threading.Event(), threading.Event()
        def hold():
            with locked(cells[1:]):
                held.set(), done.wait()
            program.fast(0)
        thread = threading.Thread(target=hold)
        thread.start(), held.wait()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for call in (lambda: program.fast(0), lambda: program.run([np.array(0)])):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                call()
            except KeyboardInterrupt:
                pass
        done.set(), thread.join()
        assert cells[0].version == 1
    """)


def test_forked_child_can_use_a_cell_that_another_thread_held():
    run_python("""
        import signal
        from symop.graph.cell import Cell, locked
        cells = Cell(np.array([9])), Cell(np.array([0])), Cell(np.array(0))
        program, held = transfer(*cells, work=10**9), threading.Event()
        def hold():
            with locked(cells[:2]):
                held.set(), threading.Event().wait()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        with locked(cells[2:]):
            child = os.fork()
        if child == 0:
            signal.alarm(60)
            os._exit(0 if program.fast(1) == 7 and cells[1].get() == 2 else 1)
        assert os.waitpid(child, 0)[1] == 0
    """)
