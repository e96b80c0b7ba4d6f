// Checks values against JSON Schema 2020-12. The host has a library for this, but a schema can make
// checking take exponential time, so it is done here, within the call's limits.

import { isObject } from "./fields.ts";

type TypeName = "string" | "number" | "integer" | "boolean" | "null" | "array" | "object";
type Subschema = JSONSchema | boolean;
type Subschemas = { readonly [name: string]: Subschema };

/** A schema of JSON Schema 2020-12. Keywords such as `format` and `default` only inform the caller. */
export interface JSONSchema {
  readonly type?: TypeName | readonly TypeName[];
  readonly description?: string;
  readonly enum?: readonly unknown[];
  readonly const?: unknown;

  readonly minimum?: number;
  readonly maximum?: number;
  readonly exclusiveMinimum?: number;
  readonly exclusiveMaximum?: number;
  readonly multipleOf?: number;

  readonly minLength?: number;
  readonly maxLength?: number;
  readonly pattern?: string;

  /** A list is the older drafts' `prefixItems`, after which `additionalItems` applies. */
  readonly items?: Subschema | readonly Subschema[];
  readonly additionalItems?: Subschema;
  readonly prefixItems?: readonly Subschema[];
  readonly minItems?: number;
  readonly maxItems?: number;
  readonly uniqueItems?: boolean;
  readonly contains?: Subschema;
  readonly minContains?: number;
  readonly maxContains?: number;

  readonly properties?: Subschemas;
  readonly patternProperties?: Subschemas;
  readonly additionalProperties?: Subschema;
  readonly propertyNames?: Subschema;
  readonly required?: readonly string[];
  readonly minProperties?: number;
  readonly maxProperties?: number;
  readonly dependentRequired?: { readonly [name: string]: readonly string[] };
  readonly dependentSchemas?: Subschemas;

  readonly allOf?: readonly Subschema[];
  readonly anyOf?: readonly Subschema[];
  readonly oneOf?: readonly Subschema[];
  readonly not?: Subschema;
  readonly if?: Subschema;
  readonly then?: Subschema;
  readonly else?: Subschema;

  /** A place in the same schema, such as `#/$defs/node`. */
  readonly $ref?: string;
  readonly $defs?: Subschemas;

  readonly [keyword: string]: unknown;
}

/** One thing that is wrong with a value, and where in it. */
export interface Issue {
  readonly path: readonly PropertyKey[];
  readonly message: string;
}

const typeTests: Record<TypeName, (value: unknown) => boolean> = {
  string: (value) => typeof value === "string",
  number: Number.isFinite,
  integer: Number.isInteger,
  boolean: (value) => typeof value === "boolean",
  null: (value) => value === null,
  array: Array.isArray,
  object: isObject,
};

/** To ignore one of these would let through what its author meant to refuse. */
const unsupported = ["unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef", "dependencies"];

const holdOne = ["additionalItems", "contains", "additionalProperties", "propertyNames", "not", "if", "then", "else"];
const holdList = ["prefixItems", "allOf", "anyOf", "oneOf"];
const holdByName = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const holdNumber = /^(exclusiveM|m)(in|ax)(imum|Length|Items|Contains|Properties)$|^multipleOf$/;

/** Throws for a mistake in a schema, and for a keyword that `findIssues` would not enforce. */
export function checkKeywords(root: JSONSchema, what: string): void {
  const visited = new Set<unknown>();
  const visit = (schema: unknown, place: string): void => {
    if (typeof schema === "boolean" || visited.has(schema)) {
      return;
    }
    visited.add(schema);
    const mistake = findMistake(root, schema);
    if (mistake !== undefined) {
      throw new TypeError(`${what}, at ${place}: ${mistake}`);
    }
    for (const [keyword, value] of Object.entries(schema as JSONSchema)) {
      if (value === undefined) {
        continue;
      }
      if (keyword === "$ref") {
        visit(resolve(root, value as string), value as string);
      } else if (holdOne.includes(keyword) || (keyword === "items" && !Array.isArray(value))) {
        visit(value, `${place}/${keyword}`);
      } else if (holdList.includes(keyword) || holdByName.includes(keyword) || keyword === "items") {
        for (const [name, member] of Object.entries(value as object)) {
          visit(member, `${place}/${keyword}/${name}`);
        }
      }
    }
  };
  visit(root, "#");
}

/** Looks at one schema's own keywords. */
function findMistake(root: JSONSchema, schema: unknown): string | undefined {
  if (!isObject(schema)) {
    return "a schema must be an object or a boolean";
  }
  if ([schema, ...Object.values(schema)].some(isLibrarySchema)) {
    return "a library's schema is inside a plain object; wrap the whole in z.object()";
  }
  if (Array.isArray(schema.items) && schema.prefixItems !== undefined) {
    return '"items" cannot be a list beside "prefixItems"';
  }
  for (const [keyword, value] of Object.entries(schema)) {
    const mistake = value === undefined ? undefined : findKeywordMistake(root, keyword, value);
    if (mistake !== undefined) {
      return `"${keyword}" ${mistake}`;
    }
  }
  return undefined;
}

/** The JSON Schema that zod derives is no such thing, though it has the member hidden in it. */
function isLibrarySchema(value: unknown): boolean {
  const isDerived = isObject(value) && value.constructor === Object && !Object.keys(value).includes("~standard");
  return isZod3(value) || (isObject(value) && "~standard" in value && !isDerived);
}

/** This knows the versions before 3.24 too, which have no Standard Schema. */
export function isZod3(value: unknown): boolean {
  return isObject(value) && typeof value.safeParse === "function" && "_def" in value && !("_zod" in value);
}

function findKeywordMistake(root: JSONSchema, keyword: string, value: unknown): string | undefined {
  const unless = (holds: boolean, mistake: string): string | undefined => (holds ? undefined : mistake);
  if (unsupported.includes(keyword)) {
    return "is not supported";
  }
  if (holdNumber.test(keyword)) {
    return unless(typeof value === "number", "must be a number");
  }
  if (holdList.includes(keyword) || keyword === "required" || keyword === "enum") {
    return unless(Array.isArray(value), "must be a list");
  }
  switch (keyword) {
    case "type":
      return unless(
        [value].flat().every((name) => Object.hasOwn(typeTests, String(name))),
        `must be among ${Object.keys(typeTests).join(", ")}`,
      );
    case "$ref":
      return unless(resolve(root, String(value)) !== undefined, "must point to a place in the same schema");
    case "pattern":
      return unless(typeof value === "string" && isPattern(value), "must be a regular expression in a string");
    case "patternProperties":
      return unless(isObject(value) && Object.keys(value).every(isPattern), "must have regular expressions as names");
    default:
      return unless(!holdByName.includes(keyword) || isObject(value), "must be an object");
  }
}

function resolve(root: JSONSchema, reference: string): Subschema | undefined {
  const [start, ...steps] = reference.split("/");
  let found: unknown = start === "#" ? root : undefined;
  for (const step of steps) {
    const name = decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~");
    found = Object.getOwnPropertyDescriptor(found ?? {}, name)?.value;
  }
  return found as Subschema | undefined;
}

const patterns = new Map<string, RegExp>();

function compile(pattern: string): RegExp {
  const compiled = patterns.get(pattern) ?? newPattern(pattern);
  patterns.set(pattern, compiled);
  return compiled;
}

/** A pattern from a literal such as /[\w-.]/ may be valid only without the flag "u". */
function newPattern(pattern: string): RegExp {
  try {
    return new RegExp(pattern, "u");
  } catch (thrown) {
    // Without the flag, these escapes would be taken for plain letters.
    if (/\\[pPu]\{/.test(pattern)) {
      throw thrown;
    }
    return new RegExp(pattern);
  }
}

function isPattern(pattern: string): boolean {
  try {
    compile(pattern);
    return true;
  } catch {
    return false;
  }
}

/** Returns a text that is the same for two JSON values exactly if they are equal. */
function canonical(value: unknown): string {
  const sorted = (members: object): object =>
    Object.fromEntries(Object.entries(members).sort(([left], [right]) => (left < right ? -1 : 1)));
  return JSON.stringify(value, (_, member: unknown) => (isObject(member) ? sorted(member) : member));
}

/** Returns up to `limit` things that are wrong with a JSON value. The schema has passed `checkKeywords`. */
export function findIssues(schema: JSONSchema, value: unknown, limit: number): Issue[] {
  const validation = new Validation(schema, limit);
  validation.check(schema, value);
  return validation.issues;
}

class Validation {
  readonly issues: Issue[] = [];
  readonly #root: JSONSchema;
  readonly #limit: number;
  readonly #path: PropertyKey[] = [];

  constructor(root: JSONSchema, limit: number) {
    this.#root = root;
    this.#limit = limit;
  }

  check(schema: Subschema | undefined, value: unknown): void {
    if (schema === undefined || schema === true || this.issues.length >= this.#limit) {
      return;
    }
    if (schema === false) {
      this.#report("is not allowed");
      return;
    }
    const types = [schema.type ?? []].flat();
    if (types.length > 0 && !types.some((name) => typeTests[name](value))) {
      this.#report(`must be of type ${types.join(" or ")}`);
      return;
    }
    this.#checkChoice(schema.enum, value);
    this.#checkChoice(schema.const === undefined ? undefined : [schema.const], value);
    if (typeof value === "number") {
      this.#checkNumber(schema, value);
    } else if (typeof value === "string") {
      this.#checkString(schema, value);
    } else if (Array.isArray(value)) {
      this.#checkArray(schema, value);
    } else if (isObject(value)) {
      this.#checkObject(schema, value);
    }
    this.#checkCombinations(schema, value);
  }

  #report(message: string, ...steps: PropertyKey[]): void {
    if (this.issues.length < this.#limit) {
      this.issues.push({ path: [...this.#path, ...steps], message });
    }
  }

  #checkAt(step: PropertyKey, schema: Subschema | undefined, value: unknown): void {
    this.#path.push(step);
    this.check(schema, value);
    this.#path.pop();
  }

  #fits(schema: Subschema, value: unknown): boolean {
    const trial = new Validation(this.#root, 1);
    trial.check(schema, value);
    return trial.issues.length === 0;
  }

  #checkChoice(choices: readonly unknown[] | undefined, value: unknown): void {
    if (choices !== undefined && !choices.includes(value) && !choices.map(canonical).includes(canonical(value))) {
      this.#report(`must be ${choices.map(canonical).join(" or ")}`);
    }
  }

  #checkCount(count: number, least: number | undefined, most: number | undefined, unit: string): void {
    if (least !== undefined && count < least) {
      this.#report(`must have at least ${least} ${unit}`);
    }
    if (most !== undefined && count > most) {
      this.#report(`must have at most ${most} ${unit}`);
    }
  }

  #checkNumber(schema: JSONSchema, value: number): void {
    if (schema.minimum !== undefined && value < schema.minimum) {
      this.#report(`must be at least ${schema.minimum}`);
    }
    if (schema.maximum !== undefined && value > schema.maximum) {
      this.#report(`must be at most ${schema.maximum}`);
    }
    if (schema.exclusiveMinimum !== undefined && value <= schema.exclusiveMinimum) {
      this.#report(`must be more than ${schema.exclusiveMinimum}`);
    }
    if (schema.exclusiveMaximum !== undefined && value >= schema.exclusiveMaximum) {
      this.#report(`must be less than ${schema.exclusiveMaximum}`);
    }
    if (schema.multipleOf !== undefined) {
      // In binary, 0.3 is not quite three times 0.1.
      const quotient = value / schema.multipleOf;
      const tolerance = Number.isInteger(schema.multipleOf) ? 0 : 2 * Number.EPSILON * Math.abs(quotient);
      if (!(Math.abs(quotient - Math.round(quotient)) <= tolerance)) {
        this.#report(`must be a multiple of ${schema.multipleOf}`);
      }
    }
  }

  #checkString(schema: JSONSchema, value: string): void {
    if (schema.minLength !== undefined || schema.maxLength !== undefined) {
      const codePoints = value.replace(/[\ud800-\udbff][\udc00-\udfff]/g, "_").length;
      this.#checkCount(codePoints, schema.minLength, schema.maxLength, "characters");
    }
    if (schema.pattern !== undefined && !compile(schema.pattern).test(value)) {
      this.#report(`must match the pattern ${schema.pattern}`);
    }
  }

  #checkArray(schema: JSONSchema, items: readonly unknown[]): void {
    this.#checkCount(items.length, schema.minItems, schema.maxItems, "items");
    const [leading, rest] = isList(schema.items)
      ? [schema.items, schema.additionalItems]
      : [schema.prefixItems, schema.items];
    for (const [index, item] of items.entries()) {
      this.#checkAt(index, leading?.[index] ?? rest, item);
    }
    if (schema.uniqueItems && new Set(items.map(canonical)).size < items.length) {
      this.#report("must not have the same item twice");
    }
    const wanted = schema.contains;
    if (wanted !== undefined) {
      const count = items.filter((item) => this.#fits(wanted, item)).length;
      this.#checkCount(count, schema.minContains ?? 1, schema.maxContains, 'items that fit "contains"');
    }
  }

  #checkObject(schema: JSONSchema, members: Record<string, unknown>): void {
    const names = Object.keys(members);
    this.#checkCount(names.length, schema.minProperties, schema.maxProperties, "members");
    this.#checkPresent(schema.required, members);
    for (const name of names) {
      const byPattern = Object.entries(schema.patternProperties ?? {}).filter(([key]) => compile(key).test(name));
      const named = own(schema.properties, name);
      this.#checkAt(name, named ?? (byPattern.length === 0 ? schema.additionalProperties : true), members[name]);
      for (const [, subschema] of byPattern) {
        this.#checkAt(name, subschema, members[name]);
      }
      if (schema.propertyNames !== undefined && !this.#fits(schema.propertyNames, name)) {
        this.#report("is not an allowed name", name);
      }
      this.#checkPresent(own(schema.dependentRequired, name), members);
      this.check(own(schema.dependentSchemas, name), members);
    }
  }

  #checkPresent(names: readonly string[] | undefined, members: object): void {
    for (const name of names ?? []) {
      if (!Object.hasOwn(members, name)) {
        this.#report("is required", name);
      }
    }
  }

  #checkCombinations(schema: JSONSchema, value: unknown): void {
    if (schema.$ref !== undefined) {
      this.check(resolve(this.#root, schema.$ref), value);
    }
    for (const part of schema.allOf ?? []) {
      this.check(part, value);
    }
    if (schema.anyOf !== undefined && !schema.anyOf.some((choice) => this.#fits(choice, value))) {
      this.#report('must fit one of the choices in "anyOf"');
    }
    if (schema.oneOf !== undefined && schema.oneOf.filter((choice) => this.#fits(choice, value)).length !== 1) {
      this.#report('must fit exactly one of the choices in "oneOf"');
    }
    if (schema.not !== undefined && this.#fits(schema.not, value)) {
      this.#report('must not fit the schema in "not"');
    }
    if (schema.if !== undefined) {
      this.check(this.#fits(schema.if, value) ? schema.then : schema.else, value);
    }
  }
}

/** `Array.isArray` does not narrow the type of a list that is read-only. */
function isList(items: JSONSchema["items"]): items is readonly Subschema[] {
  return Array.isArray(items);
}

/** Looks up a caller's name, which may be one that every object inherits. */
function own<Value>(members: { readonly [name: string]: Value } | undefined, name: string): Value | undefined {
  return members !== undefined && Object.hasOwn(members, name) ? members[name] : undefined;
}
