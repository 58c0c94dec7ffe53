"""The GPU benchmark's sizes, floor and table."""

from benchmarks import gpu
from benchmarks.modes.throughput import Row, Timing
from benchmarks.workloads import WORKLOADS


def test_every_workload_has_a_size() -> None:
    assert set(gpu.SCALES) == set(WORKLOADS)


def test_the_floor_counts_arguments_results_and_only_the_state_that_changes() -> None:
    assert gpu.least_bytes(WORKLOADS["cosine"], 1 / 64) == 4 * (4 * 64 * 256 + 64)
    h, in_idx, out_idx, _ = batch = WORKLOADS["block_step"].inputs(0.01).batches[0]
    blocks = {(i, o) for ins, outs in zip(in_idx, out_idx, strict=True) for i in ins for o in outs}
    most = sum(x.nbytes for x in batch) + 4 + h.nbytes + 2 * len(blocks) * 64 * 64 * 4
    # A few changes are too small for float32.
    assert 0.99 * most < gpu.least_bytes(WORKLOADS["block_step"], 0.01) <= most


def test_the_table_shows_a_failure_and_then_gives_no_mean() -> None:
    good = Row("glm", {"symop": Timing(rounds=[2e-3]), "torch-compile": Timing(rounds=[3e-3])})
    wrong = Timing(verdict="wrong", problems=["wrong: returned NaN or inf"])
    bad = Row("xent", {"symop": wrong, "torch-compile": Timing(rounds=[3e-3])})
    text = gpu.report([gpu.Result(good, 2**20)], 1000 * 2**20)
    (line,) = (line for line in text.splitlines() if line.startswith("| glm"))
    assert line.replace("|", " ").split() == ["glm", "1.0", "1000.0", "2000", "3000", "2.00", "1.50", "1.50"]
    assert "torch.compile / symop is 1.50" in text
    text = gpu.report([gpu.Result(good, 2**20), gpu.Result(bad, 2**20)], 1e9)
    assert "**wrong**" in text and "xent, symop: wrong: returned NaN" in text and "mean" not in text
