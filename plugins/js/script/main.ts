// The guest that runs a script of code mode. Each instance serves one call. Its other half is
// runtime/internal/scripts.

import { describeError } from "../core/errors.ts";
import type { Message } from "../core/host.ts";
import { type Output, Status, setHandler } from "../core/loop.ts";
import { setTimeout } from "../web/timers.ts";
import { toJSON } from "./json.ts";
import { parseScript } from "./parse.ts";
import { notePlace, setMaxCalls, tools, unfinishedCalls } from "./tools.ts";

const describeOperation = 0;
const manifest = `{"tools":[{"name":"run","inputSchema":{"type":"object"}}]}`;

// A script may replace any global, so those that are needed after it has begun are kept.
const { parse } = JSON;

async function run(input: Message): Promise<Output> {
  input.text(); // The tool's name.
  const { code, maxCalls } = parse(input.text()) as { code: string; maxCalls: number };
  setMaxCalls(maxCalls);
  let script: unknown;
  try {
    script = parseScript(code);
  } catch (thrown) {
    if (thrown instanceof SyntaxError) {
      return ending("unparsed", describeError(thrown));
    }
    throw thrown;
  }
  if (typeof script !== "function") {
    return [Status.failure, "SyntaxError: the script closes a bracket that it did not open"];
  }
  const value: unknown = await script();
  if (typeof value === "string") {
    return ending("", value);
  }
  const json = toJSON(value, "the returned value");
  return json === undefined ? ending("undefined", "null") : ending("", json);
}

function ending(mark: "" | "unparsed" | "undefined", text: string): Output {
  return [Status.text, `${unfinishedCalls()}\n${mark}\n${text}`];
}

/** The engine has no place for a script that is stopped in its sleep, so the host is told of each timer. */
function setNotedTimeout(...args: Parameters<typeof setTimeout>): ReturnType<typeof setTimeout> {
  notePlace();
  return setTimeout(...args);
}

Object.assign(globalThis, { tools, setTimeout: setNotedTimeout });

setHandler(async (operation, input) => (operation === describeOperation ? [Status.result, manifest] : run(input)));
