//! What a row is called, so that it is matched with the same row of another result.
//!
//! A name is made of the row's own values: never of its position, and never of a time stamp. In `case,size,ms` it is
//! `case`, and `size` too if two rows have the same case.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use ixbuild_config::settings::Metrics;
use ixbuild_core::job::text_of;
use ixbuild_core::rows::flat;
use ixbuild_core::text::is_among;
use regex::Regex;
use serde_json::Value;

use super::direction::{self, Direction};
use crate::formats::regex;
use crate::reading::rows::{Row, named_values};
use crate::{Reading, paths, units};

/// Names under which programs number their rows.
const COUNTERS: &str = " # index idx row no unnamed:_0";

/// A document's format and label.
pub type DocumentName = (Option<&'static str>, Option<String>);

/// One part of a row's name.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Column {
    File,
    Field(String),
}

/// The order in which columns are tried.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Likely,
    /// A number that stands among the measured ones.
    Unlikely,
    /// Two results have no value in common in this column, as with the id of a run.
    Volatile,
    /// The column numbers the rows. A size that goes 1, 2, 3 looks the same, so it is still tried last.
    Counter,
}

/// The columns that name the rows of each format. They are chosen once for all results that are compared with each
/// other, so that a row keeps its name when others come, go or move.
#[derive(Debug, Default)]
pub struct Naming(HashMap<Option<&'static str>, Vec<Column>>);

fn format_of(row: &Row) -> Option<&'static str> {
    row.format.map(|format| &*format.name)
}

/// A text with `*` in place of each date and time of day, as in `results_2027-01-02T15-08-14.json`.
pub fn without_time_stamps(text: &str) -> String {
    static STAMP: LazyLock<Regex> = LazyLock::new(|| {
        let date_and_time =
            r"20\d\d[-_]?[01]\d[-_]?[0-3]\d[T_ -]?[0-2]\d[-:_]?[0-5]\d(?:[-:_]?[0-5]\d(?:\.\d+)?)?";
        regex(&format!(r"{date_and_time}|^\d{{4}}-\d\d-\d\d$|^\d\d?:\d\d:\d\d(?:\.\d+)?$"))
    });
    STAMP.replace_all(text, "*").into_owned()
}

/// One field as part of a name: a word alone, as in `sort`, and anything else after its field, as in `size 8`.
fn part((name, value): &(String, Value)) -> String {
    match value {
        Value::String(text) if text.starts_with(|first: char| !first.is_ascii_digit()) && text != "inf" => {
            without_time_stamps(text)
        }
        // A program may write 8 in one release and 8.0 in the next.
        Value::Number(number) if number.is_f64() => format!("{name} {}", number.as_f64().unwrap_or_default()),
        _ => format!("{name} {}", without_time_stamps(&text_of(value))),
    }
}

impl Column {
    fn text(&self, row: &Row) -> Option<String> {
        match self {
            Self::File => Some(without_time_stamps(&row.file)),
            Self::Field(path) => named_values(&row.fields, path).iter().map(part).reduce(joined),
        }
    }
}

fn joined(first: String, second: String) -> String {
    format!("{first}, {second}")
}

fn label(row: &Row, columns: &[Column]) -> Option<String> {
    row.names.iter().map(part).chain(columns.iter().filter_map(|column| column.text(row))).reduce(joined)
}

fn is_number(value: &Value) -> bool {
    value.is_number() || value.as_str().is_some_and(|text| units::quantity(text).is_some())
}

/// The columns that could name the rows of a file that no known program wrote.
fn guesses(rows: &[&Row], declared: &Metrics) -> Vec<(Column, Rank)> {
    // For each field, whether any of its values is a number, and whether any is a fraction.
    let mut fields = IndexMap::<String, (bool, bool)>::new();
    for (name, value) in rows.iter().flat_map(|row| flat(&row.fields)).filter(|(_, value)| !value.is_null()) {
        let is_fraction = is_number(&value) && text_of(&value).contains('.');
        let is_measurable = is_number(&value) || value.is_array();
        let (has_number, has_fraction) = fields.entry(name).or_default();
        (*has_number, *has_fraction) = (*has_number || is_measurable, *has_fraction || is_fraction);
    }
    let is_metric = |name: &String| {
        direction::of_name(name) != Direction::Unknown
            || is_among("value result", name)
            || declared.iter().any(|(declared, metric)| metric.path.as_ref().unwrap_or(declared) == name)
    };
    let numbers = || fields.iter().enumerate().filter(|(_, (_, (has_number, _)))| *has_number);
    let first_measured = numbers().find(|(_, (name, _))| is_metric(name));
    let first_measured = first_measured.or(numbers().find(|(_, (_, (_, has_fraction)))| *has_fraction));
    let first_measured = first_measured.or(numbers().next_back()).map_or(0, |(position, _)| position);
    let rank = |position: usize, name: &String, (has_number, has_fraction): (bool, bool)| match () {
        () if is_among(COUNTERS, &name.to_lowercase().replace(' ', "_")) && has_number => None,
        () if is_among("unit units status", &name.to_lowercase()) => None,
        () if !has_number => Some(Rank::Likely),
        () if position == first_measured || is_metric(name) => None,
        () if position < first_measured && !has_fraction => Some(Rank::Likely),
        () => (position < first_measured || !has_fraction).then_some(Rank::Unlikely),
    };
    let ranked = fields.iter().enumerate().filter_map(|(position, (name, kinds))| {
        Some((Column::Field(name.clone()), rank(position, name, *kinds)?))
    });
    [(Column::File, Rank::Likely)].into_iter().chain(ranked).collect()
}

/// The columns that could name a known program's rows: the format's `also_by`, then other text, and then the file.
fn known_columns(rows: &[&Row], also_by: &[String]) -> Vec<(Column, Rank)> {
    let is_text = |(_, value): &(&String, &Value)| value.is_string() && !is_number(value);
    let texts = rows.iter().flat_map(|row| row.fields.iter().filter(is_text).map(|(name, _)| name));
    let texts = IndexSet::<_>::from_iter(texts.filter(|name| !name.to_lowercase().ends_with("unit")));
    let listed = also_by.iter().map(|path| (Column::Field(path.clone()), Rank::Likely));
    let others = texts.into_iter().cloned().map(Column::Field).chain([Column::File]);
    listed.chain(others.map(|column| (column, Rank::Unlikely))).collect()
}

/// Chooses the columns that tell the rows apart. `results` holds the rows of one format, for each result that has any.
fn choose(results: &[Vec<&Row>], declared: &Metrics) -> Vec<Column> {
    let all = results.concat();
    let distinct = |columns: &[Column]| {
        let of_result =
            |rows: &Vec<&Row>| HashSet::<_>::from_iter(rows.iter().map(|row| label(row, columns))).len();
        results.iter().map(of_result).sum::<usize>()
    };
    let (mut chosen, mut told_apart) = (Vec::new(), distinct(&[]));
    if told_apart == all.len() {
        return chosen;
    }
    let mut candidates = match all[0].format {
        Some(format) => known_columns(&all, &format.also_by),
        None => guesses(&all, declared),
    };
    for (column, rank) in &mut candidates {
        let values = |rows: &Vec<&Row>| HashSet::<_>::from_iter(rows.iter().map(|row| column.text(row)));
        let first = values(&results[0]);
        let counts = |rows: &Vec<&Row>| {
            let Column::Field(path) = &*column else { return false };
            let numbers = rows.iter().map(|row| paths::value(&row.fields, path)?.as_i64());
            let counts_from = |start| numbers.clone().zip(start..).all(|(number, at)| number == Some(at));
            counts_from(0) || counts_from(1)
        };
        let is_listed = all[0].format.is_some() && *rank == Rank::Likely;
        if !is_listed && results.iter().all(counts) {
            *rank = Rank::Counter;
        } else if !is_listed && results[1..].iter().any(|rows| values(rows).is_disjoint(&first)) {
            *rank = Rank::Volatile;
        }
    }
    candidates.sort_by_key(|(_, rank)| *rank);
    for (column, _) in candidates {
        chosen.push(column);
        match distinct(&chosen) {
            every if every == all.len() => break,
            more if more > told_apart => told_apart = more,
            _ => _ = chosen.pop(),
        }
    }
    chosen
}

impl Naming {
    pub fn of(results: &[&[Row]], declared: &Metrics) -> Self {
        let formats = HashSet::<_>::from_iter(results.iter().copied().flatten().map(format_of));
        let columns = |format| {
            let of_format =
                results.iter().map(|rows| Vec::from_iter(rows.iter().filter(|row| format_of(row) == format)));
            (format, choose(&Vec::from_iter(of_format.filter(|rows| !rows.is_empty())), declared))
        };
        Self(formats.into_iter().map(columns).collect())
    }

    fn columns(&self, row: &Row) -> &[Column] {
        self.0.get(&format_of(row)).map_or(&[], Vec::as_slice)
    }

    /// `None` for the one row of a job that needs no name.
    pub fn label(&self, row: &Row) -> Option<String> {
        label(row, self.columns(row))
    }

    /// A name for each of a sample's documents, with the number of earlier ones that have the same name. A document
    /// that holds several rows is named after its file.
    pub fn of_documents(&self, reading: &Reading) -> Vec<(DocumentName, usize)> {
        let mut labels = vec![(None, None); reading.documents.len()];
        for row in &reading.rows {
            let label = if row.is_nested { Some(without_time_stamps(&row.file)) } else { self.label(row) };
            labels[row.document] = (format_of(row), label);
        }
        crate::numbered(labels)
    }

    /// Whether a field is part of a row's name, and so is no measurement.
    pub fn uses(&self, row: &Row, field: &str) -> bool {
        self.columns(row).iter().any(|column| matches!(column, Column::Field(path) if path == field))
            || row.names.iter().any(|(name, _)| field.rsplit('.').next() == name.rsplit('.').next())
    }
}
