// A promise that can never settle has no stack of its own, so this notes where each one is made.

import { native } from "./native.ts";

/** Bounds the promises that are followed. The oldest are forgotten. */
const maxFollowed = 256;
const maxShown = 3;

const EnginePromise = Promise;
const unsettled = new Set<Error>();

type Settle = (value?: unknown) => void;

function follow(executor: (resolve: Settle, reject: Settle) => void): (resolve: Settle, reject: Settle) => void {
  const site = new Error();
  if (unsettled.size === maxFollowed) {
    unsettled.delete(unsettled.values().next().value as Error);
  }
  unsettled.add(site);
  const noting = (settle: Settle): Settle => {
    return (value) => {
      unsettled.delete(site);
      settle(value);
    };
  };
  return (resolve, reject) => executor(noting(resolve), noting(reject));
}

/**
 * Puts a proxy in the place of the global Promise. Promises keep the engine's own constructor, so
 * `await` and `then` cost what they did.
 */
export function followPromises(): void {
  const followed: PromiseConstructor = new Proxy(EnginePromise, {
    construct(target, [executor], newTarget) {
      const argument: unknown = typeof executor === "function" ? follow(executor) : executor;
      return Reflect.construct(target, [argument], newTarget === followed ? target : newTarget);
    },
  });
  // These would otherwise take the proxy for a subclass, and wrap each promise that they are given.
  for (const name of ["resolve", "reject", "all", "allSettled", "any", "race"] as const) {
    const method = EnginePromise[name] as (this: unknown, value: unknown) => unknown;
    const wrapper = function (this: unknown, value: unknown): unknown {
      return method.call(this === followed ? EnginePromise : this, value);
    };
    Object.defineProperty(EnginePromise, name, { value: Object.defineProperty(wrapper, "name", { value: name }) });
  }
  globalThis.Promise = followed;
}

/** Forgets the promises made so far, which are no part of the call that begins. */
export function forgetPromises(): void {
  unsettled.clear();
}

/** Returns where the newest promises that have not settled were made, or "" if that is not known. */
export function unsettledPlaces(): string {
  const places = [...unsettled].reverse().map((site) => native.locate(site.stack ?? ""));
  return [...new Set(places)]
    .filter((place) => place !== "")
    .slice(0, maxShown)
    .join("\nor\n");
}
