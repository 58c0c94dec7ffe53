// Draws part of a graph as SVG, which can be dragged and zoomed.

const SMALLEST_SCALE = 0.03;
const READABLE_SCALE = 0.7;
const LARGEST_SCALE = 3;
const CANVAS_MARGIN = 24;

function extent(boxes) {
  const left = Math.min(...boxes.map((b) => b.x - b.width / 2));
  const right = Math.max(...boxes.map((b) => b.x + b.width / 2));
  const top = Math.min(...boxes.map((b) => b.y - b.height / 2));
  const bottom = Math.max(...boxes.map((b) => b.y + b.height / 2));
  return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left, height: bottom - top };
}

class Canvas {
  // `select` gets the box that was clicked, or null; `open` gets the one that was double-clicked.
  constructor(holder, model, { select, open, wheelZooms }) {
    Object.assign(this, { model, boxes: [], edges: [], camera: { x: 0, y: 0, scale: 1 } });
    const arrow = (name) =>
      svg(
        "marker",
        { id: `arrow-${name}`, viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 7, markerHeight: 7, markerUnits: "userSpaceOnUse", orient: "auto" },
        svg("path", { d: "M0,0L8,4L0,8z" }),
      );
    this.world = svg("g", { class: "world" });
    this.element = svg("svg", { class: "graph" }, svg("defs", {}, ...["plain", "added", "removed", "lit", "overwrites"].map(arrow)), this.world);
    const button = (text, title, click) => html("button", { title, "aria-label": title, click }, text);
    const buttons = html(
      "div",
      { class: "zoom" },
      button("+", "Zoom in", () => this.zoom(1.25)),
      button("−", "Zoom out", () => this.zoom(0.8)),
      button("fit", "Fit the drawing", () => this.fit()),
    );
    holder.prepend(this.element, buttons);
    this.listen(select, open, wheelZooms);
  }

  listen(select, open, wheelZooms) {
    const boxAt = (event) => {
      const element = event.target.closest(".box");
      return element && Number(element.dataset.box);
    };
    let drag = null;
    filled(this.element, {
      pointerdown: (event) => (drag = { x: event.clientX, y: event.clientY, camera: this.camera, moved: false }),
      pointermove: (event) => {
        if (!drag || !event.buttons) return;
        const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
        drag.moved ||= Math.hypot(dx, dy) > 4;
        if (!drag.moved) return;
        this.element.setPointerCapture(event.pointerId);
        const { x, y, scale } = drag.camera;
        this.look(x - dx / scale, y - dy / scale, scale);
      },
      click: (event) => {
        if (!drag?.moved) select(boxAt(event));
        drag = null;
      },
      dblclick: (event) => boxAt(event) !== null && open(boxAt(event)),
      wheel: (event) => {
        if (!wheelZooms && !event.ctrlKey && !event.metaKey) return;
        event.preventDefault();
        const frame = this.element.getBoundingClientRect();
        const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
        this.zoom(
          Math.exp(-Math.max(-150, Math.min(pixels * (event.ctrlKey ? 5 : 1), 150)) / 500),
          event.clientX - frame.left - frame.width / 2,
          event.clientY - frame.top - frame.height / 2,
        );
      },
    }, []);
    new ResizeObserver(() => this.look(this.camera.x, this.camera.y, this.camera.scale)).observe(this.element);
  }

  // `shown` is what neighbourhood() returns.
  draw(scene, shown) {
    const { boxes, edges } = layOut(this.model, scene, shown);
    for (const edge of edges) edge.element = svg("path", { class: `edge ${edge.change ?? ""} ${edge.overwrites ? "overwrites" : ""}`, d: edge.path });
    const overwritten = new Set(edges.filter((edge) => edge.overwrites).map((edge) => edge.from));
    for (const box of boxes) {
      box.element = this.boxElement(box, scene, shown.get(box.box));
      box.element.classList.toggle("overwritten", overwritten.has(box.box));
    }
    this.world.replaceChildren(...edges.map((edge) => edge.element), ...boxes.map((box) => box.element));
    Object.assign(this, { boxes, edges });
  }

  boxElement({ box: id, x, y, width, height, title, operands, detail, remark }, scene, hidden) {
    const { model } = this;
    const box = model.boxes[id];
    const tip = [model.text(id, scene.reads.get(id))];
    if (box.line !== null) tip.push(`${model.place(box.line)}  ${model.lines[box.line].text}`);
    tip.push(...(box.refusals ?? []));
    if (hidden) tip.push(`${counted(hidden, "more neighbour")}: double-click to go there`);
    return svg(
      "g",
      { class: `box ${box.kind} ${box.scopes ? "region" : ""} ${scene.changes.get(id) ?? ""}`, "data-box": id, transform: `translate(${x - width / 2},${y - height / 2})` },
      svg("title", {}, tip.join("\n")),
      box.scopes && svg("rect", { x: 3, y: 3, width, height, rx: 5 }),
      svg("rect", { width, height, rx: isNode(box) ? 5 : 13 }),
      svg("text", { x: BOX_PADDING, y: 17 }, svg("tspan", { class: "title" }, title), operands),
      svg("text", { x: BOX_PADDING, y: 32, class: "detail" }, detail, svg("tspan", { class: box.overwrites ? "overwrites" : "refused" }, remark)),
      hidden && svg("text", { x: width - 2, y: -4, class: "more" }, `+${hidden}`),
    );
  }

  // Highlights boxes, and the edges of the box if there is just one.
  light(ids) {
    const lit = new Set(ids);
    for (const { box, element } of this.boxes) element.classList.toggle("lit", lit.has(box));
    for (const { from, to, element } of this.edges) {
      element.classList.toggle("lit", lit.size === 1 ? lit.has(from) || lit.has(to) : lit.has(from) && lit.has(to));
    }
  }

  look(x, y, scale) {
    this.camera = { x, y, scale };
    const { width, height } = this.element.getBoundingClientRect();
    this.world.setAttribute("transform", `translate(${width / 2 - x * scale},${height / 2 - y * scale}) scale(${scale})`);
  }

  // Keeps still the point that is (dx, dy) pixels from the middle.
  zoom(factor, dx = 0, dy = 0) {
    const { x, y, scale } = this.camera;
    const next = Math.max(SMALLEST_SCALE, Math.min(scale * factor, LARGEST_SCALE));
    this.look(x + dx / scale - dx / next, y + dy / scale - dy / next, next);
  }

  room() {
    const { width, height } = this.element.getBoundingClientRect();
    return { width: Math.max(width - 2 * CANVAS_MARGIN, 1), height: Math.max(height - 2 * CANVAS_MARGIN, 1) };
  }

  scaleFor({ width, height }) {
    const room = this.room();
    return Math.min(1, room.width / width, room.height / height);
  }

  isInSight(id) {
    const { x, y, scale } = this.camera;
    const { width, height } = this.element.getBoundingClientRect();
    const fits = (box) => (2 * Math.abs(box.x - x) + box.width) * scale <= width && (2 * Math.abs(box.y - y) + box.height) * scale <= height;
    return this.boxes.some((box) => box.box === id && fits(box));
  }

  fit() {
    if (!this.boxes.length) return;
    const all = extent(this.boxes);
    this.look(all.x, all.y, Math.max(this.scaleFor(all), SMALLEST_SCALE));
  }

  // Shows as many of these boxes as can be read, the first for sure, and wastes no room around the drawing.
  frame(ids) {
    const byBox = new Map(this.boxes.map((box) => [box.box, box]));
    const wanted = [];
    for (const box of ids.map((id) => byBox.get(id)).filter(Boolean)) {
      if (!wanted.length || this.scaleFor(extent([...wanted, box])) >= READABLE_SCALE) wanted.push(box);
    }
    if (!wanted.length) return this.fit();
    const [part, all, room] = [extent(wanted), extent(this.boxes), this.room()];
    const whole = this.scaleFor(all);
    const scale = whole >= READABLE_SCALE ? whole : Math.max(READABLE_SCALE, Math.min(this.scaleFor(part), 0.9));
    const middle = (axis, size) => {
      const slack = Math.max(all[size] - room[size] / scale, 0) / 2;
      return Math.max(all[axis] - slack, Math.min(part[axis], all[axis] + slack));
    };
    this.look(middle("x", "width"), middle("y", "height"), scale);
  }
}
