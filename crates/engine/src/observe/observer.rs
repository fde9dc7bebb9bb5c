//! Finds out what one job reads, from the process that supervises it.
//!
//! In the job's own folder, access times tell, and they cost the job nothing. The real work tree, which a job
//! runs in under `--in-place` and may reach from anywhere by its path, is watched with inotify.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use gix::bstr::ByteSlice;
use ixbuild_core::error::Result;
use ixbuild_core::job::Env;
use ixbuild_core::limits;
use ixbuild_core::manifest::{ManifestEntry, Section};
use ixbuild_core::tree::checkout::{self, Contents, Copied};
use ixbuild_core::tree::digests::{self, Stamp};
use ixbuild_core::tree::path::{self, Globs};
use ixbuild_core::tree::{Kind, STORE_FOLDER, Tree};
use nix::sys::time::TimeValLike;
use nix::time::ClockId;
use rayon::prelude::*;
use regex::bytes::Regex;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::events::{Events, First, Watcher};
use super::host::{self, Host};
use super::programs::Candidates;
use super::view::{BYTECODE, is_module};
use super::{Mode, UNSETTLED, View};

const LONGEST_TICK_MS: usize = 20;

/// What the run knows, and the supervisor needs.
#[derive(Serialize, Deserialize)]
pub struct WatchSpec {
    pub mode: Mode,
    /// The real work tree's.
    pub workspace: PathBuf,
    pub watches_workspace: bool,
    /// What the job is to measure, unless that is the work tree.
    pub commit: Option<String>,
    /// The run starts other jobs meanwhile, and reads the work tree for them.
    pub has_company: bool,
    pub ignore: Vec<String>,
    pub outputs: Vec<String>,
    /// Globs of the files that count only where analysis says so.
    pub exempt: Vec<String>,
    /// The files that the fingerprint holds.
    pub foreseen: FxHashSet<Arc<str>>,
    /// The files that it did not get, because they look like its outputs.
    pub withheld: Vec<Arc<str>>,
    /// The files that it must not read, because they are left over from a build by hand.
    pub leftovers: Vec<String>,
    /// The caller's `PATH` and `HOME`.
    pub caller: Env,
    /// For a `local` job: the absolute paths that its code names.
    pub named: Option<Vec<PathBuf>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub entries: Vec<ManifestEntry>,
    /// Why the job has not measured what was planned.
    pub failure: Option<String>,
}

pub struct Observer {
    watch_spec: WatchSpec,
    tree: Arc<Tree>,
    host: Host,
    candidates: Option<Candidates>,
    /// The job's folder and variables.
    folder: PathBuf,
    env: Env,
    started: i64,
}

/// Paths from the workspace, each with whether it was a folder.
type Reads = BTreeMap<String, bool>;

impl Observer {
    /// The watcher runs from now on.
    pub fn start(watch_spec: WatchSpec, folder: &Path, env: Env) -> Result<(Self, Watcher)> {
        let started = digests::now();
        let tree = Arc::new(Tree::open(&watch_spec.workspace)?.hiding(&watch_spec.ignore));
        let host = Host::new(tree.clone(), |name| watch_spec.caller.get(name).cloned());
        let candidates = watch_spec.named.as_ref().map(|named| Candidates::new(&host, &env, named));
        let mut watched: Vec<_> = candidates.iter().flat_map(|found| found.watched.iter().cloned()).collect();
        if watch_spec.watches_workspace {
            watched.extend(tree.repo().map(|repo| repo.git_folder()));
            let is_wanted = |entry: &walkdir::DirEntry| {
                entry.file_type().is_dir() && entry.file_name() != ".git" && entry.file_name() != STORE_FOLDER
            };
            let walk = WalkDir::new(top(&tree)).into_iter().filter_entry(is_wanted);
            watched.extend(walk.flatten().map(walkdir::DirEntry::into_path));
        }
        let watcher = Watcher::start(watched);
        wait_for_file_clock(started);
        Ok((Self { watch_spec, tree, host, candidates, folder: folder.to_owned(), env, started }, watcher))
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// `contents` are those of the job's folder, unless it ran in place. `code` is its command.
    pub fn findings(&self, events: &Events, contents: Option<&Contents>, code: &str) -> Findings {
        let copies = contents.iter().flat_map(|contents| &contents.0).collect::<Vec<_>>();
        let read = copies
            .into_par_iter()
            .filter(|copied| self.watch_spec.mode == Mode::WholeTree && self.is_read(copied));
        let copied: Reads = read.map(|copied| source_of(&copied.path, copied.is_folder())).collect();
        let mut real = self.real_reads(events);
        let is_venv = |path: &String| path::name(path) == "pyvenv.cfg";
        let has_own_python = copied.keys().chain(real.keys()).any(is_venv);
        let used = self
            .candidates
            .iter()
            .flat_map(|found| found.used(&self.host, events, &self.env, &self.folder, has_own_python));
        let used: Vec<_> = used.collect();
        let may_be_others = self.watch_spec.mode != Mode::InPlace
            && (!real.is_empty() || events.are_partial)
            && self.has_company(events);
        if may_be_others && !self.has_used_links_up() && !self.knows_real_path(&copied, &used, code) {
            // Only a search upward is left to lead out of the copy.
            real.retain(|path, is_folder| {
                is_above(path) && !*is_folder && !path.contains("/.git") && !self.has_changed(path)
            });
        } else if events.are_partial && self.watch_spec.watches_workspace {
            real.extend(self.everything());
        }

        let mut findings = self.workspace_findings(&copied, &real, contents, code);
        let is_as_given = |path: &&String| {
            let now =
                path::on_disk(&self.folder, path).symlink_metadata().ok().map(|found| Stamp::of(&found));
            contents
                .and_then(|own| own.get(path))
                .zip(now)
                .is_some_and(|(then, now)| then.stamp.has_content_of(&now))
        };
        let leftover =
            self.watch_spec.leftovers.iter().filter(|path| copied.contains_key(*path)).find(is_as_given);
        findings.failure = findings.failure.or(leftover.map(|path| super::read_leftover(path)));
        for (section, name) in used {
            let file = self.host.program(&name).filter(|_| section == Section::Program);
            let is_unsettled = file
                .and_then(|file| file.metadata().ok())
                .is_some_and(|found| Stamp::of(&found).modified > self.started);
            let value = if is_unsettled { Some(UNSETTLED.into()) } else { self.host.value(section, &name) };
            findings.entries.extend(value.map(|value| ManifestEntry::new(section, name, value)));
        }
        findings
    }

    /// The entries for what was read in the job's folder and in the real work tree.
    fn workspace_findings(
        &self,
        copied: &Reads,
        real: &Reads,
        contents: Option<&Contents>,
        code: &str,
    ) -> Findings {
        let WatchSpec { mode, outputs, foreseen, commit, withheld, .. } = &self.watch_spec;
        let had = contents.map(|contents| contents.as_tree(&self.tree));
        let committed =
            commit.as_ref().and_then(|commit| self.tree.at(self.tree.repo()?.try_resolve(commit)?).ok());
        let [copy, committed] =
            [&had, &committed].map(|tree| tree.as_ref().map(|tree| View::new(tree, outputs)));
        let work_tree = View::new(&self.tree, outputs);
        let (exempt, mut findings) = (Globs::new(&self.watch_spec.exempt), Findings::default());
        let (python_folders, mut submodules) =
            (self.python_folders(copied.iter().chain(real), code), HashMap::new());
        for (path, &is_folder) in copied.iter().chain(real).filter(|(path, _)| !exempt.covers(path)) {
            // A folder of hashed inputs does not list what the work tree's does.
            let copy = copy
                .as_ref()
                .filter(|copy| copy.node(path).is_some() && (*mode == Mode::WholeTree || !is_folder));
            let Some(view) = copy.or(real.contains_key(path).then_some(&work_tree)) else { continue };
            let node = view.node(path);
            if node.map_or(is_folder, |node| node.kind == Kind::Folder) {
                let section =
                    if python_folders.contains(&**path) { Section::Importable } else { Section::Listing };
                let name = if path.is_empty() { "." } else { path };
                findings
                    .entries
                    .extend(view.value(section, name).map(|value| ManifestEntry::new(section, name, value)));
                continue;
            }
            // A submodule counts whole, but for what its own git ignores.
            let mut name = node.map_or(&**path, |node| &node.path);
            if let Some(submodule) = node.filter(|node| node.kind == Kind::Submodule && !is_folder) {
                let inner =
                    submodules.entry(name).or_insert_with(|| Tree::open(&self.tree.on_disk(submodule)).ok());
                let file = inner.as_ref().and_then(|inner| inner.node(path::below(path, name)?));
                name = if file.is_some_and(|file| file.ignored) { path } else { name };
            }
            let value_in = |view: &View| view.value(Section::Observed, name);
            let planned =
                copy.or(committed.as_ref()).filter(|_| *mode != Mode::InPlace && real.contains_key(path));
            if planned.is_some_and(|planned| value_in(planned) != value_in(&work_tree)) {
                findings.failure = Some(format!(
                    "it read {path} from the work tree, where that is not the file that was planned"
                ));
            }
            if foreseen.contains(name) {
                continue;
            }
            if node.is_some_and(|node| self.tree.summary(node).is_ok_and(|summary| summary.is_stand_in)) {
                findings.failure =
                    Some(format!("it read {path}, which only stands for the real file: run `git lfs pull`"));
            }
            let is_from_disk = copy.is_none() || node.is_some_and(|node| *node.path != *name);
            let value = value_in(view)
                .map(|value| if is_from_disk && self.has_changed(path) { UNSETTLED.into() } else { value });
            findings.entries.extend(value.map(|value| ManifestEntry::new(Section::Observed, name, value)));
        }
        let unmade = withheld.iter().filter(|path| !path::on_disk(&self.folder, path).exists());
        findings.entries.extend(unmade.map(|path| ManifestEntry::new(Section::Withheld, path.clone(), "")));
        // The run verifies the others.
        let rewritten = foreseen.iter().filter(|path| {
            *mode == Mode::InPlace
                && self.has_changed(path)
                && self.tree.node(path).is_none_or(|node| node.ignored)
        });
        findings
            .entries
            .extend(rewritten.map(|path| ManifestEntry::new(Section::Observed, path.clone(), UNSETTLED)));
        findings
    }

    /// Whether the job followed a link beside its folder into the rest of the repository.
    fn has_used_links_up(&self) -> bool {
        let beside = self.folder.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
        beside
            .filter_map(|entry| entry.metadata().ok())
            .any(|found| found.is_symlink() && checkout::is_read(&found))
    }

    /// Whatever was moved, linked, replaced or removed may have been read first.
    fn is_read(&self, copied: &Copied) -> bool {
        let Ok(found) = path::on_disk(&self.folder, &copied.path).symlink_metadata() else { return true };
        let now = Stamp::of(&found);
        let is_moved =
            now.inode != copied.stamp.inode || now != copied.stamp && now.modified == copied.stamp.modified;
        checkout::is_read(&found) || !copied.is_folder() && is_moved
    }

    fn has_changed(&self, path: &str) -> bool {
        let found = path::on_disk(self.tree.folder(), path).symlink_metadata();
        !found.is_ok_and(|found| Stamp::of(&found).changed <= self.started)
    }

    /// A path of the repository, from the workspace.
    fn relative(&self, file: &Path) -> Option<String> {
        let inside = file.strip_prefix(top(&self.tree)).ok()?;
        if inside.iter().any(|name| name == ".git" || name == STORE_FOLDER) {
            return None;
        }
        let mut above = self.tree.folder().ancestors().enumerate();
        above.find_map(|(rises, folder)| {
            Some(
                ("../".repeat(rises) + &path::from_os(file.strip_prefix(folder).ok()?))
                    .trim_end_matches('/')
                    .to_owned(),
            )
        })
    }

    /// What was opened in the real work tree, less what was written there before it was read.
    fn real_reads(&self, events: &Events) -> Reads {
        let read = |(file, &first): (&PathBuf, &First)| {
            let path = self.relative(file).filter(|_| self.watch_spec.watches_workspace)?;
            (first != First::Written || !self.has_changed(&path))
                .then(|| source_of(&path, first == First::Listed))
        };
        let mut reads: Reads = events.paths.iter().filter_map(read).collect();
        // Following a link causes no event, so every link to something that was read counts.
        if !reads.is_empty() {
            let view = View::new(&self.tree, &self.watch_spec.outputs);
            let touched: FxHashSet<_> =
                reads.keys().flat_map(|own| path::ancestors(own).chain([&**own])).collect();
            let leads_there = |link: &str| match self.tree.resolve(link) {
                found if found.escapes => self.tree.folder().join(link).canonicalize().is_ok_and(|target| {
                    events.paths.contains_key(&target)
                        || self.relative(&target).is_none_or(|inside| touched.contains(&*inside))
                }),
                found => found.node.is_some_and(|node| touched.contains(&*node.path)),
            };
            let [nodes, _] = view.nodes(usize::MAX).unwrap_or_default();
            let links = nodes.into_iter().filter(|node| node.kind == Kind::Link && leads_there(&node.path));
            let links: Vec<_> = links.map(|link| (link.path.to_string(), false)).collect();
            reads.extend(links);
        }
        reads
    }

    fn everything(&self) -> Reads {
        let [nodes, _] =
            View::new(&self.tree, &self.watch_spec.outputs).nodes(usize::MAX).unwrap_or_default();
        let paths = nodes.iter().flat_map(|node| {
            path::ancestors(&node.path).map(|above| (above, true)).chain([(&*node.path, false)])
        });
        paths.map(|(path, is_folder)| (path.to_owned(), is_folder)).collect()
    }

    /// Whether something other than the job was at work in the work tree: git, an editor, or ixbuild.
    fn has_company(&self, events: &Events) -> bool {
        let git = self.tree.repo().map(|repo| repo.git_folder());
        let shows_it = |file: &PathBuf| {
            git.as_ref().is_some_and(|git| file.starts_with(git))
                || self
                    .relative(file)
                    .is_some_and(|path| !path.contains(BYTECODE) && file.is_file() && self.has_changed(&path))
        };
        self.watch_spec.has_company || events.paths.keys().any(shows_it)
    }

    /// Whether anything that the job read holds the work tree's path, as an editable install does. Without that,
    /// it finds its own copy of each file first.
    fn knows_real_path(&self, copied: &Reads, used: &[(Section, String)], code: &str) -> bool {
        let real = top(&self.tree).as_os_str().as_encoded_bytes();
        let own = &self.tree.folder().join(STORE_FOLDER).into_os_string().into_encoded_bytes()[real.len()..];
        let names_it = |text: &[u8]| text.split_str(real).skip(1).any(|rest| !rest.starts_with(own));
        let holds_it = |file: PathBuf| {
            fs::read_link(&file).is_ok_and(|target| names_it(target.as_os_str().as_encoded_bytes()))
                || small_file(&file).is_some_and(|text| names_it(&text))
        };
        let programs = || used.iter().filter_map(|(_, name)| self.host.program(name));
        let foreseen = self.watch_spec.foreseen.iter().map(|path| &**path).take(limits::SEARCHED_FILES);
        let files =
            copied.keys().map(String::as_str).chain(foreseen).map(|path| path::on_disk(&self.folder, path));
        let sites = programs().filter(|file| host::is_python(file)).flat_map(|file| self.host.sites(&file));
        let texts = self.env.values().cloned().chain([code.to_owned()]);
        texts.chain(sites.flat_map(|site| host::path_files(&site))).any(|text| names_it(text.as_bytes()))
            || programs().any(|file| {
                file.canonicalize()
                    .is_ok_and(|real| real.starts_with(self.tree.folder()) && !real.starts_with(&self.folder))
            })
            || files.chain(programs()).any(holds_it)
    }

    /// The folders that only Python listed, in its search for modules. No folder of the job's own is one if any of
    /// its code lists folders too.
    fn python_folders<'a>(
        &self,
        reads: impl Iterator<Item = (&'a String, &'a bool)>,
        code: &str,
    ) -> BTreeSet<&'a str> {
        static LISTS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i)listdir|scandir|iterdir|read_?dir|opendir|glob\b|walk\(|\b(ls|find|make)\s")
                .expect("it is valid")
        });
        let is_installed = |path: &str| path.contains("-packages") || path.contains("node_modules/");
        let (mut searched, mut others, mut texts) =
            (BTreeSet::new(), BTreeSet::new(), vec![code.as_bytes().to_vec()]);
        for (file, _) in reads.filter(|&(_, is_folder)| !is_folder) {
            if is_module(file) {
                searched.extend(path::ancestors(file));
            } else if !self.watch_spec.foreseen.contains(&**file) {
                others.insert(path::parent(file));
            }
            if !is_installed(file) && texts.len() < limits::SEARCHED_FILES {
                texts.extend(small_file(&path::on_disk(&self.folder, file)));
            }
        }
        if texts.iter().any(|text| text.contains_str("python")) {
            searched.insert("");
        }
        let lists = texts.iter().any(|text| LISTS.is_match(text));
        searched.retain(|folder| !others.contains(folder) && (!lists || is_installed(folder)));
        searched
    }
}

/// File times come from a clock that lags by up to a tick, so an edit made just after `time` could look older than it.
fn wait_for_file_clock(time: i64) {
    let lags = || ClockId::CLOCK_REALTIME_COARSE.now().is_ok_and(|now| now.num_nanoseconds() <= time);
    for _ in (0..LONGEST_TICK_MS).take_while(|_| lags()) {
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn small_file(file: &Path) -> Option<Vec<u8>> {
    file.metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() <= limits::SMALL_FILE_BYTES)
        .and_then(|_| fs::read(file).ok())
}

fn top(tree: &Tree) -> &Path {
    tree.repo().map_or(tree.folder(), |repo| repo.folder())
}

fn is_above(path: &str) -> bool {
    path.split('/').next() == Some("..")
}

/// Python reads a module's compiled form in place of its source.
fn source_of(path: &str, is_folder: bool) -> (String, bool) {
    let (folder, name) = path::split(path);
    match (path::split(folder), name.split_once('.')) {
        ((above, BYTECODE), Some((module, _))) => (path::join(above, &format!("{module}.py")), false),
        _ => (path.to_owned(), is_folder),
    }
}
