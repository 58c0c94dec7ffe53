"""Ops of two vectors that say in every possible way what they overwrite."""

from dataclasses import dataclass

import symop as so


@dataclass(frozen=True)
class Subtracts(so.Op):
    """a - b. Its `perform` spoils every input that it has declared."""

    def make_node(self, a, b):
        return so.Apply(self, [a, b], [a.type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]] * len(node.outputs)

    def perform(self, node, inputs):
        result = inputs[0] - inputs[1]
        for positions in self.destroy_map.values():
            for position in positions:
                inputs[position][...] = -99
        return [result]


@dataclass(frozen=True)
class Difference(Subtracts, so.COp):
    inplace: bool = False

    c_template = "templates/difference.c"
    cuda_template = "templates/difference.cu"
    can_fail = False

    def c_parameters(self, node):
        return {"spoils": any(len(positions) > 1 for positions in self.destroy_map.values()), "sums": False}


def declaring(base, on, off, **members):
    """A subclass with one `destroy_map` if `inplace` is set, and another if not."""
    members["destroy_map"] = property(lambda op: on if getattr(op, "inplace", False) else off)
    return dataclass(frozen=True)(type(base.__name__, (base,), {"__module__": __name__, **members}))


IntoSecond = declaring(Difference, {0: [1]}, {})


class Plain(IntoSecond):
    def __init__(self):
        super().__init__(inplace=True)


@dataclass(frozen=True)
class SumAndDifference(Difference):
    @property
    def destroy_map(self):
        return {0: [0], 1: [1]} if self.inplace else {}

    def make_node(self, a, b):
        return so.Apply(self, [a, b], [a.type(), a.type()])

    def c_parameters(self, node):
        return {"spoils": False, "sums": True}

    def perform(self, node, inputs):
        return [inputs[0] + inputs[1], inputs[0] - inputs[1]]


DECLARATIONS = [
    IntoSecond(),
    IntoSecond(True),
    Plain(),
    declaring(Difference, {}, {})(True),
    declaring(Difference, {}, {0: [1]})(),
    declaring(Difference, {0: [0]}, {0: [1]})(),
    declaring(Difference, {0: [1]}, {0: [1]}, view_map={0: [0]})(),
    declaring(Difference, {0: [0, 1]}, {})(),
    declaring(Difference, {0: [0, 1]}, {0: [0, 1]}, cuda_template=None)(),
    declaring(Subtracts, {}, {0: [1, 0]}, view_map={0: [0]})(),
]
