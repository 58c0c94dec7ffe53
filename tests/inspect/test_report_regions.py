"""The report on loops, inplace steps and profiles, and in small windows, in a browser."""

import re

import pytest

import symop as so
import symop.tensor as st
from symop.codegen.kernel import Kernel
from symop.graph.region import nested_nodes
from tests.inspect.browser import launched, watched
from tests.inspect.models import compiled
from tests.inspect.test_report_in_browser import MARKUP, box, kernel_with, listed, listing, lit_lines, texts

browser = pytest.fixture(scope="module")(launched)
visit = pytest.fixture(watched)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    made = {}

    def model(name, profiled=False):
        if name not in made:
            made[name] = *compiled(name, folder := tmp_path_factory.mktemp(name), depth=14), folder
        f, arguments, folder = made[name]
        return f, f.report(folder / f"{profiled}.html", f.profile(*arguments) if profiled else None)

    return model


def place(page):
    return page.text_content("#path [aria-current=true]")


def is_within(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    return all(-1 <= a[at] - b[at] <= b[size] - a[size] + 1 for at, size in [("x", "width"), ("y", "height")])


@pytest.mark.parametrize("name", ["recurrence", "nested"])
def test_every_step_shows_its_change_in_its_own_graph(name, model, visit):
    f, path = model(name)
    page = visit(path)
    page.select_option("#limit", "300")
    for outer in f.trace:
        page.keyboard.press("j")
        if page.text_content("#rule") == "Before fusion":
            page.keyboard.press("j")
        step, k = outer.innermost, outer.innermost.index
        assert page.text_content("#facts .faint").endswith(f"step {outer.index}")
        assert listed(page, ".box.removed:is(.op, .kernel)") == listing(step.trace, k, step.removed)
        assert listed(page, ".box:not(.removed):is(.op, .kernel)") == listing(step.trace, k + 1)
    kernels = sum(isinstance(node.op, Kernel) for node in nested_nodes(f.graph))
    assert page.text_content("#totals").endswith(f"{kernels} kernels")


def test_regions_open_and_lead_back_up(model, visit):
    page = visit(model("nested")[1])
    for title in ("scan", "while_loop", "cond"):
        box(page, title).dblclick()
    assert place(page) == "if_true of cond at model.py:4" and "sin" in texts(page, ".box .title")
    page.click("#path >> text=if_false")
    assert "log" in texts(page, ".box .title")
    page.keyboard.press("End")
    assert place(page).startswith("if_false") and "softplus" in listed(page)[0]
    page.click("[data-stop=unfused]")
    assert "softplus" in texts(page, ".box .title")
    page.keyboard.press("u")
    assert place(page) == "body of while_loop at model.py:6" and texts(page, ".box.lit .title") == ["cond"]
    page.keyboard.press("o")
    page.click("#path >> text=nested")
    assert texts(page, ".box.lit .title") == ["scan"]
    page.go_back()
    assert place(page).startswith("if_true") and page.text_content("#rule") == "Before fusion"
    page.reload()
    assert place(page).startswith("if_true")


def test_lines_code_and_search_reach_inside(model, visit):
    f, path = model("recurrence")
    name, first = kernel_with(f, "tanh")
    page = visit(path, "#last")
    page.click("#lines [data-number='5']")
    assert f"C of {name}" in texts(page, "#links button")
    page.locator("#links >> text=in the step of scan").first.click()
    assert place(page).startswith("step of scan") and page.locator(".box.lit").count()

    page.click("#path >> text=rnn")
    page.keyboard.press("s")
    page.keyboard.type(f"{name}(call")
    assert page.text_content("#source-matches") == "1 of 1"
    page.click("#source .found")
    assert place(page).startswith("step of scan") and texts(page, ".box.lit .title") == [name]
    assert len(lit_lines(page, "#source")) < 40 and "vectors of" in page.text_content("#notes")
    page.click("#links >> text=/its \\d+ node/")
    assert "tanh" in texts(page, ".box.lit .title") and lit_lines(page, "#source")[0] == first

    page.keyboard.press("Home")
    page.click("#path >> text=rnn")
    page.fill("#search", "tanh")
    assert place(page).startswith("step of scan") and listed(page, ".box.lit")[0].startswith("new: ")


def test_a_node_of_a_loop_that_was_rebuilt_still_leads_to_its_code(model, visit):
    f, path = model("recurrence")
    page = visit(path)
    page.fill("#search", "tanh")
    assert page.text_content("#rule") == "As written" and place(page).startswith("step of scan")
    assert f"C of {kernel_with(f, 'tanh')[0]}" in texts(page, "#links button")
    page.click("#links >> text=replaced by fuse")
    assert texts(page, ".box.lit.removed .title") == ["tanh"]
    page.keyboard.press("Home")
    page.fill("#search", "matmul")
    assert "C of matmul" in texts(page, "#links button")


def test_inplace_steps_and_refusals(visit, tmp_path):
    x = st.vector("x")
    kept, spare = st.cumsum(x), st.cumsum(x * 2)
    kept.name, spare.name = MARKUP, "spare"
    f = so.function([x], [kept, st.cumsum(st.exp(kept)), st.sin(spare)])
    step = next(step for step in f.trace if "overwrites spare" in step.after)
    page = visit(f.report(tmp_path / "report.html", f.profile([1.0])), f"#{step.index}")
    assert f"[{page.text_content('#effect')}]" in str(step)
    assert (
        listed(page, ".box.overwritten")[-1].startswith("spare: ")
        and page.locator(".edge.added.overwrites").count() == 1
    )
    page.keyboard.press("End")
    page.locator(".box.kernel", has_text="{exp").click()
    assert f"Not in place: {MARKUP} is a result of the function" in texts(page, "#notes li")
    assert page.locator("img").count() == 0


def test_a_profile_leads_to_lines(model, visit):
    page = visit(model("layers", profiled=True)[1])
    rows = texts(page, ".measure.time")
    assert any(re.match(r"\d+% 41 x GEMM: matmul.* GFLOP/s, .* GB/smodel.py:5", row) for row in rows)
    page.locator(".measure.time", has_text="GEMM").first.click()
    assert lit_lines(page, "#lines") == [5] and texts(page, ".box.lit .title") == ["matmul"]
    assert "Time: " in page.text_content("#notes")
    page.click("#links >> text=and 38 more")
    assert texts(page, "#links button").count("like matmul") == 40

    # The 14 activations are alive together, and at most a gradient for each.
    peak = float(re.fullmatch(r"peak (.*) MB", page.text_content("#memory-title button"))[1])
    assert 14 <= peak * 1e6 / (256 * 64 * 8) <= 28 and page.locator(".bar.peak").count() == 1
    page.keyboard.press("Home")
    page.locator(".measure.array").first.click()
    assert lit_lines(page, "#lines") == [5] and page.text_content("#rule") == "Final graph"


def test_a_repeated_kernel_shows_the_code_that_it_runs(model, visit):
    f, path = model("layers")
    page = visit(path, "#last")
    page.fill("#search", "kernel5")
    assert "It runs the code of kernel1" in page.text_content("#notes")
    assert lit_lines(page, "#source")[0] == kernel_with(f, "tanh")[1]


def test_keys_work_after_a_menu_and_in_the_code(model, visit):
    f, path = model("layers")
    page = visit(path)
    page.focus("#filter")
    page.select_option(
        "#filter", label=next(text for text in texts(page, "#filter option") if text.startswith("fuse"))
    )
    chosen, first = page.input_value("#filter"), int(page.text_content("[aria-selected=true] .number"))
    for key in ("j", "ArrowDown", "j", "k"):
        page.keyboard.press(key)
    assert (
        page.text_content("[aria-selected=true] .number") == str(first + 2)
        and page.input_value("#filter") == chosen
    )
    page.keyboard.press("g")
    page.keyboard.press("End")
    page.wait_for_selector(f"#source [data-number='{len(f.source.splitlines())}']")
    assert page.text_content("[aria-selected=true] .number") == str(first + 2)
    page.keyboard.press("/")
    assert page.evaluate("document.activeElement.id") == "search"


def test_made_by_turns_to_the_side_that_has_the_node(model, visit):
    page = visit(model("logistic")[1], "#0")
    page.keyboard.press("b")
    page.keyboard.press("End")
    page.locator(".box.kernel").first.click()
    page.click("#links >> text=made by")
    assert page.locator(".box.lit.added").count() == 1


@pytest.mark.parametrize("width", [1440, 1024, 800])
def test_changes_and_texts_are_in_sight(width, model, visit):
    f, path = model("recurrence", profiled=True)
    page = visit(path)
    page.set_viewport_size({"width": width, "height": 720})
    page.keyboard.press("Home")
    assert box(page, "output 0").bounding_box()["height"] >= 0.7 * 40
    merges = [step for step in f.trace if step.rule == "merge"]
    wordiest = max(f.trace, key=lambda step: len(step.doc) + len(step.rule))
    assert merges
    for step in [*merges, wordiest]:
        page.evaluate(f"location.hash = {step.index}")
        page.wait_for_selector(f"#facts >> text=/step {step.index}$/")
        assert any(is_within(each, page.locator("#canvas")) for each in page.locator(".box.removed").all())
    is_whole = "e => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight + 1"
    assert all(page.locator(name).evaluate(is_whole) for name in ("#rule", "#doc", "#stop", "header", "body"))
    is_on_top = """all => all.filter(e => {
        const { x, y, width, height } = e.getBoundingClientRect();
        return width && document.elementFromPoint(x + width - 4, y + height / 2) !== e;
    }).map(e => e.outerHTML)"""
    assert (
        page.locator("header > :is(input, select), #sides button, .zoom button, h3 button").evaluate_all(
            is_on_top
        )
        == []
    )
