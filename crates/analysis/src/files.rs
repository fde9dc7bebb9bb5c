//! The only way by which analysis reads the tree. Each read is logged, with what it gave.

use std::cell::RefCell;
use std::sync::Arc;

use indexmap::IndexMap;
use ixbuild_core::error::Result;
use ixbuild_core::limits;
use ixbuild_core::tree::{Content, Kind, Node, Resolution, Summary, path};
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;

use crate::analyzer::Analyzer;
use crate::collected::Collected;
use crate::graph::{Hash, Level};
use crate::memo::{Query, Question, ReadId, ReadSet, Table, Tracked};
use crate::notes::{Lack, Missing, Note, NoteKind};
use crate::recipe::Recipe;
use crate::syntax::Script;
use crate::{mentions, python, recipe};

/// What has been read within one piece of work.
#[derive(Default)]
pub struct Log {
    ids: Vec<ReadId>,
    sets: Vec<Arc<ReadSet>>,
}

impl Log {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty() && self.sets.is_empty()
    }

    pub fn into_set(mut self) -> Arc<ReadSet> {
        self.ids.sort_unstable();
        self.ids.dedup();
        let mut all = ReadSet::from_sorted_iter(self.ids).expect("they are sorted");
        self.sets.iter().for_each(|set| all |= &**set);
        Arc::new(all)
    }
}

/// One thread's view of a tree.
pub struct Files<'a> {
    pub analyzer: &'a Analyzer,
    /// A query has one answer in this tree, and so one id.
    ids: RefCell<IndexMap<Query<Box<str>>, ReadId, FxBuildHasher>>,
    log: RefCell<Log>,
}

impl<'a> Files<'a> {
    pub fn new(analyzer: &'a Analyzer) -> Self {
        Self { analyzer, ids: RefCell::default(), log: RefCell::default() }
    }

    fn record(&self, question: Question, folder: &str, text: &str) {
        let (query, mut ids) = (Query { question, folder, text }, self.ids.borrow_mut());
        let id = ids.get(&query).copied().unwrap_or_else(|| {
            let id = self.analyzer.memo.reads.intern(query.to_owned(), self.analyzer.answer(&query));
            ids.insert(query.to_owned(), id);
            id
        });
        self.log.borrow_mut().ids.push(id);
    }

    /// Makes `log` the current log, and returns the previous one.
    pub fn swap_log(&self, log: Log) -> Log {
        self.log.replace(log)
    }

    /// Adds what an earlier piece of work read, when its result is used again.
    pub fn replay(&self, earlier: &Log) {
        let mut log = self.log.borrow_mut();
        log.ids.extend_from_slice(&earlier.ids);
        log.sets.extend_from_slice(&earlier.sets);
    }

    pub fn track<T>(&self, work: impl FnOnce() -> T) -> Tracked<T> {
        let outer = self.swap_log(Log::default());
        let value = work();
        Tracked { value, reads: self.swap_log(outer).into_set() }
    }

    /// The value that the memo has for this key and tree, or else that of `work`.
    pub fn memoize<T>(
        &self,
        table: &Table<T>,
        key: impl std::hash::Hash,
        work: impl FnOnce() -> T,
    ) -> Arc<Tracked<T>> {
        let key = self.analyzer.key(key);
        let entry = table.get(key, |reads| self.analyzer.failed_read(reads).is_none()).unwrap_or_else(|| {
            let entry = Arc::new(self.track(work));
            table.insert(key, entry.clone());
            entry
        });
        self.log.borrow_mut().sets.push(entry.reads.clone());
        entry
    }

    pub fn root(&self) -> &'a Arc<Node> {
        self.analyzer.tree.root()
    }

    /// The node with exactly this path, with no link followed.
    pub fn node(&self, path: &str) -> Option<&'a Arc<Node>> {
        self.record(Question::Node, "", path);
        self.analyzer.tree.node(path)
    }

    /// Walks a path as the kernel would.
    pub fn resolve(&self, path: &str) -> Resolution<'a> {
        self.record(Question::Resolve, "", path);
        self.analyzer.tree.resolve(path)
    }

    /// For a link that [`Files::resolve`] passed.
    pub fn link_target(&self, link: &Node) -> String {
        self.analyzer.tree.link_target(link)
    }

    pub fn has_child(&self, folder: &Node, name: &str) -> bool {
        self.record(Question::HasChild, &folder.path, name);
        self.analyzer.tree.children(folder).contains_key(name)
    }

    pub fn has_child_starting(&self, folder: &Node, start: &str) -> bool {
        self.record(Question::HasChildStarting, &folder.path, start);
        self.analyzer.name_suffixes(folder, start).next().is_some()
    }

    /// Whether a name goes on with a digit after `start`.
    pub fn has_numbered_child(&self, folder: &Node, start: &str) -> bool {
        self.record(Question::HasNumberedChild, &folder.path, start);
        self.analyzer.has_numbered_child(folder, start)
    }

    /// The children whose names start with `start` and end with `end`.
    pub fn children_like<'n>(&self, folder: &'n Node, start: &str, end: &str) -> Vec<&'n Arc<Node>> {
        self.record(Question::ChildrenLike, &folder.path, &[start, "/", end].concat());
        self.analyzer.children_like(folder, start, end)
    }

    pub fn files_under<'n>(&self, folder: &'n Node, ignored_too: bool) -> Vec<&'n Arc<Node>> {
        self.record(Question::FilesUnder { ignored_too }, &folder.path, "");
        self.analyzer.tree.files_under(folder, ignored_too)
    }

    /// The files at or below a path that leads into the rest of the repository.
    pub fn files_above(&self, path: &str) -> Vec<(String, Summary)> {
        self.record(Question::FilesAbove, "", path);
        self.analyzer.tree.files_above(path)
    }

    /// The files and folders that a path with unknown parts can be, git-ignored ones aside.
    pub fn matching(&self, pattern: &str) -> Arc<[Arc<Node>]> {
        self.record(Question::Matching, "", pattern);
        self.analyzer.matching(pattern)
    }

    /// Whether a file is untracked, and so may be an output of an earlier run. This logs nothing: the read that
    /// returned the node has logged whether git tracks it.
    pub fn may_be_leftover(&self, node: &Node) -> bool {
        node.kind == Kind::File && self.analyzer.tree.is_untracked(node)
    }

    pub fn summary(&self, node: &Node) -> Result<Summary> {
        self.record(Question::Content, "", &node.path);
        self.analyzer.tree.summary(node)
    }

    pub fn content<'n>(&self, node: &'n Node) -> Result<&'n Content> {
        // Load the content first, so that logging the read need not open the file again.
        let content = self.analyzer.tree.content(node);
        self.record(Question::Content, "", &node.path);
        content
    }
    /// The bytes of a file, unless it is too large or cannot be read.
    pub fn bytes<'n>(&self, node: &'n Node) -> Option<&'n [u8]> {
        self.content(node).ok()?.bytes.as_deref()
    }

    pub fn script(&self, node: &Node) -> Result<Arc<Script>, String> {
        _ = self.content(node);
        self.analyzer.script(node)
    }

    pub fn python(&self, node: &Node) -> Option<Arc<python::Module>> {
        self.content(node).ok().and_then(|_| self.analyzer.python(node))
    }

    pub fn recipe(&self, node: &Node, selector: Option<&str>) -> Option<Arc<Recipe>> {
        self.content(node).ok().and_then(|_| self.analyzer.recipe(node, selector))
    }

    /// Whether a file that counts among many is worth scanning for the names of others.
    pub fn may_be_code(&self, node: &Node) -> bool {
        node.kind != Kind::File
            || node.path.ends_with(".py")
            || recipe::is_yaml(&node.path)
            || mentions::is_code(&node.path, "")
            || !path::name(&node.path).contains('.') && self.summary(node).is_ok_and(|file| file.executable)
    }

    /// Hashes many files at once, ahead of their use.
    pub fn hash_ahead(&self, files: &[&Arc<Node>]) {
        let tree = &self.analyzer.tree;
        // Use a separate pool: a thread that waited in the shared one could pick up work that waits for it.
        if files.len() > limits::SEARCHED_FILES
            && let Ok(pool) = rayon::ThreadPoolBuilder::new().build()
        {
            let hash = || pool.install(|| files.par_iter().for_each(|file| _ = tree.summary(file)));
            std::thread::scope(|scope| _ = scope.spawn(hash));
        }
    }

    /// Whether one of these reads looked for this absent path.
    pub fn was_sought(&self, reads: &ReadSet, absent: &str) -> bool {
        reads.iter().map(|id| self.analyzer.memo.reads.query(id)).any(|query| match query.question {
            Question::HasChild => query.path() == absent,
            Question::Resolve => {
                let missing = self.analyzer.tree.resolve(&query.text).missing;
                missing.is_some_and(|(folder, name)| path::join(&folder.path, &name) == absent)
            }
            _ => false,
        })
    }
}

/// The ways of collecting that read the tree.
impl Collected {
    /// Looks a path up, and counts the links that it passes through.
    pub fn find<'t>(&mut self, files: &Files<'t>, path: &str) -> Option<&'t Arc<Node>> {
        let resolved = files.resolve(path);
        for node in resolved.through.iter().filter(|_| resolved.node.is_some() || resolved.escapes) {
            self.paths.push(node.path.clone());
            if node.kind == Kind::Link {
                self.add(node.path.clone(), Level::Link(files.link_target(node).into()));
                if resolved.escapes {
                    let what = format!("{} leads out of the workspace", node.path);
                    self.note(Note::new(NoteKind::Unpinned, what));
                }
            }
        }
        resolved.node
    }

    /// Adds a file to the job's folder, and returns its content.
    pub fn keep<'t>(&mut self, files: &Files, node: &'t Node) -> Option<&'t Content> {
        let content = files.content(node).map_err(|error| self.failure = Some(error)).ok()?;
        self.keep_unread(files, node).map(|_| content)
    }

    /// As [`Collected::keep`], for a file whose bytes are not needed.
    fn keep_unread(&mut self, files: &Files, node: &Node) -> Option<Summary> {
        self.paths.push(node.path.clone());
        let summary = files.summary(node).map_err(|error| self.failure = Some(error)).ok()?;
        if summary.is_stand_in {
            self.missing.push(Missing { path: node.path.to_string(), why: Lack::StandIn, at: None });
        }
        Some(summary)
    }

    /// Counts a file by its bytes, and follows nothing that it names.
    pub fn count_bytes(&mut self, files: &Files, node: &Node) {
        if let Some(Summary { digest, executable, .. }) = self.keep_unread(files, node) {
            self.add(node.path.clone(), Level::Bytes(Hash { digest, executable }));
        }
    }
}
