// The blocks of content that MCP has, and the results that hold them.

import { bytesField, isObject } from "./fields.ts";

interface Annotated {
  annotations?: { audience?: ("user" | "assistant")[]; priority?: number; lastModified?: string };
  /** In a model's message, this may hold what the model needs back in its next turn. */
  _meta?: Record<string, unknown>;
}

/** What a resource holds: a text, or bytes in base64. */
export type ResourceContents = { uri: string; mimeType?: string } & ({ text: string } | { blob: string });

/** One block of a result or a message. `data` is in base64. */
export type Content = Annotated &
  (
    | { type: "text"; text: string }
    | { type: "image" | "audio"; data: string; mimeType: string }
    | { type: "resource"; resource: ResourceContents }
    | { type: "resource_link"; uri: string; name: string; title?: string; description?: string; mimeType?: string }
  );

/** MCP's result of a tool. */
export interface WholeResult {
  content: Content[];
  structuredContent?: unknown;
  isError?: boolean;
  _meta?: Record<string, unknown>;
}

/** What a tool returns to give content other than a text or a structured value. `result` makes one. */
export class Result {
  readonly #whole: WholeResult;

  constructor(whole: WholeResult) {
    this.#whole = whole;
  }

  toJSON(): WholeResult {
    return this.#whole;
  }
}

/** Returns a tool's result, from its blocks or from the whole of MCP's. */
export function result(content: Content[] | WholeResult): Result {
  const whole = Array.isArray(content) ? { content } : content;
  if (!Array.isArray(whole?.content) || whole.content.some((block) => typeof block?.type !== "string")) {
    throw new TypeError('a result needs a list of blocks, each with a "type"');
  }
  return new Result(whole);
}

/** Returns a result that fails the call and rolls back its writes. Unlike a throw, it shows no stack. */
export function failure(message: string): Result {
  return new Result({ content: [text(message)], isError: true });
}

/** The blocks that the functions below have made, which a tool may return as they are. */
const madeBlocks = new WeakSet<object>();

function made(block: Content): Content {
  madeBlocks.add(block);
  return block;
}

const resultMembers = ["content", "structuredContent", "isError", "_meta"];
const blockTypes: unknown[] = ["text", "image", "audio", "resource", "resource_link"];

/** Returns the result that a tool's value stands for, or undefined if the value is the tool's own data. */
export function asResult(value: unknown): Result | undefined {
  if (value instanceof Result) {
    return value;
  }
  const blocks = Array.isArray(value) ? value : [value];
  if (blocks.length > 0 && blocks.every((block) => madeBlocks.has(block))) {
    return result(blocks);
  }
  // The handlers of MCP's own SDK return this, and to take its isError for data would commit a failed call.
  const isWhole =
    isObject(value) &&
    Array.isArray(value.content) &&
    (value.content.length > 0 || Object.keys(value).length > 1) &&
    Object.keys(value).every((name) => resultMembers.includes(name)) &&
    value.content.every((block) => blockTypes.includes(block?.type));
  return isWhole ? new Result(value as unknown as WholeResult) : undefined;
}

/** Returns a block of text. */
export function text(text: string): Content {
  return made({ type: "text", text: String(text) });
}

/** Returns a block that holds an image. */
export function image(data: Uint8Array, mimeType: string): Content {
  return made({ type: "image", data: bytesField(data, "an image").toBase64(), mimeType });
}

/** Returns a block that holds a sound. */
export function audio(data: Uint8Array, mimeType: string): Content {
  return made({ type: "audio", data: bytesField(data, "a sound").toBase64(), mimeType });
}
