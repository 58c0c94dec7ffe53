"""explain and profile describe the program that really runs."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.runtime import abi
from tests.helpers import TARGETS, Double
from tests.inspect.models import compiled


def model(rows, target="c", **options):
    x, w = st.matrix("x", shape=(rows, 64)), so.shared(np.full((64, 32), 0.01), "w")
    hidden = st.tanh(x @ w)
    cost = (hidden * hidden).sum()
    return so.function([x], cost, updates={w: w - so.grad(cost, w)}, target=target, **options), w


@pytest.mark.parametrize("options", [{}, {"optimize": False}], ids=["fused", "plain"])
def test_explain_names_the_kernels_and_their_lines(options):
    f, _ = model("batch", **options)
    text = f.explain(full=True)
    defined = sorted(set(re.findall(r"/\* (kernel\d+):", f.source)), key=lambda name: int(name[6:]))
    assert re.findall(r"^(kernel\d+):", text, re.M) == defined != []
    assert "hidden = st.tanh(x @ w)" in text and "batch rows" in text
    assert text.count("GEMM: " if options else "GEMM does a product of") == 2
    assert (
        re.search(r"peak workspace: .*batch \* \d+" if options else "peak workspace: .*threads", text)
        and "so_" not in text
    )
    assert ("then copied to w" if options else "in the memory of w") in text


def test_the_peak_workspace_is_what_the_program_asks_for():
    f, _ = model(10)
    call, shapes = abi.ffi.new(abi.CALL), abi.ffi.new("int64_t[]", [10, 64, 64, 32])
    native = f._main.program._native
    call.runtime, call.shapes = native._runtimes.plain, shapes
    assert native._plan(call) == abi.OK and call.workspace_bytes > 0
    assert f"peak workspace: {call.workspace_bytes:,} bytes\n" in f.explain()


def test_explain_in_numpy_counts_the_arrays_that_are_alive_together():
    x = st.vector("x", shape=("n",))
    text = so.function([x], st.sin(st.cos(st.exp(x))[::-1]), target="numpy").explain()
    assert "a view" in text and "peak workspace: n * 16 bytes" in text


@pytest.mark.parametrize("target", TARGETS)
def test_a_profile_has_each_step_and_changes_nothing(target):
    f, w = model("batch", target)
    version, source = w.cell.version, f.source
    profile = f.profile(x=np.ones((50, 64)).tolist())
    assert (w.get_value() == 0.01).all() and w.cell.version == version and f.source == source
    steps = len(f.graph.toposort()) if target == "numpy" else f.explain().count("\n\n") - 1
    assert len(profile.steps) == steps and len(profile.table().splitlines()) == steps + 2
    assert profile.seconds > 0 and all(step.seconds >= 0 for step in profile.steps)
    assert {origin.file for step in profile.steps for origin in step.origins} == {__file__}
    with pytest.raises(so.ShapeError, match="x must have length 64"):
        f.profile(np.ones((2, 3)))


@dataclass(frozen=True, eq=False)
class Witness(Double):
    seen: list = field(default_factory=list)
    __hash__ = object.__hash__

    def perform(self, node, inputs):
        self.seen.append(inputs[0].tolist())
        return [2 * inputs[0]]


@pytest.mark.parametrize("target", TARGETS)
def test_each_run_starts_from_the_same_values_with_the_variant_that_fits(target):
    x, y = st.vector("x"), st.vector("y")
    count, log, witness = so.shared(np.ones(1)), so.shared(np.ones(1), shape=(None,)), Witness()
    updates = {count: witness(count), log: st.concatenate([log, (x + y)[x > 0]])}
    profile = so.function([x, y], [], updates=updates, target=target).profile([1, -1, 2], [5])
    assert witness.seen == [[1]] * (profile.runs + 1)
    assert count.get_value().tolist() == log.get_value().tolist() == [1]


def test_a_length_from_data_is_explained_even_if_no_slot_has_it():
    table, i = so.shared(np.ones((1000, 2))), st.vector("i", dtype="int64")
    text = so.function([i], updates=so.optim.adagrad(table[i].sum(), table, 0.1)).explain()
    assert "? rows" in text and "? is a length that depends on data" in text


@pytest.mark.parametrize("target", TARGETS)
def test_names_cannot_command_a_terminal(target):
    name = "a\x1b[2J\udc80"
    x, w = st.vector(name + "x", shape=(name + "n",)), so.shared(np.ones(2), name)
    f = so.function([x], st.sort(x).sum() * w, updates={w: w * 2}, name=name, target=target)
    texts = [repr(f), f.explain(), str(f.profile([1.0])), *map(f.why_not, ["fusion", "inplace", "algebra"])]
    assert all(line.isprintable() for text in texts for line in text.split("\n"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_large_program_opens_with_one_screen(target, tmp_path):
    f, arguments = compiled("layers", tmp_path, depth=12, target=target)
    profile = f.profile(*arguments)
    for text, rest in [(f.explain(), f.explain(full=True)), (str(profile), profile.table())]:
        lines = text.splitlines()
        assert len(lines) <= 24 < 60 < len(rest.splitlines()) and max(map(len, lines)) <= 140
        assert any(
            "35 x" in line and "matmul" in line and "model.py:5  h = st.tanh(h @ w)" in line for line in lines
        )
    products = [step for step in profile.steps if step.name.endswith("matmul")]
    assert {(step.flops, step.bytes) for step in products} == {(2 * 256 * 64 * 64, 8 * (2 * 256 + 64) * 64)}


def test_the_steps_inside_loops_share_their_time_and_count_their_turns(tmp_path):
    f, arguments = compiled("nested", tmp_path)
    profile = f.profile(*arguments)
    (scan,) = (step for step in profile.steps if step.inner)
    add, loop = scan.inner[:2]
    assert sum(step.seconds for step in scan.inner) == pytest.approx(scan.seconds)
    assert (add.flops, add.bytes) == (40 * 100, 40 * 100 * 24) and add.origin.line == 6
    assert {step.origin.line for step in loop.inner[-1].inner} == {4}
    assert re.search(r"%\s{8}kernel\d: fused\{sin", profile.table())


def test_a_lookup_counts_only_the_rows_that_it_reads():
    table, i = so.shared(np.ones((1000, 16))), st.vector("i", dtype="int64")
    assert so.function([i], table[i] * 2).profile([1, 2]).steps[-1].bytes == 2 * (2 * 16 * 8 + 8)


def test_python_and_scalar_code_are_flagged_however_small_their_share():
    x, big, i = st.vector("x"), st.matrix("big"), st.vector("i", dtype="int64")
    h = big
    for k in range(14):
        h = st.cumsum(st.sin(h) if k % 2 else h * k, k % 2)
    f = so.function([x, i, big], [Double()(x), st.gcd(i, 6), h])
    for text in (f.explain(), str(f.profile([1.0], [0], np.ones((99, 99))))):
        assert re.search(r"! 1 step runs in Python .*\n +Python: Double +test_explain.py", text)
        assert re.search(r"! \d steps? runs? without vectors", text)


def test_every_step_of_a_loop_is_charged_to_a_line_of_its_own(tmp_path):
    f, arguments = compiled("recurrence", tmp_path)
    assert {step.origin.line for step in f.profile(*arguments).steps if "matmul" in step.name} == {5}
    assert "Python" not in f.why_not("fusion")
    v, k = st.vector("v"), st.scalar("k")
    total = so.scan(lambda c, element: (c * element + 1, None), 0.0, v)[0]
    g = so.function([v, k], [total, so.cond(k > 0, lambda: k, lambda: 2.0)])
    assert " :0" not in g.explain(full=True) + g.profile([1.0], 1).table()
    assert "without vectors" in g.explain()
