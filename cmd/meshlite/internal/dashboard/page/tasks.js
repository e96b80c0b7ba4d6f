// The list of tasks, and one task's result.

import { api, failure } from "./api.js";
import { address, badge, button, find, html, showOutcome, showRows } from "./dom.js";

/** @type {() => Promise<void>} */
export async function showTasks() {
  /** @type {Task[]} */
  const tasks = await api("tasks");
  showRows("#tasks", tasks.map((task) => ({
    key: task.id,
    cells: [new Date(task.created).toLocaleString(), address(task.id), task.caller, address(task.address), badge(task.status), actions(task)],
  })));
}

/** @type {(task: Task) => HTMLElement} */
function actions({ id, status }) {
  /** @type {(outcome: Outcome) => void} */
  const show = (outcome) => find("#task").replaceChildren(showOutcome(outcome));
  /** @type {(error: unknown) => void} */
  const showError = (error) => show(failure(error));
  const cancel = button(["Cancel"], () => api(`tasks/${id}/cancel`, { method: "POST" }).then(showTasks).catch(showError));
  const unfinished = status === "working" || status === "input_required";
  return html("span", {}, button(["Show"], () => api(`tasks/${id}`).then(show, showError)), unfinished ? cancel : "");
}
