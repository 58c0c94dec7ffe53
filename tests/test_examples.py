"""The examples run, and learn what they claim to."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.special

import symop as so
import symop.tensor as st
from examples import digits, digits_conv, gpt2, language_model, nile, ode_fit
from tests.plain_gpt2 import logits_of_gpt2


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


def run_and_plot(example, folder):
    """What an example prints, once it has drawn its plot."""
    path = folder / "plot.png"
    run = subprocess.run([sys.executable, example.__file__, path], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert path.read_bytes().startswith(b"\x89PNG")
    return run.stdout


def test_the_nile_example_prints_the_estimates_of_statsmodels(tmp_path):
    rows = re.findall(r"^\w+ \w+ +(-?[\d.]+) +(-?[\d.]+)$", run_and_plot(nile, tmp_path), re.MULTILINE)
    ours, theirs = np.array(rows, float).T
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    np.testing.assert_allclose(ours, [15098.5, 1469.18, -633.465], rtol=1e-4)


@pytest.mark.parametrize("years", [100, 60])
def test_the_filtered_level_is_that_of_statsmodels(years):
    flow = nile.load()[1][:years]
    for ours, theirs in zip(nile.fit(flow), nile.fit_with_statsmodels(flow), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_the_ode_example_finds_the_least_squares_fit_of_solve_ivp(tmp_path):
    printed = run_and_plot(ode_fit, tmp_path)
    theta = [float(re.search(rf"^{name} +(\S+)$", printed, re.MULTILINE)[1]) for name in ode_fit.PARAMETERS]
    assert float(re.search(r"variance explained: (\S+)%", printed)[1]) > 80
    assert float(re.search(r"from solve_ivp: (\S+)", printed)[1]) < 1e-4

    # With its own integrator and finite differences, SciPy finds nowhere better to go.
    data = ode_fit.load()
    polished = scipy.optimize.least_squares(
        lambda theta: ode_fit.solve_with_scipy(theta, data.excess_growth) - data.unemployment,
        theta,
        diff_step=1e-5,
        ftol=1e-6,
    )
    np.testing.assert_allclose(theta, polished.x, rtol=2e-3)


def test_the_convolutional_network_learns_the_digits():
    assert digits_conv.main() >= 0.97


def test_gpt2_has_the_logits_of_a_plain_loop_and_learns():
    rng, width = np.random.default_rng(0), 12
    shapes = {
        "wte.weight": (30, width),
        "wpe.weight": (9, width),
        "ln_f.weight": (width,),
        "ln_f.bias": (width,),
    }
    sizes = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
        "ln_1": (1,),
        "ln_2": (1,),
    }
    for layer, (name, size) in itertools.product(range(2), sizes.items()):
        shape = tuple(width * n for n in size)
        shapes |= {f"h.{layer}.{name}.weight": shape, f"h.{layer}.{name}.bias": shape[-1:]}
    w = {name: rng.normal(0, 0.4, shape) for name, shape in shapes.items()}
    stored = {f"transformer.{name}": x for name, x in w.items()} | {"transformer.h.0.attn.bias": np.tri(9)}
    model = gpt2.GPT2({"n_layer": 2, "n_head": 3, "n_embd": width, "layer_norm_epsilon": 1e-5}, stored)
    tokens, rows = st.matrix("tokens", dtype="int64"), rng.integers(0, 30, (2, 7))
    expected = [logits_of_gpt2(w, row, 2, 3) for row in rows]
    found = so.function([tokens], model.logits(model.states(tokens)), target="numpy")(rows)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    step = gpt2.compile_step(model, 200, rate=0.03)
    losses = [step(rows) for _ in range(200)]
    chosen = np.take_along_axis(scipy.special.log_softmax(expected, -1)[:, :-1], rows[:, 1:, None], -1)
    assert losses[0] == pytest.approx(-chosen.mean(), rel=1e-5) and losses[-1] < 0.05
    assert gpt2.continued(gpt2.compile_next(model), rows[0, :3], 4) == rows[0].tolist()
