// Has a tool for each part of the kit. Both a node and a Fake serve it.

import {
  askForm,
  askModel,
  askUser,
  type ChatMessage,
  cache,
  caller,
  callTool,
  config,
  continueWith,
  failure,
  image,
  instruct,
  Loop,
  listTools,
  log,
  progress,
  prompt,
  resource,
  resourceTemplate,
  result,
  secret,
  signal,
  sleep,
  startTask,
  state,
  ToolError,
  text,
  tool,
  trimHistory,
  userMessage,
  waitSignal,
} from "meshlite";

instruct("Probe the kit.");

const sum = { type: "object", properties: { sum: { type: "number", maximum: 100 } }, required: ["sum"] } as const;

tool(
  "add",
  {
    title: "Addition",
    description: "Add numbers",
    input: { type: "object", properties: { terms: { type: "array", items: { type: "number" } } }, required: ["terms"] },
    output: sum,
    readOnly: true,
    openWorld: false,
    meta: { "example.com/cost": 1 },
  },
  ({ terms }) => ({ sum: terms.reduce((total, term) => total + term, 0) }),
);

tool("picture", {}, () => result([text("A dot"), image(Uint8Array.of(1, 2, 3), "image/png")]));
tool("nothing", {}, () => {});

tool("count", { input: { type: "object", properties: { end: { enum: ["throw", "fail", "commit"] } } } }, count);
tool("count_user", { keyedBy: "user" }, () => count({}));
tool("count_mine", { keyedByCaller: true }, () => count({}));

async function count({ end }: { end?: string }): Promise<unknown> {
  const next = ((await state.get<number>("count")) ?? 0) + 1;
  await state.put("count", next);
  if (end === "commit") {
    await state.commit();
  }
  if (end === "throw" || end === "commit") {
    throw new Error("as asked");
  }
  return end === "fail" ? failure("as asked") : String(next);
}

tool("storage", {}, async () => {
  // Together these are more than one reply of the host's holds.
  for (const key of ["big/b", "big/é", "big/a", "big/c"]) {
    await state.putBytes(key, new Uint8Array(600_000));
  }
  await state.put("small", null);
  await state.putBytes("empty", new Uint8Array());
  await state.delete("big/c");
  await cache.put("kept", { a: 1 }, 60_000);
  await cache.putBytes("dropped", Uint8Array.of(255));
  await cache.delete("dropped");
  return [
    (await state.scanBytes({ prefix: "big/" })).map((entry) => entry.key),
    (await state.scanBytes({ prefix: "big/", after: "big/a", limit: 1 })).map((entry) => entry.key),
    await state.scan({ prefix: "sm" }),
    (await state.getBytes("empty"))?.length,
    (await state.get("absent")) === undefined,
    await cache.get("kept"),
    (await cache.getBytes("dropped")) === undefined,
  ];
});

tool("settings", {}, () => {
  progress(1, 2, "halfway");
  log("warning", "careful");
  return [config("region"), config("absent") === undefined, secret("token"), caller().identity, caller().timeLeft > 0];
});

tool(
  "relay",
  { input: { type: "object", properties: { to: { type: "string" } }, required: ["to"] } },
  async ({ to }) => {
    try {
      const replies = await Promise.all([1, 2].map((n) => callTool(to, { n }, { idempotencyKey: `${to}-${n}` })));
      return replies.map((reply) => reply.json());
    } catch (error) {
      if (error instanceof ToolError) {
        return `it said ${error.reply.text}`;
      }
      throw new Error("the relay failed", { cause: error });
    }
  },
);

tool("granted", {}, async () => (await listTools()).map((listing) => listing.address));

tool("interview", {}, async () => {
  const name = await askUser("Who?");
  const form = await askForm("How old?", {
    type: "object",
    properties: { age: { type: "integer" } },
    required: ["age"],
  });
  return `${name} is ${form?.age}`;
});

tool("complete", {}, () => askModel("Say hello", { system: "Be brief." }));

tool("converse", { description: "Talk", durable: true, keyedByCaller: true }, async (input) => {
  const history = (await state.get<ChatMessage[]>("history")) ?? [];
  history.push(userMessage(String(input.text)));
  const answer = await new Loop({ system: "Be brief.", tools: ["test/echo"] }).run(history);
  await state.put("history", trimHistory(history, 64 * 1024));
  return answer;
});

// Each round reports all that would differ from one execution of an ordinary program to the next.
tool("wander", { durable: true }, async () => {
  const seen: unknown[] = [];
  for (let round = 0; round < 2; round++) {
    const order: string[] = [];
    const ticker = setInterval(() => order.push("tick"), 1);
    await Promise.all([
      ...[1, 2, 3].map((n) => callTool("test/echo", { n }).then(() => order.push(`step ${n}`))),
      new Promise((resolve) => setTimeout(resolve, 3)).then(() => order.push("timer")),
    ]);
    clearInterval(ticker);
    seen.push([Math.random(), crypto.randomUUID(), Date.now(), performance.now(), order]);
    await callTool("test/report", { seen });
    await waitSignal("next");
  }
  return { seen };
});

tool(
  "countdown",
  { durable: true, input: { type: "object", properties: { from: { type: "integer" } } } },
  async ({ from = 0 }) => {
    await count({});
    await sleep(1);
    return from > 0 ? continueWith({ from: from - 1 }) : `counted ${await state.get("count")}`;
  },
);

tool("parent", { durable: true }, async () => {
  const early = await waitSignal("done", { timeout: 1 });
  await startTask("probe/child", { parent: caller().task });
  return [early === undefined, await waitSignal("done")];
});

tool("child", {}, ({ parent }) => signal(String(parent), "done", { by: "child" }));

prompt(
  "review",
  {
    description: "Review code",
    arguments: { language: { required: true, complete: ["Go", "Gleam", "Rust"] }, tone: {} },
  },
  ({ language, tone = "kind" }) => [
    { role: "user", content: `Review this ${language}` },
    { role: "assistant", content: `I will be ${tone}` },
  ],
);

resource("probe://readme", { name: "readme", mimeType: "text/plain" }, () => "Read me");
resource("probe://logo", {}, () => Uint8Array.of(1, 2, 3));
resourceTemplate(
  "probe://users/{user}/{+path}{?version}",
  { complete: { path: (typed, { user }) => [`${user}/${typed}.txt`] } },
  ({ user, path, version }) => (user === "nobody" ? undefined : `${user} ${path} ${version}`),
);
