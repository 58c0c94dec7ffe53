"""How the report is written, and what it holds. test_report_in_browser.py tests what it does."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.inspect.drawing import to_html
from tests.inspect.models import compiled


def data_of(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"))[1])


@pytest.fixture
def f():
    x = st.vector("x")
    return so.function([x], st.exp(x), target="numpy")


def test_it_replaces_a_file_and_leaves_nothing_else(f, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("report.html").write_text("old")
    mode = Path("report.html").stat().st_mode
    path = f.report("report.html")
    assert list(tmp_path.resolve().iterdir()) == [path]
    assert data_of(path)["source"] == f.source
    assert path.stat().st_mode == mode


def test_a_failed_write_keeps_the_old_file(f, tmp_path, monkeypatch):
    def interrupted(*paths):
        raise KeyboardInterrupt

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(os, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        f.report(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_errors_name_the_users_path(f, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing.report\.html"):
        f.report(tmp_path / "missing" / "report.html")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match="folder'$"):
        f.report(tmp_path / "folder")
    assert os.listdir(tmp_path) == ["folder"]
    with pytest.raises(TypeError, match="needs the path of a file"):
        f.report(None)
    with pytest.raises(TypeError, match="only variables and graphs"):
        to_html([1.0])


def test_files_are_told_apart_without_their_full_paths(tmp_path):
    x = st.vector("x")
    names = {"x": x, "st": st}
    for file in ("a/model.py", "b/model.py", "b/loss.py"):
        exec(compile("x = st.sin(x)", str(tmp_path / file), "exec"), names)
    path = so.function([x], names["x"], target="numpy").report(tmp_path / "report.html")
    assert {line["file"] for line in data_of(path)["lines"]} >= {"a/model.py", "b/model.py", "loss.py"}
    assert str(tmp_path) not in path.read_text("utf-8")


def test_each_kernel_has_its_definition_and_its_call(tmp_path):
    x, w = st.matrix("x"), so.shared(np.ones(3), "w")
    f = so.function([x], [x, st.sort(st.exp(x)).sum(), st.tanh(x)[x > 0]], updates={w: 2 * w})
    lines = f.source.splitlines()
    units = data_of(f.report(tmp_path / "report.html"))["units"]
    kernels = [unit for unit in units if unit["isKernel"]]
    assert [unit["name"] for unit in kernels] == re.findall(r"void (kernel\d+)\(", f.source)
    for unit in kernels:
        definition, call = (lines[start:stop] for start, stop in unit["spans"])
        assert definition[0].startswith(f"/* {unit['name']}: ")
        assert definition[-2:] == ["}", ""]
        assert call[-1].lstrip().startswith(f"{unit['name']}(")
    assert all(unit["members"] and unit["forms"] for unit in units)
    assert any("sort" in unit["name"].lower() for unit in units)


def test_a_profile_has_to_be_the_functions_own_and_picks_its_variant(tmp_path):
    x, y = st.vector("x"), st.vector("y")
    f, other = so.function([x, y], st.cumsum(x * y)), so.function([x, y], st.exp(x) - y)
    data = data_of(f.report(tmp_path / "report.html", f.profile([1, 2, 3], [4])))
    assert data["source"] != f.source and max(size for _, size in data["profile"]["memory"]) >= 3 * 8
    for wrong in (other.profile([1], [2]), so.function([x], x * 2).profile([1]), "profile"):
        with pytest.raises(so.ArgumentError, match="the same function's profile"):
            f.report(tmp_path / "report.html", wrong)


@pytest.mark.parametrize("options", [{"optimize": False}, {"target": "numpy"}], ids=str)
def test_loops_are_linked_whatever_was_left_out(options, tmp_path):
    f, arguments = compiled("nested", tmp_path, **options)
    data = data_of(f.report(tmp_path / "report.html", f.profile(*arguments)))
    assert len(data["scopes"]) >= 6 and data["profile"]["peak"]
    assert all(
        data["boxes"][box]["scope"] == unit["scope"] for unit in data["units"] for box in unit["members"]
    )
    assert len({unit["scope"] for unit in data["units"] if unit["members"]}) == (
        1 if f.target == "numpy" else 6
    )
