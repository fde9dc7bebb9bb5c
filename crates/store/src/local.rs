//! This machine's store. In a git repository it lies in the git directory, where `git clean` and
//! `git worktree remove` don't reach, and each work tree's `.ixcache` is a mirror of it, made of hard links.
//!
//! Mirroring only ever adds files, and records after their blobs, so it can be killed at any point.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use ixbuild_core::digest::Digest;
use ixbuild_core::tree::{Repo, STORE_FOLDER, Tree};
use walkdir::WalkDir;

use super::VERSION_FOLDER;
use super::backend::{Backend, Folder, PARTIAL, Stat, make_folder, unless_absent};

pub struct Mirrored {
    /// The store in the git directory.
    pub durable: Folder,
    /// This work tree's `.ixcache`.
    mirror: Folder,
    /// The `.ixcache` of each of the clone's other work trees.
    pub others: Vec<Folder>,
    /// The git directory can be written. If not, results go to the mirror alone.
    pub is_writable: bool,
}

impl Mirrored {
    pub fn new(repo: &Repo, mirror: &Path) -> Self {
        let top = repo.common_folder().join("ixbuild");
        let durable = match repo.prefix() {
            "" => top,
            prefix => top.join("workspaces").join(ixbuild_core::text::slug(prefix)),
        };
        let nearest = durable.ancestors().find(|folder| folder.exists()).unwrap_or(&durable);
        let work_trees = repo.work_trees().unwrap_or_default();
        let others = work_trees.iter().map(|tree| tree.workspace.join(STORE_FOLDER));
        Self {
            is_writable: nix::unistd::access(nearest, nix::unistd::AccessFlags::W_OK).is_ok(),
            others: others.filter(|other| other != mirror).map(Folder).collect(),
            mirror: Folder(mirror.to_owned()),
            durable: Folder(durable),
        }
    }

    fn both(&self) -> [&Folder; 2] {
        [&self.durable, &self.mirror]
    }

    /// The mirrors with records that the git directory lacks: downloaded ones, or those of release 0.1.0. A mirror that
    /// git tracks may have come with anyone's commit, and is left out.
    pub fn with_new_records(&self) -> io::Result<Vec<&Folder>> {
        let is_tracked = |mirror: &Folder| {
            let tree = mirror.0.parent().and_then(|workspace| Tree::open(workspace).ok());
            tree.is_none_or(|tree| tree.repo().is_some_and(|repo| repo.tracks(STORE_FOLDER)))
        };
        let mut mirrors = Vec::new();
        for mirror in self.others.iter().chain([&self.mirror]).filter(|mirror| !mirror.0.is_symlink()) {
            if !missing_records(&mirror.0, &self.durable.0)?.is_empty() && !is_tracked(mirror) {
                mirrors.push(mirror);
            }
        }
        Ok(mirrors)
    }

    /// Adds all that a mirror has to the git directory.
    pub fn absorb(&self, mirror: &Folder) -> io::Result<()> {
        copy_missing(mirror, &self.durable)
    }

    /// Adds all that the git directory has to the mirror, unless that would take up room twice.
    pub fn fill_mirror(&self) -> io::Result<()> {
        if is_same_device(&self.durable.0, &self.mirror.0) {
            copy_missing(&self.durable, &self.mirror)
        } else {
            Ok(())
        }
    }

    /// The names in a folder of any work tree's mirror.
    pub fn list_mirrors(&self, folder: &str) -> io::Result<HashSet<String>> {
        let lists = self.others.iter().chain([&self.mirror]).map(|mirror| mirror.list(folder));
        Ok(lists.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

pub fn is_same_device(one: &Path, other: &Path) -> bool {
    let device =
        |path: &Path| path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::dev(&metadata));
    device(one).is_some() && device(one) == device(other)
}

/// The store's files below `root`, as paths from it: only the blobs, or all the others. No link is followed.
fn files(root: &Path, blobs: bool) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for top in
        [VERSION_FOLDER, super::RUNS].map(|name| root.join(name)).into_iter().filter(|top| top.is_dir())
    {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            !name.starts_with(PARTIAL) && (entry.depth() != 2 || (name == "blobs") == blobs)
        };
        for entry in WalkDir::new(top).into_iter().filter_entry(is_wanted) {
            let Some(entry) = unless_absent(entry.map_err(io::Error::from))? else { continue };
            if entry.file_type().is_file() && (entry.depth() > 2 || !blobs) {
                found.push(entry.path().strip_prefix(root).expect("it was found below").to_owned());
            }
        }
    }
    Ok(found)
}

fn missing_records(from: &Path, to: &Path) -> io::Result<Vec<PathBuf>> {
    let offered = files(from, false)?;
    if offered.is_empty() {
        return Ok(offered);
    }
    let there: HashSet<_> = files(to, false)?.into_iter().map(PathBuf::into_os_string).collect();
    Ok(offered.into_iter().filter(|path| !there.contains(path.as_os_str())).collect())
}

fn copy_missing(from: &Folder, to: &Folder) -> io::Result<()> {
    let records = missing_records(&from.0, &to.0)?;
    if records.is_empty() {
        return Ok(());
    }
    let size = |path: PathBuf| path.metadata().ok().map(|metadata| metadata.len());
    let mut blobs = files(&from.0, true)?;
    // A whole blob takes the place of one that an earlier download cut short.
    blobs.retain(|blob| match size(to.0.join(blob)) {
        None => true,
        there => there != size(from.0.join(blob)) && is_whole(&from.0.join(blob)),
    });
    for paths in [blobs, records] {
        let mut folders = HashSet::new();
        for path in &paths {
            link(from, to, &path.to_string_lossy())?;
            folders.extend(path.parent());
        }
        folders.into_iter().try_for_each(|folder| File::open(to.0.join(folder))?.sync_all())?;
    }
    Ok(())
}

fn is_whole(blob: &Path) -> bool {
    let digest = File::open(blob).and_then(Digest::of_reader);
    digest.is_ok_and(|digest| blob.ends_with(digest.to_string()))
}

/// Gives `to` the file that `from` has, as a hard link where the file system allows one.
fn link(from: &Folder, to: &Folder, path: &str) -> io::Result<()> {
    let (source, target) = (from.0.join(path), to.0.join(path));
    let folder = target.parent().expect("a store's files lie in folders");
    make_folder(folder)?;
    let linked = match fs::hard_link(&source, &target) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let draft =
                tempfile::Builder::new().prefix(PARTIAL).make_in(folder, |path| fs::hard_link(&source, path));
            // Renaming one link over another of the same file leaves both, so the draft stays ours to remove.
            draft.and_then(|draft| fs::rename(draft.path(), &target))
        }
        linked => linked,
    };
    linked.or_else(|_| from.open(path)?.map_or(Ok(()), |mut content| to.put(path, &mut content)))
}

impl Backend for Mirrored {
    fn name(&self) -> String {
        if self.is_writable { &self.durable } else { &self.mirror }.name()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let names: HashSet<_> =
            self.durable.list(folder)?.into_iter().chain(self.mirror.list(folder)?).collect();
        Ok(names.into_iter().collect())
    }

    fn list_stats(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let stats: HashMap<_, _> =
            self.mirror.list_stats(folder)?.into_iter().chain(self.durable.list_stats(folder)?).collect();
        Ok(stats.into_iter().collect())
    }

    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        self.both().into_iter().find_map(|folder| folder.stat(path).transpose()).transpose()
    }

    fn open(&self, path: &str) -> io::Result<Option<Box<dyn Read + '_>>> {
        self.both().into_iter().find_map(|folder| folder.open(path).transpose()).transpose()
    }

    fn put(&self, path: &str, content: &mut dyn Read) -> io::Result<()> {
        if !self.is_writable {
            return self.mirror.put(path, content);
        }
        self.durable.put(path, content)?;
        link(&self.durable, &self.mirror, path)
    }

    /// Mirrors go first: a file that is left in one would be absorbed again.
    fn delete(&self, path: &str) -> io::Result<()> {
        self.others.iter().chain([&self.mirror, &self.durable]).try_for_each(|folder| folder.delete(path))
    }

    /// Each side must be whole by itself, since either may be all that is left or uploaded.
    fn rely_on(&self, path: &str) -> io::Result<()> {
        match (self.durable.stat(path)?, self.mirror.stat(path)?) {
            (Some(_), None) => link(&self.durable, &self.mirror, path),
            (None, Some(_)) if self.is_writable => {
                self.mirror.open(path)?.map_or(Ok(()), |mut content| self.durable.put(path, &mut content))
            }
            _ => Ok(()),
        }
    }
}
