//! The distinct ways in which jobs meet one change. Jobs that share a *facet* can speak for each other on it.
//!
//! A facet is an edit of a file that a job reaches, or a change to one of its commands. Take a commit that adds a line to a
//! shared script, and raises a batch size there for one model. Every job has the first edit as a facet. That model's jobs
//! also have the second, and `vllm serve: --max-num-seqs 256 -> 512`.

use std::collections::{BTreeSet, HashMap, HashSet};

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Scenario};
use ixbuild_core::manifest::{Difference, Section};
use ixbuild_plan::explain::effects::{self, EffectChange};
use ixbuild_plan::explain::{Earlier, Edits};
use ixbuild_validity::freshness::FreshnessChecker;
use ixbuild_validity::lags::Lag;
use rayon::prelude::*;

/// The facets of each of these jobs.
pub fn of(freshness: &FreshnessChecker, lag: &Lag, jobs: &[&Job]) -> Result<Vec<BTreeSet<String>>> {
    let replay = &freshness.decisions.replay;
    let (before, after) = (replay.variant(&lag.trees[0], None)?, replay.variant(&lag.trees[1], None)?);
    let (mut edits, mut all, mut with_effects) = (Edits::new(&after.tree), Vec::new(), Vec::new());
    for &job in jobs {
        let (mut facets, mut has_effects, mut edits_program) = (BTreeSet::new(), false, true);
        let [old, new] = lag.trees.each_ref().map(|tree| replay.resolve(job, tree, None));
        if let Some((old, new)) = old?.zip(new?) {
            let differences = new.manifest.since(&old.manifest);
            has_effects = differences.iter().any(Difference::is_of_effects);
            edits_program = !has_effects
                || differences
                    .iter()
                    .any(|change| change.entry.section != Section::Step && !change.is_of_effects());
            for difference in differences.iter().filter(|difference| !difference.entry.is_guess) {
                match difference.entry.path().filter(|_| difference.is_of_effects()) {
                    Some(path) => {
                        let hunks = edits.reached(Earlier::Tree(&before.tree), path, [&old, &new]);
                        facets.extend(hunks.into_iter().map(|line| format!("{path}:{line}")));
                    }
                    None => _ = facets.insert(difference.cause()),
                }
            }
        }
        // The keys of a `matrix` are different benchmarks, and nothing says which code of a program each one runs.
        if edits_program && job.scenario == Scenario::Matrix {
            facets.insert(format!("key {}", job.key));
        }
        all.push(facets);
        with_effects.push(has_effects.then_some(job));
    }
    let (before, after) = (&*before, &*after);
    let changes = with_effects
        .par_iter()
        .map(|job| job.map_or(Ok(Vec::new()), |job| effects::changes(before, after, job)));
    let changes = changes.collect::<Result<Vec<_>>>()?;

    // A new value that differs from point to point is one change all the same, such as a product with the load.
    let mut values = HashMap::<(&str, &str), HashSet<&str>>::new();
    for (job, changes) in jobs.iter().zip(&changes) {
        for EffectChange { shape, values: these, .. } in changes {
            values.entry((shape, &job.profile.curve)).or_default().insert(these);
        }
    }
    let varying: HashSet<_> =
        values.iter().filter(|(_, values)| values.len() > 1).map(|((shape, _), _)| *shape).collect();
    for (facets, changes) in all.iter_mut().zip(&changes) {
        facets.extend(changes.iter().map(
            |EffectChange { shape, values, .. }| match varying.contains(&**shape) {
                true => shape.clone(),
                false => format!("{shape} {values}"),
            },
        ));
    }
    Ok(all)
}
