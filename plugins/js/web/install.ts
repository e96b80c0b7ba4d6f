/** Makes globals, which are not enumerable, as the engine's own are not. */
export function installGlobals(globals: Record<string, unknown>): void {
  for (const [name, value] of Object.entries(globals)) {
    // The bundler renames a class whose name the author's code uses as a global.
    if (typeof value === "function") {
      Object.defineProperty(value, "name", { value: name });
    }
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}
