// Chooses the part of a graph to draw. Laying out thousands of boxes is slow, and nobody could read them.

// Where to start when nothing is singled out: at the first output, or failing that the first update.
function firstResult(model, scene) {
  const results = [...scene.reads.keys()].filter((id) => model.boxes[id].kind === "result");
  const wanted = results.filter((id) => model.boxes[id].title !== "check");
  return [...wanted, ...results].slice(0, 1);
}

// At most `limit` boxes: the first of `seeds`, then those nearest to them.
// Returns a Map from each to the number of its neighbours that were left out.
function neighbourhood(model, scene, seeds, limit) {
  const all = [...scene.reads.keys()];
  if (all.length <= limit) return new Map(all.map((id) => [id, 0]));
  const neighbours = new Map(all.map((id) => [id, []]));
  for (const { from, to } of scene.edges.values()) neighbours.get(to).push(from);
  for (const { from, to } of scene.edges.values()) neighbours.get(from).push(to);
  // Some room is kept for the surroundings.
  const first = new Set(seeds.slice(0, Math.ceil(limit * 0.8)));
  const chosen = new Set(first);
  // A Set's iterator also visits what is added meanwhile, which makes this a breadth-first search.
  for (const id of chosen) {
    // Two nodes that merely read the same input or length may be far apart.
    const isHub = isLeaf(model.boxes[id]) || neighbours.get(id).length > Math.max(limit / 4, 6);
    if (isHub && !first.has(id)) continue;
    for (const other of neighbours.get(id)) if (chosen.size < limit) chosen.add(other);
  }
  return new Map([...chosen].map((id) => [id, neighbours.get(id).filter((other) => !chosen.has(other)).length]));
}
