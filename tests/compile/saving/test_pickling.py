"""Functions pickle and copy, and work in other processes."""

import copy
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.compile.saving.exhibits import EXHIBITS, arguments, function_of, results_of_two_calls
from tests.compile.saving.test_refusals import OVERREACHING, Forgery
from tests.helpers import Double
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
