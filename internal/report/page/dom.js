// Names come from a model, so they only ever enter a page as text nodes and attribute values.

/** @typedef {Record<string, string | number>} Attributes */
/** @typedef {Node | string} Child */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Returns an empty chart, which a screen reader announces by its label.
 * @param {number} width
 * @param {number} height
 * @param {string} label
 */
export function chart(width, height, label) {
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label });
}

/**
 * Returns the function that maps one interval onto another.
 * @param {number} lo
 * @param {number} hi
 * @param {number} from
 * @param {number} to
 * @returns {(value: number) => number}
 */
export function scale(lo, hi, from, to) {
  return (value) => from + ((value - lo) / (hi - lo || 1)) * (to - from);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** Returns what qtool wrote into the page for its script. */
export function pageData() {
  return JSON.parse(byId("data").textContent);
}
