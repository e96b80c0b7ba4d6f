// Numbers as people read them.

/** @type {(value: number) => string} */
export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: value < 1000 ? 3 : undefined, maximumFractionDigits: 0 });

/** @type {(value: number, step: number, units: string[]) => string} */
function scaled(value, step, [unit, ...larger]) {
  return value >= step && larger.length ? scaled(value / step, step, larger) : `${number(value)} ${unit}`;
}

/** @type {(nanoseconds: number) => string} */
export const duration = (nanoseconds) => scaled(nanoseconds / 1000, 1000, ["µs", "ms", "s"]);

/** @type {(bytes: number) => string} */
export const size = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB"]);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
