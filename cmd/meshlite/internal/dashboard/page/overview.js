// What is failing, the figures, the sources and the peers.

import { address, badge, find, html, moment, showRows, tone, update } from "./dom.js";
import { counted, duration, firstLine, number } from "./format.js";
import { drawMesh } from "./mesh.js";
import { drawPlots, recentPercentile95 } from "./plots.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./dom.js").Row} Row */
/** @typedef {{name: string, state: string, error?: string, at?: string}} Problem */

// The rest are in the tables, where they come first too.
const mostProblems = 5;

/** @type {(source: Source) => boolean} */
const isServing = (source) => source.state === "ready" || source.state === "idle";

/** @type {(peer: Peer) => boolean} */
const isReached = (peer) => peer.state === "linked" || peer.state === "relayed";

/** A source that is started again after each failure is failing, though it spends its time starting. @type {(source: Source) => boolean} */
const isFailing = (source) => tone(source.state) === "bad" || (source.state === "starting" && Boolean(source.error));

/** @type {(source: Source) => number} */
const urgency = (source) => (isFailing(source) ? 2 : Number(tone(source.state) === "wait"));

/** @type {(source: Source) => string} */
const sourceName = (source) => (source.node ? `${source.node}/${source.name}` : source.name);

/** @type {(sources: Source[]) => number} */
const usableTools = (sources) => sources.filter(isServing).reduce((sum, source) => sum + source.tools, 0);

/** A node that was known only through a relay has no link to be down. @type {(peer: Peer) => Peer} */
const markGone = (peer) => (peer.state === "down" && peer.via && !peer.enrolled && !peer.replica && peer.since ? { ...peer, state: "gone" } : peer);

/** @type {(state: State) => void} */
export function showOverview(state) {
  const { status } = state;
  const peers = state.peers.map(markGone);
  const local = status.sources.filter((source) => !source.node && source.state !== "disabled");
  const slow = recentPercentile95();
  showProblems(problemsOf(status, peers));
  update(find("#figures"),
    share("Sources ready", local.filter(isServing).length, local.length),
    share("Peers reached", peers.filter(isReached).length, peers.length),
    figure("Tools", number(usableTools(status.sources))),
    figure("Calls in flight", number(status.inFlight)),
    figure("Tasks running", number(status.tasks)),
    figure("95th percentile", Number.isNaN(slow) ? "–" : duration(slow)));
  showRows("#sources", status.sources.toSorted((a, b) => urgency(b) - urgency(a)).map(sourceRow));
  showRows("#peers", peers.toSorted((a, b) => Number(isReached(a)) - Number(isReached(b))).map(peerRow));
  // The drawings come last, since their sizes depend on whether there are peers.
  drawMesh({ name: status.name, state: "ready", tools: usableTools(local) }, peers);
  drawPlots();
}

/** @type {(label: string, value: string, tone?: string) => HTMLElement} */
const figure = (label, value, tone = "") => html("div", { class: "card" }, html("dt", {}, label), html("dd", { class: tone }, value));

/** @type {(label: string, part: number, whole: number) => HTMLElement} */
const share = (label, part, whole) => figure(label, `${part} of ${whole}`, part < whole ? "bad" : "");

/** A peer's sources are left out, since this node knows no more than that they are down. @type {(status: State["status"], peers: Peer[]) => Problem[]} */
function problemsOf({ storeError, sharedStoreError, sources, schedules = [] }, peers) {
  return [
    ...(storeError ? [{ name: "store", state: "failing", error: storeError }] : []),
    ...(sharedStoreError ? [{ name: "shared store", state: "failing", error: sharedStoreError }] : []),
    ...sources.filter((source) => !source.node && isFailing(source)).map(({ name, state, error, errorAt }) => ({ name, state, error, at: errorAt })),
    ...peers.filter((peer) => !isReached(peer)).map(({ name, state, lastError, since }) => ({ name, state, error: lastError, at: since })),
    ...schedules.filter((schedule) => schedule.error).map(({ name, error }) => ({ name: `schedule ${name}`, state: "failing", error })),
    ...sources.flatMap(({ name, held }) => (held ? [{ name, state: "held", error: `${counted(held.length, "tool")} to approve, under Tools` }] : [])),
  ];
}

/** @type {(problems: Problem[]) => void} */
function showProblems(problems) {
  const items = problems.slice(0, mostProblems).map(({ name, state, error = "", at }) =>
    html("li", {}, address(name), badge(state), moment(at), html("span", { class: "reason", title: error }, firstLine(error))));
  if (problems.length > mostProblems) items.push(html("li", { class: "muted" }, `and ${problems.length - mostProblems} more`));
  find("#failing").hidden = !problems.length;
  update(find("#failing ul"), ...items);
}

/** @type {(source: Source) => Row} */
function sourceRow(source) {
  const { error, errorAt, notes = [], stderr } = source;
  const more = [...notes, ...(stderr ? [`stderr:\n${stderr}`] : [])];
  const headline = error ? lastError(error, errorAt, isServing(source)) : html("span", { class: "muted" }, firstLine(notes[0] ?? "stderr"));
  return {
    key: sourceName(source),
    cells: [
      address(sourceName(source)), badge(source.state), source.pool ? `${source.kind}, pooled` : source.kind,
      number(source.tools), number(source.inFlight), number(source.restarts), opening(headline, error ? [error, ...more] : more),
    ],
  };
}

/** @type {(peer: Peer) => Row} */
function peerRow(peer) {
  const { lastError: error, lastErrorAt } = peer;
  return {
    key: peer.name,
    cells: [
      address(peer.name), badge(peer.state), moment(peer.since), routeOf(peer), peer.rtt ? duration(peer.rtt) : "",
      isReached(peer) ? number(peer.tools) : "0", error ? opening(lastError(error, lastErrorAt, isReached(peer)), [error]) : "",
    ],
  };
}

/** @type {(peer: Peer) => string} */
function routeOf({ name, via, route = [], private: isPrivate }) {
  if (isPrivate) return `${via} → ${name} (private)`;
  if (route.length === 1) return "direct";
  return via && !route.length ? `last via ${via}` : route.join(" → ");
}

/** @type {(error: string, at: string | undefined, recovered: boolean) => HTMLElement} */
const lastError = (error, at, recovered) =>
  html("span", { class: recovered ? "muted" : "error" }, recovered ? "Recovered from " : "", moment(at), at ? ": " : "", firstLine(error));

/** One line that opens to the whole text. @type {(headline: Child, paragraphs: string[]) => Child} */
const opening = (headline, paragraphs) =>
  paragraphs.length ? html("details", {}, html("summary", {}, headline), html("pre", { tabindex: 0 }, paragraphs.join("\n\n"))) : "";
