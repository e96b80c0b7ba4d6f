// Registers tools, and checks what goes into them and what comes out.

import { type Output, Status } from "../core/loop.ts";
import { asResult, Result, result, text } from "./content.ts";
import { jsonField } from "./fields.ts";
import type { JSONSchema } from "./jsonschema.ts";
import { register, registry } from "./registry.ts";
import { Continuation } from "./run.ts";
import { type Checked, type Checker, checkerFor, type Schema, type Unchecked } from "./schema.ts";

/** What clients and the node are told of a tool. Without hints, clients assume that it may destroy data and reach anywhere. */
export interface ToolOptions<Input extends Schema | undefined = Schema, Out extends Schema | undefined = Schema> {
  /** What a model reads to decide whether to call it. */
  description?: string;
  /** A name for people to read. */
  title?: string;
  /** The schema of its arguments, an object. They are checked before it runs. Without one it takes any. */
  input?: Input;
  /** The schema of what it returns, which is checked and becomes structured content. */
  output?: Out;

  /** It changes nothing. */
  readOnly?: boolean;
  /** Repeating it changes nothing more. */
  idempotent?: boolean;
  /** It may delete or overwrite. False says that it only adds. */
  destructive?: boolean;
  /** False says that it reaches nothing outside its own data. */
  openWorld?: boolean;
  /** Further members of the definition's `_meta`. */
  meta?: Record<string, unknown>;

  /**
   * Makes each call a run: a task that survives restarts in the middle of its code. Tool calls,
   * requests, questions, signals and long timers are its steps, and none is done twice in silence.
   * The code is ordinary, and may use `Promise.all`, timers, the clock and random numbers.
   *
   * The node executes the tool again from the start each time that it wakes, and answers the steps
   * from their log. So keep heavy computing in a tool of its own, and let a run that has no end
   * return `continueWith`. A run has no folders.
   */
  durable?: boolean;
  /** Gives each value of this argument, a string or a number, a state, a cache and a lock of its own. */
  keyedBy?: string;
  /** Gives each caller a state, a cache and a lock of its own. */
  keyedByCaller?: boolean;
}

type Arguments<Input> = Input extends Schema ? Checked<Input> : Record<string, unknown>;
type Returned<Out> = Out extends Schema ? Frozen<Unchecked<Out>> | Result | Continuation : unknown;

/** A handler's value is inferred as a constant, so that its literals fit an enum. That makes it read-only. */
type Frozen<T> = T extends Date ? T : T extends object ? { readonly [Name in keyof T]: Frozen<T[Name]> } : T;

const hints = ["readOnly", "idempotent", "destructive", "openWorld"] as const;
const optionNames = [
  ...hints,
  "description",
  "title",
  "input",
  "output",
  "meta",
  "durable",
  "keyedBy",
  "keyedByCaller",
];

/**
 * Registers a tool, while the plugin loads.
 *
 * A string that the handler returns becomes text. A whole MCP result, or blocks such as `image` makes,
 * pass unchanged. Any other value becomes structured content. A throw fails the call and rolls back its writes. If it
 * is a HostError, or has one as its `cause`, the call fails with that code.
 */
export function tool<
  const Input extends Schema | undefined = undefined,
  const Out extends Schema | undefined = undefined,
  const Value extends Returned<Out> = Returned<Out>,
>(name: string, options: ToolOptions<Input, Out>, handler: (input: Arguments<Input>) => Value | Promise<Value>): void {
  const site = new Error();
  register(registry.tools, "tool", [name, options, handler], () => {
    checkOptions(name, options);
    const input = checkerFor(options.input ?? { type: "object" }, `the input of the tool "${name}"`);
    const output = options.output && checkerFor(options.output, `the output of the tool "${name}"`, asJSON);
    return {
      site,
      name,
      description: options.description,
      durable: Boolean(options.durable),
      keyedBy: options.keyedBy,
      keyedByCaller: Boolean(options.keyedByCaller),
      define: () => define(name, options, input, output),
      async run(given) {
        const verdict = await input.check(given);
        if (verdict.problem !== undefined) {
          return [Status.failure, `invalid arguments: ${verdict.problem}`];
        }
        const value = await handler(verdict.value as Arguments<Input>);
        return output === undefined ? encodeOutput(value) : encode(await checkOutput(output, value));
      },
    };
  });
}

/** Returns a value as a client will see it: without undefined members, and with dates as strings. */
function asJSON(value: unknown): unknown {
  return JSON.parse(JSON.stringify(value) ?? "null");
}

type AnyOptions = ToolOptions<Schema | undefined, Schema | undefined>;

/** The bundler checks no types, and a misspelt `input` or `durable` must not pass in silence. */
function checkOptions(name: string, options: AnyOptions): void {
  const unknown = Object.keys(options).find((key) => !optionNames.includes(key));
  if (unknown !== undefined) {
    throw new TypeError(`the tool "${name}" has the option "${unknown}", which is not among ${optionNames.join(", ")}`);
  }
  if (options.keyedBy !== undefined && options.keyedByCaller) {
    throw new TypeError(`the tool "${name}" is keyed both by an argument and by its caller`);
  }
}

function define(name: string, options: AnyOptions, input: Checker, output: Checker | undefined): object {
  // MCP wants the type even of a schema that is a choice among objects.
  const inputSchema: JSONSchema = { type: "object", ...input.toJSONSchema("input") };
  if (inputSchema.type !== "object") {
    throw new TypeError("its input must be an object");
  }
  const { keyedBy } = options;
  const names = Object.keys(inputSchema.properties ?? {});
  if (keyedBy === "" || (keyedBy !== undefined && names.length > 0 && !names.includes(keyedBy))) {
    throw new TypeError(`it is keyed by "${keyedBy}", which is not one of its arguments`);
  }
  const outputSchema = output?.toJSONSchema("output");
  return {
    name,
    title: options.title,
    description: options.description,
    inputSchema,
    // Older clients refuse a list in which an output is not an object.
    outputSchema: outputSchema?.type === "object" ? outputSchema : undefined,
    annotations: unlessEmpty(Object.fromEntries(hints.map((hint) => [`${hint}Hint`, options[hint]]))),
    _meta: unlessEmpty({
      ...options.meta,
      "meshlite/durable": options.durable ? true : undefined,
      "meshlite/keyedBy": keyedBy,
      "meshlite/keyedByCaller": options.keyedByCaller ? true : undefined,
    }),
  };
}

function unlessEmpty(members: object): object | undefined {
  return Object.values(members).some((value) => value !== undefined) ? members : undefined;
}

/** Returns what a tool gave, as its schema has made it. */
async function checkOutput(output: Checker, value: unknown): Promise<unknown> {
  if (value instanceof Continuation) {
    return value;
  }
  const given = asResult(value)?.toJSON();
  if (given?.isError) {
    return result(given);
  }
  // Without structured content it is the output itself, which happens to have a member named "content".
  const whole = value instanceof Result || given?.structuredContent !== undefined ? given : undefined;
  const verdict = await output.check(whole === undefined ? value : whole.structuredContent);
  if (verdict.problem !== undefined) {
    throw new Error(`the tool's result does not fit its output schema: ${verdict.problem}`);
  }
  if (whole !== undefined) {
    return result({ ...whole, structuredContent: verdict.value });
  }
  return typeof verdict.value === "string"
    ? result({ content: [text(verdict.value)], structuredContent: verdict.value })
    : verdict.value;
}

/** Returns the value of a tool that has no output schema as the ABI's status and output. */
export function encodeOutput(value: unknown): Output {
  return encode(asResult(value) ?? value);
}

function encode(value: unknown): Output {
  if (typeof value === "string" || value === undefined) {
    return [Status.text, value ?? ""];
  }
  if (value instanceof Continuation) {
    return [Status.continue, value.encodedArguments];
  }
  return [value instanceof Result ? Status.result : Status.structured, jsonField(value, "the tool's result")];
}
