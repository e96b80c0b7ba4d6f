// The usual loop of a model and the tools that it asks for.

import { HostError } from "../core/host.ts";
import { native } from "../core/native.ts";
import { caller, log } from "./call.ts";
import { callTool, type Listing, listTools, type Reply, ToolError } from "./calltool.ts";
import {
  type ChatMessage,
  type ChatReply,
  type ChatRequest,
  chat,
  type ToolResult,
  type ToolUse,
  textOf,
  toolUsesOf,
  userMessage,
} from "./chat.ts";
import { type Content, text } from "./content.ts";
import { registry } from "./registry.ts";
import { sleep } from "./run.ts";

/** Adjusts a Loop. `system`, `maxTokens` and `temperature` are those of each request to the model. */
export interface LoopOptions extends Pick<ChatRequest, "system" | "maxTokens" | "temperature"> {
  /**
   * The addresses of the tools to offer. The default is all that are granted, except for models
   * and for the running tool, which is known by its name and description.
   */
  tools?: readonly string[] | undefined;
  /** Bounds the model's replies. The default is 16. */
  maxTurns?: number | undefined;
  /** Bounds the bytes of text that the model sees of one result. The default is 64 KiB. */
  maxResult?: number | undefined;
  /** Bounds the milliseconds of pauses for one request to an overloaded model or tool. The default is 5 minutes. */
  maxWait?: number | undefined;
}

/** Ends a Loop before the model has finished: its turns have run out, or a reply was cut short. */
export class LoopError extends Error {
  override name = "LoopError";
  readonly code: "max_turns" | "max_tokens";

  constructor(code: "max_turns" | "max_tokens", message: string) {
    super(message);
    this.code = code;
  }
}

/** The answer to one use of a tool, and the error of a step whose outcome a crash has left unknown. */
interface Outcome {
  readonly block: ToolResult;
  readonly unknown?: HostError | undefined;
}

const maxTries = 8;
const maxNameLength = 64;

/**
 * Lets a model use the plugin's granted tools until it has an answer. It is built on `chat` and
 * `callTool`, so in a durable tool each turn and each use of a tool is a step.
 */
export class Loop {
  readonly #options: LoopOptions;

  constructor(options: LoopOptions = {}) {
    this.#options = options;
  }

  /** Runs the loop on one prompt, and gives the model's answer. */
  ask(prompt: string): Promise<string> {
    return this.run([userMessage(prompt)]);
  }

  /**
   * Goes on with a conversation, adds the new messages to `history`, and gives the model's answer.
   * If it rejects, each use of a tool still has its result, so the history can be kept or run again.
   *
   * A tool's failure goes back to the model. But a step that ends with the code `unknown` ends the
   * loop with that error, since the model might repeat what has had its effect.
   *
   * The tools of one turn overlap in a run, and otherwise run in order. Outside a run, commit any writes first.
   */
  async run(history: ChatMessage[]): Promise<string> {
    const { system, maxTokens, temperature, maxTurns = 16 } = this.#options;
    const offered = await this.#offer();
    const tools = [...offered].map(([name, { description, inputSchema }]) => ({ name, description, inputSchema }));
    for (let turn = 0; turn < maxTurns; turn++) {
      const { message, stopReason } = await this.#chat({ messages: history, system, maxTokens, temperature, tools });
      const isCutShort = stopReason === "maxTokens";
      // Providers refuse an empty text in a later request, and arguments that were cut short may be wrong.
      message.content = message.content.filter((block) =>
        block.type === "text" ? Boolean(block.text) : block.type !== "tool_use" || !isCutShort,
      );
      if (message.content.length > 0) {
        history.push(message);
      }
      if (isCutShort) {
        throw new LoopError("max_tokens", "the model's reply was cut short by its bound on tokens");
      }
      const uses = toolUsesOf(message);
      if (uses.length === 0) {
        return textOf(message);
      }
      const outcomes = await this.#useTools(uses, offered);
      history.push({ role: "user", content: outcomes.map((outcome) => outcome.block) });
      const unknown = outcomes.find((outcome) => outcome.unknown)?.unknown;
      if (unknown !== undefined) {
        throw unknown;
      }
    }
    throw new LoopError("max_turns", `the model had not finished at its last turn, of ${maxTurns}`);
  }

  /** Gives the tools for the model, by the names that it knows. */
  async #offer(): Promise<Map<string, Listing>> {
    const wanted = this.#options.tools;
    if (wanted?.length === 0) {
      return new Map(); // A run would log the whole list.
    }
    const listings = await listTools().catch((error: unknown) => {
      if (hasCode(error, "denied")) {
        return []; // A model with no tools can still answer.
      }
      throw error;
    });
    const absent = wanted?.find((address) => !listings.some((listing) => listing.address === address));
    if (absent !== undefined) {
      const reason = "it is absent, or not in the plugin's allow.tools";
      throw new HostError("not_found", `cannot offer "${absent}" to the model: ${reason}`);
    }
    const chosen = listings.filter((listing) => wanted?.includes(listing.address) ?? isOfferedByDefault(listing));
    return new Map(chosen.map((listing) => [nameForModel(listing.address), listing]));
  }

  /** Asks once more, with a warning, if a crash has lost the reply. That costs only tokens. */
  async #chat(request: ChatRequest): Promise<ChatReply> {
    try {
      return await this.#retry(() => chat(request));
    } catch (error) {
      if (!hasCode(error, "unknown")) {
        throw error;
      }
      log("warning", `asking the model again: ${error.message}`);
      return this.#retry(() => chat(request));
    }
  }

  /** Sends again while the source asks for a pause, and certainly has done nothing. */
  async #retry<Value>(send: () => Promise<Value>): Promise<Value> {
    let left = this.#options.maxWait ?? 5 * 60_000;
    for (let tries = 1; ; tries++) {
      try {
        return await send();
      } catch (error) {
        if (!asksForPause(error) || tries === maxTries) {
          throw error;
        }
        const pause = error.retryAfter || Math.round(250 * 2 ** tries * (1 + Math.random()));
        if (pause > left || pause >= caller().timeLeft) {
          throw error;
        }
        log("info", `trying again in ${pause} ms: ${error.message}`);
        await sleep(pause);
        left -= pause;
      }
    }
  }

  async #useTools(uses: ToolUse[], offered: Map<string, Listing>): Promise<Outcome[]> {
    const useOne = (use: ToolUse): Promise<Outcome> => this.#useTool(use, offered.get(use.name)?.address);
    if (registry.running?.durable) {
      return Promise.all(uses.map(useOne));
    }
    const outcomes: Outcome[] = [];
    for (const use of uses) {
      outcomes.push(await useOne(use));
    }
    return outcomes;
  }

  async #useTool(use: ToolUse, address: string | undefined): Promise<Outcome> {
    const answer = (content: Content[], isError?: true): ToolResult => ({
      type: "tool_result",
      toolUseId: use.id,
      content: shorten(content, this.#options.maxResult ?? 64 * 1024),
      ...(isError && { isError }),
    });
    if (address === undefined) {
      return { block: answer([text(`there is no tool ${JSON.stringify(use.name)}`)], true) };
    }
    try {
      return { block: answer(contentOf(await this.#retry(() => callTool(address, use.input)))) };
    } catch (error) {
      if (error instanceof ToolError) {
        return { block: answer(contentOf(error.reply), true) };
      }
      if (!(error instanceof HostError)) {
        throw error;
      }
      const advice =
        error.outcome === "not_run"
          ? "It did not run."
          : "It may have had its effect. Check that before you call it again.";
      const block = answer([text(`The call failed (${error.code}): ${error.message}\n${advice}`)], true);
      return { block, unknown: error.code === "unknown" ? error : undefined };
    }
  }
}

function hasCode(error: unknown, code: string): error is HostError {
  return error instanceof HostError && error.code === code;
}

function asksForPause(error: unknown): error is HostError {
  return (
    error instanceof HostError && error.outcome === "not_run" && (error.code === "overloaded" || error.retryAfter > 0)
  );
}

/** A guest is not told its plugin's name, so it knows the running tool by the rest. */
function isOfferedByDefault({ address, description, _meta }: Listing): boolean {
  const { running } = registry;
  const isRunning =
    running !== undefined && address.endsWith(`/${running.name}`) && description === running.description;
  return !isRunning && _meta?.["meshlite/model"] !== true;
}

/**
 * Returns a name of letters, digits, "_" and "-", which all providers accept. It depends only on
 * the address, as in the other kits, so a kept history still fits after the grants have changed.
 */
function nameForModel(address: string): string {
  const name = address.replaceAll("/", "__").replace(/[^a-zA-Z0-9-]/gu, "_");
  if (name.length <= maxNameLength && name.replaceAll("__", "/") === address) {
    return name;
  }
  const fnv1a = native.encode(address).reduce((hash, byte) => Math.imul(hash ^ byte, 0x01000193), 0x811c9dc5);
  // The end of an address says the most.
  return `${name}_${(fnv1a >>> 0).toString(16).padStart(8, "0")}`.slice(-maxNameLength);
}

function contentOf(reply: Reply): Content[] {
  const { content, structuredContent } = reply.result;
  const blocks = Array.isArray(content) ? content.filter((block) => typeof block?.type === "string") : [];
  const lacksText = reply.text === "" && structuredContent !== undefined;
  return lacksText ? [...blocks, text(JSON.stringify(structuredContent))] : blocks;
}

/** Cuts a result's texts and embedded resources to a number of bytes, and tells the model so. */
function shorten(content: Content[], maxBytes: number): Content[] {
  const kept: Content[] = [];
  let room = Math.max(maxBytes, 0);
  let dropped = 0;
  const keepText = (block: Content, whole: string): void => {
    const bytes = native.encode(whole);
    let end = Math.min(bytes.length, room);
    while (end > 0 && ((bytes[end] ?? 0) & 0xc0) === 0x80) {
      end--; // This byte continues a character.
    }
    if (end > 0) {
      kept.push(end === bytes.length ? block : text(native.decode(bytes.subarray(0, end))));
    }
    dropped += bytes.length - end;
    room -= end;
  };
  for (const block of content) {
    const size = block.type === "resource" ? native.encode(JSON.stringify(block.resource ?? null)).length : 0;
    if (block.type === "text") {
      keepText(block, String(block.text ?? ""));
    } else if (block.type === "resource" && size > room) {
      const inner = String((block.resource as { text?: string } | undefined)?.text ?? "");
      dropped += size - native.encode(inner).length;
      keepText(text(inner), inner);
    } else {
      kept.push(block);
      room -= size;
    }
  }
  return dropped > 0 ? [...kept, text(`[${dropped} more bytes were left out]`)] : kept;
}
