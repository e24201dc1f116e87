import { enableCopying } from "./copy.js";
import { byId, chart, html, pageData, scale, svg } from "./dom.js";
import { decibels, short } from "./format.js";

/** @import { Trial, Tuning } from "./types.js" */

const SCATTER = { left: 56, right: 30, top: 10, bottom: 270, height: 292 };
// A number is left out where it would run into another that is this near, in pixels.
const LABEL_ROOM = 15;
const FATES = { written: "written", kept: "kept", other: "not kept" };

/** @type {Tuning} */
const tuning = pageData();

/** @param {number | null} speedup */
const times = (speedup) => (speedup === null ? "–" : `${short(speedup)}×`);

/** @param {number} bytes */
const size = (bytes) => (bytes < 1e6 ? `${short(bytes / 1e3)} kB` : `${short(bytes / 1e6)} MB`);

/** @param {Trial} trial */
function fateOf(trial) {
  if (!trial.kept) return "other";
  return trial === tuning.trials.findLast((t) => t.kept) ? "written" : "kept";
}

/**
 * Returns an axis with round ticks that holds the values with room to spare.
 * @param {number[]} values
 * @param {number} leastMargin Keeps a trifling difference from filling the chart.
 */
function axisFor(values, leastMargin) {
  const margin = Math.max((Math.max(...values) - Math.min(...values)) / 10, leastMargin);
  const [lo, hi] = [Math.min(...values) - margin, Math.max(...values) + margin];
  const decade = 10 ** Math.floor(Math.log10((hi - lo) / 5));
  const step = decade * ([1, 2, 5].find((factor) => (hi - lo) / (factor * decade) <= 5) ?? 10);
  const ticks = [];
  for (let i = Math.ceil(lo / step); i * step <= hi; i++) ticks.push(i * step);
  return { lo, hi, ticks };
}

/**
 * Draws the trials, with the one that was written on top.
 * @param {(trial: Trial) => { x: number, y: number }} place
 */
function drawTrials(place) {
  /** @type {{ x: number, y: number }[]} */
  const labelled = [];
  const byFate = Object.keys(FATES).flatMap((fate) => tuning.trials.filter((trial) => fateOf(trial) === fate));
  const points = byFate.map((trial) => {
    const { x, y } = place(trial);
    const number = tuning.trials.indexOf(trial) + 1;
    const title = svg(
      "title",
      {},
      `${number}. ${trial.change}: ${decibels(trial.sqnr_db)}, ${times(trial.speedup)}, ${size(trial.bytes)}`,
    );
    const point = svg(
      "g",
      { class: `point ${fateOf(trial)}` },
      title,
      svg("circle", { cx: x, cy: y, r: trial.kept ? 6 : 4 }),
    );
    if (labelled.every((other) => Math.hypot(other.x - x, other.y - y) > LABEL_ROOM)) {
      labelled.push({ x, y });
      point.append(
        svg("text", { x: x + 9, y: y + 4 }, fateOf(trial) === "written" ? `${number}, written` : String(number)),
      );
    }
    return point;
  });
  return points.reverse();
}

/**
 * @param {HTMLElement} box
 * @param {(trial: Trial) => number} value
 * @param {(value: number) => string} show
 */
function drawScatter(box, value, show) {
  const { trials, target } = tuning;
  const [width, right] = [box.clientWidth, box.clientWidth - SCATTER.right];
  const across = axisFor(trials.map(value), Math.max(...trials.map(value), 1) / 20);
  const up = axisFor([...trials.map((trial) => trial.sqnr_db), ...(target === null ? [] : [target])], 1);
  const x = scale(across.lo, across.hi, SCATTER.left, right);
  const y = scale(up.lo, up.hi, SCATTER.bottom, SCATTER.top);
  const level = (/** @type {string} */ style, /** @type {number} */ sqnr) =>
    svg("line", { class: style, x1: SCATTER.left, x2: right, y1: y(sqnr), y2: y(sqnr) });
  const drawing = chart(width, SCATTER.height, `SQNR against ${box.id} of each model in the table`);
  for (const v of up.ticks) {
    drawing.append(
      level("grid", v),
      svg("text", { x: SCATTER.left - 6, y: y(v) + 4, "text-anchor": "end" }, `${short(v)} dB`),
    );
  }
  for (const v of across.ticks) {
    drawing.append(
      svg("line", { class: "grid", x1: x(v), x2: x(v), y1: SCATTER.top, y2: SCATTER.bottom }),
      svg("text", { x: x(v), y: SCATTER.height - 5, "text-anchor": "middle" }, show(v)),
    );
  }
  if (target !== null)
    drawing.append(level("cursor", target), svg("text", { x: SCATTER.left + 4, y: y(target) - 4 }, "target"));
  drawing.append(...drawTrials((trial) => ({ x: x(value(trial)), y: y(trial.sqnr_db) })));
  box.replaceChildren(drawing);
}

function drawCharts() {
  drawScatter(byId("size"), (trial) => trial.bytes, size);
  if (tuning.trials.some((trial) => trial.speedup === null)) {
    byId("speed").replaceChildren("The costs of this target were never measured, so there is no estimate.");
  } else {
    drawScatter(byId("speed"), (trial) => Number(trial.speedup), times);
  }
}

function listTrials() {
  /** @type {[title: string, style: string, content: (trial: Trial) => (Node | string)[]][]} */
  const columns = [
    ["#", "number", (t) => [String(tuning.trials.indexOf(t) + 1)]],
    ["Change", "name", (t) => [t.change]],
    ["SQNR", "number", (t) => [decibels(t.sqnr_db)]],
    ["Speed against float", "number", (t) => [times(t.speedup)]],
    ["Size", "number", (t) => [size(t.bytes)]],
    ["Result", "", (t) => [html("i", { class: fateOf(t) }), FATES[fateOf(t)]]],
  ];
  if (tuning.trials.some((t) => t.accuracy_drop !== null)) {
    columns.splice(3, 0, ["Top-1 drop, points", "number", (t) => [t.accuracy_drop?.toFixed(1) ?? ""]]);
  }
  const heads = columns.map(([title, style]) => html("th", { class: style }, title));
  const rows = tuning.trials.map((trial) => {
    const cells = columns.map(([, style, content]) => html("td", { class: style }, ...content(trial)));
    return html("tr", { class: fateOf(trial) === "written" ? "picked" : "" }, ...cells);
  });
  byId("trials").append(html("thead", {}, html("tr", {}, ...heads)), html("tbody", {}, ...rows));
}

enableCopying();
listTrials();
drawCharts();
addEventListener("resize", drawCharts);
