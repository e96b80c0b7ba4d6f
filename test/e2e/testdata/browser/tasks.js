// Checks of tasks, runs and schedules.

import assert from "node:assert/strict";
import { assertIgnoresASecondClick, assertInView, open, phone, picture, refreshed } from "./helpers.js";

/** @typedef {import("./helpers.js").Page} Page */
/** @typedef {import("./helpers.js").Locator} Locator */

/** @type {(page: Page, id: string) => Locator} */
const row = (page, id) => page.locator(`#task-table tr[data-key="${id}"]`);

/** @type {(page: Page) => Promise<(string | undefined)[]>} */
const listed = (page) => page.locator("#task-table tbody tr").evaluateAll((rows) => rows.map((row) => row.dataset.key));

/** @type {(page: Page, status: string) => Locator} */
const shownStatus = (page, status) => page.locator("#task h2 .badge", { hasText: status });

/** @type {(page: Page, id: string, status: string) => Promise<void>} */
async function show(page, id, status) {
  await row(page, id).getByRole("button", { name: "Show" }).press("Enter");
  await page.locator("#task-summary", { hasText: id }).waitFor();
  await shownStatus(page, status).waitFor();
  await assertInView(shownStatus(page, status));
}

/** @type {(page: Page, total: number, running: string) => Promise<void>} */
export async function reachAll(page, total, running) {
  await open(page, "Tasks");
  const seen = new Set();
  for (let first = 1; first <= total; first += 50) {
    if (first > 1) await page.locator("#task-pager").getByRole("link", { name: "Next" }).press("Enter");
    if (first === 101) await page.reload();
    await page.locator("#task-pager", { hasText: new RegExp(`^${first}–\\d+ of ${total}`) }).waitFor();
    for (const id of await listed(page)) seen.add(id);
  }
  assert.equal(seen.size, total);
  assert.equal([...seen][0], running, "an old task that still runs comes first");
}

/** @type {(page: Page, failed: string, toolError: string) => Promise<void>} */
export async function failures(page, failed, toolError) {
  await page.getByRole("link", { name: "Failed 2" }).press("Enter");
  await row(page, failed).waitFor();
  await page.locator("#task-pager").waitFor({ state: "hidden" });
  assert.deepEqual(await listed(page), [failed, toolError]);
  await show(page, failed, "failed");
  await page.locator("#task-reply", { hasText: "it refused" }).waitFor();
  await show(page, toolError, "tool error");
  await page.locator("#task-reply", { hasText: "it broke" }).waitFor();
  assert.equal(await page.locator("#view-tasks .badge.good").count(), 0);

  await page.keyboard.press("Escape");
  await row(page, toolError).locator("button:focus").waitFor();
  await page.getByRole("link", { name: /^All/ }).press("Enter");
  await page.getByLabel("Filter the tasks").fill("HOLD");
  await page.getByRole("link", { name: "All 1", exact: true }).waitFor();
  await page.getByLabel("Filter the tasks").fill("");
  await refreshed(page);
  assert.equal(await page.locator("#task-query:focus").count(), 1, "emptying the filter took its focus");
}

/** @type {(page: Page, id: string) => Promise<void>} */
export async function pointAtCancel(page, id) {
  await page.locator("#task-pager").waitFor();
  await row(page, id).getByRole("button", { name: "Cancel" }).hover();
}

/** @type {(page: Page, target: string, newcomer: string) => Promise<void>} */
export async function clickWhereThePointerIs(page, target, newcomer) {
  await row(page, newcomer).waitFor();
  await page.mouse.down();
  await page.mouse.up();
  await row(page, target).locator(".badge", { hasText: "cancelled" }).waitFor();
  assert.equal((await listed(page))[0], target, "a task that has finished stays under the pointer");
  await picture(page, "tasks");

  await page.mouse.move(0, 0);
  await page.locator(`#task-table tr:first-child[data-key="${newcomer}"]`).waitFor();
  await show(page, target, "cancelled");
  await page.locator("#task").getByRole("button", { name: "Close" }).click();
  await page.locator("#task").waitFor({ state: "hidden" });
}

/** Sets the page's clock for intervals, which then stands still however slow the test is. @type {(page: Page, milliseconds: number) => Promise<void>} */
export async function stopTheClock(page, milliseconds) {
  await page.evaluate((now) => void (performance.now = () => now), milliseconds);
}

/** @type {(page: Page, newcomer: string) => Promise<void>} */
export async function tapARowThatMoved(page, newcomer) {
  await page.locator(`#task-table tr:first-child[data-key="${newcomer}"]`).waitFor();
  await row(page, newcomer).getByRole("button", { name: "Cancel" }).tap();
  const refusal = page.getByRole("alert").filter({ hasText: "nothing was cancelled" });
  await refusal.waitFor();
  await assertInView(refusal);
  await picture(page, "narrow-tap-refused");
}

/** @type {(page: Page, target: string, sunk: string) => Promise<void>} */
export async function tapARowThatStayed(page, target, sunk) {
  await page.locator(`#task-table tr:last-child[data-key="${sunk}"]`).waitFor();
  await row(page, target).getByRole("button", { name: "Cancel" }).tap();
  await row(page, target).locator(".badge", { hasText: "cancelled" }).waitFor();
  await page.locator("#action-error").waitFor({ state: "hidden" });
}

/** @type {(page: Page, id: string) => Promise<void>} */
export async function listOnAPhone(page, id) {
  await page.setViewportSize(phone);
  await page.getByRole("navigation").getByRole("link", { name: "Tasks" }).tap();
  await row(page, id).waitFor();
}

/** @type {(page: Page, id: string) => Promise<void>} */
export async function showOnAPhone(page, id) {
  await page.setViewportSize(phone);
  await page.evaluate(() => scrollTo(0, 0));
  await assertInView(row(page, id).locator(".badge"));
  await assertInView(row(page, id).getByRole("button", { name: "Cancel" }));
  await row(page, id).getByRole("button", { name: "Cancel" }).click({ trial: true });
  await picture(page, "narrow-task-list");
  await show(page, id, "working");
}

/** @type {(page: Page) => Promise<void>} */
export async function completesInView(page) {
  await shownStatus(page, "completed").waitFor();
  await assertInView(page.locator("#task-reply").getByText("released", { exact: true }));
}

/** @type {(page: Page, id: string) => Promise<void>} */
export async function answerAndSignal(page, id) {
  const panel = page.locator("#task");
  await open(page, "Tasks");
  await show(page, id, "input required");
  const steps = panel.locator(".timeline li");
  await steps.nth(2).waitFor();
  assert.match((await steps.allTextContents()).join("\n"), /^Call fx\/echo.*\nCall fx\/fail.*failed after.*it refused.*\nAsk Post <b>it<\/b>\?waiting for/);

  const answer = page.locator("#task-questions").getByRole("textbox");
  await answer.fill("yes");
  await refreshed(page);
  assert.equal(await answer.inputValue(), "yes");
  await picture(page, "run-asking");
  // Show and Close change the layout, so a double click on either can end on a Cancel.
  await assertIgnoresASecondClick(panel.getByRole("button", { name: "Cancel task" }));
  await assertIgnoresASecondClick(row(page, id).getByRole("button", { name: "Cancel" }));
  await panel.getByRole("button", { name: "Answer" }).press("Enter");

  await panel.getByText("waiting for the signal approved").waitFor();
  await steps.nth(3).waitFor();
  assert.equal(await page.locator("#task-questions form").count(), 0);
  assert.equal(await panel.getByLabel("Name").inputValue(), "approved");
  await panel.getByLabel("Value").fill("{oops");
  await panel.getByRole("button", { name: "Send signal" }).press("Enter");
  await panel.getByText("the value is not JSON").waitFor();
  await page.emulateMedia({ colorScheme: "dark" });
  await picture(page, "run-waiting");
  await panel.getByLabel("Value").fill('{"n":1234567890123456789}');
  await panel.getByRole("button", { name: "Send signal" }).press("Enter");
  await shownStatus(page, "completed").waitFor();
  await page.locator("#task-signal").waitFor({ state: "hidden" });
}

/** The run takes more steps than fit on the screen, and then waits. @type {(page: Page) => Promise<void>} */
export async function startAndCancelARun(page) {
  const commands = [...Array(20).fill(["call", "fx/echo", "{}"]), ["signal", "never"]];
  await open(page, "Tools");
  await page.locator('#tool-list [data-key="agent/run"] button').press("Enter");
  await page.getByLabel("Edit as JSON").check();
  await page.getByLabel("JSON", { exact: true }).fill(JSON.stringify({ commands }));
  await page.getByRole("button", { name: "Start a run" }).press("Enter");
  await page.locator("#task").getByText("waiting for the signal never").waitFor();
  await page.locator(".timeline li").nth(20).waitFor();
  await assertInView(page.getByRole("button", { name: "Send signal" }));
  await page.getByRole("button", { name: "Cancel task" }).press("Enter");
  await shownStatus(page, "cancelled").waitFor();
}

/** @type {(page: Page) => Promise<void>} */
export async function schedules(page) {
  await open(page, "Schedules");
  await page.locator("#schedule-table tr:first-child", { hasText: /wrong.*failing.*fx\/fail.*ended at \d{4}-/ }).waitFor();
  assert.match(await page.locator("#schedule-table [data-key=nightly]").innerText(), /0 3 \* \* \*[^]*03:00:00\nin \d/);
  await picture(page, "schedules");
  await page.locator("#schedule-table [data-key=beat]").getByRole("link").press("Enter");
  await page.locator("#task h2", { hasText: /fx\/echo.*completed/ }).waitFor();
}
