//! Which stored results are still of use, and so are safe from `gc`.

use std::collections::HashSet;

use super::Span;
use super::verdict::Scrutiny;
use crate::error::{Error, Result};
use crate::store::{Index, Name, Scope, Store};

/// The results in `index` that a plan of every job, of both eval tiers, would reuse.
pub fn reused(span: &Span, index: Index, scrutiny: Scrutiny) -> Result<HashSet<Name>> {
    let jobs = span.head.jobs_of(|_| true);
    span.head.resolve(&jobs, None)?;
    let judge = span.judge(index, scrutiny);
    let mut names = HashSet::new();
    for job in jobs {
        names.extend(
            judge.verdict(span.head.job(job), span.head.resolved(job))?.ok().map(|valid| valid.stored.name),
        );
    }
    Ok(names)
}

pub struct Needed {
    names: HashSet<Name>,
    /// Every result that was there to be judged. One that has come since is someone's current work.
    judged: HashSet<Name>,
}

impl Needed {
    /// What the work tree would reuse in any scope, and what the base branch would.
    pub fn of(span: &Span, store: &Store) -> Result<Self> {
        // A key with a typo in it plans nothing, and its results must outlast the typo.
        if let Some(fault) = span.head.config.keys.iter().flat_map(|key| &key.faults).next() {
            return Err(Error::from(
                fault
                    .problem
                    .clone()
                    .hint("mend this first: until then, nobody can tell which results the key needs"),
            ));
        }
        let repo = span.head.tree.repo();
        let landed = repo
            .into_iter()
            .flat_map(|repo| [repo.default_base(), repo.try_resolve("HEAD")])
            .flatten()
            .collect::<HashSet<_>>();
        let others: Vec<_> = landed
            .iter()
            .filter_map(|commit| Span::open(span.head.workspace, None, Some(&commit.to_string())).ok())
            .collect();
        let shelves = [store.all_shelves(false)?, store.all_shelves(true)?].concat();
        let mut needed = Self { names: HashSet::new(), judged: HashSet::new() };
        for scope in shelves.iter().map(|shelf| &shelf.scope).collect::<HashSet<_>>() {
            // Each store is judged on its own too, since it may be read without the other.
            for is_local in [true, false] {
                let read: Vec<_> = shelves
                    .iter()
                    .filter(|shelf| shelf.is_local == is_local && shelf.scope == *scope)
                    .cloned()
                    .collect();
                let index = Index::of(&read)?;
                needed.judged.extend(index.all().iter().map(|stored| stored.name));
                if !index.all().is_empty() {
                    needed.keep_latest(span, &index, scope, is_local);
                    for span in others.iter().chain([span]) {
                        needed.names.extend(reused(span, Index::of(&read)?, Scrutiny::Local)?);
                    }
                }
            }
        }
        Ok(needed)
    }

    /// Keeps the newest result of each job that is published, or that this machine cannot judge: one that is
    /// blocked, or was measured on other `local` hardware.
    fn keep_latest(&mut self, span: &Span, index: &Index, scope: &Scope, is_local: bool) {
        let jobs = span.head.jobs_of(|_| true);
        let can_judge = span.head.resolve(&jobs, None).is_ok() && is_local && *scope != Scope::Trusted;
        for job in jobs.into_iter().filter(|&job| !can_judge || !span.head.resolved(job).blockers.is_empty())
        {
            self.names.extend(index.of_job(&span.head.job(job).id).next().map(|stored| stored.name));
        }
    }

    pub fn holds(&self, name: &Name) -> bool {
        self.names.contains(name) || !self.judged.contains(name)
    }
}
