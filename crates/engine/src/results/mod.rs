//! What is done with stored results: carrying them to another scope, and reading their numbers.

pub mod compare;
pub mod deliver;
pub mod export;
pub mod history;
pub mod import;
pub mod judge;
mod metrics;
pub mod promote;
mod reading;
pub mod report;
mod statistics;

use std::collections::HashSet;

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind, Params, Scenario, text_of};
use ixbuild_core::rows::{flat, number};
use ixbuild_store::{Loaded, Unreadable};

pub use self::reading::Reading;
use crate::plan::Revisions;
use crate::snapshot::{JobRef, Snapshot};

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
