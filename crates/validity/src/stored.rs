//! Turns a stored result into evidence for the judge. As little of it is read as the question allows, since each read of
//! a shared store is a request.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::{Cover, EntryId, Pin};
use ixbuild_config::runners::family;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job, Step};
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{self, Difference, Fingerprint, Manifest, ManifestEntry, Part, Section};
use ixbuild_core::tree::{CommitId, Tree, content_id};
use ixbuild_store::{Loaded, RecordName, Stored, Unreadable, short_hash};
use ixbuild_sweep::snapshot::Resolved;
use rayon::prelude::*;

use crate::decisions::Replayable;
use crate::freshness::FreshnessChecker;
use crate::judge::{Evidence, Inputs, Origin, Verdict};
use crate::ledger::{Depth, Unseen};
use crate::reads::{self, Steps};
use crate::replay::Subject;
use crate::upgrade::{Parts, StoredInputs};

/// What has been read of stored results so far.
#[derive(Default)]
pub(crate) struct Records {
    parts: Parts,
    inputs: Cache<(RecordName, bool), Rc<StoredInputs>>,
    /// By the digest of the entries that a result has seen.
    unseen: Cache<Digest, Rc<Unseen>>,
    todays_entries: OnceCell<Digest>,
    /// For each set of parameters, the hashes of the job ids that results have under it.
    aliases: OnceCell<HashMap<Digest, Vec<u64>>>,
}

/// Damage is a miss. A store that does not answer stays an error.
pub(crate) fn unless_damaged<T>(loaded: Loaded<T>) -> Result<Option<T>> {
    match loaded {
        Ok(value) => Ok(Some(value)),
        Err(Unreadable::Damaged(_)) => Ok(None),
        Err(Unreadable::Failed(error)) => Err(error),
    }
}

/// The pin that a waiver would need for this difference, if it is in a file outside the repository.
pub fn outside_pin(Difference { entry, was, now }: &Difference) -> Option<Pin> {
    let id = |value: &Option<Arc<str>>| {
        value.as_ref().map_or("none".to_owned(), |value| content_id(Digest::of(&**value), false))
    };
    let is_outside_file = entry.section.is_of_host() && entry.name.starts_with('/');
    is_outside_file.then(|| Pin { path: entry.name.to_string(), before: id(was), after: id(now) })
}

impl FreshnessChecker<'_> {
    pub fn stored_inputs(&self, stored: &Stored) -> Loaded<Rc<StoredInputs>> {
        let read =
            || StoredInputs::read(&stored.namespace, stored.record()?, &self.records.parts).map(Rc::new);
        self.records.inputs.get((stored.name, stored.namespace.is_local), read)
    }

    /// A result's manifest by this release's rules.
    pub(crate) fn manifest_of(&self, stored: &Stored) -> Loaded<Manifest> {
        match &stored.derivation {
            Some(derivation) => derivation.manifest(),
            None => Ok(self.stored_inputs(stored)?.manifest.clone()),
        }
    }

    /// Reads these results in parallel. One that cannot be read fails again when it is asked for.
    pub(crate) fn read_ahead(&self, results: &[&Stored]) {
        let parts = &self.records.parts;
        let read = |stored: &&Stored| StoredInputs::read(&stored.namespace, stored.record()?, parts);
        for (stored, inputs) in results.iter().zip(results.par_iter().map(read).collect::<Vec<_>>()) {
            _ = self.records.inputs.get((stored.name, stored.namespace.is_local), || inputs.map(Rc::new));
        }
    }

    pub fn unseen(&self, stored: &Stored) -> Loaded<Rc<Unseen>> {
        let ledger = &self.decisions.ledger;
        let digest =
            || Digest::of(serde_json::to_vec(&ledger.entry_ids()).expect("entry ids are plain data"));
        self.records.unseen.get(stored.name.seen, || {
            if stored.name.seen == *self.records.todays_entries.get_or_init(digest) {
                return Ok(Rc::default());
            }
            Ok(Rc::new(ledger.unseen_by(&stored.namespace.json::<Vec<EntryId>>(stored.name.seen)?)))
        })
    }

    fn has_builds(&self) -> bool {
        self.head.config.settings.builds().next().is_some()
    }

    fn may_be_carried(&self, stored: &Stored) -> bool {
        self.head.tree.repo().is_some()
            && self.unseen(stored).is_ok_and(|unseen| self.decisions.ledger.may_carry(&unseen))
    }

    /// Whether a result with other inputs than a job's is worth reading, going by its name. Beside one that a decision
    /// carries, an import may have been built alike, and a label may only have lost nodes.
    pub(crate) fn is_worth_replaying(&self, job: &Job, stored: &Stored) -> bool {
        stored.fingerprint().is_some()
            && (!stored.name.is_observed && self.has_builds()
                || !self.head.config.runners.nodes(job.runner()).is_empty()
                || self.may_be_carried(stored))
    }

    /// The job's results under any id that it has had, newest first.
    pub fn results_of(&self, job: &Job, resolved: &Resolved) -> Vec<&Stored> {
        let index = &self.index;
        let mut results =
            Vec::from_iter(index.of_job(&job.id).chain(index.with_fingerprint(resolved.fingerprint)));
        let aliases = self.records.aliases.get_or_init(|| self.aliases());
        if !aliases.is_empty() {
            results.extend(
                aliases.get(&job.identity()).into_iter().flatten().flat_map(|&id| index.of_job_hash(id)),
            );
        }
        results.sort_by_key(|stored| stored.order());
        results.dedup_by_key(|stored| std::ptr::from_ref(*stored));
        results
    }

    /// A job's id changes with its key's name, and two keys may hold the same job. Only a record has the parameters of an id
    /// that is gone.
    fn aliases(&self) -> HashMap<Digest, Vec<u64>> {
        let (head, ledger, mut seen) = (self.head, &self.decisions.ledger, HashSet::new());
        let has_decisions =
            ledger.newest_deferred.is_some() || ledger.entries.iter().any(|entry| entry.cover.is_some());
        let may_count = |stored: &&Stored| self.has_builds() || has_decisions && self.may_be_carried(stored);
        let mut newest = Vec::from_iter(self.index.all().iter().filter(may_count));
        newest.retain(|stored| seen.insert(stored.name.job));
        let jobs = head.jobs_of(|_| !newest.is_empty()).into_iter().map(|job| head.job(job));
        let today: HashMap<_, _> = jobs.map(|job| (short_hash(job.id.as_str()), job)).collect();
        let processed: HashSet<_> =
            today.values().map(|job| short_hash(job.id.of_step(Step::Process).as_str())).collect();
        newest.retain(|stored| !processed.contains(&stored.name.job));
        let identity = |stored: &&Stored| {
            let recorded = || Some(job::digest_of(&stored.record().ok()?.params, &[]));
            Some((today.get(&stored.name.job).map(|job| job.identity()).or_else(recorded)?, stored.name.job))
        };
        let mut aliases: HashMap<_, Vec<_>> = HashMap::new();
        for (identity, id) in newest.par_iter().filter_map(identity).collect::<Vec<_>>() {
            aliases.entry(identity).or_default().push(id);
        }
        aliases
    }

    pub(crate) fn find_commit(&self, id: &Option<String>) -> Option<CommitId> {
        self.head.tree.repo()?.try_resolve(id.as_ref()?)
    }

    /// See [`Decisions::base_of`](crate::decisions::Decisions::base_of).
    fn base_of(&self, stored: &Stored) -> Loaded<(Option<Depth>, bool)> {
        let provenance = &self.stored_inputs(stored)?.record.provenance;
        let commits =
            [&provenance.commit, &provenance.base].into_iter().filter_map(|id| self.find_commit(id));
        Ok(self.decisions.base_of(&Vec::from_iter(commits), &*self.unseen(stored)?)?)
    }

    /// See [`Ledger::landed_at`](crate::ledger::Ledger::landed_at).
    pub(crate) fn landed_at(&self, stored: &Stored) -> Loaded<Option<Depth>> {
        Ok(self.decisions.ledger.landed_at(self.base_of(stored)?, &*self.unseen(stored)?)?)
    }

    /// The tree of the commit that a result names, if this clone has it.
    pub(crate) fn commit_tree(&self, stored: &Stored) -> Loaded<Option<Arc<Tree>>> {
        let commit = self.find_commit(&self.stored_inputs(stored)?.record.provenance.commit);
        Ok(commit.map(|commit| self.decisions.history.tree_of(commit)).transpose()?)
    }

    /// What a result read beyond its fingerprint. Nobody observed an import, so it is taken to have read the files of its
    /// commit that the job's other results were seen to read.
    pub(crate) fn reads_of(
        &self,
        job: &Job,
        resolved: &Resolved,
        stored: &Stored,
        steps: Steps,
    ) -> Loaded<Arc<Part>> {
        if stored.name.is_observed {
            return Ok(reads::of_result(stored, steps)?.unwrap_or_default());
        }
        let is_import = || self.stored_inputs(stored).map(|inputs| inputs.record.provenance.imported);
        let mut lenders = self.index.of_job(&job.id).chain(self.index.with_fingerprint(resolved.fingerprint));
        let Some(fingerprint) = stored.fingerprint().filter(|_| lenders.any(|other| other.name.is_observed))
        else {
            return Ok(Arc::default());
        };
        if !is_import()? {
            return Ok(Arc::default());
        }
        // Without its commit, the values that the other results found are all that is known.
        let then =
            self.commit_tree(stored)?.map(|tree| self.decisions.replay.variant(&tree, None)).transpose()?;
        let parts = match &then {
            Some(then) => {
                let sides = [(&**then, fingerprint), (self.head, resolved.fingerprint)];
                reads::borrowed(&self.index, (job, resolved), sides, steps)?
            }
            None => {
                let newest = reads::recent_results(&self.index, self.head, job, resolved).next();
                Vec::from_iter(newest.map(|other| reads::of_result(other, steps)).transpose()?.flatten())
            }
        };
        let is_in_git = |entry: &&ManifestEntry| {
            !entry.section.is_of_host() && !self.head.tree.node(&entry.name).is_some_and(|node| node.ignored)
        };
        Ok(Arc::new(
            Vec::from_iter(parts.iter().flat_map(|part| part.entries()).filter(is_in_git).cloned()).into(),
        ))
    }

    /// Whether a result has another fingerprint than a job only for files that it was seen not to use.
    pub fn is_unaffected(&self, resolved: &Resolved, stored: &Stored) -> bool {
        let differs_only_in_unused = || {
            let observed =
                stored.observed().ok()?.filter(|reads| !reads.section(Section::Complete).is_empty())?;
            Some(
                resolved
                    .manifest
                    .differs_only_in_unused(&self.stored_inputs(stored).ok()?.manifest, &observed),
            )
        };
        stored.name.is_observed
            && stored.fingerprint() != Some(resolved.fingerprint)
            && resolved.manifest.files.entries().iter().any(|entry| entry.is_guess)
            && differs_only_in_unused() == Some(true)
    }

    /// Puts a result before the judge. `changes` are those of its observed inputs.
    pub(crate) fn judge(
        &self,
        job: &Job,
        stored: &Stored,
        changes: &[Difference],
        inputs: Inputs,
        replayable: Option<Replayable>,
    ) -> Loaded<Verdict> {
        let of_host = changes.iter().filter(|change| change.entry.section.is_of_host());
        // No entry can pin a change of the host that is not in one file, such as where PATH finds a program.
        let Some(outside) = of_host.map(outside_pin).collect::<Option<Vec<_>>>() else {
            return Ok(Verdict::InputsChanged);
        };
        let evidence = Evidence { inputs, outside: &outside, unseen: &*self.unseen(stored)? };
        Ok(self.decisions.judge(job, stored.name.job, &evidence, replayable)?)
    }

    /// Judges a result whose inputs differ from the job's, by replaying decisions on the tree that it was measured on. No
    /// decision weaker than `most` is used.
    pub(crate) fn judge_by_replay(
        &self,
        (job, resolved): (&Job, &Resolved),
        stored: &Stored,
        reads: Arc<Part>,
        most: Cover,
    ) -> Loaded<Verdict> {
        let (decisions, inputs, unseen) =
            (&self.decisions, self.stored_inputs(stored)?, self.unseen(stored)?);
        let (record, provenance) = (&inputs.record, &inputs.record.provenance);
        let is_same_job = record.step == job.step && job::digest_of(&record.params, &[]) == job.identity();
        let Some(fingerprint) = stored.fingerprint().filter(|_| is_same_job) else {
            return Ok(Verdict::InputsChanged);
        };
        let families = former_families(&inputs.manifest, &provenance.machine, resolved);
        let may_be_alike = families.is_some() || resolved.build.is_some() && record.built.is_none();
        let may_be_carried = self.may_be_carried(stored);
        if !may_be_alike && !may_be_carried {
            return Ok(Verdict::InputsChanged);
        }

        let (base, is_on_base_branch) = if may_be_carried { self.base_of(stored)? } else { (None, false) };
        let (manifest, changes) = (self.manifest_of(stored)?, self.head.changed_since(job, resolved, &reads));
        let reads = [reads];
        let subject = Subject::new(self.head, (job, resolved), &manifest, &reads);
        let rebuilt = Cache::default();
        let start = || {
            rebuilt.get((), || {
                let anchor = decisions.history.tree_at(base.unwrap_or_default())?;
                let measured = unless_damaged(self.commit_tree(stored))?.flatten();
                let others = Vec::from_iter([decisions.history.head().clone()].into_iter().chain(measured));
                let tree = decisions.replay.rebuild(
                    job,
                    (&inputs, fingerprint),
                    (&anchor, &others),
                    families.as_deref(),
                );
                unless_damaged(tree).map(Option::flatten)
            })
        };
        if may_be_alike
            && subject.may_be_carried_by([].iter())
            && let Some(start) = start()?
            && decisions.replay.carry(&subject, &start, &Default::default())?.is_some()
        {
            return self.judge(job, stored, &changes, Inputs::Same, None);
        }
        if !may_be_carried {
            return Ok(Verdict::InputsChanged);
        }
        let origin =
            Origin { key: &record.key, base, is_on_base_branch, drafts: &decisions.drafts(base, &unseen)? };
        self.judge(
            job,
            stored,
            &changes,
            Inputs::Edited(origin),
            Some(Replayable { subject: &subject, start: &start, most }),
        )
    }

    /// The tree that a result was measured on, as far as its job can tell.
    pub fn measured_tree(&self, job: &Job, result: (&StoredInputs, Fingerprint)) -> Option<Arc<Tree>> {
        self.decisions.replay.rebuild(job, result, (&self.head.tree, &[]), None).ok()?
    }

    /// False if the job of a stored result surely has the same inputs in both trees.
    pub fn may_differ(&self, job: &Job, stored: &Stored, trees: &[Arc<Tree>; 2]) -> Loaded<bool> {
        let replay = &self.decisions.replay;
        let [before, after] = trees.each_ref().map(|tree| replay.resolve(job, tree, None));
        let can_run = |resolved: &Arc<Resolved>| resolved.blockers.is_empty();
        let Some((before, after)) = before?.filter(can_run).zip(after?) else { return Ok(true) };
        let reads = [self.reads_of(job, &after, stored, Steps::WithBuild)?];
        Ok(!replay.are_alike(&Subject::new(self.head, (job, &after), &before.manifest, &reads), trees)?)
    }
}

/// The families that a result's label had, if it has only lost some since, and still has the one that measured it.
fn former_families(manifest: &Manifest, machine: &str, now: &Resolved) -> Option<Vec<String>> {
    let former: Vec<_> = manifest.own.get(Section::Hardware, manifest::FAMILIES)?.value.split(' ').collect();
    let today: Vec<_> = now.setup.families.iter().map(Option::as_deref).collect::<Option<_>>()?;
    let has_shrunk = today.len() < former.len() && today.iter().all(|family| former.contains(family));
    (has_shrunk && today.contains(&family(machine)?)).then(|| former.into_iter().map(str::to_owned).collect())
}
