//! The rows in one document of a file. A row holds the numbers of one point.

use std::borrow::Cow;
use std::sync::Arc;

use ixbuild_config::steps::Rows;
use ixbuild_core::job::Params;
use ixbuild_core::rows::flat;
use ixbuild_core::text::is_among;
use serde_json::Value;

use crate::formats::{Format, Headlines};
use crate::paths::{self, Found};

#[derive(Clone, Default)]
pub struct Row {
    pub fields: Params,
    /// The fields that are always part of the row's name. They may belong to an object around the row.
    pub names: Vec<(String, Value)>,
    pub file: Arc<str>,
    /// For CSV: the line number, and the columns whose numbers could be read in two ways.
    pub line: Option<u64>,
    pub ambiguous: Vec<String>,
    /// The position of the row's document in its sample.
    pub document: usize,
    /// The row is only a part of its document.
    pub is_nested: bool,
    pub format: Option<&'static Format>,
    /// The metrics that the row's format is judged by.
    pub headlines: Cow<'static, Headlines>,
    /// How many requests or runs passed and failed, if the program says.
    pub outcomes: Option<Outcomes>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Outcomes {
    pub passed: f64,
    pub failed: f64,
}

impl Row {
    /// Where the row is, as in `times.csv:3`.
    pub fn place(&self) -> String {
        self.line.map_or(self.file.to_string(), |line| format!("{}:{line}", self.file))
    }

    pub fn has_passed(&self) -> bool {
        self.outcomes.is_none_or(|outcomes| outcomes.passed > 0.0)
    }
}

/// Whether a row of no known program passed, if it has a `status`.
pub fn stated_outcome(fields: &Params) -> Option<Outcomes> {
    let status = fields.iter().find(|(name, _)| name.eq_ignore_ascii_case("status"))?.1.as_str()?;
    let has_failed = is_among("fail failed failure error timeout oom crash crashed", &status.to_lowercase());
    Some(Outcomes { passed: f64::from(!has_failed), failed: f64::from(has_failed) })
}

/// The values at a path, each under the last name on the way. An object gives each of its fields.
pub fn named_values(fields: &Params, path: &str) -> Vec<(String, Value)> {
    let named = |found: Found| match found.value {
        Value::Object(inner) => Vec::from_iter(flat(inner)),
        Value::Null => Vec::new(),
        value => vec![(found.field.to_owned(), value.clone())],
    };
    paths::find(fields, path).into_iter().flat_map(named).collect()
}

/// The rows that `rows.at` leads to, or else the whole document, each with the names that `rows.by` gives it.
pub fn of_document(document: &Params, rows: &Rows) -> Vec<Row> {
    let Some(at) = rows.at.as_deref().filter(|at| !at.is_empty()) else {
        let names = rows.by.iter().flat_map(|path| named_values(document, path)).collect();
        return vec![Row { fields: document.clone(), names, ..Row::default() }];
    };
    let mut all = Vec::new();
    for found in paths::find(document, at) {
        for fields in paths::items(found.value).iter().filter_map(Value::as_object) {
            let keys = found.keys.iter().map(|&key| ("key".to_owned(), key.into()));
            let by = rows.by.iter().filter(|path| !path.ends_with('*'));
            let names = keys.chain(by.flat_map(|path| name(path, fields, at, &found))).collect();
            all.push(Row { fields: fields.clone(), names, is_nested: true, ..Row::default() });
        }
    }
    all
}

/// Looks a path of `rows.by` up in a row, and then in each object around it. With `at: suites.*.cases`, the path
/// `suites.*.name` is the name of the row's own suite.
fn name(path: &str, row: &Params, at: &str, found: &Found) -> Vec<(String, Value)> {
    let row_prefixes = [format!("{at}.*."), format!("{at}.")];
    let around = found.objects.iter().rev().map(|&(object, left)| (object, &at[..at.len() - left]));
    let scopes = Vec::from_iter(row_prefixes.iter().map(|prefix| (row, &**prefix)).chain(around));
    let from_top = scopes.iter().find_map(|&(object, prefix)| {
        Some(named_values(object, path.strip_prefix(prefix).filter(|_| !prefix.is_empty())?))
    });
    let nearest = || scopes.iter().map(|(object, _)| named_values(object, path)).find(|all| !all.is_empty());
    from_top.or_else(nearest).unwrap_or_default()
}
