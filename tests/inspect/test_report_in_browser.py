"""The report and the notebook drawing, as a user meets them: in a browser, by keys and clicks."""

import re
import runpy

import numpy as np
import pytest

import symop as so
import symop.tensor as st
from symop.graph.listing import node_line
from symop.inspect.drawing import to_html
from tests.inspect.browser import launched, watched

MODEL = """\
import numpy as np, symop as so, symop.tensor as st
x, y = st.matrix("x", shape=("batch", 640)), st.vector("y", shape=("batch",))
w = so.shared(np.zeros((640, 640)), name="w")
hidden = x @ w
margin = y * st.tanh(hidden).sum(axis=1)
loss = st.mean(st.log(1 + st.exp(-margin)))
updates = {w: w - 0.5 * so.grad(loss, w)}
"""
MARKUP = """</script><img src=x onerror="console.log('ran')"><!-- '&amp; $data"""

browser = pytest.fixture(scope="module")(launched)
visit = pytest.fixture(watched)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "model.py").write_text(MODEL)
    m = runpy.run_path(str(folder / "model.py"))

    def compiled(**options):
        f = so.function([m["x"], m["y"]], m["loss"], updates=m["updates"], name="step", **options)
        return f, f.report(folder / "report.html")

    return compiled


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def listed(page, selector=".box.op, .box.kernel"):
    """The first line of each drawn box's tooltip, which is its line in a listing."""
    return sorted(
        page.locator(selector).evaluate_all("all => all.map(e => e.firstChild.textContent.split('\\n')[0])")
    )


def listing(trace, k, nodes=None):
    def line(node):
        return node_line(node, trace.labels, trace.inputs_at(k, node))

    return sorted(map(line, trace.nodes_at(k) if nodes is None else nodes))


def box(page, title):
    return page.locator(".box").filter(has=page.locator(".title", has_text=re.compile(f"^{title}$")))


def lit_lines(page, pane):
    return page.locator(f"{pane} .lit").evaluate_all("all => all.map(e => Number(e.dataset.number))")


def kernel_with(f, word):
    """The name of the kernel that computes an op, and the number of its first line in the C."""
    return next(
        (match[1], number)
        for number, line in enumerate(f.source.splitlines(), 1)
        if (match := re.match(rf"/\* (kernel\d+): .*{word}", line))
    )


def test_keys_go_through_every_step_and_back(compiled, visit):
    f, path = compiled()
    page, trace = visit(path), f.trace
    page.select_option("#limit", "300")
    page.locator("#limit").blur()
    assert listed(page) == listing(trace, 0)
    for step in trace:
        page.keyboard.press("ArrowRight")
        if page.text_content("#rule") == "Before fusion":
            assert listed(page) == listing(trace, step.index)
            page.keyboard.press("ArrowRight")
        assert texts(page, "#rule, #doc") == [step.rule, step.doc]
        assert page.text_content("#origin") == f"{step.origin}{step.origin.text}"
        assert lit_lines(page, "#lines") == [step.origin.line]
        assert listed(page, ".box.removed:is(.op, .kernel)") == listing(trace, step.index, step.removed)
        assert listed(page, ".box.added:is(.op, .kernel)") == listing(trace, step.index + 1, step.added)
    page.keyboard.press("b")
    assert listed(page) == listing(trace, len(trace) - 1)
    page.keyboard.press("a")
    assert listed(page) == listing(trace, len(trace))
    page.keyboard.press("ArrowLeft")
    assert listed(page) == listing(trace, len(trace) - 1)
    page.keyboard.press("Home")
    assert listed(page) == listing(trace, 0)
    page.keyboard.press("End")
    assert listed(page) == listing(trace, len(trace))
    assert page.is_disabled("#next")


def test_clicks_the_filter_and_the_address_choose_steps(compiled, visit):
    f, path = compiled()
    page = visit(path, "#2")
    assert page.text_content("#facts .faint") == f"{f.trace[2].stage}, step 2"
    page.click("[data-stop='0']")
    page.click("#next")
    assert page.text_content("#facts .faint").endswith("step 1")
    fusions = [str(step.index) for step in f.trace if step.rule == "fuse"]
    page.select_option("#filter", label=f"fuse ({len(fusions)})")
    assert texts(page, ".stop .number") == fusions
    for index in [*fusions, fusions[-1]]:
        assert page.text_content("#facts .faint") == f"fusion, step {index}"
        page.keyboard.press("ArrowRight")
    page.wait_for_url(f"**#{fusions[-1]}")
    page.select_option("#filter", index=0)
    page.locator("#slider").fill("1")
    assert page.text_content("#rule") == f.trace[0].rule


@pytest.mark.parametrize("exclude", [(), ("fusion", "inplace")], ids=["fused", "unfused"])
def test_nodes_lines_and_c_lead_to_each_other(compiled, visit, exclude):
    f, path = compiled(exclude=exclude)
    name, first = kernel_with(f, "tanh")
    page = visit(path)
    page.keyboard.press("f")
    box(page, "tanh").click()
    assert lit_lines(page, "#lines") == [5]
    assert lit_lines(page, "#source")[0] == first
    assert f"C of {name}" in texts(page, "#links button")

    page.keyboard.press("Escape")
    assert texts(page, ".lit") == []
    page.click(f"#source [data-number='{first + 1}']")
    assert "tanh" in texts(page, ".box.lit .title")
    assert "matmul" not in texts(page, ".box.lit .title")
    assert lit_lines(page, "#lines") == ([5] if exclude else [5, 6])

    page.click("#lines [data-number='4']")
    assert "matmul" in texts(page, ".box.lit .title")
    assert "tanh" not in texts(page, ".box.lit .title")
    assert any("so_product_f64(" in line for line in texts(page, "#source .lit"))


def test_a_kernel_opens_to_its_nodes(compiled, visit):
    f, path = compiled()
    name, first = kernel_with(f, "tanh")
    (kernel,) = (node.op for node in f.graph.toposort() if "tanh" in str(node.op))
    page = visit(path, "#last")
    box(page, name).dblclick()
    assert page.text_content("#rule") == "Before fusion"
    assert sorted(texts(page, ".box.lit .title")) == sorted(str(node.op) for node in kernel.nodes)
    page.get_by_role("button", name="in the final graph").click()
    assert texts(page, ".box.lit .title") == [name]
    assert lit_lines(page, "#source")[0] == first
    page.get_by_role("button", name="made by").click()
    assert texts(page, ".box.added .title") == [name]


def test_the_drawing_pans_and_zooms(compiled, visit):
    page = visit(compiled(target="numpy")[1])
    page.keyboard.press("f")
    start = box(page, "tanh").bounding_box()
    page.mouse.move(start["x"] + 5, start["y"] + 5)
    page.mouse.down()
    page.mouse.move(start["x"] + 65, start["y"] + 45, steps=3)
    page.mouse.up()
    moved = box(page, "tanh").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((60, 40), abs=2)
    assert texts(page, ".box.lit") == []
    page.keyboard.press("+")
    zoomed = box(page, "tanh").bounding_box()["width"]
    assert zoomed == pytest.approx(1.25 * start["width"], rel=0.05)
    page.dispatch_event(".graph", "wheel", {"deltaY": 100})
    assert box(page, "tanh").bounding_box()["width"] < 0.9 * zoomed


def test_an_empty_trace_on_the_numpy_target(compiled, visit, tmp_path):
    f, path = compiled(target="numpy", optimize=False)
    page = visit(path)
    page.keyboard.press("ArrowRight")
    assert texts(page, ".stop .name") == ["As written"]
    assert listed(page) == listing(f.trace, 0)
    assert page.text_content("#source-title") == "What NumPy runs"
    assert texts(page, "#source .text")[0] == "1" + f.source.splitlines()[0]
    page = visit(so.function([], [], target="numpy").report(tmp_path / "nothing.html"))
    assert page.text_content("#extent") == "This function computes nothing."


def test_names_are_text(visit, tmp_path):
    def swap(node):
        return [st.cos(node.inputs[0])]

    swap.__doc__ = MARKUP
    script = tmp_path / """<img src=x onerror="console.log('ran')">.py"""
    script.write_text(f"import symop.tensor as st\ny = st.sin(x); r'''{MARKUP}'''\n")
    x = st.vector(MARKUP, shape=("<b>n</b>",))
    y = runpy.run_path(str(script), {"x": x})["y"]
    rule = so.rewrite.rule(y.owner.op, name=MARKUP)(swap)
    page = visit(so.function([x], y, include=[rule], name=MARKUP).report(tmp_path / "report.html"), "#0")
    assert texts(page, "#name, #rule, #doc") == [MARKUP] * 3
    assert page.title().startswith(MARKUP)
    assert page.text_content("#origin") == f"{script.name}:2y = st.sin(x); r'''{MARKUP}'''"
    page.fill("#search", "</script>")
    assert page.text_content("#selected") == f"input {MARKUP}: float64[<b>n</b>]"
    assert page.locator("img, b").count() == 0

    (tmp_path / "cell.html").write_text(to_html(y))
    frame = visit(tmp_path / "cell.html").frame_locator("iframe")
    assert frame.locator(".box.input title").text_content().startswith(f"input {MARKUP}: ")
    assert frame.locator("img, b").count() == page.locator("img, b").count() == 0


def test_two_thousand_nodes(visit, tmp_path):
    x = h = st.vector("x")
    w = so.shared(np.float64(0.5), "w")
    for layer in range(80):
        h = st.log(1 + st.exp(h * w)) + st.tanh(h * w) * 1
        h.name = f"layer{layer}"
    f = so.function([x], [h.sum(), so.grad(h.sum(), w)], target="numpy")
    trace = f.trace
    assert len(trace.nodes_at(0)) > 2000
    assert len(trace) > 500
    path = f.report(tmp_path / "large.html")
    assert path.stat().st_size < 2_000_000
    page = visit(path)
    assert f"{len(trace.nodes_at(0)):,} nodes" in page.text_content("#facts")

    page.fill("#search", "layer40")
    assert page.text_content("#matches").startswith("1 of ")
    assert listed(page, ".box.lit")[0].startswith("layer40: ")
    found, frame = page.locator(".box.lit").bounding_box(), page.locator("#canvas").bounding_box()
    assert 0 < found["x"] - frame["x"] < frame["width"]
    assert 0 < found["y"] - frame["y"] < frame["height"]

    page.keyboard.press("Escape")
    for index in (len(trace) - 1, 3, len(trace) // 2):
        page.locator("#slider").fill(str(index + 1))
        step = trace[index]
        assert page.text_content("[aria-selected=true] .number") == str(index)
        assert listed(page, ".box.removed.op") == listing(trace, index, step.removed)
        assert listed(page, ".box.added.op") == listing(trace, index + 1, step.added)
        assert page.locator("*").count() < 2000

    page.keyboard.press("End")
    page.select_option("#limit", "300")
    assert page.text_content("#extent").startswith("300 of ")
    assert set(listed(page)) < set(listing(trace, len(trace)))

    (tmp_path / "cell.html").write_text(to_html(f.graph))
    frame = visit(tmp_path / "cell.html").frame_locator("iframe")
    frame.locator(".box.result").first.wait_for()
    before = listed(frame)
    frame.locator(".box:has(.more)").first.dispatch_event("dblclick")
    assert set(listed(frame)) - set(before)


def test_a_drawing_shows_each_node_above_its_readers(visit, tmp_path):
    x = st.vector("x")
    (tmp_path / "cell.html").write_text(to_html([st.exp(x) + 2, st.sin(x)]))
    frame = visit(tmp_path / "cell.html").frame_locator("iframe")
    heights = [box(frame, title).bounding_box()["y"] for title in ("x", "exp", "add", "output 0")]
    assert heights == sorted(set(heights))
    assert sorted(texts(frame, ".title")) == ["add", "exp", "output 0", "output 1", "sin", "x"]
    assert frame.locator(".edge").count() == 5
