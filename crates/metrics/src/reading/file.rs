//! One output file as documents and rows.

use ixbuild_config::steps::Rows;
use ixbuild_core::job::{Params, Scenario};
use ixbuild_core::limits;
use ixbuild_core::rows::{flat, rows_of};
use ixbuild_core::tree::path;
use serde_json::Value;

use super::csv;
use super::rows::{self, Row};
use crate::formats::{self, Format};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Csv,
    /// A text file has rows only if a known program printed it.
    Text,
}

impl Syntax {
    pub fn of(file: &str) -> Option<Self> {
        match &*path::name(file).rsplit_once('.').map_or("", |(_, ending)| ending).to_lowercase() {
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "csv" | "tsv" => Some(Self::Csv),
            "txt" | "log" | "out" | "bench" | "" => Some(Self::Text),
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct File {
    pub path: String,
    /// A JSON object at the top of the file, or a line of CSV.
    pub documents: Vec<Params>,
    pub rows: Vec<Row>,
    pub format: Option<&'static Format>,
    /// The settings' `rows.at` finds rows in this file.
    pub has_rows_at: bool,
}

/// Why a file of this size is not read, if it is not.
pub fn too_large(size: u64) -> Option<String> {
    (size > limits::CONFIG_BYTES as u64)
        .then(|| format!("is over the limit of {} MiB", limits::CONFIG_BYTES >> 20))
}

impl File {
    /// An error says what is wrong, and follows the file's name in a sentence.
    pub fn parse(path: &str, bytes: &[u8], scenario: Scenario, settings: &Rows) -> Result<Self, String> {
        let (mut file, mut lines) = (Self { path: path.to_owned(), ..Self::default() }, Vec::new());
        let mut settings = settings.clone();
        match Syntax::of(path) {
            Some(Syntax::Json) => {
                file.documents = rows_of(bytes).map_err(|why| format!("holds no JSON rows: {why}"))?;
                // The items of an array at the top are documents already.
                if bytes.iter().find(|byte| b"[{".contains(byte)) == Some(&b'[') {
                    settings.at =
                        settings.at.map(|at| at.trim_start_matches('*').trim_start_matches('.').to_owned());
                }
            }
            Some(Syntax::Csv) => {
                lines = csv::read(bytes).map_err(|why| format!("holds no CSV rows: {why}"))?;
                file.documents.extend(lines.iter_mut().map(|line| std::mem::take(&mut line.fields)));
            }
            _ => {
                file.documents = formats::documents_in_text(&String::from_utf8_lossy(bytes));
                if file.documents.is_empty() {
                    return Ok(file);
                }
            }
        }
        file.with_rows(scenario, settings, &lines)
    }

    /// Finds the rows of its documents. `lines` has one item for each document of a CSV file.
    pub fn with_rows(
        self,
        scenario: Scenario,
        mut settings: Rows,
        lines: &[csv::Line],
    ) -> Result<Self, String> {
        let (path, mut file) = (&*self.path.clone(), self);
        if file.documents.iter().all(|document| flat(document).values().all(Value::is_null)) {
            return Err("holds no value".to_owned());
        }
        file.documents = formats::unwrap(std::mem::take(&mut file.documents));
        let has_rows = |document: &Params| !rows::of_document(document, &settings).is_empty();
        file.has_rows_at = settings.at.is_some() && file.documents.iter().any(has_rows);
        let is_nested =
            settings.at.take_if(|at| at.is_empty() || !file.has_rows_at).is_none() && file.has_rows_at;
        file.format =
            file.documents.iter().find_map(|document| Format::of(document, scenario)).filter(|_| !is_nested);
        for (position, document) in file.documents.iter().enumerate() {
            // One command may run several programs, which all print their results.
            let own =
                (Syntax::of(path) == Some(Syntax::Text)).then(|| Format::of(document, scenario)).flatten();
            let rows = match own.filter(|_| !is_nested).or(file.format) {
                Some(format) => format.rows(path, document, &settings.by),
                None => rows::of_document(document, &settings),
            };
            let line = lines.get(position);
            file.rows.extend(rows.into_iter().map(|row| Row {
                file: path.into(),
                line: line.map(|line| line.number),
                ambiguous: line.map(|line| line.ambiguous.clone()).unwrap_or_default(),
                document: position,
                outcomes: if row.format.is_some() { row.outcomes } else { rows::stated_outcome(&row.fields) },
                ..row
            }));
        }
        Ok(file)
    }

    /// The job's failure, if a known program wrote this file and reports that nothing succeeded.
    pub fn failure(&self) -> Option<String> {
        let format = self.format.filter(|_| !self.rows.iter().any(Row::has_passed))?;
        Some(format!("{} says that nothing in {} succeeded", format.name, self.path))
    }
}

/// Why an output that lies on disk makes its job a failure, if it does.
pub fn failure_in(path: &str, file: &std::path::Path, scenario: Scenario) -> Option<String> {
    Syntax::of(path).filter(|_| file.metadata().is_ok_and(|found| too_large(found.len()).is_none()))?;
    File::parse(path, &std::fs::read(file).ok()?, scenario, &Rows::default()).ok()?.failure()
}
