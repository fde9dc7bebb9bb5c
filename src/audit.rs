//! Which published results no longer match their inputs, from git history and the changelog alone.
//!
//! The walk goes back along first parents. A job leaves it at the commit that last declared it or that added
//! it, so each step analyses only the jobs that are still in doubt and that the commit's files can reach.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::config::load_changelog;
use crate::error::{Error, Result};
use crate::job::JobKind;
use crate::manifest::{Difference, Section};
use crate::plan::change::{Change, Effect, Status};
use crate::snapshot::{JobRef, Snapshot, Workspace};
use crate::tree::{Commit, CommitId};

/// What one commit did to one key, with no entry to declare or waive it.
#[derive(Debug)]
pub struct Drift {
    pub commit: Arc<Commit>,
    pub key: Arc<str>,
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
}

/// `progress` is told each commit, and how many jobs are still followed.
pub fn audit(
    workspace: &Workspace,
    tip: CommitId,
    extent: &Extent,
    mut progress: impl FnMut(&Commit, usize),
) -> Result<Audit> {
    let repo = workspace.repo("audit")?;
    let stop = extent
        .since
        .map(|since| {
            repo.merge_base(since, tip)?
                .ok_or_else(|| Error::input("--since shares no history with the head", "name an ancestor"))
        })
        .transpose()?;
    let mut after = workspace.present(Some(tip))?;
    let settings = after.config.settings.clone();
    let chosen = |snapshot: &Snapshot| {
        let mut jobs = snapshot.jobs_of(|key| {
            extent.keys.is_empty() || extent.keys.iter().any(|name| crate::text::wildcard(name, key))
        });
        jobs.retain(|&job| {
            snapshot.job(job).is_selected(false)
                && (extent.evals || snapshot.job(job).kind == JobKind::Throughput)
        });
        jobs
    };
    let mut open = chosen(&after);
    let mut audit = Audit {
        keys: open.iter().map(|&job| &after.job(job).key).collect::<HashSet<_>>().len(),
        ..Audit::default()
    };
    let mut log = load_changelog(&after.tree, true)?;
    let mut sharing = Sharing::default();

    for commit in repo.history(tip) {
        let commit = Arc::new(commit?);
        // `--since` may name a commit of a merged branch, which the first parents pass by.
        let is_past = match stop {
            Some(stop) => commit.id == stop || repo.merge_base(commit.id, stop)? == Some(commit.id),
            None => open.is_empty(),
        };
        let (false, Some(&parent)) = (is_past, commit.parents.first()) else { break };
        progress(&commit, open.len());
        audit.commits += 1;
        let before = workspace.past(parent, &settings)?;
        let earlier = repo
            .touches(&commit, crate::config::changelog::PATH)?
            .then(|| load_changelog(&before.tree, true))
            .transpose()?;
        let added = earlier.as_ref().map(|earlier| log.added_since(&earlier.marks())).unwrap_or_default();
        let change = Change {
            before: &before,
            after: &after,
            entries: added.iter().map(|&index| &log.entries[index]).collect(),
        };

        let effects = change.effects(&open, false)?;
        let mut by_key: BTreeMap<&Arc<str>, Vec<&Effect>> = BTreeMap::new();
        let mut next = Vec::new();
        for (&reference, effect) in open.iter().zip(&effects) {
            let job = after.job(reference);
            if effect.declared {
                audit.declared.entry(job.key.clone()).or_insert_with(|| commit.clone());
            } else if effect.is_undeclared() && before.config.unreadable.is_none() {
                by_key.entry(&job.key).or_default().push(effect);
            }
            next.extend(effect.earlier.filter(|_| !effect.declared));
        }
        if !by_key.is_empty() || audit.commits == 1 {
            sharing.learn(&after, &open);
        }
        audit.drifts.extend(by_key.into_iter().map(|(key, effects)| sharing.drift(&commit, key, &effects)));

        // A commit whose configs cannot be read is passed over, and its change counts with the next one's.
        if before.config.unreadable.is_none() {
            open = if stop.is_some() { chosen(&before) } else { next };
            (after, log) = (before, earlier.unwrap_or(log));
        }
    }
    Ok(audit)
}

/// For each file, the models (or, without one, the keys) that are known to reach it.
#[derive(Default)]
struct Sharing(HashMap<String, BTreeSet<String>>);

impl Sharing {
    fn learn(&mut self, snapshot: &Snapshot, jobs: &[JobRef]) {
        let mut seen = HashSet::new();
        for &reference in jobs.iter().filter(|&&job| seen.insert(Arc::as_ptr(&snapshot.resolved(job).reach)))
        {
            let job = snapshot.job(reference);
            let owner = job.params.get("model-prefix").and_then(|model| model.as_str()).unwrap_or(&job.key);
            for path in snapshot.resolved(reference).reach.inputs() {
                self.0.entry(path.to_owned()).or_default().insert(owner.to_owned());
            }
        }
    }

    fn is_own(&self, difference: &Difference) -> bool {
        match (difference.entry.section, difference.entry.path()) {
            (Section::Parameter | Section::Image, _) => true,
            (_, path) => path.and_then(|path| self.0.get(path)).is_some_and(|owners| owners.len() == 1),
        }
    }

    fn drift(&self, commit: &Arc<Commit>, key: &Arc<str>, effects: &[&Effect]) -> Drift {
        let mut causes: Vec<_> = effects
            .iter()
            .flat_map(|effect| effect.causes())
            .map(|cause| (!self.is_own(cause), cause.to_string()))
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
