from functools import partial

import pytest

import symop as so

SETTINGS = {
    "c": {},
    "c-as_written": {"optimize": False},
    "c-no_loop_rules": {"exclude": ["loops"]},
    "numpy": {"target": "numpy"},
    "numpy-as_written": {"target": "numpy", "optimize": False},
}


@pytest.fixture(params=SETTINGS)
def function(request):
    return partial(so.function, **SETTINGS[request.param])
