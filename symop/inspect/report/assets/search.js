// Finds boxes of the graph in view, drawn or not, by name, op, type or the user's line.

class Search {
  constructor(report) {
    Object.assign(this, { report, field: byId("search"), position: -1 });
    this.field.addEventListener("input", () => this.restart());
    this.field.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.advance(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") this.field.blur();
    });
  }

  matches() {
    const { model, scene } = this.report;
    const query = this.field.value.trim().toLowerCase();
    if (!query) return [];
    const [exact, partial] = [[], []];
    for (const id of [...scene.reads.keys()].sort((a, b) => a - b)) {
      const box = model.boxes[id];
      const made = box.makes.flatMap((value) => [model.values[value].label, model.values[value].type]);
      const texts = [box.title, box.name ?? "", ...made, box.line === null ? "" : model.place(box.line)].map((text) => text.toLowerCase());
      if (texts.includes(query)) exact.push(id);
      else if (texts.some((text) => text.includes(query))) partial.push(id);
    }
    return [...exact, ...partial];
  }

  restart() {
    this.forget();
    if (this.field.value.trim()) this.advance(1);
  }

  forget() {
    this.position = -1;
    byId("matches").textContent = "";
  }

  advance(direction) {
    const matches = this.matches();
    if (matches.length) {
      this.position = (this.position + direction + matches.length) % matches.length;
      this.report.select({ box: matches[this.position] });
    }
    byId("matches").textContent = matches.length ? `${this.position + 1} of ${matches.length}` : "none";
  }
}
