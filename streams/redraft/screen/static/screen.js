// One document at a time: what is open, what comes next, and how it is decided.
import { byId, fill, make, marked, stored } from "./dom.js";
import { Draft, forgetWork, keyOf } from "./draft.js";
import { Form } from "./form.js";
import { listen } from "./keys.js";
import * as outbox from "./outbox.js";
import { Paper } from "./paper.js";
import { ask, newId } from "./server.js";

const SYNC_MS = 1000;
// A tab that nobody has touched for this long lets its documents go to others.
const AWAY_MS = 600_000;
const TYPING_MS = 250;
// Nothing has been seen that was on the screen for less.
const SEEN_MS = 500;
const AGAIN = "Press O again to overrule the checks.";

// It is in the storage only during a reload, so a copy of the tab gets its own.
const tab = stored.get("tab", newId());
stored.set("tab", null);

// The open document is first. Those that come next are loaded behind it.
let drafts = [], skipped = [];
// Those whose decisions can still be undone.
const decided = new Map();
let form = null, paper = null, resumes = stored.get("open", null), left = null;
// Why no document is shown until the reviewer goes on, if that is so.
let pause = null;
let touchedAt = Date.now(), shownAt = 0, typing = 0, advice = null, wake = () => {};

const open = () => (pause ? undefined : drafts[0]);
const isSame = (one, other) => keyOf(one) === keyOf(other);
const count = (n, one, many) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

// What is shown.

function show() {
  const draft = open();
  clearTimeout(typing);
  [form, advice, shownAt] = [null, null, Date.now()];
  byId("rejecting").close();
  byId("work").hidden = !draft;
  byId("empty").hidden = Boolean(draft);
  if (!pause) stored.set("open", draft?.name ?? resumes);
  const [, folder, name] = (draft?.id ?? "").match(/^(.*[/\\](?=.))?(.*)$/s);
  fill("id", ...(draft ? [make("span", { className: "folder" }, `${draft.step} · ${folder ?? ""}`), make("b", {}, name)] : []));
  byId("id").title = draft?.id ?? "";
  if (!draft) return showEmpty();
  fill("why", draft.why);
  fill("refusal", draft.refusal ?? "");
  const own = (paper = new Paper(draft.text, (text) => isSeen() && form.pick(text)));
  form = new Form(draft, { onChange: changed, onMove: mark });
  paper.draw();
  form.draw();
  mark();
  changed();
  draft.pages?.then((pages) => {
    own.pages = pages;
    if (own === paper && pages.length && open()) redraw();
  });
}

function showEmpty() {
  const { decided, with_others, skipped: passed, unopened, reviewers } = left ?? {};
  const reasons = [
    with_others && `${count(with_others, "document is", "documents are")} open in other tabs, of ${reviewers.join(", ")}. Any that is let go comes here.`,
    passed && `You skipped ${count(passed, "document", "documents")}.`,
    unopened && `${count(unopened, "document", "documents")} could not be opened. The screen's log says why, and it keeps trying.`,
    decided && `${count(decided, "decision is", "decisions are")} on the way to a worker.`,
  ].filter(Boolean);
  fill("empty-title", pause?.title ?? (!left ? "Opening the next document…" : with_others || passed || unopened ? "No other document is free." : "Nothing waits for you."));
  fill("empty-why", pause?.why ?? (left ? reasons.join(" ") || "A new document appears here by itself." : ""));
  byId("go-on").hidden = !pause && !passed;
  byId("go-on").firstChild.textContent = pause ? "Go on" : "Show the skipped";
}

function showActions() {
  const draft = open();
  if (!form) return;
  const isBroken = draft.violations.length > 0;
  form.show();
  byId("accept").firstChild.textContent = draft.wrong.length ? "Reject as wrong" : "Accept";
  byId("accept").hidden = byId("wrong").hidden = !draft.form;
  byId("overrule").hidden = !canOverrule(draft);
  byId("undo-edit").hidden = !draft.steps.length;
  const mend = canOverrule(draft) ? "Mend what is in red, or overrule the checks." : "Mend what is in red.";
  fill("advice", advice === "mend" ? (isBroken ? mend : "") : (advice ?? ""));
  byId("checking").hidden = !draft.checking;
  document.body.classList.toggle("takes-letters", form.takesLetters);
}

function mark() {
  if (!form) return;
  paper.mark(open().places, form.active?.path);
  document.body.classList.toggle("takes-letters", form.takesLetters);
}

// A page has no height until its picture is decoded.
async function redraw() {
  const own = paper;
  paper.draw();
  await Promise.allSettled([...byId("paper").querySelectorAll("img")].map((each) => each.decode()));
  if (own === paper && open()) mark();
}

// Bad news stays until it is dismissed.
function warn(text) {
  const line = make("p", {}, make("span", {}, text), make("button", { onclick: () => (line.remove(), form?.focus()) }, "Dismiss"));
  byId("warnings").append(line);
}

function showFigures({ by, figures, has_archive }) {
  byId("lookup").hidden = !has_archive;
  fill("count", `${figures.waiting.toLocaleString("en")} waiting`, make("span", {}, figures.waiting ? `, the oldest for ${figures.oldest}` : ""));
  fill("by", by);
  const row = ([label, figure]) => (figure ? make("p", {}, make("span", {}, label), make("span", { className: "quiet" }, figure)) : make("h2", {}, ...marked(label)));
  fill("figures", ...figures.rows.map(row));
}

// Editing and deciding.

function changed() {
  if (advice !== "mend") advice = null;
  clearTimeout(typing);
  const draft = open();
  if (form && draft.form && !draft.judged) form.isTyping ? (typing = setTimeout(check, TYPING_MS, draft)) : check(draft);
  showActions();
}

// What the server says of the record, unless the reviewer has gone on meanwhile.
async function check(draft) {
  const { version } = draft, asking = draft.check();
  showActions();
  const said = await asking.catch((error) => void (draft === open() && (advice = `The record is not checked yet. ${error.message}.`)));
  if (draft !== open() || version !== draft.version) return null;
  if (said && advice?.startsWith("The record is not checked")) advice = null;
  showActions();
  mark();
  return said;
}

const isSeen = () => Date.now() - shownAt >= SEEN_MS;
const canOverrule = (draft) => Boolean(draft.form && draft.judged && (draft.judged.can_overrule || (draft.refusal && !draft.violations.length)));

// A press that was meant for the last document is ignored, and so is each that follows it closely.
function deliberate(act) {
  return () => {
    if (!open()) return;
    if (isSeen()) return act(open());
    shownAt = Date.now();
    advise("This document has only just appeared: look at it first.");
  };
}

function advise(text) {
  advice = text;
  showActions();
}

function advance() {
  drafts.shift();
  left = null;
  show();
  wake();
}

function decide(draft, decision) {
  decided.set(keyOf(draft.name), draft);
  outbox.post(draft.id, { name: draft.name, ...structuredClone(decision) });
  advance();
}

async function accept(draft, { overrule = false } = {}) {
  const { wrong, judged, judgedAt } = draft;
  if (!draft.form || (overrule && !canOverrule(draft))) return;
  if (wrong.length && overrule) return advise(`Marked wrong: ${wrong.join(", ")}. Mend that, or take the mark off, and then overrule.`);
  if (wrong.length) return decide(draft, { reject: `wrong: ${wrong.join(", ")}`.slice(0, 1000), wrong });
  // A check that failed may have found its service down.
  const since = shownAt, said = judged && (overrule || !judged.violations.length) ? judged : await check(draft);
  if (!said || draft !== open() || since !== shownAt || draft.wrong.length || byId("rejecting").open) return;
  if (said.violations.length && !overrule) return advise("mend"), form.focus(form.worst);
  const unseen = draft.pointedOut !== said && form.unseenChange;
  if (Object.keys(said.changes).length && (unseen || said !== judged || Date.now() - judgedAt < SEEN_MS)) {
    draft.pointedOut = said;
    form.focus(unseen || undefined);
    return advise("Some values would go out changed, as the notes say. Look, and accept again.");
  }
  decide(draft, { record: draft.record, overrule });
}

function takeBack() {
  const name = outbox.undo();
  if (!name) return fill("notice", "There is nothing to undo: decisions are sent after five seconds.");
  drafts.unshift(decided.get(keyOf(name)));
  decided.delete(keyOf(name));
  pause = null;
  show();
}

function goOn() {
  if (!isSeen() || byId("go-on").hidden) return;
  [pause, skipped, left] = [null, pause ? skipped : [], null];
  show();
  wake();
}

const actions = {
  accept: deliberate(accept),
  overrule: deliberate((draft) => accept(draft, { overrule: true })),
  reject: deliberate(() => ((byId("reason").value = ""), byId("rejecting").showModal())),
  skip: deliberate((draft) => (skipped.push(draft.name), advance())),
  wrong: () => form.active && form.markWrong(),
  "undo-edit": () => form.undo(),
};
const scroll = (pages) => byId("paper").scrollBy(0, 0.8 * pages * byId("paper").clientHeight);
listen(() => form, {
  enter: () => (open() ? actions.accept() : goOn()),
  // In an input it may be a slip for a zero.
  o: () => (document.activeElement.matches("textarea") && advice !== AGAIN && canOverrule(open()) ? advise(AGAIN) : actions.overrule()),
  x: actions.wrong, r: actions.reject, s: actions.skip,
  e: () => (form.active?.spec.kind === "list" ? form.add(form.active.list) : form.startTyping()),
  n: () => form.add(form.active?.list), d: () => form.remove(form.active?.list),
  z: () => (outbox.undoable() || !open()?.steps.length ? takeBack() : form.undo()),
  undo: (isHeld) => (open()?.steps.length ? form.undo() : isHeld || takeBack()),
  paragraph: () => advise("Shift and Enter start a new line. Enter alone now accepts."),
  t: () => ((paper.asText = !paper.asText), redraw()),
  arrowup: () => form?.move(-1), arrowdown: () => form?.move(1), pageup: () => scroll(-1), pagedown: () => scroll(1),
});
for (const [id, act] of Object.entries(actions)) byId(id).onclick = (event) => event.detail > 1 && id !== "undo-edit" ? form.focus() : (form.focus(), act());
byId("undo").onclick = (event) => event.detail > 1 || takeBack();
byId("go-on").onclick = goOn;
byId("cancel").onclick = () => byId("rejecting").close();
byId("rejecting").onsubmit = () => decide(open(), { reject: byId("reason").value.trim(), wrong: open().wrong });

// What becomes of decisions.

outbox.listeners.onChange = ({ label, decision: { name, reject }, why }, { state, trouble, document }) => {
  const said = {
    undoable: `${reject ? "Rejected" : "Accepted"} ${label}.`,
    undone: `${label} is open again.`,
    sending: trouble ? `${label} is not sent yet. Keep this tab open.` : `Sending ${label}…`,
    sent: `${label} is sent, and waits for a worker.`,
    saved: `${label} is saved.`,
  }[state];
  fill("notice", said ?? "");
  byId("undo").hidden = !outbox.undoable();
  fill("undone", outbox.undoable()?.label.replace(/^.*[/\\](?=.)/s, "") ?? "");
  if (!["undoable", "undone"].includes(state)) decided.delete(keyOf(name));
  // The decision that beat it may yet be refused.
  if (["saved", "failed"].includes(state)) forgetWork(name);
  if (["beaten", "failed"].includes(state)) warn(`Your decision on ${label} does not hold: ${why}.`);
  if (state !== "returned" || document === undefined) return;
  warn(`Your decision on ${label} was refused. ${document ? "It is back in your queue, with your edits." : "Another tab has it now."}`);
  if (!document) return;
  const refusal = why ? `Your decision was not sent, as ${why}.` : (document.refusal ?? "No worker took your decision.");
  drafts.splice(1, 0, new Draft({ ...document, refusal }));
  if (drafts.length === 1 && !pause) show();
};

// Keeping in step with the server.

const holdings = () => ({ tab, open: drafts.map((each) => each.name), unsent: outbox.unsent(), sent: outbox.sent(), skipped });

// Whether there is more to ask for at once.
async function sync() {
  if ((!pause || drafts.length) && Date.now() - touchedAt > AWAY_MS) {
    [resumes, drafts] = [drafts[0]?.name ?? resumes, []];
    pause = { title: "Paused while you were away.", why: "After ten minutes, documents are left to other reviewers. Your edits are kept." };
    show();
  }
  const asked = { ...holdings(), wants_more: !pause && drafts.length < 2, resumes: pause ? null : resumes };
  const said = await ask("sync", asked);
  showFigures(said);
  for (const [name, why] of said.lost) lose(name, why);
  for (const [id, fate] of Object.entries(said.fates)) outbox.settle(id, fate);
  if (asked.resumes) resumes = null;
  if (asked.wants_more && !asked.open.length) left = said.left;
  if (said.document && drafts.push(new Draft(said.document)) === 1) show();
  if (!open()) showEmpty();
  else if (open().form && !open().judged && !form.isTyping) check(open());
  return Boolean(said.document) || (!open() && !pause && !left);
}

// No other document takes its place unasked, since the reviewer may be about to press Enter.
function lose(name, why) {
  const at = drafts.findIndex((each) => isSame(each.name, name)), [draft] = at < 0 ? [] : drafts.splice(at, 1);
  if (at !== 0 || pause) return;
  pause = { title: `${draft.id} ${why}.`, why: draft.steps.length ? "Your edits are kept, in case it comes back." : "" };
  show();
}

for (const name of ["keydown", "pointerdown", "wheel"]) addEventListener(name, () => (touchedAt = Date.now()), { capture: true, passive: true });
// A document that came while the tab was hidden has not been seen.
document.addEventListener("visibilitychange", () => (shownAt = Date.now()));
addEventListener("pagehide", () => {
  stored.set("tab", tab);
  outbox.sendAll({ keepalive: true });
  ask("sync", { ...holdings(), sent: [], skipped: [], is_leaving: true }, { keepalive: true }).catch(() => {});
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("beforeunload", (event) => byId("trouble").textContent && outbox.unsent().length && event.preventDefault());

outbox.sendAll();
for (;;) {
  const woken = new Promise((resolve) => (wake = resolve));
  const hasMore = await sync().then((more) => (fill("trouble"), more), (error) => fill("trouble", `${error.message}. Your work is kept in this tab.`));
  if (!hasMore) await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, SYNC_MS))]);
}
