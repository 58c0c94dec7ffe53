// The graph at any step, got by playing the trace's edits forwards or backwards. tables.py makes the data.

const isNode = (box) => box.kind === "op" || box.kind === "kernel";
const isLeaf = (box) => !isNode(box) && box.kind !== "result";

class Model {
  constructor({ boxes, values, lines, start, steps = [] }) {
    Object.assign(this, { boxes, values, lines, steps });
    boxes.forEach((box, id) => box.makes.forEach((value) => (values[value].box = id)));
    this.done = 0;
    this.alive = new Set(start);
    this.reads = boxes.map((box) => [...box.reads]);
  }

  seek(done) {
    while (this.done < done) {
      const step = this.steps[this.done++];
      step.added.forEach((id) => this.alive.add(id));
      step.edits.forEach(([id, position, , after]) => (this.reads[id][position] = after));
      step.removed.forEach((id) => this.alive.delete(id));
    }
    while (this.done > done) {
      const step = this.steps[--this.done];
      step.removed.forEach((id) => this.alive.add(id));
      [...step.edits].reverse().forEach(([id, position, before]) => (this.reads[id][position] = before));
      step.added.forEach((id) => this.alive.delete(id));
    }
  }

  // The graph after some steps: a Map from each box to the values that it reads, and the edges.
  at(done) {
    this.seek(done);
    const reads = new Map([...this.alive].map((id) => [id, [...this.reads[id]]]));
    const edges = new Map();
    for (const [to, values] of [...reads]) {
      for (const from of values.map((value) => this.values[value].box)) {
        if (from === undefined) continue;
        if (!reads.has(from)) reads.set(from, []);
        edges.set(from * this.boxes.length + to, { from, to });
      }
    }
    return { reads, edges, changes: new Map() };
  }

  // The graphs before and after a step, or both in one, with what differs marked "removed" or "added".
  around(index, side) {
    const before = this.at(index);
    const after = this.at(index + 1);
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
    return scene;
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
    return isNode(box) ? `${made} = ${box.title}(${operands})` : `${box.title} = ${operands}`;
  }
}
