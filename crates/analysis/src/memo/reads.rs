//! Reads of a tree: what was asked, and a digest of the answer. Each distinct read has a number, and is checked at most
//! once against a tree, however many results depend on it.

use std::hash::Hash;
use std::sync::{Arc, RwLock};

use indexmap::{Equivalent, IndexSet};
use ixbuild_core::digest::Digest;
use ixbuild_core::tree::{Kind, Node, path};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::Analyzer;

const UNPOISONED: &str = "no thread panics under this lock";

/// The kinds of read. Each is a method of [`Files`](crate::files::Files).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    Node,
    Resolve,
    Content,
    Matching,
    HasChild,
    HasChildStarting,
    HasNumberedChild,
    ChildrenLike,
    FilesUnder { ignored_too: bool },
    FilesAbove,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Query<S> {
    pub question: Question,
    pub folder: S,
    /// A path, a name or a pattern, as the question needs.
    pub text: S,
}

impl Query<&str> {
    pub fn to_owned(&self) -> Query<Box<str>> {
        Query { question: self.question, folder: self.folder.into(), text: self.text.into() }
    }
}

impl Query<Box<str>> {
    fn borrowed(&self) -> Query<&str> {
        Query { question: self.question, folder: &self.folder, text: &self.text }
    }

    pub fn path(&self) -> String {
        path::join(&self.folder, &self.text).replace(crate::value::is_symbol, "*")
    }
}

impl Equivalent<Query<Box<str>>> for Query<&str> {
    fn equivalent(&self, other: &Query<Box<str>>) -> bool {
        *self == other.borrowed()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    /// The folder or file that was asked about is not there, or cannot be read.
    None,
    Truth(bool),
    Digest([u8; 16]),
}

impl Answer {
    fn of(value: impl Hash) -> Self {
        Self::Digest(Digest::of_value(&value).as_u128().to_le_bytes())
    }
}

pub type Read = (Query<Box<str>>, Answer);
pub type ReadId = u32;
pub type ReadSet = roaring::RoaringBitmap;

/// Every read so far, of any tree. A read's position is its id.
#[derive(Default)]
pub struct Reads(RwLock<IndexSet<Read, FxBuildHasher>>);

impl Reads {
    pub fn new(reads: Vec<Read>) -> Self {
        Self(RwLock::new(reads.into_iter().collect()))
    }

    pub fn intern(&self, query: Query<Box<str>>, answer: Answer) -> ReadId {
        self.0.write().expect(UNPOISONED).insert_full((query, answer)).0 as ReadId
    }

    pub fn get(&self, id: ReadId) -> Read {
        self.0.read().expect(UNPOISONED)[id as usize].clone()
    }

    pub fn query(&self, id: ReadId) -> Query<Box<str>> {
        self.get(id).0
    }
}

/// The reads that have been repeated on one tree, by whether they gave the same answer.
#[derive(Default)]
pub struct CheckedReads {
    same: RwLock<ReadSet>,
    different: RwLock<ReadSet>,
}

impl Analyzer {
    /// One of `reads` that gives another answer in this tree.
    pub(crate) fn failed_read(&self, reads: &ReadSet) -> Option<ReadId> {
        let CheckedReads { same, different } = &self.checked_reads;
        let untried = reads - &*same.read().expect(UNPOISONED);
        if untried.is_empty() {
            return None;
        }
        if let Some(known) = (&untried & &*different.read().expect(UNPOISONED)).min() {
            return Some(known);
        }
        let failed = untried.iter().find(|&id| {
            let (query, answer) = self.memo.reads.get(id);
            self.answer(&query.borrowed()) != answer
        });
        let passed = untried.iter().take_while(|&id| Some(id) != failed);
        *same.write().expect(UNPOISONED) |= ReadSet::from_sorted_iter(passed).expect("a set is sorted");
        different.write().expect(UNPOISONED).extend(failed);
        failed
    }

    /// Answers a query. The answer must cover all that the method of [`Files`](crate::files::Files) returns.
    pub(crate) fn answer(&self, &Query { question, folder, text }: &Query<&str>) -> Answer {
        let tree = &*self.tree;
        let facts = |node: &Arc<Node>| {
            (node.path.clone(), node.kind, node.ignored, node.kind == Kind::File && tree.is_untracked(node))
        };
        let of_nodes = |nodes: Vec<&Arc<Node>>| Answer::of(Vec::from_iter(nodes.into_iter().map(facts)));
        let Some(folder) = tree.node(folder) else { return Answer::None };
        match question {
            Question::Node => tree.node(text).map_or(Answer::None, |node| Answer::of(facts(node))),
            Question::Resolve => {
                let resolved = tree.resolve(text);
                let target = |node: &Node| (node.kind == Kind::Link).then(|| tree.link_target(node));
                let through = Vec::from_iter(resolved.through.iter().map(|node| (facts(node), target(node))));
                let missing = resolved.missing.map(|(folder, name)| (&folder.path, name));
                Answer::of((resolved.node.map(facts), through, missing, resolved.escapes))
            }
            Question::Content => {
                let file = tree.node(text).filter(|node| node.kind != Kind::Folder);
                file.and_then(|node| tree.summary(node).ok()).map_or(Answer::None, Answer::of)
            }
            Question::Matching => of_nodes(self.matching(text).iter().collect()),
            Question::HasChild => Answer::Truth(tree.children(folder).contains_key(text)),
            Question::HasChildStarting => Answer::Truth(self.name_suffixes(folder, text).next().is_some()),
            Question::HasNumberedChild => Answer::Truth(self.has_numbered_child(folder, text)),
            Question::ChildrenLike => {
                let (start, end) = path::split(text);
                of_nodes(self.children_like(folder, start, end))
            }
            Question::FilesAbove => Answer::of(tree.files_above(text)),
            Question::FilesUnder { ignored_too } => of_nodes(tree.files_under(folder, ignored_too)),
        }
    }

    /// What follows `start` in each name of a folder that begins with it.
    pub(crate) fn name_suffixes<'n>(
        &'n self,
        folder: &'n Node,
        start: &'n str,
    ) -> impl Iterator<Item = &'n str> {
        self.tree.children(folder).keys().filter_map(move |name| name.strip_prefix(start))
    }

    pub(crate) fn has_numbered_child(&self, folder: &Node, start: &str) -> bool {
        self.name_suffixes(folder, start).any(|rest| rest.starts_with(|char: char| char.is_ascii_digit()))
    }

    pub(crate) fn children_like<'n>(
        &'n self,
        folder: &'n Node,
        start: &str,
        end: &str,
    ) -> Vec<&'n Arc<Node>> {
        let children = self.tree.children(folder).iter();
        children
            .filter(|(name, _)| name.starts_with(start) && name.ends_with(end))
            .map(|(_, node)| node)
            .collect()
    }
}
