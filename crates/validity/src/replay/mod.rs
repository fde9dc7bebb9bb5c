//! Carries a result across edits that were waived or deferred.
//!
//! The tree that the result was measured on is rebuilt from the store, and the covered edits are replayed on it, as
//! `git rebase` would. The result is carried if the job has the same inputs there as at the head. Nothing but covered
//! edits is replayed, so no other edit can ride along, and no commit of a pull request has to outlive it.

mod builds;
mod merge;
mod patch;
mod reverts;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_config::settings;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::lazy::Cache;
use ixbuild_core::manifest::{Difference, Fingerprint, Manifest, ManifestEntry, Part, Section};
use ixbuild_core::tree::{Overlay, Tree, path};
use ixbuild_store::{Index, Loaded};

pub use self::builds::{BuildOutputs, KnownBuilds};
use self::patch::Applied;
pub use self::patch::{Edit, Patch};
pub(crate) use self::reverts::Reverts;
use crate::judge::Decision;
use crate::upgrade::StoredInputs;
use ixbuild_sweep::snapshot::{Resolved, Snapshot};

/// How often files that a job did not have are taken out of its tree. Each can lead analysis to another.
const MOST_ROUNDS: usize = 4;

/// Each jump costs two analyses, so a result that is on the base branch stops trying after this many fail in a row.
const MOST_FAILED_JUMPS: usize = 2;

/// A job of the head, with the files that it depended on when it was measured.
pub struct Subject<'s> {
    pub job: &'s Job,
    resolved: &'s Resolved,
    observed: &'s [Arc<Part>],
    /// The files and folders that it depends on, then or now.
    paths: HashSet<Cow<'s, str>>,
    /// The files that count whole on both sides, and differ.
    rewritten: Vec<&'s str>,
}

impl<'s> Subject<'s> {
    pub fn new(
        head: &Snapshot,
        (job, resolved): (&'s Job, &'s Resolved),
        earlier: &'s Manifest,
        observed: &'s [Arc<Part>],
    ) -> Self {
        let parts = [&earlier.files, &resolved.manifest.files].into_iter().chain(observed);
        // A module may appear as any of several files in its folder.
        let path_of = |entry: &'s ManifestEntry| {
            entry.path().map(|name| if entry.section == Section::Module { path::parent(name) } else { name })
        };
        let inputs = parts.flat_map(|part| part.entries()).filter_map(path_of);
        let inputs = inputs.map(|path| if path == "." { "" } else { path }).chain(settings::PATHS);
        let paths = inputs.map(Cow::from).chain(head.workflows().map(Cow::from)).collect();
        let is_rewritten = |now: &&ManifestEntry| {
            now.section.is_content()
                && !(now.is_guess && observed.iter().any(|part| !part.section(Section::Complete).is_empty()))
                && resolved.manifest.files.get(now.section, &now.name) == Some(now)
                && earlier.version == resolved.manifest.version
                && earlier.files.get(now.section, &now.name).is_some_and(|was| was.value != now.value)
        };
        // A build's inputs may differ, and still give the same outputs.
        let rewritten =
            resolved.dependencies.part.entries().iter().filter(is_rewritten).filter_map(ManifestEntry::path);
        Self { job, resolved, observed, paths, rewritten: rewritten.collect() }
    }

    /// False if replaying these patches is sure to fail. This takes no analysis.
    pub fn may_be_carried_by<'p>(&self, patches: impl Iterator<Item = &'p Rc<Patch>> + Clone) -> bool {
        self.rewritten.iter().all(|file| patches.clone().any(|patch| patch.covers(file)))
    }

    /// Whether an edit of this file could matter to the job.
    pub fn depends_on(&self, file: &str) -> bool {
        [file].into_iter().chain(path::ancestors(file)).any(|path| self.paths.contains(path))
    }
}

/// All that tells a job on one tree from the same job on another.
struct Inputs {
    /// `None` if the tree cannot be read.
    fingerprint: Option<Fingerprint>,
    built: Option<BuildOutputs>,
    /// The observed inputs that are not as recorded, with their values.
    observed: HashMap<ManifestEntry, Option<Arc<str>>>,
}

impl Inputs {
    fn are_like(&self, other: &Self) -> bool {
        self.observed == other.observed
            && (self.fingerprint == other.fingerprint
                || self
                    .built
                    .as_ref()
                    .zip(other.built.as_ref())
                    .is_some_and(|(ours, theirs)| ours.is_alike(theirs)))
    }
}

/// A tree's address and, if they are not today's, a label with its node families.
type VariantKey = (*const Tree, Option<(String, Vec<String>)>);

pub struct Replay<'a> {
    pub head: &'a Snapshot<'a>,
    /// The head's tree, with no file hidden.
    head_tree: Arc<Tree>,
    pub builds: KnownBuilds,
    /// The head's jobs on other trees. Holding a tree keeps its address from being used again.
    variants: Cache<VariantKey, (Arc<Tree>, Rc<Snapshot<'a>>)>,
    /// By the address of the tree that each was made from, and a digest of its edits.
    rebuilt: Cache<(*const Tree, Digest), [Arc<Tree>; 2]>,
}

impl<'a> Replay<'a> {
    pub fn new(head: &'a Snapshot<'a>, head_tree: Arc<Tree>, results: &Index) -> Self {
        Self {
            head,
            head_tree,
            builds: KnownBuilds::new(results.clone()),
            variants: Cache::default(),
            rebuilt: Cache::default(),
        }
    }

    /// The head's jobs on another tree. `families` replaces the node families of one runner label.
    pub fn variant(&self, tree: &Arc<Tree>, families: Option<(&str, &[String])>) -> Result<Rc<Snapshot<'a>>> {
        let key =
            (Arc::as_ptr(tree), families.map(|(label, families)| (label.to_owned(), families.to_vec())));
        let open = || Ok((tree.clone(), Rc::new(self.head.on(tree.clone(), families)?)));
        self.variants.get(key, open).map(|(_, snapshot)| snapshot)
    }

    /// A job of the head on another tree, perhaps with other node families. `None` if that tree has a fault, as a
    /// merged one may.
    pub fn resolve(
        &self,
        job: &Job,
        tree: &Arc<Tree>,
        families: Option<&[String]>,
    ) -> Result<Option<Arc<Resolved>>> {
        let variant = self.variant(tree, families.map(|families| (job.runner(), families)))?;
        match variant.resolve_beside(job, self.head) {
            Err(Error::Input(_)) => Ok(None),
            resolved => resolved.map(Some),
        }
    }

    /// The tree that a result was measured on, as far as its job can tell: `anchor` with the inputs that were kept.
    /// `others` may hold those that were not.
    pub fn rebuild(
        &self,
        job: &Job,
        (stored_inputs, fingerprint): (&StoredInputs, Fingerprint),
        (anchor, others): (&Arc<Tree>, &[Arc<Tree>]),
        families: Option<&[String]>,
    ) -> Loaded<Option<Arc<Tree>>> {
        let (mut kept, unkept) =
            (stored_inputs.kept_edits(anchor), stored_inputs.unkept_edits(anchor, others));
        for _ in 0..MOST_ROUNDS {
            let ids = unkept.iter().map(|(path, version)| Ok((path, anchor.content_id(path, version)?)));
            let edits =
                serde_json::to_vec(&(&kept, ids.collect::<Result<Vec<_>>>()?)).expect("edits serialise");
            let [_, tree] = self.rebuilt.get((Arc::as_ptr(anchor), Digest::of(edits)), || {
                let overlay: Overlay =
                    stored_inputs.overlay(anchor, &kept)?.into_iter().chain(unkept.clone()).collect();
                let tree = if overlay.is_empty() { anchor.clone() } else { Arc::new(anchor.with(&overlay)) };
                Loaded::Ok([anchor.clone(), tree])
            })?;
            let Some(resolved) = self.resolve(job, &tree, families)? else { break };
            if resolved.fingerprint == fingerprint {
                return Ok(Some(tree));
            }
            let before = kept.len();
            kept.extend(stored_inputs.lacked(&resolved.manifest).map(|path| (path.into(), None)));
            if kept.len() == before {
                break;
            }
        }
        Ok(None)
    }

    fn inputs(&self, subject: &Subject, tree: &Arc<Tree>) -> Result<Inputs> {
        let resolved = self.resolve(subject.job, tree, None)?;
        Ok(self.inputs_in(subject, &*self.variant(tree, None)?, resolved.as_deref()))
    }

    fn inputs_in(&self, subject: &Subject, side: &Snapshot, resolved: Option<&Resolved>) -> Inputs {
        Inputs {
            fingerprint: resolved.map(|resolved| resolved.fingerprint),
            built: resolved.and_then(|resolved| self.builds.outputs(side, subject.job, resolved)),
            observed: observed(subject, side),
        }
    }

    /// Whether the job has the same inputs in both trees.
    pub fn are_alike(&self, subject: &Subject, [one, other]: &[Arc<Tree>; 2]) -> Result<bool> {
        Ok(self.inputs(subject, one)?.are_like(&self.inputs(subject, other)?))
    }

    /// The patches that touch the job's inputs, skipping those whose pinned content is unavailable.
    fn usable(subject: &Subject, start: &Tree, patches: &[Rc<Patch>]) -> Result<Vec<Rc<Patch>>> {
        let lacks = |patch: &Patch| patch.lost.iter().any(|(pin, _)| subject.depends_on(&pin.path));
        let mut usable = Vec::new();
        for patch in patches {
            let patch = if lacks(patch) { Rc::new(patch.completed_by(start)?) } else { patch.clone() };
            if !lacks(&patch) && patch.edits.iter().any(|edit| subject.depends_on(&edit.path)) {
                usable.push(patch);
            }
        }
        Ok(usable)
    }

    /// The decisions that lead from `start` to the head, if these patches do. The first list holds the patches that landed
    /// while the result's pull request was open, and the second the later ones.
    pub fn carry(
        &self,
        subject: &Subject,
        start: &Arc<Tree>,
        patches: &[Vec<Rc<Patch>>; 2],
    ) -> Result<Option<Vec<Decision>>> {
        // No entry covers the settings, except for those that only say which files count.
        let at_start = self.variant(start, None)?;
        if !self.head.runs_alike_under(subject.job, &at_start.config.settings)? {
            return Ok(None);
        }
        // The rebuilt tree lacks what a job read but the store did not keep. Such an input must not have changed.
        let unknown = observed(subject, &at_start);
        let target = self.inputs_in(subject, self.head, Some(subject.resolved));
        let search = Search { replay: self, subject, unknown: unknown.into_keys().collect(), target };
        if search
            .target
            .observed
            .iter()
            .any(|(entry, now)| search.unknown.contains(entry) || is_read_file_gone(entry, now))
        {
            return Ok(None);
        }
        let [in_flight, later] = patches.each_ref().map(|patches| Self::usable(subject, start, patches));
        let (in_flight, later) = (in_flight?, later?);
        let (in_flight, patches) = (in_flight.len(), [in_flight, later].concat());
        // Merging needs one analysis for all patches, and jumping needs two for each.
        for may_jump in [false, true] {
            if let Some(carried) = search.along(start, &patches, in_flight, may_jump)? {
                return Ok(Some(carried));
            }
        }
        Ok(None)
    }

    /// The tree that these patches make of `start`, for a job that they do not carry all the way.
    pub fn furthest(&self, subject: &Subject, start: &Arc<Tree>, patches: &[Rc<Patch>]) -> Result<Arc<Tree>> {
        let apply = |tree: Arc<Tree>, patch: &Rc<Patch>| Ok(patch.apply(&tree, &self.head.tree)?.tree);
        Self::usable(subject, start, patches)?.iter().try_fold(start.clone(), apply)
    }
}

/// Whether a file that a job was only seen to read is gone. Nothing says what it reads in its place.
pub fn is_read_file_gone(entry: &ManifestEntry, now: &Option<Arc<str>>) -> bool {
    entry.section == Section::Observed && now.is_none()
}

fn observed(subject: &Subject, snapshot: &Snapshot) -> HashMap<ManifestEntry, Option<Arc<str>>> {
    let differences =
        subject.observed.iter().map(|part| snapshot.changed_since(subject.job, subject.resolved, part));
    // No tree tells of outside files. Their waivers are followed apart from these.
    let differences = differences.flat_map(|differences| differences.to_vec());
    differences
        .filter(|change| !change.entry.section.is_of_host())
        .map(|change| (change.entry, change.now))
        .collect()
}

/// A tree that a result may hold for.
struct Reached<'s> {
    tree: Arc<Tree>,
    /// The position of the tree that it comes from, and the patch that leads from there.
    from: Option<(usize, &'s Patch)>,
    /// The patch's edits were merged into a tree that differs in these files from the one that they were made on.
    divergent: Arc<[Arc<str>]>,
}

struct Search<'w, 'a> {
    replay: &'w Replay<'a>,
    subject: &'w Subject<'w>,
    /// Observed inputs that the start does not have as they were.
    unknown: HashSet<ManifestEntry>,
    target: Inputs,
}

impl Search<'_, '_> {
    fn inputs(&self, tree: &Arc<Tree>) -> Result<Inputs> {
        let mut inputs = self.replay.inputs(self.subject, tree)?;
        inputs.observed.retain(|entry, _| !self.unknown.contains(entry));
        Ok(inputs)
    }

    fn are_alike(&self, one: &Arc<Tree>, other: &Arc<Tree>) -> Result<bool> {
        let inputs = self.inputs(one)?;
        Ok(inputs.fingerprint.is_some() && inputs.are_like(&self.inputs(other)?))
    }

    /// Whether the result holds on another tree, since it was seen not to use the files in which that differs from
    /// `start`. After a waived edit the job may use any of them, so this says nothing of later trees.
    fn is_unaffected(&self, start: &Arc<Tree>, other: &Arc<Tree>) -> Result<bool> {
        let [observed] = self.subject.observed else { return Ok(false) };
        let [one, two] = [start, other].map(|tree| self.replay.resolve(self.subject.job, tree, None));
        Ok(one?
            .zip(two?)
            .is_some_and(|(one, two)| one.manifest.differs_only_in_unused(&two.manifest, observed))
            && self.inputs(start)?.observed == self.inputs(other)?.observed)
    }

    /// Applies the patches in turn. Each is merged into the tree reached so far or, with `may_jump`, is jumped over: if the
    /// job has the same inputs in a reached tree as in the tree before the patch, the tree after the patch is reached.
    ///
    /// Suppose that an undeclared commit adds a function which the job does not call, and a waived commit then edits that
    /// function and makes the job call it. The waived edit cannot be merged into a tree without the function, but the job
    /// is the same with and without it, so it can jump.
    fn along(
        &self,
        start: &Arc<Tree>,
        patches: &[Rc<Patch>],
        in_flight: usize,
        mut may_jump: bool,
    ) -> Result<Option<Vec<Decision>>> {
        let mut reached = vec![Reached { tree: start.clone(), from: None, divergent: Arc::default() }];
        let mut failed_jumps = 0;
        for (index, patch) in patches.iter().enumerate() {
            let jumped = if may_jump { self.jump(&reached, patch)? } else { None };
            failed_jumps = if jumped.is_some() || index < in_flight { 0 } else { failed_jumps + 1 };
            may_jump &= failed_jumps < MOST_FAILED_JUMPS;
            let next = if jumped.is_some() { jumped } else { self.merge(&reached, patch)? };
            reached.extend(next);
        }
        for end in &reached[if may_jump { 0 } else { reached.len() - 1 }..] {
            if (Arc::ptr_eq(&end.tree, &self.replay.head_tree)
                || self.inputs(&end.tree)?.are_like(&self.target))
                && let Some(carried) = self.verify(&reached, end)?
            {
                return Ok(Some(carried));
            }
        }
        Ok(None)
    }

    fn jump<'s>(&self, reached: &[Reached], patch: &'s Patch) -> Result<Option<Reached<'s>>> {
        for (from, earlier) in reached.iter().enumerate().rev() {
            if self.are_alike(&earlier.tree, &patch.before)?
                || from == 0 && self.is_unaffected(&earlier.tree, &patch.before)?
            {
                let tree = patch.after.clone();
                return Ok(Some(Reached { tree, from: Some((from, patch)), divergent: Arc::default() }));
            }
        }
        Ok(None)
    }

    fn merge<'s>(&self, reached: &[Reached], patch: &'s Patch) -> Result<Option<Reached<'s>>> {
        // An entry that was written again starts where the one that it replaces did.
        for (from, earlier) in reached.iter().enumerate().rev().take(2) {
            let Applied { tree, premise, divergent } = patch.apply(&earlier.tree, &self.replay.head.tree)?;
            if premise.map_or(Ok(true), |premise| self.are_alike(&earlier.tree, &premise))? {
                return Ok(Some(Reached { tree, from: Some((from, patch)), divergent }));
            }
        }
        Ok(None)
    }

    /// The decisions that lead to `end`, oldest first, unless one of them hides an edit that it does not cover.
    fn verify<'r>(
        &self,
        reached: &'r [Reached<'r>],
        mut end: &'r Reached<'r>,
    ) -> Result<Option<Vec<Decision>>> {
        let mut carried = Vec::new();
        while let Some((from, patch)) = end.from {
            // What `defer-landed` sums up may well hold the result's own edits.
            let may_hide = patch.decision.entry().is_some()
                && end.divergent.iter().any(|file| self.subject.depends_on(file));
            if may_hide && self.hides_a_difference(patch, &reached[from].tree, &end.tree)? {
                return Ok(None);
            }
            carried.push(patch.decision);
            end = &reached[from];
        }
        carried.reverse();
        Ok(Some(carried))
    }

    /// Whether the job could tell its own tree from the patch's in some script or file, and no longer can after the
    /// patch. A waiver that moves code does this to an edit of the original which the copy lacks.
    fn hides_a_difference(&self, patch: &Patch, before: &Arc<Tree>, after: &Arc<Tree>) -> Result<bool> {
        let differences = |ours: &Arc<Tree>, theirs: &Arc<Tree>| {
            let [ours, theirs] = [ours, theirs].map(|tree| self.replay.resolve(self.subject.job, tree, None));
            Ok::<_, Error>(ours?.zip(theirs?).map(|(ours, theirs)| ours.manifest.since(&theirs.manifest)))
        };
        let Some(mut earlier) = differences(before, &patch.before)? else { return Ok(true) };
        earlier
            .retain(|change| change.was.is_some() && change.now.is_some() && change.entry.path().is_some());
        if earlier.is_empty() {
            return Ok(false);
        }
        let (later, renames) = (differences(after, &patch.after)?.unwrap_or_default(), patch.renames()?);
        let remains = |Difference { entry, .. }: &Difference| {
            let name =
                renames.iter().find(|(old, _)| **old == entry.name).map_or(&entry.name, |(_, new)| new);
            later.iter().any(|change| change.entry.section == entry.section && change.entry.name == *name)
        };
        Ok(!earlier.iter().all(remains))
    }
}
