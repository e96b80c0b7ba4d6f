// Shows a result's content. Nothing in it can run script or reach the network: media come from
// data URLs, where even an SVG image is inert, HTML is shown as its source, and a link needs a click.

import { api, failure } from "./api.js";
import { address, badge, button, html } from "./dom.js";
import { counted, size } from "./format.js";

/** Gives a link if the address is a web page's, and otherwise text. @type {(target: string) => HTMLElement} */
export function webLink(target) {
  const url = URL.parse(target);
  if (url?.protocol !== "https:" && url?.protocol !== "http:") return address(target);
  // The parsed form shows a host that imitates another's letters as what it is.
  return html("a", { class: "address", href: url.href, target: "_blank", rel: "noopener noreferrer" }, url.href);
}

/** The file's own type is withheld, so that the browser saves it and never opens it as this site's page. @type {(block: Block) => void} */
function save({ data = "", uri = "", kind, mimeType = "" }) {
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  const name = uri.split("/").at(-1) || `${kind}.${mimeType.match(/\/(\w+)/)?.[1] ?? (kind === "text" ? "txt" : "bin")}`;
  html("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/** @type {(block: Block) => HTMLElement} */
function media({ kind, data, mimeType = "" }) {
  const src = `data:${mimeType.startsWith(`${kind}/`) ? mimeType : "application/octet-stream"};base64,${data}`;
  const element = kind === "image" ? html("img", { src, alt: "An image in the result" }) : html(kind === "audio" ? "audio" : "video", { src, controls: "" });
  element.addEventListener("error", () => element.replaceWith(html("p", { class: "muted" }, `This browser cannot show the ${kind}.`)));
  return element;
}

/** @type {(uri: string, figure: HTMLElement) => HTMLElement} */
function readButton(uri, figure) {
  const contents = html("div", {});
  const read = button(["Read"], async () => {
    read.disabled = true;
    /** @type {Outcome} */
    const outcome = await api(`resource?uri=${encodeURIComponent(uri)}`, {}).catch(failure);
    contents.replaceChildren(...(outcome.failed ? [html("p", { class: "problem" }, outcome.text)] : blocks(outcome)));
    figure.append(contents);
    read.disabled = false;
  });
  return read;
}

const kindNames = { text: "Text", image: "Image", audio: "Audio", video: "Video", file: "Resource", link: "Link", visit: "Open this, then call again", unknown: "Unknown content" };

/** @type {(block: Block) => HTMLElement} */
function showBlock(block) {
  const { kind, uri, name, description, text, data, problem } = block;
  if (kind === "text" && !data && !problem) return html("pre", {}, text ?? "");
  const facts = [name, block.mimeType, block.size && size(block.size)].filter(Boolean).join(" · ");
  const caption = html("figcaption", {}, html("b", {}, kindNames[kind]), html("span", { class: "muted" }, facts));
  const figure = html("figure", {}, caption);
  if (uri) figure.append(html("p", {}, webLink(uri)));
  if (description) figure.append(html("p", { class: "muted" }, description));
  if (problem) figure.append(html("p", { class: "problem" }, problem));
  if (text) figure.append(html("pre", {}, text));
  if (data && (kind === "image" || kind === "audio" || kind === "video")) figure.append(media(block));
  if (data) caption.append(button(["Save"], () => save(block)));
  if (kind === "link" && uri) caption.append(readButton(uri, figure));
  return figure;
}

/** @type {(outcome: Outcome) => HTMLElement[]} */
function blocks({ text, content = [], omitted, structured }) {
  const hasText = content.some((block) => block.kind === "text");
  return [
    ...(text && !hasText ? [html("pre", {}, text)] : []),
    ...content.map(showBlock),
    ...(omitted ? [html("p", { class: "muted" }, `There is no room here for ${counted(omitted, "more block")}.`)] : []),
    ...(structured ? [html("figure", {}, html("figcaption", {}, html("b", {}, "Structured content")), html("pre", {}, structured))] : []),
  ];
}

/** Shows a result or an error without its state. Draw it once, since it has players and buttons. @type {(outcome: Outcome) => HTMLElement} */
export function showContent(outcome) {
  const shown = blocks(outcome);
  const whole = outcome.json && html("details", {}, html("summary", {}, "JSON"), html("pre", {}, outcome.json));
  return html("div", { class: "content" }, ...(shown.length ? shown : [html("p", { class: "muted" }, "The result has no content.")]), whole);
}

/** Is showContent beneath "ok" or "failed", and a note. @type {(outcome: Outcome, note?: string) => HTMLElement} */
export function showResult(outcome, note = "") {
  const state = html("p", { class: "state" }, badge(outcome.failed ? "failed" : "ok"), html("span", { class: "muted" }, note));
  return html("div", { class: "outcome" }, state, showContent(outcome));
}
