//! Refuses the name of a metric that no result has. One that is misspelt would let every regression pass.

use indexmap::IndexSet;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::JobKind;
use ixbuild_core::text::some_of;
use ixbuild_store::Index;

use super::sides::Sides;
use super::{Criteria, Review};
use crate::export;
use ixbuild_metrics::picking::Picker;
use ixbuild_plan::failing::Failures;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::VerifyLevel;

pub fn unknown_metric<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known = IndexSet::<_>::from_iter(known.filter(|name| !name.is_empty()));
    let offered = if known.is_empty() { "no metric".to_owned() } else { some_of(&known, 6) };
    let hint = format!("the results offer {offered}; `ixbuild export` shows all fields");
    Diagnostic::new(format!("no result has a number named `{name}`")).suggest(name, known, &hint).into()
}

/// The declared metrics that the compared jobs lack, and that other keys may have.
pub fn lacking_metrics<'a>(
    revisions: &Revisions,
    index: &Index,
    all: &[Sides<'a>],
    (review, criteria): (&Review, &Criteria),
) -> Result<Vec<&'a String>> {
    let has_rows = |sides: &&Sides| {
        let mut readings = sides.before.readings.iter().chain(&sides.after.readings);
        // Such a job has a verdict as a whole, and none on its metrics.
        let is_whole =
            sides.doubt.is_some() || sides.before.failure.is_some() || sides.after.failure.is_some();
        !is_whole && readings.any(|reading| !reading.rows.is_empty() && reading.faults().next().is_none())
    };
    let measured = || all.iter().filter(has_rows);
    let is_lacking = |name: &&String| review.comparisons.iter().all(|row| row.metric != **name);
    let unknown = |name: &str| {
        unknown_metric(name, Review::of(all, &Criteria::default()).comparisons.iter().map(|row| &*row.metric))
    };
    if let Some(name) = criteria.metrics.iter().find(is_lacking).filter(|_| measured().next().is_some()) {
        return Err(unknown(name));
    }
    let throughput =
        measured().filter(|sides| sides.job.kind == JobKind::Throughput && criteria.metrics.is_empty());
    let declared = IndexSet::<_>::from_iter(throughput.flat_map(|sides| sides.task.metrics.keys()));
    let lacking = Vec::from_iter(declared.iter().copied().filter(is_lacking));
    for name in &lacking {
        if lacking.len() == declared.len() || is_in_no_key(revisions, index, name)? {
            return Err(unknown(name));
        }
    }
    Ok(lacking)
}

/// Whether a metric that the settings declare is in no key's results. False while a key that declares it has none.
fn is_in_no_key(revisions: &Revisions, index: &Index, metric: &String) -> Result<bool> {
    let (head, freshness) = (&revisions.head, revisions.freshness(index.clone(), VerifyLevel::Quick));
    let mut jobs = head.default_jobs();
    jobs.retain(|&job| head.job(job).kind == JobKind::Throughput);
    head.resolve(&jobs)?;
    jobs.retain(|&job| head.resolved(job).setup.task.metrics.contains_key(metric));
    for key in jobs.chunk_by(|one, other| head.job(*one).key == head.job(*other).key) {
        let mut has_result = false;
        for &job in key {
            let Ok((_, readings)) = export::read(&freshness, &Failures::default(), job)? else { continue };
            let declared = &head.resolved(job).setup.task.metrics;
            let picker = Picker::new(head.job(job), declared, std::slice::from_ref(metric), &readings);
            if picker.pick(&readings[0]).iter().any(|picked| picked.key.1 == *metric) {
                return Ok(false);
            }
            has_result = true;
        }
        if !has_result {
            return Ok(false);
        }
    }
    Ok(true)
}
