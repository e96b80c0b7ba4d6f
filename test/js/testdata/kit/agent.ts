// Follows the scripts of the tests of runs, as test/testdata/agent does in Go.

import { askUser, callTool, HostError, state, tool, waitSignal } from "meshlite";

interface Script {
  commands: string[][];
}

tool("run", { durable: true }, (input) => follow(input as unknown as Script));
tool("plain", {}, (input) => follow(input as unknown as Script));

/** Gives a line for each command. One whose name starts with "try-" gives its error as its line. */
async function follow({ commands }: Script): Promise<string> {
  const lines: string[] = [];
  for (const [name = "", ...args] of commands) {
    try {
      lines.push(await perform(name.replace(/^try-/, ""), args));
    } catch (thrown) {
      const error = thrown instanceof HostError ? thrown : (thrown as Error).cause; // fetch has it as its cause
      if (!name.startsWith("try-") || !(error instanceof HostError)) {
        throw thrown;
      }
      lines.push(`${error.code} notRun=${error.outcome === "not_run"}: ${error.message}`);
    }
  }
  return lines.join("\n");
}

async function perform(name: string, args: string[]): Promise<string> {
  const [first = "", second = ""] = args;
  switch (name) {
    case "call":
      return (await callTool(first, JSON.parse(second || "{}"))).text;
    case "http":
      return (await fetch(second, { method: first })).text();
    case "ask":
      return (await askUser(first)) ?? "";
    case "signal":
      return JSON.stringify(await waitSignal(first));
    case "parallel":
      return (await Promise.all(args.map((branch) => follow(JSON.parse(branch))))).join("\n");
    case "sleep": {
      const milliseconds = Number.parseInt(first, 10);
      const began = Date.now();
      await new Promise((resolve) => setTimeout(resolve, milliseconds));
      return `slept ${Date.now() - began >= milliseconds}`;
    }
    case "get":
      return String((await state.get<number>(first)) ?? 0);
    case "add": {
      const count = ((await state.get<number>(first)) ?? 0) + 1;
      await state.put(first, count);
      return String(count);
    }
    default:
      throw new Error(`there is no command ${name}`);
  }
}
