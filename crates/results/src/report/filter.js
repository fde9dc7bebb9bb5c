// Shows only the charts and the rows that hold every word of the filter.
const input = /** @type {HTMLInputElement} */ (document.getElementById("filter"));

/** @param {string} selector */
function all(selector) {
  return /** @type {HTMLElement[]} */ (Array.from(document.querySelectorAll(selector)));
}

function filter() {
  const words = input.value.toLowerCase().split(/\s+/);
  /** @param {string} text */
  const matches = (text) => words.every((word) => text.toLowerCase().includes(word));
  for (const chart of all("section")) {
    chart.hidden = !matches(`${chart.dataset.name} ${chart.textContent}`);
  }
  for (const fold of all("body > details")) {
    const title = fold.querySelector("summary")?.textContent;
    const rows = Array.from(fold.querySelectorAll("tr")).slice(1);
    for (const row of rows) {
      row.hidden = !matches(`${title} ${Array.from(row.cells, (cell) => cell.textContent).join(" ")}`);
    }
    fold.hidden = rows.every((row) => row.hidden);
  }
}

input.addEventListener("input", filter);
// A link can carry a filter after its `#`.
input.value = new URLSearchParams(location.hash.slice(1)).get("filter") ?? "";
if (input.value) {
  filter();
}
