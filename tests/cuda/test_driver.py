"""The device: finding it, ordered work on its stream, its memory, and a failure of every call."""

import gc
import os
import struct
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symop as so
from symop.runtime.cuda import compiler, driver
from symop.runtime.cuda.memory import Pool, allocate
from tests.cuda import foreign

SOURCE = """
extern "C" __global__ void scale(double *x, long long n, double by) {
    long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (i < n) x[i] *= by;
}
extern "C" __global__ void nothing() {}
"""


@pytest.fixture(scope="module")
def cubin(device):
    return compiler.compile_cubin(SOURCE, device.architecture)


def run_script(text, **environment):
    """What a fresh process prints. It must end well, and in silence."""
    command = [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(text)]
    root = Path(__file__).parents[2]
    run = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    return run.stdout


def scaled(device, kernel, values, by):
    """Uses every kind of work, in an order that only the stream keeps."""
    result = np.empty_like(values)
    with device.current():
        first, second = allocate(device, values.nbytes), allocate(device, values.nbytes)
        device.upload(first.address, values)
        device.launch(kernel, -(-values.size // 64), 64, struct.pack("Qqd", first.address, values.size, by))
        device.copy(second.address, first.address, values.nbytes)
        device.clear(second.address, values[:2].nbytes)
        device.download(result, second.address)
    return result


def test_work_runs_in_order_from_several_threads(device, cubin):
    with device.current():
        kernel = device.load(cubin).kernel("scale")
        device.launch(kernel.module.kernel("nothing"), 1, 1, b"")
    values = np.arange(200.0)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda by: scaled(device, kernel, values, by), range(40)))
    np.testing.assert_array_equal(results, np.outer(range(40), values * (values >= 2)))


def test_no_work_reaches_the_driver_for_no_elements(device, cubin, stand_in):
    with device.current():
        kernel = device.load(cubin).kernel("scale")
    assert scaled(device, kernel, np.empty(0), 2).shape == (0,)
    calls = (
        "cuLaunchKernel",
        "cuMemcpyHtoDAsync",
        "cuMemcpyDtoHAsync",
        "cuMemcpyDtoDAsync",
        "cuMemsetD8Async",
    )
    assert not any(map(stand_in.calls, calls))


def test_the_context_is_current_only_inside(device):
    before = foreign.ask("cuCtxGetCurrent")
    with pytest.raises(KeyboardInterrupt), device.current():
        with device.current():
            inside = foreign.ask("cuCtxGetCurrent")
        assert foreign.ask("cuCtxGetCurrent") == inside == foreign.ask("cuDevicePrimaryCtxRetain", 0)
        raise KeyboardInterrupt
    assert foreign.ask("cuCtxGetCurrent") == before


@pytest.mark.parametrize("nbytes", [100, 1 << 17])
def test_even_a_page_locked_array_may_change_once_uploaded(device, nbytes):
    allocation, result = allocate(device, nbytes), np.empty(nbytes, np.uint8)
    with device.current(), foreign.page_locked(nbytes) as array:
        array[:] = 7
        device.upload(allocation.address, array)
        array[:] = 9
        device.download(result, allocation.address)
    assert (result == 7).all()


def test_transfers_go_in_c_order(device):
    for values in (np.arange(6).reshape(2, 3).T, np.arange(20000).reshape(2, -1)[:, ::-1], np.array(12345)):
        allocation, result = allocate(device, values.nbytes), np.empty_like(values, order="F")
        with device.current():
            device.upload(allocation.address, values)
            device.download(result, allocation.address)
            np.testing.assert_array_equal(result, values)
            device.download(flat := np.empty(values.size, values.dtype), allocation.address)
            np.testing.assert_array_equal(flat, values.ravel())


def test_small_uploads_seldom_wait(device, stand_in):
    allocation = allocate(device, 8)
    with device.current():
        for step in range(600):
            device.upload(allocation.address, np.array(step))
    assert 2 <= stand_in.synchronisations <= 3


def test_work_follows_that_of_other_streams(device):
    allocation, result = allocate(device, 64), np.empty(64, np.uint8)
    with device.current(), foreign.independent_stream() as other:
        # PyTorch's default stream needs no word from us.
        for value, stream, named in [(1, 0, None), (2, 0, driver.LEGACY_STREAM), (3, other, other)]:
            foreign.call("cuMemsetD8Async", allocation.address, value, 64, stream)
            device.wait_for(named)
            device.download(result, allocation.address)
            assert (result == value).all()


def test_a_module_is_unloaded_after_its_last_kernel_on_any_thread(device, cubin, stand_in):
    gc.collect()
    stand_in.reset()
    with device.current():
        held = [device.load(cubin).kernel("nothing")]
        device.launch(held[0], 1, 1, b"")
    assert stand_in.calls("cuModuleUnload") == 0
    with ThreadPoolExecutor(1) as thread:
        thread.submit(held.clear).result()
    assert stand_in.calls("cuModuleUnload") == 1


def test_refusals_of_the_driver(device, cubin):
    with device.current():
        module = device.load(cubin)
        with pytest.raises(so.DeviceError, match="cuModuleGetFunction"):
            module.kernel("absent")
        with pytest.raises(so.DeviceError, match="cuLaunchKernel.*nothing<<<1, 5000>>>"):
            device.launch(module.kernel("nothing"), 1, 5000, b"")
        with pytest.raises(so.DeviceError, match="cuModuleLoadData"):
            device.load(b"not a cubin\0")


OPENING = "cuInit cuDeviceGet cuDeviceGetAttribute cuDeviceGetName cuDeviceTotalMem cuDevicePrimaryCtxRetain"
WORKING = """cuStreamCreate cuCtxPushCurrent cuModuleLoadData cuModuleGetFunction cuMemAlloc cuMemcpyHtoDAsync
    cuLaunchKernel cuMemcpyDtoDAsync cuMemsetD8Async cuMemcpyDtoHAsync cuStreamSynchronize
    cuPointerGetAttributes"""


@pytest.mark.parametrize("call", OPENING.split() + WORKING.split())
def test_every_status_is_checked(call, cubin, stand_in):
    held = []  # A finaliser would take the failure for itself.

    def use_everything():
        device = driver.open_device()
        with device.current():
            held.append(device.load(cubin))
            device.pointer(0)
            return scaled(device, held[-1].kernel("scale"), np.ones(3), 2)

    gc.collect(1)
    before = foreign.ask("cuCtxGetCurrent")
    stand_in.fail(call, status=719)
    with pytest.raises(so.DeviceError, match=f"{call}(Ex)? failed: .*unspecified launch failure") as raised:
        use_everything()
    assert not isinstance(raised.value, MemoryError) and foreign.ask("cuCtxGetCurrent") == before
    assert use_everything().tolist() == [0, 0, 2]


def test_a_failure_to_pop_is_reported_unless_it_would_hide_another(device, stand_in):
    def leave(error):
        stand_in.fail("cuCtxPopCurrent")
        try:
            with device.current():
                if error:
                    raise error
        finally:
            device._adapter.pop()

    with pytest.raises(so.DeviceError, match="cuCtxPopCurrent"):
        leave(None)
    with pytest.raises(KeyError):
        leave(KeyError())


def test_a_fault_is_reported_by_the_wait_and_harms_no_finaliser(device, cubin, stand_in):
    with device.current():
        kernel = device.load(cubin).kernel("scale")
        device.launch(kernel, 1, 32, struct.pack("Qqd", 8, 1, 2.0))
        with pytest.raises(so.DeviceError, match="cuStreamSynchronize failed.*illegal memory access"):
            device.synchronize()
    Pool(device, 0).take_back(0, 512)
    assert stand_in.take_fault()


def test_what_is_missing_is_named(stand_in, monkeypatch, tmp_path):
    def complaint():
        with pytest.raises(so.DeviceError) as raised:
            driver.open_device()
        return str(raised.value)

    with stand_in.settings(hidden=True):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
        assert "no device. CUDA_VISIBLE_DEVICES is '7'" in complaint()
    with stand_in.settings(architecture=61):
        assert "too old: its compute capability is 6.1" in complaint()

    def import_module(name):
        if name.startswith("cuda"):
            raise ModuleNotFoundError(name=absent)
        raise ModuleNotFoundError(name="pycuda")

    with monkeypatch.context() as patch:
        patch.setattr("importlib.import_module", import_module)
        absent = "cuda"
        assert complaint().endswith('pip install ".[cuda]" or ".[pycuda]"')
        absent = "cuda.pathfinder"
        assert "cuda-bindings is installed, but cannot be imported" in complaint()
    monkeypatch.setattr(driver, "driver_version", lambda: (11, 8))
    assert "driver is too old: it supports CUDA 11.8" in complaint()


def test_a_process_without_a_gpu_is_told_so_and_needs_no_cffi():
    script = """
        import sys
        sys.modules["cffi"] = sys.modules["_cffi_backend"] = None
        import symop as so
        try:
            so.to_device([1.0])
        except so.DeviceError as error:
            print(error)
    """
    answer = run_script(script, CUDA_VISIBLE_DEVICES="")
    assert "there is no CUDA driver" in answer or "finds no device" in answer


def test_a_forked_child_is_refused_and_both_processes_end_cleanly(device, request):
    script = f"""
        import contextlib, os, sys
        import symop as so
        from symop.runtime.cuda import compiler, driver
        from tests.cuda.emulator import emulated
        with contextlib.nullcontext() if {request.config.getoption("--gpu")} else emulated():
            kept, dropped, device = so.to_device([1.0]), so.to_device([2.0]), driver.get_device()
            with device.current():
                modules = [device.load(compiler.compile_cubin({SOURCE!r}, device.architecture)) for _ in "ab"]
        if os.fork() == 0:
            del dropped, modules[0]
            for attempt in (kept.get, lambda: so.to_device([3.0])):
                try:
                    attempt()
                except so.DeviceError as error:
                    print("spawn" in str(error))
            sys.exit()
        print(os.wait()[1], kept.get(), dropped.get())
    """
    assert run_script(script).splitlines() == ["True", "True", "0 [1.] [2.]"]


def test_allocations_are_aligned_apart_and_recycled(device):
    pool = Pool(device, 1 << 20)
    held = [pool.allocate(nbytes) for nbytes in (0, 0, 1, 512, 513, 100_000, 100_001)]
    assert all(block.address and block.address % 256 == 0 for block in held)
    spans = sorted((block.address, block.address + max(block.nbytes, 1)) for block in held)
    assert all(spans[i][1] <= spans[i + 1][0] for i in range(len(spans) - 1))
    address = held.pop().address
    assert 100_001 <= pool.idle_bytes <= 100_001 * 9 / 8
    assert pool.allocate(99_990).address == address
    held.clear()
    pool.empty()
    assert pool.idle_bytes == 0


def test_the_pool_is_bounded_and_drops_the_stalest_size(device, stand_in):
    pool, before = Pool(device, 8192), stand_in.live_bytes
    for nbytes in (1024, 2048, 4096, 1 << 20, 1536):
        pool.allocate(nbytes)
    assert pool.idle_bytes == stand_in.live_bytes - before == 2048 + 4096 + 1536


def test_a_block_may_die_while_its_own_thread_is_in_the_pool(device):
    pool = Pool(device, 1 << 20)
    block = pool.allocate(512)
    with pool._lock:
        del block
    pool.allocate(1024)
    assert pool.idle_bytes == 512 + 1024
    pool.empty()


def test_idle_and_unreachable_blocks_make_room(device, stand_in):
    gc.collect()
    pool = Pool(device, 1 << 30)
    stand_in.memory_limit = stand_in.live_bytes + (1 << 20)
    cycle = [pool.allocate(1 << 19)]
    cycle.append(cycle)
    del cycle
    pool.allocate(1 << 18)
    whole = pool.allocate(1 << 20)
    with pytest.raises(so.DeviceError, match="out of memory.*1,000 bytes"):
        pool.allocate(1000)
    assert whole.nbytes == 1 << 20


@pytest.mark.parametrize("nbytes", [1 << 50, 1 << 70])
def test_too_much_is_a_memory_error(device, nbytes):
    with pytest.raises(MemoryError, match="out of memory"):
        allocate(device, nbytes)
    assert so.to_device([1.0]).get() == 1
