/** @import { Comparison, Layer } from "./types.js" */

/** @param {string} text */
const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/**
 * Returns the test for one word of a filter. A number is matched whole, so that layer.1 is not layer.10.
 * @param {string} word
 * @param {Comparison} comparison
 * @returns {(layer: Layer) => boolean}
 */
function matcherOf(word, { layers, causeNames }) {
  const wholePart = new RegExp(`(^|[./])${literal(word.replace(/^\/|\/$/g, ""))}($|[./])`, "i");
  // A layer can hold a node of the next module, which must not bring it into that one.
  if (layers.some((l) => wholePart.test(l.module))) {
    return (l) => wholePart.test(l.module) || [l.op, l.cause].some((kind) => kind?.toLowerCase() === word);
  }
  const part = new RegExp(
    `${/^\d/.test(word) ? "(?<!\\d)" : ""}${literal(word)}${/\d$/.test(word) ? "(?!\\d)" : ""}`,
    "i",
  );
  return (l) => {
    const flags = l.flags?.map((flag) => flag.kind) ?? [];
    const texts = [l.name, l.op, l.module, l.candidate, causeNames[l.cause ?? ""] ?? "", ...l.nodes, ...flags];
    return texts.some((text) => part.test(text));
  };
}

/**
 * @param {Layer} layer
 * @param {string} module
 */
function isIn(layer, module) {
  const separator = layer.name.includes(`${layer.module}/`) ? "/" : ".";
  return layer.module === module || layer.module.startsWith(module + separator);
}

/**
 * Returns the layers that match every word of the filter, and are in the module if one is named.
 * @param {Comparison} comparison
 * @param {string} filter
 * @param {string} module
 */
export function filterLayers(comparison, filter, module) {
  const words = filter.toLowerCase().match(/\S+/g) ?? [];
  const matchers = words.map((word) => matcherOf(word, comparison));
  return comparison.layers.filter((l) => (!module || isIn(l, module)) && matchers.every((matches) => matches(l)));
}
