"""`data_parallel` on a real cluster of processes on this machine, against the result in one process."""

import logging
import os
import subprocess
import sys
import time
from dataclasses import dataclass

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.distributed import cluster, data_parallel
from symop.distributed.replica import Replica
from tests.helpers import Double

distributed = pytest.importorskip("distributed")
LOCAL = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}
# Even with no dashboard the scheduler serves HTTP, by default on a fixed port of every interface.
LOCAL["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="module")
def client():
    with distributed.LocalCluster(n_workers=2, **LOCAL) as workers, distributed.Client(workers) as client:
        yield client


@pytest.fixture
def sent(client, monkeypatch):
    """Gains an entry for everything that is sent to a worker as data."""
    entries, scatter = [], client.scatter

    def spy(items, workers, **keywords):
        futures = scatter(items, workers, **keywords)
        entries.extend(type(item).__name__ for item in items)
        return futures

    monkeypatch.setattr(client, "scatter", spy)
    return entries


@dataclass(frozen=True)
class Fatal(Double):
    """Doubles, but first ends its process if it sees a 13 and can remove the file `fuse`."""

    fuse: str

    def perform(self, node, inputs):
        if (inputs[0] == 13).any() and os.path.exists(self.fuse):
            os.remove(self.fuse)
            os._exit(1)
        return super().perform(node, inputs)


def model(first=Double(), **options):  # noqa: B008
    x, y, scale = st.matrix("x"), st.vector("y", dtype="int64"), st.scalar("scale")
    w, bias = so.shared(np.linspace(-1, 1, 6).reshape(2, 3), "w"), so.shared(np.zeros(3), "bias")
    loss = -scale * st.log_softmax(first(x) @ w + bias, 1)[st.arange(y.shape[0]), y].sum()
    outputs = {"loss": loss, "gradient": so.grad(loss, w), "rows": x.shape[0]}
    return so.function([x, y, scale], outputs, **options), w


def data(*sizes):
    random = np.random.default_rng(0)
    return [(random.normal(size=(n, 2)), random.integers(0, 3, n)) for n in sizes]


def assert_is_the_sum(found, function, shards, scale):
    parts = [function(*shard, scale) for shard in shards]
    whole = function(*map(np.concatenate, zip(*shards, strict=True)), scale)
    for key, value in found.items():
        np.testing.assert_array_equal(value, sum(part[key] for part in parts), strict=True)
        np.testing.assert_allclose(value, whole[key], rtol=1e-12)
        assert type(value) is np.ndarray


def functions_held(dask_worker):
    return [id(item._function) for item in dask_worker.data.values() if isinstance(item, Replica)]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_data_goes_once_and_only_changed_weights_again(client, sent):
    (function, w), shards = model(), data(5, 0, 9, 2, 7)
    with data_parallel(function, client, [{"y": y, function.inputs[0]: x} for x, y in shards]) as total:
        assert_is_the_sum(total(0.5), function, shards, 0.5)
        assert sorted(sent) == ["Replica"] * 2 + ["dict"] * 5 + ["ndarray"] * 4
        compiled = client.run(functions_held)
        sent.clear()
        assert_is_the_sum(result := total(scale=2), function, shards, 2)
        assert sent == []
        so.function([], updates={w: w - result["gradient"]}, target="numpy")()
        assert_is_the_sum(total(2), function, shards, 2)
        assert sent == ["ndarray"] * 2
        assert client.run(functions_held) == compiled and list(map(len, compiled.values())) == [1, 1]
    eventually(lambda: not client.who_has())
    with pytest.raises(so.InvalidValueError, match="closed"):
        total(1)


def test_forms_of_shards_and_outputs(client):
    @dataclass(frozen=True)
    class Local(Double):
        pass

    x, v = st.vector("x", dtype="float32"), st.vector("v")
    # In any other order, these do not add up to 1.
    shards = [np.float32([1e8]), np.float32([-1e8]), np.float32([0.5])]
    for outputs, expected in [
        (Local()(x).sum(), np.float32(1)),
        ([v.sum()], [6e5]),
        ((x.size, v[0]), (3, 3)),
    ]:
        total = data_parallel(so.function([x, v], outputs, target="numpy"), client, iter(shards))
        np.testing.assert_equal(found := total(np.ones(200_000)), expected)
        assert type(found) is (type(outputs) if isinstance(outputs, list | tuple) else np.ndarray)
    with pytest.raises(so.ShapeError, match=r"\(1,\) on shard 0, and \(2,\) on shard 1"):
        data_parallel(so.function([x], x, target="numpy"), client, [([1],), ([1, 2],)])()


def test_an_error_arrives_as_itself_and_nothing_is_lost(client, sent):
    x, k = st.vector("x"), st.scalar("k", dtype="int64")
    function = so.function([x, k], x[k], target="numpy")
    total = data_parallel(function, client, [np.ones(4), np.ones(2), np.ones(3)])
    with pytest.raises(so.IndexingError) as here:
        function(np.ones(2), 2)
    with pytest.raises(so.IndexingError) as there:
        total(2)
    assert (str(there.value), there.value.__notes__) == (str(here.value), ["raised on shard 1"])
    assert total(1) == 3 and sent.count("dict") == 3
    with pytest.raises(so.ArgumentError, match="no value for k"):
        total()


def test_arguments_that_do_not_fit_a_shard_are_blamed_on_the_call(client):
    x, y = st.vector("x", shape=["n"]), st.vector("y", shape=["n"])
    total = data_parallel(so.function([x, y], x @ y, target="numpy"), client, [np.ones(2)])
    with pytest.raises(so.ShapeError, match=r"test_parallel.py:\d+ +total\(\[1, 2, 3\]\)"):
        total([1, 2, 3])


def test_what_is_refused(client):
    x, y, w = st.vector("x"), st.vector("y"), so.shared(0.0, "w")
    f = so.function([x, y], x @ y, target="numpy")
    for arguments, error, message in [
        ((so.function([x], updates={w: w + x[0]}, target="numpy"), client, [[[1]]]), ValueError, "updates w"),
        ((so.function([x], x > 0, target="numpy"), client, [[[1]]]), TypeError, "bool"),
        ((x, client, []), TypeError, "compiled function"),
        ((f, "tcp://cluster", []), TypeError, "distributed.Client"),
        ((f, client, []), ValueError, "at least one shard"),
        ((f, client, {"x": [[1], [2]]}), TypeError, "must be a list"),
        ((f, client, [{"z": [1]}]), TypeError, "no input 'z'"),
        ((f, client, [{"x": [1]}, {"y": [1]}]), TypeError, "same inputs"),
        ((f, client, [([1], [1], [1])]), TypeError, "2 input"),
        ((f, client, [np.ones(1), np.ones((1, 1))]), ValueError, "shard 1"),
        ((f, client, client.scatter([np.ones(1)])), TypeError, "not futures"),
    ]:
        with pytest.raises(error, match=message) as caught:
            data_parallel(*arguments)
        assert isinstance(caught.value, so.SymopError)


def test_workers_are_lost_during_a_call_and_between_calls(client, sent, tmp_path, monkeypatch):
    fuse, shards = tmp_path / "fuse", data(4, 4, 4, 4)
    (function, w), shards[1][0][0, 0] = model(Fatal(str(fuse)), target="numpy"), 13
    mine = [(x.copy(), y) for x, y in shards]
    total, before = data_parallel(function, client, mine), set(client.nthreads())
    first = total(1)
    mine[1][0][:] = 0
    sent.clear()
    fuse.touch()
    np.testing.assert_equal(total(1), first)
    assert not fuse.exists() and sent.count("dict") == 2 and len(before - set(client.nthreads())) == 1

    (survivor,) = before & set(client.nthreads())
    client.retire_workers([survivor])
    w.set_value(np.ones((2, 3)))
    assert_is_the_sum(total(3), function, shards, 3)

    monkeypatch.setattr(cluster, "_MOST_ATTEMPTS", 1)
    fuse.touch()
    with pytest.raises(so.distributed.WorkerLostError, match="worker of shard 0 was lost"):
        total(1)


def test_paused_workers_get_no_work(monkeypatch):
    def set_status(worker, name):
        worker.loop.add_callback(setattr, worker, "status", distributed.core.Status[name])
        while workers.scheduler.workers[worker.address].status.name != name:
            time.sleep(0.01)

    def pause_and_run(*arguments):
        set_status(first, "paused")
        time.sleep(0.3)
        return run(*arguments)

    monkeypatch.setattr(cluster, "_SECONDS_BETWEEN_LOOKS", 0.05)
    x, w, run = st.vector("x"), so.shared(1.0), Replica._with_values
    f, shards = so.function([x], w * x.sum(), target="numpy"), [np.ones(2), np.ones(3)]
    # With no limit on their memory, only this test pauses and resumes them.
    threads = {"processes": False, "protocol": "tcp", "memory_limit": 0, **LOCAL}
    with distributed.LocalCluster(n_workers=2, **threads) as workers, distributed.Client(workers) as client:
        first, second = workers.workers.values()
        same, changed, new = (data_parallel(f, client, shards, timeout=0) for _ in range(3))
        assert same() == changed() == 5
        set_status(second, "paused")
        assert same() == new() == 5
        w.set_value(2)
        assert changed() == 10
        with monkeypatch.context() as patch:
            patch.setattr(Replica, "_with_values", pause_and_run)
            assert same() == 10
        with pytest.raises(so.distributed.WorkerLostError, match="paused for lack of memory"):
            same()


def test_a_cluster_with_no_workers():
    x = st.vector("x")
    with distributed.LocalCluster(n_workers=0, **LOCAL) as empty, distributed.Client(empty) as client:
        total = data_parallel(so.function([x], x, target="numpy"), client, [np.ones(1)], timeout=0)
        with pytest.raises(so.distributed.WorkerLostError, match="no worker"):
            total()
    with pytest.raises(so.InvalidValueError, match="client .* has been closed"):
        total()


def test_importing_symop_does_not_import_dask():
    code = (
        "import sys, symop; symop.distributed.data_parallel; print({'dask', 'distributed'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
