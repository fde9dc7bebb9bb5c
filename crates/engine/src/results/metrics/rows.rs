//! What tells a job's rows apart from one result to the next.

use std::collections::HashSet;

use ixbuild_config::settings::Metrics;
use ixbuild_core::job::{Job, Params, text_of};
use serde_json::Value;

use super::{direction, formats};
use crate::results::Reading;

/// It is chosen once for all the results that are held against each other, so that a row keeps its label when others
/// come, go or move.
#[derive(Debug, Default)]
pub struct RowKey {
    pub columns: Vec<String>,
    /// Some result has several rows.
    has_rows: bool,
    /// Some row has several benchmarks.
    pub has_benchmarks: bool,
}

fn labels_by(columns: &[String], rows: &[Params]) -> Option<Vec<String>> {
    let part = |name: &String, value: &Value| match value {
        Value::String(text) if !text.starts_with(|own: char| own.is_ascii_digit()) => text.clone(),
        _ => format!("{name} {}", text_of(value)),
    };
    let label = |row: &Params| {
        let parts = columns.iter().map(|name| Some(part(name, row.get(name)?)));
        Some(parts.collect::<Option<Vec<_>>>()?.join(", "))
    };
    let all: Vec<_> = rows.iter().map(label).collect::<Option<_>>()?;
    (!columns.is_empty() && HashSet::<_>::from_iter(&all).len() == all.len()).then_some(all)
}

/// The columns that may name a row: text that is no date, and the whole numbers that come before the first measured value.
fn candidates(rows: &[Params], declared: &Metrics) -> Vec<String> {
    let is_date = |text: &str| {
        text.parse::<jiff::civil::Date>().is_ok()
            || text.parse::<jiff::civil::Time>().is_ok() && text.contains(':')
    };
    let is_metric = |name: &String| {
        direction::by_name(name).is_some()
            || declared.iter().any(|(own, metric)| metric.path.as_ref().unwrap_or(own) == name)
    };
    let is_all =
        |name: &String, test: &dyn Fn(&Value) -> bool| rows.iter().all(|row| row.get(name).is_some_and(test));
    let names = Vec::from_iter(rows[0].keys());
    let is_number = |name: &&String| is_all(name, &|value| !super::numbers(value).is_empty());
    let first_measured =
        names.iter().position(|name| is_number(name) && (is_metric(name) || !is_all(name, &Value::is_i64)));
    let first_measured = first_measured.or(names.iter().rposition(is_number)).unwrap_or_default();
    let may_name = |(position, name): &(usize, &String)| match is_number(name) {
        true => *position < first_measured,
        false => {
            is_all(name, &|value| value.is_boolean() || value.as_str().is_some_and(|text| !is_date(text)))
        }
    };
    names.iter().copied().enumerate().filter(may_name).map(|(_, name)| name.clone()).collect()
}

impl RowKey {
    /// A multi-node job's rows go by their concurrency. Others go by the fewest leading columns that tell them apart.
    pub fn of<'r>(
        job: &Job,
        declared: &Metrics,
        readings: impl Iterator<Item = &'r Reading> + Clone,
    ) -> Self {
        let mut all_rows = readings.clone().flat_map(|reading| &reading.rows);
        let has_benchmarks = all_rows.any(|row| formats::benchmarks(row, false).len() > 1);
        let rows =
            readings.map(|reading| &reading.rows[..]).max_by_key(|rows| rows.len()).unwrap_or_default();
        let all = match rows {
            [first, ..] if job.profile.is_multinode && first.contains_key("conc") => vec!["conc".to_owned()],
            [_, _, ..] => candidates(rows, declared),
            _ => Vec::new(),
        };
        let columns = (1..=all.len()).map(|length| &all[..length]).find(|own| labels_by(own, rows).is_some());
        Self { columns: columns.unwrap_or_default().to_vec(), has_rows: rows.len() > 1, has_benchmarks }
    }

    /// Rows that their columns do not tell apart go by their positions.
    pub fn labels(&self, rows: &[Params]) -> Vec<Option<String>> {
        match labels_by(&self.columns, rows) {
            Some(labels) => labels.into_iter().map(Some).collect(),
            None => (1..=rows.len()).map(|number| self.has_rows.then(|| format!("row {number}"))).collect(),
        }
    }
}
