// The tools that a pin holds back. A difference is never redrawn beneath its Approve button: the
// button sends the digest of what it was drawn with, and a later change has to be asked for.

import { api, failure } from "./api.js";
import { address, button, find, html, ignoreSecondClicks, update } from "./dom.js";
import { counted } from "./format.js";
import { refreshNow } from "./route.js";

/** @typedef {{element: HTMLElement, compare: (latest: HeldTool) => void}} Entry */

/** By address. @type {Map<string, Entry>} */
const entries = new Map();

/** @type {(sources: Source[]) => Promise<void>} */
export async function showHeldTools(sources) {
  /** @type {{total: number, tools: HeldTool[]}} */
  const { total, tools } = sources.some((source) => source.held?.length) ? await api("held") : { total: 0, tools: [] };
  find("#held").hidden = total === 0;
  update(find("#held-count"), (tools.length < total ? `${tools.length} of ` : "") + counted(total, "held tool"));
  const latest = new Map(tools.map((tool) => [`${tool.source}/${tool.name}`, tool]));
  for (const [key, entry] of entries) {
    if (latest.has(key)) continue;
    entry.element.remove();
    entries.delete(key);
  }
  for (const [key, tool] of latest) {
    const entry = entries.get(key) ?? newEntry(tool);
    if (!entries.has(key)) find("#held").append(entry.element); // last, so that no button moves
    entries.set(key, entry);
    entry.compare(tool);
  }
}

/** Marks the words of a text that lie between what it shares with another at each end. @type {(text: string, other: string) => (string | HTMLElement)[]} */
function markDifference(text, other) {
  if (!other) return [text];
  const [words, others] = [text, other].map((side) => side.split(/\b/));
  const shortest = Math.min(words.length, others.length);
  let start = 0;
  while (start < shortest && words[start] === others[start]) start++;
  let end = 0;
  while (end < shortest - start && words.at(-1 - end) === others.at(-1 - end)) end++;
  const stop = words.length - end;
  return [words.slice(0, start).join(""), html("mark", {}, words.slice(start, stop).join("")), words.slice(stop).join("")];
}

/** @type {(change: HeldTool["changes"][number]) => HTMLElement} */
function showChange({ path, old, new: now }) {
  return html("div", { class: "change" },
    path && html("p", {}, address(path)),
    old && html("del", { class: "bad" }, ...markDifference(old, now)),
    now && html("ins", { class: "good" }, ...markDifference(now, old)));
}

/** @type {(tool: HeldTool) => Entry} */
function newEntry(tool) {
  const element = html("article", {});
  let shown = tool;
  let latest = tool;
  const approve = ignoreSecondClicks(html("button", { type: "submit" }, "Approve"));
  const problem = html("p", { class: "problem", role: "alert" });
  const outdated = html("p", { class: "banner wait", role: "alert" }, "The tool has changed again since this was shown. ", button(["Show the latest"], () => draw()));

  /** @type {(now: HeldTool) => void} */
  const compare = (now) => {
    latest = now;
    outdated.hidden = latest.digest === shown.digest;
    approve.disabled = !outdated.hidden;
  };
  const draw = () => {
    shown = latest;
    problem.replaceChildren();
    const title = html("h3", {}, address(shown.address), html("span", { class: "badge wait" }, shown.new ? "new" : "changed"));
    element.replaceChildren(title, ...shown.changes.map(showChange), html("div", { class: "actions" }, approve), outdated, problem);
    compare(latest);
  };
  approve.addEventListener("click", async () => {
    const { source, name, digest } = shown;
    try {
      await api("approve", { method: "POST", body: JSON.stringify({ source, name, digest }) });
    } catch (error) {
      problem.replaceChildren(`Nothing was approved: ${failure(error).text}`);
    }
    refreshNow();
  });
  draw();
  return { element, compare };
}
