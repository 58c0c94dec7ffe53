"""symop computes every benchmark workload correctly, at a reduced size."""

import pytest

from benchmarks.engines import with_symop
from benchmarks.engines.engine import Call
from benchmarks.reference import Reference
from benchmarks.workloads import WORKLOADS

SCALE, OTHER_SCALE = 0.037, 0.45


@pytest.mark.parametrize("name", WORKLOADS)
def test_static_shapes(name: str) -> None:
    workload = WORKLOADS[name]
    call = with_symop.build(workload, workload.inputs(SCALE))
    assert Reference(workload, SCALE).disagreement(call.results()) is None


@pytest.mark.parametrize("name", WORKLOADS)
def test_one_function_serves_any_batch(name: str) -> None:
    workload = WORKLOADS[name]
    function = with_symop.build(workload, workload.inputs(SCALE), any_batch=True).function
    for scale in (SCALE, OTHER_SCALE):
        call = Call(function, tuple(argument.value for argument in workload.inputs(scale).values()))
        assert Reference(workload, scale).disagreement(call.results()) is None
