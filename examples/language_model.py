"""Trains a bag-of-words language model on the help texts that come with Python.

The few words before each word go into an embedding bag, and a hierarchical softmax predicts the word from
their sum. The optimiser is the dense Adagrad formula: symop confines it to the rows that a batch touches.
"""

import argparse
import math
import re
from collections import Counter
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import symop as so
import symop.tensor as st

CONTEXT, FEATURES = 4, 48
BATCH, EPOCHS, RATE = 128, 3, 0.1
RAREST = 3

Words = NDArray[np.int64]


class Corpus(NamedTuple):
    """Paragraphs as word numbers. Word 0 stands for all that are rare in training."""

    training: list[Words]
    held_out: list[Words]
    vocabulary: int


def load(seed: int = 0) -> Corpus:
    """Nine tenths of the paragraphs to train on, and a tenth to hold out."""
    # Topics overlap, and a paragraph that was on both sides would flatter the model.
    tokens = (re.findall(r"[a-z]+|[.,:;()]", p) for t in topics.values() for p in t.lower().split("\n\n"))
    paragraphs = sorted({tuple(words) for words in tokens if words})
    shuffled = [paragraphs[k] for k in np.random.default_rng(seed).permutation(len(paragraphs))]
    cut = len(shuffled) // 10
    counts = Counter(word for words in shuffled[cut:] for word in words)
    # In order of frequency, so that each class of the softmax holds words that are about as common.
    numbers = {word: k for k, (word, count) in enumerate(counts.most_common(), 1) if count >= RAREST}
    encoded = [np.array([numbers.get(word, 0) for word in words]) for words in shuffled]
    return Corpus(encoded[cut:], encoded[:cut], len(numbers) + 1)


def batches(paragraphs: list[Words], rng: np.random.Generator) -> Iterator[tuple[Words, Words, Words]]:
    """The words in random order, each after a bag of up to CONTEXT that precede it, the nearest first."""
    words = np.concatenate(paragraphs)
    lengths = np.concatenate([np.minimum(np.arange(len(p)), CONTEXT) for p in paragraphs])
    back = np.arange(1, CONTEXT + 1)
    for chosen in np.array_split(rng.permutation(len(words)), math.ceil(len(words) / BATCH)):
        places = (chosen[:, None] - back)[back <= lengths[chosen, None]]
        yield words[places], lengths[chosen], words[chosen]


def compile_model(vocabulary: int, rng: np.random.Generator) -> tuple[so.Function, so.Function]:
    """A training step, and a function that only scores. Both return a batch's negative log-likelihood."""

    def parameter(name: str, *shape: int) -> st.SharedVariable:
        return so.shared(rng.normal(0, 0.05, shape).astype(np.float32), name)

    side = math.ceil(math.sqrt(vocabulary))
    embedding = parameter("embedding", vocabulary, FEATURES)
    nearness = so.shared(0.5 ** np.arange(CONTEXT, dtype=np.float32), "nearness")
    output = [
        parameter("w1", FEATURES, side),
        parameter("b1", side),
        parameter("w2", side, FEATURES, side),
        parameter("b2", side, side),
    ]
    inputs = context, lengths, word = [
        st.vector(name, dtype="int64") for name in ("context", "lengths", "word")
    ]
    weights = nearness[so.nn.bag_positions(lengths)]
    features = st.tanh(so.nn.embedding_bag(embedding, context, lengths, weights=weights))
    loss = -st.sum(so.nn.hierarchical_softmax(features, *output, target=word))
    updates = so.optim.adagrad(loss, [embedding, nearness, *output], RATE)
    return so.function(inputs, loss, updates=updates, name="step"), so.function(inputs, loss, name="score")


def perplexity(f: so.Function, paragraphs: list[Words], rng: np.random.Generator) -> float:
    """Calls `f` on every word once."""
    total = sum(float(f(*batch)) for batch in batches(paragraphs, rng))
    return math.exp(total / sum(map(len, paragraphs)))


def unigram_perplexity(corpus: Corpus) -> float:
    """Of the held-out words, by their frequencies in training."""
    counts = np.bincount(np.concatenate(corpus.training))
    return math.exp(-np.mean(np.log(counts / counts.sum())[np.concatenate(corpus.held_out)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    corpus, rng = load(options.seed), np.random.default_rng(options.seed)
    print(f"{sum(map(len, corpus.training))} words to train on, in a vocabulary of {corpus.vocabulary}")
    step, score = compile_model(corpus.vocabulary, rng)
    sparse = sum(rewrite.rule == "update_touched_rows" for rewrite in step.trace)
    print(f"{sparse} of the {len(step.shared)} updates run on touched rows only")
    print(f"unigram model: held-out perplexity {unigram_perplexity(corpus):.1f}")
    for epoch in range(1, options.epochs + 1):
        training, held_out = perplexity(step, corpus.training, rng), perplexity(score, corpus.held_out, rng)
        print(f"epoch {epoch}: training perplexity {training:.1f}, held-out perplexity {held_out:.1f}")


if __name__ == "__main__":
    main()
