/** @typedef {number | null | undefined} Figure */

/** The SQNR that stands for identical tensors. */
export const EXACT = 200;
const MISSING = "–";

/** @param {Figure} sqnr */
export function decibels(sqnr) {
  if (sqnr == null) return MISSING;
  return sqnr >= EXACT ? "exact" : `${sqnr.toFixed(1)} dB`;
}

/** @param {Figure} share */
export function percent(share) {
  return share == null ? MISSING : `${(100 * share).toFixed(1)}%`;
}

/** @param {number} value */
export function short(value) {
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? value.toExponential(2) : String(Number(value.toPrecision(3)));
}

/**
 * Keeps the last folder of a sample's path.
 * @param {string} path
 */
export function sampleName(path) {
  return path.split(/[/\\]/).slice(-2).join("/");
}
