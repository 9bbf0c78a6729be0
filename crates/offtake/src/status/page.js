// Draws status.json once a second. All text goes in as text nodes, so nothing in a record can become markup.
"use strict";

const MAX_PARTITIONS = 200;
const MAX_UNFOLDED_PARTITIONS = 12;
const MAX_UNFOLDED_PIPELINES = 2;
const MIN_PIPELINES_FOR_FILTER = 8;
// The most urgent first.
const CONDITIONS = ["failed", "stuck", "waiting", "starting", "not started", "running", "standby", "finished"];

const cards = new Map();
// The latest status, when it came, and whether a request has failed since.
let latest = null;
let answeredAt = null;
let isOffline = false;
let isMouseDown = false;

const byId = (id) => document.getElementById(id);
const count = (number) => (number == null ? "–" : number.toLocaleString("en"));
const dateAndTime = (ms) => new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long" });
const readsFiles = (pipeline) => pipeline.plan.client === null;

function span(seconds) {
  if (seconds == null) return "–";
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${Number((seconds / length).toFixed(1))} ${unit}`;
}

function size(bytes) {
  const [unit, length] = [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10]].find(([, length]) => bytes >= length) ?? ["B", 1];
  return `${count(Number((bytes / length).toFixed(1)))} ${unit}`;
}

// `tag` may be followed by a class, as in "p.error".
function element(tag, ...children) {
  const [name, className] = tag.split(".");
  const made = document.createElement(name);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const copyOf = (template) => byId(template).content.firstElementChild.cloneNode(true);
const pair = ([term, value]) => element("div", element("dt", term), element("dd", value));

// While the button is down, a caret is a selection that has just begun.
function isSelected(node) {
  const selection = getSelection();
  return selection.rangeCount > 0 && (isMouseDown || !selection.isCollapsed) && selection.getRangeAt(0).intersectsNode(node);
}

// For what must never be out of date, even if that costs a selection.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Leaves alone what has not changed and what is selected, so that it can be copied.
function fill(parent, ...children) {
  const fresh = element("div", ...children);
  if (fresh.textContent === parent.textContent) return;
  if (parent.hasChildNodes() && isSelected(parent)) byId("held").hidden = false;
  else parent.replaceChildren(...fresh.childNodes);
}

function fillOrHide(node, text) {
  fill(node, text);
  node.hidden = !node.textContent;
}

// One pipeline's details.

function plot(figure, samples) {
  const values = samples.map((sample) => sample[figure.dataset.series]);
  const [peak, width] = [Math.max(0, ...values), Math.max(30, values.length - 1)];
  const point = (value, index) =>
    value == null ? [] : [[100 - ((values.length - 1 - index) * 100) / width, 100 - (value * 100) / (peak || 1)]];
  const points = values.flatMap(point);
  const line = points.length ? `M${points.join("L")}` : "";
  figure.querySelector(".line").setAttribute("d", line);
  figure.querySelector(".area").setAttribute("d", line && `${line}V100H${points[0][0]}Z`);
  const label = `${figure.firstElementChild.textContent}: last ${count(values.at(-1))}, at most ${count(peak)}`;
  figure.querySelector("svg").setAttribute("aria-label", label);
  fill(figure.querySelector(".top"), `peak ${count(peak)}`);
  fill(figure.querySelector(".since"), `${span(width)} ${isOffline ? "earlier" : "ago"}`);
  setText(figure.querySelector(".now"), isOffline ? new Date(answeredAt).toLocaleTimeString() : "now");
}

const PARTITION_COLUMNS = {
  Partition: (each) => `${each.topic}[${each.partition}]`,
  Position: (each) => count(each.position),
  Lag: (each) => count(each.lag),
  "Behind by": (each) => span(each.lag_seconds),
  "Retention in": (each) => span(each.retention_seconds_left),
};
const FILE_COLUMNS = {
  File: (each) => each.file ?? PARTITION_COLUMNS.Partition(each),
  "Bytes read": (each) => count(each.position),
  "Bytes left": (each) => count(each.lag),
};

function drawPartitions(section, pipeline) {
  const { partitions } = pipeline;
  const [noun, columns] = readsFiles(pipeline) ? ["Files", FILE_COLUMNS] : ["Partitions", PARTITION_COLUMNS];
  const isLong = partitions.length > MAX_UNFOLDED_PARTITIONS;
  if (section.hidden) section.open = !isLong;
  section.hidden = partitions.length === 0;
  const order = partitions.length > MAX_PARTITIONS ? `, the ${MAX_PARTITIONS} furthest behind` : ", the furthest behind first";
  fill(section.querySelector("summary"), `${noun} (${count(partitions.length)}${isLong ? order : ""})`);
  const shown = isLong ? partitions.toSorted((one, other) => other.lag - one.lag).slice(0, MAX_PARTITIONS) : partitions;
  const row = (each) => element("tr", ...Object.values(columns).map((cell) => element("td", cell(each))));
  fill(section.querySelector("thead"), element("tr", ...Object.keys(columns).map((title) => element("th", title))));
  fill(section.querySelector("tbody"), ...shown.map(row));
}

function drawLetters(section, pipeline) {
  const { bad_records: letters, dead_letters: kept, skipped } = pipeline;
  const item = (letter) => {
    const place = letter.file
      ? `${letter.file}, the line that ends at byte ${letter.offset}`
      : `${letter.topic}[${letter.partition}] offset ${letter.offset}`;
    return element(
      "li",
      element("p.where", `${dateAndTime(letter.at_ms)} · ${place}`),
      element("p.error", letter.error),
      letter.value ? element("code", letter.value) : element("p.where", letter.value === "" ? "An empty value" : "No value"),
    );
  };
  const noun = !skipped ? "Dead letters" : kept ? "Dead letters and skipped records" : "Skipped records";
  const total = Math.max(letters.length, kept + skipped);
  section.hidden = letters.length === 0;
  fill(section.querySelector("summary"), `${noun} (the latest ${letters.length} of ${count(total)} since the start)`);
  fill(section.querySelector("ol"), ...letters.map(item));
}

function drawDetails(details, pipeline) {
  const part = (selector) => details.querySelector(selector);
  const commits = pipeline.commit_times;
  // A run that has failed may have left its source and its sink in any state.
  const side = ({ state }) => (hasEnded(pipeline) ? "stopped" : asOfLastAnswer(state));
  const figures = [
    ["Source", side(pipeline.source)],
    ["Sink", side(pipeline.sink)],
    ["Records", count(pipeline.records)],
    ["Mean commit", commits.count ? `${count(Math.round((commits.seconds * 1000) / commits.count))} ms` : "–"],
    ["Dead letters", count(pipeline.dead_letters)],
    ["Skipped", count(pipeline.skipped)],
    ["Retries", count(pipeline.retries)],
    ["Lost to gaps", count(pipeline.gap_offsets)],
  ];
  fill(part(".figures"), ...figures.map(pair));
  const earlier = pipeline.plan.dead_letters ? ` Any earlier dead letters are in ${pipeline.plan.dead_letters}.` : "";
  fill(part(".since-start"), `Counted since this pipeline started, on ${dateAndTime(pipeline.started_at_ms)}.${earlier}`);
  fill(part(".plan"), ...pipeline.plan_lines.map(pair));
  fill(part("[data-series=lag] figcaption"), readsFiles(pipeline) ? "Bytes left" : "Lag in offsets");
  details.querySelectorAll("figure").forEach((figure) => plot(figure, pipeline.samples));
  drawPartitions(part(".partitions"), pipeline);
  drawLetters(part(".letters"), pipeline);
}

// The overview.

const hasEnded = ({ condition }) => condition === "failed" || condition === "finished";
const asOfLastAnswer = (state) => (isOffline ? `was ${state}` : state);
const waitsOf = (pipeline) => [pipeline.source?.why, pipeline.sink?.why].filter(Boolean);

// Nothing is green once Offtake has stopped answering.
function toneOf(pipeline) {
  if (pipeline.problem) return "bad";
  if (pipeline.condition === "waiting") return "wary";
  return pipeline.condition === "running" && !isOffline ? "good" : "plain";
}

function byUrgency(one, other) {
  const rank = (pipeline) => CONDITIONS.indexOf(pipeline.condition) + (pipeline.problem ? 0 : CONDITIONS.length);
  return rank(one) - rank(other) || one.plan.name.localeCompare(other.plan.name, "en", { numeric: true });
}

function reasonOf(pipeline) {
  if (pipeline.condition === "not started") return "It starts once a pipeline that feeds it, or that it replaces, has ended.";
  const waits = hasEnded(pipeline) ? [] : waitsOf(pipeline).filter((why) => !pipeline.problem?.includes(why));
  return [...new Set([pipeline.problem, ...waits])].filter(Boolean).join(" · ");
}

function drawCard(card, pipeline) {
  const part = (selector) => card.querySelector(selector);
  card.dataset.state = pipeline.condition;
  card.dataset.tone = toneOf(pipeline);
  setText(part(".state"), hasEnded(pipeline) ? pipeline.condition : asOfLastAnswer(pipeline.condition));
  fillOrHide(part(".reason"), reasonOf(pipeline));
  if (part(".details")) part(".details").hidden = !pipeline.samples;
  // One that has not started has nothing more.
  if (!pipeline.samples) return;
  const bad = pipeline.dead_letters + pipeline.skipped;
  fill(part(".rate"), count(isOffline ? null : pipeline.records_per_second));
  fill(part(".lag"), pipeline.lag == null ? "unknown" : (readsFiles(pipeline) ? size : count)(pipeline.lag));
  fill(part(".behind"), span(pipeline.lag_seconds));
  fill(part(".bad"), count(bad));
  part(".bad").classList.toggle("some", bad > 0);
  if (part(".details")) drawDetails(part(".details"), pipeline);
}

function toggle(card) {
  const open = card.querySelector(".details");
  card.querySelector("button").setAttribute("aria-expanded", !open);
  if (open) return open.remove();
  const details = card.appendChild(copyOf("details"));
  details.querySelectorAll("figure").forEach((figure) => figure.append(copyOf("plot")));
}

function addCard(name, isOpen) {
  const card = document.querySelector("main").appendChild(copyOf("pipeline"));
  setText(card.querySelector("h2"), name);
  card.querySelector("button").addEventListener("click", () => {
    toggle(card);
    draw();
    if (!isOffline) refresh();
  });
  if (isOpen) toggle(card);
  cards.set(name, card);
}

// A card that is moved loses its selection and its focus, so the others move around the one in use.
function arrange(ordered) {
  const main = document.querySelector("main");
  if (ordered.every((card, index) => main.children[index] === card)) return;
  const inUse = ordered.find(isSelected) ?? ordered.find((card) => card.contains(document.activeElement)) ?? ordered[0];
  inUse.before(...ordered.slice(0, ordered.indexOf(inUse)));
  inUse.after(...ordered.slice(ordered.indexOf(inUse) + 1));
}

function matchesFilter({ plan, condition }) {
  const wanted = byId("filter").value.trim().toLowerCase();
  return [plan.name, condition, plan.source, plan.sink].some((text) => text?.toLowerCase().includes(wanted));
}

// `pipelines` has the most urgent first.
function drawTotals(pipelines) {
  const unwell = pipelines.filter((pipeline) => pipeline.problem).length;
  const counts = CONDITIONS.map((condition) => [pipelines.filter((each) => each.condition === condition).length, condition]);
  const parts = counts.filter(([number]) => number > 0).map((part) => part.join(" "));
  byId("totals").dataset.tone = toneOf(pipelines[0]);
  setText(byId("totals"), (isOffline ? "Last seen: " : "") + parts.join(" · "));
  document.title = isOffline ? "(no answer) Offtake" : unwell ? `(${unwell} unhealthy) Offtake` : "Offtake";
}

function offlineNotice() {
  if (!latest) return "Offtake does not answer.";
  const hasExited = latest.not_started.length === 0 && latest.pipelines.every(hasEnded);
  const what = hasExited ? "Offtake has exited, since no pipeline was left running." : "Offtake does not answer.";
  return `${what} Its last answer was on ${dateAndTime(answeredAt)}, and this is how things stood then.`;
}

function draw() {
  byId("held").hidden = true;
  byId("offline").hidden = !isOffline;
  setText(byId("offline"), isOffline ? offlineNotice() : "");
  if (!latest) return;
  const { version, memory_bytes: memory, refused_reload: refused } = latest;
  fill(byId("process"), memory == null ? version : `${version} · ${size(memory)} resident`);
  fillOrHide(byId("reload"), refused ? `The reload on ${dateAndTime(refused.at_ms)} changed nothing: ${refused.why}` : "");

  const waiting = latest.not_started.map((name) => ({ plan: { name }, condition: "not started" }));
  const pipelines = [...latest.pipelines, ...waiting].sort(byUrgency);
  const names = new Set(pipelines.map((pipeline) => pipeline.plan.name));
  for (const [name, card] of cards) {
    if (!names.has(name) && cards.delete(name)) card.remove();
  }
  byId("filter").hidden = pipelines.length < MIN_PIPELINES_FOR_FILTER && !byId("filter").value;
  for (const pipeline of pipelines) {
    const { name } = pipeline.plan;
    if (!cards.has(name)) addCard(name, pipelines.length <= MAX_UNFOLDED_PIPELINES);
    cards.get(name).hidden = !matchesFilter(pipeline);
    drawCard(cards.get(name), pipeline);
  }
  byId("no-match").hidden = pipelines.some(matchesFilter);
  arrange(pipelines.map((pipeline) => cards.get(pipeline.plan.name)));
  drawTotals(pipelines);
}

// Asks for the details of the open cards only. The empty name keeps that list from meaning all.
function statusAddress() {
  if (cards.size > 0 && cards.size <= MAX_UNFOLDED_PIPELINES) return "status.json";
  const open = [...cards.keys()].filter((name) => cards.get(name).querySelector(".details"));
  return `status.json?${new URLSearchParams(["", ...open].map((name) => ["details", name]))}`;
}

async function refresh() {
  try {
    const response = await fetch(statusAddress(), { signal: AbortSignal.timeout(5000) });
    const status = await response.json();
    // A proxy in between may answer for an Offtake that is gone.
    isOffline = !response.ok || !status.pipelines;
    if (!isOffline) [latest, answeredAt] = [status, Date.now()];
  } catch {
    isOffline = true;
  }
  draw();
}

async function keepRefreshing() {
  await refresh().catch(reportError);
  setTimeout(keepRefreshing, 1000);
}

addEventListener("mousedown", (event) => (isMouseDown = event.button === 0));
for (const type of ["mouseup", "dragend", "blur"]) addEventListener(type, () => (isMouseDown = false));
byId("filter").addEventListener("input", draw);
// The first answer has no details, and may leave cards open that need them.
refresh().finally(keepRefreshing);
