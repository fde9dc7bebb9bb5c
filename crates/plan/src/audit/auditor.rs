//! Follows jobs back through history, each until the commit that declared or added it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ixbuild_analysis::Analysis;
use ixbuild_config::changelog::{Cover, Entry};
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::manifest::{Difference, Section};

use super::{Audit, CommitDiff, Drift, Extent};
use crate::explain::{Earlier, Edits};
use ixbuild_sweep::snapshot::{JobRef, Resolved, Snapshot};
use ixbuild_validity::change::{Change, Impact};
use ixbuild_validity::decisions::{Decisions, Pending};
use ixbuild_validity::diff::{ChangeKind, SweepDiff};
use ixbuild_validity::ledger::Unseen;

/// For each file, the models (or, without one, the keys) that are known to reach it.
#[derive(Clone, Default)]
pub struct Owners(HashMap<String, BTreeSet<String>>);

impl Owners {
    pub fn of(head: &Snapshot, audited: &[JobRef]) -> Result<Self> {
        // Keys that are not audited still show which files are shared.
        let (mut owners, mut jobs) = (Self::default(), head.default_jobs());
        jobs.dedup_by_key(|job| &head.job(*job).key);
        for jobs in [audited, &jobs] {
            head.resolve(jobs)?;
            jobs.iter().for_each(|&job| owners.learn(head.job(job), head.resolved(job)));
        }
        Ok(owners)
    }

    fn learn(&mut self, job: &Job, resolved: &Resolved) {
        let owner = job.profile.model.as_deref().unwrap_or(&job.key);
        for path in resolved.inputs() {
            if !self.0.get(path).is_some_and(|known| known.len() > 1 || known.contains(owner)) {
                self.0.entry(path.to_owned()).or_default().insert(owner.to_owned());
            }
        }
    }

    fn has_one(&self, path: &str) -> bool {
        self.0.get(path).is_some_and(|owners| owners.len() == 1)
    }
}

/// A job whose last declaration has not been found yet.
struct Open {
    job: JobRef,
    /// What it reached when it was last analysed.
    dependencies: Vec<Arc<Analysis>>,
}

pub struct Auditor<'a> {
    extent: &'a Extent,
    /// Whether it follows the multi-node jobs, or the others.
    multinode: bool,
    defers_landed: bool,
    open: Vec<Open>,
    owners: Owners,
    audit: Audit,
}

impl<'a> Auditor<'a> {
    pub fn new(extent: &'a Extent, multinode: bool, owners: Owners, head: &Snapshot) -> Result<Self> {
        let defers_landed = head.config.settings.defer_landed.0;
        let mut auditor =
            Self { extent, multinode, defers_landed, open: Vec::new(), owners, audit: Audit::default() };
        auditor.open_all(head).map(|()| auditor)
    }

    /// Also says whether the steps ended before it did. `progress` is told how many jobs are open.
    pub fn follow<'w>(
        mut self,
        steps: impl IntoIterator<Item = Arc<CommitDiff<'w>>>,
        progress: impl Fn(usize),
    ) -> Result<(Audit, bool)> {
        let mut steps = steps.into_iter();
        loop {
            progress(self.open.len());
            if self.open.is_empty() && self.extent.since.is_none() {
                return Ok((self.audit, false));
            }
            let Some(step) = steps.next() else { return Ok((self.audit, true)) };
            self.step(&step)?;
        }
    }

    fn open_all(&mut self, snapshot: &Snapshot) -> Result<()> {
        self.open.retain(|open| snapshot.job(open.job).profile.is_multinode == self.multinode);
        let open: HashSet<_> = self.open.iter().map(|open| open.job).collect();
        let mut jobs = self.extent.jobs(snapshot);
        jobs.retain(|&job| !open.contains(&job) && snapshot.job(job).profile.is_multinode == self.multinode);
        snapshot.resolve(&jobs)?;
        for job in jobs {
            let dependencies = snapshot.resolved(job).analyses().cloned().collect();
            self.owners.learn(snapshot.job(job), snapshot.resolved(job));
            self.open.push(Open { job, dependencies });
        }
        self.open.sort_by_key(|open| open.job);
        Ok(())
    }

    fn step(&mut self, step: &CommitDiff) -> Result<()> {
        let CommitDiff { commit, before, after, .. } = step;
        let results = ixbuild_store::Index::default();
        let entries = step.changelog.iter().map(|entry| &**entry);
        let decisions = Decisions::new(after, entries, Some(before), results.clone());
        let unseen = Unseen { entries: step.added.clone(), ..Unseen::default() };
        let decisions = decisions.after_landing(Pending::Landed, self.defers_landed);
        let change = Change::new(SweepDiff::new(before, after, &results), decisions, unseen);
        let mut open = std::mem::take(&mut self.open);
        open.retain(|open| {
            let job = after.job(open.job);
            let declares = |entry: &&Entry| entry.is_ordinary() && entry.covers(job, false);
            let is_declared = change.entries.iter().any(declares);
            if is_declared {
                self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
            }
            !is_declared
        });
        let (mut next, doubtful) = self.sift(open, step)?;
        if !doubtful.is_empty() {
            // Neither side could use the analyses of the other, so they are resolved side by side.
            let twins: Vec<_> =
                doubtful.iter().filter_map(|&job| before.counterpart(after.job(job))).collect();
            let (later, earlier) = rayon::join(|| after.resolve(&doubtful), || before.resolve(&twins));
            later.and(earlier)?;
        }

        let impacts = change.impacts(&doubtful, false)?;
        let mut by_key: BTreeMap<&Arc<str>, Vec<(JobRef, &Impact)>> = BTreeMap::new();
        for (&reference, impact) in doubtful.iter().zip(&impacts) {
            let job = after.job(reference);
            if impact.declared {
                self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
            } else if let Some((twin, resolved)) = impact.diff.earlier.zip(impact.diff.before.as_ref()) {
                next.push(Open { job: twin, dependencies: resolved.analyses().cloned().collect() });
                if impact.diff.status == ChangeKind::Changed {
                    self.owners.learn(job, resolved);
                }
            }
            if impact.is_undeclared() || impact.cover() == Some(Cover::Deferral) {
                by_key.entry(&job.key).or_default().push((reference, impact));
            }
        }
        let mut edits = Edits::new(&after.tree);
        for (key, impacts) in by_key {
            self.audit.drifts.push(self.drift(step, key, &impacts, &mut edits));
        }

        next.sort_by_key(|open| open.job);
        (self.open, self.audit.commits) = (next, step.age + 1);
        if self.extent.since.is_some() { self.open_all(before) } else { Ok(()) }
    }

    /// The jobs that pass to `before` as they are, and those that must be analysed on both sides.
    fn sift(&self, open: Vec<Open>, step: &CommitDiff) -> Result<(Vec<Open>, Vec<JobRef>)> {
        let CommitDiff { before, after, .. } = step;
        let own_files = Vec::from_iter(step.changed.iter().filter(|path| self.owners.has_one(path)));
        let (mut passed, mut doubtful, mut group) = (Vec::new(), Vec::new(), None);
        for Open { job: reference, dependencies } in open {
            let job = after.job(reference);
            let kind = Some((&job.key, job.scenario, job.kind, job.runner()));
            let is_followed = std::mem::replace(&mut group, kind) != kind || self.extent.exhaustive;
            let holds_before = |analysis: &Arc<Analysis>| before.analyzer.changed_path(analysis).is_none();
            let is_reached =
                |path| dependencies.iter().any(|analysis| analysis.paths.binary_search(path).is_ok());
            let stays = if is_followed {
                after.analyzer.assumes_as(&before.analyzer)
                    && before.setup(job)? == after.setup(job)?
                    && dependencies.iter().all(holds_before)
            } else {
                !own_files.iter().copied().any(is_reached)
            };
            match after.twin_in(before, job).filter(|_| stays) {
                Some(twin) => passed.push(Open { job: twin, dependencies }),
                None => doubtful.push(reference),
            }
        }
        Ok((passed, doubtful))
    }

    fn drift(
        &self,
        step: &CommitDiff,
        key: &Arc<str>,
        impacts: &[(JobRef, &Impact)],
        edits: &mut Edits,
    ) -> Drift {
        let is_own = |Difference { entry, .. }: &Difference| {
            matches!(entry.section, Section::Parameter | Section::Image)
                || entry.path().is_some_and(|path| self.owners.has_one(path))
        };
        let mut causes = Vec::new();
        for &(job, impact) in impacts {
            causes.extend(impact.diff.causes().into_iter().map(|cause| (job, cause)));
        }
        causes.sort_by_key(|(_, cause)| !is_own(cause));
        let has_new = impacts.iter().any(|(_, impact)| impact.diff.status == ChangeKind::New);
        let first = causes.first().filter(|_| !has_new);
        let described = causes.iter().map(|(_, cause)| cause.to_string());
        let described: indexmap::IndexSet<_> =
            has_new.then(|| "new jobs".to_owned()).into_iter().chain(described).collect();
        Drift {
            commit: step.commit.clone(),
            age: step.age,
            key: key.clone(),
            jobs: impacts.len(),
            own: has_new || first.is_some_and(|(_, cause)| is_own(cause)),
            deferred: impacts
                .iter()
                .all(|(_, impact)| !impact.is_undeclared() || impact.is_deferred_on_landing),
            causes: described.into_iter().collect(),
            edit: first.and_then(|&(job, cause)| {
                edits.first(Earlier::Tree(&step.before.tree), cause, step.after.resolved(job))
            }),
        }
    }
}
