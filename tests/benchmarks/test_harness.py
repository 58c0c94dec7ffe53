"""The harness counts only right answers, and shows the others."""

import dataclasses

import numpy as np
import pytest

from benchmarks import tables
from benchmarks.__main__ import main
from benchmarks.engines import ENGINES, with_symop
from benchmarks.modes.throughput import Row, Timing, alternate
from benchmarks.process import EngineProcess
from benchmarks.reference import NumpyNamespace, Reference
from benchmarks.workloads import WORKLOADS, core
from benchmarks.workloads.workload import Draw, Inputs


def xent_results(scale: float) -> list[np.ndarray]:
    logits, targets = (argument.value for argument in WORKLOADS["xent"].inputs(scale).values())
    xp = NumpyNamespace()
    return [np.asarray(core.xent(xp, logits, targets)), xp.softmax(logits, 1) - targets]


def test_reference_accepts_a_gradient_in_closed_form() -> None:
    assert Reference(WORKLOADS["xent"], 0.05).disagreement(xent_results(0.05)) is None


def test_reference_rejects_wrong_results() -> None:
    reference = Reference(WORKLOADS["xent"], 0.05)
    value, gradient = xent_results(0.05)
    one_entry_off = gradient.copy()
    one_entry_off[17, 999] += 0.01
    assert "value" in reference.disagreement([value * 1.001, gradient])
    assert "gradient for logits" in reference.disagreement([value, one_entry_off])
    assert "NaN" in reference.disagreement([value, gradient * np.nan])
    assert "float64" in reference.disagreement([value, gradient.astype(np.float64)])


def test_a_wrong_engine_and_a_crashed_one_get_no_time() -> None:
    def other_arguments(draw: Draw) -> Inputs:
        draw.normal(1)
        return core.schools_arguments(draw)

    # Only the reference sees the change: a worker looks the workload up by name.
    workload = dataclasses.replace(WORKLOADS["schools"], arguments=other_arguments)
    unknown = dataclasses.replace(ENGINES["symop"], name="unknown")
    with EngineProcess(ENGINES["symop"]) as wrong, EngineProcess(unknown) as crashed:
        timings = alternate([(wrong, 1.0), (crashed, 1.0)], workload, rounds=1)
    assert [(timing.verdict, timing.seconds) for timing in timings] == [("wrong", None), ("failed", None)]


def test_table_shows_failures_and_compares_with_the_fastest_correct_peer() -> None:
    timings = {
        "symop": Timing(rounds=[1e-4, 2e-4, 9e-4]),
        "jax": Timing(rounds=[1e-4], verdict="wrong", problems=["wrong: returned NaN or inf"]),
        "torch": Timing(rounds=[6e-4]),
        "pytensor-c": Timing(rounds=[8e-4]),
    }
    text = tables.throughput([Row("glm", timings)])
    (line,) = (line for line in text.splitlines() if line.startswith("| glm"))
    cells = [cell.strip() for cell in line.strip("|").split("|")]
    assert cells == ["glm", "200", "**wrong**", "600", "800", "PyTorch eager", "3.00", "-"]
    assert "- glm, JAX: wrong: returned NaN or inf" in text


def test_a_mean_does_not_skip_a_missing_ratio() -> None:
    assert tables.geometric_mean([2.0, 8.0]) == pytest.approx(4.0)
    assert tables.geometric_mean([2.0, None]) is None


def test_command_line(capsys: pytest.CaptureFixture[str]) -> None:
    assert main(["--engines", "symop", "--only", "schools", "--rounds", "1"]) == 0
    assert "| schools" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["--only", "school"])
    assert "unknown name 'school'" in capsys.readouterr().err


def test_table_names_the_peers_that_do_not_run_the_loops() -> None:
    def row(name: str) -> Row:
        engines = [engine.name for engine in ENGINES.values() if engine.runs(WORKLOADS[name])]
        return Row(name, {engine: Timing(rounds=[1e-4]) for engine in engines})

    plain, loops = tables.throughput([row("glm"), row("garch")]).split("### Loops")
    assert "Not run" not in plain and "whole loops" not in plain
    assert "JAX, whole loops" in loops and "Not run: PyTorch eager, torch.compile" in loops


def test_the_tables_mode(capsys: pytest.CaptureFixture[str]) -> None:
    assert main(["tables", "--only", "bag_zipf", "--rounds", "1", "--scale", "0.005"]) == 0
    assert "| bag_zipf" in capsys.readouterr().out


def test_the_search_for_cliffs(capsys: pytest.CaptureFixture[str]) -> None:
    assert main(["cliffs", "--only", "divide,fortran_sum", "--rounds", "1", "--scale", "0.1"]) == 0
    assert "| divide, 100000, int32" in capsys.readouterr().out


def test_a_joint_check_notices_an_error_in_any_gradient() -> None:
    workload = WORKLOADS["pinn"]
    reference = Reference(workload, 0.01)
    results = with_symop.build(workload, workload.inputs(0.01)).results()
    assert reference.joint and reference.disagreement(results) is None
    for k in range(1, len(results)):
        for factor in (0, 1.003, 1000):
            assert "gradient" in reference.disagreement(
                [*results[:k], results[k] * factor, *results[k + 1 :]]
            )


@pytest.mark.parametrize("name", ["convnet", "resnet8", "mobilenet", "recommender"])
def test_no_activation_is_near_a_kink(name: str) -> None:
    margins = []

    class Watching(NumpyNamespace):
        def relu(self, x: np.ndarray) -> np.ndarray:
            margins.append(abs(x).min())
            return super().relu(x)

    workload = WORKLOADS[name]
    workload.model(Watching(), *(argument.value for argument in workload.inputs(0.45).values()))
    assert min(margins) > 1e-4


def test_which_peers_run_the_networks() -> None:
    def peers(name: str) -> set[str]:
        return {engine.name for engine in ENGINES.values() if engine.peer and engine.runs(WORKLOADS[name])}

    assert peers("convnet") == {"jax", "torch", "torch-compile"}
    assert peers("lstm") == peers("convnet") | {"jax-whole"}
