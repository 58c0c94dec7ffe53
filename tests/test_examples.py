"""The examples run, and learn what they claim to."""

import re
import subprocess
import sys

import numpy as np
import pytest

from examples import digits, language_model


def test_the_demo_reports_its_accuracy_rewrites_and_times(tmp_path):
    run = subprocess.run([sys.executable, digits.__file__], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert float(re.search(r"held-out accuracy: ([\d.]+)% \(\d+ of 450 ", run.stdout)[1]) >= 95
    assert "rewrites took the graph" in run.stdout
    assert re.findall(r"^  (\w+) +[\d.]+ us", run.stdout, re.MULTILINE) == ["c", "numpy"]
    assert "training: 100%" in run.stderr


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_accuracy_does_not_rest_on_one_seed(seed):
    training, held_out = digits.load(seed)
    model = digits.Model(seed)
    digits.train(digits.compile_step(model), training, seed)
    assert np.mean(digits.compile_predict(model)(held_out.images) == held_out.labels) >= 0.95


def test_both_targets_take_the_same_steps():
    training, _ = digits.load()
    losses = {}
    for target in ("c", "numpy"):
        step = digits.compile_step(digits.Model(), target)
        losses[target] = [step(training.images[:n], training.labels[:n], 0.01) for n in (32, 37, 1, 500, 32)]
    np.testing.assert_allclose(losses["c"], losses["numpy"], rtol=1e-3)


def test_the_language_model_beats_the_unigram_model(tmp_path):
    command = [sys.executable, language_model.__file__, "--epochs", "1"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    unigram, model = map(float, re.findall(r"held-out perplexity ([\d.]+)", run.stdout))
    assert model < 0.7 * unigram
    assert int(re.search(r"(\d+) of the \d+ updates", run.stdout)[1]) >= 4


def test_no_bag_holds_the_word_that_it_predicts_or_another_paragraphs():
    paragraphs = [np.arange(10, 17), np.arange(20, 22)]
    ((context, lengths, words),) = language_model.batches(paragraphs, np.random.default_rng(0))
    assert sorted(words) == list(np.concatenate(paragraphs))
    for bag, word in zip(np.split(context, np.cumsum(lengths)[:-1]), words, strict=True):
        assert list(bag) == list(range(word - 1, word // 10 * 10 - 1, -1))[: language_model.CONTEXT]
