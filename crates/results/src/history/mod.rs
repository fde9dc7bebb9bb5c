//! A job's metrics over the commits at which it was measured.

mod credit;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::JobId;
use ixbuild_core::manifest::Part;
use ixbuild_core::text::{clip, some_of};
use ixbuild_core::tree::{Commit, path};
use ixbuild_store::{Record, Stored};
use jiff::Timestamp;
use serde::Serialize;

use crate::compare::samples::is_among;
use crate::compare::unknown_metric;
use crate::history::credit::Creditor;
use crate::judge::{Contrast, Judgement, Verdict, judge};
use ixbuild_metrics::picking::{Picker, Series};
use ixbuild_metrics::statistics::Estimate;
use ixbuild_metrics::{Reading, or_damage};
use ixbuild_sweep::snapshot::JobRef;
use ixbuild_validity::freshness::{FreshnessChecker, Valid};
use ixbuild_validity::steps::StepState;

/// How far back the branch is followed.
const MOST_COMMITS: usize = 20_000;

/// What one commit, or one state of the work tree on top of it, was measured with.
#[derive(Debug, Clone, Serialize)]
pub struct Version {
    pub commit: Option<String>,
    pub subject: String,
    /// It was measured with uncommitted edits.
    pub dirty: bool,
    pub measured: Timestamp,
    /// Sorts the oldest first.
    #[serde(skip)]
    pub place: (Reverse<usize>, bool),
}

impl Version {
    pub fn label(&self) -> String {
        match &self.commit {
            Some(commit) => {
                format!("{}{}", commit.get(..9).unwrap_or(commit), if self.dirty { "+" } else { "" })
            }
            None => self.measured.strftime("%m-%d %H:%M:%S").to_string(),
        }
    }
}

/// A commit that changed a job's inputs.
#[derive(Debug, Clone, Serialize)]
pub struct Cause {
    pub commit: String,
    pub subject: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Entry {
    #[serde(flatten)]
    pub version: Version,
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Against the entry before it.
    pub change: Option<Judgement>,
    /// For a step: the commits since that entry which changed the job's inputs, oldest first, if they can be told.
    pub changed_by: Option<Vec<Cause>>,
}

impl Entry {
    /// Whether it moved by more than noise and its tolerance.
    pub fn is_step(&self) -> bool {
        self.change.is_some_and(|change| {
            matches!(change.verdict, Verdict::Worse | Verdict::Better | Verdict::Changed)
        })
    }

    /// The commit that it is credited to, and what there is to say of that.
    pub fn credit(&self) -> [String; 2] {
        let (measured, short) = (self.version.label(), |cause: &Cause| cause.commit[..9].to_owned());
        match self.changed_by.as_deref() {
            Some([only]) => [short(only), only.subject.clone()],
            Some(all @ [first, .., last]) => {
                let each = all.iter().map(|cause| format!("{} {}", short(cause), clip(&cause.subject, 50)));
                [format!("{} to {}", short(first), short(last)), some_of(each, 5)]
            }
            Some([]) if !self.version.place.1 => [measured, "(no commit changed its inputs)".to_owned()],
            _ => [measured, self.version.subject.clone()],
        }
    }
}

/// One metric of one point, oldest first.
#[derive(Debug, Serialize)]
pub struct Timeline<'a> {
    pub job: &'a JobId,
    pub point: Option<String>,
    pub metric: String,
    pub unit: Option<String>,
    pub entries: Vec<Entry>,
}

/// A job's versions with their samples, oldest first.
type Versions = Vec<(Version, Rc<[Reading]>)>;

/// The last of the versions that has one of these results.
fn position_of(versions: &Versions, results: &[Stored]) -> Option<usize> {
    let is_wanted = |reading: &Reading| is_among(results, &reading.sample.measured);
    versions.iter().rposition(|(_, readings)| readings.iter().any(is_wanted))
}

pub struct Historian<'f, 'a> {
    freshness: &'f FreshnessChecker<'a>,
    /// The head's first-parent line from its tip back, and the depth of each commit in it.
    line: Vec<Commit>,
    depths: HashMap<String, usize>,
    /// Those, and the commits that were merged into it.
    merged: HashSet<String>,
}

impl<'f, 'a> Historian<'f, 'a> {
    pub fn new(freshness: &'f FreshnessChecker<'a>) -> Result<Self> {
        let (tree, mut line, mut merged) = (&freshness.head.tree, Vec::new(), HashSet::new());
        if let Some((repo, tip)) = tree.repo().zip(tree.tip()?) {
            line.extend(repo.history(tip).take(MOST_COMMITS).map_while(Result::ok));
            merged.extend(repo.ancestors(tip).take(MOST_COMMITS).map(|commit| commit.id.to_string()));
        }
        let depths = line.iter().zip(0..).map(|(commit, depth)| (commit.id.to_string(), depth)).collect();
        Ok(Self { freshness, line, depths, merged })
    }

    /// `None` for a result of another branch. One from a branch that has landed follows the commit that it started from.
    fn version(&self, record: &Record, is_current: bool) -> Option<Version> {
        let made = &record.provenance;
        let find = |commit: &Option<String>| self.depths.get(commit.as_ref()?).copied();
        let has_landed = is_current
            || made.promoted_from.is_some()
            || made.commit.iter().any(|commit| self.merged.contains(commit));
        let (place, subject) = match (find(&made.commit), find(&made.base)) {
            (Some(depth), _) => ((Reverse(depth), made.dirty), self.line[depth].subject.clone()),
            // A commit of a branch that was measured after it had been merged is no state of this line.
            (None, None) if !is_current && made.base.is_some() && made.base == made.commit => return None,
            (None, base) if has_landed => ((Reverse(base.unwrap_or(0)), true), String::new()),
            _ if made.commit.is_none() => ((Reverse(usize::MAX), true), String::new()),
            _ => return None,
        };
        let commit = made.commit.clone();
        Some(Version { commit, subject, dirty: made.dirty, measured: made.finished, place })
    }

    /// A job's newest versions, oldest first, each with its samples.
    fn versions(&self, reference: JobRef, most: usize) -> Result<Versions> {
        let (head, index) = (self.freshness.head, &self.freshness.index);
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let (mut groups, mut seen) = (IndexMap::<_, Vec<(Version, Vec<&Stored>)>>::new(), HashSet::new());
        let served =
            self.freshness.valid_results(job, resolved, resolved.setup.task.repeat)?.unwrap_or_default();
        for stored in index.of_job(&job.id) {
            if self.freshness.is_replaced(job, stored)? {
                continue;
            }
            let Ok(record) = or_damage(stored.record())? else { continue };
            let is_current = stored.fingerprint() == Some(resolved.fingerprint)
                || served.iter().any(|valid| valid.stored.name.is_copy_of(&stored.name));
            let version = self.version(&record, is_current);
            if let Some(version) = version.filter(|_| seen.insert(stored.name.measurement())) {
                let alike =
                    groups.entry((version.commit.clone(), version.dirty, record.fingerprint)).or_default();
                match alike.iter_mut().find(|(_, results)| stored.is_repeat_of(results[0])) {
                    Some((_, results)) => results.push(stored),
                    None => alike.push((version, vec![stored])),
                }
            }
        }
        let mut groups = Vec::from_iter(groups.into_values().flatten());
        groups.sort_by_key(|(version, _)| (version.place, version.measured));
        self.drop_other_benchmarks(&mut groups)?;
        let (older, mut versions) = (groups.len().saturating_sub(most), Vec::new());
        for (version, results) in groups.into_iter().skip(older) {
            let mut readings = Vec::new();
            let is_paired = |stored: &&&Stored| stored.record().is_ok_and(|record| record.pair.is_some());
            let samples = results.iter().take_while(is_paired).count().max(resolved.setup.task.repeat);
            for stored in results.into_iter().take(samples) {
                let mut sample = self.freshness.sample(job, resolved, &Valid::fresh(stored))?;
                // A result that today's `process` has not seen is shown as it was processed last.
                if matches!(sample.process, StepState::Due)
                    && let Some(last) = self.freshness.last_processing(stored)?
                {
                    sample.process = StepState::Done(last);
                }
                if !matches!(sample.process, StepState::Due) {
                    let reading = Reading::of(head, job, resolved, &resolved.setup.task, sample);
                    readings.extend(or_damage(reading)?);
                }
            }
            readings.retain(|reading| reading.failure.is_none());
            versions.push((version, Rc::from(readings)));
        }
        // After a revert, the job has an earlier result again.
        let fresh = Vec::from_iter(
            served.iter().filter(|valid| valid.carried.is_empty()).map(|valid| valid.stored.clone()),
        );
        if let Some((position, tip)) = position_of(&versions, &fresh).zip(self.line.first())
            && versions[position].0.place < versions[versions.len() - 1].0.place
        {
            let is_edited =
                head.tree.commit().is_none() && !head.tree.changed_paths(&head.tree.at(tip.id)?)?.is_empty();
            versions.push(self.again(&versions[position], 0, is_edited));
        }
        Ok(versions)
    }

    /// A version as it returns at the commit of this depth.
    fn again(
        &self,
        (version, readings): &(Version, Rc<[Reading]>),
        depth: usize,
        dirty: bool,
    ) -> (Version, Rc<[Reading]>) {
        let Commit { id, subject, .. } = &self.line[depth];
        let (commit, place) = (Some(id.to_string()), (Reverse(depth), dirty));
        (
            Version { commit, subject: subject.clone(), dirty, measured: version.measured, place },
            readings.clone(),
        )
    }

    /// Where `--with` has lent commits a benchmark, leaves out what those commits measured with other versions of it.
    fn drop_other_benchmarks(&self, groups: &mut Vec<(Version, Vec<&Stored>)>) -> Result<()> {
        let lent = |stored: &Stored| stored.record().map(|record| record.provenance.lent).unwrap_or_default();
        let newest = groups
            .iter()
            .map(|(_, results)| results[0])
            .filter(|stored| !lent(stored).is_empty())
            .min_by_key(|stored| stored.order());
        let Some((newest, paths)) = newest.map(|stored| (stored, lent(stored))) else { return Ok(()) };
        let benchmark = |stored: &Stored| {
            let (inputs, observed) = (
                or_damage(self.freshness.stored_inputs(stored))?.ok(),
                or_damage(stored.observed())?.unwrap_or_default(),
            );
            let entries = inputs
                .iter()
                .flat_map(|inputs| inputs.manifest.entries())
                .chain(observed.iter().flat_map(|part| part.entries()));
            let is_lent = |file: &str| paths.iter().any(|path| path::below(file, path).is_some());
            let used = entries.filter(|entry| !entry.is_guess && entry.path().is_some_and(is_lent));
            Ok::<_, Error>(Part::from(Vec::from_iter(used.cloned())))
        };
        let wanted = benchmark(newest)?;
        let agree = groups
            .iter()
            .map(|(_, results)| Ok(benchmark(results[0])?.agrees_with(&wanted)))
            .collect::<Result<Vec<_>>>()?;
        let places =
            groups.iter().zip(&agree).filter(|(_, agrees)| **agrees).map(|((version, _), _)| version.place);
        let (span, mut agree) = (places.clone().min()..=places.max(), agree.iter());
        groups.retain(|(version, results)| {
            agree.next() == Some(&true) || lent(results[0]).is_empty() && !span.contains(&Some(version.place))
        });
        Ok(())
    }

    /// Fails if a `wanted` metric has none of these `timelines`, though the jobs have others.
    pub fn refuse_unknown_metrics(
        &self,
        jobs: &[JobRef],
        wanted: &[String],
        timelines: &[Timeline],
    ) -> Result<()> {
        let is_lacking = |name: &&String| timelines.iter().all(|timeline| timeline.metric != **name);
        let Some(name) = wanted.iter().find(is_lacking) else { return Ok(()) };
        let usual = self.timelines(jobs, &[], 1)?;
        let known = usual.iter().map(|timeline| &*timeline.metric);
        if usual.is_empty() { Ok(()) } else { Err(unknown_metric(name, known)) }
    }

    /// The timelines of resolved jobs, of at most `most` entries each.
    pub fn timelines(&self, jobs: &[JobRef], wanted: &[String], most: usize) -> Result<Vec<Timeline<'a>>> {
        let head = self.freshness.head;
        let versions = jobs.iter().map(|&job| Ok((&head.job(job).id, (job, self.versions(job, most)?))));
        let mut jobs = versions.collect::<Result<IndexMap<_, _>>>()?;
        let readings =
            jobs.values().flat_map(|(_, versions)| versions).filter_map(|(_, readings)| readings.first());
        let lent =
            IndexSet::<_>::from_iter(readings.flat_map(|reading| reading.record.provenance.lent.clone()));
        let creditor = Creditor::new(self.freshness, &self.line, lent.into_iter().collect());
        let timelines = self.judged(jobs.values(), wanted, &creditor)?;

        // A revert is not measured, since it has an earlier result. It shows as one of several causes of the next step.
        let (mut asked, mut has_grown) = (HashSet::new(), false);
        for timeline in &timelines {
            let causes = timeline
                .entries
                .iter()
                .filter_map(|entry| Some(entry.changed_by.as_ref()?.split_last()?.1))
                .flatten();
            for &depth in causes
                .map(|cause| &self.depths[&cause.commit])
                .filter(|&depth| asked.insert((timeline.job, depth)))
            {
                let (job, versions) = &mut jobs[timeline.job];
                if let Some(position) =
                    position_of(versions, &creditor.results_at(self.line[depth].id, head.job(*job))?)
                {
                    let again = self.again(&versions[position], depth, false);
                    versions.insert(
                        versions.partition_point(|(version, _)| version.place < again.0.place),
                        again,
                    );
                    has_grown = true;
                }
            }
        }
        if has_grown { self.judged(jobs.values(), wanted, &creditor) } else { Ok(timelines) }
    }

    fn judged<'v>(
        &self,
        jobs: impl Iterator<Item = &'v (JobRef, Versions)>,
        wanted: &[String],
        creditor: &Creditor,
    ) -> Result<Vec<Timeline<'a>>> {
        let head = self.freshness.head;
        let mut all = IndexMap::<_, Vec<(Version, Stored, Series)>>::new();
        for &(reference, ref versions) in jobs {
            let (job, task) = (head.job(reference), &head.resolved(reference).setup.task);
            let picker = Picker::new(
                job,
                &task.metrics,
                wanted,
                versions.iter().flat_map(|(_, readings)| &**readings),
            );
            for (version, readings) in versions {
                for (key, series) in picker.table(readings).series {
                    let measured = readings[0].sample.measured.clone();
                    all.entry((reference, key)).or_default().push((version.clone(), measured, series));
                }
            }
        }
        for versions in all.values_mut() {
            // What was measured in a unit that does not convert to today's is another metric.
            let newest = versions[versions.len() - 1].2.clone();
            versions.retain_mut(|(.., series)| series.convert_like(&newest).is_ok());
        }
        let neighbours = all.values().flat_map(|versions| versions.windows(2));
        let contrasts =
            neighbours.map(|two| Contrast { before: &two[0].2, after: &two[1].2, is_paired: false });
        let mut changes = judge(&Vec::from_iter(contrasts)).into_iter();
        let mut timelines = Vec::new();
        for ((reference, (point, metric)), versions) in all {
            let (job, mut entries) = (head.job(reference), Vec::new());
            for (position, (version, stored, series)) in versions.iter().enumerate() {
                let earlier = position.checked_sub(1).map(|position| &versions[position]);
                let change = earlier.and_then(|_| changes.next());
                let mut entry =
                    Entry { version: version.clone(), estimate: series.estimate(), change, changed_by: None };
                if let Some((older, older_result, _)) = earlier.filter(|_| entry.is_step()) {
                    let commits = creditor.commits(job, [(older, older_result), (version, stored)])?;
                    let cause =
                        |commit: Commit| Cause { commit: commit.id.to_string(), subject: commit.subject };
                    entry.changed_by = commits.map(|commits| commits.into_iter().map(cause).collect());
                }
                entries.push(entry);
            }
            let unit =
                versions.last().and_then(|(.., series)| series.newest.unit.clone()).map(|unit| unit.text);
            timelines.push(Timeline { job: &job.id, point, metric, unit, entries });
        }
        Ok(timelines)
    }
}
