"""The steps by which a random graph grows. Each takes a value, and returns a new one or None."""

import math

import symop as so
import symop.tensor as st
from tests.fuzz.random_graphs import CALLS, FLOATS, INTEGERS, ONE, Builder, Case, Value, largest

STEPS = []
STOPPED = "stopped"


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def random_case(seed, graphs=3, steps=STEPS):
    """Several unrelated graphs as one case, so that they share the cost of compiling."""
    case = Case()
    for number in range(graphs):
        builder = Builder(f"{seed}/{number}")
        builder.leaf(builder.main_axes, builder.dtype if builder.chance(0.9) else builder.choice(INTEGERS))
        for _ in range(builder.random.randint(2, 12)):
            value = builder.choice(steps)(builder, builder.pick())
            if value is not None:
                assert value.variable.ndim == len(value.axes)
                builder.values.append(value)
        case.extend(builder.finish())
    return case


def _position(b, x, least=0):
    """An axis of `x` that is never shorter than `least`, or None."""
    found = [a for a, sizes in enumerate(x.axes) if min(sizes) >= least]
    return b.choice(found) if found else None


def _with(axes, position, *new):
    return (*axes[:position], *new, *axes[position + 1 :])


def _at(position, item):
    return (*[slice(None)] * position, item)


def _stopped(x):
    result = so.stop_gradient(x)
    result.name = STOPPED
    return result


# Each keeps values of moderate size finite, so that the error bounds stay tight.
UNARY = [
    st.tanh, st.sin, st.cos, st.sigmoid, st.softplus, st.negative, st.abs, st.erf, st.arctan,
    lambda x: st.exp(-abs(x)), lambda x: st.log(1 + x * x), lambda x: st.sqrt(x * x + 1),
    lambda x: st.log(1 + st.exp(st.tanh(x))), lambda x: 1 / (1 + st.exp(st.sin(x))),
    lambda x: st.exp(st.cos(x)) - 1, lambda x: st.maximum(x, 0), lambda x: st.clip(x, -1, 0.5),
    lambda x: 0.3 * x, lambda x: x / 4 - 1, lambda x: -(2 * x) * 0.25, lambda x: x**2, lambda x: x * x + x,
    lambda x: (abs(x) + 1) ** -1.5, _stopped,
]  # fmt: skip
BINARY = [
    st.add, st.add, st.subtract, st.subtract, st.multiply, st.multiply, st.multiply, st.maximum, st.minimum,
    lambda x, y: x / (1 + y * y), lambda x, y: 0.5 * x - 2 * y, lambda x, y: x * y + x, st.logaddexp,
]  # fmt: skip
WHOLE = [
    st.add, st.multiply, st.maximum, st.floor_divide, st.remainder, st.bitwise_and, st.bitwise_xor,
    st.less, st.equal,
]  # fmt: skip


@step(7)
def unary(b, x):
    return Value(b.choice(UNARY)(b.as_float(x.variable)), x.axes)


@step(10)
def binary(b, x):
    y = b.partner(x.axes)
    operands = [x.variable, y.variable][:: b.choice([1, -1])]
    if x.is_float or y.is_float:
        return Value(b.choice(BINARY)(*operands), x.axes)
    return Value(b.choice(WHOLE)(*operands), x.axes, x.exact and y.exact)


@step(1)
def outer(b, x):
    if len(x.axes) > 3:
        return None
    new, position = b.axis(x.axes), b.random.randint(0, len(x.axes))
    axes = (*x.axes[:position], new, *x.axes[position:])
    y = b.leaf([new if a == position else b.choice([ONE, sizes]) for a, sizes in enumerate(axes)], b.dtype)
    return Value(b.choice(BINARY)(st.expand_dims(b.as_float(x.variable), position), y.variable), axes)


@step(2)
def convert(b, x):
    if x.is_float and b.chance(0.6):
        return Value(x.variable.astype(b.choice(FLOATS)), x.axes)
    if x.is_float:
        whole = st.floor(st.clip(x.variable * 3, 0, 100)) if b.chance(0.5) else x.variable > 0.1
        return Value(whole.astype(b.choice(INTEGERS)), x.axes, x.exact)
    return Value(x.variable.astype(b.choice(FLOATS + INTEGERS)), x.axes, x.exact)


@step(3)
def choose(b, x):
    condition, y = b.partner(x.axes), b.partner(x.axes)
    test = condition.variable if condition.variable.dtype == "bool" else condition.variable > 0.25
    choices = [x.variable, y.variable if b.chance(0.7) else 1][:: b.choice([1, -1])]
    return Value(st.where(test, *choices), x.axes, x.exact and y.exact and condition.exact)


@step(1)
def count_along(b, x):
    if (position := _position(b, x)) is None:
        return None
    ramp = st.arange(x.variable.shape[position])[(..., *[None] * (len(x.axes) - 1 - position))]
    return Value(b.choice([lambda: x.variable + ramp % 3, lambda: x.variable * (ramp < 5)])(), x.axes)


@step(7)
def reduction(b, x):
    axes = tuple(a for a in range(len(x.axes)) if b.chance(0.4)) or (_position(b, x),)
    if not x.axes:
        return None
    reduced = [x.axes[a] for a in axes]
    functions = [st.sum] * 4
    if all(map(min, reduced)):
        functions += [st.mean, st.max, st.min, st.var, st.logsumexp] if x.is_float else [st.max, st.any]
        if len(axes) == 1 and (x.exact or x.variable.dtype == "float64"):
            functions.append(lambda v, axes, keepdims: st.argmax(v, axes[0], keepdims=keepdims))
    if largest(reduced) < 10:
        functions.append(st.prod)
    keep = b.chance(0.5)
    left = [ONE if a in axes else sizes for a, sizes in enumerate(x.axes) if keep or a not in axes]
    result = Value(b.choice(functions)(x.variable, axes, keepdims=keep), tuple(left))
    if keep and b.chance(0.6):
        b.values.append(result)
        return Value(b.choice(BINARY)(b.as_float(x.variable), b.as_float(result.variable)), x.axes)
    return result


@step(2)
def normalize(b, x):
    if (position := _position(b, x, 1)) is None:
        return None
    v = b.as_float(x.variable)
    if b.chance(0.5):
        return Value(b.choice([st.softmax, st.log_softmax])(v, position), x.axes)
    # Spelled out, and now and then with a maximum that does not cancel.
    shifted = v - v.max(position if b.chance(0.8) else _position(b, x, 1), keepdims=True)
    total = st.exp(shifted).sum(position, keepdims=True)
    forms = [lambda: st.exp(shifted) / total, lambda: shifted - st.log(total), lambda: v - st.log(total)]
    return Value(b.choice(forms)(), x.axes)


@step(4)
def transpose(b, x):
    order = b.random.sample(range(len(x.axes)), len(x.axes))
    return Value(st.transpose(x.variable, order), tuple(x.axes[a] for a in order), x.exact)


@step(3)
def reshape(b, x):
    if (position := _position(b, x)) is None:
        return Value(x.variable[None], (ONE,), x.exact)
    shape, sizes = x.variable.shape, x.axes[position]
    factors = [k for k in (2, 3, 4, 5, 8, 16) if all(n % k == 0 for n in sizes)]
    if factors and len(x.axes) < 4 and b.chance(0.5):
        k, order = b.choice(factors), b.choice([1, -1])
        lengths, axes = [shape[position] // k, k], [tuple(n // k for n in sizes), (k,) * CALLS]
        new = _with(shape, position, *lengths[::order]), _with(x.axes, position, *axes[::order])
    elif position + 1 < len(x.axes) and b.chance(0.8):
        merged = tuple(m * n for m, n in zip(sizes, x.axes[position + 1], strict=True))
        new = (
            (*shape[:position], shape[position] * shape[position + 1], *shape[position + 2 :]),
            (*x.axes[:position], merged, *x.axes[position + 2 :]),
        )
    else:
        new = shape[::-1], x.axes[::-1]
    return Value(x.variable.reshape(new[0]), new[1], x.exact)


def _some_slice(b, x):
    """A random basic index for `x`, and the axes that it leaves."""
    index, axes = [], []
    for sizes in x.axes:
        part = slice(None)
        if min(sizes) and b.chance(0.12):
            index.append(b.random.randrange(-min(sizes), min(sizes)))
            continue
        if b.chance(0.6):
            start, stop = b.choice([None, None, 1, 2, 3, -9]), b.choice([None, None, -1, -2, 20])
            stride = b.choice([1, 1, 1, 2, 3, -1, -1, -2, 7])
            part = slice(start, stop, stride) if stride > 0 else slice(stop, start, stride)
        index.append(part)
        axes.append(tuple(len(range(n)[part]) for n in sizes))
    return tuple(index), tuple(axes)


@step(4)
def take_slice(b, x):
    index, axes = _some_slice(b, x)
    return Value(x.variable[index], axes, x.exact)


@step(2)
def neighbours(b, x):
    if (position := _position(b, x)) is None:
        return None
    v, sizes = b.as_float(x.variable), x.axes[position]
    if b.chance(0.4):
        other = st.roll(v, b.choice([1, -3]), position) if b.chance(0.4) else st.flip(v, position)
        return Value(b.choice(BINARY)(v, other), x.axes)
    result = b.choice(BINARY)(v[_at(position, slice(1, None))], v[_at(position, slice(-1))])
    return Value(result, _with(x.axes, position, tuple(max(n - 1, 0) for n in sizes)))


def _write(b, x, index, axes):
    values = b.partner(axes, x.variable.dtype)
    place, sets = x.variable.at[index], b.chance(0.5)
    return Value(
        (place.set if sets else place.add)(values.variable), x.axes, sets and x.exact and values.exact
    )


@step(3)
def update_slice(b, x):
    return _write(b, x, *_some_slice(b, x))


def _some_indices(b, x):
    """Random index arrays for one or two neighbouring axes of `x`, and the axes that they give."""
    if (position := _position(b, x, 1)) is None:
        return None, None
    count = 2 if position + 1 < len(x.axes) and min(x.axes[position + 1]) and b.chance(0.3) else 1
    rest = [*x.axes[:position], *x.axes[position + count :]]
    new = [b.axis(rest)]
    new += [b.axis(rest + new)] if len(rest) < 2 and b.chance(0.25) else []
    indices = []
    for sizes in x.axes[position : position + count]:
        dtype = b.choice(["int64", "int32"])
        arrays = [b.numbers.integers(-n, n, [s[call] for s in new], dtype) for call, n in enumerate(sizes)]
        indices.append(b.leaf(new, dtype, arrays).variable)
    return (*[slice(None)] * position, *indices), (*x.axes[:position], *new, *x.axes[position + count :])


@step(3)
def gather(b, x):
    index, axes = _some_indices(b, x)
    return index and Value(x.variable[index], axes, x.exact)


@step(3)
def scatter(b, x):
    index, axes = _some_indices(b, x)
    return index and _write(b, x, index, axes)


@step(2)
def join(b, x):
    if largest(x.axes) > b.budget or (position := _position(b, x)) is None:
        return None
    if len(x.axes) < 4 and b.chance(0.3):
        y, position = b.exactly(x.axes), b.random.randint(0, len(x.axes))
        axes = (*x.axes[:position], (2,) * CALLS, *x.axes[position:])
        return Value(st.stack([x.variable, y.variable], position), axes, x.exact and y.exact)
    parts = [x]
    for _ in range(b.choice([1, 1, 2])):
        sizes = x.axes[position] if b.chance(0.5) else b.axis(_with(x.axes, position))
        parts.insert(b.choice([0, 1]), b.exactly(_with(x.axes, position, sizes)))
    total = tuple(map(sum, zip(*(part.axes[position] for part in parts), strict=True)))
    joined = st.concatenate([part.variable for part in parts], position)
    return Value(joined, _with(x.axes, position, total), all(part.exact for part in parts))


@step(7)
def product(b, x):
    if not x.axes:
        return None
    on_left = b.chance(0.7) or len(x.axes) == 1
    inner, kept = (x.axes[-1], x.axes[:-1]) if on_left else (x.axes[-2], _with(x.axes, len(x.axes) - 2))
    dtype = x.variable.dtype if b.chance(0.9) else None
    if b.chance(0.25):
        y, axes = b.exactly([inner], dtype).variable, kept
    else:
        batch = [b.choice([ONE, sizes, sizes]) for sizes in x.axes[:-2]] if b.chance(0.5) else []
        new = b.axis(max(kept, [*batch, inner], key=largest))
        core = [inner, new] if on_left else [new, inner]
        y = (
            b.exactly(batch + core[::-1], dtype).variable.mT
            if b.chance(0.3)
            else b.exactly(batch + core, dtype).variable
        )
        axes = (*kept, new) if on_left else (*kept[:-1], new, kept[-1])
    result = x.variable @ y if on_left else y @ x.variable
    if result.dtype in FLOATS and b.chance(0.7):
        result = result * (1 / math.sqrt(max(*inner, 1)))
        result = result + b.partner(axes, result.dtype).variable if b.chance(0.5) else result
    return Value(result, tuple(axes))


@step(1)
def running(b, x):
    if (position := _position(b, x)) is None:
        return None
    function = b.choice([st.cumsum, st.cumprod]) if max(x.axes[position]) < 10 else st.cumsum
    return Value(function(x.variable, position), x.axes)


@step(1)
def sort(b, x):
    if (position := _position(b, x)) is None or not (x.exact or x.variable.dtype == "float64"):
        return None
    return Value(b.choice([st.sort, st.sort, st.argsort])(x.variable, position), x.axes, x.exact)


@step(2)
def mask(b, x):
    if not x.axes:
        return None
    count = b.choice([1, len(x.axes)])
    # A mask that rounding could change would change shapes, which no error bound covers.
    chooser = b.pick(lambda v: v.exact and v.axes == x.axes[:count]) or b.leaf(x.axes[:count])
    chosen, v = chooser.variable > b.choice([-0.5, 0, 0.7, 1000]), b.as_float(x.variable)
    part = b.choice(UNARY)(v[chosen])
    if b.chance(0.4):
        part = b.choice(BINARY)(part, b.exactly(x.axes, v.dtype).variable[chosen])
    if b.chance(0.3):
        b.case.outputs.append(part)
    if b.chance(0.5):
        return Value(part.sum(0), x.axes[count:])
    return Value(v.at[chosen].set(part) if b.chance(0.5) else v.at[chosen].add(part), x.axes)
