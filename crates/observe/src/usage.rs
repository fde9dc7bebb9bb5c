//! Sums a job's accesses up by path, and sorts the paths by where they lie.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use ixbuild_core::limits;
use ixbuild_core::tree::digests::Stamp;
use ixbuild_core::tree::{STORE_FOLDER, path};
use ixbuild_trace::{Access, Kind, Reader, Version};
use rustc_hash::{FxHashMap, FxHashSet};
use walkdir::WalkDir;

use crate::derivations::Event;
use crate::view::BYTECODE;

/// All that a job did with one path.
#[derive(Debug, Default, Clone)]
pub struct Usage {
    pub is_read: bool,
    /// The file was executed, or loaded as a library.
    pub is_code: bool,
    pub is_listed: bool,
    /// The kinds of program that opened the file to read it.
    pub readers: Vec<Reader>,
    /// Whether the job's last look-up found the path.
    pub was_found: Option<bool>,
    /// Whether Python found a module of this name.
    pub was_imported: Option<bool>,
    /// The file's version when it was first read or, if that is not known, looked up.
    pub version: Option<Version>,
    /// The job changed the path, or a folder above it.
    pub is_written: bool,
    /// The job read the file before it wrote it.
    pub was_read_first: bool,
    /// The path is an outside link to a folder, through which the job reached something.
    pub is_link: bool,
}

/// The folders that a job's paths are sorted by. Their paths are canonical.
pub struct Folders<'a> {
    /// The job's own copy of the workspace, unless it ran in place.
    pub copy: Option<&'a Path>,
    pub workspace: &'a Path,
    /// The top of the real work tree.
    pub top: &'a Path,
    /// The folders that are ixbuild's own, and git's.
    pub private: Vec<PathBuf>,
    /// Where git keeps the repository's objects.
    pub objects: Option<PathBuf>,
}

#[derive(Default)]
pub struct Usages {
    /// In the job's copy and in the real work tree, by the path from the workspace.
    pub copied: BTreeMap<String, Usage>,
    pub real: BTreeMap<String, Usage>,
    pub outside: BTreeMap<PathBuf, Usage>,
    /// The outside paths that the job changed, with no link in them.
    pub written: Vec<PathBuf>,
    /// The programs whose accesses were not seen.
    pub unfollowed: Vec<String>,
    /// The job read files from git's history.
    pub reads_history: bool,
    /// The job asked git which files are tracked.
    pub lists_tracked: bool,
    /// The accesses one by one, if processes were told apart.
    pub events: Vec<Event>,
}

/// A path as it will be recorded, and with all links resolved.
#[derive(Clone)]
struct Resolved {
    recorded: PathBuf,
    real: PathBuf,
}

/// Resolves paths as the kernel did. A link in the workspace counts as a file of its own. An outside one stays in the
/// path, so that pointing it elsewhere changes what the path holds.
struct Resolver<'a> {
    folders: &'a Folders<'a>,
    started: i64,
    known: FxHashMap<PathBuf, Resolved>,
    links: Vec<PathBuf>,
}

impl Folders<'_> {
    /// Whether a path lies in the work tree or in a private folder.
    fn contains(&self, path: &Path) -> bool {
        path.starts_with(self.top) || self.private.iter().any(|folder| path.starts_with(folder))
    }

    /// A path of the real work tree, from the workspace.
    fn relative(&self, file: &Path) -> Option<String> {
        let mut above = self.workspace.ancestors().enumerate();
        let (ups, rest) = above.find_map(|(ups, folder)| Some((ups, file.strip_prefix(folder).ok()?)))?;
        Some(("../".repeat(ups) + &path::from_os(rest)).trim_end_matches('/').to_owned())
    }
}

/// Whether a path has changed or gone since this time.
pub fn has_changed(path: &Path, since: i64) -> bool {
    !path.symlink_metadata().is_ok_and(|found| Stamp::of(&found).changed <= since)
}

impl Resolver<'_> {
    /// Follows the links in all but the last name.
    fn parent_of(&mut self, path: &Path, depth: usize) -> Resolved {
        let mut names = path.components();
        let (last, above) = (names.next_back(), names.as_path());
        let Some(last @ (Component::Normal(_) | Component::ParentDir)) = last else {
            return Resolved { recorded: "/".into(), real: "/".into() };
        };
        let Resolved { recorded, real } = self.resolve(above, depth);
        let is_up = last == Component::ParentDir;
        let real = if is_up { real.parent().unwrap_or(&real).into() } else { real.join(last) };
        let is_kept = !is_up && !self.folders.contains(&real);
        Resolved { recorded: if is_kept { recorded.join(last) } else { real.clone() }, real }
    }

    fn resolve(&mut self, path: &Path, depth: usize) -> Resolved {
        if let Some(known) = self.known.get(path) {
            return known.clone();
        }
        let mut found = self.parent_of(path, depth);
        if let Some(target) = fs::read_link(&found.real).ok().filter(|_| depth < limits::LINKS) {
            let target = self.resolve(&found.real.with_file_name("").join(target), depth + 1);
            let is_inside = self.folders.contains(&found.real);
            // A job that enters a folder, or asks for its real path, goes on without the link.
            if is_inside || target.real.is_dir() && !has_changed(&found.real, self.started) {
                self.links.push(found.real.clone());
            }
            // A link that the job has made may have another name each time.
            let is_kept =
                !is_inside && !self.folders.contains(&target.real) && !has_changed(&found.real, self.started);
            found = if is_kept { Resolved { real: target.real, ..found } } else { target };
        }
        self.known.insert(path.to_owned(), found.clone());
        found
    }
}

/// The source of a module that Python has compiled, as `a/b.py` is of `a/__pycache__/b.cpython-312.pyc`.
pub fn source_of(compiled: &Path) -> Option<PathBuf> {
    let folder = compiled.parent().filter(|folder| folder.ends_with(BYTECODE))?;
    Some(folder.with_file_name(format!("{}.py", compiled.file_name()?.to_str()?.split_once('.')?.0)))
}

/// Expands a recursive walk into an access of each folder that it visits.
fn with_folders_below(access: Access) -> Vec<Access> {
    if access.kind != Kind::Walked {
        return vec![access];
    }
    let folders = WalkDir::new(&access.path).into_iter().flatten().filter(|entry| entry.path().is_dir());
    folders.map(|entry| Access { path: entry.into_path(), ..access.clone() }).collect()
}

impl Usage {
    fn add(&mut self, Access { kind, reader, version, .. }: &Access) {
        match kind {
            Kind::Read | Kind::Run | Kind::Loaded | Kind::Named => {
                self.version =
                    if self.is_read { self.version.or(*version) } else { version.or(self.version) };
                self.was_read_first |= !self.is_written;
                self.is_code |= matches!(kind, Kind::Run | Kind::Loaded);
                self.readers.extend((*kind == Kind::Read).then_some(*reader));
                (self.is_read, self.was_found) = (true, Some(true));
            }
            Kind::Written => self.is_written = true,
            Kind::Seen | Kind::Listed | Kind::Walked => {
                self.is_listed |= *kind != Kind::Seen;
                (self.version, self.was_found) = (self.version.or(*version), Some(true));
            }
            Kind::Missing => self.was_found = Some(false),
            Kind::Searched | Kind::Unfollowed | Kind::Unprivileged => {}
            Kind::Parent | Kind::PipeIn | Kind::PipeOut => {}
            Kind::ModuleFound | Kind::ModuleMissing => self.was_imported = Some(*kind == Kind::ModuleFound),
        }
    }
}

impl Usages {
    /// `started` is the job's start time.
    pub fn of(accesses: Vec<Access>, folders: &Folders, started: i64, by_process: bool) -> Self {
        let mut resolver = Resolver { folders, started, known: FxHashMap::default(), links: Vec::new() };
        let (mut all, mut written) =
            (FxHashMap::<PathBuf, (PathBuf, Usage)>::default(), FxHashSet::default());
        let mut usages = Self::default();
        for mut access in accesses.into_iter().flat_map(with_folders_below) {
            match (access.kind, source_of(&access.path)) {
                (Kind::Unfollowed, _) => usages.unfollowed.extend(access.path.file_name().map(path::from_os)),
                (Kind::Searched, _) if !access.path.exists() => access.kind = Kind::Missing,
                // `none/../file` is missing because `none` is.
                (Kind::Missing, _) => {
                    let ups = access.path.ancestors().filter(|above| above.ends_with(".."));
                    let left = ups.filter_map(Path::parent);
                    access.path =
                        left.filter(|folder| !folder.exists()).last().unwrap_or(&access.path).to_owned();
                }
                (Kind::Read, Some(source)) => (access.path, access.version) = (source, None),
                _ => {}
            }
            let is_module = matches!(access.kind, Kind::ModuleFound | Kind::ModuleMissing);
            let named = resolver.parent_of(&access.path, 0);
            if access.kind == Kind::Written && has_changed(&named.real, started) {
                written.insert(named.real.clone());
            }
            let Resolved { recorded, real } =
                if is_module { named } else { resolver.resolve(&access.path, 0) };
            // Opening a file for writing need not change it.
            if access.kind == Kind::Written {
                if !has_changed(&real, started) {
                    continue;
                }
                written.insert(real.clone());
            }
            if by_process {
                let Access { process, kind, version, .. } = access;
                let number = version.unwrap_or_default().inode;
                usages.events.push(Event { process, kind, path: real.clone(), number });
            }
            all.entry(recorded).or_insert_with(|| (real, Usage::default())).1.add(&access);
        }
        for link in resolver.links {
            let is_inside = folders.contains(&link);
            let (_, usage) = all.entry(link.clone()).or_insert_with(|| (link, Usage::default()));
            *(if is_inside { &mut usage.is_read } else { &mut usage.is_link }) = true;
        }
        for (recorded, (real, mut usage)) in all {
            // What lies in a folder that the job has made, moved or removed came or went with it.
            let is_below_written = real.ancestors().skip(1).any(|above| written.contains(above));
            usage.was_read_first &= !is_below_written;
            usage.is_written |= is_below_written || written.contains(&real);
            // Merely opening a repository, as Cargo does, reads its folders and those in `info`.
            let is_object = |objects: &PathBuf| {
                real.starts_with(objects) && !real.starts_with(objects.join("info")) && real.is_file()
            };
            usages.reads_history |= usage.is_read && folders.objects.iter().any(is_object);
            usages.lists_tracked |= usage.is_read && real.ends_with(".git/index") && folders.contains(&real);
            usages.insert(recorded, usage, folders);
        }
        usages.written = written.into_iter().filter(|path| !folders.contains(path)).collect();
        usages.unfollowed.sort();
        usages.unfollowed.dedup();
        usages
    }

    fn insert(&mut self, path: PathBuf, usage: Usage, folders: &Folders) {
        let is_private =
            |path: &Path| path.iter().any(|name| name == ".git" || name == STORE_FOLDER || name == BYTECODE);
        if let Some(inside) = folders.copy.and_then(|copy| path.strip_prefix(copy).ok()) {
            self.copied.extend((!is_private(inside)).then(|| (path::from_os(inside), usage)));
        } else if let Ok(inside) = path.strip_prefix(folders.top) {
            self.real.extend(folders.relative(&path).filter(|_| !is_private(inside)).zip(Some(usage)));
        } else if !folders.contains(&path) && !is_private(&path) {
            self.outside.insert(path, usage);
        }
    }
}
