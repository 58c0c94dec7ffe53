// What leads to what among boxes, the user's lines and the units (kernels, calls and loops) of the code.

class Links {
  constructor(model, units) {
    Object.assign(this, { model, units });
    const { boxes, lines } = model;
    this.unitsOfBox = boxes.map(() => []);
    this.unitsOfLine = lines.map(() => []);
    this.linesOfBox = boxes.map((box) => (box.line === null ? [] : [box.line]));
    units.forEach((unit, number) => {
      unit.number = number;
      unit.lines = [...new Set(unit.members.flatMap((id) => this.linesOfBox[id]))];
      unit.lines.forEach((line) => this.unitsOfLine[line].push(unit));
      // A loop is one unit in all the forms that it has had.
      const forms = [...unit.forms, ...unit.forms.flatMap((id) => model.scopes[boxes[id].scopes?.[0]]?.owners ?? [])];
      new Set([...forms, ...unit.members]).forEach((id) => this.unitsOfBox[id].push(unit));
      for (const id of unit.forms.filter((id) => boxes[id].kind === "kernel")) {
        boxes[id].name = unit.name;
        this.linesOfBox[id] = unit.lines;
      }
    });
    this.followCopies();
  }

  // A rule that changes a loop or a cond makes a new one, whose nodes are copies. Those keep their labels, unless
  // they moved out of the loop, and then the line and the op tell where they went.
  followCopies() {
    const { boxes, values, steps, removedBy } = this.model;
    const nodes = [...boxes.keys()].filter((id) => isNode(boxes[id]));
    const grouped = (key) => {
      const groups = new Map(nodes.map((id) => [key(boxes[id]), []]));
      nodes.forEach((id) => groups.get(key(boxes[id])).push(id));
      return (id) => groups.get(key(boxes[id])) ?? [id];
    };
    const copies = grouped((box) => `${values[box.makes[0]]?.label} ${box.title}`);
    const alike = grouped((box) => `${box.line} ${box.title.replace(/\{.*/, "")}`);
    this.copies = (id) => (boxes[id].scope ? [id, ...copies(id).filter((other) => boxes[other].scope !== boxes[id].scope)] : [id]);
    const isGone = this.model.scopes.map((_, scope) => !this.model.reaches(scope, steps.length));
    const own = [...this.unitsOfBox];
    for (const id of nodes.filter((id) => isGone[boxes[id].scope] && !removedBy.has(id))) {
      const [direct, likely] = [this.copies(id), alike(id)].map((others) => [...new Set(others.flatMap((other) => own[other]))]);
      this.unitsOfBox[id] = direct.length ? direct : likely;
    }
  }

  // The boxes, lines and units that go with a selection: {box}, {line}, {unit}, {unit, line} or null.
  related(selection) {
    if (!selection) return { boxes: [], lines: [], units: [] };
    const { box, line, unit } = selection;
    if (unit) return { boxes: [...unit.forms, ...[...unit.members].reverse()], lines: line === undefined ? unit.lines : [line], units: [unit] };
    if (box !== undefined) return { boxes: [box], lines: this.linesOfBox[box], units: this.unitsOfBox[box] };
    const boxes = [...this.linesOfBox.keys()].filter((id) => this.linesOfBox[id].includes(line));
    return { boxes, lines: [line], units: this.unitsOfLine[line] };
  }
}
