"""Calling a function: its arguments, results, shared variables and options."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from tests.helpers import TARGETS, Double, run_python

on_every_target = pytest.mark.parametrize("target", TARGETS)
x, y = st.vector("x"), st.vector("y")


@on_every_target
def test_results_come_in_the_form_of_the_outputs(target):
    a, b = x + 1, x.sum()
    for argument in ([1.0], np.ones(1)):
        assert so.function([x], a, target=target)(argument).tolist() == [2]
        assert so.function([x], [a], target=target)(argument) == [2]
        assert so.function([x], (a, b), target=target)(argument) == (2, 1)
        assert so.function([x], {"a": a, "b": b}, target=target)(argument) == {"a": 2, "b": 1}
        assert so.function([x], {}, target=target)(argument) == {}


@on_every_target
def test_the_caller_owns_every_result(target):
    w, argument = so.shared(np.zeros(2)), np.ones(2)
    new = w + x
    outputs = [x, x, w, new, new, x[::-1], st.constant([5.0, 6]), st.zeros(2), x.shape[0], 3]
    f = so.function([x], outputs, updates={w: new}, target=target)
    for calls in range(2):
        results = f(argument)
        expected = [
            [1, 1],
            [1, 1],
            [calls] * 2,
            [calls + 1] * 2,
            [calls + 1] * 2,
            [1, 1],
            [5, 6],
            [0, 0],
            2,
            3,
        ]
        for result, wanted in zip(results, expected, strict=True):
            assert type(result) is np.ndarray and result.tolist() == wanted
            result[...] = -1
    assert_array_equal([argument, w.get_value()], [[1, 1], [2, 2]])


@on_every_target
def test_arguments_by_name_and_in_any_layout(target):
    unused = st.scalar("self")
    f = so.function([x, y, unused], x - y, target=target)
    frozen = np.array([5.0, 7])
    frozen.flags.writeable = False
    for value in (frozen, frozen.astype(">f8"), np.array([7.0, 0, 5])[::-2], frozen.astype("int8"), (5, 7)):
        assert f(value, np.ones(2), np.array(0.0)).tolist() == [4, 6]
        assert f(self=0, y=[1, 1], x=value).tolist() == [4, 6]
    assert repr(f) == f"<symop function(x, y, self) on {target}>"


@on_every_target
def test_shared_variables_that_change_shape(target):
    log, w, count = so.shared([], "log", (None,)), so.shared([1.0], "w", (None,)), so.shared(0, "count")
    updates = {log: st.concatenate([log, x[x > 0]]), w: w + x, count: count + log.shape[0]}
    f = so.function([x], log.sum(), updates=updates, target=target)
    assert [f([1, -2, 3]), f([4, 5, -6]), f([7])] == [0, 4, 13]
    assert [v.get_value().tolist() for v in (log, w, count)] == [[1, 3, 4, 5, 7], [13, 11, 5], 6]
    with pytest.raises(so.ShapeError):
        f([1, 2])
    w.set_value([0, 0])
    assert f([1, 2]) == 20
    assert set(f.shared) == {log, w, count}


@on_every_target
def test_a_static_shape_cannot_be_updated_away(target):
    w = so.shared(np.zeros(2), "w")
    f = so.function([x], updates={w: x}, target=target)
    f([1, 2])
    for value in ([1], [1, 2, 3]):
        with pytest.raises(so.ShapeError, match="not 2"):
            f(value)
    assert w.get_value().tolist() == [1, 2]


def test_threads_share_functions_and_variables_across_targets():
    w = so.shared(np.zeros(50_000))
    steps = [
        so.function([x, y], [w.min(), w.max(), form(x) + y], updates={w: w + 1}, target=target)
        for target, form in [("c", st.abs), ("numpy", st.abs), ("c", lambda v: Double()(v) / 2)]
    ]
    seen, start = [], threading.Barrier(6)

    def work(number):
        start.wait()
        for turn in range(30):
            # Some calls need a variant, which several threads then want at once.
            low, high, total = steps[number % 3](np.full(3, number), np.full(1 + 2 * (turn % 2), turn))
            seen.append((float(low), float(high), total.tolist() == [number + turn] * 3))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == [(k, k, True) for k in range(180)]


NAMES = [
    "*/ #error escaped /*", "a\n#error escaped\n", "tail\\", "??/", '"; exit(1); "', "int", "call", "first",
    "inputs", "at", "t1", "kernel1", "so_fma_f64", "__LINE__", "9", "é☃", "\0", "\ud800", "%s{0}{T}",
    "x" * 5000,
]  # fmt: skip


def test_names_and_source_lines_are_only_text(tmp_path):
    inputs = [st.matrix(name, shape=(name, "*/ n")) for name in NAMES]
    path = tmp_path / "odd *" / "??" / "m*.py"
    path.parent.mkdir(parents=True)
    path.write_text("parts = [(2 * v).sum(0) for v in inputs]  # */ #error escaped /*/ ??/ \\\n")
    scope = {"inputs": inputs}
    exec(compile(path.read_text(), str(path), "exec"), scope)
    for part, name in zip(scope["parts"], NAMES, strict=True):
        part.name = name
    total = st.check(sum(scope["parts"]), inputs[0] > 0, NAMES[0] + "\n" + NAMES[4])
    f = so.function(inputs, total, name=NAMES[0] + NAMES[1])
    assert f.target == "c" and "#error escaped" in f.source
    assert f(*[np.ones((2, 3))] * len(NAMES)).tolist() == [4 * len(NAMES)] * 3


def test_without_a_compiler_there_is_one_warning(tmp_path):
    code = """
        import warnings
        x = st.vector("x")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            functions = [so.function([x], x + k) for k in (1, 2)]
        (warning,) = caught
        print([(f.target, f([1]).tolist()) for f in functions], "Install" in str(warning.message))
    """
    assert run_python(code, CC=str(tmp_path / "absent")) == "[('numpy', [2.0]), ('numpy', [3.0])] True"


@pytest.mark.parametrize(
    "options, error, message",
    [
        ({"target": "gpu"}, ValueError, "one of c, cuda, numpy"),
        ({"exclude": "stabilise"}, ValueError, "did you mean 'stabilize'"),
        ({"exclude": [["merge"]]}, ValueError, "no rule or stage"),
        ({"include": "nothing"}, ValueError, "no rule or stage"),
        ({"include": [len]}, TypeError, "include takes rules"),
        ({"name": 3}, TypeError, "must be a string"),
        ({"inputs": x}, TypeError, "list of variables"),
        ({"inputs": [x, x]}, TypeError, "x is among the inputs twice"),
        ({"inputs": [x, 1.0]}, TypeError, "must be a variable"),
        ({"inputs": [x, so.shared(1.0, "w")]}, TypeError, "w has a value of its own"),
        ({"outputs": x + y}, ValueError, "y is needed"),
        ({"outputs": "x"}, TypeError, "cannot make a tensor"),
        ({"updates": {x: x}}, TypeError, "only shared variables"),
        ({"updates": [x]}, TypeError, "must pair variables"),
        ({"updates": [(w := so.shared(1.0, "w"), 1), (w, 2)]}, TypeError, "w appears twice"),
        ({"updates": {w: x}}, ValueError, "w has rank 0, but its update has rank 1"),
        ({"updates": {w: w.astype("float32")}}, TypeError, "w is float64, but its update is float32"),
        ({"updates": {so.shared(1, "k"): 0.5}}, TypeError, "k is int64, but its update is float64"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message) as caught:
        so.function(**{"inputs": [x], "outputs": x, "target": "numpy", **options})
    assert isinstance(caught.value, so.SymopError)
