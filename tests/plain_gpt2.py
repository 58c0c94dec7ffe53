"""GPT-2 in plain NumPy, to compare the example with."""

import numpy as np
import scipy.special


def logits_of_gpt2(w, tokens, layers, heads):
    """For one sequence, token by token and head by head."""

    def norm(name, x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w[f"{name}.weight"] + w[f"{name}.bias"]

    def dense(name, x):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    h = w["wte.weight"][tokens] + w["wpe.weight"][: len(tokens)]
    for layer in range(layers):
        q, k, v = np.split(dense(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", h)), 3, 1)
        mixed = np.zeros_like(h)
        for t in range(len(tokens)):
            for part in np.split(np.arange(h.shape[1]), heads):
                scores = k[: t + 1, part] @ q[t, part] / np.sqrt(len(part))
                mixed[t, part] = scipy.special.softmax(scores) @ v[: t + 1, part]
        h = h + dense(f"h.{layer}.attn.c_proj", mixed)
        u = dense(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", h))
        h = h + dense(
            f"h.{layer}.mlp.c_proj", u * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3))) / 2
        )
    return norm("ln_f", h) @ w["wte.weight"].T
