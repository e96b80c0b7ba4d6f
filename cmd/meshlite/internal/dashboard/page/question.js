// Shows a tool's question as a form.

import { failure } from "./api.js";
import { button, html, ignoreSecondClicks } from "./dom.js";
import { schemaForm } from "./form.js";
import { asList, asObject, asText, indented, parse, stringify } from "./json.js";
import { webLink } from "./result.js";

/**
 * What differs between the kinds of question. read gives MCP's result, or nothing if the form is not ready.
 * @typedef {{title: string, parts: (HTMLElement | string)[], submit: string, read: () => string | undefined, more?: HTMLElement}} Prompt
 */

/** @type {(params: Record<string, unknown>) => HTMLElement} */
const message = (params) => html("p", { class: "message" }, asText(params.message));

/** @type {(params: Record<string, unknown>) => Prompt} */
function formPrompt(params) {
  const fields = schemaForm({ properties: {}, ...asObject(params.requestedSchema) });
  const read = () => {
    const content = fields.read();
    return content && `{"action":"accept","content":${content}}`;
  };
  return { title: "The tool asks", parts: [message(params), fields.element], submit: "Answer", read, more: fields.asJSON };
}

/** Nothing is fetched or opened until the user, who sees the whole address, clicks it. @type {(params: Record<string, unknown>) => Prompt} */
function visitPrompt(params) {
  const link = webLink(asText(params.url));
  const advice = link instanceof HTMLAnchorElement
    ? html("p", { class: "muted" }, "Open it only if you trust ", html("b", {}, link.host), ", and then continue.")
    : html("p", { class: "problem" }, "This is not the address of a web page.");
  return { title: "The tool asks you to open a page", parts: [message(params), html("p", {}, link), advice], submit: "Continue", read: () => '{"action":"accept"}' };
}

/** The user stands in for a model. @type {(params: Record<string, unknown>) => Prompt} */
function samplingPrompt(params) {
  const turns = asList(params.messages).map(asObject).map(({ role, content }) =>
    `${asText(role)}: ${[content].flat().map((block) => asText(asObject(block).text) || `(${asText(asObject(block).type)})`).join("\n")}`);
  if (params.systemPrompt) turns.unshift(`system: ${asText(params.systemPrompt)}`);
  const fields = schemaForm({ properties: { reply: { type: "string" } }, required: ["reply"] });
  const read = () => {
    const entered = fields.read();
    return entered && stringify({ role: "assistant", content: { type: "text", text: JSON.parse(entered).reply }, model: "operator", stopReason: "endTurn" });
  };
  return { title: "The tool asks for a model's reply", parts: [html("pre", {}, turns.join("\n\n")), fields.element], submit: "Answer", read };
}

const rootsSchema = {
  properties: { roots: { type: "array", items: { properties: { uri: { type: "string" }, name: { type: "string" } }, required: ["uri"] } } },
  required: ["roots"],
};

/** @type {(method: string, params: Record<string, unknown>) => Prompt} */
function promptFor(method, params) {
  if (method === "elicitation/create") return params.mode === "url" ? visitPrompt(params) : formPrompt(params);
  if (method === "sampling/createMessage") return samplingPrompt(params);
  const fields = schemaForm(method === "roots/list" ? rootsSchema : {});
  return { title: `The tool asks for ${method}`, parts: [html("pre", {}, indented(params)), fields.element], submit: "Answer", read: fields.read, more: fields.asJSON };
}

/**
 * Draw the form once for each question, since it holds what the user has typed.
 * @param {Question} question
 * @param {(result: string) => Promise<unknown>} answer sends MCP's result, as JSON; if it fails, the form says why
 * @returns {HTMLElement}
 */
export function showQuestion({ method, params }, answer) {
  const { title, parts, submit, read, more = "" } = promptFor(method, asObject(parse(params || "{}")));
  const problem = html("p", { class: "problem", role: "alert" });
  /** @type {(result: string | undefined) => Promise<void>} */
  const send = async (result) => {
    if (!result || controls.disabled) return;
    controls.disabled = true;
    problem.replaceChildren();
    try {
      await answer(result);
    } catch (error) {
      problem.replaceChildren(failure(error).text);
      controls.disabled = false;
    }
  };
  const refusals = method === "elicitation/create"
    ? [button(["Decline"], () => send('{"action":"decline"}')), button(["Dismiss"], () => send('{"action":"cancel"}'))]
    : [];
  const actions = ignoreSecondClicks(html("div", { class: "actions" }, html("button", { type: "submit" }, submit), ...refusals, more));
  const controls = html("fieldset", {}, html("legend", {}, title), ...parts, actions, problem);
  const form = html("form", { class: "question", novalidate: "" }, controls);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    send(read());
  });
  return form;
}
