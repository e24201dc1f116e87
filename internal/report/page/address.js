// What the reader has chosen lives in the address, so that it can be sent to someone and Back undoes it.

/**
 * @typedef {object} View
 * @property {string} layer The selected layer's id.
 * @property {string} filter
 * @property {string} module
 * @property {string} sort A column's key, after a minus sign for falling order.
 */

/** @returns {View} */
export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const field = (/** @type {string} */ name) => fields.get(name) ?? "";
  return { layer: field("layer"), filter: field("filter"), module: field("module"), sort: field("sort") };
}

/**
 * Returns the address of the current view after a change.
 * @param {Partial<View>} change
 */
export function addressWith(change) {
  const fields = Object.entries({ ...currentView(), ...change }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

let lastGesture = "";
addEventListener("popstate", () => {
  lastGesture = "";
});

/**
 * Changes the address. Changes in a row by one gesture, such as typing, are one step of the history.
 * @param {Partial<View>} change
 */
export function recordView(change, gesture = "") {
  const address = addressWith(change);
  if (gesture && gesture === lastGesture) history.replaceState(null, "", address);
  else if (address !== location.hash) history.pushState(null, "", address);
  lastGesture = gesture;
}

/**
 * Reports whether a click asks for a link in a new tab or window, which is the browser's job.
 * @param {MouseEvent} event
 */
export function opensElsewhere(event) {
  return event.ctrlKey || event.metaKey || event.shiftKey;
}
