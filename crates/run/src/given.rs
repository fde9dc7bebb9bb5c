//! The outputs of an earlier step, which a job gets in its folder.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::tree::{Node, Tree, path};
use ixbuild_store::{Loaded, Record, Stored, Unreadable};

use ixbuild_observe as observe;
use ixbuild_sweep::snapshot::Resolved;

pub struct Given<'a> {
    pub stored: &'a Stored,
    pub record: Record,
    /// Untracked files that a build makes too, though not as outputs. The job must not use these older ones.
    pub leftovers: Vec<&'a Arc<Node>>,
}

impl<'a> Given<'a> {
    pub fn read(stored: &'a Stored, tree: &'a Tree) -> Result<Self> {
        let record = unless_damaged(stored, stored.record())?;
        let by_products =
            record.by_products.map(|blob| stored.namespace.json::<Vec<String>>(blob)).transpose();
        let by_products = unless_damaged(stored, by_products)?.unwrap_or_default();
        let leftovers =
            by_products.iter().filter_map(|path| tree.node(path)).filter(|node| tree.is_untracked(node));
        Ok(Self { stored, record, leftovers: leftovers.collect() })
    }

    /// Copies them into a job's folder, in place of whatever stands there.
    pub fn write(&self, resolved: &Resolved, workspace: &Path) -> Result<()> {
        // A git-ignored file counts only for a job that names it, and so will read it.
        let inputs =
            if self.leftovers.is_empty() { Default::default() } else { resolved.dependencies.inputs() };
        if let Some(node) = self.leftovers.iter().find(|node| node.ignored && inputs.contains(&*node.path)) {
            return Err(Error::input(
                observe::read_leftover(&node.path),
                "a clean checkout would not have it",
            ));
        }
        // They must look newer than their sources, and older than anything that the job writes in the same clock tick.
        let modified = SystemTime::now() - Duration::from_millis(15);
        for output in &self.record.outputs {
            let writing = || format!("cannot write {} in {}", output.path, workspace.display());
            let target = make_room(workspace, &output.path).context(writing)?;
            let mode = if output.executable { 0o755 } else { 0o644 };
            let mut file =
                fs::File::options().write(true).create_new(true).mode(mode).open(&target).context(writing)?;
            unless_damaged(
                self.stored,
                self.stored.namespace.copy_blob(output.blob, &output.path, &mut file),
            )?;
            file.set_modified(modified).context(writing)?;
        }
        Ok(())
    }
}

/// Clears the way for a new file below a folder, and gives its path. A link on the way would lead the write out of the
/// folder, and a file that stands there may be a hard link to the work tree's.
pub fn make_room(folder: &Path, name: &str) -> std::io::Result<PathBuf> {
    let target = path::on_disk(folder, name);
    for above in Vec::from_iter(target.ancestors().take_while(|above| *above != folder)).into_iter().rev() {
        if above.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(above)?;
        }
    }
    fs::create_dir_all(target.parent().unwrap_or(folder))?;
    Ok(target)
}

/// A plan only lists a shared store, so a damaged result must leave the listing for the next run to make it again.
fn unless_damaged<T>(stored: &Stored, loaded: Loaded<T>) -> Result<T> {
    match loaded {
        Err(Unreadable::Damaged(what)) => Err(Error::input(
            format!("the stored result of its earlier step is damaged: {what}"),
            match stored.namespace.set_aside(&stored.name) {
                Ok(()) => "it is set aside, so the next `ixbuild run` makes it again",
                Err(_) => "run `ixbuild cache verify --shared` with the right to write, or pass --force",
            },
        )),
        loaded => Ok(loaded?),
    }
}
