"""The random graphs of tests/fuzz, on the device. Odd seeds run lanes, warps and blocks in reverse."""

import pytest

from tests.fuzz.test_random_graphs import run, seeds


@pytest.fixture
def seed(request, _emulator, device):
    if _emulator is not None:
        _emulator.reverse = request.param % 2 == 1
    return request.param


@pytest.mark.parametrize("seed", seeds(4), indirect=True)
def test_cuda_target(seed):
    run(5_000_000 + seed, "cuda")


@pytest.mark.parametrize("seed", seeds(2), indirect=True)
def test_regions_in_cuda(seed):
    run(6_000_000 + seed, "cuda", regions=True)
