//! Copies part of a tree into an empty folder, exactly as it was hashed.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use super::{Kind, Node, Tree};
use crate::digest::Digest;
use crate::error::{Context, Error, Result};

/// Nodes are written at their own paths, which pass through folders only, so no link can lead a write out.
pub fn write<'a>(tree: &Tree, nodes: impl IntoIterator<Item = &'a Arc<Node>>, folder: &Path) -> Result<()> {
    for node in nodes {
        let target = folder.join(&*node.path);
        let writing = || format!("cannot write {}", target.display());
        fs::create_dir_all(target.parent().unwrap_or(folder)).context(writing)?;
        match node.kind {
            Kind::Folder => fs::create_dir_all(&target).context(writing)?,
            Kind::Link => symlink(tree.link_target(node), &target).context(writing)?,
            Kind::Submodule => {
                let inner = Tree::open(&tree.on_disk(node))?;
                write(&inner, inner.files(), &target)?;
                if tree.disk.submodule_state(&node.path)?.as_bytes()
                    != tree.content(node)?.bytes.as_deref().unwrap_or_default()
                {
                    return Err(changed(node));
                }
            }
            Kind::File => {
                let content = tree.content(node)?;
                let mode = if content.executable { 0o755 } else { 0o644 };
                let mut file = OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(mode)
                    .open(&target)
                    .context(writing)?;
                std::io::copy(&mut tree.reader(node)?, &mut file).context(writing)?;
                if content.bytes.is_none()
                    && fs::File::open(&target).and_then(Digest::of_reader).context(writing)? != content.digest
                {
                    return Err(changed(node));
                }
            }
        }
    }
    Ok(())
}

/// Whether a submodule's files are on disk, at the commit that this tree names.
pub fn is_checked_out(tree: &Tree, submodule: &Node) -> bool {
    let state = || tree.disk.submodule_state(&submodule.path).ok().map(Digest::of);
    tree.on_disk(submodule).join(".git").exists()
        && (submodule.object.is_none()
            || tree.content(submodule).ok().map(|content| content.digest) == state())
}

/// Fails unless the files on disk are, right now, the ones that were hashed.
pub fn verify_in_place<'a>(tree: &Tree, nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> Result<()> {
    let now = Tree::open(tree.folder())?;
    for node in nodes {
        let state = |tree: &Tree, node: &Node| match node.kind {
            Kind::Folder => Ok(None),
            _ => tree.content(node).map(|content| Some((content.digest, content.executable))),
        };
        match now.node(&node.path) {
            Some(current) if current.kind == node.kind && state(&now, current)? == state(tree, node)? => {}
            _ => return Err(changed(node)),
        }
    }
    Ok(())
}

fn changed(node: &Node) -> Error {
    Error::input(format!("{} is no longer the file that was planned", node.path), "run again")
}

/// Makes a folder the top of an empty git repository.
pub fn make_repository(folder: &Path) -> Result<()> {
    gix::init(folder).map(drop).context(|| format!("cannot make a git repository in {}", folder.display()))
}
