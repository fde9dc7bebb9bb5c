// Turns a family's dots into lines, for whichever axes the reader has chosen.

import { grouped } from "./dom.js";
import { filterOf } from "./view.js";

export const PARAMETER = "param.";

/**
 * A parameter's values, in the order of the configs.
 * @param {Dot[]} dots
 * @param {string} name
 */
export function valuesOf(dots, name) {
  return [...new Set(dots.map((dot) => dot.params[name]))].filter((value) => value !== undefined);
}

/**
 * @param {Family} family
 * @param {string | null} name
 * @returns {Axis | undefined}
 */
export function fieldOf(family, name) {
  const position = family.metrics.findIndex((metric) => metric.name === name);
  if (position >= 0) {
    const { name, label, better, unit } = family.metrics[position];
    const isSeconds = unit === "s" || unit === "seconds";
    return { name, label, better, isSeconds, categories: null, parameter: null, of: (dot) => dot.values[position] };
  }
  const parameter = name?.slice(PARAMETER.length) ?? "";
  if (!name?.startsWith(PARAMETER) || !Object.hasOwn(family.params, parameter)) {
    return undefined;
  }
  const values = valuesOf(family.dots, parameter);
  const categories = values.every((value) => typeof value === "number") ? null : values.map(String);
  /** @param {Dot} dot */
  const of = ({ params: { [parameter]: value } }) =>
    value === undefined ? undefined : [categories ? String(value) : value];
  return { name, label: family.params[parameter], better: null, isSeconds: false, categories, parameter, of };
}

/**
 * The axis that the view asks for, which may be a ratio such as throughput for each GPU.
 * @param {Family} family
 * @param {URLSearchParams} view
 * @param {"x" | "y"} side
 * @returns {Axis}
 */
export function axisOf(family, view, side) {
  const field = /** @type {Axis} */ (fieldOf(family, view.get(side)) ?? fieldOf(family, family[side]));
  const divisor = fieldOf(family, view.get(`${side}-per`));
  if (!divisor || divisor.categories || field.categories) {
    return field;
  }
  /** @param {Dot} dot */
  const of = (dot) => {
    const by = Number(divisor.of(dot)?.[0]);
    return by ? field.of(dot)?.map((value) => Number(value) / by) : undefined;
  };
  const better = divisor.better === field.better ? null : field.better;
  return { ...field, label: `${field.label} / ${divisor.label}`, better, isSeconds: false, parameter: null, of };
}

/**
 * The dots that the filter and the parameters' pickers leave.
 * @param {Family} family
 * @param {URLSearchParams} view
 */
export function chosenDots(family, view) {
  const matches = filterOf(view);
  const limits = Object.keys(family.params).map((name) => ({ name, shown: view.getAll(PARAMETER + name) }));
  const chosen = limits.filter(({ shown }) => shown.length > 0);
  /** @param {Dot} dot */
  const text = (dot) =>
    [dot.job, dot.curve, dot.state, ...Object.entries(dot.params).map((pair) => pair.join("="))].join(" ");
  return family.dots.filter(
    (dot) =>
      chosen.every(({ name, shown }) => shown.includes(String(dot.params[name]))) &&
      (!view.has("filter") || matches(text(dot))),
  );
}

/**
 * The parameters that tell one key's configurations apart. One that only follows the load, as a number of prompts may, does not.
 * @param {Dot[]} dots
 * @param {string} load
 */
function distinguishing(dots, load) {
  /** @param {string[]} names */
  const variety = (...names) => new Set(dots.map((dot) => JSON.stringify(names.map((name) => dot.params[name])))).size;
  /** @type {string[]} */
  const chosen = [];
  // Those with few values come first, since one with many may only combine them.
  const names = [...new Set(dots.flatMap((dot) => Object.keys(dot.params)))].filter((name) => variety(name) > 1);
  for (const name of names.sort((one, other) => variety(one) - variety(other))) {
    const adds = variety(...chosen, load, name) > variety(...chosen, load);
    const splitsRange =
      variety(name) < variety(load) &&
      variety(...chosen, name) > variety(...chosen) &&
      2 * variety(name) <= dots.length;
    if (adds || splitsRange) {
      chosen.push(name);
    }
  }
  return chosen;
}

/**
 * The points that no other beats on both axes, from left to right.
 * @param {Placed[]} points
 * @param {Axis[]} axes
 */
export function frontier(points, [x, y]) {
  /** @type {(point: Placed) => number[]} */
  const merit = (point) => [
    Number(point.x[0]) * (x.better === "lower" ? -1 : 1),
    Number(point.y[0]) * (y.better === "lower" ? -1 : 1),
  ];
  const sorted = [...points].sort((one, other) => merit(other)[0] - merit(one)[0] || merit(other)[1] - merit(one)[1]);
  const best = sorted.slice(0, 1);
  for (const point of sorted) {
    if (merit(point)[1] > merit(best[best.length - 1])[1]) {
      best.push(point);
    }
  }
  return best.sort((one, other) => Number(one.x[0]) - Number(other.x[0]));
}

/**
 * One line for each configuration, along the parameter on an axis or else along the load. A line keeps its name and its
 * style whichever dots are chosen.
 * @param {Family} family
 * @param {Dot[]} dots
 * @param {Axis[]} axes
 * @returns {Line[]}
 */
export function linesOf(family, dots, [x, y]) {
  const along = /** @type {Axis} */ ([x, y].find((axis) => axis.parameter) ?? fieldOf(family, family.load));
  const isByCurve = family.joinsFrontiers && x.better && y.better;
  /** @type {Map<Dot, string>} */
  const names = new Map();
  for (const [key, all] of grouped(family.dots, (dot) =>
    isByCurve ? dot.curve : along.parameter === "key" ? "" : String(dot.params.key),
  )) {
    const apart = isByCurve ? [] : distinguishing(all, along.parameter ?? "");
    for (const dot of all) {
      const labels = apart
        .filter((name) => name in dot.params)
        .map((name) => (name === "row" ? dot.row : `${name} ${dot.params[name]}`));
      names.set(dot, [key, ...labels].filter(Boolean).join(", ") || y.label);
    }
  }
  const styles = new Map([...new Set(names.values())].map((name, position) => [name, position]));
  /** @param {Placed} point */
  const position = ({ dot }) =>
    along.categories ? along.categories.indexOf(String(along.of(dot)?.[0])) : Number(along.of(dot)?.[0]);
  const placed = dots.flatMap((dot) => {
    const [across, up] = [x.of(dot), y.of(dot)];
    return across && up ? [{ dot, x: across, y: up }] : [];
  });
  return Array.from(
    grouped(placed, ({ dot }) => names.get(dot) ?? ""),
    ([name, points]) => ({
      name,
      style: styles.get(name) ?? 0,
      points: points.sort((one, other) => position(one) - position(other)),
    }),
  );
}
