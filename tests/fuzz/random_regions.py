"""Steps that put other random steps inside a scan, a while loop or a cond."""

from contextlib import contextmanager

import symop as so
import symop.tensor as st
from tests.fuzz.random_graphs import CALLS, Value, largest
from tests.fuzz.random_steps import BINARY, STEPS, random_case

MOST_STEPS, MOST_ELEMENTS = 9, 40_000


def case_with_regions(seed):
    return random_case(seed, 1, STEPS + REGIONS * 7)


@contextmanager
def inside(b):
    """Afterwards, of the values made meanwhile only the new inputs can be used."""
    outer, outputs = b.values[:], len(b.case.outputs)
    b.depth += 1
    yield
    b.depth -= 1
    known = {id(value) for value in outer}
    b.values = [*(leaf for leaf in b.leaves if id(leaf) not in known), *outer]
    del b.case.outputs[outputs:]


def grown(b, starts):
    """`starts`, and the values that a few random steps make of them and of what is outside."""
    b.values += starts
    made = list(starts)
    for _ in range(b.random.randint(0, 4)):
        step = b.choice(REGIONS if b.depth < 2 and b.chance(0.15) else STEPS)
        if (value := step(b, b.choice(made) if b.chance(0.8) else b.pick())) is not None:
            b.values.append(value)
            made.append(value)
    return made


def shaped_like(b, model, made):
    """A variable that can stand for `model`, from the values in `made`."""
    x, same = model.variable, [value.variable for value in made if value.axes == model.axes]
    if b.chance(0.3):
        return b.choice(same).astype(x.dtype)
    other = b.as_float(same[-1] if b.chance(0.6) else made[-1].variable.sum() / largest(made[-1].axes))
    if not model.is_float:
        return (other > 0).astype(x.dtype) ^ x
    return (x + other if b.chance(0.3) else st.tanh(b.choice(BINARY)(x, other))).astype(x.dtype)


def _carries(b, x):
    others = [b.exactly(x.axes) if b.chance(0.5) else b.pick() for _ in range(b.choice([0, 1, 2]))]
    return [value for value in (x, *others) if largest(value.axes) <= MOST_ELEMENTS]


def _like(models, variables):
    return [Value(variable, model.axes) for variable, model in zip(variables, models, strict=True)]


def _one_of(b, results):
    b.values += results
    return b.choice(results) if results else None


def scan(b, x):
    def is_sequence(value):
        return value.axes and min(value.axes[0]) > 0 and max(value.axes[0]) <= MOST_STEPS

    starts, sequence = _carries(b, x), b.pick(is_sequence)
    if sequence is None or b.chance(0.4):
        steps = (b.random.randint(1, 5),) * CALLS if b.chance(0.5) else (5, 2, 1)
        sequence = b.leaf([steps, *(x.axes if starts and len(x.axes) < 4 and b.chance(0.7) else ())])
    ys = []

    def step(carry, element):
        with inside(b):
            carries = _like(starts, carry)
            made = grown(b, [*carries, Value(element, sequence.axes[1:], sequence.exact)])
            small = [value for value in made if len(value.axes) < 4 and largest(value.axes) <= MOST_ELEMENTS]
            ys.extend(small[-1:] + b.random.sample(small, min(len(small), b.choice([0, 1]))))
            return [shaped_like(b, c, made) for c in carries], [y.variable for y in ys]

    finals, stacks = so.scan(step, [s.variable for s in starts], sequence.variable, reverse=b.chance(0.3))
    stacked = [Value(stack, (sequence.axes[0], *y.axes)) for stack, y in zip(stacks, ys, strict=True)]
    return _one_of(b, _like(starts, finals) + stacked)


def while_loop(b, x):
    if not (starts := _carries(b, x)):
        return None
    limit = abs(b.leaf((), "int64").variable) % 4

    def body(carry):
        with inside(b):
            carries = _like(starts, carry[1])
            made = grown(b, carries)
            return carry[0] + 1, [shaped_like(b, c, made) for c in carries]

    init = st.constant(0, dtype="int64"), [s.variable for s in starts]
    _, finals = so.while_loop(lambda carry: carry[0] < limit, body, init, max_steps=b.choice([2, 5]))
    return _one_of(b, _like(starts, finals))


def cond(b, x):
    if not (models := _carries(b, x)):
        return None

    def branch():
        with inside(b):
            made = grown(b, models)
            return [shaped_like(b, model, made) for model in models]

    chooser = b.pick(lambda value: value.exact and not value.axes) or b.leaf(())
    return _one_of(b, _like(models, so.cond(chooser.variable > 0, branch, branch)))


REGIONS = [scan, scan, while_loop, cond]
