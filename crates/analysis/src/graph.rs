//! What reaches what, for one job on one kind of node. It holds all that a fingerprint is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use ixbuild_core::digest::Digest;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use rustc_hash::FxHashMap;

/// A file and a line in it, or 0 for the whole file. `None` stands for the job's own `command` and `inputs`.
pub type Location = Option<(Arc<str>, u32)>;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Vertex {
    /// The root.
    Job,
    Command,
    Path(Arc<str>),
    Function {
        name: Arc<str>,
        file: Option<Arc<str>>,
    },
}

/// What a file holds, at some level of detail.
#[derive(Debug, Clone, Copy)]
pub struct Hash {
    pub digest: Digest,
    pub executable: bool,
}

/// How much of something a use depends on.
#[derive(Debug, Clone)]
pub enum Level {
    /// No dependency: the path only leads to other files.
    Passed,
    Exists,
    Absent,
    /// A symbolic link, with its target.
    Link(Arc<str>),
    /// A submodule, with its commit and uncommitted state.
    Submodule(Arc<str>),
    /// What the job does, a token for each effect.
    Effects(Arc<[u8]>),
    /// The residual program: a token for each command that is reached, in order.
    Commands {
        tokens: Arc<[u8]>,
        executable: bool,
    },
    /// A Python module, by its meaning.
    Python(Hash),
    /// The words of a shell library's top level, or of one of its functions.
    Library {
        unit: Arc<str>,
        words: Hash,
    },
    Yaml {
        selector: Option<Arc<str>>,
        meaning: Hash,
    },
    Bytes(Hash),
}

#[derive(Debug, Clone)]
pub struct Use {
    pub from: Location,
    pub of: Vertex,
    pub level: Level,
    /// The use only follows from a guess, such as that a program reads all of a folder.
    pub is_guess: bool,
}

impl Use {
    pub fn new(from: Location, of: Vertex, level: Level) -> Self {
        Self { from, of, level, is_guess: false }
    }
}

impl Vertex {
    /// The vertex's path, or the file that defines the function.
    pub fn path(&self) -> Option<&Arc<str>> {
        match self {
            Self::Path(path) => Some(path),
            Self::Function { file, .. } => file.as_ref(),
            Self::Job | Self::Command => None,
        }
    }
}

/// An edge points from the user to what it uses, and holds the line of the use, its level and whether it is a guess.
pub struct Graph(DiGraph<Vertex, (u32, Level, bool)>);

impl Graph {
    pub(crate) fn new(uses: Vec<Use>) -> Self {
        let mut graph = DiGraph::with_capacity(uses.len(), uses.len());
        let mut indexes = FxHashMap::default();
        indexes.insert(Vertex::Job, graph.add_node(Vertex::Job));
        for Use { from, of, level, is_guess } in uses {
            let (user, line) = from.map_or((Vertex::Job, 0), |(file, line)| (Vertex::Path(file), line));
            let [user, used] = [user, of]
                .map(|node| *indexes.entry(node).or_insert_with_key(|node| graph.add_node(node.clone())));
            graph.add_edge(user, used, (line, level, is_guess));
        }
        Self(graph)
    }

    pub(crate) fn uses(&self) -> impl Iterator<Item = (&Vertex, &Level, bool)> {
        self.0.edge_references().map(|edge| (&self.0[edge.target()], &edge.weight().1, edge.weight().2))
    }

    /// For each path, a shortest way to it: the files and lines passed, from the job's command on.
    pub fn routes(&self) -> BTreeMap<Arc<str>, Vec<(Arc<str>, u32)>> {
        let depths = petgraph::algo::dijkstra(&self.0, NodeIndex::new(0), None, |_| 1);
        let mut nearest_first: Vec<_> =
            self.0.edge_references().filter(|edge| depths.contains_key(&edge.source())).collect();
        nearest_first.sort_by_key(|edge| depths[&edge.source()]);
        let mut routes = BTreeMap::<_, Vec<_>>::new();
        for edge in nearest_first {
            if let Vertex::Path(path) = &self.0[edge.target()]
                && !routes.contains_key(path)
            {
                let user = self.0[edge.source()].path();
                let route = user.map(|user| [&routes[user][..], &[(user.clone(), edge.weight().0)]].concat());
                routes.insert(path.clone(), route.unwrap_or_default());
            }
        }
        routes
    }
}
