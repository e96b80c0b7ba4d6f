// The globals of the web platform that the engine lacks.

import { addTimer, removeTimer, type Timer } from "../core/timers.ts";

Object.assign(globalThis, {
  setTimeout: (callback: () => void, delay = 0): Timer => addTimer(callback, delay),
  clearTimeout: removeTimer,
});
