// Gives each box its text, size and place, and each edge its path, by means of dagre.

const BOX_HEIGHT = 40;
const ARROW_LENGTH = 7;
const BOX_PADDING = 10;
const LONGEST_CAPTION = 38;
// An input with more readers than this is drawn beside each, which saves many long edges.
const MOST_READERS = 3;

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, pixels) {
  ruler.font = `${pixels}px ${getComputedStyle(document.documentElement).getPropertyValue("--mono")}`;
  return ruler.measureText(text).width;
}

const clipped = (text, most = LONGEST_CAPTION) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const shortType = (type) => type.replace(/^(f|i|u)[a-z]+(?=\d)/, "$1");

function captions(model, id, reads) {
  const box = model.boxes[id];
  const typed = (ids) => ids.map((v) => `${model.values[v].label}: ${shortType(model.values[v].type)}`).join(", ");
  const title = clipped(box.name ?? box.title);
  if (isLeaf(box)) return { title, operands: "", detail: clipped(`${box.kind} ${shortType(model.values[box.makes[0]].type)}`) };
  if (box.kind === "result") return { title, operands: "", detail: clipped(typed(reads)) };
  const operands = box.name ? box.title.replace(/^fused/, " ") : `(${reads.map((v) => model.values[v].label).join(", ")})`;
  const overwritten = (box.overwrites ?? []).map(([, position]) => model.values[reads[position]].label).join(", ");
  const remark = overwritten ? clipped(`  overwrites ${overwritten}`, 28) : box.refusals ? "  not in place" : "";
  const detail = clipped(typed(box.makes), Math.max(LONGEST_CAPTION + 6 - remark.length, 20));
  return { title, operands: clipped(operands, Math.max(LONGEST_CAPTION - title.length, 6)), detail, remark };
}

// An edge's path. It leaves a box at the bottom, enters at the top, and bends between the rows of boxes only.
function curve(from, to, points) {
  // Edges spread along a box's side, each towards its other end.
  const port = (box, x) => box.x + (box.width / 2 - 12) * Math.tanh((x - box.x) / (1.5 * box.width));
  // dagre gives a point on each box, one in each gap between rows, and one in each row that is passed.
  const passed = points.slice(1, -1).filter((_, i) => i % 2);
  const half = BOX_HEIGHT / 2;
  let [x, y] = [port(from, (passed[0] ?? to).x), from.y + half];
  const parts = [`M${x},${y}`];
  const bend = (nextX, top, bottom) => {
    parts.push(`C${x},${(y + top) / 2} ${nextX},${(y + top) / 2} ${nextX},${top}V${bottom}`);
    [x, y] = [nextX, bottom];
  };
  for (const point of passed) bend(point.x, point.y - half, point.y + half);
  bend(port(to, (passed.at(-1) ?? from).x), to.y - half - ARROW_LENGTH, to.y - half);
  return parts.join("");
}

function layOut(model, scene, shown) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 18, edgesep: 10, ranksep: 28, ranker: shown.size > 120 ? "tight-tree" : "network-simplex" });
  const add = (key, id) => {
    const text = captions(model, id, scene.reads.get(id));
    const width = Math.max(textWidth(text.title + text.operands, 12), textWidth(text.detail + (text.remark ?? ""), 10.5)) + 2 * BOX_PADDING;
    graph.setNode(key, { box: id, ...text, width, height: BOX_HEIGHT });
  };
  const edges = [...scene.edges.values()].filter(({ from, to }) => shown.has(from) && shown.has(to));
  const readers = new Map();
  for (const { from } of edges) readers.set(from, (readers.get(from) ?? 0) + 1);
  const repeats = (id) => isLeaf(model.boxes[id]) && readers.get(id) > MOST_READERS;
  // In one order at every step, so that a small change moves little else.
  for (const id of [...shown.keys()].sort((a, b) => a - b)) if (!repeats(id)) add(`${id}`, id);
  for (const edge of edges.sort((a, b) => a.to - b.to || a.from - b.from)) {
    const from = repeats(edge.from) ? `${edge.from} for ${edge.to}` : `${edge.from}`;
    if (repeats(edge.from)) add(from, edge.from);
    graph.setEdge(from, `${edge.to}`, { ...edge });
  }
  if (shown.size) dagre.layout(graph);
  return {
    boxes: graph.nodes().map((key) => graph.node(key)),
    edges: graph.edges().map((key) => {
      const edge = graph.edge(key);
      return { ...edge, path: curve(graph.node(key.v), graph.node(key.w), edge.points) };
    }),
  };
}
