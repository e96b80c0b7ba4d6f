// The list of tools, and the panel in which one is tried.

import { api, failure } from "./api.js";
import { address, badge, button, find, html, showOutcome } from "./dom.js";
import { argumentFields } from "./form.js";
import { counted } from "./format.js";

const query = /** @type {HTMLInputElement} */ (find("#query"));
let offered = ""; // what the sources had when the list was last read
let listed = "";

query.addEventListener("input", () => search().catch(() => (offered = "")));

/** Reads the list again if the sources have changed. @type {(sources: Source[]) => Promise<void>} */
export async function showTools(sources) {
  const now = JSON.stringify(sources.map((source) => [source.node, source.name, source.tools, source.restarts]));
  if (now === offered) return;
  await search();
  offered = now;
}

/** @type {() => Promise<void>} */
async function search() {
  const words = query.value;
  /** @type {{total: number, tools: Tool[]}} */
  const { total, tools } = await api(`tools?query=${encodeURIComponent(words)}`);
  if (words !== query.value) return; // a newer search is under way
  find("#tool-count").textContent = (tools.length < total ? `${tools.length} of ` : "") + counted(total, "tool");
  const list = JSON.stringify(tools);
  if (list === listed) return; // drawing it again would take the focus away
  listed = list;
  find("#tools").replaceChildren(...tools.map((tool) => {
    const choice = button([address(tool.address), html("span", { class: "muted" }, tool.description ?? "")], () => {
      document.querySelector("#tools [aria-current]")?.removeAttribute("aria-current");
      choice.ariaCurrent = "true";
      showTool(tool);
    });
    return html("li", {}, choice);
  }));
}

/** @type {(tool: Tool) => void} */
function showTool(tool) {
  const { fields, read } = argumentFields(tool.inputSchema);
  const form = html("form", {}, ...fields, html("button", { type: "submit" }, "Call"));
  const result = html("div", { "aria-live": "polite" });
  /** @type {AbortController | undefined} */
  let running;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (running) return;
    const call = (running = new AbortController());
    result.replaceChildren(html("p", { class: "outcome" }, button(["Cancel"], () => call.abort(new Error("cancelled"))), badge("working")));
    const init = { method: "POST", body: read(), signal: call.signal };
    result.replaceChildren(showOutcome(await api(`call?address=${encodeURIComponent(tool.address)}`, init).catch(failure)));
    running = undefined;
  });
  find("#tool").replaceChildren(html("h2", {}, tool.address), html("p", { class: "muted" }, tool.description ?? ""), form, result);
  /** @type {HTMLElement} */ (form.elements[0]).focus();
}
