// The text around the drawing: above it on the current stop and scope, and below it on what is selected.

const MOST_LINKS = 12;

const link = (text, click) => html("button", { class: "link", click }, text);

function someLinks(items, make, most = MOST_LINKS) {
  const rest = items.slice(most);
  const open = ({ currentTarget }) => currentTarget.replaceWith(...rest.map(make));
  return [...items.slice(0, most).map(make), rest.length > 0 && link(`and ${rest.length} more`, open)];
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
  byId("effect").textContent = stop.stage === "inplace" ? overwrittenBuffers(model, stop) : "";
  byId("sides").hidden = !step;
  for (const button of byId("sides").children) button.setAttribute("aria-pressed", button.value === report.side);
  const line = step?.line ?? null;
  const origin = line === null ? [] : [link(model.place(line), () => report.select({ line })), html("code", {}, model.lines[line].text)];
  byId("origin").replaceChildren(...origin);
  showPath(report, stop);
}

function overwrittenBuffers(model, { step, index }) {
  model.seek(index + 1);
  return step.added.flatMap((id) => model.overwrites(id, model.reads[id])).join(", ");
}

// The way back up from the scope in view, and across to its loop's or cond's other graphs.
function showPath(report, { step }) {
  const { model, scope } = report;
  const crumb = (each, text) => {
    const button = link(text, () => report.enter(each));
    button.setAttribute("aria-current", each === scope);
    return button;
  };
  const crumbs = model.path(scope).flatMap((each) => (each ? ["›", crumb(each, model.title(each))] : [crumb(0, byId("name").textContent)]));
  const others = (model.boxes[model.scopes[scope].owners[0]]?.scopes ?? []).filter((each) => each !== scope);
  const away = step && step.scope !== scope && link("to the step", () => report.enter(step.scope));
  byId("path").hidden = model.scopes.length === 1;
  byId("path").replaceChildren();
  filled(byId("path"), {}, [...crumbs, ...others.flatMap((each) => ["or", crumb(each, model.scopes[each].role)]), away]);
}

// What is known of how some boxes and units run.
function notesOn(boxes, units) {
  const measured = ({ timing, bytes }) => [
    timing && `Time: ${percent(timing.share)}, ${timing.figures}`,
    bytes !== undefined && `Memory in use: ${bytesText(bytes)}`,
  ];
  const schedule = (unit) => unit.schedule.map((line) => `Schedule: ${line}`);
  const reasons = boxes.flatMap((box) => [...(box.refusals ?? []), ...(box.stored ?? [])]);
  return [...new Set([...units.flatMap(measured), ...units.flatMap(schedule), ...reasons])].filter(Boolean);
}

function showSelection(report, selection, related) {
  const { model, links, stops, scene } = report;
  const show = (caption, actions, notes = []) => {
    // The line is cut short to leave room for the links, and shown whole on hovering.
    byId("selected").textContent = byId("selected").title = caption;
    byId("links").replaceChildren(...actions.filter(Boolean));
    byId("notes").replaceChildren(...notes.map((note) => html("li", {}, note)));
  };
  if (!selection) return show("", [html("span", { class: "faint" }, "Click a node, one of your lines or a line of C to see what goes with it.")]);
  const { box, line, unit } = selection;
  const quoted = (each) => `${model.place(each)}  ${model.lines[each].text}`;
  const toStep = (verb, steps) => {
    const copy = links.copies(box).find((id) => steps.has(id));
    const stop = stops.steps[steps.get(copy)];
    return stop && link(`${verb} by ${stop.title} (${stop.index})`, () => report.go(stop, { selection: { box: copy } }));
  };
  const inside = (whole) => whole.isKernel && link(`its ${counted(whole.members.length, "node")}`, () => report.unfuse(whole));
  const graphs = (id) => (model.boxes[id]?.scopes ?? []).map((each) => link(`open its ${model.scopes[each].role}`, () => report.enter(each)));
  const toUnit = (prefix) => (other) => link(`${prefix} ${other.name}`, () => report.select({ unit: other }));
  const lineLinks = someLinks(related.lines, (other) => link(model.place(other), () => report.select({ line: other })));
  const unitLinks = someLinks(related.units.filter((other) => other.spans.length), toUnit("C of"));
  if (unit) {
    const [form] = unit.forms;
    const title = unit.isKernel && form !== undefined ? `${unit.name}: ${model.boxes[form].title}` : unit.name;
    const final = form !== undefined && link("in the final graph", () => report.go(stops.last, { scope: unit.scope, selection: { box: form } }));
    const peers = (unit.peers ?? []).filter((number) => number !== unit.number).map((number) => links.units[number]);
    const notes = [line !== undefined && quoted(line), ...notesOn(unit.forms.map((id) => model.boxes[id]), [unit])];
    show(title, [inside(unit), ...graphs(form), final, ...lineLinks, ...someLinks(peers, toUnit("like"), 2)], notes.filter(Boolean));
  } else if (box !== undefined) {
    const own = related.units.filter((other) => other.forms.includes(box));
    const history = [toStep("made", model.addedBy), toStep("replaced", model.removedBy)];
    show(model.text(box, scene.reads.get(box)), [...own.map(inside), ...graphs(box), ...unitLinks, ...history, ...lineLinks], notesOn([model.boxes[box]], own));
  } else {
    const used = new Set(related.boxes.filter((id) => isNode(model.boxes[id]) && model.holds(id, stops.done(stops.current, model.boxes[id].scope))).map((id) => model.boxes[id].scope));
    const elsewhere = stops.scopesAt(stops.current).filter((each) => each !== report.scope && used.has(each));
    const isTwin = (each) => elsewhere.some((other) => other && other !== each && model.title(other) === model.title(each));
    const named = (each) => `in the ${model.title(each)}${isTwin(each) && model.path(each)[2] ? `, in the ${model.title(model.path(each)[1])}` : ""}`;
    const toScope = (each) => link(each ? named(each) : "outside", () => report.go(stops.current, { scope: each, selection }));
    const rewrites = stops.steps.filter((stop) => stop.step.line === line);
    show(quoted(line), [...someLinks(elsewhere, toScope), ...unitLinks, ...someLinks(rewrites, (stop) => link(`${stop.title} (${stop.index})`, () => report.go(stop)))]);
  }
}
