//! Finds the evidence on deferred changes among the stored results.

use std::cmp::Reverse;
use std::collections::HashSet;

use ixbuild_config::changelog::Cover;
use ixbuild_core::error::Result;
use ixbuild_core::job::Step;
use ixbuild_metrics::{Reading, or_damage};
use ixbuild_plan::{Item, Plan};
use ixbuild_validity::freshness::{FreshnessChecker, Valid};
use ixbuild_validity::lags::Lag;
use ixbuild_validity::ledger::Depth;

use crate::compare::sides::{Side, Sides};
use crate::compare::{Comparison, Criteria, Review};
use crate::judge::Verdict;

/// How many versions of a job are looked through. Narrowing down 30 commits takes seven.
const MOST_VERSIONS: usize = 24;

/// Two results of one job, and the deferred changes between them.
pub struct Check {
    /// The job's position in the plan.
    pub job: usize,
    /// Oldest first.
    pub lags: Vec<Lag>,
    pub finding: Finding,
    /// What else differs between the two results, and so could be the cause of a move.
    pub other_cause: Option<&'static str>,
}

#[derive(Debug, PartialEq)]
pub enum Finding {
    /// A metric moved, in either direction, as this says.
    Moved(String),
    /// The job fails after the changes, so it has no second result.
    Failed(String),
    Inconclusive(String),
    /// No metric moved by more than this percentage. With one sample on each side, the noise is not known.
    Still {
        percent: f64,
        knows_noise: bool,
    },
}

impl Finding {
    /// How the job moved or failed, if it did.
    pub fn how(&self) -> Option<&str> {
        if let Self::Moved(how) | Self::Failed(how) = self { Some(how) } else { None }
    }
}

/// The samples of a job that are behind by the same changes.
struct Version {
    samples: Vec<Valid>,
    lags: Vec<Lag>,
}

impl Version {
    fn has(&self, depth: Depth) -> bool {
        self.lags.iter().any(|lag| lag.depth == depth)
    }

    fn waivers(&self) -> usize {
        self.samples[0].carried.iter().filter(|decision| decision.cover() == Cover::Waiver).count()
    }

    fn side(&self, freshness: &FreshnessChecker, item: &Item) -> Result<Side> {
        let (task, mut side) = (&item.resolved.setup.task, Side::default());
        for valid in self.samples.iter().take(task.repeat) {
            let sample = freshness.sample(&item.job, &item.resolved, valid)?;
            if !sample.is_due() {
                side.readings.extend(or_damage(Reading::of(
                    freshness.head,
                    &item.job,
                    &item.resolved,
                    task,
                    sample,
                ))?);
            }
        }
        Ok(side)
    }
}

/// Each job's versions, with the one that is furthest behind first.
fn versions(plan: &Plan, freshness: &FreshnessChecker) -> Result<Vec<Vec<Version>>> {
    let mut found = Vec::new();
    for (position, Item { job, resolved, .. }) in plan.items.iter().enumerate() {
        found.extend(
            freshness
                .valid_versions(job, resolved, MOST_VERSIONS)?
                .into_iter()
                .map(|valid| (position, valid)),
        );
    }
    let measured =
        found.iter().map(|(job, valid)| (&*plan.items[*job].job, &*plan.items[*job].resolved, valid));
    let lags = freshness.lags(&Vec::from_iter(measured))?;
    let mut all = Vec::from_iter(plan.items.iter().map(|_| Vec::<Version>::new()));
    for ((job, valid), lags) in found.into_iter().zip(lags) {
        let is_same = |version: &&mut Version| {
            version.lags.len() == lags.len() && lags.iter().all(|lag| version.has(lag.depth))
        };
        match all[job].iter_mut().find(is_same) {
            Some(version) if valid.stored.is_repeat_of(&version.samples[0].stored) => {
                version.samples.push(valid)
            }
            Some(_) => {}
            None => all[job].push(Version { samples: vec![valid], lags }),
        }
    }
    all.iter_mut().for_each(|versions| versions.sort_by_key(|version| Reverse(version.lags.len())));
    Ok(all)
}

/// A job's position in the plan, and the positions of two of its versions.
type Span = (usize, [usize; 2]);

/// Compares the ends of each span that holds any of the `open` changes. No two spans may be of one job.
fn compare(
    plan: &Plan,
    freshness: &FreshnessChecker,
    versions: &[Vec<Version>],
    spans: &[Span],
    open: &[Depth],
) -> Result<Vec<Check>> {
    let (mut all, mut checks) = (Vec::new(), Vec::new());
    for &(job, ends) in spans {
        let (item, [before, after]) = (&plan.items[job], ends.map(|end| &versions[job][end]));
        let lags = Vec::from_iter(before.lags.iter().filter(|lag| !after.has(lag.depth)).cloned());
        if lags.iter().any(|lag| open.contains(&lag.depth))
            && after.lags.iter().all(|lag| before.has(lag.depth))
        {
            let sides = Sides::new(&item.job, &item.resolved.setup.task);
            let sides = Sides {
                earlier: Some(&item.job),
                before: before.side(freshness, item)?,
                after: after.side(freshness, item)?,
                ..sides
            };
            let other_cause =
                match (before.waivers() > after.waivers(), item.resolved.setup.task.process.is_some()) {
                    (true, _) => Some("an edit that is waived"),
                    (_, true) if is_processed_otherwise(freshness, item, &sides.before)? => {
                        Some("a change of `process`")
                    }
                    _ => None,
                };
            all.push(sides);
            checks.push((job, lags, other_cause));
        }
    }
    let review = Review::of(&all, &Criteria::default());
    let check = |(job, lags, other_cause): (usize, _, _)| {
        let rows = review.comparisons.iter().filter(|row| *row.job == plan.items[job].job.id);
        Check { job, lags, finding: finding(rows), other_cause }
    };
    Ok(checks.into_iter().map(check).collect())
}

/// Whether a side keeps an output that today's `process` did not make, as a result that is behind does.
fn is_processed_otherwise(freshness: &FreshnessChecker, item: &Item, side: &Side) -> Result<bool> {
    let Some(sample) = side.readings.first().map(|reading| &reading.sample) else { return Ok(false) };
    let today = freshness.sample(&item.job, &item.resolved, &Valid::fresh(&sample.measured))?;
    Ok(today.process.stored().map(|stored| stored.name) != sample.process.stored().map(|stored| stored.name))
}

/// The checks that span any of the `open` changes.
pub fn find(plan: &Plan, freshness: &FreshnessChecker, open: &[Depth]) -> Result<Vec<Check>> {
    let (versions, mut checks) = (versions(plan, freshness)?, Vec::new());
    // For each job, the version from which no step has moved.
    let mut quiet_since = vec![0; versions.len()];
    // A review knows a job by its id, so it takes one step of each job at a time.
    for step in 1..versions.iter().map(Vec::len).max().unwrap_or_default() {
        let jobs = Vec::from_iter((0..versions.len()).filter(|&job| step < versions[job].len()));
        let mut found = compare(
            plan,
            freshness,
            &versions,
            &Vec::from_iter(jobs.iter().map(|&job| (job, [step - 1, step]))),
            open,
        )?;
        let has_moved = |check: &Check| matches!(check.finding, Finding::Moved(_));
        let moved =
            HashSet::<_>::from_iter(found.iter().filter(|check| has_moved(check)).map(|check| check.job));
        let compared = HashSet::<_>::from_iter(found.iter().map(|check| check.job));
        jobs.iter().filter(|job| !compared.contains(job)).for_each(|&job| quiet_since[job] = step);
        // Two steps of 4% are each within a tolerance of 5%, and together they are not.
        let runs = jobs.iter().filter(|&job| !moved.contains(job) && quiet_since[*job] + 1 < step);
        let runs = Vec::from_iter(runs.map(|&job| (job, [quiet_since[job], step])));
        found.extend(compare(plan, freshness, &versions, &runs, open)?.into_iter().filter(has_moved));
        found.iter().filter(|check| has_moved(check)).for_each(|check| quiet_since[check.job] = step);
        checks.extend(found);
    }
    for (position, Item { job, resolved, .. }) in plan.items.iter().enumerate() {
        let failed = |newest| plan.failures.last(freshness, job, resolved, newest);
        if failed(None)?.is_some()
            && let Ok(valid) = freshness.best_result(job, resolved)?
        {
            let sample = freshness.sample(job, resolved, &valid)?;
            let failure =
                failed(Some(&sample))?.or(failed(None)?.filter(|failure| failure.step != Step::Measure));
            let mut lags = freshness.lags(&[(job, resolved, &valid)])?.remove(0);
            // The changes after the first at which it has failed are not the cause.
            let commits = plan.failures.commits_of(job, resolved)?;
            let has_failed = |lag: &Lag| {
                lag.commit.as_ref().is_some_and(|commit| commits.contains(&commit.id.to_string()))
            };
            lags.truncate(lags.iter().position(has_failed).map_or(usize::MAX, |first| first + 1));
            if let Some(failure) = failure.filter(|_| lags.iter().any(|lag| open.contains(&lag.depth))) {
                checks.push(Check {
                    job: position,
                    lags,
                    finding: Finding::Failed(failure.to_string()),
                    other_cause: None,
                });
            }
        }
    }
    Ok(checks)
}

/// What one job's comparisons amount to. A waiver says that nothing moves, so a gain counts as much as a loss.
fn finding<'r>(rows: impl Iterator<Item = &'r Comparison<'r>>) -> Finding {
    let (mut doubt, mut percent, mut knows_noise) = (None, 0.0_f64, true);
    for row @ Comparison { judgement, metric, reason, .. } in rows {
        let [size, noise, tolerance] =
            [judgement.percent, judgement.noise_percent, judgement.tolerance_percent]
                .map(|value| value.unwrap_or_default().abs());
        let change = || match judgement.percent {
            Some(percent) => format!("{metric} {percent:+.1}%"),
            None => format!("{metric} changed"),
        };
        match judgement.verdict {
            _ if row.has_moved() => return Finding::Moved(change()),
            Verdict::Missing if row.lacks[1] == "lost" => return Finding::Moved(format!("{metric} is lost")),
            Verdict::Missing | Verdict::Failed => {
                _ = doubt.get_or_insert("one of its results cannot be read".to_owned())
            }
            Verdict::New => {}
            Verdict::WithinNoise if size <= tolerance => {
                percent = percent.max(tolerance).max(size + noise);
                knows_noise &= judgement.noise_percent.is_some();
            }
            _ => {
                doubt.get_or_insert(
                    reason.clone().unwrap_or_else(|| format!("{}, with noise of ±{noise:.1}%", change())),
                );
            }
        }
    }
    doubt.map_or(Finding::Still { percent, knows_noise }, Finding::Inconclusive)
}
