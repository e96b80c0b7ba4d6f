// The panel in which one tool is tried. A panel goes on with its call while another is shown.

import { api, failure, stream } from "./api.js";
import { address, badge, button, html, ignoreHeldEnter, ignoreSecondClicks } from "./dom.js";
import { schemaForm } from "./form.js";
import { duration, number } from "./format.js";
import { asObject, indented, parse } from "./json.js";
import { showQuestion } from "./question.js";
import { showResult } from "./result.js";

/** Each call holds a connection, and a browser makes only six to a host. The page needs the rest. */
const maxRunning = 4;
let running = 0;

/** @type {(title: string, schema: string | undefined) => HTMLElement | string} */
const schemaDetails = (title, schema) => (schema ? html("details", {}, html("summary", {}, title), html("pre", {}, indented(parse(schema)))) : "");

export class ToolPanel {
  /** The state of the latest call, or "" if there is none to show. */
  state = "";
  #definition = html("div", {});
  #notice = html("p", { class: "banner wait", hidden: "" }, "The node does not offer this tool at present.");
  #submit = ignoreSecondClicks(html("button", { type: "submit" }, "Call"));
  #output = html("div", { "aria-live": "polite" });
  #shown = "";
  #address;
  #onState;

  /**
   * @param {string} address
   * @param {() => void} onState is told when the state changes
   */
  constructor(address, onState) {
    this.#address = address;
    this.#onState = onState;
    this.element = html("div", {}, html("h2", {}, address), this.#notice, this.#definition, this.#output);
  }

  get isRunning() {
    return this.state === "working" || this.state === "input_required";
  }

  /** Shows the tool as it now is. What was typed stays, unless the definition has changed. @param {Tool | null} tool */
  define(tool) {
    this.#notice.hidden = tool !== null;
    if (!tool || JSON.stringify(tool) === this.#shown) return;
    this.#shown = JSON.stringify(tool);
    const fields = schemaForm(asObject(parse(tool.inputSchema || "{}")));
    const form = html("form", { novalidate: "" }, fields.element, html("div", { class: "actions" }, this.#submit, fields.asJSON));
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      const body = this.isRunning ? undefined : fields.read();
      if (body && tool.durable) this.#startRun(body);
      else if (body) this.#call(body);
    });
    ignoreHeldEnter(form);
    this.#submit.textContent = tool.durable ? "Start a run" : "Call";
    const schemas = html("div", { class: "schemas" }, schemaDetails("Input schema", tool.inputSchema), schemaDetails("Output schema", tool.outputSchema));
    this.#definition.replaceChildren(html("p", { class: "description muted" }, tool.description ?? ""), form, schemas);
  }

  /** @param {string} state */
  #setState(state) {
    this.state = state;
    this.#submit.ariaDisabled = String(this.isRunning); // A button that is truly disabled loses the focus.
    this.#onState();
  }

  /** Brings the output into view, unless the panel is not shown. */
  #reveal() {
    this.#output.scrollIntoView({ block: "nearest" });
  }

  /** A run outlives its caller, so it is followed and cancelled under Tasks. @param {string} body */
  async #startRun(body) {
    this.#setState("working");
    try {
      /** @type {Task} */
      const { id } = await api(`tasks?address=${encodeURIComponent(this.#address)}`, { method: "POST", body });
      const href = `#tasks?task=${encodeURIComponent(id)}`;
      this.#output.replaceChildren(html("p", { class: "outcome" }, "Started the run ", html("a", { href }, address(id))));
      this.#setState("");
      if (this.element.checkVisibility()) location.hash = href;
    } catch (error) {
      const isLost = error instanceof TypeError; // That is what fetch gives for a lost connection.
      this.#output.replaceChildren(showResult(failure(isLost ? "The connection to the node ended. The run may have started." : error)));
      this.#setState("failed");
      this.#reveal();
    }
  }

  /** @param {string} body */
  async #call(body) {
    if (running >= maxRunning) {
      this.#output.replaceChildren(html("p", { class: "banner wait" }, `${maxRunning} calls are running from this page. Wait for one, or cancel it.`));
      return;
    }
    running++;
    const started = performance.now();
    const cancel = new AbortController();
    const live = liveView(() => cancel.abort());
    this.#output.replaceChildren(live.element);
    this.#setState("working");
    this.#reveal();

    /** @type {Outcome} */
    let outcome = failure("The connection to the node ended before the call did. The tool may have run.");
    try {
      /** @type {AsyncIterable<CallState | Outcome>} */
      const lines = stream(`call?address=${encodeURIComponent(this.#address)}`, { method: "POST", body, signal: cancel.signal });
      for await (const line of lines) {
        if ("running" in line) this.#setState(live.show(line));
        else outcome = line;
      }
    } catch (error) {
      if (!(error instanceof TypeError)) outcome = failure(error); // fetch gives a TypeError for a lost connection.
    }
    running--;
    if (cancel.signal.aborted) {
      const state = html("p", { class: "state" }, badge("cancelled"), html("span", { class: "muted" }, "The tool may have done some of its work."));
      this.#output.replaceChildren(html("div", { class: "outcome" }, state));
      this.#setState("cancelled");
      return;
    }
    this.#output.replaceChildren(showResult(outcome, `${duration((performance.now() - started) * 1e6)} · ${new Date().toLocaleTimeString()}`));
    this.#setState(outcome.failed ? "failed" : "ok");
    this.#reveal();
  }
}

/**
 * Shows a call that runs. show takes its latest state, and gives the word for that.
 * @type {(cancel: () => void) => {element: HTMLElement, show: (call: CallState) => string}}
 */
function liveView(cancel) {
  const state = html("span", {}, badge("working"));
  const bar = html("progress", { "aria-label": "Progress" });
  const words = html("p", { class: "muted" });
  const stop = ignoreSecondClicks(button(["Cancel"], cancel));
  const element = html("div", { class: "running" }, html("p", { class: "state" }, state, bar, stop), words);
  /** @type {Map<string, HTMLElement>} */
  const forms = new Map();

  /** @type {(call: CallState) => string} */
  const show = ({ progress, questions = [] }) => {
    if (progress) {
      const { done, total, message } = progress;
      if (total > 0) bar.value = done / total;
      words.textContent = [total > 0 ? `${number(done)} of ${number(total)}` : number(done), message].filter(Boolean).join(" · ");
    }
    for (const [id, form] of forms) {
      if (questions.some((question) => question.id === id)) continue;
      form.remove();
      forms.delete(id);
    }
    for (const question of questions.filter(({ id }) => !forms.has(id))) {
      const form = showQuestion(question, (body) => api(`answers/${question.id}`, { method: "POST", body }));
      forms.set(question.id, form);
      element.append(form);
      element.scrollIntoView({ block: "nearest" });
    }
    const word = questions.length ? "input_required" : "working";
    bar.hidden = questions.length > 0 && !progress;
    state.replaceChildren(badge(word));
    return word;
  };
  return { element, show };
}
