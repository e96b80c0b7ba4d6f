// The files of the granted folders, as the host serves them. fssync.ts builds Node's functions on these.

import { native } from "../core/native.ts";
import { URL } from "../web/url.ts";
import { invalidArgument } from "./errors.ts";
import { resolve } from "./path.ts";
import { fileURLToPath } from "./url.ts";

export type Path = string | Uint8Array | URL;

type Kind = "file" | "directory" | "symlink" | "other";
type Status = [kind: Kind, permissions: number, size: number, accessed: number, modified: number, changed: number];

/** The host's operations, each with its arguments and its result. A position of -1 is the file's own. */
interface Operations {
  open(path: string, flags: string): number;
  stat(path: string): Status;
  lstat(path: string): Status;
  readlink(path: string): string;
  mkdir(path: string): undefined;
  rmdir(path: string): undefined;
  unlink(path: string): undefined;
  utimes(path: string, accessed: number, modified: number): undefined;
  rename(path: string, to: string): undefined;
  link(path: string, to: string): undefined;
  read(file: number, size: number, position: number): Uint8Array;
  write(file: number, bytes: Uint8Array, position: number): number;
  readdir(file: number): [name: string, kind: Kind][];
  fstat(file: number): Status;
  ftruncate(file: number, size: number): undefined;
  fsync(file: number): undefined;
  close(file: number): undefined;
}

declare module "../core/native.ts" {
  interface Native {
    file(operation: string, ...args: unknown[]): unknown;
  }
}

/** The most bytes that are read or written at once. */
export const chunkSize = 1 << 18;

export function codeOf(error: unknown): unknown {
  return (error as { code?: unknown }).code;
}

/** Returns an error that is worded as Node's are. `subject` is a path or an open file. */
export function fileError(code: string, description: string, syscall: string, subject: unknown): Error {
  const path = typeof subject === "string" ? subject : undefined;
  const error = new Error(`${code}: ${description}, ${syscall}${path === undefined ? "" : ` '${path}'`}`);
  return Object.assign(error, { code, syscall, path });
}

export function call<Name extends keyof Operations>(
  name: Name,
  ...args: Parameters<Operations[Name]>
): ReturnType<Operations[Name]> {
  try {
    return native.file(name, ...args) as ReturnType<Operations[Name]>;
  } catch (error) {
    const code = codeOf(error);
    throw typeof code === "string" ? fileError(code, (error as Error).message, name, args[0]) : error;
  }
}

/** Returns a path as the host takes it: absolute, and with no dots. */
export function pathOf(path: Path): string {
  if (path instanceof URL) {
    return resolve(fileURLToPath(path));
  }
  if (path instanceof Uint8Array) {
    return resolve(native.decode(path));
  }
  if (typeof path !== "string") {
    throw invalidArgument("path", "a string, a Buffer or a URL", path);
  }
  if (path === "") {
    throw fileError("ENOENT", "no such file or directory", "open", path);
  }
  return resolve(path);
}

/** Calls `use` with a file that is open, or that it opens for that long. */
export function withFile<Result>(target: Path | number, flags: string, use: (file: number) => Result): Result {
  if (typeof target === "number") {
    return use(target);
  }
  const file = call("open", pathOf(target), flags);
  try {
    return use(file);
  } finally {
    call("close", file);
  }
}

export function* chunksOf(file: number): Generator<Uint8Array> {
  for (let chunk = call("read", file, chunkSize, -1); chunk.length > 0; chunk = call("read", file, chunkSize, -1)) {
    yield chunk;
  }
}

/** Writes all of the bytes at a position, or at the file's own if that is -1. */
export function writeAll(file: number, bytes: Uint8Array, position = -1): void {
  for (let done = 0; done < bytes.length; ) {
    done += call("write", file, bytes.subarray(done, done + chunkSize), position < 0 ? -1 : position + done);
  }
}

class Entry {
  readonly #kind: Kind;

  constructor(kind: Kind) {
    this.#kind = kind;
  }

  isFile(): boolean {
    return this.#kind === "file";
  }

  isDirectory(): boolean {
    return this.#kind === "directory";
  }

  isSymbolicLink(): boolean {
    return this.#kind === "symlink";
  }

  // A guest cannot open any of these, and is not told which one a file is.
  isBlockDevice(): boolean {
    return false;
  }

  isCharacterDevice(): boolean {
    return false;
  }

  isFIFO(): boolean {
    return false;
  }

  isSocket(): boolean {
    return false;
  }
}

export class Dirent extends Entry {
  readonly name: string;
  readonly parentPath: string;

  constructor(name: string, kind: Kind, parentPath: string) {
    super(kind);
    this.name = name;
    this.parentPath = parentPath;
  }
}

const typeBits: Readonly<Record<Kind, number>> = { file: 0o100000, directory: 0o40000, symlink: 0o120000, other: 0 };

export class Stats extends Entry {
  readonly mode: number;
  readonly size: number;
  readonly atimeMs: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;
  readonly birthtimeMs: number;
  readonly atime: Date;
  readonly mtime: Date;
  readonly ctime: Date;
  readonly birthtime: Date;

  constructor([kind, permissions, size, accessed, modified, changed]: Status) {
    super(kind);
    this.mode = typeBits[kind] | permissions;
    this.size = size;
    this.atimeMs = accessed;
    this.mtimeMs = modified;
    this.ctimeMs = changed;
    this.birthtimeMs = changed; // As in Node, where the system does not say.
    this.atime = new Date(accessed);
    this.mtime = new Date(modified);
    this.ctime = new Date(changed);
    this.birthtime = new Date(changed);
  }
}
