//! The numbers that a job is judged by: those that the settings name, or else those that its rows offer.

pub mod direction;
mod measure;
mod names;

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use ixbuild_config::settings::Metrics;
use ixbuild_config::steps::{Better, Metric};
use ixbuild_core::job::{Job, Params, Scenario, text_of};
use ixbuild_core::rows::{flat, number};
use serde_json::Value;

use crate::formats::{Headline, first_path};
use crate::picking::direction::Direction;
pub use crate::picking::measure::{Measure, Series, TOLERANCE, numbers};
pub use crate::picking::names::Naming;
use crate::reading::rows::Row;
use crate::units::{Unit, Written};
use crate::{Reading, is_echo, paths};

/// The metric for the share of a known program's requests or runs that failed.
pub const FAILED: &str = "failed";

/// A point within a job, if the job has several, and a metric's name.
pub type SeriesKey = (Option<String>, String);

/// One metric of one point of a sample.
pub struct Picked {
    pub key: SeriesKey,
    /// The position of the row in the sample. `None` for a number outside the rows, in the document around them.
    pub row: Option<usize>,
    pub document: usize,
    /// The number, or why it cannot be read.
    pub measure: Result<Measure, String>,
}

/// Each metric over some samples.
#[derive(Default)]
pub struct Table {
    pub series: IndexMap<SeriesKey, Series>,
    /// The metrics that some sample has no readable number for, each with why. They have no series.
    pub unreadable: IndexMap<SeriesKey, String>,
}

/// Picks metrics from a job's readings.
pub struct Picker<'a> {
    pub declared: &'a Metrics,
    /// The names or paths to pick. If empty, the declared metrics are picked or, if the rows have none of them, all.
    wanted: &'a [String],
    pub naming: Naming,
    /// The fields that are measurements, in files that no known program wrote.
    offered: HashSet<String>,
    /// The metrics of known programs that are too small to judge in every reading.
    negligible: HashSet<String>,
    has_failures: bool,
}

/// Whether a value is a measurement, or is meant as one. A whole number in quotes is more often an id.
fn is_measured(name: &str, value: &Value) -> bool {
    let Some(text) = value.as_str() else { return value.is_number() };
    let is_metric = direction::of_name(name) != Direction::Unknown;
    match Written::parse(text) {
        Some(number) => is_metric || !number.unit.is_empty() || text.contains(['.', ',', '-']),
        None if !is_metric || !text.contains(|char: char| char.is_ascii_digit()) => false,
        None if direction::unit_of_name(name).is_some() => true,
        // A `time` may be the time of day, and a `runtime` a version.
        None => {
            text.starts_with(|char: char| char.is_ascii_digit())
                && !text.split('.').all(|part| part.parse::<u32>().is_ok())
                && !(name.to_lowercase().contains("time") && names::without_time_stamps(text) != text)
        }
    }
}

/// A metric of a known program.
fn headline(fields: &Params, name: &str, headline: &Headline) -> Option<Result<Measure, String>> {
    let path = headline.path.as_deref().map_or(Some(name), |paths| first_path(fields, paths))?;
    let at = |path: &Option<String>| Measure::at(fields, path.as_ref()?, false)?.ok();
    let complete = |mut measure: Measure| {
        measure.unit = measure.unit.or(headline.unit.as_deref().map(Unit::parse));
        measure.repetitions = at(&headline.repetitions).map_or(measure.repetitions, |all| all.repetitions);
        measure.standard_error = at(&headline.noise).map(|noise| noise.value);
        measure.settled_by = at(&headline.settled_by).map(Box::new);
        measure.tolerance = headline.tolerance.map_or(measure.tolerance, |share| share.0);
        let measure = measure.named(name)?;
        Ok(Measure { direction: Direction::from(headline.better).or(measure.direction), ..measure })
    };
    Some(Measure::at(fields, path, true)?.and_then(complete))
}

fn failures(row: &Row) -> Option<Measure> {
    let outcomes = row.outcomes?;
    let percent = 100.0 * outcomes.failed / (outcomes.passed + outcomes.failed).max(1.0);
    Some(Measure {
        unit: Some(Unit::parse("%")),
        direction: Direction::Known(Better::Lower),
        tolerance: 0.0,
        ..Measure::new(FAILED, percent)
    })
}

impl<'a> Picker<'a> {
    /// `readings` are all samples that will be compared with each other.
    pub fn new<'r>(
        job: &Job,
        declared: &'a Metrics,
        wanted: &'a [String],
        readings: impl IntoIterator<Item = &'r Reading>,
    ) -> Self {
        let results = Vec::from_iter(readings.into_iter().map(|reading| &reading.rows[..]));
        let (naming, params, mut offered) =
            (Naming::of(&results, declared), flat(&job.params), HashSet::new());
        let rows = || results.iter().copied().flatten();
        for row in rows().filter(|row| row.format.is_none()) {
            let fields = flat(&row.fields);
            for (name, value) in &fields {
                let is_parameter = params.contains_key(name)
                    && (job.scenario != Scenario::Matrix || is_echo(&params, &fields, name));
                let is_new = !offered.contains(name) && !is_parameter;
                if is_new && is_measured(name, value) && !naming.uses(row, name) {
                    offered.insert(name.clone());
                }
            }
        }
        let has_failures = rows().any(|row| row.outcomes.is_some_and(|outcomes| outcomes.failed > 0.0));
        let limits = rows().flat_map(|row| row.headlines.iter());
        let limits = HashMap::<_, _>::from_iter(
            limits.filter_map(|(name, known)| Some((name, known.negligible_below?))),
        );
        let is_below = |(name, limit): &(&String, f64)| {
            rows().all(|row| number(&row.fields, name).is_none_or(|value| value < *limit))
        };
        let negligible = limits.into_iter().filter(is_below).map(|(name, _)| name.clone()).collect();
        Self { declared, wanted, naming, offered, negligible, has_failures }
    }

    /// Whether a number is left unjudged because it is too small to mean anything.
    pub fn is_negligible(&self, name: &str) -> bool {
        self.negligible.contains(name)
    }

    /// A metric by its name: one of the format's, or the number at its path.
    fn find(&self, name: &str, fields: &Params, row: Option<&Row>) -> Option<Result<Measure, String>> {
        let unnamed = Metric::default();
        let settings = self.declared.get(name).unwrap_or(&unnamed);
        let path = settings.path.as_deref().unwrap_or(name);
        if row.is_some_and(|row| row.ambiguous.iter().any(|column| column == path)) {
            let text = text_of(paths::value(fields, path)?);
            return Some(Err(format!(
                "`{text}` may have a decimal mark or a thousands separator; write it without a thousands separator"
            )));
        }
        let found = match row.and_then(|row| row.headlines.get(path)) {
            Some(known) if path == name => headline(fields, path, known)?,
            Some(known) => headline(fields, path, known)?.and_then(|measure| {
                let direction = measure.direction;
                Ok(Measure { direction, ..measure.named(name)? })
            }),
            None => {
                let is_named =
                    self.declared.contains_key(name) || self.wanted.iter().any(|wanted| wanted == name);
                Measure::at(fields, path, is_named)?.and_then(|measure| measure.named(name))
            }
        };
        Some(found.map(|measure| Measure {
            direction: Direction::from(settings.better).or(measure.direction),
            tolerance: settings.tolerance.map_or(measure.tolerance, |share| share.0),
            ..measure
        }))
    }

    /// The metrics that `names` gives for each row.
    fn pick_from_rows(&self, reading: &Reading, names: impl Fn(&Row) -> Vec<String>) -> Vec<Picked> {
        let mut picked = Vec::new();
        for (position, row) in reading.rows.iter().enumerate().filter(|(_, row)| row.has_passed()) {
            let label = self.naming.label(row);
            for name in names(row) {
                let Some(measure) = self.find(&name, &row.fields, Some(row)) else { continue };
                let measure = measure.map_err(|why| format!("{}: {name}: {why}", row.place()));
                let key = (label.clone(), name);
                picked.push(Picked { key, row: Some(position), document: row.document, measure });
            }
        }
        picked
    }

    /// All metrics of one sample. Two that have the same name are not pooled, and neither can be read.
    pub fn pick(&self, reading: &Reading) -> Vec<Picked> {
        let names = match self.wanted {
            [] => Vec::from_iter(self.declared.keys().cloned()),
            wanted => wanted.to_vec(),
        };
        let mut picked = self.pick_from_rows(reading, |_| names.clone());
        for name in &names {
            let of_name = picked.iter().filter(|metric| metric.key.1 == *name);
            let in_rows = HashSet::<_>::from_iter(of_name.map(|metric| metric.document));
            let around =
                reading.rows.chunk_by(|one, other| one.document == other.document).map(|rows| &rows[0]);
            for row in around.filter(|row| row.is_nested && !in_rows.contains(&row.document)) {
                let Some(measure) = self.find(name, &reading.documents[row.document], None) else { continue };
                let file = (reading.documents.len() > 1).then(|| names::without_time_stamps(&row.file));
                picked.push(Picked { key: (file, name.clone()), row: None, document: row.document, measure });
            }
        }
        if self.wanted.is_empty() && picked.is_empty() {
            picked = self.pick_from_rows(reading, |row| match row.format {
                Some(_) => row.headlines.keys().filter(|name| !self.is_negligible(name)).cloned().collect(),
                None => {
                    let names = flat(&row.fields).into_iter().map(|(name, _)| name);
                    names.filter(|name| self.offered.contains(name)).collect()
                }
            });
        }
        if self.has_failures {
            picked.retain(|metric| metric.key.1 != FAILED);
            picked.extend(reading.rows.iter().enumerate().filter_map(|(position, row)| {
                let (key, measure) = ((self.naming.label(row), FAILED.to_owned()), Ok(failures(row)?));
                Some(Picked { key, row: Some(position), document: row.document, measure })
            }));
        }
        let mut seen = HashSet::new();
        let keys = picked.iter().map(|metric| &metric.key);
        let twice = HashSet::<_>::from_iter(keys.filter(|key| !seen.insert(*key)).cloned());
        for metric in picked.iter_mut().filter(|metric| twice.contains(&metric.key)) {
            let file = metric.row.map_or("", |row| &reading.rows[row].file);
            let name = match &metric.key.0 {
                Some(name) => format!("the name `{name}`"),
                None => "nothing to tell them apart".to_owned(),
            };
            metric.measure = Err(format!(
                "{file}: several rows have {name}; give each a name of its own, or set `rows.by`"
            ));
        }
        picked
    }

    /// Each metric over these samples, which come newest first.
    pub fn table(&self, readings: &[Reading]) -> Table {
        let mut table = Table::default();
        for (position, reading) in readings.iter().enumerate() {
            for Picked { key, measure, .. } in self.pick(reading) {
                let added = measure.and_then(|measure| match table.series.get_mut(&key) {
                    Some(series) => series.push(position, measure).map_err(|why| format!("{}: {why}", key.1)),
                    None => {
                        table.series.insert(key.clone(), Series::new(position, measure));
                        Ok(())
                    }
                });
                if let Err(why) = added {
                    table.unreadable.entry(key).or_insert(why);
                }
            }
        }
        table.series.retain(|key, _| !table.unreadable.contains_key(key));
        table
    }
}
