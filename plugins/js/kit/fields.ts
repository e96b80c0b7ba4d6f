// Makes the fields of host calls from an author's values, which need not be what their types say.

/** A bound on one wait. */
export interface TimeoutOption {
  /** The milliseconds after which it fails with the code `timeout`. */
  readonly timeout?: number | undefined;
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function textField(value: string, what: string): string {
  if (typeof value !== "string") {
    throw new TypeError(`${what} must be a string, and is ${value === null ? "null" : typeof value}`);
  }
  return value;
}

export function bytesField(value: Uint8Array, what: string): Uint8Array {
  if (!(value instanceof Uint8Array)) {
    throw new TypeError(`${what} must be a Uint8Array`);
  }
  return value;
}

export function jsonField(value: unknown, what: string): string {
  if (value instanceof Map || value instanceof Set || value instanceof Promise || ArrayBuffer.isView(value)) {
    throw new TypeError(`${what} is a ${value.constructor.name}, which JSON cannot hold`);
  }
  const encoded: string | undefined = JSON.stringify(value);
  if (encoded === undefined) {
    throw new TypeError(`${what} is ${typeof value}, which JSON cannot hold`);
  }
  return encoded;
}

/** Encodes the arguments of a tool, which may be left out. */
export function argumentsField(value: object | undefined): string {
  return jsonField(value ?? {}, "the arguments");
}

/** Encodes a time limit. The ABI takes 0 for none, so a limit that has passed becomes the shortest. */
export function limitField(milliseconds: number | undefined): number {
  if (milliseconds === undefined || milliseconds === Infinity) {
    return 0;
  }
  return Math.max(Math.ceil(checkTime(milliseconds)), 1);
}

export function checkTime(milliseconds: number): number {
  if (typeof milliseconds !== "number" || Number.isNaN(milliseconds)) {
    throw new TypeError(`a time must be a number of milliseconds, and is ${String(milliseconds)}`);
  }
  return milliseconds;
}
