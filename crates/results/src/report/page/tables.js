// Makes tables sortable, and hides the rows that the filter leaves out.

import { element } from "./dom.js";

/** A longer cell may wrap. A number never does. */
const LONG_CELL = 48;
/** @type {Record<string, number>} */
const SECONDS = { ns: 1e-9, µs: 1e-6, ms: 1e-3 };
const collator = new Intl.Collator("en", { numeric: true });

/**
 * The number that a cell starts with, or NaN.
 * @param {string} text
 */
function leadingNumber(text) {
  const number = /^[±+]?(-?[\d,]*\.?\d+(?:e[-+]?\d+)?)(?![\p{L}\d])/u.exec(text)?.[1];
  const unit = /^\S+(?: to \S+)? (ns|µs|ms)(?!\S)/.exec(text)?.[1];
  return Number(number?.replaceAll(",", "")) * (unit ? SECONDS[unit] : 1);
}

/**
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sortBy(table, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.querySelectorAll("th")) {
    other.ariaSort = null;
  }
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = Array.from(table.tBodies[0].rows, (row) => {
    const text = row.cells[heading.cellIndex].textContent ?? "";
    return { row, text, number: leadingNumber(text) };
  });
  // Cells with no number come last, either way.
  rows.sort(
    (one, other) =>
      Number(Number.isNaN(one.number)) - Number(Number.isNaN(other.number)) ||
      sign * (one.number - other.number || collator.compare(one.text, other.text)),
  );
  table.tBodies[0].append(...rows.map(({ row }) => row));
}

/** @param {HTMLTableElement} table */
export function enhance(table) {
  for (const heading of table.querySelectorAll("th")) {
    heading.replaceChildren(element("button", { onclick: () => sortBy(table, heading) }, heading.textContent ?? ""));
  }
  for (const cell of table.querySelectorAll("td")) {
    if ((cell.textContent ?? "").length > LONG_CELL) {
      cell.classList.add("long");
    }
  }
}

/**
 * @param {string[]} names
 * @param {string[][]} rows
 */
export function makeTable(names, rows) {
  const head = element("thead", {}, element("tr", {}, ...names.map((name) => element("th", {}, name))));
  const body = rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, cell))));
  const table = element("table", {}, head, element("tbody", {}, ...body));
  enhance(table);
  return element("div", { className: "table" }, table);
}

/**
 * @param {HTMLTableElement} table
 * @param {(text: string) => boolean} matches
 */
export function filterRows(table, matches) {
  const rows = Array.from(table.tBodies[0].rows);
  for (const row of rows) {
    row.hidden = !matches(Array.from(row.cells, (cell) => cell.textContent).join(" "));
  }
  table.closest("details")?.toggleAttribute(
    "hidden",
    rows.every((row) => row.hidden),
  );
}
