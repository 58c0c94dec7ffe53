"""Random graphs, with gradients and updates, give what the unrewritten graph gives in NumPy.

FUZZ_SEEDS chooses the seeds: one (`FUZZ_SEEDS=17`) or a range (`FUZZ_SEEDS=0:1000`).
"""

import os
import platform
import shutil

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.runtime.toolchain import find_toolchain
from tests.fuzz.comparison import check_case, failure, options_for, shrink
from tests.fuzz.random_regions import case_with_regions
from tests.fuzz.random_steps import random_case


def seeds(count):
    first, _, stop = os.environ.get("FUZZ_SEEDS", f"0:{count}").partition(":")
    return range(int(first), int(stop or int(first) + 1))


def run(seed, target, regions=False):
    try:
        check_case((case_with_regions if regions else random_case)(seed), **options_for(seed, target))
    except Exception as error:
        compiler = f"CC='{os.environ['CC']}' " if "CC" in os.environ else ""
        command = f"{compiler}python -m tests.fuzz {seed} {target}{' regions' * regions}"
        error.add_note(f"seed {seed}; to rerun and shrink it: {command}")
        raise


@pytest.mark.parametrize("seed", seeds(14))
def test_c_target(seed):
    run(seed, "c")


@pytest.mark.parametrize("seed", seeds(40))
def test_rewrites_alone(seed):
    run(1_000_000 + seed, "numpy")


@pytest.mark.parametrize("seed", seeds(5))
def test_regions_in_c(seed):
    run(3_000_000 + seed, "c", regions=True)


@pytest.mark.parametrize("seed", seeds(16))
def test_regions_with_rewrites_alone(seed):
    run(4_000_000 + seed, "numpy", regions=True)


@pytest.mark.parametrize("seed", seeds(8)[::4])
@pytest.mark.parametrize("flag, width", [("-mno-avx512f", 32), ("-mno-avx", 16)])
def test_narrower_vectors(flag, width, seed, monkeypatch):
    usual = find_toolchain()
    if platform.machine() != "x86_64" or usual is None or usual.vector_bytes <= width:
        pytest.skip(f"the usual vectors are no wider than {width} bytes")
    monkeypatch.setenv("CC", " ".join([*usual.command, flag]))
    assert find_toolchain().vector_bytes == width
    run(100_000 * width + seed, "c")


@pytest.mark.parametrize("seed", seeds(8)[::4])
def test_clang(seed, monkeypatch):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    monkeypatch.setenv("CC", "clang")
    assert find_toolchain() is not None
    run(2_000_000 + seed, "c")


def test_the_error_bounds_leave_little_unchecked():
    shares = [share for seed in range(20) for share in check_case(random_case(seed, 1), target="numpy")]
    assert np.mean(shares) > 0.9


def test_a_slightly_wrong_rule_is_caught_and_shrunk():
    @so.rewrite.rule(st.sin)
    def nearly_sin(node):
        return [st.cos(node.inputs[0] - 1.5707)]

    options = {"target": "numpy", "include": nearly_sin}
    cases = (random_case(seed, 1) for seed in range(100))
    case = shrink(next(case for case in cases if failure(case, **options)), **options)
    assert [y.owner.op for y in case.outputs] == [st.sin]
    assert isinstance(failure(case, **options), AssertionError)
