"""Counter-based random numbers: a sample is a pure function of a key and of each element's position."""

from symop.random.continuous import exponential as exponential
from symop.random.continuous import normal as normal
from symop.random.continuous import uniform as uniform
from symop.random.counts import binomial as binomial
from symop.random.counts import multinomial as multinomial
from symop.random.counts import poisson as poisson
from symop.random.discrete import bernoulli as bernoulli
from symop.random.discrete import categorical as categorical
from symop.random.discrete import choice as choice
from symop.random.discrete import integers as integers
from symop.random.discrete import permutation as permutation
from symop.random.gammas import beta as beta
from symop.random.gammas import dirichlet as dirichlet
from symop.random.gammas import gamma as gamma
from symop.random.gammas import standard_t as standard_t
from symop.random.gaussians import multivariate_normal as multivariate_normal
from symop.random.gaussians import truncated_normal as truncated_normal
from symop.random.keys import bits as bits
from symop.random.keys import fold_in as fold_in
from symop.random.keys import key as key
from symop.random.keys import split as split
from symop.tensor.results import offer as _offer
from symop.tensor.results import publish as _publish

_publish(globals(), _offer(globals()))
