// Node's `url`, without its legacy parser.

import { URL, URLSearchParams } from "../web/url.ts";
import { withCode } from "./errors.ts";
import { resolve } from "./path.ts";

export { URL, URLSearchParams };

export function fileURLToPath(input: string | URL): string {
  const url = new URL(input);
  if (url.protocol !== "file:") {
    throw withCode("ERR_INVALID_URL_SCHEME", new TypeError("The URL must be of scheme file"));
  }
  if (url.hostname !== "") {
    throw withCode("ERR_INVALID_FILE_URL_HOST", new TypeError('File URL host must be "localhost" or empty'));
  }
  if (/%2f/i.test(url.pathname)) {
    throw withCode("ERR_INVALID_FILE_URL_PATH", new TypeError("File URL path must not include encoded / characters"));
  }
  return decodeURIComponent(url.pathname);
}

export function pathToFileURL(path: string): URL {
  const absolute = resolve(path);
  const slash = path.endsWith("/") && absolute !== "/" ? "/" : "";
  return new URL(`file://${absolute.replace(/[%\\?#\t\n\r |]/g, encodeURIComponent)}${slash}`);
}

export function domainToASCII(domain: string): string {
  return URL.parse(`ws://${domain}`)?.hostname ?? "";
}

export default { domainToASCII, fileURLToPath, pathToFileURL, URL, URLSearchParams };
