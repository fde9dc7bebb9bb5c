//! A plan as the outputs and summary of a GitHub Actions step.

use std::fs::File;
use std::io::Write;

use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::LOCAL;
use ixbuild_plan::{Action, Item, Plan};
use ixbuild_run as run;
use ixbuild_run::FINGERPRINT_DIGITS;
use serde_json::{Value, json};

use crate::Session;

/// GitHub's limit for one matrix.
const MATRIX_JOBS: usize = 256;
/// Its limit for all outputs of a job, in bytes of UTF-16, and for a step's summary.
const MEGABYTE: usize = 1_000_000;

pub fn write(session: &Session, plan: &Plan, summary: &str, has_canary: bool) -> Result<()> {
    let to_run = plan.items.iter().filter(|item| item.action == Action::Run);
    let (local, mut fleet): (Vec<_>, Vec<_>) = to_run.partition(|item| item.job.runner() == LOCAL);
    let mut seen = std::collections::HashSet::new();
    fleet.retain(|item| seen.insert(item.resolved.fingerprint));
    let jobs = fleet.len();
    let cheapest = (0..jobs).min_by_key(|&index| run::cost(fleet[index]));
    let canary = cheapest.filter(|_| has_canary).map(|index| fleet.remove(index));
    fleet.sort_by(|one, other| other.cost.seconds.total_cmp(&one.cost.seconds));
    let entry = |item: &&Item| {
        json!({
            "id": item.job.id,
            "runner": item.job.runner(),
            "expect": item.resolved.fingerprint.0.short(FINGERPRINT_DIGITS),
        })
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
