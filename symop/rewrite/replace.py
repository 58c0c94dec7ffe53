"""Substitution in a user's graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from symop.graph.dtypes import is_integer
from symop.graph.errors import ArgumentError, DTypeError, InvalidValueError, RankError
from symop.graph.lengths import Length, Symbol, Symbolic, at_most
from symop.graph.nodes import Variable
from symop.graph.origin import located
from symop.graph.reliance import resizing
from symop.graph.requirements import describe
from symop.graph.traversal import leaves, rebuild
from symop.tensor.checks import check
from symop.tensor.elemwise import coerce, result_type
from symop.tensor.inputs import as_tensor
from symop.tensor.scalars import maximum
from symop.tensor.variable import is_weak
from symop.tensor.views import specify_shape


def as_pairs(pairs: Any, what: str) -> dict[Variable, Any]:
    """A dict or pairs keyed by variables, as a dict."""
    result: dict[Variable, Any] = {}
    if not isinstance(pairs, Iterable) or isinstance(pairs, Variable):
        raise ArgumentError(located(f"{what} must be a dict, or a list of pairs"))
    for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], Variable):
            raise ArgumentError(located(f"{what} must pair variables with their new values"))
        if pair[0] in result:
            raise ArgumentError(located(f"{describe(pair[0])} appears twice in {what}"))
        result[pair[0]] = pair[1]
    return result


def fitted(old: Any, new: Any, role: str, lengths: dict[Length, Any]) -> Any:
    """`new` as a variable that can stand for `old`: of its dtype and rank, and with its static lengths.

    `lengths` has a variable for each symbol that other tensors share, and gains those met first here.
    """
    new = coerce(new, old.dtype) if is_weak(new) and result_type(old, new) == old.dtype else as_tensor(new)
    if new.dtype != old.dtype:
        raise DTypeError(located(f"{describe(old)} is {old.dtype}, but its {role} is {new.dtype}"))
    if new.ndim != old.ndim:
        raise RankError(located(f"{describe(old)} has rank {old.ndim}, but its {role} has rank {new.ndim}"))
    shape = [
        lengths.setdefault(n, own) if isinstance(n, Symbol) else n if isinstance(n, int) else None
        for n, own in zip(old.type.shape, new.shape, strict=True)
    ]
    return specify_shape(new, shape)


def _is_count(x: Variable) -> bool:
    """Whether `x` holds a length that is not static and cannot be negative. Slices count on that."""
    return isinstance(x.type.value, Symbolic) and at_most(0, x.type.value)


def graph_replace(outputs: Any, replacements: Any) -> Any:
    """`outputs` (a variable, or a list, tuple or dict of them) with old variables replaced by new ones.

    The replacements are made all at once, and not inside each other. The original graph is unchanged.
    """
    if isinstance(outputs, Mapping):
        return dict(zip(outputs, graph_replace(list(outputs.values()), replacements), strict=True))
    if not isinstance(outputs, list | tuple):
        return graph_replace([outputs], replacements)[0]
    pairs = as_pairs(replacements, "the replacements")
    roots = [as_tensor(x) for x in outputs]
    # The graph was built knowing that lengths with one symbol are equal, so they have to stay equal.
    staying: list[Any] = [x for x in leaves(roots, pairs) if x not in pairs]
    lengths = {n: own for x in staying for n, own in zip(x.type.shape, x.shape, strict=True)}
    pairs = {old: fitted(old, new, "replacement", lengths) for old, new in pairs.items()}
    changed = [
        old for old, new in pairs.items() if old.type.value is None or old.type.value != new.type.value
    ]
    for old in changed:
        if old.relied_on:
            message = f"{describe(old)} cannot be replaced: a graph was built for its value. Make it an input"
            raise InvalidValueError(located(message))
        if _is_count(old) and not _is_count(new := pairs[old]):
            message = f"{describe(old)} is a length, so its replacement cannot be negative"
            pairs[old] = check(maximum(new, 0), new >= 0, message)
    with resizing(any(is_integer(old.dtype) and not old.ndim for old in changed)):
        results = rebuild(roots, pairs)
    return tuple(results) if isinstance(outputs, tuple) else results
