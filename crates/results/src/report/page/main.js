// Draws the page from its data and the view in its address, and again whenever that changes.

import { drawChart, drawHistory, pointName, stepText, valueText } from "./chart.js";
import { showAxisPickers, showLegend, showParameterPickers } from "./controls.js";
import { byId, element, someOf } from "./dom.js";
import { axisOf, chosenDots, fieldOf, linesOf, PARAMETER } from "./lines.js";
import { enhance, filterRows, makeTable } from "./tables.js";
import { changeView, currentView, filterOf, openChart } from "./view.js";

/** How many lines a history chart holds. */
const MOST_TIMELINES = 10;

/** @type {Data} */
const data = JSON.parse(byId("data").textContent ?? "");
const fixedTables = Array.from(document.querySelectorAll("table"));
const filterBox = /** @type {HTMLInputElement} */ (byId("filter"));
const valuesFold = /** @type {HTMLDetailsElement} */ (byId("values"));

/**
 * The history of the dot that was clicked, or else of the shown dots that have the largest steps.
 * @param {Family} family
 * @param {Dot[]} dots
 * @param {Axis[]} axes
 * @param {URLSearchParams} view
 */
async function showHistory(family, dots, axes, view) {
  const axis = /** @type {Axis} */ (fieldOf(family, axes[axes[1].parameter ? 0 : 1].name));
  const clicked = dots.filter((dot) => JSON.stringify([dot.job, dot.row]) === view.get("dot"));
  const names = new Set((clicked.length > 0 ? clicked : dots).map(pointName));
  const timelines = data.history.lines.filter((line) => line.metric === axis.name && names.has(pointName(line)));
  byId("history").hidden = timelines.length === 0 && clicked.length === 0;
  byId("timeline").hidden = timelines.length === 0;
  /** @param {Timeline} line */
  const largestStep = (line) => Math.max(0, ...line.steps.map((step) => Math.abs(step.percent ?? 100)));
  timelines.sort((one, other) => largestStep(other) - largestStep(one));
  const which =
    timelines.length > MOST_TIMELINES
      ? `These are the ${MOST_TIMELINES} of ${timelines.length} points with the largest steps. `
      : "";
  const note =
    timelines.length > 0 ? `${which}A large dot is a step.` : `${[...names][0]} has no history of this metric.`;
  byId("history").querySelector("p")?.replaceChildren(note);
  const steps = timelines.flatMap((line) =>
    line.steps.map((step) => [
      pointName(line),
      stepText(step),
      step.verdict + (step.isUnsure ? ", or noise" : ""),
      step.commit,
      step.subject,
    ]),
  );
  byId("steps").replaceChildren(
    steps.length > 0 ? makeTable(["Job", "Change", "Step", "Commit", "Subject"], steps) : "",
  );
  if (timelines.length > 0) {
    await drawHistory(timelines.slice(0, MOST_TIMELINES), data.history.commits, axis);
  }
}

/**
 * @param {Placed[]} points
 * @param {Axis[]} axes
 */
function showValues(points, axes) {
  // A long table takes time to make, so it waits until it is opened.
  valuesFold.ontoggle = () => {
    const rows = points.map(({ dot, x, y }) => [
      pointName(dot),
      dot.state,
      valueText(x, axes[0]),
      valueText(y, axes[1]),
      `${dot.samples}`,
    ]);
    const table = valuesFold.open
      ? makeTable(["Job", "State", axes[0].label, axes[1].label, "Samples"], rows)
      : element("div", {});
    valuesFold.lastElementChild?.replaceWith(table);
  };
  valuesFold.dispatchEvent(new Event("toggle"));
}

/** @param {URLSearchParams} view */
async function explore(view) {
  const family =
    data.families.find(({ name }) => name === view.get("chart")) ??
    data.families.find((family) => chosenDots(family, view).length > 0) ??
    data.families[0];
  const axes = [axisOf(family, view, "x"), axisOf(family, view, "y")];
  const dots = chosenDots(family, view);
  const lines = linesOf(family, dots, axes);
  const selected = view.getAll("line").filter((name) => lines.some((line) => line.name === name));
  const shown = lines.filter((line) => selected.length === 0 || selected.includes(line.name));
  const points = shown.flatMap((line) => line.points);
  const lacking = [...new Set(dots.filter((dot) => axes.some((axis) => !axis.of(dot))).map(pointName))];
  const gaps = lacking.length > 0 ? `With no value on one of these axes: ${someOf(lacking)}.` : "";
  byId("gaps").replaceChildren(
    dots.length === 0 ? "Nothing in this chart matches the filter and the ticked parameters." : gaps,
  );
  const focused = document.activeElement?.id;
  showAxisPickers(data.families, family, axes, view);
  showParameterPickers(family, view);
  showLegend(lines, selected);
  document.getElementById(focused ?? "")?.focus({ preventScroll: true });
  showValues(points, axes);
  await drawChart(family, shown, axes, view);
  await showHistory(
    family,
    points.map(({ dot }) => dot),
    axes,
    view,
  );
}

async function render() {
  const view = currentView();
  delete document.body.dataset.drawn;
  filterBox.value = view.get("filter") ?? "";
  for (const table of fixedTables) {
    filterRows(table, filterOf(view));
  }
  byId("explorer").hidden = data.families.length === 0;
  if (data.families.length > 0) {
    await explore(view);
  }
  document.body.dataset.drawn = `${Math.round(performance.now())}`;
}

fixedTables.forEach(enhance);
for (const link of byId("overview").querySelectorAll("a")) {
  link.onclick = (event) => {
    event.preventDefault();
    const { chart = "", key = "", row = "" } = link.dataset;
    openChart({ chart, [`${PARAMETER}key`]: key, [`${PARAMETER}row`]: row });
    byId("explorer").scrollIntoView();
  };
}
filterBox.oninput = () => changeView({ filter: filterBox.value });
matchMedia("(prefers-color-scheme: dark)").onchange = render;
addEventListener("hashchange", render);
render();
