"""Checks for the authors of ops, gradients and rules. Each raises `CheckError`, an AssertionError."""

from symop.testing.gradients import verify_grad
from symop.testing.operators import check_operator
from symop.testing.ops import check_op
from symop.testing.rules import check_rule

__all__ = ["check_op", "check_operator", "check_rule", "verify_grad"]
