// The plugin's state and its cache.

import { hostCall, type Message } from "../core/host.ts";
import { native } from "../core/native.ts";
import { bytesField, jsonField, limitField, textField } from "./fields.ts";
import { needing } from "./needs.ts";

const stateCall = /* @__PURE__ */ needing({ state: true }, hostCall);

/** A key of the state, and its value. */
export interface Entry<Value> {
  key: string;
  value: Value;
}

/** Which entries a scan gives. */
export interface ScanOptions {
  /** Only those whose keys start with this. */
  prefix?: string | undefined;
  /** Only those whose keys come after this. */
  after?: string | undefined;
  /** At most this many. The default is all. */
  limit?: number | undefined;
}

function callWithKey(name: string, key: string, ...rest: (string | Uint8Array | number)[]): Message {
  return stateCall(name, textField(key, "the key"), ...rest);
}

function bytesOf(reply: Message): Uint8Array | undefined {
  return reply.done ? undefined : reply.bytes();
}

function parse<Value>(key: string, bytes: Uint8Array): Value {
  try {
    return JSON.parse(native.decode(bytes));
  } catch {
    throw new SyntaxError(`the value of ${JSON.stringify(key)} is not JSON; read it as bytes`);
  }
}

function jsonOf<Value>(key: string, reply: Message): Value | undefined {
  return reply.done ? undefined : parse<Value>(key, reply.bytes());
}

function scanBytes({ prefix = "", after = "", limit = Infinity }: ScanOptions): Entry<Uint8Array>[] {
  if (limit !== Infinity && !(Number.isInteger(limit) && limit >= 0)) {
    throw new RangeError(`a scan's limit must be a whole number, and is ${limit}`);
  }
  const entries: Entry<Uint8Array>[] = [];
  let last = native.encode(textField(after, '"after"'));
  while (entries.length < limit) {
    const wanted = limit === Infinity ? 0 : limit - entries.length; // Zero leaves the size of the page to the host.
    const page = stateCall("state_scan", textField(prefix, "the prefix"), last, wanted);
    if (page.done) {
      break;
    }
    while (!page.done) {
      last = page.bytes();
      entries.push({ key: native.decode(last), value: page.bytes() });
    }
  }
  return entries;
}

/**
 * The plugin's durable key-value space, which needs the `state` grant. A call's writes commit
 * together if it succeeds, and vanish if it fails. From its first use until then, other calls that
 * use the state wait. A key is 1 to 1,024 bytes long.
 *
 * A keyed tool has the space of its key instead. In a durable tool each step commits the writes
 * before it, and lets other calls in.
 */
export const state = {
  /** Reads a key's JSON, or gives undefined if it is absent. */
  async get<Value = unknown>(key: string): Promise<Value | undefined> {
    return jsonOf<Value>(key, callWithKey("state_get", key));
  },

  /** Sets a key to a value's JSON. */
  async put(key: string, value: unknown): Promise<void> {
    callWithKey("state_put", key, jsonField(value, "the value"));
  },

  /** Reads a key's bytes, or gives undefined if it is absent. */
  async getBytes(key: string): Promise<Uint8Array | undefined> {
    return bytesOf(callWithKey("state_get", key));
  },

  /** Sets a key to bytes. */
  async putBytes(key: string, value: Uint8Array): Promise<void> {
    callWithKey("state_put", key, bytesField(value, "the value"));
  },

  /** Removes a key, if it is there. */
  async delete(key: string): Promise<void> {
    callWithKey("state_delete", key);
  },

  /** Gives entries in the order of their keys, with their values read as JSON. */
  async scan<Value = unknown>(options: ScanOptions = {}): Promise<Entry<Value>[]> {
    return scanBytes(options).map(({ key, value }) => ({ key, value: parse<Value>(key, value) }));
  },

  /** Gives entries in the order of their keys, with their values as bytes. */
  async scanBytes(options: ScanOptions = {}): Promise<Entry<Uint8Array>[]> {
    return scanBytes(options);
  },

  /** Makes the writes so far durable, whatever becomes of the call, and lets other calls in. Do this before anything slow. */
  async commit(): Promise<void> {
    stateCall("state_commit");
  },
};

/**
 * Values in the node's memory for all of the plugin's instances, which needs the `state` grant.
 * It takes no lock, is never rolled back, and may forget anything.
 */
export const cache = {
  /** Reads a key's JSON, or gives undefined if it is absent. */
  async get<Value = unknown>(key: string): Promise<Value | undefined> {
    return jsonOf<Value>(key, callWithKey("cache_get", key));
  },

  /** Sets a key to a value's JSON, for `lifetime` milliseconds at the most. */
  async put(key: string, value: unknown, lifetime?: number): Promise<void> {
    callWithKey("cache_put", key, jsonField(value, "the value"), limitField(lifetime));
  },

  /** Reads a key's bytes, or gives undefined if it is absent. */
  async getBytes(key: string): Promise<Uint8Array | undefined> {
    return bytesOf(callWithKey("cache_get", key));
  },

  /** Sets a key to bytes, for `lifetime` milliseconds at the most. */
  async putBytes(key: string, value: Uint8Array, lifetime?: number): Promise<void> {
    callWithKey("cache_put", key, bytesField(value, "the value"), limitField(lifetime));
  },

  /** Removes a key, if it is there. */
  async delete(key: string): Promise<void> {
    callWithKey("cache_delete", key);
  },
};
