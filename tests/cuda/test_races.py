"""The emulator's watch for races finds each kind, and none in the kernels of a training step."""

import struct

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.runtime.cuda import compiler

SOURCE = r"""
#define T ((int)threadIdx.x)
extern "C" __global__ void __launch_bounds__(256) meet(int *out, long long how) {
    static __shared__ __align__(16) int words[256];
    if (how == 0) atomicAdd(out, 1), out[1] = 7;
    if (how == 1 && T == 0) out[0] += 1;
    if (how == 2) out[T] = blockIdx.x;
    if (how == 3 && T == 0) blockIdx.x ? atomicAdd(out, 1) : out[0] = 0;
    words[T] = 0;
    if (how != 4) __syncthreads();
    out[256 + 256 * blockIdx.x + T] = words[T ^ 64];
}
"""


@pytest.fixture(autouse=True)
def _watching(stand_in, monkeypatch):
    monkeypatch.setenv("SYMOP_EMULATOR_RACES", "1")


def test_races_that_no_order_of_the_threads_would_show(stand_in, device):
    faults = []
    with device.current():
        kernel = device.load(compiler.compile_cubin(SOURCE, device.architecture)).kernel("meet")
        out = device.reserve(4 * 768)
        for how in range(5):
            device.launch(kernel, 2, 256, struct.pack("2q", out, how))
            try:
                device.synchronize()
            except so.DeviceError:
                faults.append((how, "meet has a race" in stand_in.take_fault()))
        device.release(out)
    assert faults == [(how, True) for how in range(1, 5)]


def test_a_training_step_has_no_race():
    rng = np.random.default_rng(0)
    start, index = rng.normal(size=(90, 24)), rng.integers(0, 90, 400)
    found = []
    for target in ("cuda", "numpy"):
        table, gain = so.shared(start, "table"), so.shared(start[0], "gain")
        i = st.vector("i", dtype="int64")
        loss = (st.softmax(table[i] * gain, axis=1) ** 2).sum()
        updates = {p: p - so.grad(loss, p) for p in (table, gain)}
        loss_value = so.function([i], loss, updates=updates, target=target)(index)
        found.append([loss_value, table.get_value(), gain.get_value()])
    for pair in zip(*found, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9)
