// Uses the dashboard in Chromium as an operator would: node dashboard.js LINK SITE [SCREENSHOTS]

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [link, site, screenshots] = process.argv.slice(2);
const origin = new URL(link).origin;
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
const page = await browser.newPage({ viewport: { width: 1280, height: 820 } });
page.setDefaultTimeout(60_000);

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(String(error)));
page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(origin) || faults.push(`a request to ${request.url()}`));

/** @type {(name: string) => Promise<unknown>} */
const picture = async (name) => screenshots && page.screenshot({ path: `${screenshots}/${name}.png` });

/** @type {(view: string) => Promise<void>} */
async function open(view) {
  await page.getByRole("link", { name: view }).press("Enter");
  await page.locator(`#view-${view.toLowerCase()}`).waitFor();
}

try {
  // Nothing shows without a link, and a link signs in one tab.
  await page.goto(`${origin}/ui`);
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.goto(link);
  await page.locator("#peers tr", { hasText: "hub → lab" }).waitFor();
  assert.equal(await page.locator("#mesh circle").count(), 4);
  assert.doesNotMatch(page.url(), /code=/);
  const second = await browser.newPage();
  await second.goto(link);
  await second.getByText("This link has been used").waitFor();
  await second.close();

  // Finding and calling a tool, by keyboard alone. Markup stays text, and a large number whole.
  await page.keyboard.press("/");
  await page.keyboard.type("repeating");
  await page.locator("#tool-count", { hasText: /^1 of/ }).waitFor();
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await page.keyboard.type("1234567890123456789");
  await page.keyboard.press("Tab");
  await page.keyboard.type("<script>alert(2)</script>");
  await page.keyboard.press("Enter");
  const result = await page.locator("#tool .outcome pre").first().innerText();
  assert.match(result, /1234567890123456789/);
  assert.match(result, /<script>alert\(2\)<\/script>/);
  assert.match(await page.locator("#tool").innerText(), /<img src=x onerror=alert\(1\)> <b>markup<\/b>[^]*<i>how many<\/i>/);
  assert.equal(await page.locator("main img, main script, main i").count(), 0);
  await picture("tools");

  await open("Calls");
  await page.locator("#calls tr", { hasText: "lab/notes/list" }).first().waitFor();
  await picture("calls");
  await open("Tasks");
  await page.locator("#tasks tr", { hasText: "completed" }).getByRole("button", { name: "Show" }).press("Enter");
  await page.locator("#task .outcome").waitFor();
  await picture("tasks");

  // A killed source goes down, says why, and recovers.
  await open("Overview");
  const child = page.locator("#sources tr", { hasText: "child" });
  rmSync(`${site}/gate`);
  process.kill(Number(readFileSync(`${site}/pid`, "utf8")), "SIGKILL");
  await child.locator(".badge", { hasText: "backoff" }).waitFor();
  await child.locator("pre", { hasText: "the database is locked" }).waitFor({ state: "attached" });
  writeFileSync(`${site}/gate`, "");
  await child.locator(".badge", { hasText: "ready" }).waitFor();
  await page.waitForFunction(() => (document.querySelector("#rate polyline")?.getAttribute("points") ?? "").includes(" "));

  await page.getByRole("link", { name: "Overview" }).blur();
  if (screenshots) await page.waitForTimeout(55_000); // fills the plots
  await picture("light");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await picture("dark");

  await page.setViewportSize({ width: 380, height: 900 });
  for (const view of ["Tools", "Calls", "Tasks", "Overview"]) {
    await open(view);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, `${view} is wider than the screen`);
  }
  await picture("narrow");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
