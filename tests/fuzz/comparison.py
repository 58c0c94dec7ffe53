"""Checks a compiled case against the unrewritten graph in NumPy, and shrinks one that fails."""

from dataclasses import replace

import numpy as np

import symop as so
from symop.graph.traversal import leaves
from tests.fuzz.error_bounds import bounded_values
from tests.fuzz.random_graphs import CALLS
from tests.helpers import POISONS, poison_workspaces

# The bounds are first-order, and a rewrite may take other steps than those that they were worked out for.
MARGIN = 2


def options_for(seed, target):
    """Mostly the defaults, and now and then with a part of the pipeline off."""
    unusual = {7: {"exclude": "fusion"}, 11: {"exclude": "inplace"}, 15: {"optimize": False}}
    return {"target": target, **(unusual.get(seed % 16, {}) if target != "numpy" else {})}


def check_case(case, **options):
    """Raises unless every call agrees. Returns, for each result, the share of it that was checked closely."""
    f = so.function(case.inputs, case.outputs, updates=case.updates, **options)
    reference = so.function(case.inputs, case.outputs, updates=case.updates, target="numpy", optimize=False)
    shares = []
    for call in range(CALLS):
        given = {x: arrays[call] for x, arrays in case.values.items()}
        found = _checked_call(case, f, reference, given, shares, f"call {call}")
        # A GPU's atomic additions come in any order.
        for byte in () if "so_atomic(&" in f.source else POISONS:
            poison_workspaces(f, byte)
            for position, (first, again) in enumerate(zip(found, _call(case, f, given), strict=True)):
                assert first.tobytes() == again.tobytes(), f"call {call}: result {position} does not repeat"
        if case.updates and call == 1:
            # Once more, from the state that the function itself left.
            given |= {x: x.get_value() for x in case.updates}
            _checked_call(case, f, reference, given, shares, "the call after call 1", reset=False)
    return shares


def _call(case, f, given, reset=True):
    """The outputs, and then the updated values."""
    shared = [x for x in given if isinstance(x, so.tensor.SharedVariable)]
    for x in shared if reset else ():
        x.set_value(given[x])
    arguments = [given[x].copy() for x in case.inputs]
    results = f(*arguments)
    for x, argument in zip(case.inputs, arguments, strict=True):
        assert argument.tobytes() == given[x].tobytes(), f"the argument {x} was written"
        assert not any(np.may_share_memory(argument, y) for y in results), f"a result is a view of {x}"
    for x in shared:
        assert x in case.updates or x.get_value().tobytes() == given[x].tobytes(), f"{x} was written"
    return [*results, *(x.get_value() for x in case.updates)]


def _checked_call(case, f, reference, given, shares, label, reset=True):
    found, expected = _call(case, f, given, reset), _call(case, reference, given)
    bounded = bounded_values([*case.outputs, *case.updates.values()], given)
    for position, (ours, theirs, (direct, bound)) in enumerate(zip(found, expected, bounded, strict=True)):
        # The reference shares the handling of lengths with every target, so it is checked as well.
        _compare(theirs, direct, bound, f"{label}: the reference's result {position}")
        _compare(ours, theirs, bound, f"{label}: result {position}")
        if theirs.size:
            scale = np.median(abs(theirs.astype(np.float64)))
            shares.append(np.mean(bound <= 0.01 * np.maximum(scale, abs(theirs.astype(np.float64)))))
    return found


def _compare(found, expected, bound, label):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), f"{label} has the wrong type"
    with np.errstate(all="ignore"):
        right = (found == expected) | ((found != found) & (expected != expected)) | np.isinf(bound)
        if found.dtype.kind == "f":
            right |= abs(found.astype(np.float64) - expected) <= MARGIN * bound
    if not right.all():
        at = tuple(np.argwhere(~right)[0].tolist())
        raise AssertionError(
            f"{label}, of shape {found.shape}, is wrong in {np.sum(~right)} places: at {at} it is "
            f"{found[at]!r}, not {expected[at]!r} within {np.broadcast_to(bound, found.shape)[at]:.3g}"
        )


def failure(case, **options):
    """The error that checking a case raises, or None."""
    try:
        check_case(case, **options)
    except Exception as error:
        return error
    return None


def shrink(case, **options):
    """A part of a failing case that fails in the same way, and no part of which does."""
    kind = type(failure(case, **options))
    while smaller := next((c for c in _parts(case) if type(failure(c, **options)) is kind), None):
        case = smaller
    return case


def _parts(case):
    roots = [*((None, y) for y in case.outputs), *case.updates.items()]
    size = len(roots) // 2
    while size:
        for start in range(0, len(roots), size):
            yield _with_roots(case, roots[:start] + roots[start + size :])
        size //= 2
    for position, (target, y) in enumerate(roots):
        operands = [x for x in y.owner.inputs if x.owner and x.type.value is None] if y.owner else []
        for x in operands if target is None else [y]:
            yield _with_roots(case, [*roots[:position], (None, x), *roots[position + 1 :]])


def _with_roots(case, roots):
    updates = {target: y for target, y in roots if target is not None}
    used = {*leaves([y for _, y in roots]), *updates}
    return replace(
        case,
        inputs=[x for x in case.inputs if x in used],
        outputs=[y for target, y in roots if target is None],
        updates=updates,
        values={x: arrays for x, arrays in case.values.items() if x in used},
    )
