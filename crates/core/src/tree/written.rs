//! The files that ixbuild has written into the work tree: exports, reports and `--out` folders. They are no part
//! of a tree until someone edits them or adds them to git.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::digests::Stamp;
use super::{STORE_FOLDER, Tree, path};

/// The name of the file in `.ixcache` that holds the list.
pub const NAME: &str = "written";

#[derive(Default)]
pub(super) struct Written(BTreeMap<String, Stamp>);

impl Written {
    pub fn read(store: &Path) -> Self {
        let bytes = std::fs::read(store.join(NAME)).ok();
        Self(bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default())
    }

    pub fn has(&self, workspace: &Path, file: &str) -> bool {
        self.0
            .get(file)
            .is_some_and(|then| stamp(workspace, file).is_some_and(|now| now.has_content_of(then)))
    }

    pub fn has_files_in(&self, folder: &str) -> bool {
        let start = format!("{folder}/");
        self.0.range(start.clone()..).next().is_some_and(|(file, _)| file.starts_with(&start))
    }
}

fn stamp(workspace: &Path, file: &str) -> Option<Stamp> {
    path::on_disk(workspace, file).symlink_metadata().ok().as_ref().map(Stamp::of)
}

impl Tree {
    /// The list to save once these files have been written, unless none lies in the workspace.
    pub fn written_with(&self, files: impl IntoIterator<Item = PathBuf>) -> Option<Vec<u8>> {
        let workspace = self.folder();
        let inside = |file: PathBuf| {
            let file = path::from_os(file.canonicalize().ok()?.strip_prefix(workspace).ok()?);
            stamp(workspace, &file).map(|stamp| (file, stamp))
        };
        let mut added: BTreeMap<_, _> = files.into_iter().filter_map(inside).collect();
        if added.is_empty() {
            return None;
        }
        let earlier = Written::read(&workspace.join(STORE_FOLDER));
        let unchanged = earlier.0.iter().filter(|(file, _)| earlier.has(workspace, file));
        added.extend(unchanged.map(|(file, stamp)| (file.clone(), *stamp)));
        postcard::to_stdvec(&added).ok()
    }
}
