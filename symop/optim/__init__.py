"""Optimisers. Each returns the `updates` of one step, as the plain dense formula; rules make it sparse."""

from symop.optim import touched_blocks, touched_rows  # noqa: F401
from symop.optim.formulas import adagrad, adam, rmsprop, sgd

__all__ = ["adagrad", "adam", "rmsprop", "sgd"]
