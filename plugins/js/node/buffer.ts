// Node's `buffer`. The engine does base64 and hex, and the host UTF-8.

import { native } from "../core/native.ts";
import { type Bytes, isBytes, viewOf } from "../web/encoding.ts";
import { installGlobals } from "../web/install.ts";
import { invalidArgument, outOfRange, withCode } from "./errors.ts";

interface Codec {
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array): string;
}

type Pattern = string | number | Uint8Array;

/** A call takes only so many arguments. */
const charactersAtOnce = 8192;

function textOfCodes(codes: Uint8Array | Uint16Array): string {
  let text = "";
  for (let start = 0; start < codes.length; start += charactersAtOnce) {
    text += String.fromCharCode(...codes.subarray(start, start + charactersAtOnce));
  }
  return text;
}

function codesOfText<Codes extends Uint8Array | Uint16Array>(text: string, codes: Codes): Codes {
  for (let index = 0; index < text.length; index++) {
    codes[index] = text.charCodeAt(index);
  }
  return codes;
}

/** Like Node, this takes either alphabet, and skips what is in neither. */
function encodeBase64(text: string): Uint8Array {
  try {
    return Uint8Array.fromBase64(text);
  } catch {
    const digits = (text.split("=")[0] as string).replace(/[^\w+/-]/g, "");
    const whole = digits.length % 4 === 1 ? digits.slice(0, -1) : digits;
    return Uint8Array.fromBase64(whole.replaceAll("-", "+").replaceAll("_", "/"));
  }
}

/** Like Node, this stops at the first pair that is not hex. */
function encodeHex(text: string): Uint8Array {
  const stray = text.search(/[^\da-f]/i);
  const end = stray < 0 ? text.length : stray;
  return Uint8Array.fromHex(text.slice(0, end - (end % 2)));
}

const latin1: Codec = { encode: (text) => codesOfText(text, new Uint8Array(text.length)), decode: textOfCodes };
const utf8: Codec = { encode: (text) => native.encode(text), decode: (bytes) => native.decode(bytes) };
const utf16: Codec = {
  encode: (text) => viewOf(codesOfText(text, new Uint16Array(text.length))),
  decode: (bytes) => textOfCodes(new Uint16Array(new Uint8Array(bytes).buffer, 0, bytes.length >> 1)),
};

const codecs = new Map<string, Codec>([
  ["utf8", utf8],
  ["utf-8", utf8],
  ["utf16le", utf16],
  ["utf-16le", utf16],
  ["ucs2", utf16],
  ["ucs-2", utf16],
  ["latin1", latin1],
  ["binary", latin1],
  ["ascii", { encode: latin1.encode, decode: (bytes) => textOfCodes(bytes.map((byte) => byte & 0x7f)) }],
  ["hex", { encode: encodeHex, decode: (bytes) => bytes.toHex() }],
  ["base64", { encode: encodeBase64, decode: (bytes) => bytes.toBase64() }],
  [
    "base64url",
    { encode: encodeBase64, decode: (bytes) => bytes.toBase64({ alphabet: "base64url", omitPadding: true }) },
  ],
]);

function codecOf(encoding?: string | null): Codec {
  const codec = codecs.get(String(encoding || "utf8").toLowerCase());
  if (codec === undefined) {
    throw withCode("ERR_UNKNOWN_ENCODING", new TypeError(`Unknown encoding: ${encoding}`));
  }
  return codec;
}

function bytesOf(pattern: Pattern, encoding?: string): Uint8Array {
  if (typeof pattern === "string") {
    return codecOf(encoding).encode(pattern);
  }
  return typeof pattern === "number" ? Uint8Array.of(pattern) : viewOf(pattern);
}

function compare(a: Uint8Array, b: Uint8Array): number {
  const index = a.findIndex((byte, at) => byte !== b[at]);
  return Math.sign(index < 0 || index >= b.length ? a.length - b.length : (a[index] as number) - (b[index] as number));
}

/** Finds a pattern from a position, forwards if `step` is 1 and backwards if it is -1. */
function search(bytes: Uint8Array, pattern: Uint8Array, from: number, step: 1 | -1): number {
  const start = from < 0 ? from + bytes.length : from;
  if (pattern.length === 0) {
    return Math.min(Math.max(start, 0), bytes.length);
  }
  const findByte = step === 1 ? Uint8Array.prototype.indexOf : Uint8Array.prototype.lastIndexOf;
  let at = step === 1 ? Math.max(start, 0) : start;
  while (at >= 0) {
    const found = findByte.call(bytes, pattern[0] as number, at);
    if (found < 0 || pattern.every((byte, index) => bytes[found + index] === byte)) {
      return found;
    }
    at = found + step;
  }
  return -1;
}

/** Returns the encoding among arguments that may leave out the numbers before it, and those numbers. */
function splitEncoding(args: (number | string | undefined)[]): [string | undefined, ...(number | undefined)[]] {
  const encoding = args.find((arg) => typeof arg === "string");
  return [encoding, ...args.filter((arg) => typeof arg !== "string")];
}

class NodeBuffer extends Uint8Array<ArrayBufferLike> {
  override toString(encoding?: string | null, start = 0, end = this.length): string {
    return codecOf(encoding).decode(viewOf(this).subarray(Math.max(start, 0), Math.max(end, 0)));
  }

  toJSON(): { type: "Buffer"; data: number[] } {
    return { type: "Buffer", data: [...this] };
  }

  /** Unlike a Uint8Array's, the slice shares its memory. */
  override slice(start?: number, end?: number): Uint8Array<ArrayBuffer> {
    return this.subarray(start, end) as Uint8Array<ArrayBuffer>;
  }

  equals(other: Uint8Array): boolean {
    return this.length === other.length && compare(this, other) === 0;
  }

  compare(other: Uint8Array, otherStart?: number, otherEnd?: number, start?: number, end?: number): number {
    return compare(this.subarray(start, end), other.subarray(otherStart, otherEnd));
  }

  copy(target: Uint8Array, targetStart = 0, start = 0, end = this.length): number {
    const copied = this.subarray(start, end).subarray(0, Math.max(target.length - targetStart, 0));
    target.set(copied, Math.min(targetStart, target.length));
    return copied.length;
  }

  write(text: string, ...args: (number | string | undefined)[]): number {
    const [encoding, offset = 0, length = Infinity] = splitEncoding(args);
    if (offset < 0 || offset > this.length) {
      throw outOfRange("offset", offset);
    }
    const codec = codecOf(encoding);
    const bytes = codec.encode(text);
    let end = Math.min(bytes.length, length, this.length - offset);
    // No part of a character is written.
    while (codec === utf8 ? ((bytes[end] ?? 0) & 0xc0) === 0x80 : codec === utf16 && end % 2 === 1) {
      end--;
    }
    this.set(bytes.subarray(0, end), offset);
    return end;
  }

  override fill(pattern: Pattern, ...args: (number | string | undefined)[]): this {
    const [encoding, start = 0, end = this.length] = splitEncoding(args);
    const bytes = bytesOf(pattern, encoding);
    if (bytes.length <= 1) {
      return super.fill(bytes[0] ?? 0, start, end);
    }
    for (let at = start; at < end; at += bytes.length) {
      this.set(bytes.subarray(0, end - at), at);
    }
    return this;
  }

  override indexOf(pattern: Pattern, ...args: (number | string | undefined)[]): number {
    const [encoding, from = 0] = splitEncoding(args);
    return search(this, bytesOf(pattern, encoding), from, 1);
  }

  override lastIndexOf(pattern: Pattern, ...args: (number | string | undefined)[]): number {
    const [encoding, from = this.length] = splitEncoding(args);
    return search(this, bytesOf(pattern, encoding), from, -1);
  }

  override includes(pattern: Pattern, ...args: (number | string | undefined)[]): boolean {
    return this.indexOf(pattern, ...args) >= 0;
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    const shown = this.toString("hex", 0, 50).replace(/..(?=.)/g, "$& ");
    return `<Buffer ${shown}${this.length > 50 ? ` ... ${this.length - 50} more bytes` : ""}>`;
  }
}

/** Adds the methods that read and write one type of number, such as `readUInt16BE`, over those of DataView. */
function defineAccessors(name: string, viewName: string, size: number): void {
  const get = Reflect.get(DataView.prototype, `get${viewName}`) as (at: number, little: boolean) => number | bigint;
  const set = Reflect.get(DataView.prototype, `set${viewName}`) as (at: number, to: unknown, little: boolean) => void;
  const view = (bytes: Uint8Array, offset: number): DataView => {
    if (!(offset >= 0 && offset + size <= bytes.length)) {
      throw outOfRange("offset", offset);
    }
    return new DataView(bytes.buffer, bytes.byteOffset + offset, size);
  };
  const scratch = new DataView(new ArrayBuffer(size));
  for (const order of size === 1 ? [""] : ["LE", "BE"]) {
    const read = function (this: Uint8Array, offset = 0): number | bigint {
      return get.call(view(this, offset), 0, order === "LE");
    };
    const write = function (this: Uint8Array, value: number | bigint, offset = 0): number {
      // An integer fits if it comes back as it went in.
      set.call(scratch, 0, value, true);
      const whole = typeof value === "bigint" ? value : Math.trunc(value) || 0;
      if (!viewName.startsWith("Float") && get.call(scratch, 0, true) !== whole) {
        throw outOfRange("value", value);
      }
      set.call(view(this, offset), 0, value, order === "LE");
      return offset + size;
    };
    for (const spelling of new Set([name, name.replace("UInt", "Uint")])) {
      Object.assign(NodeBuffer.prototype, { [`read${spelling}${order}`]: read, [`write${spelling}${order}`]: write });
    }
  }
}

for (const bits of [8, 16, 32, 64]) {
  const big = bits === 64 ? "Big" : "";
  defineAccessors(`${big}Int${bits}`, `${big}Int${bits}`, bits / 8);
  defineAccessors(`${big}UInt${bits}`, `${big}Uint${bits}`, bits / 8);
}
defineAccessors("Float", "Float32", 4);
defineAccessors("Double", "Float64", 8);

/** Returns a Buffer that shares the memory of a view. */
export function wrap(bytes: Uint8Array): NodeBuffer {
  return new NodeBuffer(bytes.buffer, bytes.byteOffset, bytes.length);
}

function from(value: unknown, encodingOrOffset?: string | number, length?: number): NodeBuffer {
  if (typeof value === "string") {
    return wrap(bytesOf(value, typeof encodingOrOffset === "string" ? encodingOrOffset : undefined));
  }
  if (isBytes(value) && !ArrayBuffer.isView(value)) {
    return new NodeBuffer(value, Number(encodingOrOffset ?? 0), length);
  }
  if (typeof value === "object" && value !== null && "length" in value) {
    return wrap(new Uint8Array(value as ArrayLike<number>));
  }
  if (typeof value === "object" && value !== null && "data" in value && Array.isArray(value.data)) {
    return from(value.data);
  }
  throw invalidArgument("value", "a string, a Buffer, an ArrayBuffer or an array", value);
}

function alloc(size: number, pattern?: Pattern, encoding?: string): NodeBuffer {
  if (typeof size !== "number") {
    throw invalidArgument("size", "of type number", size);
  }
  if (!(size >= 0)) {
    throw outOfRange("size", size);
  }
  const buffer = wrap(new Uint8Array(size));
  return pattern === undefined ? buffer : buffer.fill(pattern, encoding);
}

function concat(parts: Uint8Array[], size = parts.reduce((sum, part) => sum + part.length, 0)): NodeBuffer {
  const joined = alloc(size);
  let offset = 0;
  for (const part of parts) {
    if (!(part instanceof Uint8Array)) {
      throw invalidArgument("list", "an array of Buffers", part);
    }
    offset += wrap(part).copy(joined, offset);
  }
  return joined;
}

/** Packages still call this, with or without `new`, and so do the methods of a typed array that make another. */
function construct(value: unknown, encodingOrOffset?: string | number, length?: number): NodeBuffer {
  return typeof value === "number" ? alloc(value) : from(value, encodingOrOffset, length);
}

export const Buffer = Object.assign(construct, {
  prototype: NodeBuffer.prototype,
  poolSize: 8192,
  from,
  alloc,
  allocUnsafe: (size: number): NodeBuffer => alloc(size),
  allocUnsafeSlow: (size: number): NodeBuffer => alloc(size),
  concat,
  compare,
  isBuffer: (value: unknown): value is NodeBuffer => value instanceof NodeBuffer,
  isEncoding: (encoding: string): boolean => codecs.has(String(encoding).toLowerCase()),
  byteLength: (value: string | Bytes, encoding?: string): number =>
    (typeof value === "string" ? bytesOf(value, encoding) : viewOf(value)).length,
});
export type Buffer = NodeBuffer;

Object.defineProperty(NodeBuffer.prototype, "constructor", { value: Buffer });
Object.defineProperty(Buffer, Symbol.species, { value: NodeBuffer });
installGlobals({ Buffer });

export const kMaxLength = 2 ** 31 - 1;
export const constants = { MAX_LENGTH: kMaxLength, MAX_STRING_LENGTH: 2 ** 30 - 1 };

export function isUtf8(bytes: Bytes): boolean {
  return native.decodeText("utf-8", viewOf(bytes), true)[2];
}

const decodeBase64Text = atob;
const encodeBase64Text = btoa;

export { decodeBase64Text as atob, encodeBase64Text as btoa };

export default { atob, btoa, Buffer, constants, isUtf8, kMaxLength };
