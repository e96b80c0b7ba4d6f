import {
  type ChatContent,
  type ChatMessage,
  type ChatRequest,
  HostError,
  Loop,
  type LoopOptions,
  sleep,
  type ToolResult,
  text,
  textOf,
  tool,
  trimHistory,
  userMessage,
} from "meshlite";
import { assert, Fake, type FakeScript, test } from "meshlite/testing";

let history: ChatMessage[] = [];

function converse(options: LoopOptions): Promise<string> {
  history = [userMessage("Go")];
  return new Loop(options).run(history);
}

tool("plain", {}, converse);
tool("durable", { durable: true }, converse);

function use(name: string, id = name): ChatContent {
  return { type: "tool_use", id, name, input: {} };
}

/** Returns a model that asks for tools, and then says "Done". */
function asksOnce(...names: string[]): FakeScript["model"] {
  return ({ messages }) => (messages.length === 1 ? names.map((name, index) => use(name, `${index}`)) : "Done");
}

function results(): string[] {
  return ((history[2]?.content ?? []) as ToolResult[]).map(
    ({ isError, content }) => (isError ? "error: " : "") + textOf({ role: "user", content }),
  );
}

function throwing(error: Error): () => never {
  return () => {
    throw error;
  };
}

test("the tools of a turn overlap only in a run", async () => {
  for (const [name, time] of Object.entries({ plain: 2000, durable: 1000 })) {
    const node = new Fake({ now: 0, model: asksOnce("a__slow", "a__slow"), tools: { "a/slow": () => sleep(1000) } });
    assert.equal((await node.call(name)).text, "Done");
    assert.equal(node.now, time);
  }
});

test("the model hears of each kind of failure", async () => {
  const tools = {
    "a/fails": throwing(new Error("no luck")),
    "a/denied": throwing(new HostError("denied", "not yours")),
    "a/late": throwing(new HostError("timeout", "too slow", "unknown")),
    "a/data": () => ({ n: 1 }),
  };
  await new Fake({ tools, model: asksOnce("a__fails", "a__denied", "a__late", "a__data", "absent") }).call("plain");
  assert.equal(results(), [
    "error: no luck",
    "error: The call failed (denied): not yours\nIt did not run.",
    "error: The call failed (timeout): too slow\nIt may have had its effect. Check that before you call it again.",
    '{"n":1}',
    'error: there is no tool "absent"',
  ]);
});

test("a tool's unknown outcome ends the loop, and the model's is asked again", async () => {
  let posts = 0;
  const script = { model: asksOnce("a__post"), tools: { "a/post": () => ++posts } };
  await assert.rejects(new Fake({ ...script, crash: ({ name }) => name === "a/post" }).call("durable"), "is unknown");
  assert.equal([posts, history.length], [1, 3]);

  const node: Fake = new Fake({ ...script, crash: () => node.steps.length === 1 });
  assert.equal((await node.call("durable")).text, "Done");
  assert.match(node.logs.join(), "asking the model again");
});

test("an overloaded model is left alone for as long as it asks, within bounds", async () => {
  const busy = throwing(new HostError("overloaded", "busy", "not_run", 20_000));
  const node: Fake = new Fake({ now: 0, model: () => (node.now < 40_000 ? busy() : "Done") });
  assert.equal([(await node.call("durable")).text, node.now], ["Done", 40_000]);

  const limits: [string, LoopOptions, number][] = [
    ["plain", {}, 20_000],
    ["durable", { maxWait: 50_000 }, 40_000],
    ["durable", {}, 7 * 20_000],
  ];
  for (const [name, options, waited] of limits) {
    const never = new Fake({ now: 0, model: busy });
    await assert.rejects(never.call(name, options), "busy");
    assert.equal(never.now, waited);
  }
});

test("turns and tokens run out, and a model refuses", async () => {
  const tools = { "a/b": () => "" };
  await assert.rejects(
    new Fake({ tools, model: () => [use("a__b")] }).call("plain", { maxTurns: 2 }),
    "last turn, of 2",
  );
  assert.equal(history.length, 5);

  const stopping = (stopReason: string): Fake =>
    new Fake({ tools, model: () => ({ content: [text("Well"), use("a__b")], stopReason }) });
  await assert.rejects(stopping("maxTokens").call("plain"), "cut short");
  assert.equal(history[1], { role: "assistant", content: [text("Well")] });
  await assert.rejects(stopping("refusal").call("plain"), "the model refused: Well");
});

test("a long result is cut between characters", async () => {
  await new Fake({ model: asksOnce("a__b"), tools: { "a/b": () => "ééé" } }).call("plain", { maxResult: 3 });
  assert.equal(results(), ["é\n[4 more bytes were left out]"]);
});

test("tools are offered under names that providers accept", async () => {
  const model = ({ tools = [] }: ChatRequest): string => tools.map((offered) => offered.name).join(" ");
  const tools = { "a/b": () => "", "a/b.c": () => "", "self/plain": () => "", [`a/${"x".repeat(70)}`]: () => "" };
  const node = new Fake({ model, tools });
  assert.match((await node.call("plain")).text, /^a__b a__b_c_[0-9a-f]{8} x{55}_[0-9a-f]{8}$/);
  assert.equal((await node.call("plain", { tools: ["self/plain"] })).text, "self__plain");
  await assert.rejects(node.call("plain", { tools: ["a/absent"] }), 'cannot offer "a/absent"');
});

test("trimming leaves a history that a model accepts", () => {
  const turn = (id: string): ChatMessage[] => [
    { role: "assistant", content: [use("a", id)] },
    { role: "user", content: [{ type: "tool_result", toolUseId: id, content: [text("é")] }] },
  ];
  const answer: ChatMessage = { role: "assistant", content: [text("Done")] };
  const last = userMessage("Second");
  const whole = [userMessage("First"), ...turn("1"), answer, last, ...turn("2"), ...turn("3"), answer];
  const choices = [whole, whole.slice(4), [last, ...turn("3"), answer], [last, answer]];
  for (const [index, kept] of choices.entries()) {
    const size = new TextEncoder().encode(JSON.stringify(kept)).length;
    assert.equal(trimHistory(whole, size), kept);
    assert.equal(trimHistory(whole, size - 1), choices[index + 1] ?? kept);
  }
  assert.equal(trimHistory([], 0), []);
});
