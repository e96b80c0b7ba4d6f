// The list of tools, beside the panel of the one that the address bar names.

import { api } from "./api.js";
import { ToolPanel } from "./call.js";
import { address, badge, button, find, html, update } from "./dom.js";
import { focusFirst } from "./form.js";
import { counted } from "./format.js";
import { showHeldTools } from "./held.js";
import { parameters, setParameters } from "./route.js";

/** How many tools keep what was typed and their last result. */
const maxPanels = 20;

/** A definition can change while the number of tools does not, so the list is read this often anyway. */
const rereadMilliseconds = 5000;

const query = /** @type {HTMLInputElement} */ (find("#query"));
const noChoice = find("#tool").firstElementChild ?? "";
let offered = ""; // what the sources had when the list was last read
let readAt = 0;
let chosen = "";
/** @type {Tool[]} */
let listed = [];
/** The most recently shown is last. @type {Map<string, ToolPanel>} */
const panels = new Map();

query.addEventListener("input", () => search().catch(() => (offered = "")));

/** @type {(sources: Source[]) => Promise<void>} */
export async function showTools(sources) {
  const wanted = parameters().get("tool");
  const moved = wanted !== null && wanted !== chosen;
  if (moved) choose(wanted);
  const now = JSON.stringify(sources.map((source) => [source.node, source.name, source.tools, source.restarts, source.held]));
  if (moved || now !== offered || performance.now() - readAt > rereadMilliseconds) {
    await search();
    await defineChosen();
    offered = now;
    readAt = performance.now();
  }
  await showHeldTools(sources);
}

/** @type {() => Promise<void>} */
async function search() {
  const words = query.value;
  /** @type {{total: number, tools: Tool[]}} */
  const { total, tools } = await api(`tools?query=${encodeURIComponent(words)}`);
  if (words !== query.value) return; // a newer search is under way
  listed = tools;
  update(find("#tool-count"), (tools.length < total ? `${tools.length} of ` : "") + counted(total, "tool"));
  drawList();
}

/** @type {() => Promise<void>} */
async function defineChosen() {
  const address = chosen;
  if (!address) return;
  /** @type {Tool | null} */
  const tool = listed.find((tool) => tool.address === address) ?? (await api(`tool?address=${encodeURIComponent(address)}`));
  panels.get(address)?.define(tool);
}

/** @type {() => void} */
function drawList() {
  // A call that runs stays within reach, whatever the search.
  const unlisted = [...panels].filter(([address, panel]) => panel.isRunning && !listed.some((tool) => tool.address === address));
  update(find("#tool-list"), ...[...listed, ...unlisted.map(([address]) => ({ address, description: "" }))].map((tool) => {
    const state = panels.get(tool.address)?.state;
    const choice = button([address(tool.address), html("span", { class: "muted" }, tool.description ?? "")], () => pick(tool.address));
    if (tool.address === chosen) choice.setAttribute("aria-current", "true");
    return html("li", { "data-key": tool.address }, choice, state ? badge(state) : "");
  }));
}

/** Answers a click at once, without waiting for the refresh that the new address brings. @type {(address: string) => void} */
function pick(address) {
  const panel = choose(address);
  const tool = listed.find((tool) => tool.address === address);
  if (tool) panel.define(tool);
  setParameters({ tool: address });
  focusFirst(panel.element);
}

/** @type {(address: string) => ToolPanel} */
function choose(address) {
  const panel = panels.get(address) ?? new ToolPanel(address, drawList);
  panels.delete(address);
  const spare = [...panels].find(([, old]) => !old.isRunning);
  if (spare && panels.size >= maxPanels) panels.delete(spare[0]);
  panels.set(address, panel);
  chosen = address;
  find("#tool").replaceChildren(address ? panel.element : noChoice);
  drawList();
  return panel;
}
