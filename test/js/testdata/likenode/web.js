import { mixer, show } from "./show.js";

const partsOf = (url) =>
  ["href", "origin", "protocol", "username", "password", "host", "hostname", "port", "pathname", "search", "hash"].map(
    (name) => url[name],
  );

for (const input of [
  "HTTP://User:p%40ss@Example.COM:80/a/./b/../c d?q=1 2&r='é'#f g",
  "https://bücher.example:8443\\x\\y", "http://0x7f.1/", "http://[::FFFF:1.2.3.4]:81", "file:///C|/a/../b", "mailto:a@b",
  "data:text/plain,a b", "blob:https://a.example/id", "memory://graph/x?y", " \thttp://a/\n b ", "//other/x", "../up?x#y",
  "", "#", "?", "http://a:65536", "http://a b/", "http://", "http://a/%zz%41", "http://a/\ud800",
]) {
  await show(`URL ${JSON.stringify(input)}`, () => partsOf(new URL(input)), () => partsOf(new URL(input, "https://h/a/b?c#d")));
}
for (const [name, value] of [
  ["protocol", "wss"], ["protocol", "foo"], ["username", "a@b"], ["password", "é"], ["host", "x:443"], ["hostname", "a b"],
  ["port", "8x"], ["port", ""], ["pathname", "a?b#c"], ["search", "?a b"], ["search", ""], ["hash", "é"], ["href", "ftp://f/"],
  ["href", "nonsense"], ["origin", "x"],
]) {
  await show(`set ${name}`, () => Object.assign(new URL("https://h:1/p?q#f"), { [name]: value }).href);
}
await show(
  "URL",
  () => [URL.canParse("a"), URL.canParse("a", "x://y"), URL.canParse("x:", ""), JSON.stringify(new URL("x:y")), URL.name],
  () => {
    const url = new URL("http://h/?a=1&b=2");
    const { searchParams } = url;
    searchParams.append("c", "~ !+&é");
    const appended = url.href;
    url.search = "z=9";
    const replaced = [...searchParams];
    searchParams.delete("z");
    return [appended, replaced, url.href, url.searchParams === searchParams];
  },
);
await show(
  "URLSearchParams",
  () => [...new URLSearchParams("?a=1&&b&=c&d=e=f&%zz=%C3%A9%ff+%2B")],
  () => [String(new URLSearchParams({ a: 1, b: [2, 3] })), String(new URLSearchParams([["\ud800", "*-._'()"]]))],
  () => new URLSearchParams([["a"]]),
  () => {
    const params = new URLSearchParams("b=1&a=2&b=3&c=4&a=0");
    params.set("b", "x");
    params.delete("c", "5");
    const before = String(params);
    params.sort();
    return [before, [...params.keys()], [...params.values()], params.getAll("a"), params.get("q"), params.has("a", "0"), params.size];
  },
);

const someText = mixer(["a", "é", "€", "😀", "\ud800", "\udc00", "\ufeff", "\0", "\ud7ff"], 5);
const someBytes = mixer([0, 0x41, 0x80, 0xa0, 0xbb, 0xbf, 0xc2, 0xd8, 0xdc, 0xe2, 0xed, 0xef, 0xf0, 0x9f, 0xfe, 0xff], 7);
for (let round = 0; round < 60; round++) {
  const text = someText().join("");
  const bytes = Uint8Array.from(someBytes());
  const target = new Uint8Array(round % 8);
  await show(`encode ${JSON.stringify(text)}`, () => new TextEncoder().encode(text), () => [new TextEncoder().encodeInto(text, target), target]);
  for (const label of ["utf8", "UTF-16LE", "utf-16be"]) {
    const streaming = new TextDecoder(label);
    await show(
      `decode ${label} ${bytes}`,
      () => new TextDecoder(label).decode(bytes),
      () => new TextDecoder(label, { fatal: true }).decode(bytes.buffer),
      () => [...bytes].map((byte) => streaming.decode(Uint8Array.of(byte), { stream: true })).join("") + streaming.decode(),
    );
  }
}
await show(
  "TextDecoder",
  () => [false, true].map((ignoreBOM) => new TextDecoder("utf-8", { ignoreBOM }).decode(Uint8Array.of(0xef, 0xbb, 0xbf, 65))),
  () => [new TextDecoder("latin1").encoding, new TextDecoder("latin1").decode(new DataView(Uint8Array.of(1, 0xe9).buffer, 1))],
  () => new TextDecoder("nonsense"),
  () => new TextDecoder().decode("text"),
);

await show(
  "structuredClone",
  () => {
    const buffer = new ArrayBuffer(8);
    const value = { date: new Date(5), pattern: /a/gi, map: new Map([[1, new Set([2n])]]), a: new Uint16Array(buffer, 2, 2) };
    Object.assign(value, { b: new DataView(buffer), self: value, error: new RangeError("r", { cause: [1] }), box: Object("s") });
    const copy = structuredClone(value);
    return [copy !== value, copy.self === copy, copy.date, String(copy.pattern), [...copy.map.get(1)], copy.a.byteOffset, copy.a.length,
      copy.a.buffer === copy.b.buffer, copy.a.buffer !== buffer, copy.error instanceof RangeError, copy.error.cause, typeof copy.box];
  },
  () => structuredClone([new (class { x = 1; })(), { get y() { return 2; } }, JSON.parse('{"__proto__":1}'), undefined]),
  () => Object.keys(structuredClone(Object.assign(new Array(3), { 1: 1, named: 2 }))),
  () => structuredClone({ method() {} }),
  () => structuredClone(Symbol("s")),
  () => structuredClone(new WeakMap()),
  () => {
    const buffer = new ArrayBuffer(4);
    return [structuredClone(buffer, { transfer: [buffer] }).byteLength, buffer.byteLength];
  },
);

await show(
  "abort",
  () => {
    const controller = new AbortController();
    const { signal } = controller;
    const heard = [];
    const removed = () => heard.push("removed");
    signal.onabort = (event) => heard.push(event.type, event.target === signal);
    signal.addEventListener("abort", removed);
    signal.addEventListener("abort", { handleEvent: () => heard.push("object") });
    signal.removeEventListener("abort", removed);
    const any = AbortSignal.any([new AbortController().signal, signal]);
    controller.abort();
    controller.abort("again");
    return [heard, signal.aborted, signal.reason.name, signal.reason.message, any.reason === signal.reason];
  },
  () => AbortSignal.abort(new SyntaxError()).throwIfAborted(),
  async () => {
    const signal = AbortSignal.timeout(1);
    await new Promise((resolve) => setTimeout(resolve, 5));
    return signal.reason.name;
  },
  () => {
    const target = new EventTarget();
    const heard = [];
    const listener = (event) => heard.push(event.detail);
    target.addEventListener("x", listener, { once: true });
    target.addEventListener("x", listener);
    target.addEventListener("x", (event) => [event.preventDefault(), event.stopImmediatePropagation()]);
    target.addEventListener("x", () => heard.push("too late"));
    return [target.dispatchEvent(new CustomEvent("x", { detail: 1, cancelable: true })), target.dispatchEvent(new Event("x")), heard];
  },
);

await show(
  "timers",
  () =>
    new Promise((resolve) => {
      const order = [];
      clearTimeout(setTimeout(() => order.push("cleared")));
      clearTimeout(Number(setTimeout(() => order.push("cleared by number"))));
      clearImmediate(setImmediate(() => order.push("cleared immediate")));
      setTimeout((a, b) => queueMicrotask(() => order.push(a + b)), 0, 1, 2);
      const interval = setInterval(() => order.push("tick") === 5 && [clearInterval(interval), setTimeout(resolve, 5, order)], 1);
      queueMicrotask(() => order.push("job"));
    }),
  () => setTimeout("code"),
  () => setInterval(() => {}, 1e6).unref().hasRef(),
);

await show(
  "random",
  () => /^[\da-f]{8}-[\da-f]{4}-4[\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}$/.test(crypto.randomUUID()),
  () => new Set(crypto.getRandomValues(new BigUint64Array(8192))).size,
  () => crypto.getRandomValues(new Uint8Array(65537)),
  () => crypto.getRandomValues(new Float32Array(1)),
  () => new Set(Array.from({ length: 500 }, Math.random).filter((number) => number >= 0 && number < 1)).size,
);

const address = process.env.MOCK;
await show(
  "Headers",
  () => {
    const headers = new Headers({ B: " 1 ", a: 2 });
    headers.append("b", "3");
    headers.append("Set-Cookie", "x");
    headers.append("set-cookie", "y");
    headers.delete("A");
    return [[...new Headers(headers)], headers.get("B"), headers.get("a"), headers.has("b"), headers.getSetCookie()];
  },
  () => new Headers({ "a b": "c" }),
  () => new Headers({ a: "b\r\nc: d" }),
);
await show(
  "bodies",
  async () => {
    const response = Response.json({ a: 1 }, { status: 201 });
    return [response.status, response.ok, [...response.headers], await response.clone().text(), await response.json(), response.bodyUsed];
  },
  async (response = new Response("a")) => [await response.text(), await response.text()],
  async () => {
    const request = new Request(new Request("http://h/a b", { method: "put", body: "é" }), { headers: { x: "y" } });
    return [request.url, request.method, [...request.headers], new Uint8Array(await request.arrayBuffer())];
  },
  () => new Request("http://h", { body: "x" }),
  () => new Response("x", { status: 204 }),
  () => new Response("x", { status: 99 }),
);
const echo = async (...args) => {
  const response = await fetch(...args);
  return [response.status, response.statusText, response.ok, response.headers.get("x-twice"), await response.text()];
};
await show(
  "fetch",
  () => echo(`${address}/a b?c=é#d`),
  () => echo(new URL("/missing", address), { method: "post", body: new URLSearchParams({ a: "b c" }) }),
  () => echo(new Request(address, { method: "PUT", body: Uint8Array.of(0, 65, 66).subarray(1), headers: [["X-Sent", "1"]] })),
  () => echo(address, { method: "HEAD" }),
  () => echo(`${address}/moved`),
  () => Promise.all([1, 2, 3].map((number) => echo(`${address}/${number}`, { method: "POST", body: `text ${number}` }))),
  async () => new TextDecoder().decode((await (await fetch(address)).body.getReader().read()).value),
  () => fetch("/relative"),
  async () => {
    const response = await fetch(`${address}/moved`, { redirect: "manual" });
    return [response.status, response.headers.get("location")];
  },
  () => fetch(`${address}/moved`, { redirect: "error" }),
  async () => (await fetch(address, { redirect: "error" })).status,
  () => fetch(address, { signal: AbortSignal.abort() }),
);

const circular = { name: "a" };
console.log("%s|%d|%i|%f|%j|%o|%c|%%|%s", "s", "4.5", 4.5, "1.5x", { a: 1 }, 1, "css");
console.log("%s", 1n, -0, null, undefined, Symbol("s"), ["it's", 'say "x"\n'], /a/g, new Date(0), "plain");
console.log({ a: { b: { c: { d: 1 } }, list: [[[1]]] }, "odd key": () => {} }, { get g() { return 1; } });
console.log(new Map([["k", circular]]), new Set([1]), new Uint8Array(2), Object.create(null), [], {});
console.log(new (class Point { x = 1; })(), class Shape {}, function named() {});
console.log({ first: "x".repeat(40), second: { inner: "y".repeat(40) } });
console.group("group");
console.info("a\nb");
console.groupEnd();
console.count();
console.count();
console.dir({ a: { b: {} } }, { depth: 0 });
