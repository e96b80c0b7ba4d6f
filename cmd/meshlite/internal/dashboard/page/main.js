// Signs in, switches views, and refreshes them every second.

import { api, signIn, SignedOut } from "./api.js";
import { failedOnly, showCalls } from "./calls.js";
import { badge, find } from "./dom.js";
import { showOverview } from "./overview.js";
import { showTasks } from "./tasks.js";
import { showTools } from "./tools.js";

const views = ["overview", "tools", "calls", "tasks"];

/** @type {() => string} */
const currentView = () => views.find((view) => location.hash === `#${view}`) ?? views[0];

/** @type {(shown: string | null) => void} */
function showView(shown) {
  find("nav").hidden = shown === null;
  find("#signed-out").hidden = shown !== null;
  for (const view of views) {
    find(`#view-${view}`).hidden = view !== shown;
    find(`nav [href="#${view}"]`).ariaCurrent = view === shown ? "page" : null;
  }
}

/** @type {(state: string) => void} */
function showConnection(state) {
  if (find("#connection").textContent !== state) find("#connection").replaceChildren(state && badge(state));
}

/** @type {() => Promise<void>} */
async function refresh() {
  try {
    await signIn();
    /** @type {State} */
    const state = await api(`state?status=${failedOnly() ? "failed" : ""}`);
    const view = currentView();
    showView(view);
    showConnection(state.status.draining ? "draining" : "live");
    find("#node-name").textContent = state.status.name;
    document.title = `${state.status.name} · meshlite`;
    showOverview(state);
    showCalls(state.calls ?? []);
    if (view === "tools") await showTools(state.status.sources);
    if (view === "tasks") await showTasks();
  } catch (error) {
    if (!(error instanceof SignedOut)) return showConnection("not reachable");
    sessionStorage.removeItem("session");
    if (error.message) find("#signed-out-reason").textContent = error.message;
    showView(null);
    showConnection("");
  }
}

let refreshing = Promise.resolve();

/** Refreshes run in turn, so that an old answer never replaces a newer one. @type {() => Promise<void>} */
const refreshInTurn = () => (refreshing = refreshing.then(refresh));

addEventListener("hashchange", refreshInTurn);
addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || typing || find("nav").hidden) return;
  event.preventDefault();
  location.hash = "tools";
  showView("tools");
  find("#query").focus();
});

for (;;) {
  await refreshInTurn();
  await new Promise((resume) => setTimeout(resume, 1000));
}
