import { addressWith, currentView, opensElsewhere, recordView } from "./address.js";
import { enableCopying } from "./copy.js";
import { DepthChart } from "./depth.js";
import { describeLayer, linkTo } from "./detail.js";
import { byId, html, pageData } from "./dom.js";
import { filterLayers } from "./filter.js";
import { decibels, percent } from "./format.js";
import { sortedBy, Table } from "./table.js";

/** @import { View } from "./address.js" */
/** @import { Column } from "./table.js" */
/** @import { Comparison, Layer, Module } from "./types.js" */

/**
 * @template Item
 * @param {string} title
 * @param {(item: Item) => string | null} value
 * @param {Partial<Column<Item>>} [rest]
 * @returns {Column<Item>}
 */
function textColumn(title, value, rest) {
  return { key: title.toLowerCase(), title, value, cell: (item) => html("td", {}, value(item) ?? ""), ...rest };
}

/**
 * @template Item
 * @param {string} title
 * @param {(item: Item) => number | null} value
 * @param {(value: number | null) => string} show
 * @returns {Column<Item>}
 */
function figureColumn(title, value, show) {
  const key = title.toLowerCase().replace(" ", "-");
  return { key, title, value, cell: (item) => html("td", {}, show(value(item))), style: "number optional" };
}

/** @returns {Column<Layer | Module>[]} */
function shareColumns() {
  const shares = /** @type {const} */ ([
    ["Error", "output_share", "harm"],
    ["Time", "time_share", "time"],
    ["Bytes", "bytes_share", "bytes"],
  ]);
  return shares.map(([title, field, color]) => ({
    ...figureColumn(title, (/** @type {Layer | Module} */ item) => item[field], percent),
    cell: (item) =>
      html("td", { class: `share ${color}`, style: `--share: ${item[field] ?? 0}` }, percent(item[field])),
    style: "number",
    falling: true,
  }));
}

/**
 * Leaves out the columns that nothing was measured for.
 * @template Item
 * @param {Item[]} items
 * @param {Column<Item>[]} columns
 */
function measured(items, columns) {
  return columns.filter((column) => items.some((item) => column.value(item) !== null));
}

/** @param {Comparison} comparison */
function layerColumns({ layers }) {
  const places = new Map(layers.map((layer, i) => [layer, i + 1]));
  const causeCell = (/** @type {Layer} */ l) =>
    html("td", {}, l.cause ? html("i", { class: l.cause }) : "", l.cause ?? "");
  return measured(layers, [
    { ...figureColumn("#", (l) => places.get(l) ?? null, String), key: "order" },
    textColumn("Layer", (l) => l.name, { cell: (l) => html("td", { class: "name" }, linkTo(l)) }),
    textColumn("Op", (l) => l.op, { style: "op optional" }),
    ...shareColumns(),
    figureColumn("Own", (l) => l.local_sqnr_db, decibels),
    figureColumn("Weight", (l) => l.weight_sqnr_db, decibels),
    figureColumn("So far", (l) => l.sqnr_db, decibels),
    textColumn("Cause", (l) => l.cause, { cell: causeCell, style: "optional" }),
  ]);
}

/** The filter, the chart, the table and the selected layer, which all show the view that the address holds. */
class Explorer {
  #filter = /** @type {HTMLInputElement} */ (byId("filter"));
  #detail = byId("detail");
  #chart = new DepthChart(byId("depth"), (layer) => this.select(layer.id));
  /** @type {string | undefined} */
  #listed;
  /** @type {Layer | undefined} */
  #top;
  #comparison;
  #columns;
  #table;

  /** @param {Comparison} comparison */
  constructor(comparison) {
    this.#comparison = comparison;
    this.#columns = layerColumns(comparison);
    this.#table = new Table(byId("layers"), this.#columns, {
      sort: (sort) => this.go({ sort }),
      pick: (layer) => this.select(layer.id),
      visit: (layer) => this.go({ layer: layer.id }, "arrows"),
    });
    this.#filter.oninput = () => this.go({ filter: this.#filter.value }, "typing");
    byId("module").onclick = () => {
      this.go({ module: "" });
      this.#filter.focus();
    };
    addEventListener("popstate", () => this.#restore());
    this.#restore();
    if (location.hash) this.#bringIntoView();
  }

  /**
   * @param {Partial<View>} change
   * @param {string} [gesture]
   */
  go(change, gesture) {
    recordView(change, gesture);
    this.#render();
  }

  /** @param {string} id */
  select(id) {
    this.go({ layer: id });
    this.#restore();
    if (this.#stacked) this.#bringIntoView();
  }

  /**
   * Selects the layer of a link outside the table.
   * @param {HTMLAnchorElement} link
   */
  follow(link) {
    this.select(new URLSearchParams(link.hash.slice(1)).get("layer") ?? "");
    this.#detail.focus({ preventScroll: true });
    this.#bringIntoView();
  }

  /** Whether the window is so narrow that the selected layer is below the table. */
  get #stacked() {
    return this.#detail.offsetLeft <= byId("depth").offsetLeft;
  }

  #bringIntoView() {
    const showsLayer = this.#stacked && currentView().layer;
    if (showsLayer) this.#detail.focus({ preventScroll: true });
    (showsLayer ? this.#detail : byId("explorer")).scrollIntoView();
  }

  #restore() {
    const layer = this.#render();
    if (layer) this.#table.reveal(layer);
  }

  /** Returns the selected layer. */
  #render() {
    const view = currentView();
    const listing = JSON.stringify({ ...view, layer: "" });
    if (listing !== this.#listed) this.#list(view);
    this.#listed = listing;
    const layer = this.#comparison.layers.find((l) => l.id === view.layer) ?? this.#top;
    this.#table.mark(layer);
    this.#chart.mark(layer);
    this.#describe(layer);
    return layer;
  }

  /** @param {View} view */
  #list({ filter, module, sort }) {
    const found = filterLayers(this.#comparison, filter, module);
    const byRank = found.toSorted((a, b) => (a.rank || Number.MAX_VALUE) - (b.rank || Number.MAX_VALUE));
    const column = this.#columns.find((c) => c.key === sort.replace(/^-/, ""));
    const rows = column ? sortedBy(found, this.#columns, sort) : byRank;
    const inGraphOrder = !column || sort === "order";
    this.#top = rows[0];
    this.#table.show(rows, column ? sort : "-error");
    this.#chart.show(inGraphOrder ? found : rows, inGraphOrder);
    this.#filter.value = filter;
    byId("order").textContent = inGraphOrder ? "From input to output:" : "In the table's order:";
    byId("count").textContent = `${found.length} of ${this.#comparison.layers.length} layers`;
    Object.assign(byId("module"), { hidden: !module, textContent: `Only in ${module} ✕`, title: "Show all modules" });
  }

  /** @param {Layer | undefined} layer */
  #describe(layer) {
    if (!layer) return this.#detail.replaceChildren("No layer matches the filter.");
    const back = html("button", { id: "back", type: "button" }, "Back to the table");
    back.onclick = () => {
      this.#filter.focus();
      this.#table.focus(layer);
    };
    this.#detail.replaceChildren(back, ...describeLayer(layer, this.#comparison));
  }
}

/**
 * @param {Module[]} modules
 * @param {Explorer} explorer
 */
function listModules(modules, explorer) {
  const viewOf = (/** @type {Module} */ m) => ({ module: m.name, filter: "", layer: "" });
  const link = (/** @type {Module} */ m) =>
    html("td", { class: "name" }, html("a", { href: addressWith(viewOf(m)) }, m.name));
  const columns = measured(modules, [
    textColumn("Module", (m) => m.name, { cell: link }),
    figureColumn("Layers", (m) => m.layers, String),
    ...shareColumns(),
    figureColumn("Own", (m) => m.local_sqnr_db, decibels),
    figureColumn("So far", (m) => m.sqnr_db, decibels),
    textColumn("Worst layer", (m) => m.worst_layer, { style: "name optional" }),
  ]);
  const sort = (/** @type {string} */ key) => table.show(sortedBy(modules, columns, key), key);
  /** @type {Table<Module>} */
  const table = new Table(byId("modules"), columns, {
    sort,
    pick(module) {
      explorer.go(viewOf(module));
      byId("module").focus({ preventScroll: true });
      byId("explorer").scrollIntoView();
    },
  });
  sort("-error");
}

/** @param {Comparison} comparison */
function explore(comparison) {
  const explorer = new Explorer(comparison);
  if (comparison.modules.length) listModules(comparison.modules, explorer);
  addEventListener("click", (event) => {
    const link = event.target instanceof Element && event.target.closest("#culprits a, #detail a");
    if (!(link instanceof HTMLAnchorElement) || opensElsewhere(event)) return;
    event.preventDefault();
    explorer.follow(link);
  });
}

enableCopying();
if (document.getElementById("explorer")) explore(pageData());
