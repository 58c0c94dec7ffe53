"""The device that the CUDA tests run on: the emulator, or with --gpu a real one."""

import pytest

from symop.runtime.cuda.driver import get_device
from tests.cuda.emulator import emulated


@pytest.fixture(scope="session")
def _emulator(request):
    if request.config.getoption("--gpu"):
        yield None
    else:
        with emulated() as stand_in:
            yield stand_in


@pytest.fixture(scope="session")
def device(_emulator):
    return get_device()


@pytest.fixture(autouse=True)
def _isolate(request):
    """Keeps one test's settings, injected failures and faults from the next."""
    if "_emulator" not in request.fixturenames or (stand_in := request.getfixturevalue("_emulator")) is None:
        yield
        return
    stand_in.reset()
    with stand_in.settings():
        yield
    stand_in.reset()
    if fault := stand_in.take_fault():
        pytest.fail(f"the device faulted: {fault}", pytrace=False)


@pytest.fixture
def stand_in(_emulator, device):
    """The stand-in driver's counters and controls."""
    if _emulator is None:
        pytest.skip("needs the stand-in driver")
    return _emulator


@pytest.fixture(params=["forward", "reverse"])
def order(request, _emulator, device):
    """Runs the test with lanes, warps and blocks in each order. A real GPU chooses its own."""
    if _emulator is not None:
        _emulator.reverse = request.param == "reverse"
    return request.param
