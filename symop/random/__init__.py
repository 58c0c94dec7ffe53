"""Counter-based random numbers: a sample is a pure function of a key and of each element's position."""

from symop.random.continuous import normal, uniform
from symop.random.discrete import bernoulli, categorical, integers, permutation
from symop.random.keys import bits, fold_in, key, split
from symop.tensor.results import publish as _publish

__all__ = [
    "bernoulli",
    "bits",
    "categorical",
    "fold_in",
    "integers",
    "key",
    "normal",
    "permutation",
    "split",
    "uniform",
]

_publish(globals(), __all__)
