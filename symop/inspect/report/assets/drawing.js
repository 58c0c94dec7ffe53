// A drawing of one graph.

const MOST_BOXES = 80;

const model = new Model(JSON.parse(byId("data").textContent));
const scene = model.at(0);
// The wheel is left to scroll the notebook.
const canvas = new Canvas(byId("canvas"), model, {
  select: (id) => canvas.light(id === null ? [] : [id]),
  open: (id) => show([id]),
  wheelZooms: false,
});

function show(selected) {
  const seeds = selected.length ? selected : firstResult(model, scene);
  const shown = neighbourhood(model, scene, seeds, MOST_BOXES);
  canvas.draw(scene, shown);
  canvas.light(selected);
  canvas.frame(seeds);
  const isPart = shown.size < scene.reads.size;
  byId("extent").textContent = isPart ? `${shown.size} of ${scene.reads.size} shown. Double-click to move on.` : "";
}

// A notebook may make a frame before it gives it a size.
const firstSize = new ResizeObserver(([{ contentRect }]) => {
  if (!contentRect.width || !contentRect.height) return;
  firstSize.disconnect();
  show([]);
});
firstSize.observe(byId("canvas"));
