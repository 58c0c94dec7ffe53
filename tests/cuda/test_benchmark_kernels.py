"""The kernels of every benchmark but the whole networks build for the A100 and H100, and spill nothing."""

import functools

import numpy as np
import pytest

from benchmarks import place
from benchmarks.engines import with_symop
from benchmarks.gpu import SCALES
from benchmarks.workloads import WORKLOADS
from benchmarks.workloads.training import Training
from benchmarks.workloads.workload import Draw
from tests.cuda.resources import has_compiler, resource_usage

pytestmark = pytest.mark.skipif(not has_compiler(), reason="needs NVRTC or nvcc")

# Some workloads differ only in their data.
usage_of = functools.cache(resource_usage)


class Shapes(Draw):
    """Arguments of the full size that take no memory, since only their types decide the program."""

    def normal(self, *shape, **_):
        return np.broadcast_to(np.zeros((), self.dtype), shape)

    probabilities = coins = normal

    def indices(self, count, below):
        return np.broadcast_to(np.int64(0), count)


def compiled(workload):
    scale = SCALES[workload.name]
    if not isinstance(workload, Training):
        return with_symop.value_and_gradients(workload, workload.arguments(Shapes(workload.dtype, scale)))
    # A shared variable does take memory, so a table has few rows here.
    data = workload.arguments(Shapes(workload.dtype, 0.01 if workload.enlarged else scale))
    (build,) = workload.builders("symop").values()
    return build(data).step


@pytest.mark.parametrize("name", [name for name, each in WORKLOADS.items() if not getattr(each, "native", 0)])
def test_no_spills(name, monkeypatch):
    monkeypatch.setenv(place.VARIABLE, "cuda")
    source = compiled(WORKLOADS[name]).source
    for architecture in (80, 90):
        usage = usage_of(source, architecture)
        assert usage
        assert not {kernel: used for kernel, used in usage.items() if used.spills}, f"sm_{architecture}"
