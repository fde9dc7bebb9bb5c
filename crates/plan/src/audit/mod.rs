//! Which published results no longer match their inputs, from git history and the changelog alone.
//!
//! The walk goes back along first parents, and a job leaves it at the commit that last declared or added it.
//! A job is analysed at a commit that changes its row or its own files. Shared code changes far more often,
//! so unless the audit is exhaustive, one job stands for its key and scenario there.

mod auditor;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use indexmap::IndexMap;
use ixbuild_config::changelog::{self, Entry};
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::JobKind;
use ixbuild_core::limits;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::{Commit, CommitId, Tree};

use self::auditor::{Auditor, Owners};
use crate::explain::LineEdit;
use ixbuild_sweep::snapshot::{JobRef, Snapshot, Workspace};

/// Commits that are read ahead of the one in hand.
const AHEAD: usize = 32;
/// How many commits before an entry are searched for the start of the edits that it pins.
const MOST_PINNED_COMMITS: usize = 50;

/// What one commit did to one key, with no entry to declare or waive it.
#[derive(Debug, serde::Serialize)]
pub struct Drift {
    pub key: Arc<str>,
    pub commit: Arc<Commit>,
    /// How many commits lie between it and the head.
    #[serde(skip)]
    age: usize,
    /// Of those that were analysed.
    pub jobs: usize,
    /// It touched the key's own row, script or recipe, and not only shared code.
    pub own: bool,
    /// An entry or `defer-landed` defers it, so that the key's results are behind and not stale.
    pub deferred: bool,
    /// The key's own come first.
    pub causes: Vec<String>,
    /// For a first cause in a file: the first edit of it that a job reaches.
    pub edit: Option<LineEdit>,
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

impl Audit {
    /// The drifts by commit, or else by key. Those in a key's own files come first, and so do the keys with any.
    pub fn grouped(&self, by_commit: bool) -> IndexMap<String, Vec<&Drift>> {
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for drift in &self.drifts {
            let name = if by_commit { drift.commit.to_string() } else { drift.key.to_string() };
            groups.entry(name).or_default().push(drift);
        }
        groups.values_mut().for_each(|drifts| drifts.sort_by_key(|drift| !drift.own));
        if !by_commit {
            groups.sort_by_key(|key, drifts| (!drifts[0].own, key.clone()));
        }
        groups
    }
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

/// A commit: the trees on both sides of it, and the entries that it added.
struct CommitDiff<'w> {
    commit: Arc<Commit>,
    age: usize,
    before: Arc<Snapshot<'w>>,
    after: Arc<Snapshot<'w>>,
    /// The later changelog, and the positions there of the entries that the commit added.
    changelog: Vec<Arc<Entry>>,
    added: Vec<usize>,
    changed: Vec<Arc<str>>,
}

/// `progress` is told each commit, and how many jobs are still followed.
pub fn audit(
    workspace: &Workspace,
    tip: CommitId,
    extent: &Extent,
    mut progress: impl FnMut(&Commit, usize),
) -> Result<Audit> {
    let head = Arc::new(workspace.present(Arc::new(workspace.tree.at(tip)?))?);
    let jobs = extent.jobs(&head);
    progress(&workspace.repo("audit")?.commit(tip)?, jobs.len());
    let owners = Owners::of(&head, &jobs)?;
    let keys = jobs.iter().map(|&job| &head.job(job).key).collect::<HashSet<_>>().len();
    let (mut audit, open) = (Audit { keys, ..Audit::default() }, [(); 2].map(|()| AtomicUsize::new(0)));
    std::thread::scope(|scope| {
        // The two kinds of job share little code. Followed apart, one keeps the cores busy while the other waits.
        let (mut senders, mut auditors) = (Vec::new(), Vec::new());
        for (multinode, open) in [false, true].into_iter().zip(&open) {
            let (sender, steps) = mpsc::sync_channel::<Arc<CommitDiff>>(AHEAD);
            let auditor = Auditor::new(extent, multinode, owners.clone(), &head)?;
            let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES);
            let follow = move || auditor.follow(steps, |count| open.store(count, Ordering::Relaxed));
            auditors.push(thread.spawn_scoped(scope, follow).context(|| "cannot start a thread".to_owned())?);
            senders.push(sender);
        }
        let open_jobs = || open.iter().map(|count| count.load(Ordering::Relaxed)).sum();
        let read = each_step(head.clone(), tip, extent.since, move |step| {
            progress(&step.commit, open_jobs());
            let step = Arc::new(step);
            senders.retain(|sender| sender.send(step.clone()).is_ok());
            !senders.is_empty()
        });
        for auditor in auditors {
            let (found, is_cut_short) = auditor.join().expect("a walk does not panic")?;
            // Reading runs ahead, and may fail at a commit that no job needs.
            if is_cut_short {
                read.clone()?;
            }
            audit.drifts.extend(found.drifts);
            audit.declared.extend(found.declared);
            audit.commits = audit.commits.max(found.commits);
        }
        let entries = workspace.history().entries(&head.tree.hiding(&[]))?;
        let is_waived =
            |drift: &Drift| entries.iter().any(|entry| entry.waives_commit(drift.commit.id, &drift.key));
        audit.drifts.retain(|drift| !(drift.deferred && is_waived(drift)));
        audit.drifts.sort_by(|one, other| (one.age, &one.key).cmp(&(other.age, &other.key)));
        Ok(audit)
    })
}

/// Reads the first-parent history, newest first, for as long as `take` wants more.
fn each_step<'w>(
    mut after: Arc<Snapshot<'w>>,
    tip: CommitId,
    since: Option<CommitId>,
    mut take: impl FnMut(CommitDiff<'w>) -> bool,
) -> Result<()> {
    let (workspace, settings) = (after.workspace, after.config.settings.clone());
    let repo = workspace.repo("audit")?;
    let unrelated = || Error::input("--since shares no history with the head", "name an ancestor");
    let stop = since.map(|since| repo.merge_base(since, tip)?.ok_or_else(unrelated)).transpose()?;
    let entry_ids =
        |entries: &[Arc<Entry>]| entries.iter().map(|entry| entry.entry_id.clone()).collect::<Vec<_>>();
    let (mut later, mut has_other_entries) = (workspace.history().entries(&after.tree)?, false);
    let mut first_of_several = None;
    for (age, commit) in repo.history(tip).enumerate() {
        let commit = Arc::new(commit?);
        // `--since` may name a commit of a merged branch, which the first parents pass by.
        let is_past =
            stop.map(|stop| repo.merge_base(commit.id, stop)).transpose()?.flatten() == Some(commit.id);
        let Some(&parent) = commit.parents.first().filter(|_| !is_past) else { break };
        let before = Arc::new(workspace.past(parent, &settings)?);
        has_other_entries |= repo.touches(&commit, changelog::PATH)?;
        // A commit whose parent cannot be read counts with the next one, entries and all.
        if before.config.unreadable.is_some() {
            continue;
        }
        let (mut earlier, mut paired) = (later.clone(), Vec::new());
        if has_other_entries {
            earlier = workspace.history().entries(&before.tree)?;
            paired = changelog::pair(&entry_ids(&earlier), &entry_ids(&later));
        }
        let positions: Vec<_> = (0..paired.len()).filter(|&position| paired[position].is_none()).collect();
        let entries: Vec<_> = positions.iter().map(|&position| later[position].clone()).collect();
        // After a rebase or a fast-forward, the commits that made the edits which an entry covers count with it.
        if stop != Some(parent) && has_pinned_edits_earlier(&entries, &before.tree)? {
            first_of_several.get_or_insert((commit, age));
            continue;
        }
        let (commit, age) = first_of_several.take().unwrap_or((commit, age));
        let changelog = std::mem::replace(&mut later, earlier);
        has_other_entries = false;
        let changed = after.tree.changed_paths(&before.tree)?;
        let after = std::mem::replace(&mut after, before.clone());
        if !take(CommitDiff { commit, age, before, after, changelog, added: positions, changed }) {
            break;
        }
    }
    Ok(())
}

/// Whether some edit that these entries pin was begun in the commits that lead up to `tree` with no entry of their own.
fn has_pinned_edits_earlier(entries: &[Arc<Entry>], tree: &Tree) -> Result<bool> {
    let Some((repo, commit)) = tree.repo().zip(tree.commit()) else { return Ok(false) };
    for pin in entries.iter().flat_map(|entry| &entry.pins).filter(|pin| !pin.is_outside()) {
        let id = |tree: &Tree| tree.content_id(&pin.path, &tree.version(&pin.path));
        if id(tree)? == pin.before {
            continue;
        }
        for commit in repo.history(commit).take(MOST_PINNED_COMMITS).map_while(Result::ok) {
            let Some(&parent) = commit.parents.first() else { break };
            if repo.touches(&commit, changelog::PATH)? {
                break;
            }
            if id(&tree.at(parent)?)? == pin.before {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
