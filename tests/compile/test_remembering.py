"""The cache by graph: what finds a program in it, and above all what must not."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symop as so
import symop.tensor as st
from symop.codegen.verify import program as verifier
from symop.compile import pipeline
from symop.runtime import build, cache

ROOT = Path(__file__).parents[2]
X = np.arange(6.0).reshape(2, 3)


@pytest.fixture
def work(monkeypatch, tmp_path_factory):
    """Gives, for a call that makes a function: that, whether the passes ran, and whether the compiler did."""
    monkeypatch.setattr(verifier, "always", False)
    monkeypatch.setenv("SYMOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    done = []
    for module, name in (pipeline, "specialize"), (build, "_CompilerRun"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, real=real, name=name: done.append(name) or real(*a))
    so.function([x := st.matrix()], st.exp(x @ x))  # The runtime's own parts.

    def measured(make):
        done.clear()
        return make(), "specialize" in done, "_CompilerRun" in done

    return measured


def model(scale=2.0, axis=0, shape=(None, 3), dtype="float64", steps=2, table=(1, 2, 3), **options):
    x = st.matrix("x", shape=shape, dtype=dtype)
    y = so.scan(lambda c, _: (c * scale + np.array(table, dtype), None), st.cumsum(x, axis), length=steps)[0]
    return so.function([x], y + st.cumsum(st.constant(np.array(table, dtype))), **options)


def in_numpy(scale=2.0, axis=0, steps=2, table=(1, 2, 3), **_):
    y = np.cumsum(X, axis)
    for _ in range(steps):
        y = y * scale + table
    return y + np.cumsum(table)


@pytest.mark.parametrize(
    "change",
    [
        {"scale": 2.5},
        {"table": (1, 2, 4)},
        {"axis": 1},
        {"steps": 3},
        {"shape": (2, 3)},
        {"dtype": "float32"},
        {"optimize": False},
        {"exclude": ["fusion"]},
    ],
    ids=str,
)
def test_any_change_misses(change, work):
    model()
    again, passes, compiler = work(model)
    assert not passes and not compiler
    assert_allclose(again(X), in_numpy())
    for expected in True, False:
        changed, passes, _ = work(lambda: model(**change))
        assert passes == expected
        assert_allclose(changed(X.astype(change.get("dtype"))), in_numpy(**change))


def test_wiring_updates_and_shared_lengths_count(work):
    a, b, w = st.vector("a"), st.vector("b"), so.shared(np.ones(2))
    assert so.function([a, b], a - b)([5], [3]) == 2 and so.function([b, a], a - b)([5], [3]) == -2
    assert so.function([], [w + 1])()[0].tolist() == [2, 2]
    assert so.function([], [], updates={w: w + 1})() == [] and w.get_value().tolist() == [2, 2]
    for names in ("n", "n"), ("n", "m"):
        c, d = (st.vector(shape=(name,)) for name in names)
        f = so.function([c, d], c.sum() + d.sum())
    assert f([1], [1, 2]) == 4


def test_a_remembered_program_runs_on_its_own_shared_variables_and_explains_itself(work):
    def make(start):
        x, w = st.vector("x"), so.shared(np.full(2, start))
        return w, so.function([x], x[x > 0], updates={w: w + x})

    make(0.0)
    (w, f), passes, _ = work(lambda: make(10.0))
    assert not passes and f([1, -2]).tolist() == [1] and f([3]).tolist() == [3]
    assert w.get_value().tolist() == [14, 11]
    assert "kernel1" in f.source and "kernel1" in f.explain() and len(f.trace) > 0


SCRIPT = """
x, i = st.vector("x"), st.vector("i", dtype="int64")
picked = st.exp(x)[i]; total = picked.sum() + {term}
f = so.function([x, i], total, include=rules)
"""


@so.rewrite.rule(st.sinh)
def never(node):
    return None


@pytest.mark.parametrize("rules", [[], [never]])
def test_moving_a_line_recompiles_nothing_and_errors_follow_it(rules, work, tmp_path):
    def run(name, text):
        (path := tmp_path / name).write_text(text.format(term=17 + len(rules)))
        exec(compile(path.read_text(), path, "exec"), names := {"st": st, "so": so, "rules": rules})
        return names["f"]

    run("before.py", SCRIPT)
    f, passes, compiler = work(lambda: run("after.py", "\n\n" + SCRIPT.replace("; ", "\n")))
    assert passes == bool(rules) and not compiler
    with pytest.raises(IndexError, match=r"after.py:5   picked = st.exp\(x\)\[i\]$"):
        f([1.0], [4])
    assert "after.py:6" in f.source


def test_a_users_rule_op_and_template_are_never_taken_on_trust(work, tmp_path):
    template, x = tmp_path / "scale.c", st.vector("x")

    @dataclass(frozen=True)
    class Scale(so.COp):
        k: int
        c_template: ClassVar = template

        def make_node(self, x):
            return so.Apply(self, [x], [x.type()])

        def infer_shape(self, node, shapes):
            return shapes

    for k, sign, wanted in (2, "*", 6), (3, "*", 9), (3, "-", 0):
        body = f"a->out0.data[0] = PARAM_k {sign} a->in0.data[0]; return 0;"
        template.write_text(f"static int SO_OWN(run)(const so_args *a) {{ {body} }}")
        assert so.function([x], Scale(k)(x))([3]) == wanted
    for factor in 1, 2:
        rule = so.rewrite.rule(st.sin)(lambda node, factor=factor: [node.inputs[0] * factor])
        assert so.function([x], st.sin(x), include=[rule])([3]) == 3 * factor


@pytest.mark.parametrize("name", ['"{}"', "<value.h>", "HEADER"])
def test_a_header_that_a_template_includes_counts(name, work, tmp_path, monkeypatch):
    monkeypatch.setenv("CPATH", str(tmp_path))
    header, template, x = tmp_path / "value.h", tmp_path / "fill.c", st.scalar("x")
    run = "static int SO_OWN(run)(const so_args *a) { a->out0.data[0] = VALUE; return 0; }"
    template.write_text(f'#define HEADER "{header}"\n#include {name.format(header)}\n{run}')

    class Fill(so.COp):
        c_template = template

        def make_node(self, x):
            return so.Apply(self, [x], [x.type()])

    for value in 1, 2:
        header.write_text(f"#define VALUE {value}\n")
        assert so.function([x], Fill()(x))(0) == value


def test_a_remembered_program_raises_its_own_errors(work):
    """Which of two equal lengths is kept decides what is checked, and so how the checks are numbered."""
    for order in 1, -1:
        x, y = [st.vector(), st.vector()][::order]
        p = st.scalar("p")
        first = so.cond(p > 0, lambda x=x: x[st.arange(x[::2].shape[0])].sum(), lambda p=p: p)
        checked = st.check(st.check(first, p < 5, "too large"), p > -5, "too small")
        f = so.function([x, y, p], [x[::2] + y[::2], checked])
        for value, message in (9, "too large"), (-9, "too small"):
            with pytest.raises(so.InvalidValueError, match=message):
                f(np.ones(4), np.ones(4), value)


def test_damaged_entries_are_rebuilt(work):
    before = set(cache.entries())
    model(7.0)
    for path in sorted(set(cache.entries()) - before):
        (damaged := path.with_suffix(".new")).write_bytes(path.read_bytes()[:-99] + bytes(99))
        damaged.replace(path)
        f, passes, compiler = work(lambda: model(7.0))
        assert passes or compiler
        assert_allclose(f(X), in_numpy(7.0))
    assert work(lambda: model(7.0))[1:] == (False, False)


def test_another_compiler_misses(work, monkeypatch):
    model()
    monkeypatch.setenv("CC", "cc -DANOTHER")
    assert work(model)[1:] == (True, True)


def test_symops_own_source_and_headers_count(tmp_path):
    for name, place in ("symop", "symop"), ("c_code", "symop/c_code"):
        shutil.copytree(ROOT / name, tmp_path / place, dirs_exist_ok=True)
    program = "import symop as so, symop.tensor as st; print(so.function([x := st.scalar()], abs(x) + x)(-3))"

    def run():
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return float(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment))

    def edit(file, old, new):
        path = tmp_path / "symop" / file
        path.write_text(path.read_text().replace(old, new))

    assert run() == 0
    edit("loops/expressions.py", '"add", "{0} + {1}"', '"add", "{0} * {1}"')
    assert run() == -9
    edit("c_code/maths/scalar_float.h", "(abs, fabs)", "(abs, floor)")
    assert run() == 9
