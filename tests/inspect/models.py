"""Scripts such as users write, so that their lines can be cited. Each leaves `f` and its `arguments`."""

import runpy

PRELUDE = "import numpy as np, symop as so, symop.tensor as st; rng = np.random.default_rng(0)\n"
SCRIPTS = {
    "logistic": """\
x, y = st.matrix("x", shape=("batch", 64)), st.vector("y", shape=("batch",))
w = so.shared(np.zeros(64), name="w")
loss = st.mean(st.log(1 + st.exp(-y * (x @ w))))
f = so.function([x, y], loss, updates={w: w - 0.5 * so.grad(loss, w)}, name="step", **options)
arguments = rng.normal(size=(2000, 64)), rng.normal(size=2000)
""",
    "recurrence": """\
xs = st.tensor3("xs", shape=("time", 16, 32))
w, u = (so.shared(rng.normal(size=(32, 32)) / 8, name=name) for name in "wu")
def step(h, x):
    new = st.tanh(x @ w + h @ u)
    new.name = "new"
    return new, st.log(1 + st.exp(new)).sum()
last, costs = so.scan(step, st.zeros((16, 32)), xs)
cost = costs.sum() + (last * last).sum()
f = so.function([xs], [cost, *so.grad(cost, [w, u])], name="rnn", **options)
arguments = (rng.normal(size=(50, 16, 32)),)
""",
    "layers": """\
x = h = st.matrix("x", shape=("batch", 64))
weights = [so.shared(rng.normal(size=(64, 64)) / 8, name=f"w{k}") for k in range(depth)]
for w in weights:
    h = st.tanh(h @ w)
loss = (h * h).mean()
f = so.function([x], loss, updates=so.optim.adam(loss, weights, 1e-3), name="train", **options)
arguments = (rng.normal(size=(256, 64)),)
""",
    "nested": """\
xs = st.matrix("xs", shape=("time", 100))
def shrink(v):
    return so.cond(v.sum() > 0, lambda: st.sin(v) * 1 / 2, lambda: st.log(1 + st.exp(v)) / 4)
def step(h, x):
    settled = so.while_loop(lambda v: (v * v).sum() > 20, shrink, h + x)
    return st.cumsum(settled) / 50, None
f = so.function([xs], so.scan(step, st.zeros(100), xs)[0], name="nested", **options)
arguments = (rng.normal(size=(40, 100)),)
""",
}


def compiled(name, folder, depth=30, **options):
    """The function of a script, which is saved as model.py, and arguments for it."""
    (folder / "model.py").write_text(PRELUDE + SCRIPTS[name])
    names = runpy.run_path(str(folder / "model.py"), {"options": options, "depth": depth})
    return names["f"], names["arguments"]
