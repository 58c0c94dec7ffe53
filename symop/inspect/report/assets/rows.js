// A scrolling list that makes elements for the rows in sight alone, so that its length costs nothing.

const SPARE_ROWS = 8;

class Rows {
  // `make` turns an item into an element, which is `height` pixels high.
  constructor(holder, height, make) {
    Object.assign(this, { holder, height, make, items: [], body: html("div", { class: "rows" }), made: new Map() });
    holder.append(this.body);
    holder.style.setProperty("--row", `${height}px`);
    holder.addEventListener("scroll", () => this.fill());
    new ResizeObserver(() => this.fill()).observe(holder);
  }

  set(items) {
    this.items = items;
    this.body.style.height = `${items.length * this.height}px`;
    this.redraw();
  }

  redraw() {
    this.made.clear();
    this.body.replaceChildren();
    this.fill();
  }

  // Rows that stay in sight keep their elements, and with them any selected text.
  fill() {
    const { scrollTop, clientHeight } = this.holder;
    const first = Math.max(Math.floor(scrollTop / this.height) - SPARE_ROWS, 0);
    const end = Math.min(Math.ceil((scrollTop + clientHeight) / this.height) + SPARE_ROWS, this.items.length);
    for (const [index, element] of this.made) {
      if (index >= first && index < end) continue;
      element.remove();
      this.made.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.made.has(index)) continue;
      this.made.set(index, this.make(this.items[index], index));
      this.body.insertBefore(this.made.get(index), this.made.get(index + 1) ?? null);
    }
    this.body.style.paddingTop = `${first * this.height}px`;
  }

  isInSight(index) {
    const top = index * this.height - this.holder.scrollTop;
    return top >= 0 && top + this.height <= this.holder.clientHeight;
  }

  // Unless a row is in sight, scrolls it to `share` of the way down.
  reveal(index, share = 0.4) {
    if (index >= 0 && !this.isInSight(index)) this.scrollTo(index, share);
  }

  scrollTo(index, share = 0) {
    this.holder.scrollTop = index * this.height - share * this.holder.clientHeight;
    this.fill();
  }
}
