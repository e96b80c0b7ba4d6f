// Checks of the overview: the mesh, sources, figures, and whether the page is live.

import assert from "node:assert/strict";
import { assertInView, phone, picture, refreshed } from "./helpers.js";

/** @typedef {import("./helpers.js").Page} Page */
/** @typedef {import("./helpers.js").Locator} Locator */

/** @type {(page: Page, table: string, key: string) => Locator} */
const row = (page, table, key) => page.locator(`${table} tr[data-key="${key}"]`);

/** @type {(page: Page, label: string) => Locator} */
const figure = (page, label) => page.locator("#figures div", { hasText: label }).locator("dd");

/** @type {(page: Page, label: string, value: string | number) => Promise<void>} */
const awaitFigure = (page, label, value) => figure(page, label).filter({ hasText: new RegExp(`^${value}$`) }).waitFor();

/** Checks that the line to a node starts at another's circle. @type {(page: Page, from: string, to: string) => Promise<void>} */
async function assertDrawnFrom(page, from, to) {
  /** @type {(name: string) => Promise<(string | null)[]>} */
  const centre = (name) => page.locator("#mesh g", { hasText: name }).locator("circle").evaluate((c) => [c.getAttribute("cx"), c.getAttribute("cy")]);
  const [[x1, y1], [x2, y2]] = [await centre(from), await centre(to)];
  assert.equal(await page.locator(`#mesh line[x1="${x1}"][y1="${y1}"][x2="${x2}"][y2="${y2}"]`).count(), 1, `no line from ${from} to ${to}`);
}

/** @type {(time: Locator) => Promise<void>} */
async function assertDuringTheTest(time) {
  const age = Date.now() - Date.parse((await time.getAttribute("datetime")) ?? "");
  assert.ok(age >= 0 && age < process.uptime() * 1000, `the time is ${age} ms ago`);
}

/** @type {(page: Page) => Promise<void>} */
export async function privateLink(page) {
  await row(page, "#peers", "office").getByText("hub → office (private)").waitFor();
  await awaitFigure(page, "Peers reached", "3 of 3");
  await assertDrawnFrom(page, "hub", "office");
}

/** @type {(page: Page, tools: number) => Promise<void>} */
export async function gonePeer(page, tools) {
  await row(page, "#peers", "lab").locator(".badge", { hasText: "gone" }).waitFor();
  await assertDuringTheTest(row(page, "#peers", "lab").locator("[data-label=Since] time"));
  await awaitFigure(page, "Peers reached", "2 of 3");
  await awaitFigure(page, "Tools", tools);
  await assertDrawnFrom(page, "hub", "lab");
  assert.match(await page.locator("#mesh g", { hasText: "lab" }).textContent() ?? "", /gone since \d/);
  assert.equal(await page.locator("#peers tbody tr").first().getAttribute("data-key"), "lab");
  await picture(page, "gone");

  await page.setViewportSize(phone);
  await refreshed(page);
  const cutOff = await page.locator("#mesh text").evaluateAll((labels) => labels.filter((label) => {
    const [own, canvas] = [label, label.closest("svg") ?? label].map((element) => element.getBoundingClientRect());
    return own.left < canvas.left || own.right > canvas.right;
  }).map((label) => label.textContent));
  assert.deepEqual(cutOff, []);
}

/** @type {(page: Page, ownTools: number) => Promise<void>} */
export async function downPeer(page, ownTools) {
  await row(page, "#peers", "hub").locator(".badge", { hasText: "down" }).waitFor();
  await awaitFigure(page, "Tools", ownTools);
  assert.equal(await row(page, "#sources", "hub/fx").locator("[data-label=Tools]").innerText(), "0");
}

/** @type {(page: Page, table: string, key: string, state: string) => Promise<void>} */
export async function recovered(page, table, key, state) {
  await row(page, table, key).locator(".badge", { hasText: state }).waitFor();
  const error = row(page, table, key).locator("summary");
  assert.match(await error.innerText(), /^Recovered from .*\d:\d\d:\d\d: \S/);
  await assertDuringTheTest(error.locator("time"));
  assert.equal(await page.locator("#failing .address", { hasText: key }).count(), 0);
}

/** @type {(page: Page, text: string) => Promise<void>} */
export async function openStderr(page, text) {
  await row(page, "#sources", "s00").locator("pre", { hasText: text }).waitFor({ state: "attached" });
  await row(page, "#sources", "s00").locator("summary").press("Enter");
  await row(page, "#sources", "s00").locator("pre").evaluate((log) => getSelection()?.setBaseAndExtent(log.childNodes[0], 0, log.childNodes[0], 6));
}

/** @type {(page: Page, text: string) => Promise<void>} */
export async function stderrIsOpen(page, text) {
  await refreshed(page);
  assert.equal(await page.evaluate(() => String(getSelection()).length), 6, "the selection was lost");
  await page.evaluate(() => getSelection()?.empty());
  await row(page, "#sources", "s00").locator("pre", { hasText: text }).waitFor();
  assert.equal(await row(page, "#sources", "s00").locator("summary:focus").count(), 1);
  await picture(page, "stderr");
}

/** @type {(page: Page) => Promise<void>} */
export async function brokenSource(page) {
  await page.setViewportSize(phone);
  await awaitFigure(page, "Sources ready", "39 of 40");
  const problem = page.locator("#failing li", { hasText: /zebra.*the database is locked/ });
  await problem.waitFor();
  await page.evaluate(() => scrollTo(0, 0));
  await assertInView(problem);
  await picture(page, "narrow-broken");

  const first = page.locator("#sources tbody tr").first();
  assert.equal(await first.getAttribute("data-key"), "zebra");
  await first.evaluate((element) => scrollBy(0, element.getBoundingClientRect().top - 100));
  await assertInView(first.locator(".badge"));
  await assertInView(first.locator("summary"));
  await picture(page, "narrow-sources");
}

/** The page must say so while its request is still open, which is for 15 s. @type {(page: Page) => Promise<void>} */
export async function stale(page) {
  await page.locator("#connection", { hasText: "stale" }).waitFor();
  await assertInView(page.getByRole("alert").filter({ hasText: /has not answered since \d/ }));
  await picture(page, "narrow-stale");
}

/** @type {(page: Page) => Promise<void>} */
export async function live(page) {
  await page.locator("#connection", { hasText: "live" }).waitFor();
  await page.locator("#stale").waitFor({ state: "hidden" });
}

/** @type {(page: Page, seconds: number) => Promise<void>} */
export async function percentile(page, seconds) {
  await page.waitForFunction((wanted) => {
    const shown = [...document.querySelectorAll("#figures div")].find((card) => card.textContent.includes("95th"))?.lastChild?.textContent ?? "";
    return shown.endsWith(" s") && Math.abs(parseFloat(shown) / wanted - 1) < 0.07;
  }, seconds, { polling: 100 });
  const ceiling = parseFloat(await page.locator("#latency text").nth(2).textContent() ?? "");
  assert.ok(ceiling < 1.7 * seconds, `the plot of calls of ${seconds} s goes up to ${ceiling} s`);
}

/** @type {(page: Page) => Promise<void>} */
export async function portrait(page) {
  await page.setViewportSize({ width: 1280, height: 848 });
  await page.waitForTimeout(60_000);
  await awaitFigure(page, "Peers reached", "4 of 4");
  await picture(page, "dashboard");
  await page.emulateMedia({ colorScheme: "dark" });
  await picture(page, "dashboard-dark");
}
