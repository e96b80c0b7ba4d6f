// The checks that tests make.

class AssertionError extends Error {
  override name = "AssertionError";
}

/** Returns a text that is the same for two values if they have the same contents. */
function show(value: unknown): string {
  if (typeof value === "string") {
    return JSON.stringify(value);
  }
  if (typeof value !== "object" || value === null) {
    return typeof value === "bigint" ? `${value}n` : String(value);
  }
  if (Array.isArray(value)) {
    return `[${value.map(show).join(", ")}]`;
  }
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (value instanceof Map || value instanceof Set) {
    return `${kind}(${[...value].map(show).sort().join(", ")})`;
  }
  if (value instanceof Date) {
    return `Date(${value.toJSON()})`;
  }
  if (value instanceof ArrayBuffer) {
    return `ArrayBuffer(${new Uint8Array(value)})`;
  }
  // An error, a URL or a typed array has its contents in its text.
  if (typeof value.toString === "function" && value.toString !== Object.prototype.toString) {
    return `${kind}(${value})`;
  }
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{${members
    .map(([name, member]) => `${JSON.stringify(name)}: ${show(member)}`)
    .sort()
    .join(", ")}}`;
}

function fits(text: string, pattern: string | RegExp): boolean {
  return typeof pattern === "string" ? text.includes(pattern) : text.search(pattern) >= 0;
}

interface Assert {
  /** Fails unless a value is truthy. */
  ok(value: unknown, message?: string): void;
  /** Fails unless two values have the same contents. A member that is undefined counts as absent. */
  equal(got: unknown, want: unknown): void;
  /** Fails unless a text holds another, or fits a regular expression. */
  match(text: string, pattern: string | RegExp): void;
  /** Fails unless a promise rejects with a message that `match` would accept, and gives the error. */
  rejects<Thrown = Error>(promise: Promise<unknown>, pattern?: string | RegExp): Promise<Thrown>;
}

/** Each of these throws an error that says what it got. */
export const assert: Assert = {
  ok(value, message) {
    if (!value) {
      throw new AssertionError(message ?? `got ${show(value)}, want a truthy value`);
    }
  },

  equal(got, want) {
    if (show(got) !== show(want)) {
      throw new AssertionError(`got ${show(got)}, want ${show(want)}`);
    }
  },

  match(text, pattern) {
    if (!fits(text, pattern)) {
      throw new AssertionError(`${show(text)} does not match ${show(pattern)}`);
    }
  },

  async rejects<Thrown>(promise: Promise<unknown>, pattern: string | RegExp = "") {
    const failure = new AssertionError("the promise did not reject"); // After the wait, the stack no longer has the test.
    try {
      await promise;
    } catch (thrown) {
      const message = thrown instanceof Error ? thrown.message : String(thrown);
      if (fits(message, pattern)) {
        return thrown as Thrown;
      }
      failure.message = `the error ${show(message)} does not match ${show(pattern)}`;
    }
    throw failure;
  },
};
