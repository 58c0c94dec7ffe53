"""What may be overwritten, and that the results are right either way."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st
from symop.rewrite.rehearsals import stoppers
from symop.rewrite.variants import RULE
from tests.helpers import Double

SHAPE = (48, 48)
x, i = st.matrix("x", shape=SHAPE), st.vector("i", dtype="int64")

# For each shared variable: its update, and whether that has to be made in place, or must not be.
UPDATES = {
    "elementwise": (lambda w: 3 * w + x, True),
    "from_its_own_rows": (lambda w: w - w.max(1, keepdims=True), True),
    "scatter": (lambda w: w.at[i].add(1), True),
    "slice": (lambda w: w.at[2:5].set(x[:3]), True),
    "gemm": (lambda w: w - 2 * (x.T @ x), True),
    "scatter_of_itself": (lambda w: w.at[i].add(w[i[::-1]]), None),
    "shifted_slice": (lambda w: w.at[1:].add(w[:-1]), None),
    "transposed": (lambda w: w + w.T, False),
    "reversed": (lambda w: w - w[::-1], False),
    "first_row": (lambda w: w - w[0], False),
    "own_factor": (lambda w: w + w @ x, False),
    "python": (lambda w: Double()(w), False),
}


def overwritten(f):
    nodes = f.graph.toposort()
    return {node.inputs[p].name for node in nodes for ps in node.op.destroy_map.values() for p in ps}


def fresh(name):
    return so.shared(np.arange(48.0 * 48).reshape(SHAPE) % 7, name)


def run_twice(build, **options):
    outputs, updates = build()
    f = so.function([x, i], outputs, updates=updates, **options)
    value = np.arange(48.0 * 48).reshape(SHAPE) % 5
    return f, [[*f(value, [3, 3, 0, -1]), *(w.get_value() for w in updates)] for _ in range(2)]


def checked(build, **options):
    f, found = run_twice(build, **options)
    _, expected = run_twice(build, target="numpy", optimize=False)
    assert_array_equal(found, expected)
    return f


@pytest.mark.parametrize("exclude", [(), "fusion"])
def test_updates(exclude):
    f = checked(
        lambda: ([], {(w := fresh(k)): update(w) for k, (update, _) in UPDATES.items()}), exclude=exclude
    )
    names = overwritten(f)
    assert {name for name, (_, inplace) in UPDATES.items() if inplace} <= names
    assert "x" not in names
    if not exclude:
        assert names.isdisjoint(name for name, (_, inplace) in UPDATES.items() if inplace is False)
    nodes = f.graph.toposort()
    writers = [n for n in nodes for ps in n.op.destroy_map.values() if n.inputs[ps[0]].owner is None]
    assert max(map(nodes.index, stoppers(nodes))) < min(map(nodes.index, writers))


@pytest.mark.parametrize("exclude", [(), "fusion"])
def test_old_values_are_read_before_they_are_overwritten(exclude):
    def build():
        a, b, c, d, e = map(fresh, "abcde")
        return [a, b.T @ x, (new := c + 1), c], {a: a + b, b: b - a, c: new, d: new, e: e.T}

    checked(build, exclude=exclude)


def test_a_temporary_is_reused_only_at_its_last_use():
    def build():
        first, second = x @ x, x.T @ x
        first.name, second.name = "first", "second"
        return [first * x, second * x, second], {}

    f = checked(build)
    assert overwritten(f) == {"first"}
    assert any("second is a result" in reason for reason in f.trace.declined[RULE].values())


def test_the_stage_can_be_left_out():
    assert not overwritten(checked(lambda: ([], {(w := fresh("w")): w + x}), exclude="inplace"))
