// Randomness. All of it comes from the host, because every instance starts from the same snapshot.

import { onBegin } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { viewOf } from "./encoding.ts";

/** The most bytes that the host gives at once, which is also the web's bound on `getRandomValues`. */
const maxRandomBytes = 65536;
const poolSize = 512;

/** Words that `Math.random` has yet to use, which are those below `wordsLeft`. */
let pool: Uint32Array = new Uint32Array();
let wordsLeft = 0;

// What was drawn while the bundle was loaded is in the snapshot.
onBegin(() => {
  wordsLeft = 0;
});

export function random(): number {
  if (wordsLeft === 0) {
    pool = new Uint32Array(native.random(poolSize).buffer);
    wordsLeft = pool.length;
  }
  const high = (pool[--wordsLeft] as number) >>> 11;
  const low = pool[--wordsLeft] as number;
  return (high * 2 ** 32 + low) / 2 ** 53;
}

export function fillRandomly(bytes: Uint8Array): void {
  for (let offset = 0; offset < bytes.length; offset += maxRandomBytes) {
    bytes.set(native.random(Math.min(bytes.length - offset, maxRandomBytes)), offset);
  }
}

export const crypto = {
  getRandomValues<View extends ArrayBufferView>(array: View): View {
    if (!ArrayBuffer.isView(array) || !/int/i.test(Reflect.get(array, Symbol.toStringTag) as string)) {
      throw new DOMException("The data argument must be an integer-type TypedArray", "TypeMismatchError");
    }
    if (array.byteLength > maxRandomBytes) {
      throw new DOMException("The requested length exceeds 65,536 bytes", "QuotaExceededError");
    }
    fillRandomly(viewOf(array));
    return array;
  },

  randomUUID(): string {
    const bytes = native.random(16);
    bytes[6] = ((bytes[6] as number) & 0x0f) | 0x40; // The version.
    bytes[8] = ((bytes[8] as number) & 0x3f) | 0x80; // The variant.
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },
};
