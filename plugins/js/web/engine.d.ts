// The globals of the web platform that the engine has itself.

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
}

declare function atob(text: string): string;
declare function btoa(text: string): string;
declare function queueMicrotask(callback: () => void): void;
