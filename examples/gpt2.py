"""Loads a GPT-2 model from Hugging Face, continues a prompt, and fine-tunes it on a text.

The default is distilgpt2, by Hugging Face (Apache 2.0), a download of about 350 MB. The default text is
Tim Peters's "The Zen of Python", from the standard library. Needs symop's extra `huggingface`.
"""

import argparse
import codecs
import contextlib
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import trange

import symop as so
import symop.tensor as st
from symop import nn

BATCH, TOKENS, RATE = 4, 32, 1e-4


class GPT2:
    """The model of a configuration, with a shared variable for each of the checkpoint's weights."""

    def __init__(self, config: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
        self.config = config
        # Some checkpoints also hold the causal masks, and the embedding again as the output layer.
        others = (".attn.bias", ".attn.masked_bias", "lm_head.weight")
        kept = {
            name.removeprefix("transformer."): x for name, x in arrays.items() if not name.endswith(others)
        }
        self.weights = {name: so.shared(x.astype(np.float32), name) for name, x in kept.items()}

    def _dense(self, name: str, x: Any) -> Any:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _norm(self, name: str, x: Any) -> Any:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return nn.layer_norm(x, weight, bias, eps=self.config["layer_norm_epsilon"])

    def _attend(self, name: str, x: Any) -> Any:
        heads, width = self.config["n_head"], self.config["n_embd"]
        joined = self._dense(f"{name}.c_attn", x).reshape(*x.shape[:2], 3, heads, width // heads)
        mixed = nn.attention(*st.unstack(joined.transpose(2, 0, 3, 1, 4)), causal=True)
        return self._dense(f"{name}.c_proj", mixed.transpose(0, 2, 1, 3).reshape(x.shape))

    def states(self, tokens: Any) -> Any:
        """From (batch, tokens) to (batch, tokens, width)."""
        h = self.weights["wte.weight"][tokens] + self.weights["wpe.weight"][st.arange(tokens.shape[1])]
        for layer in (f"h.{k}" for k in range(self.config["n_layer"])):
            h = h + self._attend(f"{layer}.attn", self._norm(f"{layer}.ln_1", h))
            wide = self._dense(f"{layer}.mlp.c_fc", self._norm(f"{layer}.ln_2", h))
            h = h + self._dense(f"{layer}.mlp.c_proj", nn.gelu(wide, approximate=True))
        return self._norm("ln_f", h)

    def logits(self, states: Any) -> Any:
        """For each state, a score for each token that might come next."""
        return states @ self.weights["wte.weight"].T


def compile_next(model: GPT2) -> so.Function:
    """`next_token(tokens)`, the likeliest to follow. One program serves every length."""
    tokens = st.vector("tokens", dtype="int64")
    return so.function([tokens], model.logits(model.states(tokens[None])[0, -1]).argmax(), name="next_token")


def compile_step(model: GPT2, steps: int, rate: float = RATE) -> so.Function:
    """`step(tokens)`, which learns to predict each token from those before it, and returns the loss."""
    tokens = st.matrix("tokens", dtype="int64")
    loss = nn.cross_entropy(model.logits(model.states(tokens[:, :-1])), tokens[:, 1:])
    grads = so.optim.clip_by_global_norm(so.grad(loss, model.weights), 1.0)
    schedule = so.optim.warmup(so.optim.cosine_decay(rate, steps), steps // 10)
    updates = so.optim.adamw(None, model.weights, schedule, grads=grads)
    return so.function([tokens], loss, updates=updates, name="step")


def continued(next_token: so.Function, prompt: Sequence[int], count: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(next_token(tokens)))
    return tokens


def fine_tune(step: so.Function, tokens: Sequence[int], steps: int) -> None:
    rng, windows = np.random.default_rng(0), np.lib.stride_tricks.sliding_window_view(tokens, TOKENS + 1)
    for _ in (progress := trange(steps, desc="fine-tuning", unit="step")):
        progress.set_postfix(loss=f"{step(rng.choice(windows, BATCH)):.3f}", refresh=False)


def zen_of_python() -> str:
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return codecs.decode(this.s, "rot13")


def main() -> None:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="the name of a GPT-2 model")
    parser.add_argument("--prompt", default="Simple is better than")
    parser.add_argument("--text", type=Path, help="a file in UTF-8 to fine-tune on")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json")).compile()
    prompt = tokenizer.encode(options.prompt).ids
    text = tokenizer.encode(options.text.read_text("utf-8") if options.text else zen_of_python()).ids
    if not prompt or len(text) <= TOKENS or options.steps < 1:
        parser.error(f"it takes a prompt, a text of more than {TOKENS} tokens, and at least one step")
    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_bytes())
    model = GPT2(config, load_file(hf_hub_download(options.model, "model.safetensors")))

    next_token = compile_next(model)
    print("before:", repr(tokenizer.decode(continued(next_token, prompt, 24))), flush=True)
    fine_tune(compile_step(model, options.steps), text, options.steps)
    print("after: ", repr(tokenizer.decode(continued(next_token, prompt, 24))))


if __name__ == "__main__":
    main()
