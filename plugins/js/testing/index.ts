// What a plugin's tests import as "meshlite/testing". `meshlite plugin test` runs them in the same
// engine and with the same globals as the plugin, so they need no Node.
//
//   import { assert, Fake, test } from "meshlite/testing";
//   import "./plugin.ts";
//
//   test("hello greets", async () => {
//     const reply = await new Fake().call("hello", { name: "Ada" });
//     assert.equal(reply.text, "Hello, Ada!");
//   });

// The kit sets a handler, which the one below must replace.
import "../kit/index.ts";

import { Status, setCurrentSite, setHandler } from "../core/loop.ts";
import { Operation } from "../kit/serve.ts";

export { assert } from "./assert.ts";
export { Fake } from "./fake.ts";
export type { FakeRequest, FakeResponse, FakeScript, FakeSignal, FakeStep, FakeTask } from "./script.ts";

interface Test {
  readonly name: string;
  readonly body: () => unknown;
  readonly site: Error;
}

const tests: Test[] = [];

/** Registers a test, which fails if its body throws or rejects. */
export function test(name: string, body: () => unknown): void {
  tests.push({ name, body, site: new Error() });
}

// A file of tests is a plugin with a tool for each. The tool's name is its index, and its title the test's name.
setHandler(async (operation, input) => {
  if (operation === Operation.describe) {
    const tools = tests.map(({ name }, index) => ({
      name: `${index}`,
      title: String(name),
      inputSchema: { type: "object" },
      _meta: { "meshlite/test": index },
    }));
    return [Status.result, JSON.stringify({ tools })];
  }
  const chosen = operation === Operation.tool ? tests[Number(input.text())] : undefined;
  if (chosen === undefined) {
    return [Status.failure, "there is no such test"];
  }
  setCurrentSite(chosen.site);
  await chosen.body();
  return [Status.text, ""];
});
