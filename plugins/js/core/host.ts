// Host calls, and the messages that they exchange.

import { type Field, native } from "./native.ts";

const lengthSize = 4;

/** A Message is a sequence of fields, which its methods consume. A missing field reads as empty. */
export class Message {
  readonly #bytes: Uint8Array;
  readonly #view: DataView;
  #offset = 0;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  }

  /** Whether no field is left. */
  get done(): boolean {
    return this.#offset >= this.#bytes.length;
  }

  bytes(): Uint8Array {
    if (this.done) {
      return new Uint8Array();
    }
    const start = this.#offset + lengthSize;
    this.#offset = start + this.#view.getUint32(this.#offset, true);
    return this.#bytes.subarray(start, this.#offset);
  }

  text(): string {
    return native.decode(this.bytes());
  }

  number(): number {
    const start = this.#offset + lengthSize;
    return this.bytes().length === 0 ? 0 : Number(this.#view.getBigUint64(start, true));
  }

  message(): Message {
    return new Message(this.bytes());
  }
}

/** A HostError says why the host could not do what it was asked. */
export class HostError extends Error {
  override name = "HostError";
  /** Such as `denied`, `not_found` or `timeout`. In a run, `unknown` is a step that a crash cut short. */
  readonly code: string;
  /** Whether the thing that was asked for may have happened all the same. */
  readonly outcome: "not_run" | "unknown";
  /** The milliseconds for which an overloaded source asked to be left alone, or 0. */
  readonly retryAfter: number;

  constructor(code: string, message: string, outcome: "not_run" | "unknown" = "not_run", retryAfter = 0) {
    super(message);
    this.code = code;
    this.outcome = outcome;
    this.retryAfter = retryAfter;
  }
}

/** Decodes the reply of a host call that has failed. */
export function failureOf(reply: Message): HostError {
  const code = reply.text();
  const text = reply.text();
  const outcome = reply.text() === "not_run" ? "not_run" : "unknown";
  return new HostError(code, text, outcome, reply.number());
}

/** Makes a host call that does not wait, and throws a HostError if it fails. For the others, see `startStep`. */
export function hostCall(name: string, ...request: Field[]): Message {
  const [failed, reply] = native.call(name, ...request);
  if (failed) {
    throw failureOf(new Message(reply));
  }
  return new Message(reply);
}

/** Returns the field for an `f64`. */
export function float(value: number): Uint8Array {
  return new Uint8Array(Float64Array.of(value).buffer);
}
