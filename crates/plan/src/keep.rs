//! Which stored results `gc` may drop: those that it can prove no branch, work tree or stash would reuse.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::{Job, JobKind};
use ixbuild_core::manifest::Section;
use ixbuild_core::text::List;
use ixbuild_core::tree::{CommitId, Overlay, Tree};
use ixbuild_store::{
    Index, MeasurementId, Record, RecordName, RecordStatus, Scope, Store, Stored, Unreadable, short_hash,
};
use ixbuild_sweep::preset;

use ixbuild_observe::machine;
use ixbuild_sweep::snapshot::{Resolved, Workspace};
use ixbuild_validity::Revisions;
use ixbuild_validity::freshness::{FreshnessChecker, Valid, VerifyLevel};
use ixbuild_validity::stale::Stale;
use ixbuild_validity::steps::Sample;
use ixbuild_validity::upgrade;

/// All that one job would reuse: its samples and their processing, its build, and results that wait for that.
pub fn reused_by(freshness: &FreshnessChecker, job: &Job, resolved: &Resolved) -> Result<Vec<Valid>> {
    let mut found = freshness.valid_results(job, resolved, resolved.setup.task.repeat)?.unwrap_or_default();
    if found.first().is_none_or(Valid::is_behind) {
        found.extend(freshness.awaiting_build(job, resolved)?);
    }
    // A carried result may rest on what the builds in between gave.
    let is_carried = found.iter().any(|valid| !valid.carried.is_empty());
    let samples = found.iter().map(|valid| freshness.sample(job, resolved, valid));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    found.extend(samples.iter().flat_map(Sample::later_results).map(Valid::fresh));
    found.extend(freshness.built(job, resolved)?.as_ref().map(Valid::fresh));
    let builds =
        resolved.build.iter().filter(|_| is_carried).flat_map(|build| freshness.index.of_job(&build.job.id));
    found.extend(builds.map(Valid::fresh));
    Ok(found)
}

/// The results that a plan of every job would reuse: of both eval tiers, and trimmed or not.
pub fn reused(revisions: &Revisions, freshness: &FreshnessChecker) -> Result<Vec<Valid>> {
    let (head, mut found) = (&revisions.head, Vec::new());
    let jobs = head.jobs_of(|_| true);
    head.resolve(&jobs)?;
    let mut worker = Worker::new(&head.analyzer);
    for (job, resolved) in jobs.into_iter().map(|job| (head.job(job), head.resolved(job))) {
        let reused = reused_by(freshness, job, resolved)?;
        let has_result = reused.iter().any(|valid| valid.stored.name.job == short_hash(job.id.as_str()));
        found.extend(reused);
        if !has_result && job.kind == JobKind::Throughput && freshness.index.of_job(&job.id).next().is_some()
        {
            let mut rows = vec![job.params.clone()];
            preset::rows::trim(&mut rows, |row| Some(row));
            for trimmed in rows
                .into_iter()
                .filter(|row| *row != job.params)
                .map(|params| ixbuild_sweep::keys::with_params(job, params))
            {
                let resolved = head.resolve_other(&mut worker, &trimmed)?;
                found.extend(reused_by(freshness, &trimmed, &resolved)?);
            }
        }
    }
    Ok(found)
}

/// For each job with no valid result, the newest that would be one with the right files outside git: untracked,
/// ignored or converted on checkout, or the programs of another shell. Those come back with a `git switch`.
fn stale_only_outside_git(revisions: &Revisions, freshness: &FreshnessChecker) -> Result<Vec<Stored>> {
    let (head, mut found) = (&revisions.head, Vec::new());
    let mut changes = HashMap::new();
    for (job, resolved) in head.jobs_of(|_| true).into_iter().map(|job| (head.job(job), head.resolved(job))) {
        if !matches!(freshness.best_result(job, resolved)?, Err(Stale::InputsChanged { .. })) {
            continue;
        }
        let mut differs_only_outside_git = |stored: &Stored| {
            let (record, mut differences) =
                (stored.record().ok()?, freshness.differences(job, resolved, stored).ok()?);
            let count = differences.len();
            differences.retain(|difference| !difference.entry.section.is_of_host());
            differences.iter().all(|difference| difference.entry.section.is_file()).then_some(())?;
            if differences.is_empty() {
                return (count > 0).then_some(());
            }
            head.tree.commit()?;
            let commit = head.tree.repo()?.try_resolve(record.provenance.commit.as_ref()?)?;
            let (measured, changed) = changes
                .entry(commit)
                .or_insert_with(|| {
                    let measured = head.tree.at(commit).ok()?;
                    let changed = head.tree.changed_paths(&measured).ok()?;
                    Some((measured, changed.into_iter().collect::<HashSet<_>>()))
                })
                .as_ref()?;
            let is_edit = |path: &str| {
                changed.contains(path)
                    || record.provenance.dirty && measured.node(path).is_some_and(|node| !node.ignored)
            };
            (!differences.iter().filter_map(|difference| difference.entry.path()).any(is_edit)).then_some(())
        };
        let results =
            freshness.index.of_job(&job.id).filter(|stored| differs_only_outside_git(stored).is_some());
        found.extend(results.take(resolved.setup.task.repeat).cloned());
    }
    Ok(found)
}

/// Why a result stays, however old it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kept {
    Needed,
    /// It is needed, though it is behind wherever it is reused.
    Behind,
    /// It belongs to a scope, and the shared store is not known to have it.
    Unsent,
    /// This machine cannot tell whether anything would reuse it.
    Unjudged,
}

/// What the caller lets `gc` drop on top of what it can prove needless.
#[derive(Debug, Default)]
pub struct GcOverrides {
    pub unsent: bool,
    pub unjudged: bool,
    /// Names of the branches, work trees and stashes whose needs do not count.
    pub ignored: List,
}

/// A verdict on every result of one store. One that has come since is someone's current work.
pub struct Survey(HashMap<(Scope, RecordName), Option<Kept>>);

impl Survey {
    pub fn of(workspace: &Workspace, store: &Store, shared: bool, overrides: &GcOverrides) -> Result<Self> {
        // Each scope is judged on its own, since it may be read without the others.
        let mut indexes = Vec::new();
        for namespace in store.all_namespaces(shared)? {
            indexes.push(upgrade::index(workspace, store, Stored::list(&[namespace])?)?);
        }
        indexes.retain(|index| !index.all().is_empty());
        let mut needs = Needs { indexes: &indexes, ..Needs::default() };
        if !indexes.is_empty() {
            needs.add_clone(workspace, shared, &overrides.ignored)?;
        }
        let mut verdicts = HashMap::new();
        for index in &indexes {
            let scope = &index.all()[0].namespace.scope;
            let remote = store.namespaces(scope).into_iter().find(|namespace| !namespace.is_local);
            let sent: HashSet<_> = remote
                .map(|namespace| namespace.list(RecordStatus::Results))
                .transpose()?
                .into_iter()
                .flatten()
                .collect();
            for stored in index.all() {
                let key = (scope.clone(), stored.name);
                let kept = if let Some(&need) = needs.reused.get(&key) {
                    Some(need)
                } else if !overrides.unsent && *scope != Scope::Unscoped && !sent.contains(&stored.name) {
                    Some(Kept::Unsent)
                } else if !overrides.unjudged && needs.stale_outside_git.contains(&key) {
                    Some(Kept::Unjudged)
                } else {
                    needs.reason_to_keep(workspace, stored, overrides)?
                };
                verdicts.insert(key, kept);
            }
            // Only a result's record says what it replaced, so without it a replaced result that stays would count again.
            let is_kept = |stored: &&Stored| verdicts[&(scope.clone(), stored.name)].is_some();
            let (kept, others): (Vec<_>, Vec<_>) = index.all().iter().partition(is_kept);
            let kept: HashSet<_> = kept.iter().map(|stored| MeasurementId::from(&stored.name)).collect();
            for stored in others {
                if stored.record().is_ok_and(|record| record.replaces.iter().any(|id| kept.contains(id))) {
                    verdicts.insert((scope.clone(), stored.name), Some(Kept::Needed));
                }
            }
        }
        Ok(Self(verdicts))
    }

    pub fn kept(&self, scope: &Scope, name: &RecordName) -> Option<Kept> {
        self.0.get(&(scope.clone(), *name)).copied().unwrap_or(Some(Kept::Needed))
    }
}

#[derive(Default)]
struct Needs<'a> {
    indexes: &'a [Index],
    reused: HashMap<(Scope, RecordName), Kept>,
    /// Results that are stale on some branch only for reasons that git does not hold.
    stale_outside_git: HashSet<(Scope, RecordName)>,
    /// Keys with a fault or a blocked job, somewhere. Their results must outlast the typo.
    faulty: HashSet<Arc<str>>,
    /// The ids of points that are skipped somewhere, and will come back.
    skipped: HashSet<u64>,
}

impl Needs<'_> {
    /// Adds what each work tree, branch and stash would reuse. For a shared store, the remotes' branches count too.
    fn add_clone(&mut self, workspace: &Workspace, shared: bool, ignored: &List) -> Result<()> {
        self.add(workspace, workspace.tree.clone())?;
        let Some(repo) = workspace.tree.repo() else { return Ok(()) };
        let mut commits = repo.branches("refs/heads/")?;
        let base = repo.base_branches().collect::<Vec<_>>();
        commits.extend(
            repo.branches("refs/remotes/")?.into_iter().filter(|(_, tip)| shared || base.contains(tip)),
        );
        for tree in repo.work_trees()? {
            let name = tree.workspace.display().to_string().trim_end_matches('/').to_owned();
            commits.extend(tree.head.map(|head| (name.clone(), head)));
            if ignored.matches(&name) || tree.workspace == workspace.tree.folder() {
                continue;
            }
            if tree.is_away {
                return Err(cannot_judge(
                    &name,
                    &Error::input("that work tree is locked, and its folder is missing", ""),
                ));
            }
            if tree.workspace.is_dir() {
                let added =
                    workspace.sibling(&tree.workspace).and_then(|other| self.add(&other, other.tree.clone()));
                added.map_err(|error| cannot_judge(&name, &error))?;
            }
        }
        let mut seen = HashSet::new();
        for (name, commit) in
            commits.into_iter().filter(|(name, commit)| !ignored.matches(name) && seen.insert(*commit))
        {
            let added = workspace.tree.at(commit).and_then(|tree| self.add(workspace, Arc::new(tree)));
            added.map_err(|error| cannot_judge(&name, &error))?;
        }
        for (number, stash) in repo.stashes().into_iter().enumerate() {
            let name = format!("stash@{{{number}}}");
            if !ignored.matches(&name) {
                let added = stashed(workspace, stash).and_then(|tree| self.add(workspace, Arc::new(tree)));
                added.map_err(|error| cannot_judge(&name, &error))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, workspace: &Workspace, tree: Arc<Tree>) -> Result<()> {
        if !ixbuild_sweep::load::holds_sweep(&tree) {
            return tree.verify();
        }
        let revisions = Revisions::of(workspace, tree)?;
        for index in self.indexes {
            // A damaged result must not pass for the one that is needed, in place of a whole one.
            let verify_level =
                if index.all()[0].namespace.is_local { VerifyLevel::Local } else { VerifyLevel::Sizes };
            let freshness = revisions.freshness(index.clone(), verify_level);
            let key = |stored: Stored| (stored.namespace.scope.clone(), stored.name);
            for valid in reused(&revisions, &freshness)? {
                let need = if valid.is_behind() { Kept::Behind } else { Kept::Needed };
                self.reused
                    .entry(key(valid.stored))
                    .and_modify(|known| *known = need.min(*known))
                    .or_insert(need);
            }
            self.stale_outside_git
                .extend(stale_only_outside_git(&revisions, &freshness)?.into_iter().map(key));
        }
        let blocked = revisions
            .head
            .jobs_of(|_| true)
            .into_iter()
            .filter(|&job| !revisions.head.resolved(job).blockers.is_empty());
        self.faulty.extend(blocked.map(|job| revisions.head.job(job).key.clone()));
        self.skipped.extend(revisions.skipped(&[]).iter().map(|skipped| short_hash(skipped.job.id.as_str())));
        Ok(())
    }

    /// Why a result that no plan here would reuse stays all the same.
    fn reason_to_keep(
        &self,
        workspace: &Workspace,
        stored: &Stored,
        overrides: &GcOverrides,
    ) -> Result<Option<Kept>> {
        let verdict = stored.record().and_then(|record| {
            if self.faulty.contains(record.key.as_str()) || self.skipped.contains(&stored.name.job) {
                return Ok(Some(Kept::Needed));
            }
            Ok((!overrides.unjudged && is_foreign(workspace, stored, &record)?).then_some(Kept::Unjudged))
        });
        match verdict {
            Ok(verdict) => Ok(verdict),
            Err(Unreadable::Damaged(_)) => Ok((!overrides.unjudged).then_some(Kept::Unjudged)),
            Err(Unreadable::Failed(error)) => Err(error),
        }
    }
}

/// Whether a result could be valid somewhere that this machine cannot see: on other hardware, in another
/// workspace, with an input that is missing here or, in a shared store, on a branch that this clone lacks.
fn is_foreign(workspace: &Workspace, stored: &Stored, record: &Record) -> Result<bool, Unreadable> {
    let (tree, namespace) = (&workspace.tree, &stored.namespace);
    let manifest = namespace.manifest(record)?;
    let kept: HashSet<_> = namespace.sources(record)?.into_iter().map(|file| file.path).collect();
    let mut inputs = manifest
        .files
        .entries()
        .iter()
        .filter(|entry| entry.section != Section::Absent)
        .filter_map(|entry| entry.path());
    let commit = record
        .provenance
        .commit
        .as_ref()
        .zip(tree.repo())
        .and_then(|(commit, repo)| repo.try_resolve(commit));
    let measured = commit.map(|commit| tree.at(commit)).transpose()?;
    let is_here = |path: &str| {
        kept.contains(path) || measured.iter().chain([&**tree]).any(|tree| tree.node(path).is_some())
    };
    let prefix = tree.repo().map_or("", |repo| repo.prefix());
    Ok(stored.fingerprint().is_none()
        || manifest.setup.entries().iter().any(machine::contradicts)
        || !inputs.all(is_here)
        || !namespace.is_local
            && (commit.is_none()
                || namespace.circumstances(record)?.is_some_and(|then| then.workspace != prefix)))
}

/// A stash's tracked files with the untracked ones, which its third parent holds.
fn stashed(workspace: &Workspace, stash: CommitId) -> Result<Tree> {
    let tree = workspace.tree.at(stash)?;
    let Some(&untracked) = workspace.repo("a stash")?.commit(stash)?.parents.get(2) else { return Ok(tree) };
    let untracked = workspace.tree.at(untracked)?;
    Ok(tree.with(
        &untracked.files().iter().map(|node| (node.path.clone(), Some(node.clone()))).collect::<Overlay>(),
    ))
}

fn cannot_judge(name: &str, error: &Error) -> Error {
    let hint =
        format!("mend it, or pass `--ignore {}`; nothing was dropped", ixbuild_core::text::shell_word(name));
    Diagnostic::new(format!("cannot tell which results `{name}` needs: {error}")).hint(hint).into()
}
