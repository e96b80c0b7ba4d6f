// Lists, calls and starts other tools, anywhere on the mesh. All of this needs the `tools` grant.

import { hostCall } from "../core/host.ts";
import { startStep } from "../core/loop.ts";
import type { WholeResult } from "./content.ts";
import { argumentsField, checkTime, limitField, type TimeoutOption, textField } from "./fields.ts";
import type { JSONSchema } from "./jsonschema.ts";
import { needing } from "./needs.ts";

const toolsCall = /* @__PURE__ */ needing({ tools: ["*"] }, hostCall);
const toolsStep = /* @__PURE__ */ needing({ tools: ["*"] }, startStep);

/** A tool that the plugin may call: MCP's definition, and the address that `callTool` takes. */
export interface Listing {
  address: string;
  description?: string;
  inputSchema: JSONSchema;
  outputSchema?: JSONSchema;
  annotations?: Record<string, unknown>;
  _meta?: Record<string, unknown>;
}

/** Lists the tools that the plugin is granted, in the order of their addresses. */
export async function listTools(): Promise<Listing[]> {
  const listings: Listing[] = [];
  for (const reply = toolsCall("tools_list"); !reply.done; ) {
    const address = reply.text();
    listings.push({ ...JSON.parse(reply.text()), address });
  }
  return listings.sort((left, right) => (left.address < right.address ? -1 : 1));
}

/** What a tool gave. */
export class Reply {
  /** Its texts, joined by line breaks. */
  readonly text: string;
  readonly #whole: () => string;
  #result: WholeResult | undefined;

  /** `whole` returns the result's JSON, which is read only if it is asked for. */
  constructor(text: string, whole: () => string) {
    this.text = text;
    this.#whole = whole;
  }

  /** The whole of MCP's result. To pass it on, return `result(reply.result)`. */
  get result(): WholeResult {
    this.#result ??= JSON.parse(this.#whole()) as WholeResult;
    return this.#result;
  }

  /** Returns its structured content, or else its text read as JSON. */
  json<Value = unknown>(): Value {
    const { structuredContent } = this.result;
    return structuredContent === undefined ? JSON.parse(this.text) : (structuredContent as Value);
  }
}

/** The failure that a called tool reported itself. What the node could not do is a HostError. */
export class ToolError extends Error {
  override name = "ToolError";
  readonly reply: Reply;

  constructor(message: string, reply: Reply) {
    super(message);
    this.reply = reply;
  }
}

/** Adjusts one call of a tool. */
export interface CallOptions extends TimeoutOption {
  /** The plugin's calls with this key run once, and share the result. */
  readonly idempotencyKey?: string | undefined;
}

/** Calls another tool as this plugin, within this call's deadline. It rejects with a ToolError or a HostError. */
export async function callTool(address: string, input?: object, options: CallOptions = {}): Promise<Reply> {
  const site = new Error(); // After the wait, the stack no longer has the caller.
  const fields = await toolsStep(
    "tools_call_with",
    textField(address, "the address"),
    argumentsField(input),
    textField(options.idempotencyKey ?? "", "the idempotency key"),
    limitField(options.timeout),
  );
  const failed = fields.number() !== 0;
  const text = fields.text();
  fields.bytes(); // The structured content is in the whole result too.
  const reply = new Reply(text, () => fields.text());
  if (failed) {
    throw Object.defineProperty(new ToolError(`${address}: ${text}`, reply), "stack", { value: site.stack });
  }
  return reply;
}

/**
 * Starts a tool as a task, now or `at` a time, and gives its id without waiting for it.
 * The task belongs to the plugin, and outlives this call.
 */
export async function startTask(
  address: string,
  input?: object,
  options: { at?: Date | number } = {},
): Promise<string> {
  const at = Math.max(Math.ceil(checkTime((options.at ?? 0).valueOf())), 0);
  const reply = await toolsStep("task_start", textField(address, "the address"), argumentsField(input), at);
  return reply.text();
}
