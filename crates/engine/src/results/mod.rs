//! What is done with stored results: carrying them to another scope, and reading their numbers.

pub mod compare;
pub mod deliver;
pub mod export;
pub mod import;
pub mod promote;
pub mod report;

use std::collections::HashSet;

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind, Params, Scenario, text_of};
use ixbuild_core::limits;
use ixbuild_core::rows::{flat, number, rows_of};
use ixbuild_core::tree::path;
use ixbuild_store::{Loaded, Record, Stored, Unreadable};
use serde_json::Value;

use crate::plan::Revisions;
use crate::snapshot::{JobRef, Resolved, Snapshot, patterns};

/// A result with the rows of its JSON outputs. A multi-node job has a row for each concurrency.
pub struct Reading {
    pub record: Record,
    pub rows: Vec<Params>,
    /// Outputs that are no JSON rows, each with why.
    pub unreadable: Vec<String>,
}

impl Reading {
    pub fn of(snapshot: &Snapshot, job: &Job, resolved: &Resolved, stored: &Stored) -> Loaded<Self> {
        let task = &resolved.setup.task;
        let required = path::Globs::new(&patterns(task.outputs.iter(), &snapshot.env(job, task)));
        let record = stored.record()?;
        let (mut rows, mut unreadable) = (Vec::<Params>::new(), Vec::new());
        for output in record.outputs.iter().filter(|output| {
            [".json", ".jsonl", ".ndjson"].iter().any(|end| output.path.ends_with(end))
                && required.covers(&output.path)
        }) {
            if output.size > limits::CONFIG_BYTES as u64 {
                unreadable.push(format!(
                    "{} is over the limit of {} MiB",
                    output.path,
                    limits::CONFIG_BYTES >> 20
                ));
                continue;
            }
            match (rows_of(&stored.namespace.blob(output.blob)?), &mut rows[..]) {
                (Ok(more), _) if more.iter().all(|row| flat(row).values().all(Value::is_null)) => {
                    unreadable.push(format!("{} holds no value", output.path))
                }
                // The files of a `matrix` job describe one point between them.
                (Ok(mut more), [only]) if job.scenario == Scenario::Matrix && more.len() == 1 => {
                    only.append(&mut more[0])
                }
                (Ok(more), _) => rows.extend(more),
                (Err(why), _) => unreadable.push(format!("{} holds no JSON rows: {why}", output.path)),
            }
        }
        Ok(Self { record, rows, unreadable })
    }
}

/// What stands before the name of a parameter when a measured value has that name too.
pub const PARAMETER: &str = "param.";

/// Whether a result only repeats a parameter, perhaps as another type.
fn is_echo(own: &Params, row: &Params, name: &str) -> bool {
    let text = |fields: &Params| fields.get(name).map(|value| text_of(value).to_lowercase());
    text(own) == text(row) || number(own, name).is_some_and(|own| Some(own) == number(row, name))
}

/// A point's parameters and measured values together.
pub fn fields(job: &Job, row: &Params) -> Params {
    let (own, row) = (flat(&job.params), flat(row));
    let is_shadowed =
        |name: &str| job.scenario == Scenario::Matrix && row.contains_key(name) && !is_echo(&own, &row, name);
    let named = own.iter().map(|(name, value)| {
        (format!("{}{name}", if is_shadowed(name) { PARAMETER } else { "" }), value.clone())
    });
    named.chain(row.clone()).collect()
}

/// The numbers of a row that are not the job's own parameters.
pub fn metrics(job: &Job, row: &Params) -> Vec<String> {
    let (own, row) = (flat(&job.params), flat(row));
    let is_measured = |name: &str| {
        !own.contains_key(name) || job.scenario == Scenario::Matrix && !is_echo(&own, &row, name)
    };
    row.iter()
        .filter(|(name, value)| value.is_number() && is_measured(name))
        .map(|(name, _)| name.clone())
        .collect()
}

/// Every throughput job on these curves, resolved.
pub fn on_curves(head: &Snapshot, curves: &HashSet<String>) -> Result<Vec<JobRef>> {
    let mut jobs = head.default_jobs();
    jobs.retain(|&job| {
        head.job(job).kind == JobKind::Throughput && curves.contains(&head.job(job).profile.curve)
    });
    head.resolve(&jobs)?;
    Ok(jobs)
}

pub fn curves_named(revisions: &Revisions, names: &[String]) -> Result<HashSet<String>> {
    Ok(revisions.named(names)?.into_iter().map(|job| revisions.head.job(job).profile.curve.clone()).collect())
}

/// Damage as text. A store that does not answer stays an error.
fn or_damage<T>(loaded: Loaded<T>) -> Result<Result<T, String>> {
    match loaded {
        Ok(value) => Ok(Ok(value)),
        Err(Unreadable::Damaged(what)) => Ok(Err(format!("its stored result is damaged: {what}"))),
        Err(Unreadable::Failed(error)) => Err(error),
    }
}
