// Whatever comes from the service is only ever set as `textContent`.

/**
 * @typedef {{offset: number, age_seconds: number, failures: number, last_error: string | null}} Blocker
 * @typedef {{topic: string, partition: number, lag: number | null, blocker: Blocker | null}} Partition
 * @typedef {{name: string, group: string, phase: string, degraded: boolean, breaker_open: boolean,
 *   failure_path: string, retry_lag: number, counts: Record<string, number>,
 *   past: {records_a_second: number[], lag: number[]}, partitions: Partition[]}} Consumer
 * @typedef {{live: boolean, ready: boolean, degraded: boolean, shutting_down: boolean, consumers: Consumer[]}} Status
 */

const MOST_BLOCKERS = 50;

/** @type {(within: ParentNode, selector: string) => HTMLElement} */
const find = (within, selector) => /** @type {HTMLElement} */ (within.querySelector(selector));

/** Text that has not changed is left alone, so that it can be selected.
 * @type {(element: Element, text: string) => void} */
function show(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @type {(value: number) => string} */
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

/** @type {(seconds: number) => string} */
function span(seconds) {
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

/** @type {(element: Element, text: string, tone: string) => void} */
function badge(element, text, tone) {
  show(element, text);
  element.className = `badge ${tone}`;
}

/** @type {(figure: Element, values: number[]) => void} */
function plot(figure, values) {
  const most = Math.max(0, ...values);
  const point = (/** @type {number} */ value, /** @type {number} */ at) =>
    `${(100 * at) / Math.max(1, values.length - 1)},${100 - (96 * value) / (most || 1)}`;
  const points = values.map(point).join(" ");
  find(figure, "polyline").setAttribute("points", points);
  find(figure, "polygon").setAttribute("points", `0,100 ${points} 100,100`);
  show(find(figure, "b"), number(values.at(-1) ?? 0));
  show(find(figure, "span"), `at most ${number(most)} in ${span(values.length)}`);
}

/** @type {(table: HTMLTableElement, partitions: Partition[]) => void} */
function blockers(table, partitions) {
  const blocked = partitions.flatMap((it) => (it.blocker ? [{ ...it, ...it.blocker }] : []));
  const oldest = blocked.sort((a, b) => b.age_seconds - a.age_seconds).slice(0, MOST_BLOCKERS);
  const body = table.tBodies[0];
  table.hidden = oldest.length === 0;
  while (body.rows.length > oldest.length) body.deleteRow(-1);
  oldest.forEach((it, at) => {
    const row = body.rows[at] ?? body.insertRow();
    const lag = it.lag === null ? "" : number(it.lag);
    const error = it.last_error ?? "none: it is running, or waits to";
    const cells = [`${it.topic}[${it.partition}]@${it.offset}`, span(it.age_seconds), number(it.failures), lag, error];
    cells.forEach((text, column) => show(row.cells[column] ?? row.insertCell(), text));
  });
}

/** @type {(section: Element, consumer: Consumer) => void} */
function draw(section, consumer) {
  const { counts, past, partitions, phase } = consumer;
  const state = consumer.breaker_open ? "breaker open" : consumer.degraded ? "degraded" : phase;
  show(find(section, "h2"), consumer.name);
  badge(find(section, ".badge"), state, state === "running" ? "good" : "warn");
  show(find(section, ".about"), `group ${consumer.group} · partitions: ${partitions.length}`);
  show(find(section, ".path"), consumer.failure_path);
  section.querySelectorAll("figure").forEach((it, at) => plot(it, [past.records_a_second, past.lag][at]));
  const path = [counts.accepted, counts.failures, counts.retried, consumer.retry_lag, counts.dead_letters, counts.discarded];
  section.querySelectorAll("dd").forEach((it, at) => show(it, number(path[at])));
  blockers(/** @type {HTMLTableElement} */ (find(section, "table")), partitions);
}

/** @type {(status: Status) => [string, string]} */
function health(status) {
  if (!status.live) return ["needs a restart", "bad"];
  if (!status.ready) return [status.shutting_down ? "shutting down" : "not ready", "warn"];
  return status.degraded ? ["degraded", "warn"] : ["healthy", "good"];
}

async function refresh() {
  const [main, light] = [find(document, "#consumers"), find(document, "#health")];
  const template = /** @type {HTMLTemplateElement} */ (find(document, "#consumer"));
  try {
    const url = location.origin + location.pathname.replace(/\/?$/, "/status");
    /** @type {Status} */
    const status = await (await fetch(url, { signal: AbortSignal.timeout(5000) })).json();
    while (main.children.length > status.consumers.length) main.lastElementChild?.remove();
    while (main.children.length < status.consumers.length) main.append(template.content.cloneNode(true));
    status.consumers.forEach((consumer, at) => draw(main.children[at], consumer));
    badge(light, ...health(status));
  } catch {
    badge(light, "no answer: these figures are old", "bad");
  }
  setTimeout(refresh, 1000);
}

refresh();
