"""`a + 2 * b`, as each kind of op that a user may write to overwrite an input."""

from dataclasses import dataclass

import symop as so
import symop.tensor as st


class _Blending:
    """`over` is the position of the input that the op overwrites."""

    def make_node(self, a, b):
        a, b = st.as_tensor(a), st.as_tensor(b)
        return so.Apply(self, [a, b], [a.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]

    def shape_constraints(self, node):
        return list(zip(node.inputs[0].shape, node.inputs[1].shape, strict=True))

    def grad(self, inputs, grads):
        return [grads[0], 2 * grads[0]]

    def perform(self, node, inputs):
        result = inputs[0] + 2 * inputs[1]
        if not self.destroy_map:
            return [result]
        inputs[self.over][...] = result
        return [inputs[self.over]]


@dataclass(frozen=True)
class InPython(_Blending, so.Op):
    over: int

    @property
    def destroy_map(self):
        return {0: [self.over]}


class _InC(_Blending, so.COp):
    c_template = "blend.c"
    c_inputs, c_outputs = ("a", "b"), ("out",)
    can_fail = False

    def c_parameters(self, node):
        return {"over": self.over, "always": isinstance(self, Always)}


@dataclass(frozen=True)
class Always(_InC):
    over: int

    @property
    def destroy_map(self):
        return {0: [self.over]}


@dataclass(frozen=True)
class Offered(_InC):
    over: int
    inplace: bool = False

    @property
    def inplace_map(self):
        return {0: [self.over]}


@dataclass(frozen=True)
class Declared(_InC):
    """Says what it overwrites in `destroy_map` alone."""

    over: int
    inplace: bool = False

    @property
    def destroy_map(self):
        return {0: [self.over]} if self.inplace else {}


KINDS = {
    f"{name} {over}": make(over)
    for over in (0, 1)
    for name, make in {
        "python": InPython,
        "always": Always,
        "offered": Offered,
        "declared": Declared,
        "applied": lambda over: Offered(over, inplace=True),
    }.items()
}


def blend(a, b, kind):
    return KINDS[kind](a, b)
