// What the reader has chosen. It lives in the address, after the `#`, so a link opens the same view.

export function currentView() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * Gives each of these settings its values, and draws the page again. An empty value restores the default.
 * @param {Record<string, string | string[]>} changes
 * @param {URLSearchParams} view
 */
export function changeView(changes, view = currentView()) {
  for (const [name, values] of Object.entries(changes)) {
    view.delete(name);
    for (const value of [values].flat().filter(Boolean)) {
      view.append(name, value);
    }
  }
  history.replaceState(null, "", `#${view}`);
  dispatchEvent(new HashChangeEvent("hashchange"));
}

/**
 * Opens another chart. Only the filter carries over, since each chart has axes and parameters of its own.
 * @param {Record<string, string>} choices
 */
export function openChart(choices) {
  changeView({ filter: currentView().get("filter") ?? "", ...choices }, new URLSearchParams());
}

/**
 * A test for text in which each word of the filter starts a word, so that `b200` does not find `gb200`.
 * @param {URLSearchParams} view
 * @returns {(text: string) => boolean}
 */
export function filterOf(view) {
  const words = (view.get("filter") ?? "").split(/\s+/).filter(Boolean);
  const literal = words.map((word) => word.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"));
  const patterns = literal.map((word) => new RegExp(`(?<![\\p{L}\\p{N}])${word}`, "iu"));
  return (text) => patterns.every((pattern) => pattern.test(text));
}
