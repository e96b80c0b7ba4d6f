import { image, type JSONSchema, resourceTemplate, result, type Schema, state, text, tool } from "meshlite";
import { assert, Fake, test } from "meshlite/testing";
import { z } from "zod";
import * as mini from "zod/mini";
import { z as z3 } from "zod/v3";

let tools = 0;

/** Registers a tool that gives its arguments back, and returns a function that calls it. */
function echoWith(input: Schema): (given: object) => Promise<unknown> {
  const name = `tool${++tools}`;
  tool(name, { input }, (checked) => checked);
  return async (given) => (await new Fake().call(name, given)).json();
}

const tree: JSONSchema = { type: "object", properties: { kids: { type: "array", items: { $ref: "#/$defs/tree" } } } };

const keywords: [schema: JSONSchema, passes: unknown[], fails: unknown[]][] = [
  [{ type: "integer" }, [3, -0], [3.5, "3", null]],
  [{ type: ["string", "null"] }, ["", null], [0, []]],
  [{ type: "object" }, [{}], [[], null]],
  [{ enum: [1, { a: [1], b: 2 }] }, [1, { b: 2, a: [1] }], ["1", true, { a: [1] }]],
  [{ const: null }, [null], [0, false]],
  [{ minimum: 1, exclusiveMaximum: 3 }, [1, 2.9, "not a number"], [0.9, 3]],
  [{ exclusiveMinimum: 1, maximum: 3 }, [3], [1, 3.1]],
  [{ multipleOf: 0.01 }, [0.07, 19.99, 0], [0.075]],
  [{ multipleOf: 2 }, [4], [3, 2 ** 52 + 1]],
  [{ minLength: 2, maxLength: 2 }, ["ab", "😀😀"], ["😀", "abc"]],
  [{ pattern: "^\\p{Lu}" }, ["Éa"], ["éA"]],
  [{ pattern: "^[\\w-.]+\\@$" }, ["a-b.c@"], ["a b@"]],
  [{ format: "email", default: 1 }, ["not one"], []],
  [{ prefixItems: [{ type: "string" }], items: false }, [[], ["a"]], [[1], ["a", "b"]]],
  [{ items: [{ type: "string" }, { $ref: "#/properties/value/items/0" }] }, [["a", "b", 3]], [[1], ["a", 2]]],
  [{ items: [{ type: "string" }], additionalItems: { type: "number" } }, [["a", 2]], [["a", "b"]]],
  [{ items: { type: "string" }, additionalItems: false }, [["a", "b"]], [[1]]],
  [
    { minItems: 1, maxItems: 2, uniqueItems: true },
    [[1, "1"]],
    [
      [],
      [1, 2, 3],
      [
        { a: 1, b: 2 },
        { b: 2, a: 1 },
      ],
    ],
  ],
  [{ contains: { const: 1 }, maxContains: 2 }, [[0, 1]], [[], [1, 1, 1]]],
  [{ required: ["toString"] }, [{ toString: 1 }], [{}]],
  [
    { properties: { a: true }, patternProperties: { "^x": { type: "number" } }, additionalProperties: false },
    [{ a: "", x1: 1 }],
    [{ x1: "" }, { b: 1 }, { constructor: 1 }, JSON.parse('{"__proto__": 1}')],
  ],
  [
    { propertyNames: { maxLength: 1 }, minProperties: 1, maxProperties: 1 },
    [{ a: 1 }],
    [{}, { ab: 1 }, { a: 1, b: 1 }],
  ],
  [{ dependentRequired: { a: ["b"] } }, [{ b: 1 }, { a: 1, b: 1 }], [{ a: 1 }]],
  [{ dependentSchemas: { a: { maxProperties: 1 } } }, [{ b: 1, c: 1 }], [{ a: 1, b: 1 }]],
  [{ allOf: [{ minimum: 1 }, { maximum: 2 }], not: { const: 2 } }, [1], [0, 2, 3]],
  [{ anyOf: [{ type: "string" }, { type: "number" }] }, ["", 1], [null]],
  [{ oneOf: [{ multipleOf: 2 }, { multipleOf: 3 }] }, [2, 3], [5, 6]],
  [JSON.parse('{"if": {"minimum": 10}, "then": {"multipleOf": 10}, "else": {"maximum": 5}}'), [20, 5], [11, 6]],
  [{ $ref: "#/$defs/tree" }, [{ kids: [{ kids: [] }] }], [{ kids: [{ kids: [1] }] }]],
];

for (const [schema, passes, fails] of keywords) {
  test(`JSON Schema ${JSON.stringify(schema)}`, async () => {
    const echo = echoWith({ type: "object", properties: { value: schema }, $defs: { tree } });
    for (const value of passes) {
      assert.equal(await echo({ value }), { value });
    }
    for (const value of fails) {
      await assert.rejects(echo({ value }), /^invalid arguments: value/);
    }
  });
}

test("an issue has its path, and their number is bounded", async () => {
  const rows = { type: "array", items: { type: "object", required: ["id"] } } as const;
  for (const input of [{ properties: { rows } }, z.object({ rows: z.array(z.object({ id: z.number() })) })]) {
    const echo = echoWith(input);
    await assert.rejects(echo({ rows: [{ id: 1 }, {}] }), /^invalid arguments: rows\[1\]\.id: [^;]*$/);
    await assert.rejects(echo({ rows: Array(500).fill({}) }), /rows\[9\]\.id: [^;]*; and more$/);
  }
});

test("a handler gets what zod has made of the arguments", async () => {
  const isFree = async (name: string): Promise<boolean> => name !== "taken";
  const echo = echoWith(z.object({ name: z.string().trim().refine(isFree, "is taken"), size: z.number().default(3) }));
  assert.equal(await echo({ name: " a ", other: 1 }), { name: "a", size: 3 });
  await assert.rejects(echo({ name: "taken" }), "name: is taken");
  await assert.rejects(echoWith(mini.toJSONSchema(mini.object({ a: mini.number() })))({}), "invalid arguments: a:");
});

test("an output is checked, as a client will see it", async () => {
  const output = { type: "object", properties: { at: { type: "string" } }, additionalProperties: false } as const;
  tool("dated", { output }, () => ({ at: new Date(0), absent: undefined }) as object);
  tool("stripped", { output: z.object({ id: z.number() }) }, () => ({ id: 1, password: "secret" }));
  tool("whole", { output }, () => result({ content: [], structuredContent: { at: 1 } }));
  assert.equal((await new Fake().call("dated")).json(), { at: "1970-01-01T00:00:00.000Z" });
  assert.equal((await new Fake().call("stripped")).json(), { id: 1 });
  await assert.rejects(new Fake().call("whole"), "does not fit its output schema: at: must be of type string");
});

test("a result is told from a tool's own data", async () => {
  const call = (value: unknown, options = {}): Promise<{ result: unknown }> => {
    tool(`tool${++tools}`, options, () => value);
    return new Fake().call(`tool${tools}`);
  };
  const block = { type: "text", text: "a" };
  const dot = image(Uint8Array.of(1), "image/png");
  assert.equal((await call(dot)).result, { content: [dot] });
  assert.equal((await call([text("a"), dot])).result, { content: [block, dot] });
  assert.equal((await call({ content: [block] })).result, { content: [block] });
  await assert.rejects(call({ content: [block], isError: true }), /^a$/);

  const asData = (value: unknown): object => ({ content: [text(JSON.stringify(value))], structuredContent: value });
  for (const value of [block, [], { content: [] }, { content: [{ type: "row" }] }, { content: [block], title: "b" }]) {
    assert.equal((await call(value)).result, asData(value));
  }
  const typed = { output: { type: "object" } };
  assert.equal((await call({ content: [block] }, typed)).result, asData({ content: [block] }));
  assert.equal((await call(asData({ n: 1 }), typed)).result, asData({ n: 1 }));
});

test("what JSON would lose is refused", async () => {
  for (const value of [new Map([[1, 2]]), new Set([1]), Uint8Array.of(1), Promise.resolve(1), undefined]) {
    tool(`tool${++tools}`, {}, () => state.put("key", value));
    await assert.rejects(new Fake().call(`tool${tools}`), "which JSON cannot hold");
  }
});

/** Before 3.24, zod had no Standard Schema. */
const oldZod = Object.assign(z3.object({}), { "~standard": undefined });

const mistakes: [options: object, message: string][] = [
  [{ input: { name: z.string() } }, "wrap the whole in z.object()"],
  [{ input: { type: "object", properties: { name: z.string() } } }, "wrap the whole in z.object()"],
  [{ input: z3.object({}) }, "use zod 4.2 or later, or pass zodToJsonSchema(schema)"],
  [{ input: oldZod }, "pass zodToJsonSchema(schema)"],
  [{ input: { properties: { name: oldZod } } }, "wrap the whole in z.object()"],
  [{ input: mini.object({}) }, 'pass z.toJSONSchema(schema, { io: "input" })'],
  [{ input: z.string() }, "its input must be an object"],
  [{ input: z.object({ at: z.date() }) }, "Date cannot be represented"],
  [{ input: "object" }, "is neither a JSON Schema"],
  [{ input: { properties: { a: { type: "text" } } } }, 'at #/properties/a: "type" must be among'],
  [{ input: { properties: { a: { required: true } } } }, '"required" must be a list'],
  [{ input: { properties: { a: { items: [1] } } } }, "a schema must be an object or a boolean"],
  [{ input: { properties: { a: { items: [{}], prefixItems: [{}] } } } }, '"items" cannot be a list'],
  [{ input: { properties: { a: { pattern: "(" } } } }, '"pattern" must be a regular expression'],
  [{ input: { properties: { a: { pattern: "\\p{Letters}" } } } }, '"pattern" must be a regular expression'],
  [{ input: { $ref: "https://example.com/schema" } }, "must point to a place in the same schema"],
  [{ input: { unevaluatedProperties: false } }, "is not supported"],
  [{ inputSchema: {} }, 'the option "inputSchema"'],
  [{ keyedBy: "usr", input: z.object({ user: z.string() }) }, "not one of its arguments"],
  [{ keyedBy: "user", keyedByCaller: true }, "keyed both"],
];

for (const [index, [options, message]] of mistakes.entries()) {
  test(`a mistake in a tool: ${message}`, async () => {
    const registerAndCall = async (): Promise<unknown> => {
      tool(`mistake${index}`, options, () => "");
      return new Fake().call(`mistake${index}`);
    };
    await assert.rejects(registerAndCall(), message);
  });
}

const templates: [template: string, uri: string, variables: object | undefined][] = [
  ["a://{x}", "a://b%20c", { x: "b c" }],
  ["b://{x}", "b://b/c", undefined],
  ["c://{x}", "c://%zz", undefined],
  ["d://{+x}/end", "d://b/c/end", { x: "b/c" }],
  ["e://{x}{.y}", "e://a.b.json", { x: "a.b", y: "json" }],
  ["f://h{/x,y}", "f://h/1/2", { x: "1", y: "2" }],
  ["g://{+x}{?y,z}{&w}", "g://a/b?w=3&other=0&y=1=2", { x: "a/b", y: "1=2", w: "3" }],
  ["h://{x}{?y}", "h://a", { x: "a" }],
  ["i://a.b(é)/{x}{#y}", "i://a.b(é)/1#top", { x: "1", y: "top" }],
  ["j://a.b/{x}", "j://aXb/1", undefined],
];

for (const [template, uri, variables] of templates) {
  test(`the template ${template} and ${uri}`, async () => {
    resourceTemplate(template, {}, (found) => JSON.stringify(found));
    if (variables === undefined) {
      await assert.rejects(new Fake().read(uri), "nothing answers");
      return;
    }
    const [contents] = await new Fake().read(uri);
    assert.equal(JSON.parse((contents as { text: string }).text), variables);
  });
}

test("a template that cannot be matched is refused", async () => {
  for (const template of ["k://{x*}", "k://{x", "k://{}"]) {
    await assert.rejects((async () => resourceTemplate(template, {}, () => ""))(), "malformed");
  }
});
