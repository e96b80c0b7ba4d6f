// The event loop. All that a guest waits for is a timer or a step, and it waits for both in one host
// call. So in a run the host's log has the order of every callback, and a replay gets the same.

import { describeError } from "./errors.ts";
import { failureOf, hostCall, Message } from "./host.ts";
import { type Ending, type Field, native } from "./native.ts";
import { forgetPromises, unsettledPlaces } from "./promises.ts";
import { nextTimer, removeTimer, timersKeepAlive } from "./timers.ts";

/** The statuses of the native ABI. */
export const Status = { text: 0, structured: 1, result: 2, failure: 3, error: 4, continue: 5 } as const;

export type Output = readonly [status: number, output: Field];

/** A Handler serves one of the ABI's operations. If it rejects, the call fails with that error's text. */
export type Handler = (operation: number, input: Message) => Promise<Output>;

interface Step {
  readonly resolve: (reply: Message) => void;
  readonly reject: (error: Error) => void;
  /** Has the stack of the code that started the step. */
  readonly site: Error;
}

const EnginePromise = Promise;
const steps = new Map<number, Step>();
const beginListeners: (() => void)[] = [];

let handler: Handler = () => Promise.reject(new Error("the plugin has no tools"));
/** Gives the place of the code that is being run, for a failure that has no stack of its own. */
let currentPlace: () => string = () => "";
let onUncaught: (thrown: unknown, isRejection: boolean) => boolean = () => false;
let onServerEnd: () => void = () => {};

let output: Output | undefined;
/** Whether the load or the call was cut short, which may have left the guest's own data half changed. */
let aborted = false;
let isServer = false;

export function setHandler(newHandler: Handler): void {
  handler = newHandler;
}

/** Adds a function that is called before each call, to drop what the snapshot or another call has left. */
export function onBegin(listener: () => void): void {
  beginListeners.push(listener);
}

/** Names the stack, such as where a tool was defined, that is shown when a call can never end. */
export function setCurrentSite(site: Error): void {
  currentPlace = () => native.locate(site.stack ?? "");
}

/** Sets who hears of an error that nothing has caught. If it returns true, the guest goes on. */
export function setUncaughtListener(listener: typeof onUncaught): void {
  onUncaught = listener;
}

/** Sets what a server does when it has nothing left to wait for. */
export function setServerEndListener(listener: () => void): void {
  onServerEnd = listener;
}

/** Starts a host call that waits, such as `http` or `tools_call_with`. The promise rejects with a HostError. */
export function startStep(name: string, ...request: Field[]): Promise<Message> {
  return startCancellableStep(name, request)[0];
}

/** Is `startStep`, with a function that makes the step end soon, unless it is a run's. */
export function startCancellableStep(name: string, request: Field[]): [reply: Promise<Message>, cancel: () => void] {
  const site = new Error();
  let number = 0;
  const reply = new EnginePromise<Message>((resolve, reject) => {
    number = hostCall("step_start", name, request).number();
    steps.set(number, { resolve, reject, site });
  });
  // Once the step has ended, its number may be another's in a later call.
  return [reply, () => steps.get(number)?.site === site && native.cancel(number)];
}

/** Ends the load or the call when the code that is running returns to the loop, whatever is under way. */
export function abort(status: number, text: Field): void {
  if (!aborted) {
    aborted = true;
    output = [status, text];
  }
}

/** Ends the load or the call for an error that nothing has caught, unless the listener takes it. */
export function reportUncaught(thrown: unknown, isRejection: boolean): void {
  if (!onUncaught(thrown, isRejection)) {
    const place = thrown instanceof Error ? "" : currentPlace();
    const text = `${isRejection ? "unhandled rejection" : "uncaught exception"}: ${describeError(thrown)}`;
    abort(Status.failure, place === "" ? text : `${text}\n${place}`);
  }
}

function finishWith(promise: Promise<Output | undefined>): void {
  promise.then(
    (result) => {
      output ??= result;
    },
    (thrown: unknown) => abort(Status.failure, describeError(thrown)),
  );
}

/** Settles the step that ends first, if one does within a time. */
function awaitStep(milliseconds: number): boolean {
  const ended = hostCall("step_wait", milliseconds);
  if (ended.done) {
    return false;
  }
  const number = ended.number();
  const failed = ended.number() === 1;
  const reply = ended.message();
  const step = steps.get(number) as Step;
  steps.delete(number);
  if (failed) {
    step.reject(Object.defineProperty(failureOf(reply), "stack", { value: step.site.stack, writable: true }));
  } else {
    step.resolve(reply);
  }
  return true;
}

/** The time at which the loop last looked for a step. */
let lastWait = 0;

/** Timers that are always due may keep steps waiting for this many milliseconds. */
const maxStepDelay = 4;

/** Runs the callback of the timer or the step that comes next. */
function runNext(): void {
  const timer = nextTimer();
  if (timer === undefined) {
    awaitStep(Infinity);
    return;
  }
  const now = native.now();
  if (timer.due > now || (steps.size > 0 && now - lastWait > maxStepDelay)) {
    const stepEnded = awaitStep(Math.max(Math.ceil(timer.due - now), 1));
    lastWait = native.now();
    if (stepEnded) {
      return;
    }
  }
  removeTimer(timer);
  try {
    timer.callback();
  } catch (thrown) {
    reportUncaught(thrown, false);
  }
}

function turn(): Ending | undefined {
  if (output === undefined && steps.size === 0 && !timersKeepAlive()) {
    if (isServer) {
      onServerEnd();
    }
    const place = unsettledPlaces() || currentPlace();
    const stuck = `it waits for a promise that can never settle\n${place}`.trim();
    abort(isServer ? Status.text : Status.failure, isServer ? "" : stuck);
  }
  if (output === undefined) {
    runNext();
    return undefined;
  }
  // What a call leaves under way must not go on in the next, which may be another caller's.
  const reusable = !aborted && steps.size === 0 && nextTimer() === undefined;
  return [output[0], output[1], reusable];
}

native.hooks = {
  load(evaluated, server) {
    isServer = server;
    finishWith(evaluated.then((): Output | undefined => (isServer ? undefined : [Status.text, ""])));
  },
  begin(operation, input) {
    output = undefined;
    currentPlace = () => "";
    forgetPromises();
    for (const listener of beginListeners) {
      listener();
    }
    // What the bundle started while it was loaded belongs to no call.
    steps.clear();
    for (let timer = nextTimer(); timer !== undefined; timer = nextTimer()) {
      removeTimer(timer);
    }
    finishWith(handler(operation, new Message(input)));
  },
  reject(reason) {
    reportUncaught(reason, true);
  },
  turn,
};
