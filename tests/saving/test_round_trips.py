"""A loaded function is the function that was saved."""

import os
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.traversal import toposort
from symop.rewrite.rules import BUILT_IN
from symop.saving import writing
from tests.helpers import Double
from tests.saving.crafting import document_of, forge, graphs_in, members_of
from tests.saving.exhibits import EXHIBITS, arguments, function_of, results_of_two_calls
from tests.tensor import array_cases, harness
from tests.tensor.test_c_op import Axpy


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model é.symop"


def interpreted(*arguments, **keywords):
    return so.function(*arguments, target="numpy", **keywords)


def reloaded(function, path, **keywords):
    function.save(path)
    return so.load(path, **{"target": "numpy", **keywords})


@pytest.mark.parametrize("name", EXHIBITS)
def test_every_op_gives_the_same_bits_and_saving_again_adds_nothing(name, path):
    original = function_of(name, target="numpy")
    once = reloaded(original, path)
    twice = reloaded(once, path)
    assert [x.name for x in twice.shared] == [x.name for x in original.shared]
    second = path.read_bytes()
    twice.save(path)
    assert path.read_bytes() == second
    expected = results_of_two_calls(original, arguments())
    for key, value in results_of_two_calls(twice, arguments()).items():
        assert (value.dtype, value.shape) == (expected[key].dtype, expected[key].shape)
        assert value.tobytes() == expected[key].tobytes(), key


@pytest.mark.parametrize(
    "table", array_cases.DIFFERENTIABLE if harness.EXHAUSTIVE else [array_cases.SLICES], ids=str
)
def test_no_guard_stops_an_honest_graph_at_any_size(table, path):
    given = harness.declare(table, table.sizes[0], static=False)
    outputs = [y for expression in table.expressions for y in harness.build(expression, given)]
    original = interpreted(list(given.values()), outputs, optimize=False)
    loaded = reloaded(original, path)
    for sizes in table.sizes:
        values = harness.draw(table, sizes)
        for found, expected in zip(loaded(**values), original(**values), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_a_training_step_gains_no_work(path):
    words, lengths = st.vector("words", dtype="int32"), st.vector("lengths", dtype="int64")
    table, w = so.shared(np.ones((50, 4)), "table"), so.shared(np.eye(4), "w")
    bags = so.nn.embedding_bag(table, words, lengths)
    last, states = so.scan(lambda h, x: (st.tanh(h @ w + x), h), st.zeros(4), bags[::-1])
    loss = st.sum(last[1:] * last[:-1]) + st.sum(st.sort(states) ** 2)
    classes = [so.shared(np.ones(shape)) for shape in [(4, 3), (3,), (3, 4, 2), (3, 2)]]
    loss -= st.sum(so.nn.hierarchical_softmax(bags, *classes, target=lengths))
    step = interpreted([words, lengths], loss, updates=so.optim.adagrad(loss, [table, w, *classes], 0.1))
    ops = [[str(node.op) for node in f.graph.toposort()] for f in (step, reloaded(step, path))]
    assert ops[0] == ops[1]


def test_the_form_of_the_outputs_is_kept(path):
    x = st.scalar("x")
    keys = ["loss", 3, None, (1, "a"), -0.5, np.int8(2)]
    for outputs in [x, [x], (x, x + 1), [], None, {}, dict.fromkeys(keys, x), 2.5]:
        original = interpreted([x], outputs)
        assert repr(reloaded(original, path)(1.0)) == repr(original(1.0))


def test_names_lengths_options_and_lines_are_kept(path):
    x, y = st.matrix('x */ "\ud800', shape=("batch", 2)), st.vector("y", shape=["batch"], dtype="float32")
    unused, hidden = st.vector(dtype="bool"), st.vector("hidden")
    total = st.check(st.log(1 + st.exp(hidden)), y > 0, "y must be positive")
    total.name = "total"
    original = interpreted(
        [x, y, unused], total, givens={hidden: x[:, 0]}, exclude=["stabilize"], check=True, name="my model"
    )
    loaded = reloaded(original, path)
    assert (repr(loaded), loaded._options.check) == (repr(original), True)
    assert [str(v.type) for v in loaded.inputs] == [str(v.type) for v in original.inputs]
    assert loaded.graph.outputs[0].name == original.graph.outputs[0].name
    assert "softplus" not in loaded.source
    with pytest.raises(so.ShapeError, match="batch is 1"):
        loaded([[1, 2]], [1, 2], [])
    with pytest.raises(
        so.InvalidValueError, match=rf"positive\n  <test_round_trips.py>:{total.origin.line}$"
    ):
        loaded([[1, 2]], [-1], [])
    assert os.path.dirname(__file__).encode() not in path.read_bytes()


def test_a_choice_of_rules_is_kept(path):
    x = st.vector("x")
    original = interpreted(
        [x], st.log(1 + st.exp(x * 1)) + st.constant(2.0) * 3, optimize=False, include="fold_constants"
    )
    assert [step.rule for step in reloaded(original, path).trace] == ["fold_constants"]


def test_shared_values_are_those_at_the_time_of_saving(path):
    values = [
        np.array([np.nan, -0.0, np.inf], "f"),
        np.zeros((0, 3), "B"),
        np.array(True),
        np.eye(40).T[::-1],
    ]
    kept = [so.shared(value, shape=[None] * value.ndim) for value in values]
    count = so.shared(0, "count")
    original = interpreted([], kept, updates={count: count + 1})
    original()
    loaded = reloaded(original, path)
    for found, value in zip(loaded(), values, strict=True):
        assert (found.dtype, found.shape, found.tobytes()) == (value.dtype, value.shape, value.tobytes())
    assert (count.get_value(), loaded.shared[0].get_value()) == (1, 2)
    loaded.shared[1].set_value([1])
    with np.load(path) as archive:
        np.testing.assert_array_equal(archive["arrays/4"], values[3])


def test_a_file_never_holds_half_of_an_update(path):
    up, down = so.shared(np.zeros(2000), "up"), so.shared(np.zeros(2000), "down")
    step, stop = interpreted([], updates={up: up + 1, down: down - 1}), threading.Event()
    trainer = threading.Thread(target=lambda: [step() for _ in iter(stop.is_set, True)])
    trainer.start()
    try:
        pairs = [[x.get_value()[0] for x in reloaded(step, path).shared] for _ in range(2)]
    finally:
        stop.set()
        trainer.join()
    assert all(a == -b for a, b in pairs)


def test_two_loaded_functions_share_weights(path):
    x, w = st.vector("x"), so.shared(np.ones(2), "w")
    train = reloaded(interpreted([x], updates=so.optim.sgd(w @ x, [w], 0.5, momentum=0.5)), path)
    train([1, 2])
    predict = reloaded(interpreted([x], w @ x), path, shared={v.name: v for v in train.shared})
    assert predict([2, 1]) == 1
    train([1, 2])
    assert predict([2, 1]) == -2


def test_a_variable_with_no_name_is_never_taken_for_shared(path):
    w, unnamed = so.shared(1.0, "w"), so.shared(2.0)
    everything = {v.name: v for v in (w, unnamed)}
    assert reloaded(interpreted([], w), path, shared=everything).shared[0] is w
    assert reloaded(interpreted([], w + unnamed), path, shared={"w": w, "other": unnamed})() == 3
    for shared in (everything, {"weights": unnamed}):
        with pytest.raises(so.InvalidValueError, match="no name"):
            so.load(path, shared=shared)


@pytest.mark.parametrize("option", ["include", "exclude"])
def test_a_file_that_names_a_rule_of_a_later_release_is_refused(option, path, monkeypatch):
    x = st.vector("x")
    interpreted([x], x + 1, **{option: "fold_constants"}).save(path)
    monkeypatch.delitem(BUILT_IN, "fold_constants")
    with pytest.raises(so.FormatError, match="no rule called 'fold_constants'.*later release"):
        so.load(path, target="numpy")


def test_what_cannot_stand_for_a_shared_variable_is_refused(path):
    w, b, twins = so.shared(np.ones(2), "w"), so.shared(np.ones(2), "b"), [so.shared(1, "t") for _ in "12"]
    interpreted([], [w, b, *twins]).save(path)
    for shared, error, message in [
        ([w], so.ArgumentError, "dict from names"),
        ({"w": np.ones(2)}, so.ArgumentError, "dict from names"),
        ({"W": w}, so.InvalidValueError, "no shared variable called 'W', but it has 'w', 'b'"),
        ({"t": twins[0]}, so.InvalidValueError, "several"),
        ({"w": w, "b": w}, so.InvalidValueError, "stand for two"),
        ({"w": so.shared(np.ones(2, "f"))}, so.DTypeError, r"float64\[2\] in the file"),
        ({"w": so.shared(np.ones(3))}, so.ShapeError, r"is float64\[3\]"),
    ]:
        with pytest.raises(error, match=message):
            so.load(path, shared=shared)
    with pytest.raises(so.InvalidValueError, match="target"):
        so.load(path, target="fortran")


@so.register("tests.affine", version=2, upgrade=lambda _, fields: {"terms": (fields["slope"], 0)})
@dataclass(frozen=True)
class Affine(Double):
    terms: tuple
    notes: object = field(default=None, compare=False)

    def perform(self, node, inputs):
        return [self.terms[0] * inputs[0] + self.terms[1]]


@so.register("tests.axpy")
@dataclass(frozen=True)
class SavedAxpy(Axpy):
    pass


@so.register("tests.add_to_itself")
@so.rewrite.rule(st.square)
def square_as_product(node):
    return [node.inputs[0] * (node.inputs[0] + 1)]


def test_registered_ops_and_rules(path):
    x = st.vector("x")
    notes = {"a": [float("-nan"), -0.0, 2**70], 1: (np.float32(0.1), np.dtype("int8"), np.arange(99), "é")}
    outputs = [
        Affine((2.5, -np.inf), notes)(x),
        so.scan(lambda c, _: (SavedAxpy(3)(c, x), None), x, length=2)[0],
    ]
    loaded = reloaded(interpreted([x], [*outputs, st.square(x)], include=square_as_product), path, target="c")
    np.testing.assert_array_equal(loaded([2.0]), [[-np.inf], [14], [6]])
    (copy,) = (node.op for node in toposort(loaded._signature.outputs) if isinstance(node.op, Affine))
    assert repr(copy.notes) == repr(notes) and np.signbit(copy.notes["a"][0])


def test_the_versions_of_a_registered_op(path):
    x = st.vector("x")
    interpreted([x], Affine((2, 1))(x)).save(path)
    document = document_of(path)

    def load_with(**entry):
        forge(path, {"graph.json": document | {"ops": [document["ops"][0] | entry]}})
        return so.load(path, target="numpy")

    assert load_with(version=1, fields={"slope": 3})([2.0]) == 6
    for entry, message in [
        ({"version": 3}, "version 3 of the op 'tests.affine', but 2 is registered"),
        ({"registered": "os.system"}, "needs the op 'os.system': first import"),
        ({"registered": "tests.add_to_itself"}, "needs the op"),
        (
            {"registered": "tests.axpy", "version": 1, "fields": {"c_template": "x.c"}},
            "no field 'c_template'",
        ),
    ]:
        with pytest.raises(so.FormatError, match=message):
            load_with(**entry)


def test_what_cannot_be_registered():
    @dataclass(frozen=True)
    class AnyTemplate(so.COp):
        c_template: str = "mine.c"

    for attempt, error, message in [
        (lambda: so.register(Double), so.ArgumentError, "takes a name"),
        (lambda: so.register("a", version=0), so.InvalidValueError, "from 1 up"),
        (lambda: so.register("a")(Double()), so.ArgumentError, "above @dataclass"),
        (lambda: so.register("a")(AnyTemplate), so.ArgumentError, "choose its C"),
        (lambda: so.register("tests.affine")(Double), so.InvalidValueError, "already registered"),
    ]:
        with pytest.raises(error, match=message):
            attempt()


def test_a_save_that_fails_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    x = st.vector("x")
    good = interpreted([x], x + 1)
    good.save(path)
    path.chmod(0o640)
    before = path.read_bytes()
    for function, message in [
        (interpreted([x], Double()(x)), "tests.helpers.Double has no lasting name"),
        (interpreted([x], Affine((1, 2), notes=print)(x)), "field notes of Affine, a file cannot hold"),
        (interpreted([x], {frozenset(): x}), "cannot hold a frozenset"),
        (interpreted([x], x, include=so.rewrite.rule(st.exp)(lambda node: None)), "the rule .* no lasting"),
    ]:
        with pytest.raises(so.FormatError, match=message):
            function.save(path)

    def fill_the_disk(file, *_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space.*model"):
        patch.setattr(writing, "write_archive", fill_the_disk)
        good.save(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        good.save(path.parent / "absent" / "model")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], before)

    (link := path.parent / "latest").symlink_to(path)
    interpreted([x], x + 2).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert so.load(path, target="numpy")([1]) == 3


def test_a_region_that_is_used_twice_is_stored_once(path):
    x = st.vector("x")
    total, _ = so.scan(lambda c, v: (c + v, None), 0.0, x)
    again = total.owner.op.make_node(*total.owner.inputs).outputs[0]
    loaded = reloaded(interpreted([x], [total, again]), path)
    assert len(graphs_in(document_of(path))) == 2 and list(members_of(path)) == [
        "manifest.json",
        "graph.json",
    ]
    assert [str(node.op) for node in loaded.graph.toposort()].count("scan") == 1
