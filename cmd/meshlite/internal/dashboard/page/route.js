// The address bar holds the view and its parameters, as in #tasks?status=failed, so that both
// survive a reload and the Back button undoes a change.

/** @type {() => string} */
export const viewName = () => location.hash.slice(1).split("?")[0];

/** @type {() => URLSearchParams} */
export const parameters = () => new URLSearchParams(location.hash.split("?")[1]);

/**
 * Gives the address of the current view with some parameters changed. An empty value removes one.
 * @type {(changes: Record<string, string>) => string}
 */
export function linkWith(changes) {
  const next = parameters();
  for (const [name, value] of Object.entries(changes)) {
    if (value) next.set(name, value);
    else next.delete(name);
  }
  return next.size ? `#${viewName()}?${next}` : `#${viewName()}`;
}

/** Changes parameters, and so refreshes the view. @type {(changes: Record<string, string>) => void} */
export function setParameters(changes) {
  location.hash = linkWith(changes);
}

/** Refreshes the page now, as after an action that has changed the node. @type {() => void} */
export function refreshNow() {
  dispatchEvent(new Event("refresh"));
}
