// Questions for the client and its user. Each frees the state's lock, and outside a run each fails
// if writes are uncommitted.

import { HostError } from "../core/host.ts";
import { startStep } from "../core/loop.ts";
import { argumentsField, limitField, type TimeoutOption, textField } from "./fields.ts";
import { type Checked, checkerFor, type Schema } from "./schema.ts";

/** Asks the client's user for a line of text. It gives undefined if they decline. */
export async function askUser(question: string, options: TimeoutOption = {}): Promise<string | undefined> {
  const reply = await startStep("ask_user", textField(question, "the question"), limitField(options.timeout));
  return reply.done ? undefined : reply.text();
}

/**
 * Asks the client's user to fill in a form, and checks the answer. It gives undefined if they
 * decline. MCP allows an object of strings, numbers, booleans and choices.
 */
export async function askForm<const Form extends Schema>(
  message: string,
  form: Form,
  options: TimeoutOption = {},
): Promise<Checked<Form> | undefined> {
  const checker = checkerFor(form, "the form");
  const params = { message: textField(message, "the message"), requestedSchema: checker.toJSONSchema("input") };
  const answer = await ask<{ action?: string; content?: unknown }>("elicitation/create", params, options);
  if (answer.action !== "accept") {
    return undefined;
  }
  const verdict = await checker.check(answer.content ?? {});
  if (verdict.problem !== undefined) {
    throw new HostError("protocol", `the answer does not fit the form: ${verdict.problem}`, "unknown");
  }
  return verdict.value as Checked<Form>;
}

/** Sends one of MCP's requests to the client, and gives MCP's result. */
export async function ask<Answer = unknown>(
  method: "elicitation/create" | "sampling/createMessage" | "roots/list",
  params?: object,
  options: TimeoutOption = {},
): Promise<Answer> {
  const reply = await startStep(
    "ask",
    textField(method, "the method"),
    argumentsField(params),
    limitField(options.timeout),
  );
  return JSON.parse(reply.text());
}
