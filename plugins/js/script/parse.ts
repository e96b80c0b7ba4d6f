// Turns the text of a script into its function.

import { native } from "../core/native.ts";

// biome-ignore lint/security/noGlobalEval: Under another name it evaluates in the global scope, which has nothing of this bundle's.
const evaluate = eval;

/** Makes a syntax error of any code, so that none of it runs. */
const badEnding = "\n;)";

/** Evaluates the code. A SyntaxError has its place. */
export function parseScript(code: string): unknown {
  try {
    return evaluate(code);
  } catch (thrown) {
    if (isPlaceless(thrown)) {
      placeBadRegExp(code, thrown);
    }
    throw thrown;
  }
}

/** The engine gives no place to the syntax error of a regular expression. */
function isPlaceless(thrown: unknown): thrown is SyntaxError {
  return thrown instanceof SyntaxError && !thrown.stack?.includes("<input>:");
}

/** Looks for the shortest start of the code that has the same error. */
function placeBadRegExp(code: string, error: SyntaxError): void {
  let low = 0;
  let high = code.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    // Without its flags, an earlier expression might fail too.
    const end = middle + code.slice(middle).search(/[^a-z]|$/);
    if (failsLike(code.slice(0, end), error)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  if (low === code.length) {
    return;
  }
  const lines = code.slice(0, low - 1).split("\n");
  const column = 1 + native.encode(lines.at(-1) ?? "").length;
  error.message = `invalid regular expression: ${error.message}`;
  error.stack = `    at <input>:${lines.length}:${column}`;
}

function failsLike(code: string, error: SyntaxError): boolean {
  try {
    evaluate(code + badEnding);
    return false;
  } catch (thrown) {
    return isPlaceless(thrown) && thrown.message === error.message;
  }
}
