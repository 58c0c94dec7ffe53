"""The algebra of lengths, against the same arithmetic on ints."""

import itertools
import operator
import random

import pytest

from symop.graph.lengths import (
    DataSymbol,
    Symbol,
    at_most,
    bounds,
    depends_on_data,
    evaluate,
    maximum,
    meet,
    minimum,
    positive,
    render,
    split_off,
    substitute,
)

m, n, k = Symbol("m"), Symbol("n"), DataSymbol(None, signed=True)
POINTS = [{m: a, n: b, k: c} for a, b, c in itertools.product([0, 1, 2, 5, 12], [0, 1, 3, 8], [-7, -1, 0, 4])]
OPERATIONS = [
    *((op, op) for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)),
    (maximum, max),
    (minimum, min),
    (lambda a, b: positive(a - b), lambda a, b: max(a - b, 0)),
]


def random_length(rng, depth):
    """A length, and its value at each of POINTS: None where it divides by zero."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([m, m, n, n, k, -3, -1, 1, 2, 3, 4])
        return leaf, [point.get(leaf, leaf) for point in POINTS]
    (a, left), (b, right) = random_length(rng, depth - 1), random_length(rng, depth - 1)
    symbolic, plain = rng.choice(OPERATIONS)
    divides = plain in (operator.floordiv, operator.mod)
    if divides and b == 0:
        return a, left
    pairs = zip(left, right, strict=True)
    return symbolic(a, b), [None if None in (x, y) or (divides and y == 0) else plain(x, y) for x, y in pairs]


def random_lengths(seed, count=60):
    rng = random.Random(seed)
    for _ in range(count):
        length, values = random_length(rng, rng.choice([2, 3, 3]))
        yield (
            length,
            [(point, value) for point, value in zip(POINTS, values, strict=True) if value is not None],
        )


@pytest.mark.parametrize("seed", range(5))
def test_values_and_bounds(seed):
    for length, values in random_lengths(seed):
        low, high = bounds(length)
        for point, value in values:
            assert evaluate(length, point) == value, (length, point)
            assert low <= value <= high, (length, point)


def test_text_reads_as_python():
    names = {m: "m", n: "n", k: "k"}
    for length, values in random_lengths(10):
        text = render(length, str).replace("?", "k")
        for point, value in values[::7]:
            assert eval(text, {names[s]: v for s, v in point.items()}) == value, text


def test_substitution_in_steps_agrees():
    for length, values in random_lengths(11):
        partly = substitute(length, {m: n + 2})
        for point, value in values:
            if point[m] == point[n] + 2:
                assert evaluate(partly, point) == value, length


def test_split_off_loses_nothing():
    for (length, _), divisor in itertools.product(random_lengths(12), [2, n, 3 * m, n + 1, m * n - m]):
        whole, rest = split_off(length, divisor)
        assert whole * divisor + rest == length


@pytest.mark.parametrize(
    "a, b",
    [
        ((m + n) * (m - n), m**2 - n**2),
        (m * n // n, m),
        ((4 * m + 3) // 2, 2 * m + 1),
        ((6 * m) % 3, 0),
        ((m + 1) * n // (m + 1), n),
        (maximum(m, n), maximum(n, m)),
        (minimum(m, n) + maximum(m, n), m + n),
        (positive(positive(m - 1) - 1), positive(m - 2)),
        (meet(m, meet(n, 1, m)), meet(n, m)),
        (meet(m, 4), 4),
        (Symbol("m"), m),
    ],
)
def test_equal_lengths_have_one_spelling(a, b):
    assert a == b
    assert hash(a) == hash(b)


def test_symbols_without_a_name_are_distinct():
    assert Symbol() != Symbol()


def test_meet_is_broadcasting():
    for a, b, expected in [(1, 1, 1), (1, 0, 0), (0, 1, 0), (5, 1, 5), (1, 5, 5), (5, 5, 5)]:
        assert evaluate(meet(m, n), {m: a, n: b}) == expected


def test_at_most_says_only_what_is_certain():
    assert at_most(positive(m - 1), m) and at_most(minimum(m, 3), 3) and at_most(0, m * n)
    assert not (at_most(m, n) or at_most(1, m) or at_most(0, k) or at_most(m, m * n))


def test_bounds_see_through_division_by_constants():
    assert at_most(m // 2, (m + 1) // 2) and at_most(m // 2 * 2, m) and at_most(m // 2 // 3, m // 2)
    assert bounds(k % 4) == (0, 3)
    assert not (at_most((m + 1) // 2, m // 2) or at_most(k // 2, k) or at_most(m // 2, m // 3))
    for a, b, c, d in itertools.product([-3, 0, 1], [2, 3, 6], [-3, -2, 1, 2], [-1, 1]):
        for length in (
            c * ((k + a) // b) + d * k,
            c * ((m + a) // b) + d * (m // 2),
            (m + a) // b // 2 * c + d * m,
        ):
            low, high = bounds(length)
            assert all(low <= evaluate(length, {m: abs(i), k: i}) <= high for i in range(-13, 14)), length


def test_dependence_on_data():
    assert depends_on_data(m, positive(k - 1) // 2)
    assert not depends_on_data(m, 3, k - k)


def test_evaluating_needs_every_symbol():
    with pytest.raises(KeyError):
        evaluate(m + n, {m: 1})
