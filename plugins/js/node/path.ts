// Node's `path`, for POSIX. A guest's paths have slashes on every host, and its working directory is the root.

import { invalidArgument } from "./errors.ts";

interface ParsedPath {
  root: string;
  dir: string;
  base: string;
  ext: string;
  name: string;
}

export const sep = "/";
export const delimiter = ":";

function checked(path: string): string {
  if (typeof path !== "string") {
    throw invalidArgument("path", "of type string", path);
  }
  return path;
}

/** Returns the names in a path, with `.` and `..` applied. */
function namesOf(path: string): string[] {
  const names: string[] = [];
  for (const name of path.split("/")) {
    if (name === ".." && names.length > 0 && names.at(-1) !== "..") {
      names.pop();
    } else if (name !== "" && name !== "." && !(name === ".." && isAbsolute(path))) {
      names.push(name);
    }
  }
  return names;
}

/** Splits a path at the slash before its last name. `dir` is undefined if there is no such slash. */
function split(path: string): [dir: string | undefined, base: string] {
  let end = checked(path).length;
  while (end > 1 && path[end - 1] === "/") {
    end--;
  }
  const slash = path.lastIndexOf("/", end - 1);
  return [slash < 0 ? undefined : path.slice(0, slash) || "/", path.slice(slash + 1, end)];
}

export function isAbsolute(path: string): boolean {
  return checked(path).startsWith("/");
}

export function normalize(path: string): string {
  const root = isAbsolute(path) ? "/" : "";
  const normal = root + namesOf(path).join("/") || ".";
  return path.endsWith("/") && normal !== "/" ? `${normal}/` : normal;
}

export function join(...paths: string[]): string {
  return normalize(paths.filter((path) => checked(path) !== "").join("/"));
}

export function resolve(...paths: string[]): string {
  const start = Math.max(paths.findLastIndex(isAbsolute), 0);
  return `/${namesOf(`/${paths.slice(start).map(checked).join("/")}`).join("/")}`;
}

export function relative(from: string, to: string): string {
  const fromNames = namesOf(resolve(from));
  const toNames = namesOf(resolve(to));
  while (fromNames.length > 0 && fromNames[0] === toNames[0]) {
    fromNames.shift();
    toNames.shift();
  }
  return [...fromNames.fill(".."), ...toNames].join("/");
}

export function dirname(path: string): string {
  return split(path)[0] ?? ".";
}

export function basename(path: string, suffix = ""): string {
  const base = split(path)[1];
  const hasSuffix = base.endsWith(suffix) && (base !== suffix || path === suffix);
  return hasSuffix ? base.slice(0, base.length - suffix.length) : base;
}

export function extname(path: string): string {
  const base = basename(path);
  const dot = base.lastIndexOf(".");
  return dot <= 0 || base === ".." ? "" : base.slice(dot);
}

export function parse(path: string): ParsedPath {
  const [dir = "", base] = split(path);
  const ext = extname(base);
  return { root: isAbsolute(path) ? "/" : "", dir, base, ext, name: base.slice(0, base.length - ext.length) };
}

export function format({ root = "", dir = "", base = "", name = "", ext = "" }: Partial<ParsedPath>): string {
  const last = base || name + (ext === "" || ext.startsWith(".") ? ext : `.${ext}`);
  return dir === "" || dir === root ? root + last : `${dir}/${last}`;
}

export function toNamespacedPath(path: string): string {
  return path;
}

export const posix = {
  basename,
  delimiter,
  dirname,
  extname,
  format,
  isAbsolute,
  join,
  normalize,
  parse,
  relative,
  resolve,
  sep,
  toNamespacedPath,
  get posix(): unknown {
    return posix;
  },
};

export default posix;
