//! The files of known benchmark programs, which need no `rows` or `metrics`. `formats.yaml` is the table of them.
//!
//! In the table, `a|b` is the path `a` or, where that leads nowhere, the path `b`.

mod readers;
mod tables;
mod text;

use std::borrow::Cow;
use std::sync::{LazyLock, OnceLock};

use indexmap::IndexMap;
use ixbuild_config::steps::{Better, Rows, Share};
use ixbuild_core::job::{Params, Scenario};
use ixbuild_core::text::List;
use ixbuild_core::tree::path::Globs;
use serde::Deserialize;

use crate::formats::readers::Reader;
pub use crate::formats::text::{documents_in_log, documents_in_text, regex, unwrap};
use crate::paths;
use crate::reading::rows::{self, Outcomes, Row};

static FORMATS: LazyLock<Vec<Format>> =
    LazyLock::new(|| serde_yaml::from_str(include_str!("formats.yaml")).expect("the table is well formed"));

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Format {
    pub name: String,
    /// A document is in this format if all of these paths lead to a value, and its job is of this scenario.
    has: Vec<String>,
    scenario: Option<Scenario>,
    rows: Rows,
    /// Paths that are part of a row's name only where it takes them to tell the rows apart.
    pub also_by: Vec<String>,
    /// Code that prepares the rows, where paths do not suffice.
    reader: Option<Reader>,
    outcomes: Option<OutcomePaths>,
    /// Globs of the program's other files, which hold no results or repeat them.
    beside: Vec<String>,
    #[serde(skip)]
    beside_globs: OnceLock<Globs>,
    metrics: Headlines,
    /// The path of a row's mean time, where its median is what is judged.
    pub mean: Option<String>,
    pub axes: Option<Axes>,
}

/// Where a row counts its requests. Without `failed`, those of the `total` that did not pass have failed.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutcomePaths {
    passed: String,
    failed: String,
    total: String,
}

pub type Headlines = IndexMap<String, Headline>;

/// One of the few metrics that a program's results are judged by.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Headline {
    /// The default is the metric's name.
    pub path: Option<String>,
    /// The unit of the file's value, where the file does not give one.
    pub unit: Option<String>,
    /// What a chart calls it, with its unit, where its name does not say that.
    pub label: Option<String>,
    pub better: Option<Better>,
    pub tolerance: Option<Share>,
    /// The path of the program's own repetitions.
    pub repetitions: Option<String>,
    /// The path of the program's own estimate of the value's standard error.
    pub noise: Option<String>,
    /// The path of a less noisy number, such as CPU time, which can show a slowdown where this one is inconclusive.
    pub settled_by: Option<String>,
    /// If all values lie below this, they are mostly overhead and noise, and the metric is judged only on request.
    pub negligible_below: Option<f64>,
}

/// What a chart of a program's rows has on its axes.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Axes {
    pub x: String,
    pub y: String,
    /// Both axes are metrics that are better higher, and only the Pareto frontier is joined.
    #[serde(default)]
    pub is_frontier: bool,
}

/// The first of the paths in `a|b` that leads to a value.
pub fn first_path<'p>(fields: &Params, alternatives: &'p str) -> Option<&'p str> {
    alternatives.split('|').find(|path| paths::value(fields, path).is_some())
}

impl Format {
    pub fn of(document: &Params, scenario: Scenario) -> Option<&'static Self> {
        FORMATS.iter().find(|format| {
            format.scenario.is_none_or(|only| only == scenario)
                && format.has.iter().all(|paths| first_path(document, paths).is_some())
                && format.reader.is_none_or(|reader| reader.recognises(document))
        })
    }

    /// Whether the program writes a file of this name beside its results.
    pub fn writes_beside(&self, path: &str) -> bool {
        !self.beside.is_empty() && self.beside_globs.get_or_init(|| Globs::new(&self.beside)).covers(path)
    }

    pub fn may_lie_beside(path: &str) -> bool {
        FORMATS.iter().any(|format| format.writes_beside(path))
    }

    /// A document's rows. The settings' `rows.by`, if they give any, takes the place of the format's.
    pub fn rows(&'static self, file: &str, document: &Params, by: &List) -> Vec<Row> {
        let layout =
            Rows { at: self.rows.at.clone(), by: if by.is_empty() { &self.rows.by } else { by }.clone() };
        let complete = |row: Row| Row {
            format: Some(self),
            headlines: Cow::Borrowed(&self.metrics),
            outcomes: self.outcomes.as_ref().and_then(|paths| paths.count(&row.fields)),
            ..row
        };
        let read = |document: &Params| {
            Vec::from_iter(rows::of_document(document, &layout).into_iter().map(complete))
        };
        self.reader.map_or_else(|| read(document), |reader| reader.rows(file, document, read))
    }
}

impl OutcomePaths {
    fn count(&self, fields: &Params) -> Option<Outcomes> {
        let number = |paths: &str| paths::value(fields, first_path(fields, paths)?)?.as_f64();
        let (passed, failed, total) = (number(&self.passed), number(&self.failed), number(&self.total));
        // A program may leave out a count that is zero.
        let passed =
            passed.or(total.zip(failed).map(|(total, failed)| total - failed)).or(failed.map(|_| 0.0))?;
        let failed = failed.or(total.map(|total| total - passed)).unwrap_or_default().max(0.0);
        Some(Outcomes { passed, failed })
    }
}
