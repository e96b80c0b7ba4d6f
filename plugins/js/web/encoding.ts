// TextEncoder and TextDecoder, over the host's conversions.

import { native } from "../core/native.ts";

type Encoding = "utf-8" | "utf-16le" | "utf-16be" | "windows-1252";

declare module "../core/native.ts" {
  interface Native {
    /**
     * Decodes text. Unless `isLast`, it leaves a character that is cut short, and says how many bytes it used.
     * What is not valid becomes U+FFFD.
     */
    decodeText(encoding: Encoding, bytes: Uint8Array, isLast: boolean): [text: string, used: number, valid: boolean];
  }
}

export type Bytes = ArrayBufferLike | ArrayBufferView;

const labels: readonly (readonly [Encoding, RegExp])[] = [
  ["utf-8", /^(utf-?8|unicode-1-1-utf-8)$/],
  ["utf-16le", /^(utf-16(le)?|ucs-2|unicode)$/],
  ["utf-16be", /^utf-16be$/],
  ["windows-1252", /^(windows-1252|cp1252|l(atin)?1|iso[-_]?8859-?1|(us-)?ascii)$/],
];

export function isBytes(value: unknown): value is Bytes {
  return ArrayBuffer.isView(value) || value instanceof ArrayBuffer || value instanceof SharedArrayBuffer;
}

/** Returns the bytes of a buffer or of any view, with no copy. */
export function viewOf(bytes: Bytes): Uint8Array {
  if (!isBytes(bytes)) {
    throw new TypeError("the input must be an ArrayBuffer or a view of one");
  }
  return ArrayBuffer.isView(bytes)
    ? new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength)
    : new Uint8Array(bytes);
}

export class TextEncoder {
  get encoding(): string {
    return "utf-8";
  }

  encode(text = ""): Uint8Array {
    return native.encode(String(text));
  }

  encodeInto(text: string, destination: Uint8Array): { read: number; written: number } {
    // Every code unit takes at least a byte, so the rest of a long text cannot fit.
    const bytes = native.encode(text.slice(0, destination.length + 1));
    let written = Math.min(bytes.length, destination.length);
    while (((bytes[written] ?? 0) & 0xc0) === 0x80) {
      written--;
    }
    const fitting = bytes.subarray(0, written);
    destination.set(fitting);
    return { read: written === bytes.length ? text.length : native.decode(fitting).length, written };
  }
}

export class TextDecoder {
  readonly encoding: Encoding;
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  /** The start of a character that the last part of a stream cut short. */
  #pending = new Uint8Array();
  #atStart = true;

  constructor(label = "utf-8", options?: { fatal?: boolean; ignoreBOM?: boolean }) {
    const known = labels.find(([, pattern]) => pattern.test(String(label).trim().toLowerCase()));
    if (known === undefined) {
      throw new RangeError(`The "${label}" encoding is not supported`);
    }
    this.encoding = known[0];
    this.fatal = Boolean(options?.fatal);
    this.ignoreBOM = Boolean(options?.ignoreBOM);
  }

  decode(input: Bytes = new Uint8Array(), options?: { stream?: boolean }): string {
    let bytes = viewOf(input);
    if (this.#pending.length > 0) {
      const joined = new Uint8Array(this.#pending.length + bytes.length);
      joined.set(this.#pending);
      joined.set(bytes, this.#pending.length);
      bytes = joined;
    }
    const isLast = !options?.stream;
    const [text, used, valid] = native.decodeText(this.encoding, bytes, isLast);
    const dropsMark = this.#atStart && !this.ignoreBOM && text.startsWith("\ufeff");
    this.#pending = bytes.slice(used);
    this.#atStart = isLast || (this.#atStart && text === "");
    if (this.fatal && !valid) {
      throw new TypeError(`The encoded data was not valid for encoding ${this.encoding}`);
    }
    return dropsMark ? text.slice(1) : text;
  }
}
