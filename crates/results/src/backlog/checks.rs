//! Finds the evidence on deferred changes among the stored results.

use std::cmp::Reverse;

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

/// How many versions of a job, at `repeat` samples each, are looked through. Narrowing down 30 commits takes seven.
const MOST_VERSIONS: usize = 10;

/// Two results of one job, and the deferred changes between them.
pub struct Check {
    /// The job's position in the plan.
    pub job: usize,
    /// Oldest first.
    pub lags: Vec<Lag>,
    pub finding: Finding,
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

/// The samples of a job that are behind by the same changes.
struct Version {
    samples: Vec<Valid>,
    lags: Vec<Lag>,
}

impl Version {
    fn has(&self, depth: Depth) -> bool {
        self.lags.iter().any(|lag| lag.depth == depth)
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
        let results = freshness.results_of(job, resolved);
        // Most jobs have one version, and judging it again would only take time.
        if results.iter().any(|stored| !stored.is_repeat_of(results[0])) {
            let valid = freshness.all_valid(job, resolved, MOST_VERSIONS * resolved.setup.task.repeat)?;
            found.extend(valid.into_iter().map(|valid| (position, valid)));
        }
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

/// The checks that span any of the `open` changes.
pub fn find(plan: &Plan, freshness: &FreshnessChecker, open: &[Depth]) -> Result<Vec<Check>> {
    let is_open = |lags: &[Lag]| lags.iter().any(|lag| open.contains(&lag.depth));
    let (versions, mut checks) = (versions(plan, freshness)?, Vec::new());
    // A review knows a job by its id, so it takes one step of each job at a time.
    for step in 1..versions.iter().map(Vec::len).max().unwrap_or_default() {
        let (mut all, mut spans) = (Vec::new(), Vec::new());
        for (position, (item, versions)) in plan.items.iter().zip(&versions).enumerate() {
            let Some([before, after]) = versions.get(step - 1..=step) else { continue };
            let lags = Vec::from_iter(before.lags.iter().filter(|lag| !after.has(lag.depth)).cloned());
            if is_open(&lags) && after.lags.iter().all(|lag| before.has(lag.depth)) {
                let sides = Sides::new(&item.job, &item.resolved.setup.task);
                let (before, after) = (before.side(freshness, item)?, after.side(freshness, item)?);
                all.push(Sides { earlier: Some(&item.job), before, after, ..sides });
                spans.push((position, lags));
            }
        }
        let review = Review::of(&all, &Criteria::default());
        for (job, lags) in spans {
            let rows = review.comparisons.iter().filter(|row| *row.job == plan.items[job].job.id);
            checks.push(Check { job, lags, finding: finding(rows) });
        }
    }
    for (position, Item { job, resolved, .. }) in plan.items.iter().enumerate() {
        let failed = |newest| plan.failures.last(freshness, job, resolved, newest);
        if failed(None)?.is_some()
            && let Ok(valid) = freshness.best_result(job, resolved)?
        {
            let sample = freshness.sample(job, resolved, &valid)?;
            let failure =
                failed(Some(&sample))?.or(failed(None)?.filter(|failure| failure.step != Step::Measure));
            let lags = freshness.lags(&[(job, resolved, &valid)])?.remove(0);
            if let Some(failure) = failure.filter(|_| is_open(&lags)) {
                checks.push(Check { job: position, lags, finding: Finding::Failed(failure.to_string()) });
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
