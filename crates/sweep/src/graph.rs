//! The dependency graph: keys to jobs, and jobs to their other steps, files, functions, images and runner labels.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ixbuild_analysis::{Dependencies, Worker};
use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Step};
use ixbuild_core::manifest::Section;
use ixbuild_core::text::wildcard;
use ixbuild_core::tree::path;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Bfs, Reversed, Walker};
use serde::Serialize;

use crate::snapshot::{JobRef, Snapshot, steps};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum NodeKind {
    Key,
    Job,
    Build,
    Serve,
    Process,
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

/// For each file that a job reaches, the way there from its command, as in `run.sh:12 -> lib.sh:40 -> client.py`. It is
/// empty for a file that the settings name.
pub type Routes = BTreeMap<Arc<str>, String>;

pub fn routes(snapshot: &Snapshot, job: &Job) -> Result<Routes> {
    let step = |(file, line): &(Arc<str>, u32)| match line {
        0 if file.is_empty() => "the workspace".to_owned(),
        0 => file.to_string(),
        _ => format!("{file}:{line}"),
    };
    let all = snapshot.graphs(job)?.into_iter().rev().flat_map(|graph| graph.routes());
    Ok(all.map(|(file, route)| (file, Vec::from_iter(route.iter().map(step)).join(" -> "))).collect())
}

/// The part of the graph that some names select.
pub struct Subgraph {
    pub graph: DiGraph<Node, ()>,
    /// The names are keys and jobs, and the graph shows what they depend on. Otherwise it shows the jobs that use them.
    pub is_downward: bool,
    /// The selected jobs, by their nodes' names.
    pub jobs: BTreeMap<Arc<str>, JobRef>,
    /// Files that exist, and that no job reaches.
    pub unused: Vec<String>,
}

pub fn select(head: &Snapshot, names: &[String]) -> Result<Subgraph> {
    let mut jobs = head.default_jobs();
    let is_named = |name: &String, job| head.job(job).id.is_named(&head.job(job).key, name);
    let is_downward = names.iter().all(|name| jobs.iter().any(|&job| is_named(name, job)));
    jobs.retain(|&job| !is_downward || names.is_empty() || names.iter().any(|name| is_named(name, job)));
    head.resolve(&jobs)?;
    let (graph, mut starts, mut unused) = (Graph::of(head, &jobs)?, Vec::new(), Vec::new());
    for name in names.iter().filter(|_| !is_downward) {
        let found = graph.find(name.trim_start_matches("./"));
        if found.is_empty() && head.tree.resolve(name).node.is_none() {
            let known = graph.inner.node_weights().map(|node| &*node.name);
            let diagnostic = Diagnostic::new(format!("nothing is called `{name}`, or no job reaches it"));
            return Err(diagnostic
                .suggest(name, known, "name a key, job, file, function, image or runner")
                .into());
        }
        if found.is_empty() {
            unused.push(name.clone());
        }
        starts.extend(found);
    }
    let jobs = jobs.into_iter().map(|job| (head.job(job).id.as_str().into(), job)).collect();
    let graph = if is_downward { graph.inner } else { graph.users(&starts) };
    Ok(Subgraph { graph, is_downward, jobs, unused })
}

/// An edge points from what depends to what it depends on.
#[derive(Default)]
struct Graph {
    inner: DiGraph<Node, ()>,
    index: HashMap<Node, NodeIndex>,
    added: HashSet<(NodeIndex, Digest)>,
    edges: HashSet<(NodeIndex, NodeIndex)>,
}

impl Graph {
    /// The graph of jobs that have been resolved.
    fn of(snapshot: &Snapshot, jobs: &[JobRef]) -> Result<Self> {
        let (mut graph, mut worker) = (Self::default(), Worker::new(&snapshot.analyzer));
        for &reference in jobs {
            let (job, resolved) = (snapshot.job(reference), snapshot.resolved(reference));
            let key = graph.node(NodeKind::Key, &job.key, None);
            let job_node = graph.node(NodeKind::Job, job.id.as_str(), None);
            graph.inner.add_edge(key, job_node, ());
            let mut needs = vec![graph.node(NodeKind::Runner, job.runner(), None)];
            needs.extend(job.image().map(|image| graph.node(NodeKind::Image, image, None)));
            for step in resolved.shared_steps() {
                let kind = if step.job.step == Step::Build { NodeKind::Build } else { NodeKind::Serve };
                needs.push(graph.node(kind, step.job.id.as_str(), None));
                graph.add_code(needs[needs.len() - 1], &step.resolved.dependencies);
            }
            if resolved.setup.task.process.is_some() {
                let process = snapshot.analyse(&mut worker, &steps::later_job(job, Step::Process, 0))?;
                // Jobs whose processing reaches the same files share a node.
                let name = Digest::of_parts(process.inputs()).short(6);
                needs.push(graph.node(NodeKind::Process, &name, None));
                graph.add_code(needs[needs.len() - 1], &process.dependencies);
            }
            needs.into_iter().for_each(|need| _ = graph.inner.add_edge(job_node, need, ()));
            for reached in [&resolved.dependencies].into_iter().chain(&resolved.accept) {
                graph.add_code(job_node, reached);
            }
        }
        Ok(graph)
    }

    /// Adds the files and functions of one step. Keys whose settings differ may have builds of the same name.
    fn add_code(&mut self, step: NodeIndex, dependencies: &Dependencies) {
        if !self.added.insert((step, dependencies.part.digest())) {
            return;
        }
        let files = dependencies.inputs().into_iter().map(|file| (NodeKind::File, file, None));
        let functions = dependencies.part.entries().iter().filter(|entry| entry.section == Section::Function);
        let functions = functions.map(|entry| (NodeKind::Function, &*entry.name, entry.file.clone()));
        for (kind, name, file) in files.chain(functions) {
            let need = self.node(kind, name, file);
            if self.edges.insert((step, need)) {
                self.inner.add_edge(step, need, ());
            }
        }
    }

    fn node(&mut self, kind: NodeKind, name: &str, file: Option<Arc<str>>) -> NodeIndex {
        let node = Node { kind, name: name.into(), file };
        *self.index.entry(node).or_insert_with_key(|node| self.inner.add_node(node.clone()))
    }

    /// The nodes that a name or glob stands for. A folder stands for the files below it.
    fn find(&self, name: &str) -> Vec<NodeIndex> {
        let in_folder = |node: &Node| {
            node.kind == NodeKind::File && path::below(&node.name, name.trim_end_matches('/')).is_some()
        };
        let matches = |node: &Node| wildcard(name, &node.name) || in_folder(node);
        self.inner.node_indices().filter(|&index| matches(&self.inner[index])).collect()
    }

    /// The part of the graph that depends on these nodes.
    fn users(&self, starts: &[NodeIndex]) -> DiGraph<Node, ()> {
        let (mut kept, reversed) = (vec![false; self.inner.node_count()], Reversed(&self.inner));
        for node in starts.iter().flat_map(|&start| Bfs::new(reversed, start).iter(reversed)) {
            kept[node.index()] = true;
        }
        self.inner.filter_map(|index, node| kept[index.index()].then(|| node.clone()), |_, ()| Some(()))
    }
}
