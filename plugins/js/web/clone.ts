// structuredClone. The engine's own serializer refuses errors, getters and DataViews.

type Copies = Map<object, object>;
type ViewConstructor = new (buffer: ArrayBufferLike, offset: number, length: number) => object;

const errorTypes = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const boxTypes = [Boolean, Number, String, BigInt];
const refusedTypes = [Promise, WeakMap, WeakSet, WeakRef, Symbol];

function refuse(what: string): never {
  throw new DOMException(`${what} could not be cloned.`, "DataCloneError");
}

function define(target: object, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(target, key, { value, enumerable, writable: true, configurable: true });
}

/** Copies an object that has no members to follow, or returns undefined. */
function copyLeaf(value: object, copies: Copies): object | undefined {
  if (value instanceof Date) {
    return new Date(value.getTime());
  }
  if (value instanceof RegExp) {
    return new RegExp(value.source, value.flags);
  }
  if (value instanceof ArrayBuffer) {
    return value.detached ? refuse("A detached ArrayBuffer") : value.slice(0);
  }
  if (ArrayBuffer.isView(value)) {
    const type = Reflect.get(globalThis, Reflect.get(value, Symbol.toStringTag) as string) as ViewConstructor;
    const length = value instanceof DataView ? value.byteLength : (value as Uint8Array).length;
    return new type(copy(value.buffer, copies), value.byteOffset, length);
  }
  if (value instanceof DOMException) {
    return new DOMException(value.message, value.name);
  }
  if (refusedTypes.some((type) => value instanceof type)) {
    refuse(`#<${value.constructor.name}>`);
  }
  if (value instanceof SharedArrayBuffer) {
    return value;
  }
  return boxTypes.some((type) => value instanceof type) ? Object(value.valueOf()) : undefined;
}

function copyObject(value: object, copies: Copies): object {
  const note = <Copy extends object>(made: Copy): Copy => {
    copies.set(value, made);
    return made;
  };
  const isPlain = Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype;
  const leaf = isPlain ? undefined : copyLeaf(value, copies);
  if (leaf !== undefined) {
    return note(leaf);
  }
  if (value instanceof Map) {
    const map = note(new Map<unknown, unknown>());
    for (const [key, item] of value) {
      map.set(copy(key, copies), copy(item, copies));
    }
    return map;
  }
  if (value instanceof Set) {
    const set = note(new Set<unknown>());
    for (const item of value) {
      set.add(copy(item, copies));
    }
    return set;
  }
  if (value instanceof Error) {
    const error = note(new (errorTypes.find((type) => type.name === value.name) ?? Error)(value.message));
    define(error, "stack", value.stack, false);
    if ("cause" in value) {
      define(error, "cause", copy(value.cause, copies), false);
    }
    return error;
  }
  const made = note(Array.isArray(value) ? new Array<unknown>(value.length) : {});
  for (const [key, member] of Object.entries(value)) {
    define(made, key, copy(member, copies), true);
  }
  return made;
}

function copy<Value>(value: Value, copies: Copies): Value {
  if (typeof value === "function" || typeof value === "symbol") {
    refuse(String(value));
  }
  if (typeof value !== "object" || value === null) {
    return value;
  }
  return (copies.get(value) ?? copyObject(value, copies)) as Value;
}

export function structuredClone<Value>(value: Value, options?: { transfer?: Iterable<ArrayBuffer> }): Value {
  const made = copy(value, new Map());
  for (const buffer of options?.transfer ?? []) {
    buffer.transfer(0);
  }
  return made;
}
