//! Finds the stored results that might be carried to a job, and tries each along its [route](super::route).

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::changelog::Cover;
use ixbuild_config::runners::family;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{self, Job};
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{self, Fingerprint, Manifest, Section};
use ixbuild_core::tree::Tree;
use ixbuild_store::{Index, Loaded, RecordName, Stored, short_hash};
use rayon::prelude::*;

use crate::carry::{Carried, Chain, KnownBuilds, Replay, Subject};
use crate::invalidations::Invalidations;
use crate::route::{Measured, Route, Router};
use crate::upgrade::{Parts, StoredInputs};
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

pub struct Carrier<'a> {
    pub router: Router<'a>,
    replay: Replay<'a>,
    parts: Parts,
    stored_inputs: Cache<(RecordName, bool), Rc<StoredInputs>>,
    /// For each set of parameters, the tags of the job ids that results have under it.
    aliases: OnceCell<HashMap<Digest, Vec<u64>>>,
}

impl<'a> Carrier<'a> {
    pub fn new(head: &'a Snapshot<'a>, results: &Index) -> Self {
        Self {
            router: Router::default(),
            replay: Replay::new(head, results),
            parts: Parts::default(),
            stored_inputs: Cache::default(),
            aliases: OnceCell::new(),
        }
    }

    pub fn builds(&self) -> &KnownBuilds {
        &self.replay.builds
    }

    pub fn stored_inputs(&self, stored: &Stored) -> Loaded<Rc<StoredInputs>> {
        let read = || StoredInputs::read(&stored.namespace, stored.record()?, &self.parts).map(Rc::new);
        self.stored_inputs.get((stored.name, stored.namespace.is_local), read)
    }

    /// A fault shows again when the result is asked for.
    pub fn read_ahead(&self, results: &[&Stored]) {
        let parts = &self.parts;
        let read = |stored: &&Stored| StoredInputs::read(&stored.namespace, stored.record()?, parts);
        for (stored, stored_inputs) in results.iter().zip(results.par_iter().map(read).collect::<Vec<_>>()) {
            _ = self
                .stored_inputs
                .get((stored.name, stored.namespace.is_local), || stored_inputs.map(Rc::new));
        }
    }

    /// Whether a result is worth reading, going by its name.
    pub fn may_carry(invalidations: &Invalidations, job: &Job, stored: &Stored) -> bool {
        // An import has no duration, and does not say what its build gave.
        let may_be_built_alike =
            stored.name.duration_ms == 0 && invalidations.head.config.settings.builds().next().is_some();
        stored.fingerprint().is_some()
            && (may_be_built_alike
                || !invalidations.head.config.runners.nodes(job.runner()).is_empty()
                || invalidations.unseen(stored).is_ok_and(|unseen| Router::may_carry(invalidations, &unseen)))
    }

    /// The job's results under any id that it has had, newest first.
    pub fn results_of<'l>(
        &self,
        invalidations: &'l Invalidations,
        job: &Job,
        resolved: &Resolved,
    ) -> Vec<&'l Stored> {
        let index = &invalidations.results;
        let mut results: Vec<_> =
            index.of_job(&job.id).chain(index.with_fingerprint(resolved.fingerprint)).collect();
        let aliases = self.aliases.get_or_init(|| aliases(invalidations));
        if !aliases.is_empty() {
            results.extend(
                aliases.get(&job.identity()).into_iter().flatten().flat_map(|&id| index.of_job_hash(id)),
            );
        }
        results.sort_by_key(|stored| stored.order());
        results.dedup_by_key(|stored| std::ptr::from_ref(*stored));
        results
    }

    /// The decisions that carry a result to a job, using nothing weaker than `most`. There are none if its label has
    /// only lost nodes that it did not run on.
    pub fn carry(
        &self,
        invalidations: &Invalidations<'a>,
        (job, resolved): (&Job, &Resolved),
        stored: &Stored,
        most: Cover,
    ) -> Loaded<Option<Vec<Carried>>> {
        let (head, stored_inputs) = (invalidations.head, self.stored_inputs(stored)?);
        let (record, provenance) = (&stored_inputs.record, &stored_inputs.record.provenance);
        let Some(fingerprint) = stored
            .fingerprint()
            .filter(|_| record.step == job.step && job::digest_of(&record.params, &[]) == job.identity())
        else {
            return Ok(None);
        };
        let families = former_families(&stored_inputs.manifest, &provenance.machine, resolved);
        let observed = Vec::from_iter(stored.observed()?);
        let derived = stored.derivation.as_ref().map(|derivation| derivation.manifest()).transpose()?;
        let earlier = derived.as_ref().unwrap_or(&stored_inputs.manifest);
        let subject = Subject::new(head, (job, resolved), earlier, &observed);
        let find = |commit: &Option<String>| head.tree.repo()?.try_resolve(commit.as_ref()?);
        let (commit, unseen) = (find(&provenance.commit), invalidations.unseen(stored)?);
        let commits = commit.into_iter().chain(find(&provenance.base)).collect();
        let mut route = self.router.route(
            invalidations,
            &subject,
            &Measured { unseen: &unseen, key: &record.key, commits },
        )?;
        if families.is_some() || resolved.build.is_some() && record.built.is_none() {
            route.chains.insert(0, Chain::default());
        }
        route.chains.retain(|chain| {
            chain.steps.iter().all(|step| step.carried.cover() <= most) && subject.may_be_carried_by(chain)
        });
        if route.chains.is_empty() {
            return Ok(None);
        }
        let others = [invalidations.origins.tree(None)?, invalidations.origins.tree(commit)?];
        let start = self.replay.rebuild(
            job,
            (&stored_inputs, fingerprint),
            (&route.anchor, &others),
            families.as_deref(),
        )?;
        Ok(start.map(|start| self.along(&route, &subject, &start)).transpose()?.flatten())
    }

    /// As [`Carrier::carry`], for a job that was measured on a whole tree and is not stored yet.
    pub fn carry_from(
        &self,
        invalidations: &Invalidations<'a>,
        (job, resolved): (&Job, &Resolved),
        (tree, manifest): (&Arc<Tree>, &Manifest),
        measured: &Measured,
    ) -> Result<Option<Vec<Carried>>> {
        let subject = Subject::new(invalidations.head, (job, resolved), manifest, &[]);
        let route = self.router.route(invalidations, &subject, measured)?;
        let is_same_job = || -> Result<bool> {
            let there = self.replay.resolve(job, tree, None)?;
            Ok(there.is_some_and(|there| there.fingerprint == manifest.fingerprint()))
        };
        if !route.chains.is_empty() && is_same_job()? { self.along(&route, &subject, tree) } else { Ok(None) }
    }

    /// The tree that a result was measured on, as far as its job can tell.
    pub fn measured_tree(&self, job: &Job, result: (&StoredInputs, Fingerprint)) -> Option<Arc<Tree>> {
        self.replay.rebuild(job, result, (&self.replay.head.tree, &[]), None).ok()?
    }

    /// False if a job surely has the same inputs in both trees.
    pub fn may_differ(&self, job: &Job, stored: &Stored, trees: &[Arc<Tree>; 2]) -> Loaded<bool> {
        let [before, after] = trees.each_ref().map(|tree| self.replay.resolve(job, tree, None));
        let is_whole = |resolved: &Arc<Resolved>| resolved.blockers.is_empty();
        let Some((before, after)) = before?.filter(is_whole).zip(after?) else { return Ok(true) };
        let observed = Vec::from_iter(stored.observed()?);
        let subject = Subject::new(self.replay.head, (job, &after), &before.manifest, &observed);
        Ok(!self.replay.are_alike(&subject, trees)?)
    }

    fn along(&self, route: &Route, subject: &Subject, start: &Arc<Tree>) -> Result<Option<Vec<Carried>>> {
        route.chains.iter().find_map(|chain| self.replay.carry(subject, start, chain).transpose()).transpose()
    }
}

/// The families that a result's label had, if it has only lost some since, and still has the one that measured it.
fn former_families(manifest: &Manifest, machine: &str, now: &Resolved) -> Option<Vec<String>> {
    let former: Vec<_> = manifest.own.get(Section::Hardware, manifest::FAMILIES)?.value.split(' ').collect();
    let today: Vec<_> = now.setup.families.iter().map(Option::as_deref).collect::<Option<_>>()?;
    let has_shrunk = today.len() < former.len() && today.iter().all(|family| former.contains(family));
    (has_shrunk && today.contains(&family(machine)?)).then(|| former.into_iter().map(str::to_owned).collect())
}

/// A job's id changes with its key's name, and two keys may hold the same job. Of an id that is gone, only a record
/// has the parameters.
fn aliases(invalidations: &Invalidations) -> HashMap<Digest, Vec<u64>> {
    let (head, mut seen) = (invalidations.head, HashSet::new());
    let has_builds = head.config.settings.builds().next().is_some();
    let may_carry = |stored: &&Stored| {
        has_builds
            || invalidations.unseen(stored).is_ok_and(|unseen| Router::may_carry(invalidations, &unseen))
    };
    let may_differ = has_builds
        || head.config.settings.defer_landed.0
        || invalidations.changelog.entries.iter().any(|own| own.cover.is_some());
    let results = invalidations.results.all().iter().filter(|_| may_differ).filter(may_carry);
    let newest: Vec<_> = results.filter(|stored| seen.insert(stored.name.job)).collect();
    let jobs = head.jobs_of(|_| !newest.is_empty()).into_iter().map(|job| head.job(job));
    let today: HashMap<_, _> = jobs.map(|job| (short_hash(job.id.as_str()), job)).collect();
    let processed: HashSet<_> = today.values().map(|job| short_hash(job.id.of_process().as_str())).collect();
    let identity = |stored: &&Stored| {
        let recorded = || Some(job::digest_of(&stored.record().ok()?.params, &[]));
        Some((today.get(&stored.name.job).map(|job| job.identity()).or_else(recorded)?, stored.name.job))
    };
    let mut aliases: HashMap<_, Vec<_>> = HashMap::new();
    for (identity, id) in newest
        .par_iter()
        .filter(|own| !processed.contains(&own.name.job))
        .filter_map(identity)
        .collect::<Vec<_>>()
    {
        aliases.entry(identity).or_default().push(id);
    }
    aliases
}
