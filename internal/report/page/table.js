import { opensElsewhere } from "./address.js";
import { html } from "./dom.js";

/**
 * @template Item
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(item: Item) => string | number | null} value What it is sorted by.
 * @property {(item: Item) => HTMLTableCellElement} cell
 * @property {string} [style] Classes for its head and cells.
 * @property {boolean} [falling] Whether the first click puts the largest first.
 */

/**
 * @template Item
 * @typedef {object} TableActions
 * @property {(sort: string) => void} sort
 * @property {(item: Item) => void} pick
 * @property {(item: Item) => void} [visit] Told when an arrow key has moved to an item.
 */

// A browser lays out this many rows at once, where thousands take it seconds.
const PAGE_ROWS = 200;

/**
 * Sorts by a column's key, which has a minus sign for falling order. Missing figures come last either way.
 * @template Item
 * @param {Item[]} items
 * @param {Column<Item>[]} columns
 * @param {string} sort
 */
export function sortedBy(items, columns, sort) {
  const column = columns.find((c) => sort === c.key || sort === `-${c.key}`);
  if (!column) return items;
  const sign = sort === column.key ? 1 : -1;
  const { compare } = new Intl.Collator("en", { numeric: true });
  return items.toSorted((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (typeof a === "string" ? compare(a, String(b)) : a - Number(b));
  });
}

/**
 * A table in pages, with a link in each row. Its rows are one stop for Tab, and the arrow keys move among them.
 * @template Item
 */
export class Table {
  /** @type {Item[]} */
  #items = [];
  /** @type {Item | undefined} */
  #picked;
  #first = 0;
  #sort = "";
  #body = html("tbody");
  #pager = html("div", { class: "controls pager" });
  #previous = html("button", { type: "button" }, "Previous");
  #next = html("button", { type: "button" }, "Next");
  #place = html("span", { class: "muted" });
  #box;
  #columns;
  #heads;
  #actions;

  /**
   * @param {HTMLElement} table An empty table in a box that scrolls.
   * @param {Column<Item>[]} columns
   * @param {TableActions<Item>} actions
   */
  constructor(table, columns, actions) {
    this.#box = /** @type {HTMLElement} */ (table.parentElement);
    this.#columns = columns;
    this.#actions = actions;
    this.#heads = new Map(columns.map((column) => [column, this.#head(column)]));
    table.append(html("thead", {}, html("tr", {}, ...this.#heads.values())), this.#body);
    this.#pager.append(this.#previous, this.#next, this.#place);
    this.#box.after(this.#pager);
    this.#previous.onclick = () => this.#turnTo(this.#first - PAGE_ROWS);
    this.#next.onclick = () => this.#turnTo(this.#first + PAGE_ROWS);
  }

  /**
   * Shows items that are already sorted, from the top.
   * @param {Item[]} items
   * @param {string} sort
   */
  show(items, sort) {
    this.#items = items;
    this.#sort = sort;
    for (const [{ key }, head] of this.#heads) {
      head.ariaSort = { [key]: "ascending", [`-${key}`]: "descending" }[sort] ?? null;
    }
    this.#turnTo(0);
  }

  /**
   * Marks an item's row.
   * @param {Item | undefined} item
   */
  mark(item) {
    this.#picked = item;
    const picked = this.#rowOf(item);
    for (const row of this.#body.rows) {
      row.classList.toggle("picked", row === picked);
      row.ariaCurrent = row === picked ? "true" : null;
      row.querySelector("a")?.setAttribute("tabindex", row === (picked ?? this.#body.rows[0]) ? "0" : "-1");
    }
  }

  /**
   * Scrolls the table, and not the page, to an item's row.
   * @param {Item} item
   */
  reveal(item) {
    const index = this.#items.indexOf(item);
    if (index >= 0 && !this.#rowOf(item)) this.#turnTo(index - (index % PAGE_ROWS));
    const row = this.#rowOf(item);
    if (!row) return;
    const top = row.offsetTop - this.#box.scrollTop;
    if (top < this.#body.offsetTop || top + row.offsetHeight > this.#box.clientHeight) {
      this.#box.scrollTop = row.offsetTop - this.#box.clientHeight / 2;
    }
  }

  /** @param {Item} item */
  focus(item) {
    this.reveal(item);
    this.#rowOf(item)?.querySelector("a")?.focus();
  }

  /** @param {Item | undefined} item */
  #rowOf(item) {
    return item === undefined ? undefined : this.#body.rows[this.#items.indexOf(item) - this.#first];
  }

  /** @param {Column<Item>} column */
  #head({ key, title, style, falling }) {
    const button = html("button", { type: "button" }, title);
    const [usual, reverse] = falling ? [`-${key}`, key] : [key, `-${key}`];
    button.onclick = () => this.#actions.sort(this.#sort === usual ? reverse : usual);
    return html("th", { class: style ?? "" }, button);
  }

  /** @param {number} first */
  #turnTo(first) {
    const items = this.#items.slice(first, first + PAGE_ROWS);
    this.#first = first;
    this.#body.replaceChildren(...items.map((item) => this.#row(item)));
    this.#box.scrollTop = 0;
    this.#pager.style.display = this.#items.length > PAGE_ROWS ? "" : "none";
    this.#previous.disabled = first === 0;
    this.#next.disabled = first + PAGE_ROWS >= this.#items.length;
    this.#place.textContent = `Rows ${first + 1} to ${first + items.length} of ${this.#items.length}`;
    this.mark(this.#picked);
  }

  /** @param {Item} item */
  #row(item) {
    const row = html("tr");
    for (const column of this.#columns) {
      row.appendChild(column.cell(item)).className += ` ${column.style ?? ""}`;
    }
    row.onclick = (event) => {
      if (opensElsewhere(event)) return;
      event.preventDefault();
      // Moving the focus would undo a selection of text.
      if (getSelection()?.isCollapsed) row.querySelector("a")?.focus({ preventScroll: true });
      this.#actions.pick(item);
    };
    row.onkeydown = (event) => this.#move(event, this.#items.indexOf(item));
    return row;
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} index
   */
  #move(event, index) {
    /** @type {Record<string, number>} */
    const targets = { ArrowUp: index - 1, ArrowDown: index + 1, Home: 0, End: this.#items.length - 1 };
    const item = this.#items[targets[event.key] ?? -1];
    if (!item || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    this.mark(item);
    this.focus(item);
    this.#actions.visit?.(item);
  }
}
