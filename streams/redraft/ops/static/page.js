// Everything is added as text nodes, so no value from the worker is ever read as markup.
const SVG_TAGS = new Set(["svg", "line", "text", "polyline"]);
// An agent's own topics go by their suffixes, and its source by its name.
const KINDS = ["input", "retry", "backoff", "parked", "validated", "fallback", "dead-letter", "review", "reviewed"];
// Rates are taken over this many points, which are two seconds apart.
const SMOOTHING = 3;

function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const byId = (id) => document.getElementById(id);
// Replacing what a reader has selected would lose the selection. So that card waits, and says so.
function fill(id, ...children) {
  const node = byId(id), selection = getSelection();
  const fresh = node.cloneNode();
  fresh.append(...children);
  const isSame = fresh.isEqualNode(node), isSelected = !selection.isCollapsed && selection.containsNode(node, true);
  node.closest("section")?.classList.toggle("paused", isSelected && !isSame);
  if (!isSame && !isSelected) node.replaceChildren(...fresh.childNodes);
}
// Names and commands stand between backticks.
const marked = (text) => text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));
const quiet = (text) => make("span", { class: "quiet" }, text);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const number = (n) => n.toLocaleString("en", { maximumFractionDigits: n < 10 ? 1 : 0 });
const short = (n) => n.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });
const age = (s) => (s < 120 ? `${Math.round(s)} s` : s < 7200 ? `${Math.round(s / 60)} min` : s < 172800 ? `${Math.round(s / 3600)} h` : `${Math.round(s / 86400)} days`);
const toneOf = (agent) => agent.verdict.tone;
const isTroubled = (agent) => ["bad", "warn"].includes(toneOf(agent));
const time = (date) => date.toLocaleTimeString("en-GB");

// Neither 400 of 401 nor 1 of 4,000 is a round figure.
function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 99.9 && part < whole) return "over 99.9%";
  if (share < 0.1 && part > 0) return "under 0.1%";
  return `${share.toLocaleString("en", { maximumFractionDigits: share < 10 || share > 99 ? 1 : 0 })}%`;
}

const pair = (left, right) => make("div", { class: "pair" }, make("span", {}, ...marked(left)), quiet(right));

function showVerdict({ tone, headline, detail, advice = "" }) {
  // A screen reader would repeat a live region that is rewritten with the same words.
  if (byId("headline").textContent !== headline) {
    if (getSelection().containsNode(byId("detail"), true)) getSelection().removeAllRanges();
    byId("headline").textContent = headline;
  }
  byId("verdict").className = tone;
  fill("detail", ...marked(`${detail.replace(/^[a-z]/, (first) => first.toUpperCase())}. ${advice}`.trim()));
  document.title = `${headline} · redraft`;
}

const labelOf = (kind) => (KINDS.includes(kind) ? `.${kind}` : kind);
const inputsOf = (status) => Object.keys(status.counts).filter((kind) => kind === "input" || !KINDS.includes(kind));

function partitionsOf(status, kind) {
  return status.partitions.filter((each) => each.topic === (KINDS.includes(kind) ? `${status.name}.${kind}` : kind));
}

function showFlow({ status, review }) {
  const ended = status.counts.validated + status.counts.fallback + status.counts["dead-letter"];
  const topic = (kind, tone, note) =>
    make("div", { class: `topic ${tone}`, id: `topic-${kind}` }, labelOf(kind), make("b", {}, number(status.counts[kind] ?? 0)), quiet(note));
  const work = (kind, tone) => topic(kind, tone, `${number(sum(partitionsOf(status, kind).map((p) => p.lag)))} unfinished`);
  const end = (kind, tone) => topic(kind, tone, `${percent(status.counts[kind], ended)} of ended`);
  const topics = (...boxes) => make("div", { class: "topics" }, ...boxes);
  const forPeople = review ? [topic("review", "other", `${number(review.waiting)} undecided`)] : [];
  const arrow = () => make("div", { class: "arrow", "aria-hidden": "true" }, "→");
  fill(
    "flow",
    topics(...inputsOf(status).map((kind) => work(kind, "plain"))),
    arrow(),
    topics(work("retry", "other"), work("backoff", "warn"), ...("parked" in status.counts ? [work("parked", "warn")] : []), ...forPeople),
    arrow(),
    topics(end("validated", "good"), end("fallback", "warn"), end("dead-letter", "bad")),
  );
}

function showChart(id, history, tones, { asRate }) {
  const width = byId(id).clientWidth, height = 116, left = 38, top = 8, bottom = height - 18;
  const points = asRate ? history.slice(1) : history;
  if (points.length < 2) return fill(id, quiet("Collecting…"));
  const value = (key, index) => {
    if (!asRate) return points[index][key];
    const now = history[index + 1], then = history[Math.max(index + 1 - SMOOTHING, 0)];
    return Math.max(now[key] - then[key], 0) / (now.at - then.at);
  };
  const series = Object.entries(tones).map(([key, tone]) => ({ key, tone, values: points.map((_, i) => value(key, i)) }));
  const peak = Math.max(1, ...series.flatMap((each) => each.values));
  const unit = 10 ** Math.floor(Math.log10(peak));
  const ceiling = Math.ceil(peak / unit) * unit;
  const span = points.at(-1).at - points[0].at;
  const x = (index) => left + ((points[index].at - points[0].at) / span) * (width - left - 2);
  const y = (amount) => bottom - (amount / ceiling) * (bottom - top);
  const latest = (each) => `${each.key} ${number(each.values.at(-1))}`;
  fill(
    id,
    make(
      "svg",
      { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": series.map(latest).join(", ") },
      ...[0, ceiling / 2, ceiling].flatMap((level) => [
        make("line", { x1: left, x2: width, y1: y(level), y2: y(level) }),
        make("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, short(level)),
      ]),
      make("text", { x: left, y: height - 3 }, `${age(span)} ago`),
      make("text", { x: width, y: height - 3, "text-anchor": "end" }, "now"),
      ...series.toReversed().map((each) =>
        make("polyline", { class: each.tone, points: each.values.map((v, i) => `${x(i)},${y(v)}`).join(" ") })),
    ),
    make("div", { class: "legend" }, ...series.map((each) => make("span", { class: each.tone }, latest(each)))),
  );
}

function showPartitions(status) {
  const peak = Math.max(1, ...status.partitions.map((each) => each.lag));
  const tones = { ...Object.fromEntries(inputsOf(status).map((kind) => [kind, "plain"])), retry: "other", backoff: "warn", ...("parked" in status.counts && { parked: "warn" }) };
  const rows = Object.entries(tones).flatMap(([kind, tone]) => {
    const partitions = partitionsOf(status, kind);
    const most = Math.max(0, ...partitions.map((each) => each.lag));
    const oldest = Math.max(0, ...partitions.map((each) => each.oldest_seconds));
    const isUnserved = (each) => each.standing === "silent" || (each.standing === "left" && each.lag > 0);
    const unserved = partitions.filter(isUnserved).length;
    const bar = (each) =>
      make("i", { class: isUnserved(each) ? "bad" : "", title: `${each.topic}, partition ${each.partition}: ${number(each.lag)}`, style: { height: `${(100 * each.lag) / peak}%` } });
    return [
      pair(labelOf(kind), (most ? `up to ${number(most)} a partition, oldest ${age(oldest)}` : "none") + (unserved ? `; ${unserved} with no worker` : "")),
      make("div", { class: `bars ${tone}` }, ...partitions.map(bar)),
    ];
  });
  fill("partitions", ...rows);
}

function dollars(amount) {
  return amount.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits: amount < 1 ? 6 : 2 });
}

function showBudget(data, agent) {
  const { limits, levels, is_shared } = data.budget, share = is_shared ? 1 : data.budget.share;
  const meter = (label, amount, whole, tone, written = number) => [
    pair(label, `${written(amount)} of ${written(whole)}`),
    make("div", { class: `meter ${tone}` }, make("i", { style: { width: `${Math.min((100 * amount) / whole, 100) || 0}%` } })),
  ];
  const tokens = (amount) => `${number(amount)} tokens`;
  const burst = ((share * limits.tokens_per_minute) / 60) * limits.burst_seconds;
  const onCorrections = (rows) => [rows.filter((each) => each.phase === "correction"), rows].map((some) => sum(some.map((each) => each.count)));
  const cap = (label, name) => (limits[name] ? meter(label, levels.spent[name] / 1e9, limits[name] / 1e9, "warn", dollars) : []);
  const rates = (part) => ["tokens", "requests"].flatMap((unit) => (limits[`${unit}_per_minute`] ? `${number(part * limits[`${unit}_per_minute`])} ${unit} a minute` : [])).join(", ");
  fill("budget-scope", is_shared ? "whole group" : "this worker");
  byId("budget-scope").className = is_shared ? "group" : "";
  fill(
    "budget",
    pair("The group's limit", rates(1) || "no rate is set"),
    ...(rates(1) && !is_shared ? [pair("This worker's part of it", rates(share))] : []),
    ...(burst ? meter("Tokens in the bucket", Math.max(levels.tokens, 0), burst, "good", tokens) : []),
    ...(limits.tokens_per_day ? meter("Tokens spent today (UTC)", levels.spent_today, limits.tokens_per_day, "warn", tokens) : []),
    ...cap("Spent today (UTC)", "dollars_per_day"),
    ...cap("Spent this month (UTC)", "dollars_per_month"),
    ...meter("This worker's calls in flight", data.in_flight, data.in_flight_limit, "plain"),
    ...meter("This worker's tokens on corrections", ...onCorrections(agent.tokens), "other", tokens),
    ...(agent.dollars.some((each) => each.count) ? meter("This worker's money on corrections", ...onCorrections(agent.dollars), "other", dollars) : []),
  );
}

function showTable(id, header, rows, otherwise = "None since this worker started.", ...after) {
  if (!rows.length) return fill(id, quiet(otherwise));
  const style = (column) => ({ class: typeof rows[0][column] === "number" ? "number" : "" });
  const content = (cell) => (typeof cell === "number" ? [number(cell)] : typeof cell === "string" ? marked(cell) : [cell]);
  const line = (tag, cells) => make("tr", {}, ...cells.map((cell, column) => make(tag, style(column), ...content(cell))));
  fill(id, make("table", {}, line("th", header), ...rows.map((row) => line("td", row))), ...after);
}

function showGroup(data, { status, review }) {
  const name = (each) => make("span", {}, each.name || "of an earlier release", each.name === data.worker ? quiet(" (this one)") : "");
  const state = (each) => make("span", { class: each.state === "ok" ? "" : "trouble" }, each.state);
  showTable("workers", ["worker", "state", "partitions"], status.workers.map((each) => [name(each), state(each), each.partitions]), "None has reported.");
  showTable("running", ["what", "documents", "longest (s)"], status.running.map((each) => [each.what, each.documents, each.seconds]), "Nothing.");

  const until = (at) => (at ? `, until ${new Date(1000 * at).toISOString().slice(0, 16).replace("T", " ")} UTC` : "");
  const tenants = status.tenants.map((each) => [make("span", {}, each.tenant || "(none)"), each.limit + until(each.resets_at), each.documents]);
  byId("tenants").parentNode.hidden = !tenants.length;
  showTable("tenants", ["tenant", "limit", "waiting"], tenants, "", status.has_more_tenants ? quiet("More tenants wait than are shown.") : "");

  byId("review").parentNode.hidden = !review;
  fill("review", ...(review?.rows ?? []).map(([label, figure]) => (figure ? pair(label, figure) : make("h3", {}, ...marked(label)))));
}

function showBackfill({ backfill }) {
  byId("backfill").parentNode.hidden = !backfill;
  if (!backfill) return;
  const [taken, ...rest] = backfill.rows.map(([label, figure]) => pair(label, figure));
  const bar = make("div", { class: "meter other" }, make("i", { style: { width: `${(100 * backfill.finished) / backfill.queued || 0}%` } }));
  fill("backfill", taken, bar, ...rest, backfill.holdup ? make("p", { class: "trouble" }, ...marked(`Held: ${backfill.holdup}.`)) : quiet("It takes only what live documents leave."));
}

function showTables(agent) {
  showTable("rules", ["field", "rule", "times"], agent.violations.map((v) => [v.field || "whole record", v.rule, v.count]));
  showTable("gave-up", ["step", "reason", "documents"], agent.gave_up.filter((g) => g.count).map((g) => [g.step || "none", g.reason, g.count]));
  const results = ["passed", "wrong", "failed", "postponed"];
  const count = (step, result) => agent.tries.find((t) => t.step === step && t.result === result)?.count ?? 0;
  const troubles = (step) => count(step, "failed") + count(step, "wrong") + count(step, "postponed");
  const steps = [...new Set(agent.tries.map((each) => each.step))].sort((a, b) => count(b, "failed") - count(a, "failed") || troubles(b) - troubles(a));
  showTable("steps", ["step", ...results], steps.map((step) => [step, ...results.map((result) => count(step, result))]));
}

// A link that is replaced loses the keyboard's focus, so each is changed where it stands.
function showLinks(id, agents, shown, text) {
  const holder = byId(id);
  while (holder.children.length > agents.length) holder.lastChild.remove();
  for (const [at, agent] of agents.entries()) {
    const link = holder.children[at] ?? holder.appendChild(make("a", {}));
    Object.assign(link, { href: `#${agent.name}`, className: toneOf(agent), ariaCurrent: String(agent === shown), title: agent.verdict.headline });
    if (link.textContent !== text(agent)) link.textContent = text(agent);
  }
}

let shownName = null;

function show(data) {
  const worst = ["bad", "warn"].map((tone) => data.agents.find((each) => toneOf(each) === tone)).find(Boolean);
  const agent = data.agents.find((each) => `#${each.name}` === location.hash) ?? worst ?? data.agents[0];
  if (agent.name !== shownName) getSelection().removeAllRanges();
  shownName = agent.name;
  const wasInOthers = byId("others").contains(document.activeElement) && document.activeElement.hash === `#${agent.name}`;
  showLinks("agents", data.agents, agent, (each) => each.name);
  showLinks("others", data.agents.filter((each) => each !== agent && isTroubled(each)), agent, (each) => `${each.name}: ${each.verdict.headline}`);
  if (wasInOthers) byId("agents").children[data.agents.indexOf(agent)].focus();
  const about = `group ${data.group} · worker ${data.worker} · ${data.partitions} partitions`;
  if (byId("group").textContent !== about) byId("group").textContent = about;
  document.body.classList.toggle("stale", agent.verdict.cause === "stale");
  document.body.classList.toggle("blank", !agent.status);
  showVerdict(agent.verdict);
  if (!agent.status) return;
  showFlow(agent);
  showGroup(data, agent);
  showBackfill(agent.status);
  showChart("chart-ends", agent.history, { validated: "good", fallback: "warn", "dead-letter": "bad" }, { asRate: true });
  showChart("chart-lag", agent.history, { lag: "plain" }, { asRate: false });
  showChart("chart-retries", agent.history, { retry: "other", backoff: "warn" }, { asRate: true });
  showChart("chart-tokens", agent.history, { tokens: "plain" }, { asRate: true });
  showPartitions(agent.status);
  showBudget(data, agent);
  showTables(agent);
}

let heardAt = null;

async function refresh() {
  try {
    const reply = await fetch("page/data", { signal: AbortSignal.timeout(3000) });
    // A proxy may answer in a dead worker's place, and what it sends is no figures either.
    if (!reply.ok) throw new Error(reply.statusText);
    show(await reply.json());
    heardAt = new Date();
  } catch {
    document.body.classList.add("stale");
    const since = heardAt ? `Contact was lost at ${time(heardAt)}, ${age((Date.now() - heardAt) / 1000)} ago. These are its last figures.` : "";
    showVerdict({ tone: "bad", headline: "This worker does not answer", detail: "it has stopped, or cannot be reached", advice: since });
  }
}

addEventListener("hashchange", refresh);
for (;;) {
  await refresh();
  await new Promise((wake) => setTimeout(wake, 1000));
}
