"""Calling a program, by the general path and by the fast entry, which must behave alike."""

import gc
import pickle
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symop.graph.cell import Cell, locked
from symop.graph.errors import CompileError
from symop.runtime import support
from symop.runtime.operands import ArraySpec, HostOp
from tests.runtime.handwritten import Refused, axpy, load, specs, transfer

LONG = 10**9  # So much work that the entry gives up the GIL.


@pytest.fixture(params=["run", "fast"])
def call(request):
    if request.param == "fast":
        return lambda program, *arguments: program.fast(*arguments)
    return lambda program, *arguments: program.run([np.asarray(argument) for argument in arguments])


def accounts(length=3, balance=100):
    return Cell(np.full(length, balance)), Cell(np.zeros(length, np.int64)), Cell(np.array(0))


@pytest.mark.parametrize("length", [0, 1, 37, 300_000])
@pytest.mark.parametrize("form", [list, tuple])
def test_results_are_fresh_arrays(call, length, form):
    x, y = np.arange(float(length)), np.ones(length)
    x.flags.writeable = False
    program = axpy(form=form.__name__)
    results = call(program, 2.0, x, y)
    call(program, 5.0, x, y)
    assert type(results) is form
    np.testing.assert_array_equal(results[0], 2 * x + y)
    assert results[1].shape == () and results[1] == length**2
    assert all(type(r) is np.ndarray and r.flags.owndata and r.flags.writeable for r in results)


def test_other_shapes_are_declined(call):
    assert call(axpy(), 1.0, np.ones(3), np.ones(4)) is NotImplemented


@pytest.mark.parametrize(
    "x",
    [
        np.ones(4, np.float32),
        np.ones(4, np.int64),
        np.ones(4, ">f8"),
        np.ones(8)[::2],
        np.ones((4, 1)),
        np.ma.ones(4),
        np.zeros(33, np.uint8)[1:].view(np.float64),
        np.ones(4, object),
        [1.0] * 4,
        1.0,
        None,
    ],
)
def test_fast_declines_what_needs_conversion(x):
    assert axpy().fast(1.0, x, np.ones(4)) is NotImplemented


def test_fast_declines_other_argument_lists():
    fast, x = axpy().fast, np.ones(4)
    assert fast(1.0, x) is fast(1.0, x, x, x) is fast(1.0, x, y=x) is fast(1.0, x, x, z=1) is NotImplemented


@pytest.mark.parametrize(
    ("dtype", "accepted", "declined"),
    [
        (
            "f8",
            [0.1, -(2**53), np.float64(3), pickle.loads(pickle.dumps(np.array(2.0)))],
            [2**53 + 1, 10**400],
        ),
        ("f4", [0.1, np.inf, np.nan, 2**24, np.float32(3)], [1e39, 2**24 + 1, np.float64(1), True]),
        ("i1", [-128, 127, np.int8(-5)], [-129, 128, 1.0, np.uint8(1)]),
        ("u2", [0, 65535], [-1, 65536]),
        ("i4", [-(2**31)], [2**31]),
        ("i8", [-(2**63), 2**63 - 1, np.array(5, np.longlong)], [2**63, np.array(5, "m8[s]")]),
        ("u8", [2**63 - 1, np.uint64(2**64 - 1)], [-1, 2**64]),
        ("?", [True, False, np.True_], [1, 1.0, "yes"]),
    ],
)
def test_fast_takes_scalars_that_fit(dtype, accepted, declined):
    program = load("copy", f"{dtype}:0", f"{dtype}:0", {"BYTES": np.dtype(dtype).itemsize}, form="single")
    for value in accepted:
        np.testing.assert_array_equal(program.fast(value), np.array(value, dtype), strict=True)
    for value in declined:
        assert program.fast(value) is NotImplemented


def test_large_outputs_are_aligned_and_recycled(call):
    program, x = axpy(), np.ones(100_003)
    first = call(program, 1.0, x, x)[0]
    place = first.ctypes.data
    assert place % 64 == 0
    assert abs(call(program, 1.0, x, x)[0].ctypes.data - place) >= x.nbytes
    del first
    other = np.empty_like(x)  # It would get the block if that had gone back to malloc.
    again = call(program, 3.0, x, x)[0]
    assert abs(again.ctypes.data - place) < 4096
    assert np._core.multiarray.get_handler_name(other) == "default_allocator"
    again.resize(300_000, refcheck=False)
    assert (again[: len(x)] == 4).all() and not again[len(x) :].any()


@pytest.mark.parametrize("offset", [0, 100, 300])
def test_large_outputs_start_away_from_inputs_within_a_page(offset):
    x = np.ones(50_000)[offset:]
    distance = (axpy().fast(1.0, x, x)[0].ctypes.data - x.ctypes.data) % 4096
    assert 1024 < distance < 3072


@pytest.mark.parametrize("work", [0, LONG])
def test_cells_are_updated(call, work):
    source, target, floor = cells = accounts()
    program = transfer(*cells, work)
    assert call(program, 5).tolist() == source.get().tolist() == [90] * 3
    assert target.get().tolist() == [10] * 3
    assert [cell.version for cell in cells] == [1, 1, 0]
    source.set(np.array([7, 8]))
    assert call(program, 1) is NotImplemented
    target.set(np.array([0, 0]))
    floor.set(np.array(5))
    assert call(program, 1).tolist() == [5, 6]


@pytest.mark.parametrize("work", [0, LONG])
def test_failure_is_explained_and_changes_nothing(call, work):
    source, *_ = cells = accounts()
    source.set(np.array([100, 3, 100]))
    versions = [cell.version for cell in cells]
    with pytest.raises(Refused) as raised:
        call(transfer(*cells, work), 2)
    assert raised.value.args == (7, 1, 3, 4)
    assert [cell.version for cell in cells] == versions
    with ThreadPoolExecutor(1) as other_thread:
        assert other_thread.submit(source.get).result(timeout=60).tolist() == [100, 3, 100]


@pytest.mark.parametrize("work", [0, LONG])
def test_call_waits_for_a_held_cell_and_sees_its_new_shape(call, work):
    source, target, _ = cells = accounts()
    program = transfer(*cells, work)
    with ThreadPoolExecutor(1) as other_thread:
        with locked([source]):
            result = other_thread.submit(call, program, 1)
            with pytest.raises(TimeoutError):
                result.result(timeout=0.05)
            source.set(np.full(5, 10))
            target.set(np.full(5, 0))
        assert result.result(timeout=60).tolist() == [8] * 5


def test_threads_share_cells_in_opposite_orders():
    source, target, floor = accounts(length=2000, balance=0)
    floor.set(np.array(-(10**9)))
    forth, back = transfer(source, target, floor, LONG), transfer(target, source, floor)
    jobs = [
        lambda: forth.fast(3),
        lambda: back.fast(1),
        lambda: forth.run([np.array(5)]),
        lambda: back.run([np.array(2)]),
    ]
    with ThreadPoolExecutor(4) as threads:
        spreads = list(threads.map(lambda job: max(np.ptp(job()) for _ in range(300)), jobs, timeout=120))
    assert spreads == [0] * 4
    assert (target.get() == 300 * 2 * 5).all() and (source.get() == -target.get()).all()
    assert source.version == 1200


def test_workspace_grows_geometrically_and_is_kept(call):
    program = load("count_up", "i8:0", "i8:1 i8:0", {"LATE": 0})
    (place, size), total = call(program, 100_000)
    assert total == sum(range(100_000))
    assert place % 64 == 0 and 800_000 < size < 1_700_000
    assert call(program, 3)[0].tolist() == [place, size]


@pytest.mark.parametrize("length", [0, 5, 10_000])
def test_late_output_is_copied_out(length):
    program = load("count_up", "i8:0", [*specs("i8:1"), ArraySpec("int64", 1, late=True)], {"LATE": 1})
    assert program.fast(length) is NotImplemented
    result = program.run([np.array(length)])[1]
    assert result.flags.owndata
    np.testing.assert_array_equal(result, np.arange(length), strict=True)


@pytest.mark.parametrize("size", [-1, 2**60, 2**63 - 1])
def test_impossible_workspace_is_a_memory_error(call, size):
    program = load("count_up", "i8:0", "i8:1 i8:0", {"LATE": 0})
    with pytest.raises(MemoryError):
        call(program, size)
    assert call(program, 4)[1] == 6


@pytest.mark.parametrize("rows", [2**28, 2**31 + 1, 2**40])
def test_impossible_output_is_a_memory_error(call, rows):
    with pytest.raises(MemoryError):
        call(load("outer_shape", "f8:2", "f8:2"), np.empty((rows, 0)))
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def host_program(run):
    count = Cell(np.array(0.0))
    op = HostOp(tuple(specs("f8:2")), tuple(specs("f8:1")), run)
    return load("host", "f8:2", "f8:1", cells=[count], written=[True], host_ops=[op], form="single"), count


@pytest.mark.parametrize("shape", [(2, 3), (0, 3), (2, 0)])
def test_host_op_runs_on_views_and_may_read_cells(shape):
    def row_sums(inputs, outputs):
        assert not inputs[0].flags.writeable
        outputs[0][...] = inputs[0].sum(axis=1) + count.get()

    program, count = host_program(row_sums)
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    for calls in range(2):
        np.testing.assert_array_equal(program.run([x]), 2 * (x.sum(axis=1) + calls))


@pytest.mark.parametrize("error", [KeyError("mine"), KeyboardInterrupt()])
def test_host_op_exception_propagates(error):
    def fail(inputs, outputs):
        raise error

    program, count = host_program(fail)
    with pytest.raises(type(error)) as raised:
        program.run([np.ones((2, 2))])
    assert raised.value is error and raised.traceback[-1].name == "fail"
    assert count.version == 0 and count.get() == 0


def test_view_kept_by_a_host_op_keeps_its_memory():
    kept = []
    program, _ = host_program(lambda inputs, outputs: kept.extend(inputs))
    x = np.full((2, 2), 7.0)
    alive = weakref.ref(x)
    program.run([x])
    del x, program
    gc.collect()
    assert alive() is not None and (kept[0] == 7).all()


def test_concurrent_callers_have_their_own_workspaces():
    meeting = threading.Barrier(2, timeout=60)

    def copy_then_meet(inputs, outputs):
        outputs[0][...] = inputs[0][:, 0]
        meeting.wait()

    # The cell's place is taken by an input here, since a cell would make the calls take turns.
    op = HostOp(tuple(specs("f8:2")), tuple(specs("f8:1")), copy_then_meet)
    program = load("host", "f8:2 f8:0", "f8:1", host_ops=[op], form="single")
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(lambda v: program.run([np.full((3, 1), v), np.zeros(())]), [1.0, 2.0] * 2)
        assert [result.tolist() for result in results] == [[2] * 3, [4] * 3] * 2


@pytest.mark.parametrize("work", [0, LONG])
def test_calls_leak_nothing(call, work):
    cells = accounts(length=3000)
    program, other, x = transfer(*cells, work), axpy(), np.ones(4)

    def exercise():
        for _ in range(300):
            call(program, 0), call(other, 1.0, x, x), call(other, 1.0, x, x[:2])
            with pytest.raises(Refused):
                call(program, 1000)
        gc.collect()
        watched = [x, x.dtype, cells[0], cells[0].array, cells[0].lock, program.fast]
        return [sys.getrefcount(item) for item in watched], tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        (references, memory), (later_references, later_memory) = exercise(), exercise()
    finally:
        tracemalloc.stop()
    assert later_references == references
    assert later_memory - memory < 300 * 16


def test_entry_outlives_its_program_and_is_collected_in_a_cycle():
    class Owner:
        def explain(self, *failure):
            return Refused()

    owner = Owner()
    owner.fast = axpy(explain=owner.explain).fast
    gc.collect()
    assert owner.fast(1.0, np.ones(2), np.ones(2))[1] == 4
    alive = weakref.ref(owner)
    del owner
    gc.collect()
    assert alive() is None


def test_everything_works_without_python_headers(monkeypatch):
    monkeypatch.setattr(support, "_python_includes", list)
    program, x = axpy(), np.ones(10_000)
    assert program.fast(1.0, x, x) is NotImplemented
    assert program.run([np.array(1.0), x, x])[1] == 20_000


def test_compile_error_has_the_compilers_message():
    with pytest.raises(CompileError, match="no_such_name"):
        load("copy", "f8:0", "f8:0", {"BYTES": "no_such_name"})
