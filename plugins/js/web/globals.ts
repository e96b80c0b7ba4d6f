// The globals of the web platform that the engine lacks, except for those of network.ts. None reaches outside the guest.

import { native } from "../core/native.ts";
import { structuredClone } from "./clone.ts";
import { console } from "./console.ts";
import { TextDecoder, TextEncoder } from "./encoding.ts";
import { AbortController, AbortSignal, CustomEvent, Event, EventTarget } from "./events.ts";
import { installGlobals } from "./install.ts";
import { crypto, random } from "./random.ts";
import { clearTimeout, queueMicrotask, setImmediate, setInterval, setTimeout } from "./timers.ts";
import { URL, URLSearchParams } from "./url.ts";

// The engine's own counts from when the snapshot was made, which a replay on another node would not share.
const performance = {
  now: (): number => native.now(),
  get timeOrigin(): number {
    return Date.now() - native.now();
  },
};

Math.random = random;

installGlobals({
  AbortController,
  AbortSignal,
  clearImmediate: clearTimeout,
  clearInterval: clearTimeout,
  clearTimeout,
  console,
  crypto,
  CustomEvent,
  Event,
  EventTarget,
  navigator: { userAgent: "meshlite" },
  performance,
  queueMicrotask,
  self: globalThis,
  setImmediate,
  setInterval,
  setTimeout,
  structuredClone,
  TextDecoder,
  TextEncoder,
  URL,
  URLSearchParams,
});
