//! What a sample's outputs hold: which files are read, and the rows in them.

mod csv;
mod file;
pub mod rows;
mod timed;

use std::collections::HashSet;

use ixbuild_config::settings::Task;
use ixbuild_config::steps::Rows;
use ixbuild_core::job::{Job, Params, Scenario};
use ixbuild_core::tree::path::Globs;
use ixbuild_store::{Loaded, Namespace, Record, StoredFile};
use serde_json::Value;

use crate::formats::Format;
pub use crate::reading::file::failure_in;
use crate::reading::file::{File, Syntax};
use crate::reading::rows::Row;
pub use crate::reading::timed::failure_in_log;
use crate::{paths, units};
use ixbuild_sweep::snapshot::{Resolved, Snapshot, patterns};
use ixbuild_validity::steps::Sample;

/// One sample with its rows.
pub struct Reading {
    pub sample: Sample,
    /// The record of the measure step.
    pub record: Record,
    /// The objects at the top of its JSON files, and the lines of its CSV files.
    pub documents: Vec<Params>,
    /// One for each point. A multi-node job has one for each concurrency.
    pub rows: Vec<Row>,
    /// JSON outputs that hold no rows, each with why.
    pub unreadable: Vec<String>,
    /// CSV outputs that hold no rows, each with why. Such a file may be a log, so the result is whole without it.
    pub passed_over: Vec<String>,
    /// CSV outputs that were not read, since there is JSON.
    pub unread: Vec<String>,
    /// A known program's file says that nothing succeeded. Only an import or an older release stores such a result.
    pub failure: Option<String>,
}

impl Reading {
    /// The rows are those of the required outputs of `process` or, if none of those is JSON or CSV, of the
    /// measurement. CSV is read where there is no JSON, or where the settings name `metrics`. Those and `rows` are taken
    /// from `judged_by`, which is the head's task for both sides of a change.
    pub fn of(
        snapshot: &Snapshot,
        job: &Job,
        resolved: &Resolved,
        judged_by: &Task,
        sample: Sample,
    ) -> Loaded<Self> {
        let (task, records) = (&resolved.setup.task, sample.records()?);
        let env = snapshot.env(job, task);
        let covered = |globs: &[String]| {
            let globs = Globs::new(&patterns(globs, &env));
            let mut found = Vec::new();
            for (namespace, record) in &records {
                let files = record.outputs.iter().filter(|file| globs.covers(&file.path));
                found.extend(files.filter_map(|file| Some((&**namespace, file, Syntax::of(&file.path)?))));
            }
            found
        };
        let mut outputs = task.process.as_ref().map(|step| covered(&step.outputs)).unwrap_or_default();
        if outputs.iter().all(|(.., syntax)| *syntax == Syntax::Text) {
            outputs.extend(covered(&task.outputs));
            outputs.sort_by_key(|(_, file, _)| &file.path);
            outputs.dedup_by_key(|(_, file, _)| &file.path);
        }
        let mut reading = Self {
            sample,
            record: records[0].1.clone(),
            documents: Vec::new(),
            rows: Vec::new(),
            unreadable: Vec::new(),
            passed_over: Vec::new(),
            unread: Vec::new(),
            failure: None,
        };
        let settings = judged_by.rows.clone().unwrap_or_default();
        let files = if task.is_timed {
            let file = timed::file(&records[0].0, &records[0].1, &settings)?;
            Vec::from_iter(file.map_err(|why| reading.unreadable.push(why)))
        } else {
            reading.read_files(job, outputs, &settings, !judged_by.metrics.is_empty())?
        };
        reading.failure = files.iter().find_map(File::failure);
        reading.unreadable.extend(unmatched_setting(&files, &settings));
        reading.take_rows(job, files);
        Ok(reading)
    }

    fn read_files(
        &mut self,
        job: &Job,
        mut outputs: Vec<(&Namespace, &StoredFile, Syntax)>,
        settings: &Rows,
        has_metrics: bool,
    ) -> Loaded<Vec<File>> {
        let reads_csv = has_metrics || outputs.iter().all(|(.., syntax)| *syntax != Syntax::Json);
        // Whether text and a program's other files are read depends on which programs' results there are.
        outputs
            .sort_by_key(|(_, file, syntax)| (*syntax == Syntax::Text, Format::may_lie_beside(&file.path)));
        let mut files = Vec::<File>::new();
        for (namespace, StoredFile { path, blob, size, .. }, syntax) in outputs {
            let mut known = files.iter().filter_map(|file| Some((file.format?, Syntax::of(&file.path)?)));
            if known.any(|(format, other)| {
                format.writes_beside(path) || syntax == Syntax::Text && other != syntax
            }) {
                continue;
            }
            if syntax == Syntax::Csv && !reads_csv {
                self.unread.push(path.clone());
                continue;
            }
            let parsed = match file::too_large(*size) {
                Some(why) => Err(why),
                None => File::parse(path, &namespace.blob(*blob)?, job.scenario, settings),
            };
            match (parsed, syntax) {
                (Ok(file), _) => files.extend(Some(file).filter(|file| !file.documents.is_empty())),
                (Err(why), Syntax::Json) => self.unreadable.push(format!("{path} {why}")),
                (Err(why), Syntax::Csv) => self.passed_over.push(format!("{path} {why}")),
                (Err(_), Syntax::Text) => {}
            }
        }
        Ok(files)
    }

    /// Collects the files' rows. If a `matrix` job is left with several files, each document gains a `file` field.
    fn take_rows(&mut self, job: &Job, mut files: Vec<File>) {
        let is_matrix = job.scenario == Scenario::Matrix;
        if is_matrix && are_one_point(job, &files) {
            let mut plain = Vec::from_iter(files.extract_if(.., |file| file.format.is_none())).into_iter();
            files.extend(plain.next().map(|first| plain.fold(first, merged)));
        }
        let is_marked = is_matrix && files.len() > 1;
        for File { path, documents, rows, .. } in files {
            let first = self.documents.len();
            self.rows.extend(rows.into_iter().map(|row| Row { document: first + row.document, ..row }));
            let mark = is_marked.then(|| ("file".to_owned(), Value::from(path)));
            let marked = |document: Params| mark.clone().into_iter().chain(document).collect();
            self.documents.extend(documents.into_iter().map(marked));
        }
    }

    /// Why some outputs gave no rows.
    pub fn faults(&self) -> impl Iterator<Item = &String> {
        self.unreadable.iter().chain(&self.passed_over)
    }
}

/// Whether the files of no known program have one row each, and no two measure the same thing.
fn are_one_point(job: &Job, files: &[File]) -> bool {
    let is_value = |(name, value): &(&String, &Value)| {
        !job.params.contains_key(*name) && value.as_str().is_none_or(|text| units::quantity(text).is_some())
    };
    let mut seen = HashSet::new();
    files.iter().filter(|file| file.format.is_none()).all(|file| match &file.rows[..] {
        [row] => !row.is_nested && row.fields.iter().filter(is_value).all(|(name, _)| seen.insert(name)),
        _ => false,
    })
}

/// Two files of one row each, as one.
fn merged(mut one: File, mut other: File) -> File {
    let row = other.rows.swap_remove(0);
    one.documents[0].extend(row.fields.clone());
    one.rows[0].fields.extend(row.fields);
    one.rows[0].names.extend(row.names);
    one.rows[0].ambiguous.extend(row.ambiguous);
    one
}

/// An error message, if `rows.at` or a path of `rows.by` leads nowhere in any file.
fn unmatched_setting(files: &[File], settings: &Rows) -> Option<String> {
    let first = files.first()?;
    let rows = || files.iter().flat_map(|file| &file.rows);
    if let Some(at) = settings.at.as_ref().filter(|_| files.iter().all(|file| !file.has_rows_at)) {
        return Some(format!("{} has no rows at `{at}`, where `rows.at` points", first.path));
    }
    let names_nothing = |path: &&String| {
        let last = path.rsplit('.').next().unwrap_or(path);
        let has_it = |row: &Row| {
            paths::value(&row.fields, path).is_some()
                || row.names.iter().any(|(name, _)| name.ends_with(last))
        };
        last != "*" && !rows().any(has_it)
    };
    let path = settings.by.iter().find(names_nothing)?;
    Some(format!("{} has no row with `{path}`, which `rows.by` names", first.path))
}
