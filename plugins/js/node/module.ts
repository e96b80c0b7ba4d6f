// Node's `module`, for a package that reads its own package.json. All code is resolved by the bundler.

import type { URL } from "../web/url.ts";
import { withCode } from "./errors.ts";
import { manifests } from "./manifests.ts";
import { dirname, resolve } from "./path.ts";
import { fileURLToPath } from "./url.ts";

interface Require {
  (name: string): unknown;
  resolve(name: string): string;
}

export function createRequire(from: string | URL): Require {
  const importer = String(from).startsWith("/") ? String(from) : fileURLToPath(from);
  const find = (name: string): string => {
    const path = resolve(importer.endsWith("/") ? importer : dirname(importer), name);
    const found = [path, `${path}.json`].find((candidate) => manifests.has(candidate));
    if (found === undefined || !/^[./]/.test(name)) {
      const message = `Cannot find module '${name}' from ${importer}: createRequire gives only the package's own package.json`;
      throw withCode("MODULE_NOT_FOUND", new Error(message));
    }
    return found;
  };
  return Object.assign((name: string): unknown => JSON.parse(manifests.get(find(name)) as string), { resolve: find });
}

export default { createRequire };
