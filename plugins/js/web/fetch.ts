// fetch, over the host call `http`, which applies the grants. A body is held whole.

import type { HostError, Message } from "../core/host.ts";
import { startCancellableStep } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { type Bytes, isBytes, TextDecoder, viewOf } from "./encoding.ts";
import { AbortSignal } from "./events.ts";
import { Headers, type HeadersInit } from "./headers.ts";
import { URL, URLSearchParams } from "./url.ts";

type BodyInit = string | Bytes | URLSearchParams | BodyStream | null | undefined;

interface RequestInit {
  readonly method?: string;
  readonly headers?: HeadersInit;
  readonly body?: BodyInit;
  readonly signal?: AbortSignal | null;
  readonly redirect?: string;
}

interface ResponseInit {
  readonly status?: number;
  readonly statusText?: string;
  readonly headers?: HeadersInit;
}

declare module "../core/native.ts" {
  interface Native {
    /** Returns the usual phrase for an HTTP status, or "". */
    statusText(status: number): string;
  }
}

const redirectStatuses = [301, 302, 303, 307, 308];
const statusesWithoutBody = [101, 103, 204, 205, 304];

/** A BodyStream has what code commonly uses of a ReadableStream. It gives the body as one chunk. */
class BodyStream {
  readonly #bytes: Uint8Array;
  used = false;

  constructor(bytes: Uint8Array) {
    this.#bytes = bytes;
  }

  /** Returns the bytes, unless they have been read. */
  peek(): Uint8Array {
    if (this.used) {
      throw new TypeError("Body is unusable: Body has already been read");
    }
    return this.#bytes;
  }

  take(): Uint8Array {
    const bytes = this.peek();
    this.used = true;
    return bytes;
  }

  async read(): Promise<{ done: boolean; value: Uint8Array | undefined }> {
    const value = this.used ? undefined : this.take();
    return value?.length ? { done: false, value } : { done: true, value: undefined };
  }

  async cancel(): Promise<void> {
    this.used = true;
  }

  getReader(): this {
    return this;
  }

  releaseLock(): void {}

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array> {
    const { value } = await this.read();
    if (value !== undefined) {
      yield value;
    }
  }
}

/** Returns a body's bytes, and the content type that they imply. */
function encodeBody(body: NonNullable<BodyInit>): [bytes: Uint8Array, type?: string] {
  if (body instanceof BodyStream) {
    return [body.take()];
  }
  if (isBytes(body)) {
    return [viewOf(body).slice()];
  }
  const type = body instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
  return [native.encode(String(body)), `${type};charset=UTF-8`];
}

class Body {
  readonly headers: Headers;
  readonly body: BodyStream | null = null;

  constructor(body: BodyInit, headers: HeadersInit | undefined) {
    this.headers = new Headers(headers);
    if (body === null || body === undefined) {
      return;
    }
    const [bytes, type] = encodeBody(body);
    this.body = new BodyStream(bytes);
    if (type !== undefined && !this.headers.has("content-type")) {
      this.headers.set("content-type", type);
    }
  }

  get bodyUsed(): boolean {
    return this.body?.used ?? false;
  }

  async bytes(): Promise<Uint8Array> {
    return this.body?.take() ?? new Uint8Array();
  }

  async arrayBuffer(): Promise<ArrayBufferLike> {
    return (await this.bytes()).slice().buffer;
  }

  async text(): Promise<string> {
    return new TextDecoder().decode(await this.bytes());
  }

  async json(): Promise<unknown> {
    return JSON.parse(await this.text());
  }
}

export class Request extends Body {
  readonly url: string;
  readonly method: string;
  readonly signal: AbortSignal;
  readonly redirect: string;

  constructor(input: string | URL | Request, init?: RequestInit | null) {
    const source = input instanceof Request ? input : undefined;
    super(init?.body ?? source?.body, init?.headers ?? source?.headers);
    const url = URL.parse(source?.url ?? String(input));
    if (url === null) {
      throw new TypeError(`Failed to parse URL from ${input}`);
    }
    if (url.username !== "" || url.password !== "") {
      throw new TypeError("Request cannot be constructed from a URL that includes credentials");
    }
    const method = String(init?.method ?? source?.method ?? "GET");
    this.url = url.href;
    this.method = /^(delete|get|head|options|post|put)$/i.test(method) ? method.toUpperCase() : method;
    this.signal = init?.signal ?? source?.signal ?? new AbortSignal();
    this.redirect = init?.redirect ?? source?.redirect ?? "follow";
    if (!["follow", "manual", "error"].includes(this.redirect)) {
      throw new TypeError(`"${this.redirect}" is not a mode of redirect`);
    }
    if (this.body !== null && (this.method === "GET" || this.method === "HEAD")) {
      throw new TypeError("Request with GET/HEAD method cannot have body.");
    }
  }

  clone(): Request {
    return new Request(this, { body: this.body?.peek() });
  }
}

export class Response extends Body {
  status: number;
  readonly statusText: string;
  url = "";
  readonly type = "default";
  readonly redirected = false;

  constructor(body?: BodyInit, init?: ResponseInit | null) {
    super(body, init?.headers);
    this.status = Number(init?.status ?? 200);
    this.statusText = String(init?.statusText ?? "");
    if (!(this.status >= 200 && this.status <= 599)) {
      throw new RangeError("the status of a response must be in the range of 200 to 599");
    }
    if (this.body !== null && statusesWithoutBody.includes(this.status)) {
      throw new TypeError(`a response with the status ${this.status} cannot have a body`);
    }
  }

  static json(value: unknown, init?: ResponseInit): Response {
    const headers = new Headers(init?.headers);
    headers.set("content-type", headers.get("content-type") ?? "application/json");
    return new Response(JSON.stringify(value), { ...init, headers });
  }

  static redirect(url: string | URL, status = 302): Response {
    return new Response(null, { status, headers: { location: new URL(url).href } });
  }

  get ok(): boolean {
    return this.status >= 200 && this.status <= 299;
  }

  clone(): Response {
    const copy = new Response(this.body?.peek(), { statusText: this.statusText, headers: this.headers });
    return Object.assign(copy, { status: this.status, url: this.url });
  }
}

function responseOf(reply: Message, request: Request, url: string): Response {
  const status = reply.number();
  if (request.redirect === "error" && redirectStatuses.includes(status)) {
    throw new TypeError("fetch failed: unexpected redirect");
  }
  const body = reply.bytes();
  const hasBody = request.method !== "HEAD" && !statusesWithoutBody.includes(status);
  const response = new Response(hasBody ? new BodyStream(body) : null, { statusText: native.statusText(status) });
  for (const headers = reply.message(); !headers.done; ) {
    response.headers.append(headers.text(), headers.text());
  }
  // A server may send a status that the constructor refuses.
  return Object.assign(response, { status, url });
}

/** Returns the TypeError that callers of fetch expect, with what the host said. */
function fetchError(cause: HostError): TypeError {
  const error = new TypeError(`fetch failed: ${cause.message}`, { cause });
  return Object.defineProperty(error, "stack", { value: cause.stack, writable: true });
}

export async function fetch(input: string | URL | Request, init?: RequestInit | null): Promise<Response> {
  const request = new Request(input, init);
  const { signal } = request;
  if (signal.aborted) {
    throw signal.reason;
  }
  const url = request.url.split("#")[0] as string;
  const noTimeout = 0;
  const manual = Number(request.redirect !== "follow");
  const fields = [request.method, url, request.body?.take() ?? "", [...request.headers].flat(), noTimeout, manual];
  const [step, cancel] = startCancellableStep("http", fields);
  const reply = Promise.withResolvers<Message>();
  const onAbort = (): void => {
    reply.reject(signal.reason);
    cancel();
  };
  signal.addEventListener("abort", onAbort);
  step.then(reply.resolve, (cause: HostError) => reply.reject(fetchError(cause)));
  try {
    return responseOf(await reply.promise, request, url);
  } finally {
    signal.removeEventListener("abort", onAbort);
  }
}
