//! One change: the jobs before and after it, and what its changelog entries make of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use crate::config::changelog::Entry;
use crate::error::Result;
use crate::job::{Job, JobKind};
use crate::manifest::{Difference, Fingerprint};
use crate::snapshot::{JobRef, Resolved, Snapshot};
use crate::store::{Index, Stored, Unreadable};
use crate::text::wildcard;

/// How many of a job's results on each side of a change are asked what they read.
const RECENT_RESULTS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    New,
    Changed,
    Unchanged,
}

/// What a change does to one job.
#[derive(Debug, Clone)]
pub struct Effect {
    pub status: Status,
    /// The same job before the change.
    pub before: Option<Arc<Resolved>>,
    /// That job, in the earlier snapshot.
    pub earlier: Option<JobRef>,
    pub differences: Vec<Difference>,
    /// An entry asks for it to be measured.
    pub declared: bool,
    /// A `perf-neutral` entry covers its change.
    pub waived: bool,
    /// An entry speaks for its key and scenario, though perhaps not to run this eval.
    pub accounted: bool,
}

fn edits_only(status: Status, differences: &[Difference]) -> bool {
    status == Status::Changed && differences.iter().all(|difference| difference.entry.section.is_file())
}

impl Effect {
    pub fn is_undeclared(&self) -> bool {
        self.status != Status::Unchanged && !self.accounted
    }

    /// Whether nothing but files changed.
    pub fn is_waivable(&self) -> bool {
        edits_only(self.status, &self.differences)
    }

    /// One difference for each parameter or file that changed, less those that only follow from the others.
    pub fn causes(&self) -> Vec<&Difference> {
        let is_direct = |difference: &Difference| {
            !difference.entry.section.is_file()
                || difference.entry.section.is_observed()
                || difference.was.is_some() && difference.now.is_some()
        };
        let mut seen = HashSet::new();
        let causes = self
            .differences
            .iter()
            .enumerate()
            .filter(|&(index, difference)| index == 0 || is_direct(difference));
        causes
            .map(|(_, difference)| difference)
            .filter(|difference| seen.insert(difference.cause()))
            .collect()
    }
}

pub struct Change<'a> {
    pub before: &'a Snapshot<'a>,
    pub after: &'a Snapshot<'a>,
    pub entries: Vec<&'a Entry>,
    /// Their observed inputs count too.
    pub results: &'a Index,
}

impl<'a> Change<'a> {
    /// Whether the entries ask for all evals of this job's key and scenario.
    pub fn wants_all_evals(&self, job: &Job) -> bool {
        self.entries.iter().any(|entry| entry.wants_all_evals(job))
    }

    /// Resolves these jobs of `after`, and every job of their keys that `before` could match them with.
    fn resolve(&self, jobs: &[JobRef]) -> Result<HashMap<(Arc<str>, Fingerprint), JobRef>> {
        if jobs.is_empty() {
            return Ok(HashMap::new());
        }
        self.after.resolve(jobs, None)?;
        let keys: HashSet<&str> = jobs.iter().map(|&job| &*self.after.job(job).key).collect();
        let twins: HashSet<_> =
            jobs.iter().filter_map(|&job| self.before.counterpart(self.after.job(job))).collect();
        // A job's id changes when a row that shares its name comes or goes, and its parameters then find it.
        let orphans =
            jobs.iter().map(|&job| self.after.job(job)).filter(|job| self.before.counterpart(job).is_none());
        let identities: HashSet<_> = orphans.map(Job::identity).collect();
        let mut earlier = self.before.jobs_of(|key| keys.contains(key));
        earlier.retain(|job| {
            twins.contains(job)
                || !identities.is_empty() && identities.contains(&self.before.job(*job).identity())
        });
        self.before.resolve(&earlier, Some(&self.before.neighbour(self.after)?))?;
        Ok(earlier
            .into_iter()
            .map(|job| ((self.before.job(job).key.clone(), self.before.resolved(job).fingerprint), job))
            .collect())
    }

    /// The effect on each of these jobs of `after`. `all_evals` widens every entry's evals.
    pub fn effects(&self, jobs: &[JobRef], all_evals: bool) -> Result<Vec<Effect>> {
        let earlier = self.resolve(jobs)?;
        let effect = |&reference: &JobRef| {
            let (job, now) = (self.after.job(reference), self.after.resolved(reference));
            let same = earlier.get(&(job.key.clone(), now.fingerprint)).copied();
            let twin = same.or_else(|| self.before.counterpart(job));
            let before = twin.map(|twin| self.before.resolved(twin).clone());
            let mut differences = Vec::new();
            if let Some(before) = &before {
                differences = now.manifest.since(&before.manifest);
                differences.extend(self.observed_edits(job, now, before)?);
            }
            let status = match (&before, same) {
                (None, _) => Status::New,
                (_, Some(_)) if differences.is_empty() => Status::Unchanged,
                _ => Status::Changed,
            };
            let wide = all_evals || self.wants_all_evals(job);
            let covering = || self.entries.iter().filter(|entry| entry.covers(job, wide));
            let declared =
                covering().any(|entry| !entry.perf_neutral && (!entry.append_only || status == Status::New));
            let edits_only = edits_only(status, &differences);
            // An entry that says the change matters outweighs one that says it does not.
            let matters = |entry: &&Entry| {
                !entry.perf_neutral && entry.covers_scenario(job.scenario) && entry.names_key(&job.key)
            };
            let spoken_for = job.kind == JobKind::Eval && self.entries.iter().any(matters);
            let contradicted = job.kind == JobKind::Eval
                && self.entries.iter().any(|entry| matters(entry) && !entry.append_only);
            let waived =
                edits_only && !declared && !contradicted && covering().any(|entry| entry.perf_neutral);
            Ok(Effect {
                status,
                before,
                earlier: twin,
                differences,
                declared,
                waived,
                accounted: declared || waived || spoken_for,
            })
        };
        jobs.iter().map(effect).collect()
    }

    /// What the change does to the files that the job was last seen to read, on either side of it.
    fn observed_edits(&self, job: &Job, now: &Resolved, before: &Resolved) -> Result<Vec<Difference>> {
        let is_observed = |stored: &&Stored| stored.name.is_observed;
        let newest = |side: &Resolved| {
            self.results.with_fingerprint(side.fingerprint).filter(is_observed).take(RECENT_RESULTS)
        };
        let mut results: Vec<_> = newest(now).chain(newest(before)).collect();
        if results.is_empty() {
            results.extend(self.results.of_job(&job.id).find(is_observed));
        }
        let mut edits = Vec::new();
        for (position, stored) in results.into_iter().enumerate() {
            let observed = match stored.observed() {
                Ok(Some(observed)) => observed,
                Err(Unreadable::Failed(error)) => return Err(error),
                _ => continue,
            };
            // An older one may have read what the job no longer does, unless it still holds on one side.
            let holds = |side: &Snapshot| {
                side.changed_since(job, now, &observed).iter().all(|own| own.entry.section.is_of_host())
            };
            if position == 0 || holds(self.before) || holds(self.after) {
                edits.extend(self.after.observed_edits(self.before, job, now, &observed));
            }
        }
        let mut seen = HashSet::new();
        edits.retain(|edit| seen.insert((edit.entry.section, edit.entry.name.clone())));
        Ok(edits)
    }

    /// The jobs that a plan of this change considers, each with what the change does to it.
    pub fn all_effects(&self) -> Result<Vec<(&'a Job, Effect)>> {
        let after = self.after;
        let mut jobs = after.jobs_of(|_| true);
        jobs.retain(|&job| after.job(job).is_selected(self.wants_all_evals(after.job(job))));
        Ok(jobs.iter().map(|&job| after.job(job)).zip(self.effects(&jobs, false)?).collect())
    }

    /// The jobs of a snapshot that an entry speaks of.
    pub fn covered(snapshot: &Snapshot, entry: &Entry) -> Vec<JobRef> {
        let mut jobs = snapshot.jobs_of(|key| entry.names_key(key));
        jobs.retain(|&job| entry.covers(snapshot.job(job), false));
        jobs
    }

    /// Whether an entry's cause lies outside git: it says so, or one of its names stands for jobs that the
    /// change leaves exactly as they were.
    pub fn is_refresh(&self, entry: &Entry) -> Result<bool> {
        if entry.append_only || entry.perf_neutral {
            return Ok(false);
        }
        if entry.rerun || self.before.config.unreadable.is_some() || self.after.config.unreadable.is_some() {
            return Ok(true);
        }
        let covered = [self.before, self.after].map(|snapshot| (snapshot, Self::covered(snapshot, entry)));
        for (name, _) in &entry.names {
            let [before, after] = covered.each_ref().map(|(snapshot, jobs)| {
                jobs.iter().copied().filter(|&job| wildcard(name, &snapshot.job(job).key)).collect::<Vec<_>>()
            });
            let identities = |snapshot: &Snapshot, jobs: &[JobRef]| {
                jobs.iter()
                    .map(|&job| (snapshot.job(job).key.clone(), snapshot.job(job).identity()))
                    .collect::<HashSet<_>>()
            };
            if after.is_empty() || identities(self.before, &before) != identities(self.after, &after) {
                continue;
            }
            if self.effects(&after, false)?.iter().all(|effect| effect.status == Status::Unchanged) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
