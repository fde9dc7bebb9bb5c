//! Copies a run's results into the caller's scope, each only if it is still valid for its job.

use std::collections::{BTreeSet, HashSet};

use ixbuild_core::error::{Error, Result};
use ixbuild_core::text::some_of;
use ixbuild_store::{Drawer, Index, Record, Scope, Store, Stored, tag};

use super::or_damage;
use crate::plan::Span;
use crate::plan::verdict::{Scrutiny, Stale};
use crate::provenance::Credit;
use crate::snapshot::Resolved;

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
    /// Notes what [`Destination::import`] gave.
    pub fn note(&mut self, job: String, is_behind: bool, imported: Result<bool, String>) {
        match imported {
            Ok(true) => self.taken.push((job, is_behind)),
            Ok(false) => self.present.push(job),
            Err(why) => self.refused.push((job, why)),
        }
    }
}

/// A scope's results or, with a run's id, those that its scope had when it ended. `None` if no scope knows the run.
pub fn offered(span: &Span, store: &Store, run: Option<&str>, scope: Option<Scope>) -> Result<Option<Index>> {
    let mut shelves = match &scope {
        Some(scope) => store.shelves(scope),
        None => [store.all_shelves(false)?, store.all_shelves(true)?].concat(),
    };
    shelves.retain(|shelf| shelf.scope != store.scope && shelf.scope != Scope::Trusted);
    let mut results = Stored::list(&shelves)?;
    if let Some(run) = run {
        let own = results.iter().filter(|stored| stored.name.run == tag(run));
        let mut ranks: Vec<_> = own.map(|stored| (&stored.shelf.scope, stored.name.rank)).collect();
        for shelf in &shelves {
            ranks.extend(shelf.rank_after(run)?.map(|rank| (&shelf.scope, rank)));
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
        results.retain(|stored| stored.shelf.scope == scope && stored.name.rank <= last);
    }
    crate::upgrade::index(span.head.workspace, store, results).map(Some)
}

/// Where taken results go.
pub struct Destination<'a> {
    pub store: &'a Store,
    dry_run: bool,
    credit: Credit,
    /// The measurements that the scope has, each by its job, run and time, which no upgrade changes.
    held: HashSet<(u64, u64, i64)>,
}

impl<'a> Destination<'a> {
    pub fn new(span: &Span, store: &'a Store, dry_run: bool) -> Result<Self> {
        if !dry_run {
            store.prove_writable()?;
        }
        let names = store.shared_shelf().unwrap_or(&store.own).list(Drawer::Results)?;
        let held = names.iter().map(|name| (name.job, name.run, name.finished_ms)).collect();
        Ok(Self { store, dry_run, credit: Credit::of(&span.head)?, held })
    }

    pub fn holds(&self, record: &Record) -> bool {
        let (name, _) = record.encode();
        self.held.contains(&(name.job, name.run, name.finished_ms))
    }

    /// Why this job's result may not be trusted from this tree.
    pub fn objection(&self, resolved: &Resolved) -> Option<String> {
        let dirt = self.credit.dirt(resolved).filter(|_| self.store.scope == Scope::Trusted);
        let blocker = resolved.blockers.first().map(|fault| fault.to_string());
        blocker.or(dirt.map(|dirt| format!("trusted results need a clean tree, and {dirt}")))
    }

    /// Stores a result that was measured elsewhere, with the files that `fill` gives it. Says whether it is new.
    pub fn import(
        &self,
        draft: impl FnOnce() -> Result<Record>,
        fill: impl FnOnce(&mut Record) -> Result<()>,
    ) -> Result<Result<bool, String>> {
        if self.dry_run {
            return Ok(Ok(true));
        }
        let _writing = self.store.writing()?;
        let mut record = draft()?;
        if self.holds(&record) {
            return Ok(Ok(false));
        }
        fill(&mut record)?;
        self.store.own.publish(&record)?;
        Ok(or_damage(self.store.push(&record))?.map(|()| true))
    }

    fn copy(&self, stored: &Stored, record: &Record) -> Result<Result<(), String>> {
        if self.dry_run {
            return Ok(Ok(()));
        }
        let _writing = self.store.writing()?;
        let shelf = self.store.shared_shelf().unwrap_or(&self.store.own);
        // The commit that its fingerprint was derived from may not outlive the pull request.
        let derived = stored.derivation.iter().try_for_each(|derivation| derivation.put(shelf).map(drop));
        or_damage(derived.and_then(|()| shelf.copy_in(&stored.shelf, record).map(drop)))
    }
}

pub fn promote(span: &Span, offered: Index, to: &Destination) -> Result<Outcome> {
    let (head, mut outcome) = (&span.head, Outcome::default());
    if offered.all().is_empty() {
        return Ok(outcome);
    }
    let mut judge = span.judge(offered, Scrutiny::Quick);
    let mut jobs = head.jobs_of(|_| true);
    jobs.retain(|&job| {
        head.job(job).is_selected(false) || judge.index.of_job(&head.job(job).id).next().is_some()
    });
    head.resolve(&jobs)?;
    judge.prepare(&jobs)?;
    let mut answered = HashSet::new();
    for (job, resolved) in jobs.into_iter().map(|job| (head.job(job), head.resolved(job))) {
        let id = job.id.to_string();
        answered.insert(tag(&id));
        let (is_behind, stored) = match judge.verdict(job, resolved)? {
            Ok(valid) => (valid.is_behind(), valid.stored),
            Err(Stale::NeverRun) => continue,
            Err(stale) => {
                outcome.refused.push((id, judge.explain(job, resolved, &stale)));
                continue;
            }
        };
        answered.insert(stored.name.job);
        let taken = match or_damage(stored.record())? {
            Err(damage) => Err(damage),
            Ok(record) if to.holds(&record) => {
                outcome.present.push(id);
                continue;
            }
            Ok(record) if record.provenance.dirty && to.store.scope == Scope::Trusted => {
                Err("it was measured with uncommitted changes".to_owned())
            }
            Ok(mut record) => {
                record.provenance.promoted_from = Some(stored.shelf.scope.to_string());
                record.scope = to.store.scope.to_string();
                to.objection(resolved).map_or_else(|| to.copy(&stored, &record), |why| Ok(Err(why)))?
            }
        };
        match taken {
            Ok(()) => outcome.taken.push((id, is_behind)),
            Err(why) => outcome.refused.push((id, why)),
        }
    }
    for stored in judge.index.all().iter().filter(|stored| answered.insert(stored.name.job)) {
        outcome.refused.push(match or_damage(stored.record())? {
            Ok(record) => (record.job.to_string(), "there is no such job any more".to_owned()),
            Err(damage) => (stored.name.fingerprint.to_string(), damage),
        });
    }
    Ok(outcome)
}
