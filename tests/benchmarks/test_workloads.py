"""symop computes every benchmark workload correctly, at a reduced size."""

import pytest

from benchmarks.engines import with_symop
from benchmarks.engines.engine import Call
from benchmarks.reference import Reference
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.training import Training, TrainingReference
from tests.tensor.harness import EXHAUSTIVE

SCALE, OTHER_SCALE = 0.037, 0.45
STEPS = [name for name, workload in WORKLOADS.items() if isinstance(workload, Training)]
GRADIENTS = [name for name in WORKLOADS if name not in STEPS]


@pytest.mark.parametrize("name", GRADIENTS if EXHAUSTIVE else GRADIENTS[::3])
def test_static_shapes(name: str) -> None:
    workload = WORKLOADS[name]
    call = with_symop.build(workload, workload.inputs(SCALE))
    assert Reference(workload, SCALE).disagreement(call.results()) is None


@pytest.mark.parametrize("name", GRADIENTS)
def test_one_function_serves_any_batch(name: str) -> None:
    workload = WORKLOADS[name]
    function = with_symop.build(workload, workload.inputs(SCALE), any_batch=True).function
    for scale in (SCALE, OTHER_SCALE):
        call = Call(function, tuple(argument.value for argument in workload.inputs(scale).values()))
        assert Reference(workload, scale).disagreement(call.results()) is None


@pytest.mark.parametrize("name", STEPS)
def test_training_steps(name: str) -> None:
    workload = WORKLOADS[name]
    reference = TrainingReference(workload, SCALE)
    for engine in sorted({"symop", "symop-any"} & set(workload.engines)):
        for build in workload.variants(engine).values():
            rotation = build(workload.inputs(SCALE))
            rotation.function()  # A check must not depend on the steps that were timed before it.
            results = rotation.results()
            assert reference.disagreement(results) is None
    if workload.inputs(SCALE).state:
        assert "the change in" in reference.disagreement([*results[:-1], results[-1] * 1.01])
    assert "step 0" in reference.disagreement([results[0] * float("nan"), *results[1:]])
