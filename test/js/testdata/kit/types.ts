// tsc checks this file, and nothing runs it.

import { askForm, continueWith, failure, prompt, resourceTemplate, tool } from "meshlite";
import { z } from "zod";

type Same<Left, Right> = (<T>() => T extends Left ? 1 : 2) extends <T>() => T extends Right ? 1 : 2 ? true : false;

declare function is<Want>(): <Got>(value: Got, ...proof: Same<Got, Want> extends true ? [] : [never]) => string;

tool("zod", { input: z.object({ a: z.string().transform(Number), b: z.boolean().default(true) }) }, (input) =>
  is<{ a: number; b: boolean }>()(input),
);

tool(
  "json",
  {
    input: {
      type: "object",
      properties: {
        a: { type: "integer" },
        b: { type: "array", items: { enum: ["x", "y"] } },
        c: { type: ["string", "null"] },
        d: { anyOf: [{ const: 1 }, { type: "object", additionalProperties: { type: "boolean" } }] },
      },
      required: ["a", "b"],
    },
  },
  (input) => is<{ a: number; b: ("x" | "y")[]; c?: string | null; d?: 1 | Record<string, boolean> }>()(input),
);

tool("any", {}, (input) => is<Record<string, unknown>>()(input));

const output = z.object({ id: z.number(), kind: z.enum(["a", "b"]) });
tool("output", { output }, async ({ n }) =>
  n ? { id: 1, kind: "a" as const } : n === 0 ? failure("no") : continueWith(),
);
tool("literal", { output }, () => ({ id: 1, kind: "a" }));
tool("later", { output }, async () => ({ id: 1, kind: "a" }));
tool("unknown", {}, (): unknown => 1);
tool("void", {}, async () => {});
// @ts-expect-error The id is a number.
tool("wrong", { output }, () => ({ id: "1", kind: "a" }));
// @ts-expect-error The option is misspelt.
tool("misspelt", { durabel: true }, () => "");

prompt("prompt", { arguments: { a: { required: true }, b: {} } }, (input) =>
  is<{ a: string; b: string | undefined }>()(input),
);

resourceTemplate(
  "x://{a}/{+b}{?c,d}",
  {},
  ({ a, b, c, d }) => is<string[]>()([a, b]) + is<(string | undefined)[]>()([c, d]),
);
// @ts-expect-error The template has no such variable.
resourceTemplate("y://{a}", { complete: { b: [] } }, () => "");

is<Promise<{ ok: boolean } | undefined>>()(askForm("Well?", z.object({ ok: z.boolean() })));
tool("ctx", { output }, async ({ n }) => ({ id: Number(n), kind: "a" }));
tool("arr", { output: z.object({ a: z.array(z.object({ b: z.array(z.number()) })) }) }, () => ({ a: [{ b: [1] }] }));
