//! Which results stand on each side of a change. A result is compared with the one that it replaces.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use ixbuild_config::changelog::Cover;
use ixbuild_config::settings::Task;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::manifest::{self, Difference};
use ixbuild_core::text::some_of;
use ixbuild_store::{Index, Stored};

use super::blind_spots::BlindSpots;
use super::counterparts::Removed;
use super::samples::{self, is_among};
use ixbuild_metrics::limit::Limits;
use ixbuild_metrics::{Reading, or_damage};
use ixbuild_plan::failing::{Failure, Failures};
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use ixbuild_validity::Revisions;
use ixbuild_validity::change::Impact;
use ixbuild_validity::diff::ChangeKind;
use ixbuild_validity::freshness::{FreshnessChecker, Valid, VerifyLevel};

/// How many of a job's newest results are searched for one from before a change outside git.
const SEARCHED_RESULTS: usize = 200;

/// One job's samples on one side of a change, newest first.
#[derive(Default)]
pub struct Side {
    pub readings: Vec<Reading>,
    pub is_behind: bool,
    /// Why it lacks samples, if it has been tried.
    pub failure: Option<Failure>,
}

/// Why a job cannot be compared, though the change may have moved it.
#[derive(Debug, Clone, PartialEq)]
pub enum Doubt {
    /// Analysis finds it unchanged, but it has no result to say what it really reads.
    Unobserved,
    /// It has not been measured since this changed outside git.
    Unmeasured(String),
    /// Its samples may not show the change, for this reason. More of them would not help.
    Blind(String),
    /// It was refreshed, and has no result from before.
    NothingReplaced,
    /// It is new, its key has lost points, and no one of those is clearly the one that it replaces.
    Unmatched,
    /// The base has its result, but the head's curve ends before it, for this reason.
    PastLimit(String),
}

pub struct Sides<'a> {
    pub job: &'a Job,
    /// The head's `repeat`, `metrics` and `rows` hold for both sides.
    pub task: &'a Task,
    /// The job that it replaces in the base. A new job has none.
    pub earlier: Option<&'a Job>,
    pub before: Side,
    pub after: Side,
    /// The readings at the same position on each side were taken one right after the other.
    pub is_paired: bool,
    /// What has changed outside git since the earlier side was measured.
    pub outside: Option<String>,
    /// The base can be measured again, since the change lies in git.
    pub can_measure_base: bool,
    pub doubt: Option<Doubt>,
    /// A new entry says that its key is meant to get slower.
    pub is_meant_slower: bool,
}

impl<'a> Sides<'a> {
    /// A job with no samples on either side.
    pub fn new(job: &'a Job, task: &'a Task) -> Self {
        Self {
            job,
            task,
            earlier: None,
            before: Side::default(),
            after: Side::default(),
            is_paired: false,
            outside: None,
            can_measure_base: false,
            doubt: None,
            is_meant_slower: false,
        }
    }

    /// Whether it is listed only to give a doubt, and has nothing to measure.
    pub fn is_only_doubt(&self) -> bool {
        self.earlier.is_none() && matches!(self.doubt, Some(Doubt::Blind(_)))
    }
}

/// The jobs whose results differ between the sides of a change, or may.
#[derive(Default)]
pub struct Changed<'a> {
    pub sides: Vec<Sides<'a>>,
    /// The base's jobs that the head lacks or skips, and that no job replaces.
    pub gone: Vec<&'a Job>,
    pub remarks: Remarks<'a>,
    /// How many jobs the change leaves as they were.
    pub unaffected: usize,
    /// The files that the change edits, less the configs.
    pub edited: Vec<Arc<str>>,
    pub has_changelog: bool,
}

/// What the verdict leaves out or rests on, each with the ids of the jobs that it concerns.
pub type Remarks<'a> = IndexMap<String, IndexSet<&'a str>>;

struct Finder<'a, 'f> {
    revisions: &'a Revisions<'a>,
    base: &'a Snapshot<'a>,
    now: FreshnessChecker<'a>,
    then: FreshnessChecker<'a>,
    failures: &'f Failures,
    /// The change edits files beside the configs, which a job could read unbeknown to analysis.
    edits_files: bool,
    remarks: RefCell<Remarks<'a>>,
}

/// Finds the sides of these jobs of the head. `revisions` must have a base.
pub fn changed<'a>(
    revisions: &'a Revisions<'a>,
    index: &Index,
    failures: &Failures,
    jobs: &[JobRef],
) -> Result<Changed<'a>> {
    let (head, real_base) = (&revisions.head, revisions.base.as_ref().expect("a change has a base"));
    let base = real_base.measurable();
    let change = revisions.change_from(base, index).expect("a change has a base");
    let impacts = change.impacts(jobs, false)?;
    let is_config = |path: &str| head.config.files.iter().chain(&base.config.files).any(|file| file == path);
    let mut edited = Vec::from_iter(head.tree.edited_files(&base.tree)?);
    edited.retain(|path| !is_config(path));
    let sources = Vec::from_iter(edited.iter().filter(|path| !ixbuild_analysis::is_prose(path)).cloned());
    let blind_spots = BlindSpots::new(head, &real_base.lent, &sources);
    let finder = Finder {
        revisions,
        base,
        now: revisions.freshness(index.clone(), VerifyLevel::Quick),
        then: real_base.freshness(index.clone()),
        failures,
        edits_files: !edited.is_empty(),
        remarks: RefCell::default(),
    };
    finder.now.prepare(jobs)?;

    let removed = Removed::of(base, head, &impacts.iter().filter_map(|impact| impact.diff.earlier).collect());
    let earlier = |(&job, impact): (&JobRef, &Impact)| {
        impact.diff.earlier.or_else(|| removed.replaced_by(head.job(job)))
    };
    let earlier = Vec::from_iter(jobs.iter().zip(&impacts).map(earlier));
    let replaced = HashSet::<_>::from_iter(earlier.iter().flatten().copied());
    base.resolve(&Vec::from_iter(earlier.iter().flatten().copied()))?;
    let gone = removed.jobs.iter().filter(|job| !replaced.contains(job)).map(|&job| base.job(job));
    let has_changelog = revisions.has_changelog();
    let mut changed = Changed { gone: gone.collect(), edited, has_changelog, ..Changed::default() };
    let [limits_before, limits_after] = [&finder.then, &finder.now].map(Limits::new);
    for ((&reference, impact), earlier) in jobs.iter().zip(&impacts).zip(earlier) {
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let (after, is_behind) = valid(&finder.now, reference, resolved.setup.task.repeat)?;
        let newest = after.first().cloned();
        let mut sides = finder.sides(reference, impact, earlier, (after, is_behind))?;
        let may_be_blind = earlier.is_some()
            && !sources.is_empty()
            && sides.as_ref().is_none_or(|sides| sides.earlier.is_some() && sides.doubt.is_none());
        if may_be_blind && let Some(why) = blind_spots.of(job, resolved, newest.as_ref()) {
            sides.get_or_insert_with(|| Sides::new(job, &resolved.setup.task)).doubt =
                Some(Doubt::Blind(why));
        }
        let Some(mut sides) = sides else {
            changed.unaffected += usize::from(job.kind == JobKind::Throughput);
            continue;
        };
        if sides.is_only_doubt() {
            changed.sides.push(sides);
            continue;
        }
        let before = earlier.map(|job| limits_before.reason(base.job(job), &base.resolved(job).setup.task));
        let after = limits_after.reason(sides.job, sides.task)?;
        let lost = after.clone().filter(|_| sides.after.readings.is_empty());
        // The points that a curve has lost may be the very ones that got slower.
        if let Some(why) = lost.clone().filter(|_| !sides.before.readings.is_empty()) {
            changed.sides.push(Sides { doubt: Some(Doubt::PastLimit(why)), ..sides });
            continue;
        }
        let stopped = [
            ("before", before.transpose()?.flatten().filter(|_| sides.before.readings.is_empty())),
            ("after", lost),
        ];
        let stopped = Vec::from_iter(
            stopped.into_iter().filter_map(|(side, why)| Some(format!("{side} the change it is {}", why?))),
        );
        // A failure is worse, wherever the base's curve ended.
        if !stopped.is_empty() && (sides.after.failure.is_none() || after.is_some()) {
            // A job that is unchanged, and past the limit on both sides, is no news.
            if stopped.len() == 1 || impact.diff.status != ChangeKind::Unchanged {
                finder.remark(sides.job, format!("not compared: {}", stopped.join(", and ")));
            }
            continue;
        }
        if earlier.is_none() && sides.job.kind == JobKind::Throughput && removed.has_any_of(&sides.job.key) {
            sides.doubt = Some(Doubt::Unmatched);
        }
        changed.sides.push(sides);
    }
    // With no job on both sides, nothing measures the edits.
    if let Some(&first) = removed.jobs.first()
        && !sources.is_empty()
        && changed.gone.len() == base.default_jobs().len()
    {
        base.resolve(&[first])?;
        let why = "every job of the base is gone, so nothing measures the edits; change the keys in a commit of their own";
        let sides = Sides::new(base.job(first), &base.resolved(first).setup.task);
        changed.sides.push(Sides { doubt: Some(Doubt::Blind(why.to_owned())), ..sides });
    }
    Ok(Changed { remarks: finder.remarks.take(), ..changed })
}

/// A job's valid results on one side, and whether they are behind.
fn valid(side: &FreshnessChecker, job: JobRef, repeat: usize) -> Result<(Vec<Stored>, bool)> {
    let snapshot = side.head;
    let valid = side.valid_results(snapshot.job(job), snapshot.resolved(job), repeat)?.unwrap_or_default();
    let is_behind = valid.first().is_some_and(Valid::is_behind);
    Ok((valid.into_iter().map(|valid| valid.stored).collect(), is_behind))
}

impl<'a> Finder<'a, '_> {
    /// `None` if the change leaves the job's results as they were. `after` are its [`valid`] results on the head.
    fn sides(
        &self,
        reference: JobRef,
        impact: &Impact,
        earlier: Option<JobRef>,
        (mut after, is_behind): (Vec<Stored>, bool),
    ) -> Result<Option<Sides<'a>>> {
        let (head, entries) = (&self.revisions.head, self.revisions.new_entries());
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let task = &resolved.setup.task;
        // Most evals run only when an entry asks for them.
        if job.kind == JobKind::Eval && after.is_empty() && !impact.declared {
            return Ok(None);
        }
        let is_meant_slower = entries.iter().any(|entry| entry.slower && entry.names_key(&job.key));
        let mut sides = Sides { is_meant_slower, ..Sides::new(job, task) };
        // A commit from before the sweep existed may lack the benchmark itself.
        let blocker = earlier
            .filter(|_| self.has_lent_configs())
            .and_then(|job| self.base.resolved(job).blockers.first());
        let Some(earlier) = earlier.filter(|_| blocker.is_none()) else {
            if let Some(blocker) = blocker
                && let Some(file) = self.edited_input(resolved)?
            {
                sides.doubt = Some(Doubt::Blind(format!(
                    "it reads the edited {file}, but the base cannot run it ({}); commit the benchmark alone, and pass that commit to --base",
                    blocker.message
                )));
            }
            sides.after =
                samples::read((&self.now, reference), self.failures, None, task, &after, is_behind)?;
            return Ok(Some(sides));
        };

        let (mut before, was_behind) = valid(&self.then, earlier, task.repeat)?;
        let is_changed = impact.diff.earlier.is_none()
            || !impact.diff.differences.is_empty() && impact.cover() != Some(Cover::Waiver);
        let refreshes = self.refreshes(job, impact)?;
        let is_refreshed = !refreshes.is_empty();
        before.retain(|stored| self.predates(stored, &refreshes));
        sides.outside = (is_refreshed && !before.is_empty()).then(|| "a refresh".to_owned());
        if impact.cover() == Some(Cover::Waiver) {
            self.remark(job, "the change waives its edit, so that is not measured".to_owned());
        }
        let is_shared = before.iter().any(|stored| is_among(&after, stored));
        let newest =
            after.first().map(|stored| self.now.sample(job, resolved, &Valid::fresh(stored))).transpose()?;
        let is_unprocessed = !is_behind && newest.is_some_and(|sample| sample.is_due());
        if is_unprocessed || is_behind && is_changed {
            // Such a result says what the base did, and nothing of the change.
        } else if is_shared || before.is_empty() {
            let replaced = self.last_before(reference, earlier, &after, &refreshes)?;
            let is_edited = is_changed && !is_shared;
            match (replaced, after.last()) {
                (Some((results, cause)), _) if is_edited || is_refreshed => {
                    (before, sides.outside) = (results, Some(cause))
                }
                (Some((_, cause)), None) => sides.doubt = Some(Doubt::Unmeasured(cause)),
                (Some((results, cause)), Some(first)) if self.is_of_the_change(first) => {
                    (before, sides.outside) = (results, Some(cause))
                }
                (Some((_, cause)), _) => {
                    self.remark_on_outside(job, &cause);
                    return Ok(None);
                }
                (None, _) if is_refreshed => {
                    (before, sides.doubt) = (Vec::new(), Some(Doubt::NothingReplaced))
                }
                (None, _) if is_edited => {}
                (None, None) if self.edits_files && self.is_observed(reference) => {
                    sides.doubt = Some(Doubt::Unobserved)
                }
                _ => return Ok(None),
            }
        }
        sides.earlier = Some(self.base.job(earlier));
        sides.can_measure_base = is_changed && !is_refreshed;
        if let Some(pairs) = samples::pairs([(&self.then, earlier), (&self.now, reference)], after.first())? {
            ([before, after], sides.is_paired, sides.outside) = (pairs, true, None);
            if let Some((_, cause)) = self.last_before(reference, earlier, &after, &refreshes)? {
                self.remark_on_outside(job, &cause);
            }
        }
        if self.base.resolved(earlier).setup.task.metrics != task.metrics {
            self.remark(job, "the change edits its `metrics`, and the new ones judge both sides".to_owned());
        }
        sides.before =
            samples::read((&self.then, earlier), self.failures, Some(true), task, &before, was_behind)?;
        if is_behind {
            after.retain(|stored| !is_among(&before, stored));
        }
        sides.after =
            samples::read((&self.now, reference), self.failures, Some(false), task, &after, is_behind)?;
        sides.is_paired &= sides.before.readings.len() == sides.after.readings.len();
        Ok(Some(sides))
    }

    /// A file that a job of the head reaches, that the base has too, and that the change edits.
    fn edited_input(&self, resolved: &'a Resolved) -> Result<Option<&'a str>> {
        let (head, base) = (&self.revisions.head.tree, &self.base.tree);
        for path in resolved.analyses().flat_map(|analysis| &analysis.paths) {
            if base.version(path).is_some() && !head.has_same_version(base, path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn has_lent_configs(&self) -> bool {
        self.revisions.base.as_ref().is_some_and(|base| base.with_todays_configs.is_some())
    }

    fn remark(&self, job: &'a Job, remark: String) {
        self.remarks.borrow_mut().entry(remark).or_default().insert(job.id.as_str());
    }

    fn remark_on_outside(&self, job: &'a Job, cause: &str) {
        let remark = format!("`ixbuild history` shows the effect of this, which both sides have: {cause}");
        self.remark(job, remark);
    }

    /// The positions of the new entries that ask for a job to be measured again, for a cause outside git.
    fn refreshes(&self, job: &Job, impact: &Impact) -> Result<Vec<usize>> {
        let new = self.revisions.base.iter().flat_map(|base| &base.new_entries).filter(|_| impact.declared);
        let mut refreshes = Vec::new();
        for &position in new.filter(|&&position| self.revisions.changelog.entries[position].covers(job, true))
        {
            if !self.has_lent_configs() && self.now.decisions.is_refresh(position)? {
                refreshes.push(position);
            }
        }
        Ok(refreshes)
    }

    /// Whether a result was measured before each of these entries was written. The base's job may have later ones too,
    /// from commits of the change that left it as it was.
    fn predates(&self, stored: &Stored, entries: &[usize]) -> bool {
        let unseen = || self.now.unseen(stored);
        entries.iter().all(|position| unseen().is_ok_and(|unseen| unseen.entries.contains(position)))
    }

    /// Whether the job's reads would be observed if it ran.
    fn is_observed(&self, job: JobRef) -> bool {
        let (head, settings) = (&self.revisions.head, &self.revisions.head.config.settings);
        settings.observes()
            && !settings.slurm.contains_key(head.job(job).runner())
            && head.resolved(job).blockers.is_empty()
    }

    /// Whether a result was measured on the change's own commits or edits. One that the base already had answers for
    /// an earlier change.
    fn is_of_the_change(&self, stored: &Stored) -> bool {
        let lies_within = || {
            let (repo, made) = (self.base.tree.repo()?, stored.record().ok()?.provenance);
            let (commit, base) = (repo.try_resolve(&made.commit?)?, self.base.tree.commit()?);
            let tip = self.revisions.head.tree.tip().ok()??;
            let precedes = |later| repo.merge_base(commit, later).ok().flatten() == Some(commit);
            // An amended, squashed or rebased commit is no longer among the change's own.
            let subject = repo.commit(commit).ok()?.subject;
            let mut of_change =
                repo.history(tip).map_while(Result::ok).take_while(|commit| commit.id != base);
            let was_rewritten =
                made.base == Some(base.to_string()) || of_change.any(|commit| commit.subject == subject);
            Some(if precedes(base) {
                commit == base && (tip == base || made.dirty)
            } else {
                precedes(tip) || was_rewritten
            })
        };
        lies_within().unwrap_or(false)
    }

    fn is_outside_git(&self, difference: &Difference) -> bool {
        let is_ignored = |path: &str| self.revisions.head.tree.node(path).is_some_and(|node| node.ignored);
        difference.entry.section.is_of_host()
            || difference.entry.name.starts_with(manifest::HASHED_VARIABLE)
            || difference.entry.path().is_some_and(is_ignored)
    }

    /// The last samples that the base's job had before something changed outside git, and what that was. They are the
    /// newest that are no longer valid, and that differ from the base in nothing which git holds.
    fn last_before(
        &self,
        reference: JobRef,
        earlier: JobRef,
        after: &[Stored],
        refreshes: &[usize],
    ) -> Result<Option<(Vec<Stored>, String)>> {
        let (head, then) = (&self.revisions.head, &self.then);
        let (job, resolved) = (self.base.job(earlier), self.base.resolved(earlier));
        let mut paths = resolved.analyses().flat_map(|analysis| &analysis.paths);
        let hashes_ignored_files = !self.base.config.settings.hash_env.is_empty()
            || paths.any(|path| self.base.tree.node(path).is_some_and(|node| node.ignored));
        let results = then.results_of(job, resolved).into_iter().take(SEARCHED_RESULTS);
        let (mut found, mut cause) = (Vec::<Stored>::new(), String::new());
        for stored in results.filter(|stored| {
            hashes_ignored_files
                || stored.fingerprint() == Some(resolved.fingerprint)
                || then.is_unaffected(resolved, stored)
        }) {
            if is_among(after, stored)
                || is_among(&found, stored)
                || !self.predates(stored, refreshes)
                || found.first().is_some_and(|first| !stored.is_repeat_of(first))
                || then.check_apart_from_inputs(job, stored)?.is_some()
            {
                continue;
            }
            let Ok(differences) = or_damage(then.differences(job, resolved, stored))? else { continue };
            let is_void =
                || Ok::<_, Error>(self.now.check_apart_from_inputs(head.job(reference), stored)?.is_some());
            let is_replaced = !differences.is_empty() || !refreshes.is_empty() && is_void()?;
            if is_replaced && differences.iter().all(|difference| self.is_outside_git(difference)) {
                let changes = some_of(differences.iter().map(ToString::to_string), 2);
                cause = if differences.is_empty() { "a refresh".to_owned() } else { changes };
                found.push(stored.clone());
            }
            if found.len() == head.resolved(reference).setup.task.repeat {
                break;
            }
        }
        Ok((!found.is_empty()).then_some((found, cause)))
    }
}
