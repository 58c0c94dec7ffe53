"""The tables of the op suite, on the device. With SYMOP_EXHAUSTIVE_TESTS, each runs in every setting."""

from tests.tensor.harness import Setting, check_gradients, check_values
from tests.tensor.test_against_numpy import DIFFERENTIABLE, TABLES, each_case

SETTINGS = [Setting("cuda", optimize, static) for optimize in (True, False) for static in (False, True)]
FOR_VALUES = {
    Setting("cuda", True, False): "smooth sums gathers sorts float32 bool int8 int64 uint64 empty large",
    Setting("cuda", True, True): """stretched-at-call-time statistics masked views joins pads slices creation
        special windows products einsums int32-float32 arrays-of-bool not-finite""",
}
FOR_GRADIENTS = {Setting("cuda", True, True): "gathers"}


@each_case(TABLES, FOR_VALUES, SETTINGS)
def test_values(device, table, setting):
    check_values(table, setting)


@each_case(DIFFERENTIABLE, FOR_GRADIENTS, SETTINGS)
def test_gradients(device, table, setting):
    check_gradients(table, setting)
