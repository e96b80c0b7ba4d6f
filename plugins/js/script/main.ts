// The guest that runs a script of code mode. Each instance serves one call. Its other half is
// runtime/internal/scripts.

import type { Message } from "../core/host.ts";
import { type Output, Status, setHandler } from "../core/loop.ts";
import { setMaxCalls, tools, unfinishedCalls } from "./tools.ts";

const describeOperation = 0;
const manifest = `{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}`;

// A script may replace any global, so those that are needed after it has begun are kept.
const { parse, stringify } = JSON;
// biome-ignore lint/security/noGlobalEval: Under another name it evaluates in the global scope, which has nothing of this bundle's.
const evaluate = eval;

async function run(input: Message): Promise<Output> {
  input.text(); // The tool's name.
  const { code, maxCalls } = parse(input.text()) as { code: string; maxCalls: number };
  setMaxCalls(maxCalls);
  const script: unknown = evaluate(code);
  if (typeof script !== "function") {
    return [Status.failure, "SyntaxError: the script closes a bracket that it did not open"];
  }
  const value: unknown = await script();
  const text = typeof value === "string" ? value : (stringify(value) ?? "null");
  return [Status.text, `${unfinishedCalls()}\n${text}`];
}

Object.assign(globalThis, { tools });

setHandler(async (operation, input) => (operation === describeOperation ? [Status.result, manifest] : run(input)));
