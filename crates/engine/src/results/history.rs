//! A job's metrics over the commits at which it was measured.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use ixbuild_core::error::Result;
use ixbuild_core::job::JobId;
use ixbuild_core::tree::Commit;
use ixbuild_store::{Record, Stored};
use jiff::Timestamp;
use serde::Serialize;

use super::judge::{Judgement, Verdict, judge};
use super::metrics::{Picker, Series, SeriesKey};
use super::statistics::Estimate;
use super::{Reading, or_damage};
use crate::plan::steps::{Processing, Sample};
use crate::plan::verdict::FreshnessChecker;
use crate::snapshot::{JobRef, steps};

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

#[derive(Debug, Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub version: Version,
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Against the entry before it.
    pub change: Option<Judgement>,
}

impl Entry {
    /// Whether it moved by more than noise and its tolerance.
    pub fn is_step(&self) -> bool {
        self.change.is_some_and(|change| change.verdict != Verdict::WithinNoise)
    }
}

/// One metric of one point, oldest first.
#[derive(Debug, Serialize)]
pub struct Timeline<'a> {
    pub job: &'a JobId,
    pub point: Option<String>,
    pub metric: String,
    pub entries: Vec<Entry>,
}

pub struct Historian<'f, 'a> {
    freshness: &'f FreshnessChecker<'a>,
    /// The head's first-parent line, each commit with its distance from the tip.
    line: HashMap<String, (usize, Commit)>,
    /// Those, and the commits that were merged into it.
    merged: HashSet<String>,
}

impl<'f, 'a> Historian<'f, 'a> {
    pub fn new(freshness: &'f FreshnessChecker<'a>) -> Result<Self> {
        let (tree, mut line, mut merged) =
            (&freshness.invalidations.head.tree, HashMap::new(), HashSet::new());
        if let Some((repo, tip)) = tree.repo().zip(tree.tip()?) {
            let commits = repo.history(tip).take(MOST_COMMITS).map_while(Result::ok).enumerate();
            line.extend(commits.map(|(depth, commit)| (commit.id.to_string(), (depth, commit))));
            merged.extend(repo.ancestors(tip).take(MOST_COMMITS).map(|commit| commit.id.to_string()));
        }
        Ok(Self { freshness, line, merged })
    }

    /// `None` for a result of another branch. One from a branch that has landed follows the commit that it started from.
    fn version(&self, record: &Record, is_current: bool) -> Option<Version> {
        let made = &record.provenance;
        let find = |commit: &Option<String>| self.line.get(commit.as_ref()?);
        let has_landed = is_current
            || made.promoted_from.is_some()
            || made.commit.iter().any(|own| self.merged.contains(own));
        let (place, subject) = match (find(&made.commit), find(&made.base)) {
            (Some((depth, commit)), _) => ((Reverse(*depth), made.dirty), commit.subject.clone()),
            (None, base) if has_landed => {
                ((Reverse(base.map_or(0, |(depth, _)| *depth)), true), String::new())
            }
            _ if made.commit.is_none() => ((Reverse(usize::MAX), true), String::new()),
            _ => return None,
        };
        Some(Version {
            commit: made.commit.clone(),
            subject,
            dirty: made.dirty,
            measured: made.finished,
            place,
        })
    }

    /// A job's newest versions, oldest first, each with its samples.
    fn versions(&self, reference: JobRef, most: usize) -> Result<Vec<(Version, Vec<Reading>)>> {
        let (head, index) = (self.freshness.invalidations.head, &self.freshness.index);
        let (job, resolved) = (head.job(reference), head.resolved(reference));
        let (mut groups, mut seen) = (IndexMap::<_, Vec<(Version, Vec<&Stored>)>>::new(), HashSet::new());
        for stored in index.of_job(&job.id) {
            let Ok(record) = or_damage(stored.record())? else { continue };
            let version = self.version(&record, stored.fingerprint() == Some(resolved.fingerprint));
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
        // A result that today's `process` has not seen is shown as it was processed last.
        let mut processed = HashMap::new();
        for stored in index.of_job(&job.id.of_process()) {
            let measurement = stored.record().ok().and_then(|record| steps::measurement_of(&record.params));
            processed.entry(measurement).or_insert(stored);
        }
        let (older, mut versions) = (groups.len().saturating_sub(most), Vec::new());
        for (version, results) in groups.into_iter().skip(older) {
            let mut readings = Vec::new();
            for stored in results {
                let mut sample: Sample = self.freshness.sample(job, resolved, stored)?;
                if let Some(&last) =
                    processed.get(&Some(stored.name.measurement())).filter(|_| sample.is_due())
                {
                    sample.processing = Processing::Done(last.clone());
                }
                if !sample.is_due() {
                    readings.extend(or_damage(Reading::of(head, job, resolved, sample))?);
                }
            }
            versions.push((version, readings));
        }
        Ok(versions)
    }

    /// The timelines of resolved jobs, of at most `most` entries each.
    pub fn timelines(&self, jobs: &[JobRef], wanted: &[String], most: usize) -> Result<Vec<Timeline<'a>>> {
        let head = self.freshness.invalidations.head;
        let mut all: IndexMap<(&JobId, SeriesKey), Vec<(Version, Series)>> = IndexMap::new();
        for &reference in jobs {
            let (job, task) = (head.job(reference), &head.resolved(reference).setup.task);
            let versions = self.versions(reference, most)?;
            let picker =
                Picker::new(job, &task.metrics, wanted, versions.iter().flat_map(|(_, readings)| readings));
            for (version, readings) in &versions {
                for (key, series) in picker.series(readings, task.repeat) {
                    all.entry((&job.id, key)).or_default().push((version.clone(), series));
                }
            }
        }
        let pairs = all.values().flat_map(|own| own.windows(2)).map(|pair| [&pair[0].1, &pair[1].1]);
        let mut changes = judge(&Vec::from_iter(pairs)).into_iter();
        let timeline = |((job, (point, metric)), versions): ((_, SeriesKey), Vec<(Version, Series)>)| {
            let entry = |(position, (version, series)): (usize, (Version, Series))| Entry {
                version,
                estimate: series.estimate(),
                change: if position > 0 { changes.next() } else { None },
            };
            Timeline { job, point, metric, entries: versions.into_iter().enumerate().map(entry).collect() }
        };
        Ok(all.into_iter().map(timeline).collect())
    }
}
