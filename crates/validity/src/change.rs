//! One change and its new changelog entries: which jobs they declare, and what they make of the results from before.
//!
//! The base's tree stands in for a result that was measured on it, and goes before the same judge as stored results do.
//! So `check --base` predicts what holds after the change has landed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, JobId, JobKind};
use ixbuild_core::manifest::Difference;
use ixbuild_store::short_hash;
use ixbuild_sweep::snapshot::{JobRef, Resolved};

use crate::decisions::{Decisions, Replayable};
use crate::diff::{ChangeKind, JobDiff, SweepDiff};
use crate::judge::{Decision, Evidence, Inputs, Origin, Verdict};
use crate::ledger::Unseen;
use crate::relabel::Former;
use crate::replay::Subject;

/// What a change does to one job.
#[derive(Debug, Clone)]
pub struct Impact {
    /// Where entries cover a part of the job's change, the differences and files here are those of the other part.
    pub diff: JobDiff,
    /// An entry asks for the job to be measured.
    pub declared: bool,
    /// The waivers and deferrals that cover all of the job's change between them.
    pub carried: Vec<Decision>,
    /// No entry covers the job's change, but `defer-landed` will.
    pub is_deferred_on_landing: bool,
    /// An ordinary entry names the key and scenario of this eval, though perhaps it does not ask to run it.
    is_named_eval: bool,
}

impl Impact {
    /// Whether the job is new or changed, and needs an entry that it does not have.
    pub fn is_undeclared(&self) -> bool {
        let is_settled = self.declared || self.is_named_eval || !self.carried.is_empty();
        self.diff.status != ChangeKind::Unchanged && !self.diff.has_only_lost_nodes && !is_settled
    }

    pub fn cover(&self) -> Option<Cover> {
        Decision::cover_of(&self.carried)
    }
}

pub struct Change<'a> {
    pub diff: SweepDiff<'a>,
    pub decisions: Decisions<'a>,
    /// The entries that the change adds. `unseen` has their positions.
    pub entries: Vec<&'a Entry>,
    pub unseen: Unseen,
}

/// Sorts the differences in waived files last, since a waived edit is the least likely reason for anything.
pub(crate) fn put_waived_last<'e>(
    differences: &mut [Difference],
    entries: impl IntoIterator<Item = &'e Entry>,
) {
    let waivers = entries.into_iter().filter(|entry| entry.cover == Some(Cover::Waiver));
    let waived: HashSet<&str> = waivers.flat_map(|entry| &entry.pins).map(|pin| &*pin.path).collect();
    differences.sort_by_key(|difference| difference.entry.path().is_some_and(|path| waived.contains(path)));
}

impl<'a> Change<'a> {
    /// `decisions` are those of the diff's later side, and `unseen` says which of them the earlier side lacks.
    pub fn new(diff: SweepDiff<'a>, decisions: Decisions<'a>, unseen: Unseen) -> Self {
        let entries = unseen.entries.iter().map(|&position| decisions.ledger.entries[position]).collect();
        Self { diff, decisions, entries, unseen }
    }

    /// Whether the entries ask for all evals of this job's key and scenario.
    pub fn wants_all_evals(&self, job: &Job) -> bool {
        self.entries.iter().any(|entry| entry.wants_all_evals(job))
    }

    /// The jobs of some keys that a plan of this change considers, each with what the change does to it.
    pub fn impacts_on(&self, keys: impl Fn(&str) -> bool + Sync) -> Result<Vec<(&'a Job, Impact)>> {
        let after = self.diff.after;
        let mut jobs = after.jobs_of(keys);
        jobs.retain(|&job| after.job(job).is_selected(self.wants_all_evals(after.job(job))));
        Ok(jobs.iter().map(|&job| after.job(job)).zip(self.impacts(&jobs, false)?).collect())
    }

    /// The effect on each of these jobs of the later side. `all_evals` widens every entry's evals.
    pub fn impacts(&self, jobs: &[JobRef], all_evals: bool) -> Result<Vec<Impact>> {
        jobs.iter().zip(self.diff.jobs(jobs)?).map(|(&job, diff)| self.impact(job, diff, all_evals)).collect()
    }

    fn impact(&self, reference: JobRef, mut diff: JobDiff, all_evals: bool) -> Result<Impact> {
        let job = self.diff.after.job(reference);
        let (wide, mut carried) = (all_evals || self.wants_all_evals(job), Vec::new());
        // An unchanged job has nothing to carry, and asking whether it is refreshed would read history.
        if let Some((relabelled, decisions)) = self.as_relabelled(reference)? {
            (diff, carried) = (relabelled, decisions);
        } else if diff.is_coverable
            && let Verdict::Counts(decisions) = self.judge(reference, &mut diff)?
        {
            carried = decisions;
        }
        let is_deferred_on_landing =
            carried.iter().any(|decision| matches!(decision, Decision::DeferLanded { .. }));
        carried.retain(|_| !is_deferred_on_landing);
        put_waived_last(&mut diff.differences, self.entries.iter().copied());
        let declaring = || self.entries.iter().filter(|entry| entry.cover.is_none());
        Ok(Impact {
            declared: declaring()
                .any(|entry| entry.covers(job, wide) && (!entry.append_only || diff.earlier.is_none())),
            is_named_eval: job.kind == JobKind::Eval
                && declaring().any(|entry| entry.covers_scenario(job.scenario) && entry.names_key(&job.key)),
            diff,
            carried,
            is_deferred_on_landing,
        })
    }

    /// If the change relabels a job: how it differs from the job that it was, and the decisions that carry that one's results.
    fn as_relabelled(&self, reference: JobRef) -> Result<Option<(JobDiff, Vec<Decision>)>> {
        let (SweepDiff { before, after, .. }, relabellings) = (&self.diff, &self.decisions.relabellings);
        let (job, resolved) = (after.job(reference), &**after.resolved(reference));
        for pin in relabellings.pins_of(job) {
            let Some(earlier) = before.counterpart(&Job { id: JobId::from(&*pin.path), ..job.clone() })
            else {
                continue;
            };
            let Job { id, params, .. } = before.job(earlier).clone();
            if let Some(entries) =
                relabellings.leading_to(job, &params, &self.unseen).filter(|used| !used.is_empty())
                && let Ok(former) = Former::of(after, (job, resolved), (id, params))?
            {
                before.resolve(&[earlier])?;
                let mut diff = self.diff.compare((&former.job, &former.resolved), Some(earlier))?;
                return Ok(Some(match self.judge_job((&former.job, &former.resolved), &mut diff)? {
                    Verdict::Counts(others) if others.iter().all(|used| used.entry().is_some()) => {
                        (self.diff.job(reference, Some(earlier))?, [others, entries].concat())
                    }
                    Verdict::Counts(others) => (diff, others),
                    _ => (JobDiff { status: ChangeKind::Changed, ..diff }, Vec::new()),
                }));
            }
        }
        Ok(None)
    }

    /// The verdict on a result that was measured on the earlier tree. If entries cover only a part of the job's change,
    /// `diff` is left with the other part.
    pub fn judge(&self, reference: JobRef, diff: &mut JobDiff) -> Result<Verdict> {
        self.judge_job((self.diff.after.job(reference), self.diff.after.resolved(reference)), diff)
    }

    fn judge_job(&self, (job, resolved): (&Job, &Resolved), diff: &mut JobDiff) -> Result<Verdict> {
        let (decisions, unseen, after) = (&self.decisions, &self.unseen, self.diff.after);
        let Some((earlier, before)) = diff.earlier.zip(diff.before.clone()) else {
            return Ok(Verdict::InputsChanged);
        };
        let earlier = self.diff.before.job(earlier);
        let judge = |inputs, replayable| {
            let evidence = Evidence { inputs, outside: &[], unseen };
            decisions.judge(job, short_hash(earlier.id.as_str()), &evidence, replayable)
        };
        let commit = self
            .diff
            .before
            .tree
            .commit()
            .filter(|_| diff.is_coverable && decisions.ledger.may_carry(unseen));
        let Some(commit) = commit else {
            return judge(
                if diff.status == ChangeKind::Unchanged { Inputs::Same } else { Inputs::Different },
                None,
            );
        };
        let (base, is_on_base_branch) = decisions.base_of(&[commit], unseen)?;
        let origin = || Origin { key: &earlier.key, base, is_on_base_branch, drafts: &[] };
        let subject = Subject::new(after, (job, resolved), &before.manifest, &diff.reads);
        let start = decisions.history.tree_of(commit)?;
        let replayable =
            Replayable { subject: &subject, start: &|| Ok(Some(start.clone())), most: Cover::Deferral };
        let verdict = judge(Inputs::Edited(origin()), Some(replayable))?;
        let is_covered_by_entries =
            matches!(&verdict, Verdict::Counts(all) if all.iter().all(|used| used.entry().is_some()));
        if !is_covered_by_entries
            && let Some(furthest) = decisions.furthest(&subject, &origin(), unseen, &start)?
        {
            let is_left = |path: &&Arc<str>| {
                subject.depends_on(path)
                    && !self.diff.trees[1].has_same_version(&furthest, path).is_ok_and(|same| same)
            };
            let left = BTreeSet::from_iter(self.diff.edited()?.iter().filter(is_left).cloned());
            self.diff.attribute(diff, &left);
        }
        Ok(verdict)
    }
}
