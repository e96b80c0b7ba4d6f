// Completion of a prompt's arguments and a template's variables.

import { type Output, Status } from "../core/loop.ts";

/**
 * Suggests values for what a user is typing. A list is narrowed to the values that begin with the
 * typed text. A function gets that text and the values chosen so far, and narrows by itself.
 */
export type Completer =
  | readonly string[]
  | ((typed: string, chosen: Record<string, string>) => readonly string[] | Promise<readonly string[]>);

export interface CompletionParams {
  readonly ref?: { readonly type?: string };
  readonly argument?: { readonly name?: string; readonly value?: string };
  readonly context?: { readonly arguments?: Record<string, string> };
}

/** MCP allows no more in a result. */
const maxValues = 100;

export async function complete(completers: ReadonlyMap<string, Completer>, params: CompletionParams): Promise<Output> {
  const completer = completers.get(params.argument?.name ?? "") ?? [];
  const typed = String(params.argument?.value ?? "");
  const values =
    typeof completer === "function"
      ? await completer(typed, params.context?.arguments ?? {})
      : completer.filter((value) => value.toLowerCase().startsWith(typed.toLowerCase()));
  const shown = values.slice(0, maxValues).map(String);
  const completion = { values: shown, total: values.length, hasMore: values.length > shown.length };
  return [Status.result, JSON.stringify({ completion })];
}
