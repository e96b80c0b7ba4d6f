// The two kinds of schema that the kit takes, and the types that they stand for.

import { isObject } from "./fields.ts";
import { checkKeywords, findIssues, type Issue, isZod3, type JSONSchema } from "./jsonschema.ts";

type Converter = (options: { readonly target: "draft-2020-12" }) => Record<string, unknown>;

interface StandardIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type StandardResult =
  { readonly value: unknown; readonly issues?: undefined } | { readonly issues: readonly StandardIssue[] };

/** What the kit uses of Standard Schema and of its JSON Schema extension. */
interface StandardSchema {
  readonly "~standard": {
    readonly validate: (value: unknown) => StandardResult | Promise<StandardResult>;
    readonly jsonSchema: { readonly input: Converter; readonly output: Converter };
  };
}

/** A JSON Schema, or a schema of zod 4.2 or later, or of another library that has Standard JSON Schema. */
export type Schema = StandardSchema | JSONSchema;

type StandardTypes<Input, Output> = {
  readonly "~standard": { readonly types?: { readonly input: Input; readonly output: Output } | undefined };
};

/** The type of a value that has passed a schema. */
export type Checked<S> = S extends StandardTypes<unknown, infer Output> ? Output : FromJSONSchema<S>;

/** The type of a value that may be given to a schema. */
export type Unchecked<S> = S extends StandardTypes<infer Input, unknown> ? Input : FromJSONSchema<S>;

type FromJSONSchema<S> = S extends { const: infer Value }
  ? Value
  : S extends { enum: readonly (infer Value)[] }
    ? Value
    : S extends { type: infer Names }
      ? FromTypeName<Names extends readonly (infer Name)[] ? Name : Names, S>
      : S extends { anyOf: readonly (infer Choice)[] } | { oneOf: readonly (infer Choice)[] }
        ? FromJSONSchema<Choice>
        : unknown;

type FromTypeName<Name, S> = Name extends keyof Scalars
  ? Scalars[Name]
  : Name extends "array"
    ? FromArray<S>
    : Name extends "object"
      ? FromObject<S>
      : unknown;

interface Scalars {
  string: string;
  number: number;
  integer: number;
  boolean: boolean;
  null: null;
}

type FromArray<S> = S extends { prefixItems: unknown } | { items: readonly unknown[] }
  ? unknown[]
  : S extends { items: infer Item }
    ? FromJSONSchema<Item>[]
    : unknown[];

type FromObject<S> = S extends { properties: infer Properties }
  ? FromProperties<Properties, S extends { required: readonly (infer Name)[] } ? Name : never>
  : Record<string, S extends { additionalProperties: infer Value } ? FromJSONSchema<Value> : unknown>;

type FromProperties<Properties, Required> = Flat<
  { -readonly [Name in keyof Properties & Required]: FromJSONSchema<Properties[Name]> } & {
    -readonly [Name in Exclude<keyof Properties, Required>]?: FromJSONSchema<Properties[Name]>;
  }
>;

/** Has an editor show an intersection as one object. */
type Flat<T> = { [Name in keyof T]: T[Name] } & {};

/** A value that has passed a schema, or else what is wrong with it. */
export type Verdict = { readonly value: unknown; readonly problem?: undefined } | { readonly problem: string };

/** Either kind of schema, ready for use. */
export interface Checker {
  check(value: unknown): Promise<Verdict>;
  /** Returns the JSON Schema of the values that it takes, or of those that it gives. */
  toJSONSchema(side: "input" | "output"): JSONSchema;
}

/** Bounds the issues that one message shows. */
const maxIssues = 10;

/**
 * Throws if the schema cannot be used, with `what` as its name. A JSON Schema is for JSON's values
 * only, so `toJSON` must convert any others.
 */
export function checkerFor(schema: Schema, what: string, toJSON = (value: unknown): unknown => value): Checker {
  if (isZod3(schema)) {
    throw new TypeError(
      `${what} is a schema of zod 3, which cannot give its JSON Schema: use zod 4.2 or later, ` +
        'or pass zodToJsonSchema(schema), from the package "zod-to-json-schema"',
    );
  }
  if (isStandard(schema)) {
    return standardChecker(schema, what);
  }
  if (!isObject(schema)) {
    throw new TypeError(`${what} is neither a JSON Schema object nor a schema of a library such as zod`);
  }
  checkKeywords(schema, what);
  return {
    async check(value) {
      const issues = findIssues(schema, toJSON(value), maxIssues + 1);
      return issues.length === 0 ? { value } : { problem: describeIssues(issues) };
    },
    toJSONSchema: () => schema,
  };
}

function isStandard(schema: Schema): schema is StandardSchema {
  return (schema as StandardSchema | undefined)?.["~standard"] !== undefined;
}

function standardChecker(schema: StandardSchema, what: string): Checker {
  const standard = schema["~standard"];
  if (standard.jsonSchema === undefined) {
    // The "zod/v4" of zod 3.25 is like this, and so is "zod/mini".
    const cure =
      "_zod" in schema
        ? 'import z from "zod" 4.2 or later, or pass z.toJSONSchema(schema, { io: "input" })'
        : "convert it to JSON Schema first";
    throw new TypeError(`${what} cannot give its JSON Schema: ${cure}`);
  }
  return {
    async check(value) {
      const verdict = await standard.validate(value);
      if (verdict.issues === undefined) {
        return { value: verdict.value };
      }
      const issues = verdict.issues.slice(0, maxIssues + 1).map(({ message, path = [] }) => ({
        message,
        path: path.map((step) => (typeof step === "object" ? step.key : step)),
      }));
      return { problem: describeIssues(issues) };
    },
    toJSONSchema(side) {
      // MCP's default dialect is this one, and older clients refuse a schema that names it.
      const { $schema: _, ...converted } = standard.jsonSchema[side]({ target: "draft-2020-12" });
      return converted;
    },
  };
}

function describeIssues(issues: readonly Issue[]): string {
  const lines = issues.slice(0, maxIssues).map(({ path, message }) => {
    const steps = path.map((step) => (typeof step === "number" ? `[${step}]` : `.${String(step)}`));
    return path.length === 0 ? message : `${steps.join("").replace(/^\./, "")}: ${message}`;
  });
  return lines.join("; ") + (issues.length > maxIssues ? "; and more" : "");
}
