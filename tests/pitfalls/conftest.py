"""Small inputs for the kinds of fault that a tensor compiler is prone to, each with its right answer.

A test here whose only parameter is `function` also runs on the device, from tests/cuda/test_pitfalls.py.
"""

from functools import partial

import pytest

import symop as so
from tests.helpers import TARGETS


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["rewritten", "as_written"])
def function(request, target):
    return partial(so.function, target=target, optimize=request.param)
