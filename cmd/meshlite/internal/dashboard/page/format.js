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

/** Gives a time of day, with its date unless that is today's. @type {(time: string | number) => string} */
export function clock(time) {
  const date = new Date(time);
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });
}

/** Gives the time between two others, in a unit that suits it. @type {(from: string, to: string) => string} */
export function elapsed(from, to) {
  const seconds = Math.max(0, Date.parse(to) - Date.parse(from)) / 1000;
  if (seconds === 0) return "<1 ms";
  if (seconds < 10) return duration(seconds * 1e9);
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 120 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/** @type {(text: string) => string} */
export const firstLine = (text) => text.split("\n", 1)[0];
