//! Failed attempts: why a job last failed, and holding those that keep failing so that no push pays for them again.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::Fingerprint;
use ixbuild_store::{Namespace, Pair, RecordName, RecordStatus, Store, short_hash};

use crate::{Action, Plan};
use ixbuild_sweep::snapshot::Resolved;
use ixbuild_validity::freshness::FreshnessChecker;
use ixbuild_validity::stale::Stale;
use ixbuild_validity::steps::Sample;

/// A failed attempt at one of a job's steps.
#[derive(Debug, Clone)]
pub struct Failure {
    pub step: Step,
    /// As in "exit 3".
    pub why: String,
    pub pair: Option<Pair>,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.step {
            Step::Measure => write!(out, "failed ({})", self.why),
            step => write!(out, "failed in `{step}` ({})", self.why),
        }
    }
}

type Attempts = HashMap<Fingerprint, Vec<(RecordName, Arc<Namespace>)>>;

/// The failed attempts that a scope can read. The store is listed when the first one is asked for.
#[derive(Default)]
pub struct Failures {
    namespaces: Vec<Arc<Namespace>>,
    attempts: OnceCell<Result<Attempts>>,
}

impl Failures {
    pub fn of(store: &Store) -> Self {
        Self { namespaces: store.readable(), attempts: OnceCell::new() }
    }

    fn list(&self) -> Result<Attempts> {
        let mut attempts = Attempts::new();
        for namespace in &self.namespaces {
            for name in namespace.list(RecordStatus::Failures)? {
                attempts.entry(name.fingerprint).or_default().push((name, namespace.clone()));
            }
        }
        attempts.values_mut().for_each(|all| all.sort_by_key(|(name, _)| std::cmp::Reverse(name.rank)));
        Ok(attempts)
    }

    /// The commits at which a job, its build or its server has failed, whatever its inputs were there. A failed attempt keeps
    /// no record of what it read, so only its commit can tell which version it was.
    pub fn commits_of(&self, job: &Job, resolved: &Resolved) -> Result<HashSet<String>> {
        let attempts = self.attempts.get_or_init(|| self.list()).as_ref().map_err(Clone::clone)?;
        let steps = resolved.shared_steps().map(|step| &step.job.id).chain([&job.id]);
        let steps = Vec::from_iter(steps.map(|id| short_hash(id.as_str())));
        let own = attempts.values().flatten().filter(|(name, _)| steps.contains(&name.job));
        let made = own.filter_map(|(name, namespace)| {
            Some(namespace.record(RecordStatus::Failures, name).ok()?.provenance)
        });
        Ok(made.filter(|made| !made.interrupted && !made.dirty).filter_map(|made| made.commit).collect())
    }

    /// How a job last failed with these inputs, after its `newest` valid sample if it has one. An attempt that was
    /// cancelled or lost its node is no failure.
    pub fn last(
        &self,
        freshness: &FreshnessChecker,
        job: &Job,
        resolved: &Resolved,
        newest: Option<&Sample>,
    ) -> Result<Option<Failure>> {
        self.last_of_side(None, freshness, job, resolved, newest)
    }

    /// As [`Failures::last`]. With `is_base`, it leaves out the failures of the other side of a pair. Two sides that differ
    /// only in what they were seen to read have one fingerprint, and would otherwise share them.
    pub fn last_of_side(
        &self,
        is_base: Option<bool>,
        freshness: &FreshnessChecker,
        job: &Job,
        resolved: &Resolved,
        newest: Option<&Sample>,
    ) -> Result<Option<Failure>> {
        let attempts = self.attempts.get_or_init(|| self.list()).as_ref().map_err(Clone::clone)?;
        if attempts.is_empty() {
            return Ok(None);
        }
        let mut steps = vec![resolved.fingerprint];
        for (sample, step) in
            newest.iter().flat_map(|sample| sample.due_steps().map(move |step| (sample, step)))
        {
            steps
                .insert(0, freshness.later_job(job, step, sample.measured.name.measurement())?.1.fingerprint);
        }
        let server = resolved.server.as_ref().map(|server| server.resolved.fingerprint);
        steps.extend(server.filter(|_| newest.is_none()));
        if let Some(build) = resolved.build.as_ref().filter(|_| newest.is_none())
            && freshness.built(job, resolved)?.is_none()
        {
            steps.insert(0, build.resolved.fingerprint);
        }
        let since = newest.map_or(i64::MIN, |sample| sample.measured.name.finished_ms);
        // A server has no results of its own. One that has served a job of the key since is taken to work again.
        let has_recovered = |name: &RecordName| {
            let (head, index) = (freshness.head, &freshness.index);
            let of_key = head.jobs_of(|key| *key == *job.key).into_iter();
            let mut results = of_key.flat_map(|other| index.of_job(&head.job(other).id));
            results.any(|result| result.name.finished_ms > name.finished_ms)
        };
        let attempts = steps.iter().filter_map(|fingerprint| attempts.get(fingerprint)).flatten();
        let mut records = attempts
            .filter(|(name, _)| name.finished_ms >= since)
            .filter(|(name, _)| !(Some(name.fingerprint) == server && has_recovered(name)))
            .filter_map(|(name, namespace)| namespace.record(RecordStatus::Failures, name).ok());
        let is_own =
            |pair: Option<Pair>| pair.zip(is_base).is_none_or(|(pair, is_base)| pair.is_base == is_base);
        Ok(records.find(|record| !record.provenance.interrupted && is_own(record.pair)).map(|record| {
            Failure { step: record.step, why: record.failure.unwrap_or_default(), pair: record.pair }
        }))
    }
}

impl Plan<'_> {
    /// A failure counts if it is in this scope, was not an interruption, and came after the last result with the same
    /// fingerprint.
    pub(super) fn hold_failing(&mut self, store: &Store, limit: usize) -> Result<()> {
        let to_run = self.items.iter().filter(|item| item.action == Action::Run && item.verdict.is_err());
        let mut failures: HashMap<_, usize> = to_run.map(|item| (item.resolved.fingerprint, 0)).collect();
        for attempt in
            store.attempts(&[RecordStatus::Failures], |name| failures.contains_key(&name.fingerprint))?
        {
            let mut results = self.freshness.index.with_fingerprint(attempt.name.fingerprint);
            if attempt.namespace.scope == store.scope
                && results.all(|result| result.name.rank < attempt.name.rank)
                && attempt.record().is_ok_and(|record| !record.provenance.interrupted)
            {
                *failures.entry(attempt.name.fingerprint).or_default() += 1;
            }
        }
        for item in self.items.iter_mut().filter(|item| item.action == Action::Run && item.verdict.is_err()) {
            let times = failures[&item.resolved.fingerprint];
            if times >= limit {
                (item.action, item.verdict) = (Action::Hold, Err(Stale::KeepsFailing(times)));
            }
        }
        Ok(())
    }
}
