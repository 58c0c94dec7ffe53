"""The tables of the op suite, on the device."""

import pytest

from tests.tensor.harness import EXHAUSTIVE, Setting, check_gradients, check_values
from tests.tensor.test_against_numpy import DIFFERENTIABLE, TABLES

SETTINGS = [Setting("cuda", optimize, static) for optimize in (True, False) for static in (False, True)]
FOR_VALUES = {
    Setting("cuda", True, False): None,
    Setting("cuda", True, True): "sums gathers large",
}
FOR_GRADIENTS = {Setting("cuda", True, True): "gathers"}


def _each(tables, selection):
    pairs = [
        (table, setting)
        for table in tables
        for setting in SETTINGS
        if EXHAUSTIVE or (names := selection.get(setting, "")) is None or table.name in names.split()
    ]
    return pytest.mark.parametrize(("table", "setting"), pairs, ids=str)


@_each(TABLES, FOR_VALUES)
def test_values(device, table, setting):
    check_values(table, setting)


@_each(DIFFERENTIABLE, FOR_GRADIENTS)
def test_gradients(device, table, setting):
    check_gradients(table, setting)
