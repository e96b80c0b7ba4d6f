// setTimeout and its relatives, over the loop's queue of timers.

import { reportUncaught } from "../core/loop.ts";
import { addTimer, removeTimer, type Timer } from "../core/timers.ts";

type Callback = (...args: unknown[]) => void;

/** The pending timeouts whose number has been asked for, so that they can be cleared by it. */
const numbered = new Map<number, Timeout>();
let lastNumber = 0;

/** A Timeout has the methods of Node's, and converts to a number for code that was written for browsers. */
export class Timeout {
  readonly #callback: () => void;
  readonly #delay: number;
  readonly #repeats: boolean;
  #timer: Timer;
  #closed = false;
  #number = 0;

  constructor(callback: Callback, args: unknown[], delay: number, repeats: boolean) {
    if (typeof callback !== "function") {
      throw new TypeError("the callback of a timer must be a function");
    }
    this.#callback = () => callback.apply(this, args);
    this.#delay = delay;
    this.#repeats = repeats;
    this.#timer = addTimer(() => this.#fire(), delay);
  }

  #fire(): void {
    if (this.#repeats) {
      this.refresh();
    } else {
      numbered.delete(this.#number);
    }
    this.#callback();
  }

  refresh(): this {
    if (!this.#closed) {
      const { callback, keepsAlive } = this.#timer;
      removeTimer(this.#timer);
      this.#timer = addTimer(callback, this.#delay);
      this.#timer.keepsAlive = keepsAlive;
    }
    return this;
  }

  close(): this {
    this.#closed = true;
    numbered.delete(this.#number);
    removeTimer(this.#timer);
    return this;
  }

  ref(): this {
    this.#timer.keepsAlive = true;
    return this;
  }

  unref(): this {
    this.#timer.keepsAlive = false;
    return this;
  }

  hasRef(): boolean {
    return this.#timer.keepsAlive;
  }

  [Symbol.toPrimitive](): number {
    if (this.#number === 0) {
      this.#number = ++lastNumber;
      numbered.set(this.#number, this);
    }
    return this.#number;
  }
}

/** Unlike Node's, a delay has no upper bound, because a run may wait for months. */
function delayOf(delay: unknown): number {
  return Math.max(Math.trunc(Number(delay)) || 1, 1);
}

export function setTimeout(callback: Callback, delay?: number, ...args: unknown[]): Timeout {
  return new Timeout(callback, args, delayOf(delay), false);
}

export function setInterval(callback: Callback, delay?: number, ...args: unknown[]): Timeout {
  return new Timeout(callback, args, delayOf(delay), true);
}

export function setImmediate(callback: Callback, ...args: unknown[]): Timeout {
  return new Timeout(callback, args, 0, false);
}

const queueJob = globalThis.queueMicrotask;

/** What the engine's own job throws would end the guest, and no listener would hear of it. */
export function queueMicrotask(callback: () => void): void {
  if (typeof callback !== "function") {
    throw new TypeError("the callback of a microtask must be a function");
  }
  queueJob(() => {
    try {
      callback();
    } catch (thrown) {
      reportUncaught(thrown, false);
    }
  });
}

export function clearTimeout(timeout?: Timeout | number | string | null): void {
  (timeout instanceof Timeout ? timeout : numbered.get(Number(timeout)))?.close();
}
