// Everything is added as text nodes, so no document or answer is ever read as markup.
export function make(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const byId = (id) => document.getElementById(id);

// Names stand between backticks.
export const marked = (text) => text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));

// Rewriting the same words would lose a selection, and a screen reader would say them again.
export function fill(id, ...children) {
  const node = byId(id), fresh = node.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(node)) node.replaceChildren(...fresh.childNodes);
}

// The tab's storage lasts through a reload, and no other tab sees it.
export const stored = {
  get: (key, otherwise) => JSON.parse(sessionStorage.getItem(`redraft-${key}`)) ?? otherwise,
  set(key, value) {
    try {
      if (value === null) sessionStorage.removeItem(`redraft-${key}`);
      else sessionStorage.setItem(`redraft-${key}`, JSON.stringify(value));
    } catch {
      // It is full. What is in memory still holds, until a reload.
    }
  },
};
