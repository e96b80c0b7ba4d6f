// One operation under a Fake. It takes the place of the host's functions and of the clock, so the
// kit, the event loop and the globals are those that a node runs.

import { HostError, Message } from "../core/host.ts";
import type { Output } from "../core/loop.ts";
import { type Field, native } from "../core/native.ts";
import { addTimer, nextTimer, removeTimer } from "../core/timers.ts";
import { serve } from "../kit/serve.ts";
import type { Fake } from "./fake.ts";
import { toBytes, toText } from "./messages.ts";
import type { FakeStep } from "./script.ts";
import { describeStep, type StepScope, Steps } from "./steps.ts";

/** What an execution has of its own. */
export interface Scope extends StepScope {
  readonly state: Map<string, unknown>;
  readonly cache: Map<string, unknown>;
  /** The time at which the Fake gives up. */
  readonly deadline: number;
}

// These are a node's.
const maxKeyBytes = 1024;
const longSleep = 500;
const maxSteps = 10_000;

const questions = ["ask_user", "ask", "ask_model", "model_chat"];

/** The loop keeps the steps that a tool has left unfinished, so no number is used twice. */
let lastStep = 2 ** 32;
let isServing = false;

export class Execution {
  readonly #fake: Fake;
  readonly #scope: Scope;
  readonly #steps: Steps;
  /** The state as the call has changed it, if it has. */
  #written: Map<string, unknown> | undefined;
  readonly #underWay = new Set<FakeStep>();
  /** The replies that `step_wait` has yet to give. */
  readonly #ended: Field[][] = [];
  #stepsTaken = 0;
  #slept = 0;
  #stop: (error: HostError) => void = () => {};

  constructor(fake: Fake, scope: Scope) {
    this.#fake = fake;
    this.#scope = scope;
    this.#steps = new Steps(fake, scope);
  }

  /** Serves an operation, and leaves its last writes for `commit`. */
  async serve(operation: number, input: Field[]): Promise<Output> {
    if (isServing) {
      throw new Error("a Fake serves one call at a time: await each before the next");
    }
    const restore = this.#takeOver();
    try {
      const stopped = Promise.withResolvers<never>();
      this.#stop = stopped.reject;
      addTimer(() => this.#giveUp(), this.#scope.deadline - this.#fake.now);
      return await Promise.race([serve(operation, new Message(toBytes(input))), stopped.promise]);
    } finally {
      restore();
    }
  }

  commit(): void {
    if (this.#written !== undefined) {
      this.#scope.state.clear();
      for (const [key, value] of this.#written) {
        this.#scope.state.set(key, value);
      }
      this.#written = undefined;
    }
  }

  /** Replaces the host's functions and the clocks, and returns the function that puts them back. */
  #takeOver(): () => void {
    const { call, now } = native;
    const RealDate = Date;
    const offset = Math.floor(now()) - this.#fake.now;
    const fakeNow = (): number => this.#fake.now;
    isServing = true;
    native.now = () => fakeNow() + offset;
    native.call = (name, ...request) => {
      try {
        return [false, toBytes(this.#answer(name, request))];
      } catch (error) {
        return [true, toBytes(failureFields(error))];
      }
    };
    globalThis.Date = new Proxy(RealDate, {
      construct: (target, args, newTarget) => Reflect.construct(target, args.length ? args : [fakeNow()], newTarget),
      get: (target, name) => (name === "now" ? fakeNow : Reflect.get(target, name)),
    });
    return () => {
      for (let timer = nextTimer(); timer !== undefined; timer = nextTimer()) {
        removeTimer(timer);
      }
      Object.assign(native, { call, now });
      globalThis.Date = RealDate;
      isServing = false;
    };
  }

  #giveUp(): void {
    const awaited = [...this.#underWay].map(({ kind, name }) => `${kind} ${name}`).join(", ");
    const what = this.#scope.task === undefined ? "call" : "run";
    const text = `the ${what} has not ended in its time: it waits for ${awaited || "a timer or a promise"}`;
    this.#stop(new HostError("timeout", text, "unknown"));
  }

  #answer(name: string, request: Field[]): Field[] {
    const { script } = this.#fake;
    const [first, second, third] = request;
    switch (name) {
      case "config":
        return lookUp(script.config, toText(first));
      case "secret":
        return this.#secret(toText(first));
      case "caller":
        return this.#caller();
      case "progress":
        this.#fake.progress.push(toText(third));
        return [];
      case "log":
        this.#fake.logs.push(toText(second));
        return [];
      case "tools_list":
        return Object.keys(script.tools ?? {}).flatMap((address) => [address, '{"inputSchema":{"type":"object"}}']);
      case "step_start":
        return [this.#startStep(toText(first), second as Field[])];
      case "step_wait":
        return this.#ended.shift() ?? this.#passTime();
      default:
        return this.#answerStorage(name, request);
    }
  }

  #answerStorage(name: string, [first, second, third]: Field[]): Field[] {
    const key = toText(first);
    const { cache } = this.#scope;
    const state = this.#written ?? this.#scope.state;
    if (/^state_(get|put|delete)$/.test(name) && (key === "" || toBytes(first).length > maxKeyBytes)) {
      throw new HostError("invalid", "a key must be 1 to 1,024 bytes long");
    }
    switch (name) {
      case "state_get":
        return state.has(key) ? [storedBytes(state.get(key))] : [];
      case "state_scan":
        return scan(state, key, toText(second), Number(third) || Infinity);
      case "cache_get":
        return cache.has(key) ? [storedBytes(cache.get(key))] : [];
      case "state_put":
        this.#written ??= new Map(state);
        this.#written.set(key, storedValue(second));
        break;
      case "state_delete":
        this.#written ??= new Map(state);
        this.#written.delete(key);
        break;
      case "state_commit":
        this.commit();
        break;
      case "cache_put":
        cache.set(key, storedValue(second));
        break;
      case "cache_delete":
        cache.delete(key);
        break;
      default:
        throw new HostError("invalid", `a Fake has no host call ${name}`);
    }
    return [];
  }

  #secret(name: string): Field[] {
    const reply = lookUp(this.#fake.script.secrets, name);
    if (reply.length === 0) {
      throw new HostError("denied", `the Fake's secrets have no ${name}`);
    }
    return reply;
  }

  #caller(): Field[] {
    const { identity = "program", groups = [], meta = {}, capabilities = {} } = this.#fake.script.caller ?? {};
    const { task, deadline } = this.#scope;
    const timeLeft = task === undefined ? Math.max(deadline - this.#fake.now, 0) : Number.MAX_SAFE_INTEGER;
    return [identity, timeLeft, JSON.stringify(meta), JSON.stringify(capabilities), groups, task ?? ""];
  }

  /** Moves the clock to the next timer. There is always one, which gives up. */
  #passTime(): Field[] {
    const time = Math.max(Math.ceil((nextTimer()?.due ?? 0) - native.now()), 0);
    this.#fake.now += time;
    this.#slept = this.#underWay.size > 0 ? 0 : this.#slept + time;
    if (this.#slept >= longSleep) {
      this.#logStep({ kind: "sleep", name: "" });
    }
    return [];
  }

  /** In a run, a step commits the writes before it. */
  #logStep(step: FakeStep): void {
    if (this.#scope.task === undefined) {
      return;
    }
    this.commit();
    this.#slept = 0;
    this.#fake.steps.push(step);
    this.#stepsTaken++;
    if (this.#stepsTaken > maxSteps) {
      const advice = "let a long run start again with continueWith";
      this.#stop(new HostError("too_large", `the run's log is past its limit of ${maxSteps} steps: ${advice}`));
    }
  }

  /** As on a node, the step begins once the tool waits. */
  #startStep(name: string, request: Field[]): number {
    const number = ++lastStep;
    const step = describeStep(name, request);
    const isTooEarly = this.#scope.task === undefined && this.#written !== undefined && questions.includes(name);
    const take = async (): Promise<Field[]> => {
      if (isTooEarly) {
        throw new HostError("invalid", "commit the call's writes before asking the client or a model");
      }
      this.#logStep(step);
      return this.#steps.take(name, request, step);
    };
    const end = (failed: number, reply: Field[]): void => {
      this.#underWay.delete(step);
      this.#ended.push([number, failed, reply]);
    };
    this.#underWay.add(step);
    addTimer(() => {
      take().then(
        (reply) => end(0, reply),
        (error: unknown) => end(1, failureFields(error)),
      );
    }, 0);
    return number;
  }
}

function failureFields(error: unknown): Field[] {
  return error instanceof HostError
    ? [error.code, error.message, error.outcome, error.retryAfter]
    : ["unavailable", String(error), "unknown"];
}

function lookUp(values: Record<string, string> | undefined, name: string): Field[] {
  return values !== undefined && Object.hasOwn(values, name) ? [values[name] as string] : [];
}

function scan(state: Map<string, unknown>, prefix: string, after: string, limit: number): Field[] {
  const inHex = (key: string): string => toBytes(key).toHex(); // A node orders keys by their bytes.
  const keys = [...state.keys()].filter((key) => key.startsWith(prefix) && inHex(key) > inHex(after));
  keys.sort((left, right) => (inHex(left) < inHex(right) ? -1 : 1));
  return keys.slice(0, limit).flatMap((key) => [key, storedBytes(state.get(key))]);
}

/** The kit sends JSON as a string, and bytes as they are. */
function storedValue(field: Field | undefined): unknown {
  return typeof field === "string" ? JSON.parse(field) : toBytes(field).slice();
}

function storedBytes(value: unknown): Field {
  return value instanceof Uint8Array ? value : JSON.stringify(value);
}
