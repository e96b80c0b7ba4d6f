// The queue of timers. The loop waits for the first, and web/timers.ts is its public face.

import { native } from "./native.ts";

export interface Timer {
  readonly due: number;
  readonly callback: () => void;
  /** Whether the timer is a reason to go on waiting, as Node's `ref` and `unref` set it. */
  keepsAlive: boolean;
}

/** Sorted with the next one last. Of two that are due at once, the older comes first. */
const queue: Timer[] = [];

/** Returns the index after the timers that are due later than a time. */
function indexAfterLater(due: number): number {
  let low = 0;
  let high = queue.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((queue[middle] as Timer).due > due) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

/** Has the loop call `callback` once, after `delay` milliseconds. */
export function addTimer(callback: () => void, delay: number): Timer {
  const timer = { due: native.now() + delay, callback, keepsAlive: true };
  queue.splice(indexAfterLater(timer.due), 0, timer);
  return timer;
}

/** Does nothing to a timer that has fired or been removed. */
export function removeTimer(timer: Timer): void {
  for (let index = indexAfterLater(timer.due); queue[index]?.due === timer.due; index++) {
    if (queue[index] === timer) {
      queue.splice(index, 1);
      return;
    }
  }
}

export function nextTimer(): Timer | undefined {
  return queue.at(-1);
}

export function timersKeepAlive(): boolean {
  return queue.some((timer) => timer.keepsAlive);
}
