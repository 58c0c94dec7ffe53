"""dprint, the exports and a notebook's display."""

import html
import io
import re

import networkx as nx
import numpy as np
import pytest

import symop as so
import symop.tensor as st
from tests.helpers import run_python

x, w = st.vector("x", shape=("n",)), so.shared(np.ones(2000), "w")
AWKWARD = '<b>"a\\" & {b|c}</b>'


def printed(obj):
    so.dprint(obj, file := io.StringIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def step():
    return so.function([x], st.exp(x[::2]).sum() / x.shape[0], updates={w: w * 3})


def test_a_variable_is_listed_with_shared_parts_once(capsys):
    e = st.exp(x)
    so.dprint(e + e)
    expected = "input x: float64[n]\n%1: float64[n] = exp(x)\n%2: float64[n] = add(%1, %1)\nreturn %2\n"
    assert capsys.readouterr().out == expected
    assert printed([e, x]) == printed({"a": e, "b": x}) and printed((e, x)).endswith("return %1, x\n")


def test_kernels_show_their_nodes_and_the_memory_that_they_share(step):
    text = printed(step)
    assert re.search(r"^    %\d+: .* = exp\(", text, re.M) and "views x]" in text
    assert re.search(r"\[(%\d+) overwrites w\].*\nupdate w = \1\n", text, re.S)
    assert all(f"void {name}(" in step.source for name in re.findall(r"# (kernel\d+)", text))


@pytest.mark.parametrize("view", [lambda f: f, lambda f: f.graph, lambda f: f.trace.graph_at(len(f.trace))])
def test_every_label_in_a_listing_is_defined_before_it_is_read(step, view):
    defined = set()
    for line in printed(view(step)).splitlines():
        left, _, right = line.partition("  [")[0].partition(" = ")
        assert defined.issuperset(re.findall(r"%\d+", right)), line
        defined.update(re.findall(r"%\d+", left))
    assert len(defined) > 4


def test_ten_thousand_nodes():
    y = x
    for _ in range(10_000):
        y = st.sin(y)
    assert printed(y).count("sin(") == so.to_dot(y).count("shape=box") == 10_000
    assert len(so.to_networkx(y)) == 20_001


@pytest.mark.parametrize("show", [so.dprint, so.to_dot, so.to_networkx])
@pytest.mark.parametrize("obj", [3, np.ones(3), [x, "y"]])
def test_other_things_are_refused(show, obj):
    with pytest.raises(so.ArgumentError, match="only variables, graphs and functions"):
        show(obj)


def test_networkx_algorithms_work_on_the_export():
    graph = so.to_networkx(st.sum(x * x))
    path = [graph.nodes[key] for key in nx.topological_sort(graph)]
    assert [v["kind"] for v in path] == ["input", "apply", "value", "apply", "value"]
    assert path[0]["variable"] is x and path[1]["label"] == "multiply" and path[-1]["output"]
    assert [position for _, _, position in graph.out_edges("v0", data="position")] == [0, 1]


@pytest.mark.parametrize("name", [AWKWARD, "ends in \\", "two\nlines"])
def test_names_are_text_in_dot(name):
    lines = so.to_dot(-st.vector(name, shape=(2,))).splitlines()
    label = re.fullmatch(r' *v0 \[label="((?:[^"\\]|\\.)*)", shape=ellipse\];', lines[1])[1]
    shown = html.unescape(re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], label))
    assert shown == f"{name if name.isprintable() else repr(name)}\nfloat64[2]"


def test_everything_draws_itself_and_names_stay_text():
    v = st.vector(AWKWARD)
    f = so.function([v], [st.log(1 + st.exp(v * 1)), v], name=AWKWARD)
    for obj in (st.exp(v), f, f.graph, f.trace, *f.trace):
        page = obj._repr_html_()
        assert "<iframe" in page and AWKWARD not in page and "<b>&quot;" not in page
    assert html.escape(str(f.trace[0])) in f.trace._repr_html_()


def test_importing_symop_leaves_networkx_for_later():
    assert run_python("import sys; print('networkx' in sys.modules)") == "False"
