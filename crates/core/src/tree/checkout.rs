//! Makes a folder hold part of a tree, exactly as it was hashed.
//!
//! The folder's [`Contents`] say what was put there. With them, the next checkout touches only what has changed
//! on either side, and access times tell what was read in between.

use std::borrow::Cow;
use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix::bstr::ByteSlice;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::content::{POINTER_BYTES, changed, is_pointer};
use super::digests::{self, Stamp};
use super::{Children, Kind, Node, Summary, Tree, path};
use crate::digest::Digest;
use crate::error::{Context, Result};
use crate::limits;

/// The access time of a file that has not been read. Even a `relatime` mount updates one so old.
const UNREAD: i64 = 1_000_000_000;
/// The files of a folder that holds one of these name the workspace by its absolute path.
const NOT_RELOCATABLE: [&str; 2] = ["pyvenv.cfg", "CMakeCache.txt"];

/// One file, link or folder of a checkout.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Copied {
    pub path: Arc<str>,
    pub kind: Kind,
    pub ignored: bool,
    /// What the source held. A hard-linked file is not hashed until it is known to count.
    pub summary: Option<Summary>,
    /// The copy is a hard link to the work tree's own file.
    pub is_linked: bool,
    pub stamp: Stamp,
    /// A hash that identifies the source's version, or zero if that cannot be told.
    source: u64,
}

/// What a checkout put in its folder, sorted by path, so that each folder comes before what it holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Contents(pub Vec<Copied>);

/// A node to check out, with the tree that it belongs to, which may be a submodule's.
struct Item<'a> {
    path: Arc<str>,
    node: &'a Node,
    tree: &'a Tree,
    /// The file on disk that holds the node's bytes.
    source_file: Option<(PathBuf, Stamp)>,
    is_tracked: bool,
    is_linked: bool,
}

pub struct Checkout<'a> {
    pub tree: &'a Tree,
    pub folder: &'a Path,
    /// The largest files beyond this many bytes are hard-linked.
    pub copied_bytes: u64,
    /// The commit that was checked out when the run started, for files that a `git switch` has changed since.
    pub committed: Option<&'a Tree>,
}

impl Checkout<'_> {
    /// Makes the folder hold these nodes and nothing else, given what it held `before`. Nodes are written at their
    /// own paths, which pass through folders only, so no link can lead a write out.
    pub fn write<'n>(
        &self,
        nodes: impl IntoIterator<Item = &'n Arc<Node>>,
        before: Contents,
    ) -> Result<Contents> {
        let (tree, mut all) = (self.tree, FxHashMap::<&str, &Node>::default());
        all.insert("", tree.root());
        for node in nodes {
            all.insert(&node.path, node);
            for above in path::ancestors(&node.path) {
                if all.contains_key(above) {
                    break;
                }
                all.extend(tree.node(above).map(|folder| (above, &**folder)));
            }
        }
        let submodules =
            all.values().filter(|node| node.kind == Kind::Submodule && is_checked_out(tree, node));
        let submodules = submodules
            .map(|node| Ok((*node, Tree::open(&tree.on_disk(node))?)))
            .collect::<Result<Vec<_>>>()?;
        let mut items: Vec<_> =
            all.par_iter().map(|(_, node)| Item::new(node.path.clone(), node, tree)).collect();
        for (submodule, inner) in &submodules {
            if tree.disk.submodule_state(&submodule.path).map(Digest::of)? != tree.summary(submodule)?.digest
            {
                return Err(changed(&submodule.path));
            }
            let mut pending = vec![&**inner.root()];
            while let Some(folder) = pending.pop() {
                for node in inner.children(folder).values() {
                    items.push(Item::new(path::join(&submodule.path, &node.path).into(), node, inner));
                    pending.push(node);
                }
            }
        }
        self.pick_linked(&mut items);
        items.par_sort_unstable_by(|left, right| left.path.cmp(&right.path));
        self.make_folders(&items).context(|| format!("cannot write to {}", self.folder.display()))?;

        let before: FxHashMap<_, _> = before.0.iter().map(|copied| (&*copied.path, copied)).collect();
        let untracked =
            items.iter().filter(|item| !item.is_tracked).filter_map(|item| item.source_file.as_ref());
        let times = Times::new(untracked.map(|(_, stamp)| stamp.modified).max());
        let names = items.iter().map(|item| path::split(&item.path));
        let marked = names.filter(|(_, name)| NOT_RELOCATABLE.contains(name));
        let relocated: Vec<_> = marked.map(|(folder, _)| folder).collect();
        let put = |item: &Item| {
            let relocates =
                !item.is_tracked && relocated.iter().any(|folder| path::below(&item.path, folder).is_some());
            self.put(item, before.get(&*item.path).copied(), times, relocates)
        };
        Ok(Contents(items.par_iter().map(put).collect::<Result<_>>()?))
    }

    fn pick_linked(&self, items: &mut [Item]) {
        let size = |item: &Item| item.source_file.as_ref().map_or(0, |(_, stamp)| stamp.size);
        if items.iter().map(size).sum::<u64>() > self.copied_bytes {
            items.sort_unstable_by(|left, right| (size(left), &left.path).cmp(&(size(right), &right.path)));
            let mut total = 0;
            for item in items {
                total += size(item);
                item.is_linked = total > self.copied_bytes;
            }
        }
    }

    /// Makes each folder, and clears it of all that does not belong.
    fn make_folders(&self, items: &[Item]) -> io::Result<()> {
        let is_folder = |item: &&Item| matches!(item.node.kind, Kind::Folder | Kind::Submodule);
        for item in items.iter().filter(is_folder) {
            let folder = path::on_disk(self.folder, &item.path);
            match folder.symlink_metadata() {
                Ok(found) if found.is_dir() && found.permissions().mode() & 0o700 == 0o700 => {}
                Ok(found) if found.is_dir() => {
                    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?
                }
                _ => remove(&folder).and_then(|()| fs::create_dir(&folder))?,
            }
        }
        let paths: FxHashSet<&str> = items.iter().map(|item| &*item.path).collect();
        items.par_iter().filter(is_folder).try_for_each(|item| {
            fs::read_dir(path::on_disk(self.folder, &item.path))?.try_for_each(|entry| {
                let entry = entry?;
                match paths.contains(&*path::join(&item.path, &path::from_os(entry.file_name()))) {
                    true => Ok(()),
                    false => remove(&entry.path()),
                }
            })
        })
    }

    fn put(&self, item: &Item, before: Option<&Copied>, times: Times, relocates: bool) -> Result<Copied> {
        let (&Item { node, tree, .. }, target) = (item, path::on_disk(self.folder, &item.path));
        let writing = || format!("cannot write {}", target.display());
        let mut copied = Copied {
            path: item.path.clone(),
            kind: node.kind,
            ignored: node.ignored,
            summary: None,
            is_linked: false,
            stamp: Stamp::default(),
            source: item.source(self.folder, relocates)?,
        };
        match node.kind {
            Kind::Folder => return Ok(copied),
            Kind::Submodule => return Ok(Copied { summary: Some(tree.summary(node)?), ..copied }),
            Kind::File | Kind::Link => {}
        }
        let mut found = target.symlink_metadata().ok();
        let is_unchanged = |before: &&Copied| {
            (before.source, before.is_linked) == (copied.source, false)
                && copied.source != 0
                && found.as_ref().map(Stamp::of) == Some(before.stamp)
                && node.known().is_none_or(|known| before.summary == Some(known))
        };
        let modified;
        if let Some(before) = before.filter(is_unchanged).filter(|_| !item.is_linked) {
            copied.summary = before.summary;
            modified = times.of_source(item).filter(|_| before.stamp.modified <= times.below(item));
        } else if item.is_linked && self.link(item, &target)? {
            let stamp = Stamp::of(&target.symlink_metadata().context(writing)?);
            return Ok(Copied { summary: node.known(), is_linked: true, stamp, ..copied });
        } else {
            found.take().map(|_| remove(&target)).transpose().context(writing)?;
            copied.summary = match node.kind {
                Kind::Link => {
                    symlink(self.link_target(item), &target).context(writing)?;
                    Some(tree.summary(node)?)
                }
                _ => self
                    .copy(item, &target, relocates)
                    .or_else(|error| self.restore(item, &target).ok_or(error))?,
            };
            // The copy may be of bytes that are held in memory or in git, and then the disk's stamp says nothing of it.
            let on_disk =
                item.source_file.as_ref().filter(|_| node.object.is_none() && node.known().is_some());
            if on_disk.is_some_and(|(file, _)| tree.digests().of_file(file).ok() != copied.summary) {
                copied.source = 0;
            }
            let original =
                item.source_file.as_ref().map(|(_, stamp)| stamp.modified.min(times.newest_untracked));
            modified = Some(times.of_source(item).or(original).unwrap_or(times.now));
        }
        if modified.is_some() || found.as_ref().is_none_or(is_read) {
            mark_unread(&target, modified).context(writing)?;
            found = Some(target.symlink_metadata().context(writing)?);
        }
        Ok(Copied { stamp: found.as_ref().map(Stamp::of).unwrap_or_default(), ..copied })
    }

    /// Hard-links a file. Returns false if the file system or the file's owner forbids that, so it must be copied.
    fn link(&self, item: &Item, target: &Path) -> Result<bool> {
        let (source_file, stamp) = item.source_file.as_ref().expect("only a file on disk has a size");
        let (digests, planned) = (self.tree.digests(), item.node.known());
        if planned
            .is_some_and(|planned| digests.of_file(source_file).is_ok_and(|now| now.digest != planned.digest))
        {
            return Err(changed(&item.path));
        }
        let link = || {
            let found = target.symlink_metadata().ok().filter(|found| Stamp::of(found).has_content_of(stamp));
            if found.is_none() {
                remove(target).and_then(|()| fs::hard_link(source_file, target))?;
            }
            // A file that counts anyway need not be watched.
            match planned.is_some() || found.is_some_and(|found| !is_read(&found)) {
                true => Ok(()),
                false => mark_unread(target, None),
            }
        };
        match digests.across(source_file, link) {
            Err(error) if planned.is_none() => Err(error).context(|| format!("cannot link {}", item.path)),
            linked => Ok(linked.is_ok()),
        }
    }

    /// Where the copy of a link leads: to the same place, or to its copy if that lies in the workspace.
    fn link_target(&self, item: &Item) -> PathBuf {
        let (text, workspace) = (item.tree.link_target(item.node), self.tree.folder());
        let target = path::on_disk(Path::new(""), &text);
        let levels_up = text.split('/').take_while(|name| *name == "..").count();
        match target.strip_prefix(workspace) {
            Ok(inside) => self.folder.join(inside),
            Err(_) if levels_up > item.path.matches('/').count() => {
                path::on_disk(workspace, path::parent(&item.path)).join(target)
            }
            Err(_) => target,
        }
    }

    fn copy(&self, item: &Item, target: &Path, relocates: bool) -> Result<Option<Summary>> {
        let Item { node, tree, .. } = *item;
        let copying = || format!("cannot copy {} to {}", item.path, self.folder.display());
        let create = |mode| File::options().write(true).create_new(true).mode(mode).open(target);
        let planned = if node.object.is_some() { Some(tree.summary(node)?) } else { node.known() };
        let on_disk = item.source_file.as_ref().and_then(|(source_file, _)| source_file.metadata().ok());
        let is_executable = |found: Metadata| found.permissions().mode() & 0o100 != 0;
        let executable =
            planned.map_or_else(|| on_disk.is_some_and(is_executable), |planned| planned.executable);
        let mut reader = match tree.reader(node) {
            // The job could not have read it either.
            Err(_) if planned.is_none() => return create(0).map(|_| None).context(copying),
            reader => reader?,
        };
        let (mut start, mut hasher) = (Vec::new(), blake3::Hasher::new());
        let mut file = create(if executable { 0o755 } else { 0o644 }).context(copying)?;
        let mut part = Vec::new();
        loop {
            part.clear();
            let length =
                (&mut reader).take(limits::SMALL_FILE_BYTES).read_to_end(&mut part).context(copying)?;
            let is_last = (length as u64) < limits::SMALL_FILE_BYTES;
            let is_whole = is_last && hasher.count() == 0;
            if hasher.count() == 0 {
                start.extend(part.iter().take(POINTER_BYTES as usize + 1));
            }
            hasher.update(&part);
            let is_relocated = relocates && is_whole && !part.contains(&0);
            let written = if is_relocated { self.relocate(&part) } else { Cow::from(&part) };
            file.write_all(&written).context(copying)?;
            if is_last {
                break;
            }
        }
        let summary =
            Summary { digest: hasher.finalize().into(), executable, is_stand_in: is_pointer(&start) };
        match planned {
            Some(planned) if planned.digest != summary.digest => Err(changed(&item.path)),
            _ => Ok(planned.or(Some(summary))),
        }
    }

    /// Copies a file's planned version from git, if it is there.
    fn restore(&self, item: &Item, target: &Path) -> Option<Option<Summary>> {
        let (tree, planned) = self.committed.zip(item.node.known())?;
        let node =
            tree.node(&item.path).filter(|node| tree.summary(node).is_ok_and(|found| found == planned))?;
        remove(target).ok()?;
        self.copy(&Item::new(item.path.clone(), node, tree), target, false).ok()
    }

    /// Text with this folder's path in place of the workspace's.
    fn relocate<'t>(&self, text: &'t [u8]) -> Cow<'t, [u8]> {
        let [from, to] =
            [self.tree.folder(), self.folder].map(|folder| folder.as_os_str().as_encoded_bytes());
        let mut pieces = text.split_str(from);
        let mut relocated = Cow::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let goes_on =
                piece.first().is_some_and(|next| next.is_ascii_alphanumeric() || b"-_.".contains(next));
            relocated.to_mut().extend([if goes_on { from } else { to }, piece].concat());
        }
        relocated
    }
}

/// Modification times. Tracked files are made newest, so that no leftover build product passes for a current one, and
/// untracked sources come just before them. Other files keep their times, on which Python's caches rely.
#[derive(Clone, Copy)]
struct Times {
    now: i64,
    newest_untracked: i64,
}

impl Times {
    fn new(newest_untracked: Option<i64>) -> Self {
        // File times lag the clock by up to a tick, and what a job builds must come out newer than its sources.
        let now = digests::now() - 20_000_000;
        Self { now, newest_untracked: newest_untracked.unwrap_or(0).min(now - 1_000_000) }
    }

    fn of_source(self, item: &Item) -> Option<i64> {
        let untracked = item.node.is_likely_source().then_some(self.newest_untracked + 1000);
        if item.is_tracked { Some(self.now) } else { untracked }
    }

    /// The newest time that a source must be newer than.
    fn below(self, item: &Item) -> i64 {
        self.newest_untracked + if item.is_tracked { 1000 } else { 0 }
    }
}

impl<'a> Item<'a> {
    fn new(path: Arc<str>, node: &'a Node, tree: &'a Tree) -> Self {
        let source_file = (node.kind == Kind::File).then(|| tree.source_file(node)).flatten();
        let source_file =
            source_file.and_then(|file| file.metadata().ok().map(|found| (file, Stamp::of(&found))));
        let is_tracked = !tree.is_untracked(node);
        Self { path, node, tree, source_file, is_tracked, is_linked: false }
    }

    /// The hash for [`Copied::source`]. A link, or a file that `relocates`, also depends on the target `folder`.
    fn source(&self, folder: &Path, relocates: bool) -> Result<u64> {
        Ok(match (&self.source_file, self.node.object) {
            _ if self.node.kind == Kind::Link => {
                FxBuildHasher.hash_one((self.tree.summary(self.node)?.digest, folder))
            }
            (_, Some(object)) => FxBuildHasher.hash_one(object),
            (Some((_, stamp)), None) if stamp.is_settled() => {
                FxBuildHasher.hash_one((stamp, relocates.then_some(folder), self.is_tracked))
            }
            _ => 0,
        })
    }
}

fn remove(target: &Path) -> io::Result<()> {
    match target.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(target),
        Ok(_) => fs::remove_file(target),
        Err(_) => Ok(()),
    }
}

pub fn mark_unread(file: &Path, modified: Option<i64>) -> io::Result<()> {
    let time = |nanoseconds: i64| {
        TimeSpec::new(nanoseconds.div_euclid(1_000_000_000), nanoseconds.rem_euclid(1_000_000_000))
    };
    let modified = modified.map_or(TimeSpec::UTIME_OMIT, time);
    Ok(utimensat(nix::fcntl::AT_FDCWD, file, &time(UNREAD), &modified, UtimensatFlags::NoFollowSymlink)?)
}

pub fn is_read(found: &Metadata) -> bool {
    digests::accessed(found) != UNREAD
}

impl Copied {
    /// It changes whenever the file's content does.
    pub fn identity(&self) -> Digest {
        let Stamp { size, modified, .. } = self.stamp;
        self.summary.map_or_else(|| Digest::of(format!("{size} {modified}")), |summary| summary.digest)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder | Kind::Submodule)
    }
}

impl Contents {
    pub fn read(file: &Path) -> Option<Self> {
        postcard::from_bytes(&fs::read(file).ok()?).ok()
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        fs::write(file, postcard::to_stdvec(self).map_err(io::Error::other)?)
    }

    pub fn get(&self, path: &str) -> Option<&Copied> {
        self.0.binary_search_by(|copied| (*copied.path).cmp(path)).ok().map(|index| &self.0[index])
    }

    /// The tree that was checked out, as it was then. `tree` gives the hard-linked files.
    pub fn as_tree(&self, tree: &Tree) -> Tree {
        let mut folders = FxHashMap::<&str, Children>::default();
        for copied in self.0.iter().rev() {
            let node = Node::bare(copied.path.clone(), copied.kind, copied.ignored, None);
            if let Some(summary) = copied.summary {
                _ = node.summary.set(summary);
            }
            let mut children =
                folders.remove(&*copied.path).filter(|_| copied.kind == Kind::Folder).unwrap_or_default();
            children.sort_unstable_keys();
            _ = node.children.set(Box::new(children));
            match path::split(&copied.path) {
                (_, "") => return tree.hiding(&[]).with_root(Arc::new(node)),
                (folder, name) => _ = folders.entry(folder).or_default().insert(name.into(), Arc::new(node)),
            }
        }
        tree.hiding(&[])
    }
}

/// Whether a submodule's files are on disk, at the commit that this tree names.
pub fn is_checked_out(tree: &Tree, submodule: &Node) -> bool {
    let state = || tree.disk.submodule_state(&submodule.path).ok().map(Digest::of);
    tree.on_disk(submodule).join(".git").exists()
        && (submodule.object.is_none()
            || tree.summary(submodule).ok().map(|summary| summary.digest) == state())
}

/// Copies files from the rest of the repository to where `../` leads from `folder`, in place of what stood there.
pub fn write_siblings(tree: &Tree, paths: &[&str], folder: &Path) -> Result<()> {
    let mut by_sibling = FxHashMap::<&str, Vec<&str>>::default();
    for rest in
        paths.iter().filter_map(|path| path.strip_prefix("../")).filter(|rest| path::is_contained(rest))
    {
        by_sibling.entry(rest.split('/').next().unwrap_or(rest)).or_default().push(rest);
    }
    for (sibling, files) in by_sibling {
        let (above, writing) =
            (folder.parent().expect("it lies in a folder"), || format!("cannot write {sibling}"));
        remove(&path::on_disk(above, sibling)).context(writing)?;
        for file in files {
            let Some((top, from_top)) = tree.above(&format!("../{file}")) else { continue };
            let Some(node) = top.resolve(&from_top).node else { continue };
            let target = path::on_disk(above, file);
            fs::create_dir_all(target.parent().expect("it lies in a folder")).context(writing)?;
            let checkout = Checkout { tree: top, folder: above, copied_bytes: u64::MAX, committed: None };
            top.summary(node)?;
            checkout.copy(&Item::new(node.path.clone(), node, top), &target, false)?;
        }
    }
    Ok(())
}

/// Fails unless the files on disk are, right now, the ones that were hashed.
pub fn verify_in_place<'a>(tree: &Tree, nodes: impl IntoIterator<Item = &'a Arc<Node>>) -> Result<()> {
    for node in nodes {
        let now = Node::bare(node.path.clone(), node.kind, node.ignored, None);
        let is_same = match (node.kind, tree.on_disk(node).symlink_metadata()) {
            (Kind::Folder, found) => found.is_ok_and(|found| found.is_dir()),
            (kind, Ok(found)) if found.is_symlink() == (kind == Kind::Link) => {
                tree.summary(&now).ok() == Some(tree.summary(node)?)
            }
            _ => false,
        };
        if !is_same {
            return Err(changed(&node.path));
        }
    }
    Ok(())
}
