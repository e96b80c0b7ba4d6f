// Serves the operations of the ABI from the registry.

import { describeError } from "../core/errors.ts";
import { HostError, hostCall, type Message } from "../core/host.ts";
import { type Output, Status, setCurrentSite } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { type CompletionParams, complete } from "./completion.ts";
import { allNeeds } from "./needs.ts";
import { registry } from "./registry.ts";

export const Operation = { describe: 0, tool: 1, request: 2 } as const;

/** Bounds the chain of causes in which a HostError is looked for. */
const maxCauses = 8;

export async function serve(operation: number, input: Message): Promise<Output> {
  registry.running = undefined;
  switch (operation) {
    case Operation.describe:
      return describe();
    case Operation.tool:
      return serveTool(input.text(), input.text());
    case Operation.request:
      return serveRequest(input.text(), input.text(), input.text());
    default:
      return [Status.failure, `unknown operation ${operation}`];
  }
}

function describe(): Output {
  const lists: Record<string, object[]> = {};
  const { tools, prompts, resources, templates, instructions } = registry;
  for (const [list, entries] of Object.entries({ tools, prompts, resources, resourceTemplates: templates })) {
    const definitions: object[] = [];
    for (const [name, entry] of entries) {
      try {
        definitions.push(entry.define());
      } catch (thrown) {
        const reason = thrown instanceof Error ? thrown.message : String(thrown);
        return [Status.failure, `"${name}" cannot be listed: ${reason}\n${placeOf(entry.site)}`];
      }
    }
    lists[list] = definitions;
  }
  // A node that lacks a feature would ignore its marks.
  if ([...tools.values()].some((tool) => tool.durable)) {
    hostCall("require", "runs");
  }
  if ([...tools.values()].some((tool) => tool.keyedBy !== undefined || tool.keyedByCaller)) {
    hostCall("require", "keys");
  }
  const completes = [...prompts.values(), ...templates.values()].some((entry) => entry.completers.size > 0);
  return [Status.result, JSON.stringify({ ...lists, completes, instructions, needs: allNeeds() })];
}

function serveTool(name: string, input: string): Promise<Output> | Output {
  const tool = registry.tools.get(name);
  if (tool === undefined) {
    return [Status.failure, `there is no tool ${JSON.stringify(name)}`];
  }
  registry.running = tool;
  return runAt(tool.site, () => tool.run(JSON.parse(input)));
}

function serveRequest(method: string, name: string, encoded: string): Promise<Output> | Output {
  const params: CompletionParams & { arguments?: Record<string, string> } = JSON.parse(encoded || "{}");
  const prompt = registry.prompts.get(name);
  if (method === "prompts/get" && prompt !== undefined) {
    return runAt(prompt.site, () => prompt.get(params.arguments ?? {}));
  }
  if (method === "resources/read") {
    const resource = registry.resources.get(name);
    if (resource !== undefined) {
      return runAt(resource.site, resource.read);
    }
    for (const template of registry.templates.values()) {
      const read = template.match(name);
      if (read !== undefined) {
        return runAt(template.site, read);
      }
    }
  }
  if (method === "completion/complete") {
    const entry = params.ref?.type === "ref/prompt" ? prompt : registry.templates.get(name);
    return entry === undefined
      ? complete(new Map(), params)
      : runAt(entry.site, () => complete(entry.completers, params));
  }
  return [Status.failure, `nothing answers ${method} for ${JSON.stringify(name)}`];
}

/** Runs an author's function. A failure with no place of its own gets that of the registration. */
async function runAt(site: Error, run: () => Promise<Output>): Promise<Output> {
  setCurrentSite(site);
  try {
    return await run();
  } catch (thrown) {
    const hasPlace = thrown instanceof Error && placeOf(thrown) !== "";
    const text = hasPlace ? describeError(thrown) : `${describeError(thrown)}\n${placeOf(site)}`.trim();
    const code = codeOf(thrown);
    return code === undefined ? [Status.failure, text] : [Status.error, [code, text]];
  }
}

function placeOf(error: Error): string {
  return native.locate(String(error.stack ?? ""));
}

/** Returns the code of the HostError that was thrown, or that caused what was. */
function codeOf(thrown: unknown): string | undefined {
  let error = thrown;
  for (let depth = 0; error instanceof Error && depth < maxCauses; depth++) {
    if (error instanceof HostError) {
      return error.code;
    }
    error = error.cause;
  }
  return undefined;
}
