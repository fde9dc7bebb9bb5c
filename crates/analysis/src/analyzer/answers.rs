//! Answers reads from the tree, and so tells whether a memo entry holds for it.

use std::sync::{Arc, RwLock};

use ixbuild_core::tree::{Kind, Node, path};

use super::Analyzer;
use crate::memo::{Answer, Query, Question, ReadId, ReadSet, UNPOISONED};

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
    pub(crate) fn name_suffixes<'n>(&self, folder: &'n Node, start: &str) -> impl Iterator<Item = &'n str> {
        self.tree.children(folder).keys().filter_map(move |name| name.strip_prefix(start))
    }

    pub(crate) fn has_numbered_child(&self, folder: &Node, start: &str) -> bool {
        self.name_suffixes(folder, start).any(|rest| rest.starts_with(|char: char| char.is_ascii_digit()))
    }

    pub(crate) fn children_like<'n>(&self, folder: &'n Node, start: &str, end: &str) -> Vec<&'n Arc<Node>> {
        let children = self.tree.children(folder).iter();
        let fitting = children.filter(|(name, _)| name.starts_with(start) && name.ends_with(end));
        fitting.map(|(_, node)| node).collect()
    }
}
