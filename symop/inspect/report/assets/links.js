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
