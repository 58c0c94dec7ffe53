"""Functions pickle and copy, and work in other processes."""

import copy
import io
import multiprocessing
import pickle
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.helpers import Double
from tests.saving.exhibits import EXHIBITS, arguments, function_of, results_of_two_calls
from tests.saving.test_refusals import OVERREACHING, Forgery
from tests.tensor.harness import EXHAUSTIVE
from tests.tensor.test_c_op import Axpy

each_way = pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"]
)


@so.rewrite.rule(st.sqrt, Double)
def to_zeros(node):
    return [st.zeros_like(node.inputs[0])] if node.op == st.sqrt else None


def test_every_op():
    original = function_of(*EXHIBITS, target="numpy")
    found = results_of_two_calls(pickle.loads(pickle.dumps(original)), arguments())
    for key, expected in results_of_two_calls(original, arguments()).items():
        np.testing.assert_array_equal(found[key], expected, key, strict=True)


@each_way
def test_what_is_copied_together_goes_on_sharing(duplicate):
    x, w = st.vector("x", shape=["n"]), so.shared(np.ones(2), "w", shape=[None])
    train = so.function([x], updates={w: w + x}, target="numpy", name="train", exclude="algebra")
    predict = so.function([x], {"y": w @ x}, target="numpy", check=True)
    new = duplicate({"train": train, "predict": predict, "w": w, "x": x})
    assert new["train"].shared[0] is new["predict"].shared[0] is new["w"] is not w
    assert new["train"].inputs[0] is new["x"]
    new["train"]([1, 2])
    assert (new["predict"]([1, 1]), predict([1, 1])) == ({"y": 5}, {"y": 2})
    assert (repr(new["train"]), new["train"]._options.excluded) == (repr(train), {"algebra"})
    # The copy's unknown length is its own.
    new["w"].set_value([1, 2, 3])
    assert so.function([], w.sum() + new["w"].sum(), target="numpy")() == 8


@each_way
def test_the_lengths_of_a_copied_graph_are_its_own(duplicate):
    x, y = st.vector("x"), st.vector("y")
    graph = [x, y, st.concatenate([x[1::2], y[y > 0], x + y])]
    *inputs, joined = duplicate(graph)
    assert set(joined.type.shape[0].symbols).isdisjoint(graph[2].type.shape[0].symbols)
    assert so.function(inputs, joined, target="numpy")([1, 2], [3]).tolist() == [2, 3, 4, 5]


def test_a_shallow_copy_keeps_the_shared_variables():
    w = so.shared(1.0)
    copy.copy(so.function([], updates={w: w + 1}, target="numpy"))()
    assert w.get_value() == 2


def test_a_copy_of_a_loaded_function_keeps_its_guards(tmp_path):
    so.function([], target="numpy").save(path := tmp_path / "forged")
    forgery = Forgery(path)
    loaded = so.load(forgery.write(OVERREACHING["slice count"](forgery)), target="numpy")
    with pytest.raises(so.ShapeError, match="out of bounds"):
        pickle.loads(pickle.dumps(loaded))([1, 2, 3], [], 0)


def test_ten_thousand_chained_operations():
    assert sys.getrecursionlimit() <= 3000
    y = x = st.scalar("x")
    for _ in range(5000):
        y = 1 - -y
    function = so.function([x], y, target="numpy", optimize=False)
    copied = pickle.loads(pickle.dumps(function))
    assert copied(0.5) == 5000.5


def test_in_a_spawned_process():
    x, other = st.vector("x"), st.vector("other")
    w = so.shared(np.array([1.0, 2.0]), "w", shape=[None])
    total, _ = so.scan(lambda c, _: (Axpy(3)(c, w), None), Double()(x), length=2)
    function = so.function(
        [x, other], (total + st.sqrt(w), other[5]), include=[to_zeros], target="c" if EXHAUSTIVE else "numpy"
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(function, [1, 2], np.arange(7.0)).result()
        error = pool.submit(function, [1, 2], [0]).exception()
    assert [y.tolist() for y in found] == [[8, 16], 5]
    assert isinstance(error, so.IndexingError) and "other[5]" in str(error)


class Meanwhile:
    """Calls a function when its turn to be pickled comes, as another thread might."""

    def __init__(self, call):
        self.call = call

    def __reduce__(self):
        self.call()
        return int, ()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_the_values_in_a_pickle_are_those_of_one_moment(duplicate):
    a, b, c, d = every = [so.shared(np.zeros(3)) for _ in range(4)]
    step = so.function([], [], updates={x: x + 1 for x in every}, target="numpy")
    left, right = (so.function([], x + y, target="numpy") for x, y in [(a, b), (b, c)])
    parts = [a, Meanwhile(step), left, Meanwhile(step), right, Meanwhile(step), d * 1]
    a2, _, left2, _, right2, _, d2 = duplicate(parts)
    assert len({*a2.get_value(), *left2() / 2, *right2() / 2, *d2.eval()}) == 1
    assert a2 in left2.shared and set(a.get_value()) == {3}

    done = threading.Event()
    thread = threading.Thread(target=lambda: [step() for _ in iter(done.is_set, True)])
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        copies = [duplicate(step) for _ in range(10)]
    finally:
        done.set(), thread.join(), sys.setswitchinterval(usual)
    assert all(len({x.get_value()[0] for x in f.shared}) == 1 for f in copies)


def test_a_busy_thread_at_most_doubles_a_pickle_and_leaves_nothing_stale():
    every = [so.shared(np.zeros(10_000)) for _ in range(20)]
    step = so.function([], [], updates={x: x + 1 for x in every}, target="numpy")
    still_open = pickle.Pickler(stream := io.BytesIO())
    still_open.dump([part for x in every[:-1] for part in (x, Meanwhile(step))])
    assert stream.tell() < 2 * 20 * 80_000
    assert pickle.loads(pickle.dumps(every[-1])).get_value()[0] == 19
