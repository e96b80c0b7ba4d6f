// Checks of the journal's views: calls, events and tokens.

import assert from "node:assert/strict";
import { assertInView, open, pictures } from "./helpers.js";

/** @typedef {import("./helpers.js").Page} Page */

/** Waits until a table has just so many rows, and gives their texts. @type {(page: Page, table: string, count: number) => Promise<string[]>} */
async function rows(page, table, count) {
  await page.locator(`${table} tbody > tr:nth-child(${count}):last-child`).waitFor();
  return (await page.locator(`${table} tbody > tr`).allInnerTexts()).map((text) => text.replace(/\s+/g, " ").trim());
}

/** @type {(page: Page, name: string) => Promise<void>} */
const follow = (page, name) => page.getByRole("main").getByRole("link", { name, exact: true }).first().press("Enter");

/** The journal has 116 calls, of which the first two failed. @type {(page: Page) => Promise<void>} */
export async function pages(page) {
  /** @type {(sequence: number) => Promise<void>} */
  const startsAt = (sequence) => page.locator(`#call-table tbody > tr:first-child[data-key="${sequence}"]`).waitFor();
  await open(page, "Calls");
  await startsAt(116);
  await pictures(page, "calls");
  await follow(page, "Older");
  await startsAt(66);
  await follow(page, "Older");
  await startsAt(16);
  await page.reload();
  const oldest = await rows(page, "#call-table", 16);
  assert.match(oldest[14], /shop\/audit_\w+_reports rpc error .* the books are closed \(error 4711\)/);
  assert.match(oldest[15], /shop\/refund tool error .* the <b>till<\/b> is empty/);
  assert.equal(await page.locator("#call-pager a[href]", { hasText: "Older" }).count(), 0);
  await follow(page, "Newer");
  await startsAt(66);
}

/** @type {(page: Page, firstSecond: string, afterTheFailures: string, nextSecond: string) => Promise<void>} */
export async function filters(page, firstSecond, afterTheFailures, nextSecond) {
  const form = page.getByRole("form", { name: "Filters" });
  await form.getByLabel("Status").selectOption("failed");
  await rows(page, "#call-table", 2);
  await pictures(page, "calls-failed");
  for (const width of [820, 1280]) {
    await page.setViewportSize({ width, height: 820 });
    await assertInView(page.getByText("the books are closed"));
  }
  await form.getByLabel("Address").fill("refund");
  await rows(page, "#call-table", 1);
  await page.reload();
  assert.match((await rows(page, "#call-table", 1))[0], /shop\/refund/);
  assert.equal(await form.getByLabel("Address").inputValue(), "refund");
  assert.equal(await form.getByLabel("Status").inputValue(), "failed");

  await follow(page, "Clear");
  await rows(page, "#call-table", 50);
  // All calls lie between these two, which are written as the controls write them.
  const [start, end] = [firstSecond, nextSecond].map((time) => time.replace(/(:00)?Z$/, ""));
  const none = () => page.locator("#call-table tbody:empty").waitFor({ state: "attached" });
  await form.getByLabel("Until").fill(start);
  await none();
  await form.getByLabel("Until").fill(end);
  await rows(page, "#call-table", 50);
  await form.getByLabel("From").fill(end);
  await none();
  await form.getByLabel("From").fill(start);
  await rows(page, "#call-table", 50);
  await page.reload();
  await rows(page, "#call-table", 50);
  assert.deepEqual([await form.getByLabel("From").inputValue(), await form.getByLabel("Until").inputValue()], [start, end]);
  // A link can be finer than the controls, which go by seconds.
  await page.evaluate((until) => (location.hash = `calls?until=${until}`), afterTheFailures);
  await rows(page, "#call-table", 2);
  await page.reload();
  await rows(page, "#call-table", 2);

  await follow(page, "Clear");
  await rows(page, "#call-table", 50);
  await form.getByLabel("Caller").fill("program");
  assert.match((await rows(page, "#call-table", 1))[0], /fast\/chat ok program .* 1,200 \+ 34 tokens/);

  await page.evaluate(() => (location.hash = "calls?since=yesterday"));
  await page.getByText('"yesterday" is not a date and time').waitFor();
}

/** @type {(page: Page) => Promise<void>} */
export async function events(page) {
  await follow(page, "Clear");
  await rows(page, "#call-table", 50);
  await follow(page, "Audit events");
  await page.getByRole("form", { name: "Filters" }).getByLabel("Event").fill("token.*");
  await page.waitForURL(/kind=/);
  await page.reload();
  assert.match((await rows(page, "#events", 1))[0], /token\.created alice program/);
  await pictures(page, "events");
}

/** @type {(page: Page) => Promise<void>} */
export async function tokens(page) {
  await open(page, "Tokens");
  assert.deepEqual(await rows(page, "#tokens-by-model", 2), ["fast/chat 3 3,600 102 3,702 75%", "smart/chat 1 1,200 34 1,234 25%"]);
  assert.deepEqual(await rows(page, "#tokens-by-caller", 3), [
    "local fast/chat 2 2,400 68 2,468 50%",
    "local smart/chat 1 1,200 34 1,234 25%",
    "program fast/chat 1 1,200 34 1,234 25%",
  ]);
  assert.ok(await page.locator("#token-note").isHidden());
  await pictures(page, "tokens");
  await follow(page, "local");
  await rows(page, "#call-table", 2);
}
