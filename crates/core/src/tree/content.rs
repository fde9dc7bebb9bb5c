//! What a file holds, as a checkout would have it: with git's line endings applied, and from Git LFS.

use std::fs::{self, File};
use std::io::{Cursor, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::blobs::Blob;
use super::{Kind, Node, Tree};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};
use crate::limits;

/// Git LFS reads no larger file as a pointer.
pub(super) const POINTER_BYTES: u64 = 1024;

/// The SHA-256 that a Git LFS pointer names.
pub(super) fn pointer_id(bytes: &[u8]) -> Option<&str> {
    let rest = bytes.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?;
    let text = str::from_utf8(rest).ok().filter(|_| bytes.len() as u64 <= POINTER_BYTES)?;
    let id = text.lines().find_map(|line| line.strip_prefix("oid sha256:"))?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}

pub(super) fn is_pointer(bytes: &[u8]) -> bool {
    pointer_id(bytes).is_some()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Summary {
    pub digest: Digest,
    pub executable: bool,
    /// The file is a placeholder, which Git LFS or another of git's filters has yet to replace with the real one.
    pub is_stand_in: bool,
}

/// A file's content. Only a small file's bytes are held.
#[derive(Debug)]
pub struct Content {
    pub summary: Summary,
    pub bytes: Option<Arc<[u8]>>,
}

impl std::ops::Deref for Content {
    type Target = Summary;

    fn deref(&self) -> &Summary {
        &self.summary
    }
}

impl Content {
    pub(super) fn of(bytes: Vec<u8>, executable: bool) -> Self {
        let summary = Summary { digest: Digest::of(&bytes), executable, is_stand_in: is_pointer(&bytes) };
        Self { summary, bytes: (bytes.len() as u64 <= limits::SMALL_FILE_BYTES).then(|| bytes.into()) }
    }
}

pub fn changed(path: &str) -> Error {
    Error::input(format!("{path} is no longer the file that was planned"), "run again")
}

impl Tree {
    /// A file's bytes, a link's target, or a submodule's commit and uncommitted state.
    pub fn content<'a>(&self, node: &'a Node) -> Result<&'a Content> {
        let load = || match (self.load(node)?, node.summary.get()) {
            (content, Some(known)) if content.summary != *known => Err(changed(&node.path)),
            (content, _) => Ok(content),
        };
        node.content.get_or_init(|| Box::new(load())).as_ref().as_ref().map_err(Error::clone)
    }

    /// As [`Tree::content`], without reading a file whose digest is remembered, and without holding its bytes.
    pub fn summary(&self, node: &Node) -> Result<Summary> {
        if let Some(known) = node.known() {
            return Ok(known);
        }
        let summary = match (node.kind, node.object) {
            (Kind::File, None) => self.digests().of_file(&self.on_disk(node)).context(reading(node))?,
            _ => self.load(node)?.summary,
        };
        Ok(*node.summary.get_or_init(|| summary))
    }

    /// Notes what each small file of the work tree holds now, so that a later edit is noticed. Uncommitted versions are
    /// kept in memory, since git could not give them back.
    pub fn pin(&self, is_uncommitted: impl Fn(&str) -> bool + Sync) {
        self.files().par_iter().filter(|node| node.object.is_none()).for_each(|node| {
            let found = self.on_disk(node).symlink_metadata();
            if found.is_ok_and(|found| found.len() <= limits::PINNED_FILE_BYTES) {
                // A file that cannot be read is reported when a job needs it.
                _ = if is_uncommitted(&node.path) {
                    self.content(node).map(drop)
                } else {
                    self.summary(node).map(drop)
                };
            }
        });
    }

    fn blob(&self, node: &Node) -> Result<Blob> {
        match node.object.zip(self.repo()) {
            Some((object, repo)) => repo.blob(&node.path, object, node.kind == Kind::File),
            None => Ok(Blob::OnDisk(self.on_disk(node))),
        }
    }

    /// The file on disk that holds a node's bytes, if there is one.
    pub(super) fn source_file(&self, node: &Node) -> Option<PathBuf> {
        match node.object.zip(self.repo()) {
            Some((object, repo)) => repo.source_file(&node.path, object),
            None => Some(self.on_disk(node)),
        }
    }

    fn load(&self, node: &Node) -> Result<Content> {
        match (node.kind, node.object) {
            (Kind::Submodule, Some(object)) => return Ok(Content::of(object.id.to_string().into(), false)),
            (Kind::Submodule, None) => {
                return Ok(Content::of(self.disk.submodule_state(&node.path)?.into(), false));
            }
            (Kind::Link, None) => {
                let target = fs::read_link(self.on_disk(node)).context(reading(node))?;
                return Ok(Content::of(target.into_os_string().into_encoded_bytes(), false));
            }
            _ => {}
        }
        let committed =
            node.object.zip(self.repo()).map(|(object, repo)| repo.is_executable(&node.path, object));
        let mut content = match self.blob(node)? {
            Blob::OnDisk(file) => {
                let mut opened = File::open(&file).context(reading(node))?;
                let (metadata, mut bytes) = (opened.metadata().context(reading(node))?, Vec::new());
                if metadata.len() > limits::SMALL_FILE_BYTES {
                    Content { summary: self.digests().of_file(&file).context(reading(node))?, bytes: None }
                } else {
                    opened.read_to_end(&mut bytes).context(reading(node))?;
                    Content::of(bytes, metadata.permissions().mode() & 0o100 != 0)
                }
            }
            Blob::Held { bytes, is_unfiltered } => {
                let mut content = Content::of(bytes, false);
                content.summary.is_stand_in |= is_unfiltered;
                content
            }
            Blob::Large(blob) => {
                let hash = || Digest::of_reader(blob.open()?);
                let digest =
                    self.digests().of_object(blob.id.as_bytes(), blob.size, hash).context(reading(node))?;
                Content {
                    summary: Summary { digest, executable: false, is_stand_in: blob.is_unfiltered },
                    bytes: None,
                }
            }
        };
        content.summary.executable = committed.unwrap_or(content.executable);
        Ok(content)
    }

    /// A file's bytes as a stream, whatever its size. Unless they are in memory, a file on disk is read as it is now.
    pub fn reader(&self, node: &Node) -> Result<Box<dyn Read>> {
        if let Some(bytes) =
            node.content.get().and_then(|content| content.as_ref().as_ref().ok()?.bytes.clone())
        {
            return Ok(Box::new(Cursor::new(bytes)));
        }
        Ok(match self.blob(node)? {
            Blob::OnDisk(file) => Box::new(File::open(file).context(reading(node))?),
            Blob::Held { bytes, .. } => Box::new(Cursor::new(bytes)),
            Blob::Large(blob) => Box::new(blob.open().context(reading(node))?),
        })
    }
}

fn reading(node: &Node) -> impl Fn() -> String {
    || format!("cannot read {}", node.path)
}

impl Node {
    /// The node's summary, if it has been read or hashed already.
    pub(super) fn known(&self) -> Option<Summary> {
        let loaded = || Some(self.content.get()?.as_ref().as_ref().ok()?.summary);
        self.summary.get().copied().or_else(loaded)
    }
}
