"""Whatever is done to a file, it is refused with a FormatError, or it loads and stays in bounds.

FUZZ_FILES chooses the seeds, as in `FUZZ_FILES=0:1000`. With it, forgeries that load are also run in C.
"""

import itertools
import math
import os
import random
import shutil
import signal
from contextlib import contextmanager

import numpy as np
import pytest

import symop as so
from symop.graph.lengths import typical
from symop.graph.region import nested_nodes
from tests.saving.crafting import document_of, forge
from tests.saving.exhibits import EXHIBITS, arguments, function_of
from tests.saving.mutations import damaged, mutated

LONG = "FUZZ_FILES" in os.environ
SEEDS = range(*map(int, os.environ.get("FUZZ_FILES", "0:6").split(":")))
_ONE_IN_C = 10


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name in EXHIBITS:
        function_of(name, target="numpy").save(folder / name)
    return folder


def test_damaged_bytes_are_refused_or_change_nothing(originals, tmp_path):
    whole, path, refused = (originals / "constants").read_bytes(), tmp_path / "damaged", 0
    so.load(originals / "constants", target="numpy").save(path)
    meaning, seeds = path.read_bytes(), range(20 * SEEDS.start, 20 * SEEDS.stop)
    for seed in seeds:
        path.write_bytes(damaged(whole, random.Random(seed)))
        try:
            so.load(path, target="numpy").save(path)
        except so.FormatError:
            refused += 1
        else:
            assert path.read_bytes() == meaning, f"seed {seed}"
    assert refused > len(seeds) / 2


class EndlessError(BaseException):
    """A forgery may well hold a loop that never ends."""


@contextmanager
def patience():
    def give_up(*_):
        raise EndlessError

    handler = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, 5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)


def arguments_for(function, seed):
    """The exhibits' arguments in the types that the forgery declares, at times with wild integers."""
    lengths, values = {}, []
    for x, model in zip(function.inputs, [*arguments().values()] * 2, strict=False):
        model = model * 40 - 3 if seed % 4 == 0 and model.dtype == np.int64 else model
        sizes = (*model.shape, *[2] * x.ndim)
        shape = [
            n if isinstance(n, int) else lengths.setdefault(n, m)
            for n, m in zip(x.type.shape, sizes, strict=False)
        ]
        values.append(np.resize(model, shape).astype(x.dtype))
    return values


def outcome(function, seed):
    """The results, or the error of a check. NumPy's own errors, and OpError, mean that an op overreached."""
    try:
        return function(*arguments_for(function, seed))
    except so.OpError as error:
        # With a count that is wrong but not too large, C pads the positions with zeros.
        if "nonzero.perform" not in str(error):
            raise
        return error
    except (so.SymopError, MemoryError) as error:
        return error


def is_vast(function):
    variables = [*function.inputs, *(y for node in nested_nodes(function.graph) for y in node.outputs)]
    return any(math.prod(max(typical(n), 1) for n in y.type.shape) > 2**45 for y in variables)


def try_forgery(original, path, seed):
    """Whether the forgery of this seed ran to its end."""
    shutil.copy(original, path)
    forge(path, {"graph.json": mutated(document_of(original), random.Random(f"{original.name}{seed}"))})
    try:
        function = so.load(path, target="numpy")
    except so.FormatError:
        return False
    if is_vast(function):
        return False
    try:
        with patience():
            expected = outcome(function, seed)
    except EndlessError:
        return False
    if LONG and seed % _ONE_IN_C == 0:
        found = outcome(so.load(path), seed)
        assert isinstance(expected, so.OpError) or isinstance(found, Exception) == isinstance(
            expected, Exception
        )
    return not isinstance(expected, Exception)


def test_forgeries_are_refused_or_stay_in_bounds(originals, tmp_path):
    finished = 0
    for seed, name in itertools.product(SEEDS, EXHIBITS):
        try:
            finished += try_forgery(originals / name, tmp_path / "forged", seed)
        except Exception as error:
            error.add_note(f"in {name}; to rerun it: FUZZ_FILES={seed}:{seed + 1} pytest {__file__}")
            raise
    assert finished >= len(SEEDS) // 2, "too few forgeries got as far as running"
