// Carries out a tool's steps from a Fake's script.

import { HostError } from "../core/host.ts";
import { type Output, Status } from "../core/loop.ts";
import type { Field } from "../core/native.ts";
import { addTimer, removeTimer } from "../core/timers.ts";
import { type ChatContent, type ChatMessage, type ChatRequest, userMessage } from "../kit/chat.ts";
import { text } from "../kit/content.ts";
import { encodeOutput } from "../kit/tool.ts";
import type { Fake } from "./fake.ts";
import { textsOf, toBytes, toText, wholeResult } from "./messages.ts";
import type { FakeStep } from "./script.ts";

export interface StepScope {
  /** The run's id, or undefined if the tool is not durable. */
  readonly task: string | undefined;
  /** The time at which the call began. */
  readonly began: number;
  /** The results of the calls that had an idempotency key. */
  readonly resultsByKey: Map<string, Promise<Output>>;
}

/** Returns the step that a host call stands for. */
export function describeStep(name: string, [first, second]: Field[]): FakeStep {
  switch (name) {
    case "http":
      return { kind: "http", name: `${toText(first)} ${toText(second).split("/")[2]}` };
    case "ask_model":
    case "model_chat":
      return { kind: "tool", name: "model/chat" };
    case "ask_user":
    case "ask":
      return { kind: "question", name: toText(first) };
    case "task_start":
      return { kind: "start", name: toText(first) };
    case "task_signal":
      return { kind: "send", name: `${toText(second)} to ${toText(first)}` };
    case "signal_wait":
      return { kind: "signal", name: toText(first) };
    default:
      return { kind: "tool", name: toText(first) };
  }
}

export class Steps {
  readonly #fake: Fake;
  readonly #scope: StepScope;
  /** Resolved and replaced when the run sends itself a signal. */
  #signalled = Promise.withResolvers<void>();

  constructor(fake: Fake, scope: StepScope) {
    this.#fake = fake;
    this.#scope = scope;
  }

  /** Gives a step's reply, or what a crash leaves of it if the script asks for one. */
  async take(name: string, request: Field[], step: FakeStep): Promise<Field[]> {
    const reply = await this.#perform(name, request);
    const canBeLost = this.#scope.task !== undefined && ["tool", "http", "send"].includes(step.kind);
    if (!canBeLost || !this.#fake.script.crash?.(step)) {
      return reply;
    }
    if (step.kind === "http" && /^(GET|HEAD) /.test(step.name)) {
      return this.#perform(name, request);
    }
    const lost = `the outcome of the step (${step.kind} ${step.name}) is unknown: its node stopped while it was under way`;
    throw new HostError("unknown", lost, "unknown");
  }

  async #perform(name: string, [first, second, third, fourth, fifth]: Field[]): Promise<Field[]> {
    const { script } = this.#fake;
    switch (name) {
      case "http":
        return within(fifth, this.#http(toText(first), toText(second), toBytes(third), fourth as Field[]));
      case "tools_call_with":
        return within(fourth, this.#callTool(toText(first), toText(second), toText(third)));
      case "ask_user": {
        const answer = await within(second, scripted(script.user, "user")(toText(first)));
        return answer === undefined ? [] : [answer];
      }
      case "ask": {
        const answer = scripted(script.client, "client")(toText(first), JSON.parse(toText(second)));
        return [JSON.stringify(await within(third, answer))];
      }
      case "ask_model": {
        const messages = [userMessage(toText(first))];
        const reply = await this.#chat({ messages, system: toText(second), maxTokens: Number(third) || 1024 });
        return [textsOf(reply.content)];
      }
      case "model_chat":
        return [JSON.stringify(await within(second, this.#chat(chatRequestOf(toText(first)))))];
      case "task_start":
        return [this.#startTask(toText(first), toText(second), Number(third))];
      case "task_signal":
        this.#send(toText(first), toText(second), JSON.parse(toText(third)));
        return [];
      case "signal_wait":
        return this.#waitSignal(toText(first), Number(second) || Infinity);
      default:
        throw new HostError("invalid", `a Fake has no step ${name}`);
    }
  }

  async #http(method: string, url: string, bytes: Uint8Array, headerFields: Field[]): Promise<Field[]> {
    const headers: Record<string, string> = {};
    for (let index = 0; index < headerFields.length; index += 2) {
      headers[toText(headerFields[index]).toLowerCase()] = toText(headerFields[index + 1]);
    }
    const answer = scripted(this.#fake.script.http, "http", "denied");
    const response = await answer({ method, url, headers, body: toText(bytes), bytes });
    return [response.status ?? 200, response.body ?? "", Object.entries(response.headers ?? {}).flat()];
  }

  #toolAt(address: string): (input: Record<string, unknown>) => unknown {
    const { tools = {} } = this.#fake.script;
    return scripted(Object.hasOwn(tools, address) ? tools[address] : undefined, `tool ${address}`, "denied");
  }

  async #callTool(address: string, input: string, idempotencyKey: string): Promise<Field[]> {
    const { resultsByKey } = this.#scope;
    const run = this.#toolAt(address);
    const call = async (): Promise<Output> => {
      try {
        return encodeOutput(await run(JSON.parse(input)));
      } catch (error) {
        if (!(error instanceof HostError)) {
          return [Status.failure, error instanceof Error ? error.message : String(error)];
        }
        throw error;
      }
    };
    const output = resultsByKey.get(idempotencyKey) ?? call();
    if (idempotencyKey !== "") {
      resultsByKey.set(idempotencyKey, output);
      output.catch((error: HostError) => error.outcome === "not_run" && resultsByKey.delete(idempotencyKey));
    }
    const whole = wholeResult(await output);
    const structured = JSON.stringify(whole.structuredContent) ?? "";
    return [whole.isError ? 1 : 0, textsOf(whole.content), structured, JSON.stringify(whole)];
  }

  async #chat(request: ChatRequest): Promise<{ content: ChatContent[]; stopReason: string }> {
    const given = await scripted(this.#fake.script.model, "model")(request);
    const reply = typeof given === "string" ? [text(given)] : given;
    if (!Array.isArray(reply)) {
      return reply;
    }
    return { content: reply, stopReason: reply.some((block) => block.type === "tool_use") ? "toolUse" : "endTurn" };
  }

  #startTask(address: string, input: string, at: number): string {
    this.#toolAt(address);
    const id = `task-${this.#fake.started.length + 1}`;
    this.#fake.started.push({ id, address, input: JSON.parse(input), at });
    return id;
  }

  #send(task: string, name: string, value: unknown): void {
    this.#fake.sent.push({ task, name, value });
    if (task === this.#scope.task) {
      this.#fake.script.signals ??= [];
      this.#fake.script.signals.push({ name, value, after: this.#fake.now - this.#scope.began });
      this.#signalled.resolve();
      this.#signalled = Promise.withResolvers();
    }
  }

  async #waitSignal(name: string, timeout: number): Promise<Field[]> {
    if (this.#scope.task === undefined) {
      throw new HostError("invalid", "only a durable tool can wait for a signal");
    }
    const elapsed = (): number => this.#fake.now - this.#scope.began;
    const deadline = elapsed() + timeout;
    for (;;) {
      const { signals = [] } = this.#fake.script;
      const named = signals.filter((signal) => signal.name === name);
      const [next] = named.sort((left, right) => (left.after ?? 0) - (right.after ?? 0));
      const arrival = next === undefined ? Infinity : (next.after ?? 0);
      if (next !== undefined && arrival <= elapsed()) {
        signals.splice(signals.indexOf(next), 1);
        return [JSON.stringify(next.value ?? null)];
      }
      if (elapsed() >= deadline) {
        return [];
      }
      await race(this.#signalled.promise, Math.min(arrival, deadline) - elapsed(), () => {});
    }
  }
}

/** Returns a function of the script, or throws as a node does that has nobody to answer. */
function scripted<Answer>(answer: Answer | undefined, name: string, code = "unavailable"): Answer {
  if (answer === undefined) {
    throw new HostError(code, `the Fake has no ${name}`);
  }
  return answer;
}

/** Gives what a promise gives, or else what `late` does after a time. */
async function race<Value>(promise: Value | Promise<Value>, time: number, late: () => Value): Promise<Value> {
  const passed = Promise.withResolvers<void>();
  const timer = addTimer(passed.resolve, time);
  try {
    return await Promise.race([promise, passed.promise.then(late)]);
  } finally {
    removeTimer(timer);
  }
}

/** Applies a request's timeout, which is 0 for none. */
function within<Value>(timeout: Field | undefined, promise: Value | Promise<Value>): Promise<Value> {
  return race(promise, Number(timeout) || Infinity, () => {
    throw new HostError("timeout", `there was no answer within ${timeout} ms`, "unknown");
  });
}

/** Reads the params of `sampling/createMessage`. */
function chatRequestOf(encoded: string): ChatRequest {
  const { messages, systemPrompt, toolChoice, ...rest } = JSON.parse(encoded);
  return {
    ...rest,
    messages: (messages as ChatMessage[]).map(({ role, content }) => ({ role, content: [content].flat() })),
    system: systemPrompt,
    toolChoice: toolChoice?.mode,
  };
}
