// Node's `process`.

import { HostError, hostCall } from "../core/host.ts";
import { setServerEndListener, setUncaughtListener } from "../core/loop.ts";
import { native } from "../core/native.ts";
import { installGlobals } from "../web/install.ts";
import { invalidArgument } from "./errors.ts";
import { EventEmitter } from "./events.ts";
import { Input, Output } from "./stdio.ts";

type Environment = Record<string, string | undefined>;

declare module "../core/native.ts" {
  interface Native {
    /** Returns a server's arguments and environment, or undefined in a plugin. */
    command(): [args: string[], environment: [name: string, value: string][]] | undefined;
    /** Ends the instance at once. */
    exit(status: number): never;
  }
}

const command = native.command();

/** Returns the config value or the readable secret of a name. */
function readSetting(name: string): string | undefined {
  const config = hostCall("config", name);
  try {
    return config.done ? hostCall("secret", name).text() : config.text();
  } catch (error) {
    if (error instanceof HostError) {
      return undefined;
    }
    throw error;
  }
}

/** A plugin asks for each name when it is read, so that no snapshot has a secret, and a run's log has each answer. */
function pluginEnvironment(): Environment {
  const get = (assigned: Environment, name: string | symbol): unknown =>
    typeof name === "symbol" || name in assigned ? Reflect.get(assigned, name) : readSetting(name);
  return new Proxy({}, { get, has: (assigned, name) => get(assigned, name) !== undefined });
}

export const env: Environment = command === undefined ? pluginEnvironment() : Object.fromEntries(command[1]);
export const argv = ["node", MESHLITE_ENTRY, ...(command?.[0] ?? [])];
export const argv0 = "node";
export const execArgv: string[] = [];
export const execPath = "/node";
export const pid = 1;
export const ppid = 0;
// Packages choose their code by these, so they name a system whose paths are like the guest's, and a recent Node.
export const platform = "linux";
export const arch = "wasm32";
export const versions = { node: "22.0.0" };
export const version = `v${versions.node}`;
export const release = { name: "meshlite" };

export const stdin = new Input(command !== undefined);
export const stdout = new Output(1);
export const stderr = new Output(2);

export function cwd(): string {
  return "/";
}

export function nextTick<Args extends unknown[]>(callback: (...args: Args) => void, ...args: Args): void {
  if (typeof callback !== "function") {
    throw invalidArgument("callback", "of type function", callback);
  }
  queueMicrotask(() => callback(...args));
}

export function hrtime([seconds, nanoseconds] = [0, 0]): [seconds: number, nanoseconds: number] {
  const elapsed = hrtime.bigint() - BigInt(seconds) * 1_000_000_000n - BigInt(nanoseconds);
  return [Number(elapsed / 1_000_000_000n), Number(elapsed % 1_000_000_000n)];
}

hrtime.bigint = (): bigint => BigInt(Math.round(native.now() * 1e6));

/** A plugin must not read the clock while it loads, so its time counts from when it first asks. */
let startTime = command === undefined ? undefined : native.now();

export function uptime(): number {
  startTime ??= native.now();
  return (native.now() - startTime) / 1000;
}

export function emitWarning(warning: string | Error): void {
  stderr.write(warning instanceof Error ? `${warning}\n` : `Warning: ${warning}\n`);
}

let isExiting = false;

export function exit(status?: number | string | null): never {
  process.exitCode = status ?? process.exitCode;
  if (!isExiting) {
    isExiting = true;
    process.emit("exit", Number(process.exitCode ?? 0));
  }
  return native.exit(Number(process.exitCode ?? 0));
}

const process = Object.assign(new EventEmitter(), {
  arch,
  argv,
  argv0,
  cwd,
  emitWarning,
  env,
  execArgv,
  execPath,
  exit,
  exitCode: undefined as number | string | undefined,
  hrtime,
  nextTick,
  pid,
  platform,
  ppid,
  release,
  stderr,
  stdin,
  stdout,
  title: "node",
  uptime,
  version,
  versions,
  [Symbol.toStringTag]: "process",
});

setUncaughtListener((thrown, isRejection) => {
  const origin = isRejection ? "unhandledRejection" : "uncaughtException";
  return (isRejection && process.emit(origin, thrown)) || process.emit("uncaughtException", thrown, origin);
});
setServerEndListener(exit);
installGlobals({ process });

export default process;
