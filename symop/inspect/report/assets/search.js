// A field that goes through its matches, and what it looks for among the boxes.

class Search {
  // `find` gives the matches of a query in lower case, and `show` gets one of them, or nothing.
  constructor(field, status, find, show) {
    Object.assign(this, { field, status, find, show, matches: null, position: -1 });
    field.addEventListener("input", () => {
      this.forget();
      this.advance(1);
    });
    field.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.advance(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") field.blur();
    });
  }

  forget() {
    Object.assign(this, { matches: null, position: -1 });
    this.status.textContent = "";
  }

  advance(direction) {
    const query = this.field.value.trim().toLowerCase();
    const matches = this.matches ?? (query ? this.find(query) : []);
    const position = matches.length ? (this.position + direction + matches.length) % matches.length : -1;
    // Showing a match may lead to another scope, which makes the report forget the search.
    this.show(matches[position]);
    Object.assign(this, { matches, position });
    this.status.textContent = matches.length ? `${position + 1} of ${matches.length}` : query && "none";
  }
}

// The boxes at the current stop, at any depth and drawn or not, by name, op, type or the user's line.
function matchingBoxes(report, query) {
  const { model, stops, scope } = report;
  const others = stops.scopesAt(stops.current).filter((each) => each !== scope);
  const [exact, partial] = [[], []];
  for (const { reads } of [report.scene, ...others.map((each) => report.sceneOf(stops.current, each))]) {
    for (const id of [...reads.keys()].sort((a, b) => a - b)) {
      const box = model.boxes[id];
      const made = box.makes.flatMap((value) => [model.values[value].label, model.values[value].type, shortType(model.values[value].type)]);
      const texts = [box.title, box.name ?? "", ...made, box.line === null ? "" : model.place(box.line)].map((text) => text.toLowerCase());
      if (texts.includes(query)) exact.push(id);
      else if (texts.some((text) => text.includes(query))) partial.push(id);
    }
  }
  return [...exact, ...partial];
}
