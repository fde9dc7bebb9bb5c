//! What the evidence says of one deferred change, and the command that settles it.

use std::collections::BTreeSet;

use ixbuild_core::error::Result;
use ixbuild_core::job::JobId;
use ixbuild_core::text::{count, shell_word, some_of};
use ixbuild_validity::ledger::{Depth, PENDING};
use serde::Serialize;

use super::{Backlog, Check, Debt, Finding};

/// Gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    Moved,
    /// A job moved across several changes, of which this is one.
    Suspect,
    Inconclusive,
    Unchecked,
    NoMove,
}

#[derive(Serialize)]
pub struct Verdict<'p> {
    pub conclusion: Conclusion,
    /// The conclusion in words, with what it rests on.
    pub summary: String,
    /// What to do next.
    pub advice: Option<String>,
    /// The jobs that did not move, and those that moved or failed.
    pub still: Vec<&'p JobId>,
    pub moved: Vec<&'p JobId>,
}

fn is_still(finding: &Finding) -> bool {
    matches!(finding, Finding::Still { .. })
}

impl<'p> Backlog<'p, '_> {
    pub fn verdict(&self, debt: &Debt) -> Result<Verdict<'p>> {
        let (mut moved, mut doubts, mut still) = (Vec::new(), Vec::new(), Vec::new());
        let (mut most, mut is_noise_known, mut others) = (0.0_f64, true, 0);
        for check in self.checks_of(debt) {
            let id = &self.job(check.job).id;
            match &check.finding {
                Finding::Moved(how) | Finding::Failed(how) => moved.push((check, id, format!("{id}: {how}"))),
                Finding::Inconclusive(why) => doubts.push(format!("{id}: {why}")),
                Finding::Still { percent, knows_noise } => {
                    others = others.max(check.lags.len() - 1);
                    (most, is_noise_known) = (most.max(*percent), is_noise_known && *knows_noise);
                    still.push(id);
                }
            }
        }
        // A move that a known cause explains casts no suspicion on this change, as long as other jobs speak for it.
        let is_explained = |check: &Check| {
            check.lags.iter().any(|lag| lag.depth != debt.lag.depth && self.is_known_cause(lag.depth))
        };
        if !still.is_empty()
            && !moved.is_empty()
            && moved.iter().all(|(check, ..)| is_explained(check))
            && self.open_needs(debt, is_still)?.is_empty()
        {
            moved.clear();
        }
        moved.sort_by_key(|(check, ..)| check.lags.len());
        let is_unchecked = moved.is_empty() && doubts.is_empty() && still.is_empty();
        if !is_unchecked && moved.is_empty() {
            let open = self.open_needs(debt, |finding| !matches!(finding, Finding::Failed(_)))?.len();
            doubts.extend(
                (open > 0).then(|| format!("{} of its jobs are not sampled yet", count(open, "group"))),
            );
        }
        let (conclusion, summary, advice) = match moved.first() {
            Some((check, ..)) if check.lags.len() == 1 => {
                let sure = moved.iter().filter(|(check, ..)| check.lags.len() == 1);
                let keys = BTreeSet::from_iter(sure.clone().map(|(check, ..)| &*self.job(check.job).key));
                let other =
                    check.other_cause.map(|cause| format!(", unless {cause} did it")).unwrap_or_default();
                let summary = format!("moved{other}: {}", some_of(sure.map(|(.., how)| how), 3));
                (Conclusion::Moved, summary, self.catching_up(debt, keys))
            }
            Some((check, _, how)) => {
                let others = count(check.lags.len() - 1, "other change");
                (Conclusion::Suspect, format!("suspect, with {others}: {how}"), Some(self.narrowing(check)))
            }
            None if is_unchecked => (Conclusion::Unchecked, "not checked".to_owned(), None),
            None if !doubts.is_empty() => {
                let advice =
                    "To learn more, raise `repeat` or the budget and check again, or catch up".to_owned();
                (Conclusion::Inconclusive, format!("inconclusive: {}", some_of(doubts, 2)), Some(advice))
            }
            None => {
                let noise = if is_noise_known { "" } else { ", going by one sample on each side" };
                let sampled =
                    BTreeSet::from_iter(self.checks_of(debt).map(|check| &*self.job(check.job).key));
                let unsampled = BTreeSet::from_iter(
                    debt.jobs.iter().map(|&job| &*self.job(job).key).filter(|key| !sampled.contains(key)),
                );
                let mut limits = String::new();
                if others > 0 {
                    limits += &format!("; measured together with {}", count(others, "other change"));
                }
                if !unsampled.is_empty() {
                    limits += &format!("; no job of {} was measured", some_of(unsampled, 3));
                }
                let summary = format!(
                    "no move past {}% in {}{noise}{limits}",
                    (most * 10.0).ceil() / 10.0,
                    count(still.len(), "job")
                );
                (Conclusion::NoMove, summary, self.waiving(debt))
            }
        };
        Ok(Verdict {
            conclusion,
            summary,
            advice,
            still,
            moved: moved.into_iter().map(|(_, id, _)| id).collect(),
        })
    }

    /// Whether some job has moved or failed across this change alone.
    fn is_known_cause(&self, depth: Depth) -> bool {
        self.checks.iter().any(|check| {
            check.finding.how().is_some() && matches!(&check.lags[..], [only] if only.depth == depth)
        })
    }

    fn waiving(&self, debt: &Debt) -> Option<String> {
        let which = match (&debt.lag.commit, &self.plan.revisions.base) {
            _ if debt.jobs.is_empty() && self.as_landed.is_none() => return None,
            (Some(commit), _) if debt.lag.depth != PENDING => format!(" --commit {}", commit.id.short()),
            _ if debt.lag.entry.is_some() => {
                return Some("To waive it, remove its deferral and add a waiver".to_owned());
            }
            (_, Some(base)) => format!(" --base {}", shell_word(&base.revision)),
            (_, None) => String::new(),
        };
        Some(format!(
            "To waive it: ixbuild changelog add -m 'A spot check found no move' --perf-neutral{which}"
        ))
    }

    fn catching_up(&self, debt: &Debt, keys: BTreeSet<&str>) -> Option<String> {
        if let Some(base) = self.plan.revisions.base.as_ref().filter(|_| self.as_landed.is_some()) {
            return Some(format!(
                "To declare it: ixbuild changelog add -m 'What changed' --base {}",
                shell_word(&base.revision)
            ));
        }
        let behind = BTreeSet::from_iter(debt.jobs.iter().map(|&job| &*self.job(job).key));
        let names = Vec::from_iter(
            behind.iter().filter(|key| behind.len() <= 4 || keys.contains(*key)).map(|key| shell_word(key)),
        );
        let names = if names.is_empty() { "--all".to_owned() } else { names.join(" ") };
        (!behind.is_empty())
            .then(|| format!("To measure more of what it reaches: ixbuild run {names} --catch-up"))
    }

    /// Measuring the job in the middle of its suspects halves them.
    fn narrowing(&self, check: &Check) -> String {
        let is_inner = |other: &&Check| {
            other.job == check.job && check.lags.iter().any(|lag| lag.depth == other.lags[0].depth)
        };
        if self.checks.iter().filter(is_inner).count() > 1 {
            return "No part of them moves it alone, so catch up: ixbuild run --all --catch-up".to_owned();
        }
        let middle = check.lags[(check.lags.len() - 1) / 2].commit.as_ref().map(|commit| commit.id.short());
        let job = shell_word(self.job(check.job).id.as_str());
        format!("To narrow it down: ixbuild run {job} --spot-check --head {}", middle.unwrap_or_default())
    }
}
