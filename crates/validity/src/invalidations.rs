//! What the changelog says about stored results: which entries each has not seen, and which of those void it.
//!
//! A result lists the entries that it has seen. Only an entry that it has not seen can void or [carry](super::route)
//! it, so history is read only for those, and only if they could speak of the job in hand.

use std::collections::HashSet;
use std::rc::Rc;

use ixbuild_config::changelog::{self, Changelog, Entry, EntryId};
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::{Commit, CommitId};
use ixbuild_store::{Index, Loaded, Stored, short_hash};

use crate::change::Change;
use crate::origins::{Origin, Origins};
use ixbuild_sweep::snapshot::Snapshot;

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
            self.ids.insert(short_hash(job.id.as_str()));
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

/// How the changelog that a result was measured under differs from today's.
#[derive(Default)]
pub struct Unseen {
    /// The positions of the entries that it lacked.
    pub entries: Vec<usize>,
    /// Entries that may be ones which it had, reworded, or may be someone else's. Each is given with what it had.
    lookalikes: Vec<(usize, EntryId)>,
    /// What it had that is gone.
    pub gone: Vec<EntryId>,
}

pub struct Invalidations<'a> {
    pub head: &'a Snapshot<'a>,
    pub changelog: &'a Changelog,
    pub results: Index,
    pub origins: Origins<'a>,
    /// The merge base with the base branch, if the caller has named that.
    base: Option<&'a Snapshot<'a>>,
    /// The digest under which a result measured now lists its entries.
    seen: Digest,
    unseen: Cache<Digest, Rc<Unseen>>,
    /// Today's jobs that each entry speaks of, and whether no key that it names can have been renamed since.
    today: Cache<usize, Rc<(JobSet, bool)>>,
    refreshed: Cache<usize, Rc<JobSet>>,
}

impl<'a> Invalidations<'a> {
    pub fn new(
        head: &'a Snapshot<'a>,
        changelog: &'a Changelog,
        base: Option<&'a Snapshot<'a>>,
        results: Index,
    ) -> Self {
        let entry_ids = changelog.entry_ids();
        Self {
            seen: Digest::of(serde_json::to_vec(&entry_ids).expect("marks serialise")),
            origins: Origins::new(head, entry_ids, base.and_then(|base| base.tree.commit())),
            head,
            changelog,
            results,
            base,
            unseen: Cache::default(),
            today: Cache::default(),
            refreshed: Cache::default(),
        }
    }

    pub fn entry_ids(&self) -> &[EntryId] {
        &self.origins.entry_ids
    }

    pub fn unseen(&self, stored: &Stored) -> Loaded<Rc<Unseen>> {
        self.unseen.get(stored.name.seen, || match stored.name.seen == self.seen {
            true => Ok(Rc::default()),
            false => Ok(Rc::new(self.unseen_by(&stored.namespace.json::<Vec<EntryId>>(stored.name.seen)?))),
        })
    }

    pub fn unseen_by(&self, seen: &[EntryId]) -> Unseen {
        let (mut unseen, mut gone) = (Unseen::default(), Vec::from_iter(seen.iter().map(Some)));
        for (position, (paired, entry_id)) in
            changelog::pair(seen, self.entry_ids()).into_iter().zip(self.entry_ids()).enumerate()
        {
            match paired.and_then(|paired| gone[paired].take()) {
                None => unseen.entries.push(position),
                Some(had) if had.is_surely(entry_id) => {}
                Some(had) => unseen.lookalikes.push((position, had.clone())),
            }
        }
        Unseen { gone: gone.into_iter().flatten().cloned().collect(), ..unseen }
    }

    /// The entry that voids this result for this job, if there is one.
    pub fn refresh_of(&self, job: &Job, stored: &Stored) -> Loaded<Option<usize>> {
        Ok(self.refresh_among(&*self.unseen(stored)?, job, stored.name.job)?)
    }

    /// The entry that voids what was measured for a job under the id with the tag `measured_as`.
    pub fn refresh_among(&self, unseen: &Unseen, job: &Job, measured_as: u64) -> Result<Option<usize>> {
        if unseen.entries.is_empty() && unseen.lookalikes.is_empty() {
            return Ok(None);
        }
        let sought = Sought { id: short_hash(job.id.as_str()), measured_as, identity: job.identity() };
        let lookalikes = unseen.lookalikes.iter().map(|(position, had)| (*position, Some(had)));
        for (position, had) in unseen.entries.iter().rev().map(|&position| (position, None)).chain(lookalikes)
        {
            let entry = &self.changelog.entries[position];
            if !entry.is_ordinary() || entry.rerun == Some(false) {
                continue;
            }
            let (jobs, names_are_current) = &*self.today(position)?;
            // A result that was measured under the job's own id has been through no renaming to follow.
            let may_concern = jobs.holds(&sought) || !names_are_current || measured_as != sought.id;
            if may_concern
                && self.refreshed(position)?.holds(&sought)
                && !had.map_or(Ok(false), |had| self.origins.once_was(position, had))?
            {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    fn today(&self, position: usize) -> Result<Rc<(JobSet, bool)>> {
        let entry = &self.changelog.entries[position];
        self.today.get(position, || {
            let mut jobs = JobSet::default();
            jobs.add(self.head, entry);
            let is_current = |name: &str| {
                !name.contains(['*', '?']) && self.head.config.key_names().any(|key| wildcard(name, key))
            };
            Ok(Rc::new((jobs, entry.names.iter().all(|(name, _)| is_current(name)))))
        })
    }

    /// The jobs whose earlier results the entry voids; none unless it is a refresh.
    fn refreshed(&self, position: usize) -> Result<Rc<JobSet>> {
        let entry = &self.changelog.entries[position];
        self.refreshed.get(position, || {
            let mut jobs = JobSet::default();
            if self.is_refresh(position)? {
                jobs.add(self.head, entry);
                if let Some(commit) = self.origins.landing(position)? {
                    jobs.add(&self.past(commit.id)?, entry);
                }
            }
            Ok(Rc::new(jobs))
        })
    }

    /// Whether an entry's cause lies outside git. One that does not say is judged by its change: the whole of its
    /// branch or, if another commit there declares its keys again, its own commit.
    pub fn is_refresh(&self, position: usize) -> Result<bool> {
        let entry = &self.changelog.entries[position];
        if let Some(says) = entry.rerun.or((!entry.is_ordinary()).then_some(false)) {
            return Ok(says);
        }
        if self.with_change(position, |change| change.leaves_alone(entry))?.unwrap_or(true) {
            return Ok(true);
        }
        let shares_key = |other: &Entry| {
            other.is_ordinary()
                && self.head.config.key_names().any(|key| entry.names_key(key) && other.names_key(key))
        };
        let added_by = |position| self.origins.addition(position).map(|added| added.commit.map(|own| own.id));
        for other in self.origins.siblings(position)? {
            if shares_key(&self.changelog.entries[other]) && added_by(other)? != added_by(position)? {
                return self.is_bare(position);
            }
        }
        Ok(false)
    }

    /// Whether the commit that added an entry, taken alone, would make it a refresh.
    pub fn is_bare(&self, position: usize) -> Result<bool> {
        let look = |change: &Change| change.leaves_alone(&self.changelog.entries[position]);
        Ok(match (self.origins.addition(position)?.commit, self.head.tree.tip()?) {
            (Some(commit), _) => self.with_commit(&commit, look)?.unwrap_or(true),
            (None, Some(tip)) => look(&Change::bare(&self.past(tip)?, self.head, &self.results))?,
            (None, None) => true,
        })
    }

    pub(super) fn past(&self, commit: CommitId) -> Result<Snapshot<'a>> {
        self.head.workspace.past(commit, &self.head.config.settings)
    }

    /// Looks at the change that brought an entry to the base branch, or will. There is none outside git.
    pub(super) fn with_change<T>(
        &self,
        position: usize,
        look: impl FnOnce(&Change) -> Result<T>,
    ) -> Result<Option<T>> {
        match (self.origins.origin(position)?, self.base, self.origins.landing(position)?) {
            (_, _, Some(commit)) => self.with_commit(&commit, look),
            (Origin::Pending(_), Some(base), _) => {
                look(&Change::bare(base, self.head, &self.results)).map(Some)
            }
            (Origin::Pending(base), None, _) => {
                look(&Change::bare(&self.past(base)?, self.head, &self.results)).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn with_commit<T>(&self, commit: &Commit, look: impl FnOnce(&Change) -> Result<T>) -> Result<Option<T>> {
        // Results measured before the first commit have nothing to be compared with.
        let Some(&parent) = commit.parents.first() else { return Ok(None) };
        look(&Change::bare(&self.past(parent)?, &self.past(commit.id)?, &self.results)).map(Some)
    }
}
