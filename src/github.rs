//! A plan as the outputs and summary of a GitHub Actions step.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;

use indexmap::IndexMap;
use ixbuild_core::digest::Digest;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::{LOCAL, Step};
use ixbuild_core::text::some_of;
use ixbuild_metrics::limit;
use ixbuild_plan::{Action, Item, Plan};
use ixbuild_run as run;
use ixbuild_run::FINGERPRINT_DIGITS;
use petgraph::unionfind::UnionFind;
use serde_json::{Value, json};

use crate::Session;

/// GitHub's limit for one matrix.
const MATRIX_JOBS: usize = 256;
/// Its limit for all outputs of a job, in bytes of UTF-16, and for a step's summary.
const MEGABYTE: usize = 1_000_000;

fn ramp_of(item: &Item) -> Option<Digest> {
    limit::place(&item.job, &item.resolved.setup.task).map(|(ramp, _)| ramp)
}

/// The jobs that must run together, since they share a server or a fingerprint, or since one may end the other's curve.
fn groups<'i>(items: &[&'i Item]) -> Vec<Vec<&'i Item>> {
    let (mut sets, mut firsts) = (UnionFind::new(items.len()), HashMap::new());
    for (position, item) in items.iter().enumerate() {
        for shared in item.server().into_iter().chain(ramp_of(item)).chain([item.resolved.fingerprint.0]) {
            sets.union(*firsts.entry(shared).or_insert(position), position);
        }
    }
    let mut groups = IndexMap::<_, Vec<_>>::new();
    sets.into_labeling()
        .into_iter()
        .zip(items)
        .for_each(|(set, &item)| groups.entry(set).or_default().push(item));
    groups.into_values().collect()
}

pub fn write(session: &Session, plan: &Plan, summary: &str, has_canary: bool) -> Result<()> {
    let to_run = plan.items.iter().filter(|item| item.action == Action::Run);
    let (local, mut fleet): (Vec<_>, Vec<_>) = to_run.partition(|item| item.job.runner() == LOCAL);
    let mut seen = HashSet::new();
    // A job that may lie past its limit cannot stand in for an identical one.
    fleet.retain(|item| ramp_of(item).is_some() || seen.insert(item.resolved.fingerprint));
    let jobs = HashSet::<_>::from_iter(fleet.iter().map(|item| item.resolved.fingerprint)).len();
    let cheapest = run::cheapest(&fleet).filter(|_| has_canary).map(|position| &fleet[position].job.id);
    // A result that is still to be processed may turn out to end its curve.
    let ramps = HashSet::<_>::from_iter(fleet.iter().filter_map(|item| ramp_of(item)));
    let unprocessed =
        plan.items.iter().filter(|item| item.action == Action::Reuse && item.is_due(Step::Process));
    fleet.extend(unprocessed.filter(|item| ramp_of(item).is_some_and(|ramp| ramps.contains(&ramp))));
    let (canary, mut fleet): (Vec<_>, Vec<_>) =
        groups(&fleet).into_iter().partition(|group| group.iter().any(|item| Some(&item.job.id) == cheapest));
    let seconds = |group: &[&Item]| group.iter().map(|item| item.cost.seconds).sum::<f64>();
    fleet.sort_by(|one, other| seconds(other).total_cmp(&seconds(one)));
    let entry = |group: &Vec<&Item>| {
        let ids = Vec::from_iter(group.iter().map(|item| item.job.id.as_str()));
        let expect =
            run::expected(group.iter().map(|item| item.resolved.fingerprint)).short(FINGERPRINT_DIGITS);
        let mut entry = json!({ "id": ids.join(","), "runner": group[0].job.runner(), "expect": expect });
        if ids.len() > 1 {
            entry["name"] = some_of(ids, 1).into();
        }
        entry
    };
    let shards: Value = fleet
        .chunks(MATRIX_JOBS)
        .zip(1..)
        .map(
            |(shard, number)| json!({ "number": number, "jobs": shard.iter().map(entry).collect::<Value>() }),
        )
        .collect();
    let outputs = format!(
        "jobs={jobs}\nlocal={}\nblocked={}\ncanary={}\nshards={shards}\n",
        local.len(),
        plan.count(Action::Blocked) + plan.faults.len(),
        canary.iter().map(entry).collect::<Value>()
    );
    if outputs.encode_utf16().count() * 2 > MEGABYTE {
        return Err(Error::input(
            format!("{jobs} jobs do not fit in GitHub's 1 MB of outputs"),
            "split the change, or name fewer keys",
        ));
    }
    let append = |file: &str, text: &str| {
        File::options()
            .append(true)
            .create(true)
            .open(file)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .context(|| format!("cannot write {file}"))
    };
    // A workflow would take missing outputs for an empty plan.
    let file = session.variable("GITHUB_OUTPUT").ok_or_else(|| {
        Error::input("GITHUB_OUTPUT is not set", "use --format github in a GitHub Actions step")
    })?;
    append(file, &outputs)?;
    let shown = &summary[..summary.floor_char_boundary(MEGABYTE)];
    session.variable("GITHUB_STEP_SUMMARY").map_or(Ok(()), |file| append(file, shown))
}
