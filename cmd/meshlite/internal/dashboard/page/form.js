// Makes a form from a JSON Schema. Values are kept as JSON text, so that a large number reaches
// the tool as it was typed. Start at schemaForm, at the end.

import { button, html } from "./dom.js";
import { asList, asObject, asText, indented, isObject, Numeral, parse, stringify } from "./json.js";
import { alternatives, annotations, bounds, isKindOf, rules } from "./schema.js";

/**
 * The controls for one value. A complaint is about this value; those about its parts go to their own fields.
 * @typedef {object} Input
 * @property {HTMLElement} element
 * @property {() => boolean} filled reports whether anything has been entered
 * @property {(complain: (problem: string) => void) => string} read gives JSON, even after a complaint
 */

/**
 * An input with its label.
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => boolean} filled
 * @property {() => string | undefined} read gives nothing for a value that is left out
 */

/**
 * Where in a form a value is.
 * @typedef {object} Place
 * @property {Schema} root
 * @property {unknown[]} ancestors the properties of the objects around it
 * @property {{fields: number}} budget how many more fields may be made before the user asks for them
 * @property {boolean} optional an object around it may be left out, so defaults are not entered
 */

/** These bound what is made at once of a schema that is large, or refers to itself. */
const maxFields = 200;
const maxDepth = 4;

let lastID = 0;

/** @type {(place: Place) => Place} */
const onRequest = (place) => ({ ...place, budget: { fields: maxFields }, optional: false });

/** @type {(element: Element) => void} */
export function focusFirst(element) {
  /** @type {HTMLElement | null} */ (element.querySelector(":is(textarea, input, select, button):not([hidden] *, .null *)"))?.focus();
}

/** @type {(schema: Schema, measure: string | number, complain: (problem: string) => void) => void} */
function checkBounds(schema, measure, complain) {
  const broken = bounds(schema).find((bound) => !bound.allows(String(measure)));
  if (broken) complain(`Must ${schema.type === "number" || schema.type === "integer" ? "be" : "have"} ${broken.words}.`);
}

/** Enter sends the form, as in any field, and Shift+Enter breaks the line. @type {(schema: Schema, value: unknown) => Input} */
function textInput(schema, value) {
  const control = html("textarea", { rows: 1, class: "text", spellcheck: "false", autocapitalize: "off" }, asText(value));
  control.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) control.form?.requestSubmit();
  });
  return {
    element: control,
    filled: () => control.value !== "",
    read(complain) {
      checkBounds(schema, [...control.value].length, complain);
      return JSON.stringify(control.value);
    },
  };
}

/** @type {(schema: Schema, value: unknown) => Input} */
function numberInput(schema, value) {
  const control = html("input", { autocomplete: "off", value: value instanceof Numeral ? value.text : "" });
  const syntax = schema.type === "integer" ? /^-?(0|[1-9]\d*)(\.0+)?$/ : /^-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d+)?$/i;
  return {
    element: control,
    filled: () => control.value.trim() !== "",
    read(complain) {
      const text = control.value.trim().replace(/^(-?)\.(?=\d)/, "$10.");
      if (!syntax.test(text)) {
        complain(schema.type === "integer" ? "Must be a whole number." : "Must be a number.");
        return JSON.stringify(text);
      }
      checkBounds(schema, text, complain);
      return text;
    },
  };
}

/** @type {(schema: Schema) => {json: string, title: string}[]} */
function choicesOf(schema) {
  const values = schema.type === "boolean" ? [true, false] : asList(schema.enum);
  return values.map((value, i) => ({ json: stringify(value), title: asText(asList(schema.enumNames)[i]) || asText(value) || stringify(value) }));
}

/** @type {(schema: Schema, value: unknown) => Input} */
function choiceInput(schema, value) {
  const control = html("select", {}, html("option", { value: "" }, "—"), ...choicesOf(schema).map(({ json, title }) => html("option", { value: json }, title)));
  if (value !== undefined) control.value = stringify(value);
  return {
    element: control,
    filled: () => control.value !== "",
    read(complain) {
      if (!control.value) complain("Choose one.");
      return control.value || "null";
    },
  };
}

/** @type {(schema: Schema, item: Schema, value: unknown) => Input} */
function checkboxesInput(schema, item, value) {
  const chosen = asList(value).map((choice) => stringify(choice));
  const choices = choicesOf(item);
  const boxes = choices.map(({ json }) => html("input", { type: "checkbox", value: json, ...(chosen.includes(json) && { checked: "" }) }));
  return {
    element: html("div", { class: "choices" }, ...boxes.map((box, i) => html("label", {}, box, choices[i].title))),
    filled: () => boxes.some((box) => box.checked),
    read(complain) {
      const items = boxes.filter((box) => box.checked).map((box) => box.value);
      checkBounds(schema, items.length, complain);
      return `[${items.join(",")}]`;
    },
  };
}

/** @type {(content: HTMLElement[], remove: () => void) => HTMLElement} */
function removableRow(content, remove) {
  const control = button(["×"], remove);
  control.ariaLabel = control.title = "Remove";
  return html("div", { class: "row" }, ...content, control);
}

/** @type {(schema: Schema, value: unknown, place: Place) => Input} */
function listInput(schema, value, place) {
  const tuple = asList(schema.prefixItems ?? schema.items);
  const rest = Array.isArray(schema.items) ? schema.additionalItems : schema.items;
  const [item, ...others] = alternatives(rest, place.root);
  const isSet = !tuple.length && !others.length && item.type === "enum" && asList(item.enum).length <= 20;
  if (isSet) return checkboxesInput(schema, item, value);

  const most = Math.min(rest === false ? tuple.length : Infinity, schema.maxItems instanceof Numeral ? Number(schema.maxItems.text) : Infinity);
  /** @type {{field: Field, row: HTMLElement, name: Text}[]} */
  const items = [];
  const add = button(["Add an item"], () => focusFirst(addItem(undefined, onRequest(place))));
  const element = html("div", { class: "group" }, add);
  const renumber = () => {
    items.forEach(({ name }, i) => (name.data = `Item ${i + 1}`));
    add.disabled = items.length >= most;
  };
  /** @type {(value: unknown, place: Place) => HTMLElement} */
  const addItem = (value, place) => {
    const name = new Text();
    const field = newField(name, items.length < tuple.length ? tuple[items.length] : rest, "item", value, place);
    const row = removableRow([field.element], () => {
      // A tuple's items cannot move up, since each position has its own schema.
      const i = items.findIndex((item) => item.row === row);
      for (const removed of items.splice(i, i < tuple.length ? Infinity : 1)) removed.row.remove();
      renumber();
      add.focus();
    });
    items.push({ field, row, name });
    add.before(row);
    renumber();
    return row;
  };
  for (const initial of asList(value)) addItem(initial, place);
  return {
    element,
    filled: () => items.length > 0,
    read(complain) {
      const values = items.map(({ field }) => field.read());
      checkBounds(schema, values.length, complain);
      if (schema.uniqueItems === true && new Set(values).size < values.length) complain("Must have no repeats.");
      return `[${values.join(",")}]`;
    },
  };
}

/** Has a field for each property, and takes further ones if the schema is for a map. @type {(schema: Schema, value: unknown, place: Place) => Input} */
function objectInput(schema, value, place) {
  const given = new Map(Object.entries(asObject(value)));
  const inner = { ...place, ancestors: [...place.ancestors, schema.properties] };
  const members = Object.entries(asObject(schema.properties)).filter(([, property]) => property !== false).map(([name, property]) => {
    const need = asList(schema.required).includes(name) ? "required" : "optional";
    return { name: () => name, field: newField(name, property, need, given.get(name), inner) };
  });
  const declared = members.length;
  const element = html("div", { class: "group" }, ...members.map(({ field }) => field.element));

  const further = Object.values(asObject(schema.patternProperties))[0] ?? schema.additionalProperties ?? !schema.properties;
  const add = button(["Add a key"], () => focusFirst(addMember("", undefined, onRequest(inner))));
  /** @type {(name: string, value: unknown, place: Place) => HTMLElement} */
  const addMember = (name, value, place) => {
    const key = newField("Key", { type: "string" }, "item", name, place);
    const member = { name: () => JSON.parse(key.read() ?? '""'), field: newField("Value", further, "item", value, place) };
    const row = removableRow([key.element, member.field.element], () => {
      members.splice(members.indexOf(member), 1);
      row.remove();
      add.focus();
    });
    members.push(member);
    add.before(row);
    return row;
  };
  if (further) {
    element.append(add);
    for (const [name, initial] of given) if (!Object.hasOwn(asObject(schema.properties), name)) addMember(name, initial, inner);
  }
  return {
    element,
    filled: () => members.length > declared || members.some(({ field }) => field.filled()),
    read(complain) {
      const entries = members.map(({ name, field }) => [name(), field.read()]).filter(([, json]) => json !== undefined);
      checkBounds(schema, entries.length, complain);
      if (new Set(entries.map(([name]) => name)).size < entries.length) complain("Must not have a key twice.");
      return `{${entries.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
    },
  };
}

/** Stands for an object's fields until they are asked for. @type {(make: () => Input) => Input} */
function deferredInput(make) {
  /** @type {Input | undefined} */
  let input;
  const add = button(["Fill in"], () => {
    input = make();
    element.replaceChildren(removableRow([input.element], () => {
      input = undefined;
      element.replaceChildren(add);
      add.focus();
    }));
    focusFirst(element);
  });
  const element = html("div", { class: "deferred" }, add);
  return {
    element,
    filled: () => input !== undefined,
    read(complain) {
      if (!input) complain("Fill this in.");
      return input?.read(complain) ?? "{}";
    },
  };
}

/** Names an alternative by its title, or by a property that has only one value. @type {(schema: Schema) => string} */
function nameOf(schema) {
  const properties = Object.entries(asObject(schema.properties));
  const tag = properties.map(([, property]) => asText(asObject(property).const)).find(Boolean);
  const names = properties.slice(0, 3).map(([name]) => name).join(", ");
  return asText(schema.title) || tag || (names ? `object with ${names}` : schema.type === "enum" ? "choice" : asText(schema.type));
}

/** @type {(schemas: Schema[], value: unknown, place: Place) => Input} */
function unionInput(schemas, value, place) {
  const kind = html("select", { "aria-label": "Kind of value" }, ...schemas.map((schema) => html("option", {}, nameOf(schema))));
  const slot = html("div", {});
  /** @type {(value: unknown, place: Place) => Input} */
  const show = (value, place) => {
    const schema = schemas[kind.selectedIndex];
    const shown = inputFor(schema, value, place);
    shown.element.ariaLabel = "Value";
    slot.replaceChildren(shown.element, html("small", { class: "muted" }, rules(schema).join(" · ")));
    return shown;
  };
  kind.selectedIndex = value === undefined ? 0 : Math.max(schemas.findIndex((schema) => isKindOf(value, schema)), 0);
  let input = show(value, place);
  kind.addEventListener("change", () => (input = show(undefined, onRequest(place))));
  return { element: html("div", { class: "union" }, kind, slot), filled: () => input.filled(), read: (complain) => input.read(complain) };
}

/** @type {(schema: Schema, value: unknown, place: Place) => Input} */
function inputFor(schema, value, place) {
  switch (schema.type) {
    case "string":
      return textInput(schema, value);
    case "integer":
    case "number":
      return numberInput(schema, value);
    case "array":
      return listInput(schema, value, place);
    case "object": {
      const repeats = isObject(schema.properties) && place.ancestors.includes(schema.properties);
      const waits = place.budget.fields <= 0 || (!isObject(value) && (place.ancestors.length >= maxDepth || repeats));
      return waits ? deferredInput(() => objectInput(schema, value, onRequest(place))) : objectInput(schema, value, place);
    }
    default:
      return choiceInput(schema.type === "null" ? { enum: [null] } : schema, value);
  }
}

/**
 * @param {string | Text} name
 * @param {unknown} schema
 * @param {"required" | "optional" | "item"} need an item is there because the user added it, and may be empty
 * @param {unknown} value what to start with, in place of the default
 * @param {Place} place
 * @returns {Field}
 */
function newField(name, schema, need, value, place) {
  place.budget.fields--;
  const { title, description, default: fallback } = annotations(schema, place.root);
  const all = alternatives(schema, place.root);
  const kinds = all.some((kind) => kind.type !== "null") ? all.filter((kind) => kind.type !== "null") : all;
  const onlyChoice = need !== "optional" && asList(kinds[0].enum).length === 1 && all.length === 1 ? asList(kinds[0].enum)[0] : undefined;
  // A schema that refers to itself could have defaults without end.
  const takesDefault = !place.optional && place.budget.fields > 0;
  const initial = value !== undefined ? value : takesDefault ? (fallback ?? onlyChoice) : undefined;
  const inner = { ...place, optional: place.optional || (need === "optional" && !isObject(initial)) };
  // An item that the user has added is wanted at once, even within one like it.
  const start = initial ?? (need === "item" && kinds[0].type === "object" ? {} : undefined);
  const input = kinds.length > 1 ? unionInput(kinds, start, inner) : inputFor(kinds[0], start, inner);

  const id = `field-${++lastID}`;
  const isNull = html("input", { type: "checkbox", ...(value === null && { checked: "" }) });
  const nullable = kinds.length < all.length;
  input.element.hidden = nullable && isNull.checked;
  isNull.addEventListener("change", () => (input.element.hidden = isNull.checked));
  const facts = [
    kinds.length === 1 && kinds[0].type !== "enum" ? asText(kinds[0].type) : "",
    need === "required" ? "required" : "",
    ...(kinds.length === 1 ? rules(kinds[0]) : []),
    fallback === undefined ? "" : `default ${stringify(fallback).replace(/^(.{60}).+/, "$1…")}`,
  ];
  // Many generators title a property with its own name.
  const isEcho = asText(title).replace(/\W/g, "").toLowerCase() === String(name).replace(/[\W_]/g, "").toLowerCase();
  const about = [isEcho ? "" : asText(title), asText(description)].filter(Boolean).join(": ");
  const problem = html("p", { class: "problem", role: "alert" });
  const isGroup = input.element instanceof HTMLDivElement;
  Object.assign(input.element, { id }, isGroup && { role: "group" });
  input.element.setAttribute("aria-labelledby", `${id}-name`);
  input.element.setAttribute("aria-describedby", `${id}-facts ${id}-about`);
  const element = html("div", { class: "field" },
    html("div", { class: "heading" },
      html("label", { id: `${id}-name`, for: id }, name),
      html("small", { id: `${id}-facts`, class: "muted" }, facts.filter(Boolean).join(" · ")),
      nullable ? html("label", { class: "null" }, isNull, "null") : ""),
    about && html("p", { id: `${id}-about`, class: "about muted" }, about),
    input.element, problem);
  element.addEventListener("input", () => problem.replaceChildren());

  const filled = () => (nullable && isNull.checked) || input.filled();
  return {
    element,
    filled,
    read() {
      if (nullable && isNull.checked) return "null";
      if (!filled() && need !== "item") {
        if (need === "optional") return undefined;
        const implied = fallback !== undefined ? fallback : onlyChoice;
        if (implied !== undefined) return stringify(implied);
        if (!isGroup || (kinds.length > 1 && !input.element.querySelector(".group"))) {
          problem.replaceChildren(nullable ? "This is required, though it may be null." : "This is required.");
          return undefined;
        }
      }
      return input.read((text) => problem.replaceChildren(text));
    },
  };
}

/**
 * Makes the fields for an object, which can also be edited as JSON, for what fields cannot say.
 * read gives the object as JSON, or shows what is wrong and gives nothing.
 * @type {(root: Schema) => {element: HTMLElement, asJSON: HTMLElement, read: () => string | undefined}}
 */
export function schemaForm(root) {
  const place = { root, ancestors: [], budget: { fields: maxFields }, optional: false };
  const objects = alternatives(root, root).filter((kind) => kind.type === "object");
  const input = objects.length > 1 ? unionInput(objects, undefined, place) : objectInput(objects[0] ?? {}, undefined, place);
  const text = html("textarea", { rows: 8, spellcheck: "false", "aria-label": "JSON", hidden: "" });
  const problem = html("p", { class: "problem", role: "alert" });
  const element = html("div", { class: "fields" }, input.element, text, problem);
  const clearProblems = () => element.querySelectorAll(".problem").forEach((old) => old.replaceChildren());

  const toggle = html("input", { type: "checkbox" });
  let copied = ""; // what the fields held when the text was last made from them
  toggle.addEventListener("change", () => {
    const entered = input.read(() => {});
    if (toggle.checked && entered !== copied) text.value = indented(parse((copied = entered)));
    clearProblems();
    text.hidden = !toggle.checked;
    input.element.hidden = toggle.checked;
  });
  const readText = () => {
    try {
      if (!isObject(JSON.parse(text.value))) problem.replaceChildren("Must be a JSON object.");
    } catch (error) {
      problem.replaceChildren(`This is not JSON: ${/** @type {Error} */ (error).message}`);
    }
    return text.value;
  };
  return {
    element,
    asJSON: html("label", { class: "as-json" }, toggle, "Edit as JSON"),
    read() {
      clearProblems();
      const json = toggle.checked ? readText() : input.read((words) => problem.replaceChildren(words));
      const first = element.querySelector(".problem:not(:empty)");
      if (!first?.parentElement) return json;
      if (toggle.checked) text.focus();
      else focusFirst(first.parentElement);
      return undefined;
    },
  };
}
