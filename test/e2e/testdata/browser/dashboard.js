// Checks of the page as a whole.

import assert from "node:assert/strict";
import { open, phone, picture } from "./helpers.js";

/** @typedef {import("./helpers.js").Page} Page */

/** Nothing shows without a link, and a link signs in one tab. @type {(page: Page, usedLink: string) => Promise<void>} */
export async function signIn(page, usedLink) {
  assert.doesNotMatch(page.url(), /code=/);
  const second = await page.context().newPage();
  await second.goto(new URL("/ui", usedLink).href);
  await second.getByRole("heading", { name: "Sign in" }).waitFor();
  await second.goto(usedLink);
  await second.getByText("This link has been used").waitFor();
  await second.close();
}

/** Markup stays text, and a large number whole. @type {(page: Page) => Promise<void>} */
export async function callByKeyboard(page) {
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
  await picture(page, "tools");

  await open(page, "Calls");
  await page.locator("#call-table tr", { hasText: "child/request" }).first().waitFor();
  await picture(page, "calls");
}

/** @type {(page: Page) => Promise<void>} */
export async function darkAndNarrow(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);

  await page.setViewportSize(phone);
  for (const link of await page.locator("nav a:visible").all()) {
    await link.press("Enter");
    await link.and(page.locator("[aria-current]")).waitFor();
    const view = (await link.getAttribute("href"))?.slice(1);
    assert.equal(await page.locator(`#${view}`).count(), 0, `the address of ${view} names an element, which would take the focus`);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), phone.width, `${view} is wider than the screen`);
    await picture(page, `narrow-${view}`);
  }
}
