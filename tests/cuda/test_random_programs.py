"""The random programs of tests/fuzz, on the device. Odd packs run lanes, warps and blocks in reverse."""

from tests.fuzz.campaign import PACK
from tests.fuzz.test_random_programs import run, some_packs


@some_packs(3995, 10, 65)
def test_cuda_target(seeds, _emulator, device):
    if _emulator is not None:
        _emulator.reverse = seeds[0] // PACK % 2 == 1
    run(seeds, target="cuda")
