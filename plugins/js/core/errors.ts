// The wording of what was thrown.

import { native } from "./native.ts";

/** Bounds the chain of causes that is shown. */
const maxCauses = 4;

/** Returns what was thrown as text, with the places in the author's files. */
export function describeError(thrown: unknown, depth = 0): string {
  if (!(thrown instanceof Error)) {
    return describeValue(thrown);
  }
  const heading = thrown.name === "Error" && thrown.message !== "" ? thrown.message : String(thrown);
  const lines = [heading, native.locate(String(thrown.stack ?? ""))];
  // What Promise.any throws has no message of its own.
  const cause: unknown = thrown instanceof AggregateError ? (thrown.cause ?? thrown.errors?.[0]) : thrown.cause;
  if (cause !== undefined && depth < maxCauses) {
    lines.push(`caused by: ${describeError(cause, depth + 1)}`);
  }
  return lines.filter((line) => line !== "").join("\n");
}

function describeValue(value: unknown): string {
  try {
    return typeof value === "object" ? JSON.stringify(value) : String(value);
  } catch {
    return Object.prototype.toString.call(value);
  }
}
