// The panel that shows one task, and takes answers and signals for it.

import { api, failure, SignedOut } from "./api.js";
import { address, badge, button, find, html, ignoreHeldEnter, ignoreSecondClicks, moment, showBanner, update } from "./dom.js";
import { elapsed } from "./format.js";
import { showQuestion } from "./question.js";
import { showContent } from "./result.js";
import { refreshNow, setParameters } from "./route.js";
import { timeline } from "./timeline.js";

/** @typedef {import("./dom.js").Child} Child */

const panel = find("#task");
const signalForm = /** @type {HTMLFormElement} */ (find("#task-signal"));
const signalName = /** @type {HTMLInputElement} */ (find("#task-signal input"));
const signalValue = /** @type {HTMLTextAreaElement} */ (find("#task-signal textarea"));
const signalButton = /** @type {HTMLButtonElement} */ (find("#task-signal button"));

let shownID = "";
let isFinal = false; // The task has finished, and need not be read again.

/** @type {(task: Task) => boolean} */
export const isUnfinished = ({ status }) => status === "working" || status === "input_required";

/** A task whose tool reported an error has completed, but has not succeeded. @type {(task: Task) => HTMLElement} */
export const statusBadge = (task) => badge(task.isError ? "tool_error" : task.status);

/** @type {(id: string) => string} */
const pathOf = (id) => `tasks/${encodeURIComponent(id)}`;

/** @type {(id: string) => Promise<void>} */
export async function cancelTask(id) {
  showBanner("#action-error", "");
  try {
    await api(`${pathOf(id)}/cancel`, { method: "POST" });
  } catch (error) {
    showBanner("#action-error", `Task ${id} was not cancelled: ${failure(error).text}`);
  }
  refreshNow();
}

/** Shows the task with an id, or closes the panel if that is empty. @type {(id: string, now: string) => Promise<void>} */
export async function showTask(id, now) {
  if (id !== shownID) switchTo(id);
  if (!id || isFinal) return;
  try {
    showView(await api(pathOf(id)), now);
  } catch (error) {
    if (error instanceof SignedOut) throw error;
    update(find("#task-summary"), heading(id, badge("unknown")), html("p", { class: "banner bad" }, failure(error).text));
  }
}

/** Empties the panel, and moves the focus into it or back to the list. @type {(id: string) => void} */
function switchTo(id) {
  const previous = shownID;
  shownID = id;
  isFinal = false;
  for (const part of panel.querySelectorAll(":scope > div, output")) part.replaceChildren();
  signalForm.reset();
  signalForm.hidden = true;
  panel.hidden = !id;
  const row = /** @type {HTMLElement | null} */ (document.querySelector(`#task-table [data-key="${CSS.escape(previous)}"] button`));
  if (id) panel.focus();
  else row?.focus();
}

/** @type {() => void} */
const close = () => setParameters({ task: "" });

/** @type {(title: string, status: Child) => HTMLElement} */
const heading = (title, status) => html("h2", {}, address(title), status, button(["Close"], close));

/** @type {(view: TaskView, now: string) => void} */
function showView(view, now) {
  const { task, reply, questions = {}, steps = [] } = view;
  isFinal = !isUnfinished(task) && !view.stepsError;
  update(find("#task-summary"), heading(task.address, statusBadge(task)), facts(task, now), currentState(task));
  showQuestions(task.id, questions);
  if (reply && !find("#task-reply").firstChild) find("#task-reply").append(html("h3", {}, "Result"), showContent(reply));
  update(find("#task-steps"), ...(task.durable ? [html("h3", {}, "Steps"), ...timeline(view, isUnfinished(task), now)] : []));
  signalForm.hidden = !task.durable || !isUnfinished(task);
  // A default gives way to what the user has typed.
  signalName.defaultValue = steps.find((step) => step.kind === "signal" && !step.ended)?.name ?? "";
}

/** @type {(task: Task, now: string) => HTMLElement} */
function facts(task, now) {
  /** @type {[string, Child][]} */
  const pairs = [
    [task.durable ? "Run" : "Task", address(task.id)],
    ["Caller", task.caller],
    ["Created", moment(task.created)],
    isUnfinished(task) ? ["Age", elapsed(task.created, now)] : ["Took", elapsed(task.created, task.updated)],
  ];
  return html("dl", { class: "facts" }, ...pairs.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

/** Says what an unfinished task is doing or waits for. @type {(task: Task) => Child} */
function currentState(task) {
  if (!isUnfinished(task)) return "";
  const asking = task.status === "input_required";
  const cancel = ignoreSecondClicks(html("button", { type: "button", class: "danger" }, "Cancel task"));
  cancel.addEventListener("click", () => cancelTask(task.id));
  const message = task.message || (asking ? "waiting for an answer" : "working");
  return html("p", { class: `banner doing ${asking ? "wait" : "first"}` }, html("span", { role: "status" }, message), cancel);
}

/** Keeps the form of a question that is still open, with what has been typed. @type {(id: string, questions: Record<string, Question>) => void} */
function showQuestions(id, questions) {
  const list = find("#task-questions");
  const forms = new Map([...list.children].map((form) => [form.getAttribute("data-key") ?? "", form]));
  for (const [key, form] of forms) if (!Object.hasOwn(questions, key)) form.remove();
  for (const [key, question] of Object.entries(questions)) {
    if (forms.has(key)) continue;
    const form = showQuestion(question, async (answer) => {
      await api(`${pathOf(id)}/answer?key=${encodeURIComponent(key)}`, { method: "POST", body: answer });
      refreshNow();
    });
    list.append(html("div", { "data-key": key }, form));
  }
}

signalForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  const output = find("#task-signal output");
  const name = signalName.value;
  signalButton.disabled = true; // A run would get each copy of a signal.
  try {
    await api(`${pathOf(shownID)}/signal?name=${encodeURIComponent(name)}`, { method: "POST", body: signalValue.value.trim() || "null" });
    signalForm.reset();
    signalName.defaultValue = "";
    update(output, html("span", { class: "muted" }, `Sent ${name}.`));
  } catch (error) {
    update(output, html("span", { class: "error" }, failure(error).text));
  }
  signalButton.disabled = false;
  refreshNow();
});

ignoreSecondClicks(signalButton);
ignoreHeldEnter(signalForm);

panel.addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.closest("form");
  if (event.key === "Escape" && !typing) close();
});
