// URL and URLSearchParams. The host parses, by the WHATWG's rules.

import { native } from "../core/native.ts";

const partNames = [
  "href",
  "origin",
  "protocol",
  "username",
  "password",
  "host",
  "hostname",
  "port",
  "pathname",
  "search",
  "hash",
] as const;

type PartName = (typeof partNames)[number];
type Pair = [name: string, value: string];

declare module "../core/native.ts" {
  interface Native {
    /** Returns the parts of a URL in the order of `partNames`, or none if it is not valid. */
    parseURL(input: string, ...base: [string] | []): string[];
    /** Returns the parts of a URL after one of them is set. */
    changeURL(href: string, part: PartName, value: string): string[];
  }
}

function decodeFormText(text: string): string {
  const decodeRun = (run: string): string => native.decode(Uint8Array.fromHex(run.replaceAll("%", "")));
  return text.replaceAll("+", " ").replace(/(%[\da-f]{2})+/gi, decodeRun);
}

function encodeFormText(text: string): string {
  const escapeMark = (mark: string): string => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`;
  return encodeURIComponent(text)
    .replace(/[!'()~]/g, escapeMark)
    .replaceAll("%20", "+");
}

function textOf(value: unknown): string {
  return String(value).toWellFormed();
}

function parseQuery(query: string): Pair[] {
  const pieces = textOf(query).replace(/^\?/, "").split("&");
  return pieces
    .filter((piece) => piece !== "")
    .map((piece) => {
      const [name = "", ...value] = piece.split("=");
      return [decodeFormText(name), decodeFormText(value.join("="))];
    });
}

/** Makes parameters those of a URL: they take its query, and report each change to it. */
let attach: (params: URLSearchParams, query: string, onChange: (query: string) => void) => void;

export class URLSearchParams {
  #pairs: Pair[];
  #onChange: ((query: string) => void) | undefined;

  static {
    attach = (params, query, onChange) => {
      params.#pairs = parseQuery(query);
      params.#onChange = onChange;
    };
  }

  constructor(init: string | Iterable<Iterable<string>> | Record<string, string> = "") {
    if (typeof init !== "object" || init === null) {
      this.#pairs = parseQuery(init);
      return;
    }
    const pairs = Symbol.iterator in init ? [...(init as Iterable<Iterable<string>>)] : Object.entries(init);
    this.#pairs = pairs.map((pair) => {
      const texts = [...pair].map(textOf);
      if (typeof pair !== "object" || texts.length !== 2) {
        throw new TypeError("Each query pair must be an iterable [name, value] tuple");
      }
      return texts as Pair;
    });
  }

  #matcher(name: string, value?: string): (pair: Pair) => boolean {
    const wanted = textOf(name);
    return (pair) => pair[0] === wanted && (value === undefined || pair[1] === textOf(value));
  }

  #changed(): void {
    this.#onChange?.(this.toString());
  }

  get size(): number {
    return this.#pairs.length;
  }

  get(name: string): string | null {
    return this.#pairs.find(this.#matcher(name))?.[1] ?? null;
  }

  getAll(name: string): string[] {
    return this.#pairs.filter(this.#matcher(name)).map((pair) => pair[1]);
  }

  has(name: string, value?: string): boolean {
    return this.#pairs.some(this.#matcher(name, value));
  }

  append(name: string, value: string): void {
    this.#pairs.push([textOf(name), textOf(value)]);
    this.#changed();
  }

  set(name: string, value: string): void {
    const matches = this.#matcher(name);
    const first = this.#pairs.findIndex(matches);
    this.#pairs = this.#pairs.filter((pair) => !matches(pair));
    this.#pairs.splice(first < 0 ? this.#pairs.length : first, 0, [textOf(name), textOf(value)]);
    this.#changed();
  }

  delete(name: string, value?: string): void {
    const matches = this.#matcher(name, value);
    this.#pairs = this.#pairs.filter((pair) => !matches(pair));
    this.#changed();
  }

  sort(): void {
    this.#pairs.sort(([a], [b]) => Number(a > b) - Number(a < b));
    this.#changed();
  }

  *entries(): Generator<Pair> {
    for (let index = 0; index < this.#pairs.length; index++) {
      yield [...(this.#pairs[index] as Pair)];
    }
  }

  keys(): Iterable<string> {
    return this.entries().map((pair) => pair[0]);
  }

  values(): Iterable<string> {
    return this.entries().map((pair) => pair[1]);
  }

  forEach(callback: (value: string, name: string, params: this) => void, thisArg?: unknown): void {
    for (const [name, value] of this) {
      callback.call(thisArg, value, name, this);
    }
  }

  [Symbol.iterator](): Generator<Pair> {
    return this.entries();
  }

  toString(): string {
    return this.#pairs.map((pair) => pair.map(encodeFormText).join("=")).join("&");
  }

  get [Symbol.toStringTag](): string {
    return "URLSearchParams";
  }

  [Symbol.for("nodejs.util.inspect.custom")](): Pair[] {
    return this.#pairs;
  }
}

function parse(input: unknown, base?: unknown): string[] {
  return base === undefined ? native.parseURL(String(input)) : native.parseURL(String(input), String(base));
}

export class URL {
  // Each part is an accessor, which the static block defines. These are those that our own code reads.
  declare href: string;
  declare protocol: string;
  declare username: string;
  declare password: string;
  declare hostname: string;
  declare pathname: string;
  declare search: string;
  declare hash: string;

  #parts: string[] = [];
  #params: URLSearchParams | undefined;

  static {
    partNames.forEach((name, index) => {
      Object.defineProperty(URL.prototype, name, {
        enumerable: true,
        configurable: true,
        get(this: URL): string | undefined {
          return this.#parts[index];
        },
        set(this: URL, value: unknown): void {
          this.#set(name, String(value));
        },
      });
    });
  }

  constructor(input: string | URL, base?: string | URL) {
    this.#parse(input, base);
  }

  static canParse(input: string | URL, base?: string | URL): boolean {
    return parse(input, base).length > 0;
  }

  static parse(input: string | URL, base?: string | URL): URL | null {
    return URL.canParse(input, base) ? new URL(input, base) : null;
  }

  #parse(input: string | URL, base?: string | URL): void {
    const parts = parse(input, base);
    if (parts.length === 0) {
      throw Object.assign(new TypeError("Invalid URL"), { code: "ERR_INVALID_URL", input: String(input) });
    }
    this.#parts = parts;
  }

  #set(name: PartName, value: string): void {
    if (name === "origin") {
      throw new TypeError("the origin of a URL cannot be set");
    }
    if (name === "href") {
      this.#parse(value);
    } else {
      this.#parts = native.changeURL(this.href, name, value);
    }
    if (this.#params !== undefined && (name === "href" || name === "search")) {
      this.#attach(this.#params);
    }
  }

  #attach(params: URLSearchParams): URLSearchParams {
    attach(params, this.search, (query) => {
      this.#parts = native.changeURL(this.href, "search", query);
    });
    return params;
  }

  get searchParams(): URLSearchParams {
    this.#params ??= this.#attach(new URLSearchParams());
    return this.#params;
  }

  toString(): string {
    return this.href;
  }

  toJSON(): string {
    return this.href;
  }

  get [Symbol.toStringTag](): string {
    return "URL";
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.href;
  }
}
