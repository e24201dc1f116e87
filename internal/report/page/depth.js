import { chart, scale, svg } from "./dom.js";
import { percent } from "./format.js";

/** @import { Layer } from "./types.js" */
/** @typedef {"sqnr_db" | "local_sqnr_db" | "weight_sqnr_db"} Series */

// Above this an error is that of float arithmetic, and would only squeeze the rest of the chart.
const CLEAN_SQNR = 90;
const DEPTH = { left: 50, top: 8, bottom: 140, sharesTop: 156, sharesBottom: 196, height: 214 };

/** The chart of every layer's SQNR, above its share of the outputs' error. */
export class DepthChart {
  /** @type {Layer[]} */
  #layers = [];
  /** @type {Layer | undefined} */
  #picked;
  #joined = true;
  #width = 0;
  #cursor = svg("g");
  #box;
  #pick;

  /**
   * @param {HTMLElement} box
   * @param {(layer: Layer) => void} pick
   */
  constructor(box, pick) {
    this.#box = box;
    this.#pick = pick;
    addEventListener("resize", () => this.#draw());
  }

  /**
   * @param {Layer[]} layers
   * @param {boolean} joined Whether they are in the model's order, so that a line through them means something.
   */
  show(layers, joined) {
    this.#layers = layers;
    this.#joined = joined;
    this.#draw();
  }

  /** @param {Layer | undefined} layer */
  mark(layer) {
    this.#picked = layer;
    this.#pointAt(layer);
  }

  get #step() {
    return (this.#width - DEPTH.left) / Math.max(this.#layers.length, 1);
  }

  /** @param {number} index */
  #x(index) {
    return DEPTH.left + (index + 0.5) * this.#step;
  }

  #draw() {
    this.#width = this.#box.clientWidth;
    const drawing = chart(this.#width, DEPTH.height, `SQNR and share of the error of ${this.#layers.length} layers`);
    drawing.append(...this.#sqnrs(), ...this.#shares(), this.#cursor);
    const under = (/** @type {MouseEvent} */ event) =>
      this.#layers[Math.floor((event.clientX - drawing.getBoundingClientRect().left - DEPTH.left) / this.#step)];
    drawing.onmousemove = (event) => this.#pointAt(under(event));
    drawing.onmouseleave = () => this.#pointAt(this.#picked);
    drawing.onclick = (event) => {
      const layer = under(event);
      if (layer) this.#pick(layer);
    };
    this.#box.replaceChildren(drawing);
    this.#pointAt(this.#picked);
  }

  #sqnrs() {
    const figures = this.#layers.flatMap((l) => [l.sqnr_db, l.local_sqnr_db, l.weight_sqnr_db]);
    const noisy = figures.filter((v) => v !== null).filter((v) => v < CLEAN_SQNR);
    const lo = 10 * Math.floor(noisy.reduce((a, b) => Math.min(a, b), 10) / 10);
    const hi = 10 * Math.ceil(noisy.reduce((a, b) => Math.max(a, b), 30) / 10);
    const y = scale(lo, hi, DEPTH.bottom, DEPTH.top);
    const parts = [];
    for (let v = lo; v <= hi; v += 10 * Math.ceil((hi - lo) / 70)) parts.push(...this.#gridLine(y(v), `${v} dB`));

    const points = (/** @type {Series} */ series, /** @type {number} */ limit) =>
      this.#layers.flatMap(({ [series]: v }, i) =>
        v === null || v > limit ? [] : `${this.#x(i)} ${y(Math.min(v, hi))}`,
      );
    const dots = (/** @type {string} */ style, /** @type {Series} */ series) => {
      const d = points(series, hi).reduce((path, point) => `${path}M${point}h0`, "");
      return svg("path", { class: `dots ${style}`, "stroke-width": Math.min(7, Math.max(3, this.#step)), d });
    };
    const line = points("sqnr_db", Infinity);
    const joined = this.#joined && line.length > 1;
    const total = joined ? svg("path", { class: "line total", d: `M${line.join("L")}` }) : dots("total", "sqnr_db");
    return [...parts, total, dots("weights", "weight_sqnr_db"), dots("own", "local_sqnr_db")];
  }

  #shares() {
    const most = this.#layers.reduce((share, l) => Math.max(share, l.output_share ?? 0), 0);
    if (!most) return [];
    const y = scale(0, most, DEPTH.sharesBottom, DEPTH.sharesTop);
    const width = Math.min(24, Math.max(2, this.#step - 2));
    const bars = this.#layers.map(
      (l, i) => `M${this.#x(i) - width / 2} ${y(0)}V${y(l.output_share ?? 0)}h${width}V${y(0)}`,
    );
    const grid = [...this.#gridLine(y(0), "0%"), ...this.#gridLine(y(most), percent(most))];
    return [...grid, svg("path", { class: "bar harm", d: bars.join("") })];
  }

  /**
   * @param {number} y
   * @param {string} label
   */
  #gridLine(y, label) {
    return [
      svg("line", { class: "grid", x1: DEPTH.left, x2: this.#width, y1: y, y2: y }),
      svg("text", { x: DEPTH.left - 6, y: y + 4, "text-anchor": "end" }, label),
    ];
  }

  /** @param {Layer | undefined} layer */
  #pointAt(layer) {
    this.#cursor.replaceChildren();
    if (!layer || !this.#layers.includes(layer)) return;
    const x = this.#x(this.#layers.indexOf(layer));
    const label = svg("text", { y: DEPTH.height - 3 }, layer.name);
    this.#cursor.append(svg("line", { class: "cursor", x1: x, x2: x, y1: DEPTH.top, y2: DEPTH.sharesBottom }), label);
    const length = label.getComputedTextLength();
    label.setAttribute("x", String(Math.min(Math.max(x - length / 2, 0), this.#width - length)));
  }
}
