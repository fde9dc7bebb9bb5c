//! Results, kept as data: blobs by content, and immutable records that are written last.
//!
//! A result is always written to this machine's store first, and sent to the shared one from there, so a
//! failed upload loses nothing. `docs/concepts/store.md` describes the layout and the guarantees.

mod backend;
mod derived;
pub mod gc;
mod index;
mod inspect;
mod local;
mod namespace;
mod record;
mod runs;
#[cfg(feature = "s3")]
mod s3;

use std::collections::HashSet;
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Env;
use ixbuild_core::tree::{STORE_FOLDER, Tree, digests, written};

use self::backend::{Backend, Folder};
pub use self::backend::{make_folder, share_with_group};
pub use self::derived::{Derivation, Derived, Obstacle};
pub use self::index::{Index, Stored};
pub use self::inspect::{Damage, Listed};
use self::local::Mirrored;
pub use self::local::is_same_device;
pub use self::namespace::{Loaded, Namespace, RecordStatus, Unreadable};
pub use self::record::{
    Built, Circumstances, FORMAT, GpuUse, MeasurementId, Mode, Pair, Provenance, Record, RecordName,
    ServerUse, StoredFile, StoredManifest, Usage, short_hash,
};

const VERSION_FOLDER: &str = "v1";
/// Summaries of past runs.
pub const RUNS: &str = "runs";
/// The locks, journals and logs of attempts under way.
pub const WORK: &str = "work";
/// In `.ixcache`: the folders that jobs run in.
pub const JOBS: &str = "jobs";

/// Whose results these are. The scope decides what a command reads, and where it writes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    /// This machine's own results, which are never shared.
    Unscoped,
    Trusted,
    Named(String),
}

impl Scope {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "" => Ok(Self::Unscoped),
            "trusted" => Ok(Self::Trusted),
            _ if ixbuild_core::text::slug(name) == name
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

/// The folder in `.ixcache` that this user's builds run in. Its number lies beyond those of all other slots.
pub fn build_slot() -> PathBuf {
    Path::new(JOBS).join(format!("slot-{}", 10_000 + u64::from(nix::unistd::geteuid().as_raw())))
}

pub fn remove_folder(folder: &Path) -> Result<()> {
    let removed = backend::unless_absent(fs::remove_dir_all(folder));
    removed.map(drop).context(|| format!("cannot remove {}", folder.display()))
}

pub struct Store {
    /// The workspace's `.ixcache`.
    pub folder: PathBuf,
    /// Where this machine's data lies: in the git directory or, with none to write to, in `folder`.
    pub home: PathBuf,
    /// Git tracks `folder`, so what it holds may have come with anyone's commit.
    pub is_tracked: bool,
    pub scope: Scope,
    /// Called with how many old results have had their fingerprints derived, and how many there are.
    pub on_upgrade: fn(usize, usize),
    mirrored: Option<Arc<Mirrored>>,
    local: Arc<dyn Backend>,
    remote: Option<Arc<dyn Backend>>,
    /// Where this scope writes, here and in the shared store.
    pub own: Arc<Namespace>,
    own_remote: Option<Arc<Namespace>>,
}

impl Store {
    /// `remote` is a folder or `s3://bucket/prefix`; `variables` configure the latter.
    pub fn open(workspace: &Tree, scope: Scope, remote: Option<&str>, variables: &Env) -> Result<Self> {
        let folder = workspace.folder().join(STORE_FOLDER);
        // A repository could commit it as a link, to have results read from or written to any folder.
        if folder.is_symlink()
            || [VERSION_FOLDER, WORK, JOBS, RUNS].iter().any(|name| folder.join(name).is_symlink())
        {
            return Err(Error::input(
                format!("{} is or holds a symbolic link", folder.display()),
                "remove the link; IXBUILD_REMOTE names a store that lies elsewhere",
            ));
        }
        let mirrored = workspace.repo().map(|repo| Arc::new(Mirrored::new(repo, &folder)));
        let local: Arc<dyn Backend> = match &mirrored {
            Some(mirrored) => mirrored.clone(),
            None => Arc::new(Folder(folder.clone())),
        };
        let mirrored = mirrored.filter(|mirrored| mirrored.is_writable);
        let remote = remote.map(|remote| connect(remote, variables)).transpose()?;
        let own_remote = on_remote(&remote, &scope);
        Ok(Self {
            own: Namespace::new(local.clone(), scope.clone(), true),
            home: mirrored.as_ref().map_or(&folder, |mirrored| &mirrored.durable.0).clone(),
            is_tracked: workspace.repo().is_some_and(|repo| repo.tracks(STORE_FOLDER)),
            on_upgrade: |_, _| {},
            folder,
            scope,
            mirrored,
            local,
            remote,
            own_remote,
        })
    }

    /// Copies results that only a work tree's `.ixcache` has into the git directory, where `git clean` spares them.
    pub fn absorb(&self) -> Result<()> {
        let Some(mirrored) = &self.mirrored else { return Ok(()) };
        let moving = || format!("cannot copy the results in {STORE_FOLDER} to {}", self.home.display());
        for mirror in mirrored.with_new_records().context(moving)? {
            let _writing = self.writing()?;
            mirrored.absorb(mirror).context(moving)?;
        }
        Ok(())
    }

    /// The `.ixcache` of each of the clone's other work trees.
    pub fn other_folders(&self) -> impl Iterator<Item = &Path> {
        self.mirrored.iter().flat_map(|mirrored| &mirrored.others).map(|folder| &*folder.0)
    }

    /// Shows all of this machine's results in `.ixcache` again, after that was removed.
    pub fn fill_mirror(&self) -> Result<()> {
        let Some(mirrored) = self.mirrored.as_ref().filter(|_| self.home.exists()) else { return Ok(()) };
        let _writing = self.writing()?;
        mirrored.fill_mirror().context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// The store of this machine alone.
    pub fn local(workspace: &Tree) -> Result<Self> {
        Self::open(workspace, Scope::Unscoped, None, &Env::new())
    }

    pub fn is_shared(&self) -> bool {
        self.remote.is_some()
    }

    pub fn shared_namespace(&self) -> Option<&Arc<Namespace>> {
        self.own_remote.as_ref()
    }

    /// A scope's namespaces, here and in the shared store.
    pub fn namespaces(&self, scope: &Scope) -> Vec<Arc<Namespace>> {
        if *scope == self.scope {
            return [&self.own].into_iter().chain(&self.own_remote).cloned().collect();
        }
        let remote = on_remote(&self.remote, scope);
        [Namespace::new(self.local.clone(), scope.clone(), true)].into_iter().chain(remote).collect()
    }

    /// The namespaces that this scope reads.
    pub fn readable(&self) -> Vec<Arc<Namespace>> {
        let mut namespaces = self.namespaces(&self.scope);
        if self.scope != Scope::Trusted {
            namespaces.extend(self.namespaces(&Scope::Trusted));
        }
        namespaces
    }

    /// The namespaces of every scope, in this machine's store or in the shared one.
    pub fn all_namespaces(&self, shared: bool) -> Result<Vec<Arc<Namespace>>> {
        let Some(backend) = (if shared { self.remote.as_ref() } else { Some(&self.local) }) else {
            return Ok(Vec::new());
        };
        let mut folders = backend
            .list(VERSION_FOLDER)
            .context(|| format!("cannot list the store at {}", backend.name()))?;
        folders.sort();
        let scope = |folder: &String| match folder == Scope::Unscoped.folder() {
            true => (!shared).then_some(Scope::Unscoped),
            false => Scope::named(folder).ok(),
        };
        let scopes = folders.iter().filter_map(scope);
        Ok(scopes.map(|scope| Namespace::new(backend.clone(), scope, !shared)).collect())
    }

    /// Makes this machine's store, and holds off `gc` until the returned file is dropped.
    pub fn writing(&self) -> Result<File> {
        let lock = self.lock_file()?;
        lock.lock_shared().context(self.own.failed("lock"))?;
        Ok(lock)
    }

    fn lock_file(&self) -> Result<File> {
        self.make_ixcache()?;
        make_folder(&self.home)
            .and_then(|()| open_lock(&self.home.join("lock")))
            .context(self.own.failed("write to"))
    }

    fn make_ixcache(&self) -> Result<()> {
        let ignore = self.folder.join(".gitignore");
        if ignore.symlink_metadata().is_ok() {
            return Ok(());
        }
        make_folder(&self.folder)
            .and_then(|()| fs::write(ignore, "*\n"))
            .context(|| format!("cannot write to {}", self.folder.display()))
    }

    /// Writes a file that only saves time, if `.ixcache` can be written.
    pub fn cache(&self, name: &str, mut bytes: &[u8]) {
        _ = self.make_ixcache().map(|()| Folder(self.folder.clone()).put(name, &mut bytes));
    }

    /// Remembers the digests that this command has worked out, if they took long.
    pub fn save_digests(&self, tree: &Tree) {
        if let Some(bytes) = tree.digests().take_unsaved() {
            self.cache(digests::NAME, &bytes);
        }
    }

    /// Keeps files that ixbuild wrote into the work tree from counting as inputs.
    pub fn note_written(&self, tree: &Tree, files: impl IntoIterator<Item = PathBuf>) {
        if let Some(bytes) = tree.written_with(files) {
            self.cache(written::NAME, &bytes);
        }
    }

    /// Checks that results can be stored, before any job runs.
    pub fn prove_writable(&self) -> Result<()> {
        let _writing = self.writing()?;
        for namespace in [&self.own].into_iter().chain(&self.own_remote) {
            let blobs = namespace::BLOB_FOLDERS[0];
            let folders = ["", "blobs", blobs, "results", "failures", "damaged", "derived", runs::FOLDER];
            let folders = folders.map(|name| namespace.folder(name));
            namespace.backend.share(&[&[VERSION_FOLDER.to_owned()], &folders[..]].concat());
            // In a shared folder, each of these may belong to another user.
            for folder in [blobs, "results"] {
                let probe = namespace.folder(format_args!("{folder}/{}probe", backend::PARTIAL));
                namespace.write(&probe, std::io::empty())?;
                // A pull request may lack the right to delete.
                if namespace.is_local {
                    namespace.remove(&probe)?;
                }
            }
        }
        Ok(())
    }

    /// Sends a record of this machine's to the shared store, if this scope has a place there.
    pub fn push(&self, record: &Record) -> Loaded<()> {
        self.own_remote.as_ref().map_or(Ok(()), |remote| remote.copy_in(&self.own, record).map(drop))
    }

    /// Copies the results that one namespace has and another lacks. Returns how many, and the damaged ones.
    pub fn copy_missing(
        from: &Namespace,
        to: &Namespace,
        wanted: impl Fn(&RecordName) -> bool,
    ) -> Result<(usize, Vec<String>)> {
        let there: HashSet<_> = to.list(RecordStatus::Results)?.into_iter().collect();
        let (mut copied, mut damaged) = (0, Vec::new());
        for name in
            from.list(RecordStatus::Results)?.iter().filter(|name| !there.contains(name) && wanted(name))
        {
            match to.copy_result(from, name) {
                Ok(()) => copied += 1,
                Err(Unreadable::Damaged(what)) => {
                    damaged.push(format!("result {:?}: {what}", name.fingerprint.0))
                }
                Err(Unreadable::Failed(error)) => return Err(error),
            }
        }
        Ok((copied, damaged))
    }
}

/// A scope's namespace in the shared store, if it has one.
fn on_remote(remote: &Option<Arc<dyn Backend>>, scope: &Scope) -> Option<Arc<Namespace>> {
    (*scope != Scope::Unscoped).then_some(Namespace::new(remote.clone()?, scope.clone(), false))
}

#[cfg_attr(not(feature = "s3"), expect(unused_variables))]
fn connect(remote: &str, variables: &Env) -> Result<Arc<dyn Backend>> {
    match remote.split_once("://") {
        #[cfg(feature = "s3")]
        Some(("s3", location)) => Ok(Arc::new(s3::Bucket::open(location, variables)?)),
        #[cfg(not(feature = "s3"))]
        Some(("s3", _)) => {
            Err(Error::input("this ixbuild cannot reach S3", "build it with the feature `s3`"))
        }
        Some(_) => Err(Error::input(
            "IXBUILD_REMOTE is neither a folder nor an s3:// address",
            "set it to a path, or to s3://bucket/prefix",
        )),
        None if Path::new(remote).is_dir() => {
            Ok(Arc::new(Folder(std::path::absolute(remote).context(|| format!("cannot open {remote}"))?)))
        }
        None => Err(Error::input(
            format!("cannot reach the shared store: {remote} is no folder"),
            "mount or create it, or unset IXBUILD_REMOTE",
        )),
    }
}

/// Opens a file to lock, without following a link.
pub fn open_lock(path: &Path) -> std::io::Result<File> {
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, nix::fcntl::OFlag::O_NOFOLLOW.bits());
    let file = options.read(true).write(true).create(true).truncate(false).open(path)?;
    share_with_group(path);
    Ok(file)
}
