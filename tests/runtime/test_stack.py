"""A call fits on a thread with a small stack."""

from tests.helpers import run_python

SCRIPT = """
import threading
import numpy as np, symop as so, symop.tensor as st

rng = np.random.default_rng(0)
wide, square, blocks = (rng.normal(size=shape) for shape in [(40, 20000), (1630, 1630), (2, 2, 70, 70)])
x, a, w, i = st.matrix(), st.matrix(), st.tensor4(), st.vector(dtype="int64")
definite = a[:200] @ a[:200].T
rows = st.specify_shape(x[:, :500], (40, 500))
places = [[0, 1]] * 40
_, steps = so.scan(lambda c, _: (st.softmax(st.softmax(c, 0) + c, 1), c.sum()), rows, length=2)
outputs = [
    x @ x.T, a @ a, steps, st.sort(x[0]), st.argsort(a, 1), so.linalg.convolve(x[0], x[1, :300]),
    so.linalg.cholesky(definite), so.linalg.solve(definite, a[:200]), so.linalg.eigh(definite)[0],
    so.nn.sparse_block_dot(w, x[:, :140].reshape(40, 2, 70), places, w[0, 0, :2], places),
    so.nn.fused_adagrad(a, a * a, i, [500, 500], a[:2], 0.1).param,
]
f = so.function([x, a, w, i], outputs)
arguments, found = (wide, square, blocks, np.arange(1000) % 7), []
expected = f(*arguments)
threading.stack_size(96 << 10)
threads = [threading.Thread(target=lambda: found.append(f(*arguments))) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
np.testing.assert_allclose(expected[0], wide @ wide.T, atol=1e-9)
print(sum(all(map(np.array_equal, each, expected)) for each in found))
"""


def test_threads_with_small_stacks_get_the_same_results():
    assert run_python(SCRIPT).strip() == "3"
