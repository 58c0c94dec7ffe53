// The text above the drawing, on the current stop, and that below it, on what is selected.

const MOST_LINKS = 12;

const link = (text, click) => html("button", { class: "link", click }, text);

function someLinks(items, make) {
  const more = items.length - MOST_LINKS;
  return [...items.slice(0, MOST_LINKS).map(make), more > 0 && html("span", { class: "faint" }, `and ${more} more`)];
}

function showStop(report, stop, scene) {
  const { model } = report;
  const { step } = stop;
  const nodes = [...scene.reads.keys()].filter((id) => isNode(model.boxes[id])).length;
  const facts = step
    ? [
        html("span", { class: "dot", "data-stage": stop.stage }),
        html("span", { class: "faint" }, `${stop.stage}, step ${stop.index}`),
        html("span", { class: "count removed", title: "Nodes removed" }, `−${step.removed.length}`),
        html("span", { class: "count added", title: "Nodes added" }, `+${step.added.length}`),
      ]
    : [html("span", { class: "faint" }, counted(nodes, "node"))];
  byId("rule").textContent = stop.title;
  byId("facts").replaceChildren(...facts);
  byId("doc").textContent = stop.doc || "This rule has no docstring.";
  byId("sides").hidden = !step;
  for (const button of byId("sides").children) button.setAttribute("aria-pressed", button.value === report.side);
  const line = step?.line ?? null;
  const origin = line === null ? [] : [link(model.place(line), () => report.select({ line })), html("code", {}, model.lines[line].text)];
  byId("origin").replaceChildren(...origin);
}

function showSelection(report, selection, related) {
  const { model, links, stops, scene } = report;
  const [title, actions] = [byId("selected"), byId("links")];
  actions.replaceChildren();
  // The line is cut short to leave room for the links, and shown whole on hovering.
  const caption = (text) => (title.textContent = title.title = text);
  if (!selection) {
    caption("");
    actions.append(html("span", { class: "faint" }, "Click a node, one of your lines or a line of C to see what goes with it."));
    return;
  }
  const { box, line, unit } = selection;
  const toStep = (verb, index) =>
    index !== undefined && link(`${verb} by ${stops.steps[index].title} (${index})`, () => report.go(stops.steps[index], selection));
  const inside = (whole) => link(`its ${counted(whole.members.length, "node")}`, () => report.go(stops.unfused, { unit: whole }));
  const lineLinks = someLinks(related.lines, (other) => link(model.place(other), () => report.select({ line: other })));
  const unitLinks = someLinks(related.units, (other) => link(`C of ${other.name}`, () => report.select({ unit: other })));
  if (unit) {
    caption(unit.isKernel && unit.forms.length ? `${unit.name}: ${model.boxes[unit.forms[0]].title}` : unit.name);
    const final = unit.forms.length > 0 && link("in the final graph", () => report.go(stops.last, { box: unit.forms[0] }));
    filled(actions, {}, [inside(unit), final, ...lineLinks]);
  } else if (box !== undefined) {
    caption(model.text(box, scene.reads.get(box)));
    const opening = model.boxes[box].kind === "kernel" && related.units.length > 0 && inside(related.units[0]);
    filled(actions, {}, [opening, ...unitLinks, toStep("made", links.addedBy.get(box)), toStep("replaced", links.removedBy.get(box)), ...lineLinks]);
  } else {
    caption(`${model.place(line)}  ${model.lines[line].text}`);
    const rewrites = stops.steps.filter((stop) => stop.step.line === line);
    filled(actions, {}, [...unitLinks, ...someLinks(rewrites, (stop) => link(`${stop.title} (${stop.index})`, () => report.go(stop)))]);
  }
}
