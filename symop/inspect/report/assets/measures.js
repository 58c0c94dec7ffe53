// The profile: time by kernel, and memory over the call.

const MOST_BARS = 100;

function bytesText(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return power ? `${(bytes / 1000 ** power).toPrecision(3)} ${"kMGT"[power - 1]}B` : `${bytes} bytes`;
}

const percent = (share) => `${Math.round(100 * share)}%`;

class Measures {
  constructor(report, profile) {
    Object.assign(this, { report, profile });
    const { units } = report.links;
    for (const timing of profile.timings) units[timing.units[0]].timing = timing;
    for (const group of profile.groups) group.units.forEach((number) => (units[number].peers = group.units));
    for (const [number, bytes] of profile.memory) units[number].bytes = bytes;
    byId("tabs").hidden = false;
    for (const tab of byId("tabs").children) tab.addEventListener("click", () => this.showTab(tab.value));
    byId("time-title").textContent = `Time: ${profile.time} a call`;
    new Rows(byId("times"), 58, (group) => this.timeRow(group)).set(profile.groups);
    this.showMemory();
    this.showTab(/^#\d/.test(location.hash) ? "rewrites" : "profile");
  }

  showTab(name) {
    for (const tab of byId("tabs").children) {
      tab.setAttribute("aria-pressed", tab.value === name);
      byId(tab.value).hidden = tab.value !== name;
    }
  }

  // Shows a unit in the final graph, with the line that it is mostly for.
  visit(number, line) {
    const { report } = this;
    const unit = report.links.units[number];
    if (unit) report.go(report.stops.last, { scope: unit.scope, selection: { unit, line: line ?? undefined } });
    else if (line !== null) report.select({ line });
  }

  row(kind, figure, name, line, click, ...more) {
    const { model } = this.report;
    const text = line === null ? "" : `${model.place(line)}  ${model.lines[line].text}`;
    const head = html("span", { class: "name" }, html("b", {}, figure), ` ${name}`);
    return html("button", { class: `measure ${kind}`, title: `${name}\n${text}`, click }, head, ...more, html("code", { class: "name" }, text));
  }

  timeRow({ name, share, figures, line, units }) {
    const row = this.row("time", percent(share), name, line, () => this.visit(units[0], line), html("span", { class: "name faint" }, figures));
    row.style.setProperty("--share", `${100 * share}%`);
    return row;
  }

  // A bar for each step in the order in which they run, or for the largest of several.
  showMemory() {
    const { memory, peak, isComplete } = this.profile;
    const each = Math.ceil(memory.length / MOST_BARS);
    const largest = (pairs) => pairs.reduce((most, pair) => (pair[1] > most[1] ? pair : most), pairs[0] ?? [null, 0]);
    const top = largest(memory);
    const bars = [];
    for (let start = 0; start < memory.length; start += each) {
      const pair = largest(memory.slice(start, start + each));
      const unit = this.report.links.units[pair[0]];
      const title = `${bytesText(pair[1])} while ${unit.name} runs`;
      const bar = html("div", { class: `bar ${pair === top ? "peak" : ""}`, title, click: () => this.visit(pair[0], unit.timing?.line ?? null) });
      bar.style.setProperty("--share", `${(100 * pair[1]) / (top[1] || 1)}%`);
      bars.push(bar);
    }
    byId("chart").append(...bars);
    const toPeak = link(`peak ${bytesText(top[1])}`, () => this.visit(top[0], this.report.links.units[top[0]]?.timing?.line ?? null));
    byId("memory-title").append(toPeak);
    byId("memory-note").hidden = isComplete;
    const array = ({ name, bytes, unit, line }) => this.row("array", bytesText(bytes), name, line, () => this.visit(unit, line));
    new Rows(byId("arrays"), 40, array).set(peak);
  }
}
