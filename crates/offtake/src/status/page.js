// Draws status.json once a second. All text goes in as text nodes, so nothing in a record can become markup.
"use strict";

const MOST_PARTITIONS = 200;
const cards = new Map();

const count = (number) => (number == null ? "–" : number.toLocaleString("en"));

function span(seconds) {
  if (seconds == null) return "–";
  const [unit, length] = [["d", 86400], ["h", 3600], ["min", 60]].find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${Number((seconds / length).toFixed(1))} ${unit}`;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const copyOf = (template) => document.getElementById(template).content.firstElementChild.cloneNode(true);
const pair = ([term, value]) => element("div", element("dt", term), element("dd", value));

// What has not changed is left alone, so that it can be selected and copied.
function fill(parent, ...children) {
  const fresh = element("div", ...children);
  if (fresh.textContent !== parent.textContent) parent.replaceChildren(...fresh.childNodes);
}

function plot(figure, samples) {
  const values = samples.map((sample) => sample[figure.dataset.series]);
  const [peak, width] = [Math.max(0, ...values), Math.max(30, values.length - 1)];
  const point = (value, index) =>
    value == null ? [] : [[100 - ((values.length - 1 - index) * 100) / width, 100 - (value * 100) / (peak || 1)]];
  const points = values.flatMap(point);
  const line = points.length ? `M${points.join("L")}` : "";
  figure.querySelector(".line").setAttribute("d", line);
  figure.querySelector(".area").setAttribute("d", line && `${line}V100H${points[0][0]}Z`);
  const label = `${figure.firstElementChild.textContent}: now ${count(values.at(-1))}, at most ${count(peak)}`;
  figure.querySelector("svg").setAttribute("aria-label", label);
  fill(figure.querySelector(".top"), `peak ${count(peak)}`);
  fill(figure.querySelector(".since"), `${span(width)} ago`);
}

function drawPartitions(section, partitions) {
  const isCut = partitions.length > MOST_PARTITIONS;
  const shown = isCut ? partitions.toSorted((one, other) => other.lag - one.lag).slice(0, MOST_PARTITIONS) : partitions;
  const row = (each) => {
    const cells = [`${each.topic}[${each.partition}]`, count(each.position), count(each.lag), span(each.lag_seconds)];
    return element("tr", ...[...cells, span(each.retention_seconds_left)].map((cell) => element("td", cell)));
  };
  section.hidden = partitions.length === 0;
  const title = isCut ? `Partitions (the ${MOST_PARTITIONS} furthest behind, of ${count(partitions.length)})` : "Partitions";
  fill(section.querySelector("summary"), title);
  fill(section.querySelector("tbody"), ...shown.map(row));
}

function drawLetters(section, pipeline) {
  const item = (letter) => {
    const place = `${letter.topic}[${letter.partition}] offset ${letter.offset}`;
    const where = element("p", `${new Date(letter.at_ms).toLocaleString()} · ${place}`);
    where.className = "where";
    return element("li", where, element("p", letter.error), element("code", letter.value ?? "(no value)"));
  };
  section.hidden = pipeline.bad_records.length === 0;
  fill(section.querySelector("summary"), pipeline.skipped ? "Recently skipped" : "Recent dead letters");
  fill(section.querySelector("ol"), ...pipeline.bad_records.map(item));
}

function draw(card, pipeline) {
  const part = (selector) => card.querySelector(selector);
  const waits = [pipeline.source.why, pipeline.sink.why].filter((why) => why && !pipeline.problem?.includes(why));
  const reason = [...new Set([pipeline.problem, ...waits])].filter(Boolean).join(" · ");
  const commits = pipeline.commit_times;
  card.dataset.state = pipeline.condition;
  fill(part("h2"), pipeline.plan.name);
  fill(part(".state"), pipeline.condition);
  part(".reason").hidden = !reason;
  fill(part(".reason"), reason);
  const figures = [
    ["Source", pipeline.source.state],
    ["Sink", pipeline.sink.state],
    ["Records", count(pipeline.records)],
    ["A second", count(pipeline.samples.at(-1)?.records_per_second)],
    ["Lag", pipeline.lag == null ? "unknown" : count(pipeline.lag)],
    ["Behind by", span(pipeline.lag_seconds)],
    ["Mean commit", commits.count ? `${count(Math.round((commits.seconds * 1000) / commits.count))} ms` : "–"],
    pipeline.skipped ? ["Skipped", count(pipeline.skipped)] : ["Dead letters", count(pipeline.dead_letters)],
    ["Retries", count(pipeline.retries)],
    ["Lost to gaps", count(pipeline.gap_offsets)],
  ];
  fill(part(".figures"), ...figures.map(pair));
  fill(part(".plan"), ...pipeline.plan_lines.map(pair));
  card.querySelectorAll("figure").forEach((figure) => plot(figure, pipeline.samples));
  drawPartitions(part(".partitions"), pipeline.partitions);
  drawLetters(part(".letters"), pipeline);
}

function show({ version, memory_bytes: memory, pipelines }) {
  const resident = memory == null ? "" : ` · ${count(Math.round(memory / 2 ** 20))} MiB resident`;
  fill(document.getElementById("process"), version + resident);
  const unhealthy = pipelines.filter((pipeline) => pipeline.problem).length;
  document.title = unhealthy ? `(${unhealthy} unhealthy) Offtake` : "Offtake";
  for (const [name, card] of cards) {
    if (!pipelines.some((pipeline) => pipeline.plan.name === name) && cards.delete(name)) card.remove();
  }
  for (const pipeline of pipelines) {
    if (!cards.has(pipeline.plan.name)) {
      const card = document.querySelector("main").appendChild(copyOf("pipeline"));
      card.querySelectorAll("figure").forEach((figure) => figure.append(copyOf("plot")));
      cards.set(pipeline.plan.name, card);
    }
    draw(cards.get(pipeline.plan.name), pipeline);
  }
}

async function refresh() {
  const asked = fetch("status.json", { signal: AbortSignal.timeout(5000) });
  const status = await asked.then((response) => response.json()).catch(() => null);
  setTimeout(refresh, 1000);
  document.getElementById("offline").hidden = status !== null;
  if (status) show(status);
}

refresh();
