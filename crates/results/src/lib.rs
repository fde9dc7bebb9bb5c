//! What is done with stored results: verdicts, history, exports and reports.

pub mod backlog;
pub mod compare;
pub mod deliver;
pub mod export;
pub mod history;
pub mod judge;
pub mod report;

use std::collections::HashSet;

use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_sweep::snapshot::{JobRef, Snapshot};
use ixbuild_validity::Revisions;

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
