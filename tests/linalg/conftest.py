"""Gives each test the same random numbers, whichever tests ran before it."""

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _restart_the_module_s_generator(request):
    if rng := getattr(request.module, "rng", None):
        rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
