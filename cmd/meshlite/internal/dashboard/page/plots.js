// Plots rate and latency, from how the node's counters grow between refreshes.

import { find, svg } from "./dom.js";
import { duration, number } from "./format.js";

/** @typedef {{at: number, started: string, failed: number, buckets: DurationBucket[]}} Totals */
/** The calls that ended in so many seconds up to a time. @typedef {{at: number, seconds: number, failed: number, buckets: DurationBucket[]}} Sample */

const span = 60_000; // milliseconds shown

/** @type {Totals | undefined} */
let last;
/** @type {Sample[]} */
let samples = [];

/** Notes the node's counters, whichever view is shown. @type {(state: State) => void} */
export function sampleMetrics({ now, status, metrics }) {
  const counts = (metrics.sources ?? []).flatMap((source) => Object.entries(source.calls));
  const failed = sum(counts.map(([outcome, count]) => (outcome === "ok" ? 0 : count)));
  const totals = { at: Date.parse(now), started: status.started, failed, buckets: metrics.durations };
  if (!last || last.started !== totals.started || totals.at < last.at) last = totals;
  if (totals.at - last.at < 500) return;
  samples = [...samples.filter((sample) => totals.at - sample.at < span), difference(last, totals)];
  last = totals;
}

/** @type {(values: number[]) => number} */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @type {(buckets: DurationBucket[]) => number} */
const callsIn = (buckets) => sum(buckets.map((bucket) => bucket.calls));

/** @type {(before: Totals, now: Totals) => Sample} */
function difference(before, now) {
  const earlier = new Map(before.buckets.map((bucket) => [bucket.min, bucket]));
  const buckets = now.buckets.map(({ min, calls, time }) => {
    const old = earlier.get(min) ?? { calls: 0, time: 0 };
    return { min, calls: calls - old.calls, time: time - old.time };
  });
  return { at: now.at, seconds: (now.at - before.at) / 1000, failed: now.failed - before.failed, buckets: buckets.filter((bucket) => bucket.calls) };
}

/** Gives the mean of the bucket that has the 95th percentile, or NaN with no calls. @type {(buckets: DurationBucket[]) => number} */
function percentile95(buckets) {
  let rank = 0.95 * callsIn(buckets);
  for (const { calls, time } of buckets.toSorted((a, b) => a.min - b.min)) {
    rank -= calls;
    if (rank <= 0) return time / calls;
  }
  return NaN;
}

/** Gives the 95th percentile of the calls in the plot, or NaN. @type {() => number} */
export const recentPercentile95 = () => percentile95(samples.flatMap((sample) => sample.buckets));

/** @type {() => void} */
export function drawPlots() {
  plot("#rate", number, 2, {
    bad: (s) => s.failed / s.seconds || NaN,
    first: (s) => callsIn(s.buckets) / s.seconds,
  });
  plot("#latency", duration, 1e6, {
    second: (s) => percentile95(s.buckets),
    first: (s) => sum(s.buckets.map((bucket) => bucket.time)) / callsIn(s.buckets),
  });
}

/**
 * @param {string} selector
 * @param {(value: number) => string} label
 * @param {number} leastCeiling
 * @param {Record<string, (sample: Sample) => number>} series by tone. NaN leaves a gap
 */
function plot(selector, label, leastCeiling, series) {
  const canvas = find(selector);
  const { width, height } = canvas.getBoundingClientRect();
  const [left, right, top, bottom] = [52, width - 3, 8, height - 20];
  const peak = Math.max(...Object.values(series).flatMap((value) => samples.map((sample) => value(sample) || 0)), leastCeiling);
  const decade = 10 ** Math.floor(Math.log10(peak));
  const ceiling = decade * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * decade >= peak) ?? 10);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - (bottom - top) * value / ceiling;
  /** @type {(sample: Sample) => number} */
  const x = ({ at }) => right - (right - left) * ((last?.at ?? at) - at) / span;
  /** @type {(tone: string, value: (sample: Sample) => number) => SVGElement[]} */
  const curve = (tone, value) => {
    const known = samples.map((sample) => !Number.isNaN(value(sample)));
    const moves = samples.map((sample, i) => (known[i] ? `${known[i - 1] ? "L" : "M"}${x(sample)},${y(value(sample))}` : ""));
    const alone = samples.filter((_, i) => known[i] && !known[i - 1] && !known[i + 1]);
    return [svg("path", { class: tone, d: moves.join("") }), ...alone.map((sample) => svg("circle", { class: tone, cx: x(sample), cy: y(value(sample)), r: 3 }))];
  };

  canvas.replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap((value) => [
      svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value ? label(value) : "0"),
    ]),
    svg("text", { x: left, y: height - 2 }, "a minute ago"),
    svg("text", { x: right, y: height - 2, "text-anchor": "end" }, "now"),
    ...Object.entries(series).flatMap(([tone, value]) => curve(tone, value)),
  );
}
