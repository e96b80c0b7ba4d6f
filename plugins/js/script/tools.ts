// The global "tools" of a script.

import { HostError, hostCall } from "../core/host.ts";
import { startStep } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { toJSON } from "./json.ts";

const { parse, stringify } = JSON;

/** A ToolError is what a call that fails throws. */
class ToolError extends Error {
  override name = "ToolError";
  /** The name by which the tool was called. */
  readonly tool: string;
  /** One of the node's codes, or `tool_error` if the tool itself reported the failure. */
  readonly code: string;
  readonly outcome: "not_run" | "unknown";
  readonly retryAfter: number;

  constructor(tool: string, cause: HostError, stack: string) {
    super(cause.message);
    this.tool = tool;
    this.code = cause.code;
    this.outcome = cause.outcome;
    this.retryAfter = cause.retryAfter;
    Object.defineProperty(this, "stack", { value: stack, writable: true });
  }

  override toString(): string {
    return `${this.name}: ${this.tool}: ${this.message} (${this.code}, ${this.outcome})`;
  }

  /** Keeps the message in a returned value, such as that of `Promise.allSettled`. */
  toJSON(): object {
    return { tool: this.tool, code: this.code, outcome: this.outcome, message: this.message };
  }
}

let callCount = 0;
let maxCalls = 0;
const unfinished = new Set<number>();

/** Says how many calls the host allows. It is the host that enforces this. */
export function setMaxCalls(limit: number): void {
  maxCalls = limit;
}

/** Returns the numbers of the calls that are under way, with commas between. */
export function unfinishedCalls(): string {
  return [...unfinished].join();
}

/** Tells the host where the script is, with a label that is of no call. */
export function notePlace(): void {
  try {
    hostCall("tools_call", stringify({ number: 0, stack: new Error().stack }), "{}");
  } catch {
    // A script that can make no calls can still go on.
  }
}

async function call(name: string, args: unknown): Promise<unknown> {
  const stack = new Error().stack ?? "";
  const json = toJSON(args ?? {}, "the arguments") ?? "null";
  const number = ++callCount;
  unfinished.add(number);
  try {
    if (!json.startsWith("{")) {
      throw new HostError("invalid", "the arguments must be one object");
    }
    // In the place of an address, the host takes a label with which to report the call.
    const label = stringify({ name, number, stack });
    // A step reaches the host only when the script waits, which one that floods it may never do.
    const reply = number > maxCalls ? hostCall("tools_call", label, json) : await startStep("tools_call", label, json);
    const failed = reply.number() === 1;
    const text = reply.bytes();
    const structured = reply.text();
    if (failed) {
      throw new HostError("tool_error", native.decode(text) || "the tool failed, and gave no reason", "unknown");
    }
    return (structured === "" ? undefined : parse(structured)) ?? native.decode(text);
  } catch (thrown) {
    throw thrown instanceof HostError ? new ToolError(name, thrown, stack) : thrown;
  } finally {
    unfinished.delete(number);
  }
}

let names: Set<string> | undefined;

function listNames(): Set<string> {
  if (names === undefined) {
    names = new Set();
    for (const reply = hostCall("tools_list"); !reply.done; reply.bytes()) {
      names.add(reply.text());
    }
  }
  return names;
}

/** The language looks for these on any object, to await it or to print it. */
const protocolNames = new Set(["then", "toJSON", "toString", "valueOf", "constructor"]);

function method(name: string): (args?: unknown) => Promise<unknown> {
  return (args) => call(name, args);
}

/** Any name gives a function, so that a script waits for a source that is starting, and costs no listing. */
export const tools: object = new Proxy(
  {},
  {
    get(target, name) {
      const isTool = typeof name === "string" && (!protocolNames.has(name) || listNames().has(name));
      return isTool ? method(name) : Reflect.get(target, name);
    },
    has: (_, name) => typeof name === "string" && listNames().has(name),
    ownKeys: () => [...listNames()],
    getOwnPropertyDescriptor(_, name) {
      const isListed = typeof name === "string" && listNames().has(name);
      return isListed ? { value: method(name), enumerable: true, configurable: true } : undefined;
    },
  },
);
