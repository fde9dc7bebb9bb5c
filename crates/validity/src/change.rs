//! One change: the jobs before and after it, and what its changelog entries make of them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::manifest::{Difference, Fingerprint, Part};
use ixbuild_core::text::wildcard;
use ixbuild_store::{Index, Stored, Unreadable};
use serde::Serialize;

use crate::carry::{Carried, Step};
use crate::comparison::JobDiff;
use crate::origins;
use crate::verdict::UNAFFECTED_RESULTS;
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};

/// How many of a job's results on each side of a change are asked what they read.
const RECENT_RESULTS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ChangeKind {
    New,
    Changed,
    Unchanged,
}

/// What a change does to one job.
#[derive(Debug, Clone)]
pub struct Impact {
    pub status: ChangeKind,
    /// The same job before the change.
    pub before: Option<Arc<Resolved>>,
    /// That job, in the earlier snapshot.
    pub earlier: Option<JobRef>,
    /// What differs, less what only follows from the rest. Where entries cover part of it, it is the other part.
    pub differences: Vec<Difference>,
    /// The edited files behind those differences.
    pub files: BTreeSet<Arc<str>>,
    /// Nothing but files changed.
    pub is_coverable: bool,
    /// Its build's inputs differ, and stored builds show that they give the same outputs.
    pub is_built_alike: bool,
    /// An entry asks for it to be measured.
    pub declared: bool,
    /// The waivers and deferrals that cover all of its change between them.
    pub carried: Vec<Carried>,
    /// It needs no further entry: one speaks for its key and scenario, though perhaps not to run this eval, or its
    /// label has only lost nodes.
    pub accounted: bool,
}

impl Impact {
    pub fn is_undeclared(&self) -> bool {
        self.status != ChangeKind::Unchanged && !self.accounted
    }

    pub fn cover(&self) -> Option<Cover> {
        Carried::cover_of(&self.carried)
    }

    /// One difference for each parameter or file that changed.
    pub fn causes(&self) -> Vec<&Difference> {
        let mut seen = HashSet::new();
        self.differences.iter().filter(|difference| seen.insert(difference.cause())).collect()
    }
}

pub struct Change<'a> {
    pub before: &'a Snapshot<'a>,
    pub after: &'a Snapshot<'a>,
    pub entries: Vec<&'a Entry>,
    /// Where each of them stands in the later changelog.
    pub positions: Vec<usize>,
    /// Its commits are on the base branch, so no squash can drop them.
    pub has_landed: bool,
    /// Their observed inputs count too.
    pub results: &'a Index,
}

impl<'a> Change<'a> {
    /// With no entries.
    pub fn bare(before: &'a Snapshot<'a>, after: &'a Snapshot<'a>, results: &'a Index) -> Self {
        Self { before, after, entries: Vec::new(), positions: Vec::new(), has_landed: false, results }
    }

    /// The step of each waiver and deferral. Until the change has landed, only what a squash would leave is searched
    /// for pinned content, so a change that is covered here is covered however it lands.
    pub fn steps(&self) -> Result<Vec<(&'a Entry, Rc<Step>)>> {
        let (before, after) = (self.before.tree.hiding(&[]), Arc::new(self.after.tree.hiding(&[])));
        let Some((base, tip)) = before.commit().zip(after.tip()?) else { return Ok(Vec::new()) };
        let mut steps = Vec::new();
        for (&entry, &position) in self.entries.iter().zip(&self.positions) {
            let Some(carried) = entry.cover.map(|cover| Carried::Entry(cover, position)) else { continue };
            let step = match entry.pins.is_empty() {
                false => {
                    let history = if self.has_landed { tip } else { base };
                    Step::pinned(carried, &entry.pins, &before, &[(&after, history)])?
                }
                true => match origins::addition(self.after.workspace, &after, position)?.commit {
                    None => Step::between(carried, Arc::new(after.at(tip)?), after.clone())?,
                    Some(commit) => {
                        let parent = commit.parents.first().copied().unwrap_or(commit.id);
                        Step::between(carried, Arc::new(after.at(parent)?), Arc::new(after.at(commit.id)?))?
                    }
                },
            };
            steps.push((entry, Rc::new(step)));
        }
        Ok(steps)
    }

    /// Whether the entries ask for all evals of this job's key and scenario.
    pub fn wants_all_evals(&self, job: &Job) -> bool {
        self.entries.iter().any(|entry| entry.wants_all_evals(job))
    }

    /// Resolves these jobs of `after`, and every job of their keys that `before` could match them with.
    fn resolve(&self, jobs: &[JobRef]) -> Result<HashMap<(Arc<str>, Fingerprint), JobRef>> {
        if jobs.is_empty() {
            return Ok(HashMap::new());
        }
        self.after.resolve(jobs)?;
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
        self.before.resolve(&earlier)?;
        Ok(earlier
            .into_iter()
            .map(|job| ((self.before.job(job).key.clone(), self.before.resolved(job).fingerprint), job))
            .collect())
    }

    /// The effect on each of these jobs of `after`. `all_evals` widens every entry's evals.
    pub fn impacts(&self, jobs: &[JobRef], all_evals: bool) -> Result<Vec<Impact>> {
        let earlier = self.resolve(jobs)?;
        let comparison = JobDiff::of(self);
        let impact = |&reference: &JobRef| {
            let (job, now) = (self.after.job(reference), self.after.resolved(reference));
            let same = earlier.get(&(job.key.clone(), now.fingerprint)).copied();
            let twin = same.or_else(|| self.before.counterpart(job));
            let wide = all_evals || self.wants_all_evals(job);
            let declares = |entry: &&Entry| {
                entry.cover.is_none() && entry.covers(job, wide) && (!entry.append_only || twin.is_none())
            };
            let speaks_for_eval = |entry: &&Entry| {
                let is_named = entry.covers_scenario(job.scenario) && entry.names_key(&job.key);
                job.kind == JobKind::Eval && entry.cover.is_none() && is_named
            };
            let declared = self.entries.iter().any(declares);
            let mut impact = Impact {
                status: ChangeKind::New,
                before: twin.map(|twin| self.before.resolved(twin).clone()),
                earlier: twin,
                differences: Vec::new(),
                files: BTreeSet::new(),
                is_coverable: false,
                is_built_alike: false,
                declared,
                carried: Vec::new(),
                accounted: declared || self.entries.iter().any(speaks_for_eval),
            };
            comparison.fill(&mut impact, job, now)?;
            Ok(impact)
        };
        jobs.iter().map(impact).collect()
    }

    /// What the job was last seen to read, on either side of the change, and its build too if `build_counts`.
    pub(super) fn observed(
        &self,
        job: &Job,
        [now, before]: [&Resolved; 2],
        build_counts: bool,
    ) -> Result<Vec<Arc<Part>>> {
        let is_observed = |stored: &&Stored| stored.name.is_observed;
        let newest = |side: &Resolved| {
            self.results.with_fingerprint(side.fingerprint).filter(is_observed).take(RECENT_RESULTS)
        };
        let mut results: Vec<_> = newest(now).chain(newest(before)).collect();
        if results.is_empty() {
            results.extend(self.results.of_job(&job.id).find(is_observed));
        }
        let mut parts = Vec::new();
        for (position, stored) in results.into_iter().enumerate() {
            let own = || {
                let blob = stored.record()?.built.and_then(|built| built.observed);
                blob.map(|blob| stored.namespace.json(blob)).transpose()
            };
            let observed = match if build_counts { stored.observed() } else { own() } {
                Ok(Some(observed)) => observed,
                Err(Unreadable::Failed(error)) => return Err(error),
                _ => continue,
            };
            // An older one may have read what the job no longer does, unless it still holds on one side.
            let holds = |side: &Snapshot| {
                side.changed_since(job, now, &observed).iter().all(|own| own.entry.section.is_of_host())
            };
            if position == 0 || holds(self.before) || holds(self.after) {
                parts.push(observed);
            }
        }
        Ok(parts)
    }

    /// Whether one result holds on both sides, since the job was seen not to use the files in which they differ.
    pub(super) fn is_unaffected(&self, job: &Job, sides: [&Resolved; 2]) -> bool {
        let holds = |stored: &Stored| {
            let observed = stored
                .observed()
                .ok()?
                .filter(|own| sides[0].manifest.differs_only_in_unused(&sides[1].manifest, own))?;
            let measured = stored.namespace.manifest(&stored.record().ok()?).ok()?;
            let is_as_read = |side: &Snapshot| {
                side.changed_since(job, sides[0], &observed).iter().all(|own| own.entry.section.is_of_host())
            };
            Some(
                measured.differs_only_in_unused(&sides[0].manifest, &observed)
                    && is_as_read(self.before)
                    && is_as_read(self.after),
            )
        };
        let newest = self.results.of_job(&job.id).take(UNAFFECTED_RESULTS * sides[0].setup.task.repeat);
        newest.filter(|stored| stored.name.is_observed).any(|stored| holds(stored) == Some(true))
    }

    /// The jobs that a plan of this change considers, each with what the change does to it.
    pub fn all_impacts(&self) -> Result<Vec<(&'a Job, Impact)>> {
        self.impacts_on(|_| true)
    }

    /// As [`Change::all_impacts`], for some keys.
    pub fn impacts_on(&self, keys: impl Fn(&str) -> bool + Sync) -> Result<Vec<(&'a Job, Impact)>> {
        let after = self.after;
        let mut jobs = after.jobs_of(keys);
        jobs.retain(|&job| after.job(job).is_selected(self.wants_all_evals(after.job(job))));
        Ok(jobs.iter().map(|&job| after.job(job)).zip(self.impacts(&jobs, false)?).collect())
    }

    /// The jobs of a snapshot that an entry speaks of.
    pub fn covered(snapshot: &Snapshot, entry: &Entry) -> Vec<JobRef> {
        let mut jobs = snapshot.jobs_of(|key| entry.names_key(key));
        jobs.retain(|&job| entry.covers(snapshot.job(job), false));
        jobs
    }

    /// Whether one of an entry's names stands for jobs that the change leaves exactly as they were.
    pub fn leaves_alone(&self, entry: &Entry) -> Result<bool> {
        if self.before.config.unreadable.is_some() || self.after.config.unreadable.is_some() {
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
            if self
                .impacts(&after, false)?
                .iter()
                .all(|impact| impact.status == ChangeKind::Unchanged && !impact.is_built_alike)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
