// Looks a document up in the archive, and lets a person correct its record. No key sends one.
import { byId, fill, make } from "./dom.js";
import { Draft, forgetWork } from "./draft.js";
import { Form } from "./form.js";
import { Paper } from "./paper.js";
import { ask, newId } from "./server.js";

const TYPING_MS = 250;
const FOLLOW_MS = 700;
const STATUSES = { validated: "Record", fallback: "Stand-in", "dead-letter": "Given up", review: "Draft" };

// `turn` rises with each thing that is asked for, so that a late reply is dropped.
let shown = null, paper = null, draft = null, form = null, isSending = false, typing = 0, turn = 0;

const button = (text, act, className = "") => make("button", { className, onclick: (event) => event.detail > 1 || act() }, text);
const advise = (text) => fill("advice", text ?? "");

// The reply, or null if there is none to act on.
async function asked(action, body) {
  const own = turn, said = await ask(action, body).catch((error) => ({ error: error.message }));
  if (own !== turn) return null;
  fill("trouble", said.error ? `${said.error.replace(/^./, (first) => first.toUpperCase())}.` : "");
  return said.error ? null : said;
}

async function search(text) {
  turn += 1;
  const said = await asked("find", { text });
  if (!said) return;
  const item = (each) => {
    const node = button(each.id, () => open(each.name, node));
    node.append(make("span", { className: "quiet" }, `${each.name[0]} · ${STATUSES[each.status] ?? "Not ended"} · ${each.at.replace("T", " ").replace("Z", " UTC")}`));
    return make("li", {}, node);
  };
  byId("found").replaceChildren(...said.found.map(item), ...(said.has_more ? [make("li", { className: "quiet" }, "Older ones are not listed.")] : []));
  byId("found").hidden = !said.found.length;
  byId("work").hidden = true;
  byId("empty").hidden = false;
  fill("empty-title", said.found.length ? "Choose a document." : "No document has that id or key.");
  fill("empty-why", said.found.length ? "The latest is first." : "It must be exact. The document may also be unread, erased, or too old to be kept.");
  // A key may have many documents, and none is opened unasked.
  if (new Set(said.found.map((each) => `${each.name[0]} ${each.id}`)).size === 1) await open(said.found[0].name, byId("found").querySelector("button"));
}

async function open(name, node) {
  turn += 1;
  const said = await asked("explain", { name });
  if (!said) return;
  for (const each of byId("found").querySelectorAll("button")) each.ariaCurrent = each === node ? "true" : null;
  [shown, byId("work").hidden, byId("empty").hidden] = [said, false, true];
  const own = (paper = new Paper(said.text, (text) => isSending || form?.pick(text)));
  paper.draw();
  const item = (each) => (typeof each === "string" ? [make("p", {}, each)] : [make("p", { className: "quiet" }, each[0]), make("pre", {}, each[1])]);
  const section = ({ title, items, messages }, at) => [
    make(at ? "h3" : "h2", {}, title),
    ...(messages.length ? [make("details", {}, make("summary", {}, "What it was sent"), ...messages.flatMap(item))] : []),
    ...items.flatMap(item),
  ];
  byId("story").replaceChildren(...said.sections.flatMap(section));
  showStory();
  if (said.has_pages) showPages(own, name);
}

async function showPages(own, name) {
  own.pages = (await ask("archived_pages", { name }).catch(() => null))?.pages ?? [];
  if (own !== paper || !own.pages.length) return;
  paper.draw();
  await Promise.allSettled([...byId("paper").querySelectorAll("img")].map((each) => each.decode()));
  if (own === paper) mark();
}

function mark() {
  paper.mark((draft ?? shown.forms[0])?.places ?? {}, form?.active?.path);
}

function showStory() {
  clearTimeout(typing);
  [draft, form, isSending] = [null, null, false];
  [byId("story").hidden, byId("form").hidden, byId("why").hidden] = [false, true, true];
  byId("record").scrollTop = 0;
  byId("overrule").hidden = true;
  fill("general");
  advise(shown.why_not);
  const label = (each) => (shown.is_workflow ? `Correct ${each.step}` : "Correct the record");
  byId("buttons").replaceChildren(...shown.forms.map((each) => button(label(each), () => edit(each))));
  mark();
}

function edit(described) {
  draft = new Draft({ ...structuredClone(described), checkedBy: "check_correction" });
  [byId("story").hidden, byId("form").hidden, byId("why").hidden, byId("form").inert] = [true, false, false, false];
  const steps = shown.is_workflow ? " The steps after this one do not run again." : "";
  fill("why", `The correction goes out as a new record with the same key, in your name.${steps}`);
  const cancel = () => (forgetWork(draft.name), showStory());
  byId("buttons").replaceChildren(button("Publish the correction", () => send(false), "primary"), button("Undo edit", () => form.undo()), button("Cancel", cancel));
  form = new Form(draft, { onChange: changed, onMove: () => form && mark() });
  form.draw();
  changed();
}

function changed() {
  if (!form) return;
  clearTimeout(typing);
  if (!draft.judged) typing = setTimeout(check, form.isTyping ? TYPING_MS : 0);
  if (!draft.judged) advise();
  showForm();
}

function showForm() {
  form.show();
  byId("overrule").hidden = isSending || !draft.judged?.can_overrule;
  mark();
}

async function check() {
  const own = draft, said = await own.check().catch((error) => void (own === draft && advise(`The record is not checked yet. ${error.message}.`)));
  if (own !== draft) return null;
  showForm();
  return said;
}

async function send(overrule) {
  const own = draft, wasJudged = own.judged, said = wasJudged ?? (await check());
  if (!said || own !== draft || isSending) return;
  if (JSON.stringify(own.record) === JSON.stringify(own.original)) return advise("Nothing has been changed.");
  if (said.violations.length && !overrule) return advise("Mend what is in red."), form.focus(form.worst);
  if (!wasJudged && Object.keys(said.changes).length) return advise("Some values would go out changed, as the notes say. Look, and publish again.");
  const correction = { name: own.name, id: newId(), record: own.record, overrule }, buttons = [...byId("buttons").children], { id } = shown;
  isSending = byId("form").inert = byId("overrule").hidden = true;
  byId("buttons").replaceChildren();
  advise("Sending the correction…");
  let fate = null;
  // It is sent again only until the server has said that it is on its way.
  while (own === draft && !fate?.error && (fate?.state ?? "sent") === "sent") {
    if (fate) advise("The correction is sent, and waits for a worker.");
    fate = await ask(fate ? "follow_correction" : "correct", correction).then((said) => (fill("trouble"), said), (error) => (fill("trouble", `${error.message}. Still trying.`), fate));
    if ((fate?.state ?? "sent") === "sent" && !fate?.error) await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
  }
  if (fate?.state === "saved") forgetWork(own.name);
  if (own !== draft) return;
  if (fate.state === "saved") return await search(id), advise("The correction is saved.");
  isSending = byId("form").inert = false;
  byId("buttons").replaceChildren(...buttons);
  advise(`The correction does not hold: ${fate.error ?? fate.why}.`);
}

byId("overrule").onclick = (event) => event.detail > 1 || send(true);
byId("search").onsubmit = (event) => {
  event.preventDefault();
  const text = byId("wanted").value;
  // A pasted id often brings a space with it.
  search(text).then(() => byId("found").hidden && text.trim() && text.trim() !== text && search(text.trim()));
};
