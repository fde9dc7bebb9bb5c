//! Which commits a step in a job's history is due to.
//!
//! A job that is measured at a commit which only fixes a typo may have been slowed three commits earlier. The step
//! belongs to the commits between its two measurements at which the job's inputs changed.

use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{Commit, CommitId, path};
use ixbuild_store::Stored;

use super::Version;
use crate::compare::samples::is_among;
use ixbuild_metrics::or_damage;
use ixbuild_sweep::snapshot::Snapshot;
use ixbuild_validity::decisions::{Decisions, Pending};
use ixbuild_validity::diff::{ChangeKind, SweepDiff};
use ixbuild_validity::freshness::{FreshnessChecker, VerifyLevel};

/// A step across more commits than this is left with the commit at which it was measured.
const MOST_COMMITS: usize = 500;

pub struct Creditor<'f, 'a> {
    freshness: &'f FreshnessChecker<'a>,
    /// The head's first-parent line, from its tip back.
    line: &'f [Commit],
    /// The paths that past commits were measured with, from the work tree.
    lent: Vec<String>,
    snapshots: Cache<CommitId, Rc<Snapshot<'a>>>,
    edited: Cache<CommitId, Rc<[Arc<str>]>>,
}

impl<'f, 'a> Creditor<'f, 'a> {
    pub fn new(freshness: &'f FreshnessChecker<'a>, line: &'f [Commit], lent: Vec<String>) -> Self {
        Self { freshness, line, lent, snapshots: Cache::default(), edited: Cache::default() }
    }

    fn snapshot(&self, commit: CommitId) -> Result<Rc<Snapshot<'a>>> {
        let head = self.freshness.head;
        self.snapshots.get(commit, || head.workspace.past_with_configs(commit, head, &self.lent).map(Rc::new))
    }

    /// Whether a commit edits one of these files, or a file in one of these folders.
    fn touches(&self, commit: &Commit, paths: &HashSet<String>) -> Result<bool> {
        let (tree, Some(&parent)) = (&self.freshness.head.tree, commit.parents.first()) else {
            return Ok(false);
        };
        let edited = self
            .edited
            .get(commit.id, || tree.at(commit.id)?.edited_files(&tree.at(parent)?).map(Rc::from))?;
        let is_input =
            |file: &Arc<str>| path::ancestors(file).chain([&**file]).any(|path| paths.contains(path));
        Ok(edited.iter().any(is_input))
    }

    /// The paths that either result depends on, and the configs.
    fn inputs(&self, results: [&Stored; 2]) -> Result<HashSet<String>> {
        let mut paths = HashSet::from_iter(self.freshness.head.config.files.iter().cloned());
        paths.extend(self.freshness.head.workflows());
        for stored in results {
            let Ok(inputs) = or_damage(self.freshness.stored_inputs(stored))? else { continue };
            let observed = or_damage(stored.observed())?.unwrap_or_default().unwrap_or_default();
            let entries = inputs.manifest.entries().chain(observed.entries());
            let used = entries.filter_map(|entry| entry.path());
            paths.extend(used.map(|path| if path == "." { "" } else { path }.to_owned()));
        }
        Ok(paths)
    }

    /// Whether a commit has the inputs in git that a result was measured with.
    fn has_inputs_of(&self, commit: &Commit, job: &Job, stored: &Stored) -> Result<bool> {
        let snapshot = self.snapshot(commit.id)?;
        let Some(reference) = snapshot.counterpart(job) else { return Ok(false) };
        snapshot.resolve(&[reference])?;
        let (resolved, observed) =
            (snapshot.resolved(reference), or_damage(stored.observed())?.unwrap_or_default());
        let changes =
            observed.map(|observed| snapshot.edited_since(job, resolved, &observed)).unwrap_or_default();
        Ok(stored.fingerprint() == Some(resolved.fingerprint) && changes.is_empty())
    }

    /// The stored results that a job has at a commit, as `run --commits` would find them. No changelog entry carries any.
    pub fn results_at(&self, commit: CommitId, job: &Job) -> Result<Vec<Stored>> {
        let snapshot = self.snapshot(commit)?;
        let Some(reference) = snapshot.counterpart(job) else { return Ok(Vec::new()) };
        snapshot.resolve(&[reference])?;
        let decisions = Decisions::new(&snapshot, &[], None, self.freshness.index.clone())
            .after_landing(Pending::Landed, false);
        let judge = FreshnessChecker::new(decisions, None, VerifyLevel::Quick);
        let valid = judge.valid_results(snapshot.job(reference), snapshot.resolved(reference), usize::MAX)?;
        Ok(valid.into_iter().flatten().map(|valid| valid.stored).collect())
    }

    /// The depth of the commit that a version is of. One that was measured on a branch or on uncommitted edits is of
    /// the first commit that has its inputs, or else of the commit that it started from.
    fn depth(&self, job: &Job, version: &Version, stored: &Stored, paths: &HashSet<String>) -> Result<usize> {
        let (start, is_off_the_line) = (version.place.0.0, version.place.1);
        for depth in
            (0..=start).rev().take(MOST_COMMITS).filter(|_| is_off_the_line && start < self.line.len())
        {
            let commit = &self.line[depth];
            if (depth == start || self.touches(commit, paths)?) && self.has_inputs_of(commit, job, stored)? {
                return Ok(depth);
            }
        }
        Ok(start)
    }

    /// The commits that changed a job between two versions, oldest first. `None` if that cannot be told.
    pub fn commits(&self, job: &Job, versions: [(&Version, &Stored); 2]) -> Result<Option<Vec<Commit>>> {
        let paths = self.inputs(versions.map(|(_, stored)| stored))?;
        let [older, newer] = versions.map(|(version, stored)| self.depth(job, version, stored, &paths));
        let Some(between) = self.line.get(newer?..older?).filter(|between| between.len() <= MOST_COMMITS)
        else {
            return Ok(None);
        };
        let mut commits = Vec::new();
        for commit in between.iter().rev() {
            if !self.touches(commit, &paths)? {
                continue;
            }
            let (before, after) = (self.snapshot(commit.parents[0])?, self.snapshot(commit.id)?);
            let diffs = SweepDiff::new(&before, &after, &self.freshness.index)
                .jobs(after.counterpart(job).as_slice())?;
            if diffs.iter().any(|diff| diff.status != ChangeKind::Unchanged) {
                commits.push(commit.clone());
            }
        }
        // A commit is no cause if the older result still holds at it, or if the newer one held before it.
        let holds =
            |commit, side: usize| self.results_at(commit, job).map(|all| is_among(&all, versions[side].1));
        while commits.len() > 1 && holds(commits[0].id, 0)? {
            commits.remove(0);
        }
        while commits.len() > 1 && holds(commits[commits.len() - 1].parents[0], 1)? {
            commits.pop();
        }
        Ok(Some(commits))
    }
}
