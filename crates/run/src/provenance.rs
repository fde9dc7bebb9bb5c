//! Where a result comes from: the commit that it is credited to, and the part of its record that is known beforehand.

use std::collections::BTreeSet;
use std::sync::Arc;

use ixbuild_config as config;
use ixbuild_core::error::Result;
use ixbuild_core::job::Job;
use ixbuild_core::limits;
use ixbuild_core::manifest::Section;
use ixbuild_core::tree::Kind;
use ixbuild_store::{Circumstances, FORMAT, Provenance, Record, Store, StoredFile};

use ixbuild_observe::Mode;
use ixbuild_sweep::snapshot::{Resolved, Snapshot};
use ixbuild_validity::decisions::Decisions;

/// The commit that a snapshot's results are credited to, and the files that differ from it.
pub struct GitState {
    pub(super) commit: Option<String>,
    /// Tracked files, and config files, that differ. `None` if there is no commit.
    edited: Option<Vec<Arc<str>>>,
    /// Files that the commit lacks, and those that differ in the rest of the repository. They make a job dirty only if it reads them.
    added: Vec<Arc<str>>,
}

impl GitState {
    pub fn none() -> Self {
        Self { commit: None, edited: None, added: Vec::new() }
    }

    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let tree = &snapshot.tree;
        let Some(commit) = tree.tip()? else { return Ok(Self::none()) };
        let changed =
            if tree.commit().is_some() { Vec::new() } else { tree.changed_paths(&tree.at(commit)?)? };
        let is_stray = |path: &Arc<str>| {
            tree.node(path).is_some_and(|node| tree.is_untracked(node))
                && !snapshot.config.files.iter().any(|file| **file == **path)
        };
        let (mut added, edited): (Vec<_>, _) = changed.into_iter().partition(is_stray);
        if tree.commit().is_none() && tree.top()?.is_some() {
            added.extend(
                tree.edited_files(&tree.at(commit)?)?.into_iter().filter(|path| path.starts_with("../")),
            );
        }
        Ok(Self { commit: Some(commit.to_string()), edited: Some(edited), added })
    }

    /// What keeps a job's result from being that of the commit.
    pub fn dirty_reason(&self, resolved: &Resolved) -> Option<String> {
        let Some(edited) = &self.edited else { return Some("the workspace has no commit".to_owned()) };
        let is_read =
            |path: &&Arc<str>| resolved.analyses().any(|analysis| analysis.paths.binary_search(path).is_ok());
        let added = self.added.iter().filter(is_read);
        edited.iter().chain(added).next().map(|path| format!("{path} is not committed"))
    }
}

/// A record with all that is known before a job runs. Its blobs are written to the store.
pub fn draft_record(
    store: &Store,
    decisions: &Decisions,
    job: &Job,
    resolved: &Resolved,
    provenance: Provenance,
) -> Result<Record> {
    let (snapshot, tree, mut sources) = (decisions.head, decisions.history.head(), Vec::new());
    let mut circumstances = Circumstances {
        workspace: tree.repo().map_or("", |repo| repo.prefix()).to_owned(),
        ..Circumstances::default()
    };
    let settings = config::setting_files(snapshot.config.folder);
    // Of very many files, those that count by their bytes are known well enough from the manifest.
    let has_many =
        resolved.analyses().map(|analysis| analysis.paths.len()).sum::<usize>() > limits::KEPT_SOURCES;
    let is_bulk = |path: &str| has_many && resolved.manifest.files.get(Section::File, path).is_some();
    let paths = resolved
        .analyses()
        .flat_map(|analysis| &analysis.paths)
        .map(|path| &**path)
        .filter(|path| !is_bulk(path));
    let paths: BTreeSet<&str> = paths.chain(settings.iter().map(String::as_str)).collect();
    for node in paths.iter().filter_map(|path| tree.node(path)).filter(|node| node.kind == Kind::File) {
        let (path, content) = (node.path.to_string(), tree.content(node)?);
        match content.bytes.as_ref().filter(|_| !node.ignored) {
            Some(bytes) => sources.push(StoredFile {
                path,
                blob: store.own.put_bytes(bytes)?,
                size: bytes.len() as u64,
                executable: content.executable,
            }),
            None => _ = circumstances.unkept.insert(path, content.digest),
        }
    }
    let outside = paths.into_iter().filter(|path| path.starts_with("../")).map(str::to_owned);
    for path in snapshot.workflows().chain(outside).collect::<BTreeSet<_>>() {
        if let Some((bytes, executable)) = tree.small_file(&path, &tree.version(&path))? {
            sources.push(StoredFile {
                path,
                blob: store.own.put_bytes(&bytes)?,
                size: bytes.len() as u64,
                executable,
            });
        }
    }
    // A shallow clone may not know it, which must not cost the result.
    let base = decisions.history.merge_base().ok().flatten().map(|commit| commit.to_string());
    Ok(Record {
        format: FORMAT,
        scope: store.scope.to_string(),
        job: job.id.clone(),
        key: job.key.to_string(),
        kind: job.kind,
        scenario: job.scenario,
        step: job.step,
        params: job.params.clone(),
        fingerprint: resolved.fingerprint,
        manifest: store.own.put_manifest(&resolved.manifest)?,
        sources: store.own.put_json(&sources)?,
        circumstances: Some(store.own.put_json(&circumstances)?),
        observed: None,
        built: None,
        bound_to: None,
        program: None,
        by_products: None,
        mode: Mode::default(),
        seen: store.own.put_json(&decisions.ledger.entry_ids())?,
        outputs: Vec::new(),
        unshared: Vec::new(),
        log: None,
        usage: None,
        server_log: None,
        failure: None,
        rejection: None,
        notes: Vec::new(),
        follows: None,
        replaces: Vec::new(),
        pair: None,
        provenance: Provenance { base, ..provenance },
    })
}
