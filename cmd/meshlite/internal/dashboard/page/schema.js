// Works out what a JSON Schema allows, as far as a form needs to know. The tool has the last word.

import { asList, asObject, asText, isObject, Numeral, stringify } from "./json.js";

/** A schema may refer to itself, so this bounds how many others are merged into one. */
const maxMerges = 64;

const everyType = ["string", "number", "boolean", "object", "array", "null"];

/** Finds what a $ref within the schema points to. Any other allows anything. @type {(reference: string, root: Schema) => unknown} */
function lookUp(reference, root) {
  if (reference !== "#" && !reference.startsWith("#/")) {
    const definitions = Object.values({ ...asObject(root.definitions), ...asObject(root.$defs) }).map(asObject);
    return [root, ...definitions].find((schema) => schema.$id === reference || `#${asText(schema.$anchor)}` === reference);
  }
  /** @type {unknown} */
  let target = root;
  try {
    for (const part of decodeURIComponent(reference).split("/").slice(1)) {
      const key = part.replaceAll("~1", "/").replaceAll("~0", "~");
      target = Array.isArray(target) ? target[Number(key)] : asObject(target)[key];
    }
  } catch {
    return undefined; // The reference is not well encoded.
  }
  return target;
}

/** Gives a schema with the properties of both, and otherwise the keywords of the second first. @type {(base: Schema, more: Schema) => Schema} */
function merge(base, more) {
  const merged = { ...base, ...more };
  if (base.required && more.required) merged.required = [...asList(base.required), ...asList(more.required)];
  if (isObject(base.properties) && isObject(more.properties)) {
    const first = base.properties;
    const both = Object.entries(more.properties).map(([name, schema]) => [name, Object.hasOwn(first, name) ? { allOf: [first[name], schema] } : schema]);
    merged.properties = { ...first, ...Object.fromEntries(both) };
  }
  return merged;
}

/**
 * Gives the schemas of which a value must fit one. None has $ref, allOf, anyOf or oneOf at its top,
 * and each has one type, or is an enum. All the listed values are in one enum, titled by enumNames.
 * @type {(schema: unknown, root: Schema) => Schema[]}
 */
export function alternatives(schema, root) {
  let merges = 0;
  /** @type {(schema: Schema) => Schema} */
  const flatten = ({ $ref, allOf, ...own }) => {
    const parts = [...(typeof $ref === "string" ? [lookUp($ref, root)] : []), ...asList(allOf)];
    const within = parts.filter(() => merges++ < maxMerges);
    return [...within.map((part) => flatten(asObject(part))), own].reduce(merge, {});
  };
  /** @type {(schema: unknown, depth: number) => Schema[]} */
  const expand = (schema, depth) => {
    const { anyOf, oneOf, ...rest } = flatten(asObject(schema));
    const branches = asList(oneOf ?? anyOf).filter((branch) => !allowsNothing(branch));
    // Branches that only say which properties are required are not worth a choice.
    const isRule = branches.every((branch) => Object.keys(asObject(branch)).join() === "required");
    if (isRule || depth > 3 || merges > maxMerges) return splitByType(rest);
    const { title, description, ...shared } = rest;
    return branches.flatMap((branch) => expand(merge(shared, flatten(asObject(branch))), depth + 1));
  };
  return gatherEnums(expand(schema, 0));
}

/** zod 3 writes an optional value as a choice between this and the value. @type {(schema: unknown) => boolean} */
const allowsNothing = (schema) => schema === false || stringify(asObject(schema).not ?? null) === "{}";

/** A title that several types share would not tell them apart. @type {(schema: Schema) => Schema[]} */
function splitByType(schema) {
  const types = typesOf(schema);
  const isShared = types.filter((type) => type !== "null").length > 1;
  return types.map((type) => ({ ...schema, type, title: isShared ? "" : schema.title }));
}

/** Gives a schema's title, description and default, which may be behind a $ref or beside null. @type {(schema: unknown, root: Schema) => Schema} */
export function annotations(schema, root) {
  const branches = asList(asObject(schema).anyOf).map(asObject).filter((branch) => branch.type !== "null" && !allowsNothing(branch));
  const own = { ...(branches.length === 1 && branches[0]), ...asObject(schema) };
  const reference = own.$ref ?? asObject(asList(own.allOf)[0]).$ref;
  const { title, ...referred } = typeof reference === "string" ? asObject(lookUp(reference, root)) : {};
  return { ...referred, ...own };
}

/** @type {(schema: Schema) => string[]} */
function typesOf(schema) {
  if ("const" in schema || Array.isArray(schema.enum)) return ["enum"];
  const named = [schema.type].flat().map(asText).filter((type) => type === "integer" || everyType.includes(type));
  if (named.length) return named;
  if (schema.properties || schema.additionalProperties) return ["object"];
  return schema.items || schema.prefixItems ? ["array"] : everyType;
}

/** @type {(schemas: Schema[]) => Schema[]} */
function gatherEnums(schemas) {
  const enums = schemas.filter((schema) => schema.type === "enum");
  if (!enums.length) return schemas;
  const values = enums.flatMap((schema) => ("const" in schema ? [schema.const] : asList(schema.enum)));
  const titles = enums.flatMap((schema) =>
    "const" in schema ? [enums.length > 1 ? schema.title : ""] : asList(schema.enum).map((_, i) => asList(schema.enumNames)[i]));
  return [{ type: "enum", enum: values, enumNames: titles }, ...schemas.filter((schema) => schema.type !== "enum")];
}

/** Reports whether a value is of an alternative's kind. @type {(value: unknown, schema: Schema) => boolean} */
export function isKindOf(value, schema) {
  if (schema.type === "enum") return asList(schema.enum).some((choice) => stringify(choice) === stringify(value));
  if (value instanceof Numeral) return schema.type === "number" || schema.type === "integer";
  return schema.type === (Array.isArray(value) ? "array" : value === null ? "null" : typeof value);
}

/** Compares integers exactly, however large. @type {(a: string, b: string) => number} */
function compare(a, b) {
  return [a, b].every((text) => /^-?\d+$/.test(text)) ? Number(BigInt(a) - BigInt(b)) : Number(a) - Number(b);
}

/** @typedef {{words: string, allows: (measure: string) => boolean}} Bound */

/** @type {[keyword: string, words: string, unit: string, allows: (order: number) => boolean][]} */
const keywords = [
  ["minimum", "at least", "", (order) => order >= 0],
  ["exclusiveMinimum", "above", "", (order) => order > 0],
  ["maximum", "at most", "", (order) => order <= 0],
  ["exclusiveMaximum", "below", "", (order) => order < 0],
  ["minLength", "at least", "character", (order) => order >= 0],
  ["maxLength", "at most", "character", (order) => order <= 0],
  ["minItems", "at least", "item", (order) => order >= 0],
  ["maxItems", "at most", "item", (order) => order <= 0],
  ["minProperties", "at least", "key", (order) => order >= 0],
  ["maxProperties", "at most", "key", (order) => order <= 0],
];

const units = new Map(Object.entries({ number: "", integer: "", string: "character", array: "item", object: "key" }));

/** Gives an alternative's bounds on a number, or on the length of anything else. @type {(schema: Schema) => Bound[]} */
export function bounds(schema) {
  const limits = { ...schema };
  // In draft 4, a flag makes the plain bound exclusive.
  if (schema.exclusiveMinimum === true) Object.assign(limits, { exclusiveMinimum: schema.minimum, minimum: undefined });
  if (schema.exclusiveMaximum === true) Object.assign(limits, { exclusiveMaximum: schema.maximum, maximum: undefined });
  return keywords.flatMap(([keyword, words, unit, allows]) => {
    const limit = limits[keyword];
    if (!(limit instanceof Numeral) || unit !== units.get(asText(schema.type))) return [];
    const noun = unit && ` ${unit}${limit.text === "1" ? "" : "s"}`;
    return [{ words: `${words} ${limit.text}${noun}`, allows: (/** @type {string} */ measure) => allows(compare(measure, limit.text)) }];
  });
}

/**
 * Words all that an alternative asks of a value. The form checks only the bounds: a pattern is
 * in its author's dialect, and could take for ever to match.
 * @type {(schema: Schema) => string[]}
 */
export function rules(schema) {
  return [
    ...bounds(schema).map((bound) => bound.words),
    schema.multipleOf instanceof Numeral ? `a multiple of ${schema.multipleOf.text}` : "",
    schema.uniqueItems === true ? "no repeats" : "",
    asText(schema.format),
    asText(schema.pattern) && `matches ${schema.pattern}`,
  ].filter(Boolean);
}
