//! Which published results no longer match their inputs, from git history and the changelog alone.
//!
//! The walk goes back along first parents, and a job leaves it at the commit that last declared or added it.
//! A job is analysed at a commit that changes its row or its own files. Shared code changes far more often,
//! so unless the audit is exhaustive, one job stands for its key and scenario there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;

use crate::config::changelog::{self, Changelog};
use crate::config::load_changelog;
use crate::deps::Reach;
use crate::error::{Error, Result};
use crate::job::{Job, JobKind};
use crate::manifest::{Difference, Section};
use crate::plan::change::{Change, Effect, Status};
use crate::snapshot::{JobRef, Snapshot, Workspace};
use crate::text::wildcard;
use crate::tree::{Commit, CommitId};

/// Commits whose configs are loaded side by side.
const BATCH: usize = 8;

/// What one commit did to one key, with no entry to declare or waive it.
#[derive(Debug)]
pub struct Drift {
    pub commit: Arc<Commit>,
    pub key: Arc<str>,
    /// Of those that were analysed.
    pub jobs: usize,
    /// It touched the key's own row, script or recipe, and not only shared code.
    pub own: bool,
    /// The key's own come first.
    pub causes: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Audit {
    /// Newest first.
    pub drifts: Vec<Drift>,
    /// For each key, the newest commit that declared any of its jobs.
    pub declared: HashMap<Arc<str>, Arc<Commit>>,
    pub keys: usize,
    pub commits: usize,
}

#[derive(Default)]
pub struct Extent {
    /// Keys and globs; all keys if empty.
    pub keys: Vec<String>,
    /// Report every undeclared change after this commit, those that were declared later too.
    pub since: Option<CommitId>,
    pub evals: bool,
    /// Follow every job through every change to shared code, and not a sample.
    pub exhaustive: bool,
}

impl Extent {
    fn jobs(&self, snapshot: &Snapshot) -> Vec<JobRef> {
        let mut jobs =
            snapshot.jobs_of(|key| self.keys.is_empty() || self.keys.iter().any(|name| wildcard(name, key)));
        jobs.retain(|&job| {
            snapshot.job(job).is_selected(false)
                && (self.evals || snapshot.job(job).kind == JobKind::Throughput)
        });
        jobs
    }
}

/// A job that is still in doubt, with what it reached when it was last analysed.
type Open = (JobRef, Arc<Reach>);

struct Walk<'w> {
    extent: &'w Extent,
    after: Snapshot<'w>,
    log: Changelog,
    open: Vec<Open>,
    /// For each file, the models (or, without one, the keys) that are known to reach it.
    owners: HashMap<String, BTreeSet<String>>,
    audit: Audit,
}

/// `progress` is told each commit, and how many jobs are still followed.
pub fn audit(
    workspace: &Workspace,
    tip: CommitId,
    extent: &Extent,
    mut progress: impl FnMut(&Commit, usize),
) -> Result<Audit> {
    let repo = workspace.repo("audit")?;
    let unrelated = || Error::input("--since shares no history with the head", "name an ancestor");
    let stop = extent.since.map(|since| repo.merge_base(since, tip)?.ok_or_else(unrelated)).transpose()?;
    let after = workspace.present(Some(tip))?;
    let (settings, log) = (after.config.settings.clone(), load_changelog(&after.tree, true)?);
    let mut walk =
        Walk { extent, after, log, open: Vec::new(), owners: HashMap::new(), audit: Audit::default() };
    progress(&repo.commit(tip)?, extent.jobs(&walk.after).len());
    walk.open_all()?;
    // Keys that are not audited still show which files are shared.
    let mut others = walk.after.default_jobs();
    others.dedup_by_key(|job| &walk.after.job(*job).key);
    walk.after.resolve(&others, None)?;
    for job in others {
        learn(&mut walk.owners, walk.after.job(job), &walk.after.resolved(job).reach);
    }
    walk.audit.keys =
        walk.open.iter().map(|&(job, _)| &walk.after.job(job).key).collect::<HashSet<_>>().len();

    let mut history = repo.history(tip).peekable();
    while history.peek().is_some() {
        let keys: HashSet<_> = walk.open.iter().map(|&(job, _)| walk.after.job(job).key.clone()).collect();
        let load = |commit: Result<Commit>| {
            let commit = commit?;
            // `--since` may name a commit of a merged branch, which the first parents pass by.
            let is_past =
                stop.map(|stop| repo.merge_base(commit.id, stop)).transpose()?.flatten() == Some(commit.id);
            let Some(&parent) = commit.parents.first().filter(|_| !is_past) else { return Ok(None) };
            let before = workspace.past(parent, &settings)?;
            before.jobs_of(|key| keys.contains(key));
            let log = repo
                .touches(&commit, changelog::PATH)?
                .then(|| load_changelog(&before.tree, true))
                .transpose()?;
            Ok(Some((Arc::new(commit), before, log)))
        };
        let batch: Vec<_> = history.by_ref().take(BATCH).collect();
        for loaded in batch.into_par_iter().map(load).collect::<Vec<Result<_>>>() {
            if walk.open.is_empty() && stop.is_none() {
                return Ok(walk.audit);
            }
            let Some((commit, before, log)) = loaded? else { return Ok(walk.audit) };
            progress(&commit, walk.open.len());
            walk.audit.commits += 1;
            // A commit whose configs cannot be read is passed over, and its change counts with the next one's.
            if before.config.unreadable.is_none() {
                walk.step(&commit, before, log)?;
            }
        }
    }
    Ok(walk.audit)
}

impl<'w> Walk<'w> {
    fn open_all(&mut self) -> Result<()> {
        let jobs = self.extent.jobs(&self.after);
        self.after.resolve(&jobs, None)?;
        self.open = jobs.into_iter().map(|job| (job, self.after.resolved(job).reach.clone())).collect();
        for (job, reach) in &self.open {
            learn(&mut self.owners, self.after.job(*job), reach);
        }
        Ok(())
    }

    fn step(&mut self, commit: &Arc<Commit>, before: Snapshot<'w>, log: Option<Changelog>) -> Result<()> {
        let after = &self.after;
        let added = log.as_ref().map(|earlier| self.log.added_since(&earlier.marks())).unwrap_or_default();
        let change = Change {
            before: &before,
            after,
            entries: added.iter().map(|&index| &self.log.entries[index]).collect(),
        };
        let (own_paths, shared_paths): (Vec<_>, Vec<_>) =
            after.tree.changed_paths(&before.tree)?.into_iter().partition(|path| self.is_own_file(path));

        let (mut next, mut doubtful, mut sampled) = (Vec::new(), Vec::new(), HashSet::new());
        for (reference, reach) in std::mem::take(&mut self.open) {
            let job = after.job(reference);
            if change
                .entries
                .iter()
                .any(|entry| entry.covers(job, false) && !entry.perf_neutral && !entry.append_only)
            {
                self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
                // With `--since` it is followed on, and analysing it here lets the next step take that over.
                doubtful.extend(self.extent.since.map(|_| reference));
                continue;
            }
            let twin = before
                .counterpart(job)
                .filter(|&twin| before.job(twin).params == job.params && !self.extent.exhaustive);
            let reaches = |paths: &[Arc<str>]| reach.is_touched(&mut after.changes(paths));
            let is_sample = sampled.insert((&job.key, job.scenario, job.kind));
            match twin {
                Some(twin)
                    if !(reaches(&own_paths)
                        || is_sample
                            && (reaches(&shared_paths) || before.setup(job)? != after.setup(job)?)) =>
                {
                    next.push((twin, reach))
                }
                _ => doubtful.push(reference),
            }
        }
        doubtful.sort();

        let effects = change.effects(&doubtful, false)?;
        let mut by_key: BTreeMap<&Arc<str>, Vec<&Effect>> = BTreeMap::new();
        for (job, effect) in doubtful.iter().map(|&job| after.job(job)).zip(&effects) {
            if effect.declared {
                self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
            } else if let Some((twin, resolved)) = effect.earlier.zip(effect.before.as_ref()) {
                next.push((twin, resolved.reach.clone()));
                (effect.status == Status::Changed).then(|| learn(&mut self.owners, job, &resolved.reach));
            }
            if effect.is_undeclared() {
                by_key.entry(&job.key).or_default().push(effect);
            }
        }
        for (key, effects) in by_key {
            self.audit.drifts.push(self.drift(commit, key, &effects));
        }

        next.sort_by_key(|(job, _)| *job);
        (self.after, self.open) = (before, next);
        log.into_iter().for_each(|log| self.log = log);
        if self.extent.since.is_some() { self.open_all() } else { Ok(()) }
    }

    fn is_own_file(&self, path: &str) -> bool {
        self.owners.get(path).is_some_and(|owners| owners.len() == 1)
    }

    fn drift(&self, commit: &Arc<Commit>, key: &Arc<str>, effects: &[&Effect]) -> Drift {
        let is_own = |Difference { entry, .. }: &Difference| {
            matches!(entry.section, Section::Parameter | Section::Image)
                || entry.path().is_some_and(|path| self.is_own_file(path))
        };
        let mut causes: Vec<_> = effects
            .iter()
            .flat_map(|effect| effect.causes())
            .map(|cause| (!is_own(cause), cause.to_string()))
            .collect();
        causes.extend(
            effects.iter().any(|effect| effect.status == Status::New).then(|| (false, "new jobs".to_owned())),
        );
        causes.sort_by_key(|(shared, _)| *shared);
        let own = causes.first().is_some_and(|(shared, _)| !shared);
        let causes: indexmap::IndexSet<_> = causes.into_iter().map(|(_, cause)| cause).collect();
        Drift {
            commit: commit.clone(),
            key: key.clone(),
            jobs: effects.len(),
            own,
            causes: causes.into_iter().collect(),
        }
    }
}

fn learn(owners: &mut HashMap<String, BTreeSet<String>>, job: &Job, reach: &Reach) {
    let owner = job.params.get("model-prefix").and_then(|model| model.as_str()).unwrap_or(&job.key);
    for path in reach.inputs() {
        if !owners.get(path).is_some_and(|known| known.len() > 1 || known.contains(owner)) {
            owners.entry(path.to_owned()).or_default().insert(owner.to_owned());
        }
    }
}
