"""Reads the dtypes that users give."""

from __future__ import annotations

from typing import Any

import numpy as np

from symop.graph.dtypes import DTYPES, is_integer
from symop.graph.errors import DTypeError
from symop.graph.nodes import Variable
from symop.graph.origin import located
from symop.graph.requirements import describe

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


def require_integers(x: Variable, role: str) -> None:
    """Raises unless `x`, which serves as `role`, has an integer dtype."""
    if not is_integer(x.dtype):
        raise DTypeError(located(f"{role} must have an integer dtype, but {describe(x)} is {x.dtype}"))
