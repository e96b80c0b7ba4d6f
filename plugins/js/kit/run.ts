// What durable tools use to wait, to hear from each other, and to live for ever.

import { startStep } from "../core/loop.ts";
import { addTimer } from "../core/timers.ts";
import { argumentsField, checkTime, jsonField, limitField, textField } from "./fields.ts";

/** Waits for a time. In a run that may be months. */
export function sleep(milliseconds: number): Promise<void> {
  return new Promise((resolve) => {
    addTimer(resolve, Math.max(checkTime(milliseconds), 0));
  });
}

/** Sends a named value to a run of this plugin, or to one that it started. It is stored until that run waits for it. */
export async function signal(task: string, name: string, value: unknown = null): Promise<void> {
  await startStep(
    "task_signal",
    textField(task, "the task"),
    textField(name, "the name"),
    jsonField(value, "the value"),
  );
}

/**
 * Takes the oldest signal of a name, in a durable tool. It gives undefined if none comes within
 * `timeout` milliseconds, and null for a signal without a value.
 *
 * A wait that loses a `Promise.race` still takes its signal, so use `timeout` rather than a timer.
 */
export async function waitSignal<Value = unknown>(
  name: string,
  options: { timeout?: number | undefined } = {},
): Promise<Value | undefined> {
  const reply = await startStep("signal_wait", textField(name, "the name"), limitField(options.timeout));
  return reply.done ? undefined : JSON.parse(reply.text());
}

/** What a durable tool returns to start again. `continueWith` makes one. */
export class Continuation {
  readonly encodedArguments: string;

  constructor(encodedArguments: string) {
    this.encodedArguments = encodedArguments;
  }
}

/**
 * Returns the value with which a durable tool starts again, with new arguments and an empty log, on
 * the plugin's newest module. The task keeps its id and its signals, and the writes are committed.
 *
 *     return continueWith({ count });
 */
export function continueWith(input?: object): Continuation {
  return new Continuation(argumentsField(input));
}
