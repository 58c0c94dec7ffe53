"""The exact functions of scalar.h and vector.h against NumPy, on every instruction set."""

import itertools

import numpy as np
import pytest

from tests.c_code import vector_harness as harness
from tests.c_code.vector_harness import FLOATS, INTEGERS, all_pairs, assert_identical, dtype_of, edge_values

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMMON = ["maximum", "minimum", "abs", "sign", "floor_divide", "remainder", "fmod"]
INTEGER_ONLY = ["power", "left_shift", "right_shift"]
FLOAT_ONLY = ["sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fmax", "fmin"]
LANE_EXPRESSIONS = {
    "splat": "so_splat_$(pa[i])",
    "iota": "so_iota_$()",
    "select": "so_select_$(A < B, A, so_splat_$(9))",
    "keep_n": "so_keep_n_$(A, B, i / LANES + 1)",
    "each": "SO_EACH_LANES($, l, pa[(i + l) * 3 % n])",
    "padding": "so_splat_$(so_reduce_add_$(A))",
    "whole": "({ $ v = so_load_$(pa + 1); so_store_$(to + 1, v); so_load_$(to + 1); })",
    **{name: f"so_splat_$(so_reduce_{name}_$(A))" for name in ("multiply", "maximum", "minimum")},
}


def elements(target):
    """Compiling every type for every target is slow, so each target takes a different few."""
    return {
        harness.SCALAR: INTEGERS,
        harness.AVX512: ("u8", "i32", "u64"),
        harness.AVX512_SHORT: ("i8", "u16", "u32"),
        harness.AVX2: ("i16", "u32", "i64"),
        harness.CLANG: ("u8", "i64"),
    }.get(target, ("i32",)) + FLOATS


def functions(element):
    return COMMON + (FLOAT_ONLY if element in FLOATS else INTEGER_ONLY)


def conversions(target):
    kinds = ("i8", "u8", "i32", "i64", *FLOATS) + (("u16", "u32", "u64") if target == harness.AVX2 else ())
    return list(itertools.permutations(kinds, 2))


@pytest.fixture(scope="module", params=harness.TARGETS, ids=lambda target: target.name)
def run(request, tmp_path_factory):
    target, bodies = request.param, {}
    for element in elements(target):
        for name in functions(element):
            bodies[f"{name}_{element}"] = harness.function_kernel(
                target, element, name, getattr(np, name).nin
            )
        if element in FLOATS:
            bodies[f"fma_{element}"] = harness.function_kernel(target, element, "fma", 3)
        lanes = target.lanes(element)
        for name, expression in LANE_EXPRESSIONS.items() if target.vector_bytes else ():
            expression = expression.replace("LANES", str(lanes))
            bodies[f"lanes_{name}_{element}"] = harness.kernel(element, lanes, expression)
    for source, result in conversions(target) if target.vector_bytes else ():
        lanes = min(target.lanes(source), target.lanes(result))
        expression = f"SO_CONVERT(A, $, {result}x{lanes})"
        bodies[f"{source}_to_{result}"] = harness.kernel(source, lanes, expression, result)
    prelude = harness.includes({target.lanes(element) for element in INTEGERS}, "vector.h")
    with harness.serve(target, tmp_path_factory.mktemp("vector"), prelude, bodies) as kernels:
        yield kernels


def vector_elements(run):
    if not run.target.vector_bytes:
        pytest.skip("scalars have no lanes")
    return [(element, dtype_of(element), run.target.lanes(element)) for element in elements(run.target)]


def random_values(element, count, seed):
    rng, dtype = np.random.default_rng(seed), dtype_of(element)
    if element in FLOATS:
        return (rng.normal(size=count) * 10 ** rng.uniform(-2, 4, count)).astype(dtype)
    return rng.integers(-(2**63), 2**63, count).astype(dtype) >> rng.integers(0, 64, count).astype(dtype)


def expected_of(name, *operands):
    if name == "power":  # NumPy refuses negative exponents
        return np.where(operands[1] < 0, 0, operands[0] ** np.maximum(operands[1], 0))
    return getattr(np, name)(*operands)


@pytest.mark.parametrize("name", COMMON + INTEGER_ONLY + FLOAT_ONLY)
def test_function_matches_numpy(run, name):
    for element in elements(run.target):
        if name not in functions(element):
            continue
        a, b = all_pairs(edge_values(element))
        divisors = random_values(element, 500, 2)
        a = np.concatenate([a, random_values(element, 1000, 0), divisors * 7])  # quotients all but whole
        b = np.concatenate([b, random_values(element, 1000, 1), divisors])
        operands = (a, b)[: getattr(np, name).nin]
        actual, expected = run(f"{name}_{element}", *operands), expected_of(name, *operands)
        if name in ("maximum", "minimum", "fmax", "fmin"):  # between 0 and -0, NumPy follows the processor
            actual, expected = (np.where((a == 0) & (b == 0), abs(x), x) for x in (actual, expected))
        assert_identical(actual, expected, f"{name}_{element}", *operands)


@pytest.mark.parametrize("element", FLOATS)
def test_fma_rounds_once_where_the_processor_can(run, element):
    eps = np.full(37, np.finfo(dtype_of(element)).eps)
    expected = 0 * eps if run.target == harness.SSE2 else -eps * eps
    assert_identical(run(f"fma_{element}", 1 + eps, 1 - eps, 0 * eps - 1), expected, "fma")


def test_partial_loads_pad_with_zeros_and_stay_in_bounds(run):
    for element, dtype, lanes in vector_elements(run):
        for n in range(1, 2 * lanes + 1):
            x = np.arange(1, n + 1).astype(dtype)
            sums = np.add.reduceat(x, range(0, n, lanes)).astype(dtype)
            assert_identical(run(f"lanes_padding_{element}", x), sums.repeat(lanes)[:n], element)


def test_building_and_selecting_lanes(run):
    for element, dtype, lanes in vector_elements(run):
        n = lanes * (lanes + 2)
        a, b = np.resize(edge_values(element), n), random_values(element, n, 0)
        a[0] = -0.0
        vector, lane = np.divmod(np.arange(n), lanes)
        expected = {
            "splat": a[vector * lanes],
            "iota": lane.astype(dtype),
            "select": np.where(a < b, a, 9),
            "keep_n": np.where(lane <= vector, a, b),
            "each": a[np.arange(n) * 3 % n],
        }
        for name, values in expected.items():
            assert_identical(run(f"lanes_{name}_{element}", a, b), values, f"{name}_{element}")
        assert_identical(run(f"lanes_whole_{element}", a[: lanes + 1])[:1], a[1:2], f"whole_{element}")


@pytest.mark.parametrize("name", ["multiply", "maximum", "minimum"])
def test_reduction_sees_every_lane(run, name):
    for element, dtype, lanes in vector_elements(run):
        for odd_one in [0, 5] + [np.nan] * (element in FLOATS):
            rows = np.where(np.eye(lanes), odd_one, 2).astype(dtype)
            expected = getattr(np, name).reduce(rows, axis=1, dtype=dtype).repeat(lanes)
            assert_identical(run(f"lanes_{name}_{element}", rows.ravel()), expected, f"{name}_{element}")


def test_conversion_is_a_cast(run):
    vector_elements(run)
    for source, result in conversions(run.target):
        x = np.concatenate([edge_values(source), random_values(source, 300, 0)])
        if source in FLOATS and result in INTEGERS:  # C defines only those that fit
            limits = np.iinfo(dtype_of(result))
            x = x[(x >= limits.min) & (x < limits.max)]
        actual = run(f"{source}_to_{result}", x, dtype=dtype_of(result))
        assert_identical(actual, x.astype(dtype_of(result)), f"{source}_to_{result}", x)


@pytest.mark.parametrize(
    "command",
    [
        "gcc -march=skylake-avx512",
        "gcc -march=sandybridge -DSO_VECTOR_BYTES=128",
        "clang -march=x86-64",
        "clang -march=haswell",
        "clang --target=aarch64-linux-gnu",
    ],
)
def test_every_lane_count_builds_without_warnings(command):
    target = harness.Target(command, command, 0, "__SSE2__")
    target.skip_unless_available()
    source = (
        harness.includes({2, 4, 8, 16}, "vector.h", "vector_math.h") + "int Vec, Elem, Mask, FN, SO_LANES;\n"
    )
    for kind in "f32x2", "f32x4", "f64x2":
        source += f"void f_{kind}({kind} *p) {{ *p = so_power_{kind}(so_sqrt_{kind}(p[1]), p[2]); }}\n"
    target.compile(source, "-c", "-o", "/dev/null")
