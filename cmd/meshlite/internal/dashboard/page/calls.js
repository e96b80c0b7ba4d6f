// The latest entries of the journal.

import { api } from "./api.js";
import { address, badge, find, showRows } from "./dom.js";
import { duration, size } from "./format.js";

/** @type {() => boolean} */
const failedOnly = () => /** @type {HTMLInputElement} */ (find("#failed-only")).checked;

/** @type {(call: CallRecord) => string} */
const caller = (call) => (call.onBehalfOf ? `${call.caller} for ${call.onBehalfOf}` : call.caller);

/** @type {(call: CallRecord) => string} */
function failure({ error = "", outcome, rpcCode }) {
  const code = outcome ?? rpcCode;
  return code ? `${error} (${code})` : error;
}

/** @type {() => Promise<void>} */
export async function showCalls() {
  /** @type {CallRecord[]} */
  const calls = (await api(`calls?status=${failedOnly() ? "failed" : ""}`)) ?? [];
  showRows("#calls", calls.toReversed().map((call) => ({
    key: String(call.sequence),
    cells: [
      new Date(call.time).toLocaleTimeString(), caller(call), address(call.address), badge(call.status), duration(call.duration),
      size(call.requestBytes), size(call.resultBytes), String(call.attempts), failure(call),
    ],
  })));
}
