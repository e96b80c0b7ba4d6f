// Builds the page's elements. Strings only ever become text nodes or attribute values.

import { clock } from "./format.js";

/** @typedef {Node | string} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(selector: string) => HTMLElement} */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @type {(label: Child[], action: () => void) => HTMLButtonElement} */
export function button(label, action) {
  const element = html("button", { type: "button" }, ...label);
  element.addEventListener("click", action);
  return element;
}

/**
 * Keeps the second click of a double click from the buttons in an element. By then the first may
 * have finished its work, or brought another button under the pointer.
 * @type {<E extends HTMLElement>(element: E) => E}
 */
export function ignoreSecondClicks(element) {
  element.addEventListener("click", (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
  return element;
}

/** Keeps a key that is held down from sending a form again and again. @type {(form: HTMLFormElement) => void} */
export function ignoreHeldEnter(form) {
  form.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.repeat && !(event.target instanceof HTMLTextAreaElement)) event.preventDefault();
  });
}

const tones = new Map(Object.entries({
  good: ["ready", "idle", "linked", "ok", "completed", "live"],
  first: ["relayed", "working"],
  wait: ["starting", "stopping", "waiting", "input_required", "draining", "stale", "held"],
  idle: ["disabled", "stopped", "cancelled"],
}).flatMap(([tone, states]) => states.map((state) => [state, tone])));

/** @type {(state: string) => string} */
export const tone = (state) => tones.get(state) ?? "bad";

/** @type {(state: string) => HTMLElement} */
export const badge = (state) => html("span", { class: `badge ${tone(state)}` }, state.replace("_", " "));

/** @type {(text: string) => HTMLElement} */
export const address = (text) => html("span", { class: "address" }, text);

/** Shows a time, if there is one. @type {(time: string | undefined) => Child} */
export const moment = (time) => (time ? html("time", { datetime: time, title: new Date(time).toString() }, clock(time)) : "");

/**
 * Makes an element hold children, by changing as little as it can of what is there. So focus, a
 * selection, a scroll position and an opened detail survive each refresh. An element that stays
 * keeps its listeners: give it a data-key, and it is replaced when that changes.
 * @type {(parent: Element, ...children: Child[]) => void}
 */
export function update(parent, ...children) {
  const wanted = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  wanted.forEach((next, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(next);
    else if (old instanceof Text && next instanceof Text) updateText(old, next.data);
    else if (old instanceof Element && next instanceof Element && isSameThing(old, next)) updateElement(old, next);
    else old.replaceWith(next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(old: Element, next: Element) => boolean} */
function isSameThing(old, next) {
  if (old.tagName !== next.tagName || old.getAttribute("data-key") !== next.getAttribute("data-key")) return false;
  return old.tagName !== "BUTTON" || old.textContent === next.textContent;
}

/** A log stands still while a part of it is selected, so that it can be copied. @type {(old: Text, text: string) => void} */
function updateText(old, text) {
  if (old.data === text) return;
  const selection = getSelection();
  const isBeingCopied = old.parentElement?.tagName === "PRE" && selection?.type === "Range" && selection.containsNode(old, true);
  if (!isBeingCopied) old.data = text;
}

/** @type {(old: Element, next: Element) => void} */
function updateElement(old, next) {
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue; // Opening a detail is up to the user.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  update(old, ...next.childNodes);
}

/** Shows one of the page's alerts, or hides it if there is no text. @type {(selector: string, text: string) => void} */
export function showBanner(selector, text) {
  find(selector).hidden = !text;
  update(find(selector), text);
}

/** @typedef {{key: string, cells: Child[]}} Row */

/**
 * Makes a table show rows. Each cell takes its heading's class, and on a narrow screen its
 * heading's text as a label, unless the class is "lead", "state", "wide" or "buttons".
 * @type {(selector: string, rows: Row[]) => void}
 */
export function showRows(selector, rows) {
  const body = /** @type {HTMLTableSectionElement} */ (find(`${selector} tbody`));
  const headings = [...find(`${selector} thead tr`).children];
  const keys = new Set(rows.map((row) => row.key));
  for (const row of [...body.rows]) if (!keys.has(row.dataset.key ?? "")) row.remove();
  const kept = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  rows.forEach(({ key, cells }, position) => {
    const row = kept.get(key) ?? html("tr", { "data-key": key });
    update(row, ...cells.map((cell, i) => html("td", { class: headings[i].className, "data-label": headings[i].textContent.trim() }, cell)));
    if (body.rows[position] !== row) body.insertBefore(row, body.rows[position] ?? null);
  });
}
