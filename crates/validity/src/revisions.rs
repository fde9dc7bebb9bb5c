//! The trees and the changelog entries that a command looks at.

use std::sync::Arc;

use ixbuild_config::changelog::{self, Changelog, Entry};
use ixbuild_config::load_changelog;
use ixbuild_core::diagnostic::{Diagnostic, Rule};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::text::{sign, wildcard};
use ixbuild_core::tree::Tree;
use ixbuild_store::{Index, Store, Stored};

use crate::change::Change;
use crate::decisions::{Decisions, Pending};
use crate::diff::SweepDiff;
use crate::freshness::{FreshnessChecker, VerifyLevel};
use crate::ledger::Unseen;
use crate::upgrade;
use ixbuild_sweep::keys::Skipped;
use ixbuild_sweep::load;
use ixbuild_sweep::snapshot::{JobRef, Snapshot, Workspace};

/// The trees that a command looks at.
pub struct Revisions<'w> {
    pub head: Snapshot<'w>,
    pub changelog: Changelog,
    pub base: Option<Base<'w>>,
    /// The head is on the base branch, so each new entry's change is the commit that added it.
    pub has_landed: bool,
}

/// The merge base of the head with the revision that the caller named.
pub struct Base<'w> {
    pub revision: String,
    pub snapshot: Snapshot<'w>,
    pub changelog: Changelog,
    /// The positions of the head's entries that the base lacks.
    pub new_entries: Vec<usize>,
    /// For a base from before the sweep existed: its files with the head's configs.
    pub with_todays_configs: Option<Snapshot<'w>>,
    /// The scripts of the head that such a base gets too, since it lacks them.
    pub lent: Vec<String>,
}

impl<'w> Base<'w> {
    /// The base as its results are measured and compared.
    pub fn measurable(&self) -> &Snapshot<'w> {
        self.with_todays_configs.as_ref().unwrap_or(&self.snapshot)
    }

    /// Judges results as they stood before the change, on [`Base::measurable`].
    pub fn freshness(&self, index: Index) -> FreshnessChecker<'_> {
        let base = self.measurable();
        FreshnessChecker::new(
            Decisions::new(base, &self.changelog.entries, Some(base), index),
            None,
            VerifyLevel::Quick,
        )
    }
}

impl<'w> Revisions<'w> {
    pub fn open(workspace: &'w Workspace, base: Option<&str>, head: Option<&str>) -> Result<Self> {
        let head_commit = head.map(|revision| workspace.repo("--head")?.resolve(revision)).transpose()?;
        let merge_base = |revision: &str| {
            let repo = workspace.repo("--base")?;
            let (base, head) =
                (repo.resolve(revision)?, head_commit.map_or_else(|| repo.resolve("HEAD"), Ok)?);
            repo.merge_base(base, head)?.ok_or_else(|| {
                Error::input(
                    format!("`{revision}` shares no history with the head"),
                    "name a branch that this one started from",
                )
            })
        };
        let base_commit = base.map(merge_base).transpose()?;
        let tree = match head_commit {
            Some(commit) => {
                let tree = workspace.tree.at(commit)?;
                Arc::new(load::with_configs_of(&tree, &workspace.tree).unwrap_or(tree))
            }
            None => workspace.tree.clone(),
        };
        let Self { head, changelog, .. } = Self::of(workspace, tree)?;
        let base = base.zip(base_commit).map(|(revision, commit)| {
            let snapshot = workspace.base(commit, &head.config)?;
            let earlier = load_changelog(&snapshot.tree, true)?;
            let (then, today) = (snapshot.tree.hiding(&[]), head.tree.hiding(&[]));
            let completed = load::with_configs_of(&then, &today);
            let lent = if completed.is_some() { head.scripts_lacking_in(&then)? } else { Vec::new() };
            let completed = completed.map(|tree| load::with_paths_of(&tree, &today, &lent));
            Ok::<_, Error>(Base {
                revision: revision.to_owned(),
                new_entries: changelog.added_since(&earlier.entry_ids()),
                changelog: earlier,
                with_todays_configs: completed.map(|tree| workspace.present(Arc::new(tree))).transpose()?,
                snapshot,
                lent,
            })
        });
        Ok(Self { base: base.transpose()?, head, changelog, has_landed: false })
    }

    /// One tree, with no base.
    pub fn of(workspace: &'w Workspace, tree: Arc<Tree>) -> Result<Self> {
        let (head, changelog) = rayon::join(
            || workspace.present(tree.clone()),
            || {
                // It is needed next, and loads while the configs do.
                workspace.memo();
                load_changelog(&tree, false)
            },
        );
        Ok(Self { head: head?, changelog: changelog?, base: None, has_landed: false })
    }

    /// The results that the store's scope can read.
    pub fn index(&self, store: &Store) -> Result<Index> {
        upgrade::index(self.head.workspace, store, Stored::list(&store.readable())?)
    }

    /// Whether a change must declare its jobs. It need not where neither side has a changelog.
    pub fn has_changelog(&self) -> bool {
        let mut sides = self.base.iter().map(|base| &base.snapshot).chain([&self.head]);
        sides.any(|side| side.config.files.iter().any(|file| file == changelog::PATH))
    }

    pub fn new_entries(&self) -> Vec<&Entry> {
        self.base
            .iter()
            .flat_map(|base| &base.new_entries)
            .map(|&index| &self.changelog.entries[index])
            .collect()
    }

    /// The new entries or, with no base given, those that the base branch lacks. Only they can still be mended.
    pub fn open_entries(&self) -> Vec<&Entry> {
        let landed = || {
            let (tree, repo) = (&self.head.tree, self.head.tree.repo()?);
            let head = tree.commit().or_else(|| repo.head().ok()?)?;
            let base = tree.at(repo.merge_base(head, repo.default_base()?).ok()??).ok()?;
            let is_same = base.read(changelog::PATH).ok()? == tree.read(changelog::PATH).ok()?;
            (!is_same).then(|| load_changelog(&base, true).ok()).flatten()
        };
        if self.base.is_some() {
            return self.new_entries();
        }
        let added = landed().map(|landed| self.changelog.added_since(&landed.entry_ids()));
        added.into_iter().flatten().map(|index| &self.changelog.entries[index]).collect()
    }

    /// The change from the base to the head, as it will be once it has landed.
    pub fn change<'a>(&'a self, results: &'a Index) -> Option<Change<'a>> {
        self.change_from(&self.base.as_ref()?.snapshot, results)
    }

    /// As [`Revisions::change`], from another snapshot of the base.
    pub fn change_from<'a>(&'a self, before: &'a Snapshot<'a>, results: &'a Index) -> Option<Change<'a>> {
        let unseen = Unseen { entries: self.base.as_ref()?.new_entries.clone(), ..Unseen::default() };
        let pending = if self.has_landed { Pending::Landed } else { Pending::Squashed };
        let decisions =
            self.decisions(results.clone()).after_landing(pending, self.head.config.settings.defer_landed.0);
        Some(Change::new(SweepDiff::new(before, &self.head, results), decisions, unseen))
    }

    /// What is wrong with these entries, a name that stands for no key included.
    pub fn faults_of(&self, entries: &[&Entry]) -> Vec<Diagnostic> {
        let mut faults: Vec<_> = entries.iter().flat_map(|entry| &entry.faults).cloned().collect();
        let known = || self.head.config.key_names();
        let had = |name: &str| {
            self.base.as_ref().map(|base| base.snapshot.config.key_names().any(|key| wildcard(name, key)))
        };
        for (name, span) in entries.iter().filter(|entry| entry.retired).flat_map(|entry| &entry.names) {
            let (why, hint) = match had(name) {
                _ if known().any(|key| wildcard(name, key)) => {
                    ("is still a key", "remove it from its master config")
                }
                Some(false) => ("was no key before this change", "name the keys that the change removes"),
                _ => continue,
            };
            let diagnostic = Diagnostic::new(format!("a new entry retires `{name}`, which {why}")).hint(hint);
            faults.push(diagnostic.at(span.clone()).under(Rule::UnknownKey));
        }
        for (name, span) in entries
            .iter()
            .filter(|entry| !entry.retired)
            .flat_map(|entry| &entry.names)
            .map(|(name, span)| (sign(name).0, span))
            .filter(|(name, _)| !known().any(|key| wildcard(name, key)))
        {
            let diagnostic = match had(name) == Some(true) {
                true => Diagnostic::new(format!("a new entry names `{name}`, which this change removed"))
                    .hint("drop it from the entry, or name it in one with `retired: true`"),
                false => Diagnostic::new(format!("a new entry names `{name}`, which is no key")).suggest(
                    name,
                    known(),
                    "`ixbuild plan` lists the keys",
                ),
            };
            faults.push(diagnostic.at(span.clone()).under(Rule::UnknownKey));
        }
        faults
    }

    pub fn decisions(&self, index: Index) -> Decisions<'_> {
        let base = self.base.as_ref().filter(|_| !self.has_landed).map(|base| &base.snapshot);
        Decisions::new(&self.head, &self.changelog.entries, base, index)
    }

    pub fn freshness(&self, index: Index, verify_level: VerifyLevel) -> FreshnessChecker<'_> {
        FreshnessChecker::new(self.decisions(index), self.head.config.settings.max_age(), verify_level)
    }

    /// Judges results as if the change had landed, with all of its undeclared edits deferred.
    pub fn freshness_once_deferred(&self, index: Index) -> FreshnessChecker<'_> {
        let decisions = self.decisions(index).after_landing(Pending::Squashed, true);
        FreshnessChecker::new(decisions, self.head.config.settings.max_age(), VerifyLevel::Quick)
    }

    /// The skipped points that these names stand for; all of them if there are no names.
    pub fn skipped(&self, names: &[String]) -> Vec<&Skipped> {
        let is_named =
            |job: &Job| names.iter().any(|name| job.id.is_named(&job.key, name.trim_end_matches('/')));
        let all = self.head.config.keys.iter().flat_map(|key| key.skipped());
        all.filter(|skipped| skipped.job.is_selected(false) && (names.is_empty() || is_named(&skipped.job)))
            .collect()
    }

    /// The jobs that keys, job ids and globs stand for, of both eval tiers; all of them if there are no names.
    pub fn named(&self, names: &[String]) -> Result<Vec<JobRef>> {
        let head = &self.head;
        if names.is_empty() {
            return Ok(head.jobs_of(|_| true));
        }
        let mut jobs = std::collections::BTreeSet::new();
        for name in names.iter().map(|name| name.trim_end_matches('/')) {
            let key_part = name.split('/').next().unwrap_or(name);
            let may_hold = |key: &str| {
                name.contains(['*', '?']) || key == name || ixbuild_core::text::slug(key) == key_part
            };
            let candidates = head.jobs_of(may_hold);
            let is_named = |&job: &JobRef| head.job(job).id.is_named(&head.job(job).key, name);
            let found: Vec<_> = candidates.iter().copied().filter(is_named).collect();
            if found.is_empty()
                && head.config.key(name).is_none()
                && self.skipped(&[name.to_owned()]).is_empty()
            {
                let known =
                    head.config.key_names().chain(candidates.iter().map(|&job| head.job(job).id.as_str()));
                return Err(Diagnostic::new(format!("no key or job matches `{name}`"))
                    .suggest(name, known, "`ixbuild plan --each` lists them")
                    .into());
            }
            jobs.extend(found);
        }
        Ok(jobs.into_iter().collect())
    }
}
