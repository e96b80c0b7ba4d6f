// The list of tasks, with its filters and pages.

import { api } from "./api.js";
import { address, button, find, html, ignoreSecondClicks, moment, showBanner, showRows, update } from "./dom.js";
import { firstLine, number } from "./format.js";
import { linkWith, parameters, refreshNow, setParameters } from "./route.js";
import { cancelTask, isUnfinished, showTask, statusBadge } from "./task.js";

const statuses = { "": "All", working: "Working", input_required: "Asking", failed: "Failed", cancelled: "Cancelled", completed: "Completed" };

// While rows are held in place, new ones are added below them up to this many in all.
const mostRows = 100;

// A finger gives no warning, so its tap on Cancel is refused for this many milliseconds after that row has moved.
const settlingTime = 1000;

const query = /** @type {HTMLInputElement} */ (find("#task-query"));
const body = find("#task-table tbody");

/** @type {Task[]} */
let shown = [];
let shownFor = ""; // the filters and the page
/** When each shown task came to its place, by id. @type {Map<string, number>} */
let movedAt = new Map();

query.addEventListener("input", () => location.replace(linkWith({ query: query.value, page: "" })));
body.addEventListener("pointerleave", refreshNow);

/** @type {(state: State) => Promise<void>} */
export async function showTasks(state) {
  await Promise.all([showList(), showTask(parameters().get("task") ?? "", state.now)]);
}

/** Rows must not move from under the pointer or the keyboard's focus. @type {() => boolean} */
const isBeingUsed = () => body.matches(":has(:focus-visible)") || (body.matches(":hover") && matchMedia("(hover: hover)").matches);

/** @type {() => Promise<void>} */
async function showList() {
  const filters = parameters();
  filters.delete("task");
  const request = new URLSearchParams(filters);
  if (isBeingUsed()) for (const { id } of shown) request.append("keep", id);
  /** @type {TaskPage} */
  const page = await api(`tasks?${request}`);

  const sameList = shownFor === String(filters);
  const tasks = sameList && isBeingUsed() ? inShownOrder(page) : page.tasks;
  movedAt = new Map(sameList ? tasks.map(({ id }, i) => [id, id === shown[i]?.id ? movedAt.get(id) ?? -Infinity : performance.now()]) : []);
  if (!sameList) scrollTo(0, 0);
  shown = tasks;
  shownFor = String(filters);
  if (document.activeElement !== query) query.value = filters.get("query") ?? "";
  showStatuses(page.counts, filters.get("status") ?? "");
  showRows("#task-table", tasks.map(taskRow));
  showPager(page);
}

/** Gives the tasks that are shown as they now are, and then the new ones. @type {(page: TaskPage) => Task[]} */
function inShownOrder({ tasks, kept }) {
  const latest = new Map([...tasks, ...kept].map((task) => [task.id, task]));
  const ids = new Set(shown.map((task) => task.id));
  return [...shown.map((task) => latest.get(task.id) ?? task), ...tasks.filter((task) => !ids.has(task.id))].slice(0, mostRows);
}

/** @type {(counts: Record<string, number>, chosen: string) => void} */
function showStatuses(counts, chosen) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  update(find("#task-statuses"), ...Object.entries(statuses).map(([status, label]) =>
    html("a", { href: linkWith({ status, page: "" }), "aria-current": String(status === chosen) },
      label, " ", html("small", {}, number(status ? counts[status] ?? 0 : total)))));
}

/** @type {(page: TaskPage) => void} */
function showPager({ tasks, total, page, first }) {
  const last = first + tasks.length - 1;
  /** @type {(label: string, to: number, exists: boolean) => HTMLElement} */
  const link = (label, to, exists) => html("a", { class: "button", ...(exists && { href: linkWith({ page: to > 1 ? String(to) : "" }) }) }, label);
  find("#task-pager").hidden = tasks.length === total;
  update(find("#task-pager"), html("span", { class: "muted" }, `${number(first)}–${number(last)} of ${number(total)}`),
    link("Previous", page - 1, page > 1), link("Next", page + 1, last < total));
}

/** @type {(task: Task) => import("./dom.js").Row} */
function taskRow(task) {
  const message = firstLine(task.message ?? "");
  const chosen = task.id === parameters().get("task");
  const name = html("div", { class: chosen ? "chosen" : "", title: task.address }, address(task.address), html("small", { class: "muted" }, task.id));
  const show = button(["Show"], () => setParameters({ task: task.id }));
  const actions = html("span", {}, show, isUnfinished(task) ? cancelButton(task) : "");
  return { key: task.id, cells: [name, statusBadge(task), html("div", { title: message }, message), task.caller, moment(task.created), actions] };
}

/** @type {(task: Task) => HTMLElement} */
function cancelButton({ id }) {
  const cancel = ignoreSecondClicks(html("button", { type: "button", class: "danger" }, "Cancel"));
  cancel.addEventListener("click", ({ pointerType }) => {
    const mayHaveMissed = pointerType === "touch" && performance.now() - (movedAt.get(id) ?? -Infinity) < settlingTime;
    if (mayHaveMissed) showBanner("#action-error", "That row had just moved, so nothing was cancelled. Find your task, and tap again.");
    else cancelTask(id);
  });
  return cancel;
}
