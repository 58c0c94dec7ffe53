"""The cases of tests/pitfalls, on the device."""

import importlib
import inspect
from functools import partial
from pathlib import Path

import pytest

import symop as so
from tests.tensor.harness import EXHAUSTIVE

CASES = [
    test
    for path in sorted((Path(__file__).parents[1] / "pitfalls").glob("test_*.py"))
    for name, test in vars(importlib.import_module(f"tests.pitfalls.{path.stem}")).items()
    if name.startswith("test_") and list(inspect.signature(test).parameters) == ["function"]
]


@pytest.mark.parametrize("optimize", [True, False] if EXHAUSTIVE else [True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__.removeprefix("test_"))
def test_pitfall(device, case, optimize):
    case(partial(so.function, target="cuda", optimize=optimize))
