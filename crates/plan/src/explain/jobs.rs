//! Names a set of jobs by what they share, as in `all 755 AgentX jobs` or `all 61 jobs with framework sglang-disagg`.

use std::collections::{BTreeSet, HashSet};

use ixbuild_core::job::{Job, JobKind, Scenario};
use ixbuild_core::text::{count, some_of};
use ixbuild_sweep::snapshot::Snapshot;

/// The most values of one attribute that a description lists, and the most attributes.
const MOST_VALUES: usize = 3;
const MOST_ATTRIBUTES: usize = 3;
/// A description must fit at least this share of the jobs that it takes in.
const LEAST_FIT: f64 = 0.5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Attribute<'a> {
    Scenario,
    Kind,
    Nodes,
    Runner,
    Parameter(&'a str),
}

impl Attribute<'_> {
    fn of(self, job: &Job) -> &str {
        match self {
            Self::Scenario => match job.scenario {
                Scenario::FixedSeqLen => "fixed-length",
                Scenario::AgenticCoding => "AgentX",
                Scenario::VideoGeneration => "video",
                Scenario::Matrix => "matrix",
            },
            Self::Kind => {
                if job.kind == JobKind::Eval {
                    "eval"
                } else {
                    "throughput"
                }
            }
            Self::Nodes => {
                if job.profile.is_multinode {
                    "multi-node"
                } else {
                    "single-node"
                }
            }
            Self::Runner => job.runner(),
            Self::Parameter(name) => {
                job.params.get(name).and_then(|value| value.as_str()).unwrap_or_default()
            }
        }
    }
}

/// Describes some of a sweep's jobs. Those of a few keys, and those that share too little, are named by their keys.
pub fn describe(head: &Snapshot, jobs: &[&Job]) -> String {
    let keys: indexmap::IndexSet<_> = jobs.iter().map(|job| &*job.key).collect();
    let by_keys = format!("{} of {}", count(jobs.len(), "job"), some_of(&keys, 3));
    if keys.len() <= MOST_VALUES {
        return by_keys;
    }
    let ids: HashSet<_> = jobs.iter().map(|job| &job.id).collect();
    let mut others = Vec::from_iter(head.default_jobs().into_iter().map(|job| head.job(job)));
    others.retain(|job| !ids.contains(&job.id));
    let parameters =
        jobs[0].params.keys().filter(|name| *name != "image").map(|name| Attribute::Parameter(name));
    let all = [Attribute::Scenario, Attribute::Kind, Attribute::Nodes, Attribute::Runner]
        .into_iter()
        .chain(parameters);
    let shared =
        all.map(|attribute| (attribute, BTreeSet::from_iter(jobs.iter().map(|job| attribute.of(job)))));
    let shared =
        Vec::from_iter(shared.filter(|(_, values)| values.len() <= MOST_VALUES && !values.contains("")));
    // Each round takes the attribute that rules out the most other jobs.
    let mut chosen = Vec::new();
    while chosen.len() < MOST_ATTRIBUTES {
        let left = |(attribute, values): &(Attribute, BTreeSet<&str>)| {
            Vec::from_iter(others.iter().copied().filter(|job| values.contains(attribute.of(job))))
        };
        let best = shared.iter().map(|shared| (shared, left(shared))).min_by_key(|(_, left)| left.len());
        let Some((best, left)) = best.filter(|(_, left)| left.len() < others.len()) else { break };
        others = left;
        chosen.push(best);
    }
    chosen.sort();
    let (mut before, mut after) = (String::new(), Vec::new());
    for (attribute, values) in chosen {
        let values = Vec::from_iter(values.iter().copied()).join(" or ");
        match attribute {
            Attribute::Runner => after.push(format!(" on {values}")),
            Attribute::Parameter(name) => after.push(format!(" with {name} {values}")),
            _ => before += &format!("{values} "),
        }
    }
    let (size, whole) = (jobs.len(), jobs.len() + others.len());
    let what = count(whole, &format!("{before}job")) + &after.concat();
    match others.len() {
        0 => format!("all {what}"),
        _ if size as f64 >= LEAST_FIT * whole as f64 => format!("{size} of the {what}"),
        _ => by_keys,
    }
}
