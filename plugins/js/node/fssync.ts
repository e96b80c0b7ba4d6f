// The synchronous functions of Node's `fs`. fspromises.ts makes promises of them.

import { native } from "../core/native.ts";
import { type Bytes, isBytes, viewOf } from "../web/encoding.ts";
import { Buffer } from "./buffer.ts";
import { invalidArgument } from "./errors.ts";
import { call, chunksOf, codeOf, Dirent, fileError, type Path, pathOf, Stats, withFile, writeAll } from "./files.ts";
import { manifests } from "./manifests.ts";
import { basename, dirname, join, relative, resolve } from "./path.ts";

export type FileOptions = string | { encoding?: string | null; flag?: string; flush?: boolean } | null;

export const constants = { F_OK: 0, R_OK: 4, W_OK: 2, X_OK: 1, COPYFILE_EXCL: 1 };

function optionsOf(options?: FileOptions): Exclude<FileOptions, string | null> {
  return typeof options === "string" ? { encoding: options } : (options ?? {});
}

/** Returns the bytes of a package.json that came with the bundle, if the path names one. */
function manifestAt(path: Path | number): Buffer | undefined {
  const text = typeof path === "number" ? undefined : manifests.get(pathOf(path));
  return text === undefined ? undefined : Buffer.from(text);
}

function statusOf(operation: "stat" | "lstat", path: Path, throwIfNoEntry = true): Stats | undefined {
  const manifest = manifestAt(path);
  try {
    return new Stats(manifest ? ["file", 0o444, manifest.length, 0, 0, 0] : call(operation, pathOf(path)));
  } catch (error) {
    if (throwIfNoEntry || codeOf(error) !== "ENOENT") {
      throw error;
    }
    return undefined;
  }
}

export function readFileSync(path: Path | number, options?: FileOptions): Buffer | string {
  const { encoding, flag = "r" } = optionsOf(options);
  const bytes = manifestAt(path) ?? withFile(path, flag, (file) => Buffer.concat([...chunksOf(file)]));
  return encoding ? bytes.toString(encoding) : bytes;
}

export function writeFileSync(path: Path | number, data: string | Bytes, options?: FileOptions): void {
  if (typeof data !== "string" && !isBytes(data)) {
    throw invalidArgument("data", "a string, a Buffer or a typed array", data);
  }
  const { encoding, flag = "w", flush } = optionsOf(options);
  const bytes = typeof data === "string" ? Buffer.from(data, encoding ?? undefined) : viewOf(data);
  withFile(path, flag, (file) => {
    writeAll(file, bytes);
    if (flush) {
      call("fsync", file);
    }
  });
}

export function appendFileSync(path: Path | number, data: string | Bytes, options?: FileOptions): void {
  writeFileSync(path, data, { flag: "a", ...optionsOf(options) });
}

export function copyFileSync(from: Path, to: Path, mode = 0): void {
  // Opening the target must not empty it, since it may be the source under another name.
  const flags = mode & constants.COPYFILE_EXCL ? "wx" : existsSync(to) ? "r+" : "w";
  withFile(from, "r", (source) => {
    withFile(to, flags, (target) => {
      let size = 0;
      for (const chunk of chunksOf(source)) {
        writeAll(target, chunk);
        size += chunk.length;
      }
      call("ftruncate", target, size);
    });
  });
}

export function truncateSync(path: Path | number, size = 0): void {
  withFile(path, "r+", (file) => call("ftruncate", file, size));
}

export function statSync(path: Path, options?: { throwIfNoEntry?: boolean }): Stats | undefined {
  return statusOf("stat", path, options?.throwIfNoEntry);
}

export function lstatSync(path: Path, options?: { throwIfNoEntry?: boolean }): Stats | undefined {
  return statusOf("lstat", path, options?.throwIfNoEntry);
}

/** In a read-only folder, the host reports no permission to write. */
export function accessSync(path: Path, mode = constants.F_OK): void {
  const ownerMay = ((statSync(path) as Stats).mode >> 6) & 7;
  if ((ownerMay & mode) !== mode) {
    throw fileError("EACCES", "permission denied", "access", pathOf(path));
  }
}

export function existsSync(path: Path): boolean {
  try {
    return statSync(path) !== undefined;
  } catch {
    return false;
  }
}

/** A guest cannot change permissions. Packages set them as a matter of course, so this only checks the path. */
export function chmodSync(path: Path): void {
  statSync(path);
}

export function utimesSync(path: Path, accessed: Date | number, modified: Date | number): void {
  const millisecondsOf = (time: Date | number): number => (time instanceof Date ? time.getTime() : time * 1000);
  call("utimes", pathOf(path), millisecondsOf(accessed), millisecondsOf(modified));
}

function* entriesOf(path: string, recursive: boolean): Generator<Dirent> {
  const entries = withFile(path, "d", (file) => {
    const all: Dirent[] = [];
    for (let batch = call("readdir", file); batch.length > 0; batch = call("readdir", file)) {
      all.push(...batch.map(([name, kind]) => new Dirent(name, kind, path)));
    }
    return all.sort((a, b) => (a.name < b.name ? -1 : 1));
  });
  yield* entries;
  for (const entry of entries) {
    if (recursive && entry.isDirectory()) {
      yield* entriesOf(join(path, entry.name), true);
    }
  }
}

export function readdirSync(
  path: Path,
  options?: { withFileTypes?: boolean; recursive?: boolean },
): Dirent[] | string[] {
  const folder = pathOf(path);
  const entries = [...entriesOf(folder, options?.recursive ?? false)];
  const nameOf = ({ name, parentPath }: Dirent): string =>
    parentPath === folder ? name : join(relative(folder, parentPath), name);
  return options?.withFileTypes ? entries : entries.map(nameOf);
}

/** With `recursive`, this returns the first folder that it made. */
export function mkdirSync(path: Path, options?: { recursive?: boolean }): string | undefined {
  const folder = pathOf(path);
  if (!options?.recursive) {
    return call("mkdir", folder);
  }
  const existing = statSync(folder, { throwIfNoEntry: false });
  if (existing?.isDirectory()) {
    return undefined;
  }
  const first = existing || folder === "/" ? undefined : mkdirSync(dirname(folder), options);
  call("mkdir", folder);
  return first ?? folder;
}

export function mkdtempSync(prefix: string): string {
  const path = prefix + native.random(3).toHex();
  mkdirSync(path);
  return path;
}

export function rmSync(path: Path, options?: { recursive?: boolean; force?: boolean }): void {
  const target = pathOf(path);
  const status = lstatSync(target, { throwIfNoEntry: !options?.force });
  if (status === undefined) {
    return;
  }
  if (!status.isDirectory()) {
    call("unlink", target);
    return;
  }
  if (!options?.recursive) {
    throw fileError("ERR_FS_EISDIR", "path is a directory", "rm", target);
  }
  for (const entry of entriesOf(target, false)) {
    rmSync(join(target, entry.name), options);
  }
  call("rmdir", target);
}

export function rmdirSync(path: Path, options?: { recursive?: boolean }): void {
  if (options?.recursive) {
    rmSync(path, options);
  } else {
    call("rmdir", pathOf(path));
  }
}

export function unlinkSync(path: Path): void {
  call("unlink", pathOf(path));
}

export function renameSync(from: Path, to: Path): void {
  call("rename", pathOf(from), pathOf(to));
}

export function linkSync(from: Path, to: Path): void {
  call("link", pathOf(from), pathOf(to));
}

export function symlinkSync(_target: Path, path: Path): void {
  throw fileError("EPERM", "a plugin cannot make symbolic links", "symlink", pathOf(path));
}

export function readlinkSync(path: Path): string {
  return call("readlink", pathOf(path));
}

/** Follows the links in a path that is known to exist. The folders above a granted one are no links. */
function followLinks(path: string): string {
  if (path === "/" || !existsSync(path)) {
    return path;
  }
  const parent = followLinks(dirname(path));
  const real = join(parent, basename(path));
  return lstatSync(real)?.isSymbolicLink() ? followLinks(resolve(parent, readlinkSync(real))) : real;
}

export function realpathSync(path: Path): string {
  const absolute = pathOf(path);
  // A server compares its own real path with its arguments to learn whether it is the program.
  if (absolute !== MESHLITE_ENTRY) {
    statSync(absolute);
  }
  return followLinks(absolute);
}
