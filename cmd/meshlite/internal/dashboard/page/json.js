// Reads and writes JSON without rounding its numbers.

/** A JSON number, as it was written. */
export class Numeral {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }
}

/** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
const keepNumber = (_, value, context) => (typeof value === "number" ? new Numeral(context?.source ?? String(value)) : value);

/** Gives a Numeral for each number. @type {(text: string) => unknown} */
export const parse = (text) => JSON.parse(text, keepNumber);

/**
 * @param {unknown} value
 * @returns {value is Record<string, unknown>}
 */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof Numeral);
}

/** @type {(value: unknown) => Record<string, unknown>} */
export const asObject = (value) => (isObject(value) ? value : {});

/** @type {(value: unknown) => unknown[]} */
export const asList = (value) => (Array.isArray(value) ? value : []);

/** @type {(value: unknown) => string} */
export const asText = (value) => (typeof value === "string" ? value : "");

/** Writes one line, or with a margin to start from, indented lines. @type {(value: unknown, margin?: string) => string} */
export function stringify(value, margin) {
  if (value instanceof Numeral) return value.text;
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  const inner = margin === undefined ? undefined : `${margin}  `;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Array.isArray(value)
    ? value.map((item) => stringify(item, inner))
    : Object.entries(value).map(([name, member]) => `${JSON.stringify(name)}:${inner ? " " : ""}${stringify(member, inner)}`);
  if (!inner || !parts.length) return open + parts.join(",") + close;
  return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${margin}${close}`;
}

/** @type {(value: unknown) => string} */
export const indented = (value) => stringify(value, "");
