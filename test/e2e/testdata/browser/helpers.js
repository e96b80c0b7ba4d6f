// What the checks share.

import assert from "node:assert/strict";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

/** The folder that go test's -screenshots names, or "". */
export const screenshots = process.argv[2] ?? "";

export const phone = { width: 380, height: 760 };

/** @type {(page: Page, name: string) => Promise<void>} */
export async function picture(page, name) {
  if (screenshots) await page.screenshot({ path: `${screenshots}/${name}.png` });
}

/** Checks that the page fits a phone, and takes a picture of all of it there and as it is. @type {(page: Page, name: string) => Promise<void>} */
export async function pictures(page, name) {
  for (const [suffix, screen] of Object.entries({ "-phone": phone, "": page.viewportSize() ?? phone })) {
    await page.setViewportSize(screen);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), screen.width, `${name} is wider than the screen`);
    if (screenshots) await page.screenshot({ path: `${screenshots}/${name}${suffix}.png`, fullPage: true });
  }
}

/** Goes to a view by its tab, with the keyboard. @type {(page: Page, view: string) => Promise<void>} */
export async function open(page, view) {
  await page.getByRole("navigation").getByRole("link", { name: view }).press("Enter");
  await page.locator(`#view-${view.toLowerCase()}`).waitFor();
}

/** Has the page refresh, and returns once it has drawn what it read. @type {(page: Page) => Promise<void>} */
export async function refreshed(page) {
  // Refreshes run in turn, so the second starts only when the first has ended.
  for (let i = 0; i < 2; i++) {
    const asked = page.waitForRequest("**/api/state*");
    await page.evaluate(() => dispatchEvent(new Event("refresh")));
    await asked;
  }
}

/** Checks that a button does nothing on the second click of a double click. @type {(button: Locator) => Promise<void>} */
export async function assertIgnoresASecondClick(button) {
  const page = button.page();
  /** @type {string[]} */
  const posted = [];
  /** @type {(request: import("playwright-core").Request) => unknown} */
  const note = (request) => request.method() === "POST" && posted.push(request.url());
  page.on("request", note);
  await button.hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  await refreshed(page);
  page.off("request", note);
  assert.deepEqual(posted, [], `${button} took a second click`);
}

/** Checks that all of an element can be seen without scrolling. @type {(element: Locator) => Promise<void>} */
export async function assertInView(element) {
  const box = await element.boundingBox();
  const screen = element.page().viewportSize();
  assert.ok(box && screen, `${element} is not shown`);
  const fits = box.x >= 0 && box.y >= 0 && box.x + box.width <= screen.width && box.y + box.height <= screen.height;
  assert.ok(fits, `${element} is off screen, at ${JSON.stringify(box)}`);
}
