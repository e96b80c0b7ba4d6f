// Signs in, switches views, and refreshes the one that is shown every second.
//
// A view has a link to #NAME and a section #view-NAME in index.html, and a line in the table below.
// No element may have the id NAME, or the browser would move the focus and the scroll position to it.
// Its function gets the node's state, and may read more from routes that dashboard.go lists.

import { api, failure, signIn, SignedOut } from "./api.js";
import { showCalls } from "./calls.js";
import { badge, find, showBanner, update } from "./dom.js";
import { clock } from "./format.js";
import { showOverview } from "./overview.js";
import { sampleMetrics } from "./plots.js";
import { viewName } from "./route.js";
import { showSchedules } from "./schedules.js";
import { showTasks } from "./tasks.js";
import { showTokens } from "./tokens.js";
import { showTools } from "./tools.js";

/** @type {Record<string, (state: State) => void | Promise<void>>} */
const views = {
  overview: showOverview,
  tools: (state) => showTools(state.status.sources),
  calls: showCalls,
  tokens: showTokens,

  tasks: showTasks,
  schedules: showSchedules,
};

// After this many milliseconds with no answer, the page says that it is stale.
const patience = 3000;

/** @type {ReturnType<typeof setTimeout> | undefined} */
let staleTimer;

/** @type {() => string} */
const currentView = () => (Object.hasOwn(views, viewName()) ? viewName() : "overview");

/** @type {(shown: string | null) => void} */
function showView(shown) {
  find("nav").hidden = shown === null;
  find("#signed-out").hidden = shown !== null;
  for (const view of Object.keys(views)) {
    find(`#view-${view}`).hidden = view !== shown;
    find(`nav [href="#${view}"]`).ariaCurrent = view === shown ? "page" : null;
  }
}

/** @type {(state: string) => void} */
function showConnection(state) {
  update(find("#connection"), state && badge(state));
}

/** Says that the page is up to date, until that stops being so. @type {(state: string) => void} */
function showFresh(state) {
  const answered = Date.now();
  showConnection(state);
  showBanner("#stale", "");
  clearTimeout(staleTimer);
  staleTimer = setTimeout(() => {
    if (find("#connection").textContent === state) showConnection("stale");
    showBanner("#stale", `The node has not answered since ${clock(answered)}. What is shown is out of date.`);
  }, patience);
}

/** @type {(reason: string) => void} */
function showSignedOut(reason) {
  sessionStorage.removeItem("session");
  if (reason) find("#signed-out-reason").textContent = reason;
  clearTimeout(staleTimer);
  showView(null);
  showConnection("");
  showBanner("#stale", "");
  showBanner("#view-error", "");
}

/** Shows why a view could not be read, until it can. @type {(view: string, state: State) => Promise<void>} */
async function refreshView(view, state) {
  try {
    await views[view](state);
    showBanner("#view-error", "");
  } catch (error) {
    if (error instanceof SignedOut) throw error;
    showBanner("#view-error", failure(error).text);
  }
}

/** @type {() => Promise<void>} */
async function refresh() {
  try {
    await signIn();
    /** @type {State} */
    const state = await api("state");
    showView(currentView());
    showFresh(state.status.draining ? "draining" : "live");
    sampleMetrics(state);
    update(find("#node-name"), state.status.name);
    document.title = `${state.status.name} · meshlite`;
    await refreshView(currentView(), state);
  } catch (error) {
    if (error instanceof SignedOut) showSignedOut(error.message);
    else showConnection("not reachable");
  }
}

let refreshing = Promise.resolve();

/** Refreshes run in turn, so that an old answer never replaces a newer one. @type {() => Promise<void>} */
const refreshInTurn = () => (refreshing = refreshing.then(refresh));

addEventListener("hashchange", () => {
  showBanner("#action-error", "");
  if (!find("nav").hidden) showView(currentView()); // The node may be slow to answer.
  refreshInTurn();
});
addEventListener("refresh", refreshInTurn);
addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key !== "/" || typing || find("nav").hidden) return;
  event.preventDefault();
  if (currentView() !== "tools") location.hash = "tools";
  showView("tools");
  find("#query").focus();
});

for (;;) {
  await refreshInTurn();
  await new Promise((resume) => setTimeout(resume, 1000));
}
