"""Times a report on a large graph in headless Chromium. Run `python -m tools.time_report [LAYERS]`."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import symop as so
import symop.tensor as st
from tests.inspect.browser import launched

# From a key press to the page laid out anew, for every stop.
EVERY_STEP = """() => report.stops.all.slice(1).map(() => {
  const start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  document.body.getBoundingClientRect();
  return performance.now() - start;
})"""


def main(layers: int = 70) -> None:
    x = h = st.vector("x")
    w = so.shared(np.float64(0.5), "w")
    for _ in range(layers):
        h = st.log(1 + st.exp(h * w)) + st.tanh(h * w) * 1
    f = so.function([x], [h.sum(), so.grad(h.sum(), w)])
    print(f"{len(f.trace.nodes_at(0))} nodes, {len(f.trace)} steps, {len(f.source.splitlines())} lines of C")
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        path = f.report(Path(folder, "report.html"))
        print(f"write {time.perf_counter() - start:.2f} s, {path.stat().st_size / 1e6:.2f} MB")
        for browser in launched():
            page = browser.new_page(viewport={"width": 1440, "height": 860})
            page.goto(path.as_uri())
            load = page.evaluate("performance.getEntriesByType('navigation')[0].domComplete")
            steps = page.evaluate(EVERY_STEP)
            print(f"load {load:.0f} ms; step {statistics.median(steps):.0f} ms, at most {max(steps):.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
