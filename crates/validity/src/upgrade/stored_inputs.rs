//! What a record says about the files and settings that its job ran with.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use ixbuild_core::digest::Digest;
use ixbuild_core::job::{Job, Point, Tier};
use ixbuild_core::manifest::{Manifest, ManifestEntry, Section};
use ixbuild_core::tree::{Kind, Overlay, Tree, content_id, path};
use ixbuild_store::{Circumstances, Loaded, Namespace, Obstacle, Record, StoredFile};

use ixbuild_sweep::snapshot::Workspace;

/// How a job's tree differs from another: each path's blob and executable bit, or nothing.
pub type Edits = BTreeMap<Arc<str>, Option<(Digest, bool)>>;

pub struct StoredInputs {
    pub record: Record,
    pub namespace: Arc<Namespace>,
    pub manifest: Manifest,
    pub(super) files: Arc<Files>,
}

/// A job's files. Many records have the same.
pub(super) struct Files {
    /// Those whose content the store has, by path.
    pub kept: BTreeMap<String, StoredFile>,
    pub circumstances: Option<Circumstances>,
    /// Every path in the job's folder.
    had: HashSet<String>,
}

/// The digests of the blobs that many records share.
type PartsKey = [Option<Digest>; 4];

/// What those blobs hold, read once.
#[derive(Default)]
pub struct Parts(Mutex<HashMap<PartsKey, (Manifest, Arc<Files>)>>);

impl StoredInputs {
    pub fn of(namespace: &Arc<Namespace>, record: Record) -> Loaded<Self> {
        Self::read(namespace, record, &Parts::default())
    }

    pub fn read(namespace: &Arc<Namespace>, record: Record, parts: &Parts) -> Loaded<Self> {
        let stored = &record.manifest;
        let key = [Some(stored.setup), Some(stored.files), Some(record.sources), record.circumstances];
        let parts = || parts.0.lock().expect("no thread panics under this lock");
        let known = parts().get(&key).cloned();
        let (shared, files) = match known {
            Some(known) => known,
            None => {
                let manifest = namespace.manifest(&record)?;
                let files =
                    Files::new(&manifest, namespace.sources(&record)?, namespace.circumstances(&record)?);
                parts().entry(key).or_insert((manifest, Arc::new(files))).clone()
            }
        };
        let manifest =
            Manifest { version: stored.version, own: stored.own.clone(), accept: stored.accept, ..shared };
        Ok(Self { record, namespace: namespace.clone(), manifest, files })
    }

    pub(super) fn job(&self) -> Job {
        let Record { job, key, kind, scenario, step, params, .. } = self.record.clone();
        let point = Point { name: String::new(), kind, scenario, tier: Tier::Both, params };
        ixbuild_sweep::snapshot::steps::stored_job(ixbuild_sweep::keys::expand(job, key.into(), point), step)
    }

    /// The entries for what the job had and the store lacks: large and git-ignored files, links and folders.
    pub(super) fn unkept(&self) -> impl Iterator<Item = (&str, &ManifestEntry)> {
        existing(&self.manifest).filter(|(path, _)| !self.files.kept.contains_key(*path))
    }

    pub fn had(&self, path: &str) -> bool {
        self.files.had.contains(path)
    }

    /// The paths that exist in a manifest, and that the job did not have.
    pub fn lacked<'m>(&self, manifest: &'m Manifest) -> impl Iterator<Item = &'m str> {
        existing(manifest).map(|(path, _)| path).filter(|path| !self.had(path))
    }

    /// The kept files that a tree does not have as the job did.
    pub fn kept_edits(&self, tree: &Tree) -> Edits {
        let differs = |file: &&StoredFile| !Self::is_kept_in(tree, file);
        let edited = self.files.kept.values().filter(differs);
        edited.map(|file| (file.path.as_str().into(), Some((file.blob, file.executable)))).collect()
    }

    fn is_kept_in(tree: &Tree, file: &StoredFile) -> bool {
        let version = tree.version(&file.path).filter(|node| node.kind == Kind::File && !node.ignored);
        tree.content_id(&file.path, &version).is_ok_and(|id| id == content_id(file.blob, file.executable))
    }

    /// The blob that holds a file as the job had it.
    pub fn kept(&self, path: &str) -> Option<Digest> {
        self.files.kept.get(path).map(|file| file.blob)
    }

    /// Whether a file is known to be, in this tree, byte for byte what the job had.
    pub fn had_as_in(&self, tree: &Tree, path: &str) -> bool {
        self.files.kept.get(path).is_some_and(|file| Self::is_kept_in(tree, file))
    }

    /// The inputs that were not kept and that a tree lacks, from the first of `others` that has each.
    pub fn unkept_edits(&self, tree: &Tree, others: &[Arc<Tree>]) -> Overlay {
        let found = |(path, entry): (&str, &ManifestEntry)| {
            let holder = others.iter().find(|other| self.is_in(other, path, entry) == Some(true))?;
            Some((path.into(), Some(holder.version(path)?)))
        };
        let lacking = self.unkept().filter(|(path, entry)| self.is_in(tree, path, entry) == Some(false));
        lacking.filter_map(found).collect()
    }

    /// Reads the files that these edits put into `tree`.
    pub fn overlay(&self, tree: &Tree, edits: &Edits) -> Loaded<Overlay> {
        let version = |path: &str, file: Option<(Digest, bool)>| match file {
            Some((blob, executable)) => Ok(tree.new_version(path, self.namespace.blob(blob)?, executable)),
            None => Loaded::Ok(None),
        };
        edits.iter().map(|(path, file)| Ok((path.clone(), version(path, *file)?))).collect()
    }

    /// Whether a tree has what an unkept entry stood for. `None` if only its meaning was hashed.
    pub(super) fn is_in(&self, tree: &Tree, path: &str, entry: &ManifestEntry) -> Option<bool> {
        let Some(node) = tree.node(path) else { return Some(false) };
        let content = || tree.summary(node).ok().filter(|_| node.kind != Kind::Folder);
        let digest =
            self.files.circumstances.as_ref().and_then(|circumstances| circumstances.unkept.get(path));
        Some(match (entry.section, digest) {
            (Section::Present, _) => true,
            (Section::Link | Section::Submodule, _) => {
                content().is_some_and(|content| content.digest == Digest::of(&*entry.value))
            }
            (Section::File, _) => content().is_some_and(|content| {
                ixbuild_core::manifest::value(content.digest, content.executable) == entry.value
            }),
            (_, Some(&digest)) => content().is_some_and(|content| content.digest == digest),
            (_, None) => return None,
        })
    }
}

impl Files {
    fn new(manifest: &Manifest, kept: Vec<StoredFile>, circumstances: Option<Circumstances>) -> Self {
        let paths =
            existing(manifest).map(|(path, _)| path).chain(kept.iter().map(|file| file.path.as_str()));
        let had = paths.flat_map(|name| path::ancestors(name).chain([name])).map(str::to_owned).collect();
        Self { kept: kept.into_iter().map(|file| (file.path.clone(), file)).collect(), circumstances, had }
    }
}

/// A manifest's entries for paths that exist.
pub(super) fn existing(manifest: &Manifest) -> impl Iterator<Item = (&str, &ManifestEntry)> {
    let entries = manifest.files.entries().iter().filter(|entry| entry.section != Section::Absent);
    entries.filter_map(|entry| Some((entry.path()?, entry)))
}

/// What stands at a path of the work tree, for an [`Obstacle`] to remember.
pub(super) fn state(workspace: &Workspace, path: &str) -> Option<Digest> {
    let node = workspace.tree.node(path)?;
    match node.kind {
        Kind::Folder => Some(Digest::default()),
        _ => workspace.tree.content(node).ok().map(|content| content.digest),
    }
}

pub(super) fn still_stands(workspace: &Workspace, obstacle: &Obstacle) -> bool {
    let has_come =
        |commit: &String| workspace.tree.repo().is_some_and(|repo| repo.try_resolve(commit).is_some());
    !obstacle.commit.iter().any(has_come)
        && obstacle.files.iter().all(|(path, was)| state(workspace, path) == *was)
}
