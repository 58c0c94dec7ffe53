"""The supported dtypes, and NumPy's promotion among them."""

from __future__ import annotations

from typing import Any

import numpy as np

from symop.graph.errors import DTypeError
from symop.graph.nodes import Variable
from symop.graph.origin import located
from symop.graph.requirements import describe

DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    "float32",
    "float64",
)
_NAMES = {np.dtype(name): name for name in DTYPES}


def dtype_name(dtype: Any) -> str:
    """The name of anything that NumPy takes as a dtype, if symop supports it."""
    try:
        return _NAMES[np.dtype(dtype).newbyteorder("=")]
    except (KeyError, TypeError):
        shown = dtype if isinstance(dtype, str | np.dtype) else repr(dtype)
        raise DTypeError(located(f"dtype {shown} is not supported; use one of {', '.join(DTYPES)}")) from None


def widened(dtype: Any) -> str:
    """`dtype_name`, with float32 where NumPy would give float16."""
    return "float32" if dtype == np.float16 else dtype_name(dtype)


def is_float(dtype: str) -> bool:
    """Whether values of this dtype have gradients."""
    return dtype[0] == "f"


def require_integers(x: Variable, role: str) -> None:
    """Raises unless `x`, which serves as `role`, has an integer dtype."""
    if not is_integer(x.dtype):
        raise DTypeError(located(f"{role} must have an integer dtype, but {describe(x)} is {x.dtype}"))


def is_integer(dtype: str) -> bool:
    """Whether this is a signed or an unsigned integer dtype."""
    return dtype[0] in "iu"
