// The journal: calls, or the events of the audit trail. The filters and the page are in the address
// bar. There "before" lists where each page so far has ended, so that there is a way back.

import { api } from "./api.js";
import { address, badge, find, html, showRows, update } from "./dom.js";
import { duration, number, size } from "./format.js";
import { linkWith, parameters, setParameters } from "./route.js";

const filters = /** @type {HTMLFormElement} */ (find("#call-filters"));
const controls = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([...filters.querySelectorAll("[name]")]);
const typingMilliseconds = 300;
let typing = 0; // the timer that will apply what is being typed
let shownQuery = "";

/** @type {(time: Date) => string} */
const localTime = (time) => new Date(time.getTime() - time.getTimezoneOffset() * 60_000).toISOString().slice(0, 19);

/** Dates are in UTC in the address, so that a link means the same to everyone. @type {(control: HTMLInputElement | HTMLSelectElement) => string} */
function valueOf({ type, value }) {
  return type === "datetime-local" && value ? (new Date(value).toJSON()?.replace(".000", "") ?? "") : value;
}

/** @type {() => void} */
function applyFilters() {
  clearTimeout(typing);
  typing = 0;
  const changed = controls.filter((control) => valueOf(control) !== (parameters().get(control.name) ?? ""));
  if (changed.length && filters.checkVisibility()) setParameters({ ...Object.fromEntries(changed.map((control) => [control.name, valueOf(control)])), before: "" });
}

filters.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(applyFilters, typingMilliseconds);
});
filters.addEventListener("change", applyFilters);
filters.addEventListener("submit", (event) => event.preventDefault());

/** @type {(query: URLSearchParams, showsEvents: boolean) => void} */
function showFilters(query, showsEvents) {
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (find("#view-calls").querySelectorAll("[data-for]"))) {
    element.hidden = (element.dataset.for === "events") !== showsEvents;
  }
  for (const control of controls) {
    const value = query.get(control.name) ?? "";
    if (typing || valueOf(control) === value) continue;
    const isDate = control.type === "datetime-local" && !Number.isNaN(Date.parse(value));
    control.value = isDate ? localTime(new Date(value)) : value;
  }
  const others = { status: "", address: "", subject: "", kind: "", before: "" };
  update(find("#journal-kinds"),
    html("a", { href: linkWith({ ...others, show: "" }), "aria-current": String(!showsEvents) }, "Tool calls"),
    html("a", { href: linkWith({ ...others, show: "events" }), "aria-current": String(showsEvents) }, "Audit events"));
  const clear = find("#clear-filters");
  clear.hidden = !controls.some((control) => query.has(control.name));
  clear.setAttribute("href", showsEvents ? "#calls?show=events" : "#calls");
}

/** @type {(ends: string[], older: string | undefined) => void} */
function showPager(ends, older) {
  /** @type {(label: string, target: string[] | false) => HTMLElement} */
  const link = (label, target) => html("a", target ? { href: linkWith({ before: target.join(".") }) } : { "aria-disabled": "true" }, label);
  update(find("#call-pager"),
    html("span", { class: "muted" }, ends.length ? `Page ${ends.length + 1}` : "The latest"),
    link("Latest", ends.length > 0 && []),
    link("Newer", ends.length > 0 && ends.slice(0, -1)),
    link("Older", older !== undefined && [...ends, older]));
}

/** @type {(time: string) => HTMLElement} */
function dateAndTime(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  const day = html("span", { class: "muted" }, date.toLocaleDateString(undefined, { year, month: "short", day: "numeric" }));
  return html("time", { datetime: time, title: time }, day, " ", date.toLocaleTimeString());
}

/** @type {(who: {caller?: string, tenant?: string}) => string} */
export const identity = ({ caller = "", tenant }) => (tenant && !caller.startsWith("tenant:") ? `tenant:${tenant}${caller && "/"}${caller}` : caller);

/** @type {(call: CallRecord) => HTMLElement | string} */
function details(call) {
  const { error = "", outcome, rpcCode, attempts, inputTokens = 0, outputTokens = 0 } = call;
  const notes = [
    outcome && (outcome === "not_run" ? "did not run" : "may have run"),
    rpcCode && `error ${rpcCode}`,
    attempts > 1 && `${attempts} attempts`,
    inputTokens + outputTokens > 0 && `${number(inputTokens)} + ${number(outputTokens)} tokens`,
  ].filter(Boolean).join(" · ");
  const kept = Object.entries({ Arguments: call.arguments, Result: call.result, Trace: call.traceId }).filter(([, text]) => text);
  const more = kept.length ? html("details", {}, html("summary", { class: "muted" }, kept.map(([name]) => name).join(", ")), ...kept.map(([, text = ""]) => html("pre", {}, text))) : "";
  return error || notes || more ? html("div", {}, error, error && notes && " ", html("span", { class: "muted" }, error && notes ? `(${notes})` : notes), more) : "";
}

/** @type {(call: CallRecord) => import("./dom.js").Row} */
function callRow(call) {
  const caller = identity(call) + (call.onBehalfOf ? ` for ${call.onBehalfOf}` : "");
  return {
    key: String(call.sequence),
    cells: [dateAndTime(call.time), address(call.address), badge(call.status), caller, duration(call.duration), size(call.requestBytes), size(call.resultBytes), details(call)],
  };
}

/** @type {(event: AuditEvent, index: number, all: AuditEvent[]) => import("./dom.js").Row} */
function eventRow(event, index, all) {
  const tone = /\.(refused|failed)$/.test(event.kind) ? "bad" : event.kind === "tool.held" ? "wait" : "idle";
  return {
    key: `${event.time} ${index - all.findIndex(({ time }) => time === event.time)}`,
    cells: [dateAndTime(event.time), html("span", { class: `badge ${tone}` }, event.kind), address(event.subject ?? ""), identity(event), event.detail ?? ""],
  };
}

/** @type {() => Promise<void>} */
export async function showCalls() {
  const query = parameters();
  const asked = String(query);
  const showsEvents = query.get("show") === "events";
  const ends = query.get("before")?.split(".") ?? [];
  showFilters(query, showsEvents);
  if (ends.length && asked === shownQuery) return; // Only the first page gets new records.
  query.set("before", ends.at(-1) ?? "");
  shownQuery = "";
  /** @type {{records: never[], older?: string}} */
  let page = { records: [] };
  try {
    page = await api(`${showsEvents ? "events" : "calls"}?${query}`);
    shownQuery = asked;
  } finally {
    // After a failure, the records of another filter must not pass for this one's.
    showRows(showsEvents ? "#events" : "#call-table", page.records.map(showsEvents ? eventRow : callRow));
    showPager(ends, page.older);
  }
}
