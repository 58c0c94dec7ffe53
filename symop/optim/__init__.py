"""Optimisers. Each returns the `updates` of one step, as the plain dense formula; rules make it sparse."""

from symop.optim import touched_blocks, touched_rows  # noqa: F401
from symop.optim.formulas import adagrad, adam, adamw, rmsprop, sgd
from symop.optim.schedules import clip_by_global_norm, cosine_decay, warmup

__all__ = ["adagrad", "adam", "adamw", "clip_by_global_norm", "cosine_decay", "rmsprop", "sgd", "warmup"]
