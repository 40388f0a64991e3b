// A document with the reviewer's work on it. The work is stored at each change, and each change can be undone.
import { stored } from "./dom.js";
import { ask } from "./server.js";

const MOST_STEPS = 200;

export const keyOf = (name) => JSON.stringify(name);
export const forgetWork = (name) => stored.set(keyOf(name), null);
export const valueAt = (root, steps) => steps.reduce((holder, step) => holder?.[step], root) ?? null;

export class Draft {
  constructor(document) {
    Object.assign(this, { checkedBy: "check", fields: {}, violations: [], places: {}, original: null, record: null }, document);
    Object.assign(this, { wrong: [], steps: [], undone: [], version: 0, judged: null, judgedAt: 0, checking: null });
    // Work from before a reload or a refusal is one step, back to the model's draft.
    const work = stored.get(keyOf(this.name), { record: this.record, wrong: [] });
    this.record = structuredClone(this.original);
    if (JSON.stringify(work) !== JSON.stringify(this.work)) this.change(() => Object.assign(this, work));
    this.pages = this.has_pages ? ask("pages", { name: this.name }).then((said) => said.pages ?? [], () => []) : null;
  }

  get work() {
    return { record: this.record, wrong: this.wrong };
  }

  // A change that `continues` the last one is undone with it.
  change(how, { continues = false } = {}) {
    if (!continues) [this.steps, this.undone] = [[...this.steps.slice(-MOST_STEPS), structuredClone(this.work)], []];
    const before = JSON.stringify(this.record);
    how();
    if (JSON.stringify(this.record) !== before) Object.assign(this, { version: this.version + 1, judged: null, checking: null });
    stored.set(keyOf(this.name), this.work);
  }

  undo(isRedo) {
    const [from, to] = isRedo ? [this.undone, this.steps] : [this.steps, this.undone];
    const last = from.pop();
    if (!last) return;
    to.push(structuredClone(this.work));
    this.change(() => Object.assign(this, last), { continues: true });
  }

  set(steps, value) {
    const path = ["record", ...steps];
    path.slice(0, -1).reduce((outer, step) => (outer[step] ??= {}), this)[path.at(-1)] = value;
  }

  // What the server says of the record as it stands. Null if that has changed meanwhile.
  check() {
    const { version } = this;
    const asking = (this.checking ??= ask(this.checkedBy, { name: this.name, record: this.record })
      .then((said) => {
        if (version !== this.version) return null;
        if (said.error) throw new Error(`It cannot be checked, as ${said.error}`);
        Object.assign(this, { judged: said, judgedAt: Date.now(), violations: said.violations, places: said.places });
        return said;
      })
      .finally(() => this.checking === asking && (this.checking = null)));
    return asking;
  }
}
