// Plots rate and latency, from how the node's counters grow between refreshes.

import { find, svg } from "./dom.js";
import { duration, number } from "./format.js";

/** @typedef {{at: number, calls: number, failed: number, time: number, buckets: number[]}} Totals */
/** @typedef {{at: number, rate: number, failed: number, mean: number, slow: number}} Sample */

const span = 60_000; // milliseconds shown

/** @type {Totals | undefined} */
let last;
/** @type {Sample[]} */
let samples = [];

/** @type {(metrics: Metrics) => void} */
export function drawPlots(metrics) {
  const now = total(metrics);
  if (!last || now.calls < last.calls) last = now;
  if (now.at - last.at > 500) {
    samples = [...samples.filter((sample) => now.at - sample.at < span), sample(last, now, metrics.latencyBounds)];
    last = now;
  }
  plot("#rate", number, { bad: (s) => s.failed, first: (s) => s.rate });
  plot("#latency", duration, { second: (s) => s.slow, first: (s) => s.mean });
}

/** @type {(metrics: Metrics) => Totals} */
function total({ sources, latencyBounds }) {
  const sum = { at: performance.now(), calls: 0, failed: 0, time: 0, buckets: Array(latencyBounds.length + 1).fill(0) };
  for (const source of sources ?? []) {
    for (const [status, count] of Object.entries(source.calls)) {
      sum.calls += count;
      if (status !== "ok") sum.failed += count;
    }
    sum.time += source.time;
    source.latency.forEach((count, i) => (sum.buckets[i] += count));
  }
  return sum;
}

/** @type {(before: Totals, now: Totals, bounds: number[]) => Sample} */
function sample(before, now, bounds) {
  const seconds = (now.at - before.at) / 1000;
  const calls = now.calls - before.calls;
  const buckets = now.buckets.map((count, i) => count - before.buckets[i]);
  return {
    at: now.at, rate: calls / seconds, failed: (now.failed - before.failed) / seconds,
    mean: calls && (now.time - before.time) / calls, slow: calls && quantile(buckets, bounds, 0.95 * calls),
  };
}

/** Estimates the value of a rank, taking each bucket's calls as evenly spread. @type {(buckets: number[], bounds: number[], rank: number) => number} */
function quantile(buckets, bounds, rank) {
  for (const [i, upper] of bounds.entries()) {
    const lower = bounds[i - 1] ?? 0;
    if (rank <= buckets[i]) return lower + (upper - lower) * rank / buckets[i];
    rank -= buckets[i];
  }
  return bounds[bounds.length - 1];
}

/** @type {(selector: string, label: (value: number) => string, series: Record<string, (sample: Sample) => number>) => void} */
function plot(selector, label, series) {
  const canvas = find(selector);
  const { width, height } = canvas.getBoundingClientRect();
  const [left, top, bottom] = [52, 8, height - 20];
  const peak = Math.max(...Object.values(series).flatMap((value) => samples.map(value)), 1);
  const decade = 10 ** Math.floor(Math.log10(peak));
  const ceiling = decade * ([1, 2, 4, 6, 8].find((step) => step * decade >= peak) ?? 10);
  /** @type {(value: number) => number} */
  const y = (value) => bottom - (bottom - top) * value / ceiling;
  /** @type {(sample: Sample) => number} */
  const x = ({ at }) => width - (width - left) * ((last?.at ?? at) - at) / span;

  canvas.replaceChildren(
    ...[0, ceiling / 2, ceiling].flatMap((value) => [
      svg("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, value && peak > 1 ? label(value) : value ? "" : "0"),
    ]),
    svg("text", { x: left, y: height - 2 }, "a minute ago"),
    svg("text", { x: width, y: height - 2, "text-anchor": "end" }, "now"),
    ...Object.entries(series).map(([tone, value]) => svg("polyline", { class: tone, points: samples.map((s) => `${x(s)},${y(value(s))}`).join(" ") })),
  );
}
