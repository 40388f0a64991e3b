// This tab's decisions, until each has come to its end. One waits here for a moment, so that a slip can be undone.
import { stored } from "./dom.js";
import { ask, newId } from "./server.js";

const UNDO_MS = 5000;
const RETRY_MS = 2000;

export const listeners = { onChange() {} };
// Each has the document's `label`, the `decision`, and a `state`: undoable, sending, or what the server last said.
const entries = stored.get("outbox", []);
const timers = new Map();

const isInTab = (entry) => ["undoable", "sending"].includes(entry.state);
export const unsent = () => entries.filter(isInTab).map((each) => each.decision.name);
export const sent = () => entries.filter((each) => !isInTab(each)).map(({ decision: { name, id, reject } }) => ({ name, id, rejects: Boolean(reject) }));
export const undoable = () => entries.findLast((each) => each.state === "undoable");

function update(entry, fate, isOver = false) {
  const isNews = entry.state !== fate.state || isOver || fate.trouble;
  Object.assign(entry, { state: fate.state, why: fate.why || entry.why });
  if (isOver) entries.splice(entries.indexOf(entry), 1);
  stored.set("outbox", entries);
  if (isNews) listeners.onChange(entry, fate);
}

export function post(label, decision) {
  const entry = { label, decision: { ...decision, id: newId() } };
  entries.push(entry);
  timers.set(entry, setTimeout(send, UNDO_MS, entry));
  update(entry, { state: "undoable" });
}

// The name of the document whose decision is taken back, if there is one.
export function undo() {
  const entry = undoable();
  if (!entry) return null;
  clearTimeout(timers.get(entry));
  timers.delete(entry);
  update(entry, { state: "undone" }, true);
  return entry.decision.name;
}

async function send(entry, options) {
  clearTimeout(timers.get(entry));
  timers.delete(entry);
  update(entry, { state: "sending" });
  try {
    const said = await ask("decide", entry.decision, options);
    settle(entry.decision.id, said.error ? { state: "returned", why: said.error } : said);
  } catch (error) {
    if (!entries.includes(entry) || !isInTab(entry)) return;
    update(entry, { state: "sending", trouble: error.message });
    timers.set(entry, setTimeout(send, RETRY_MS, entry));
  }
}

// One that has come back stays until the server has said where its document is: `document` is null if another tab has it.
export function settle(id, fate) {
  const entry = entries.find((each) => each.decision.id === id);
  if (entry) update(entry, fate, fate.state === "returned" ? "document" in fate : fate.state !== "sent");
}

export function sendAll(options) {
  for (const entry of entries.filter(isInTab)) send(entry, options);
}
