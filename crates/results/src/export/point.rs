//! One job in an export: its samples as medians, as JSON and as lines of CSV.

use std::collections::BTreeMap;

use indexmap::{IndexMap, IndexSet};
use ixbuild_config::settings::Metrics;
use ixbuild_core::job::{Job, Params, text_of};
use ixbuild_core::rows::flat;
use serde_json::{Value, json};

use ixbuild_metrics::picking::{Picked, Picker, Series, SeriesKey, Table, numbers};
use ixbuild_metrics::statistics::median;
use ixbuild_metrics::{PARAMETER, Reading, fields};
use ixbuild_validity::freshness::Valid;

/// How many of a job's unreadable values are named.
const MOST_FAULTS: usize = 3;

pub struct Point<'a> {
    pub job: &'a Job,
    pub(super) valid: Valid,
    /// The job's samples, newest first.
    pub(super) readings: Vec<Reading>,
    /// Each document that any sample has, with each number replaced by the median of all.
    pub(super) rows: Vec<Params>,
    /// The position in `rows` of each document of each sample that counts.
    positions: Vec<Vec<usize>>,
    picker: Picker<'a>,
    table: Table,
    /// How many attempts with these inputs failed.
    failures: usize,
}

/// The first of these values, with each number replaced by the median of what they all have in its place.
fn median_of(values: &[&Value]) -> Value {
    let first = values.iter().copied().find(|value| !value.is_null()).unwrap_or(&Value::Null);
    match first {
        _ if values.iter().all(|other| *other == first) => first.clone(),
        Value::Object(_) => {
            median_row(&Vec::from_iter(values.iter().filter_map(|value| value.as_object()))).into()
        }
        Value::Array(items) => {
            let at = |position: usize| {
                median_of(&Vec::from_iter(values.iter().filter_map(|value| value.get(position))))
            };
            (0..items.len()).map(at).collect()
        }
        _ if numbers(first).is_empty() => first.clone(),
        _ => median(&Vec::from_iter(values.iter().flat_map(|value| numbers(value)))).into(),
    }
}

fn median_row(rows: &[&Params]) -> Params {
    let names: IndexSet<_> = rows.iter().flat_map(|row| row.keys()).collect();
    let field = |name: &String| {
        (name.clone(), median_of(&Vec::from_iter(rows.iter().filter_map(|row| row.get(name)))))
    };
    names.into_iter().map(field).collect()
}

impl<'a> Point<'a> {
    pub(super) fn new(
        job: &'a Job,
        metrics: &'a Metrics,
        valid: Valid,
        readings: Vec<Reading>,
        failures: usize,
    ) -> Self {
        let (picker, mut by_label) =
            (Picker::new(job, metrics, &[], &readings), IndexMap::<_, Vec<_>>::new());
        let mut positions = Vec::new();
        for reading in &readings {
            let labels = picker.naming.of_documents(reading);
            let are_told_apart = labels.iter().all(|(_, repeats)| *repeats == 0);
            // Documents that only their order tells apart are not matched with those of other samples.
            if !are_told_apart && !positions.is_empty() {
                break;
            }
            let place = |(label, document)| {
                let entry = by_label.entry(label);
                let position = entry.index();
                entry.or_default().push(document);
                position
            };
            positions.push(labels.into_iter().zip(&reading.documents).map(place).collect());
        }
        let (rows, table) =
            (by_label.values().map(|rows| median_row(rows)).collect(), picker.table(&readings));
        Self { job, valid, readings, rows, positions, picker, table, failures }
    }

    pub fn curve(&self) -> &'a String {
        &self.job.profile.curve
    }

    pub fn is_behind(&self) -> bool {
        self.valid.is_behind()
    }

    /// The problems of a point that is exported all the same.
    pub(super) fn warnings(&self, repeat: usize) -> Vec<String> {
        let (newest, samples) = (&self.readings[0], self.readings.len());
        let few = (samples < repeat).then(|| format!("it has {samples} of its {repeat} samples"));
        let patchy = self.table.series.iter().find(|(_, series)| series.values.len() < samples);
        let patchy = patchy.map(|((point, metric), series)| {
            let name = point.iter().fold(metric.clone(), |metric, point| format!("{metric} of {point}"));
            format!("{name} is in only {} of its {samples} samples", series.values.len())
        });
        let faults =
            IndexSet::<_>::from_iter(newest.faults().chain(self.table.unreadable.values().take(MOST_FAULTS)));
        faults.into_iter().cloned().chain(few).chain(patchy).collect()
    }

    pub(super) fn provenance(&self) -> Value {
        let record = &self.readings[0].record;
        let fields = json!({
            "job": self.job.id,
            "key": self.job.key,
            "curve": self.curve(),
            "fingerprint": self.valid.stored.fingerprint(),
            "scope": record.scope,
            "waived": self.valid.is_waived(),
            "behind": self.valid.is_behind(),
            "failed-attempts": self.failures,
            "samples": self.readings.len(),
        });
        let objects = [fields, json!(record.provenance)];
        let mut all: Params = objects.iter().filter_map(Value::as_object).flat_map(Params::clone).collect();
        all["flaky"] = (record.provenance.flaky || self.failures > 0).into();
        all.into()
    }

    /// The samples in the order in which they were taken, numbered from 1.
    pub(super) fn samples(&self) -> impl Iterator<Item = (usize, &Reading)> {
        (1..).zip(self.readings.iter().rev())
    }

    /// A line for each document or, where a document holds several rows, for each of those.
    pub(super) fn lines(&self) -> Vec<Params> {
        let mut by_document = vec![IndexMap::<_, IndexSet<_>>::new(); self.rows.len().max(1)];
        for (reading, positions) in self.readings.iter().zip(&self.positions) {
            for Picked { key, row, document, .. } in self.picker.pick(reading) {
                let inner = key.0.clone().filter(|_| row.is_some_and(|row| reading.rows[row].is_nested));
                by_document[positions[document]].entry(inner).or_default().insert(key);
            }
        }
        let (provenance, none) =
            (flat(&Params::from_iter([("ixbuild".to_owned(), self.provenance())])), [Params::new()]);
        let mut lines = Vec::new();
        let rows = if self.rows.is_empty() { &none } else { &self.rows[..] };
        for (row, mut points) in rows.iter().zip(by_document) {
            if points.is_empty() {
                points.insert(None, IndexSet::new());
            }
            for (name, keys) in points {
                let mut line = fields(self.job, row);
                if name.is_some() {
                    // The list of all benchmarks would stand in each one's line.
                    line.retain(|field, value| !value.is_array() || self.job.params.contains_key(field));
                }
                for key in keys {
                    let Some(Series { newest, values, .. }) = self.table.series.get(&key) else { continue };
                    let is_as_written = newest.path == key.1 && newest.unit.is_none();
                    if !(is_as_written && line.get(&key.1).is_some_and(Value::is_number)) {
                        line.insert(key.1, median(values).into());
                    }
                }
                line.extend(name.map(|name| ("ixbuild.point".to_owned(), name.into())));
                line.extend(provenance.clone());
                lines.push(line);
            }
        }
        lines
    }

    /// A line for each metric of each sample.
    pub(super) fn sample_lines(&self) -> impl Iterator<Item = Params> {
        self.samples().flat_map(move |(number, reading)| {
            self.picker.pick(reading).into_iter().filter_map(move |picked| {
                let (measure, made) = (picked.measure.ok()?, &reading.record.provenance);
                let cells = [
                    ("job", json!(self.job.id)),
                    ("point", picked.key.0.into()),
                    ("metric", measure.metric.into()),
                    ("sample", number.into()),
                    ("value", measure.value.into()),
                    ("finished", json!(made.finished)),
                    ("machine", json!(made.machine)),
                ];
                Some(cells.into_iter().map(|(name, cell)| (name.to_owned(), cell)).collect())
            })
        })
    }

    pub(super) fn to_json(&self, with_samples: bool) -> Value {
        let metric = |((point, name), series): (&SeriesKey, &Series)| {
            let mut fields = json!(series.estimate());
            (fields["name"], fields["point"], fields["better"]) =
                (json!(name), json!(point), json!(series.newest.better()));
            fields["unit"] = json!(series.newest.any_unit().map(|unit| unit.text));
            fields
        };
        let mut all = json!({
            "job": self.job.id,
            "kind": self.job.kind,
            "folder": super::outputs_folder(&self.job.id, self.job.kind),
            "behind": self.is_behind(),
            "params": self.job.params,
            "rows": self.rows,
            "metrics": self.table.series.iter().map(metric).collect::<Value>(),
            "provenance": self.provenance(),
        });
        if with_samples {
            let sample = |(_, Reading { documents, record, .. }): (_, &Reading)| json!({ "rows": documents, "provenance": record.provenance });
            all["samples"] = self.samples().map(sample).collect();
        }
        all
    }
}

pub(super) fn csv(lines: impl Iterator<Item = Params>) -> csv::Result<Vec<u8>> {
    // The header needs every line, so each is kept until then: as its cells, by the positions of their names.
    let mut names = IndexSet::<String>::new();
    let mut cell =
        |(name, value): (String, Value)| (names.insert_full(name).0, escape_formula(&text_of(&value)));
    let lines: Vec<BTreeMap<_, _>> = lines.map(|line| line.into_iter().map(&mut cell).collect()).collect();
    let mut columns = Vec::from_iter(names.iter().enumerate());
    columns.sort_by_key(|(_, name)| (*name != "ixbuild.job", name.starts_with("ixbuild.")));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|(_, name)| escape_formula(name)))?;
    for line in &lines {
        writer.write_record(columns.iter().map(|(position, name)| {
            let plain = || line.get(&names.get_index_of(name.strip_prefix(PARAMETER)?)?);
            line.get(position).or_else(plain).map_or("", String::as_str)
        }))?;
    }
    Ok(writer.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Escapes a cell that a spreadsheet would take for a formula.
fn escape_formula(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err()
        || text.starts_with(['\t', '\r']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}
