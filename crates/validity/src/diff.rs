//! The jobs of two trees side by side: which differ, in what, and which edited files cause that. No changelog entry plays
//! a part here; [`crate::change`] adds those.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::Entry;
use ixbuild_config::settings;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{self, Difference, Fingerprint, ManifestEntry, Part, Section};
use ixbuild_core::tree::{Tree, path};
use ixbuild_store::{Index, Stored};
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use serde::Serialize;

use crate::reads::{self, Steps};
use crate::replay::{Replay, is_read_file_gone};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ChangeKind {
    New,
    Changed,
    Unchanged,
}

/// How one job differs between the two trees.
#[derive(Debug, Clone)]
pub struct JobDiff {
    pub status: ChangeKind,
    /// The same job in the earlier tree, and its manifest there.
    pub earlier: Option<JobRef>,
    pub before: Option<Arc<Resolved>>,
    /// What differs, less what only follows from the rest.
    pub differences: Vec<Difference>,
    /// The edited files behind those differences.
    pub files: BTreeSet<Arc<str>>,
    /// Nothing but files changed, so a waiver or deferral could cover it.
    pub is_coverable: bool,
    /// Its build's inputs differ, and stored builds show that they give the same outputs.
    pub is_built_alike: bool,
    /// The only difference is that its runner label has lost nodes, which needs no entry.
    pub has_only_lost_nodes: bool,
    /// What its stored results were seen to read, as the earlier tree has those files.
    pub(crate) reads: Vec<Arc<Part>>,
}

impl JobDiff {
    pub fn reads(&self) -> &[Arc<Part>] {
        &self.reads
    }

    /// One difference for each parameter or file that changed.
    pub fn causes(&self) -> Vec<&Difference> {
        let mut seen = HashSet::new();
        self.differences.iter().filter(|difference| seen.insert(difference.cause())).collect()
    }
}

pub struct SweepDiff<'a> {
    pub before: &'a Snapshot<'a>,
    pub after: &'a Snapshot<'a>,
    /// A tree has no observed inputs and no build outputs of its own, so it borrows those of these results.
    pub results: &'a Index,
    replay: Replay<'a>,
    /// The earlier and the later tree, with no file hidden.
    pub(crate) trees: [Arc<Tree>; 2],
    edited: Cache<(), Rc<BTreeSet<Arc<str>>>>,
}

/// The jobs of a snapshot that an entry speaks of.
pub fn jobs_named_by(snapshot: &Snapshot, entry: &Entry) -> Vec<JobRef> {
    let mut jobs = snapshot.jobs_of(|key| entry.names_key(key));
    jobs.retain(|&job| entry.covers(snapshot.job(job), false));
    jobs
}

/// Drops the differences that only follow from others: a parameter that changes leads a job through other lines of a
/// file that nobody edited.
pub(crate) fn keep_causes(differences: &mut Vec<Difference>, is_edited: impl Fn(&str) -> bool) {
    let is_cause = |difference: &Difference| {
        difference.entry.section.is_observed() || difference.entry.path().is_none_or(&is_edited)
    };
    if differences.iter().any(is_cause) {
        differences.retain(is_cause);
    }
}

impl<'a> SweepDiff<'a> {
    pub fn new(before: &'a Snapshot<'a>, after: &'a Snapshot<'a>, results: &'a Index) -> Self {
        let trees = [before, after].map(|side| Arc::new(side.tree.hiding(&[])));
        let replay = Replay::new(after, trees[1].clone(), results);
        Self { before, after, results, replay, trees, edited: Cache::default() }
    }

    pub(crate) fn edited(&self) -> Result<Rc<BTreeSet<Arc<str>>>> {
        self.edited
            .get((), || self.trees[1].edited_files(&self.trees[0]).map(BTreeSet::from_iter).map(Rc::new))
    }

    /// Compares these jobs of the later tree with their earlier selves.
    pub fn jobs(&self, jobs: &[JobRef]) -> Result<Vec<JobDiff>> {
        let by_fingerprint = self.resolve(jobs)?;
        let compare = |&reference: &JobRef| {
            let job = self.after.job(reference);
            let same = by_fingerprint.get(&(job.key.clone(), self.after.resolved(reference).fingerprint));
            self.job(reference, same.copied().or_else(|| self.before.counterpart(job)))
        };
        jobs.iter().map(compare).collect()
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

    /// Compares two resolved jobs.
    pub fn job(&self, later: JobRef, earlier: Option<JobRef>) -> Result<JobDiff> {
        self.compare((self.after.job(later), self.after.resolved(later)), earlier)
    }

    /// The same for a job that the later tree's configs need not list.
    pub(crate) fn compare(&self, (job, now): (&Job, &Resolved), earlier: Option<JobRef>) -> Result<JobDiff> {
        let mut diff = JobDiff {
            status: ChangeKind::New,
            earlier,
            before: earlier.map(|job| self.before.resolved(job).clone()),
            differences: Vec::new(),
            files: BTreeSet::new(),
            is_coverable: false,
            is_built_alike: false,
            has_only_lost_nodes: false,
            reads: Vec::new(),
        };
        let Some(before) = diff.before.clone() else { return Ok(diff) };
        let reads_of = |steps| {
            let sides = [(self.before, before.fingerprint), (self.after, now.fingerprint)];
            reads::borrowed(self.results, (job, now), sides, steps)
        };
        let mut differences = now.manifest.since(&before.manifest);
        if differences.iter().any(|difference| difference.entry.is_guess)
            && self.is_unaffected(job, now, &before)
        {
            differences.clear();
        } else {
            diff.reads = reads_of(Steps::WithBuild)?;
        }
        let outputs = |side, resolved| self.replay.builds.outputs(side, job, resolved);
        diff.is_built_alike = now.build.is_some()
            && !(differences.is_empty() && self.edited_reads(job, now, &diff.reads).is_empty())
            && outputs(self.after, now)
                .zip(outputs(self.before, &before))
                .is_some_and(|(new, old)| new.is_alike(&old));
        if diff.is_built_alike {
            (diff.reads, differences) = (reads_of(Steps::MeasurementOnly)?, Vec::new());
        }
        let lost_nodes = self.take_lost_nodes(job, [&before, now], &mut differences)?;
        differences.extend(self.edited_reads(job, now, &diff.reads));
        if differences.is_empty() {
            diff.has_only_lost_nodes = lost_nodes.is_some();
            // When a point is dropped, its eval moves to another. That job existed before, but nothing ran it.
            let was_left_out = earlier.is_some_and(|old| !self.before.job(old).is_selected(false));
            diff.status = match diff.has_only_lost_nodes {
                _ if was_left_out && job.is_selected(false) => ChangeKind::New,
                true => ChangeKind::Changed,
                false => ChangeKind::Unchanged,
            };
            return Ok(JobDiff { differences: Vec::from_iter(lost_nodes), ..diff });
        }
        // A workflow's `env:` and launch step are edits of a file too, unless the settings are what changed.
        let is_coverable = |Difference { entry, now, .. }: &Difference| {
            (entry.section.is_file() || matches!(entry.section, Section::Env | Section::Setting))
                && !is_read_file_gone(entry, now)
        };
        diff.is_coverable = differences.iter().all(is_coverable)
            && self.after.runs_alike_under(job, &self.before.config.settings)?;
        (diff.status, diff.differences) = (ChangeKind::Changed, differences);
        self.attribute(&mut diff, &*self.edited()?);
        Ok(diff)
    }

    /// How the later tree differs in the files that a job was seen to read.
    fn edited_reads(&self, job: &Job, now: &Resolved, reads: &[Arc<Part>]) -> Vec<Difference> {
        let mut seen = HashSet::new();
        let mut edits = Vec::from_iter(reads.iter().flat_map(|part| self.after.edited_since(job, now, part)));
        edits.retain(|edit| seen.insert((edit.entry.section, edit.entry.name.clone())));
        edits
    }

    /// Whether one stored result holds on both sides, since the job was seen not to use the files in which they differ.
    fn is_unaffected(&self, job: &Job, now: &Resolved, before: &Resolved) -> bool {
        let holds = |stored: &Stored| {
            let observed = stored.observed().ok()??;
            let is_as_read = |side: &Snapshot| side.edited_since(job, now, &observed).is_empty();
            Some(
                now.manifest.differs_only_in_unused(&before.manifest, &observed)
                    && is_as_read(self.before)
                    && is_as_read(self.after)
                    && stored
                        .namespace
                        .manifest(&stored.record().ok()?)
                        .ok()?
                        .differs_only_in_unused(&now.manifest, &observed),
            )
        };
        reads::recent_results(self.results, self.after, job, now).any(|stored| holds(stored) == Some(true))
    }

    /// If the job's label has only lost node families, takes that difference out, with all that follows from it. Only what
    /// happens to the remaining nodes is a change that needs an entry.
    fn take_lost_nodes(
        &self,
        job: &Job,
        [before, now]: [&Resolved; 2],
        differences: &mut Vec<Difference>,
    ) -> Result<Option<Difference>> {
        let is_families = |Difference { entry, .. }: &Difference| {
            entry.section == Section::Hardware && *entry.name == *manifest::FAMILIES
        };
        let has_no_new_family =
            now.setup.families.iter().all(|family| before.setup.families.contains(family));
        let Some(position) = differences.iter().position(is_families).filter(|_| has_no_new_family) else {
            return Ok(None);
        };
        let Some(narrowed) = self.replay.resolve(job, &self.trees[0], None)? else { return Ok(None) };
        let lost = differences.swap_remove(position);
        // The name of a cluster's fact starts with the cluster's.
        let cluster =
            |entry: &ManifestEntry| entry.name.split_once(' ').map(|(cluster, _)| cluster.to_owned());
        let remaining: HashSet<_> = now.manifest.own.entries().iter().filter_map(cluster).collect();
        let is_of_lost_cluster = |entry: &ManifestEntry| {
            entry.section == Section::Hardware
                && cluster(entry).is_some_and(|name| !remaining.contains(&name))
        };
        differences.retain(|Difference { entry, .. }| !entry.section.is_file() && !is_of_lost_cluster(entry));
        let in_files = now.manifest.since(&narrowed.manifest).into_iter();
        differences.extend(in_files.filter(|difference| difference.entry.section.is_file()));
        Ok(Some(lost))
    }

    /// Finds which of these edited files are behind a job's differences, and drops the differences that only follow.
    pub(crate) fn attribute(&self, diff: &mut JobDiff, edited: &BTreeSet<Arc<str>>) {
        let Some(before) = &diff.before else { return };
        diff.files = self.files_behind(&diff.differences, before, edited);
        keep_causes(&mut diff.differences, |path| {
            diff.files.iter().any(|file| path::below(file, path).is_some())
        });
    }

    fn files_behind(
        &self,
        differences: &[Difference],
        before: &Resolved,
        edited: &BTreeSet<Arc<str>>,
    ) -> BTreeSet<Arc<str>> {
        let (earlier, later) = (self.before, self.after);
        let mut files = BTreeSet::new();
        for Difference { entry, .. } in differences {
            // A function may have moved from another file.
            let was = before.manifest.files.get(entry.section, &entry.name);
            for path in [Some(entry), was].into_iter().flatten().filter_map(|entry| entry.path()) {
                files.extend(edited.get(path).cloned());
                if matches!(
                    entry.section,
                    Section::Present
                        | Section::Absent
                        | Section::Listing
                        | Section::Importable
                        | Section::Exists
                        | Section::Module
                ) {
                    let comes_or_goes = |file: &&Arc<str>| {
                        (path::below(file, if path == "." { "" } else { path }).is_some()
                            || entry.section == Section::Module
                                && file.strip_prefix(path).is_some_and(|rest| rest.starts_with('.')))
                            && self.trees[0].version(file).is_some() != self.trees[1].version(file).is_some()
                    };
                    files.extend(edited.iter().filter(comes_or_goes).cloned());
                }
            }
            if matches!(entry.section, Section::Env | Section::Setting) {
                files.extend(later.workflows().filter_map(|file| edited.get(&*file).cloned()));
            }
        }
        // An edit can change a job's effects without changing which commands it reaches.
        if files.is_empty() && differences.iter().any(Difference::is_of_effects) {
            let scripts =
                before.manifest.files.entries().iter().filter(|entry| entry.section == Section::Script);
            files.extend(scripts.filter_map(|entry| edited.get(entry.path()?).cloned()));
        }
        if !earlier.config.settings.counts_files_as(&later.config.settings) {
            files.extend(settings::PATHS.into_iter().filter_map(|path| edited.get(path).cloned()));
        }
        files
    }
}
