// Events, and the AbortController that is built on them. There is no tree of targets, so nothing bubbles.

import { reportUncaught } from "../core/loop.ts";
import { addTimer } from "../core/timers.ts";

type Listener = ((event: Event) => void) | { handleEvent(event: Event): void };

interface ListenerOptions {
  readonly capture?: boolean;
  readonly once?: boolean;
  readonly signal?: AbortSignal;
}

interface Registration {
  readonly listener: Listener;
  readonly capture: boolean;
  readonly once: boolean;
}

const stoppedEvents = new WeakSet<Event>();

export class Event {
  readonly type: string;
  readonly bubbles: boolean;
  readonly cancelable: boolean;
  defaultPrevented = false;
  target: EventTarget | null = null;
  currentTarget: EventTarget | null = null;

  constructor(type: string, options?: { bubbles?: boolean; cancelable?: boolean }) {
    this.type = String(type);
    this.bubbles = Boolean(options?.bubbles);
    this.cancelable = Boolean(options?.cancelable);
  }

  preventDefault(): void {
    this.defaultPrevented = this.cancelable;
  }

  stopPropagation(): void {}

  stopImmediatePropagation(): void {
    stoppedEvents.add(this);
  }
}

export class CustomEvent extends Event {
  readonly detail: unknown;

  constructor(type: string, options?: { bubbles?: boolean; cancelable?: boolean; detail?: unknown }) {
    super(type, options);
    this.detail = options?.detail ?? null;
  }
}

function optionsOf(options?: boolean | ListenerOptions | null): ListenerOptions {
  return typeof options === "boolean" ? { capture: options } : (options ?? {});
}

export class EventTarget {
  readonly #registrations = new Map<string, Set<Registration>>();

  #find(type: string, listener: Listener | null, capture: boolean): Registration | undefined {
    const registrations = [...(this.#registrations.get(type) ?? [])];
    return registrations.find((other) => other.listener === listener && other.capture === capture);
  }

  addEventListener(type: string, listener: Listener | null, options?: boolean | ListenerOptions): void {
    const { capture = false, once = false, signal } = optionsOf(options);
    if (!listener || signal?.aborted || this.#find(type, listener, capture)) {
      return;
    }
    const registrations = this.#registrations.get(type) ?? new Set();
    this.#registrations.set(type, registrations.add({ listener, capture, once }));
    signal?.addEventListener("abort", () => this.removeEventListener(type, listener, capture));
  }

  removeEventListener(type: string, listener: Listener | null, options?: boolean | ListenerOptions): void {
    const registration = this.#find(type, listener, optionsOf(options).capture ?? false);
    if (registration) {
      this.#registrations.get(type)?.delete(registration);
    }
  }

  dispatchEvent(event: Event): boolean {
    const registrations = this.#registrations.get(event.type) ?? new Set();
    event.target = this;
    event.currentTarget = this;
    for (const registration of [...registrations]) {
      if (registrations.has(registration) && !stoppedEvents.has(event)) {
        if (registration.once) {
          registrations.delete(registration);
        }
        notify(registration.listener, event);
      }
    }
    stoppedEvents.delete(event);
    event.currentTarget = null;
    return !event.defaultPrevented;
  }
}

/** What a listener throws is an uncaught exception, and does not keep the others from their turn. */
function notify(listener: Listener, event: Event): void {
  try {
    if (typeof listener === "function") {
      listener.call(event.currentTarget, event);
    } else {
      listener.handleEvent(event);
    }
  } catch (thrown) {
    reportUncaught(thrown, false);
  }
}

let abortSignal: (signal: AbortSignal, reason: unknown) => void;

export class AbortSignal extends EventTarget {
  #aborted = false;
  #reason: unknown;
  onabort: ((event: Event) => void) | null = null;

  static {
    abortSignal = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
      if (!signal.#aborted) {
        signal.#aborted = true;
        signal.#reason = reason;
        signal.dispatchEvent(new Event("abort"));
      }
    };
  }

  constructor() {
    super();
    this.addEventListener("abort", (event) => this.onabort?.(event));
  }

  static abort(reason?: unknown): AbortSignal {
    const signal = new AbortSignal();
    abortSignal(signal, reason);
    return signal;
  }

  static timeout(milliseconds: number): AbortSignal {
    if (!(milliseconds >= 0)) {
      throw new RangeError("the time of AbortSignal.timeout must be a number that is not negative");
    }
    const signal = new AbortSignal();
    const reason = new DOMException("The operation was aborted due to timeout", "TimeoutError");
    addTimer(() => abortSignal(signal, reason), milliseconds);
    return signal;
  }

  static any(sources: Iterable<AbortSignal>): AbortSignal {
    const signal = new AbortSignal();
    for (const source of sources) {
      if (source.aborted) {
        abortSignal(signal, source.reason);
      }
      source.addEventListener("abort", () => abortSignal(signal, source.reason), { signal });
    }
    return signal;
  }

  get aborted(): boolean {
    return this.#aborted;
  }

  get reason(): unknown {
    return this.#reason;
  }

  throwIfAborted(): void {
    if (this.#aborted) {
      throw this.#reason;
    }
  }
}

export class AbortController {
  readonly signal = new AbortSignal();

  abort(reason?: unknown): void {
    abortSignal(this.signal, reason);
  }
}
