//! The numbers that a job is judged by: those that the settings name, or else those that its rows offer.

mod direction;
mod formats;
mod rows;

use indexmap::IndexMap;
use ixbuild_config::settings::Metrics;
use ixbuild_config::steps::{Better, Metric};
use ixbuild_core::job::{Job, Params, Scenario};
use ixbuild_core::rows::flat;
use serde_json::Value;

use self::formats::Benchmark;
use self::rows::RowKey;
use super::statistics::{Estimate, Side, median};
use super::{Reading, is_echo};

const TOLERANCE: f64 = 0.05;

/// One number of one sample.
#[derive(Debug, Clone)]
pub struct Measure {
    pub metric: String,
    pub value: f64,
    /// The program's own repetitions, which `value` is the median of.
    pub repetitions: Vec<f64>,
    pub better: Option<Better>,
    pub tolerance: f64,
}

impl Measure {
    fn new(metric: &str, value: f64) -> Self {
        let (metric, better) = (metric.to_owned(), direction::by_name(metric));
        Self { metric, value, repetitions: Vec::new(), better, tolerance: TOLERANCE }
    }

    /// The median of all numbers that a path leads to, if there are any.
    fn at<'v>(path: &str, values: impl Iterator<Item = &'v Value>) -> Option<Self> {
        let repetitions = Vec::from_iter(values.flat_map(numbers));
        let value = (!repetitions.is_empty()).then(|| median(&repetitions))?;
        Some(Self { repetitions, ..Self::new(path, value) })
    }

    fn named(self, name: &str, settings: &Metric) -> Self {
        let better =
            settings.better.or(direction::by_name(name).filter(|_| name != self.metric)).or(self.better);
        let tolerance = settings.tolerance.map_or(self.tolerance, |share| share.0);
        Self { metric: name.to_owned(), better, tolerance, ..self }
    }
}

/// A number, or each one of an array. Text that spells a number counts.
pub fn numbers(value: &Value) -> Vec<f64> {
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
    let all = all.filter_map(|own| own.as_f64().or_else(|| own.as_str()?.parse().ok()));
    all.filter(|number| number.is_finite()).collect()
}

/// What a path such as `runs.0.ms` leads to. A field's own name may hold dots, and a negative position counts from the end.
fn follow<'v>(fields: &'v Params, path: &str) -> Option<&'v Value> {
    let deeper = |(at, _)| follow_in(fields.get(&path[..at])?, &path[at + 1..]);
    fields.get(path).or_else(|| path.match_indices('.').find_map(deeper))
}

fn follow_in<'v>(value: &'v Value, path: &str) -> Option<&'v Value> {
    let Some(items) = value.as_array() else { return follow(value.as_object()?, path) };
    let (position, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    let position: isize = position.parse().ok()?;
    let item = items.get(if position < 0 {
        items.len().checked_add_signed(position)?
    } else {
        position as usize
    })?;
    rest.map_or(Some(item), |rest| follow_in(item, rest))
}

fn joined(outer: &Option<String>, inner: &Option<String>) -> Option<String> {
    outer.iter().chain(inner).cloned().reduce(|outer, inner| format!("{outer}, {inner}"))
}

/// A measure, with the label of the row or benchmark that it is of if the job has several.
pub type Labelled = (Option<String>, Measure);

/// Picks metrics from a job's readings.
pub struct Picker<'a> {
    job: &'a Job,
    pub declared: &'a Metrics,
    /// Names of metrics, or paths. With none, it picks the declared ones or, if the rows have none of them, all.
    wanted: &'a [String],
    pub key: RowKey,
}

impl<'a> Picker<'a> {
    /// `readings` are all that will be held against each other.
    pub fn new<'r>(
        job: &'a Job,
        declared: &'a Metrics,
        wanted: &'a [String],
        readings: impl IntoIterator<Item = &'r Reading, IntoIter: Clone>,
    ) -> Self {
        Self { job, declared, wanted, key: RowKey::of(job, declared, readings.into_iter()) }
    }

    /// The numbers of a row that are neither the job's own parameters nor the row's label.
    fn offered(&self, row: &Params) -> Vec<String> {
        let (job, own, row) = (self.job, flat(&self.job.params), flat(row));
        if let Some(names) = job.profile.headline.filter(|[_, throughput, _]| row.contains_key(*throughput)) {
            return names.map(str::to_owned).into();
        }
        let is_measured = |(name, value): &(&String, &Value)| {
            let is_decimal =
                value.as_str().is_some_and(|text| text.contains(['.', '-']) && !numbers(value).is_empty());
            (value.is_number() || is_decimal)
                && !self.key.columns.contains(name)
                && (!own.contains_key(*name)
                    || job.scenario == Scenario::Matrix && !is_echo(&own, &row, name))
        };
        row.iter().filter(is_measured).map(|(name, _)| name.clone()).collect()
    }

    /// One metric of a row: at its path in the row or, failing that, in each of the row's benchmarks.
    fn find(&self, name: &str, row: &Params, benchmarks: &[Benchmark]) -> Vec<Labelled> {
        let unnamed = Metric::default();
        let settings = self.declared.get(name).unwrap_or(&unnamed);
        let path = settings.path.as_deref().unwrap_or(name);
        if let Some(measure) = Measure::at(path, follow(row, path).into_iter()) {
            return vec![(None, measure.named(name, settings))];
        }
        let of_benchmark = |own: &Benchmark| {
            let inside = || Measure::at(path, own.entries.iter().filter_map(|entry| follow_in(entry, path)));
            let measure =
                own.measures.iter().find(|measure| measure.metric == path).cloned().or_else(inside)?;
            Some((own.name.clone(), measure.named(name, settings)))
        };
        benchmarks.iter().filter_map(of_benchmark).collect()
    }

    /// The measures of each row, labelled within that row.
    pub fn by_row(&self, rows: &[Params]) -> Vec<Vec<Labelled>> {
        let rows =
            Vec::from_iter(rows.iter().map(|row| (row, formats::benchmarks(row, self.key.has_benchmarks))));
        let names = if self.wanted.is_empty() {
            Vec::from_iter(self.declared.keys())
        } else {
            Vec::from_iter(self.wanted)
        };
        let named = |(row, benchmarks): &(&Params, Vec<Benchmark>)| {
            Vec::from_iter(names.iter().flat_map(|name| self.find(name, row, benchmarks)))
        };
        let found = Vec::from_iter(rows.iter().map(named));
        if !self.wanted.is_empty() || found.iter().any(|own| !own.is_empty()) {
            return found;
        }
        let usual = |(row, benchmarks): (&Params, Vec<Benchmark>)| match benchmarks.is_empty() {
            true => self.offered(row).iter().flat_map(|name| self.find(name, row, &[])).collect(),
            false => {
                let labelled =
                    |own: Benchmark| own.measures.into_iter().map(move |measure| (own.name.clone(), measure));
                Vec::from_iter(benchmarks.into_iter().flat_map(labelled))
            }
        };
        rows.into_iter().map(usual).collect()
    }

    pub fn measures(&self, rows: &[Params]) -> Vec<Labelled> {
        let labelled = |(row, all): (Option<String>, Vec<Labelled>)| {
            all.into_iter().map(move |(inner, measure)| (joined(&row, &inner), measure))
        };
        self.key.labels(rows).into_iter().zip(self.by_row(rows)).flat_map(labelled).collect()
    }

    /// Each metric over these readings, which come newest first. The first `repeat` are its samples.
    pub fn series(&self, readings: &[Reading], repeat: usize) -> IndexMap<SeriesKey, Series> {
        let mut all: IndexMap<SeriesKey, Series> = IndexMap::new();
        for (position, reading) in readings.iter().enumerate() {
            for (point, measure) in self.measures(&reading.rows) {
                let (key, value) = ((point, measure.metric.clone()), measure.value);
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
    pub samples: usize,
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
