"""The gradient through a maximum is left out exactly when the cost does not depend on that maximum."""

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.autodiff.shifts import harmless_maxima
from symop.graph.traversal import toposort


def peak(x, axis=1):
    return x.max(axis, keepdims=True)


def total(x, axis=1):
    return x.sum(axis, keepdims=True)


CASES = {
    "softmax": (True, lambda x: (e := st.exp(x - peak(x))) / total(e)),
    "log softmax": (True, lambda x: (z := x - peak(x)) - st.log(total(st.exp(z)))),
    "logsumexp": (True, lambda x: (m := x.max(1)) + st.log(st.exp(x - m[:, None]).sum(1))),
    "with a temperature": (True, lambda x: (e := st.exp((x - peak(x)) / 4)) / total(e)),
    "of the whole array": (True, lambda x: (e := st.exp(x - x.max())) / total(e)),
    "not normalised": (False, lambda x: st.exp(x - peak(x))),
    "summed along the other axis": (False, lambda x: (e := st.exp(x - peak(x))) / total(e, 0)),
    "added back transposed": (False, lambda x: (m := peak(x)).T + st.log(total(st.exp(x - m)))),
    "added back twice": (False, lambda x: 2 * (m := peak(x)) + st.log(total(st.exp(x - m)))),
    "with an epsilon": (False, lambda x: (e := st.exp(x - peak(x))) / (total(e) + 0.1)),
    "half stopped": (False, lambda x: (m := peak(x)) + st.log(total(st.exp(x - so.stop_gradient(m))))),
    "beside two that cancel": (False, lambda x: ((m := peak(x)) * 2.0**60 + m - m * 2.0**60) * 2.0**-60),
    "itself": (False, peak),
}


@pytest.mark.parametrize("name", CASES)
def test_only_maxima_that_cancel_are_left_out(name):
    harmless, model = CASES[name]
    x = st.matrix("x", shape=(4, 4))
    cost = st.sin(3 * model(x)).sum()
    assert bool(harmless_maxima(toposort([cost]), [cost])) == harmless
    both = so.function([x], [so.grad(cost, x), so.grad(cost, x, stabilize=False)], target="numpy")
    np.testing.assert_allclose(*both(np.random.default_rng(0).normal(size=(4, 4))), atol=1e-13)
