// The host's side of the ABI's messages.

import { type Output, Status } from "../core/loop.ts";
import { type Field, native } from "../core/native.ts";
import { text, type WholeResult } from "../kit/content.ts";

const lengthSize = 4;

/** Returns a field's bytes. Those of a list are a whole message. */
export function toBytes(field: Field = ""): Uint8Array {
  if (typeof field === "string") {
    return native.encode(field);
  }
  if (typeof field === "number") {
    return new Uint8Array(BigUint64Array.of(BigInt(Math.trunc(field))).buffer);
  }
  if (field instanceof Uint8Array) {
    return field;
  }
  const parts = field.map((part) => toBytes(part));
  const message = new Uint8Array(parts.reduce((size, part) => size + lengthSize + part.length, 0));
  let offset = 0;
  for (const part of parts) {
    new DataView(message.buffer).setUint32(offset, part.length, true);
    message.set(part, offset + lengthSize);
    offset += lengthSize + part.length;
  }
  return message;
}

export function toText(field: Field = ""): string {
  return native.decode(toBytes(field));
}

/** Returns a tool's output as MCP's result. */
export function wholeResult([status, output]: Output): WholeResult {
  const written = toText(output);
  switch (status) {
    case Status.result:
      return JSON.parse(written);
    case Status.structured:
      return { content: [text(written)], structuredContent: JSON.parse(written) };
    case Status.failure:
      return { content: [text(written)], isError: true };
    default:
      return { content: [text(written)] };
  }
}

export function textsOf(blocks: readonly object[]): string {
  return blocks.flatMap((block) => ("text" in block ? [block.text] : [])).join("\n");
}
