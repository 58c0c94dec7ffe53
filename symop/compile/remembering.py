"""Keeps compiled programs under the keys of their graphs, so that a later process need not run any pass."""

from __future__ import annotations

import hashlib
import importlib.util
import pickle
import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from symop.codegen.plan.twins import Numbering
from symop.compile.native import Manifest
from symop.compile.options import Options
from symop.compile.recipe import Fixed, Graph, Operation, Region, recipe_of
from symop.compile.signature import Signature
from symop.graph.lengths import sum_of, symbols_of
from symop.graph.nodes import Array
from symop.graph.op import Op
from symop.graph.registry import entry_of
from symop.loops import c_files
from symop.rewrite.assumptions import Assumptions
from symop.runtime import cache as disk

_IMPORTED = time.time()
#: A program is not kept if the constants that compiling made for it are larger.
_MOST_BYTES = 2**24


class _NoKeyError(Exception):
    """Something could change the program, and cannot be told from its graph."""


class Remembered:
    """The place in the cache of one variant of a function."""

    def __init__(self, key: str, constants: list[Array]) -> None:
        self._key, self._constants = key, constants

    @classmethod
    def of(cls, signature: Signature, assumptions: Assumptions, options: Options) -> Remembered | None:
        """None if there is an op or a rule of the user's, whose code could do anything.

        The key is the recipe that `save` would write, less names and lines: a function can be made from that
        alone. With it go the assumptions, the options, the toolchain and the code that compiles.
        """
        if not all(rule.built_in for rule in options.rules):
            return None
        recipe, numbering = recipe_of(signature, "list", None, {}), Numbering()
        try:
            own, ops = _own_digest(), list(map(_described, recipe.ops))
        except _NoKeyError:
            return None
        given = [*recipe.inputs, *recipe.shared]
        types = [
            (x.dtype, numbering(x.type.shape), numbering(tuple(map(assumptions, x.type.shape))))
            for x in given
        ]
        checks = [(r.kind, numbering((r.left, r.right))) for r in assumptions.checks]
        # Which of two equal lengths is kept, and so what is proved, goes by their order and their spelling.
        solved = [numbering(pair) for pair in assumptions.solved.items()]
        order = numbering(tuple(symbols_of(sum_of(n for x in given for n in x.type.shape))))
        lengths = types, checks, solved, order, numbering.parts
        graph = ops, _wiring(recipe.graph), recipe.updated, len(recipe.inputs), lengths
        asked = ([rule.name for rule in options.rules], sorted(options.excluded), options.toolchain)
        key = disk.make_key("graph", own, repr(asked), repr(graph))
        return cls(key, [op.data for op in recipe.ops if isinstance(op, Fixed)])

    def load(self) -> Manifest | None:
        """What was kept, if it is intact."""
        if (stored := disk.read(self._key)) is None:
            return None
        # The folder is private and the checksum holds, as for the libraries beside it.
        manifest: Manifest = pickle.loads(stored)
        constants = [self._constants[x] if isinstance(x, int) else x for x in manifest.constants]
        return replace(manifest, constants=constants)

    def keep(self, manifest: Manifest) -> None:
        """Stores a manifest, with the graph's own constants by their numbers."""
        numbers = {id(data): number for number, data in enumerate(self._constants)}
        constants: list[Any] = [numbers.get(id(data), data) for data in manifest.constants]
        if sum(x.nbytes for x in constants if not isinstance(x, int)) <= _MOST_BYTES:
            with suppress(OSError):
                next(disk.publish(self._key, pickle.dumps(replace(manifest, constants=constants))))


def _described(op: Operation) -> object:
    if isinstance(op, Fixed):
        digest = hashlib.sha256(op.data.ravel().view(np.uint8).data)
        return op.data.dtype.str, op.data.shape, digest.hexdigest()
    if isinstance(op, Region):
        return _described(op.op), list(map(_wiring, op.graphs))
    if not isinstance(op, Op) or (entry := entry_of(op)) is None:
        raise _NoKeyError
    return entry.name, entry.write(op)


def _wiring(graph: Graph) -> object:
    return [(step.op, step.inputs, len(step.names)) for step in graph.steps], graph.outputs


@cache
def _own_digest() -> str:
    """A hash of symop's source, and of the versions of what folds its constants."""
    digest = hashlib.sha256(f"{sys.version} {np.__version__} {_scipy_stamp()!r}".encode())
    for path in [*sorted(Path(__file__).parents[1].rglob("*.py")), *c_files.files().values()]:
        if path.stat().st_mtime > _IMPORTED:
            raise _NoKeyError  # This process may be running what the file held before.
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()


def _scipy_stamp() -> bytes:
    """Importing SciPy for its version would take longer than all the rest."""
    found = importlib.util.find_spec("scipy")
    return Path(found.origin).with_name("version.py").read_bytes() if found and found.origin else b""
