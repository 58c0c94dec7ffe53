"""Trains a mixture of experts with a cosine output layer on handwritten digits.

The data is the "Optical Recognition of Handwritten Digits" set of E. Alpaydin and C. Kaynak (1998), from the
UCI Machine Learning Repository, of which scikit-learn ships 1,797 images. Needs scikit-learn and tqdm.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import symop as so
import symop.tensor as st

PIXELS, CLASSES = 64, 10
EXPERTS, FEATURES = 4, 32
BATCH, EPOCHS, RATE = 32, 40, 0.01
# A cosine lies in [-1, 1], which is too narrow a range for logits.
SHARPNESS = 10.0


class Digits(NamedTuple):
    images: NDArray[np.float32]
    labels: NDArray[np.int64]


def load(seed: int = 0) -> tuple[Digits, Digits]:
    """Three quarters of the images to train on, and a quarter to hold out. Pixels are in [0, 1]."""
    images, labels = load_digits(return_X_y=True)
    images, labels = (images / 16).astype(np.float32), labels.astype(np.int64)
    train, held_out = train_test_split(range(len(labels)), test_size=0.25, stratify=labels, random_state=seed)
    return Digits(images[train], labels[train]), Digits(images[held_out], labels[held_out])


class Model:
    """A gate blends the experts' features, and each class scores by their angle to its prototype."""

    def __init__(self, seed: int = 0) -> None:
        rng = np.random.default_rng(seed)

        def parameter(name: str, *shape: int) -> st.SharedVariable:
            return so.shared(rng.normal(0, 0.1, shape).astype(np.float32), name)

        self.gate = parameter("gate", PIXELS, EXPERTS)
        self.weights = parameter("weights", PIXELS, EXPERTS, FEATURES)
        self.biases = parameter("biases", EXPERTS, FEATURES)
        self.prototypes = parameter("prototypes", CLASSES, FEATURES)
        self.parameters = [self.gate, self.weights, self.biases, self.prototypes]

    def log_probabilities(self, images: st.TensorVariable) -> st.TensorVariable:
        """From (batch, PIXELS) to (batch, CLASSES)."""
        gate = st.softmax(images @ self.gate, axis=-1)
        experts = st.tanh(st.tensordot(images, self.weights, 1) + self.biases)
        features = so.nn.mixture(gate, experts)
        cosines = so.nn.cosine_similarity(features[:, None, :], self.prototypes)
        return st.log_softmax(SHARPNESS * cosines, axis=-1)


def adam(loss: st.TensorVariable, parameters: Sequence[st.SharedVariable], rate: Any) -> dict[Any, Any]:
    """The updates of Adam (Kingma and Ba, 2015)."""
    count = so.shared(np.float32(1), "count")
    updates = {count: count + 1}
    rate = rate * st.sqrt(1 - 0.999**count) / (1 - 0.9**count)
    for parameter, gradient in zip(parameters, so.grad(loss, parameters), strict=True):
        mean = so.shared(np.zeros(parameter.shape, np.float32), f"{parameter.name}_mean")
        square = so.shared(np.zeros(parameter.shape, np.float32), f"{parameter.name}_square")
        updates[mean] = 0.9 * mean + 0.1 * gradient
        updates[square] = 0.999 * square + 0.001 * gradient**2
        updates[parameter] = parameter - rate * updates[mean] / (st.sqrt(updates[square]) + 1e-8)
    return updates


def compile_step(model: Model, target: str = "c") -> so.Function:
    """`step(images, labels, rate)`, which returns the loss and updates the model."""
    images = st.matrix("images", shape=("batch", PIXELS), dtype="float32")
    labels = st.vector("labels", shape=("batch",), dtype="int64")
    rate = st.scalar("rate", dtype="float32")
    loss = -st.mean(st.take_along_axis(model.log_probabilities(images), labels[:, None], axis=1))
    updates = adam(loss, model.parameters, rate)
    return so.function([images, labels, rate], loss, updates=updates, target=target, name="step")


def compile_predict(model: Model, target: str = "c") -> so.Function:
    """`predict(images)`, which returns the likeliest digit for each."""
    images = st.matrix("images", shape=("batch", PIXELS), dtype="float32")
    digits = st.argmax(model.log_probabilities(images), axis=-1)
    return so.function([images], digits, target=target, name="predict")


def train(step: so.Function, data: Digits, seed: int = 0) -> None:
    """Runs over shuffled batches, at a rate that falls linearly."""
    rng = np.random.default_rng(seed)
    progress = trange(EPOCHS, desc="training", unit="epoch")
    for epoch in progress:
        order, rate = rng.permutation(len(data.labels)), RATE * (1 - epoch / EPOCHS)
        batches = np.split(order, range(BATCH, len(order), BATCH))
        losses = [step(data.images[batch], data.labels[batch], rate) for batch in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)


def seconds_per_step(step: so.Function, data: Digits, calls: int = 200) -> float:
    """The median time of a call on one batch."""
    arguments = data.images[:BATCH], data.labels[:BATCH], np.array(RATE, np.float32)
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        step(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(seed: int = 0) -> None:
    training, held_out = load(seed)
    model = Model(seed)
    step = compile_step(model)
    print(step.trace.summary(), end="\n\n", flush=True)

    train(step, training, seed)
    correct = compile_predict(model)(held_out.images) == held_out.labels
    print(f"\nheld-out accuracy: {correct.mean():.1%} ({correct.sum()} of {correct.size} images)")

    # A step changes its model, so each target is timed on a new one.
    fast, slow = (seconds_per_step(compile_step(Model(seed), t), training) for t in (step.target, "numpy"))
    print(f"time per step of {BATCH} images:")
    print(f"  {step.target:<6}{fast * 1e6:8.1f} us")
    print(f"  {'numpy':<6}{slow * 1e6:8.1f} us ({slow / fast:.1f} times as long)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="for the split, the weights and the batches")
    main(parser.parse_args().seed)
