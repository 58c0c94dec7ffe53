// What leads to what among boxes, steps, the user's lines and the units (kernels and calls) of the C.

class Links {
  constructor(model, units) {
    Object.assign(this, { model, units });
    const { boxes, lines, steps } = model;
    this.unitsOfBox = boxes.map(() => []);
    this.unitsOfLine = lines.map(() => []);
    this.linesOfBox = boxes.map((box) => (box.line === null ? [] : [box.line]));
    for (const unit of units) {
      unit.lines = [...new Set(unit.members.flatMap((id) => this.linesOfBox[id]))];
      unit.lines.forEach((line) => this.unitsOfLine[line].push(unit));
      new Set([...unit.forms, ...unit.members]).forEach((id) => this.unitsOfBox[id].push(unit));
      for (const id of unit.forms.filter((id) => boxes[id].kind === "kernel")) {
        boxes[id].name = unit.name;
        this.linesOfBox[id] = unit.lines;
      }
    }
    this.addedBy = new Map();
    this.removedBy = new Map();
    steps.forEach((step, index) => {
      step.added.forEach((id) => this.addedBy.set(id, index));
      step.removed.forEach((id) => this.removedBy.set(id, index));
    });
    const first = steps.findIndex((step) => step.added.some((id) => boxes[id].kind === "kernel"));
    // The number of steps after which the first kernel is made, or null.
    this.unfused = first < 0 ? null : first;
  }

  // The boxes, lines and units that go with a selection: {box}, {line}, {unit} or null.
  related(selection) {
    if (!selection) return { boxes: [], lines: [], units: [] };
    const { box, line, unit } = selection;
    if (unit) return { boxes: [...unit.forms, ...[...unit.members].reverse()], lines: unit.lines, units: [unit] };
    if (box !== undefined) return { boxes: [box], lines: this.linesOfBox[box], units: this.unitsOfBox[box] };
    const boxes = [...this.linesOfBox.keys()].filter((id) => this.linesOfBox[id].includes(line));
    return { boxes, lines: [line], units: this.unitsOfLine[line] };
  }
}
