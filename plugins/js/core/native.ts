// The functions that the host gives a bundle. docs/plugin-abi.md specifies them, and a built
// module relies on them for good.

/** A field of a message. A number is sent as a `u64`, and an array as a message of its own. */
export type Field = string | Uint8Array | number | readonly Field[];

/** What ends a load or a call: the ABI's status and output, and whether the instance may serve again. */
export type Ending = readonly [status: number, output: Field, reusable: boolean];

/** The functions by which the host drives a bundle. It runs all promise jobs between any two. */
export interface Hooks {
  /** Follows the evaluation of the bundle. A server's ends when it has nothing left to wait for. */
  load(evaluated: Promise<unknown>, isServer: boolean): void;
  /** Begins one of the ABI's operations. */
  begin(operation: number, input: Uint8Array): void;
  /** Reports a rejected promise that nothing handles. */
  reject(reason: unknown): void;
  /** Waits for a timer or a step and runs its callback, unless the load or the call has ended. */
  turn(): Ending | undefined;
}

/** Other files add to this interface the functions that only they use. */
export interface Native {
  /** Set by the bundle while it is evaluated. */
  hooks: Hooks;
  /** Makes a host call of the native ABI. */
  call(name: string, ...request: Field[]): [failed: boolean, reply: Uint8Array];
  /** Makes a step end soon. In a run it does nothing. */
  cancel(step: number): void;
  /** Returns the milliseconds on a clock that never goes back. */
  now(): number;
  /** Returns up to 65,536 random bytes. In a run, a replay gets the same. */
  random(size: number): Uint8Array;
  /** Converts between a string and UTF-8. What is not valid becomes U+FFFD. */
  encode(text: string): Uint8Array;
  decode(bytes: Uint8Array): string;
  /** Writes to standard output (1) or standard error (2). */
  print(descriptor: 1 | 2, data: string | Uint8Array): void;
  /** Rewrites a stack trace in terms of the author's files, and drops the frames of meshlite's own. */
  locate(stack: string): string;
}

declare global {
  var __meshlite: Native;
}

export const native: Native = globalThis.__meshlite;
Reflect.deleteProperty(globalThis, "__meshlite");
