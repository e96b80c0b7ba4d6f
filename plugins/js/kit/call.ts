// What a call knows of its settings and its caller, and what it reports. None of this waits.

import { float, hostCall } from "../core/host.ts";
import { textField } from "./fields.ts";
import { needing } from "./needs.ts";

const secretCall = /* @__PURE__ */ needing({ secrets: ["*"] }, hostCall);

/** Returns one of the plugin's config values, or undefined if it is not set. It works while the plugin loads too. */
export function config(name: string): string | undefined {
  const reply = hostCall("config", textField(name, "the name"));
  return reply.done ? undefined : reply.text();
}

/** Returns one of the plugin's secrets, during a call. One that is bound to a host cannot be read. */
export function secret(name: string): string {
  return secretCall("secret", textField(name, "the name")).text();
}

/** Who made a call. */
export interface Caller {
  /** Such as `program`, `local`, `token:NAME`, `user:SUBJECT`, `peer:NAME` or `plugin:NAME`. */
  identity: string;
  groups: string[];
  /** The milliseconds that the call may still take. A run has no deadline, so there it is vast. */
  timeLeft: number;
  /** The request's `_meta`. */
  meta: Record<string, unknown>;
  /** The client's capabilities. */
  capabilities: Record<string, unknown>;
  /** The id of the run, or undefined if the tool is not durable. */
  task: string | undefined;
}

/** Returns who made the call. */
export function caller(): Caller {
  const reply = hostCall("caller");
  const identity = reply.text();
  const timeLeft = reply.number();
  const meta = JSON.parse(reply.text() || "{}");
  const capabilities = JSON.parse(reply.text() || "{}");
  const groups: string[] = [];
  for (const list = reply.message(); !list.done; ) {
    groups.push(list.text());
  }
  return { identity, groups, timeLeft, meta, capabilities, task: reply.text() || undefined };
}

/** Tells the caller how far the call has come. A total of 0 means unknown. */
export function progress(done: number, total = 0, message = ""): void {
  hostCall("progress", float(done), float(total), String(message));
}

/** MCP's levels of log messages. */
export type LogLevel = "debug" | "info" | "notice" | "warning" | "error" | "critical" | "alert" | "emergency";

/** Writes to the node's log, and to a client that asked for logs. `console` writes only to the node's. */
export function log(level: LogLevel, message: string): void {
  hostCall("log", textField(level, "the level"), textField(message, "the message"));
}
