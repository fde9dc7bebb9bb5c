//! The rows in a sample's JSON and CSV outputs.

use std::collections::HashSet;

use ixbuild_core::job::{Job, Params, Scenario};
use ixbuild_core::limits;
use ixbuild_core::rows::{flat, rows_of};
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_store::{Loaded, Record};
use serde_json::Value;

use super::metrics;
use crate::plan::steps::Sample;
use crate::snapshot::{Resolved, Snapshot, patterns};

/// One sample with its rows. A multi-node job has a row for each concurrency.
pub struct Reading {
    pub sample: Sample,
    /// The measurement's.
    pub record: Record,
    pub rows: Vec<Params>,
    /// JSON outputs that hold no rows, each with why.
    pub unreadable: Vec<String>,
    /// The same for CSV outputs. Such a file may be a log, so the result is whole without it.
    pub passed_over: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    /// With its delimiter.
    Csv(u8),
}

fn format(file: &str) -> Option<Format> {
    match path::name(file).rsplit_once('.')?.1 {
        "json" | "jsonl" | "ndjson" => Some(Format::Json),
        "csv" => Some(Format::Csv(b',')),
        "tsv" => Some(Format::Csv(b'\t')),
        _ => None,
    }
}

/// The first line names the columns.
fn csv_rows(bytes: &[u8], delimiter: u8) -> Result<Vec<Params>, String> {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).trim(csv::Trim::All).from_reader(bytes);
    let names = reader.headers().map_err(|why| why.to_string())?.clone();
    // `3.10` may be a version and `1234e56` a commit, so a cell stays text unless it reads back as it was written.
    let number =
        |cell: &str| cell.parse().ok().filter(|number: &serde_json::Number| number.to_string() == cell);
    let value = |cell: &str| number(cell).map_or_else(|| Value::from(cell), Value::Number);
    let row =
        |cells: csv::StringRecord| names.iter().map(str::to_owned).zip(cells.iter().map(value)).collect();
    let rows = reader.records().take(limits::CSV_ROWS + 1).map(|cells| cells.map(row));
    let rows = rows.collect::<Result<Vec<Params>, _>>().map_err(|why| why.to_string())?;
    if rows.len() > limits::CSV_ROWS {
        return Err(format!(
            "it is over the limit of {}",
            ixbuild_core::text::count(limits::CSV_ROWS, "row")
        ));
    }
    Ok(rows)
}

impl Reading {
    /// The rows are those of the required outputs of `process` or, if none of those holds rows, of the measurement. CSV
    /// is read where there is no JSON, or where the settings name `metrics`.
    pub fn of(snapshot: &Snapshot, job: &Job, resolved: &Resolved, sample: Sample) -> Loaded<Self> {
        let (task, mut records) = (&resolved.setup.task, sample.records()?);
        let env = snapshot.env(job, task);
        let covered = |globs: &[String]| {
            let globs = Globs::new(&patterns(globs, &env));
            let all = records
                .iter()
                .flat_map(|(namespace, own)| own.outputs.iter().map(move |file| (namespace, file)));
            let all = all.filter(|(_, file)| globs.covers(&file.path));
            Vec::from_iter(all.filter_map(|(namespace, file)| Some((namespace, file, format(&file.path)?))))
        };
        let processed =
            task.process.as_ref().map(|step| covered(&step.outputs)).filter(|files| !files.is_empty());
        let mut files = processed.unwrap_or_else(|| covered(&task.outputs));
        if task.metrics.is_empty() && files.iter().any(|(.., format)| *format == Format::Json) {
            files.retain(|(.., format)| *format == Format::Json);
        }
        let (mut by_file, mut unreadable, mut passed_over) = (Vec::new(), Vec::new(), Vec::new());
        for (namespace, file, format) in files {
            let found = match format {
                _ if file.size > limits::CONFIG_BYTES as u64 => {
                    Err(format!("is over the limit of {} MiB", limits::CONFIG_BYTES >> 20))
                }
                Format::Json => {
                    rows_of(&namespace.blob(file.blob)?).map_err(|why| format!("holds no JSON rows: {why}"))
                }
                Format::Csv(delimiter) => csv_rows(&namespace.blob(file.blob)?, delimiter)
                    .map_err(|why| format!("holds no CSV rows: {why}")),
            };
            let faults = if format == Format::Json { &mut unreadable } else { &mut passed_over };
            match found {
                Ok(rows) if rows.iter().all(|row| flat(row).values().all(Value::is_null)) => {
                    faults.push(format!("{} holds no value", file.path))
                }
                Ok(rows) => by_file.push((&*file.path, rows)),
                Err(why) => faults.push(format!("{} {why}", file.path)),
            }
        }
        let rows = combine(job, by_file);
        Ok(Self { record: records.swap_remove(0).1, sample, rows, unreadable, passed_over })
    }
}

/// The files of a `matrix` job describe one point between them, if each has one row and no two measure the same thing.
/// Otherwise each row says which file it is from.
fn combine(job: &Job, by_file: Vec<(&str, Vec<Params>)>) -> Vec<Params> {
    if job.scenario != Scenario::Matrix || by_file.len() < 2 {
        return by_file.into_iter().flat_map(|(_, rows)| rows).collect();
    }
    let (mut seen, mut rows) = (HashSet::new(), by_file.iter().flat_map(|(_, rows)| rows));
    let is_value = |(name, value): &(&String, &Value)| {
        !job.params.contains_key(*name) && (!value.is_string() || !metrics::numbers(value).is_empty())
    };
    let is_one_point = by_file.iter().all(|(_, rows)| rows.len() == 1)
        && rows.all(|row| row.iter().filter(is_value).all(|(name, _)| seen.insert(name)));
    if is_one_point {
        return vec![by_file.into_iter().flat_map(|(_, rows)| rows).flatten().collect()];
    }
    let marked =
        |file: &str, row: Params| [("file".to_owned(), file.into())].into_iter().chain(row).collect();
    by_file.into_iter().flat_map(|(file, rows)| rows.into_iter().map(move |row| marked(file, row))).collect()
}
