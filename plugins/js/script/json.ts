// The JSON of what a script returns, or gives to a tool.

const { stringify } = JSON;

/** Returns a stand-in for what JSON.stringify would refuse, or would silently turn into {}. */
function standIn(value: unknown): unknown {
  if (typeof value === "bigint") {
    return Number.isSafeInteger(Number(value)) ? Number(value) : String(value);
  }
  if (value instanceof Map) {
    const hasPlainKeys = [...value.keys()].every((key) => typeof key === "string" || typeof key === "number");
    return hasPlainKeys ? Object.fromEntries(value) : [...value];
  }
  if (value instanceof Set || value instanceof Iterator) {
    return [...(value as Iterable<unknown>)];
  }
  if (value instanceof Error) {
    return { ...value, name: value.name, message: value.message };
  }
  if (value instanceof Promise) {
    throw new TypeError("a promise is in it, which needs await or Promise.all");
  }
  return value;
}

/** Returns undefined for a value that JSON leaves out. An error calls the value by its role. */
export function toJSON(value: unknown, role: string): string | undefined {
  // A value keeps its one stand-in, or a cycle through it would not be seen.
  const standIns = new Map<unknown, unknown>();
  function replace(_key: string, part: unknown): unknown {
    if (typeof part !== "object" && typeof part !== "bigint") {
      return part;
    }
    const replaced = standIns.get(part) ?? standIn(part);
    if (replaced !== part) {
      standIns.set(part, replaced);
    }
    return replaced;
  }
  try {
    return stringify(value, replace);
  } catch (thrown) {
    if (thrown instanceof TypeError) {
      thrown.message = `${role} cannot be JSON: ${thrown.message}`;
    }
    throw thrown;
  }
}
