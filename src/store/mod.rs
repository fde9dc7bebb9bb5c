//! Results, kept as data: blobs by content, and immutable records that are written last.
//!
//! A result is always written to this machine's store first, and sent to the shared one from there, so a
//! failed upload loses nothing. `docs/store.md` describes the layout and the guarantees.

mod backend;
pub mod gc;
mod record;
mod s3;
mod shelf;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use self::backend::{Backend, Folder};
pub use self::record::{FORMAT, Name, Provenance, Record, StoredFile, StoredManifest, tag};
pub use self::s3::Variables;
pub use self::shelf::{Drawer, Loaded, Shelf, Unreadable};
use crate::error::{Context, Error, Result};
use crate::job::JobId;
use crate::manifest::Fingerprint;
use crate::tree::STORE_FOLDER;

const VERSION_FOLDER: &str = "v1";

/// Whose results these are. It decides what a command reads, and where it writes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    /// This machine's own. They are never shared.
    Unscoped,
    Trusted,
    Named(String),
}

impl Scope {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "" => Ok(Self::Unscoped),
            "trusted" => Ok(Self::Trusted),
            _ if crate::text::slug(name) == name
                && !name.starts_with('_')
                && !name.eq_ignore_ascii_case("trusted") =>
            {
                Ok(Self::Named(name.to_owned()))
            }
            _ => Err(Error::input(
                format!("`{name}` cannot be a scope"),
                "use letters, digits, `-` and `.`, as in `pr-7`",
            )),
        }
    }

    fn folder(&self) -> &str {
        match self {
            Self::Unscoped => "_unscoped",
            Self::Trusted => "trusted",
            Self::Named(name) => name,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.folder().trim_start_matches('_'))
    }
}

/// A result, by its name and where it lies.
#[derive(Clone)]
pub struct Stored {
    pub name: Name,
    pub shelf: Arc<Shelf>,
}

impl Stored {
    pub fn record(&self) -> Loaded<Record> {
        self.shelf.record(Drawer::Results, &self.name)
    }

    /// Writes the outputs into `folder`, in place of all that it held but `kept`. On damage it is left as it is.
    pub fn restore(&self, record: &Record, folder: &Path, kept: &[PathBuf]) -> Loaded<()> {
        let writing = || format!("cannot write {}", folder.display());
        let parent = folder.parent().unwrap_or(folder);
        fs::create_dir_all(parent).context(writing)?;
        let draft = tempfile::Builder::new()
            .prefix(".partial-")
            .permissions(fs::Permissions::from_mode(0o777))
            .tempdir_in(parent)
            .context(writing)?;
        for output in &record.outputs {
            let target = draft.path().join(&output.path);
            fs::create_dir_all(target.parent().unwrap_or(draft.path())).context(writing)?;
            let mut options = File::options();
            let mode = if output.executable { 0o777 } else { 0o666 };
            let mut file = std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode)
                .write(true)
                .create_new(true)
                .open(target)
                .context(writing)?;
            self.shelf.copy_blob(output.blob, &output.path, &mut file)?;
        }
        for file in kept {
            let target = draft.path().join(file);
            fs::create_dir_all(target.parent().unwrap_or(draft.path())).context(writing)?;
            fs::hard_link(folder.join(file), target).context(writing)?;
        }
        remove_folder(folder)?;
        Ok(fs::rename(draft.keep(), folder).context(writing)?)
    }
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        removed => removed.context(|| format!("cannot remove {}", folder.display())),
    }
}

/// The results that a scope can read, newest first.
#[derive(Default, Clone)]
pub struct Index {
    all: Vec<Stored>,
    by_fingerprint: HashMap<Fingerprint, Vec<usize>>,
    by_job: HashMap<u64, Vec<usize>>,
}

impl Index {
    pub fn of(shelves: &[Arc<Shelf>]) -> Result<Self> {
        let mut index = Self::default();
        for shelf in shelves {
            index.all.extend(
                shelf.list(Drawer::Results)?.into_iter().map(|name| Stored { name, shelf: shelf.clone() }),
            );
        }
        Ok(index.only(|_| true))
    }

    pub fn only(self, wanted: impl Fn(&Stored) -> bool) -> Self {
        let mut index = Self { all: self.all.into_iter().filter(wanted).collect(), ..Self::default() };
        index.all.sort_by_key(|stored| {
            (std::cmp::Reverse(stored.name.finished_ms), !stored.shelf.is_local, stored.name.check)
        });
        for (position, stored) in index.all.iter().enumerate() {
            index.by_fingerprint.entry(stored.name.fingerprint).or_default().push(position);
            index.by_job.entry(stored.name.job).or_default().push(position);
        }
        index
    }

    pub fn all(&self) -> &[Stored] {
        &self.all
    }

    pub fn with_fingerprint(&self, fingerprint: Fingerprint) -> impl Iterator<Item = &Stored> {
        self.by_fingerprint.get(&fingerprint).into_iter().flatten().map(|&position| &self.all[position])
    }

    /// The results that were measured under this id, whatever their inputs were.
    pub fn of_job(&self, job: &JobId) -> impl Iterator<Item = &Stored> {
        let positions = if self.all.is_empty() { None } else { self.by_job.get(&tag(job.as_str())) };
        positions.into_iter().flatten().map(|&position| &self.all[position])
    }
}

pub struct Store {
    /// The workspace's `.ixcache`.
    pub folder: PathBuf,
    pub scope: Scope,
    local: Arc<dyn Backend>,
    remote: Option<Arc<dyn Backend>>,
    /// Where this scope writes, here and in the shared store.
    pub own: Arc<Shelf>,
    own_remote: Option<Arc<Shelf>>,
}

impl Store {
    /// Writes nothing. `remote` is a folder or `s3://bucket/prefix`; `variables` configure the latter.
    pub fn open(workspace: &Path, scope: Scope, remote: Option<&str>, variables: &Variables) -> Result<Self> {
        let folder = workspace.join(STORE_FOLDER);
        // A repository could commit it as a link, to have results read from or written to any folder.
        if [&folder, &folder.join(VERSION_FOLDER), &folder.join("work"), &folder.join("runs")]
            .iter()
            .any(|path| path.is_symlink())
        {
            return Err(Error::input(
                format!("{} is or holds a symbolic link", folder.display()),
                "remove the link; IXBUILD_REMOTE names a store that lies elsewhere",
            ));
        }
        let connect = |remote: &str| -> Result<Arc<dyn Backend>> {
            match remote.split_once("://") {
                Some(("s3", location)) => Ok(Arc::new(s3::Bucket::open(location, variables)?)),
                Some(_) => Err(Error::input(
                    "IXBUILD_REMOTE is neither a folder nor an s3:// address",
                    "set it to a path, or to s3://bucket/prefix",
                )),
                None if Path::new(remote).is_dir() => Ok(Arc::new(Folder(
                    std::path::absolute(remote).context(|| format!("cannot open {remote}"))?,
                ))),
                None => Err(Error::input(
                    format!("cannot reach the shared store: {remote} is no folder"),
                    "mount or create it, or unset IXBUILD_REMOTE",
                )),
            }
        };
        let local: Arc<dyn Backend> = Arc::new(Folder(folder.clone()));
        let remote = remote.map(connect).transpose()?;
        let own_remote = remote
            .clone()
            .filter(|_| scope != Scope::Unscoped)
            .map(|remote| Shelf::new(remote, scope.clone(), false));
        Ok(Self {
            own: Shelf::new(local.clone(), scope.clone(), true),
            folder,
            scope,
            local,
            remote,
            own_remote,
        })
    }

    pub fn is_shared(&self) -> bool {
        self.remote.is_some()
    }

    pub fn shared_shelf(&self) -> Option<&Arc<Shelf>> {
        self.own_remote.as_ref()
    }

    /// A scope's shelves, here and in the shared store.
    pub fn shelves(&self, scope: &Scope) -> Vec<Arc<Shelf>> {
        if *scope == self.scope {
            return [&self.own].into_iter().chain(&self.own_remote).cloned().collect();
        }
        let remote = self
            .remote
            .iter()
            .filter(|_| *scope != Scope::Unscoped)
            .map(|remote| Shelf::new(remote.clone(), scope.clone(), false));
        [Shelf::new(self.local.clone(), scope.clone(), true)].into_iter().chain(remote).collect()
    }

    /// The shelves that this scope reads.
    pub fn readable(&self) -> Vec<Arc<Shelf>> {
        let mut shelves = self.shelves(&self.scope);
        shelves.extend(
            (self.scope != Scope::Trusted).then(|| self.shelves(&Scope::Trusted)).into_iter().flatten(),
        );
        shelves
    }

    pub fn index(&self) -> Result<Index> {
        Index::of(&self.readable())
    }

    /// The shelves of every scope, in this machine's store or in the shared one.
    pub fn all_shelves(&self, shared: bool) -> Result<Vec<Arc<Shelf>>> {
        let Some(backend) = (if shared { self.remote.as_ref() } else { Some(&self.local) }) else {
            return Ok(Vec::new());
        };
        let mut folders = backend
            .list(VERSION_FOLDER)
            .context(|| format!("cannot list the store at {}", backend.name()))?;
        folders.sort();
        let scope = |folder: &String| {
            if folder == Scope::Unscoped.folder() {
                (!shared).then_some(Scope::Unscoped)
            } else {
                Scope::named(folder).ok()
            }
        };
        Ok(folders
            .iter()
            .filter_map(scope)
            .map(|scope| Shelf::new(backend.clone(), scope, !shared))
            .collect())
    }

    /// Makes this machine's store, and holds off `gc` until the returned file is dropped.
    pub fn writing(&self) -> Result<File> {
        let lock = self.lock_file()?;
        lock.lock_shared().context(self.own.failed("lock"))?;
        Ok(lock)
    }

    fn lock_file(&self) -> Result<File> {
        let ignore = self.folder.join(".gitignore");
        if ignore.symlink_metadata().is_err() {
            fs::create_dir_all(&self.folder)
                .and_then(|()| fs::write(ignore, "*\n"))
                .context(self.own.failed("write to"))?;
        }
        open_lock(&self.folder.join("lock")).context(self.own.failed("write to"))
    }

    /// A file of this machine's that only saves time.
    pub fn derived(&self, name: &str) -> Option<Vec<u8>> {
        let path = self.folder.join(name);
        path.symlink_metadata().ok().filter(fs::Metadata::is_file).and_then(|_| fs::read(path).ok())
    }

    /// Writes such a file, if the store can be written.
    pub fn keep_derived(&self, name: &str, mut bytes: &[u8]) {
        _ = self.lock_file().map(|_| self.local.put(name, &mut bytes));
    }

    /// Finds out, before anything is spent, whether results can be stored.
    pub fn prove_writable(&self) -> Result<()> {
        let _writing = self.writing()?;
        for shelf in [&self.own].into_iter().chain(&self.own_remote) {
            shelf.backend.put(&shelf.folder("probe"), &mut &b""[..]).context(shelf.failed("write to"))?;
        }
        Ok(())
    }

    /// Sends a record of this machine's to the shared store, if this scope has a place there.
    pub fn push(&self, record: &Record) -> Loaded<()> {
        self.own_remote.as_ref().map_or(Ok(()), |remote| remote.copy_in(&self.own, record).map(drop))
    }

    /// Copies the results that one shelf has and another lacks. Gives how many, and the damaged ones.
    pub fn copy_missing(
        from: &Shelf,
        to: &Shelf,
        wanted: impl Fn(&Name) -> bool,
    ) -> Result<(usize, Vec<String>)> {
        let there: HashSet<_> = to.list(Drawer::Results)?.into_iter().collect();
        let (mut copied, mut damaged) = (0, Vec::new());
        for name in from.list(Drawer::Results)?.iter().filter(|name| !there.contains(name) && wanted(name)) {
            match from.record(Drawer::Results, name).and_then(|record| to.copy_in(from, &record)) {
                Ok(_) => copied += 1,
                Err(Unreadable::Damaged(what)) => {
                    damaged.push(format!("result {:?}: {what}", name.fingerprint.0))
                }
                Err(Unreadable::Failed(error)) => return Err(error),
            }
        }
        Ok((copied, damaged))
    }
}

/// Opens a file to lock, without following a link.
pub fn open_lock(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::fcntl::OFlag::O_NOFOLLOW.bits());
    options.read(true).write(true).create(true).truncate(false).open(path)
}
