//! Which published results no longer match their inputs, from git history and the changelog alone.
//!
//! The walk goes back along first parents, and a job leaves it at the commit that last declared or added it.
//! A job is analysed at a commit that changes its row or its own files. Shared code changes far more often,
//! so unless the audit is exhaustive, one job stands for its key and scenario there.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, mpsc};

use crate::config::changelog::{self, Entry};
use crate::deps::Reach;
use crate::error::{Error, Result};
use crate::explain::{Edit, Edits};
use crate::job::{Job, JobKind};
use crate::manifest::{Difference, Section};
use crate::plan::change::{Change, Effect, Status};
use crate::snapshot::{JobRef, Snapshot, Workspace};
use crate::text::wildcard;
use crate::tree::{Commit, CommitId};

/// Commits that are read ahead of the one in hand.
const AHEAD: usize = 16;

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
    /// For a first cause in a file: the first edit of it that a job reaches.
    pub edit: Option<Edit>,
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

/// A job that is still in doubt.
struct Open {
    job: JobRef,
    /// What it reached when it was last analysed.
    reach: Arc<Reach>,
    /// Nothing that could alter that has changed since.
    is_current: bool,
}

/// A commit, and its first parent.
struct Step<'w> {
    commit: Arc<Commit>,
    before: Snapshot<'w>,
    /// The changelog before it, if it changed that.
    entries: Option<Vec<Arc<Entry>>>,
}

struct Walk<'w> {
    extent: &'w Extent,
    after: Snapshot<'w>,
    entries: Vec<Arc<Entry>>,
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
    let (settings, entries) = (after.config.settings.clone(), workspace.history().entries(&after.tree)?);
    let mut walk =
        Walk { extent, after, entries, open: Vec::new(), owners: HashMap::new(), audit: Audit::default() };
    progress(&repo.commit(tip)?, extent.jobs(&walk.after).len());

    let load = |commit: Result<Commit>| {
        let commit = commit?;
        // `--since` may name a commit of a merged branch, which the first parents pass by.
        let is_past =
            stop.map(|stop| repo.merge_base(commit.id, stop)).transpose()?.flatten() == Some(commit.id);
        let Some(&parent) = commit.parents.first().filter(|_| !is_past) else { return Ok(None) };
        let before = workspace.past(parent, &settings)?;
        let entries =
            repo.touches(&commit, changelog::PATH)?.then(|| workspace.history().entries(&before.tree));
        Ok(Some(Step { commit: Arc::new(commit), entries: entries.transpose()?, before }))
    };
    std::thread::scope(|scope| {
        let (loaded, steps) = mpsc::sync_channel::<Result<Step>>(AHEAD);
        scope.spawn(move || {
            repo.history(tip)
                .map_while(|commit| load(commit).transpose())
                .try_for_each(|step| loaded.send(step).ok())
        });
        walk.start()?;
        // The entries of a commit whose parent cannot be read count with the next one's, and so does its change.
        let mut entries = None;
        for step in steps {
            if walk.open.is_empty() && stop.is_none() {
                break;
            }
            let step = step?;
            progress(&step.commit, walk.open.len());
            walk.audit.commits += 1;
            entries = step.entries.or(entries);
            if step.before.config.unreadable.is_none() {
                walk.step(Step { entries: entries.take(), ..step })?;
            }
        }
        Ok(walk.audit)
    })
}

impl<'w> Walk<'w> {
    fn start(&mut self) -> Result<()> {
        self.open_all()?;
        self.audit.keys =
            self.open.iter().map(|open| &self.after.job(open.job).key).collect::<HashSet<_>>().len();
        // Keys that are not audited still show which files are shared.
        let mut others = self.after.default_jobs();
        others.dedup_by_key(|job| &self.after.job(*job).key);
        self.after.resolve(&others, None)?;
        for job in others {
            learn(&mut self.owners, self.after.job(job), &self.after.resolved(job).reach);
        }
        Ok(())
    }

    fn open_all(&mut self) -> Result<()> {
        let open: HashSet<_> = self.open.iter().map(|open| open.job).collect();
        let mut jobs = self.extent.jobs(&self.after);
        jobs.retain(|job| !open.contains(job));
        self.after.resolve(&jobs, None)?;
        for job in jobs {
            let reach = self.after.resolved(job).reach.clone();
            learn(&mut self.owners, self.after.job(job), &reach);
            self.open.push(Open { job, reach, is_current: true });
        }
        self.open.sort_by_key(|open| open.job);
        Ok(())
    }

    fn step(&mut self, Step { commit, before, entries }: Step<'w>) -> Result<()> {
        let marks =
            |entries: &[Arc<Entry>]| entries.iter().map(|entry| entry.mark.clone()).collect::<Vec<_>>();
        let paired = entries.as_ref().map(|earlier| changelog::pair(&marks(earlier), &marks(&self.entries)));
        let added =
            self.entries.iter().zip(paired.unwrap_or_default()).filter(|(_, earlier)| earlier.is_none());
        let change = Change {
            before: &before,
            after: &self.after,
            entries: added.map(|(entry, _)| &**entry).collect(),
        };

        let mut open = std::mem::take(&mut self.open);
        open.retain(|open| {
            let job = self.after.job(open.job);
            let declares =
                |entry: &&Entry| !entry.perf_neutral && !entry.append_only && entry.covers(job, false);
            let is_declared = change.entries.iter().any(declares);
            is_declared.then(|| self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone()));
            !is_declared
        });
        let (mut next, doubtful) = self.sift(open, &before)?;

        // Neither side could inherit from the other, so they need not wait for each other.
        let twins: Vec<_> =
            doubtful.iter().filter_map(|&job| before.counterpart(self.after.job(job))).collect();
        let (later, earlier) =
            rayon::join(|| self.after.resolve(&doubtful, None), || before.resolve(&twins, None));
        let effects = later.and(earlier).and_then(|()| change.effects(&doubtful, false))?;
        let mut by_key: BTreeMap<&Arc<str>, Vec<(JobRef, &Effect)>> = BTreeMap::new();
        for (&reference, effect) in doubtful.iter().zip(&effects) {
            let job = self.after.job(reference);
            if effect.declared {
                self.audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
            } else if let Some((twin, resolved)) = effect.earlier.zip(effect.before.as_ref()) {
                next.push(Open { job: twin, reach: resolved.reach.clone(), is_current: true });
                (effect.status == Status::Changed).then(|| learn(&mut self.owners, job, &resolved.reach));
            }
            if effect.is_undeclared() {
                by_key.entry(&job.key).or_default().push((reference, effect));
            }
        }
        let mut edits = Edits::new(&before.tree, &self.after.tree);
        for (key, effects) in by_key {
            self.audit.drifts.push(self.drift(&commit, key, &effects, &mut edits));
        }

        next.sort_by_key(|open| open.job);
        (self.after, self.open) = (before, next);
        entries.into_iter().for_each(|entries| self.entries = entries);
        if self.extent.since.is_some() { self.open_all() } else { Ok(()) }
    }

    /// The jobs that pass to `before` as they are, and those that must be analysed on both sides.
    fn sift(&self, open: Vec<Open>, before: &Snapshot) -> Result<(Vec<Open>, Vec<JobRef>)> {
        let after = &self.after;
        let (own, shared): (Vec<_>, Vec<_>) =
            after.tree.changed_paths(&before.tree)?.into_iter().partition(|path| self.is_own_file(path));
        let (mut own, mut shared) = (after.changes(&own), after.changes(&shared));
        let same_facts = after.has_facts_of(before);
        let (mut passed, mut doubtful, mut group) = (Vec::new(), Vec::new(), None);
        for Open { job: reference, reach, is_current } in open {
            let job = after.job(reference);
            let kind = (&job.key, job.scenario, job.kind, job.runner(), job.is_multinode());
            let is_first = group.is_none_or(|(last, _)| last != kind);
            if is_first {
                group = Some((kind, same_facts && before.setup(job)? == after.setup(job)?));
            }
            let stays = is_current
                && group.is_some_and(|(_, same_setup)| same_setup)
                && !reach.is_touched(&mut shared);
            let is_followed = is_first || self.extent.exhaustive;
            match after
                .twin_in(before, job)
                .filter(|_| (stays || !is_followed) && !reach.is_touched(&mut own))
            {
                Some(twin) => passed.push(Open { job: twin, reach, is_current: stays }),
                None => {
                    is_current.then(|| after.adopt(reference, reach)).transpose()?;
                    doubtful.push(reference);
                }
            }
        }
        Ok((passed, doubtful))
    }

    fn is_own_file(&self, path: &str) -> bool {
        self.owners.get(path).is_some_and(|owners| owners.len() == 1)
    }

    fn drift(
        &self,
        commit: &Arc<Commit>,
        key: &Arc<str>,
        effects: &[(JobRef, &Effect)],
        edits: &mut Edits,
    ) -> Drift {
        let is_own = |Difference { entry, .. }: &Difference| {
            matches!(entry.section, Section::Parameter | Section::Image)
                || entry.path().is_some_and(|path| self.is_own_file(path))
        };
        let mut causes: Vec<_> = effects
            .iter()
            .flat_map(|&(job, effect)| effect.causes().into_iter().map(move |cause| (job, cause)))
            .collect();
        causes.sort_by_key(|(_, cause)| !is_own(cause));
        let has_new = effects.iter().any(|(_, effect)| effect.status == Status::New);
        let first = causes.first().filter(|_| !has_new);
        let described = causes.iter().map(|(_, cause)| cause.to_string());
        let described: indexmap::IndexSet<_> =
            has_new.then(|| "new jobs".to_owned()).into_iter().chain(described).collect();
        Drift {
            commit: commit.clone(),
            key: key.clone(),
            jobs: effects.len(),
            own: has_new || first.is_some_and(|(_, cause)| is_own(cause)),
            causes: described.into_iter().collect(),
            edit: first
                .and_then(|&(job, cause)| edits.first(cause.entry.path()?, &self.after.resolved(job).reach)),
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
