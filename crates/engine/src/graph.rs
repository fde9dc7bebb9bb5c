//! The dependency graph: keys to jobs, and jobs to files, functions, images and runner labels.

use std::collections::HashMap;
use std::sync::Arc;

use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, Reversed, Walker};
use serde::Serialize;

use crate::snapshot::{JobRef, Snapshot};
use ixbuild_core::manifest::Section;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::path;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NodeKind {
    Key,
    Job,
    Runner,
    Image,
    File,
    Function,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Node {
    pub kind: NodeKind,
    pub name: Arc<str>,
    /// For a function, the file that defines it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Arc<str>>,
}

/// An edge points from what depends to what it depends on.
#[derive(Default)]
pub struct Graph {
    pub inner: DiGraph<Node, ()>,
    index: HashMap<Node, NodeIndex>,
}

impl Graph {
    /// The graph of jobs that have been resolved.
    pub fn of(snapshot: &Snapshot, jobs: &[JobRef]) -> Self {
        let mut graph = Self::default();
        for &reference in jobs {
            let (job, resolved) = (snapshot.job(reference), snapshot.resolved(reference));
            let (key, own) =
                (graph.node(NodeKind::Key, &job.key, None), graph.node(NodeKind::Job, job.id.as_str(), None));
            graph.inner.add_edge(key, own, ());
            let mut needs = vec![graph.node(NodeKind::Runner, job.runner(), None)];
            needs.extend(job.image().map(|image| graph.node(NodeKind::Image, image, None)));
            needs.extend(
                resolved.reach.inputs().into_iter().map(|file| graph.node(NodeKind::File, file, None)),
            );
            let functions =
                resolved.manifest.files.entries().iter().filter(|entry| entry.section == Section::Function);
            needs.extend(
                functions.map(|entry| graph.node(NodeKind::Function, &entry.name, entry.file.clone())),
            );
            needs.into_iter().for_each(|need| _ = graph.inner.add_edge(own, need, ()));
        }
        graph
    }

    fn node(&mut self, kind: NodeKind, name: &str, file: Option<Arc<str>>) -> NodeIndex {
        *self
            .index
            .entry(Node { kind, name: name.into(), file })
            .or_insert_with_key(|node| self.inner.add_node(node.clone()))
    }

    /// The nodes that a name or glob stands for. A folder stands for the files below it.
    pub fn find(&self, name: &str) -> Vec<NodeIndex> {
        let in_folder = |node: &Node| {
            node.kind == NodeKind::File && path::below(&node.name, name.trim_end_matches('/')).is_some()
        };
        self.inner
            .node_indices()
            .filter(|&index| wildcard(name, &self.inner[index].name) || in_folder(&self.inner[index]))
            .collect()
    }

    /// The part of the graph that these nodes depend on (`Outgoing`), or that depends on them (`Incoming`).
    pub fn around(&self, starts: &[NodeIndex], direction: Direction) -> DiGraph<Node, ()> {
        let mut kept = vec![false; self.inner.node_count()];
        for &start in starts {
            match direction {
                Direction::Outgoing => {
                    Bfs::new(&self.inner, start).iter(&self.inner).for_each(|node| kept[node.index()] = true)
                }
                Direction::Incoming => Bfs::new(Reversed(&self.inner), start)
                    .iter(Reversed(&self.inner))
                    .for_each(|node| kept[node.index()] = true),
            }
        }
        self.inner.filter_map(|index, node| kept[index.index()].then(|| node.clone()), |_, ()| Some(()))
    }
}
