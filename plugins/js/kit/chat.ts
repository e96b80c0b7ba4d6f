// Conversations with a model.

import { HostError } from "../core/host.ts";
import { startStep } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { type Content, text } from "./content.ts";
import { isObject, limitField, type TimeoutOption, textField } from "./fields.ts";
import type { JSONSchema } from "./jsonschema.ts";

/** The block in which a model asks for a tool. */
export interface ToolUse {
  type: "tool_use";
  id: string;
  name: string;
  input: Record<string, unknown>;
  /** This may hold what the model needs back in its next turn. */
  _meta?: Record<string, unknown>;
}

/** The block that answers a ToolUse. */
export interface ToolResult {
  type: "tool_result";
  toolUseId: string;
  content: Content[];
  isError?: boolean;
}

/** One block of a message. */
export type ChatContent = Content | ToolUse | ToolResult;

/** One turn of a conversation. The results of tools are the user's. It is plain JSON, so the state can keep it. */
export interface ChatMessage {
  role: "user" | "assistant";
  content: ChatContent[];
}

/** A tool that a model may ask for. */
export interface ChatTool {
  name: string;
  description?: string | undefined;
  inputSchema: JSONSchema;
}

/** Asks a model for its next message. */
export interface ChatRequest extends TimeoutOption {
  messages: readonly ChatMessage[];
  system?: string | undefined;
  /** Bounds the reply. The default is the model's own, or 4,096 for a client's. */
  maxTokens?: number | undefined;
  temperature?: number | undefined;
  stopSequences?: readonly string[] | undefined;
  /** The tools that the model may ask for. The plugin runs them, as a Loop does. */
  tools?: readonly ChatTool[] | undefined;
  toolChoice?: "auto" | "required" | "none" | undefined;
}

/** A model's next message. */
export interface ChatReply {
  message: ChatMessage;
  /** The name that the model gives itself. */
  model: string;
  /** `endTurn`, `toolUse`, `stopSequence`, `maxTokens` if the message was cut short, or a reason of the provider's own. */
  stopReason: string;
}

/** Returns a message of the user's, with a text and any further blocks, such as images. */
export function userMessage(words: string, ...more: Content[]): ChatMessage {
  return { role: "user", content: [text(words), ...more] };
}

/** Returns a message's texts, joined by line breaks. */
export function textOf(message: ChatMessage): string {
  return message.content.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
}

/** Returns the blocks in which a model asks for tools. */
export function toolUsesOf(message: ChatMessage): ToolUse[] {
  return message.content.filter((block) => block.type === "tool_use");
}

/**
 * Asks for a completion: of the model that the plugin's `model` key names, or else of the client's,
 * or else of the only one that the plugin is granted. `maxTokens` is 1,024 unless it is given.
 */
export async function askModel(prompt: string, options: { system?: string; maxTokens?: number } = {}): Promise<string> {
  const system = textField(options.system ?? "", "the system prompt");
  const reply = await startStep("ask_model", textField(prompt, "the prompt"), system, options.maxTokens ?? 0);
  return reply.text();
}

/**
 * Asks for the next message of a conversation, of the same model as `askModel`. A refusal is a
 * HostError with the code `invalid`. It frees the state's lock, and outside a run it fails if
 * writes are uncommitted.
 */
export async function chat(request: ChatRequest): Promise<ChatReply> {
  const params = {
    // A lone block goes without a list, which is all that older clients read.
    messages: request.messages.map(({ role, content }) => ({
      role,
      content: typeof content === "string" ? text(content) : content.length === 1 ? content[0] : content,
    })),
    systemPrompt: request.system,
    maxTokens: request.maxTokens,
    temperature: request.temperature,
    stopSequences: request.stopSequences,
    tools: request.tools?.length ? request.tools : undefined,
    toolChoice: request.toolChoice && { mode: request.toolChoice },
  };
  const fields = await startStep("model_chat", JSON.stringify(params), limitField(request.timeout));
  const reply: { content?: ChatContent | ChatContent[]; model?: string; stopReason?: string } = JSON.parse(
    fields.text(),
  );
  const message: ChatMessage = { role: "assistant", content: [reply.content ?? []].flat() };
  if (!message.content.every(isObject)) {
    throw new HostError("protocol", "the model's reply is not a message", "unknown");
  }
  // A model's source reports a refusal as this error, and a client as a reason to stop.
  if (reply.stopReason === "refusal") {
    throw new HostError("invalid", `the model refused: ${textOf(message) || "it gave no reason"}`, "unknown");
  }
  return { message, model: reply.model ?? "", stopReason: reply.stopReason ?? "" };
}

/**
 * Returns the latest part of a conversation that has at most `maxBytes` as JSON. A token of text is
 * about four bytes. A model accepts what is left: it begins with the user's words, and no use of a
 * tool is parted from its result.
 *
 * Whole exchanges go first, and then the oldest uses of tools in the last exchange. The user's last
 * words and the model's last turn stay, however large they are.
 */
export function trimHistory(history: readonly ChatMessage[], maxBytes: number): ChatMessage[] {
  const sizes = history.map((message) => native.encode(JSON.stringify(message)).length + ",".length);
  const lastOpening = history.findLastIndex(opensExchange);
  const lastTurn = history.findLastIndex((message) => message.role === "assistant");
  if (lastOpening < 0) {
    return [...history];
  }
  let size = sizes.reduce((sum, each) => sum + each, "[".length);
  let start = 0;
  const dropWhile = (end: number, canStart: (message: ChatMessage) => boolean): void => {
    while (start < end && (size > maxBytes || !canStart(history[start] as ChatMessage))) {
      size -= sizes[start] as number;
      start++;
    }
  };
  dropWhile(lastOpening, opensExchange);
  const opening = history[start] as ChatMessage;
  start++;
  if (size > maxBytes) {
    dropWhile(lastTurn, (message) => message.role === "assistant");
  }
  return [opening, ...history.slice(start)];
}

function opensExchange(message: ChatMessage): boolean {
  return message.role === "user" && message.content.every((block) => block.type !== "tool_result");
}
