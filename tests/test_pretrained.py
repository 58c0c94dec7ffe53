"""The example's GPT-2 with distilgpt2's own weights, a download of about 350 MB."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import symop as so
import symop.tensor as st
from examples import gpt2
from tests.plain_gpt2 import logits_of_gpt2

MODEL = "distilbert/distilgpt2"


def test_distilgpt2_has_the_logits_of_a_plain_loop():
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    arrays = load_file(hf_hub_download(MODEL, "model.safetensors"))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    rows = np.reshape(tokenizer.encode(gpt2.zen_of_python()).ids[:64], (2, 32))
    model, tokens = gpt2.GPT2(config, arrays), st.matrix("tokens", dtype="int64")
    found = so.function([tokens], model.logits(model.states(tokens)), target="c")(rows)

    wide = {name.removeprefix("transformer."): x.astype(np.float64) for name, x in arrays.items()}
    expected = np.array([logits_of_gpt2(wide, row, config["n_layer"], config["n_head"]) for row in rows])
    print(f"largest difference {abs(found - expected).max():.2g}, largest logit {abs(expected).max():.0f}")
    # Logits reach about 100, where float32's spacing is 8e-6.
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-4)
    np.testing.assert_array_equal(found.argmax(-1), expected.argmax(-1))
