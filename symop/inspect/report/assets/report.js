// Holds the report's state, which is a stop, a side of it and a selection, and keeps the panes in step.

// With fewer boxes around it, a change is easier to see and quicker to draw.
const BOXES_AROUND = { step: 9, graph: 24 };
// A graph with no more boxes than this is drawn whole.
const SMALL_GRAPH = { step: 20, graph: 80 };
const MOST_BOXES = 120;

class Report {
  constructor(data) {
    this.model = new Model(data);
    this.links = new Links(this.model, data.units);
    this.side = "both";
    this.selection = null;
    const select = (selection, options) => this.select(selection, options);
    this.stops = new Stops(this.model, data.rules, this.links.unfused, (stop) => this.go(stop));
    this.userLines = new UserLines(this.model, select);
    this.generated = new Generated(data, select);
    this.search = new Search(this);
    this.canvas = new Canvas(byId("canvas"), this.model, {
      select: (box) => select(box === null ? null : { box }, { keepView: true }),
      open: (box) => this.open(box),
      wheelZooms: true,
    });
    this.showTotals(data);
    this.listen();
    this.goToAddress();
  }

  showTotals({ name, target, boxes, steps, start, units }) {
    const first = start.filter((id) => isNode(boxes[id])).length;
    const last = steps.reduce((count, step) => count + step.added.length - step.removed.length, first);
    const totals = [`${target} target`, counted(steps.length, "rewrite"), `${counted(first, "node")} → ${last.toLocaleString("en")}`];
    if (target !== "numpy") totals.push(counted(units.filter((unit) => unit.isKernel).length, "kernel"));
    document.title = `${name} · symop report`;
    byId("name").textContent = name;
    byId("totals").textContent = totals.join(" · ");
  }

  listen() {
    const { stops, canvas } = this;
    const keys = {
      ArrowRight: () => stops.move(1),
      ArrowDown: () => stops.move(1),
      j: () => stops.move(1),
      ArrowLeft: () => stops.move(-1),
      ArrowUp: () => stops.move(-1),
      k: () => stops.move(-1),
      Home: () => this.go(stops.rows.items[0]),
      End: () => this.go(stops.rows.items.at(-1)),
      b: () => this.turnTo("before"),
      c: () => this.turnTo("both"),
      a: () => this.turnTo("after"),
      f: () => canvas.fit(),
      "+": () => canvas.zoom(1.25),
      "=": () => canvas.zoom(1.25),
      "-": () => canvas.zoom(0.8),
      "/": () => byId("search").select(),
      Escape: () => this.select(null),
    };
    document.addEventListener("keydown", (event) => {
      if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      // A menu needs up and down for itself; left and right still step, as is wanted just after filtering.
      if (event.target.matches("#search") || (event.target.matches("select") && !/^Arrow(Left|Right)/.test(event.key))) return;
      event.preventDefault();
      keys[event.key]();
    });
    for (const button of byId("sides").children) button.addEventListener("click", () => this.turnTo(button.value));
    byId("limit").addEventListener("change", () => this.go(stops.current, this.selection));
    window.addEventListener("hashchange", () => this.goToAddress());
  }

  goToAddress() {
    this.go(this.stops.all.find((stop) => `#${stop.id}` === location.hash) ?? this.stops.first);
  }

  // Shows a stop, with this selection or none.
  go(stop, selection = null, scrollSource = true) {
    this.stops.mark(stop);
    this.search.forget();
    this.scene = stop.step ? this.model.around(stop.index, this.side) : this.model.at(stop.done);
    if (selection?.box !== undefined && !this.scene.reads.has(selection.box)) selection = null;
    showStop(this, stop, this.scene);
    this.draw([...this.links.related(selection).boxes, ...this.changed(stop)]);
    this.light(selection, scrollSource);
    // Browsers limit how often the address may change, and a held key would pass that limit.
    clearTimeout(this.addressTimer);
    this.addressTimer = setTimeout(() => history.replaceState(null, "", `#${stop.id}`), 300);
  }

  turnTo(side) {
    this.side = side;
    this.go(this.stops.current, this.selection);
  }

  // The boxes that a step touches, from its results outwards.
  changed({ step }) {
    if (!step) return [];
    const results = step.results.map((value) => this.model.values[value].box);
    return [...results, ...[...step.added].reverse(), ...[...step.removed].reverse(), ...step.edits.slice(0, 4).map(([box]) => box)];
  }

  // Draws the surroundings of some boxes.
  draw(boxes) {
    const { model, scene, stops } = this;
    let seeds = [...new Set(boxes)].filter((id) => scene.reads.has(id));
    const overview = !seeds.length;
    if (overview) seeds = firstResult(model, scene);
    const kind = stops.current.step ? "step" : "graph";
    const around = Math.min(Math.ceil(seeds.length * 1.25) + BOXES_AROUND[kind], MOST_BOXES);
    const usual = scene.reads.size <= SMALL_GRAPH[kind] ? scene.reads.size : around;
    this.shown = neighbourhood(model, scene, seeds, Number(byId("limit").value) || usual);
    this.canvas.draw(scene, this.shown);
    this.canvas.frame(seeds, overview && this.shown.size === scene.reads.size);
    const [shown, all] = [this.shown.size, scene.reads.size];
    byId("extent").textContent = shown < all ? `${shown} of ${all.toLocaleString("en")} boxes. Double-click one to go there.` : "";
    if (!all) byId("extent").textContent = "This function computes nothing.";
  }

  select(selection, { keepView = false, keepSource = false } = {}) {
    const { boxes } = this.links.related(selection);
    const present = boxes.filter((id) => this.scene.reads.has(id));
    if (boxes.length && !present.length) {
      // It is not in this graph, so turn to one that has it.
      const holds = ({ done }) => {
        const { reads } = this.model.at(done);
        return boxes.some((id) => reads.has(id));
      };
      const stop = [this.stops.unfused, this.stops.first, this.stops.last].find(holds);
      if (stop) return this.go(stop, selection, !keepSource);
    }
    if (present.length && !keepView) {
      if (present.every((id) => this.shown.has(id))) this.canvas.frame(present);
      else this.draw(present);
    }
    this.light(selection, !keepSource);
  }

  // A double click: looks inside a kernel whose neighbours are all in view, or else moves the view.
  open(box) {
    const [unit] = this.links.unitsOfBox[box];
    if (unit && this.model.boxes[box].kind === "kernel" && !this.shown.get(box)) return this.go(this.stops.unfused, { unit });
    this.draw([box]);
    this.light({ box }, true);
  }

  light(selection, scrollSource) {
    this.selection = selection;
    const related = this.links.related(selection);
    const { step } = this.stops.current;
    this.canvas.light(related.boxes);
    showSelection(this, selection, related);
    if (selection || !step) {
      this.userLines.light(related.lines);
      this.generated.light(related.units, scrollSource);
      return;
    }
    // With nothing selected, the panes follow the step.
    const results = step.results.flatMap((value) => this.links.unitsOfBox[this.model.values[value].box] ?? []);
    this.userLines.light([step.line]);
    this.generated.light(results, scrollSource);
  }
}

const report = new Report(JSON.parse(byId("data").textContent));
