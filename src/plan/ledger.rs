//! What the changelog says about stored results: which have been refreshed, and which a waiver carries.
//!
//! A result lists the entries that it has seen. Only an entry that it has not seen can void it, so history is
//! read only for those, and only if they could speak of the job in hand.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::change::Change;
use crate::config::changelog::{self, Changelog, Entry, Mark};
use crate::digest::Digest;
use crate::error::Result;
use crate::job::Job;
use crate::manifest::{Difference, Fingerprint};
use crate::snapshot::Snapshot;
use crate::store::{Index, Loaded, Stored, tag};
use crate::text::wildcard;
use crate::tree::{Commit, CommitId};

/// The change that brought an entry.
#[derive(Debug, Clone)]
pub enum Origin {
    /// It has not reached the base branch: everything since the merge base.
    Pending(CommitId),
    Landed(Commit),
    /// There is no history to ask.
    Unknown,
}

impl Origin {
    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Landed(one), Self::Landed(other)) => one.id == other.id,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// Jobs, known by id and by parameters, so that they are found again under another key name.
#[derive(Default)]
struct JobSet {
    ids: HashSet<u64>,
    identities: HashSet<Digest>,
}

impl JobSet {
    fn add(&mut self, snapshot: &Snapshot, entry: &Entry) {
        let jobs = snapshot.jobs_of(|key| entry.names_key(key)).into_iter().map(|job| snapshot.job(job));
        // The evals that only `--all-evals` runs are as stale as the usual ones.
        for job in jobs.filter(|job| entry.covers(job, false) || entry.covers(job, true)) {
            self.ids.insert(tag(job.id.as_str()));
            self.identities.insert(job.identity());
        }
    }

    fn holds(&self, job: &Sought) -> bool {
        self.ids.contains(&job.id)
            || self.ids.contains(&job.measured_as)
            || self.identities.contains(&job.identity)
    }
}

struct Sought {
    id: u64,
    /// The id that its result was stored under.
    measured_as: u64,
    identity: Digest,
}

/// A walk back along the base branch, which finds each entry's commit.
struct Walk {
    origins: Vec<Option<Origin>>,
    next: Option<CommitId>,
    /// The entries at `next`, each with the index of today's entry that it is.
    marks: Vec<Mark>,
    today: Vec<Option<usize>>,
}

/// What is known of one entry so far.
#[derive(Default)]
struct Known {
    /// Today's jobs that it speaks of, unless a key that it names may have been renamed since.
    today: Option<Rc<(JobSet, bool)>>,
    refreshed: Option<Rc<JobSet>>,
    /// For a waiver: from each fingerprint after its change, the step back across it.
    carried: Option<Rc<HashMap<Fingerprint, Waived>>>,
}

/// One step back across a waiver.
#[derive(Clone)]
pub struct Waived {
    /// The index of its entry.
    pub entry: usize,
    pub before: Fingerprint,
    /// What it did to observed inputs.
    pub edits: Vec<Difference>,
}

pub struct Ledger<'a> {
    pub head: &'a Snapshot<'a>,
    pub changelog: &'a Changelog,
    pub results: Index,
    /// The merge base with the base branch, if the caller has named that.
    base: Option<&'a Snapshot<'a>>,
    marks: Vec<Mark>,
    /// The digest under which a result measured now lists its entries.
    pub seen: Digest,
    unseen: RefCell<HashMap<Digest, Rc<[usize]>>>,
    known: RefCell<HashMap<usize, Known>>,
    walk: RefCell<Option<Walk>>,
}

impl<'a> Ledger<'a> {
    pub fn new(
        head: &'a Snapshot<'a>,
        changelog: &'a Changelog,
        base: Option<&'a Snapshot<'a>>,
        results: Index,
    ) -> Self {
        let marks = changelog.marks();
        let seen = Digest::of(serde_json::to_vec(&marks).expect("marks serialise"));
        Self {
            head,
            changelog,
            results,
            base,
            marks,
            seen,
            unseen: RefCell::default(),
            known: RefCell::default(),
            walk: RefCell::default(),
        }
    }

    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    fn unseen(&self, stored: &Stored) -> Loaded<Rc<[usize]>> {
        if let Some(known) = self.unseen.borrow().get(&stored.name.seen) {
            return Ok(known.clone());
        }
        let unseen: Rc<[usize]> = match stored.name.seen == self.seen {
            true => Rc::new([]),
            false => self.changelog.added_since(&stored.shelf.json::<Vec<Mark>>(stored.name.seen)?).into(),
        };
        self.unseen.borrow_mut().insert(stored.name.seen, unseen.clone());
        Ok(unseen)
    }

    /// The entry that voids this result for this job, if there is one.
    pub fn refresh_of(&self, job: &Job, stored: &Stored) -> Loaded<Option<usize>> {
        Ok(self.refresh_among(&self.unseen(stored)?, job, stored.name.job)?)
    }

    /// The entry that voids what was measured for this job when the changelog held only `seen`.
    pub fn refresh_since(&self, job: &Job, seen: &[Mark]) -> Result<Option<usize>> {
        self.refresh_among(&self.changelog.added_since(seen), job, tag(job.id.as_str()))
    }

    fn refresh_among(&self, unseen: &[usize], job: &Job, measured_as: u64) -> Result<Option<usize>> {
        if unseen.is_empty() {
            return Ok(None);
        }
        let sought = Sought { id: tag(job.id.as_str()), measured_as, identity: job.identity() };
        for &index in unseen.iter().rev() {
            let entry = &self.changelog.entries[index];
            if entry.append_only || entry.perf_neutral {
                continue;
            }
            let (jobs, names_are_current) = &*self.today(index);
            // A result that was measured under the job's own id has been through no renaming to follow.
            let may_concern = jobs.holds(&sought) || !names_are_current || measured_as != sought.id;
            if may_concern && self.refreshed(index)?.holds(&sought) {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn remember<T>(
        &self,
        index: usize,
        field: fn(&mut Known) -> &mut Option<Rc<T>>,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<Rc<T>> {
        if let Some(known) = field(self.known.borrow_mut().entry(index).or_default()) {
            return Ok(known.clone());
        }
        let worked = Rc::new(work()?);
        *field(self.known.borrow_mut().entry(index).or_default()) = Some(worked.clone());
        Ok(worked)
    }

    fn today(&self, index: usize) -> Rc<(JobSet, bool)> {
        let entry = &self.changelog.entries[index];
        let work = || {
            let mut jobs = JobSet::default();
            jobs.add(self.head, entry);
            let is_current = |name: &str| {
                !name.contains(['*', '?']) && self.head.config.key_names().any(|key| wildcard(name, key))
            };
            Ok((jobs, entry.names.iter().all(|(name, _)| is_current(name))))
        };
        self.remember(index, |known| &mut known.today, work).expect("it cannot fail")
    }

    /// The jobs whose earlier results the entry voids; none unless it is a refresh.
    fn refreshed(&self, index: usize) -> Result<Rc<JobSet>> {
        let entry = &self.changelog.entries[index];
        let work = || {
            let mut jobs = JobSet::default();
            let is_refresh = self.with_change(index, |change| {
                let is_refresh = change.is_refresh(entry)?;
                is_refresh.then(|| jobs.add(change.after, entry));
                Ok(is_refresh)
            })?;
            if is_refresh.unwrap_or(true) {
                jobs.add(self.head, entry);
            }
            Ok(jobs)
        };
        self.remember(index, |known| &mut known.refreshed, work)
    }

    /// The steps by which waivers lead back from this fingerprint, nearest first.
    pub fn waived_from(&self, job: &Job, fingerprint: Fingerprint) -> Result<Vec<Waived>> {
        let (mut chain, index) = (Vec::new(), &self.results);
        let mut current = fingerprint;
        let waivers = self.changelog.entries.iter().enumerate().rev().filter(|(_, entry)| entry.perf_neutral);
        for (position, entry) in waivers.filter(|_| !index.all().is_empty()) {
            let today = self.today(position);
            if today.1 && !today.0.ids.contains(&tag(job.id.as_str())) {
                continue;
            }
            let work = || {
                // Only a result from before the waiver can be carried, and reading its history is not free.
                let mut lists = HashSet::new();
                let predates = |stored: &Stored| {
                    lists.insert(stored.name.seen)
                        && self.unseen(stored).is_ok_and(|unseen| unseen.contains(&position))
                };
                if !index.all().iter().any(predates) && !self.is_pending(position)? {
                    return Ok(HashMap::new());
                }
                let carried = self.with_change(position, |change| {
                    let jobs = Change::covered(change.after, entry);
                    let pairs =
                        jobs.iter().zip(change.effects(&jobs, false)?).filter(|(_, effect)| effect.waived);
                    Ok(pairs
                        .filter_map(|(&job, mut effect)| {
                            effect.differences.retain(|edit| edit.entry.section.is_observed());
                            let step = Waived {
                                entry: position,
                                before: effect.before?.fingerprint,
                                edits: effect.differences,
                            };
                            Some((change.after.resolved(job).fingerprint, step))
                        })
                        .collect())
                })?;
                Ok(carried.unwrap_or_default())
            };
            if let Some(step) = self.remember(position, |known| &mut known.carried, work)?.get(&current) {
                current = step.before;
                chain.push(step.clone());
            }
        }
        Ok(chain)
    }

    /// Looks at the change that brought an entry. There is none outside git.
    fn with_change<T>(&self, index: usize, look: impl FnOnce(&Change) -> Result<T>) -> Result<Option<T>> {
        let (workspace, settings) = (self.head.workspace, &self.head.config.settings);
        let origin = self.origin(index)?;
        let entries = || {
            let walk = self.walk.borrow();
            let origins = walk.iter().flat_map(|walk| &walk.origins).zip(&self.changelog.entries);
            origins
                .filter(|(own, _)| own.as_ref().is_some_and(|own| own.is_same(&origin)))
                .map(|(_, entry)| entry)
                .collect()
        };
        let look = |before: &Snapshot, after: &Snapshot| {
            look(&Change { before, after, entries: entries(), results: &self.results }).map(Some)
        };
        match (&origin, self.base) {
            (Origin::Unknown, _) => Ok(None),
            (Origin::Pending(_), Some(before)) => look(before, self.head),
            (Origin::Pending(base), None) => look(&workspace.past(*base, settings)?, self.head),
            (Origin::Landed(commit), _) => {
                // Results measured before the first commit have nothing to be compared with.
                let Some(&parent) = commit.parents.first() else { return Ok(None) };
                look(&workspace.past(parent, settings)?, &workspace.past(commit.id, settings)?)
            }
        }
    }

    fn marks_at(&self, commit: CommitId) -> Result<Vec<Mark>> {
        let entries = self.head.workspace.history().entries(&self.head.tree.at(commit)?)?;
        Ok(entries.iter().map(|entry| entry.mark.clone()).collect())
    }

    fn is_pending(&self, index: usize) -> Result<bool> {
        self.start_walk()?;
        Ok(self
            .walk
            .borrow()
            .as_ref()
            .is_some_and(|walk| matches!(walk.origins[index], Some(Origin::Pending(_)))))
    }

    fn start_walk(&self) -> Result<()> {
        if self.walk.borrow().is_some() {
            return Ok(());
        }
        let tree = &self.head.tree;
        let base = match (self.base, tree.repo()) {
            (Some(base), _) => base.tree.commit(),
            (None, Some(repo)) => match (tree.commit().or(repo.head()?), repo.default_base()) {
                (Some(head), Some(base)) => repo.merge_base(head, base)?.or(Some(head)),
                _ => None,
            },
            (None, None) => None,
        };
        let mut walk = Walk {
            origins: vec![Some(Origin::Unknown); self.marks.len()],
            next: base,
            marks: Vec::new(),
            today: Vec::new(),
        };
        if let Some(base) = base {
            walk.marks = self.marks_at(base)?;
            walk.today = vec![None; walk.marks.len()];
            for (index, landed) in changelog::pair(&walk.marks, &self.marks).into_iter().enumerate() {
                walk.origins[index] = landed.is_none().then_some(Origin::Pending(base));
                landed.into_iter().for_each(|landed| walk.today[landed] = Some(index));
            }
        }
        *self.walk.borrow_mut() = Some(walk);
        Ok(())
    }

    pub fn origin(&self, index: usize) -> Result<Origin> {
        self.start_walk()?;
        let mut walk = self.walk.borrow_mut();
        let walk = walk.as_mut().expect("it has been started");
        loop {
            if let Some(origin) = &walk.origins[index] {
                return Ok(origin.clone());
            }
            let (Some(id), Some(repo)) = (walk.next, self.head.tree.repo()) else {
                return Ok(Origin::Unknown);
            };
            let commit = repo.commit(id)?;
            walk.next = commit.parents.first().copied();
            if !repo.touches(&commit, changelog::PATH)? {
                continue;
            }
            let earlier = walk.next.map(|parent| self.marks_at(parent)).transpose()?.unwrap_or_default();
            let mut today = vec![None; earlier.len()];
            for (now, before) in walk.today.iter().zip(changelog::pair(&earlier, &walk.marks)) {
                match (*now, before) {
                    (Some(now), None) => walk.origins[now] = Some(Origin::Landed(commit.clone())),
                    (now, Some(before)) => today[before] = now,
                    (None, None) => {}
                }
            }
            (walk.marks, walk.today) = (earlier, today);
        }
    }
}
