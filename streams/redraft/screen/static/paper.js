// The document, as text or as pages. It shows where values stand, and reports what is picked.
import { byId, make } from "./dom.js";

const NEAR = 0.012;

export class Paper {
  constructor(text, onPick) {
    // The server counts characters, and a string counts halves of some.
    const characters = /[\ud800-\udfff]/.test(text) ? Array.from(text) : null;
    this.slice = (start, end) => (characters ? characters.slice(start, end).join("") : text.slice(start, end));
    this.length = (characters ?? text).length;
    this.onPick = onPick;
    this.pages = [];
    this.asText = false;
  }

  draw() {
    const pages = this.pages.length && !this.asText ? this.pages : [{ start: 0, end: this.length }];
    this.sheets = pages.map((page) => ({ page, node: page.image ? this.sheet(page) : this.typed() }));
    byId("paper").replaceChildren(...this.sheets.map((each) => each.node));
    byId("paper").scrollTop = 0;
  }

  mark(places, active) {
    const all = Object.entries(places).map(([path, place]) => ({ ...place, isActive: path === active }));
    for (const { page, node } of this.sheets) {
      const own = all.filter((each) => page.start <= each.start && each.start < page.end);
      if (page.image) node.replaceChildren(node.firstChild, ...own.filter((each) => each.box).map((each) => box(each.box, each.isActive ? "active" : "")));
      else node.replaceChildren(...this.marked(page, own));
    }
    const shown = byId("paper").querySelector(".active");
    if (!shown) return;
    const [inner, outer] = [shown, byId("paper")].map((each) => each.getBoundingClientRect());
    if (inner.top < outer.top + 40 || inner.bottom > outer.bottom - 40) byId("paper").scrollBy(0, inner.top - outer.top - outer.height / 2);
    if (inner.left < outer.left || inner.right > outer.right) byId("paper").scrollBy((inner.left + inner.right - outer.left - outer.right) / 2, 0);
  }

  *marked(page, places) {
    const active = places.find((each) => each.isActive);
    const others = places.filter((each) => !active || each.end <= active.start || each.start >= active.end);
    let at = page.start;
    for (const place of [...others, ...(active ? [active] : [])].sort((a, b) => a.start - b.start)) {
      if (place.start < at) continue;
      yield this.slice(at, place.start);
      yield make("mark", { className: place.isActive ? "active" : "" }, this.slice(place.start, place.end));
      at = place.end;
    }
    yield this.slice(at, page.end);
  }

  // A click picks a word, and a drag what it selects.
  typed() {
    const node = make("pre", {});
    node.onmouseup = (event) => {
      const selection = getSelection();
      if (event.button || !selection.rangeCount || !node.contains(selection.anchorNode)) return;
      let picked = selection.toString();
      if (!picked && isOnWord(selection.anchorNode, selection.anchorOffset, event)) {
        const before = new Range();
        before.setStart(node, 0);
        before.setEnd(selection.anchorNode, selection.anchorOffset);
        const at = before.toString().length, text = node.textContent;
        picked = text.slice(Math.max(at - 200, 0), at).match(/\S*$/)[0] + text.slice(at, at + 200).match(/^\S*/)[0];
      }
      this.pick(picked);
    };
    return node;
  }

  sheet(page) {
    const image = make("img", { src: `data:image/jpeg;base64,${page.image}`, alt: "A page of the document" });
    const node = make("div", { className: "sheet" }, image);
    const pointOf = (event) => {
      const { left, top, width, height } = node.getBoundingClientRect();
      return [(event.clientX - left) / width, (event.clientY - top) / height];
    };
    node.onpointerdown = (down) => {
      if (down.button) return;
      const [x, y] = pointOf(down);
      let drawn = node.appendChild(box([x, y, x, y], "drawn"));
      const area = (event) => {
        const [u, v] = pointOf(event);
        return [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
      };
      node.setPointerCapture(down.pointerId);
      node.onpointermove = (move) => drawn.replaceWith((drawn = box(area(move), "drawn")));
      node.onpointerup = node.onpointercancel = (up) => {
        node.onpointermove = node.onpointerup = node.onpointercancel = null;
        drawn.remove();
        if (up.type === "pointerup") this.pick(wordsIn(page.words, area(up)).map(([start, end]) => this.slice(start, end)).join(" "));
      };
    };
    return node;
  }

  pick(text) {
    if (text.trim()) this.onPick(text.trim().replace(/\s+/g, " "));
  }
}

// A click on blank paper puts the caret beside the nearest word, however far off that is.
function isOnWord(text, caret, { clientX: x, clientY: y }) {
  return [caret - 1, caret].some((at) => {
    if (!/\S/.test(text.data?.[at] ?? "")) return false;
    const letter = new Range();
    letter.setStart(text, at);
    letter.setEnd(text, at + 1);
    const { left, right, top, bottom } = letter.getBoundingClientRect();
    return left - 3 <= x && x <= right + 3 && top - 3 <= y && y <= bottom + 3;
  });
}

function wordsIn(words, [left, top, right, bottom]) {
  const gap = ([, , l, t, r, b]) => Math.max(l - right, left - r, t - bottom, top - b, 0);
  const touched = words.filter((word) => gap(word) === 0);
  if (right - left > NEAR || bottom - top > NEAR) return touched;
  return words.filter((word) => gap(word) < NEAR / 2).sort((a, b) => gap(a) - gap(b)).slice(0, 1);
}

function box([left, top, right, bottom], kind) {
  const node = make("div", { className: `box ${kind}` });
  const percent = (share) => `${100 * share}%`;
  Object.assign(node.style, { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) });
  return node;
}
