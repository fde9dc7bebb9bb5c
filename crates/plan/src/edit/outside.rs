//! Drafts waivers and deferrals of the outside files that have changed since jobs read them.

use std::collections::{BTreeMap, BTreeSet};

use ixbuild_core::error::Result;
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_store::Index;

use super::add::Request;
use super::cover::names;
use super::style::Draft;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::{VerifyLevel, outside_pin};
use ixbuild_validity::judge::follow_outside;
use ixbuild_validity::stale::Stale;

/// The entries for the outside files that the request names or, if `takes_all`, for every one that has changed.
pub fn drafts(
    revisions: &Revisions,
    results: &Index,
    request: &Request,
    takes_all: bool,
) -> Result<Vec<Draft>> {
    let named = |paths: &[String]| Globs::new(paths.iter().filter(|path| path::is_outside(path)));
    let covers = Vec::from_iter(request.covers.iter().map(|(cover, paths)| (*cover, named(paths), paths)));
    let otherwise = covers.iter().find(|(.., paths)| takes_all && paths.is_empty());
    if otherwise.is_none() && !covers.iter().flat_map(|(.., paths)| *paths).any(|path| path::is_outside(path))
    {
        return Ok(Vec::new());
    }
    let (head, freshness) = (&revisions.head, revisions.freshness(results.clone(), VerifyLevel::Quick));
    let mut jobs = head.jobs_of(|key| request.takes_key(key));
    jobs.retain(|&job| results.of_job(&head.job(job).id).any(|stored| stored.name.is_observed));
    head.resolve(&jobs)?;
    // An entry has one line for each path, so results that read different versions of a file need one entry each.
    let mut entries = Vec::<(_, BTreeSet<&str>, BTreeMap<String, _>)>::new();
    for (job, resolved) in jobs.into_iter().map(|job| (head.job(job), head.resolved(job))) {
        let Err(Stale::InputsChanged { last, .. }) = freshness.best_result(job, resolved)? else { continue };
        for pin in freshness.differences(job, resolved, &last)?.iter().filter_map(outside_pin) {
            let (_, pin) = follow_outside(job, pin, &freshness.decisions.ledger.entries);
            let cover = covers.iter().find(|(_, globs, _)| globs.covers(&pin.path)).or(otherwise);
            let Some(&(cover, ..)) = cover.filter(|_| pin.before != pin.after) else { continue };
            let fits = |(drafted, _, pins): &(_, _, BTreeMap<_, _>)| {
                *drafted == cover && pins.get(&pin.path).is_none_or(|pinned| *pinned == pin)
            };
            let position = entries.iter().position(fits).unwrap_or_else(|| {
                entries.push((cover, BTreeSet::new(), BTreeMap::new()));
                entries.len() - 1
            });
            entries[position].1.insert(&job.key);
            entries[position].2.insert(pin.path.clone(), pin);
        }
    }
    let all = head.config.key_names().collect();
    let draft = |(cover, keys, pins): (ixbuild_config::changelog::Cover, _, BTreeMap<_, _>)| Draft {
        keys: request.keys_or(|| names(&keys, &BTreeSet::new(), &all)),
        flags: vec![(cover.field(), true)],
        pins: pins.into_values().collect(),
        ..Draft::default()
    };
    Ok(entries.into_iter().map(draft).collect())
}
