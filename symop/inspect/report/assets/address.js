// Keeps what the report shows in the browser's history, so that Back returns to the view before.

// Browsers limit how often the address may change, and a held key would pass that limit.
const QUIET_MS = 400;

class Address {
  constructor(report) {
    Object.assign(this, { report, timer: null, pending: null, isRestoring: false });
    window.addEventListener("popstate", () => this.restore());
  }

  // Shows what the current entry holds, or else what the address says: "#7", or "#last/2" for a scope.
  restore() {
    const { stops, links, model } = this.report;
    clearTimeout(this.timer);
    this.timer = this.pending = null;
    const [id, inner] = location.hash.slice(1).split("/");
    const stop = stops.all.find((each) => each.id === id) ?? stops.first;
    const scope = /^\d+$/.test(inner) && inner < model.scopes.length ? Number(inner) : (stop.step?.scope ?? 0);
    // After a reload, the file may be another report.
    const { side = "both", selection = null } = history.state?.size === model.boxes.length ? history.state : {};
    this.isRestoring = true;
    this.report.side = side;
    this.report.go(stop, { scope, selection: selection && { ...selection, unit: links.units[selection.unit] } });
    this.isRestoring = false;
  }

  // Views that are `passing`, as in stepping or typing, share one entry while they follow each other closely.
  remember(passing) {
    if (this.isRestoring) return;
    const { stops, scope, side, selection, model } = this.report;
    const { id, step } = stops.current;
    const state = { side, size: model.boxes.length, selection: selection && { ...selection, unit: selection.unit?.number } };
    const entry = [state, "", `#${id}${scope === (step?.scope ?? 0) ? "" : `/${scope}`}`];
    clearTimeout(this.timer);
    if (passing && this.timer !== null) this.pending = entry;
    else {
      this.settle();
      if (entry[2] !== location.hash || JSON.stringify(state) !== JSON.stringify(history.state)) history.pushState(...entry);
    }
    this.timer = passing ? setTimeout(() => this.settle(), QUIET_MS) : null;
  }

  settle() {
    if (this.pending) history.replaceState(...this.pending);
    this.timer = this.pending = null;
  }
}
