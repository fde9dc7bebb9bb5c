//! All that has been read of a tree. Whatever was worked out from it holds for any tree that reads the same.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Kind, Node, Tree};
use crate::digest::Digest;

/// The folders that were listed and the files that were read, with one digest of what they held.
#[derive(Serialize, Deserialize)]
pub struct Seen {
    paths: Vec<Arc<str>>,
    digest: Digest,
}

impl Tree {
    /// `None` if something could not be read.
    pub fn seen(&self) -> Option<Seen> {
        let (mut paths, mut pending) = (Vec::new(), vec![&self.root]);
        while let Some(node) = pending.pop() {
            let children = node.children.get().filter(|_| node.kind == Kind::Folder);
            paths.extend((children.is_some() || node.known().is_some()).then(|| node.path.clone()));
            pending.extend(children.into_iter().flat_map(|children| children.values()));
        }
        Some(Seen { digest: self.digest_of(&paths)?, paths })
    }

    pub fn reads_as(&self, seen: &Seen) -> bool {
        self.digest_of(&seen.paths) == Some(seen.digest)
    }

    fn digest_of(&self, paths: &[Arc<str>]) -> Option<Digest> {
        let digests: Option<Vec<_>> = paths.par_iter().map(|path| self.digest(self.node(path)?)).collect();
        digests.filter(|_| self.verify().is_ok()).map(Digest::of_parts)
    }

    fn digest(&self, node: &Node) -> Option<Digest> {
        if node.kind != Kind::Folder {
            let content = self.summary(node).ok()?;
            return Some(Digest::of_parts([content.digest.as_ref(), &[content.executable.into()]]));
        }
        let describe = |child: &Arc<Node>| {
            let facts = [child.kind as u8, child.ignored.into(), self.is_untracked(child).into()];
            [&facts, child.path.as_bytes()].concat()
        };
        Some(Digest::of_parts(self.children(node).values().map(describe)))
    }
}
