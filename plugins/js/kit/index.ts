// The kit for writing a meshlite plugin in TypeScript, which a plugin imports as "meshlite":
//
//   import { tool } from "meshlite";
//   import { z } from "zod";
//
//   tool("hello", { input: z.object({ name: z.string() }) }, ({ name }) => `Hello, ${name}!`);
//
// An instance serves one call at a time, so each function here acts for the call that is under way.
// All times are in milliseconds.

import { setHandler } from "../core/loop.ts";
import { closeRegistry } from "./registry.ts";
import { serve } from "./serve.ts";

export { HostError } from "../core/host.ts";
export { type Caller, caller, config, type LogLevel, log, progress, secret } from "./call.ts";
export { type CallOptions, callTool, type Listing, listTools, Reply, startTask, ToolError } from "./calltool.ts";
export {
  askModel,
  type ChatContent,
  type ChatMessage,
  type ChatReply,
  type ChatRequest,
  type ChatTool,
  chat,
  type ToolResult,
  type ToolUse,
  textOf,
  toolUsesOf,
  trimHistory,
  userMessage,
} from "./chat.ts";
export type { Completer } from "./completion.ts";
export {
  audio,
  type Content,
  failure,
  image,
  type ResourceContents,
  type Result,
  result,
  text,
  type WholeResult,
} from "./content.ts";
export type { TimeoutOption } from "./fields.ts";
export type { JSONSchema } from "./jsonschema.ts";
export { Loop, LoopError, type LoopOptions } from "./loop.ts";
export { type Needs, need } from "./needs.ts";
export { type PromptArgument, type PromptMessage, type PromptOptions, prompt } from "./prompt.ts";
export { ask, askForm, askUser } from "./questions.ts";
export { instruct } from "./registry.ts";
export { type ResourceOptions, type ResourceValue, resource, resourceTemplate } from "./resource.ts";
export { type Continuation, continueWith, signal, sleep, waitSignal } from "./run.ts";
export type { Checked, Schema, Unchecked } from "./schema.ts";
export { cache, type Entry, type ScanOptions, state } from "./state.ts";
export { type ToolOptions, tool } from "./tool.ts";

setHandler((operation, input) => {
  closeRegistry();
  return serve(operation, input);
});
