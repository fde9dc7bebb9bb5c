//! Which entries are refreshes, and of which jobs.
//!
//! Suppose that someone upgrades a driver and adds an entry for `sort`. Nothing in git has changed for `sort`, so the
//! entry can only be a request to measure it again. An entry may also say so, or deny it, with `rerun`.

use std::collections::HashSet;
use std::rc::Rc;

use ixbuild_config::changelog::Entry;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::text::wildcard;
use ixbuild_store::short_hash;
use ixbuild_sweep::snapshot::{JobRef, Snapshot};

use crate::decisions::Decisions;
use crate::diff::{ChangeKind, SweepDiff, jobs_named_by};

/// Jobs, known by id and by parameters, so that they are found again under another key name.
#[derive(Default)]
struct JobSet {
    id_hashes: HashSet<u64>,
    identities: HashSet<Digest>,
}

/// The ways in which a [`JobSet`] may know one job.
pub(crate) struct JobNames {
    id_hash: u64,
    /// The hash of the id that its result was stored under.
    stored_as: u64,
    identity: Digest,
}

impl JobNames {
    pub fn new(job: &Job, stored_as: u64) -> Self {
        Self { id_hash: short_hash(job.id.as_str()), stored_as, identity: job.identity() }
    }
}

impl JobSet {
    fn has(&self, job: &JobNames) -> bool {
        [job.id_hash, job.stored_as].iter().any(|hash| self.id_hashes.contains(hash))
            || self.identities.contains(&job.identity)
    }

    fn add(&mut self, snapshot: &Snapshot, entry: &Entry) {
        let jobs = snapshot.jobs_of(|key| entry.names_key(key)).into_iter().map(|job| snapshot.job(job));
        // The evals that only `--all-evals` runs are as stale as the usual ones.
        for job in jobs.filter(|job| entry.covers(job, false) || entry.covers(job, true)) {
            self.id_hashes.insert(short_hash(job.id.as_str()));
            self.identities.insert(job.identity());
        }
    }
}

/// What has been worked out about entries, by their positions.
#[derive(Default)]
pub(crate) struct Refreshes {
    /// Today's jobs that an entry names, and whether a key that it named may have been renamed since.
    named_today: Cache<usize, Rc<(JobSet, bool)>>,
    refreshed: Cache<usize, Rc<JobSet>>,
}

impl Decisions<'_> {
    /// Whether an entry is a refresh that names a job.
    pub(crate) fn refreshes_job(&self, position: usize, job: &JobNames) -> Result<bool> {
        let entry = self.ledger.entries[position];
        if !entry.is_ordinary() || entry.rerun == Some(false) {
            return Ok(false);
        }
        let (named, may_be_renamed) = &*self.refreshes.named_today.get(position, || {
            let mut jobs = JobSet::default();
            jobs.add(self.head, entry);
            let is_current = |name: &str| {
                !name.contains(['*', '?']) && self.head.config.key_names().any(|key| wildcard(name, key))
            };
            Ok::<_, Error>(Rc::new((jobs, !entry.names.iter().all(|(name, _)| is_current(name)))))
        })?;
        // Most entries are about other jobs, and saying so takes no history.
        if !named.has(job) && !may_be_renamed && job.stored_as == job.id_hash {
            return Ok(false);
        }
        let refreshed = self.refreshes.refreshed.get(position, || {
            let mut jobs = JobSet::default();
            if self.is_refresh(position)? {
                jobs.add(self.head, entry);
                if let Some(commit) = self.history.commit(self.ledger.depth(position)?)? {
                    jobs.add(&self.past(commit.id)?, entry);
                }
            }
            Ok::<_, Error>(Rc::new(jobs))
        });
        Ok(refreshed?.has(job))
    }

    /// An entry that does not say `rerun` is judged by its whole change. If another commit of that change declares one
    /// of its keys too, the edits may belong to that other entry, so it is judged by its own commit.
    pub fn is_refresh(&self, position: usize) -> Result<bool> {
        let entry = self.ledger.entries[position];
        if !entry.is_ordinary() || entry.rerun.is_some() {
            return Ok(entry.rerun == Some(true));
        }
        if self.ask_of_change(position, |diff| names_unchanged_jobs(entry, diff))? {
            return Ok(true);
        }
        let shares_key = |other: &Entry| {
            other.is_ordinary()
                && self.head.config.key_names().any(|key| entry.names_key(key) && other.names_key(key))
        };
        let commit_of = |position| self.addition(position).map(|added| added.commit.map(|commit| commit.id));
        for other in self.ledger.added_by(self.ledger.depth(position)?)? {
            if other != position
                && shares_key(self.ledger.entries[other])
                && commit_of(other)? != commit_of(position)?
            {
                return self.is_refresh_by_own_commit(position);
            }
        }
        Ok(false)
    }

    /// Whether the commit that added an entry, taken alone, would make it a refresh.
    pub fn is_refresh_by_own_commit(&self, position: usize) -> Result<bool> {
        let (earlier, later) = match self.addition(position)?.commit {
            Some(commit) => (commit.parents.first().copied(), Some(commit.id)),
            None => (self.head.tree.tip()?, None),
        };
        let question = |diff: &SweepDiff| names_unchanged_jobs(self.ledger.entries[position], diff);
        earlier.map_or(Ok(true), |earlier| self.ask_between(earlier, later, question))
    }
}

/// Whether one of an entry's names stands for jobs that a change leaves exactly as they were.
fn names_unchanged_jobs(entry: &Entry, diff: &SweepDiff) -> Result<bool> {
    if diff.before.config.unreadable.is_some() || diff.after.config.unreadable.is_some() {
        return Ok(true);
    }
    let named = [diff.before, diff.after].map(|snapshot| (snapshot, jobs_named_by(snapshot, entry)));
    for (name, _) in &entry.names {
        let [before, after] = named.each_ref().map(|(snapshot, jobs)| {
            Vec::from_iter(jobs.iter().copied().filter(|&job| wildcard(name, &snapshot.job(job).key)))
        });
        let identities = |snapshot: &Snapshot, jobs: &[JobRef]| {
            let jobs = jobs.iter().map(|&job| snapshot.job(job));
            HashSet::<_>::from_iter(jobs.map(|job| (job.key.clone(), job.identity())))
        };
        if !after.is_empty()
            && identities(diff.before, &before) == identities(diff.after, &after)
            && diff.jobs(&after)?.iter().all(|job| job.status == ChangeKind::Unchanged && !job.is_built_alike)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
