//! What paths mean from one folder, with one set of mounts and copies, and the answers that were found there.
//!
//! Most jobs give the same words to the same programs. An answer depends on its context and its text alone, so it is
//! worked out once, and what it counted is added to each evaluation that asks again.

use std::cell::{Cell, RefCell};
use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node};
use rustc_hash::FxHashMap;

use super::Resolver;
use super::paths::{Access, is_distinct, tidy};
use crate::collected::{Caller, Collected};
use crate::files::Log;
use crate::value::{COMPUTED, HOST, Text, WORKSPACE, is_number};

/// The folder, and digests of the mounts and the copies.
pub type ContextKey = (Text, u128, u128);

#[derive(Default)]
pub struct LookupCache {
    all: FxHashMap<ContextKey, Rc<CacheEntry<Context>>>,
    current: Option<(ContextKey, Rc<CacheEntry<Context>>)>,
    /// The empty result, which most queries share.
    nothing: Rc<CacheEntry<PathResult>>,
    /// The number of the current evaluation.
    turn: u64,
    /// A lookup is being recorded, so what is counted goes to its cache entry and not straight to the evaluation.
    is_nested: bool,
    /// How often an answer has depended on the job's outputs.
    pub job_specific: usize,
}

pub struct Context {
    /// The workspace's folders that the current folder may be. `None` if it could be anywhere.
    folders: Option<Vec<Arc<Node>>>,
    /// The first components of the copies below the current folder.
    copied: Vec<String>,
    /// The first components of the absolute paths that lead into the workspace.
    tops: Vec<String>,
    results: RefCell<PathResults>,
}

type PathResults = FxHashMap<(PathQuery, Text), Rc<CacheEntry<PathResult>>>;

/// What is asked about a text. A query that can lead to a Python module holds the value of `PYTHONPATH`.
#[derive(PartialEq, Eq, Hash)]
pub enum PathQuery {
    Absolute,
    Nodes(Access),
    Mention(Access),
    Argument(Access),
    Written,
    Passed,
    Forgotten,
    ImportFolders,
    ConsoleScript(Text),
    /// Holds the value of `PATH`.
    OnPath(Text),
    Scan(Text),
    ScanCode(Text, bool),
    Module(Text, Caller),
    PythonFile(Text),
    PythonCode(Text),
}

#[derive(Default)]
pub struct PathResult {
    pub nodes: Vec<Arc<Node>>,
    pub texts: Vec<Text>,
}

/// A cached value, with all that computing it added to the evaluation, so that this can be replayed.
#[derive(Default)]
pub struct CacheEntry<T> {
    value: T,
    collected: Option<Box<(Collected, Log)>>,
    forgotten: Vec<Text>,
    /// The value depends on the job's numbers or its outputs, so it does not hold for other jobs.
    is_job_specific: bool,
    used_in: Cell<u64>,
}

impl<T> std::ops::Deref for CacheEntry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl CacheEntry<PathResult> {
    fn is_nothing(&self) -> bool {
        !self.is_job_specific
            && self.collected.is_none()
            && self.forgotten.is_empty()
            && self.nodes.is_empty()
            && self.texts.is_empty()
    }
}

fn ascii_start(text: &str) -> &str {
    &text[..text.bytes().position(|byte| !byte.is_ascii()).unwrap_or(text.len())]
}

impl LookupCache {
    pub fn next_evaluation(&mut self) {
        (self.turn, self.current) = (self.turn + 1, None);
    }
}

impl Resolver<'_, '_> {
    /// The cached answer to a query, or else that of `work`, which may collect but must change nothing else.
    pub fn cached(
        &mut self,
        query: PathQuery,
        text: &Text,
        work: impl FnOnce(&mut Self) -> PathResult,
    ) -> Rc<CacheEntry<PathResult>> {
        let (context, key) = (self.context(), (query, text.clone()));
        let known = context.results.borrow().get(&key).cloned();
        known.filter(|known| self.reuse(known)).unwrap_or_else(|| {
            let result = Some(self.record(work))
                .filter(|result| !result.is_nothing())
                .unwrap_or_else(|| self.lookups.nothing.clone());
            context.results.borrow_mut().insert(key, result.clone());
            result
        })
    }

    /// As [`Resolver::cached`], where all that matters is what `work` counts.
    pub fn once(&mut self, query: PathQuery, text: &Text, work: impl FnOnce(&mut Self)) {
        self.cached(query, text, |this| {
            work(this);
            PathResult::default()
        });
    }

    fn record<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Rc<CacheEntry<T>> {
        let job_specific_reads =
            |this: &Self| (this.symbols.numbers.questions_asked(), this.lookups.job_specific);
        let (before, forgotten) = (job_specific_reads(self), self.symbols.forgotten.len());
        // Start empty: the entry must hold even what this evaluation has collected already, since others reuse it.
        let inner = Collected { location: self.collected.location.clone(), ..Collected::default() };
        let (outer, outer_log) = (replace(self.collected, inner), self.files.swap_log(Log::default()));
        let was_nested = replace(&mut self.lookups.is_nested, true);
        let value = work(self);
        self.lookups.is_nested = was_nested;
        let (collected, log) = (replace(self.collected, outer), self.files.swap_log(outer_log));
        self.collected.absorb(&collected);
        self.files.replay(&log);
        Rc::new(CacheEntry {
            value,
            collected: (!collected.is_empty() || !log.is_empty()).then(|| Box::new((collected, log))),
            forgotten: self.symbols.forgotten[forgotten..].to_vec(),
            is_job_specific: job_specific_reads(self) != before,
            used_in: Cell::new(if self.lookups.is_nested { 0 } else { self.lookups.turn }),
        })
    }

    /// Whether a cache entry holds for this evaluation. If so, replays what it collected, once per evaluation.
    fn reuse<T>(&mut self, entry: &CacheEntry<T>) -> bool {
        let is_counted = !self.lookups.is_nested && entry.used_in.get() == self.lookups.turn;
        if !is_counted && !entry.is_job_specific {
            if !self.lookups.is_nested {
                entry.used_in.set(self.lookups.turn);
            }
            if let Some((collected, log)) = entry.collected.as_deref() {
                self.collected.absorb(collected);
                self.files.replay(log);
            }
            self.symbols.forgotten.extend_from_slice(&entry.forgotten);
        }
        is_counted || !entry.is_job_specific
    }

    /// A key that is equal wherever paths mean the same.
    pub fn context_key(&self) -> ContextKey {
        (self.folder.clone(), self.mounts.digest, self.fs.copies_digest)
    }

    fn context(&mut self) -> Rc<CacheEntry<Context>> {
        let key = self.context_key();
        if let Some((_, context)) = self.lookups.current.as_ref().filter(|(current, _)| *current == key) {
            return context.clone();
        }
        let context =
            self.lookups.all.get(&key).cloned().filter(|known| self.reuse(known)).unwrap_or_else(|| {
                let context = self.record(Self::build_context);
                self.lookups.all.insert(key.clone(), context.clone());
                context
            });
        self.lookups.current = Some((key, context.clone()));
        context
    }

    fn build_context(&mut self) -> Context {
        let top =
            |absolute: &str| absolute.split('/').find(|name| !name.is_empty()).unwrap_or_default().to_owned();
        let (mounts, assumed) = (self.mounts, &self.analyzer.assumed);
        let mut mounted = Vec::from_iter(mounts.list.iter().map(|(inside, _)| &**inside));
        mounted.extend(assumed.mount_points().map(|(_, place)| place));
        let copies = self.fs.copies.iter().map(|copy| &*copy.to).filter(|to| !to.starts_with(WORKSPACE));
        let tops = mounted.iter().copied().chain(copies).map(top).collect();
        // A container's folder may lie above a mount.
        let current = self.symbols.options(self.folder);
        let is_below = |inside: &str| {
            current.iter().any(|folder| {
                self.symbols.below(inside, folder.trim_end_matches('/')).is_some_and(|rest| !rest.is_empty())
            })
        };
        let is_above_mount = mounted.iter().copied().any(is_below);
        let (mut folders, mut copied) = (Some(Vec::new()), Vec::new());
        for absolute in self.absolute(".") {
            let here = tidy(&absolute);
            let below = self.fs.copies.iter().filter_map(|copy| self.symbols.below(&copy.to, &here));
            copied.extend(below.map(|rest| top(&rest)));
            let mut above = is_above_mount;
            for source in self.sources(&here) {
                above |=
                    source.contains([HOST, COMPUTED]) && !is_distinct(&source) || source.starts_with('/');
                let nodes = if above { Vec::new() } else { self.nodes_at(&source, Access::Searched) };
                above |= nodes.iter().any(|node| node.kind != Kind::Folder);
                folders.iter_mut().for_each(|folders| folders.extend_from_slice(&nodes));
            }
            folders = folders.filter(|_| !above);
        }
        Context { folders, copied, tops, results: RefCell::default() }
    }

    /// Whether a text is sure to name nothing in the workspace. Most arguments and variables do not, and
    /// their first name is enough to tell.
    pub fn names_no_file(&mut self, text: &str) -> bool {
        let context = self.context();
        let (absolute, rest) = text.strip_prefix('/').map_or((false, text), |rest| (true, rest));
        let first = &rest[..rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len())];
        let known = ascii_start(first);
        let is_number = known.is_empty() && first.starts_with(is_number);
        let starts_alike = |name: &str| {
            name.starts_with(known) && (!is_number || name.starts_with(|char: char| char.is_ascii_digit()))
        };
        let could_be =
            |name: &str| if known.len() == first.len() { name == first } else { starts_alike(name) };
        // The names of mounts and copies may have symbols too.
        let could_be_mapped =
            |name: &String| could_be(name) || !name.is_ascii() && known.starts_with(ascii_start(name));
        if matches!(first, "" | ".") || text.contains("..") || (known.is_empty() && !is_number) {
            return false;
        }
        if absolute {
            return !context.tops.iter().any(could_be_mapped);
        }
        let Some(folders) = &context.folders else { return false };
        let holds = |folder: &Arc<Node>| match (known.len() == first.len(), is_number) {
            (true, _) => self.files.has_child(folder, first),
            (false, true) => self.files.has_numbered_child(folder, ""),
            (false, false) => self.files.has_child_starting(folder, known),
        };
        !context.copied.iter().any(could_be_mapped) && !folders.iter().any(holds)
    }
}
