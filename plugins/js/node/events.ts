// Node's `events`.

import type { AbortSignal, EventTarget } from "../web/events.ts";
import { inspect } from "../web/format.ts";
import { invalidArgument, withCode } from "./errors.ts";

type Name = string | symbol;

/** The wrapper that `once` makes has the function that it wraps as `listener`. */
type Listener = ((...args: never[]) => void) & { listener?: Listener };

/** The state is not in fields, so that old code can inherit from an emitter without running a class's constructor. */
const listenersOf = new WeakMap<object, Map<Name, readonly Listener[]>>();
const limits = new WeakMap<object, number>();

export const defaultMaxListeners = 10;

function table(emitter: object): Map<Name, readonly Listener[]> {
  const listeners = listenersOf.get(emitter) ?? new Map();
  listenersOf.set(emitter, listeners);
  return listeners;
}

function checked(listener: Listener): Listener {
  if (typeof listener !== "function") {
    throw invalidArgument("listener", "of type function", listener);
  }
  return listener;
}

function add<Target extends Emitter>(emitter: Target, name: Name, listener: Listener, first: boolean): Target {
  emitter.emit("newListener", name, checked(listener).listener ?? listener);
  const others = table(emitter).get(name) ?? [];
  table(emitter).set(name, first ? [listener, ...others] : [...others, listener]);
  return emitter;
}

function onlyOnce(emitter: Emitter, name: Name, listener: Listener): Listener {
  let called = false;
  const wrapper = (...args: never[]): void => {
    if (!called) {
      called = true;
      emitter.removeListener(name, wrapper);
      listener.apply(emitter, args);
    }
  };
  return Object.assign(wrapper, { listener: checked(listener) });
}

class Emitter {
  on(name: Name, listener: Listener): this {
    return add(this, name, listener, false);
  }

  addListener(name: Name, listener: Listener): this {
    return add(this, name, listener, false);
  }

  prependListener(name: Name, listener: Listener): this {
    return add(this, name, listener, true);
  }

  once(name: Name, listener: Listener): this {
    return this.on(name, onlyOnce(this, name, listener));
  }

  prependOnceListener(name: Name, listener: Listener): this {
    return this.prependListener(name, onlyOnce(this, name, listener));
  }

  removeListener(name: Name, listener: Listener): this {
    const listeners = table(this).get(name) ?? [];
    const index = listeners.findLastIndex((other) => other === listener || other.listener === checked(listener));
    if (index < 0) {
      return this;
    }
    if (listeners.length === 1) {
      table(this).delete(name);
    } else {
      table(this).set(name, listeners.toSpliced(index, 1));
    }
    this.emit("removeListener", name, listener.listener ?? listener);
    return this;
  }

  off(name: Name, listener: Listener): this {
    return this.removeListener(name, listener);
  }

  removeAllListeners(name?: Name): this {
    for (const each of name === undefined ? this.eventNames() : [name]) {
      for (const listener of this.rawListeners(each).reverse()) {
        this.removeListener(each, listener);
      }
    }
    return this;
  }

  emit(name: Name, ...args: unknown[]): boolean {
    const listeners = table(this).get(name);
    if (listeners === undefined && name === "error") {
      const [error] = args;
      throw error instanceof Error
        ? error
        : withCode("ERR_UNHANDLED_ERROR", new Error(`Unhandled error. (${inspect(error)})`));
    }
    for (const listener of listeners ?? []) {
      listener.apply(this, args as never[]);
    }
    return listeners !== undefined;
  }

  rawListeners(name: Name): Listener[] {
    return [...(table(this).get(name) ?? [])];
  }

  listeners(name: Name): Listener[] {
    return this.rawListeners(name).map((listener) => listener.listener ?? listener);
  }

  listenerCount(name: Name, listener?: Listener): number {
    return this.listeners(name).filter((other) => listener === undefined || other === listener).length;
  }

  eventNames(): Name[] {
    return [...table(this).keys()];
  }

  /** The limit is only kept. No warning is given when it is passed. */
  setMaxListeners(limit: number): this {
    limits.set(this, limit);
    return this;
  }

  getMaxListeners(): number {
    return limits.get(this) ?? defaultMaxListeners;
  }
}

export function setMaxListeners(limit: number, ...targets: object[]): void {
  for (const target of targets) {
    limits.set(target, limit);
  }
}

export function getEventListeners(emitter: Emitter, name: Name): Listener[] {
  return emitter.listeners(name);
}

/** Calls `onEvent` for each event and `onError` for an error or an abort, until the function that it returns is called. */
function listen(
  source: Emitter | EventTarget,
  name: Name,
  signal: AbortSignal | undefined,
  onEvent: (...args: unknown[]) => void,
  onError: (error: unknown) => void,
): () => void {
  const abortError = (): Error =>
    Object.assign(new Error("The operation was aborted", { cause: signal?.reason }), {
      name: "AbortError",
      code: "ABORT_ERR",
    });
  const onAbort = (): void => onError(abortError());
  if (signal?.aborted) {
    throw abortError();
  }
  signal?.addEventListener("abort", onAbort);
  if ("on" in source) {
    source.on(name, onEvent).on("error", onError);
  } else {
    source.addEventListener(String(name), onEvent);
  }
  return () => {
    signal?.removeEventListener("abort", onAbort);
    if ("on" in source) {
      source.removeListener(name, onEvent).removeListener("error", onError);
    } else {
      source.removeEventListener(String(name), onEvent);
    }
  };
}

export function once(
  source: Emitter | EventTarget,
  name: Name,
  options?: { signal?: AbortSignal },
): Promise<unknown[]> {
  return new Promise((resolve, reject) => {
    const onEvent = (...args: unknown[]): void => {
      stop();
      resolve(args);
    };
    const stop = listen(source, name, options?.signal, onEvent, (error) => {
      stop();
      reject(error);
    });
  });
}

export function on(
  source: Emitter | EventTarget,
  name: Name,
  options?: { signal?: AbortSignal },
): AsyncGenerator<unknown[]> {
  const queue: (unknown[] | { error: unknown })[] = [];
  let wake = (): void => {};
  const push = (item: (typeof queue)[number]): void => {
    queue.push(item);
    wake();
  };
  // Listening begins now, and not when the generator is first asked.
  const stop = listen(
    source,
    name,
    options?.signal,
    (...args) => push(args),
    (error) => push({ error }),
  );
  async function* generate(): AsyncGenerator<unknown[]> {
    try {
      while (true) {
        const item = queue.shift();
        if (item === undefined) {
          await new Promise<void>((resolve) => {
            wake = resolve;
          });
        } else if (Array.isArray(item)) {
          yield item;
        } else {
          throw item.error;
        }
      }
    } finally {
      stop();
    }
  }
  return generate();
}

// A class cannot be called as `EventEmitter.call(this)`, which is how older packages inherit from it.
export const EventEmitter = function EventEmitter(): void {} as unknown as typeof Emitter;
export type EventEmitter = Emitter;

Object.defineProperties(EventEmitter.prototype, {
  ...Object.getOwnPropertyDescriptors(Emitter.prototype),
  constructor: { value: EventEmitter, writable: true, configurable: true },
});
Object.assign(EventEmitter, { defaultMaxListeners, EventEmitter, getEventListeners, on, once, setMaxListeners });

export default EventEmitter;
