// The random functions of Node's `crypto`.

import { type Bytes, viewOf } from "../web/encoding.ts";
import { fillRandomly, crypto as webcrypto } from "../web/random.ts";
import { Buffer } from "./buffer.ts";
import { invalidArgument, outOfRange } from "./errors.ts";

type Callback<Value> = (error: Error | null, value: Value) => void;

/** The widest range that `randomInt` takes, as in Node. */
const maxRange = 2 ** 48;

export { webcrypto };
export const { getRandomValues, randomUUID } = webcrypto;

/** Returns a value, or hands it to the callback if there is one. */
function deliver<Value>(value: Value, callback: Callback<Value> | undefined): Value | undefined {
  if (callback === undefined) {
    return value;
  }
  queueMicrotask(() => callback(null, value));
  return undefined;
}

export function randomFillSync<Target extends Bytes>(target: Target, offset = 0, size?: number): Target {
  const bytes = viewOf(target);
  // Both count elements, which may be wider than a byte.
  const width = (Reflect.get(target, "BYTES_PER_ELEMENT") as number | undefined) ?? 1;
  const end = size === undefined ? bytes.length : (offset + size) * width;
  if (!(offset >= 0 && offset * width <= end && end <= bytes.length)) {
    throw outOfRange("size + offset", offset + (size ?? 0));
  }
  fillRandomly(bytes.subarray(offset * width, end));
  return target;
}

export function randomFill<Target extends Bytes>(target: Target, ...args: [...number[], Callback<Target>]): void {
  const callback = args.pop() as Callback<Target>;
  if (typeof callback !== "function") {
    throw invalidArgument("callback", "of type function", callback);
  }
  deliver(randomFillSync(target, ...(args as number[])), callback);
}

export function randomBytes(size: number, callback?: Callback<Buffer>): Buffer | undefined {
  return deliver(randomFillSync(Buffer.alloc(size)), callback);
}

export function randomInt(...args: (number | Callback<number>)[]): number | undefined {
  const bounds = args.filter((arg) => typeof arg !== "function" && arg !== undefined) as number[];
  const [min, max] = (bounds.length === 1 ? [0, ...bounds] : bounds) as [number, number];
  if (!Number.isSafeInteger(min) || !Number.isSafeInteger(max)) {
    throw invalidArgument("max", "a safe integer", max);
  }
  const range = max - min;
  if (range <= 0 || range >= maxRange) {
    throw outOfRange("max", max);
  }
  // A draw from the incomplete last stretch would favour the small numbers.
  let draw: number;
  do {
    draw = getRandomValues(new Uint8Array(6)).reduce((sum, byte) => sum * 256 + byte, 0);
  } while (draw >= maxRange - (maxRange % range));
  return deliver(
    min + (draw % range),
    args.find((arg) => typeof arg === "function"),
  );
}

export default { getRandomValues, randomBytes, randomFill, randomFillSync, randomInt, randomUUID, webcrypto };
