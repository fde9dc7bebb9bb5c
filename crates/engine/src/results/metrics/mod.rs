//! The numbers that a job is judged by: those that the settings name, or else those that its rows offer.

mod formats;

use std::collections::HashSet;

use indexmap::IndexMap;
use ixbuild_config::settings::Metrics;
use ixbuild_config::steps::{Better, Metric};
use ixbuild_core::job::{Job, Params, Scenario, text_of};
use ixbuild_core::rows::flat;
use serde_json::Value;

use super::statistics::{Estimate, Side, median};
use super::{Reading, is_echo};

const TOLERANCE: f64 = 0.05;
/// Words that say which way a metric is better. In a name that has both kinds, as `tokens_per_second` does, the first count.
const HIGHER: [&str; 13] = [
    "throughput",
    "tput",
    "speed",
    "speedup",
    "bandwidth",
    "score",
    "accuracy",
    "intvty",
    "qps",
    "rps",
    "tps",
    "fps",
    "iops",
];
const LOWER: [&str; 18] = [
    "time",
    "seconds",
    "secs",
    "milliseconds",
    "microseconds",
    "nanoseconds",
    "ms",
    "us",
    "ns",
    "latency",
    "elapsed",
    "duration",
    "cycles",
    "rss",
    "ttft",
    "tpot",
    "itl",
    "e2el",
];

/// One number of one sample.
#[derive(Debug, Clone)]
pub struct Measure {
    /// Which of a job's several rows or benchmarks it is of.
    pub point: Option<String>,
    pub metric: String,
    pub value: f64,
    /// The program's own repetitions, which `value` is the median of.
    pub repetitions: Vec<f64>,
    pub better: Option<Better>,
    pub tolerance: f64,
}

impl Measure {
    fn new(point: Option<String>, metric: &str, value: f64) -> Self {
        let (metric, better) = (metric.to_owned(), better_by_name(metric));
        Self { point, metric, value, repetitions: Vec::new(), better, tolerance: TOLERANCE }
    }

    fn under(self, settings: &Metric) -> Self {
        let by_path = settings.path.as_deref().and_then(better_by_name);
        let tolerance = settings.tolerance.map_or(self.tolerance, |share| share.0);
        Self { better: settings.better.or(self.better).or(by_path), tolerance, ..self }
    }
}

fn better_by_name(name: &str) -> Option<Better> {
    let name = name.to_lowercase();
    let words = Vec::from_iter(name.split(|char: char| !char.is_alphanumeric()));
    let has = |known: &[&str]| words.iter().any(|word| known.contains(word));
    let is_rate = words.windows(2).any(|pair| pair[0] == "per" && ["s", "sec", "second"].contains(&pair[1]));
    match () {
        () if has(&["std", "stddev", "stdev", "stderr", "start", "end", "error", "errors", "failures"]) => {
            None
        }
        () if is_rate || has(&HIGHER) => Some(Better::Higher),
        () => has(&LOWER).then_some(Better::Lower),
    }
}

/// A number, or each one of an array. Text that spells a number counts.
fn numbers(value: &Value) -> Vec<f64> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
    let all = all.filter_map(|own| own.as_f64().or_else(|| own.as_str()?.parse().ok()));
    all.filter(|number| number.is_finite()).collect()
}

/// What a path such as `runs.0.ms` leads to. A field's own name may hold dots, and a negative position counts from the end.
fn follow<'v>(fields: &'v Params, path: &str) -> Option<&'v Value> {
    fn inside<'v>(value: &'v Value, path: &str) -> Option<&'v Value> {
        let Some(items) = value.as_array() else { return follow(value.as_object()?, path) };
        let (position, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
        let position: isize = position.parse().ok()?;
        let item = items.get(if position < 0 {
            items.len().checked_add_signed(position)?
        } else {
            position as usize
        })?;
        rest.map_or(Some(item), |rest| inside(item, rest))
    }
    let deeper = |(at, _)| inside(fields.get(&path[..at])?, &path[at + 1..]);
    fields.get(path).or_else(|| path.match_indices('.').find_map(deeper))
}

/// What tells a job's rows apart from one run to the next: a concurrency, a column of names, or else the position.
pub fn labels(job: &Job, rows: &[Params]) -> Vec<Option<String>> {
    let column = |name: &str| {
        let all: Vec<_> =
            rows.iter().map(|row| Some(text_of(row.get(name)?).into_owned())).collect::<Option<_>>()?;
        (HashSet::<_>::from_iter(&all).len() == all.len()).then_some(all)
    };
    if let Some(all) = column("conc").filter(|_| job.profile.is_multinode) {
        return all.into_iter().map(|conc| Some(format!("conc {conc}"))).collect();
    }
    if rows.len() < 2 {
        return vec![None; rows.len()];
    }
    // A date or a time starts with a digit.
    let is_name = |value: &Value| {
        value.as_str().is_some_and(|text| !text.starts_with(|own: char| own.is_ascii_digit()))
    };
    let names = rows[0].iter().filter(|(_, value)| is_name(value)).find_map(|(name, _)| column(name));
    let positions = || (1..=rows.len()).map(|number| format!("row {number}")).collect();
    names.unwrap_or_else(positions).into_iter().map(Some).collect()
}

/// The numbers of a row that are not the job's own parameters.
fn offered(job: &Job, row: &Params) -> Vec<String> {
    let (own, row) = (flat(&job.params), flat(row));
    if let Some(names) = job.profile.headline.filter(|[_, throughput, _]| row.contains_key(*throughput)) {
        return names.map(str::to_owned).into();
    }
    let is_measured = |name: &str| {
        !own.contains_key(name) || job.scenario == Scenario::Matrix && !is_echo(&own, &row, name)
    };
    row.iter()
        .filter(|(name, value)| value.is_number() && is_measured(name))
        .map(|(name, _)| name.clone())
        .collect()
}

/// Picks metrics from a job's readings.
#[derive(Clone, Copy)]
pub struct Picker<'a> {
    pub job: &'a Job,
    pub declared: &'a Metrics,
    /// Names of metrics, or paths. With none, it picks the declared ones or, if the rows have none of them, all.
    pub wanted: &'a [String],
}

impl Picker<'_> {
    pub fn measures(&self, rows: &[Params]) -> Vec<Measure> {
        let known = Vec::from_iter(rows.iter().map(formats::measures));
        let rows = Vec::from_iter(rows.iter().zip(labels(self.job, rows)).zip(known));
        let unnamed = Metric::default();
        let named = |names: &mut dyn Iterator<Item = &String>,
                     (row, point): &(&Params, Option<String>),
                     known: &[Measure]| {
            let mut found = Vec::new();
            for name in names {
                let settings = self.declared.get(name).unwrap_or(&unnamed);
                let path = settings.path.as_ref().unwrap_or(name);
                let mut all = follow(row, path).map(numbers).unwrap_or_default();
                let own = (!all.is_empty()).then(|| Measure::new(point.clone(), name, median(&all)));
                all.truncate(if all.len() > 1 { usize::MAX } else { 0 });
                let own = own.map(|own| Measure { repetitions: all, ..own });
                let of_format = known.iter().filter(|own| own.metric == *path).map(|own| {
                    let point = Vec::from_iter(point.iter().chain(&own.point).map(String::as_str)).join(", ");
                    Measure {
                        metric: name.clone(),
                        point: Some(point).filter(|own| !own.is_empty()),
                        ..own.clone()
                    }
                });
                found.extend(own.into_iter().chain(of_format).map(|own| own.under(settings)));
            }
            found
        };
        let pick = |names: &[&String]| {
            let all = rows.iter().flat_map(|(row, known)| {
                named(&mut names.iter().copied(), row, known.as_deref().unwrap_or(&[]))
            });
            Vec::from_iter(all)
        };
        let names = if self.wanted.is_empty() {
            Vec::from_iter(self.declared.keys())
        } else {
            Vec::from_iter(self.wanted)
        };
        let found = pick(&names);
        if !found.is_empty() || !self.wanted.is_empty() {
            return found;
        }
        let usual = |(row, known): &((&Params, Option<String>), Option<Vec<Measure>>)| {
            let names = match known {
                Some(known) => Vec::from_iter(indexmap::IndexSet::<_>::from_iter(
                    known.iter().map(|own| own.metric.clone()),
                )),
                None => offered(self.job, row.0),
            };
            named(&mut names.iter(), row, known.as_deref().unwrap_or(&[]))
        };
        rows.iter().flat_map(usual).collect()
    }

    /// Each metric over these readings, which come newest first. The first `repeat` are its samples.
    pub fn series(&self, readings: &[Reading], repeat: usize) -> IndexMap<SeriesKey, Series> {
        let mut all: IndexMap<SeriesKey, Series> = IndexMap::new();
        for (position, reading) in readings.iter().enumerate() {
            for measure in self.measures(&reading.rows) {
                let (key, value) = ((measure.point.clone(), measure.metric.clone()), measure.value);
                match all.get_mut(&key) {
                    Some(series) => {
                        series.values.push(value);
                        series.samples += usize::from(position < repeat);
                    }
                    None if position < repeat => {
                        _ = all.insert(key, Series { newest: measure, values: vec![value], samples: 1 })
                    }
                    None => {}
                }
            }
        }
        all
    }
}

/// A point within a job, and a metric's name.
pub type SeriesKey = (Option<String>, String);

/// One metric of one point, over a job's samples.
#[derive(Debug, Clone)]
pub struct Series {
    pub newest: Measure,
    /// Newest first. Those past the samples are of older valid results.
    pub values: Vec<f64>,
    samples: usize,
}

impl Series {
    pub fn estimate(&self) -> Estimate {
        match self.samples {
            1 if self.newest.repetitions.len() > 1 => {
                Estimate { value: self.newest.value, samples: 1, ..Estimate::of(&self.newest.repetitions) }
            }
            samples => Estimate::of(&self.values[..samples]),
        }
    }

    /// For one sample, the noise is that of older results or else of the program's own repetitions. Those share the state
    /// of the machine, so they do not make the sample any surer.
    pub fn side(&self) -> Side<'_> {
        let samples = &self.values[..self.samples];
        let spread = [samples, &self.values, &self.newest.repetitions].into_iter().find(|own| own.len() > 1);
        Side { value: median(samples), samples: self.samples, spread: spread.unwrap_or_default() }
    }
}
