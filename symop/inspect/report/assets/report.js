// Holds the report's state, which is a stop, a scope, a side and a selection, and keeps the panes in step.

// With fewer boxes around it, a change is easier to see and quicker to draw.
const BOXES_AROUND = { step: 9, graph: 24 };
// A graph with no more boxes than this is drawn whole.
const SMALL_GRAPH = { step: 20, graph: 80 };
const MOST_BOXES = 120;
const FEW_BOXES = 16;

class Report {
  constructor(data) {
    this.model = new Model(data);
    this.links = new Links(this.model, data.units);
    Object.assign(this, { scope: 0, side: "both", selection: null });
    const select = (selection, options) => this.select(selection, options);
    this.stops = new Stops(this.model, data.rules, (stop, options) => this.go(stop, options));
    this.userLines = new UserLines(this.model, select);
    this.generated = new Generated(data, select);
    const found = (box) => box !== undefined && select({ box }, { passing: true });
    this.search = new Search(byId("search"), byId("matches"), (query) => matchingBoxes(this, query), found);
    this.canvas = new Canvas(byId("canvas"), this.model, {
      select: (box) => select(box === null ? null : { box }, { keepView: true }),
      open: (box) => this.open(box),
      wheelZooms: true,
    });
    this.showTotals(data);
    if (data.profile) new Measures(this, data.profile);
    this.listen();
    this.address = new Address(this);
    this.address.restore();
  }

  showTotals({ name, target, steps, units }) {
    const { model, stops } = this;
    const nodes = (stop) => {
      const scopes = new Set(stops.scopesAt(stop));
      return model.boxes.filter((box, id) => isNode(box) && scopes.has(box.scope) && model.holds(id, stop.done)).length;
    };
    const totals = [`${target} target`, counted(steps.length, "rewrite"), `${counted(nodes(stops.first), "node")} → ${nodes(stops.last).toLocaleString("en")}`];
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
      o: () => this.selection?.box !== undefined && this.open(this.selection.box),
      u: () => this.scope && this.enter(this.model.scopes[this.scope].parent),
      f: () => canvas.fit(),
      "+": () => canvas.zoom(1.25),
      "=": () => canvas.zoom(1.25),
      "-": () => canvas.zoom(0.8),
      "/": () => byId("search").select(),
      s: () => byId("source-search").select(),
      g: () => byId("source").focus(),
      Escape: () => (document.activeElement.matches(".pane") ? document.activeElement.blur() : this.select(null)),
    };
    // A menu gets keys only while it is open, so stepping goes on as soon as something is chosen.
    document.addEventListener("keydown", (event) => {
      if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.target.matches("[type=search]") || (event.target.matches(".pane") && /^(Arrow|Home|End)/.test(event.key))) return;
      event.preventDefault();
      keys[event.key]();
    });
    for (const button of byId("sides").children) button.addEventListener("click", () => this.turnTo(button.value));
    byId("limit").addEventListener("change", () => this.turnTo(this.side));
  }

  sceneOf(stop, scope) {
    return stop.step ? this.model.around(stop.index, this.side, scope) : this.model.at(this.stops.done(stop, scope), scope);
  }

  // Shows a stop: in the scope of its step, or else where the view is now.
  go(stop, { selection = null, scope = stop.step?.scope ?? this.scope, keepSource = false, passing = false } = {}) {
    this.stops.mark(stop);
    this.search.forget();
    this.scope = this.stops.counterpart(stop, scope);
    this.scene = this.sceneOf(stop, this.scope);
    const isMissing = () => selection?.box !== undefined && !this.scene.reads.has(selection.box);
    if (isMissing() && stop.step && this.side !== "both") {
      this.side = this.side === "before" ? "after" : "before";
      this.scene = this.sceneOf(stop, this.scope);
    }
    if (isMissing()) selection = null;
    showStop(this, stop, this.scene);
    const selected = this.links.related(selection).boxes.filter((id) => this.scene.reads.has(id));
    this.draw([...selected, ...this.changed(stop)], !selected.length);
    this.light(selection, keepSource, passing);
  }

  turnTo(side) {
    this.side = side;
    const { selection, scope, stops } = this;
    const stays = selection?.box === undefined || this.sceneOf(stops.current, scope).reads.has(selection.box);
    this.go(stops.current, { scope, selection: stays ? selection : null });
  }

  // Turns to another scope at the same stop. On the way up, the loop or cond that was left is selected.
  enter(scope) {
    const { model, stops } = this;
    const left = model.path(this.scope).find((each) => model.scopes[each].parent === scope);
    const { reads } = this.sceneOf(stops.current, scope);
    const box = model.scopes[left]?.owners.findLast((id) => reads.has(id));
    this.go(stops.current, { scope, selection: box === undefined ? null : { box } });
  }

  unfuse(unit) {
    this.go(this.stops.unfused, { scope: unit.scope, selection: { unit } });
  }

  // The boxes that a step touches. The first two are the heart of it: what went, and what took its place.
  changed({ step }) {
    if (!step) return [];
    if (step.scope !== this.scope) return [...this.scene.changes.keys()];
    const results = step.results.map((value) => this.model.values[value].box);
    const [added, removed] = [[...step.added].reverse(), [...step.removed].reverse()];
    const readers = step.edits.slice(0, 4).map(([box]) => box);
    const overwritten = [...this.scene.edges.values()].filter(({ to, overwrites }) => overwrites && added.includes(to)).map(({ from }) => from);
    const heart = added.length ? [results[0], overwritten[0] ?? removed[0]] : [removed[0], results[0]];
    return [...heart, ...results, ...added, ...removed, ...overwritten, ...readers];
  }

  // Draws the surroundings of some boxes. If `isChange`, it draws fewer where that brings the first two into view.
  draw(boxes, isChange = false) {
    const { model, scene, stops, canvas } = this;
    let seeds = [...new Set(boxes)].filter((id) => scene.reads.has(id));
    if (!seeds.length) seeds = firstResult(model, scene);
    const kind = stops.current.step ? "step" : "graph";
    const around = (more) => Math.min(Math.ceil(seeds.length * 1.25) + more, MOST_BOXES);
    const usual = scene.reads.size <= SMALL_GRAPH[kind] ? scene.reads.size : around(BOXES_AROUND[kind]);
    const chosen = Number(byId("limit").value);
    for (const limit of chosen ? [chosen] : isChange && seeds.length <= FEW_BOXES ? [usual, around(2), around(0)] : [usual]) {
      this.shown = neighbourhood(model, scene, seeds, limit);
      canvas.draw(scene, this.shown);
      canvas.frame(seeds);
      if (seeds.slice(0, 2).every((id) => canvas.isInSight(id))) break;
    }
    const [shown, all] = [this.shown.size, scene.reads.size];
    const isCut = ![...this.shown.keys()].every((id) => canvas.isInSight(id));
    const hints = [shown < all && `${shown} of ${all.toLocaleString("en")} boxes. Double-click one to go there.`, isCut && "Drag, or press f, to see the rest."];
    byId("extent").textContent = all ? hints.filter(Boolean).join(" ") : "This function computes nothing.";
  }

  select(selection, { keepView = false, keepSource = false, passing = false } = {}) {
    const { model, stops } = this;
    const { boxes } = this.links.related(selection);
    const present = boxes.filter((id) => this.scene.reads.has(id));
    if (boxes.length && !present.length) {
      // It is not in this graph, so turn to one that has it.
      const wanted = new Set(boxes.map((id) => model.boxes[id].scope));
      for (const stop of [stops.current, stops.unfused, stops.first, stops.last]) {
        const holds = (scope) => {
          const { reads } = this.sceneOf(stop, scope);
          return boxes.some((id) => reads.has(id));
        };
        const scope = stops.scopesAt(stop).find((each) => wanted.has(each) && holds(each));
        if (scope !== undefined) return this.go(stop, { selection, scope, keepSource, passing });
      }
    }
    if (present.length && !keepView) {
      if (present.every((id) => this.shown.has(id))) this.canvas.frame(present);
      else this.draw(present);
    }
    this.light(selection, keepSource, passing);
  }

  // A double click: looks inside a loop, a cond or a kernel whose neighbours are all in view, or else moves the view.
  open(box) {
    const { kind, scopes } = this.model.boxes[box];
    const [unit] = this.links.unitsOfBox[box];
    if (scopes) return this.enter(scopes.find((each) => this.model.scopes[each].role === "body") ?? scopes[0]);
    if (unit && kind === "kernel" && !this.shown.get(box)) return this.unfuse(unit);
    this.draw([box]);
    this.light({ box }, false, false);
  }

  light(selection, keepSource, passing) {
    this.selection = selection;
    const related = this.links.related(selection);
    const { step } = this.stops.current;
    this.canvas.light(related.boxes);
    showSelection(this, selection, related);
    // With nothing selected, the panes follow the step.
    const follows = step && !selection;
    const units = follows ? step.results.flatMap((value) => this.links.unitsOfBox[this.model.values[value].box] ?? []) : related.units;
    this.userLines.light(follows ? [step.line] : related.lines);
    this.generated.light([...units].sort((a, b) => (b.scope === this.scope) - (a.scope === this.scope)), !keepSource);
    this.address.remember(passing);
  }
}

const report = new Report(JSON.parse(byId("data").textContent));
