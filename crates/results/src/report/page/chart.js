// Draws a family's chart and its history with plotly.js.

import { byId, figure, grouped } from "./dom.js";
import { frontier } from "./lines.js";
import { changeView } from "./view.js";

/** These read on a light page and on a dark one. There are 10, 7 and 3 of the three, so 210 lines differ. */
const COLOURS = [
  "#2f7ed8",
  "#e8710a",
  "#1e9e57",
  "#dc3545",
  "#9b5de5",
  "#00a5b5",
  "#d6409f",
  "#a08a00",
  "#8c6d5a",
  "#7a8799",
];
const SYMBOLS = Object.entries({
  circle: "●",
  square: "■",
  diamond: "◆",
  "triangle-up": "▲",
  "triangle-down": "▼",
  star: "★",
  cross: "✚",
});
const DASHES = Object.entries({ solid: "━", dash: "╍", dot: "┅" });
/** Positive values that span this factor get a logarithmic axis. */
const LOGARITHMIC_SPAN = 30;
/** Labels that are longer, or more, go down the side of the chart. */
const LONGEST_TICK = 10;
const MOST_TICKS = 12;

/** @param {number} position */
export function styleOf(position) {
  const [symbol, glyph] = SYMBOLS[position % SYMBOLS.length];
  const [dash, stroke] = DASHES[Math.floor(position / (COLOURS.length * SYMBOLS.length)) % DASHES.length];
  return { color: COLOURS[position % COLOURS.length], symbol, dash, sample: stroke + glyph };
}

/**
 * plotly.js reads some HTML in its labels.
 * @param {string} text
 */
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;").replaceAll("%{", "%&#123;");
}

/**
 * A label of plotly.js, broken into lines that fit a phone.
 * @param {string[]} lines
 */
function wrapped(lines, width = innerWidth < 760 ? 32 : 70) {
  const piece = new RegExp(`.{1,${width}}$|.{1,${width - 1}}[\\s/:,_-]|.{1,${width}}`, "gsu");
  return lines
    .flatMap((line) => line.match(piece) ?? [])
    .map(plain)
    .join("<br>");
}

/**
 * A value with its interval.
 * @param {Label[]} values
 * @param {Axis} axis
 */
export function valueText([value, low, high], { isSeconds }) {
  return (
    figure(value, isSeconds) +
    (low === undefined || low === high ? "" : ` [${figure(low, isSeconds)}, ${figure(high, isSeconds)}]`)
  );
}

/** @param {string} name */
function themed(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/**
 * @param {Axis} axis
 * @param {Label[]} values
 * @param {string | null} scale
 */
function layoutOf(axis, values, scale) {
  const common = {
    automargin: true,
    gridcolor: themed("rule"),
    zerolinecolor: themed("rule"),
    linecolor: themed("faint"),
  };
  if (axis.categories) {
    const shown = new Set(values);
    const names = axis.categories.filter((name) => shown.has(name));
    const ticks = { tickvals: names, ticktext: names.map((name) => wrapped([name], innerWidth < 760 ? 20 : 60)) };
    return { ...common, ...ticks, type: "category", categoryorder: "array", categoryarray: names };
  }
  const numbers = [...new Set(values.map(Number))].sort((one, other) => one - other);
  const isWide = numbers[0] > 0 && numbers[numbers.length - 1] / numbers[0] >= LOGARITHMIC_SPAN;
  const isLogarithmic = scale ? scale === "log" : isWide;
  const label =
    (axis.isSeconds ? axis.label.replace(/ \((s|seconds)\)$/, "") : axis.label) + (isLogarithmic ? ", log scale" : "");
  return {
    ...common,
    title: { text: wrapped([label], 48) },
    type: isLogarithmic ? "log" : "linear",
    rangemode: axis.parameter || scale === "fit" ? "normal" : "tozero",
    minorloglabels: "complete",
    ...(isLogarithmic && { tickvals: logarithmicTicks(numbers) }),
    ...(axis.parameter && numbers.length <= MOST_TICKS && { tickvals: numbers }),
    ...(axis.isSeconds ? { tickformat: "~s", ticksuffix: "s" } : { tickformat: ",~r" }),
  };
}

/**
 * 1, 2, 5, 10 and so on, or only the powers of ten if those would crowd.
 * @param {number[]} sorted
 */
function logarithmicTicks(sorted) {
  const [least, most] = [sorted.find((value) => value > 0) ?? 1, sorted[sorted.length - 1]].map((value) =>
    Math.floor(Math.log10(value)),
  );
  const powers = Array.from({ length: Math.max(0, most - least) + 2 }, (_, step) => 10 ** (least + step));
  return powers.flatMap((power) => (powers.length > 5 ? [1] : [1, 2, 5]).map((factor) => factor * power));
}

/**
 * @param {string} id
 * @param {object[]} traces
 * @param {object} layout
 */
function draw(id, traces, layout) {
  const font = { family: "system-ui, sans-serif", color: themed("text") };
  const page = {
    font,
    paper_bgcolor: themed("page"),
    plot_bgcolor: themed("page"),
    margin: { t: 24, r: 12, b: 40, l: 40 },
  };
  // On a phone a drag must scroll the page.
  const pointing = { hovermode: "closest", hoverlabel: { align: "left" }, dragmode: innerWidth < 760 ? false : "zoom" };
  const config = { responsive: true, displaylogo: false, modeBarButtonsToRemove: ["select2d", "lasso2d"] };
  return Plotly.react(byId(id), traces, { ...page, ...pointing, showlegend: false, ...layout }, config);
}

/**
 * @param {Label[][]} values
 * @param {string} color
 */
function errorBars(values, color) {
  const [arrayminus, array] = [1, 2].map((end) =>
    values.map((all) => Math.abs(Number(all[end] ?? all[0]) - Number(all[0])) || 0),
  );
  return { visible: array.concat(arrayminus).some(Boolean), array, arrayminus, color, thickness: 1, width: 3 };
}

/**
 * @param {Family} family
 * @param {Line[]} lines
 * @param {Axis[]} axes
 * @param {URLSearchParams} view
 */
export async function drawChart(family, lines, axes, view) {
  const all = lines.flatMap((line) => line.points);
  const labels = axes[0].categories ? [...new Set(all.map((point) => String(point.x[0])))] : [];
  const isTurned =
    !axes[1].categories && (labels.length > MOST_TICKS || labels.some((label) => label.length > LONGEST_TICK));
  const [across, up] = isTurned ? ["y", "x"] : ["x", "y"];
  const hasFrontier = Boolean(axes[0].better && axes[1].better) && axes[0].name !== axes[1].name;
  const isByFrontier = hasFrontier && family.joinsFrontiers;
  const isJoined = !isByFrontier && !isTurned && !["key", "row"].includes(axes[0].parameter ?? "");
  /** @param {Placed[]} points */
  const through = (points) => ({
    [across]: points.map((point) => point.x[0]),
    [up]: points.map((point) => point.y[0]),
  });
  /** @type {object[]} */
  const traces = [];
  if (hasFrontier) {
    const best = frontier(
      all.filter(({ dot }) => dot.state !== "before"),
      axes,
    );
    traces.push({
      ...through(best),
      name: "frontier",
      mode: "lines",
      hoverinfo: "skip",
      opacity: 0.25,
      line: { color: themed("faint"), width: 9 },
    });
  }
  for (const { name, style, points } of lines) {
    const { color, symbol, dash } = styleOf(style);
    for (const [isBefore, part] of grouped(points, ({ dot }) => dot.state === "before")) {
      const look = { opacity: isBefore ? 0.4 : 1, line: { color, width: 1.5, dash: isBefore ? "dot" : dash } };
      if (isByFrontier) {
        traces.push({ ...through(frontier(part, axes)), ...look, mode: "lines", hoverinfo: "skip" });
      }
      const hovertext = part.map(({ dot, x, y }) => {
        const samples = `${dot.state}, ${dot.samples} sample${dot.samples === 1 ? "" : "s"}`;
        const values = [x, y].map((value, side) => `${axes[side].label}: ${valueText(value, axes[side])}`);
        return wrapped([dot.job, dot.row ?? "", ...values, samples]);
      });
      traces.push({
        ...through(part),
        ...look,
        name: plain(name),
        mode: isJoined ? "lines+markers" : "markers",
        marker: { color, size: 8, symbol: part.map(({ dot }) => (dot.state === "behind" ? `${symbol}-open` : symbol)) },
        [`error_${across}`]: errorBars(
          part.map((point) => point.x),
          color,
        ),
        [`error_${up}`]: errorBars(
          part.map((point) => point.y),
          color,
        ),
        hovertext,
        hoverinfo: "text",
        customdata: part.map(({ dot }) => JSON.stringify([dot.job, dot.row])),
      });
    }
  }
  const plot = await draw("chart", traces, {
    height: isTurned ? 90 + labels.length * (innerWidth < 760 ? 46 : 30) : innerWidth < 760 ? 380 : 480,
    [`${across}axis`]: {
      ...layoutOf(
        axes[0],
        all.map((point) => point.x[0]),
        view.get("x-scale"),
      ),
      autorange: isTurned ? "reversed" : true,
    },
    [`${up}axis`]: layoutOf(
      axes[1],
      all.map((point) => point.y[0]),
      view.get("y-scale"),
    ),
  });
  plot.removeAllListeners("plotly_click");
  plot.on("plotly_click", ({ points: [{ customdata }] }) =>
    changeView({ dot: customdata === view.get("dot") ? "" : (customdata ?? "") }),
  );
}

/** @param {Step} step */
export function stepText({ percent }) {
  return percent === null ? "" : `${percent > 0 ? "+" : ""}${percent.toFixed(1)}%`;
}

/** @param {Timeline | Dot} point */
export function pointName({ job, row }) {
  return row === null ? job : `${job}, ${row}`;
}

/**
 * @param {Timeline[]} timelines
 * @param {Data["history"]["commits"]} commits
 * @param {Axis} axis
 */
export function drawHistory(timelines, commits, axis) {
  const measured = [...new Set(timelines.flatMap((line) => line.entries.map(([commit]) => commit)))].sort(
    (one, other) => one - other,
  );
  const traces = timelines.map((line, position) => {
    const { color, symbol } = styleOf(position);
    const steps = line.entries.map((_, entry) => line.steps.find((step) => step.entry === entry));
    const hovertext = line.entries.map(([commit, ...value], entry) => {
      const step = steps[entry];
      return wrapped([
        pointName(line),
        commits[commit].join(" "),
        valueText(value, axis),
        step ? `${stepText(step)} ${step.verdict} at ${step.commit}` : "",
      ]);
    });
    return {
      x: line.entries.map(([commit]) => measured.indexOf(commit)),
      y: line.entries.map(([, value]) => value),
      name: wrapped([pointName(line)]),
      mode: "lines+markers",
      line: { color, width: 1.5, shape: "hv" },
      marker: { color, symbol, size: steps.map((step) => (step ? 13 : 5)), opacity: 1 },
      error_y: errorBars(
        line.entries.map(([, ...value]) => value),
        color,
      ),
      hovertext,
      hoverinfo: "text",
    };
  });
  const every = Math.ceil(measured.length / (innerWidth < 760 ? 6 : 16));
  const tickvals = measured.map((_, position) => position).filter((position) => position % every === 0);
  return draw("timeline", traces, {
    height: 340 + timelines.length * (innerWidth < 760 ? 30 : 10),
    showlegend: true,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom" },
    xaxis: {
      tickvals,
      ticktext: tickvals.map((position) => commits[measured[position]][0]),
      automargin: true,
      showgrid: false,
      zeroline: false,
    },
    yaxis: layoutOf(
      axis,
      traces.flatMap((trace) => trace.y),
      null,
    ),
  });
}
