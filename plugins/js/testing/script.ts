// What a test tells a Fake, and what a Fake records.

import type { Caller } from "../kit/call.ts";
import type { ChatContent, ChatRequest } from "../kit/chat.ts";

type Awaitable<Value> = Value | Promise<Value>;

/** A request that the plugin has made with `fetch`. The names of headers are in lower case. */
export interface FakeRequest {
  method: string;
  url: string;
  headers: Record<string, string>;
  body: string;
  bytes: Uint8Array;
}

/** The answer to a FakeRequest. The default status is 200. */
export interface FakeResponse {
  status?: number;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
}

/** A signal for a run. It comes `after` that many milliseconds of the run, or is there from the start. */
export interface FakeSignal {
  name: string;
  value?: unknown;
  after?: number;
}

/** A task that a tool has started. `at` is when it was to begin, or 0 for at once. */
export interface FakeTask {
  id: string;
  address: string;
  input: unknown;
  at: number;
}

/** A step of a run. */
export interface FakeStep {
  kind: "tool" | "http" | "question" | "signal" | "sleep" | "start" | "send";
  /** The address, the method and host, the question or the signal's name. A model's address is `model/chat`. */
  name: string;
}

/**
 * How a Fake answers. It refuses what a missing function stands for. A function may be async, and
 * `sleep` to be slow. A HostError that it throws stands for a failure of the node's.
 */
export interface FakeScript {
  config?: Record<string, string>;
  secrets?: Record<string, string>;
  /** The default is `program`, with 30 seconds left. */
  caller?: Partial<Caller>;
  /** What the plugin's own state holds at first. */
  state?: Record<string, unknown>;

  /** Answers `fetch`. */
  http?(request: FakeRequest): Awaitable<FakeResponse>;
  /** The tools that the plugin may call, by address. Their values are read as those of its own. */
  tools?: Record<string, (input: Record<string, unknown>) => unknown>;
  /** Answers `askUser`. Undefined declines. */
  user?(question: string): Awaitable<string | undefined>;
  /** Answers `ask` and `askForm`, with MCP's result. */
  client?(method: string, params: Record<string, unknown>): Awaitable<object>;
  /** Answers `askModel`, `chat` and a Loop, with a text or a message's blocks. */
  model?(request: ChatRequest): Awaitable<string | ChatContent[] | { content: ChatContent[]; stopReason: string }>;
  /** For the next run, which removes those that it takes. */
  signals?: FakeSignal[];

  /**
   * Says whether the node dies during a run's step, after that has had its effect. A GET or a HEAD
   * is then repeated. Any other request, a tool, a model or a sent signal fails as `unknown`.
   */
  crash?(step: FakeStep): boolean;
  /** The time at first, as `Date.now` gives it. The default is the start of the year 2000. */
  now?: number;
  /** When to give up on a run. The defaults are ten years, and 100 continuations. */
  maxTime?: number;
  maxContinues?: number;
}
