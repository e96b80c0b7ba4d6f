// What `meshlite plugin inspect` shows that a plugin needs.

/** The grants that a plugin asks its operator for, and the config values and secrets that it reads. */
export interface Needs {
  state?: boolean;
  hosts?: readonly string[];
  /** Folders, as the plugin sees them. */
  paths?: readonly string[];
  tools?: readonly string[];
  config?: readonly string[];
  secrets?: readonly string[];
}

const lists = ["hosts", "paths", "tools", "config", "secrets"] as const;

const declared: Needs = {};
const implied: Needs = {};

/** Declares what `meshlite plugin inspect` should show. It grants nothing. Several calls add up. */
export function need(needs: Needs): void {
  declared.state ||= Boolean(needs.state);
  for (const name of lists) {
    const added = needs[name] ?? [];
    if (!Array.isArray(added) || added.some((item) => typeof item !== "string")) {
      throw new TypeError(`the need "${name}" must be a list of strings`);
    }
    if (added.length > 0) {
      declared[name] = [...new Set([...(declared[name] ?? []), ...added])];
    }
  }
}

/**
 * Notes what the users of a function need, and returns the function. Each call of this is marked
 * as pure, so the bundler drops it unless the plugin has code that uses its result.
 */
export function needing<Used>(needs: Needs, used: Used): Used {
  Object.assign(implied, needs);
  return used;
}

/** Returns what is declared, and what is implied where nothing more exact is declared. */
export function allNeeds(): Needs {
  return { ...implied, ...declared, state: Boolean(implied.state || declared.state) };
}
