//! Names a set of jobs by what they share, as in `all 755 AgentX jobs` or `all 61 jobs with framework sglang-disagg`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use ixbuild_core::job::{Job, JobKind, Scenario};
use ixbuild_core::text::{count, some_of};

/// The most keys or runners that a description lists, and the most attributes.
const MOST_VALUES: usize = 3;
const MOST_ATTRIBUTES: usize = 3;
/// An attribute describes jobs if this share of them have it. The rest are counted as others.
const LEAST_SHARE: f64 = 0.75;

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

/// Describes some jobs by what sets them apart `among` others. Those of a few keys are named by their keys.
pub fn describe<'a>(jobs: &[&'a Job], among: impl Iterator<Item = &'a Job>) -> String {
    let keys: indexmap::IndexSet<_> = jobs.iter().map(|job| &*job.key).collect();
    if keys.len() <= MOST_VALUES {
        return format!("{} of {}", count(jobs.len(), "job"), some_of(&keys, MOST_VALUES));
    }
    let ids: HashSet<_> = jobs.iter().map(|job| &job.id).collect();
    let mut others = Vec::from_iter(among.filter(|job| !ids.contains(&job.id)));
    let parameters =
        jobs[0].params.keys().filter(|name| *name != "image").map(|name| Attribute::Parameter(name));
    let all = [Attribute::Scenario, Attribute::Kind, Attribute::Nodes, Attribute::Runner]
        .into_iter()
        .chain(parameters);
    // Each attribute comes with its commonest values, which must take in most of the jobs.
    let common = |attribute: Attribute<'a>| {
        let mut counts = BTreeMap::<&str, usize>::new();
        jobs.iter().for_each(|job| *counts.entry(attribute.of(job)).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, size)| Reverse(size));
        let most = if attribute == Attribute::Runner { MOST_VALUES } else { 1 };
        let covered: usize = counts.iter().take(most).map(|(_, size)| size).sum();
        let values = BTreeSet::from_iter(counts.into_iter().take(most).map(|(value, _)| value));
        (covered as f64 >= LEAST_SHARE * jobs.len() as f64 && !values.contains(""))
            .then_some((attribute, values))
    };
    let shared = Vec::from_iter(all.filter_map(common));
    let has =
        |(attribute, values): &(Attribute, BTreeSet<&str>), job: &Job| values.contains(attribute.of(job));
    // Each round takes the attribute that puts the fewest jobs on the wrong side, if that is a third fewer than before.
    let (mut chosen, mut fitting) = (Vec::new(), jobs.to_vec());
    while chosen.len() < MOST_ATTRIBUTES {
        let wrong = |shared| {
            let kept = |jobs: &[&Job]| jobs.iter().filter(|job| has(shared, job)).count();
            kept(&others) + jobs.len() - kept(&fitting)
        };
        let so_far = others.len() + jobs.len() - fitting.len();
        let Some(best) =
            shared.iter().min_by_key(|&shared| wrong(shared)).filter(|&best| 3 * wrong(best) < 2 * so_far)
        else {
            break;
        };
        others.retain(|job| has(best, job));
        fitting.retain(|job| has(best, job));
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
    let what = count(fitting.len() + others.len(), &format!("{before}job")) + &after.concat();
    let rest = match jobs.len() - fitting.len() {
        0 => String::new(),
        rest => format!(", and {}", count(rest, "other")),
    };
    match others.len() {
        0 => format!("all {what}{rest}"),
        _ => format!(
            "{} of the {what}{rest}",
            count(fitting.len(), "job").split(' ').next().unwrap_or_default()
        ),
    }
}
