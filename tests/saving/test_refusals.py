"""A file that is cut, altered, newer, too large or forged is refused, or else can do no harm."""

import io
import zipfile

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.registry import BY_NAME
from symop.saving import limits
from symop.saving.values import write_array
from tests.saving.crafting import document_of, forge, members_of, write_members


@pytest.fixture
def path(tmp_path):
    x, w = st.vector("x"), so.shared(np.arange(4.0), "w")
    so.function([x], st.exp(x) * w, target="numpy").save(tmp_path / "model")
    return tmp_path / "model"


def refusal(path):
    with pytest.raises(so.FormatError, match=r"^cannot load '.*model': ") as caught:
        so.load(path, target="numpy")
    return str(caught.value)


def npy(array, **keywords):
    np.save(stream := io.BytesIO(), array, **keywords)
    return stream.getvalue()


def test_a_file_cut_anywhere(path):
    whole = path.read_bytes()
    for size in [0, 2, *range(4, len(whole), 23), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "cut short" in refusal(path)


def test_other_files(path):
    path.write_bytes(npy(np.ones(3)))
    assert "not a saved function" in refusal(path)
    write_members(path, {"x.npy": npy(np.ones(3))})
    assert "not a saved function" in refusal(path)
    with pytest.raises(FileNotFoundError):
        so.load(path.parent / "absent")
    with pytest.raises(so.ArgumentError, match="path"):
        so.load(0)


def test_altered_files(path):
    whole, members = path.read_bytes(), members_of(path)
    path.write_bytes(whole.replace(b'"exp"', b'"log"'))
    assert "damaged" in refusal(path)
    for changes in [
        {"graph.json": members["graph.json"].replace(b'"exp"', b'"log"')},
        {"arrays/0.npy": npy(np.ones(4))},
        {"../extra": b""},
    ]:
        write_members(path, members | changes)
        assert "altered" in refusal(path)
    write_members(path, members, zipfile.ZIP_DEFLATED)
    assert so.load(path, target="numpy")([0, 0, 0, 0]).tolist() == [0, 1, 2, 3]


def test_newer_files(path):
    document = document_of(path)
    for change in [{"version": 2}, {"name": "zeta"}]:
        forge(path, {"graph.json": document | {"ops": [document["ops"][0] | change, *document["ops"][1:]]}})
        assert "upgrade symop" in refusal(path)
    forge(path, {"graph.json": document | {"devices": 2}})
    assert "unknown member 'devices'" in refusal(path)
    forge(path, {"graph.json": None, "graph.bin": b""}, version=2, written_by="symop 9.0", more=1)
    assert "version 2 of the format, written by 'symop 9.0'" in refusal(path)


def test_bad_arrays(path):
    good = npy(np.arange(4.0))
    for data, message in [
        (npy(np.array([print] * 4), allow_pickle=True), "not a little-endian array"),
        (npy(np.arange(4.0).astype(">f8")), "not a little-endian array"),
        (good[:8] + b"\xff\xff" + b"(" * 70_000, "not a little-endian array"),
        (good.replace(b"(4,), }" + b" " * 15, b"(4000000000000000,), }"), "32 bytes are not an array"),
        (good[:-1], "31 bytes are not an array"),
        (npy(np.arange(3.0)), r"is float64[4], but its value is float64[3]"),
        (npy(np.arange(4, dtype=np.uint8).view(bool)), "neither 0 nor 1"),
        (None, "missing"),
    ]:
        forge(path, {"arrays/0.npy": data})
        assert message in refusal(path)
    forge(path, {"arrays/0.npy": good, "arrays/1.npy": good})
    assert "nothing in it uses" in refusal(path)
    document = document_of(path)
    forge(path, {"graph.json": document | {"shared": document["shared"] * 2}})
    assert "used twice" in refusal(path)


def test_bombs(path, monkeypatch):
    forge(path, {"graph.json": b'["]]]\\"]]\\\\",' * 100_000})
    assert "100,000 levels of nesting" in refusal(path)
    forge(path, {"graph.json": b"[" + b"9" * 100_000 + b"]"})
    assert "not valid JSON" in refusal(path)
    monkeypatch.setattr(limits, "LARGEST_JSON", 50_000)
    assert "bytes in graph.json, and the limit is 50,000" in refusal(path)
    forge(path, {"arrays/0.npy": bytes(limits.FREE_EXPANSION)}, zipfile.ZIP_DEFLATED)
    assert "once it is expanded" in refusal(path)


class Forgery:
    """A graph that is written node by node, on the inputs x (floats), i (integers) and k (an integer)."""

    x, i, k = range(3)

    def __init__(self, path):
        self.path, self.ops, self.nodes, self.count = path, [], [], 3

    def add(self, op, inputs=(), outputs=1):
        self.ops.append(op)
        self.nodes.append(node(len(self.ops) - 1, inputs, outputs))
        self.count += outputs
        return self.count - 1 if outputs == 1 else range(self.count - outputs, self.count)

    def __call__(self, op, /, *inputs, outputs=1, **parameters):
        return self.add(
            {"name": op, "version": BY_NAME[op].version, "parameters": parameters}, inputs, outputs
        )

    def constant(self, value):
        return self.add({"constant": write_array(np.asarray(value), [])})

    def length(self, x):
        return self("length", x, axis=0)

    def write(self, *outputs):
        types = {"x": ("float64", ["n"]), "i": ("int64", ["m"]), "k": ("int64", [])}
        inputs = [{"name": n, "dtype": d, "shape": s, "origin": None} for n, (d, s) in types.items()]
        graph = {"nodes": self.nodes, "outputs": list(outputs)}
        changes = {"inputs": inputs, "shared": [], "form": "list", "ops": self.ops, "graph": graph}
        forge(self.path, {"graph.json": document_of(self.path) | changes, "arrays/0.npy": None})
        return self.path


def node(op, inputs, outputs=1):
    return {"op": op, "inputs": list(inputs), "outputs": [None] * outputs, "origin": None}


def window(g, start, count, step=1):
    return g("slice", g.x, start, count, axes=[0], steps=[step])


def forged_pivots(g):
    a = g.constant([[2.0, 0.0], [0.0, 4.0]])
    return g("solve", a, a, g.constant(np.array([10**9, -5], np.int32)), a, transposed=False)


def in_a_loop(g):
    """The index is checked at first, but the carry then moves on."""
    checked = g("check_index", g.constant(0), g.length(g.x), wrap=False, name="x", axis=0)
    g.ops += [{"name": name, "version": 1, "parameters": {}} for name in ("gather", "add")]
    body = {"nodes": [node(len(g.ops) - 2, [1, 0]), node(len(g.ops) - 1, [0, 2])], "outputs": [3, 4]}
    scan = {"carries": 1, "sequences": 0, "reverse": False}
    op = {"name": "scan", "version": 1, "parameters": scan, "graphs": [body]}
    return g.add(op, [g.constant(2), checked, g.x, g.k], 2)[1]


def adagrad(g):
    table, one = g.constant(np.ones((2, 2))), g.constant(1.0)
    operands = (table, table, g.i, g.i, table, g("cast", g.i, dtype="float64"), one, one, one)
    return g("sequential_adagrad", *operands, outputs=2, decays=False)[0]


#: Each would read or write out of bounds, for x = [1, 2, 3], i = [0, 10**9] and k = 10**9.
OVERREACHING = {
    "gather": lambda g: g("gather", g.x, g.i),
    "constant index": lambda g: g("gather", g.x, g.constant([-1])),
    "counted index": lambda g: g("gather", g.x, g("arange", g.constant(4))),
    "sorted index": lambda g: g("gather", g.i, g("argsort", g.x)),
    "checked for another": lambda g: g(
        "gather", g.x, g("check_index", g.i, g.constant(2**40), wrap=False, name="x", axis=0)
    ),
    "divided index": lambda g: g("gather", g.x, g("floor_divide", g("arange", g.constant(7)), g.constant(2))),
    "negated index": lambda g: g("gather", g.x, g("floor_divide", g("argsort", g.x), g.constant(-1))),
    "scatter": lambda g: g("scatter", g.x, g("cast", g.i, dtype="float64"), g.i, mode="set", distinct=True),
    "slice start": lambda g: window(g, g("as_length", g.k, signed=True), g.constant(1)),
    "slice count": lambda g: window(g, g.constant(0), g.constant(4)),
    "slice before": lambda g: window(g, g.constant(-1), g.constant(1)),
    "slice backwards": lambda g: window(g, g.constant(1), g.constant(3), -1),
    "slice step": lambda g: window(g, g.constant(0), g.constant(2), 2**62),
    "slice that wraps": lambda g: window(
        g, g("minimum", g("multiply", g.length(g.x), g.constant(2**62)), g.constant(1)), g.constant(1)
    ),
    "update slice": lambda g: g(
        "update_slice", g.x, g.x, g.constant(1), slice={"axes": [0], "steps": [1]}, mode="add"
    ),
    "segment sum": lambda g: g("segment_sum", g.x, g.i),
    "segment ids": lambda g: g("segment_ids", g.i, g.length(g.x)),
    "groups": lambda g: g("group_by_row", g.i, g.constant(2), g.length(g.i), outputs=4)[1],
    "group sizes": lambda g: g("group_by_row", g.i, g.constant(2**40), g.constant(9), outputs=4)[3],
    "nonzero": lambda g: g("flatnonzero", g("less", g.x, g.x), g.constant(4)),
    "convolution": lambda g: g("convolve", g.x, g.x, g.constant(4), g.constant(2)),
    "adagrad": adagrad,
    "carried index": in_a_loop,
}
ARGUMENTS = ([1, 2, 3], [0, 10**9], 10**9)


@pytest.mark.parametrize("name", OVERREACHING)
def test_an_op_cannot_be_sent_out_of_bounds(name, path):
    forgery = Forgery(path)
    forgery.write(OVERREACHING[name](forgery))
    # These are the errors of checks. An op that NumPy caught overreaching would raise another.
    with pytest.raises(so.SymopError, match="out of bounds|out of range|must add up") as caught:
        so.load(path, target="numpy")(*ARGUMENTS)
    assert not isinstance(caught.value, so.OpError)


def test_the_guards_hold_in_c(path):
    g = Forgery(path)
    negative = g("arange", g("as_length", g("negative", g.k), signed=False))
    values, repeated = g.constant([1.0, 2.0]), g.constant([1, 1])
    added = g("scatter", g.x, values, repeated, mode="add", distinct=True)
    reads = [OVERREACHING[name](g) for name in ("gather", "slice start", "carried index")]
    loaded = so.load(g.write(forged_pivots(g), negative, added, *reads))
    assert "distinct" not in str([str(node.op) for node in loaded.trace.graph_at(0).toposort()])
    found = [y.tolist() for y in loaded([1, 2, 3], [0, 1], 2)]
    assert found == [[[1, 0], [0, 1]], [], [1, 5, 3], [1, 2], [3], [1, 3]]
    for i, k, error in [([0, 10**9], 2, so.IndexingError), ([0, 1], -(10**9), so.SymopError)]:
        with pytest.raises(error):
            loaded([1, 2, 3], i, k)


def doubling(count, step, start):
    for _ in range(count):
        start = step(start)
    return start


def nested(g, depth, uses):
    g.ops.append({"name": "bitwise_and", "version": 1, "parameters": {}})
    for _ in range(depth):
        body = {"nodes": [node(len(g.ops) - 1, [0, 0])] * uses, "outputs": [1]}
        scan = {"carries": 1, "sequences": 0, "reverse": False}
        g.ops.append({"name": "scan", "version": 1, "parameters": scan, "graphs": [body]})
    return g.x


REFUSED = {
    "cannot be applied to (float64[n], float64[n])": lambda g: g("gather", g.x, g.x),
    "cannot be applied to (float64[n], int64[m])": lambda g: g("concatenate", g.x, g.i, axis=0),
    "cannot be applied to (float64[n], int64[])": lambda g: g("reshape", g.x, g.k),
    "cannot be applied to (int64[m])": lambda g: g("philox_first", g.i),
    "dimshuffle{0, 0} cannot": lambda g: g("dimshuffle", g.x, pattern=[0, 0]),
    "unknown member 'inplace'": lambda g: g("sparse_block_gemv", g.x, inplace=True),
    "one of bool, int8": lambda g: g("cast", g.x, dtype="int8; abort()"),
    "read before it is made": lambda g: g("exp", 3),
    "has 1 output(s), not 2": lambda g: g("exp", g.x, outputs=2)[0],
    "axes in a tensor": lambda g: g("dimshuffle", g.k, pattern=[None] * 65),
    "elements in a tensor": lambda g: doubling(70, lambda y: g("concatenate", y, y, axis=0), g.constant([1])),
    "terms in a product": lambda g: doubling(
        40, lambda n: g("multiply", n, n), g("add", g("add", g.length(g.x), g.length(g.i)), g.constant(1))
    ),
    "parts in the formula": lambda g: doubling(
        60, lambda n: g("floor_divide", n, g("add", n, g.length(g.i))), g.length(g.x)
    ),
    "levels in the formula": lambda g: doubling(
        99, lambda n: g("floor_divide", n, g.length(g.i)), g.length(g.x)
    ),
    "levels of loops and branches": lambda g: nested(g, 40, 1),
    "nodes, and the limit": lambda g: nested(g, 20, 9),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_graph_that_is_ill_typed_or_absurd(message, path):
    forgery = Forgery(path)
    assert message in refusal(forgery.write(REFUSED[message](forgery)))


def test_a_constant_that_doubles_is_not_folded(path):
    g = Forgery(path)
    vast = doubling(50, lambda y: g("concatenate", y, g("negative", y), axis=0), g.constant([1.0]))
    assert "fold_constants" not in [step.rule for step in so.load(g.write(vast), target="numpy").trace]


def test_text_stays_text_and_names_no_file(path, tmp_path, monkeypatch):
    secret = tmp_path / "secret.txt"
    secret.write_text("the secret line\n")
    monkeypatch.chdir(tmp_path)
    attack = '*/ "\\\n#error escaped\n/* ??/\n'
    x = st.vector(attack, shape=[attack])
    y = st.check(st.exp(x), x > 0, attack)[x.astype("int64")]
    so.function([x], {attack: y}, name=attack, target="numpy").save(path)
    document = document_of(path)
    places = [{"file": file, "line": 1, "gradient_of": attack} for file in (str(secret), secret.name, attack)]
    forge(path, {"graph.json": document | {"origins": places}})
    loaded = so.load(path)
    assert "secret line" not in loaded.source and "\n#error" not in loaded.source
    with pytest.raises(so.InvalidValueError) as caught:
        loaded([-1])
    assert attack in str(caught.value) and "secret line" not in str(caught.value)
