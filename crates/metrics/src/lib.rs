//! The numbers in a result's files: [`reading`] and [`formats`] turn files into rows, and [`picking`] turns rows into named series.

pub mod formats;
pub mod limit;
pub mod paths;
pub mod picking;
pub mod reading;
pub mod statistics;
pub mod units;

use std::collections::HashMap;
use std::hash::Hash;

use ixbuild_core::error::Result;
use ixbuild_core::job::{Job, Params, Scenario, text_of};
use ixbuild_core::rows::{flat, number};
use ixbuild_store::{Loaded, Unreadable};
use ixbuild_sweep::snapshot::{Resolved, Snapshot};
use ixbuild_validity::steps::Sample;

use self::picking::Picker;
pub use self::reading::{Reading, failure_in, failure_in_log};

/// What stands before the name of a parameter when a measured value has that name too.
pub const PARAMETER: &str = "param.";

/// Whether a result only repeats a parameter, perhaps as another type.
pub fn is_echo(params: &Params, row: &Params, name: &str) -> bool {
    let text = |fields: &Params| fields.get(name).map(|value| text_of(value).to_lowercase());
    text(params) == text(row) || number(params, name).is_some_and(|given| Some(given) == number(row, name))
}

/// A point's parameters and measured values together.
pub fn fields(job: &Job, row: &Params) -> Params {
    let (params, row) = (flat(&job.params), flat(row));
    let is_shadowed = |name: &str| {
        job.scenario == Scenario::Matrix && row.contains_key(name) && !is_echo(&params, &row, name)
    };
    let named = params.iter().map(|(name, value)| {
        (format!("{}{name}", if is_shadowed(name) { PARAMETER } else { "" }), value.clone())
    });
    named.chain(row.clone()).collect()
}

/// Each item, with the number of equal ones before it.
pub fn numbered<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<(T, usize)> {
    let mut seen = HashMap::new();
    let number = |item: T| (item.clone(), *seen.entry(item).and_modify(|count| *count += 1).or_default());
    items.into_iter().map(number).collect()
}

/// Says so if a sample that has just been measured gives nothing to judge it by.
pub fn lack_of_metrics(head: &Snapshot, job: &Job, resolved: &Resolved, sample: Sample) -> Option<String> {
    let task = &resolved.setup.task;
    let reading = Reading::of(head, job, resolved, task, sample).ok()?;
    let picked = Picker::new(job, &task.metrics, &[], [&reading]).pick(&reading);
    let unreadable =
        picked.iter().find_map(|metric| metric.measure.as_ref().err()).or(reading.faults().next());
    let lack = unreadable.cloned().or(picked.is_empty().then(|| "its outputs hold no metric".to_owned()));
    let of_stop =
        || Some(format!("{}, so `stop` ends nothing there", limit::is_reached(job, task, &[reading]).err()?));
    lack.map(|why| format!("{why}, so `compare` cannot judge that")).or_else(of_stop)
}

/// Damage as text. A store that does not answer stays an error.
pub fn or_damage<T>(loaded: Loaded<T>) -> Result<Result<T, String>> {
    match loaded {
        Ok(value) => Ok(Ok(value)),
        Err(Unreadable::Damaged(what)) => Ok(Err(format!("its stored result is damaged: {what}"))),
        Err(Unreadable::Failed(error)) => Err(error),
    }
}
