//! `ixbuild graph`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use petgraph::Direction;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::EdgeRef;

use crate::output::{self, cell};
use crate::{Done, Session};
use ixbuild_core::error::{Error, Problem};
use ixbuild_core::text::{count, some_of, wildcard};
use ixbuild_engine::explain;
use ixbuild_engine::graph::{self, Node, NodeKind};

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

type Part = DiGraph<Node, ()>;

impl Graph {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let head = &session.span(None, self.head.as_deref())?.head;
        let mut jobs = head.default_jobs();
        let names_job = |name: &String, job| {
            wildcard(name, &head.job(job).key) || wildcard(name, head.job(job).id.as_str())
        };
        let downward = self.names.iter().all(|name| jobs.iter().any(|&job| names_job(name, job)));
        jobs.retain(|&job| {
            !downward || self.names.is_empty() || self.names.iter().any(|name| names_job(name, job))
        });
        head.resolve(&jobs)?;
        let graph = graph::Graph::of(head, &jobs);
        let mut starts = Vec::new();
        for name in self.names.iter().filter(|_| !downward) {
            let found = graph.find(name.trim_start_matches("./"));
            if found.is_empty() && head.tree.resolve(name).node.is_none() {
                let known = graph.inner.node_weights().map(|node| &*node.name);
                return Err(Error::from(
                    Problem::new(format!("nothing is called `{name}`, or no job reaches it")).suggest(
                        name,
                        known,
                        "name a key, job, file, function, image or runner",
                    ),
                )
                .into());
            }
            found.is_empty().then(|| output::say(format_args!("No job uses {}.", cell(name))));
            starts.extend(found);
        }
        let part = if downward { graph.inner } else { graph.around(&starts, Direction::Incoming) };
        let mut unpinned: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for (job, resolved) in
            jobs.iter().filter(|_| downward).map(|&job| (head.job(job), head.resolved(job)))
        {
            unpinned.entry(&job.key).or_default().extend(explain::unpinned(head, job, resolved));
        }
        match self.format {
            Format::Tree if downward => dependencies(out, &part, &unpinned)?,
            Format::Tree => users(out, &part)?,
            Format::Dot => dot(out, &part)?,
            Format::Mermaid => mermaid(out, &part)?,
            Format::Json => {
                let edges: Vec<_> = part
                    .edge_references()
                    .map(|edge| [edge.source().index(), edge.target().index()])
                    .collect();
                output::json(
                    out,
                    &serde_json::json!({ "nodes": part.node_weights().collect::<Vec<_>>(), "edges": edges, "unpinned": unpinned }),
                )?;
            }
        }
        Ok(0)
    }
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
    if matches!(node.kind, NodeKind::File | NodeKind::Key | NodeKind::Job) {
        node.name.to_string()
    } else {
        format!("{} {}", node.kind, node.name)
    }
}

/// Functions stand below the files that define them.
fn branches(nodes: &BTreeSet<&Node>) -> Vec<Branch> {
    let mut tops: BTreeMap<Node, Vec<Branch>> = BTreeMap::new();
    for &node in nodes {
        match &node.file {
            Some(file) => tops
                .entry(Node { kind: NodeKind::File, name: file.clone(), file: None })
                .or_default()
                .push(Branch(format!("{}()", node.name), Vec::new())),
            None => _ = tops.entry(node.clone()).or_default(),
        }
    }
    tops.into_iter().map(|(node, below)| Branch(label(&node), below)).collect()
}

/// What all of a key's jobs share stands once, and what only some need stands below those.
fn dependencies(
    out: &mut dyn Write,
    part: &Part,
    unpinned: &BTreeMap<&str, BTreeSet<String>>,
) -> io::Result<()> {
    for key in part.node_indices().filter(|&index| part[index].kind == NodeKind::Key) {
        let jobs: BTreeSet<NodeIndex> = part.neighbors(key).collect();
        let needs = |job: &NodeIndex| part.neighbors(*job).map(|need| &part[need]).collect::<BTreeSet<_>>();
        let shared = jobs.iter().map(needs).reduce(|one, other| &one & &other).unwrap_or_default();
        let mut groups: indexmap::IndexMap<_, Vec<&str>> = indexmap::IndexMap::new();
        jobs.iter().for_each(|job| {
            groups
                .entry(&needs(job) - &shared)
                .or_default()
                .push(ixbuild_core::tree::path::name(&part[*job].name))
        });
        let mut below = branches(&shared);
        below.extend(groups.iter().map(|(own, names)| {
            Branch(format!("{}: {}", count(names.len(), "job"), some_of(names, 4)), branches(own))
        }));
        let moving: Vec<_> =
            unpinned[&*part[key].name].iter().map(|what| Branch(what.clone(), Vec::new())).collect();
        below.extend((!moving.is_empty()).then(|| Branch("unpinned".to_owned(), moving)));
        writeln!(out, "{}", cell(&part[key].name))?;
        draw(out, &below, "")?;
    }
    Ok(())
}

fn users(out: &mut dyn Write, part: &Part) -> io::Result<()> {
    for used in part.externals(Direction::Outgoing) {
        let mut keys: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for job in part.neighbors_directed(used, Direction::Incoming).collect::<BTreeSet<_>>() {
            let key = part.neighbors_directed(job, Direction::Incoming).next().unwrap_or(job);
            keys.entry(&part[key].name).or_default().push(ixbuild_core::tree::path::name(&part[job].name));
        }
        writeln!(
            out,
            "{} is used by {} in {}",
            cell(label(&part[used])),
            count(keys.values().map(Vec::len).sum(), "job"),
            count(keys.len(), "key")
        )?;
        draw(
            out,
            &keys
                .iter()
                .map(|(key, jobs)| Branch(format!("{key}: {}", some_of(jobs, 3)), Vec::new()))
                .collect::<Vec<_>>(),
            "",
        )?;
    }
    Ok(())
}

fn dot(out: &mut dyn Write, part: &Part) -> io::Result<()> {
    use petgraph::dot::{Config, Dot, RankDir};
    let labelled = part.map(|_, node| cell(label(node)), |_, ()| "");
    write!(out, "{}", Dot::with_config(&labelled, &[Config::EdgeNoLabel, Config::RankDir(RankDir::LR)]))
}

fn mermaid(out: &mut dyn Write, part: &Part) -> io::Result<()> {
    writeln!(out, "flowchart LR")?;
    let escape = |char: char| {
        if char.is_alphanumeric() || " -_./:".contains(char) {
            char.to_string()
        } else {
            format!("#{};", char as u32)
        }
    };
    for index in part.node_indices() {
        writeln!(
            out,
            "  n{}[\"{}\"]",
            index.index(),
            label(&part[index]).chars().map(escape).collect::<String>()
        )?;
    }
    part.edge_references()
        .try_for_each(|edge| writeln!(out, "  n{} --> n{}", edge.source().index(), edge.target().index()))
}
