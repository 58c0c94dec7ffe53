// The two panes of text: the user's lines, and the generated source.

const TEXT_ROW = 19;
const C_TOKEN = /(\/\*.*?\*\/)|(^\s*#\w+|\b(?:for|if|else|return|const|static|void|int|typedef|struct|restrict|b8|[fiu](?:8|16|32|64)(?:x\d+)?)\b)/;

// Splitting on two groups gives plain text, a comment and a keyword by turns.
const coloured = (line) =>
  line.split(C_TOKEN).map((text, i) => text && (i % 3 ? html("span", { class: i % 3 === 1 ? "comment" : "keyword" }, text) : text));

const longest = (texts) => texts.reduce((most, text) => Math.max(most, text.length), 0);

function textRow(number, parts, isLit, click) {
  // A drag that selects some text is not a click.
  const link = click ? { click: () => getSelection().isCollapsed && click() } : {};
  return html(
    "div",
    { class: `text ${click ? "linked" : ""} ${isLit ? "lit" : ""}`, "data-number": number, ...link },
    html("span", { class: "number" }, `${number}`),
    ...parts,
  );
}

class UserLines {
  constructor({ lines }, select) {
    this.lit = new Set();
    const inOrder = (a, b) => lines[a].file.localeCompare(lines[b].file) || lines[a].number - lines[b].number;
    const order = [...lines.keys()].sort(inOrder);
    const items = order.flatMap((line, i) => (lines[order[i - 1]]?.file === lines[line].file ? [line] : [lines[line].file, line]));
    this.rows = new Rows(byId("lines"), TEXT_ROW, (item) => {
      if (typeof item === "string") return html("div", { class: "text file" }, item);
      const text = lines[item].text || html("span", { class: "comment" }, "(no source)");
      return textRow(lines[item].number, [text], this.lit.has(item), () => select({ line: item }));
    });
    this.rows.body.style.minWidth = `${longest(lines.map((line) => line.text)) + 9}ch`;
    this.rows.set(items);
  }

  light(lines) {
    this.lit = new Set(lines);
    this.rows.redraw();
    const rows = [...this.rows.items.keys()].filter((row) => this.lit.has(this.rows.items[row]));
    if (rows.length && !rows.some((row) => this.rows.isInSight(row))) this.rows.reveal(rows[0]);
  }
}

class Generated {
  constructor({ source, target, units }, select) {
    const lines = source.replace(/\n$/, "").split("\n");
    // A loop's lines are filled in first, so that the kernels inside it get theirs. Of equal kernels, the first wins.
    const spans = units.flatMap((unit) => unit.spans.map(([start, stop]) => ({ unit, start, stop }))).reverse();
    const unitAt = new Array(lines.length);
    for (const { unit, start, stop } of spans.sort((a, b) => b.stop - b.start - (a.stop - a.start) || a.unit.isKernel - b.unit.isKernel)) unitAt.fill(unit, start, stop);
    Object.assign(this, { lit: new Uint8Array(lines.length), found: -1 });
    this.rows = new Rows(byId("source"), TEXT_ROW, (line, row) => {
      const unit = unitAt[row];
      const click = unit && (() => select({ unit }, { keepSource: true }));
      const element = textRow(row + 1, target !== "numpy" ? coloured(line) : [line], this.lit[row], click);
      element.classList.toggle("found", row === this.found);
      return element;
    });
    const find = (query) => [...lines.keys()].filter((row) => lines[row].toLowerCase().includes(query));
    new Search(byId("source-search"), byId("source-matches"), find, (row = -1) => {
      this.found = row;
      this.rows.redraw();
      this.rows.reveal(row);
    });
    this.rows.body.style.minWidth = `${longest(lines) + 9}ch`;
    this.rows.set(lines);
    byId("source-title").textContent = target === "numpy" ? "What NumPy runs" : `Generated ${target.toUpperCase()}`;
    byId("copy").addEventListener("click", () => this.copy(source));
  }

  // The pane holds the rows in sight only, so selecting all of it would not do.
  async copy(source) {
    const button = byId("copy");
    try {
      await navigator.clipboard.writeText(source);
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  }

  light(units, scroll) {
    this.lit.fill(0);
    for (const [start, stop] of units.flatMap((unit) => unit.spans)) this.lit.fill(1, start, stop);
    this.rows.redraw();
    if (scroll && units[0]?.spans.length) this.rows.scrollTo(units[0].spans[0][0]);
  }
}
