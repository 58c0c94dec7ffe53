"""The scalar functions of the samplers, in NumPy and as every compiler and vector width builds them."""

import numpy as np
import pytest

from symop.random.scalars import box_muller, high_product, philox_first, philox_second
from tests.c_code import vector_harness as harness

# The "philox4x32 10" lines of tests/kat_vectors in Random123, by D. E. Shaw Research: counter, key, result.
KNOWN_ANSWERS = """
00000000 00000000 00000000 00000000  00000000 00000000  6627e8d5 e169c58d bc57ac4c 9b00dbd8
ffffffff ffffffff ffffffff ffffffff  ffffffff ffffffff  408f276d 41c83b0e a20bc7c6 6d5451fd
243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1
"""
LOW, HIGH, KEY, FIRST, SECOND = (
    np.array([int(word, 16) for word in KNOWN_ANSWERS.split()], "<u4").view("<u8").reshape(3, 5).T
)
ROWS = [philox_first, philox_second, high_product, box_muller]


def words():
    edges = np.array([0, 1, 2**32 - 1, 2**32, 2**63, 2**64 - 2**32, 2**64 - 1], np.uint64)
    combined = np.stack(np.meshgrid(edges, edges, edges)).reshape(3, -1)
    return np.hstack([combined, np.random.default_rng(0).integers(2**64, size=(3, 2000), dtype=np.uint64)])


def fractions():
    rng, root = np.random.default_rng(1), np.sqrt(0.5)
    edges = [2**-53, 0.25, 0.5, np.nextafter(root, 0), root, 1 - 2**-53, 1]
    u, v = (x.ravel() for x in np.meshgrid(edges, [-0.5, -(2**-53), 0, 0.25, 0.5 - 2**-53]))
    return np.r_[u, 1 - rng.random(2000), 2 ** rng.uniform(-53, 0, 2000)], np.r_[v, rng.random(4000) - 0.5]


def test_the_reference_gives_the_known_answers():
    assert np.array_equal(philox_first(KEY, LOW, HIGH).eval(), FIRST)
    assert np.array_equal(philox_second(KEY, LOW, HIGH).eval(), SECOND)


def test_the_high_product_is_exact():
    a, b, c = words().astype(object)
    assert high_product(*words()).eval().tolist() == ((a * b + c) >> 64).tolist()


def test_box_muller_is_accurate_and_finite_to_the_ends_of_its_range():
    u, v = fractions()
    found = box_muller(u, v).eval()
    np.testing.assert_allclose(found, np.sqrt(-2 * np.log(u)) * np.sin(np.pi * v), rtol=1e-15, atol=0)
    assert 8.57 < abs(found).max() < 8.58


@pytest.mark.parametrize("target", harness.TARGETS, ids=lambda target: target.name)
def test_every_build_gives_the_known_answers_and_the_bits_of_the_reference(target, tmp_path):
    lanes = target.lanes("u64") if target.vector_bytes else 1
    prelude = harness.includes({lanes}, "vector.h", "vector_math.h") if lanes > 1 else '#include "scalar.h"\n'
    bodies = {
        row.name: harness.kernel(
            "f64" if row is box_muller else "u64", lanes, row.native.code.format(*"ABC", T="$")
        )
        for row in ROWS
    }
    with harness.serve(target, tmp_path, prelude, bodies) as run:
        assert np.array_equal(run("philox_first", KEY, LOW, HIGH), FIRST)
        assert np.array_equal(run("philox_second", KEY, LOW, HIGH), SECOND)
        for row in ROWS:
            operands = fractions() if row is box_muller else words()
            assert run(row.name, *operands).tobytes() == row.reference(*operands).tobytes(), row
