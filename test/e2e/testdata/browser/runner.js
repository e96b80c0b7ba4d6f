// Runs checks in one Chromium for the tests of ../../browser_test.go: node runner.js [SCREENSHOTS]
// It prints the URL at which it takes their requests, and ends when its stdin does.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";
import { picture } from "./helpers.js";

/** @typedef {{link: string, action: string, args: unknown[] | null}} Request */
/** @typedef {{page: import("./helpers.js").Page, faults: string[]}} Tab */

const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });

/** @type {Map<string, Tab>} */
const tabs = new Map();

/** @type {(link: string, hasTouch: boolean) => Promise<void>} */
async function openTab(link, hasTouch) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 820 }, locale: "en-GB", timezoneId: "UTC", hasTouch });
  context.setDefaultTimeout(Number(process.env.BROWSER_TIMEOUT_MS ?? 60_000));
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  const { origin } = new URL(link);
  page.on("pageerror", (error) => faults.push(String(error)));
  page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
  page.on("request", (request) => [origin, "null"].includes(new URL(request.url()).origin) || faults.push(`a request to ${request.url()}`));
  page.on("console", (message) => {
    // The node refuses some of the page's requests on purpose, and the page shows why.
    const refused = message.location().url.startsWith(`${origin}/ui/api/`);
    if (message.type() === "error" && !refused) faults.push(message.text());
  });
  tabs.set(link, { page, faults });
  await page.goto(link);
  await page.locator("#view-overview").waitFor();
}

/** @type {(request: Request) => Promise<void>} */
async function serve({ link, action, args }) {
  if (action === "open" || action === "open with touch") return openTab(link, action !== "open");
  const { page, faults } = /** @type {Tab} */ (tabs.get(link));
  if (action === "close") return page.context().close();
  const [file, name] = action.split("#");
  try {
    await (await import(`./${file}`))[name](page, ...(args ?? []));
  } catch (error) {
    await picture(page, `failed-${name}`);
    const text = await page.locator("body").innerText();
    throw new Error(`${error instanceof Error ? error.stack : error}\n${faults.join("\n")}\nThe page says:\n${text.slice(0, 3000)}`);
  }
  assert.deepEqual(faults, []);
}

const server = createServer(async (request, response) => {
  try {
    await serve(/** @type {Request} */ (await json(request)));
    response.end();
  } catch (error) {
    response.writeHead(500).end(String(error));
  }
});
server.listen(0, "127.0.0.1", () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}`);
});

process.stdin.resume().on("end", async () => {
  await browser.close();
  process.exit();
});
