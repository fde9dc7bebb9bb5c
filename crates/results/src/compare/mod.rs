//! The verdict on a change: each metric of each point before and after it, and one outcome for them all.

mod blind_spots;
mod counterparts;
mod headline;
mod known;
mod notes;
mod row;
pub mod samples;
pub mod sides;
mod unjudged;
pub mod variants;

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;

pub use crate::compare::known::{lacking_metrics, unknown_metric};
pub use crate::compare::row::{Comparison, Summary, noise_text, shown_as};
use crate::compare::sides::{Doubt, Sides};
use crate::judge::{Contrast, Judgement, Verdict, judge};
use ixbuild_metrics::picking::direction::{self, Direction};
use ixbuild_metrics::picking::{FAILED, Picker, Series, SeriesKey, Table};

/// A job that is worse at one point gets no more pairs than this for its others.
const MOST_PAIRS_ONCE_WORSE: usize = 14;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Worse,
    Inconclusive,
    #[strum(to_string = "Not worse")]
    NotWorse,
}

/// What the caller asks of a comparison.
#[derive(Default)]
pub struct Criteria {
    /// The metrics to judge, in place of each job's usual ones.
    pub metrics: Vec<String>,
    /// Every slowdown is meant, as the label `slower-ok` says.
    pub accepts_slower: bool,
    /// The one metric of one point to judge, if the others are of no interest.
    pub only: Option<SeriesKey>,
}

#[derive(Default)]
pub struct Review<'a> {
    /// By verdict, and the largest moves of each first.
    pub comparisons: Vec<Comparison<'a>>,
    /// The numbers that differ and were not judged, each with its largest move in percent.
    pub unjudged: IndexMap<String, f64>,
}

/// One job's metrics on both sides, in the same units.
struct Tables<'s> {
    picker: Picker<'s>,
    before: Table,
    after: Table,
}

impl<'s> Tables<'s> {
    fn of(sides: &Sides<'s>, criteria: &'s Criteria) -> Self {
        let readings = sides.before.readings.iter().chain(&sides.after.readings);
        let picker = Picker::new(sides.job, &sides.task.metrics, &criteria.metrics, readings);
        let [mut before, mut after] = [&sides.before, &sides.after].map(|side| picker.table(&side.readings));
        follow_renamed_units(&mut before, &mut after);
        after.unreadable.append(&mut before.unreadable);
        if let Some(only) = &criteria.only {
            [&mut before, &mut after].into_iter().for_each(|table| table.series.retain(|key, _| key == only));
            after.unreadable.retain(|key, _| key == only);
        }
        for (key, old) in &mut before.series {
            if let Some(Err(why)) = after.series.get(key).map(|new| old.convert_like(new)) {
                after.unreadable.insert(key.clone(), format!("{}: {why}", key.1));
            }
        }
        Self { picker, before, after }
    }

    /// Every metric of every point that either side has. `failed` is left out where nothing failed.
    fn keys(&self) -> impl Iterator<Item = &SeriesKey> {
        let all =
            self.after.series.keys().chain(self.after.unreadable.keys()).chain(self.before.series.keys());
        let has_failed = |key: &SeriesKey| {
            let both = [&self.before, &self.after].map(|table| table.series.get(key));
            both.into_iter().flatten().any(|series| worst(series) > 0.0)
        };
        IndexSet::<_>::from_iter(all).into_iter().filter(move |key| key.1 != FAILED || has_failed(key))
    }
}

/// Gives a metric such as `time (ms)` the name `time (s)`, if the later side has that in its place.
fn follow_renamed_units(before: &mut Table, after: &mut Table) {
    let stem = |(point, name): &SeriesKey| Some((point.clone(), direction::without_unit(name)?));
    let new = after.series.keys().filter(|key| !before.series.contains_key(*key));
    let mut new = HashMap::<_, _>::from_iter(new.filter_map(|key| Some((stem(key)?, key.clone()))));
    let lost = Vec::from_iter(before.series.keys().filter(|key| !after.series.contains_key(*key)).cloned());
    for old in lost {
        let Some(key) = stem(&old).and_then(|stem| new.remove(&stem)) else { continue };
        let mut series = before.series.shift_remove(&old).expect("it is one of its keys");
        for side in [&mut series, &mut after.series[&key]] {
            side.newest.unit = side.newest.any_unit();
        }
        before.series.insert(key, series);
    }
}

fn worst(series: &Series) -> f64 {
    series.values.iter().copied().fold(f64::MIN, f64::max)
}

impl<'a> Review<'a> {
    pub fn of(all: &[Sides<'a>], criteria: &Criteria) -> Self {
        let tables = Vec::from_iter(all.iter().map(|sides| Tables::of(sides, criteria)));
        let (mut by_job, mut contrasts) = (Vec::new(), Vec::new());
        for (sides, tables) in all.iter().zip(&tables) {
            by_job.push(comparisons(sides, tables, &mut contrasts));
        }
        let mut judgements = judge(&contrasts).into_iter().zip(&contrasts);
        let mut review = Self { comparisons: Vec::new(), unjudged: IndexMap::new() };
        for ((sides, tables), pending) in all.iter().zip(&tables).zip(by_job) {
            let mut rows = apply_judgements(sides, pending, &mut judgements);
            let is_accepted = sides.is_meant_slower || criteria.accepts_slower;
            let ends_sooner = matches!(sides.doubt, Some(Doubt::PastLimit(_)));
            for why in doubts(sides, &rows).into_iter().filter(|_| !(is_accepted && ends_sooner)) {
                rows.push(Comparison::in_doubt(sides, &(None, String::new()), why));
            }
            for Comparison { judgement, metric, reason, .. } in &mut rows {
                if is_accepted && judgement.looks_worse && metric != FAILED && reason.is_none() {
                    (judgement.verdict, judgement.is_decided) = (Verdict::Accepted, true);
                }
            }
            let points = |is_wanted: fn(Verdict) -> bool| {
                let wanted = rows.iter().filter(|row| is_wanted(row.judgement.verdict));
                HashSet::<_>::from_iter(wanted.map(|row| row.point.clone()))
            };
            let moved = points(|verdict| verdict != Verdict::WithinNoise);
            let not_fine = points(|verdict| !matches!(verdict, Verdict::WithinNoise | Verdict::Better));
            if !is_accepted
                && criteria.metrics.is_empty()
                && let Some(why) =
                    unjudged::slower_mean(sides, &tables.picker, |point| not_fine.contains(point))
            {
                rows.push(Comparison::in_doubt(sides, &(None, String::new()), why));
            }
            for (path, percent) in unjudged::moves(sides, &tables.picker, |point| moved.contains(point)) {
                let largest = review.unjudged.entry(path).or_default();
                *largest = if percent.abs() > largest.abs() { percent } else { *largest };
            }
            review.comparisons.extend(rows);
        }
        let size = |row: &Comparison| row.judgement.percent.map_or(0.0, f64::abs);
        review.comparisons.sort_by(|one, other| {
            one.judgement.verdict.cmp(&other.judgement.verdict).then(size(other).total_cmp(&size(one)))
        });
        review.unjudged.sort_by(|_, one, _, other| other.abs().total_cmp(&one.abs()));
        review
    }

    pub fn outcome(&self) -> Outcome {
        match self.comparisons.first().map(|row| row.judgement.verdict) {
            Some(Verdict::Failed | Verdict::Worse | Verdict::Missing) => Outcome::Worse,
            Some(Verdict::Inconclusive) => Outcome::Inconclusive,
            _ => Outcome::NotWorse,
        }
    }

    /// The comparisons, grouped by verdict.
    pub fn by_verdict(&self) -> impl Iterator<Item = (Verdict, &[Comparison<'a>])> {
        let chunks = self.comparisons.chunk_by(|one, other| one.judgement.verdict == other.judgement.verdict);
        chunks.map(|chunk| (chunk[0].judgement.verdict, chunk))
    }

    /// The ids of the jobs that pairs, or more pairs, could say more about. A point is decided once one of its metrics
    /// is worse in pairs, or once all are decided. Stored results decide a point only in its favour.
    ///
    /// One worse point settles its job's outcome. The job then gets a few more pairs only for the other points that look worse.
    pub fn undecided(&self) -> HashSet<&'a ixbuild_core::job::JobId> {
        let is_worse =
            |row: &&Comparison| row.judgement.pairs.is_some() && row.judgement.verdict == Verdict::Worse;
        let worse = HashSet::<_>::from_iter(
            self.comparisons.iter().filter(is_worse).map(|row| (row.job, &row.point)),
        );
        let worse_jobs = HashSet::<_>::from_iter(worse.iter().map(|(job, _)| *job));
        let is_open = |Comparison { job, point, judgement, reason, .. }: &&Comparison<'a>| match judgement
            .pairs
        {
            _ if worse.contains(&(*job, point)) => false,
            None => matches!(judgement.verdict, Verdict::Worse | Verdict::Inconclusive) && reason.is_none(),
            Some(pairs) if worse_jobs.contains(job) => {
                !judgement.is_decided && judgement.looks_worse && pairs < MOST_PAIRS_ONCE_WORSE
            }
            Some(_) => !judgement.is_decided,
        };
        self.comparisons.iter().filter(is_open).map(|row| row.job).collect()
    }
}

/// A comparison, and how many contrasts it added: 0, 1 for its metric, or 2 with the metric's `settled_by`.
type Pending<'a> = (Comparison<'a>, usize);

/// One job's comparisons. Each that has a value on both sides adds to `contrasts`, which are judged later.
fn comparisons<'a, 't>(
    sides: &Sides<'a>,
    tables: &'t Tables,
    contrasts: &mut Vec<Contrast<'t>>,
) -> Vec<Pending<'a>> {
    let whole_job = (None, String::new());
    let of_job = |verdict| vec![(Comparison::new(sides, &whole_job, [None; 2], verdict), 0)];
    let lacks_base =
        sides.earlier.is_some() && (sides.before.readings.is_empty() || sides.before.failure.is_some());
    let lacks_result = sides.after.readings.is_empty() || lacks_base;
    match &sides.doubt {
        Some(Doubt::PastLimit(_)) => return Vec::new(),
        _ if sides.after.failure.is_some() => return of_job(Verdict::Failed),
        Some(Doubt::Unobserved | Doubt::Unmeasured(_)) => return Vec::new(),
        _ if sides.is_only_doubt() => return Vec::new(),
        Some(Doubt::NothingReplaced) if !sides.after.readings.is_empty() => return Vec::new(),
        _ if lacks_result && (tables.keys().next().is_none() || sides.before.failure.is_some()) => {
            return of_job(Verdict::Missing);
        }
        _ => {}
    }
    let pending = tables.keys().map(|key| {
        let (before, after) = (tables.before.series.get(key), tables.after.series.get(key));
        let with = |verdict| Comparison::new(sides, key, [before, after], verdict);
        match (tables.after.unreadable.get(key), before, after) {
            _ if lacks_result => (with(Verdict::Missing), 0),
            (Some(why), ..) => (Comparison::in_doubt(sides, key, why.clone()), 0),
            (_, _, None) => (with(Verdict::Missing), 0),
            // A benchmark that the change adds may fail from the start.
            (_, None, _) if key.1 == FAILED && sides.earlier.is_some() => (with(Verdict::Worse), 0),
            (_, None, _) => (with(Verdict::New), 0),
            (_, Some(before), Some(after)) => {
                let quieter = before.settled_by.as_deref().zip(after.settled_by.as_deref());
                let both = [(before, after)].into_iter().chain(quieter);
                let is_paired = sides.is_paired;
                contrasts.extend(both.map(|(before, after)| Contrast { before, after, is_paired }));
                (with(Verdict::WithinNoise), 1 + usize::from(quieter.is_some()))
            }
        }
    });
    pending.collect()
}

/// Gives one job's comparisons their judgements.
fn apply_judgements<'a, 'c>(
    sides: &Sides<'a>,
    pending: Vec<Pending<'a>>,
    judgements: &mut impl Iterator<Item = (Judgement, &'c Contrast<'c>)>,
) -> Vec<Comparison<'a>> {
    let mut all = Vec::new();
    for (mut comparison, contrasts) in pending {
        let mut taken = judgements.by_ref().take(contrasts);
        let (main, quieter) = (taken.next(), taken.next());
        if let Some((judgement, contrast)) = main {
            comparison.judgement = judgement;
            if let Some(why) = reason_to_distrust(sides, contrast, judgement.verdict) {
                comparison.judgement =
                    Judgement { verdict: Verdict::Inconclusive, is_decided: true, ..judgement };
                comparison.reason = Some(why);
            }
        }
        if let Some((judgement, Contrast { before, after, .. })) = quieter
            && comparison.judgement.verdict == Verdict::Inconclusive
            && judgement.verdict == Verdict::Worse
            && judgement.noise_percent.is_some()
            && judgement.percent > comparison.judgement.tolerance_percent
        {
            let key = (comparison.point.clone(), after.newest.metric.clone());
            all.push(Comparison {
                judgement,
                ..Comparison::new(sides, &key, [Some(before), Some(after)], Verdict::Worse)
            });
        }
        all.push(comparison);
    }
    all
}

/// Why a verdict that would let a metric pass cannot be trusted.
fn reason_to_distrust(
    sides: &Sides,
    Contrast { before, after, .. }: &Contrast,
    verdict: Verdict,
) -> Option<String> {
    let (metric, passes) = (&after.newest.metric, !matches!(verdict, Verdict::Worse | Verdict::Inconclusive));
    if verdict == Verdict::Changed && after.newest.direction == Direction::Ambiguous {
        Some(format!(
            "{metric} moved, and its name does not say which way is better; set `metrics: {{ {metric}: {{ better: higher }} }}`, or `lower`"
        ))
    } else if passes && *metric == FAILED && worst(after) > worst(before) {
        Some("more requests or runs failed in one of its samples than in any before".to_owned())
    } else if passes
        && after.values.len() < sides.after.readings.len()
        && before.values.len() == sides.before.readings.len()
    {
        Some(format!("some of its samples lack {metric}, which all before had"))
    } else if passes && after.newest.is_time() && after.side().value <= 0.0 && before.side().value > 0.0 {
        Some(format!("{metric} fell to {}, which is more likely a fault than a time", after.side().value))
    } else {
        None
    }
}

/// Why a job as a whole is inconclusive, beside the verdicts on its metrics.
fn doubts(sides: &Sides, rows: &[Comparison]) -> Vec<String> {
    if rows.iter().any(|row| row.metric.is_empty()) {
        return Vec::new();
    }
    let newest = sides.before.readings.first().into_iter().chain(sides.after.readings.first());
    let mut doubts = IndexSet::<_>::from_iter(newest.flat_map(|reading| reading.faults()).cloned());
    doubts.extend(sides.doubt.as_ref().map(|doubt| match doubt {
        Doubt::Unobserved => "it has no result to say whether it reads the files that changed".to_owned(),
        Doubt::Unmeasured(cause) => format!("it has not been measured since {cause}"),
        Doubt::Blind(why) => why.clone(),
        Doubt::NothingReplaced => "it has no result from before the refresh".to_owned(),
        Doubt::PastLimit(why) => {
            format!("after the change it is {why}; to measure it all the same, name it in `ixbuild run`")
        }
        Doubt::Unmatched => "its key lost points too, and it is not clear which one it replaces".to_owned(),
    }));
    let is_judged = |row: &Comparison| match row.judgement.verdict {
        Verdict::New | Verdict::Changed => false,
        Verdict::WithinNoise => row.better.is_some() && !direction::counts_failures(&row.metric),
        _ => true,
    };
    if doubts.is_empty() && sides.earlier.is_some() && !rows.iter().any(is_judged) {
        doubts.insert(match rows.iter().find(|row| row.better.is_none()) {
            Some(Comparison { metric, .. }) => {
                format!("no metric says which way is better; set `metrics: {{ {metric}: {{ better: lower }} }}`, or `higher`")
            }
            None => "its outputs hold no metric that both sides have".to_owned(),
        });
    }
    doubts.into_iter().collect()
}
