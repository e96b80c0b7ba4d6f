import { assert, Fake, test } from "meshlite/testing";
import "./index.ts";

const guide = "# Guide\n\n## Install\n\nRun it.\n\n### Linux\n\n```sh\n# no heading\n```\n\n## Use\n\nCall it.\n";

test("render gives HTML", async () => {
  const reply = await new Fake().call("render", { markdown: "one\n*two*", breaks: true });
  assert.equal(reply.text, "<p>one<br><em>two</em></p>\n");
});

test("save lists the headings, and keeps the document", async () => {
  const node = new Fake();
  const reply = await node.call("save", { name: "guide", markdown: guide });
  const { headings } = reply.json<{ headings: { level: number; text: string }[] }>();
  assert.equal(
    headings.map(({ level, text }) => `${level} ${text}`),
    ["1 Guide", "2 Install", "3 Linux", "2 Use"],
  );
  assert.equal(await node.read("markdown://guide"), [
    { uri: "markdown://guide", mimeType: "text/markdown", text: guide },
  ]);
  assert.equal(await node.complete("markdown://{name}", "name", "gu"), ["guide"]);
});

test("a section ends at the next heading of its level", async () => {
  const node = new Fake({ state: { guide } });
  const install = await node.call("section", { name: "guide", heading: "Install" });
  assert.equal(install.text, "## Install\n\nRun it.\n\n### Linux\n\n```sh\n# no heading\n```");
  const last = await node.call("section", { name: "guide", heading: "Use" });
  assert.equal(last.text, "## Use\n\nCall it.");
});

test("what is absent is named", async () => {
  const node = new Fake({ state: { guide } });
  await assert.rejects(node.call("section", { name: "other", heading: "Use" }), 'no document "other"');
  await assert.rejects(node.call("section", { name: "guide", heading: "Remove" }), 'no heading "Remove"');
});
