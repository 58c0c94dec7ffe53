"""Ops that differ in any way are not merged, tracked or saved as one."""

import dataclasses
from dataclasses import InitVar, dataclass, field
from decimal import Decimal
from functools import cached_property

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import symop as so
import symop.tensor as st


@dataclass(frozen=True)
class Base(so.Op):
    """Multiplies by a number that tells apart whatever `repr` does."""

    def make_node(self, x):
        return so.Apply(self, [x], [x.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def perform(self, node, inputs):
        return [inputs[0] * signature(self.k)]


def signature(k):
    return float(sum(i * ord(letter) for i, letter in enumerate(repr(k), 1)))


@dataclass(frozen=True)
class Field(Base):
    k: object

    @cached_property
    def doubled(self):
        return 2 * self.k


@so.register("tests.plain")
class Plain(Base):
    def __init__(self, k=1):
        self.k = k


class Slotted(Base):
    __slots__ = ("k",)

    def __init__(self, k):
        self.k = k


@dataclass(frozen=True)
class NotCompared(Base):
    k: object = field(compare=False)


@so.register("tests.from_init")
@dataclass(frozen=True)
class FromInit(Base):
    given: InitVar[int] = 1

    def __post_init__(self, given):
        object.__setattr__(self, "k", given)


@dataclass(frozen=True)
class Box:
    k: object


LOOK_ALIKES = [
    (2, 2.0),
    (1, True),
    (0.0, -0.0),
    (np.float32(2), np.float64(2)),
    (np.float32(0.0), np.float32(-0.0)),
    ((1, (2, 0.0)), (1, (2, -0.0))),
    (frozenset([2]), frozenset([2.0])),
    (Box(2), Box(2.0)),
    (Decimal("0"), Decimal("-0")),
    (0j, -0j),
    (np.array([2]), np.array([2.0])),
    (np.array([[2]]), np.array([2])),
    ({"a": 0.0}, {"a": -0.0}),
]
PAIRS = [(Field(a), Field(b)) for a, b in LOOK_ALIKES]
PAIRS += [(kind(2), kind(3)) for kind in (Plain, Slotted, NotCompared, FromInit)]


def test_ops_that_differ_are_not_merged(function):
    x = st.vector("x")
    ops = [op for pair in PAIRS for op in pair]
    looped = so.scan(lambda c, _: (c, [op(c) for op in ops]), x, length=1)[1]
    found = function([x], [*(op(x) for op in ops), *(y[0] for y in looped)])([1.0])
    assert_array_equal(found, [[signature(op.k)] for op in ops] * 2)


@pytest.mark.parametrize(("tracked", "other"), PAIRS)
def test_a_rule_tracks_only_its_own_op(tracked, other):
    @so.rewrite.rule(tracked)
    def to_zeros(node):
        return [st.zeros_like(node.inputs[0])]

    x = st.scalar("x")
    f = so.function([x], [tracked(x), other(x)], include=[to_zeros], target="numpy")
    assert_array_equal(f(1), [0, signature(other.k)])


def test_ops_with_the_same_fields_are_still_equal():
    for k in (2, -0.0, "a", (1, (2.5, None)), Box(2), np.dtype("int8"), np.float32(3), frozenset([1])):
        assert Field(k) == dataclasses.replace(Field(0), k=k) and hash(Field(k)) == hash(Field(k))
    assert Field((1, float("2.5"))) == Field((1, 2.5)) and Field(np.ones(3)) == Field(np.ones(3))
    used = Field(2)
    assert used.doubled == 4 and used == Field(2)
    assert Plain(2) != Plain(2)


@pytest.mark.parametrize("kind", [Plain, FromInit])
def test_a_file_cannot_lose_part_of_an_op(kind, tmp_path):
    x = st.scalar("x")
    with pytest.raises(so.FormatError, match="k is not one"):
        so.function([x], kind(3)(x), target="numpy").save(tmp_path / "f")
