//! Stored metrics before and after a change, point by point, with a verdict on each.

use ixbuild_config::changelog::Cover;
use ixbuild_config::settings::Metrics;
use ixbuild_config::steps::Better;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobId, JobKind};
use ixbuild_core::text::figure;
use ixbuild_store::Index;
use serde::Serialize;
use strum::VariantArray;

use super::judge::{Judgement, Verdict, judge};
use super::metrics::{Picker, Series};
use super::statistics::Estimate;
use super::{Reading, or_damage};
use crate::plan::invalidations::Invalidations;
use crate::plan::verdict::{FreshnessChecker, Valid, VerifyLevel};
use crate::plan::{Base, Revisions};
use crate::snapshot::JobRef;

/// How many results of a side are read at least. Those past its samples only show the range and the noise.
const SHOWN_RESULTS: usize = 10;

/// One job's results on each side of a change, newest first. No result is on both.
pub struct Sides<'a> {
    pub job: &'a Job,
    /// The same job in the base.
    pub earlier: Option<&'a Job>,
    pub before: Vec<Reading>,
    pub after: Vec<Reading>,
    /// For each side, whether its results are behind.
    pub behind: [bool; 2],
    /// The head's settings hold for both.
    pub repeat: usize,
    pub metrics: &'a Metrics,
}

/// Leaves out the results that are damaged or still to be processed.
fn read(freshness: &FreshnessChecker, reference: JobRef, results: &[Valid]) -> Result<Vec<Reading>> {
    let snapshot = freshness.invalidations.head;
    let (job, resolved, mut readings) = (snapshot.job(reference), snapshot.resolved(reference), Vec::new());
    for (position, valid) in results.iter().enumerate() {
        let sample = freshness.sample(job, resolved, &valid.stored)?;
        // An older result must not stand in for the newest.
        if sample.is_due() && position == 0 {
            break;
        }
        if !sample.is_due() {
            readings.extend(or_damage(Reading::of(snapshot, job, resolved, sample))?);
        }
    }
    Ok(readings)
}

/// The jobs, of these, whose results differ between the base and the head.
pub fn sides<'a>(
    revisions: &'a Revisions<'a>,
    base: &'a Base<'a>,
    index: &Index,
    jobs: &[JobRef],
) -> Result<Vec<Sides<'a>>> {
    let now = revisions.freshness(index.clone(), VerifyLevel::Quick);
    let then = FreshnessChecker::new(
        Invalidations::new(&base.snapshot, &base.changelog, Some(&base.snapshot), index.clone()),
        None,
        VerifyLevel::Quick,
    );
    let impacts = revisions.change(index).expect("there is a base").impacts(jobs, false)?;
    now.prepare(jobs)?;
    let mut sides = Vec::new();
    for (&reference, impact) in jobs.iter().zip(impacts) {
        let (job, task) = (revisions.head.job(reference), &revisions.head.resolved(reference).setup.task);
        let valid = |side: &FreshnessChecker, own: JobRef| {
            let snapshot = side.invalidations.head;
            let wanted = task.repeat.max(SHOWN_RESULTS);
            side.valid_results(snapshot.job(own), snapshot.resolved(own), wanted)
                .map(Result::unwrap_or_default)
        };
        let mut after = valid(&now, reference)?;
        // Most evals run only when an entry asks for them.
        if job.kind == JobKind::Eval && after.is_empty() && !impact.declared {
            continue;
        }
        let mut before = impact.earlier.map(|old| valid(&then, old)).transpose()?.unwrap_or_default();
        let is_in = |side: &[Valid], own: &Valid| {
            side.iter().any(|other| other.stored.name.is_copy_of(&own.stored.name))
        };
        let behind = [&before, &after].map(|side| side.first().is_some_and(Valid::is_behind));
        let is_shared = before.iter().any(|own| is_in(&after, own));
        let newest =
            after.first().map(|valid| now.sample(job, revisions.head.resolved(reference), &valid.stored));
        let is_unprocessed = newest.transpose()?.is_some_and(|sample| sample.is_due());
        if behind[1] || is_unprocessed {
            // Such a result says what the base did, and nothing of the change.
            after.retain(|own| !is_in(&before, own));
        } else {
            before.retain(|own| !is_shared && !is_in(&after, own));
        }
        let is_changed = !impact.differences.is_empty() && impact.cover() != Some(Cover::Waiver);
        let is_same = is_shared && !is_unprocessed && (!behind[1] || !is_changed);
        if !is_same && (!before.is_empty() || impact.earlier.is_none() || is_changed) {
            sides.push(Sides {
                job,
                earlier: impact.earlier.map(|old| base.snapshot.job(old)),
                before: impact.earlier.map(|old| read(&then, old, &before)).transpose()?.unwrap_or_default(),
                after: read(&now, reference, &after)?,
                behind,
                repeat: task.repeat,
                metrics: &task.metrics,
            });
        }
    }
    Ok(sides)
}

/// The base's jobs, of the keys that `is_asked` picks, that the head lacks or skips.
pub fn gone<'a>(revisions: &Revisions, base: &'a Base, is_asked: impl Fn(&Job) -> bool) -> Vec<&'a JobId> {
    let jobs = base.snapshot.default_jobs().into_iter().map(|job| base.snapshot.job(job));
    jobs.filter(|job| is_asked(job) && revisions.head.counterpart(job).is_none()).map(|job| &job.id).collect()
}

/// Whether a metric that the settings declare is in no key's results. False while a key that declares it has none.
pub fn is_unknown(revisions: &Revisions, index: &Index, metric: &String) -> Result<bool> {
    let (head, freshness) = (&revisions.head, revisions.freshness(index.clone(), VerifyLevel::Quick));
    let mut jobs = head.default_jobs();
    jobs.retain(|&job| head.job(job).kind == JobKind::Throughput);
    head.resolve(&jobs)?;
    jobs.retain(|&job| head.resolved(job).setup.task.metrics.contains_key(metric));
    for key in jobs.chunk_by(|one, other| head.job(*one).key == head.job(*other).key) {
        let mut has_result = false;
        for &job in key {
            let Ok((_, readings)) = super::export::read(&freshness, job)? else { continue };
            let declared = &head.resolved(job).setup.task.metrics;
            let picker = Picker::new(head.job(job), declared, std::slice::from_ref(metric), &readings);
            if !picker.series(&readings, usize::MAX).is_empty() {
                return Ok(false);
            }
            has_result = true;
        }
        if !has_result {
            return Ok(false);
        }
    }
    Ok(true)
}

/// A metric on one side.
#[derive(Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The range of all its valid results, and their number.
    pub least: f64,
    pub most: f64,
    pub results: usize,
    pub behind: bool,
}

impl Summary {
    fn of(series: &Series, behind: bool) -> Self {
        let extreme =
            |pick: fn(f64, f64) -> f64| series.values.iter().copied().fold(series.newest.value, pick);
        let (least, most) = (extreme(f64::min), extreme(f64::max));
        Self { estimate: series.estimate(), least, most, results: series.values.len(), behind }
    }

    fn describe(&self) -> String {
        let Self { estimate, least, most, results, behind } = self;
        let value = match (estimate.samples, results) {
            (1, 2..) => {
                format!("{} ({} to {} in {results})", figure(estimate.value), figure(*least), figure(*most))
            }
            _ => estimate.to_string(),
        };
        value + if *behind { ", behind" } else { "" }
    }
}

#[derive(Debug, Serialize)]
pub struct Comparison<'a> {
    pub job: &'a JobId,
    /// Which of a job's several rows or benchmarks this is.
    pub point: Option<String>,
    /// Empty for a job with no result on either side.
    pub metric: String,
    pub better: Option<Better>,
    pub before: Option<Summary>,
    pub after: Option<Summary>,
    #[serde(flatten)]
    pub judgement: Judgement,
    /// The head's result is behind, so the change has not been measured in full.
    pub behind: bool,
    /// Some samples of its job lack it.
    #[serde(skip)]
    pub is_patchy: bool,
}

impl Comparison<'_> {
    pub const COLUMNS: [&'static str; 6] = ["Job", "Metric", "Before", "After", "Change", "Noise"];

    pub fn cells(&self) -> Vec<String> {
        let Judgement { verdict, percent, noise_percent, .. } = self.judgement;
        let lacking = |is_behind| if is_behind { "behind" } else { "no result" }.to_owned();
        let before = self.before.as_ref().map(Summary::describe);
        vec![
            self.point.as_ref().map_or(self.job.to_string(), |point| format!("{}, {point}", self.job)),
            self.metric.clone(),
            before.unwrap_or_else(|| if verdict == Verdict::New { String::new() } else { lacking(false) }),
            self.after.as_ref().map_or_else(|| lacking(self.behind), Summary::describe),
            percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
            noise_percent.map_or_else(
                || percent.map_or("", |_| "unknown").to_owned(),
                |noise| format!("±{noise:.1}%"),
            ),
        ]
    }
}

/// Compares `wanted`, or else each job's usual metrics. The largest moves of each verdict come first.
pub fn compare<'a>(all: &[Sides<'a>], wanted: &[String]) -> Vec<Comparison<'a>> {
    let series = all.iter().map(|sides| {
        let both = || sides.before.iter().chain(&sides.after);
        let of =
            |job, readings| Picker::new(job, sides.metrics, wanted, both()).series(readings, sides.repeat);
        [of(sides.earlier.unwrap_or(sides.job), &sides.before), of(sides.job, &sides.after)]
    });
    let (series, mut comparisons, mut pairs) = (Vec::from_iter(series), Vec::<Comparison>::new(), Vec::new());
    for (sides, [before, after]) in all.iter().zip(&series) {
        let lacks_result = sides.after.is_empty() || sides.earlier.is_some() && sides.before.is_empty();
        let nothing = (None, String::new());
        let keys = after.keys().chain(before.keys().filter(|key| !after.contains_key(*key)));
        for key in
            keys.chain(Some(&nothing).filter(|_| lacks_result && before.is_empty() && after.is_empty()))
        {
            let (old, new) = (before.get(key), after.get(key));
            pairs.extend(old.zip(new).map(|(old, new)| (comparisons.len(), [old, new])));
            comparisons.push(Comparison {
                job: &sides.job.id,
                point: key.0.clone(),
                metric: key.1.clone(),
                better: new.or(old).and_then(|series| series.newest.better),
                before: old.map(|series| Summary::of(series, sides.behind[0])),
                after: new.map(|series| Summary::of(series, sides.behind[1])),
                judgement: if lacks_result || new.is_none() { Verdict::Missing } else { Verdict::New }.into(),
                behind: sides.behind[1],
                is_patchy: [(old, &sides.before), (new, &sides.after)].iter().any(|(series, readings)| {
                    series.is_some_and(|series| series.samples < readings.len().min(sides.repeat))
                }),
            });
        }
    }
    let (positions, pairs): (Vec<usize>, Vec<[&Series; 2]>) = pairs.into_iter().unzip();
    for (position, judgement) in positions.into_iter().zip(judge(&pairs)) {
        comparisons[position].judgement = judgement;
    }
    let size = |own: &Comparison| own.judgement.percent.map_or(0.0, f64::abs);
    comparisons.sort_by(|one, other| {
        one.judgement.verdict.cmp(&other.judgement.verdict).then(size(other).total_cmp(&size(one)))
    });
    comparisons
}

/// The comparisons with each verdict that some have, in order.
pub fn by_verdict<'c, 'a>(
    all: &'c [Comparison<'a>],
) -> impl Iterator<Item = (Verdict, &'c [Comparison<'a>])> {
    all.chunk_by(|one, other| one.judgement.verdict == other.judgement.verdict)
        .map(|own| (own[0].judgement.verdict, own))
}

/// As in "2 worse, 1 better, 20 within noise."
pub fn headline(all: &[Comparison]) -> String {
    let size = |verdict: &Verdict| all.iter().filter(|own| own.judgement.verdict == *verdict).count();
    let counts =
        Verdict::VARIANTS.iter().filter(|own| size(own) > 0).map(|own| format!("{} {own}", size(own)));
    let counts = Vec::from_iter(counts).join(", ");
    match size(&Verdict::Worse) + size(&Verdict::Missing) + size(&Verdict::Changed) {
        _ if all.is_empty() => "The change replaces or adds no result.".to_owned(),
        _ if size(&Verdict::New) == all.len() => format!("Nothing to compare: {counts}."),
        0 => format!("Nothing got worse: {counts}."),
        _ => format!("{counts}."),
    }
}
