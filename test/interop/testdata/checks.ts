// What a TypeScript client of either major version must be able to do through a node
// that serves server-everything as "everything" and server-filesystem as "fs".
import assert from "node:assert/strict";
import { join } from "node:path";

export interface ToolResult {
  content?: unknown;
  structuredContent?: unknown;
  isError?: unknown;
  [member: string]: unknown;
}

type Reference = { type: "ref/prompt"; name: string };

/** The methods that both versions of the client share. */
export interface Shared {
  getInstructions(): string | undefined;
  listTools(): Promise<{ tools: { name: string }[] }>;
  listPrompts(): Promise<{ prompts: { name: string }[] }>;
  listResources(): Promise<{ resources: { uri: string }[] }>;
  listResourceTemplates(): Promise<{ resourceTemplates: { uriTemplate: string }[] }>;
  getPrompt(params: { name: string; arguments: Record<string, string> }): Promise<{ messages: unknown[] }>;
  readResource(params: { uri: string }): Promise<{ contents: { uri: string }[] }>;
  complete(params: { ref: Reference; argument: { name: string; value: string } }): Promise<{ completion: { values: string[] } }>;
  close(): Promise<void>;
}

/** What differs between them. */
export interface Driver {
  client: Shared;
  call(name: string, args: Record<string, unknown>, onprogress?: () => void): Promise<ToolResult>;
  /** Subscribes to a resource, and calls back at each update. */
  subscribe(uri: string, updated: (uri: string) => void): Promise<void>;
}

export const identity = { name: "interop", version: "1.0.0" };
export const capabilities = { elicitation: {}, sampling: {} };
export const elicited = { action: "accept" as const, content: { name: "Ada Lovelace" } };
export const sampled = { role: "assistant" as const, model: "none", content: { type: "text" as const, text: "a sampled line" } };

/** The command line is a folder that "fs" may write in, then a URL or a command to start. */
export const [folder, target, ...targetArgs] = process.argv.slice(2);

function says(value: unknown, text: string): void {
  assert.ok(JSON.stringify(value).includes(text), `${JSON.stringify(value)} lacks ${text}`);
}

async function checkTools({ client, call }: Driver): Promise<void> {
  const names = (await client.listTools()).tools.map((tool) => tool.name);
  assert.ok(names.includes("everything__echo") && names.includes("fs__write_file"), names.join());
  says(client.getInstructions(), "Everything");
  says(await call("everything__echo", { message: "héllo" }), "Echo: héllo");
  says(await call("everything__get-tiny-image", {}), "image/png");
  says((await call("everything__get-structured-content", { location: "Chicago" })).structuredContent, "temperature");
  says(await call("everything__trigger-elicitation-request", {}), elicited.content.name);
  says(await call("everything__trigger-sampling-request", { prompt: "hello" }), sampled.content.text);
  await assert.rejects(call("everything__absent", {}), { code: -32602 });

  let steps = 0;
  says(await call("everything__trigger-long-running-operation", { duration: 0.4, steps: 4 }, () => steps++), "completed");
  assert.ok(steps > 0, "no progress came");
}

async function checkPromptsAndResources({ client, call, subscribe }: Driver): Promise<void> {
  says(await client.listPrompts(), "everything__args-prompt");
  says(await client.getPrompt({ name: "everything__args-prompt", arguments: { city: "Oslo" } }), "Oslo");
  const ref: Reference = { type: "ref/prompt", name: "everything__completable-prompt" };
  assert.deepEqual((await client.complete({ ref, argument: { name: "department", value: "Eng" } })).completion.values, ["Engineering"]);

  const [{ uriTemplate }] = (await client.listResourceTemplates()).resourceTemplates;
  const [{ uri: listed }] = (await client.listResources()).resources;
  for (const uri of [listed, uriTemplate.replace(/\{.*\}/, "7")]) {
    assert.equal((await client.readResource({ uri })).contents[0].uri, uri);
  }

  let updated: (uri: string) => void = () => {};
  const update = new Promise<string>((resolve) => (updated = resolve));
  await subscribe(listed, updated);
  await call("everything__toggle-subscriber-updates", {});
  assert.equal(await update, listed);
  await call("everything__toggle-subscriber-updates", {});
}

async function checkFiles({ call }: Driver): Promise<void> {
  const path = join(folder, `note ${process.pid}.txt`);
  const content = "one\ntwo \u{1F600}\n".repeat(20_000);
  assert.ok(!(await call("fs__write_file", { path, content })).isError);
  assert.deepEqual((await call("fs__read_text_file", { path })).content, [{ type: "text", text: content }]);
  assert.equal((await call("fs__read_text_file", { path: join(folder, "absent") })).isError, true);
}

export async function check(driver: Driver): Promise<void> {
  await checkTools(driver);
  await checkPromptsAndResources(driver);
  await checkFiles(driver);
  await driver.client.close();
  console.log("all checks passed");
}
