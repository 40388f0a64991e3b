// A draft's record as a form.
import { byId, fill, make } from "./dom.js";
import { valueAt } from "./draft.js";

const DOUBTFUL = 0.8;

// As the server writes paths.
const below = (path, step) =>
  typeof step === "number" ? `${path}[${step}]` : /^[^.[\]"]+$/.test(step) ? (path ? `${path}.${step}` : step) : `${path}[${JSON.stringify(step)}]`;
const isUnder = (path, outer) => path === outer || [".", "["].some((mark) => path.startsWith(outer + mark));
const words = (key) => String(key).replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
const blank = (spec) => (spec.kind === "list" ? [] : spec.kind === "object" ? Object.fromEntries(spec.fields.map((each) => [each.key, each.nullable ? null : blank(each)])) : null);
// There a focused input would open a keyboard over the document.
const isTouch = () => matchMedia("(pointer: coarse)").matches;
// The second click of a double click would meet whatever has moved under the pointer.
const button = (text, act, properties) => make("button", { onclick: (event) => event.detail > 1 || act(), ...properties }, text);

export class Form {
  constructor(draft, { onChange, onMove }) {
    // While `isTyping`, every letter is text, and Enter only ends the edit. `hasTyped` is whether that edit has changed anything.
    Object.assign(this, { draft, onChange, onMove, fields: [], active: null, isTyping: false, hasTyped: false });
  }

  draw(path) {
    this.fields = [];
    byId("form").replaceChildren(this.draft.form ? this.node(this.draft.form, [], "", "Record", null) : "");
    this.show();
    const wanted = path ?? this.worst?.path;
    this.focus(this.fields.find((each) => each.path === wanted) ?? this.fields.find((each) => isUnder(each.path, wanted)) ?? this.fields[0]);
  }

  get worst() {
    const chance = (field) => this.draft.fields[field.path]?.confidence ?? 1;
    const broken = this.fields.find((field) => this.draft.violations.some((each) => each.path === field.path));
    return broken ?? this.fields.toSorted((a, b) => chance(a) - chance(b))[0];
  }

  // Whether a letter could be the start of the focused field's value.
  get takesLetters() {
    return this.isTyping || (document.activeElement === this.active?.control && !["number", "list"].includes(this.active.spec.kind));
  }

  // Whether the caret is in a text of several lines, where Enter and the arrows are the text's own.
  get isInLines() {
    const { control, steps } = this.active ?? {};
    if (control !== document.activeElement || !control?.select) return false;
    const hasCaret = this.isTyping || control.selectionEnd - control.selectionStart < control.value.length;
    return hasCaret && [control.value, valueAt(this.draft.original, steps)].some((text) => text?.includes("\n"));
  }

  // The first field with a note on what goes out that is not on the screen.
  get unseenChange() {
    const { top, bottom } = byId("record").getBoundingClientRect();
    const isHidden = (box) => box.top < top - 1 || box.bottom > bottom + 1;
    return this.fields.find((each) => each.path in this.draft.judged.changes && isHidden(each.notes.getBoundingClientRect()));
  }

  get(steps) {
    return valueAt(this.draft.record, steps);
  }

  // `list` is the nearest list around it, with the index of its item there.
  node(spec, steps, path, name, list) {
    if (spec.kind === "object") {
      // A schema may allow keys that it does not name. They go out too, so they are shown.
      const keys = new Set([this.draft.original, this.draft.record].flatMap((root) => Object.keys(valueAt(root, steps) ?? {})));
      const unnamed = [...keys].filter((key) => !spec.fields.some((each) => each.key === key)).map((key) => ({ key, kind: "json" }));
      const inner = [...spec.fields, ...unnamed].map((each) => this.node(each, [...steps, each.key], below(path, each.key), words(each.key), list));
      if (!path) return make("div", {}, ...inner);
      const isItem = typeof steps.at(-1) === "number";
      const clear = spec.nullable ? [button("Clear", () => this.restructure(steps, path, null, path), { ariaLabel: `Clear ${name}`, tabIndex: -1 })] : [];
      return make("fieldset", { className: isItem ? "item" : "" }, make("legend", {}, name, ...(isItem ? [this.remover(name, list)] : clear)), ...inner);
    }
    if (spec.kind !== "list") return this.field(spec, steps, path, name, list, this.control(spec));
    const own = { spec, steps, path }, items = this.get(steps) ?? [];
    const inner = items.map((_, at) => this.node(spec.item, [...steps, at], below(path, at), `${name} ${at + 1}`, { ...own, at }));
    const end = { ...own, at: items.length };
    const add = button("Add an item", () => this.add(end));
    return make("fieldset", {}, make("legend", {}, name), ...inner, this.field(spec, steps, path, "Is any missing?", end, add));
  }

  // Tab passes it, or Tab and Enter would delete. Its key is D.
  remover(name, list) {
    return button("Delete", () => this.remove(list), { ariaLabel: `Delete ${name}`, tabIndex: -1 });
  }

  control(spec) {
    if (spec.kind === "choice") return make("select", {}, ...[["", ""], ...spec.choices].map(([value, text]) => make("option", { value }, text)));
    const placeholder = { date: "YYYY-MM-DD", json: "JSON" }[spec.kind] ?? "";
    return make("textarea", { rows: 1, spellcheck: false, autocapitalize: "off", placeholder });
  }

  field(spec, steps, path, name, list, control) {
    const id = `field-${this.fields.length}`, isList = spec.kind === "list";
    const sure = make("span", { className: "sure" }), notes = make("div", { id: `${id}-notes` });
    const label = isList ? make("span", {}, name) : make("label", { htmlFor: id }, name);
    const remover = !isList && typeof steps.at(-1) === "number" ? [this.remover(name, list)] : [];
    const row = make("div", { className: "field", tabIndex: -1, title: spec.about ?? "" }, make("div", { className: "name" }, label, ...remover, sure), control, notes);
    const field = { spec, steps, path, list, row, control, sure, notes };
    control.id = id;
    control.setAttribute("aria-describedby", notes.id);
    row.dataset.path = path;
    row.addEventListener("focusin", () => this.activate(field));
    row.onclick = (event) => event.target.closest("textarea, select, button") || (event.preventDefault(), this.focus(field));
    control.oninput = () => (spec.kind === "choice" && !this.isTyping ? this.write(field, control.value) : this.type(control.value));
    control.onblur = () => document.hasFocus() && this.isTyping && this.endTyping();
    this.fields.push(field);
    return row;
  }

  // Values and notes, without moving the caret of the one that is being typed in.
  show() {
    const { violations, wrong, fields, original, judged } = this.draft, changes = judged?.changes ?? {};
    const goesOut = (path) => `Goes out as ${changes[path]}.`;
    for (const field of this.fields) {
      const { spec, steps, path, row, control, sure, notes } = field, isBusy = this.isTyping && field === this.active;
      // What was picked as "RM 1,280.50" is shown as it is read.
      const read = judged && ["number", "date"].includes(spec.kind) && this.get(steps) !== null && valueAt(judged.record, steps);
      if (read && !isBusy) this.draft.set(steps, read);
      if (spec.kind !== "list" && !isBusy && control.value !== (this.get(steps) ?? "")) {
        control.value = this.get(steps) ?? "";
        if (control === document.activeElement) control.select?.();
      }
      const size = (value) => (spec.kind === "list" ? (value?.length ?? 0) : value);
      const isEdited = size(this.get(steps)) !== size(valueAt(original, steps)), isWrong = wrong.includes(path);
      const known = isEdited ? {} : (fields[path] ?? {}), isDoubtful = known.confidence < DOUBTFUL;
      const problems = violations.filter((each) => each.path === path).map((each) => make("p", { className: "problem" }, each.message));
      sure.textContent = isWrong ? "marked wrong" : isEdited ? "changed" : known.confidence == null ? "" : `${Math.floor(100 * known.confidence)}% sure`;
      const hints = path in changes ? [goesOut(path)] : isDoubtful && !problems.length && known.why ? [known.why] : [];
      const offers = (judged?.readings[path] ?? []).map((text) => button(text, () => this.pick(text, field)));
      const learnt = known.offer == null ? [] : [button(`Use ${known.offer}`, () => this.pick(known.offer, field), { className: "offer", title: "As learnt from reviews" })];
      fill(notes.id, ...problems, ...offers, ...hints.map((text) => make("p", { className: "hint" }, text)), ...learnt);
      if (spec.kind !== "list") control.ariaInvalid = String(problems.length > 0);
      for (const [name, is] of Object.entries({ doubtful: isDoubtful, broken: problems.length > 0, wrong: isWrong })) row.classList.toggle(name, is);
    }
    const isElsewhere = (path) => !this.fields.some((field) => field.path === path);
    fill(
      "general",
      ...violations.filter((each) => isElsewhere(each.path)).map((each) => make("p", { className: "problem" }, each.path ? `${each.path}: ${each.message}` : each.message)),
      ...Object.keys(changes).filter(isElsewhere).map((path) => make("p", { className: "hint" }, `${path}: ${goesOut(path)}`)),
    );
  }

  activate(field) {
    if (field !== this.active) this.isTyping = this.hasTyped = false;
    this.active?.row.classList.remove("active");
    this.active = field;
    field.row.classList.add("active");
    this.onMove();
  }

  // Its value is selected, so that typing replaces it.
  focus(field = this.active, { isInside = !isTouch() } = {}) {
    if (!field) return byId("paper").focus();
    const target = isInside && field.spec.kind !== "list" ? field.control : field.row;
    target.focus({ preventScroll: true });
    target.select?.();
    field.row.scrollIntoView({ block: "nearest" });
    this.activate(field);
  }

  move(by) {
    this.endTyping();
    this.focus(this.fields[this.fields.indexOf(this.active) + by] ?? this.active);
  }

  // `first` is a letter that turned out to be no command. With no input to take it, the typing goes nowhere.
  startTyping(first = "") {
    const control = this.active?.control;
    if (document.activeElement !== control) this.focus(this.active, { isInside: true });
    this.isTyping = true;
    if (!first || !control?.select) return;
    control.setRangeText(first, control.selectionStart, control.selectionEnd, "end");
    this.type(control.value);
  }

  type(text) {
    const continues = this.hasTyped;
    this.isTyping = this.hasTyped = true;
    this.write(this.active, text, { continues });
  }

  endTyping() {
    this.isTyping = this.hasTyped = false;
    this.onChange();
  }

  // Esc takes back what was just typed, or else leaves the input.
  escape() {
    if (this.hasTyped) return this.undo();
    this.focus(this.active, { isInside: this.isTyping });
    this.endTyping();
  }

  undo({ isRedo = false } = {}) {
    this.isTyping = this.hasTyped = false;
    this.draft.undo(isRedo);
    this.draft.violations = this.draft.judged?.violations ?? [];
    this.draw(this.active?.path);
    this.onChange();
  }

  pick(text, field = this.active) {
    if (!["text", "number", "date"].includes(field?.spec.kind)) return;
    this.isTyping = this.hasTyped = false;
    this.focus(field);
    this.write(field, text);
  }

  write({ spec, steps, path }, text, options) {
    const { draft } = this;
    draft.violations = draft.violations.filter((each) => each.path !== path);
    draft.change(() => {
      draft.set(steps, text === "" && (spec.nullable || spec.kind !== "text") ? null : text);
      draft.wrong = draft.wrong.filter((each) => each !== path);
    }, options);
    this.onChange();
  }

  markWrong() {
    const { draft, active: { path } } = this;
    draft.change(() => (draft.wrong = draft.wrong.includes(path) ? draft.wrong.filter((each) => each !== path) : [...draft.wrong, path]));
    this.onChange();
  }

  add(list) {
    if (!list) return;
    const items = this.get(list.steps) ?? [], at = Math.min(list.at + 1, items.length);
    this.restructure(list.steps, list.path, items.toSpliced(at, 0, blank(list.spec.item)), below(list.path, at));
  }

  remove(list) {
    const items = list && this.get(list.steps);
    if (items?.length > list?.at) this.restructure(list.steps, list.path, items.toSpliced(list.at, 1), list.at ? below(list.path, list.at - 1) : list.path);
  }

  // What was marked at the old items' paths is no longer true of them.
  restructure(steps, path, value, focus) {
    const { draft } = this;
    draft.violations = [];
    draft.change(() => {
      draft.set(steps, value);
      draft.wrong = draft.wrong.filter((each) => !isUnder(each, path));
    });
    this.draw(focus);
    this.onChange();
  }
}
