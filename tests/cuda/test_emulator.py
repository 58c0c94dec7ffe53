"""The emulator gives CUDA's answers and catches what a GPU would punish. --gpu checks the answers."""

import ctypes
import platform
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.special

from symop.graph.errors import DeviceError
from symop.runtime.cuda import compiler
from tests.cuda.emulator import building

SOURCE = r"""
typedef long long i64;
#define T ((int)threadIdx.x)
#define ALL 0xffffffffu
template <class V> __device__ __forceinline__ V *words() {
    static __shared__ __align__(16) char bytes[256 * sizeof(V)];
    return (V *)bytes;
}
extern "C" __global__ void __launch_bounds__(256) neighbours(int *out, i64 step, i64 barrier) {
    words<int>()[T] = T;
    if (barrier) __syncthreads();
    if (T + step >= 0 && T + step < 256) out[256 * blockIdx.x + T] = words<int>()[T + step];
}
extern "C" __global__ void __launch_bounds__(256) leftovers(float *out, i64 place) {
    static __shared__ __align__(16) float values[256];
    if (T == 0) out[blockIdx.x] = values[place];
    __syncthreads();
    values[T + place] = 1;
}
extern "C" __global__ void __launch_bounds__(256) exchanges(i64 *out) {
    i64 *row = out + 12 * T;
    row[0] = __shfl_sync(ALL, T, 11, 8);
    row[1] = __shfl_up_sync(ALL, (float)T, 3, 16);
    row[2] = __shfl_down_sync(ALL, (double)T, 5);
    row[3] = __shfl_xor_sync(ALL, (i64)T << 33, 9) >> 33;
    row[4] = __ballot_sync(ALL, T % 32 < T / 32);
    row[5] = __match_any_sync(ALL, T / 8);
    row[6] = T % 2 ? __shfl_sync(0xaaaaaaaa, T, 1) : __any_sync(0x55555555, T == 34);
    row[7] = __syncthreads_count(T % 3 == 0);
    row[8] = __syncthreads_or(T == 200) != 0;
    row[9] = __syncthreads_and(T != 200);
    row[10] = __brev(T) >> 24;
    row[11] = __clzll(T) + __popc(T) + __ffs(T);
}
extern "C" __global__ void __launch_bounds__(256) diverge(int *out, i64 how) {
    if (how == 0 && T < 100) __syncthreads();
    if (how == 1 && T < 64) __syncthreads();
    if (how == 1 && T >= 64) __syncthreads();
    if (how == 2 && T != 7) out[T] = __shfl_xor_sync(ALL, T, 1);
    if (how == 2) __syncthreads();
    if (how == 3) __syncwarp(1);
    if (how == 4) out[T] = 1000 / T;
    if (how == 5) ((float4 *)(out + 2))[0] = make_float4(1, 2, 3, 4);
}
extern "C" __global__ void __launch_bounds__(256) count(int *out, i64 place) { atomicAdd(out + place, 1); }
extern "C" __global__ void __launch_bounds__(256) maths(double *out, const double *x) {
    out[T] = erfinv(x[T]), out[256 + T] = erfcinv(fabs(x[T]));
    sincospi(7 * x[T], out + 512 + T, out + 768 + T);
}
"""
T = np.arange(256)
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, INVALID_HANDLE, NOT_READY = 1, 2, 201, 400, 600


class Bench:
    """Memory straight from the driver, without the pool's rounding, and the kernels above."""

    def __init__(self, device, module):
        self.device, self.module, self.addresses = device, module, []

    def put(self, array):
        self.addresses.append(address := self.device.reserve(array.nbytes))
        self.device.upload(address, array)
        return address

    def get(self, address, shape, dtype):
        self.device.download(array := np.empty(shape, dtype), address)
        return array

    def launch(self, name, *arguments, blocks=1, threads=256):
        packed = struct.pack(f"{len(arguments)}q", *arguments)
        self.device.launch(self.module.kernel(name), blocks, threads, packed)

    def run(self, name, out, *arguments, blocks=1):
        self.launch(name, address := self.put(out), *arguments, blocks=blocks)
        return self.get(address, out.shape, out.dtype)


@pytest.fixture(scope="module")
def module(device):
    with device.current(), pytest.MonkeyPatch.context() as patch:
        patch.delenv("SYMOP_EMULATOR_RACES", raising=False)  # Some of these kernels are meant to race.
        return device.load(compiler.compile_cubin(SOURCE, device.architecture))


@pytest.fixture
def bench(device, module):
    with device.current():
        yield (bench := Bench(device, module))
    for address in bench.addresses:
        device.release(address)


def caller(library):
    """Calls a library's functions by name, with every integer in 64 bits, for their status."""

    def call(name, *arguments):
        return getattr(library, name)(*(ctypes.c_int64(a) if type(a) is int else a for a in arguments))

    return call


@pytest.fixture
def call(stand_in, bench):
    return caller(stand_in.library)


def made(call, name, *arguments):
    result = ctypes.c_int64()
    assert call(name, ctypes.byref(result), *arguments) == 0
    return result.value


def test_a_barrier_orders_shared_memory(bench, order):
    out = bench.run("neighbours", np.zeros((3, 256), "int32"), 32, 1, blocks=3)
    np.testing.assert_array_equal(out[:, :224], [T[32:]] * 3)


@pytest.mark.parametrize("step", [32, -32, 1, -1])
def test_a_removed_barrier_shows_in_one_order(bench, stand_in, step):
    right = {}
    for stand_in.reverse in (0, 1):
        out = bench.run("neighbours", np.zeros(256, "int32"), step, 0)
        right[stand_in.reverse] = np.array_equal(out[32:224], T[32:224] + step)
    assert right == {0: step < 0, 1: step > 0}


def test_exchanges_and_bits(bench, order):
    lane = T % 32
    expected = [
        T // 8 * 8 + 3,
        np.where(T % 16 >= 3, T - 3, T),
        np.where(lane < 27, T + 5, T),
        T ^ 9,
        (1 << T // 32) - 1,
        255 << lane // 8 * 8,
        np.where(T % 2, T - lane + 1, T // 32 == 1),
        *(np.full(256, value) for value in (86, 1, 0)),
        [int(f"{t:08b}"[::-1], 2) for t in T],
        [64 - t.bit_length() + t.bit_count() + (t & -t).bit_length() for t in range(256)],
    ]
    np.testing.assert_array_equal(bench.run("exchanges", np.zeros((256, 12), "int64")).T, expected)


def test_every_thread_runs_once(bench, order):
    assert bench.run("count", np.zeros(1, "int32"), 0, blocks=9) == 9 * 256


def test_maths_beyond_libm(bench):
    x = np.concatenate([np.linspace(-1, 1, 252), [0, 1e-300, 1 - 2**-53, 1e-20]])
    out = bench.run("maths", np.zeros((4, 256)), bench.put(x))
    np.testing.assert_allclose(out[:2], [scipy.special.erfinv(x), scipy.special.erfcinv(abs(x))], 4e-15)
    np.testing.assert_allclose(out[2:], [np.sin(7 * x * np.pi), np.cos(7 * x * np.pi)], 0, 4e-15)


def test_fresh_memory_is_poisoned(bench, stand_in, device):
    assert np.isnan(bench.run("leftovers", np.zeros(3, "float32"), 0, blocks=3)).all()
    bench.addresses.append(address := device.reserve(800))
    assert np.isnan(bench.get(address, 100, "float64")).all()


@pytest.mark.parametrize(
    ("kernel", "argument", "text"),
    [
        ("diverge", 0, "only 100 of 256 threads reach the barrier on line 36"),
        ("diverge", 1, "at another on line"),
        ("diverge", 2, "not all of the lanes ffffffff of warp 0 reach the exchange on line 39"),
        ("diverge", 3, "is not in its own mask"),
        *[("diverge", 4, "divides an integer by zero")] * (platform.machine() == "x86_64"),
        ("diverge", 5, "misaligned address"),
        ("count", 300, "writes past the end of an allocation of 1200 bytes"),
        ("count", -1, "writes before the start of an allocation of 1200 bytes"),
        ("count", 1000, "touches byte 4000 of an allocation of 1200 bytes"),
        ("leftovers", 1, "writes outside its shared memory"),
        ("leftovers", -1, "writes outside its shared memory"),
    ],
)
def test_faults_are_reported_and_stick(bench, stand_in, order, kernel, argument, text):
    bench.launch(kernel, bench.put(np.zeros(300, "int32")), argument)
    with pytest.raises(DeviceError, match="cuStreamSynchronize"):
        bench.device.synchronize()
    with pytest.raises(DeviceError, match="cuMemAlloc"):
        bench.device.reserve(8)
    assert text in stand_in.take_fault()
    assert bench.run("neighbours", np.zeros(256, "int32"), 1, 1)[5] == 6


def test_a_kernel_cannot_reach_freed_or_host_memory(bench, stand_in):
    bench.device.release(freed := bench.device.reserve(4))
    host = np.zeros(1, "int32")
    for address, text in [(freed, "freed"), (host.ctypes.data, "not the device's"), (0, "the address 0")]:
        bench.launch("count", address, 0)
        assert text in stand_in.take_fault()
    assert host == 0


def test_the_host_cannot_reach_device_memory(bench, stand_in):
    address = bench.put(np.zeros(1))
    with open("/proc/self/maps") as maps:
        ranges = [([int(end, 16) for end in line.split()[0].split("-")], line.split()[1]) for line in maps]
    assert [access for (start, stop), access in ranges if start <= address < stop] == ["---p"]


def test_bad_launches_are_refused(bench, call):
    out = bench.put(np.zeros(1, "int32"))
    for arguments, grid in [
        ((out,), {}),
        ((out, 0, 0), {}),
        ((out, 0), {"threads": 257}),
        ((out, 0), {"threads": 0}),
        ((out, 0), {"blocks": 2**31}),
    ]:
        with pytest.raises(DeviceError, match="invalid argument"):
            bench.launch("count", *arguments, **grid)
    module = made(call, "cuModuleLoadData", compiler.compile_cubin(SOURCE, bench.device.architecture))
    kernel, values = made(call, "cuModuleGetFunction", module, b"count"), np.array([out, 0])
    each = (ctypes.c_int64 * 2)(values.ctypes.data, values.ctypes.data + 8)
    assert call("cuLaunchKernel", kernel, 0, 1, 1, 40, 1, 1, 0, 0, each, 0) == INVALID_VALUE
    assert call("cuLaunchKernel", kernel, 2, 1, 1, 40, 1, 1, 0, 0, each, 0) == 0
    assert call("cuModuleUnload", module) == 0
    assert call("cuLaunchKernel", kernel, 2, 1, 1, 40, 1, 1, 0, 0, each, 0) == INVALID_HANDLE
    assert bench.get(out, 1, "int32") == 80


def test_bad_memory_calls_are_refused(bench, call):
    address, host = bench.put(np.zeros(100, "uint8")), ctypes.create_string_buffer(200)
    assert call("cuMemcpyDtoH_v2", host, address + 1, 99) == 0
    for name, *arguments in [
        ("cuMemAlloc_v2", host, 0),
        ("cuMemFree_v2", address + 8),
        ("cuMemcpyDtoH_v2", host, address + 1, 100),
        ("cuMemcpyHtoD_v2", address, host, 101),
        ("cuMemcpyHtoD_v2", host, address, 8),
        ("cuMemcpyDtoD_v2", address, address + 4, 8),
        ("cuMemsetD8_v2", address - 1, 0, 8),
        ("cuMemsetD32_v2", address + 2, 0, 1),
        ("cuPointerGetAttribute", host, 2, host),
    ]:
        assert call(name, *arguments) == INVALID_VALUE, (name, arguments)


def test_each_thread_needs_a_context(call):
    assert call("cuCtxSynchronize") == 0
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(call, "cuCtxSynchronize").result() == INVALID_CONTEXT


def test_another_thread_may_run_the_kernels(bench, stand_in):
    bench.launch("leftovers", address := bench.put(np.zeros(3, "float32")), 0, blocks=3)

    def download():
        with bench.device.current():
            return bench.get(address, 3, "float32")

    with ThreadPoolExecutor(1) as pool:
        assert np.isnan(pool.submit(download).result()).all()


def test_work_waits_for_the_host(bench, call):
    address, stream = bench.put(np.array([5], "int32")), made(call, "cuStreamCreate", 1)
    pinned, (start, end) = made(call, "cuMemAllocHost_v2", 4), (made(call, "cuEventCreate", 0) for _ in "se")
    seen, time = ctypes.c_int.from_address(pinned), ctypes.c_float()
    assert (
        call("cuEventRecord", start, bench.device.stream) == call("cuStreamWaitEvent", stream, start, 0) == 0
    )
    assert call("cuMemcpyDtoHAsync_v2", pinned, address, 4, stream) == call("cuEventRecord", end, stream) == 0
    assert call("cuEventElapsedTime", ctypes.byref(time), start, end) == NOT_READY
    assert seen.value != 5
    assert call("cuEventSynchronize", end) == call("cuEventElapsedTime", ctypes.byref(time), start, end) == 0
    assert seen.value == 5
    assert time.value > 0
    assert call("cuMemFreeHost", pinned) == call("cuStreamDestroy_v2", stream) == 0


def test_counters_failures_and_limits(bench, stand_in, call):
    before = stand_in.live_allocations
    bench.run("count", np.zeros(3, "int32"), 0)
    assert (stand_in.launches, stand_in.bytes_to_device, stand_in.bytes_to_host) == (1, 12, 12)
    assert (stand_in.live_allocations - before, stand_in.calls("cuMemAlloc")) == (1, 1)
    stand_in.fail("cuCtxSynchronize", nth=2, status=214)
    assert [call("cuCtxSynchronize") for _ in range(3)] == [0, 214, 0]
    stand_in.memory_limit = stand_in.live_bytes + 100
    assert call("cuMemAlloc_v2", ctypes.byref(ctypes.c_int64()), 101) == OUT_OF_MEMORY
    bench.put(np.zeros(100, "uint8"))
    stand_in.hidden = True
    assert call("cuInit", 0) == 100


def test_cublas_works_in_columns_and_checks_its_arguments(bench, stand_in):
    call = caller(ctypes.CDLL("libcublas.so.13"))
    handle, two, zero = made(call, "cublasCreate_v2"), ctypes.c_double(2), ctypes.c_double(0)
    a, b = np.arange(24.0).reshape(2, 3, 4), np.arange(20.0).reshape(5, 4)
    left, right, out = bench.put(a), bench.put(b), bench.put(np.full(30, np.nan))

    def product(lda=4, ldc=3, batches=2):
        operands = (ctypes.byref(two), left, lda, 12, right, 4, 0, ctypes.byref(zero), out, ldc, 15, batches)
        return call("cublasDgemmStridedBatched", handle, 1, 0, 3, 5, 4, *operands)

    assert (product(), product(lda=3), product(ldc=2)) == (0, 7, 7)
    np.testing.assert_array_equal(bench.get(out, (2, 5, 3), "float64").mT, 2 * a @ b.T)
    assert product(batches=3) == 0
    assert "not inside an allocation" in stand_in.take_fault()
    assert call("cublasDestroy_v2", handle) == 0


def test_only_the_atomics_of_cuda_exist(stand_in):
    source = 'extern "C" __global__ void add(long long *out) { atomicAdd(out, 1LL); }'
    refused = pytest.raises(building.BuildError, match="atomicAdd")
    with refused, building.building_kernels(source, building.build_driver()):
        pass
