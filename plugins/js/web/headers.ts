// The headers of a request or a response.

type Header = [name: string, value: string];

export type HeadersInit = Iterable<Iterable<string>> | Record<string, string>;

function nameOf(name: string): string {
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(name)) {
    throw new TypeError(`${JSON.stringify(String(name))} is an invalid header name`);
  }
  return String(name).toLowerCase();
}

/** The error leaves the value out, since it may be a secret. */
function textOf(name: string, value: string): string {
  const text = String(value).replace(/^[\t\n\r ]+|[\t\n\r ]+$/g, "");
  if (/[\0\r\n]/.test(text)) {
    throw new TypeError(`the value of the header ${name} is invalid`);
  }
  return text;
}

export class Headers {
  readonly #values = new Map<string, string[]>();

  constructor(init: HeadersInit = []) {
    const pairs = Symbol.iterator in init ? (init as Iterable<Iterable<string>>) : Object.entries(init);
    for (const pair of pairs) {
      const parts = [...pair];
      if (typeof pair !== "object" || parts.length !== 2) {
        throw new TypeError("each header must be a [name, value] pair");
      }
      this.append(...(parts as Header));
    }
  }

  append(name: string, value: string): void {
    const key = nameOf(name);
    this.#values.set(key, [...(this.#values.get(key) ?? []), textOf(key, value)]);
  }

  set(name: string, value: string): void {
    this.#values.set(nameOf(name), [textOf(name, value)]);
  }

  delete(name: string): void {
    this.#values.delete(nameOf(name));
  }

  has(name: string): boolean {
    return this.#values.has(nameOf(name));
  }

  get(name: string): string | null {
    const key = nameOf(name);
    return this.#values.get(key)?.join(key === "cookie" ? "; " : ", ") ?? null;
  }

  getSetCookie(): string[] {
    return [...(this.#values.get("set-cookie") ?? [])];
  }

  *entries(): Generator<Header> {
    for (const name of [...this.#values.keys()].sort()) {
      for (const value of name === "set-cookie" ? this.getSetCookie() : [this.get(name)]) {
        if (value !== null) {
          yield [name, value];
        }
      }
    }
  }

  keys(): Iterable<string> {
    return this.entries().map((header) => header[0]);
  }

  values(): Iterable<string> {
    return this.entries().map((header) => header[1]);
  }

  forEach(callback: (value: string, name: string, headers: this) => void, thisArg?: unknown): void {
    for (const [name, value] of this) {
      callback.call(thisArg, value, name, this);
    }
  }

  [Symbol.iterator](): Generator<Header> {
    return this.entries();
  }

  get [Symbol.toStringTag](): string {
    return "Headers";
  }

  [Symbol.for("nodejs.util.inspect.custom")](): Record<string, string> {
    return Object.fromEntries(this);
  }
}
