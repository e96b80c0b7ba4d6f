// Makes a form from a tool's input schema. Values are kept as JSON text, so that a large
// number reaches the tool as it was typed.

import { html } from "./dom.js";

/** @typedef {{control: HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement, json: () => string}} Input */

/** @type {(value: unknown) => Schema} */
const asSchema = (value) => (typeof value === "object" && value !== null ? /** @type {Schema} */ (value) : {});

/** @type {(value: unknown) => unknown[]} */
const asList = (value) => (Array.isArray(value) ? value : value === undefined ? [] : [value]);

/**
 * @param {Schema} schema
 * @returns {{fields: HTMLElement[], read: () => string}} read gives the arguments as JSON
 */
export function argumentFields(schema) {
  const properties = Object.entries(asSchema(schema.properties));
  if (!properties.length) {
    if (schema.properties || schema.additionalProperties === false) return { fields: [], read: () => "{}" };
    const whole = jsonInput();
    return { fields: [label("arguments", "object", {}, whole)], read: () => whole.json() || "{}" };
  }
  const inputs = properties.map(([name, value]) => {
    const property = asSchema(value);
    const types = asList(property.type).filter((type) => type !== "null");
    const type = types.length === 1 ? String(types[0]) : "JSON";
    const required = asList(schema.required).includes(name);
    const input = inputFor(type, property);
    input.control.required = required;
    return { name, input, field: label(name, required ? `${type}, required` : type, property, input) };
  });
  return {
    fields: inputs.map(({ field }) => field),
    read: () => `{${inputs.filter(({ input }) => input.control.value !== "").map(({ name, input }) => `${JSON.stringify(name)}:${input.json()}`).join(",")}}`,
  };
}

/** @type {(name: string, kind: string, schema: Schema, input: Input) => HTMLElement} */
function label(name, kind, { description, default: fallback }, { control }) {
  if (fallback !== undefined) control.setAttribute("placeholder", JSON.stringify(fallback));
  const note = typeof description === "string" ? `${kind} · ${description}` : kind;
  return html("label", {}, html("span", {}, html("b", {}, name), " ", html("small", { class: "muted" }, note)), control);
}

/** @type {(type: string, schema: Schema) => Input} */
function inputFor(type, schema) {
  const choices = type === "boolean" ? [true, false] : asList(schema.enum);
  if (choices.length) {
    const options = choices.map((choice) => html("option", { value: JSON.stringify(choice) }, typeof choice === "string" ? choice : JSON.stringify(choice)));
    const control = html("select", {}, html("option", { value: "" }), ...options);
    return { control, json: () => control.value };
  }
  if (type === "string") {
    const control = html("input", { autocomplete: "off" });
    return { control, json: () => JSON.stringify(control.value) };
  }
  if (type === "integer" || type === "number") {
    const fraction = type === "number" ? String.raw`(\.\d+)?([eE][+\-]?\d+)?` : "";
    const control = html("input", { autocomplete: "off", title: `a JSON ${type}`, pattern: String.raw`-?(0|[1-9]\d*)` + fraction });
    return { control, json: () => control.value };
  }
  return jsonInput();
}

/** @type {() => Input} */
function jsonInput() {
  const control = html("textarea", { rows: 3, spellcheck: "false" });
  control.addEventListener("input", () => {
    try {
      JSON.parse(control.value || "null");
      control.setCustomValidity("");
    } catch (error) {
      control.setCustomValidity(String(error));
    }
  });
  return { control, json: () => control.value };
}
