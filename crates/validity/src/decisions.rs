//! The changelog's decisions at one head, with the git history and analysis that it takes to apply them. This is where
//! the judge's [`Facts`] come from.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{self, Cover, Entry, EntryId};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::tree::{CommitId, Tree};
use ixbuild_store::Index;
use ixbuild_sweep::snapshot::Snapshot;

use crate::diff::{ChangeKind, JobDiff, SweepDiff, jobs_named_by};
use crate::history::{Addition, History};
use crate::judge::{self, Case, Decision, Evidence, Facts, Origin, Route, Verdict};
use crate::ledger::{Depth, Ledger, PENDING, Unseen};
use crate::refresh::{JobNames, Refreshes};
use crate::relabel::Relabellings;
use crate::replay::{Patch, Replay, Reverts, Subject};

/// How to treat the change that has not landed.
#[derive(Clone, Copy, PartialEq)]
pub enum Pending {
    /// As it stands. `defer-landed` does not defer its edits.
    Open,
    /// As if it had landed by a squash, which loses the most. What is covered then is covered however it lands.
    Squashed,
    /// As if it had landed with all of its commits.
    Landed,
}

pub struct Decisions<'a> {
    pub head: &'a Snapshot<'a>,
    pub results: Index,
    pub history: Rc<History<'a>>,
    pub ledger: Ledger<'a>,
    pub relabellings: Relabellings<'a>,
    pub replay: Replay<'a>,
    pub(crate) refreshes: Refreshes,
    /// The merge base, if the caller has loaded it.
    base: Option<&'a Snapshot<'a>>,
    pending: Pending,
    patches: Cache<Decision, Option<Rc<Patch>>>,
    reverts: RefCell<Reverts>,
    past: Cache<CommitId, Rc<Snapshot<'a>>>,
    only_causes: Cache<(usize, usize, Arc<str>), bool>,
    contested: Cache<usize, bool>,
    waived_depths: Cache<usize, Option<Depth>>,
}

/// What it takes to replay decisions for one measurement.
pub(crate) struct Replayable<'r> {
    pub subject: &'r Subject<'r>,
    /// Gives the measured tree, if it can be rebuilt.
    pub start: &'r dyn Fn() -> Result<Option<Arc<Tree>>>,
    /// A route with a weaker decision than this is not tried.
    pub most: Cover,
}

impl<'a> Decisions<'a> {
    /// `entries` are the head's. `base` is its merge base with the base branch, if the caller has named that branch.
    pub fn new(
        head: &'a Snapshot<'a>,
        entries: impl IntoIterator<Item = &'a Entry>,
        base: Option<&'a Snapshot<'a>>,
        results: Index,
    ) -> Self {
        let history = Rc::new(History::new(head, base.and_then(|base| base.tree.commit())));
        let (source, newest_deferred) =
            (history.clone(), head.config.settings.defer_landed.0.then_some(PENDING + 1));
        let entries = Vec::from_iter(entries);
        Self {
            relabellings: Relabellings::new(&entries),
            ledger: Ledger::new(entries, newest_deferred, move |depth| source.rewrite(depth)),
            replay: Replay::new(head, history.head().clone(), &results),
            head,
            results,
            history,
            base,
            refreshes: Refreshes::default(),
            pending: Pending::Open,
            patches: Cache::default(),
            reverts: RefCell::default(),
            past: Cache::default(),
            only_causes: Cache::default(),
            contested: Cache::default(),
            waived_depths: Cache::default(),
        }
    }

    /// The same decisions after the pending change has landed, with `defer-landed` on or off.
    pub fn after_landing(mut self, pending: Pending, defers_landed: bool) -> Self {
        self.ledger.newest_deferred = defers_landed.then_some(PENDING);
        Self { pending, ..self }
    }

    /// `stored_as` is the hash of the job id that the measurement was stored under.
    pub(crate) fn judge(
        &self,
        job: &Job,
        stored_as: u64,
        evidence: &Evidence,
        replayable: Option<Replayable>,
    ) -> Result<Verdict> {
        judge::judge(
            job,
            evidence,
            &self.ledger,
            &JobFacts { decisions: self, job, stored_as, names: OnceCell::new(), replayable },
        )
    }

    /// The tree that the decisions make of `start`, for a job that they do not carry all the way.
    pub(crate) fn furthest(
        &self,
        subject: &Subject,
        origin: &Origin,
        unseen: &Unseen,
        start: &Arc<Tree>,
    ) -> Result<Option<Arc<Tree>>> {
        let (job, replayable) =
            (subject.job, Some(Replayable { subject, start: &|| Ok(None), most: Cover::Deferral }));
        let facts = &JobFacts { decisions: self, job, stored_as: 0, names: OnceCell::new(), replayable };
        let routes = Case { job, origin, unseen, ledger: &self.ledger, facts }.routes()?;
        let has_only_entries = |route: &&Route| route.decisions.iter().all(|step| step.entry().is_some());
        let furthest = |route: &Route| self.replay.furthest(subject, start, &self.patches(&route.decisions)?);
        routes.iter().rfind(has_only_entries).map(furthest).transpose()
    }

    /// The newest landed change under a measurement, and whether the measurement is of that very commit. `commits` are the
    /// measured commit and the base branch's commit under it, as far as this clone has them.
    pub(crate) fn base_of(&self, commits: &[CommitId], unseen: &Unseen) -> Result<(Option<Depth>, bool)> {
        let fork = commits.iter().find_map(|&commit| self.history.fork(commit).transpose()).transpose()?;
        // A result may outlive its commits. It was valid, if ever, where the last entry that it saw landed.
        let base = if fork.is_some() { fork } else { self.ledger.last_seen_landing(unseen)? };
        let commit = self.history.commit(base.unwrap_or(PENDING))?;
        Ok((base, commit.is_some_and(|commit| commits.first() == Some(&commit.id))))
    }

    /// The entries that a measurement saw, that are gone, and that the change under it did not have yet.
    pub(crate) fn drafts(&self, base: Option<Depth>, unseen: &Unseen) -> Result<Vec<EntryId>> {
        let Some(base) = base.filter(|_| !unseen.gone.is_empty()) else { return Ok(Vec::new()) };
        let landed = self.head.workspace.history().entries(&*self.history.tree_at(base)?)?;
        Ok(unseen
            .gone
            .iter()
            .filter(|id| landed.iter().all(|entry| entry.entry_id != **id))
            .cloned()
            .collect())
    }

    pub fn addition(&self, position: usize) -> Result<Addition> {
        self.history.addition(&self.ledger.landing(position)?)
    }

    /// The edits that a decision covers. Outside git there are none.
    pub fn patch(&self, decision: Decision) -> Result<Option<Rc<Patch>>> {
        let history = &self.history;
        self.patches.get(decision, || {
            let patch = match decision {
                Decision::Entry(_, position) | Decision::WaivedLater { deferral: position, .. } => {
                    self.patch_of_entry(decision, position)?
                }
                Decision::DeferLanded { from, to } => {
                    let commits = (to..from).rev().filter_map(|depth| history.commit(depth).transpose());
                    let (before, after) = (history.tree_at(from)?, history.tree_at(to)?);
                    Some(Patch::between(decision, before, after)?.summing_up(commits.collect::<Result<_>>()?))
                }
            };
            Ok(patch.map(Rc::new))
        })
    }

    fn patches(&self, decisions: &[Decision]) -> Result<Vec<Rc<Patch>>> {
        decisions.iter().filter_map(|&decision| self.patch(decision).transpose()).collect()
    }

    /// See [`Facts::waived_depth`].
    pub fn waived_depth(&self, position: usize) -> Result<Option<Depth>> {
        let Some(hash) = &self.ledger.entries[position].commit else { return Ok(None) };
        self.waived_depths.get(position, || self.history.depth_of(hash))
    }

    /// An entry covers the edits that it pins or, if it pins none, those of the commit that adds it.
    fn patch_of_entry(&self, decision: Decision, position: usize) -> Result<Option<Patch>> {
        let (history, head, pins) = (&self.history, self.history.head(), &self.ledger.entries[position].pins);
        let Some((tip, merge_base)) = head.tip()?.zip(history.merge_base()?) else { return Ok(None) };
        let depth = self.ledger.depth(position)?;
        if depth == PENDING && self.pending == Pending::Squashed && !pins.is_empty() {
            return Patch::pinned(decision, pins, &*history.tree_of(merge_base)?, &[(head, merge_base)])
                .map(Some);
        }
        let (parent, commit, after) = match self.addition(position)?.commit {
            Some(commit) => (commit.parents.first().copied(), commit.id, history.tree_of(commit.id)?),
            None => (Some(tip), tip, head.clone()),
        };
        let Some(before) = parent.map(|parent| history.tree_of(parent)).transpose()? else { return Ok(None) };
        let patch = match pins.is_empty() {
            true => Patch::between(decision, before, after)?,
            false => Patch::pinned(decision, pins, &before, &[(&after, commit), (head, tip)])?,
        };
        // An edit that was reverted is no longer covered, so it is paid for if it lands again.
        patch.without(|edit| self.reverts.borrow_mut().has_revert_of(edit, depth, history)).map(Some)
    }

    pub(crate) fn past(&self, commit: CommitId) -> Result<Snapshot<'a>> {
        self.head.workspace.past(commit, &self.head.config.settings)
    }

    /// The sweep as a commit had it.
    pub(crate) fn snapshot_at(&self, commit: CommitId) -> Result<Rc<Snapshot<'a>>> {
        self.past.get(commit, || self.past(commit).map(Rc::new))
    }

    /// Whether all of these decisions are on the base branch.
    pub fn have_landed(&self, decisions: &[Decision]) -> Result<bool> {
        for decision in decisions {
            if let Some(position) = decision.entry()
                && self.ledger.depth(position)? == PENDING
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Asks a question about the jobs right after a landed change. Before the first commit the answer is no.
    fn ask_at(&self, depth: Depth, question: impl FnOnce(&Snapshot) -> bool) -> Result<bool> {
        let Some(commit) = self.history.commit(depth)? else { return Ok(false) };
        Ok(question(&*self.snapshot_at(commit.id)?))
    }

    /// Asks a question about the jobs on both sides of the change that added an entry. The answer is yes if there is no
    /// earlier side, as outside git; each caller's question is one for which that measures more.
    pub(crate) fn ask_of_change(
        &self,
        position: usize,
        question: impl FnOnce(&SweepDiff) -> Result<bool>,
    ) -> Result<bool> {
        let depth = self.ledger.depth(position)?;
        match (self.history.commit(depth + 1)?, self.history.commit(depth)?, self.base) {
            (None, ..) => Ok(true),
            (_, None, Some(base)) => question(&SweepDiff::new(base, self.head, &self.results)),
            (Some(parent), commit, _) => {
                self.ask_between(parent.id, commit.map(|commit| commit.id), question)
            }
        }
    }

    /// Asks a question about the jobs of two commits. Without a `later` one, the head is the later side.
    pub(crate) fn ask_between(
        &self,
        earlier: CommitId,
        later: Option<CommitId>,
        question: impl FnOnce(&SweepDiff) -> Result<bool>,
    ) -> Result<bool> {
        let later = later.map(|commit| self.past(commit)).transpose()?;
        question(&SweepDiff::new(&self.past(earlier)?, later.as_ref().unwrap_or(self.head), &self.results))
    }
}

struct JobFacts<'f, 'a> {
    decisions: &'f Decisions<'a>,
    job: &'f Job,
    stored_as: u64,
    names: OnceCell<JobNames>,
    /// It is `None` for evidence whose inputs were not edited.
    replayable: Option<Replayable<'f>>,
}

impl Facts for JobFacts<'_, '_> {
    fn replay(&self, route: &Route) -> Result<Option<Vec<Decision>>> {
        let is_wanted =
            |replayable: &&Replayable| Decision::cover_of(&route.decisions) <= Some(replayable.most);
        let Some(Replayable { subject, start, .. }) = self.replayable.as_ref().filter(is_wanted) else {
            return Ok(None);
        };
        let (in_flight, later) = route.decisions.split_at(route.in_flight);
        let patches = [self.decisions.patches(in_flight)?, self.decisions.patches(later)?];
        if !subject.may_be_carried_by(patches.iter().flatten()) {
            return Ok(None);
        }
        start()?.map_or(Ok(None), |start| self.decisions.replay.carry(subject, &start, &patches))
    }

    fn refreshes_job(&self, entry: usize) -> Result<bool> {
        self.decisions
            .refreshes_job(entry, self.names.get_or_init(|| JobNames::new(self.job, self.stored_as)))
    }

    fn once_had_id(&self, entry: usize, id: &EntryId) -> Result<bool> {
        if self.decisions.history.merge_base()?.is_none() {
            return Ok(true);
        }
        let ids =
            [self.decisions.ledger.landing(entry)?.earlier_ids, self.decisions.addition(entry)?.earlier_ids];
        Ok(ids.iter().flatten().any(|earlier| earlier == id || id.is_surely(earlier)))
    }

    fn may_concern_job(&self, entry: usize) -> bool {
        let pins = &self.decisions.ledger.entries[entry].pins;
        let depends_on =
            |path| self.replayable.as_ref().is_some_and(|replayable| replayable.subject.depends_on(path));
        pins.is_empty() || pins.iter().any(|pin| depends_on(&pin.path))
    }

    fn had_key(&self, depth: Depth, key: &str) -> Result<bool> {
        self.decisions.ask_at(depth, |then| then.config.key(key).is_some())
    }

    fn had_job(&self, depth: Depth) -> Result<bool> {
        self.decisions.ask_at(depth, |then| then.counterpart(self.job).is_some())
    }

    fn waived_depth(&self, entry: usize) -> Result<Option<Depth>> {
        self.decisions.waived_depth(entry)
    }

    fn edits_only_changelog(&self, depth: Depth) -> Result<bool> {
        Ok(self.decisions.history.edited_by(depth)?.iter().all(|file| &**file == changelog::PATH))
    }

    fn is_only_cause(&self, waiver: usize, declaration: usize) -> Result<bool> {
        let (decisions, key) = (self.decisions, &self.job.key);
        let Some(patch) = decisions.patch(Decision::Entry(Cover::Waiver, waiver))? else { return Ok(true) };
        let question = |diff: &SweepDiff| {
            let mut jobs = jobs_named_by(diff.after, decisions.ledger.entries[declaration]);
            jobs.retain(|&job| diff.after.job(job).key == *key);
            Ok(diff.jobs(&jobs)?.iter().all(|job_diff| has_no_other_cause(job_diff, &patch)))
        };
        decisions
            .only_causes
            .get((waiver, declaration, key.clone()), || decisions.ask_of_change(waiver, question))
    }

    fn is_contested(&self, waiver: usize, declarations: &[usize]) -> Result<bool> {
        let (decisions, entries) = (self.decisions, &self.decisions.ledger.entries);
        let Some(patch) = decisions.patch(Decision::Entry(Cover::Waiver, waiver))? else { return Ok(true) };
        let question = |diff: &SweepDiff| {
            let jobs = diff.after.default_jobs();
            let job_diffs =
                Vec::from_iter(jobs.iter().map(|&job| diff.after.job(job)).zip(diff.jobs(&jobs)?));
            let is_declared_for_edits = |job: &Job, declaration: &Entry| {
                let mut declared = job_diffs
                    .iter()
                    .filter(|(other, _)| other.key == job.key && declaration.covers(other, false));
                declaration.covers(job, false)
                    && (entries[waiver].pins.is_empty()
                        || declared.all(|(_, job_diff)| has_no_other_cause(job_diff, &patch)))
            };
            let mut reached =
                job_diffs.iter().filter(|(_, job_diff)| job_diff.files.iter().any(|file| patch.covers(file)));
            Ok(reached.any(|(job, _)| {
                entries[waiver].covers_kind(job, true) && !entries[waiver].names_key(&job.key)
                    || declarations.iter().any(|&position| is_declared_for_edits(job, entries[position]))
            }))
        };
        decisions.contested.get(waiver, || decisions.ask_of_change(waiver, question))
    }
}

/// Whether all that a change does to a job is in files that the patch covers.
fn has_no_other_cause(diff: &JobDiff, patch: &Patch) -> bool {
    diff.status == ChangeKind::Unchanged
        || diff.is_coverable && diff.files.iter().all(|file| patch.covers(file))
}
