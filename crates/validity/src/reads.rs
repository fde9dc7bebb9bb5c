//! What a job is known to read, for evidence that was not observed itself: the base of a change, or an import.

use std::sync::Arc;

use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{Fingerprint, Part};
use ixbuild_store::{Index, Loaded, Stored};
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

use crate::stored::unless_damaged;

/// How many of a job's newest measurements are searched for one that did not use the files which have changed, or that had
/// the same build outputs.
const RECENT_MEASUREMENTS: usize = 32;
/// The same for a commit. Its results may lie behind those of all the commits that were measured after it.
const MEASUREMENTS_FOR_COMMIT: usize = 512;
/// How many of a job's results on each side of a change are asked what they read.
const ASKED_RESULTS: usize = 8;

/// Whose reads count. Those of a build do not, once the build is known to give the same outputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Steps {
    WithBuild,
    MeasurementOnly,
}

pub fn of_result(stored: &Stored, steps: Steps) -> Loaded<Option<Arc<Part>>> {
    if steps == Steps::WithBuild {
        return stored.observed();
    }
    let blob = stored.record()?.built.and_then(|built| built.observed);
    blob.map(|blob| stored.namespace.json(blob)).transpose()
}

/// How many of a job's newest results are searched for one that holds on a snapshot, though its fingerprint differs.
pub fn searched_results(snapshot: &Snapshot, resolved: &Resolved) -> usize {
    let measurements =
        if snapshot.tree.commit().is_some() { MEASUREMENTS_FOR_COMMIT } else { RECENT_MEASUREMENTS };
    measurements * resolved.setup.task.repeat
}

/// The job's newest results whose reads were observed.
pub fn recent_results<'i>(
    results: &'i Index,
    snapshot: &Snapshot,
    job: &Job,
    resolved: &Resolved,
) -> impl Iterator<Item = &'i Stored> + use<'i> {
    let newest = results.of_job(&job.id).take(searched_results(snapshot, resolved));
    newest.filter(|stored| stored.name.is_observed)
}

/// The paths that a job's stored results were seen to read, each with the value that it has on the earlier of two sides.
/// A side is a snapshot, with the job's fingerprint there.
pub fn borrowed(
    results: &Index,
    (job, resolved): (&Job, &Resolved),
    [earlier, later]: [(&Snapshot, Fingerprint); 2],
    steps: Steps,
) -> Result<Vec<Arc<Part>>> {
    let is_observed = |stored: &&Stored| stored.name.is_observed;
    let newest = |fingerprint| results.with_fingerprint(fingerprint).filter(is_observed).take(ASKED_RESULTS);
    let mut lenders = Vec::from_iter(newest(later.1).chain(newest(earlier.1)));
    if lenders.is_empty() {
        lenders.extend(results.of_job(&job.id).find(is_observed));
    }
    let mut parts = Vec::new();
    for stored in lenders {
        let Some(reads) = unless_damaged(of_result(stored, steps))?.flatten() else { continue };
        // An older result may have read what the job no longer does, unless it still holds on one side.
        let holds = |side: &Snapshot| side.edited_since(job, resolved, &reads).is_empty();
        if parts.is_empty() || holds(earlier.0) || holds(later.0) {
            parts.push(earlier.0.with_values_here(job, resolved, reads));
        }
    }
    Ok(parts)
}
