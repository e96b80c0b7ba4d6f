// Markdown is a plugin that renders and outlines Markdown, and keeps documents that a client can
// read a section at a time. It uses the npm packages marked and zod:
//
//   npm install
//   meshlite call --plugin . render 'markdown=# Hello'

import { marked, type Token, type Tokens } from "marked";
import { failure, instruct, resourceTemplate, state, tool } from "meshlite";
import { z } from "zod";

const markdown = z.string().describe("the text, in GitHub's Markdown");
const name = z
  .string()
  .regex(/^[\w-]{1,64}$/)
  .describe("the document's name");
const outline = z.object({ headings: z.array(z.object({ level: z.int(), text: z.string() })) });

instruct("Save a long document, look at its outline, and then read only the sections that you need.");

tool(
  "render",
  {
    description: "Convert Markdown to HTML. HTML in the text passes through, so sanitize the result before showing it",
    input: z.object({ markdown, breaks: z.boolean().default(false).describe("keep single line breaks") }),
    readOnly: true,
    openWorld: false,
  },
  ({ markdown, breaks }) => marked.parse(markdown, { breaks }),
);

tool(
  "save",
  {
    description: "Keep a document, and list its headings",
    input: z.object({ name, markdown }),
    output: outline,
    idempotent: true,
    openWorld: false,
  },
  async ({ name, markdown }) => {
    await state.put(name, markdown);
    const headings = marked.lexer(markdown).filter(isHeading);
    return { headings: headings.map((token) => ({ level: token.depth, text: token.text })) };
  },
);

tool(
  "section",
  {
    description: "Read one section of a saved document, with its subsections",
    input: z.object({ name, heading: z.string().describe("the section's heading, as save listed it") }),
    readOnly: true,
    openWorld: false,
  },
  async ({ name, heading }) => {
    const document = await state.get<string>(name);
    if (document === undefined) {
      return failure(`there is no document "${name}"`);
    }
    return findSection(marked.lexer(document), heading) ?? failure(`"${name}" has no heading "${heading}"`);
  },
);

resourceTemplate(
  "markdown://{name}",
  {
    name: "document",
    mimeType: "text/markdown",
    complete: { name: async (prefix) => (await state.scanBytes({ prefix, limit: 20 })).map((entry) => entry.key) },
  },
  ({ name }) => state.get<string>(name),
);

function isHeading(token: Token): token is Tokens.Heading {
  return token.type === "heading";
}

/** Returns a heading's level. All other blocks rank beneath every heading. */
function levelOf(token: Token): number {
  return isHeading(token) ? token.depth : Infinity;
}

function findSection(tokens: Token[], heading: string): string | undefined {
  const start = tokens.findIndex((token) => isHeading(token) && token.text === heading);
  const first = tokens[start];
  if (first === undefined) {
    return undefined;
  }
  const end = tokens.findIndex((token, index) => index > start && levelOf(token) <= levelOf(first));
  const blocks = tokens.slice(start, end < 0 ? undefined : end).map((token) => token.raw);
  return blocks.join("").trim();
}
