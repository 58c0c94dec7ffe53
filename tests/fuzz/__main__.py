"""The long run of the property test, and the way to look into a seed that failed.

python -m tests.fuzz [FIRST:STOP] [PYTEST OPTIONS]    runs a range of seeds
python -m tests.fuzz SEED [c | cuda | numpy] [regions]       shrinks the case of one seed, and shows it
"""

import contextlib
import os
import sys
import traceback

import pytest

import symop as so
from tests.cuda.emulator import emulated
from tests.fuzz.comparison import failure, options_for, shrink
from tests.fuzz.random_regions import case_with_regions
from tests.fuzz.random_steps import random_case

LONG_RUN = "0:400"


def run(seeds=LONG_RUN, *options):
    os.environ["FUZZ_SEEDS"] = seeds
    # A sanitiser writes its report straight to the descriptor, just before it ends the process.
    here = os.path.dirname(__file__)
    on_device = os.path.join(here, os.pardir, "cuda", "test_random_graphs.py")
    sys.exit(pytest.main([here, on_device, "-v", "--capture=sys", *options]))


def show(seed, target="c", regions=None):
    case, options = (case_with_regions if regions else random_case)(int(seed)), options_for(int(seed), target)
    if failure(case, **options) is None:
        return print(f"seed {seed} passes")
    case = shrink(case, **options)
    traceback.print_exception(failure(case, **options), limit=-4, file=sys.stdout)
    print(f"options: {options}")
    for x, arrays in case.values.items():
        print(f"{x!r} has shapes {[array.shape for array in arrays]}")
    print("updated:", *case.updates)
    print(so.function(case.inputs, case.outputs, updates=case.updates, target="numpy").source)
    if target != "numpy":
        print(so.function(case.inputs, case.outputs, updates=case.updates, **options).source)
    sys.exit(1)


with emulated() if "cuda" in sys.argv else contextlib.nullcontext():
    (show if sys.argv[1:] and sys.argv[1].isdecimal() else run)(*sys.argv[1:])
