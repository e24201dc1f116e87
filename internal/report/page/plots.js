import { chart, scale, svg } from "./dom.js";
import { EXACT, short } from "./format.js";

/** @import { Channels, Histogram, Range } from "./types.js" */

const PLOT = { width: 400, bottom: 80, height: 96 };

/**
 * Returns a small chart with words under its left end, its middle and its right end.
 * @param {string} style
 * @param {string} label
 * @param {[string, string, string]} words
 * @param {SVGElement[]} marks
 */
function plot(style, label, [left, middle, right], marks) {
  const drawing = chart(PLOT.width, PLOT.height, label);
  const y = PLOT.height - 3;
  drawing.classList.add(style);
  drawing.append(
    ...marks,
    svg("text", { y }, left),
    svg("text", { x: PLOT.width / 2, y, "text-anchor": "middle" }, middle),
    svg("text", { x: PLOT.width, y, "text-anchor": "end" }, right),
  );
  return drawing;
}

/**
 * Counts are on a log scale, because the tails decide what a range should be.
 * @param {Histogram} histogram
 * @param {Range} [range]
 */
export function plotHistogram(histogram, range) {
  const lo = Math.min(histogram.lo, range?.lo ?? Infinity);
  const hi = Math.max(histogram.hi, range?.hi ?? -Infinity);
  const x = scale(lo, hi, 1, PLOT.width - 1);
  const y = scale(0, Math.log1p(Math.max(...histogram.counts)), PLOT.bottom, 6);
  const bin = (histogram.hi - histogram.lo) / histogram.counts.length;
  const marks = histogram.counts.map((count, i) => {
    const from = histogram.lo + i * bin;
    const clipped = range && (from + bin / 2 < range.lo || from + bin / 2 > range.hi);
    const top = y(Math.log1p(count));
    const box = { x: x(from), width: Math.max(x(from + bin) - x(from) - 1, 0.6), y: top, height: PLOT.bottom - top };
    const title = svg("title", {}, `${short(from)} to ${short(from + bin)}: ${count}`);
    return svg("rect", { class: `bar ${clipped ? "clipping" : "rounding"}`, ...box }, title);
  });
  if (range) {
    const width = x(range.hi) - x(range.lo);
    marks.unshift(svg("rect", { class: "range", x: x(range.lo), width, y: 1, height: PLOT.bottom - 1 }));
  }
  const caption = range ? "counts on a log scale; the box is the range" : "counts on a log scale";
  return plot("histogram", "Histogram of the values", [short(lo), caption, short(hi)], marks);
}

/** @param {Channels} channels */
export function plotChannels({ lo, hi, wide, group, count }) {
  const y = scale(Math.min(...lo, 0), Math.max(...hi, 0), PLOT.bottom, 2);
  const step = PLOT.width / lo.length;
  const marks = lo.map((least, i) => {
    const most = hi[i] ?? least;
    const style = wide.some((channel) => Math.floor(channel / group) === i) ? "harm" : "total";
    const box = { x: i * step, width: 0.8 * step, y: y(most), height: Math.max(y(least) - y(most), 1) };
    const name = group > 1 ? `Channels ${i * group} to ${Math.min((i + 1) * group, count) - 1}` : `Channel ${i}`;
    return svg(
      "rect",
      { class: `bar ${style}`, ...box },
      svg("title", {}, `${name}: ${short(least)} to ${short(most)}`),
    );
  });
  const caption = `the values by channel, from ${short(Math.min(...lo))} to ${short(Math.max(...hi))}`;
  return plot("channels", "Range of each channel", ["0", caption, String(count - 1)], marks);
}

/** @param {number[]} sqnrs */
export function plotWeights(sqnrs) {
  const hi = 10 * Math.ceil(Math.max(...sqnrs.filter((v) => v < EXACT), 10) / 10);
  const x = scale(-0.5, sqnrs.length - 0.5, 40, PLOT.width);
  const y = scale(0, hi, PLOT.bottom - 4, 8);
  const d = sqnrs.map((v, i) => `M${x(i)} ${y(Math.max(Math.min(v, hi), 0))}h0`).join("");
  const grid = [0, hi].flatMap((v) => [
    svg("line", { class: "grid", x1: 40, x2: PLOT.width, y1: y(v), y2: y(v) }),
    svg("text", { y: y(v) + 4 }, `${v} dB`),
  ]);
  const dots = svg("path", { class: "dots weights", "stroke-width": sqnrs.length > 64 ? 3 : 5, d });
  return plot("weight", "SQNR of the weights by channel", ["", "SQNR by channel", ""], [...grid, dots]);
}
