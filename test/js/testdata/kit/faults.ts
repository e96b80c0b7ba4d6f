// Has a tool for each way to fail. The tests find lines by the comments at their ends.

import { callTool, log, progress, tool } from "meshlite";

tool("ping", {}, () => "pong");

function parse(): never {
  throw new RangeError("out of range"); // throw
}

tool("throw", {}, async () => {
  await new Promise((resolve) => setTimeout(resolve, 1));
  parse();
});

tool("throw_text", {}, () => Promise.reject("only a text")); // throw_text

tool("null", {}, (input) => (input.absent as { member: string }).member); // null

tool("unhandled", {}, async () => {
  Promise.reject(new Error("nobody waits")); // unhandled
  await new Promise((resolve) => setTimeout(resolve, 10_000));
});

tool("timer", {}, async () => {
  setTimeout(() => JSON.parse("{"), 1); // timer
  await new Promise((resolve) => setTimeout(resolve, 10_000));
});

tool("stuck", {}, async () => {
  await new Promise(() => {}); // stuck
});

tool("stuck_resolvers", {}, () => Promise.withResolvers().promise); // stuck_resolvers

tool("stuck_run", { durable: true }, async () => {
  await new Promise(() => {}); // stuck_run
});

tool("bad_output", { output: { type: "object", required: ["id"] } }, () => ({})); // bad_output

tool("not_json", {}, () => ({ big: 1n })); // not_json

tool("callee", {}, async () => {
  await callTool("faults/throw_text"); // callee
});

tool("late", {}, () => {
  tool("another", {}, () => ""); // late
});

tool("spin", {}, () => {
  for (;;) {}
});

tool("spin_async", {}, async () => {
  for (;;) {
    await null;
  }
});

tool("backtrack", {}, () => /^(a+)+$/.test(`${"a".repeat(64)}b`));

tool("hog", {}, () => {
  const kept: Uint8Array[] = [];
  for (;;) {
    try {
      kept.push(new Uint8Array(1 << 20).fill(1));
    } catch {
      // Running out of memory must end the call even so.
    }
  }
});

function descend(depth: number): number {
  return descend(depth + 1) + 1; // recurse
}

tool("recurse", {}, () => descend(0));

tool("nested_json", {}, () => JSON.parse("[".repeat(1 << 20)));

tool("flood_calls", {}, () => {
  for (;;) {
    callTool("faults/ping").catch(() => {});
  }
});

tool("flood_output", {}, () => {
  const line = "x".repeat(1000);
  for (let count = 0; ; count++) {
    console.log(line);
    log("info", line);
    progress(count, 0, line);
  }
});

tool("huge_result", {}, () => "x".repeat(2 << 20));

tool("leave_behind", {}, () => {
  setTimeout(() => {
    throw new Error("left behind");
  }, 1);
  return "left";
});

tool("pause", {}, () => new Promise((resolve) => setTimeout(resolve, 20, "paused")));
