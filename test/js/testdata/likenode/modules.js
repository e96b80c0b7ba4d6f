import { Buffer as ImportedBuffer } from "node:buffer";
import crypto, { randomBytes, randomInt } from "crypto";
import EventEmitter, { on, once } from "node:events";
import { readFileSync } from "fs";
import { createRequire } from "node:module";
import path from "path";
import { argv, env } from "node:process";
import { fileURLToPath, pathToFileURL } from "node:url";
import legacy from "./legacy.cjs";
import manifest from "./package.json" with { type: "json" };
import { mixer, show } from "./show.js";

const somePath = mixer(["/", "/", "a", "b.c", ".", "..", ".d"], 6);
for (let round = 0; round < 150; round++) {
  // Node keeps two slashes at the start of a folder's name, and takes "/.." for a name with an extension.
  const [a, b] = [somePath(), somePath()].map((pieces) => pieces.join("").replace(/^\/+/, "/"));
  await show(
    `path ${a} ${b}`,
    () => [path.normalize(a), path.join(a, b), path.resolve("/", a, b), path.relative(`/${a}`, `/${b}`), path.isAbsolute(a)],
    () => [path.dirname(a), path.basename(a), path.basename(a, ".c"), path.extname(a), path.format(path.parse(a))],
    () => /^\/\.\.\/*$/.test(a) || path.posix.parse(a),
  );
}
await show("path codes", () => path.join("a", 1), () => path.resolve(undefined), () => path.format({ name: "a", ext: "b" }));
await show(
  "url codes",
  () => pathToFileURL("/a b/%#?é\\/").href,
  () => fileURLToPath(pathToFileURL("/a b/%#?é")),
  () => fileURLToPath("https://a/b"),
  () => fileURLToPath("file://host/b"),
  () => fileURLToPath("file:///a%2Fb"),
);

const someText = mixer(["a", "F", "0", "9", "-", "/", " ", "é", "QQ"], 7);
for (let round = 0; round < 25; round++) {
  const text = someText().join("");
  for (const encoding of ["utf8", "hex", "base64", "base64url", "latin1", "ascii", "utf16le"]) {
    await show(`Buffer ${encoding} ${text}`, () => [Buffer.from(text, encoding).toString("hex"), Buffer.from(text).toString(encoding)]);
  }
  const bytes = Buffer.from(text);
  const from = (round % 9) - 4;
  await show(
    `Buffer ${text} ${from}`,
    () => ["a", "QQ", "é", "", 70].map((part) => [bytes.indexOf(part, from), bytes.lastIndexOf(part, from), bytes.includes(part)]),
    () => [bytes.compare(Buffer.from("a")), bytes.toString("utf8", from, 3), bytes.slice(from), Buffer.byteLength(text)],
    (target = Buffer.alloc(4, "xy")) => [target.write(text, 1), target.toString("hex"), bytes.copy(target, 2), target],
  );
}
await show(
  "Buffer codes",
  () => [ImportedBuffer === Buffer, Buffer.isBuffer(Buffer.alloc(2).subarray(1)), Buffer.isBuffer(new Uint8Array()), Buffer.alloc(0) instanceof Buffer],
  () => [Buffer.concat([Buffer.from([1, 258]), Uint8Array.of(3)]), Buffer.concat([Buffer.from("abc")], 2), Buffer.from(Buffer.from("a").toJSON())],
  (memory = new ArrayBuffer(4)) => [Buffer.from(memory, 1, 2).slice(1).fill(7), new Uint8Array(memory), Buffer.from(new Uint16Array([257]))],
  (bytes = Buffer.alloc(8)) => [bytes.writeUInt16BE(513, 1), bytes.writeInt32LE(-2, 4), bytes.readUint8(1), bytes.readBigUInt64BE(), bytes.readFloatLE()],
  () => Buffer.alloc(1).writeUInt8(256),
  () => Buffer.alloc(2).readInt16LE(1),
  () => Buffer.from("a", "nonsense"),
  () => Buffer.from(1),
  () => Buffer.alloc(-1),
  () => Buffer.from([0xff, 0xe2, 0x82, 0x41, 0xff]).toString(),
);
console.log(Buffer.from("abc"));

await show(
  "events codes",
  () => {
    const heard = [];
    const emitter = new (class extends EventEmitter {})();
    const listener = (...args) => heard.push(args);
    emitter.on("removeListener", (name) => heard.push(`removed ${name}`));
    emitter.on("x", listener).once("x", listener).prependListener("x", () => heard.push("first"));
    const counts = [emitter.listenerCount("x"), emitter.listeners("x")[2] === listener, emitter.emit("x", 1, 2)];
    emitter.off("x", listener).emit("x");
    return [heard, counts, emitter.removeAllListeners("x").emit("x"), emitter.eventNames(), emitter instanceof EventEmitter];
  },
  () => new EventEmitter().emit("error", "text"),
  () => new EventEmitter().emit("error", new RangeError()),
  () => new EventEmitter().on("x"),
  async (emitter = new EventEmitter()) => [await Promise.all([once(emitter, "x"), emitter.emit("x", 1)]), emitter.eventNames()],
  () => once(new EventEmitter(), "x", { signal: AbortSignal.abort() }),
  async () => {
    const emitter = new EventEmitter();
    const events = on(emitter, "x");
    emitter.emit("x", 1);
    setTimeout(() => emitter.emit("x", 2));
    return [await events.next(), await events.next(), await events.return(), emitter.eventNames()];
  },
);

await show(
  "crypto codes",
  () => [randomBytes(70000).length, randomBytes(70000).subarray(-16).equals(Buffer.alloc(16)), crypto.randomUUID().length],
  () => new Promise((resolve) => randomBytes(2, (error, bytes) => resolve([error, Buffer.isBuffer(bytes)]))),
  () => [...new Set(Array.from({ length: 200 }, () => randomInt(-1, 2)))].sort(),
  () => crypto.randomFillSync(new Uint32Array(3), 1, 1).filter((_, index) => index !== 1).join(),
  () => randomInt(0),
  () => randomBytes(-1),
);

const require = createRequire(import.meta.url);
await show(
  "package codes",
  () => [manifest.version, require("./package.json").version, JSON.parse(readFileSync(new URL("package.json", import.meta.url))).version],
  () => require("../no/package.json"),
  () => [path.basename(import.meta.filename), argv[1] === fileURLToPath(import.meta.url), argv.slice(2), env.GREETING, env.UNSET],
  () => legacy,
);

await show(
  "process",
  () => new Promise((resolve) => process.nextTick(resolve, [globalThis.process === process, process.hrtime(process.hrtime())[1] >= 0])),
  () => new Promise((resolve) => process.stdout.write("6869200a", "hex", () => resolve("written"))),
  () => new Promise((resolve) => [process.once("unhandledRejection", resolve), Promise.reject("rejected")]),
  () => new Promise((resolve) => [process.once("uncaughtException", resolve), process.nextTick(() => { throw "thrown"; })]),
  async () => {
    let text = "";
    for await (const chunk of process.stdin.setEncoding("utf8")) {
      text += chunk;
    }
    return [text.length, new Set(text).size, process.stdin.readableEnded];
  },
);
process.on("exit", (status) => console.log("exit", status));
