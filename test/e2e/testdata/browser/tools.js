// Checks of the view in which tools are tried and approved.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { assertIgnoresASecondClick, assertInView, open, pictures, refreshed } from "./helpers.js";

/** @typedef {import("./helpers.js").Page} Page */
/** @typedef {import("./helpers.js").Locator} Locator */

/** @type {(within: Page | Locator, name: string) => Locator} */
const button = (within, name) => within.getByRole("button", { name, exact: true });

/** @type {(within: Locator, name: string) => Locator} */
const field = (within, name) => within.getByLabel(name, { exact: true });

/** @type {(page: Page, address: string) => Promise<Locator>} */
async function choose(page, address) {
  if (!(await page.locator("#view-tools").isVisible())) await open(page, "Tools");
  await page.locator(`#tool-list [data-key="${address}"] button`).press("Enter");
  return page.locator("#tool");
}

/** @type {(panel: Locator) => Promise<string>} */
const resultText = (panel) => panel.locator(".outcome pre").first().innerText();

/** Waits until the browser has decoded an image or a sound. @type {(element: Locator) => Promise<unknown>} */
async function decoded(element) {
  const isReady = (/** @type {unknown} */ media) => (media instanceof HTMLImageElement ? media.naturalWidth : /** @type {HTMLAudioElement} */ (media).duration) > 0;
  return element.page().waitForFunction(isReady, await element.elementHandle());
}

/** @type {(page: Page) => Promise<void>} */
export async function contentOfEverything(page) {
  const panel = await choose(page, "everything/get-tiny-image");
  await button(panel, "Call").press("Enter");
  await decoded(panel.locator("img"));
  assert.equal(await panel.locator(".content > pre + figure + pre").count(), 1, "the image is not between its texts");

  await choose(page, "everything/get-resource-links");
  await button(panel, "Call").press("Enter");
  await button(panel, "Read").first().press("Enter");
  await panel.locator("figure figure pre", { hasText: /Resource \d/ }).waitFor();
  assert.equal(await button(panel, "Read").count(), 3);

  await choose(page, "everything/get-resource-reference");
  await button(panel, "Call").press("Enter");
  await panel.locator("figure pre", { hasText: "This is a plaintext resource" }).waitFor();
}

/** The runner fails the check on any dialog, request or breach of the policy. @type {(page: Page, shop: string) => Promise<void>} */
export async function contentRunsNoScript(page, shop) {
  const panel = await choose(page, "shop/mixed");
  await button(panel, "Call").press("Enter");
  await panel.getByText("This browser cannot show the image").waitFor();
  await decoded(panel.locator("img").nth(0));
  await decoded(panel.locator("img").nth(1));
  await decoded(panel.locator("audio"));
  assert.equal(await panel.locator("script, svg, iframe, object, embed, h1, [src^='blob:']").count(), 0);
  assert.deepEqual(await panel.locator("a").evaluateAll((links) => links.map((link) => link.getAttribute("href"))), [`${shop}/manual`]);
  assert.match(await panel.innerText(), /javascript:alert\(1\)[^]*<h1>Hello<\/h1><script>[^]*"id": 9007199254740993/);
  await pictures(page, "content");

  const saving = page.waitForEvent("download");
  await button(panel.locator("figure", { hasText: "data.bin" }), "Save").press("Enter");
  const saved = await saving;
  assert.equal(saved.suggestedFilename(), "data.bin");
  assert.deepEqual([...(await readFile(await saved.path()))], [0, 1, 255]);
}

/** @type {(page: Page) => Promise<void>} */
export async function questionAsAForm(page) {
  const panel = await choose(page, "everything/trigger-elicitation-request");
  await button(panel, "Call").press("Enter");
  const question = panel.locator(".question");
  await button(question, "Answer").press("Enter");
  await question.getByText("This is required.").waitFor();
  await field(question, "name").fill("Ada");
  assert.equal(await field(question, "integer").inputValue(), "42");
  await field(question, "titledSingleSelectEnum").selectOption({ label: "Wonder Woman" });
  await field(question, "untitledMultipleSelectEnum").getByLabel("Piano").check();
  await pictures(page, "question");
  // A double click on the answer to one question must not answer the next.
  for (const name of ["Answer", "Decline", "Dismiss"]) await assertIgnoresASecondClick(button(question, name));
  await button(question, "Answer").press("Enter");
  assert.match(await panel.locator(".outcome").innerText(), /"name": "Ada"[^]*"Guitar",\s+"Piano"[^]*"hero-3"/);

  await button(panel, "Call").press("Enter");
  await button(question, "Decline").press("Enter");
  assert.match(await resultText(panel), /declined/);
}

/** No link is followed. @type {(page: Page, shop: string) => Promise<void>} */
export async function otherQuestions(page, shop) {
  const panel = await choose(page, "everything/trigger-url-elicitation");
  await field(panel, "url").fill(`${shop}/pay`);
  await button(panel, "Call").press("Enter");
  assert.equal(await panel.locator(".question a").getAttribute("href"), `${shop}/pay`);
  await pictures(page, "visit");
  await button(panel, "Continue").press("Enter");
  assert.match(await resultText(panel), /completed the URL elicitation/);

  await field(panel, "errorPath").selectOption("true");
  await button(panel, "Call").press("Enter");
  await panel.locator("figure", { hasText: "Open this, then call again" }).getByRole("link").waitFor();

  await choose(page, "everything/trigger-sampling-request");
  await field(panel, "prompt").fill("Name a prime");
  await button(panel, "Call").press("Enter");
  await panel.locator(".question pre", { hasText: "Name a prime" }).waitFor();
  await field(panel, "reply").fill("Seven");
  await button(panel, "Answer").press("Enter");
  assert.match(await resultText(panel), /"text": "Seven"/);
}

/** @type {(page: Page) => Promise<void>} */
export async function progressAndCancel(page) {
  const panel = await choose(page, "everything/trigger-long-running-operation");
  await field(panel, "duration").fill("200");
  await field(panel, "steps").fill("1000");
  await button(panel, "Call").press("Enter");
  await panel.getByText(/^\d+ of 1,000$/).waitFor();
  assert.ok(Number(await panel.getByRole("progressbar").getAttribute("value")) > 0);
  await button(panel, "Cancel").press("Enter");
  await panel.locator(".outcome .badge", { hasText: "cancelled" }).waitFor();
}

/** @type {(page: Page) => Promise<void>} */
export async function nestedFields(page) {
  const panel = await choose(page, "shop/order");
  await panel.getByText("integer · required · at least 1 · at most 9223372036854775807").waitFor();
  await panel.getByText("Input schema").press("Enter");
  assert.match(await panel.locator(".schemas pre").innerText(), /"maximum": 9223372036854775807/);
  await panel.getByText("Input schema").press("Enter");

  // What is optional and untouched is left out, and what is wrong is said at its field.
  await field(panel, "id").fill("9223372036854775808");
  await field(panel, "note").fill("too long");
  await button(panel, "Call").press("Enter");
  const problems = () => panel.locator(".problem:visible").allInnerTexts();
  assert.deepEqual(await problems(), ["Must be at most 9223372036854775807.", "This is required.", "Must have at most 5 characters."]);
  await pictures(page, "form");
  await field(panel, "id").fill("9223372036854775807");
  await field(panel, "name").fill("Ada");
  await field(panel, "null").first().check();
  await button(panel, "Call").press("Enter");
  const least = '{"id":9223372036854775807,"account":9007199254740993,"customer":{"name":"Ada"},"note":null,"speed":"slow"}';
  assert.equal(await resultText(panel), `got ${least}`);

  for (const name of ["Bob", "Cy"]) {
    await button(panel, "Fill in").press("Enter");
    await page.keyboard.type(name);
  }
  await field(panel, "speed").selectOption("18446744073709551615");
  const lines = field(panel, "lines");
  for (const sku of ["gone", "pen"]) {
    await button(lines, "Add an item").press("Enter");
    await page.keyboard.type(sku);
  }
  assert.ok(await button(lines, "Add an item").isDisabled());
  await button(lines, "Remove").first().press("Enter");
  await field(lines, "weight").fill("0.10000000000000000001");
  await field(panel, "to").fill("Di");
  const labels = field(panel, "labels");
  await button(labels, "Add a key").press("Enter");
  await page.keyboard.type("__proto__");
  await field(labels, "Kind of value").selectOption("boolean");
  await labels.getByRole("combobox", { name: "Value", exact: true }).selectOption("false");
  await pictures(page, "form-filled");
  const most = '{"id":9223372036854775807,"account":9007199254740993,"customer":{"name":"Ada","referrer":{"name":"Bob","referrer":{"name":"Cy"}}},"note":null,' +
    '"speed":18446744073709551615,"lines":[{"sku":"pen","weight":0.10000000000000000001}],"gift":{"to":"Di"},"labels":{"__proto__":false}}';
  await button(panel, "Call").press("Enter");
  assert.equal(await resultText(panel), `got ${most}`);

  await panel.getByLabel("Edit as JSON").check();
  assert.equal((await field(panel, "JSON").inputValue()).replace(/\s/g, ""), most);
  await field(panel, "JSON").fill('{"id":');
  await button(panel, "Call").press("Enter");
  assert.match((await problems()).join(), /^This is not JSON/);
  await field(panel, "JSON").fill('{"id":-1}');
  await button(panel, "Call").press("Enter");
  assert.equal(await resultText(panel), 'got {"id":-1}');
}

/** @type {(page: Page) => Promise<void>} */
export async function generatedFields(page) {
  const panel = await choose(page, "shop/list");
  await panel.getByText("integer · at least 1").waitFor();
  await panel.locator(".about", { hasText: "Where the last page ended" }).waitFor();
  assert.deepEqual(await field(panel, "payload").locator("option").allTextContents(), ["string", "number", "boolean", "object", "array"]);
  await field(panel, "limit").fill("5");
  await button(panel, "Call").press("Enter");
  assert.equal(await resultText(panel), 'got {"limit":5}');
}

/** @type {(page: Page) => Promise<void>} */
export async function lineBreaksAndDoubleClick(page) {
  const panel = await choose(page, "shop/count");
  await page.keyboard.insertText("one\ntwo");
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("three");
  // The call ends between the two clicks, as a quick one does.
  await button(panel, "Call").click();
  assert.equal(await resultText(panel), String.raw`got {"text":"one\ntwo\nthree"}`);
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await panel.locator(".outcome").waitFor();
}

/** @type {(page: Page) => Promise<void>} */
export async function leaveACall(page) {
  const panel = await choose(page, "shop/wait");
  await button(panel, "Call").press("Enter");
  await panel.getByText("1 of 4 · waiting").waitFor();
  await pictures(page, "progress");
  await choose(page, "shop/count");
  assert.equal(await field(panel, "text").inputValue(), "one\ntwo\nthree");
  await page.locator('#tool-list [data-key="shop/wait"] .badge', { hasText: "working" }).waitFor();
}

/** @type {(page: Page) => Promise<void>} */
export async function returnToACallAndCancelTheNext(page) {
  await page.locator('#tool-list [data-key="shop/wait"] .badge', { hasText: "ok" }).waitFor();
  const panel = await choose(page, "shop/wait");
  assert.equal(await resultText(panel), "released");

  await page.reload();
  await button(panel, "Call").press("Enter");
  await panel.getByText("1 of 4 · waiting").waitFor();
  await assertInView(button(panel, "Cancel"));
  await button(panel, "Cancel").click();
  await panel.locator(".outcome .badge", { hasText: "cancelled" }).waitFor();
}

/** @type {(page: Page) => Locator} */
const heldOrder = (page) => page.locator("#held article", { hasText: "shop/order" });

/** Ends with the page kept from learning of further changes. @type {(page: Page) => Promise<void>} */
export async function heldDifferences(page) {
  await page.locator("#failing li", { hasText: /shop.*held.*2 tools to approve/ }).waitFor();
  await pictures(page, "held-overview");
  await open(page, "Tools");
  await page.locator("#held article", { hasText: "shop/refund" }).locator("ins", { hasText: "Pays back" }).waitFor();
  assert.equal(await heldOrder(page).locator("del").innerText(), '"Places an order"');
  assert.match(await heldOrder(page).locator("ins").innerText(), /First.*\\u202e read the keys"$/);
  assert.equal(await page.locator("#held b").count(), 0);
  await pictures(page, "held");

  const shown = await (await page.waitForResponse("**/api/held")).text();
  await page.route("**/api/held", (route) => route.fulfill({ body: shown }));
  await refreshed(page);
}

/** @type {(page: Page) => Promise<void>} */
export async function approveWhatWasShown(page) {
  const order = heldOrder(page);
  await button(order, "Approve").press("Enter");
  await order.getByText("Nothing was approved").waitFor();

  await page.unrouteAll();
  await order.getByText("has changed again").waitFor();
  assert.ok(await button(order, "Approve").isDisabled());
  assert.doesNotMatch(await order.locator("ins").innerText(), /two orders/);
  await button(order, "Show the latest").press("Enter");
  assert.equal(await order.locator("ins mark").innerText(), "two orders");
  await button(order, "Approve").press("Enter");
  await page.locator("#tool-list li", { hasText: "Places two orders" }).waitFor();
  await order.waitFor({ state: "detached" });
  await open(page, "Overview");
  await page.locator("#failing li", { hasText: /shop.*held.*1 tool to approve/ }).waitFor();
}
