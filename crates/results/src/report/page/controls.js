// The pickers above the chart, and the legend beside it.

import { styleOf } from "./chart.js";
import { byId, element } from "./dom.js";
import { PARAMETER, valuesOf } from "./lines.js";
import { changeView, openChart } from "./view.js";

/**
 * @param {string} name
 * @param {string} title
 * @param {string[][]} options Each is a value and its text.
 * @param {string | null} chosen
 */
function picker(name, title, options, chosen) {
  const choices = options.map(([value, text]) => element("option", { value, selected: value === chosen }, text));
  const select = element("select", { id: `pick-${name}`, ariaLabel: title }, ...choices);
  select.onchange = () =>
    name === "chart" ? openChart({ chart: select.value }) : changeView({ [name]: select.value, line: [] });
  return select;
}

/**
 * @param {Family[]} families
 * @param {Family} family
 * @param {Axis[]} axes
 * @param {URLSearchParams} view
 */
export function showAxisPickers(families, family, axes, view) {
  const metrics = family.metrics.map(({ name, label }) => [name, label]);
  const parameters = Object.entries(family.params).map(([name, label]) => ({
    values: valuesOf(family.dots, name),
    option: [PARAMETER + name, label],
  }));
  const varying = parameters.filter(
    ({ values, option }) => values.length > 1 || axes.some((axis) => axis.name === option[0]),
  );
  const numeric = parameters.filter(({ values }) => values.every((value) => typeof value === "number"));
  const divisors = [
    ["", "no ratio"],
    ...[...numeric.map(({ option }) => option), ...metrics].map(([name, label]) => [name, `divided by ${label}`]),
  ];
  const scales = Object.entries({
    "": "automatic scale",
    linear: "linear, from zero",
    fit: "linear, to fit",
    log: "logarithmic",
  });
  const pickers = ["x", "y"].map((side, position) =>
    element(
      "div",
      {},
      `${side.toUpperCase()} `,
      picker(side, `The ${side} axis`, [...metrics, ...varying.map(({ option }) => option)], axes[position].name),
      " ",
      picker(`${side}-per`, `The divisor of the ${side} axis`, divisors, view.get(`${side}-per`)),
      " ",
      picker(`${side}-scale`, `The scale of the ${side} axis`, scales, view.get(`${side}-scale`)),
    ),
  );
  const charts = picker(
    "chart",
    "Chart",
    families.map(({ name }) => [name, name]),
    family.name,
  );
  byId("axes").replaceChildren(element("div", { hidden: families.length < 2 }, charts), ...pickers);
}

/**
 * A list of values to tick, for each parameter that varies. With none ticked, all are shown.
 * @param {Family} family
 * @param {URLSearchParams} view
 */
export function showParameterPickers(family, view) {
  const opened = Array.from(byId("parameters").querySelectorAll("details[open]"), (fold) => fold.id);
  const folds = Object.keys(family.params).flatMap((name) => {
    const setting = PARAMETER + name;
    const [values, shown] = [valuesOf(family.dots, name), view.getAll(setting)];
    if (values.every((value) => typeof value === "number")) {
      values.sort((one, other) => Number(one) - Number(other));
    }
    const boxes = values.map(String).map((value) => {
      const checked = shown.includes(value);
      const onchange = () =>
        changeView({ [setting]: checked ? shown.filter((other) => other !== value) : [...shown, value] });
      return element(
        "label",
        {},
        element("input", { type: "checkbox", id: `${setting}=${value}`, checked, onchange }),
        value,
      );
    });
    const summary = shown.length > 0 ? element("b", {}, `${name}: ${shown.join(", ")}`) : name;
    const fold = element(
      "details",
      { id: setting, open: opened.includes(setting) },
      element("summary", {}, summary),
      ...boxes,
    );
    return values.length > 1 || shown.length > 0 ? [fold] : [];
  });
  byId("parameters").replaceChildren(...folds);
}

/**
 * The first click shows a line alone. Further clicks add lines or take them away.
 * @param {Line[]} lines
 * @param {string[]} selected
 */
export function showLegend(lines, selected) {
  const buttons = lines.map(({ name, style }) => {
    const [sample, isSelected] = [element("span", {}, styleOf(style).sample), selected.includes(name)];
    sample.style.color = styleOf(style).color;
    const onclick = () =>
      changeView({ line: isSelected ? selected.filter((other) => other !== name) : [...selected, name] });
    return element(
      "button",
      { id: `line-${style}`, ariaPressed: String(isSelected || selected.length === 0), onclick },
      sample,
      name,
    );
  });
  const { scrollTop } = byId("legend");
  byId("legend").replaceChildren(...buttons);
  byId("legend").scrollTop = scrollTop;
}
