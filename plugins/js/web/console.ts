// The console, which writes to standard output and standard error as Node's does.

import { native } from "../core/native.ts";
import { format, inspect } from "./format.ts";

const counts = new Map<string, number>();
const startTimes = new Map<string, number>();
let indent = "";

function print(descriptor: 1 | 2, text: string): void {
  native.print(descriptor, `${indent}${text.replaceAll("\n", `\n${indent}`)}\n`);
}

function log(...values: unknown[]): void {
  print(1, format(values));
}

function error(...values: unknown[]): void {
  print(2, format(values));
}

function group(...values: unknown[]): void {
  if (values.length > 0) {
    log(...values);
  }
  indent += "  ";
}

function timeLog(label = "default", ...values: unknown[]): void {
  const start = startTimes.get(label);
  if (start !== undefined) {
    log("%s: %sms", label, (native.now() - start).toFixed(3), ...values);
  }
}

export const console = {
  log,
  info: log,
  debug: log,
  table: log,
  error,
  warn: error,
  group,
  groupCollapsed: group,
  groupEnd(): void {
    indent = indent.slice(2);
  },
  dir(value: unknown, options?: { depth?: number | null }): void {
    print(1, inspect(value, options?.depth === null ? Infinity : options?.depth));
  },
  trace(...values: unknown[]): void {
    print(2, `Trace: ${format(values)}\n${native.locate(new Error().stack ?? "")}`.trimEnd());
  },
  assert(condition?: unknown, ...values: unknown[]): void {
    if (!condition) {
      print(2, values.length === 0 ? "Assertion failed" : `Assertion failed: ${format(values)}`);
    }
  },
  count(label = "default"): void {
    const count = (counts.get(label) ?? 0) + 1;
    counts.set(label, count);
    print(1, `${label}: ${count}`);
  },
  countReset(label = "default"): void {
    counts.delete(label);
  },
  time(label = "default"): void {
    startTimes.set(label, native.now());
  },
  timeLog,
  timeEnd(label = "default"): void {
    timeLog(label);
    startTimes.delete(label);
  },
};
