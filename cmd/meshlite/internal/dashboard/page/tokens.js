// The tokens that models have used, by model and by caller.

import { api } from "./api.js";
import { identity } from "./calls.js";
import { find, html, showRows, update } from "./dom.js";
import { counted } from "./format.js";
import { linkWith, parameters } from "./route.js";

const periods = [
  { name: "1h", title: "Hour", hours: 1 },
  { name: "", title: "24 hours", hours: 24 },
  { name: "7d", title: "7 days", hours: 7 * 24 },
  { name: "all", title: "All", hours: Infinity },
];

/** The node reads its whole journal for a report, so one is asked for only this often. */
const rereadMilliseconds = 5000;
let readAt = 0;
/** @type {typeof periods[number] | undefined} */
let shownPeriod;

addEventListener("hashchange", () => (shownPeriod = undefined));

/** @type {(count: number) => string} */
const exact = (count) => count.toLocaleString("en");

/** @type {(use: TokenUse, total: TokenUse) => HTMLElement} */
function share(use, total) {
  const fraction = (use.input + use.output) / (total.input + total.output);
  const percent = fraction < 0.005 ? "<1%" : `${Math.round(100 * fraction)}%`;
  return html("span", { class: "share" }, html("progress", { value: fraction, "aria-hidden": "true" }), html("span", { class: "muted" }, percent));
}

/** @type {() => Promise<void>} */
export async function showTokens() {
  const period = periods.find(({ name }) => name === parameters().get("period")) ?? periods[1];
  if (period === shownPeriod && performance.now() - readAt < rereadMilliseconds) return;
  update(find("#token-periods"), ...periods.map((each) => html("a", { href: linkWith({ period: each.name }), "aria-current": String(each === period) }, each.title)));
  const since = period.hours === Infinity ? "" : new Date(Date.now() - period.hours * 3_600_000).toJSON().replace(/\.\d+/, "");
  /** @type {TokenReport} */
  const { total, byModel, byCaller, omitted, partial } = await api(`tokens?since=${since}`);
  shownPeriod = period;
  readAt = performance.now();

  const figures = { "Tokens": total.input + total.output, "Input": total.input, "Output": total.output, "Calls to models": total.calls };
  update(find("#token-figures"), ...Object.entries(figures).map(([name, count]) => html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, exact(count)))));
  const notes = [
    partial ? "The journal has dropped its oldest calls, so these figures may not cover the whole period." : "",
    omitted ? `The tables leave out the ${counted(omitted, "row")} with the least use.` : "",
  ].filter(Boolean).join(" ");
  find("#token-note").hidden = !notes;
  update(find("#token-note"), notes);

  /** @type {(text: string, use: TokenUse, look: string) => HTMLElement} */
  const linkToCalls = (text, { model = "", caller = "" }, look) => {
    const filters = Object.entries({ address: model, caller, since }).filter(([, value]) => value);
    return html("a", { class: look, href: `#calls?${new URLSearchParams(filters)}` }, text);
  };
  /** @type {(use: TokenUse) => (string | HTMLElement)[]} */
  const counts = (use) => [exact(use.calls), exact(use.input), exact(use.output), exact(use.input + use.output), share(use, total)];
  showRows("#tokens-by-model", byModel.map((use) => ({ key: use.model ?? "", cells: [linkToCalls(use.model ?? "", use, "address"), ...counts(use)] })));
  showRows("#tokens-by-caller", byCaller.map((use) => ({
    key: JSON.stringify([use.tenant, use.caller, use.model]),
    cells: [linkToCalls(identity(use), use, ""), html("span", { class: "address" }, use.model ?? ""), ...counts(use)],
  })));
}
