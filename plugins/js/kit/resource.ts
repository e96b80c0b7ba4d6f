// Registers resources and their templates.

import { type Output, Status } from "../core/loop.ts";
import type { Completer } from "./completion.ts";
import type { ResourceContents } from "./content.ts";
import { register, registry } from "./registry.ts";
import { URITemplate, type Variables } from "./uritemplate.ts";

/** What clients are told of a resource, or of those that fit a template. */
export interface ResourceOptions {
  /** The default is the URI, or the template. */
  name?: string;
  title?: string;
  description?: string;
  mimeType?: string;
}

/** What reading a resource gives: its text, its bytes, MCP's contents, or undefined if there is no such resource. */
export type ResourceValue = string | Uint8Array | ResourceContents[] | undefined;

/** Registers a resource, while the plugin loads. */
export function resource(
  uri: string,
  options: ResourceOptions,
  handler: () => ResourceValue | Promise<ResourceValue>,
): void {
  const site = new Error();
  register(registry.resources, "resource", [uri, options, handler], () => ({
    site,
    define: () => ({ uri, ...define(uri, options) }),
    read: async () => encodeContents(uri, options, await handler()),
  }));
}

/**
 * Registers the resources whose URIs fit a template of RFC 6570, such as `notes://{user}/{+path}{?version}`.
 * The handler gets the variables, decoded. If several templates fit, the first that was registered is used.
 */
export function resourceTemplate<const Template extends string>(
  template: Template,
  options: ResourceOptions & { complete?: { [Name in keyof Variables<Template>]?: Completer } },
  handler: (variables: Variables<Template>, uri: string) => ResourceValue | Promise<ResourceValue>,
): void {
  const site = new Error();
  register(registry.templates, "resource template", [template, options, handler], () => {
    const parsed = new URITemplate(template);
    return {
      site,
      completers: new Map(Object.entries((options.complete ?? {}) as Record<string, Completer>)),
      define: () => ({ uriTemplate: template, ...define(template, options) }),
      match(uri) {
        const variables = parsed.match(uri) as Variables<Template> | undefined;
        return variables && (async () => encodeContents(uri, options, await handler(variables, uri)));
      },
    };
  });
}

function define(defaultName: string, { name = defaultName, title, description, mimeType }: ResourceOptions): object {
  return { name, title, description, mimeType };
}

function encodeContents(uri: string, { mimeType }: ResourceOptions, value: ResourceValue): Output {
  const holding = (contents: object[]): Output => [Status.result, JSON.stringify({ contents })];
  if (value === undefined) {
    return [Status.failure, `there is no resource ${JSON.stringify(uri)}`];
  }
  if (typeof value === "string") {
    return holding([{ uri, mimeType, text: value }]);
  }
  if (value instanceof Uint8Array) {
    return holding([{ uri, mimeType, blob: value.toBase64() }]);
  }
  if (!Array.isArray(value)) {
    throw new TypeError("a resource must return a string, a Uint8Array, a list of contents, or undefined");
  }
  return holding(value);
}
