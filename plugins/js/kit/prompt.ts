// Registers prompts.

import { Status } from "../core/loop.ts";
import type { Completer } from "./completion.ts";
import { type Content, text } from "./content.ts";
import { register, registry } from "./registry.ts";

/** One argument of a prompt, whose value is a string. */
export interface PromptArgument {
  description?: string;
  title?: string;
  /** A request without it fails before the handler runs. */
  required?: boolean;
  complete?: Completer;
}

/** What clients are told of a prompt. */
export interface PromptOptions<Declared = Record<string, PromptArgument>> {
  description?: string;
  title?: string;
  /** Its arguments, by name. */
  arguments?: Declared;
}

/** One message of a prompt. */
export interface PromptMessage {
  role: "user" | "assistant";
  content: string | Content;
}

type Values<Declared> = {
  -readonly [Name in keyof Declared]: Declared[Name] extends { required: true } ? string : string | undefined;
};

/** Registers a prompt, while the plugin loads. A string that the handler returns is the user's message. */
export function prompt<const Declared extends Record<string, PromptArgument> = Record<never, never>>(
  name: string,
  options: PromptOptions<Declared>,
  handler: (input: Values<Declared>) => string | PromptMessage[] | Promise<string | PromptMessage[]>,
): void {
  const site = new Error();
  register(registry.prompts, "prompt", [name, options, handler], () => {
    if (Array.isArray(options.arguments)) {
      throw new TypeError(`the arguments of the prompt "${name}" must be an object, with a member for each`);
    }
    const { title, description } = options;
    const declared = Object.entries<PromptArgument>(options.arguments ?? {});
    const listed = declared.map(([name, { title, description, required }]) => ({ name, title, description, required }));
    return {
      site,
      completers: new Map(declared.flatMap(([name, { complete }]) => (complete ? [[name, complete] as const] : []))),
      define: () => ({ name, title, description, arguments: listed }),
      async get(input) {
        for (const [name, { required }] of declared) {
          const isGiven = Object.hasOwn(input, name);
          if (isGiven ? typeof input[name] !== "string" : required) {
            return [Status.failure, `invalid arguments: ${name}: ${isGiven ? "must be a string" : "is required"}`];
          }
        }
        const messages = encodeMessages(await handler(input as Values<Declared>));
        return [Status.result, JSON.stringify({ description, messages })];
      },
    };
  });
}

function encodeMessages(returned: string | PromptMessage[]): object[] {
  const messages = typeof returned === "string" ? [{ role: "user", content: returned }] : returned;
  if (!Array.isArray(messages)) {
    throw new TypeError("a prompt must return a string or a list of messages");
  }
  return messages.map(({ role, content }) => ({
    role,
    content: typeof content === "string" ? text(content) : content,
  }));
}
