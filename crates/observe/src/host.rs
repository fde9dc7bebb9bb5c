//! The current values of files outside the workspace. Each is examined once, however many results read it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, RwLock};

use ixbuild_core::digest::Digest;
use ixbuild_core::job::Env;
use ixbuild_core::lazy::SharedCache;
use ixbuild_core::limits;
use ixbuild_core::manifest::{self, ManifestEntry, Part, Section};
use ixbuild_core::text::sign;
use ixbuild_core::tree::Tree;
use ixbuild_core::tree::digests::Stamp;
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_store::Store;

use crate::mounts::place_of;
use crate::view::{BYTECODE, module_forms};
use crate::writes::{Fact, Writes};
use crate::{NOTHING, gpus, installed};

/// The caller's variables that decide which files a job finds.
pub const SEARCH_VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "HOME"];

pub struct Host {
    pub(super) tree: Arc<Tree>,
    /// The folders of the caller's `PATH` and `LD_LIBRARY_PATH`.
    pub(super) programs: Vec<PathBuf>,
    pub(super) libraries: Vec<PathBuf>,
    pub(super) home: PathBuf,
    /// The caller's variables that limit it to some GPUs.
    gpu_variables: Env,
    cache: RwLock<Arc<Cache>>,
    store: OnceLock<Option<Store>>,
}

/// The values computed since a job last ended.
#[derive(Default)]
struct Cache {
    generation: usize,
    values: SharedCache<(Section, Arc<str>), Option<Arc<str>>>,
    names: SharedCache<PathBuf, Arc<BTreeMap<String, bool>>>,
    writes: OnceLock<Writes>,
}

pub fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// The settings' globs that match outside files, with `~` expanded to `home`.
pub fn outside_globs(patterns: &[String], home: &Path) -> Vec<String> {
    let absolute = |pattern: &String| match sign(pattern) {
        (glob, adds) if let Some(rest) = glob.strip_prefix("~/") => {
            format!("{}{}", if adds { "" } else { "!" }, path::from_os(home.join(rest)))
        }
        _ => pattern.clone(),
    };
    patterns.iter().filter(|pattern| path::is_outside(pattern)).map(absolute).collect()
}

pub(super) fn on_disk(name: &str) -> PathBuf {
    path::on_disk(Path::new(""), name)
}

/// Whether an installed package's record offers plug-ins, which other packages load without naming them.
fn offers_plug_ins(record: &Path) -> bool {
    let text = fs::read_to_string(record.join("entry_points.txt")).unwrap_or_default();
    text.lines().any(|line| line.starts_with('[') && !line.trim_end().ends_with("_scripts]"))
}

impl Host {
    pub fn new(tree: Arc<Tree>, variable: impl Fn(&str) -> Option<String>) -> Self {
        let [programs, libraries, home] = SEARCH_VARIABLES.map(|name| variable(name).unwrap_or_default());
        let folders = |list| std::env::split_paths(list).filter(|folder| folder.is_absolute()).collect();
        Self {
            tree,
            programs: folders(&programs),
            libraries: folders(&libraries),
            home: home.into(),
            gpu_variables: gpus::variables(variable),
            cache: RwLock::default(),
            store: OnceLock::new(),
        }
    }

    fn cache(&self) -> Arc<Cache> {
        self.cache.read().expect("no thread panics under this lock").clone()
    }

    /// Drops the cached values, since a job may have changed the files.
    pub fn forget(&self) {
        let cache = Cache { generation: self.generation() + 1, ..Cache::default() };
        *self.cache.write().expect("no thread panics under this lock") = Arc::new(cache);
    }

    /// How often [`Host::forget`] has been called.
    pub fn generation(&self) -> usize {
        self.cache().generation
    }

    /// The outside paths that the settings' `ignore` covers.
    pub fn ignored(&self, ignore: &[String]) -> Globs {
        Globs::new(&outside_globs(ignore, &self.home))
    }

    /// This machine's store.
    pub(super) fn store(&self) -> Option<&Store> {
        self.store.get_or_init(|| Store::local(&self.tree).ok()).as_ref()
    }

    pub(super) fn was_written(&self, fact: Fact, path: &Path) -> bool {
        let read = || self.store().map(|store| Writes::read(&store.home)).unwrap_or_default();
        self.cache().writes.get_or_init(read).contains(fact, path)
    }

    /// Whether an entry's path means the same file here as where its job ran.
    pub fn can_judge(entry: &ManifestEntry) -> bool {
        entry.file.as_ref().is_none_or(|place| *place == place_of(&on_disk(&entry.name)))
    }

    /// The home folders of the users who measured a result.
    pub(super) fn homes_in(observed: &Part) -> Vec<&str> {
        observed.section(Section::Home).iter().map(|entry| &*entry.name).collect()
    }

    /// An entry's current value, if it has changed in a way that makes its result stale. `Some(None)` if it is gone.
    pub(super) fn changed_value(&self, entry: &ManifestEntry, homes: &[&str]) -> Option<Option<Arc<str>>> {
        if entry.section.is_remark() {
            return None;
        }
        let changed = |name: &Arc<str>| {
            let now = self.value(entry.section, name);
            let counts = now.as_ref() != Some(&entry.value) && !self.is_harmless(entry, name, now.as_deref());
            counts.then_some(now)
        };
        // Another user's job would read the file of the same name in their own home folder, if they have one.
        let counterpart = homes.iter().filter(|home| Path::new(home) != self.home).find_map(|home| {
            Some(self.home.join(on_disk(path::below(&entry.name, home)?))).filter(|file| file.exists())
        });
        let in_own_home = || changed(&path::from_os(counterpart?).into());
        Self::can_judge(entry).then(|| changed(&entry.name).or_else(in_own_home))?
    }

    /// Whether a changed value leaves the result valid all the same.
    fn is_harmless(&self, entry: &ManifestEntry, name: &str, now: Option<&str>) -> bool {
        let file = on_disk(name);
        match entry.section {
            // A listing may have been recorded in two ways.
            Section::Names if entry.value.split(' ').any(|then| Some(then) == now) => true,
            // People delete models, and jobs share caches.
            Section::Data | Section::Status | Section::Names => {
                now.is_none_or(|now| now == NOTHING)
                    || entry.section != Section::Names && self.was_written(Fact::LeftByMeasurement, &file)
            }
            Section::Generated => now.is_none() || self.was_written(Fact::Left, &file),
            // A module that is gone counts through its own file.
            Section::Modules => {
                let forms = now.unwrap_or_default().split(' ').filter(|form| *form != NOTHING);
                let mut new = forms.filter(|form| !entry.value.split(' ').any(|old| old == *form));
                new.all(|form| self.was_written(Fact::LeftByMeasurement, &on_disk(&format!("{name}{form}"))))
            }
            _ => false,
        }
    }

    pub(super) fn value(&self, section: Section, name: &Arc<str>) -> Option<Arc<str>> {
        self.cache().values.get(&(section, name.clone()), || self.read_value(section, name))
    }

    fn read_value(&self, section: Section, name: &str) -> Option<Arc<str>> {
        let file = on_disk(name);
        match section {
            Section::Code | Section::Data | Section::Generated => self.content(&file),
            Section::Status => Some(match file.metadata() {
                Ok(found) if found.is_file() => {
                    format!("{} bytes, modified at {}", found.len(), Stamp::of(&found).modified).into()
                }
                Ok(_) => fs::read_link(&file)
                    .map_or("folder".to_owned(), |to| format!("link to {}", path::from_os(to)))
                    .into(),
                Err(_) => NOTHING.into(),
            }),
            Section::Names => Some(self.listing(&file, |_| true)),
            Section::Modules => {
                let (names, module) = (self.names(file.parent()?), path::name(name));
                let alike = names.range(module.to_owned()..).take_while(|(name, _)| name.starts_with(module));
                let alike = alike.map(|(name, &is_folder)| (name.as_str(), is_folder));
                Some(module_forms(module, alike, || file.join("__init__.py").exists()))
            }
            Section::Found => Some(self.search(&self.programs, name, is_executable)),
            Section::FoundLibrary => Some(self.search(&self.libraries, name, Path::is_file)),
            Section::Gpu => {
                let hardware = gpus::Pool::find(&self.gpu_variables).and_then(|pool| pool.hardware());
                Some(hardware.as_deref().unwrap_or(gpus::UNKNOWN).into())
            }
            _ => installed::value(self, section, name),
        }
    }

    fn content(&self, file: &Path) -> Option<Arc<str>> {
        let found = file.metadata().ok().filter(fs::Metadata::is_file)?;
        let Stamp { size, modified, changed, .. } = Stamp::of(&found);
        let hashed = (size <= limits::HASHED_OUTSIDE_BYTES).then(|| self.tree.digests().of_file(file).ok());
        // A file that may only be run, such as some builds of sudo, cannot be hashed either.
        let digest = hashed.flatten().map(|summary| summary.digest);
        let digest = digest.unwrap_or_else(|| Digest::of(format!("{size} {modified} {changed}")));
        Some(manifest::value(digest, false))
    }

    /// Each name in a folder, with whether it is a folder itself.
    fn names(&self, folder: &Path) -> Arc<BTreeMap<String, bool>> {
        let named = |entry: fs::DirEntry| {
            let is_folder = |kind: fs::FileType| kind.is_dir() || kind.is_symlink() && entry.path().is_dir();
            (path::from_os(entry.file_name()), entry.file_type().is_ok_and(is_folder))
        };
        let list = || Arc::new(fs::read_dir(folder).into_iter().flatten().flatten().map(named).collect());
        self.cache().names.get(folder, list)
    }

    /// A digest of the names in a folder that no job has put there, and whose paths `is_wanted` picks.
    pub(super) fn listing(&self, folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Arc<str> {
        // Python lists the folders on its path for the packages that act without being imported.
        let holds_packages = folder.ends_with("site-packages")
            || folder.ends_with("dist-packages")
            || folder.ends_with("bin") && folder.with_file_name("pyvenv.cfg").exists();
        let counts = |name: &&String| match folder.join(on_disk(name)) {
            file if holds_packages => {
                name.ends_with(".pth") || name.ends_with("-info") && offers_plug_ins(&file)
            }
            file => *name != BYTECODE && !self.was_written(Fact::Created, &file),
        };
        let names = self.names(folder);
        let counted =
            Vec::from_iter(names.keys().filter(counts).filter(|name| is_wanted(&folder.join(on_disk(name)))));
        if counted.is_empty() { NOTHING.into() } else { manifest::value(Digest::of_parts(counted), false) }
    }

    /// The first of `folders` that holds `name`, written from `.` or `~` so that users and clones get the same value.
    fn search(&self, folders: &[PathBuf], name: &str, fits: fn(&Path) -> bool) -> Arc<str> {
        let Some(folder) = folders.iter().find(|folder| fits(&folder.join(on_disk(name)))) else {
            return NOTHING.into();
        };
        let real = folder.canonicalize().unwrap_or(folder.clone());
        let starts = [(".", self.tree.folder()), ("~", &self.home)];
        let mut starts = starts.into_iter().filter(|(_, start)| start.is_absolute());
        let short =
            starts.find_map(|(sign, start)| Some(Path::new(sign).join(real.strip_prefix(start).ok()?)));
        path::from_os(short.unwrap_or(real)).into()
    }
}
