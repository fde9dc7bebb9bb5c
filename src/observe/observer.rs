//! Finds out what one job reads, from the process that supervises it.
//!
//! In the job's own folder, access times tell, and they cost the job nothing. The real work tree, which a job
//! runs in under `--in-place` and may reach from anywhere by its path, is watched with inotify.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix::bstr::ByteSlice;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::events::{Events, First, Watcher};
use super::host::{self, Host};
use super::programs::Candidates;
use super::view::{BYTECODE, is_module};
use super::{Mode, UNSETTLED, View};
use crate::error::Result;
use crate::job::Env;
use crate::limits;
use crate::manifest::{Entry, Section};
use crate::tree::checkout::{self, Contents, Copied};
use crate::tree::digests::{self, Stamp};
use crate::tree::path::{self, Globs};
use crate::tree::{Kind, STORE_FOLDER, Tree};

/// What the run knows, and the supervisor needs.
#[derive(Serialize, Deserialize)]
pub struct Orders {
    pub mode: Mode,
    /// The real work tree's.
    pub workspace: PathBuf,
    pub watches_workspace: bool,
    /// The job is to measure a commit.
    pub is_commit: bool,
    /// The run starts other jobs meanwhile, and reads the work tree for them.
    pub has_company: bool,
    pub ignore: Vec<String>,
    pub outputs: Vec<String>,
    /// Globs of the files that count only where analysis says so.
    pub exempt: Vec<String>,
    /// The files that the fingerprint holds.
    pub foreseen: FxHashSet<Arc<str>>,
    /// The caller's `PATH` and `HOME`.
    pub caller: Env,
    /// For a `local` job: the absolute paths that its code names.
    pub named: Option<Vec<PathBuf>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub entries: Vec<Entry>,
    /// Why the job has not measured what was planned.
    pub failure: Option<String>,
}

pub struct Observer {
    orders: Orders,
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
    pub fn start(orders: Orders, folder: &Path, env: Env) -> Result<(Self, Watcher)> {
        let tree = Arc::new(Tree::open(&orders.workspace)?.hiding(&orders.ignore));
        let host = Host::new(tree.clone(), |name| orders.caller.get(name).cloned());
        let candidates = orders.named.as_ref().map(|named| Candidates::new(&host, &env, named));
        let mut watched: Vec<_> = candidates.iter().flat_map(|found| found.watched.iter().cloned()).collect();
        if orders.watches_workspace {
            watched.extend(tree.repo().map(|repo| repo.git_folder()));
            let is_wanted = |entry: &walkdir::DirEntry| {
                entry.file_type().is_dir() && entry.file_name() != ".git" && entry.file_name() != STORE_FOLDER
            };
            let walk = WalkDir::new(top(&tree)).into_iter().filter_entry(is_wanted);
            watched.extend(walk.flatten().map(walkdir::DirEntry::into_path));
        }
        let watcher = Watcher::start(watched);
        Ok((
            Self { orders, tree, host, candidates, folder: folder.to_owned(), env, started: digests::now() },
            watcher,
        ))
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// `contents` are those of the job's folder, unless it ran in place. `code` is its command.
    pub fn findings(&self, events: &Events, contents: Option<&Contents>, code: &str) -> Findings {
        let copies = contents.iter().flat_map(|contents| &contents.0).collect::<Vec<_>>();
        let read = copies
            .into_par_iter()
            .filter(|copied| self.orders.mode == Mode::WholeTree && self.is_read(copied));
        let copied: Reads = read.map(|copied| source_of(&copied.path, copied.is_folder())).collect();
        let mut real = self.real_reads(events);
        let is_venv = |path: &String| path::name(path) == "pyvenv.cfg";
        let has_own_python = copied.keys().chain(real.keys()).any(is_venv);
        let used = self
            .candidates
            .iter()
            .flat_map(|found| found.used(&self.host, events, &self.env, &self.folder, has_own_python));
        let used: Vec<_> = used.collect();
        if self.orders.mode != Mode::InPlace && (!real.is_empty() || events.are_partial) {
            if self.has_company(events) && !self.knows_real_path(&copied, &used, code) {
                real.retain(|path, _| is_found_upward(path));
            } else if events.are_partial {
                real.extend(self.everything());
            }
        } else if events.are_partial {
            real.extend(self.everything());
        }

        let mut findings = self.workspace_findings(&copied, &real, contents, &used);
        for (section, name) in used {
            let file = self.host.program(&name).filter(|_| section == Section::Program);
            let is_unsettled = file
                .and_then(|file| file.metadata().ok())
                .is_some_and(|found| Stamp::of(&found).modified > self.started);
            let value = if is_unsettled { Some(UNSETTLED.into()) } else { self.host.value(section, &name) };
            findings.entries.extend(value.map(|value| Entry::new(section, name, value)));
        }
        findings
    }

    /// The entries for what was read in the job's folder and in the real work tree.
    fn workspace_findings(
        &self,
        copied: &Reads,
        real: &Reads,
        contents: Option<&Contents>,
        used: &[(Section, String)],
    ) -> Findings {
        let Orders { mode, outputs, foreseen, is_commit, .. } = &self.orders;
        let had = contents.map(|contents| contents.as_tree(&self.tree));
        let (copy, work_tree) =
            (had.as_ref().map(|had| View::new(had, outputs)), View::new(&self.tree, outputs));
        let (exempt, mut findings) = (Globs::new(&self.orders.exempt), Findings::default());
        let python_folders = self.python_folders(copied.iter().chain(real), used);
        for (path, &is_folder) in copied.iter().chain(real).filter(|(path, _)| !exempt.covers(path)) {
            // A folder of hashed inputs does not list what the work tree's does.
            let copy = copy
                .as_ref()
                .filter(|copy| copy.node(path).is_some() && (*mode == Mode::WholeTree || !is_folder));
            let Some(view) = copy.or(real.contains_key(path).then_some(&work_tree)) else { continue };
            let node = view.node(path);
            let (name, section) = match node {
                Some(node) if node.kind != Kind::Folder => (&*node.path, Section::Observed),
                Some(_) => {
                    let section =
                        if python_folders.contains(&**path) { Section::Importable } else { Section::Listing };
                    let name = if path.is_empty() { "." } else { path };
                    findings
                        .entries
                        .extend(view.value(section, name).map(|value| Entry::new(section, name, value)));
                    continue;
                }
                None if path.starts_with("../") && !is_folder => (&**path, Section::Observed),
                None => continue,
            };
            let is_planned = || match copy {
                Some(copy) => copy.value(section, name) == work_tree.value(section, name),
                None => !is_commit || node.is_none_or(|node| node.ignored),
            };
            if *mode != Mode::InPlace && real.contains_key(path) && !is_planned() {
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
            let value = if copy.is_none() && self.has_changed(path) {
                Some(UNSETTLED.into())
            } else {
                view.value(section, name)
            };
            findings.entries.extend(value.map(|value| Entry::new(section, name, value)));
        }
        findings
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
            Some("../".repeat(rises) + &path::from_os(file.strip_prefix(folder).ok()?))
        })
    }

    /// What was opened in the real work tree, less what was written there before it was read.
    fn real_reads(&self, events: &Events) -> Reads {
        let read = |(file, &first): (&PathBuf, &First)| {
            let path = self.relative(file).filter(|_| self.orders.watches_workspace)?;
            (first != First::Written || !self.has_changed(&path))
                .then(|| source_of(&path, first == First::Listed))
        };
        let mut reads: Reads = events.paths.iter().filter_map(read).collect();
        // Following a link causes no event, so every link to something that was read counts.
        if !reads.is_empty() {
            let view = View::new(&self.tree, &self.orders.outputs);
            let touched: FxHashSet<_> =
                reads.keys().flat_map(|own| path::ancestors(own).chain([&**own])).collect();
            let leads_there = |link: &str| match self.tree.resolve(link) {
                found if found.escapes => self.tree.folder().join(link).canonicalize().is_ok_and(|target| {
                    events.paths.contains_key(&target)
                        || self.relative(&target).is_none_or(|inside| touched.contains(&*inside))
                }),
                found => found.node.is_some_and(|node| touched.contains(&*node.path)),
            };
            let links = view
                .nodes(usize::MAX)
                .into_iter()
                .flatten()
                .filter(|node| node.kind == Kind::Link && leads_there(&node.path));
            let links: Vec<_> = links.map(|link| (link.path.to_string(), false)).collect();
            reads.extend(links);
        }
        reads
    }

    fn everything(&self) -> Reads {
        let nodes = View::new(&self.tree, &self.orders.outputs).nodes(usize::MAX).unwrap_or_default();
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
        self.orders.has_company || events.paths.keys().any(shows_it)
    }

    /// Whether anything that the job read holds the work tree's path, as an editable install does. Without that,
    /// it finds its own copy of each file first.
    fn knows_real_path(&self, copied: &Reads, used: &[(Section, String)], code: &str) -> bool {
        let real = self.tree.folder().as_os_str().as_encoded_bytes();
        let own = format!("/{STORE_FOLDER}/");
        let names_it =
            |text: &[u8]| text.split_str(real).skip(1).any(|rest| !rest.starts_with(own.as_bytes()));
        let holds_it = |file: PathBuf| {
            file.metadata().is_ok_and(|found| found.len() <= limits::SMALL_FILE_BYTES)
                && fs::read(file).is_ok_and(|text| names_it(&text))
        };
        let programs = || used.iter().filter_map(|(_, name)| self.host.program(name));
        let foreseen = self.orders.foreseen.iter().map(|path| &**path).take(limits::SEARCHED_FILES);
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

    /// The folders that Python listed in its search for modules, and in which nothing else was found.
    fn python_folders<'a>(
        &self,
        reads: impl Iterator<Item = (&'a String, &'a bool)>,
        used: &[(Section, String)],
    ) -> BTreeSet<&'a str> {
        let (mut searched, mut others) = (BTreeSet::new(), BTreeSet::new());
        searched.extend(used.iter().any(|(_, name)| host::is_python(Path::new(name))).then_some(""));
        for (file, _) in reads.filter(|&(_, is_folder)| !is_folder) {
            if is_module(file) {
                searched.extend(path::ancestors(file));
            } else if !self.orders.foreseen.contains(&**file) {
                others.insert(path::parent(file));
            }
        }
        &searched - &others
    }
}

fn top(tree: &Tree) -> &Path {
    tree.repo().map_or(tree.folder(), |repo| repo.folder())
}

/// Whether a tool that searches upward from the job's folder would find this path above the workspace.
fn is_found_upward(path: &str) -> bool {
    let rest = path.trim_start_matches("../");
    rest != path
        && rest.split_once('/').is_none_or(|(first, _)| first.starts_with('.') || first == "node_modules")
}

/// Python reads a module's compiled form in place of its source.
fn source_of(path: &str, is_folder: bool) -> (String, bool) {
    let (folder, name) = path::split(path);
    match (path::split(folder), name.split_once('.')) {
        ((above, BYTECODE), Some((module, _))) => (path::join(above, &format!("{module}.py")), false),
        _ => (path.to_owned(), is_folder),
    }
}
