// Turns values into text for the console, in the notation that Node uses.

import { native } from "../core/native.ts";

const defaultDepth = 2;
const maxItems = 100;
const lineWidth = 80;

const customInspect = Symbol.for("nodejs.util.inspect.custom");

function quote(text: string): string {
  const mark = ["'", '"', "`"].find((candidate) => !text.includes(candidate)) ?? "'";
  const escaped = JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"');
  return mark + escaped.replaceAll(mark, `\\${mark}`) + mark;
}

function inspectPrimitive(value: unknown): string {
  if (typeof value === "string") {
    return quote(value);
  }
  if (typeof value === "bigint") {
    return `${value}n`;
  }
  return Object.is(value, -0) ? "-0" : String(value);
}

/** Returns the text of an object that is shown as a whole, rather than as a list of members. */
function inspectOpaque(value: object): string | undefined {
  if (typeof value === "function") {
    if (Function.prototype.toString.call(value).startsWith("class")) {
      return `[class ${value.name || "(anonymous)"}]`;
    }
    return `[${value.constructor?.name ?? "Function"}${value.name ? `: ${value.name}` : " (anonymous)"}]`;
  }
  if (value instanceof Error) {
    return `${String(value)}\n${native.locate(String(value.stack ?? ""))}`.trimEnd();
  }
  if (value instanceof Date) {
    return Number.isNaN(value.getTime()) ? "Invalid Date" : value.toISOString();
  }
  return value instanceof RegExp ? String(value) : undefined;
}

function inspectProperty(owner: object, key: string | symbol, show: (value: unknown) => string): string {
  const { value, get, set } = Object.getOwnPropertyDescriptor(owner, key) ?? {};
  const accessors = [get && "Getter", set && "Setter"].filter(Boolean).join("/");
  const text = accessors === "" ? show(value) : `[${accessors}]`;
  if (typeof key === "symbol") {
    return `[${String(key)}]: ${text}`;
  }
  return `${/^[a-z_]\w*$/i.test(key) ? key : quote(key)}: ${text}`;
}

function inspectItems<Item>(items: Iterable<Item>, size: number, show: (item: Item) => string): string[] {
  const texts: string[] = [];
  for (const item of items) {
    if (texts.length === maxItems) {
      const left = size - maxItems;
      return [...texts, `... ${left} more item${left === 1 ? "" : "s"}`];
    }
    texts.push(show(item));
  }
  return texts;
}

function layOut(opening: string, entries: string[], closing: string, level: number): string {
  if (entries.length === 0) {
    return opening + closing;
  }
  const line = `${opening} ${entries.join(", ")} ${closing}`;
  if (line.length + 2 * level + 8 <= lineWidth && !line.includes("\n")) {
    return line;
  }
  return `${opening}\n  ${entries.join(",\n").replaceAll("\n", "\n  ")}\n${closing}`;
}

function inspectObject(value: object, depth: number, parents: object[]): string {
  const show = (member: unknown): string => inspect(member, depth, [...parents, value]);
  const name: string = Object.getPrototypeOf(value)?.constructor?.name ?? "[Object: null prototype]";
  const opaque = inspectOpaque(value);
  if (parents.length > depth) {
    return opaque ?? (name.startsWith("[") ? name : `[${name}]`);
  }
  if (Array.isArray(value) || (ArrayBuffer.isView(value) && !(value instanceof DataView))) {
    const list = value as unknown[];
    const opening = name === "Array" ? "[" : `${name}(${list.length}) [`;
    return layOut(opening, inspectItems(list, list.length, show), "]", parents.length);
  }
  if (value instanceof Map || value instanceof Set) {
    const entries =
      value instanceof Map
        ? inspectItems(value, value.size, ([key, item]) => `${show(key)} => ${show(item)}`)
        : inspectItems(value, value.size, show);
    return layOut(`${name}(${value.size}) {`, entries, "}", parents.length);
  }
  const isShown = (key: string | symbol): boolean =>
    Object.prototype.propertyIsEnumerable.call(value, key) || (key === "cause" && value instanceof Error);
  const entries = Reflect.ownKeys(value)
    .filter(isShown)
    .map((key) => inspectProperty(value, key, show));
  if (opaque !== undefined && entries.length === 0) {
    return opaque;
  }
  const heading = opaque ?? name;
  return layOut(heading === "Object" ? "{" : `${heading} {`, entries, "}", parents.length);
}

/** Returns a value as text, with objects opened to a depth. */
export function inspect(value: unknown, depth = defaultDepth, parents: object[] = []): string {
  if (value === null || (typeof value !== "object" && typeof value !== "function")) {
    return inspectPrimitive(value);
  }
  if (parents.includes(value)) {
    return "[Circular]";
  }
  const custom: unknown = Reflect.get(value, customInspect);
  const shown: unknown = typeof custom === "function" ? custom.call(value, depth - parents.length, {}) : value;
  if (shown === value) {
    return inspectObject(value, depth, parents);
  }
  return typeof shown === "string" ? shown : inspect(shown, depth, parents);
}

function substitute(letter: string, value: unknown): string {
  switch (letter) {
    case "s":
      return typeof value === "string" ? value : inspect(value, 0);
    case "d":
      return inspect(typeof value === "bigint" ? value : Number(value));
    case "i":
      return inspect(typeof value === "bigint" ? value : Number.parseInt(String(value), 10));
    case "f":
      return inspect(Number.parseFloat(String(value)));
    case "j":
      return String(JSON.stringify(value));
    case "c":
      return "";
    default:
      return inspect(value);
  }
}

/** Joins the arguments of `console.log`. The first may hold placeholders such as `%s`. */
export function format(values: unknown[]): string {
  const [first, ...rest] = values;
  const show = (value: unknown): string => (typeof value === "string" ? value : inspect(value));
  if (typeof first !== "string" || rest.length === 0) {
    return values.map(show).join(" ");
  }
  const filled = first.replace(/%([sdifjoOc%])/g, (placeholder, letter: string) => {
    if (letter === "%") {
      return "%";
    }
    return rest.length === 0 ? placeholder : substitute(letter, rest.shift());
  });
  return [filled, ...rest.map(show)].join(" ");
}
