//! Copies a run's results into the caller's scope, each only if it is still valid for its job.
//!
//! A build is never copied, since the other scope would then run a program that nobody has reviewed. A result that
//! waits for a build is: it counts there only once that scope's own build has given the same outputs.

use std::collections::{BTreeSet, HashSet};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Step;
use ixbuild_core::text::some_of;
use ixbuild_store::{Index, Record, RecordStatus, Scope, Store, Stored, short_hash};

use crate::provenance::GitState;
use ixbuild_metrics::or_damage;
use ixbuild_sweep::snapshot::Resolved;
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::VerifyLevel;
use ixbuild_validity::stale::Stale;

/// What became of each result on offer, by job id or, where there is none, by file.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Each with whether it is behind.
    pub taken: Vec<(String, bool)>,
    /// The caller's scope has these already.
    pub present: Vec<String>,
    pub refused: Vec<(String, String)>,
}

impl Outcome {
    /// Notes that a result was new, was there already, or was refused for a reason.
    pub fn note(&mut self, job: String, is_behind: bool, imported: Result<bool, String>) {
        match imported {
            Ok(true) => self.taken.push((job, is_behind)),
            Ok(false) => self.present.push(job),
            Err(why) => self.refused.push((job, why)),
        }
    }
}

/// A scope's results or, with a run's id, those that its scope had when it ended. `None` if no scope knows the run.
pub fn offered(
    revisions: &Revisions,
    store: &Store,
    run: Option<&str>,
    scope: Option<Scope>,
) -> Result<Option<Index>> {
    let mut namespaces = match &scope {
        Some(scope) => store.namespaces(scope),
        None => [store.all_namespaces(false)?, store.all_namespaces(true)?].concat(),
    };
    namespaces.retain(|namespace| namespace.scope != store.scope && namespace.scope != Scope::Trusted);
    let mut results = Stored::list(&namespaces)?;
    if let Some(run) = run {
        let of_run = results.iter().filter(|stored| stored.name.run == short_hash(run));
        let mut ranks: Vec<_> = of_run.map(|stored| (&stored.namespace.scope, stored.name.rank)).collect();
        for namespace in &namespaces {
            ranks.extend(namespace.rank_after(run)?.map(|rank| (&namespace.scope, rank)));
        }
        // Promoting with no scope set leaves unscoped copies.
        if ranks.iter().any(|(scope, _)| **scope != Scope::Unscoped) {
            ranks.retain(|(scope, _)| **scope != Scope::Unscoped);
        }
        // Any pull request can write any run id into its own scope.
        let scopes: BTreeSet<_> = ranks.iter().map(|(scope, _)| scope.to_string()).collect();
        if scopes.len() > 1 {
            let message = format!("run `{run}` has results in several scopes: {}", some_of(scopes, 5));
            return Err(Error::input(message, "say whose with --pr"));
        }
        let Some((scope, last)) = ranks.into_iter().max().map(|(scope, rank)| (scope.clone(), rank)) else {
            return Ok(None);
        };
        results.retain(|stored| stored.namespace.scope == scope && stored.name.rank <= last);
    }
    ixbuild_validity::upgrade::index(revisions.head.workspace, store, results).map(Some)
}

/// Where taken results go.
pub struct Destination<'a> {
    pub store: &'a Store,
    pub(crate) dry_run: bool,
    git_state: GitState,
    /// The measurements that the scope has, each by its job, run and time, which no upgrade changes.
    held: HashSet<(u64, u64, i64)>,
}

impl<'a> Destination<'a> {
    pub fn new(revisions: &Revisions, store: &'a Store, dry_run: bool) -> Result<Self> {
        if !dry_run {
            store.prove_writable()?;
        }
        let names = store.shared_namespace().unwrap_or(&store.own).list(RecordStatus::Results)?;
        let held = names.iter().map(|name| (name.job, name.run, name.finished_ms)).collect();
        Ok(Self { store, dry_run, git_state: GitState::of(&revisions.head)?, held })
    }

    fn holds(&self, record: &Record) -> bool {
        let (name, _) = record.encode();
        self.held.contains(&(name.job, name.run, name.finished_ms))
    }

    /// Why this job's result may not be trusted from this tree.
    pub fn refusal(&self, resolved: &Resolved) -> Option<String> {
        let dirty_reason =
            self.git_state.dirty_reason(resolved).filter(|_| self.store.scope == Scope::Trusted);
        let blocker = resolved.blockers.first().map(|fault| fault.to_string());
        blocker
            .or(dirty_reason
                .map(|dirty_reason| format!("trusted results need a clean tree, and {dirty_reason}")))
    }

    /// Copies a result of another scope. Says whether it is new.
    fn take(&self, stored: &Stored, resolved: &Resolved) -> Result<Result<bool, String>> {
        Ok(match or_damage(stored.record())? {
            Err(damage) => Err(damage),
            Ok(record) if self.holds(&record) => Ok(false),
            Ok(record) if record.provenance.dirty && self.store.scope == Scope::Trusted => {
                Err("it was measured with uncommitted changes".to_owned())
            }
            Ok(mut record) => {
                record.provenance.promoted_from = Some(stored.namespace.scope.to_string());
                record.scope = self.store.scope.to_string();
                let copied =
                    self.refusal(resolved).map_or_else(|| self.copy(stored, &record), |why| Ok(Err(why)));
                copied?.map(|()| true)
            }
        })
    }

    fn copy(&self, stored: &Stored, record: &Record) -> Result<Result<(), String>> {
        if self.dry_run {
            return Ok(Ok(()));
        }
        let _writing = self.store.writing()?;
        let namespace = self.store.shared_namespace().unwrap_or(&self.store.own);
        // The commit that its fingerprint was derived from may not outlive the pull request.
        let derived = stored.derivation.iter().try_for_each(|derivation| derivation.put(namespace).map(drop));
        or_damage(derived.and_then(|()| namespace.copy_in(&stored.namespace, record).map(drop)))
    }
}

pub fn promote(revisions: &Revisions, offered: Index, to: &Destination) -> Result<Outcome> {
    let (head, mut outcome) = (&revisions.head, Outcome::default());
    if offered.all().is_empty() {
        return Ok(outcome);
    }
    let freshness = revisions.freshness(offered, VerifyLevel::Quick);
    let mut jobs = head.jobs_of(|_| true);
    jobs.retain(|&job| {
        head.job(job).is_selected(false) || freshness.index.of_job(&head.job(job).id).next().is_some()
    });
    head.resolve(&jobs)?;
    freshness.prepare(&jobs)?;
    let mut answered = HashSet::new();
    for (job, resolved) in jobs.into_iter().map(|job| (head.job(job), head.resolved(job))) {
        let id = job.id.to_string();
        answered.insert(short_hash(&id));
        let (is_behind, results) = match freshness.valid_results(job, resolved, resolved.setup.task.repeat)? {
            Ok(valid) => (valid[0].is_behind(), valid),
            Err(Stale::NeverRun) => continue,
            Err(stale) => match freshness.awaiting_build(job, resolved)? {
                results if !results.is_empty() => (false, results),
                _ => {
                    outcome.refused.push((id, freshness.explain(job, resolved, &stale)));
                    continue;
                }
            },
        };
        let mut taken = Ok(false);
        for valid in &results {
            answered.insert(valid.stored.name.job);
            let copied = to.take(&valid.stored, resolved)?;
            // If one of the later steps' results is not taken, `run` makes it again.
            for later in freshness.sample(job, resolved, valid)?.later_results().filter(|_| copied.is_ok()) {
                _ = to.take(later, resolved)?;
            }
            taken = taken.and_then(|is_new| Ok(copied? || is_new));
        }
        outcome.note(id, is_behind, taken);
    }
    for stored in freshness.index.all().iter().filter(|stored| answered.insert(stored.name.job)) {
        outcome.refused.push(match or_damage(stored.record())? {
            Ok(record) if record.step != Step::Measure => continue,
            Ok(record) => (record.job.to_string(), "there is no such job any more".to_owned()),
            Err(damage) => (stored.name.fingerprint.to_string(), damage),
        });
    }
    Ok(outcome)
}
