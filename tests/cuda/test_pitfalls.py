"""The faults that users of other compilers have reported, on the device."""

import inspect
from functools import partial

import pytest

import symop as so
from tests import test_pitfalls
from tests.tensor.harness import EXHAUSTIVE

CASES = [
    test
    for name, test in vars(test_pitfalls).items()
    if name.startswith("test_") and list(inspect.signature(test).parameters) == ["function"]
]


@pytest.mark.parametrize("optimize", [True, False] if EXHAUSTIVE else [True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__.removeprefix("test_"))
def test_pitfall(device, case, optimize):
    case(partial(so.function, target="cuda", optimize=optimize))
