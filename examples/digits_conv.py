"""Trains a small convolutional network on handwritten digits.

The data is that of digits.py: "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak
(1998), as scikit-learn ships it. Needs scikit-learn and tqdm.
"""

import math

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import symop as so
import symop.tensor as st
from symop import nn

SIDE, CLASSES, CHANNELS = 8, 10, (1, 16, 32)
BATCH, EPOCHS, RATE, DROPOUT = 32, 20, 0.01, 0.2


def parameter(rng: np.random.Generator, name: str, *shape: int) -> st.SharedVariable:
    """Weights whose variance suits a ReLU, given that all axes but the last are summed over."""
    return so.shared(rng.normal(0, math.sqrt(2 / math.prod(shape[:-1])), shape).astype(np.float32), name)


def compile_model(rng: np.random.Generator, steps: int) -> tuple[so.Function, so.Function]:
    """`train(images, labels)`, which returns the loss, and `predict(images)`, on the same parameters."""
    filters = [parameter(rng, f"filters{k}", 3, 3, *CHANNELS[k : k + 2]) for k in range(2)]
    biases = [so.shared(np.zeros(CHANNELS[k + 1], np.float32), f"bias{k}") for k in range(2)]
    dense, key = parameter(rng, "dense", 4 * CHANNELS[-1], CLASSES), so.shared(so.random.key(0), "key")
    images = h = st.tensor("images", shape=("batch", SIDE, SIDE, 1), dtype="float32")
    labels = st.vector("labels", shape=("batch",), dtype="int64")
    for w, b in zip(filters, biases, strict=True):
        h = nn.max_pool(nn.relu(nn.conv(h, w, padding="same") + b), 2)
    features = h.reshape(h.shape[0], -1)

    following, now = so.random.split(key)
    loss = nn.cross_entropy(nn.dropout(now, features, DROPOUT) @ dense, labels)
    updates = so.optim.adamw(loss, [filters, biases, dense], so.optim.cosine_decay(RATE, steps))
    train = so.function([images, labels], loss, updates=updates | {key: following}, name="train")
    return train, so.function([images], (features @ dense).argmax(1), name="predict")


def main(seed: int = 0) -> float:
    pixels, labels = load_digits(return_X_y=True)
    images, rng = (pixels / 16).astype(np.float32).reshape(-1, SIDE, SIDE, 1), np.random.default_rng(seed)
    seen, held_out = train_test_split(range(len(labels)), test_size=0.25, stratify=labels, random_state=seed)
    train, predict = compile_model(rng, EPOCHS * math.ceil(len(seen) / BATCH))
    for _ in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        batches = np.split(rng.permutation(seen), range(BATCH, len(seen), BATCH))
        losses = [train(images[batch], labels[batch]) for batch in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)
    accuracy = float(np.mean(predict(images[held_out]) == labels[held_out]))
    print(f"held-out accuracy: {accuracy:.1%} of {len(held_out)} images")
    return accuracy


if __name__ == "__main__":
    main()
