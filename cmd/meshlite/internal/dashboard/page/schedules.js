// The schedules, those that are failing first.

import { address, badge, html, moment, showRows } from "./dom.js";
import { elapsed, number } from "./format.js";

/** @type {(state: State) => void} */
export function showSchedules({ now, status }) {
  const schedules = (status.schedules ?? []).toSorted((a, b) => Number(!a.error) - Number(!b.error));
  showRows("#schedule-table", schedules.map((schedule) => ({
    key: schedule.name,
    cells: [
      address(schedule.name), badge(schedule.error ? "failing" : "ok"), schedule.when,
      html("span", {}, address(schedule.call), html("small", { class: "muted" }, ` as ${schedule.as}`)),
      moment(schedule.lastTick), nextTick(schedule.nextTick, now), number(schedule.skipped), lastTask(schedule),
    ],
  })));
}

/** @type {(tick: string, now: string) => HTMLElement} */
function nextTick(tick, now) {
  const wait = Date.parse(tick) > Date.parse(now) ? `in ${elapsed(now, tick)}` : `${elapsed(tick, now)} late`;
  return html("span", {}, moment(tick), html("small", { class: "muted" }, ` ${wait}`));
}

/** @type {(schedule: Schedule) => HTMLElement} */
const lastTask = ({ lastTask: id, error }) =>
  html("div", {}, id ? html("a", { href: `#tasks?task=${encodeURIComponent(id)}` }, address(id)) : "", error ? html("div", { class: "error" }, error) : "");
