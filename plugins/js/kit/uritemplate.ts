// Finds the variables of a URI template (RFC 6570) in a URI.

type Names<List extends string> = List extends `${infer First},${infer Rest}` ? First | Names<Rest> : List;

type ExpressionVariables<Expression extends string> = Expression extends `${"?" | "&"}${infer List}`
  ? { [Name in Names<List>]?: string }
  : { [Name in Names<Expression extends `${"+" | "#" | "." | "/"}${infer List}` ? List : Expression>]: string };

/** The variables of a template. Those of the query may be absent. */
export type Variables<Template extends string> = string extends Template
  ? Record<string, string | undefined>
  : Template extends `${string}{${infer Expression}}${infer Rest}`
    ? ExpressionVariables<Expression> & Variables<Rest>
    : unknown;

/** For each operator: what comes before the first value, what comes between two, and a value. */
const operators: Record<string, readonly [first: string, separator: string, value: string]> = {
  "": ["", ",", "([^/?#]+?)"],
  "+": ["", ",", "(.+?)"],
  "#": ["#", ",", "(.+?)"],
  ".": ["\\.", "\\.", "([^/?#.]+)"],
  "/": ["/", "/", "([^/?#]+?)"],
};

export class URITemplate {
  readonly #pattern: RegExp;
  /** For each group of the pattern, the name of its variable, or the names of those in a query. */
  readonly #groups: (string | string[])[] = [];

  constructor(template: string) {
    const source = template.replace(/\{([^{}]*)\}|[^\w]/g, (whole, expression: string | undefined) =>
      expression === undefined && !"{}".includes(whole)
        ? escapeUnit(whole)
        : this.#translate(expression ?? "", template),
    );
    this.#pattern = new RegExp(`^${source}$`);
  }

  #translate(expression: string, template: string): string {
    const [, operator = "", list] = /^([+#./?&]?)([\w.]+(?:,[\w.]+)*)$/.exec(expression) ?? [];
    if (list === undefined) {
      throw new TypeError(`the template ${template} has an expression that is malformed, or that uses ";", "*" or ":"`);
    }
    const names = list.split(",");
    const form = operators[operator];
    if (form !== undefined) {
      const [first, separator, value] = form;
      this.#groups.push(...names);
      return first + names.map(() => value).join(separator);
    }
    // One group takes the whole query, whose members may come in any order.
    const query = this.#groups.at(-1);
    if (Array.isArray(query)) {
      query.push(...names);
      return "";
    }
    this.#groups.push(names);
    return `(?:[${operator}]([^#]*))?`;
  }

  /** Returns the decoded variables, or undefined if the URI does not fit. */
  match(uri: string): Record<string, string> | undefined {
    const found = this.#pattern.exec(uri);
    if (found === null) {
      return undefined;
    }
    const encoded = this.#groups.flatMap((group, index): [string, string][] => {
      const text = found[index + 1] ?? "";
      return typeof group === "string" ? [[group, text]] : queryMembers(text).filter(([name]) => group.includes(name));
    });
    try {
      return Object.fromEntries(encoded.map(([name, value]) => [name, decodeURIComponent(value)]));
    } catch {
      return undefined; // No value expands to a malformed escape.
    }
  }
}

function escapeUnit(unit: string): string {
  return `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

function queryMembers(query: string): [name: string, value: string][] {
  return query.split("&").map((member) => {
    const [name = "", ...value] = member.split("=");
    return [name, value.join("=")];
  });
}
