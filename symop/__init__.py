"""symop: a symbolic tensor compiler. Build a graph with `symop.tensor`, and compile it with `function`."""

from symop import distributed, lazy, linalg, nn, optim, random, rewrite, tensor, testing
from symop.autodiff import grad, jvp, vjp
from symop.autodiff.op_from_graph import OpFromGraph
from symop.batching.jacobians import hessian, jacobian
from symop.batching.mapping import vmap
from symop.control import cond, scan, while_loop
from symop.functions.function import Function, function
from symop.functions.loading import load
from symop.graph.errors import (
    ArgumentError,
    AxisError,
    CheckError,
    CompileError,
    DeviceError,
    DisconnectedError,
    DTypeError,
    FormatError,
    GradientError,
    IndexingError,
    InvalidValueError,
    MissingInputError,
    OpError,
    RewriteError,
    ShapeError,
    SymopError,
)
from symop.graph.function_graph import FunctionGraph
from symop.graph.markers import grad_undefined
from symop.graph.nodes import Apply, Type, Variable
from symop.graph.op import Op
from symop.inspect.exports import to_dot, to_networkx
from symop.inspect.printing import dprint
from symop.rewrite.replace import graph_replace
from symop.runtime.cuda.arrays import DeviceArray, to_device
from symop.saving.registry import register
from symop.tensor.c_op import COp
from symop.tensor.inputs import shared
from symop.tensor.results import publish as _publish
from symop.tensor.views import stop_gradient

__version__ = "0.1.0"

__all__ = [
    "Apply",
    "ArgumentError",
    "AxisError",
    "COp",
    "CheckError",
    "CompileError",
    "DTypeError",
    "DeviceArray",
    "DeviceError",
    "DisconnectedError",
    "FormatError",
    "Function",
    "FunctionGraph",
    "GradientError",
    "IndexingError",
    "InvalidValueError",
    "MissingInputError",
    "Op",
    "OpError",
    "OpFromGraph",
    "RewriteError",
    "ShapeError",
    "SymopError",
    "Type",
    "Variable",
    "cond",
    "distributed",
    "dprint",
    "function",
    "grad",
    "grad_undefined",
    "graph_replace",
    "hessian",
    "jacobian",
    "jvp",
    "lazy",
    "linalg",
    "load",
    "nn",
    "optim",
    "random",
    "register",
    "rewrite",
    "scan",
    "shared",
    "stop_gradient",
    "tensor",
    "testing",
    "to_device",
    "to_dot",
    "to_networkx",
    "vjp",
    "vmap",
    "while_loop",
]

_publish(globals(), ["grad", "hessian", "jacobian", "jvp", "vjp"])
