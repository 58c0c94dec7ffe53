// The list of stops, with its filter. A stop is one step of the trace, or the whole graph between two steps.

class Stops {
  constructor(model, rules, go) {
    const whole = (id, title, done, doc) => ({ id, title, done, doc });
    const count = model.steps.length;
    this.first = whole("first", "As written", 0, count ? "The graph before any rewrite." : "No rule changed this graph.");
    this.last = count ? whole("last", "Final graph", count, "The graph after every rewrite.") : this.first;
    const unfused = model.scopes.reduce((least, scope) => Math.min(least, scope.unfused ?? least), count);
    this.unfused = unfused === count ? this.last : this.first;
    this.steps = model.steps.map((step, index) => {
      const { name, stage, doc } = rules[step.rule];
      return { id: `${index}`, title: name, stage, doc, index, step };
    });
    this.all = [this.first, ...this.steps];
    if (unfused && unfused < count) {
      this.unfused = whole("unfused", "Before fusion", unfused, "The nodes that the kernels are made of.");
      this.all.splice(unfused + 1, 0, this.unfused);
    }
    if (count) this.all.push(this.last);
    this.all.forEach((stop, order) => (stop.order = order));
    this.current = this.first;
    Object.assign(this, { model, go });
    this.rows = new Rows(byId("stops"), 26, (stop) => this.row(model, stop));
    this.fillFilter();
    this.filter(this.all);
    byId("previous").addEventListener("click", () => this.move(-1));
    byId("next").addEventListener("click", () => this.move(1));
    byId("slider").addEventListener("change", (event) => go(this.rows.items[event.target.valueAsNumber], { passing: true }));
    // While the slider is dragged, only as many stops are drawn as there is time for.
    let frame = 0;
    byId("slider").addEventListener("input", (event) => {
      const stop = this.rows.items[event.target.valueAsNumber];
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(() => stop === this.current || go(stop, { passing: true }));
    });
  }

  // After how many steps a stop shows a scope. Each scope is fused in its own turn.
  done(stop, scope) {
    if (stop.step) return stop.index;
    if (stop.id !== "unfused") return stop.done;
    return this.model.path(scope).map((each) => this.model.scopes[each].unfused).findLast((done) => done !== undefined) ?? stop.done;
  }

  // The scopes that are part of the function at a stop.
  scopesAt(stop) {
    const { model } = this;
    const sides = (scope) => [this.done(stop, scope), ...(stop.step ? [stop.index + 1] : [])];
    return [...model.scopes.keys()].filter((scope) => sides(scope).some((done) => model.reaches(scope, done)));
  }

  // The scope to show at a stop in place of one that a rule has replaced, or has yet to make.
  counterpart(stop, scope) {
    const { model } = this;
    const present = this.scopesAt(stop);
    const titles = (each) => model.path(each).slice(1).map((part) => model.title(part)).join("\n");
    for (const wanted of model.path(scope).reverse()) {
      const found = present.includes(wanted) ? wanted : present.find((each) => titles(each) === titles(wanted));
      if (found !== undefined) return found;
    }
  }

  row(model, stop) {
    const inside = stop.step ? model.path(stop.step.scope).slice(1) : [];
    const attributes = { class: `stop ${stop.step ? "" : "whole"}`, role: "option", "aria-selected": stop === this.current };
    return html(
      "div",
      { ...attributes, "data-stop": stop.id, click: () => this.go(stop) },
      html("span", { class: "number" }, stop.step ? stop.id : ""),
      html("span", { class: "dot", "data-stage": stop.stage ?? "", title: stop.stage ?? "" }),
      inside.length && html("span", { class: "depth", title: `In the ${model.title(inside.at(-1))}` }, "›".repeat(inside.length)),
      html("span", { class: "name", title: stop.title }, stop.title),
      stop.step && stop.step.line !== null && html("span", { class: "place" }, `:${model.lines[stop.step.line].number}`),
    );
  }

  fillFilter() {
    const grouped = (stops, key) => {
      const groups = new Map(stops.map((stop) => [stop[key], []]));
      stops.forEach((stop) => groups.get(stop[key]).push(stop));
      return [...groups];
    };
    const choices = [];
    const option = (text, stops, count = stops.length) => html("option", { value: choices.push(stops) - 1 }, `${text} (${count})`);
    const menu = byId("filter");
    menu.append(option("All rules", this.all, this.steps.length));
    for (const [stage, stops] of grouped(this.steps, "stage")) {
      const rules = grouped(stops, "title");
      const all = rules.length > 1 && option(`all of ${stage}`, stops);
      menu.append(html("optgroup", { label: stage }, all, ...rules.map(([name, fired]) => option(name, fired))));
    }
    menu.addEventListener("change", () => {
      const stops = choices[menu.value];
      this.filter(stops);
      this.go(stops.includes(this.current) ? this.current : stops[0]);
    });
  }

  filter(stops) {
    byId("slider").max = stops.length - 1;
    this.rows.set(stops);
  }

  // The listed stop after or before the current one, which itself may be filtered out.
  neighbour(direction) {
    const { items } = this.rows;
    const { order } = this.current;
    return direction > 0 ? items.find((stop) => stop.order > order) : items.findLast((stop) => stop.order < order);
  }

  move(direction) {
    const stop = this.neighbour(direction);
    if (stop) this.go(stop, { passing: true });
  }

  mark(stop) {
    this.current = stop;
    const row = this.rows.items.indexOf(stop);
    this.rows.redraw();
    this.rows.reveal(row);
    if (row >= 0) byId("slider").value = row;
    byId("previous").disabled = !this.neighbour(-1);
    byId("next").disabled = !this.neighbour(1);
  }
}
