//! Why a job has no result that counts, as data and in words.

use std::collections::HashSet;

use ixbuild_core::error::Error;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{Difference, Section};
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::{CommitId, path};
use ixbuild_store::{Loaded, Pair, Stored};
use ixbuild_sweep::snapshot::Resolved;

use crate::change::put_waived_last;
use crate::diff::keep_causes;
use crate::freshness::{FreshnessChecker, VerifyLevel};
use crate::reads::Steps;

/// How many of a job's newest results are compared with it, to explain why none counts.
const COMPARED_RESULTS: usize = 8;
const MOST_OUTSIDE_LINES: usize = 5;

#[derive(Clone)]
pub enum Stale {
    NeverRun,
    /// The job's nearest result had other inputs. A plan does not ask a shared store how they differ.
    InputsChanged {
        last: Stored,
        differences: Vec<Difference>,
    },
    /// The changelog entry at this position asks for a new measurement.
    Refreshed {
        entry: usize,
        last: Stored,
    },
    Expired {
        last: Stored,
    },
    /// The last result is of an older fingerprint version, and has no fingerprint by today's rules.
    NotDerived {
        last: Stored,
        why: String,
    },
    Damaged(String),
    /// `--force` or an import has set the result aside.
    Replaced,
    /// An entry says that the result was in truth measured with other parameters.
    Relabelled,
    /// Today's `accept` does not pass on the stored outputs, for this reason.
    Rejected(String),
    /// The result is behind and unprocessed, and `process` has changed since the commit that was measured.
    Unprocessed(Option<CommitId>),
    Forced,
    /// The result is behind, and the caller asked to catch up.
    CaughtUp,
    /// The result is behind, and the job is to speak for others that meet the same edits.
    SpotCheck,
    /// Only an entry carries the result here, and the caller wants one with these very inputs.
    Carried,
    /// Another point of the job's curve must run, and the settings keep curves whole.
    WithCurve,
    /// The job has failed this often, and the caller pays for no more.
    KeepsFailing(usize),
    /// The caller wants a new sample, to hold against one of the other side of a change.
    Paired(Pair),
}

impl FreshnessChecker<'_> {
    /// Why a job has no result, if none of its results comes near enough to have a fault of its own.
    pub(crate) fn why_none_matches(&self, job: &Job, resolved: &Resolved) -> Stale {
        let Some(last) = self.index.of_job(&job.id).next() else { return Stale::NeverRun };
        if last.fingerprint().is_none() {
            return Stale::NotDerived { last: last.clone(), why: self.obstacle(last) };
        }
        let asks_shared = matches!(self.verify_level, VerifyLevel::Sizes | VerifyLevel::Everything);
        let unexplained = || Stale::InputsChanged { last: last.clone(), differences: Vec::new() };
        self.nearest(job, resolved, asks_shared).unwrap_or_else(unexplained)
    }

    /// Of a job's newest results, the one that differs from it in the fewest causes.
    fn nearest(&self, job: &Job, resolved: &Resolved, asks_shared: bool) -> Option<Stale> {
        let (mut nearest, mut fewest) = (None, usize::MAX);
        let results = self.index.of_job(&job.id).filter(|stored| stored.fingerprint().is_some());
        for stored in results.take(COMPARED_RESULTS).filter(|stored| asks_shared || stored.namespace.is_local)
        {
            let Ok(differences) = self.differences(job, resolved, stored) else { continue };
            let causes = HashSet::<_>::from_iter(differences.iter().map(Difference::cause)).len();
            if causes < fewest && !self.is_replaced(job, stored).ok()? {
                (nearest, fewest) =
                    (Some(Stale::InputsChanged { last: stored.clone(), differences }), causes);
            }
            if fewest <= 1 {
                break;
            }
        }
        nearest
    }

    /// What makes a job's inputs differ from a result's.
    pub fn differences(&self, job: &Job, resolved: &Resolved, stored: &Stored) -> Loaded<Vec<Difference>> {
        let (inputs, reads) =
            (self.stored_inputs(stored)?, self.reads_of(job, resolved, stored, Steps::WithBuild)?);
        let mut differences = resolved.manifest.since(&self.manifest_of(stored)?);
        if self.is_unaffected(resolved, stored) {
            differences.clear();
        } else if !reads.section(Section::Complete).is_empty() {
            let is_used = |path: &str| reads.get(Section::Used, path).is_some();
            let matters =
                |Difference { entry, .. }: &Difference| !entry.is_guess || entry.path().is_some_and(is_used);
            if differences.iter().any(matters) {
                differences.retain(matters);
            }
        }
        let hashed: HashSet<_> = differences.iter().map(Difference::cause).collect();
        let observed = self.head.changed_since(job, resolved, &reads);
        differences
            .extend(observed.iter().filter(|difference| !hashed.contains(&difference.cause())).cloned());
        // Of a file that the job did not reach then, only its commit can say whether it was edited.
        let (tree, measured) = (&self.head.tree, || self.commit_tree(stored).ok().flatten());
        keep_causes(&mut differences, |path| match inputs.had(path) {
            true => !inputs.had_as_in(tree, path),
            false => !measured()
                .is_some_and(|measured| tree.has_same_version(&measured, path).is_ok_and(|same| same)),
        });
        let (unseen, entries) = (self.unseen(stored)?, &self.decisions.ledger.entries);
        put_waived_last(&mut differences, unseen.entries.iter().map(|&position| entries[position]));
        Ok(differences)
    }

    /// Why a job has no valid result, with the changed inputs even where its last one is in a shared store.
    pub fn explain(&self, job: &Job, resolved: &Resolved, stale: &Stale) -> String {
        let is_unexplained =
            matches!(stale, Stale::InputsChanged { differences, .. } if differences.is_empty());
        let nearest = if is_unexplained { self.nearest(job, resolved, true) } else { None };
        some_of(self.describe(nearest.as_ref().unwrap_or(stale)), 3)
    }

    pub fn describe(&self, stale: &Stale) -> Vec<String> {
        vec![match stale {
            Stale::Refreshed { entry, .. } => {
                format!("refreshed by {}", self.decisions.ledger.entries[*entry].label())
            }
            Stale::Expired { .. } => "its result is older than `max-age`".to_owned(),
            Stale::NotDerived { why, .. } => format!(
                "its last result is kept, but is an older ixbuild's, and its fingerprint cannot be derived: {why}"
            ),
            Stale::Damaged(what) => format!("its stored result is damaged: {what}"),
            Stale::Replaced => "its result was replaced by `--force` or an import".to_owned(),
            Stale::Relabelled => "an entry has given its result other parameters".to_owned(),
            Stale::Carried => "its result was measured with other inputs".to_owned(),
            Stale::SpotCheck => "--spot-check picks it".to_owned(),
            Stale::Rejected(why) => format!("`accept` does not pass on its stored outputs: {why}"),
            Stale::Unprocessed(commit) => format!(
                "its result is behind and was never processed, and `process` has changed since; \
                 `ixbuild run --head {} --step process` processes it as of then",
                commit.map_or("COMMIT".to_owned(), |commit| commit.short())
            ),
            Stale::Forced => "--force".to_owned(),
            Stale::Paired(_) => "--measure".to_owned(),
            Stale::CaughtUp => "its result is behind, and --catch-up measures it".to_owned(),
            Stale::WithCurve => "another point of its curve runs".to_owned(),
            Stale::KeepsFailing(times) => {
                format!("it has failed {} with these inputs", count(*times, "time"))
            }
            Stale::NeverRun => "has no result".to_owned(),
            Stale::InputsChanged { differences, .. } if differences.is_empty() => {
                "its inputs changed since its last result".to_owned()
            }
            Stale::InputsChanged { differences, .. } => return summarised(differences),
        }]
    }

    fn obstacle(&self, stored: &Stored) -> String {
        let Some(derivation) = &stored.derivation else { return String::new() };
        let read = || derivation.obstacle().map(|found| found.why);
        self.obstacles
            .get(derivation.derived, read)
            .unwrap_or_else(|unreadable| Error::from(unreadable).to_string())
    }
}

/// A line for each difference. An upgrade changes thousands of outside files, so those of one folder share a line.
fn summarised(differences: &[Difference]) -> Vec<String> {
    let (outside, others): (Vec<_>, Vec<_>) =
        differences.iter().partition(|change| change.entry.name.starts_with('/'));
    let mut lines = Vec::from_iter(others.iter().map(ToString::to_string));
    for (folder, members) in path::grouped(outside, |change| &change.entry.name, MOST_OUTSIDE_LINES) {
        lines.push(match &members[..] {
            [only] => only.to_string(),
            all => format!("{}, and {} below {folder}/", all[0], count(all.len() - 1, "more file")),
        });
    }
    lines
}
