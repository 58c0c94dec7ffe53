"""Ops written as Theano's are: plain classes with `__props__`."""

import numpy as np

import symop as so
import symop.tensor as st


class LikeFirst(so.Op):
    def make_node(self, *inputs):
        inputs = list(map(st.as_tensor, inputs))
        return so.Apply(self, inputs, [inputs[0].type()])

    def infer_shape(self, node, input_shapes):
        return [input_shapes[0]]


class Scale(LikeFirst):
    __props__ = ("factor", "inplace")

    def __init__(self, factor, inplace=False):
        self.factor, self.inplace = factor, inplace
        if inplace:
            self.destroy_map = {0: [0]}

    def perform(self, node, inputs):
        return [np.multiply(inputs[0], self.factor, out=inputs[0] if self.inplace else None)]


class Minus(LikeFirst, so.COp):
    """a - b, which overwrites the input at the position `over`, if any. It needs a rule for that."""

    __props__ = ("over",)
    c_template, can_fail = "templates/difference.c", False

    def __init__(self, over=None):
        self.over = over
        self.destroy_map = {} if over is None else {0: [over]}

    def shape_constraints(self, node):
        return [(node.inputs[0].shape[0], node.inputs[1].shape[0])]

    def c_parameters(self, node):
        return {"spoils": False, "sums": False}

    def perform(self, node, inputs):
        return [inputs[0] - inputs[1]]


class Switched(LikeFirst, so.COp):
    __props__ = ("inplace",)

    def __init__(self, inplace=False):
        self.inplace = inplace
        if inplace:
            self.destroy_map = {0: [0]}


class Reverse(Switched):
    c_template, can_fail = "templates/reverse.c", False

    def perform(self, node, inputs):
        return [inputs[0][::-1]]


class AddRows(Switched):
    c_template = "templates/add_rows.c"
    c_inputs, c_outputs, c_contiguous = ("table", "rows", "amount"), ("out",), ("table", "rows")

    def perform(self, node, inputs):
        table = inputs[0].copy()
        for row in inputs[1]:
            if not 0 <= row < len(table):
                raise so.IndexingError(f"there is no row {row}")
            table[row] += inputs[2]
            if (table[row] < 0).any():
                raise so.InvalidValueError(f"row {row} is overdrawn")
        return [table]
