// A run's steps, in the order in which they started.

import { html, moment, svg } from "./dom.js";
import { counted, elapsed } from "./format.js";
import { linkWith } from "./route.js";

const verbs = new Map(Object.entries({
  tool: "Call", http: "Request", question: "Ask", signal: "Await signal", sleep: "Sleep", start: "Start", send: "Send signal",
}));

/** @type {(view: TaskView, running: boolean, now: string) => HTMLElement[]} */
export function timeline({ task, steps = [], omittedSteps, stepsError }, running, now) {
  if (stepsError) return [html("p", { class: "error" }, stepsError)];
  const end = running ? now : task.updated;
  const items = steps.map((step) => item(step, running, end, steps[0].started));
  const note = omittedSteps
    ? `This leaves out ${counted(omittedSteps, "earlier step")}, which meshlite tasks steps lists.`
    : steps.length ? "" : "The run has no steps to show. A sleep is listed once it has ended.";
  return [html("p", { class: "muted" }, note), html("ol", { class: "timeline" }, ...items)];
}

/**
 * @param {Step} step
 * @param {boolean} running whether the run is
 * @param {string} end of the run so far
 * @param {string} start of the first step that is shown
 * @returns {HTMLElement}
 */
function item(step, running, end, start) {
  const [tone, outcome] = outcomeOf(step, running);
  const took = elapsed(step.started, step.ended ?? end);
  return html("li", { class: tone, value: step.number },
    html("span", { class: "what" }, html("b", {}, verbs.get(step.kind) ?? step.kind), " ", step.name ?? ""),
    html("span", { class: "took" }, `${outcome} ${took}`.trim()),
    html("small", { class: "muted" }, `${step.number} · `, moment(step.started), step.task ? " · " : "",
      step.task ? html("a", { href: linkWith({ task: step.task }) }, "its run") : ""),
    bar(step, start, end),
    step.error ? html("span", { class: "error" }, step.error) : "");
}

/** @type {(step: Step, running: boolean) => [tone: string, words: string]} */
function outcomeOf({ kind, ended, error }, running) {
  if (error) return ["bad", "failed after"];
  if (ended) return ["good", ""];
  if (!running) return ["idle", "unfinished after"];
  return kind === "question" || kind === "signal" ? ["wait open", "waiting for"] : ["first open", "running for"];
}

/** Shows a step's place in the run's time. @type {(step: Step, start: string, end: string) => SVGElement} */
function bar(step, start, end) {
  const whole = Math.max(1, Date.parse(end) - Date.parse(start));
  /** @type {(time: string) => string} */
  const at = (time) => `${Math.min(100, 100 * (Date.parse(time) - Date.parse(start)) / whole)}%`;
  return svg("svg", { "aria-hidden": "true" },
    svg("line", { x1: 0, x2: "100%", y1: 3, y2: 3 }),
    svg("line", { x1: at(step.started), x2: at(step.ended ?? end), y1: 3, y2: 3 }));
}
