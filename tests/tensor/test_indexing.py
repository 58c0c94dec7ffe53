"""Random indices, for reading and for updating, and every small slice, against NumPy."""

import itertools

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.tensor.harness import EXHAUSTIVE, NUMPY, each_target


class RandomIndex:
    """Draws indices of an array. Each part is at random a constant, or an input whose value is kept."""

    def __init__(self, rng, static):
        self.rng, self.static, self.inputs = rng, static, {}

    def pair(self, value, chance=0.5):
        """The value for NumPy, and for symop."""
        if value is None or self.rng.random() >= chance:
            return value, value
        array = np.asarray(value)
        variable = st.tensor(shape=array.shape if self.static else [None] * array.ndim, dtype=array.dtype)
        self.inputs[variable] = array
        return value, variable

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def slice(self):
        bounds = [self.choose(None, int(self.rng.integers(-6, 7))) for _ in range(2)]
        pairs = [self.pair(value, 0.2) for value in (*bounds, self.choose(None, None, 1, 2, 3, -1, -2))]
        return tuple(slice(*fields) for fields in zip(*pairs, strict=True))

    def __call__(self, shape):
        """An index that NumPy accepts, in both forms."""
        rng, items, axis = self.rng, [], 0
        joint = self.choose((2,), (3,), (2, 3), (1,), (0,))
        # A mask's count does not broadcast, so it meets only scalars.
        kinds = ["slice", "slice", "int", "new", "...", *self.choose(["array"] * 3, ["mask"], ["bool"], [])]
        while axis < len(shape) and rng.random() < 0.9:
            kind, length = self.choose(*kinds), shape[axis]
            if kind in ("...", "mask", "bool"):
                kinds.remove(kind)
            if kind == "...":
                items.append((..., ...))
                axis += rng.integers(len(shape) - axis + 1)
            elif kind in ("new", "bool"):
                items.append(self.pair(None if kind == "new" else self.choose(True, True, False)))
                continue
            elif kind == "mask":
                covered = shape[axis : axis + rng.integers(1, 3)]
                items.append(self.pair(rng.random(covered) < 0.6))
                axis += len(covered)
            elif kind == "slice" or length == 0:
                items.append(self.slice())
                axis += 1
            else:
                own = (
                    () if kind == "int" else [self.choose(n, n, 1) for n in joint[rng.integers(len(joint)) :]]
                )
                values = rng.integers(-length, length, own).astype(self.choose("int8", "int32", "int64"))
                items.append(self.pair(self.choose(values, values.tolist()) if values.size else values))
                axis += 1
        if "..." not in kinds:
            items += [(slice(None), slice(None))] * (len(shape) - axis)
        return tuple(item[0] for item in items), tuple(item[1] for item in items)


def _cases(rng, static, count):
    """Inputs with their values, and (description, variable, expected value) triples."""
    draw, cases = RandomIndex(rng, static), []
    for _ in range(count):
        shape = tuple(draw.choose(0, 1, 2, 3, 3, 4, 4, 5, 5) for _ in range(rng.integers(1, 5)))
        array, x = draw.pair(rng.normal(size=shape), 1)
        index, symbolic = draw(shape)
        picked = array[index]
        trailing = picked.shape[rng.integers(picked.ndim + 1) :]
        values, v = draw.pair(rng.normal(size=[draw.choose(n, n, n, 1) for n in trailing]))
        places = np.arange(array.size).reshape(shape)[index]
        written = array.copy()
        for place, value in zip(places.flat, np.broadcast_to(values, picked.shape).flat, strict=True):
            written.flat[place] = value
        label = f"{shape}[{index}]"
        cases += [
            (label, x[symbolic], picked),
            (f"set {label}", x.at[symbolic].set(v), written),
            (f"add {label}", x.at[symbolic].add(v), NUMPY["accumulate"](array, index, values)),
        ]
        name = ["multiply", "max", "min"][len(cases) % 3]
        combined = getattr(x.at[symbolic], name)(v)
        cases.append((f"{name} {label}", combined, NUMPY[f"{name}_at"](array, index, values)))
    return draw.inputs, cases


@pytest.mark.parametrize("static", [False, True], ids=["unknown", "static"])
@pytest.mark.parametrize(
    ("target", "optimize", "rounds"), [("numpy", False, 8), ("numpy", True, 8), ("c", True, 1)]
)
def test_random_indices(target, optimize, rounds, static):
    for seed in range(rounds * (5 if EXHAUSTIVE else 1)):
        inputs, cases = _cases(np.random.default_rng([seed, static, optimize]), static, 20)
        f = so.function(list(inputs), [output for _, output, _ in cases], target=target, optimize=optimize)
        for found, (label, _, expected) in zip(f(*inputs.values()), cases, strict=True):
            np.testing.assert_allclose(
                found, expected, 0, 1e-13, err_msg=f"seed {seed}: {label}", strict=True
            )


BOUNDS = [None, -(2**63), -5, -2, -1, 0, 1, 3, 2**63 - 1]
STEPS = [1, 2, 3, -1, -2, 2**63 - 1, -(2**63)]


def test_every_constant_slice_of_an_unknown_length():
    x, parts = st.vector("x"), [slice(*fields) for fields in itertools.product(BOUNDS, BOUNDS, STEPS)]
    f = so.function([x], [x[part] for part in parts], target="numpy")
    for array in map(np.arange, np.arange(8.0)):
        assert [found.tolist() for found in f(array)] == [array[part].tolist() for part in parts]


@each_target
def test_every_symbolic_slice(target):
    x, (a, b, c) = st.vector("x"), (st.scalar(name, dtype="int64") for name in "abc")

    def slices(x, a, b, c):
        return [x[a:b], x[a:b:2], x[a:b:-1], x[a::-2], x[:b:-1], x[-2:b], x[a:b:c], x[::c], x[a::c], x[:b:c]]

    f = so.function([x, a, b, c], slices(x, a, b, c), target=target)
    for length, *fields in itertools.product([0, 1, 4], BOUNDS[1:], BOUNDS[1:], STEPS):
        array = np.arange(float(length))
        assert [y.tolist() for y in f(array, *fields)] == [y.tolist() for y in slices(array, *fields)]


@each_target
def test_bounds_made_of_lengths_need_no_data(target):
    x, y = st.vector("x"), st.vector("y")

    def slices(x, y):
        n = y.shape[0]
        return [x[:n], x[-n:], x[n - 2 : 3 - n], x[n - 3 :: -1], x[1 : -n - 1 : 2], x[-n - 1 : n : -2]]

    assert not any("?" in str(part.type) for part in slices(x, y))
    f = so.function([x, y], slices(x, y), target=target)
    for arrays in itertools.product(map(np.arange, np.arange(7.0)), repeat=2):
        assert [part.tolist() for part in f(*arrays)] == [part.tolist() for part in slices(*arrays)]


def test_equal_lengths_have_one_spelling():
    x = st.vector("x")
    groups = [(x, x[:], x[::-1]), (x[1:], x[:-1], x[:0:-1]), (x[2:], x[1:-1], x[1:][:-1]), (x[:3], x[-3:])]
    assert [len({part.type for part in group}) for group in groups] == [1] * len(groups)


@each_target
def test_a_length_that_depends_on_data_serves_as_an_int_does(target):
    def results(xp, x):
        kept = x[x > 0]
        n = kept.shape[0]
        joined = xp.concatenate([kept[::-1], xp.arange(n), xp.tile(kept, 2), xp.pad(kept, (n, 1))])
        return [joined, xp.sort(kept), xp.cumsum(kept)[1:], xp.outer(kept, x), xp.roll(kept, 2), x[:n] * kept]

    x = st.vector("x")
    f = so.function([x], results(st, x), target=target)
    for array in map(np.array, ([3.0, -1, 2, 5], [-1.0], [], [4.0, 0], np.arange(300.0))):
        for found, expected in zip(f(array), results(np, array), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@each_target
def test_a_static_length_of_zero_among_others(target):
    x, array = st.tensor("x", shape=(2, 0, 0, 3)), np.ones((2, 0, 0, 3))
    results = so.function([x], [x + 1, x.at[:1].set(2), x[::-1].T, x.sum((1, 2))], target=target)(array)
    for found, expected in zip(results, [array, array, array.T, np.zeros((2, 3))], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
