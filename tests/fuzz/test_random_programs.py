"""Random programs give what their text gives in NumPy. `python -m tests.fuzz` runs any other seeds."""

import platform
import shutil

import pytest

from symop.runtime.toolchain import find_toolchain
from tests.fuzz.campaign import PACK, packs, run_pack
from tests.tensor.harness import EXHAUSTIVE


def some_packs(first, usual, exhaustive):
    """Parametrises a test by packs of seeds, which hold so many programs in all."""
    stop = first + (exhaustive if EXHAUSTIVE else usual)
    return pytest.mark.parametrize(
        "seeds", packs(first, stop), ids=lambda seeds: f"{seeds[0]}:{seeds[-1] + 1}"
    )


def run(seeds, **options):
    counts, reports = run_pack(seeds, options, tries=60)
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)
    assert counts["programs"] >= len(seeds) - 1
    assert counts["compared"] > 0.75 * counts["results"]


@some_packs(0, 40, 400)
def test_c_target(seeds):
    run(seeds, target="c")


@some_packs(1000, 100, 600)
def test_rewrites_alone(seeds):
    run(seeds, target="numpy")


@some_packs(2000, PACK, 40)
@pytest.mark.parametrize("flag, width", [("-mno-avx512f", 32), ("-mno-avx", 16)])
def test_narrower_vectors(flag, width, seeds, monkeypatch):
    usual = find_toolchain()
    if platform.machine() != "x86_64" or usual is None or usual.vector_bytes <= width:
        pytest.skip(f"the usual vectors are no wider than {width} bytes")
    monkeypatch.setenv("CC", " ".join([*usual.command, flag]))
    assert find_toolchain().vector_bytes == width
    run(seeds, target="c")


@some_packs(3000, PACK, 40)
def test_clang(seeds, monkeypatch):
    if not shutil.which("clang"):
        pytest.skip("clang is not installed")
    monkeypatch.setenv("CC", "clang")
    assert find_toolchain() is not None
    run(seeds, target="c")
