// A server on version 2 of the official SDK, whose tools do whatever a test asks.

import * as fs from "node:fs/promises";
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const server = new McpServer({ name: "probe", version: "1.0.0" });
let calls = 0;

function add(name, serve) {
  server.registerTool(name, { inputSchema: z.object({ args: z.array(z.any()).default([]) }) }, async ({ args }) => ({
    content: [{ type: "text", text: String(await serve(...args)) }],
  }));
}

add("count", () => ++calls);
add("settings", () => JSON.stringify([process.argv, process.env, process.cwd(), import.meta.url]));
add("fs", (name, ...args) => fs[name](...args).then((result) => `done ${result}`, (error) => error.message));
add("open_many", async (path) => {
  const files = [];
  try {
    while (true) {
      files.push(await fs.open(path));
    }
  } catch {
    await Promise.all(files.map((file) => file.close()));
    return files.length;
  }
});
add("fetch", (url) => fetch(url).then((response) => response.text(), String));

const controller = new AbortController();
let requests;
add("start_requests", (url, length) => {
  requests = Array.from({ length }, () => fetch(url, { signal: controller.signal }).catch((error) => error.name));
});
add("abort_requests", async () => {
  controller.abort();
  return [...new Set(await Promise.all(requests))];
});

const forever = () => new Promise(() => {});
add("exit", () => {
  console.error("last words");
  process.exit(3);
});
add("throw", () => {
  setTimeout(() => {
    throw new Error("from a timer");
  });
  return forever();
});
add("reject", () => {
  Promise.reject(new Error("by nobody handled"));
  return forever();
});
add("spin", () => {
  while (true) {}
});

await server.connect(new StdioServerTransport());
