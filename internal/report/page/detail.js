import { addressWith } from "./address.js";
import { html } from "./dom.js";
import { decibels, EXACT, percent, sampleName, short } from "./format.js";
import { plotChannels, plotHistogram, plotWeights } from "./plots.js";

/** @import { Channels, Comparison, Layer, Metrics, Range, Weight } from "./types.js" */

const NAMED_CHANNELS = 8;

/** @type {Record<string, string>} */
const REMEDIES = {
  weights: "Most of its error is from rounding its weights. Scales per channel, more bits or GPTQ rounding would help.",
  rounding: "Most of its error is from a range that is wide for most of the values. Float or 16 bits would help.",
  clipping: "Most of its error is from values outside a range. A wider range or more calibration data would help.",
  other: "Nothing in it is quantized, and yet its result differs.",
};

/** @param {string} text */
const note = (text) => html("p", { class: "muted" }, text);

/**
 * Returns a link that selects a layer, and keeps the filter and the order.
 * @param {Layer} layer
 */
export function linkTo(layer) {
  const breakable = layer.name.split(/(?=\/)/).flatMap((part) => [html("wbr"), part]);
  return html("a", { class: "name", href: addressWith({ layer: layer.id }) }, ...breakable.slice(1));
}

/** @param {Layer} layer */
function describeTrade(layer) {
  /** @type {[number | null, string][]} */
  const shares = [
    [layer.output_share, "of the error"],
    [layer.time_share, "of the time"],
    [layer.bytes_share, "of the bytes"],
  ];
  const known = shares.filter(([share]) => share !== null);
  return html(
    "div",
    { class: "trade" },
    ...known.map(([share, of]) => html("div", {}, html("b", {}, percent(share)), of)),
  );
}

/**
 * @param {Layer} layer
 * @param {Comparison} comparison
 */
function describeCauses({ cause, causes }, { causeNames }) {
  if (!cause || !causes) return [];
  const entries = Object.entries(causes)
    .filter(([, share]) => share >= 0.005)
    .map(([name, share]) =>
      html("span", {}, html("i", { class: name }), `${causeNames[name]} ${Math.round(100 * share)}%`),
    );
  return [html("p", {}, REMEDIES[cause] ?? ""), html("p", { class: "legend" }, ...entries)];
}

/**
 * @param {string} title
 * @param {Metrics | null} m
 */
function describeError(title, m) {
  if (!m) return [];
  const rest = `cosine ${m.cosine.toFixed(5)}, MSE ${short(m.mse)}, max error ${short(m.max_error)}, worst on ${sampleName(m.worst_sample)}`;
  const figures = m.sqnr_db >= EXACT ? "" : html("span", { class: "muted" }, ` (${rest})`);
  return [html("p", {}, html("b", {}, `${title}: ${decibels(m.sqnr_db)}`), figures)];
}

/**
 * @param {string} title
 * @param {(Layer | string)[]} neighbours Layers, or the names of values that no layer of the report computes.
 */
function listNeighbours(title, neighbours) {
  const items = neighbours.map((n) => {
    if (typeof n === "string") return html("li", { class: "name" }, n);
    const share = n.output_share === null ? "" : `${percent(n.output_share)} of the error`;
    return html("li", {}, linkTo(n), html("span", { class: "muted" }, share));
  });
  return items.length ? [html("h4", {}, title), html("ul", { class: "neighbours" }, ...items)] : [];
}

/**
 * @param {string} tensor
 * @param {Channels | undefined} channels
 */
function describeChannels(tensor, channels) {
  if (!channels) return [];
  const { wide, count, usual } = channels;
  const named = wide.slice(0, NAMED_CHANNELS).join(", ") + (wide.length > NAMED_CHANNELS ? " and more" : "");
  const sentence =
    `In ${tensor}, ${wide.length} of ${count} channels ${wide.length > 1 ? "reach" : "reaches"} far beyond the others, ` +
    `most of which stay within ±${short(usual)}: ${named}. One range for all leaves the others few steps.`;
  return [html("p", { class: "finding" }, sentence), plotChannels(channels)];
}

/** @param {Range} range */
function describeRange(range) {
  const subject = range.inside ? "a value inside it" : `its ${range.place}`;
  const leaves = (/** @type {string} */ cause, /** @type {number} */ sqnr) =>
    sqnr >= EXACT ? `${cause} takes nothing.` : `${cause} alone leaves ${decibels(sqnr)}.`;
  const values = `${range.tensor}${range.rescaled ? ", with its channels rescaled," : ""} runs from ${short(range.min)} to ${short(range.max)}.`;
  return [
    html("h4", {}, `Range of ${subject}: ${short(range.lo)} to ${short(range.hi)} in ${range.type}`),
    note(`${values} ${leaves("Rounding", range.rounding_sqnr_db)} ${leaves("Clipping", range.clipping_sqnr_db)}`),
    ...(range.histogram ? [plotHistogram(range.histogram, range)] : []),
    ...describeChannels("this value", range.channels),
  ];
}

/**
 * A layer that finds its range on every run has none to show, but its input's channels still explain its error.
 * @param {Layer} layer
 * @param {Layer[]} producers
 */
function describeValues(layer, producers) {
  const dynamic = !layer.ranges && layer.cause === "rounding";
  return [
    ...(layer.ranges ?? []).flatMap(describeRange),
    ...(dynamic ? producers.flatMap((p) => describeChannels("its input", p.channels)) : []),
    ...(layer.histogram ? [html("h4", {}, "Values of its result"), plotHistogram(layer.histogram)] : []),
    ...describeChannels("its result", layer.channels),
  ];
}

/** @param {Weight | null} w */
function describeWeight(w) {
  if (!w) return [];
  const stored = w.granularity ? `${w.type} per ${w.granularity}` : w.type;
  const heading = html("h4", {}, `Weights: ${decibels(w.sqnr_db)} in ${stored}`);
  if (w.sqnr_db >= EXACT) return [heading];
  const worst = note(`The worst channel is ${w.worst_channel}, at ${decibels(w.worst_channel_sqnr_db)}.`);
  return [heading, worst, ...(w.channel_sqnr_db ? [plotWeights(w.channel_sqnr_db)] : [])];
}

/**
 * Returns everything that is known of a layer.
 * @param {Layer} layer
 * @param {Comparison} comparison
 */
export function describeLayer(layer, comparison) {
  const before = layer.reads.map((tensor) => comparison.layers.find((l) => l.tensor === tensor) ?? tensor);
  const after = comparison.layers.filter((l) => l.reads.includes(layer.tensor));
  const producers = before.filter((l) => typeof l !== "string");
  return [
    html("h3", { class: "name" }, layer.name),
    note([layer.op, layer.module, layer.subgraph].filter(Boolean).join(" in ")),
    describeTrade(layer),
    ...(layer.never_ran ? [note("No sample entered its branch.")] : []),
    ...describeCauses(layer, comparison),
    ...(layer.flags ?? []).map((flag) => html("p", { class: "finding" }, `It ${flag.message}.`)),
    ...describeError("Own", layer.local),
    ...describeError("So far", layer.accumulated),
    ...(layer.inputs ?? []).map((input) => note(`Input ${input.tensor}: ${decibels(input.sqnr_db)}`)),
    ...describeValues(layer, producers),
    ...describeWeight(layer.weight),
    ...listNeighbours("It reads", before),
    ...listNeighbours("It is read by", after),
    html("h4", {}, "Its nodes"),
    note(layer.nodes.join(", ")),
  ];
}
