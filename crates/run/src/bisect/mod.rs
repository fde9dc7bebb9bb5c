//! Finds the commit at which a job's metric moved.
//!
//! The search first goes by stored samples, which costs one measurement for each step. Noise or drift can mislead it, so what it
//! finds is named only if [pairs](crate::pairs) confirm it. If they do not, it starts again and takes pairs at every step.
//! All that it learns is in the store, so an interrupted bisection retraces its steps for nothing.

mod probe;
mod search;

use std::collections::BTreeSet;

use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobId, LOCAL};
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::Commit;
use ixbuild_plan::explain;
use ixbuild_results::compare::{Comparison, Criteria, Outcome, Review, unknown_metric};
use ixbuild_results::judge::Verdict;
use ixbuild_store::Index;
use ixbuild_sweep::snapshot::Snapshot;
use ixbuild_validity::diff::{ChangeKind, SweepDiff};
use ixbuild_validity::range::CommitRange;
use serde::Serialize;

use self::probe::{Probe, log_ratio};
use self::search::{Evidence, Search};
use crate::budgeted::{BudgetedRunner, Halt};

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Commit,
    /// The job fails within the range.
    Failures,
    /// Neither half of the range shows the move.
    Gradual,
    NoMove,
    #[default]
    Inconclusive,
}

/// What a bisection has found so far.
#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Bisection {
    pub conclusion: Conclusion,
    /// The job whose move is sought.
    pub job: Option<JobId>,
    /// What has moved, or why nothing is named.
    pub summary: String,
    /// The last commit before the move, and those that may have made it.
    pub after: Option<Commit>,
    pub commits: Vec<Commit>,
    /// The comparisons across those commits that show a move, as data and as the cells of a table.
    pub points: Vec<serde_json::Value>,
    #[serde(skip)]
    pub rows: Vec<Vec<String>>,
    /// The change as the job meets it.
    pub edit: Vec<String>,
    /// The moves over the whole range that those commits do not account for, or that they overshoot.
    pub elsewhere: Vec<String>,
    /// The job's distinct versions in the range, and how many commits had to be measured.
    pub versions: usize,
    pub measured: usize,
}

/// A move between the ends of the range.
struct Move {
    job: JobId,
    series: (Option<String>, String),
    log_ratio: f64,
    text: String,
}

impl Move {
    fn of(row: &Comparison) -> Self {
        let cells = row.cells();
        let text = format!("{} of {}, {}", row.metric, cells[0], cells[4]);
        Self {
            job: row.job.clone(),
            series: (row.point.clone(), row.metric.clone()),
            log_ratio: log_ratio(row),
            text,
        }
    }

    /// The moves of a review: those for the worse first, and the largest of each kind first.
    fn all(review: &Review) -> Vec<Self> {
        review.comparisons.iter().filter(|row| row.has_moved()).map(Self::of).collect()
    }
}

/// For each commit, whether it changes a job, as far as analysis and the reads of its stored results tell.
fn changes(range: &CommitRange, commits: &[Commit], job: &Job, index: &Index) -> Result<Vec<bool>> {
    let (mut earlier, mut changes) = (None::<Snapshot>, Vec::new());
    for commit in commits {
        let later = match range.workspace.present(range.tree(commit.id)?) {
            Err(Error::Input(_)) => None,
            snapshot => Some(snapshot?).filter(|snapshot| snapshot.counterpart(job).is_some()),
        };
        changes.push(match (&earlier, &later) {
            (Some(before), Some(after)) => {
                let diffs = SweepDiff::new(before, after, index).jobs(after.counterpart(job).as_slice())?;
                diffs.iter().any(|diff| diff.status != ChangeKind::Unchanged)
            }
            (before, after) => before.is_some() || after.is_some(),
        });
        earlier = later;
    }
    Ok(changes)
}

impl Bisection {
    /// If it halts, `self` has the commits that are still in question.
    pub fn run(
        &mut self,
        range: &CommitRange,
        names: &[String],
        metrics: &[String],
        runner: &mut BudgetedRunner,
    ) -> Result<(), Halt> {
        let repo = range.workspace.repo("bisect")?;
        let start = range.commits[0].parents.first().map(|&parent| repo.commit(parent)).transpose()?;
        let commits = Vec::from_iter(start.into_iter().chain(range.commits.iter().cloned()));
        let criteria = Criteria { metrics: metrics.to_vec(), ..Criteria::default() };
        let mut probe =
            Probe { range, commits: &commits, names: names.to_vec(), criteria, runner, measured: 0 };
        let ending = self.search(&mut probe);
        self.measured = probe.measured;
        ending
    }

    fn search(&mut self, probe: &mut Probe) -> Result<(), Halt> {
        let (whole, names) = ([0, probe.commits.len() - 1], probe.names.clone());
        probe.range.open(probe.commits[whole[1]].id)?.named(&names)?;
        for (commit, end) in whole.into_iter().zip(["start", "end"]) {
            if let Err(why) = probe.measure(commit, format!("the range's {end}"), true)? {
                let message = format!(
                    "{} has no result at the range's {end}, {}: {why}",
                    names.join(" "),
                    probe.commits[commit].id.short()
                );
                let hint = "choose a range at whose ends it passes; `--with PATH` lends old commits a benchmark that they lack";
                return Err(Error::input(message, hint).into());
            }
        }
        for evidence in [Evidence::Stored, Evidence::Pairs] {
            (probe.names, probe.criteria.only, self.after, self.commits) =
                (names.clone(), None, None, Vec::new());
            let ends = probe.ends(whole)?;
            let unmatched = (!ends.new.is_empty()).then(|| {
                format!(
                    "the range's start lacks {}; `ixbuild compare --since` follows a changed parameter",
                    some_of(&ends.new, 3)
                )
            });
            if probe.shares_results(&ends)? {
                if let Some(why) = unmatched {
                    (self.conclusion, self.summary) = (Conclusion::Inconclusive, why);
                    return Ok(());
                }
                (self.conclusion, self.summary) =
                    (Conclusion::NoMove, "it has the same inputs at both ends".to_owned());
                return Ok(());
            }
            let review = probe.review(&ends, evidence)?;
            check_metrics(probe, &review, whole)?;
            let moves = Move::all(&review);
            let Some(sought) = moves.first() else {
                let is_quiet = review.outcome() == Outcome::NotWorse && !review.comparisons.is_empty();
                self.conclusion = if is_quiet && unmatched.is_none() {
                    Conclusion::NoMove
                } else {
                    Conclusion::Inconclusive
                };
                let headline = review.headline();
                self.summary = match (unmatched, headline.split_once(": ").filter(|_| !is_quiet)) {
                    (Some(why), _) => why,
                    (None, Some((_, why))) => why.to_owned(),
                    (None, None) => "its ends differ by no more than the tolerance and the noise".to_owned(),
                };
                // As in `compare --measure`, stored results can clear a job on a fleet, but not one on this machine.
                let is_local =
                    ends.jobs.iter().any(|[_, job]| ends.revisions[1].head.job(*job).runner() == LOCAL);
                if is_quiet && !is_local {
                    break;
                }
                continue;
            };
            probe.names = vec![sought.job.to_string()];
            probe.criteria.only = Some(sought.series.clone());
            (self.conclusion, self.job) = (Conclusion::Inconclusive, Some(sought.job.clone()));
            self.summary = format!("{} over the range, but pairs confirm no commit", sought.text);

            let head = &ends.revisions[1];
            let job = head.head.job(head.named(&probe.names)?[0]);
            let changes = changes(probe.range, probe.commits, job, &head.index(probe.runner.store)?)?;
            self.versions = changes.iter().filter(|is_change| **is_change).count();
            let mut search =
                Search { changes, failed: BTreeSet::new(), span: whole, sign: sought.log_ratio.signum() };
            let is_split = search.find(probe, evidence);
            let ([start, end], is_suspect) =
                (search.span, |commit: &usize| search.changes[*commit] || *commit == search.span[1]);
            self.after = Some(probe.commits[start].clone());
            self.commits =
                (start + 1..=end).filter(is_suspect).map(|commit| probe.commits[commit].clone()).collect();
            let is_split = is_split?;

            // A step that is far smaller in pairs is not the one that the stored samples seemed to show.
            let seeming =
                search.shift(probe, search.span, Evidence::Stored)?.filter(|_| evidence == Evidence::Stored);
            if search
                .shift(probe, search.span, Evidence::Pairs)?
                .is_some_and(|size| size >= seeming.unwrap_or_default() / 2.0)
            {
                self.conclusion = match end - start {
                    1 => Conclusion::Commit,
                    _ if is_split => Conclusion::Failures,
                    _ => Conclusion::Gradual,
                };
                return self.describe(probe, search.span, &moves);
            }
            (self.after, self.commits) = (None, Vec::new());
        }
        Ok(())
    }

    /// Says what a span does to all of the job's points, and which of the range's `moves` it leaves unexplained.
    fn describe(&mut self, probe: &mut Probe, span: [usize; 2], moves: &[Move]) -> Result<(), Halt> {
        let ends = probe.ends(span)?;
        let sought = probe.review(&ends, Evidence::Stored)?;
        probe.criteria.only = None;
        let mut review = probe.review(&ends, Evidence::Stored)?;
        // Among all points the noise has more chances, so the sought one keeps the verdict that it got alone.
        for row in sought.comparisons.into_iter().filter(Comparison::has_moved) {
            review.comparisons.retain(|other| (&other.point, &other.metric) != (&row.point, &row.metric));
            review.comparisons.insert(0, row);
        }
        let found = Move::all(&review);
        self.summary =
            Some(review.moves()).filter(|text| !text.is_empty()).unwrap_or_else(|| found[0].text.clone());
        for row in review.comparisons.iter().filter(|row| row.has_moved()) {
            self.rows.push(row.cells());
            self.points.push(serde_json::json!(row));
        }
        let is_explained = |whole: &Move| {
            let part = found.iter().find(|part| part.series == whole.series);
            part.is_some_and(|part| (2.0 / 3.0..1.5).contains(&(part.log_ratio / whole.log_ratio)))
        };
        let (own, others): (Vec<_>, Vec<_>) =
            moves.iter().partition(|whole| Some(&whole.job) == self.job.as_ref());
        self.elsewhere =
            own.into_iter().filter(|whole| !is_explained(whole)).map(|whole| whole.text.clone()).collect();
        let others = BTreeSet::from_iter(others.into_iter().map(|whole| &whole.job));
        if !others.is_empty() {
            self.summary += &format!(". {} moved over the range too", count(others.len(), "other job"));
        }
        let ([before, after], index) = (&ends.revisions, ends.revisions[1].index(probe.runner.store)?);
        self.edit = explain::between(&SweepDiff::new(&before.head, &after.head, &index), ends.jobs[0])?;
        Ok(())
    }
}

/// Refuses a `--metric` that no result has.
fn check_metrics(probe: &mut Probe, review: &Review, span: [usize; 2]) -> Result<(), Halt> {
    let is_lacking = |name: &&String| {
        review.comparisons.iter().all(|row| row.metric != **name || row.judgement.verdict == Verdict::Missing)
    };
    let Some(name) = probe.criteria.metrics.iter().find(is_lacking).cloned() else { return Ok(()) };
    probe.criteria.metrics.clear();
    let ends = probe.ends(span)?;
    let usual = probe.review(&ends, Evidence::Stored)?;
    Err(unknown_metric(&name, usual.comparisons.iter().map(|row| &*row.metric)).into())
}
