// What `families.rs` and `history.rs` write into the page, and the part of plotly.js that the page uses.

type Label = string | number;

interface Metric {
  name: string;
  label: string;
  unit: string | null;
  better: "higher" | "lower" | null;
}

interface Dot {
  job: string;
  curve: string;
  row: string | null;
  state: "fresh" | "reused" | "waived" | "behind" | "before";
  params: Record<string, Label | undefined>;
  samples: number;
  values: Record<number, number[] | undefined>;
}

interface Family {
  name: string;
  x: string;
  y: string;
  load: string;
  joinsFrontiers: boolean;
  metrics: Metric[];
  params: Record<string, string>;
  dots: Dot[];
}

interface Step {
  entry: number;
  percent: number | null;
  verdict: string;
  isUnsure: boolean;
  commit: string;
  subject: string;
}

interface Timeline {
  job: string;
  row: string | null;
  metric: string;
  unit: string | null;
  entries: [commit: number, value: number, low: number, high: number][];
  steps: Step[];
}

interface Data {
  families: Family[];
  history: { commits: [label: string, subject: string][]; lines: Timeline[] };
}

/** A parameter, a metric, or one of them divided by another. */
interface Axis {
  name: string;
  label: string;
  /** Its values are labels, in this order. */
  categories: string[] | null;
  /** The parameter that it shows, if it shows one as it is. */
  parameter: string | null;
  better: Metric["better"];
  isSeconds: boolean;
  /** A value, and then its interval if it has one. */
  of(dot: Dot): Label[] | undefined;
}

interface Placed {
  dot: Dot;
  x: Label[];
  y: Label[];
}

interface Line {
  name: string;
  /** Its position among all lines of the family, which gives it its colour and symbol. */
  style: number;
  /** In the order in which they are joined. */
  points: Placed[];
}

interface Plot extends HTMLElement {
  on(event: "plotly_click", handler: (event: { points: { customdata?: string }[] }) => void): void;
  removeAllListeners(event: string): void;
}

declare const Plotly: {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<Plot>;
};
