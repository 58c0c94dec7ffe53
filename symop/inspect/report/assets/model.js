// The graph at any step, got by playing the trace's edits forwards or backwards. tables.py makes the data.

const isNode = (box) => box.kind === "op" || box.kind === "kernel";
const isLeaf = (box) => !isNode(box) && box.kind !== "result";

class Model {
  constructor({ scopes, boxes, values, lines, steps = [] }) {
    Object.assign(this, { scopes, boxes, values, lines, steps, done: 0, addedBy: new Map(), removedBy: new Map() });
    // A scope's owners are the forms that its loop or cond takes, one after another.
    for (const scope of scopes) Object.assign(scope, { parent: null, owners: [], alive: new Set(scope.start) });
    boxes.forEach((box, id) => {
      box.makes.forEach((value) => (values[value].box = id));
      for (const inner of box.scopes ?? []) {
        scopes[inner].parent = box.scope;
        scopes[inner].owners.push(id);
      }
    });
    this.reads = boxes.map((box) => [...box.reads]);
    steps.forEach((step, index) => {
      step.added.forEach((id) => this.addedBy.set(id, index));
      step.removed.forEach((id) => this.removedBy.set(id, index));
      // After so many steps, the scope gets its first kernel.
      if (step.added.some((id) => boxes[id].kind === "kernel")) scopes[step.scope].unfused ??= index;
    });
  }

  seek(done) {
    while (this.done < done) {
      const step = this.steps[this.done++];
      const { alive } = this.scopes[step.scope];
      step.added.forEach((id) => alive.add(id));
      step.edits.forEach(([id, position, , after]) => (this.reads[id][position] = after));
      step.removed.forEach((id) => alive.delete(id));
    }
    while (this.done > done) {
      const step = this.steps[--this.done];
      const { alive } = this.scopes[step.scope];
      step.removed.forEach((id) => alive.add(id));
      [...step.edits].reverse().forEach(([id, position, before]) => (this.reads[id][position] = before));
      step.added.forEach((id) => alive.delete(id));
    }
  }

  // The scopes from the function's own down to this one.
  path(scope) {
    return scope === null ? [] : [...this.path(this.scopes[scope].parent), scope];
  }

  // Whether a node is in its scope after some steps.
  holds(id, done) {
    return (this.addedBy.get(id) ?? -1) < done && !(this.removedBy.get(id) < done);
  }

  // Whether a scope is part of the function after some steps.
  reaches(scope, done) {
    return this.path(scope).slice(1).every((each) => this.scopes[each].owners.some((id) => this.holds(id, done)));
  }

  // Such as "body of scan at model.py:7".
  title(scope) {
    const { role, owners } = this.scopes[scope];
    const { title, line } = this.boxes[owners[0]];
    return `${role} of ${title}${line === null ? "" : ` at ${this.place(line)}`}`;
  }

  // One scope after some steps: a Map from each box to the values that it reads, and the edges.
  at(done, scope = 0) {
    this.seek(done);
    const reads = new Map([...this.scopes[scope].alive].map((id) => [id, [...this.reads[id]]]));
    const edges = new Map();
    for (const [to, values] of [...reads]) {
      const overwritten = (this.boxes[to].overwrites ?? []).map(([, position]) => this.values[values[position]].box);
      for (const from of values.map((value) => this.values[value].box)) {
        if (from === undefined) continue;
        if (!reads.has(from)) reads.set(from, []);
        edges.set(from * this.boxes.length + to, { from, to, overwrites: overwritten.includes(from) });
      }
    }
    return { reads, edges, changes: new Map() };
  }

  // A scope before and after a step, or both in one, with what differs marked "removed" or "added".
  // If the step is deeper down, the loop or cond that it is in is marked "around".
  around(index, side, scope) {
    const before = this.at(index, scope);
    const after = this.at(index + 1, scope);
    const scene = { reads: new Map(), edges: new Map(), changes: new Map() };
    const include = (graph, other, change) => {
      for (const [id, values] of graph.reads) {
        scene.reads.set(id, values);
        if (!other.reads.has(id)) scene.changes.set(id, change);
      }
      for (const [key, edge] of graph.edges) scene.edges.set(key, other.edges.has(key) ? edge : { ...edge, change });
    };
    if (side !== "after") include(before, after, "removed");
    if (side !== "before") include(after, before, "added");
    for (const id of this.path(this.steps[index].scope).flatMap((each) => this.scopes[each].owners)) {
      if (scene.reads.has(id)) scene.changes.set(id, "around");
    }
    return scene;
  }

  // Such as "y overwrites x", for each input that a node overwrites.
  overwrites(id, reads) {
    const { overwrites = [], makes } = this.boxes[id];
    return overwrites.map(([k, position]) => `${this.values[makes[k]].label} overwrites ${this.values[reads[position]].label}`);
  }

  place(line) {
    return `${this.lines[line].file}:${this.lines[line].number}`;
  }

  // A box as a line of a listing.
  text(id, reads) {
    const box = this.boxes[id];
    const made = box.makes.map((value) => `${this.values[value].label}: ${this.values[value].type}`).join(", ");
    const operands = reads.map((value) => this.values[value].label).join(", ");
    if (isLeaf(box)) return `${box.kind} ${made}`;
    const notes = box.overwrites ? `  [${this.overwrites(id, reads).join(", ")}]` : "";
    return isNode(box) ? `${made} = ${box.title}(${operands})${notes}` : `${box.title} = ${operands}`;
  }
}
