//! The deferred changes that a result is behind by.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::tree::{Commit, Tree, path};
use ixbuild_sweep::snapshot::Resolved;

use crate::decisions::Decisions;
use crate::freshness::{FreshnessChecker, Valid};
use crate::judge::Decision;
use crate::ledger::{Depth, PENDING};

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
        for (&(job, _, valid), lags) in all.iter().zip(&mut lags) {
            for lag in std::mem::take(lags) {
                let mut pins = lag.entry.iter().flat_map(|&entry| &self.decisions.ledger.entries[entry].pins);
                if pins.any(|pin| pin.is_outside()) || self.may_differ(job, &valid.stored, &lag.trees)? {
                    lags.push(lag);
                }
            }
        }
        Ok(lags)
    }

    /// The deferred changes since a result that edit its job's files, oldest first. This takes no analysis.
    pub fn edits_since(&self, measured @ (.., valid): Measured) -> Result<Vec<Lag>> {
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
                    lags.push(Lag { depth, commit, entry: Some(position), trees });
                }
                Decision::DeferLanded { from, to } => lags.extend(self.landed_edits(measured, to..from)?),
            }
        }
        Ok(lags)
    }

    /// The changes at these depths that edit a file of the job, and whose edit of it is not waived.
    fn landed_edits(&self, (job, resolved, valid): Measured, depths: Range<Depth>) -> Result<Vec<Lag>> {
        let (Decisions { history, ledger, .. }, mut lags) = (&self.decisions, Vec::new());
        let differences = self.differences(job, resolved, &valid.stored)?;
        // A difference with no path comes from a workflow.
        let differs = |file: &str| {
            differences.iter().any(|difference| match difference.entry.path() {
                Some(name) => name == "." || path::below(file, name).is_some(),
                None => self.head.workflows().any(|workflow| workflow == file),
            })
        };
        let is_waiver = |entry: &&Entry| entry.cover == Some(Cover::Waiver) && entry.covers(job, true);
        for depth in depths.rev() {
            let (commit, added) = (history.commit(depth)?, ledger.added_by(depth)?);
            let mut later =
                ledger.commit_waivers.iter().map(|&position| ledger.entries[position]).filter(is_waiver);
            if commit
                .as_ref()
                .is_some_and(|commit| later.any(|entry| entry.waives_commit(commit.id, &job.key)))
            {
                continue;
            }
            let is_waived = |file: &str| {
                added.iter().map(|&position| ledger.entries[position]).filter(is_waiver).any(|entry| {
                    entry.covers_own_edits()
                        && (entry.pins.is_empty() || entry.pins.iter().any(|pin| pin.path == file))
                })
            };
            if history.edited_by(depth)?.iter().any(|file| differs(file) && !is_waived(file)) {
                let trees = [history.tree_at(depth + 1)?, history.tree_at(depth)?];
                lags.push(Lag { depth, commit, entry: None, trees });
            }
        }
        Ok(lags)
    }
}
