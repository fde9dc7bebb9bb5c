//! The deferred changes that a result is behind by.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::tree::{Commit, Tree};
use ixbuild_sweep::snapshot::Resolved;

use crate::decisions::Decisions;
use crate::freshness::{FreshnessChecker, Valid};
use crate::judge::Decision;
use crate::ledger::{Depth, PENDING};
use crate::reads::Steps;
use crate::replay::Subject;

/// One deferred change.
#[derive(Clone)]
pub struct Lag {
    pub depth: Depth,
    /// `None` while it is uncommitted.
    pub commit: Option<Commit>,
    /// The position of the entry that defers it, unless `defer-landed` does.
    pub entry: Option<usize>,
    /// The trees before and after its edits.
    pub trees: [Arc<Tree>; 2],
    /// It counts even if the job has the same inputs in both trees.
    is_sure: bool,
}

/// A job with one of its valid results.
pub type Measured<'m> = (&'m Job, &'m Resolved, &'m Valid);

impl FreshnessChecker<'_> {
    /// For each result, the changes that it is behind by, oldest first. An edit of code that its job does not reach is left out.
    pub fn lags(&self, all: &[Measured]) -> Result<Vec<Vec<Lag>>> {
        let mut lags = all.iter().map(|&measured| self.edits_since(measured)).collect::<Result<Vec<_>>>()?;
        // The jobs are analysed tree by tree, so that they share work and use all cores.
        let mut by_tree = BTreeMap::<_, (&Arc<Tree>, Vec<&Job>)>::new();
        for (&(job, ..), lag) in
            all.iter().zip(&lags).flat_map(|(one, lags)| lags.iter().map(move |lag| (one, lag)))
        {
            for (side, tree) in lag.trees.iter().enumerate() {
                by_tree.entry((lag.depth, lag.entry, side)).or_insert((tree, Vec::new())).1.push(job);
            }
        }
        for (tree, jobs) in by_tree.into_values() {
            let variant = self.decisions.replay.variant(tree, None)?;
            // A tree with a fault is dealt with job by job, below.
            _ = variant.resolve(&Vec::from_iter(jobs.into_iter().filter_map(|job| variant.counterpart(job))));
        }
        for (&measured, lags) in all.iter().zip(&mut lags) {
            for lag in std::mem::take(lags) {
                if self.is_real(measured, &lag)? {
                    lags.push(lag);
                }
            }
        }
        Ok(lags)
    }

    /// The deferred changes since a result that edit its job's files, oldest first. This takes no analysis.
    pub fn edits_since(&self, measured @ (job, _, valid): Measured) -> Result<Vec<Lag>> {
        let (decisions, mut lags) = (&self.decisions, Vec::new());
        for &decision in &valid.carried {
            match decision {
                Decision::Entry(Cover::Waiver, _) | Decision::WaivedLater { .. } => {}
                Decision::Entry(Cover::Deferral, position) => {
                    let Some(patch) = decisions.patch(decision)? else { continue };
                    let depth = decisions.ledger.depth(position)?;
                    let commit = if depth == PENDING {
                        decisions.addition(position)?.commit
                    } else {
                        decisions.history.commit(depth)?
                    };
                    let trees = [patch.before.clone(), patch.after.clone()];
                    let is_sure = decisions.ledger.entries[position].pins.iter().any(|pin| pin.is_outside());
                    lags.push(Lag { depth, commit, entry: Some(position), trees, is_sure });
                }
                Decision::DeferLanded { from, to } => {
                    let all = self.landed_edits(measured, to..from)?.into_iter();
                    lags.extend(all.filter(|lag| self.waiver_of(job, lag).is_none()))
                }
            }
        }
        Ok(lags)
    }

    /// The changes at these depths that edit a file of the job, and whose edit of it no entry of theirs waives. A file that is
    /// as it was before them all is left out.
    fn landed_edits(&self, (job, resolved, valid): Measured, depths: Range<Depth>) -> Result<Vec<Lag>> {
        let (Decisions { history, ledger, .. }, stored, mut lags) =
            (&self.decisions, &valid.stored, Vec::new());
        let (manifest, reads) =
            (self.manifest_of(stored)?, [self.reads_of(job, resolved, stored, Steps::WithBuild)?]);
        let (subject, edited) =
            (Subject::new(self.head, (job, resolved), &manifest, &reads), history.edited_across(&depths)?);
        let is_waiver = |entry: &&Entry| {
            entry.cover == Some(Cover::Waiver) && entry.covers_own_edits() && entry.covers(job, true)
        };
        // Until a result's own pull request has landed, the base branch's trees do not show what its job reaches.
        let landed_at = self.landed_at(stored)?;
        for depth in depths.rev() {
            let added = ledger.added_by(depth)?;
            let is_waived = |file: &str| {
                let mut waivers = added.iter().map(|&position| ledger.entries[position]).filter(is_waiver);
                waivers.any(|entry| entry.pins.is_empty() || entry.pins.iter().any(|pin| pin.path == file))
            };
            let counts =
                |file: &&Arc<str>| subject.depends_on(file) && edited.contains(*file) && !is_waived(file);
            let files = Vec::from_iter(history.edited_by(depth)?.iter().filter(counts).cloned());
            let is_sure = landed_at.is_none_or(|landed_at| depth > landed_at) && !files.is_empty() && {
                let differences = self.differences(job, resolved, stored)?;
                files.iter().any(|file| differences.iter().any(|change| change.entry.path() == Some(file)))
            };
            if !files.is_empty() {
                let trees = [history.tree_at(depth + 1)?, history.tree_at(depth)?];
                lags.push(Lag { depth, commit: history.commit(depth)?, entry: None, trees, is_sure });
            }
        }
        Ok(lags)
    }

    /// The position of an entry that waives a landed change for a job.
    fn waiver_of(&self, job: &Job, lag: &Lag) -> Option<usize> {
        let (ledger, commit) = (&self.decisions.ledger, lag.commit.as_ref()?);
        let waives = |entry: &Entry| entry.waives_commit(commit.id, &job.key) && entry.may_cover_kind(job);
        ledger.commit_waivers.iter().copied().find(|&position| waives(ledger.entries[position]))
    }

    fn is_real(&self, (job, _, valid): Measured, lag: &Lag) -> Result<bool> {
        Ok(lag.is_sure || self.may_differ(job, &valid.stored, &lag.trees)?)
    }

    /// Puts the waivers of landed commits in the place of `defer-landed`, if they leave a result behind by nothing.
    pub(crate) fn settled(&self, (job, resolved): (&Job, &Resolved), valid: Valid) -> Result<Valid> {
        if self.decisions.ledger.commit_waivers.is_empty() {
            return Ok(valid);
        }
        let (measured, mut carried) = ((job, resolved, &valid), Vec::new());
        for &decision in &valid.carried {
            let Decision::DeferLanded { from, to } = decision else {
                carried.push(decision);
                continue;
            };
            let lags = self.landed_edits(measured, to..from)?;
            let waivers = Vec::from_iter(lags.iter().filter_map(|lag| self.waiver_of(job, lag)));
            // The newest change is the least likely to have been dealt with.
            let mut others = lags.iter().rev().filter(|lag| self.waiver_of(job, lag).is_none());
            let is_settled = !waivers.is_empty()
                && others
                    .find_map(|lag| {
                        self.is_real(measured, lag).map(|is_real| is_real.then_some(())).transpose()
                    })
                    .transpose()?
                    .is_none();
            match is_settled {
                true => {
                    carried.extend(waivers.into_iter().map(|waiver| Decision::Entry(Cover::Waiver, waiver)))
                }
                false => carried.push(decision),
            }
        }
        Ok(Valid { carried, ..valid })
    }
}
