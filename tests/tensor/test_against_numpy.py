"""Every function of symop.tensor gives NumPy's values, dtypes and shapes, and has the right gradients."""

import re

import pytest

import symop.tensor as st
from tests.tensor import array_cases, elementwise_cases
from tests.tensor.harness import Setting, check_gradients, check_values, each_setting

DIFFERENTIABLE = [elementwise_cases.SMOOTH, *array_cases.DIFFERENTIABLE]
TABLES = [
    *DIFFERENTIABLE,
    *elementwise_cases.BY_DTYPE,
    elementwise_cases.WEAK,
    *array_cases.OVER_DTYPES,
    array_cases.NOT_FINITE,
    array_cases.EMPTY,
    array_cases.LARGE,
]
GRADIENT_SETTINGS = [Setting("numpy", False, False), Setting("numpy", True, True), Setting("c", True, False)]


@each_setting
@pytest.mark.parametrize("table", TABLES, ids=str)
def test_values(table, setting):
    check_values(table, setting)


@pytest.mark.parametrize("setting", GRADIENT_SETTINGS, ids=str)
@pytest.mark.parametrize("table", DIFFERENTIABLE, ids=str)
def test_gradients(table, setting):
    check_gradients(table, setting)


def test_the_tables_cover_every_function():
    written = set(re.findall(r"\w+", " ".join(table.text for table in TABLES)))
    operators = """add subtract multiply divide floor_divide remainder negative positive invert
        left_shift right_shift bitwise_and bitwise_or bitwise_xor
        equal not_equal less_equal greater greater_equal"""
    declarations = "tensor scalar vector matrix tensor3 tensor4"
    covered = [
        getattr(st, name) for name in {*written, *operators.split(), *declarations.split()} & {*st.__all__}
    ]
    functions = [name for name in st.__all__ if callable(getattr(st, name)) and name.islower()]
    assert [name for name in functions if getattr(st, name) not in covered] == []
