// Serves a plugin's tools, prompts and resources to a test.

import { HostError, Message } from "../core/host.ts";
import { type Output, Status } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { Reply, ToolError } from "../kit/calltool.ts";
import type { ResourceContents } from "../kit/content.ts";
import { argumentsField } from "../kit/fields.ts";
import { registry, type ToolEntry } from "../kit/registry.ts";
import { Operation } from "../kit/serve.ts";
import { Execution } from "./execution.ts";
import { textsOf, toBytes, toText, wholeResult } from "./messages.ts";
import type { FakeScript, FakeSignal, FakeStep, FakeTask } from "./script.ts";

/** The codes that a node passes on. Any other becomes the tool's own failure. */
const forwardedCodes = ["denied", "conflict", "too_large", "overloaded", "unavailable", "timeout"];
const maxKeyBytes = 512;
const tenYears = 3650 * 24 * 3600_000;

/**
 * Stands in for the node, for one call at a time. It checks arguments and keys, and commits and
 * rolls back as a node does, but has no grants or quotas, and does not replay a run.
 *
 * During a call the clock is fake. It moves only when everything waits, so a month's sleep takes
 * no time. Timers that are left when the call ends never fire.
 */
export class Fake {
  readonly script: FakeScript;
  /** What calls have committed. A value is as `state.get` gives it, or bytes if it was put as bytes. */
  readonly state: Map<string, unknown>;
  /** What calls have cached. Nothing expires. */
  readonly cache = new Map<string, unknown>();
  /** Those of keyed tools, under `key:VALUE` or `caller:IDENTITY`. */
  readonly keyedState = new Map<string, Map<string, unknown>>();
  readonly keyedCache = new Map<string, Map<string, unknown>>();
  /** The clock, which goes on from one call to the next. */
  now: number;

  /** The texts that calls have reported. */
  readonly progress: string[] = [];
  readonly logs: string[] = [];
  /** The steps of runs, and the arguments that runs have continued with. */
  readonly steps: FakeStep[] = [];
  readonly continued: unknown[] = [];
  /** The tasks that calls have started, which are not run, and the signals that they have sent. */
  readonly started: FakeTask[] = [];
  readonly sent: (FakeSignal & { task: string })[] = [];

  readonly #resultsByKey = new Map<string, Promise<Output>>();
  #runs = 0;

  constructor(script: FakeScript = {}) {
    this.script = script;
    this.state = new Map(Object.entries(script.state ?? {}));
    this.now = script.now ?? Date.UTC(2000, 0);
  }

  /** Calls a tool. It rejects with a ToolError if the tool fails, or a HostError if that has a code. */
  async call(name: string, input?: object): Promise<Reply> {
    const site = new Error(); // After the wait, the stack no longer has the test.
    const tool = registry.tools.get(name);
    tool?.define(); // A tool that no node could list must not pass its tests.
    const began = this.now;
    const task = tool?.durable ? (this.script.caller?.task ?? `run-${++this.#runs}`) : undefined;
    let encoded = argumentsField(input);
    for (let continues = 0; continues < (this.script.maxContinues ?? 100); continues++) {
      const execution = this.#newExecution(this.#keyOf(tool, encoded), task, began);
      const output = await execution.serve(Operation.tool, [name, encoded]);
      if (output[0] !== Status.continue) {
        const reply = replyOf(output, site);
        execution.commit();
        return reply;
      }
      if (task === undefined) {
        throw new HostError("protocol", "the plugin tried to continue, which only a durable tool can");
      }
      execution.commit();
      encoded = toText(output[1]);
      this.continued.push(JSON.parse(encoded));
    }
    throw new HostError(
      "timeout",
      "the run has not ended: it has continued as often as maxContinues allows",
      "unknown",
    );
  }

  /** Gets a prompt, and gives the texts of its messages, joined by line breaks. */
  async prompt(name: string, input: Record<string, string> = {}): Promise<string> {
    const got = await this.#request<{ messages: { content: object }[] }>("prompts/get", name, { arguments: input });
    return textsOf(got.messages.map((message) => message.content));
  }

  /** Reads a resource. */
  async read(uri: string): Promise<ResourceContents[]> {
    const got = await this.#request<{ contents: ResourceContents[] }>("resources/read", uri, {});
    return got.contents;
  }

  /** Completes an argument of the prompt with a name, or a variable of a template. */
  async complete(name: string, argument: string, typed = "", chosen: Record<string, string> = {}): Promise<string[]> {
    const ref = { type: registry.prompts.has(name) ? "ref/prompt" : "ref/resource" };
    const params = { ref, argument: { name: argument, value: typed }, context: { arguments: chosen } };
    const got = await this.#request<{ completion: { values: string[] } }>("completion/complete", name, params);
    return got.completion.values;
  }

  async #request<Got>(method: string, name: string, params: object): Promise<Got> {
    const site = new Error();
    const execution = this.#newExecution(undefined, undefined, this.now);
    const output = await execution.serve(Operation.request, [method, name, JSON.stringify(params)]);
    const reply = replyOf(output, site);
    execution.commit();
    return reply.result as Got;
  }

  #newExecution(key: string | undefined, task: string | undefined, began: number): Execution {
    const allowed = task === undefined ? (this.script.caller?.timeLeft ?? 30_000) : (this.script.maxTime ?? tenYears);
    return new Execution(this, {
      state: key === undefined ? this.state : spaceOf(this.keyedState, key),
      cache: key === undefined ? this.cache : spaceOf(this.keyedCache, key),
      resultsByKey: this.#resultsByKey,
      task,
      began,
      deadline: began + allowed,
    });
  }

  /** Returns the key of the state that a call sees, or undefined for the plugin's own. */
  #keyOf(tool: ToolEntry | undefined, encoded: string): string | undefined {
    if (tool?.keyedByCaller) {
      return `caller:${this.script.caller?.identity ?? "program"}`;
    }
    if (tool?.keyedBy === undefined) {
      return undefined;
    }
    const value: unknown = JSON.parse(encoded)[tool.keyedBy];
    const key = typeof value === "string" || typeof value === "number" ? String(value) : "";
    if (key === "" || native.encode(key).length > maxKeyBytes) {
      const rule = `must be a string or a number of 1 to ${maxKeyBytes} bytes`;
      throw new HostError("invalid", `the tool "${tool.name}" keeps its state by "${tool.keyedBy}", which ${rule}`);
    }
    return `key:${key}`;
  }
}

function spaceOf(spaces: Map<string, Map<string, unknown>>, key: string): Map<string, unknown> {
  const space = spaces.get(key) ?? new Map<string, unknown>();
  spaces.set(key, space);
  return space;
}

/** Returns an operation's output as a caller would get it, or throws its failure with the stack of `site`. */
function replyOf([status, output]: Output, site: Error): Reply {
  const atSite = (error: Error): Error => Object.defineProperty(error, "stack", { value: site.stack });
  if (status === Status.error) {
    const fields = new Message(toBytes(output));
    const code = fields.text();
    const text = fields.text();
    if (forwardedCodes.includes(code)) {
      throw atSite(new HostError(code, text, "unknown"));
    }
    return replyOf([Status.failure, text], site);
  }
  const whole = wholeResult([status, output]);
  const reply = new Reply(textsOf(whole.content ?? []), () => JSON.stringify(whole));
  if (whole.isError) {
    throw atSite(new ToolError(reply.text, reply));
  }
  return reply;
}
