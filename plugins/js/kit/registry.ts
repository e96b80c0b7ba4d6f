// What the plugin has registered while it was loaded.

import type { Output } from "../core/loop.ts";
import type { Completer } from "./completion.ts";

interface Registered {
  /** Has the stack of the code that registered it. */
  readonly site: Error;
  /** Returns MCP's definition. It is a function because only the manifest pays for deriving schemas. */
  define(): object;
}

export interface ToolEntry extends Registered {
  readonly name: string;
  readonly description: string | undefined;
  readonly durable: boolean;
  readonly keyedBy: string | undefined;
  readonly keyedByCaller: boolean;
  run(input: unknown): Promise<Output>;
}

export interface PromptEntry extends Registered {
  readonly completers: ReadonlyMap<string, Completer>;
  get(input: Record<string, string>): Promise<Output>;
}

export interface ResourceEntry extends Registered {
  read(): Promise<Output>;
}

export interface TemplateEntry extends Registered {
  readonly completers: ReadonlyMap<string, Completer>;
  /** Returns the function that reads a URI, if that fits the template. */
  match(uri: string): (() => Promise<Output>) | undefined;
}

export const registry = {
  tools: new Map<string, ToolEntry>(),
  prompts: new Map<string, PromptEntry>(),
  resources: new Map<string, ResourceEntry>(),
  templates: new Map<string, TemplateEntry>(),
  instructions: "",
  /** The tool that is being served, if any. */
  running: undefined as ToolEntry | undefined,
};

let isClosed = false;

/** Refuses later additions, which only one instance would have, and no list would show. */
export function closeRegistry(): void {
  isClosed = true;
}

/** Checks what all the registering functions take, and adds the entry that `make` returns. */
export function register<Entry>(
  entries: Map<string, Entry>,
  kind: string,
  [name, options, handler]: readonly [name: string, options: object, handler: unknown],
  make: () => Entry,
): void {
  if (typeof name !== "string" || name === "" || typeof options !== "object" || typeof handler !== "function") {
    throw new TypeError(`a ${kind} takes a name, an object of options, and a function`);
  }
  if (isClosed) {
    throw new Error(`the ${kind} "${name}" comes too late: register it while the plugin loads, not during a call`);
  }
  if (entries.has(name)) {
    throw new Error(`the ${kind} "${name}" is registered twice`);
  }
  entries.set(name, make());
}

/** Sets the text that tells a model how to use the plugin. */
export function instruct(instructions: string): void {
  registry.instructions = String(instructions);
}
