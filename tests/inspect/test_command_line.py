"""The `symop` command."""

import configparser
import os
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

import symop as so
import symop.tensor as st
from symop.cli.main import main, rules_page
from symop.rewrite.rules import BUILT_IN
from symop.runtime import cache

ROOT = Path(__file__).parents[2]
SCRIPT = """\
import sys
import symop as so, symop.tensor as st
import neighbour
assert __name__ == "__main__"
print(sys.argv[1:])
x = st.vector("x")
(x + 1).eval({x: [1]})
so.function([x], st.exp(x) - 1, name="../first")
so.function([x], x.sum(), target="numpy")
"""


@pytest.fixture
def script(tmp_path):
    def write(ending=""):
        (tmp_path / "neighbour.py").write_text("")
        (tmp_path / "model.py").write_text(SCRIPT + ending)
        return str(tmp_path / "model.py")

    yield write
    sys.modules.pop("neighbour", None)


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [("", 0, ""), ("sys.exit(3)", 3, ""), ("sys.exit('no')", 1, "no"), ("1 / 0", 1, "ZeroDivisionError")],
)
def test_inspect_shows_what_was_compiled_however_the_script_ends(script, capsys, ending, status, error):
    argv = list(sys.argv)
    assert main(["inspect", script(ending), "--report", "-n", "2"]) == status
    out, err = capsys.readouterr()
    assert out.startswith("['--report', '-n', '2']") and sys.argv == argv
    assert "function 1 of 2: <symop ../first(x) on c>, compiled at model.py:8" in out
    assert "difference_from_one" in out and "kernel1" in out and "runs in NumPy" in out
    assert error in err and "runpy" not in err


def test_inspect_writes_reports(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["inspect", "--report", "out", script("import os; os.chdir('out'); 1 / 0")]) == 1
    assert sorted(os.listdir(tmp_path / "out")) == ["1-first.html", "2-function.html"]
    assert "expm1" in (tmp_path / "out" / "1-first.html").read_text()


def test_inspect_refuses_a_missing_script(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", str(tmp_path / "absent.py")])
    assert "there is no file" in capsys.readouterr().err


def test_doctor(capsys):
    assert main(["doctor"]) == 0
    found = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert {"compiler", "SIMD", "threads", "BLAS", "CUDA", "cache"} <= set(found)
    assert "compiles and runs" in found["trial"] and not any("failed" in text for text in found.values())


def test_doctor_when_things_are_missing(tmp_path):
    (tmp_path / "scipy.py").write_text("raise ImportError('no SciPy here')")
    broken = {"CC": "absent-cc", "SYMOP_NUM_THREADS": "many", "SYMOP_CACHE_DIR": str(tmp_path / "scipy.py")}
    environment = os.environ | broken | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "symop", "doctor"]
    out = subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert all(text in out for text in ("CC is 'absent-cc'", "not 'many'", "no SciPy here", ": 0 of symop's"))


def test_clearing_the_cache_spares_other_files(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SYMOP_CACHE_DIR", str(tmp_path))
    next(cache.publish(cache.make_key("a program"), b"a library"))
    others = ["notes.txt", "libmine.so", "0" * 40 + ".so"]
    for name in others:
        (tmp_path / name).write_text("mine")
    assert main(["cache"]) == 0 and f"{tmp_path}: 1 of symop's" in capsys.readouterr().out
    assert main(["cache"]) == 0 and "of at most 512 MB" in capsys.readouterr().out
    assert main(["cache", "clear"]) == 0 and "removed 1 " in capsys.readouterr().out
    assert sorted(os.listdir(tmp_path)) == sorted(others)


def test_the_console_script_is_the_same_command():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    name, target = setup["options.entry_points"]["console_scripts"].strip().split(" = ")
    assert name == "symop" and resolve_name(target) is main


def test_the_catalogue_is_up_to_date():
    assert (ROOT / "docs" / "rules.md").read_text(encoding="utf-8") == rules_page(), "run make docs"
    assert all(rule.doc for rule in BUILT_IN.values())


def test_a_new_built_in_rule_appears_in_the_catalogue(monkeypatch):
    @so.rewrite.rule(st.scalars.exp, stage="algebra")
    def newcomer(node):
        """|x| * y -> z."""

    monkeypatch.setitem(BUILT_IN, "newcomer", newcomer)
    assert "| `newcomer` | exp | \\|x\\| \\* y -> z. |" in rules_page()
