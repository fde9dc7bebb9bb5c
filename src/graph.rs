//! `ixbuild graph`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::rc::Rc;

use clap::{Args, ValueEnum};
use ixbuild_core::error::Error;
use ixbuild_core::lazy::Cache;
use ixbuild_core::text::{count, some_of};
use ixbuild_core::tree::path;
use ixbuild_plan::explain;
use ixbuild_sweep::graph;
use ixbuild_sweep::graph::{Node, NodeKind, Routes, Subgraph};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;
use serde_json::json;

use crate::output::{self, cell};
use crate::{Done, Failure, Session};

/// Show what a key or job depends on, or who uses a file, function, image or runner
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild graph gzip-text
  ixbuild graph benchmarks/lib.sh
  ixbuild graph gzip-text --format dot | dot -Tsvg > graph.svg")]
pub struct Graph {
    /// Keys, job ids, files, folders, functions, images or runner labels, with *; all keys by default
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Take this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
    /// How to print the graph
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Tree,
    Dot,
    Mermaid,
    Json,
}

type Drawn = DiGraph<Node, ()>;

impl Graph {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let head = &session.revisions(None, self.head.as_deref())?.head;
        let Subgraph { graph: part, is_downward, jobs, unused } = graph::select(head, &self.names)?;
        unused.iter().for_each(|name| output::say(format_args!("No job uses {}.", cell(name))));
        let mut unpinned: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for (job, resolved) in
            jobs.values().filter(|_| is_downward).map(|&job| (head.job(job), head.resolved(job)))
        {
            unpinned.entry(&job.key).or_default().extend(explain::unpinned(head, job, resolved));
        }
        // Each takes an analysis, so a graph of everything has none.
        let routes = |job: &Node| match self.names.is_empty() {
            true => Ok(Routes::new()),
            false => graph::routes(head, head.job(jobs[&job.name])),
        };
        match self.format {
            Format::Tree if is_downward => dependencies(out, &part, &unpinned, routes)?,
            Format::Tree => users(out, &part, routes)?,
            Format::Dot => dot(out, &part)?,
            Format::Mermaid => mermaid(out, &part)?,
            Format::Json => {
                let nodes = Vec::from_iter(part.node_weights());
                let edges = Vec::from_iter(edges(&part));
                output::json(out, &json!({ "nodes": nodes, "edges": edges, "unpinned": unpinned }))?;
            }
        }
        Ok(0)
    }
}

/// Each edge as the positions of its ends.
fn edges(part: &Drawn) -> impl Iterator<Item = [usize; 2]> {
    part.edge_references().map(|edge| [edge.source().index(), edge.target().index()])
}

struct Branch(String, Vec<Branch>);

fn draw(out: &mut dyn Write, branches: &[Branch], indent: &str) -> io::Result<()> {
    for (index, Branch(text, below)) in branches.iter().enumerate() {
        let (joint, rail) =
            if index + 1 == branches.len() { ("└── ", "    ") } else { ("├── ", "│   ") };
        writeln!(out, "{indent}{joint}{}", cell(text))?;
        draw(out, below, &format!("{indent}{rail}"))?;
    }
    Ok(())
}

fn label(node: &Node) -> String {
    match node.kind {
        NodeKind::File | NodeKind::Key | NodeKind::Job | NodeKind::Build | NodeKind::Serve => {
            node.name.to_string()
        }
        NodeKind::Process => node.kind.to_string(),
        _ => format!("{} {}", node.kind, node.name),
    }
}

/// The way by which a job comes to a file.
fn via(routes: &Routes, node: &Node) -> Option<String> {
    let route = routes.get(node.file.as_ref().unwrap_or(&node.name)).filter(|route| !route.is_empty());
    route
        .filter(|_| matches!(node.kind, NodeKind::File | NodeKind::Function))
        .map(|route| format!("via {route}"))
}

/// Functions stand below the files that define them, and a step's files below the step.
fn branches(part: &Drawn, nodes: &BTreeSet<NodeIndex>, routes: &Routes) -> Vec<Branch> {
    let (mut tops, mut sorted) = (BTreeMap::<Node, Vec<Branch>>::new(), Vec::from_iter(nodes));
    sorted.sort_by_key(|&&index| &part[index]);
    for &index in sorted {
        let node = &part[index];
        match &node.file {
            Some(file) => {
                let file = Node { kind: NodeKind::File, name: file.clone(), file: None };
                tops.entry(file).or_default().push(Branch(format!("{}()", node.name), Vec::new()));
            }
            None => {
                let below = branches(part, &part.neighbors(index).collect(), routes);
                tops.entry(node.clone()).or_default().extend(below);
            }
        }
    }
    let text = |node: &Node| via(routes, node).map_or(label(node), |via| format!("{}, {via}", label(node)));
    tops.into_iter().map(|(node, below)| Branch(text(&node), below)).collect()
}

/// What all of a key's jobs share stands once, and what only some need stands below those.
fn dependencies(
    out: &mut dyn Write,
    part: &Drawn,
    unpinned: &BTreeMap<&str, BTreeSet<String>>,
    routes: impl Fn(&Node) -> Result<Routes, Error>,
) -> Result<(), Failure> {
    for key in part.node_indices().filter(|&index| part[index].kind == NodeKind::Key) {
        let jobs: BTreeSet<NodeIndex> = part.neighbors(key).collect();
        let needs = |job: &NodeIndex| part.neighbors(*job).collect::<BTreeSet<_>>();
        let shared = jobs.iter().map(needs).reduce(|one, other| &one & &other).unwrap_or_default();
        let mut groups: indexmap::IndexMap<_, Vec<&Node>> = indexmap::IndexMap::new();
        for job in &jobs {
            groups.entry(&needs(job) - &shared).or_default().push(&part[*job]);
        }
        let mut below = branches(part, &shared, &routes(groups[0][0])?);
        for (unshared, jobs) in &groups {
            let names = some_of(jobs.iter().map(|job| path::name(&job.name)), 4);
            let title = format!("{}: {names}", count(jobs.len(), "job"));
            below.push(Branch(title, branches(part, unshared, &routes(jobs[0])?)));
        }
        let moving: Vec<_> =
            unpinned[&*part[key].name].iter().map(|what| Branch(what.clone(), Vec::new())).collect();
        if !moving.is_empty() {
            below.push(Branch("unpinned".to_owned(), moving));
        }
        writeln!(out, "{}", cell(&part[key].name))?;
        draw(out, &below, "")?;
    }
    Ok(())
}

fn users(
    out: &mut dyn Write,
    part: &Drawn,
    routes: impl Fn(&Node) -> Result<Routes, Error>,
) -> Result<(), Failure> {
    let known = Cache::default();
    for used in part.externals(Direction::Outgoing) {
        let mut keys: BTreeMap<&str, Vec<&Node>> = BTreeMap::new();
        let above = |node| part.neighbors_directed(node, Direction::Incoming);
        let users = above(used).flat_map(|user| above(user).chain([user]));
        for job in users.filter(|&user| part[user].kind == NodeKind::Job).collect::<BTreeSet<_>>() {
            let key = part.neighbors_directed(job, Direction::Incoming).next().unwrap_or(job);
            keys.entry(&part[key].name).or_default().push(&part[job]);
        }
        let jobs = count(keys.values().map(Vec::len).sum(), "job");
        writeln!(out, "{} is used by {jobs} in {}", cell(label(&part[used])), count(keys.len(), "key"))?;
        let mut below = Vec::new();
        for (key, jobs) in keys {
            let via = via(&*known.get(jobs[0], || routes(jobs[0]).map(Rc::new))?, &part[used]);
            let names = some_of(jobs.iter().map(|job| path::name(&job.name)), 3);
            let way = Vec::from_iter(via.map(|via| Branch(via, Vec::new())));
            below.push(Branch(format!("{key}: {names}"), way));
        }
        draw(out, &below, "")?;
    }
    Ok(())
}

fn dot(out: &mut dyn Write, part: &Drawn) -> io::Result<()> {
    use petgraph::dot::{Config, Dot, RankDir};
    let labelled = part.map(|_, node| cell(label(node)), |_, ()| "");
    write!(out, "{}", Dot::with_config(&labelled, &[Config::EdgeNoLabel, Config::RankDir(RankDir::LR)]))
}

fn mermaid(out: &mut dyn Write, part: &Drawn) -> io::Result<()> {
    writeln!(out, "flowchart LR")?;
    let escape = |char: char| match char.is_alphanumeric() || " -_./:".contains(char) {
        true => char.to_string(),
        false => format!("#{};", char as u32),
    };
    for (index, node) in part.node_weights().enumerate() {
        writeln!(out, "  n{index}[\"{}\"]", String::from_iter(label(node).chars().map(escape)))?;
    }
    edges(part).try_for_each(|[user, used]| writeln!(out, "  n{user} --> n{used}"))
}
