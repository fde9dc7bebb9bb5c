//! Where a result comes from: the commit that it is credited to, and the part of its record that is known beforehand.

use std::sync::Arc;

use crate::error::Result;
use crate::job::Job;
use crate::manifest;
use crate::plan::ledger::Ledger;
use crate::snapshot::{Resolved, Snapshot};
use crate::store::{FORMAT, Provenance, Record, Store, StoredFile, StoredManifest};
use crate::tree::Kind;

/// The commit that a snapshot's results are credited to, and the files that differ from it.
pub struct Credit {
    pub(super) commit: Option<String>,
    /// Tracked files, and config files, that differ. `None` if there is no commit.
    edited: Option<Vec<Arc<str>>>,
    /// Files that the commit lacks. They make a job dirty only if it reads them.
    added: Vec<Arc<str>>,
}

impl Credit {
    pub fn none() -> Self {
        Self { commit: None, edited: None, added: Vec::new() }
    }

    pub fn of(snapshot: &Snapshot) -> Result<Self> {
        let tree = &snapshot.tree;
        let Some(commit) = tree
            .commit()
            .map_or_else(|| tree.repo().map_or(Ok(None), |repo| repo.head()), |commit| Ok(Some(commit)))?
        else {
            return Ok(Self::none());
        };
        let changed =
            if tree.commit().is_some() { Vec::new() } else { tree.changed_paths(&tree.at(commit)?)? };
        let is_stray = |path: &Arc<str>| {
            tree.node(path).is_some_and(|node| tree.is_untracked(node))
                && !snapshot.config.files.iter().any(|file| **file == **path)
        };
        let (added, edited) = changed.into_iter().partition(is_stray);
        Ok(Self { commit: Some(commit.to_string()), edited: Some(edited), added })
    }

    /// What keeps a job's result from being that of the commit.
    pub fn dirt(&self, resolved: &Resolved) -> Option<String> {
        let Some(edited) = &self.edited else { return Some("the workspace has no commit".to_owned()) };
        let added = self.added.iter().filter(|path| resolved.reach.paths.binary_search(path).is_ok());
        edited.iter().chain(added).next().map(|path| format!("{path} is not committed"))
    }
}

/// A record with all that is known before a job runs. Its blobs are written to the store.
pub fn draft_record(
    store: &Store,
    snapshot: &Snapshot,
    ledger: &Ledger,
    job: &Job,
    resolved: &Resolved,
    provenance: Provenance,
) -> Result<Record> {
    let mut sources = Vec::new();
    for node in resolved
        .reach
        .paths
        .iter()
        .filter_map(|path| snapshot.tree.node(path))
        .filter(|node| node.kind == Kind::File && !node.ignored)
    {
        let content = snapshot.tree.content(node)?;
        if let Some(bytes) = &content.bytes {
            sources.push(StoredFile {
                path: node.path.to_string(),
                blob: store.own.put_bytes(bytes)?,
                size: bytes.len() as u64,
                executable: content.executable,
            });
        }
    }
    let parts = &resolved.manifest;
    Ok(Record {
        format: FORMAT,
        scope: store.scope.to_string(),
        job: job.id.clone(),
        key: job.key.to_string(),
        kind: job.kind,
        scenario: job.scenario,
        params: job.params.clone(),
        fingerprint: resolved.fingerprint,
        manifest: StoredManifest {
            version: manifest::VERSION,
            own: parts.own.clone(),
            setup: store.own.put_json(&parts.setup)?,
            files: store.own.put_json(&parts.files)?,
        },
        sources: store.own.put_json(&sources)?,
        seen: store.own.put_json(&ledger.marks())?,
        outputs: Vec::new(),
        log: None,
        failure: None,
        provenance,
    })
}
