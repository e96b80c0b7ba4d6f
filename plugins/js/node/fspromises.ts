// Node's `fs/promises`. The host does each operation at once, so no two overlap.

import { type Bytes, isBytes, viewOf } from "../web/encoding.ts";
import { Buffer } from "./buffer.ts";
import { call, chunkSize, type Path, pathOf, Stats, writeAll } from "./files.ts";
import * as sync from "./fssync.ts";

type Position = number | bigint | null;
type Chunks = Iterable<string | Bytes> | AsyncIterable<string | Bytes>;
type Data = string | Bytes | Chunks;

interface Range {
  readonly offset?: number;
  readonly length?: number;
  readonly position?: Position;
}

function promising<Args extends unknown[], Result>(act: (...args: Args) => Result): (...args: Args) => Promise<Result> {
  return async (...args) => act(...args);
}

/** Returns the part of a buffer and the position that a read or a write names, by numbers or by an object. */
function rangeOf(buffer: Bytes, first?: number | Range | null, size?: number, at?: Position): [Uint8Array, number] {
  const range: Range = typeof first === "object" && first !== null ? first : { offset: first ?? 0 };
  const { offset = 0, length = size, position = at } = range;
  return [viewOf(buffer).subarray(offset, offset + (length ?? Infinity)), Number(position ?? -1)];
}

function isChunks(data: Data): data is Chunks {
  const isObject = typeof data === "object" && data !== null;
  return isObject && !isBytes(data) && (Symbol.iterator in data || Symbol.asyncIterator in data);
}

async function joinChunks(chunks: Chunks, options?: sync.FileOptions): Promise<Buffer> {
  const encoding = typeof options === "string" ? options : options?.encoding;
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks) {
    parts.push(isBytes(chunk) ? viewOf(chunk) : Buffer.from(chunk, encoding ?? undefined));
  }
  return Buffer.concat(parts);
}

export async function writeFile(path: Path | number, data: Data, options?: sync.FileOptions): Promise<void> {
  sync.writeFileSync(path, isChunks(data) ? await joinChunks(data, options) : data, options);
}

export async function appendFile(path: Path | number, data: Data, options?: sync.FileOptions): Promise<void> {
  sync.appendFileSync(path, isChunks(data) ? await joinChunks(data, options) : data, options);
}

class FileHandle {
  fd: number;

  constructor(fd: number) {
    this.fd = fd;
  }

  async read(buffer: Bytes, offset?: number | Range | null, length?: number, position?: Position) {
    const [target, at] = rangeOf(buffer, offset, length, position);
    let bytesRead = 0;
    while (bytesRead < target.length) {
      const size = Math.min(target.length - bytesRead, chunkSize);
      const chunk = call("read", this.fd, size, at < 0 ? -1 : at + bytesRead);
      if (chunk.length === 0) {
        break;
      }
      target.set(chunk, bytesRead);
      bytesRead += chunk.length;
    }
    return { bytesRead, buffer };
  }

  /** After a string come its position and its encoding. */
  async write(buffer: Bytes | string, first?: number | Range | null, second?: number | string, position?: Position) {
    const [bytes, at] =
      typeof buffer === "string"
        ? [Buffer.from(buffer, second), Number(first ?? -1)]
        : rangeOf(buffer, first, second as number | undefined, position);
    writeAll(this.fd, bytes, at);
    return { bytesWritten: bytes.length, buffer };
  }

  async readFile(options?: sync.FileOptions): Promise<Buffer | string> {
    return sync.readFileSync(this.fd, options);
  }

  writeFile(data: Data, options?: sync.FileOptions): Promise<void> {
    return writeFile(this.fd, data, options);
  }

  appendFile(data: Data, options?: sync.FileOptions): Promise<void> {
    return this.writeFile(data, options);
  }

  async stat(): Promise<Stats> {
    return new Stats(call("fstat", this.fd));
  }

  async truncate(size = 0): Promise<void> {
    call("ftruncate", this.fd, size);
  }

  async sync(): Promise<void> {
    call("fsync", this.fd);
  }

  datasync(): Promise<void> {
    return this.sync();
  }

  async close(): Promise<void> {
    const { fd } = this;
    this.fd = -1;
    if (fd !== -1) {
      call("close", fd);
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

export async function open(path: Path, flags = "r"): Promise<FileHandle> {
  return new FileHandle(call("open", pathOf(path), flags));
}

export const { constants } = sync;
export const access = promising(sync.accessSync);
export const chmod = promising(sync.chmodSync);
export const copyFile = promising(sync.copyFileSync);
export const link = promising(sync.linkSync);
export const lstat = promising(sync.lstatSync);
export const mkdir = promising(sync.mkdirSync);
export const mkdtemp = promising(sync.mkdtempSync);
export const readdir = promising(sync.readdirSync);
export const readFile = promising(sync.readFileSync);
export const readlink = promising(sync.readlinkSync);
export const realpath = promising(sync.realpathSync);
export const rename = promising(sync.renameSync);
export const rm = promising(sync.rmSync);
export const rmdir = promising(sync.rmdirSync);
export const stat = promising(sync.statSync);
export const symlink = promising(sync.symlinkSync);
export const truncate = promising(sync.truncateSync);
export const unlink = promising(sync.unlinkSync);
export const utimes = promising(sync.utimesSync);

export default {
  access,
  appendFile,
  chmod,
  constants,
  copyFile,
  link,
  lstat,
  mkdir,
  mkdtemp,
  open,
  readdir,
  readFile,
  readlink,
  realpath,
  rename,
  rm,
  rmdir,
  stat,
  symlink,
  truncate,
  unlink,
  utimes,
  writeFile,
};
