"""Calling a CUDA function: what stays on the device, what crosses, and what a failure leaves."""

import pickle
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import symop as so
import symop.tensor as st
from tests.helpers import Double, run_python


class Foreign:
    """Another library's view of a device array."""

    def __init__(self, array, **changes):
        self.array = so.to_device(array)
        self.__cuda_array_interface__ = self.array.__cuda_array_interface__ | changes


def counter():
    w, x = so.shared(np.zeros(5000), "w"), st.vector("x")
    return w, so.function([x], w[0], updates={w: w + x.sum()}, target="cuda")


def test_shared_variables_stay_on_the_device(stand_in):
    w, step = counter()
    step([1])
    stand_in.reset()
    assert [step([1, 1]) for _ in range(3)] == [1, 3, 5]
    assert stand_in.bytes_to_device + stand_in.bytes_to_host < 1000
    assert_array_equal(w.get_value(), np.full(5000, 7.0))
    stand_in.reset()
    assert w.get_value()[0] == step([0]) == 7
    assert stand_in.bytes_to_device + stand_in.bytes_to_host < 1000


@pytest.mark.filterwarnings("ignore:cffi is missing")
def test_targets_take_turns_with_a_variable(device):
    w, step = counter()
    others = [so.function([], w[1], updates={w: w * 2}, target=target) for target in ("c", "numpy")]
    seen = [(step([1]), other()) for other in others * 2]
    assert seen == [(0, 1), (2, 3), (6, 7), (14, 15)]
    step([1])
    w.set_value(np.full(5000, -1.0))
    assert step([1]) == -1
    assert_array_equal(pickle.loads(pickle.dumps(w)).get_value(), np.zeros(5000))


def test_an_update_may_change_a_shape(device):
    w, x = so.shared(np.zeros(0), "w", shape=(None,)), st.vector("x")
    f = so.function([x], w.sum(), updates={w: st.concatenate([w, x[x > 0]])}, target="cuda")
    assert [f([1, -1, 2]), f([-5]), f([4])] == [0, 3, 3]
    assert_array_equal(w.get_value(), [1, 2, 4])


def test_device_arrays_in_and_out(stand_in):
    x, value = st.matrix("x"), np.arange(3000.0).reshape(50, 60)
    f = so.function([x], {"twice": x + x, "large": x[x > 2997]}, target="cuda", device_results=True)
    arguments = [so.to_device(value), Foreign(value)]
    stand_in.reset()
    results = [f(f(argument)["twice"]) for argument in arguments]
    assert stand_in.bytes_to_device + stand_in.bytes_to_host < 1500
    for result in results:
        assert isinstance(result["twice"], so.DeviceArray)
        assert_array_equal(result["twice"], 4 * value)
        assert_array_equal(result["large"], np.arange(2998.0, 6000, 2))


def test_device_arrays_that_do_not_suit(device):
    x, value = st.matrix("x", dtype="float32"), np.arange(6, dtype="float32").reshape(2, 3)
    f = so.function([x], x + 1, target="cuda")
    assert_array_equal(f(Foreign(value, shape=(3, 2), strides=(4, 12))), value.T + 1)
    assert_array_equal(f(Foreign(value.astype("int8"))), value + 1)
    with pytest.raises(so.DTypeError, match="x must be float32, but got float64"):
        f(so.to_device(np.ones((2, 2))))
    with pytest.raises(so.SymopError, match="x must have rank 2"):
        f(so.to_device(value[0]))
    with pytest.raises(so.InvalidValueError, match='device_results needs target="cuda"'):
        so.function([x], x, target="numpy", device_results=True)


def test_bad_input_raises_as_on_the_cpu_before_any_update(order):
    start = np.arange(12.0).reshape(4, 3)
    table, calls = so.shared(start, "table"), so.shared(0, "calls")
    index, y = st.vector("index", dtype="int32"), st.vector("y")
    rows = table[index] * st.check(y, y > 0, "y is not positive")
    updates = {calls: calls + 1, table: table - so.grad(rows.sum(), table)}
    f, reference = (so.function([index, y], rows, updates=updates, target=t) for t in ("cuda", "numpy"))
    for arguments in [([0] * 700 + [4, -9], [1, 1, 1]), ([1], [1, 0, 1]), ([1], [1, 1])]:
        errors = []
        for each in (f, reference):
            with pytest.raises(so.SymopError) as caught:
                each(*arguments)
            errors.append((caught.type, str(caught.value)))
        assert errors[0] == errors[1]
        assert_array_equal(table.get_value(), start)
        assert calls.get_value() == 0
    assert_array_equal(f([-1, -1], [2]), start[[3, 3]] * 2)
    assert (calls.get_value(), table.get_value()[3, 0]) == (1, 5)


def test_ctrl_c_between_two_updates_waits_for_both(device, monkeypatch):
    a, b = so.shared(np.zeros(9000), "a"), so.shared(np.zeros(7000), "b")
    launch, handler = device.launch, signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(device, "launch", lambda *rest: (launch(*rest), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        so.function([], [], updates={a: a + 1, b: b + 1}, target="cuda")()
    assert (a.get_value()[0], b.get_value()[0]) == (1, 1)
    assert signal.getsignal(signal.SIGINT) is handler


def test_too_much_memory_is_a_memory_error(device):
    w, n = so.shared(0.0, "w"), st.scalar("n", dtype="int64")
    f = so.function([n], st.arange(n), updates={w: w + 1}, target="cuda")
    for count in (2**45, 2**62):
        with pytest.raises(MemoryError):
            f(count)
    assert (f(3).tolist(), w.get_value()) == ([0, 1, 2], 1)


def test_threads_share_a_function(device):
    _, step = counter()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(step, [[1]] * 20)) == list(range(20))


def test_calls_leak_nothing(stand_in):
    _, step = counter()
    step([1])
    held = stand_in.live_bytes
    for _ in range(50):
        step([1])
    assert stand_in.live_bytes == held


def test_products_go_to_cublas_when_it_can_take_them(stand_in):
    rng = np.random.default_rng(0)
    w = so.shared(rng.normal(size=(60, 70)), "w")
    x, bias, rate = st.tensor3("x"), st.vector("bias"), st.scalar("rate")
    outputs = [x @ w + bias, x @ x.mT, x[:, ::-1] @ w, x[:, :, ::2] @ w[::2]]
    update = {w: w - rate * (x[0].T @ (x[0] @ w))}
    f = so.function([x, bias, rate], outputs, updates=update, target="cuda")
    for step in (0.01, 0.0):
        v, b, old = rng.normal(size=(3, 50, 60)), rng.normal(size=70), w.get_value()
        stand_in.reset()
        expected = [v @ old + b, v @ v.mT, v[:, ::-1] @ old, v[:, :, ::2] @ old[::2]]
        for pair in zip(f(v, b, step), expected, strict=True):
            assert_allclose(*pair, atol=1e-11)
        assert_allclose(w.get_value(), old - step * v[0].T @ v[0] @ old, atol=1e-11)
        assert stand_in.products == (5 if step else 3)  # The update's is rehearsed.


def test_explain_lists_each_transfer(device):
    x = st.vector("x", shape=(100,))
    f = so.function([x], Double()(st.exp(x))[::-1] + x, target="cuda")
    assert_allclose(f(np.zeros(100)), 2)
    text = f.explain(full=True)
    assert "on the host: Double" in text
    assert text.count("to the host: 800 bytes") == text.count("to the device: 800 bytes") == 1


def test_inspection(device, tmp_path):
    w, x = so.shared(np.ones(3), "w"), st.matrix("x")
    loss = st.logsumexp(x @ w)
    f = so.function([x], loss, updates={w: w - so.grad(loss, w)}, target="cuda", check=True)
    assert f.target == "cuda"
    assert "kernel1" in str(f.profile(np.ones((4, 3))))
    assert_array_equal(w.get_value(), np.ones(3))
    assert_allclose(f(so.to_device(np.ones((4, 3)))), 3 + np.log(4))
    assert_allclose(w.get_value(), 0, atol=1e-15)
    assert "__global__" in f.report(tmp_path / "report.html").read_text()


def test_check_names_a_wrong_kernel(device, monkeypatch):
    from symop.codegen.cuda import source

    lines = source._lines_of
    monkeypatch.setattr(
        source, "_lines_of", lambda f: [x.replace("(cos, cos)", "(cos, sin)") for x in lines(f)]
    )
    x = st.vector("x")
    with pytest.raises(so.CheckError, match="kernel1, fused{cos}, differs from NumPy"):
        so.function([x], st.cos(x), target="cuda", check=True)([1, 2])


def test_a_function_pickles_and_saves(device, tmp_path):
    _, step = counter()
    step([2])
    step.save(tmp_path / "step.symop")
    for copy in (pickle.loads(pickle.dumps(step)), so.load(tmp_path / "step.symop", target="cuda")):
        assert (copy.target, copy([1]), copy([1])) == ("cuda", 2, 3)
    x = st.vector("x")
    copy = pickle.loads(pickle.dumps(so.function([x], -x, target="cuda", device_results=True)))
    assert isinstance(copy([1]), so.DeviceArray)


def test_with_no_gpu_and_no_cffi_it_builds_and_the_call_says_so(tmp_path):
    code = f"""
        import sys
        assert "_cffi_backend" not in sys.modules
        sys.modules["_cffi_backend"] = sys.modules["cffi"] = None
        x, index = st.matrix("*/ x \\\\"), st.vector("index", dtype="int64")
        w = so.shared(np.ones((9, 9)))
        last, _ = so.scan(lambda c, row: (st.gammaln(c @ w) + st.sort(row), None), x[0], x[index])
        noise = so.random.normal(so.random.key(0), x.shape)
        f = so.function([x, index], [last, (x + noise) @ w], updates={{w: w + 1}}, target="cuda")
        open({str(tmp_path / "program.cu")!r}, "w").write(f.source)
        try:
            f(np.ones((2, 9)), [0])
        except so.DeviceError as error:
            print(w.get_value()[0, 0], error)
    """
    printed = run_python(code, CUDA_VISIBLE_DEVICES="", LD_LIBRARY_PATH="")
    assert printed.startswith(("1.0 there is no CUDA driver", "1.0 the CUDA driver finds no device"))
    assert "#include" not in (tmp_path / "program.cu").read_text()
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    command = ["nvcc", "-std=c++17", "--fmad=false", "-arch=sm_80", "-ptx", "program.cu"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_cublas_starts_before_the_first_update(device, monkeypatch):
    from symop.runtime.cuda import execution

    def no_memory(device):
        raise MemoryError

    monkeypatch.setattr(execution, "find_cublas", no_memory)
    calls, w, x = so.shared(0, "calls"), so.shared(np.ones((64, 64)), "w"), st.matrix("x")
    f = so.function([x], [], updates={calls: calls + 1, w: w - x.T @ x}, target="cuda")
    with pytest.raises(MemoryError):
        f(np.ones((64, 64)))
    assert (calls.get_value(), w.get_value().min()) == (0, 1)
