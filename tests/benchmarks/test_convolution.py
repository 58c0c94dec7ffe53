"""The convolve mode checks each answer, and prints a row for each case."""

import symop as so
from benchmarks.__main__ import main
from benchmarks.modes import convolution


def test_a_wrong_convolution_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr(convolution, "CASES", [(2, 300, 200, "float64")])
    monkeypatch.setattr(convolution, "TURN_SECONDS", 0)
    assert main(["convolve", "--rounds", "1"]) == 0
    assert "2 x 300 by 200, float64" in capsys.readouterr().out
    right = so.linalg.convolve
    monkeypatch.setattr(so.linalg, "convolve", lambda a, v: right(a, v[:, ::-1]))
    assert main(["convolve", "--rounds", "1"]) == 1
    assert "wrong" in capsys.readouterr().out
