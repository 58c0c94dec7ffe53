"""explain and profile describe the program that really runs."""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.runtime import abi
from tests.helpers import TARGETS, Double

# A kernel is a function, or another name for an earlier one.


def model(rows, target="c", **options):
    x, w = st.matrix("x", shape=(rows, 64)), so.shared(np.full((64, 32), 0.01), "w")
    hidden = st.tanh(x @ w)
    cost = (hidden * hidden).sum()
    return so.function([x], cost, updates={w: w - so.grad(cost, w)}, target=target, **options), w


@pytest.mark.parametrize("options", [{}, {"optimize": False}], ids=["fused", "plain"])
def test_explain_names_the_kernels_and_their_lines(options):
    f, _ = model("batch", **options)
    text = f.explain()
    defined = sorted(set(re.findall(r"/\* (kernel\d+):", f.source)), key=lambda name: int(name[6:]))
    assert re.findall(r"^(kernel\d+):", text, re.M) == defined != []
    assert "hidden = st.tanh(x @ w)" in text and text.count("GEMM: ") == 2 and "batch rows" in text
    assert re.search(r"peak workspace: .*batch \* \d+", text) and "so_" not in text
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
    assert len(profile.steps) == steps and len(str(profile).splitlines()) == steps + 2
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
