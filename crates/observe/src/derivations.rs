//! Works out which files each product of a build was made from, so that a kept cache can lose just the stale ones.
//!
//! Take `make`, which reads the Makefile and starts `cc`. That starts `cc1`, which reads `a.c` and `a.h` and writes a
//! temporary file, and then `as`, which reads the temporary file and writes `a.o`. So `a.o` is made from the Makefile, `a.c`
//! and `a.h`, whether or not the Makefile says so. What a process has read reaches:
//!
//! - its children, through their arguments and variables;
//! - the readers of the temporary files and pipes that it writes;
//! - its parent, if neither it nor a descendant writes a file, as in `$(cat VERSION)`.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ixbuild_core::tree::checkout::Contents;
use ixbuild_core::tree::path;
use ixbuild_trace::{Kind, UNKNOWN_PROCESS};
use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

/// Cargo holds this file of its `target` folder while it builds.
const CARGO_LOCK: &str = ".cargo-lock";

/// The files that one process wrote, and those that may have shaped them. Paths are relative to the build's folder.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Derivation {
    pub inputs: BTreeSet<String>,
    pub products: BTreeSet<String>,
}

/// One access of one process. The path has no links in it.
pub struct Event {
    pub process: u32,
    pub kind: Kind,
    pub path: PathBuf,
    /// The parent's id or the pipe's inode, for the kinds that name one.
    pub number: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Node<'a> {
    Process(u32),
    Pipe(u64),
    /// A file that lies outside the build's folder, or is gone.
    Temporary(&'a Path),
}

/// Compilers list a source's headers in such a file. The build tool reads it only to decide what to run.
fn is_dependency_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "d")
}

/// Whether a generated file that was opened told its reader nothing. Cargo opens its lock file, and opens each program
/// and library that it has built only to link it under a second name.
fn tells_nothing(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.nlink() > 1 || path.ends_with(CARGO_LOCK))
}

/// Whether Cargo would take a file of this name for a package's README.
pub fn is_readme(path: &Path) -> bool {
    ["README", "README.md", "README.txt"].iter().any(|name| path.ends_with(name))
}

/// The READMEs in `folder` that any process but Cargo has looked for. Only Cargo is known to notice when one comes or goes.
pub fn readmes_of_other_tools(events: &[Event], folder: &Path) -> BTreeSet<String> {
    let locking =
        events.iter().filter(|event| event.path.ends_with(CARGO_LOCK) && event.process != UNKNOWN_PROCESS);
    let cargo = FxHashSet::from_iter(locking.map(|event| event.process));
    let looks = events.iter().filter(|event| is_readme(&event.path) && !cargo.contains(&event.process));
    looks.filter_map(|event| event.path.strip_prefix(folder).ok()).map(path::from_os).collect()
}

/// The derivations of the files that a build has left in `folder`, where it was given `sources`.
pub fn of(events: &[Event], folder: &Path, sources: &Contents) -> Vec<Derivation> {
    // An edge says that data may flow that way. In `family`, it leads from a child to its parent.
    let (mut flow, mut family) = (DiGraphMap::<Node, ()>::new(), DiGraphMap::<u32, ()>::new());
    let mut inputs = FxHashMap::<u32, Vec<String>>::default();
    let mut products = BTreeMap::<u32, BTreeSet<String>>::new();
    let mut writers = FxHashSet::default();
    for &Event { process: id, kind, ref path, number } in events {
        let (process, temporary) = (flow.add_node(Node::Process(id)), Node::Temporary(path));
        let inside = path.strip_prefix(folder).ok().map(path::from_os);
        let is_gone = || path.symlink_metadata().is_err();
        match kind {
            Kind::Parent => {
                family.add_edge(id, number as u32, ());
                flow.add_edge(Node::Process(number as u32), process, ());
            }
            Kind::PipeIn => _ = flow.add_edge(Node::Pipe(number), process, ()),
            Kind::PipeOut => _ = flow.add_edge(process, Node::Pipe(number), ()),
            _ if is_dependency_file(path) && kind != Kind::Written => {}
            Kind::Read | Kind::Run | Kind::Loaded => match inside.filter(|_| !is_gone()) {
                Some(name) if kind == Kind::Read && sources.get(&name).is_none() && tells_nothing(path) => {}
                Some(name) => inputs.entry(id).or_default().push(name),
                None => _ = flow.add_edge(temporary, process, ()),
            },
            Kind::Written => {
                writers.insert(id);
                match inside.filter(|_| !is_gone()) {
                    Some(_) if path.is_dir() && !path.is_symlink() => {}
                    Some(name) => _ = products.entry(id).or_default().insert(name),
                    None if is_dependency_file(path) => {}
                    None => {
                        flow.add_edge(process, temporary, ());
                        // Renaming a file is logged as writing it, and passes its content on.
                        if is_gone() {
                            flow.add_edge(temporary, process, ());
                        }
                    }
                }
            }
            _ => {}
        }
    }

    let with_ancestors: FxHashSet<u32> =
        writers.iter().flat_map(|&writer| Dfs::new(&family, writer).iter(&family)).collect();
    for (child, parent, ()) in family.all_edges().filter(|(child, ..)| !with_ancestors.contains(child)) {
        flow.add_edge(Node::Process(child), Node::Process(parent), ());
    }
    // Processes that cannot be told apart may have been anywhere in the family.
    let unknown = Node::Process(UNKNOWN_PROCESS);
    for id in
        family.nodes().filter(|_| inputs.contains_key(&UNKNOWN_PROCESS) || writers.contains(&UNKNOWN_PROCESS))
    {
        flow.add_edge(unknown, Node::Process(id), ());
        flow.add_edge(Node::Process(id), unknown, ());
    }

    let derive = |(id, products)| {
        let upstream = Dfs::new(Reversed(&flow), Node::Process(id)).iter(Reversed(&flow));
        let read =
            upstream.filter_map(|node| if let Node::Process(id) = node { inputs.get(&id) } else { None });
        Derivation { inputs: read.flatten().cloned().collect(), products }
    };
    products.into_iter().map(derive).collect()
}
