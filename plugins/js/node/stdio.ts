// The standard streams of `process`, with what servers use of Node's streams.

import { startStep } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { TextDecoder } from "../web/encoding.ts";
import { Buffer, wrap } from "./buffer.ts";
import { invalidArgument } from "./errors.ts";
import { EventEmitter } from "./events.ts";

type Chunk = Buffer | string;
type Done = (error?: unknown) => void;

/** An Input reads only while it flows, so a server that has paused it can end. */
export class Input extends EventEmitter {
  readonly fd = 0;
  readable = true;
  readableEnded = false;
  destroyed = false;
  readableFlowing: boolean | null = null;
  readonly #isConnected: boolean;
  #isReading = false;
  #decoder: TextDecoder | undefined;
  #encoding: string | undefined;
  /** What a read brought after the stream was paused. It is empty for the end. */
  #held: Uint8Array | undefined;

  /** An input that is not connected, as a plugin's is not, is empty. */
  constructor(isConnected: boolean) {
    super();
    this.#isConnected = isConnected;
    this.on("newListener", (name: string | symbol) => {
      if (name === "data" && this.readableFlowing !== false) {
        this.resume();
      }
    });
  }

  setEncoding(encoding = "utf8"): this {
    this.#encoding = encoding;
    this.#decoder = /^utf-?8$/i.test(encoding) ? new TextDecoder("utf-8", { ignoreBOM: true }) : undefined;
    return this;
  }

  resume(): this {
    this.readableFlowing = true;
    queueMicrotask(() => this.#flow());
    return this;
  }

  pause(): this {
    this.readableFlowing = false;
    return this;
  }

  isPaused(): boolean {
    return this.readableFlowing === false;
  }

  destroy(): this {
    if (!this.destroyed) {
      this.destroyed = true;
      this.readable = false;
      queueMicrotask(() => this.emit("close"));
    }
    return this;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Chunk> {
    while (!this.destroyed) {
      const { promise, resolve, reject } = Promise.withResolvers<Chunk | undefined>();
      const onData = (chunk?: Chunk): void => {
        this.pause().off("data", onData).off("close", onData).off("error", reject);
        resolve(chunk);
      };
      this.on("data", onData).on("close", onData).on("error", reject).resume();
      const chunk = await promise;
      if (chunk !== undefined) {
        yield chunk;
      }
    }
  }

  #flow(): void {
    if (!this.readableFlowing || this.destroyed || this.#isReading) {
      return;
    }
    const bytes = this.#isConnected ? this.#held : new Uint8Array();
    this.#held = undefined;
    if (bytes === undefined) {
      this.#read();
    } else if (bytes.length === 0) {
      this.#end();
    } else {
      // The next read must not depend on a listener that may throw.
      queueMicrotask(() => this.#flow());
      this.#deliver(this.#decoder?.decode(bytes, { stream: true }) ?? this.#chunkOf(bytes));
    }
  }

  #read(): void {
    this.#isReading = true;
    startStep("read_input").then(
      (reply) => {
        this.#isReading = false;
        this.#held = reply.bytes();
        queueMicrotask(() => this.#flow());
      },
      (error: unknown) => this.destroy().emit("error", error),
    );
  }

  #chunkOf(bytes: Uint8Array): Chunk {
    return this.#encoding === undefined ? wrap(bytes) : wrap(bytes).toString(this.#encoding);
  }

  #deliver(chunk: Chunk): void {
    if (chunk.length > 0) {
      this.emit("data", chunk);
    }
  }

  #end(): void {
    this.#deliver(this.#decoder?.decode() ?? "");
    this.readableEnded = true;
    this.destroy().emit("end");
  }
}

/** An Output blocks until the host has taken each write, so it never asks its writer to wait for `drain`. */
export class Output extends EventEmitter {
  readonly fd: 1 | 2;
  readonly writable = true;
  readonly writableLength = 0;

  constructor(fd: 1 | 2) {
    super();
    this.fd = fd;
  }

  write(chunk: string | Uint8Array, encodingOrDone?: string | Done, done?: Done): boolean {
    if (typeof chunk !== "string" && !(chunk instanceof Uint8Array)) {
      throw invalidArgument("chunk", "a string or a Uint8Array", chunk);
    }
    const callback = typeof encodingOrDone === "function" ? encodingOrDone : done;
    const data = typeof encodingOrDone === "string" ? Buffer.from(chunk, encodingOrDone) : chunk;
    try {
      native.print(this.fd, data);
    } catch (error) {
      queueMicrotask(() => {
        callback?.(error);
        this.emit("error", error);
      });
      return false;
    }
    if (callback !== undefined) {
      queueMicrotask(callback);
    }
    return true;
  }

  /** The stream stays open until the guest ends. */
  end(chunk?: string | Uint8Array | Done, encodingOrDone?: string | Done, done?: Done): this {
    if (typeof chunk === "function") {
      this.write("", chunk);
    } else {
      this.write(chunk ?? "", encodingOrDone, done);
    }
    return this;
  }

  cork(): void {}

  uncork(): void {}
}
