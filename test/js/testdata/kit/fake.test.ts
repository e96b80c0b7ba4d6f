// The first tests here expect of a Fake what kit_test.go expects of a node.

import { askUser, type HostError, sleep, state, tool, waitSignal } from "meshlite";
import { assert, Fake, test } from "meshlite/testing";
import "./probe.ts";

const day = 24 * 3600_000;

async function textsOf(node: Fake, name: string, ...inputs: object[]): Promise<string[]> {
  const texts: string[] = [];
  for (const input of inputs) {
    texts.push((await node.call(name, input).catch(() => ({ text: "failed" }))).text);
  }
  return texts;
}

test("writes commit and roll back", async () => {
  const node = new Fake();
  const texts = await textsOf(node, "count", {}, { end: "throw" }, { end: "fail" }, {}, { end: "commit" }, {});
  assert.equal(texts, ["1", "failed", "failed", "2", "failed", "4"]);
  assert.equal(node.state, new Map([["count", 4]]));
});

test("each key has its own state", async () => {
  const node = new Fake();
  assert.equal(await textsOf(node, "count_user", { user: 7 }, { user: "7" }, { user: "b" }, {}), [
    "1",
    "2",
    "1",
    "failed",
  ]);
  await node.call("count_mine");
  assert.equal([...node.keyedState.keys(), node.state.size], ["key:7", "key:b", "caller:program", 0]);
});

test("storage and settings", async () => {
  const node = new Fake({ config: { region: "north" }, secrets: { token: "hidden" } });
  const stored = '[["big/a","big/b","big/é"],["big/b"],[{"key":"small","value":null}],0,true,{"a":1},true]';
  assert.equal((await node.call("storage")).text, stored);
  assert.equal((await node.call("settings")).text, '["north",true,"hidden","program",true]');
  assert.equal([node.progress, node.logs], [["halfway"], ["careful"]]);
  assert.equal((await assert.rejects<HostError>(new Fake().call("settings"))).code, "denied");
});

test("a call with an idempotency key runs once", async () => {
  let calls = 0;
  const node = new Fake({ tools: { "test/echo": (input) => ({ ...input, call: ++calls }) } });
  const texts = await textsOf(node, "relay", { to: "test/echo" }, { to: "test/echo" });
  assert.equal(texts, Array(2).fill('[{"n":1,"call":1},{"n":2,"call":2}]'));
});

test("questions, prompts and runs that continue", async () => {
  const node = new Fake({
    user: () => "Ada",
    client: () => ({ action: "accept", content: { age: 36 } }),
    model: ({ system }) => `${system}`,
  });
  assert.equal((await node.call("interview")).text, "Ada is 36");
  assert.equal((await node.call("complete")).text, "Be brief.");
  assert.equal(await node.prompt("review", { language: "Go" }), "Review this Go\nI will be kind");
  assert.equal((await node.call("countdown", { from: 2 })).text, "counted 3");
  assert.equal(node.continued, [{ from: 1 }, { from: 0 }]);
  await assert.rejects(node.call("countdown", { from: 1000 }), "maxContinues");
});

tool("invoice", { durable: true }, async () => {
  await state.put("sent", new Date().toISOString());
  await new Promise((resolve) => setTimeout(resolve, 30 * day));
  const paid = await waitSignal<number>("paid", { timeout: 10 * day });
  const response = await fetch("https://bank.example/book", { method: "POST", body: `${paid}` });
  return `${await response.text()} on ${new Date().toISOString().slice(0, 10)}`;
});

test("a month passes at once", async () => {
  const before = Date.now();
  const node = new Fake({
    signals: [{ name: "paid", value: 5, after: 35 * day }],
    http: ({ body }) => ({ body: `booked ${body}` }),
  });
  assert.equal((await node.call("invoice")).text, "booked 5 on 2000-02-05");
  assert.equal(
    node.steps.map(({ kind, name }) => `${kind} ${name}`),
    ["sleep ", "signal paid", "http POST bank.example"],
  );
  assert.equal((await node.call("invoice")).text, "booked undefined on 2000-03-16");
  assert.ok(Date.now() >= before, "the real clock is back");
});

test("a crash loses a step's reply, and no earlier write", async () => {
  const node = new Fake({ http: () => ({}), crash: ({ kind }) => kind === "http" });
  await assert.rejects(node.call("invoice"), "is unknown");
  assert.equal(node.state.get("sent"), "2000-01-01T00:00:00.000Z");
});

tool("wait", { durable: true }, () => waitSignal("never"));
tool("slow", {}, () => sleep(60_000));
tool("impatient", {}, () => askUser("Well?", { timeout: 1000 }));
tool("hasty", {}, () => state.put("a", 1).then(() => askUser("Well?")));

test("what would not end on a node fails, and says why", async () => {
  const node = new Fake({ user: () => sleep(day).then(() => "late") });
  await assert.rejects(node.call("wait"), "it waits for signal never");
  await assert.rejects(node.call("slow"), "the call has not ended in its time");
  await assert.rejects(node.call("impatient"), "no answer within 1000 ms");
  await assert.rejects(node.call("hasty"), "commit the call's writes");
});

test("assertions fail when they should", async () => {
  const different = [
    [1, "1"],
    [[], {}],
    [new Map([[1, 2]]), new Map()],
    [new Date(0), new Date(1)],
    [Uint8Array.of(1), Uint8Array.of(2)],
    [{ a: null }, {}],
  ];
  for (const [got, want] of different) {
    await assert.rejects((async () => assert.equal(got, want))(), "got ");
  }
  await assert.rejects(assert.rejects(Promise.resolve()), "did not reject");
  await assert.rejects(assert.rejects(Promise.reject(new Error("a")), "b"), "does not match");
});
